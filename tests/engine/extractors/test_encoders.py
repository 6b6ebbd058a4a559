"""Each encoder against transformers' own fp32 model: small everywhere, and at the real sizes on a GPU."""

from dataclasses import replace

import numpy as np
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import Tokenizer, models, pre_tokenizers, trainers
from torch.nn.attention import sdpa_kernel

import oracles
import stand_ins
from tribe import TribeError
from tribe.engine.extractors.audio.conformer import SoundEncoder
from tribe.engine.extractors.audio.mel import MelSettings, mel_frames, standardise
from tribe.engine.extractors.pool import ATTENTION_WITHOUT_CUDNN
from tribe.engine.extractors.tensors import StoredTensors
from tribe.engine.extractors.text import tokens
from tribe.engine.extractors.text.contexts import contexts_of
from tribe.engine.extractors.text.encoder import WordEncoder
from tribe.engine.extractors.text.llama import Llama
from tribe.engine.extractors.video.blocks import Block
from tribe.engine.extractors.video.vjepa import ClipEncoder
from tribe.engine.isolation import isolated
from tribe.engine.runtime import Runtime
from tribe_kernels.fused.video import fp8_reference
from tribe_weights import backbones
from tribe_weights.recipes import PUBLISHED_RECIPES

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
LIMITS = {"fp32": 1e-4, "fp16": 1e-2, "bf16": 5e-2}
SMALL_DECODER = {
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
}
LLAMA_3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 5e5,
    "factor": 32.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 16,
}
every_precision = pytest.mark.parametrize("precision", LIMITS)


def encoded(load, role, folder, precision, *arguments, backend="torch"):
    runtime = Runtime.choose(DEVICE, backend, "fp16" if precision == "fp8" else precision)
    runtime = replace(runtime, fp8=precision == "fp8")  # in PyTorch too, which only simulates it
    with isolated(runtime.device), sdpa_kernel(ATTENTION_WITHOUT_CUDNN):
        return load(backbones.find(folder, role), runtime)(*arguments).cpu().numpy()


def patterned_clip(crop):
    """Noise over a smooth pattern, so that tokens differ by place and time."""
    generator = torch.Generator().manual_seed(0)
    coarse = torch.rand(1, 3, 8, 6, 6, generator=generator)
    smooth = torch.nn.functional.interpolate(coarse, (64, crop, crop), mode="trilinear")[0].permute(
        1, 2, 3, 0
    )
    return (200 * smooth + 55 * torch.rand(smooth.shape, generator=generator)).to(torch.uint8).contiguous()


def clip_error(folder, crop, groups, precision, backend):
    clip = patterned_clip(crop)
    got = encoded(ClipEncoder, "video", folder, precision, clip, groups, backend=backend)
    return oracles.worst_error(got, oracles.clip_vectors(folder, clip, groups, DEVICE))


def sound_error(folder, seconds, groups, precision):
    time = np.arange(round(16000 * seconds)) / 16000
    wave = np.sin(900 * time + 300 * np.sin(7 * time)) * np.sin(5 * time) ** 2
    wave = (wave + 0.05 * np.random.default_rng(0).standard_normal(len(time))).astype(np.float32)
    steps = round(2 * seconds)
    got = encoded(SoundEncoder, "audio", folder, precision, wave, steps, groups)
    return oracles.worst_error(got, oracles.sound_vectors(folder, wave, steps, groups, DEVICE))


def words_error(folder, words, groups, precision, checked=slice(None), backend="auto"):
    text, contexts = contexts_of(words)
    got = encoded(WordEncoder, "text", folder, precision, text, contexts, groups, backend=backend)[checked]
    strings = [text[start:end] for start, end, _ in contexts]
    expected = oracles.word_vectors(folder, words[checked], strings[checked], groups, DEVICE)
    return oracles.worst_error(got, expected, axis=2)


@every_precision
def test_a_clip_in_pytorch(small_backbones, precision):
    assert clip_error(small_backbones.video, 32, ((0, 1), (2,)), precision, "torch") < LIMITS[precision]


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_a_clip_on_the_kernels(small_backbones, device, precision):
    assert clip_error(small_backbones.video, 32, ((0, 1), (2,)), precision, "triton") < LIMITS[precision]


def test_a_clip_with_the_rounding_of_fp8(small_backbones):
    """Seeded weights show e4m3's whole rounding. `benchmarks/rounding.py` judges it on real ones."""
    assert 1e-3 < clip_error(small_backbones.video, 32, ((0, 1), (2,)), "fp8", "torch") < 2**-4


@torch.no_grad()
def test_no_input_overflows_fp8(small_backbones):
    backbone = backbones.find(small_backbones.video, "video")
    tensors = StoredTensors(backbone, Runtime.choose("cpu", "torch", "fp32"), "")
    wide = Block.read(tensors, "encoder.layer.0", backbone.config, torch.float32)
    block, spikes = wide.in_fp8(), 1e4 * torch.eye(48)
    # Each of these rows lies along one channel, or along one output's weights.
    rows = torch.cat([spikes, -spikes, wide.up[0] * wide.norm2[0], wide.qkv[0] * wide.norm1[0]])
    first, second = (
        fp8_reference.add_layer_norm(rows.clone(), None, *norm, 1e-12, fp8_reference.FP8)
        for norm in (block.norm1, block.norm2)
    )
    values, inner = (
        fp8_reference.linear(first, *block.qkv)[:, 96:],
        fp8_reference.linear_gelu(second, *block.up),
    )
    assert values.dtype == torch.bfloat16  # as the attention kernel takes them
    for operand in (first, second, values, inner):
        assert 300 < operand.float().abs().max() < 448


def test_fp8_is_refused_where_it_cannot_run():
    with pytest.raises(TribeError, match="fp8 needs the triton backend on an NVIDIA GPU"):
        Runtime.choose("cpu", "auto", "fp8")


@pytest.mark.parametrize("loudness", [0, 1])
@pytest.mark.parametrize("samples", [1, 720, 48000])
def test_mel_frames_are_those_of_transformers(small_backbones, samples, loudness):
    extractor = transformers.AutoFeatureExtractor.from_pretrained(small_backbones.audio)
    wave = loudness * np.random.default_rng(0).standard_normal(samples, dtype=np.float32)
    expected = extractor(standardise(wave), sampling_rate=16000, return_tensors="np")["input_features"][0]
    np.testing.assert_allclose(
        mel_frames(wave, MelSettings(padding_value=1), torch.device(DEVICE)), expected, atol=1e-4
    )


@pytest.fixture(
    scope="module", params=["bytes", "whole text", pytest.param("real", marks=pytest.mark.downloads)]
)
def tokenizer(request, small_backbones):
    if request.param != "whole text":
        return transformers.AutoTokenizer.from_pretrained(
            "HuggingFaceTB/SmolLM2-135M-Instruct" if request.param == "real" else small_backbones.text
        )
    pieces = Tokenizer(models.BPE(unk_token="#"))  # its tokens span spaces, and it begins every text with one
    pieces.pre_tokenizer = pre_tokenizers.Metaspace(split=False)
    pieces.train_from_iterator(
        [" ".join(stand_ins.prose(2000))], trainers.BpeTrainer(vocab_size=400, special_tokens=["#"])
    )
    return transformers.PreTrainedTokenizerFast(tokenizer_object=pieces)


@given(seed=st.integers(0, 99), odd=st.text("a?.' é1\n日", max_size=12))
def test_the_beginnings_of_a_text_get_the_ids_that_they_would_alone(tokenizer, seed, odd):
    text = " ".join([*stand_ins.prose(15, seed), odd, *stand_ins.prose(15, seed + 1)])
    strings = [text[:end] for end in range(seed % 5, len(text), 5)] + [text[7:]]
    expected = tokenizer(strings, add_special_tokens=False)["input_ids"]
    found = tokens.token_ids(tokens.Tokenizer.of(tokenizer.backend_tokenizer), strings)
    assert {text: ids.tolist() for text, ids in found.items()} == dict(zip(strings, expected, strict=True))


@every_precision
@pytest.mark.parametrize("seconds", [0.73, 11.11])  # an odd count of frames; more than one block of queries
def test_sound(small_backbones, seconds, precision):
    assert sound_error(small_backbones.audio, seconds, ((0, 1), (2,)), precision) < LIMITS[precision]


@every_precision
def test_words_whose_punctuation_merges_or_leads(small_backbones, precision):
    words = [*stand_ins.prose(60), "why?", "(really?)", "$5", "so...", "Yes!", "naïve", "end?"]
    assert words_error(small_backbones.text, words, ((0, 1), (2,)), precision) < LIMITS[precision]


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_words_on_the_kernels(small_backbones, device, precision):
    words = ["why?", *stand_ins.prose(8)]
    error = words_error(small_backbones.text, words, ((0, 1), (2,)), precision, backend="triton")
    assert error < LIMITS[precision]


def test_words_beyond_the_context_limit(small_backbones):
    words = stand_ins.prose(1040)
    assert words_error(small_backbones.text, words, ((1,), (2,)), "fp32", slice(1015, None)) < LIMITS["fp32"]


@pytest.mark.parametrize(
    ("kind", "sizes"),
    [
        (
            "gpt2",
            {"n_embd": 16, "n_layer": 2, "n_head": 2, "bos_token_id": 0, "eos_token_id": 0},
        ),  # cannot branch
        ("qwen2", SMALL_DECODER),
        (
            "llama",
            SMALL_DECODER
            | {"attention_bias": True, "max_position_embeddings": 512, "rope_parameters": LLAMA_3_ROPE},
        ),
    ],
)
def test_other_language_models(tmp_path, kind, sizes):
    folder = stand_ins.save_text_model(tmp_path, sizes | {"vocab_size": 400}, kind)
    assert words_error(folder, ["why?", *stand_ins.prose(40)], ((0, 1), (2,)), "fp32") < LIMITS["fp32"]


def test_one_long_word_does_not_multiply_the_states_that_are_kept(small_backbones, monkeypatch):
    passes, run = [], Llama.run
    monkeypatch.setattr(Llama, "run", lambda *args: passes.append(args) or run(*args))
    words = [*stand_ins.prose(200), "zq" * 40]
    assert words_error(small_backbones.text, words, ((1,), (2,)), "fp32", slice(195, None)) < LIMITS["fp32"]
    ((_, ids, wanted, _, _),) = passes
    assert len(wanted) <= ids.numel()


def test_a_thousand_words_take_one_pass(small_backbones, monkeypatch):
    passes, run = [], Llama.run
    monkeypatch.setattr(Llama, "run", lambda *args: passes.append(args) or run(*args))
    encoded(WordEncoder, "text", small_backbones.text, "fp32", *contexts_of(stand_ins.prose(1025)), ((2,),))
    assert len(passes) == 1
    assert len(passes[0][-1].mask)  # so some contexts were branches


@pytest.mark.gpu
def test_vit_g(tmp_path, record_property):
    folder, groups = (
        stand_ins.save_video_model(tmp_path, stand_ins.VIT_G),
        PUBLISHED_RECIPES["video"].groups(40),
    )
    for precision, backend, limit in [
        ("fp16", "triton", 5e-3),
        ("fp16", "torch", 5e-3),
        ("fp32", "triton", 1e-4),
        ("bf16", "triton", 5e-2),
    ]:
        record_property(
            f"{precision} {backend}", error := clip_error(folder, 256, groups, precision, backend)
        )
        assert error < limit
    if torch.cuda.get_device_capability() >= (8, 9):
        got, simulated = (
            encoded(ClipEncoder, "video", folder, "fp8", patterned_clip(256), groups, backend=backend)
            for backend in ("triton", "torch")
        )
        record_property("fp8 against its simulation", gap := oracles.worst_error(got, simulated))
        assert gap < 2e-2


@pytest.mark.gpu
def test_wav2vec_bert(tmp_path, record_property):
    folder = stand_ins.save_audio_model(tmp_path, stand_ins.W2V_BERT)
    for precision in ("fp16", "fp32"):
        record_property(
            precision, error := sound_error(folder, 60, PUBLISHED_RECIPES["audio"].groups(24), precision)
        )
        assert error < LIMITS[precision]


@pytest.mark.gpu
def test_llama(tmp_path, record_property):
    folder, groups = (
        stand_ins.save_text_model(tmp_path, stand_ins.LLAMA_3B),
        PUBLISHED_RECIPES["text"].groups(28),
    )
    for name, words, checked in [("170", 170, slice(None)), ("1040", 1040, slice(1020, None, 4))]:
        record_property(name, error := words_error(folder, stand_ins.prose(words), groups, "fp16", checked))
        assert error < LIMITS["fp16"]
