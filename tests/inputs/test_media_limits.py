"""The limits of pictures and sounds, and the memory that odd ones take below them."""

import struct
import tracemalloc
import wave
import zlib

import numpy as np
import pytest
from PIL import Image

from read_media import clips_of, wave_of
from synthetic_media import grey, number_shown, write_media
from tribe import TribeError
from tribe.engine.extractors.video import frames
from tribe.inputs.media import images, resample
from tribe.inputs.opening import open_stimulus


def write_wav(path, rate, channels):
    with wave.open(str(path), "wb") as file:
        file.setparams((channels, 2, rate, 0, "NONE", ""))
        file.writeframes(np.full((rate // 10, channels), 8192, "<i2").tobytes())
    return path


@pytest.mark.parametrize(
    ("rate", "channels", "message"),
    [
        (1_000_003, 1, "sample rate is 1,000,003 Hz, beyond the limit of 768,000 Hz"),
        (768_001, 2, "sample rate is 768,001 Hz"),
        (8000, 128, "128 channels, beyond the limit of 64"),
        (8000, 65, "65 channels"),
        (8000, 1024, "1024 channels"),
    ],
)
def test_sound_past_a_limit_is_refused_by_name(tmp_path, rate, channels, message):
    with pytest.raises(TribeError, match=rf"a\.wav: .*{message}"):
        open_stimulus(write_wav(tmp_path / "a.wav", rate, channels))


@pytest.mark.parametrize(("rate", "channels"), [(768_000, 1), (767_999, 1), (8000, 64)])
def test_sound_at_the_limits_takes_little_memory(tmp_path, rate, channels):
    path = write_wav(tmp_path / "a.wav", rate, channels)
    resample.resample(np.zeros(9, np.float32), 8000)  # imports SciPy
    tracemalloc.start()
    try:
        samples, peak = wave_of(path), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert samples == pytest.approx(np.full(len(samples), 0.25), abs=1e-6)
    assert (len(samples), peak) == (pytest.approx(1600, abs=1), pytest.approx(0, abs=20e6))


@pytest.mark.parametrize("channels", [9, 64])
def test_a_video_may_have_any_number_of_channels_within_the_limit(tmp_path, channels):
    sound = np.full((channels, 48000), 0.25, np.float32)
    path = write_media(tmp_path / "a.mkv", [grey(0)] * 10, sound, codecs=("libx264", "pcm_s16le"))
    mono = write_media(tmp_path / "mono.mkv", [grey(0)] * 10, sound[:1], codecs=("libx264", "pcm_s16le"))
    assert np.array_equal(wave_of(path), wave_of(mono))


@pytest.mark.parametrize("rate", [11025, 44101, 191999])
def test_a_tone_keeps_its_pitch_and_phase_at_odd_rates(rate):
    samples = np.sin(2 * np.pi * 440 * np.arange(rate // 4) / rate).astype(np.float32)
    resampled = resample.resample(samples, rate)
    expected = np.sin(2 * np.pi * 440 * np.arange(len(resampled)) / resample.RATE)
    np.testing.assert_allclose(resampled[100:-100], expected[100:-100], atol=1e-4)


@pytest.mark.parametrize(("width", "height"), [(13000, 13000), (60000, 60000)])
def test_a_huge_image_is_refused_from_its_header(tmp_path, width, height):
    Image.new("L", (1, 1)).save(path := tmp_path / "a.png")
    content = bytearray(path.read_bytes())
    content[16:24] = struct.pack(">II", width, height)
    content[29:33] = zlib.crc32(content[12:29]).to_bytes(4)
    path.write_bytes(content)
    with pytest.raises(TribeError, match=r"a\.png: .*beyond the limit of 120 megapixels"):
        open_stimulus(path, duration=1)


def test_an_image_within_the_limit_gets_no_warning_from_pillow(tmp_path, monkeypatch):
    pixels = np.random.default_rng(0).integers(256, size=(30, 20, 3), dtype=np.uint8)
    Image.fromarray(pixels).save(tmp_path / "a.tif")
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 500)
    monkeypatch.setattr(images, "_STRIP_PIXELS", 130)
    assert np.array_equal(images.read_image(tmp_path / "a.tif"), pixels)


@pytest.mark.parametrize("turn", [0, 1])
def test_only_the_middle_of_a_strip_is_resized(monkeypatch, turn):
    strip = np.random.default_rng(0).integers(256, size=(2, 20000, 3), dtype=np.uint8)
    expected = frames.resize_and_crop(np.rot90(strip[:, 9950:-9950], turn), 256).pixels
    sizes, interpolate = [], frames.F.interpolate
    monkeypatch.setattr(
        frames.F, "interpolate", lambda x, size, **rest: sizes.append(size) or interpolate(x, size, **rest)
    )
    assert np.array_equal(frames.resize_and_crop(np.rot90(strip, turn), 256).pixels, expected)
    assert sorted(sizes[0]) == [292, 5 * 292]


@pytest.mark.parametrize(("width", "height"), [(15360, 8640), (8200, 8192)])
def test_a_huge_frame_is_refused_from_its_header(tmp_path, width, height):
    path = write_media(tmp_path / "a.avi", [grey(1)], codecs=("rawvideo", None))
    path.write_bytes(path.read_bytes().replace(struct.pack("<II", 64, 48), struct.pack("<II", width, height)))
    with pytest.raises(TribeError, match=f"{width} x {height} pixels, beyond the limit of 67 megapixels"):
        open_stimulus(path, ["video"])


@pytest.mark.large
def test_8k_video_is_read(tmp_path):
    path = write_media(tmp_path / "a.mp4", [grey(9, (4320, 8192))] * 2, encoder={"preset": "ultrafast"})
    assert number_shown(clips_of(path)[0]) == 9
