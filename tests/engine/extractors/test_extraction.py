"""`model.extract` and `model.predict` on stimuli, with small backbones."""

import itertools
import re
import shutil
import weakref

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file, save_file

import stand_ins
import tribe
from checkpoints import BACKBONE_DIMS, extractor_settings, write_checkpoint
from oracles import worst_error
from synthetic_media import grey, tone, write_film, write_media
from tribe import TribeError, TribeWarning
from tribe.engine.extractors import estimates, extractor, pool
from tribe.engine.extractors.audio import job as audio
from tribe.engine.extractors.audio.conformer import SoundEncoder
from tribe.engine.extractors.text.encoder import WordEncoder
from tribe.engine.extractors.text.llama import Llama
from tribe.engine.extractors.video import job as video
from tribe.engine.extractors.video.vjepa import ClipEncoder
from tribe.inputs.opening import as_features

WORDS = (("Hello", 0.25, 0.5), ("there.", 1.0, 0.5))


@pytest.fixture
def model(media_weights):
    return tribe.load(media_weights)


def refuse_work(done, total):
    pytest.fail("work had begun")


def edited_copy(folder, target, edit):
    tensors = load_file(shutil.copytree(folder, target) / "model.safetensors")
    edit(tensors := {name: tensor.clone() for name, tensor in tensors.items()})
    save_file(tensors, target / "model.safetensors", {"format": "pt"})
    return target


@pytest.mark.parametrize("suffix", [".npz", ".safetensors"])
def test_saved_features_keep_their_words_and_predict_as_the_stimulus_does(model, tmp_path, suffix):
    film = write_film(tmp_path / "a.mkv", 2.5)
    features = model.extract(film, words=WORDS)
    assert {name: x.shape for name, x in features.arrays.items()} == {
        n: (*s, 5) for n, s in BACKBONE_DIMS.items()
    }
    features.save(saved := tmp_path / f"a{suffix}")
    assert (as_features(saved).words, as_features(saved).extractors) == (WORDS, features.extractors)
    direct = model.predict(film, words=WORDS)
    assert np.array_equal(direct.data, model.predict(saved).data)
    assert (len(direct.data), direct.provenance.stimulus) == (3, "a.mkv")
    assert set(direct.provenance.extractors) == {"words", "text", "audio", "video"}
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.mkv", saved.name]


def test_a_fifth_of_a_second_gives_one_time_point(model, tmp_path):
    for path in (write_film(tmp_path / "a.mp4", 0.2), write_media(tmp_path / "b.wav", sound=tone(0.01))):
        prediction = model.predict(path, words=[("Oh", 0, 0.1)])
        assert (len(prediction.data), prediction.provenance.modalities[:2]) == (1, ("text", "audio"))


def test_speech_of_93_seconds_has_each_word_once_and_94_time_points(model, tmp_path):
    sound = write_media(tmp_path / "a.wav", sound=tone(93.4, 16000), rate=16000)
    words = [(f"w{second}", second, 0.5) for second in range(93)]
    features = model.extract(sound, words=words)
    assert (features.text.shape[2], features.audio.shape[2]) == (187, 187)
    assert np.flatnonzero(features.text.any(axis=(0, 1))).tolist() == list(range(0, 186, 2))
    assert len(model.predict(features).data) == 94


def test_the_stimulus_sets_the_length_whichever_modalities_are_used(model, tmp_path):
    prediction = model.predict(write_film(tmp_path / "a.mkv", 6), words=WORDS, modalities="text")
    assert (len(prediction.data), prediction.provenance.modalities) == (6, ("text",))


def test_a_silent_track_is_kept_and_reported(model, tmp_path):
    film = write_film(tmp_path / "a.mp4", sound=0 * tone(2))
    for _ in ("computed", "cached"):
        with pytest.warns(TribeWarning, match="its sound is silent"):
            assert list(model.extract(film, modalities="audio,video").arrays) == ["audio", "video"]


def test_an_empty_transcript_means_no_text(model, tmp_path):
    with pytest.warns(TribeWarning, match="its transcript has no words, so there is no text"):
        assert list(model.extract(write_film(tmp_path / "a.mp4"), words=[]).arrays) == ["audio", "video"]


def test_a_still_picture_is_encoded_once_and_equals_a_video_of_it(model, tmp_path, counted):
    Image.fromarray(grey(0)).save(tmp_path / "a.png")
    clips, image = counted(ClipEncoder), model.extract(tmp_path / "a.png", duration=100)
    film = model.extract(write_media(tmp_path / "a.mkv", [grey(0)] * 30), modalities="video")
    assert (len(clips), image.video.shape[2]) == (2, 200)
    assert np.array_equal(image.video[..., :6], film.video)


def test_a_modality_that_the_weights_do_not_read_is_reported(small_backbones, tmp_path):
    changes = extractor_settings(small_backbones) | {"data.features_to_mask": ["text"]}
    model = tribe.load(write_checkpoint(tmp_path / "w", changes, dims=BACKBONE_DIMS | {"text": None}))
    with pytest.warns(TribeWarning, match="trained without text"):
        assert list(model.extract(write_film(tmp_path / "a.mp4")).arrays) == ["audio", "video"]


def test_a_backbone_of_another_width_is_refused_before_any_work(small_backbones, tmp_path):
    weights = write_checkpoint(
        tmp_path / "w", extractor_settings(small_backbones), dims=BACKBONE_DIMS | {"video": (1, 9)}
    )
    with pytest.raises(
        TribeError, match=r"video features of \(1, 48, steps\), but w expects \(1, 9, steps\)"
    ):
        tribe.load(weights).predict(write_film(tmp_path / "a.mp4"), words=WORDS, progress=refuse_work)


def test_untrained_weights_take_the_sizes_of_the_named_backbones(small_backbones):
    model = tribe.load("untrained", video_model=small_backbones.video)
    for modality, size in {"audio": "(2, 1024, steps)", "video": "(1, 48, steps)"}.items():
        with pytest.raises(TribeError, match=re.escape(f"these weights expect {size}")):
            model.predict({modality: np.zeros((3, 7, 5), np.float32)})


def test_a_text_model_must_be_causal(media_weights, small_backbones, tmp_path):
    config = shutil.copytree(small_backbones.text, tmp_path / "bert") / "config.json"
    config.write_text(config.read_text().replace('"llama"', '"bert"'))
    (tmp_path / "a.txt").write_text("Hello.")
    with pytest.raises(TribeError, match="must be a causal language model"):
        tribe.load(media_weights, text_model=config.parent).extract(tmp_path / "a.txt")


def test_a_backbone_with_a_tensor_missing_is_refused(media_weights, small_backbones, tmp_path):
    folder = edited_copy(small_backbones.video, tmp_path / "v", lambda t: t.pop("encoder.layernorm.bias"))
    with pytest.raises(TribeError, match=r"lack encoder\.layernorm\.bias"):
        tribe.load(media_weights, video_model=folder).extract(
            write_film(tmp_path / "a.mp4"), modalities="video"
        )


@pytest.mark.parametrize(
    ("modality", "tensor"),
    [
        ("text", "layers.0.post_attention_layernorm.weight"),
        ("audio", "encoder.layers.0.ffn1_layer_norm.weight"),
        ("video", "encoder.layer.0.norm2.weight"),
    ],
)
def test_an_overflow_is_redone_in_fp32(media_weights, small_backbones, tmp_path, modality, tensor):
    folder = edited_copy(getattr(small_backbones, modality), tmp_path / "big", lambda t: t[tensor].mul_(1e5))
    film, words = write_film(tmp_path / "a.mp4", 1.5), WORDS if modality == "text" else None

    def extract(precision):
        model = tribe.load(media_weights, precision=precision, **{f"{modality}_model": folder})
        return model.extract(film, modalities=modality, words=words).arrays[modality]

    with pytest.warns(TribeWarning, match="overflowed in fp16, so it runs again in fp32") as warnings:
        assert worst_error(extract("fp16"), extract("fp32")) == 0
    assert len([warning for warning in warnings if warning.category is TribeWarning]) == 1


def test_weights_that_are_not_finite_are_an_error(media_weights, small_backbones, tmp_path):
    folder = edited_copy(
        small_backbones.video, tmp_path / "v", lambda t: t["encoder.layernorm.bias"].fill_(np.nan)
    )
    model = tribe.load(media_weights, precision="fp32", video_model=folder)
    with pytest.raises(TribeError, match="even in fp32"):
        model.extract(write_film(tmp_path / "a.mp4"), modalities="video")


@pytest.fixture
def in_memory(monkeypatch):
    """Give the set of encoders that have been used and not yet freed. It stands in for a GPU's memory."""
    encoders = weakref.WeakSet()
    for kind in (WordEncoder, SoundEncoder, ClipEncoder):

        def call(encoder, *args, encode=kind.__call__):
            encoders.add(encoder)
            return encode(encoder, *args)

        monkeypatch.setattr(kind, "__call__", call)
    return encoders


def test_backbones_take_turns_when_memory_is_short(model, tmp_path, monkeypatch, in_memory):
    film, encode = write_film(tmp_path / "a.mp4"), ClipEncoder.__call__

    def crowded(*args):
        vectors = encode(*args)
        if len(in_memory) > capacity:
            raise torch.OutOfMemoryError
        return vectors

    monkeypatch.setattr(ClipEncoder, "__call__", crowded)
    capacity = 0
    with pytest.raises(TribeError, match="too little memory"):
        model.extract(film, modalities="video")
    capacity = 1
    assert len(model.extract(film, words=WORDS).arrays) == 3


def test_a_batch_of_contexts_shrinks_only_after_the_other_backbones_have_left(
    model, tmp_path, monkeypatch, in_memory
):
    (tmp_path / "a.txt").write_text(" ".join(stand_ins.prose(1031)))
    model.extract(write_film(tmp_path / "a.mp4"), modalities="audio")
    loaded_at_failure, run = [], Llama.run

    def crowded(llama, batch, *args, **kwargs):
        if len(batch) > 2:
            loaded_at_failure.append(len(in_memory))
            raise torch.OutOfMemoryError
        return run(llama, batch, *args, **kwargs)

    monkeypatch.setattr(Llama, "run", crowded)
    with pytest.warns(TribeWarning, match="short of memory"):
        assert model.extract(tmp_path / "a.txt").text[..., -2].any()
    assert loaded_at_failure[:2] == [2, 1]


@pytest.fixture
def as_on_a_gpu(monkeypatch):
    monkeypatch.setitem(pool.QUEUED, "cpu", pool.QUEUED["cuda"])
    monkeypatch.setitem(extractor.STAGE_ORDERS, "cpu", extractor.STAGE_ORDERS["cuda"])


def test_queued_clips_keep_their_order_through_an_overflow(media_weights, tmp_path, monkeypatch, request):
    film, load, calls = write_film(tmp_path / "a.mp4", 3), ClipEncoder, itertools.count()
    expected = (
        tribe.load(media_weights, precision="fp32", cache=False).extract(film, modalities="video").video
    )
    request.getfixturevalue("as_on_a_gpu")

    def load_overflowing(backbone, runtime):
        """Return an encoder that overflows in fp16 from the third clip on."""
        encode, in_fp16 = load(backbone, runtime), runtime.precision == "fp16"
        return lambda *args: encode(*args) * (torch.inf if in_fp16 and next(calls) >= 2 else 1)

    monkeypatch.setattr(video, "ClipEncoder", load_overflowing)
    with pytest.warns(TribeWarning, match="overflowed in fp16"):
        got = tribe.load(media_weights, precision="fp16", cache=False).extract(film, modalities="video").video
    np.testing.assert_allclose(got[..., 2:], expected[..., 2:], atol=1e-5)
    np.testing.assert_allclose(got[..., :2], expected[..., :2], atol=1e-2)


@pytest.mark.usefixtures("as_on_a_gpu")
def test_damaged_sound_does_not_wait_for_the_video(model, tmp_path, monkeypatch, counted):
    def damaged(*args):
        raise TribeError("the sound is damaged")
        yield

    monkeypatch.setattr(audio.SoundTrack, "chunks", damaged)
    clips = counted(ClipEncoder)
    with pytest.raises(TribeError, match="the sound is damaged"):
        model.extract(write_film(tmp_path / "a.mp4", 8), modalities="audio,video")
    assert 0 < len(clips) < 8


@pytest.fixture
def slow_cpu(monkeypatch):
    monkeypatch.setattr(estimates, "operations_per_second", lambda runtime: 1e4)
    monkeypatch.setattr(estimates, "FEW_OPERATIONS", 1)


@pytest.mark.usefixtures("slow_cpu")
def test_a_long_wait_on_a_cpu_is_announced_first_and_not_once_it_is_cached(media_weights, tmp_path):
    model, film = tribe.load(media_weights, device="cpu"), write_film(tmp_path / "a.mkv")
    # The tests treat warnings as errors.
    with pytest.raises(TribeWarning, match=r"will take about 3\.2 hours on this CPU"):
        model.extract(film, modalities="video", progress=refuse_work)
    with pytest.warns(TribeWarning):
        model.extract(film, modalities="video")
    model.extract(film, modalities="video")


def test_the_callers_modes_change_nothing(media_weights, tmp_path):
    film, model = write_film(tmp_path / "a.mp4"), tribe.load(media_weights, cache=False)
    with torch.inference_mode(), torch.autocast(model.device.partition(":")[0], torch.bfloat16):
        inside = model.extract(film, words=WORDS)
    for name, array in model.extract(film, words=WORDS).arrays.items():
        assert np.array_equal(array, inside.arrays[name])


def test_features_take_no_options_of_stimuli(model):
    features = tribe.Features(audio=np.zeros((1, 16, 4), np.float32))
    with pytest.raises(TribeError, match="features already, so --words has no effect"):
        model.predict(features, words=WORDS)
    with pytest.raises(TribeError, match="features already"):
        model.extract(features)
