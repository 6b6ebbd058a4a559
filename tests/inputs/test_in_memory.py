"""`tribe.Stimulus`."""

from threading import Event

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import tribe
from synthetic_media import tone, write_media
from tribe import Stimulus, TribeError, TribeWarning
from tribe.inputs.in_memory.pictures import frames_as_rgb, image_as_rgb
from tribe.inputs.in_memory.sounds import sound_as_samples

FRAMES = np.random.default_rng(0).integers(0, 256, (10, 20, 28, 3), np.uint8)
WAVE = np.random.default_rng(1).integers(-9000, 9000, (2, 22050), np.int16)
WORDS = pd.DataFrame({"word": ["The", "river."], "onset": [0.1, 0.5], "duration": [0.3, 0.4]})


@pytest.fixture(scope="module")
def model(media_weights):
    return tribe.load(media_weights, device="cpu", cache=False)


def film(folder):
    WORDS.to_csv(folder / "a.csv")
    lossless = {"codecs": ("ffv1", "pcm_s16le"), "pixel_format": "bgr0", "fps": 8, "rate": 22050}
    path = write_media(folder / "a.mkv", FRAMES, (WAVE / 32768).astype(np.float32), **lossless)
    return Stimulus(frames=FRAMES, fps=8, sound=WAVE, sample_rate=22050, words=WORDS), path, {}


def sound(folder):
    path = write_media(folder / "a.wav", sound=(WAVE / 32768).astype(np.float32), rate=22050)
    return Stimulus(sound=torch.tensor(WAVE / 32768), sample_rate=22050, words=WORDS), path, {"words": WORDS}


def image(folder):
    Image.fromarray(FRAMES[0]).save(folder / "a.png")
    return Stimulus(image=Image.fromarray(FRAMES[0]), duration=3), folder / "a.png", {"duration": 3}


def text(folder):
    (folder / "a.txt").write_text("The baker lit his oven.")
    return Stimulus(text="The baker lit his oven."), folder / "a.txt", {}


def table(folder):
    WORDS.to_csv(folder / "a.csv")
    return WORDS, folder / "a.csv", {}


@pytest.mark.parametrize("make", [film, sound, image, text, table])
def test_a_stimulus_has_the_features_of_its_file(model, tmp_path, make):
    stimulus, path, options = make(tmp_path)
    got, expected = model.extract(stimulus), model.extract(path, **options)
    assert (got.duration, got.words, list(got.arrays)) == (
        expected.duration,
        expected.words,
        list(expected.arrays),
    )
    for name, array in expected.arrays.items():
        np.testing.assert_allclose(got.arrays[name], array, rtol=0, atol=1e-4)


def test_every_method_takes_a_stimulus_and_its_page_is_written(model, tmp_path):
    sentence, picture = Stimulus(text="The old bridge."), Stimulus(image=FRAMES[0], duration=2)
    prediction = model.predict(sentence)
    first, second, third = model.predict_many([sentence, picture, WORDS], duration=5)
    np.testing.assert_allclose(first.prediction.data, prediction.data, atol=1e-4)
    assert (second.prediction.duration, third.error, len(model.embed(picture))) == (2, None, 2)
    assert (prediction.provenance.stimulus, second.prediction.provenance.stimulus) == ("text", "image")
    prediction.save(tmp_path / "a.html")
    assert "bridge." in (tmp_path / "a.html").read_text(encoding="utf-8")


def test_arrays_are_copied_and_the_cache_tells_them_apart(media_weights):
    model, buffer = tribe.load(media_weights, device="cpu"), FRAMES[0].copy()
    first = Stimulus(image=buffer, duration=1)
    buffer[:] = FRAMES[1]
    assert not np.allclose(
        model.extract(first).video, model.extract(Stimulus(image=buffer, duration=1)).video
    )
    np.testing.assert_array_equal(
        next(first.contents.picture.frames(np.zeros(1, int), Event())).load(), FRAMES[0]
    )


def redrawn():
    canvas = np.empty_like(FRAMES[0])
    for canvas[:] in FRAMES:
        yield canvas


@pytest.mark.parametrize(
    "frames",
    [
        FRAMES / 255,
        FRAMES.astype(np.float32),
        FRAMES.astype(np.int64),
        FRAMES.astype(np.uint16) * 257,
        torch.tensor(FRAMES / 255, requires_grad=True).permute(0, 3, 1, 2),
        [Image.fromarray(frame) for frame in FRAMES],
        np.concatenate([FRAMES, np.full_like(FRAMES[..., :1], 255)], -1),
        redrawn(),
    ],
)
def test_frames_in_any_clear_form_are_the_same(frames):
    np.testing.assert_array_equal(frames_as_rgb(frames), FRAMES)


@given(st.lists(st.integers(1, 6), min_size=2, max_size=3))
def test_a_picture_is_read_in_its_own_order_or_refused(shape):
    pixels = np.arange(np.prod(shape), dtype=np.uint8).reshape(shape)
    orders = [pixels[..., None]] if len(shape) == 2 else [pixels, pixels.transpose(1, 2, 0)]
    possible = [order for order in orders if order.shape[-1] in (1, 3, 4)]
    if len(possible) == 1:
        assert image_as_rgb(pixels).shape == (1, *possible[0].shape[:2], 3)
    else:
        with pytest.raises(TribeError, match="shape"):
            image_as_rgb(pixels)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "empty"),
        ({"image": FRAMES[0]}, "how many seconds"),
        ({"image": np.eye(9), "duration": 1}, "white could be 1 or 255"),
        ({"image": FRAMES[0] / 200, "duration": 1}, "white could be 1 or 255"),
        ({"image": FRAMES[0] / 128 - 1, "duration": 1}, "neither 0 to 1 nor 0 to 255"),
        ({"image": FRAMES[0].astype(np.uint16), "duration": 1}, "255 or 65,535"),
        ({"image": FRAMES[0] * np.nan, "duration": 1}, "NaN"),
        ({"image": "face.png", "duration": 1}, "give a file's path"),
        ({"frames": FRAMES}, "frames and fps"),
        ({"frames": FRAMES, "fps": 0}, "fps is 0"),
        ({"frames": FRAMES[0], "fps": 8}, "single picture"),
        ({"frames": FRAMES[:, :3], "fps": 8}, "first axis or the last"),
        ({"frames": FRAMES.transpose(3, 0, 1, 2), "fps": 8}, "need not be the first axis"),
        ({"frames": FRAMES.transpose(1, 2, 3, 0), "fps": 8}, "need not be the first axis"),
        ({"frames": [FRAMES[0], FRAMES[1, :9]], "fps": 8}, "frame 1"),
        ({"frames": FRAMES, "fps": 8, "duration": 3}, "own length"),
        ({"sound": WAVE, "sample_rate": 44.1}, "sample_rate is 44.1"),
        ({"sound": WAVE * 1.0, "sample_rate": 22050}, "scale is unclear"),
        ({"sound": WAVE.astype(np.int32), "sample_rate": 22050}, "scale is unclear"),
        ({"sound": WAVE[:, :9], "sample_rate": 22050}, "either axis"),
        ({"text": " "}, "no words"),
        ({"text": "a", "words": WORDS}, "not both"),
        ({"words": WORDS.drop(columns="duration")}, "duration or end"),
    ],
)
def test_what_is_unclear_is_refused_at_once(arguments, message):
    with pytest.raises(TribeError, match=message):
        Stimulus(**arguments)


def test_channels_that_would_cancel_do_not():
    wave = tone(2, 16000)[0]
    with pytest.warns(TribeWarning, match="opposite phase"):
        np.testing.assert_array_equal(sound_as_samples(np.stack([wave, -wave]), 16000).mean(1), wave)
