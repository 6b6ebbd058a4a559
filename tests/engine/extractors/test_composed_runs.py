"""Runs that are composed from an events table, with small backbones."""

import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import tribe
from synthetic_media import tone, write_media
from tribe import TribeError
from tribe.engine.extractors import extractor
from tribe.engine.extractors.catalogue import Catalogue
from tribe.engine.extractors.speech.job import SpeechJob
from tribe.engine.extractors.video import job as video
from tribe.engine.extractors.video.vjepa import ClipEncoder

RATE, FPS, SIZE = 44100, 4, (20, 28, 3)
LOSSLESS = {"codecs": ("ffv1", "pcm_s16le"), "pixel_format": "bgr0", "rate": RATE, "fps": FPS}


@pytest.fixture
def model(media_weights, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tribe.load(media_weights, device="cpu")


@pytest.fixture
def encoded(monkeypatch):
    """The clips that were encoded. The encoder is replaced by a sum that depends on the frames' order."""
    clips = []

    def encode(self, pixels, groups):
        clips.append(1)
        return pixels[:, 0].reshape(1, -1, 48).float().cumsum(1).mean(1)

    monkeypatch.setattr(ClipEncoder, "__call__", encode)
    return clips


def pictures(count, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (count, *SIZE), np.uint8)


def noise(seconds, seed=0, channels=2):
    """Samples that 16 bits hold exactly."""
    values = np.random.default_rng(seed).integers(-6000, 6000, (channels, round(seconds * RATE)))
    return (values / 32768).astype(np.float32)


def events(*rows):
    return pd.DataFrame(
        [(*row, None)[:4] for row in rows], columns=["onset", "duration", "stim_file", "text"]
    )


def localizer(count):
    for index, picture in enumerate(pictures(count)):
        Image.fromarray(picture).save(f"{index}.png")
    return events(*((16 + 8 * index, 1, f"{index}.png") for index in range(count)))


def write_run_and_film():
    """Write trials and a film of them. A video and two sounds lie across the chunk's edge at 60 s."""
    image, movie, voice, beep = pictures(1)[0], pictures(12, 1), noise(3, 1), noise(12, 2)
    Image.fromarray(image).save("face.png")
    write_media("movie.mkv", movie, voice, **LOSSLESS)
    write_media("beep.wav", sound=beep, rate=RATE)
    words = [("The", 0.5, 0.25), ("river.", 2.0, 0.5)]
    pd.DataFrame(words, columns=["text", "start", "duration"]).to_csv("movie.tsv", sep="\t", index=False)
    rows = [(2.25, 1, "face.png"), (49.5, 11, "beep.wav", "bridge"), (58.5, None, "movie.mkv")]
    events(*rows, (70, 1, "movie.mkv"), (71, 0.5, "face.png"), (81, 1, None, "old bee")).to_csv("events.csv")
    frames, sound = np.full((90 * FPS, *SIZE), 128, np.uint8), np.zeros((2, 90 * RATE), np.float32)
    frames[9:13], frames[234:246], frames[280:284], frames[284:286] = image, movie, movie[:4], image
    for onset, wave in ((49.5, beep[:, : 11 * RATE]), (58.5, voice), (70, voice[:, :RATE])):
        sound[:, round(onset * RATE) :][:, : wave.shape[1]] += wave
    write_media("film.mkv", frames, sound, **LOSSLESS)
    spoken = [("bridge", 49.5, 11), ("The", 59, 0.25), ("river.", 60.5, 0.5), ("The", 70.5, 0.25)]
    return [*spoken, ("old", 81, 0.5), ("bee", 81.5, 0.5)]


def assert_equal_features(got, expected):
    assert (got.duration, got.words, got.fast_error) == (
        expected.duration,
        expected.words,
        expected.fast_error,
    )
    assert list(got.arrays) == list(expected.arrays)
    for name, array in expected.arrays.items():
        np.testing.assert_allclose(got.arrays[name], array, rtol=0, atol=1e-4)


@pytest.mark.large
def test_a_run_has_the_features_of_a_lossless_film(model):
    words = write_run_and_film()
    assert_equal_features(model.extract("events.csv"), model.extract("film.mkv", words=words))


def test_a_run_gives_the_encoders_what_a_lossless_film_does(media_weights, model, encoded):
    from tribe.inputs.media.chunks import chunks_of
    from tribe.inputs.opening import ReadOptions

    words = write_run_and_film()
    run, film = ReadOptions().open_alone("events.csv"), ReadOptions(words=words).open_alone("film.mkv")
    assert (run.duration, run.words, run.modalities) == (film.duration, film.words, film.modalities)
    for got, expected in zip(*(each.sound.chunks(chunks_of(90)) for each in (run, film)), strict=True):
        np.testing.assert_array_equal(got, expected)
    model = tribe.load(media_weights, device="cpu", cache=False)
    for options in ({}, {"tiling": "reference", "fast": True}):
        got, expected = (
            model.extract(name, modalities="video", **options) for name in ("events.csv", "film.mkv")
        )
        assert_equal_features(got, expected)
        assert got.video_tiling == expected.video_tiling


def test_a_localizer_encodes_each_distinct_clip_once_and_says_so(model, encoded, monkeypatch):
    announced, reports = [], []
    monkeypatch.setattr(video, "estimate_operations", lambda backbone, seconds: 2 * seconds)
    monkeypatch.setattr(extractor, "announce_wait", lambda operations, *_: bool(announced.append(operations)))
    features = model.extract(localizer(40), progress=lambda *counts: reports.append(counts))
    # An image of 1 s is in ten clips, and all blank clips are one.
    assert (features.video.shape[-1], len(encoded), announced) == (674, 401, [401])
    assert reports == [(done, 401) for done in range(1, 402)]


def test_an_interrupted_run_continues_and_a_changed_picture_does_not(model, encoded):
    def interrupt(done, total):
        if done == 70:
            raise KeyboardInterrupt

    table = localizer(10)
    with pytest.raises(KeyboardInterrupt):
        model.extract(table, progress=interrupt)
    encoded.clear()
    resumed = model.extract(table)
    assert len(encoded) == 101 - 60  # the first minute was stored, and the blank clip with it
    Image.fromarray(pictures(1, 5)[0]).save("0.png")
    changed = model.extract(table)
    assert np.flatnonzero((changed.video != resumed.video).any((0, 1))).tolist() == list(range(31, 41))


def test_speech_is_recognised_once_for_each_distinct_file(model, monkeypatch, small_backbones):
    heard, find = [], Catalogue.find

    def recognise(job, progress):
        heard.append(1)
        return {"language": "en", "words": [("old", 0.25, 0.25), ("river", 1.5, 0.25)], "lost": []}

    monkeypatch.setattr(SpeechJob, "_recognise", recognise)
    monkeypatch.setattr(
        Catalogue, "find", lambda self, role: find(self, "audio" if role == "speech" else role)
    )
    write_media("a.wav", sound=tone(2))
    write_media("b.wav", sound=tone(2) / 2)
    shutil.copy("a.wav", "copy.wav")
    rows = (1, None, "a.wav"), (10, 1, "a.wav"), (20, None, "copy.wav"), (30, None, "b.wav", "Old river!")
    words = model.extract(events(*rows), modalities="text").words
    assert len(heard) == 2
    assert [word[:2] for word in words] == [
        *(("old", 1.25), ("river", 2.5), ("old", 10.25), ("old", 20.25), ("river", 21.5)),
        *(("Old", 30.25), ("river!", 31.5)),
    ]


def test_a_prediction_is_named_after_the_table_and_protects_the_trials(model, encoded):
    localizer(2).to_csv("events.tsv", sep="\t")
    prediction = model.predict("events.tsv")
    assert (prediction.provenance.stimulus, len(prediction.data)) == ("events.tsv", 33)
    with pytest.raises(TribeError, match="input"):
        prediction.save("1.png", force=True)
