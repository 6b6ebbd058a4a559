"""Backbones load in the background when a GPU has room. Without a GPU, these tests pretend that there is."""

import shutil
import threading
import weakref

import numpy as np
import pytest
import torch

import stand_ins
import tribe
from synthetic_media import write_film
from tribe import TribeError, TribeWarning
from tribe.core.background import stop_if_cancelled
from tribe.engine.extractors import extractor, pool, preloading
from tribe.engine.extractors.audio.conformer import SoundEncoder
from tribe.engine.extractors.speech.job import SpeechJob
from tribe.engine.extractors.text.encoder import WordEncoder
from tribe.engine.extractors.upload import upload
from tribe.engine.extractors.video.vjepa import ClipEncoder
from tribe.engine.network.runner import Runner

WORDS = (("Hello", 0.25, 0.5), ("there.", 1.0, 0.5))
ENCODERS = (ClipEncoder, WordEncoder, SoundEncoder)
PRELOADED = [(kind, True) for kind in ENCODERS]
IN_TURN = [
    (WordEncoder, False),
    (ClipEncoder, False),
    (SoundEncoder, False),
]  # a broken text model shows first


@pytest.fixture(autouse=True)
def room(monkeypatch):
    """Give a function that sets the spare memory, which is plenty to begin with."""
    monkeypatch.setitem(extractor.STAGE_ORDERS, "cpu", extractor.STAGE_ORDERS["cuda"])

    def room(spare):
        monkeypatch.setattr(preloading, "spare_bytes", lambda device: spare)

    room(80e9)
    return room


@pytest.fixture
def film(tmp_path):
    return write_film(tmp_path / "a.mp4", 3)


@pytest.fixture
def loads(monkeypatch):
    """Give a list of (encoder's class, whether it was loaded in the background)."""
    loads = []
    for kind in ENCODERS:

        def load(encoder, *arguments, load=kind.__init__):
            loads.append((type(encoder), threading.current_thread() is not threading.main_thread()))
            load(encoder, *arguments)

        monkeypatch.setattr(kind, "__init__", load)
    return loads


def predict(weights, film, progress=None, **options):
    return tribe.load(weights, cache=False, **options).predict(film, words=WORDS, progress=progress).data


def test_preloading_changes_no_bit_and_leaves_no_thread(media_weights, film, room, loads, counted):
    threads, warm_ups = set(threading.enumerate()), counted(Runner, "warm_up")
    preloaded = predict(media_weights, film)
    assert set(threading.enumerate()) <= threads
    room(0)
    assert np.array_equal(predict(media_weights, film), preloaded)
    assert loads == PRELOADED + IN_TURN
    assert len(warm_ups) == 1


@pytest.mark.parametrize(("extra", "in_background"), [(1, True), (-1, False)])
def test_backbones_are_preloaded_only_if_all_fit(
    media_weights, small_backbones, film, room, loads, extra, in_background
):
    sizes = {
        role: (folder / "model.safetensors").stat().st_size for role, folder in vars(small_backbones).items()
    }
    room(4e9 + sizes["video"] + sizes["audio"] + 2 * sizes["text"] + extra)  # the last is stored in 16 bits
    predict(media_weights, film, precision="fp32")
    assert loads == (PRELOADED if in_background else IN_TURN)


def test_a_backbone_whose_results_are_cached_is_not_loaded(media_weights, film, loads):
    tribe.load(media_weights).extract(film, modalities="audio,video")
    loads.clear()
    tribe.load(media_weights).extract(film, words=WORDS)
    assert loads == [(WordEncoder, True)]


@pytest.mark.downloads
def test_no_backbone_is_loaded_when_the_recognised_words_are_cached_too(
    media_weights, film, loads, monkeypatch
):
    monkeypatch.setattr(SpeechJob, "_recognise", lambda *_: {"language": "en", "words": WORDS, "lost": []})
    first = tribe.load(media_weights, speech_model="openai/whisper-tiny").extract(film)
    loads.clear()
    assert tribe.load(media_weights, speech_model="openai/whisper-tiny").extract(film).words == first.words
    assert loads == []


def test_nothing_runs_in_the_background_while_transformers_builds_a_model(
    media_weights, film, loads, tmp_path, counted
):
    sizes = {"n_embd": 32, "n_layer": 2, "n_head": 2, "bos_token_id": 0, "eos_token_id": 0, "vocab_size": 400}
    warm_ups = counted(Runner, "warm_up")
    predict(media_weights, film, text_model=stand_ins.save_text_model(tmp_path / "gpt2", sizes, "gpt2"))
    assert loads == IN_TURN
    assert not warm_ups


def test_a_preloaded_encoder_that_overflows_is_let_go_before_memory_is_released(
    media_weights, film, monkeypatch
):
    overflowed, still_held, encode = [], [], ClipEncoder.__call__

    def take_when_threads_have_ended(preloader, backbone, take=preloading.Preloader.take):
        preloader.finish()
        return take(preloader, backbone)

    def overflow_once(encoder, *arguments):
        if not overflowed:
            overflowed.append(weakref.ref(encoder))
            raise pool.NotFiniteError
        return encode(encoder, *arguments)

    monkeypatch.setattr(ClipEncoder, "__call__", overflow_once)
    monkeypatch.setattr(pool, "release_memory", lambda device: still_held.append(overflowed[0]()))
    monkeypatch.setattr(preloading.Preloader, "take", take_when_threads_have_ended)
    with pytest.warns(TribeWarning, match="overflowed"):
        tribe.load(media_weights, cache=False, precision="bf16").extract(film, modalities="video")
    assert still_held == [None]


def test_a_failed_load_stops_the_video_with_the_usual_message(
    media_weights, small_backbones, tmp_path, monkeypatch, room
):
    config = shutil.copytree(small_backbones.text, tmp_path / "text") / "config.json"
    config.write_text(config.read_text().replace('"intermediate_size": 48', '"intermediate_size": 64'))
    film, reports = write_film(tmp_path / "a.mp4", 20), []

    def wait_a_little(done, total):
        reports.append(done)
        threading.Event().wait(0.1)

    with pytest.raises(TribeError, match="has the shape") as in_background:
        predict(media_weights, film, wait_a_little, text_model=config.parent)
    assert len(reports) < 40
    room(0)
    with pytest.raises(TribeError) as in_foreground:
        predict(media_weights, film, text_model=config.parent)
    assert str(in_background.value) == str(in_foreground.value)


def test_a_backbone_that_runs_out_of_memory_in_the_background_gets_its_turn(media_weights, film, monkeypatch):
    expected, load = predict(media_weights, film), WordEncoder.__init__

    def crowded(encoder, *arguments):
        if threading.current_thread() is not threading.main_thread():
            raise torch.OutOfMemoryError
        load(encoder, *arguments)

    monkeypatch.setattr(WordEncoder, "__init__", crowded)
    assert np.array_equal(predict(media_weights, film), expected)


def test_ctrl_c_stops_a_load_that_would_never_end(media_weights, film, monkeypatch, loads):
    threads, model = set(threading.enumerate()), tribe.load(media_weights, cache=False)

    def endless(encoder, *arguments):
        while not threading.Event().wait(0.01):
            stop_if_cancelled()

    def interrupt(done, total):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(WordEncoder, "__init__", endless)
        with pytest.raises(KeyboardInterrupt):
            model.predict(film, words=WORDS, progress=interrupt)
    assert set(threading.enumerate()) <= threads
    assert loads == [(ClipEncoder, True)]  # the audio model's turn never came
    assert np.array_equal(model.predict(film, words=WORDS).data, predict(media_weights, film))


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("shape", [(3,), (300, 301), (4099, 4101)])
def test_an_upload_copies_every_value(shape, dtype):
    values = torch.randn(shape).to(dtype)
    for parts in ([values], [values.t()], [values, values[:2]]):
        assert torch.equal(upload(parts, torch.device("cuda"), torch.half).cpu(), torch.cat(parts).half())
