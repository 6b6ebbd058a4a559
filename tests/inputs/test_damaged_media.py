"""Damage within a video or sound is refused with its time. An untidy start or end is no damage."""

import re

import av
import numpy as np
import pytest

from read_media import FAULTS, clips_of, wave_of
from synthetic_media import grey, number_shown, tone, write_media
from tribe import TribeError
from tribe.inputs.media.decoding import check_picture
from tribe.inputs.opening import open_stimulus

FILMS = {
    "a.mkv": ("libx264", "aac"),
    "a.mp4": ("libx264", "aac"),
    "a.webm": ("libvpx", "libopus"),
    "a.ts": ("libx264", "aac"),
    "a.mpg": ("mpeg2video", "mp2"),
    "a.wmv": ("wmv2", "wmav2"),
    "a.flv": ("libx264", "aac"),
    "a.ogv": ("libvpx", "libopus"),
}


def noisy_frames(count):
    """Frames that tell their number, and that take about as many bytes as each other."""
    rng = np.random.default_rng(0)
    return [
        grey(2 + number // 5) + rng.integers(-9, 10, (48, 64, 1)).astype(np.uint8) for number in range(count)
    ]


def time_of_refusal(read, path):
    with pytest.raises(TribeError, match=rf"{path.name}: .* damaged; copy or save it again") as caught:
        read(path)
    return float(re.search(r"does not decode at ([\d.]+) s", str(caught.value))[1])


def test_a_hole_in_matroska_is_refused_before_any_decoding():
    path = FAULTS / "holed-video/hole.mkv"
    assert time_of_refusal(lambda path: open_stimulus(path, ["video"]), path) == pytest.approx(6, abs=0.15)


@pytest.mark.parametrize("name", FILMS)
def test_a_hole_of_4_kb_is_refused_with_its_time(tmp_path, name):
    path = write_media(tmp_path / name, noisy_frames(100), tone(4), fps=25, codecs=FILMS[name])
    assert len(clips_of(path)) == 8
    with av.open(path) as file:
        packets = [packet for packet in file.demux(video=0) if packet.pos and packet.pts is not None]
        hit = packets[len(packets) // 2]
        place, time = hit.pos, float((hit.pts - packets[0].pts) * hit.time_base)
    content = bytearray(path.read_bytes())
    content[place : place + 4096] = bytes(4096)
    path.write_bytes(content)
    assert time_of_refusal(clips_of, path) == pytest.approx(time, abs=0.6)


def test_a_hole_in_mxf_is_refused(tmp_path):
    path = write_media(
        tmp_path / "a.mxf", noisy_frames(100), tone(4), fps=25, codecs=("mpeg2video", "pcm_s16le")
    )
    content = bytearray(path.read_bytes())
    third = len(content) // 3
    content[third : 2 * third] = bytes(third)
    path.write_bytes(content)
    assert time_of_refusal(open_stimulus, path) == pytest.approx(4 / 3, abs=0.3)


def test_a_cut_off_gif_is_refused(tmp_path):
    path = write_media(tmp_path / "a.gif", noisy_frames(40), codecs=("gif", None), pixel_format="gray")
    assert open_stimulus(path).duration == 4
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    assert time_of_refusal(open_stimulus, path) == pytest.approx(2, abs=0.3)


@pytest.mark.parametrize("number", [20, 38, 39])
def test_damage_that_the_decoder_conceals_is_refused(tmp_path, number):
    path = write_media(
        tmp_path / "a.mp4", noisy_frames(40), encoder={"bf": "0", "coder": "0", "threads": "1"}
    )
    with av.open(path) as file:
        packet = list(file.demux())[number]
    content = bytearray(path.read_bytes())
    content[packet.pos + 100 : packet.pos + packet.size - 1] = bytes(packet.size - 101)
    path.write_bytes(content)
    media = open_stimulus(path, ["video"]).picture.media
    assert time_of_refusal(lambda _: check_picture(media), path) == number / 10
    assert time_of_refusal(clips_of, path) == number / 10


def test_damaged_sound_is_refused_on_opening_unless_only_video_is_wanted(tmp_path):
    path = write_media(tmp_path / "a.mp4", map(grey, range(40)), tone(4))
    content = bytearray(path.read_bytes())
    with av.open(path) as file:
        packet = next(packet for packet in file.demux(audio=0) if packet.pts * packet.time_base >= 3)
    content[packet.pos : packet.pos + packet.size] = b"\xff" * packet.size
    path.write_bytes(content)
    assert time_of_refusal(open_stimulus, path) == 3
    assert len(clips_of(path)) == 8


@pytest.mark.parametrize(
    ("name", "codec"),
    [("a.ts", "libx264"), ("a.ts", "mpeg2video"), ("a.mkv", "libx264"), ("a.avi", "libx264")],
)
def test_a_capture_may_start_between_key_frames(tmp_path, name, codec):
    encoder = {"g": "50", "bf": "0", "sc_threshold": "0" if codec == "libx264" else "1000000000"}
    whole = write_media(
        tmp_path / f"whole{name}", noisy_frames(100), fps=25, codecs=(codec, None), encoder=encoder
    )
    with av.open(whole) as source, av.open(tmp_path / name, "w") as capture:
        stream, packets = capture.add_stream_from_template(source.streams[0]), list(source.demux())[25:-1]
        start = packets[0].dts
        for packet in packets:
            packet.pts = packet.dts = packet.dts - start
            packet.stream = stream
            capture.mux(packet)
    check_picture(open_stimulus(tmp_path / name, ["video"]).picture.media)
    # The first key frame, at 1 s, stands in for the frames before it.
    assert [number_shown(clip[-1]) for clip in clips_of(tmp_path / name)[:5]] == [12, 12, 14, 17, 19]


def test_a_broadcast_may_start_and_stop_at_any_byte(tmp_path):
    path = write_media(
        tmp_path / "a.ts", noisy_frames(100), fps=25, codecs=FILMS["a.ts"], encoder={"g": "25"}
    )
    content = path.read_bytes()
    path.write_bytes(content[len(content) // 8 + 7 : len(content) * 7 // 8 + 7])
    assert open_stimulus(path, ["video"]).duration == pytest.approx(3, abs=0.3)
    assert number_shown(clips_of(path)[-1][-1]) == pytest.approx(19, abs=1)


def test_a_pause_in_a_screen_recording_is_no_damage(tmp_path):
    path = write_media(tmp_path / "a.mkv", map(grey, range(6)), tone(3.3), times=[0, 0.1, 0.2, 3, 3.1, 3.2])
    assert (number_shown(clips_of(path)[3][-1]), len(wave_of(path))) == (2, 52800)
