"""Channels that would cancel in the mono mix."""

import av
import numpy as np
import pytest

from read_media import FAULTS, loudness, wave_of
from synthetic_media import grey, tone, write_media
from tribe import TribeWarning
from tribe.inputs.opening import open_stimulus
from tribe.outputs.views.playback import Playback

TONE = 0.3 / 2**0.5  # its loudness


def noise(seed, seconds=6):
    return np.random.default_rng(seed).normal(0, 0.1, round(48000 * seconds)).astype(np.float32)


def test_one_channel_of_a_miswired_voice_is_used():
    with av.open(path := FAULTS / "opposite-phase/voice.m4a") as file:
        left = np.concatenate([frame.to_ndarray()[0] for frame in file.decode()])
    with pytest.warns(TribeWarning, match=r"channels 1 and 2 have opposite phase from 0\.0 to 2\.\d s"):
        wave = wave_of(path)
    assert wave.std() == pytest.approx(left.std(), rel=0.02)
    played = np.concatenate([frame.to_ndarray()[0] for frame in Playback.open(path).sound(2, "mono")])
    assert played.std() > left.std() / 2


@pytest.mark.parametrize("name", ["a.wav", "a.mp4"])
def test_only_the_part_that_cancels_is_changed(tmp_path, name):
    left, right = noise(0), noise(1)
    left[96000:192000], right[96000:192000] = tone(2)[0], -tone(2)[0]
    pictures = [grey(0)] * 60 * (name == "a.mp4")
    with pytest.warns(TribeWarning, match=r"opposite phase from (1\.[789]|2\.0) to 4\.[0-4] s"):
        wave = wave_of(write_media(tmp_path / name, pictures, np.stack([left, right])))
    mix = wave_of(write_media(tmp_path / f"mix{name}", pictures, np.stack([noise(0), noise(1)])))
    assert loudness(wave, 2.05, 3.95) == pytest.approx(TONE, rel=0.02)
    assert loudness(wave - mix, 0, 1.5) == 0
    assert loudness(wave, 4.5, 6) == pytest.approx(loudness(mix, 4.5, 6), rel=0.05)


@pytest.mark.parametrize(("name", "n_channels"), [("a.wav", 6), ("a.mkv", 6), ("a.m4a", 8), ("a.wav", 64)])
def test_two_of_several_channels_may_cancel(tmp_path, name, n_channels):
    pictures, sound = [grey(0)] * 10 * (name == "a.mkv"), np.zeros((n_channels, 48000), np.float32)
    sound[:2] = tone(1)
    right = wave_of(write_media(tmp_path / f"right{name}", pictures, sound))
    sound[1] *= -1
    with pytest.warns(TribeWarning, match="channels 1 and 2 have opposite phase"):
        wave = wave_of(write_media(tmp_path / name, pictures, sound))
    assert (wave - right).std() < 0.05 * right.std()


def test_noisy_channels_of_unequal_gain_cancel_across_their_pauses(tmp_path):
    voice = tone(6)[0] * (np.arange(288000) % 48000 < 24000)
    sound = np.stack([voice + 0.1 * noise(0), -0.7 * voice + 0.1 * noise(1)])
    with pytest.warns(TribeWarning, match=r"from 0\.0 to 6\.0 s and would cancel in the mix, so one channel"):
        assert loudness(wave_of(write_media(tmp_path / "a.wav", sound=sound)), 3, 3.5) > 0.98 * TONE


@pytest.mark.parametrize(
    "channels",
    [
        lambda: [noise(0), noise(1)],
        lambda: [noise(0) + 1.5 * noise(1), noise(0) - 1.5 * noise(1)],  # more side than middle
        lambda: [noise(0), 0 * noise(0)],
        lambda: [0.01 * noise(0) + 0.2, 0.01 * noise(0) - 0.2],  # only the offsets are opposite
        lambda: [np.sin(2 * np.pi * pitch * np.arange(288000) / 48000) / 4 for pitch in (440, 440.5)],
        lambda: [noise(0), noise(1), noise(2), 0 * noise(0), 0.3 * noise(3), -0.3 * noise(3)],  # an upmix
    ],
)
def test_wide_stereo_and_surround_are_left_alone(tmp_path, channels):
    path = write_media(tmp_path / "a.wav", sound=np.array(channels(), np.float32))
    assert open_stimulus(path).sound.media.sound.cancellations == ()
