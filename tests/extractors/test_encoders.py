"""Each encoder against transformers' own fp32 model: small everywhere, and at the real sizes on a GPU."""

import numpy as np
import pytest
import torch
from torch.nn.attention import sdpa_kernel

import oracles
import stand_ins
from tribe.network.runtime import Runtime, isolated
from tribe.stimuli.extractors.conformer import SoundEncoder
from tribe.stimuli.extractors.contexts import contexts_of
from tribe.stimuli.extractors.language import WordEncoder
from tribe.stimuli.extractors.residents import ANY_LENGTH
from tribe.stimuli.extractors.vjepa import ClipEncoder
from tribe_weights import backbones
from tribe_weights.recipes import PUBLISHED_RECIPES

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
LIMITS = {"fp32": 1e-4, "fp16": 1e-2, "bf16": 5e-2}
every_precision = pytest.mark.parametrize("precision", LIMITS)


def encoded(encoder, role, folder, precision, *arguments, backend="torch"):
    runtime = Runtime.choose(DEVICE, backend, precision)
    with isolated(runtime.device), sdpa_kernel(ANY_LENGTH):
        return encoder.load(backbones.find(folder, role), runtime)(*arguments).cpu().numpy()


def clip_error(folder, crop, groups, precision, backend):
    # Noise over a smooth pattern, so that tokens differ by place and time.
    generator = torch.Generator().manual_seed(0)
    coarse = torch.rand(1, 3, 8, 6, 6, generator=generator)
    smooth = torch.nn.functional.interpolate(coarse, (64, crop, crop), mode="trilinear")[0].permute(
        1, 2, 3, 0
    )
    clip = (200 * smooth + 55 * torch.rand(smooth.shape, generator=generator)).to(torch.uint8).contiguous()
    got = encoded(ClipEncoder, "video", folder, precision, clip, groups, backend=backend)
    return oracles.worst_error(got, oracles.clip_vectors(folder, clip, groups, DEVICE))


def sound_error(folder, seconds, groups, precision):
    time = np.arange(round(16000 * seconds)) / 16000
    wave = np.sin(900 * time + 300 * np.sin(7 * time)) * np.sin(5 * time) ** 2
    wave = (wave + 0.05 * np.random.default_rng(0).standard_normal(len(time))).astype(np.float32)
    steps = round(2 * seconds)
    got = encoded(SoundEncoder, "audio", folder, precision, wave, steps, groups)
    return oracles.worst_error(got, oracles.sound_vectors(folder, wave, steps, groups, DEVICE))


def words_error(folder, words, groups, precision, checked=slice(None)):
    text, contexts = contexts_of(words)
    got = encoded(WordEncoder, "text", folder, precision, text, contexts, groups)[checked]
    strings = [text[start:end] for start, end, _ in contexts]
    expected = oracles.word_vectors(folder, words[checked], strings[checked], groups, DEVICE)
    return oracles.worst_error(got, expected, axis=2)


@every_precision
def test_a_clip_in_pytorch(small_backbones, precision):
    assert clip_error(small_backbones.video, 32, ((0, 1), (2,)), precision, "torch") < LIMITS[precision]


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_a_clip_on_the_kernels(small_backbones, device, precision):
    assert clip_error(small_backbones.video, 32, ((0, 1), (2,)), precision, "triton") < LIMITS[precision]


@every_precision
@pytest.mark.parametrize("seconds", [0.73, 11.11])  # an odd count of frames; more than one block of queries
def test_sound(small_backbones, seconds, precision):
    assert sound_error(small_backbones.audio, seconds, ((0, 1), (2,)), precision) < LIMITS[precision]


@every_precision
def test_words_whose_punctuation_merges_or_leads(small_backbones, precision):
    words = [*stand_ins.prose(60), "why?", "(really?)", "$5", "so...", "Yes!", "naïve", "end?"]
    assert words_error(small_backbones.text, words, ((0, 1), (2,)), precision) < LIMITS[precision]


def test_words_beyond_the_context_limit(small_backbones):
    words = stand_ins.prose(1040)
    assert words_error(small_backbones.text, words, ((1,), (2,)), "fp32", slice(1015, None)) < LIMITS["fp32"]


def test_a_model_whose_attention_cannot_branch_runs_those_words_alone(tmp_path):
    sizes = {"n_embd": 16, "n_layer": 2, "n_head": 2, "vocab_size": 400, "bos_token_id": 0, "eos_token_id": 0}
    folder = stand_ins.save_text_model(tmp_path, sizes, "gpt2")
    assert words_error(folder, ["why?", *stand_ins.prose(40)], ((0, 1), (2,)), "fp32") < LIMITS["fp32"]


def test_a_thousand_words_take_one_pass(small_backbones, monkeypatch):
    passes, run = [], WordEncoder._run
    monkeypatch.setattr(WordEncoder, "_run", lambda *given: passes.append(given[1]) or run(*given))
    encoded(WordEncoder, "text", small_backbones.text, "fp32", *contexts_of(stand_ins.prose(1025)), ((2,),))
    assert len(passes) == 1
    assert passes[0].branches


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
    ]:
        record_property(
            f"{precision} {backend}", error := clip_error(folder, 256, groups, precision, backend)
        )
        assert error < limit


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
