"""Whisper is run without transformers, and gives what transformers gives."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file
from torch.nn.attention import sdpa_kernel

import oracles
import stand_ins
import tribe
from tribe import TribeError
from tribe.cli.demo import EXAMPLE
from tribe.engine.extractors.pool import ATTENTION_WITHOUT_CUDNN, BackbonePool
from tribe.engine.extractors.speech.mel import log_mel
from tribe.engine.extractors.speech.network import Whisper
from tribe.engine.extractors.speech.tokens import Tokenizer
from tribe.engine.extractors.speech.whisper import Recogniser
from tribe.engine.isolation import isolated
from tribe.engine.runtime import Runtime
from tribe_weights import backbones

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
LIMITS = {"fp32": 1e-4, "fp16": 1e-2, "bf16": 5e-2}
SAYS_HELLO = Path(__file__).parents[2] / "released/data/models/speech"  # it knows only English
RATE, TINY = 16000, "openai/whisper-tiny"
WAVE = np.float32(np.random.default_rng(0).standard_normal(RATE) * np.linspace(0, 1, RATE) ** 4)


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(SAYS_HELLO, tmp_path / "whisper")


@pytest.fixture
def clip(tmp_path):
    """The demo's clip, without the transcript that lies beside it."""
    return shutil.copy(EXAMPLE / "speech.flac", tmp_path)


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def recognise(folder, wave=WAVE):
    pool, voiced = BackbonePool(Runtime.choose("cpu", "torch", "fp32")), np.ones(len(wave) // 320, bool)
    return pool.run(
        backbones.find(folder, "speech"),
        Recogniser,
        lambda whisper: whisper.words(wave, voiced, whisper.language([wave])),
    )


@pytest.mark.parametrize("n_bands", [80, 128])
@pytest.mark.parametrize("wave", [WAVE, 0 * WAVE, WAVE[-1:], np.tile(WAVE, 31)], ids=len)
def test_the_spectrogram_is_that_of_transformers(n_bands, wave):
    expected = transformers.WhisperFeatureExtractor(n_bands)(wave, sampling_rate=RATE)["input_features"][0]
    np.testing.assert_allclose(log_mel(wave, n_bands, 30 * RATE).T, expected, atol=1e-5)


@pytest.mark.parametrize("precision", LIMITS)
@pytest.mark.parametrize(("n_bands", "is_tied"), [(80, True), (128, False)])
def test_scores_and_attention_are_those_of_transformers(folder, precision, n_bands, is_tied):
    sizes = {"d_model": 64, "encoder_layers": 2, "decoder_layers": 3, "max_source_positions": 100}
    sizes |= {"encoder_attention_heads": 2, "decoder_attention_heads": 4, "decoder_ffn_dim": 48}
    config = transformers.WhisperConfig.from_pretrained(
        folder, num_mel_bins=n_bands, tie_word_embeddings=is_tied, attn_implementation="eager", **sizes
    )
    reference, generator = transformers.WhisperForConditionalGeneration(config).eval(), torch.Generator()
    for name, values in reference.requires_grad_(False).named_parameters():
        spread = values[0].numel() ** -0.5 if values.ndim > 1 else 0.1
        values.normal_(float(name.endswith("norm.weight")), spread, generator=generator)
    extractor = transformers.WhisperFeatureExtractor(n_bands, chunk_length=2)
    for part in (reference, extractor):
        part.save_pretrained(folder)
    tokens = [257, 259, 40, 7, 200, 40, 99]
    mel = extractor(WAVE, sampling_rate=RATE, return_tensors="pt")["input_features"]
    expected = reference(mel, decoder_input_ids=torch.tensor([tokens]), output_attentions=True)

    runtime = Runtime.choose(DEVICE, "torch", precision)
    with isolated(runtime.device), sdpa_kernel(ATTENTION_WITHOUT_CUDNN):
        whisper = Whisper(backbones.find(folder, "speech"), runtime)
        heard, past = whisper.encode(WAVE), whisper.empty_past()
        steps = [tokens[:3], *([token] for token in tokens[3:])]
        scores = torch.cat([whisper.scores(step, heard, past) for step in steps]).float().cpu()
        pairs = zip(whisper.cross_queries(tokens, heard), heard, strict=True)
        attention = torch.cat([(q.float() @ sound.keys.float().mT / 4).softmax(-1) for q, sound in pairs])
    assert oracles.worst_error(scores.numpy(), expected.logits[0].numpy()) < LIMITS[precision]
    error = oracles.worst_error(attention.cpu().numpy(), torch.cat(expected.cross_attentions).numpy(), -1)
    assert error < LIMITS[precision]


@pytest.mark.downloads
def test_tokens_are_those_of_transformers():
    backbone = backbones.find(TINY, "speech")
    reference = transformers.AutoTokenizer.from_pretrained(backbone.fetch())
    tokenizer = Tokenizer(backbone, 51865)
    assert tokenizer.end == reference.eos_token_id
    for text in ("<|startofprev|> Hello , it 's 25%.", " ", "ß", " Grüße, 你好。"):
        tokens = reference.encode(text, add_special_tokens=False)
        assert tokenizer.encode(text) == tokens
        for end in range(len(tokens) + 1):  # some of these cut a character in two
            expected = reference.decode(tokens[:end], clean_up_tokenization_spaces=False)
            assert tokenizer.decode(tokens[:end]) == expected


@pytest.mark.parametrize("layout", ["shards", "pickle", "no prefix", "output matrix only", "vocab.json"])
def test_every_layout_of_the_files_gives_the_same_words(folder, layout):
    tensors = {name: tensor.clone() for name, tensor in load_file(folder / "model.safetensors").items()}
    (folder / "model.safetensors").unlink()
    embeddings = "model.decoder.embed_tokens.weight"
    if layout == "shards":
        model = transformers.WhisperForConditionalGeneration.from_pretrained(SAYS_HELLO)
        model.save_pretrained(folder, max_shard_size="20kB")
        assert len(list(folder.glob("*.safetensors"))) > 1
    elif layout == "pickle":
        torch.save(tensors | {"proj_out.weight": tensors[embeddings]}, folder / "pytorch_model.bin")
    else:
        if layout == "no prefix":
            tensors = {name.removeprefix("model."): tensor for name, tensor in tensors.items()}
        elif layout == "output matrix only":
            tensors["proj_out.weight"] = tensors.pop(embeddings)
        else:
            transformers.AutoTokenizer.from_pretrained(folder).backend_tokenizer.model.save(str(folder))
            (folder / "tokenizer.json").unlink()
        save_file(tensors, folder / "model.safetensors")
    assert [word.text for word in recognise(folder)] == ["Hello", "there."]
    assert recognise(folder) == recognise(SAYS_HELLO)


def test_a_passage_that_is_too_long_for_the_model_is_split_and_not_cut_off():
    assert recognise(SAYS_HELLO, np.tile(WAVE, 31)) is None


@pytest.mark.parametrize(
    ("file", "changes", "message"),
    [
        ("config", {"tie_word_embeddings": False}, "its weights lack proj_out.weight"),
        ("config", {"decoder_layers": 2}, "its weights lack decoder.layers.1"),
        ("config", {"vocab_size": 300}, "embed_tokens.weight has the shape"),
        ("config", {"decoder_attention_heads": 5}, "decoder_attention_heads in its config.json is not valid"),
        ("config", {"activation_function": "relu"}, "activation_function relu is not supported"),
        ("preprocessor_config", {"feature_size": 128}, "feature_size in its preprocessor_config.json must"),
        ("generation_config", {"no_timestamps_token_id": None}, "no_timestamps_token_id in its generation"),
        ("generation_config", {"lang_to_id": {"<|en|>": 260}}, "lang_to_id in its generation"),
        ("generation_config", {"lang_to_id": {"<|en|>": 258}}, "task_to_id in its generation"),
        ("generation_config", {"suppress_tokens": "1, 2"}, "suppress_tokens in its generation"),
        ("tokenizer", {"model": None}, "does not load"),
        ("tokenizer", {"model": {"type": "BPE", "vocab": {"H": 260}, "merges": []}}, "does not fit"),
    ],
)
def test_a_damaged_folder_is_refused(folder, file, changes, message):
    edit(folder / f"{file}.json", **changes)
    with pytest.raises(TribeError, match=message):
        recognise(folder)


def test_speech_is_recognised_without_importing_transformers(media_weights, clip):
    program = (
        "import sys, tribe; model = tribe.load(sys.argv[1], speech_model=sys.argv[2]);"
        "words = model.extract(sys.argv[3], modalities='text').words;"
        "print(*(word.text for word in words), 'transformers' in sys.modules)"
    )
    command = [sys.executable, "-c", program, media_weights, SAYS_HELLO, clip]
    assert subprocess.check_output(command, text=True).split() == ["Hello", "there.", "False"]


@pytest.mark.downloads
def test_the_whisper_of_the_benchmarks_writes_its_fixed_text(media_weights, tmp_path, clip):
    sizes = {"d_model": 96, "encoder_layers": 1, "decoder_layers": 1, "num_mel_bins": 128}
    seeded = stand_ins.save_speech_model(tmp_path / "seeded", sizes, backbones.find(TINY, "speech").fetch())
    words = tribe.load(media_weights, speech_model=seeded).extract(clip, modalities="text").words
    assert " ".join(word.text for word in words) == stand_ins.HEARD
