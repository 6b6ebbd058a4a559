"""Video, sound and image files, as far as the samples and frames that the backbones get."""

import socket
import threading
import warnings
from fractions import Fraction

import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from read_media import clips_of, loudness, wave_of
from synthetic_media import CODECS, grey, number_shown, tag_display_matrix, tone, write_film, write_media
from tribe import TribeError, TribeWarning
from tribe.engine.extractors.video import frames
from tribe.inputs.media.chunks import chunks_of
from tribe.inputs.media.images import read_image
from tribe.inputs.media.resample import resample
from tribe.inputs.opening import open_stimulus

VIDEO = [suffix for suffix, (codec, _) in CODECS.items() if codec]
SOUND = [suffix for suffix in CODECS if suffix not in VIDEO]
FAST_START = {"movflags": "faststart"}  # the index comes first, so a cut-off file still opens


@pytest.mark.parametrize(
    ("duration", "expected"),
    [(0.2, [0.2]), (89.99, [89.99]), (90, [60, 30]), (149.9, [60, 89.9]), (185, [60, 60, 65])],
)
def test_chunks_end_at_minutes_with_half_a_minute_after_them(duration, expected):
    assert [chunk.duration for chunk in chunks_of(duration)] == pytest.approx(expected)


@pytest.mark.parametrize("rate", [8000, 22050, 44100, 48000, 44101])
def test_the_resampler_follows_its_formula(rate):
    samples = np.random.default_rng(0).standard_normal(700).astype(np.float32)
    places, count = np.arange(-400, 1100), len(samples) * 16000 // rate
    u = 0.945 * min(rate, 16000) * (places / rate - np.arange(count)[:, None] / 16000)
    weights = np.where(abs(u) < 24, np.sinc(u) * np.cos(np.pi * u / 48) ** 2, 0)
    expected = weights @ samples[places.clip(0, len(samples) - 1)] / weights.sum(axis=1)
    np.testing.assert_allclose(resample(samples, rate), expected, atol=1e-5)


@pytest.mark.parametrize("suffix", VIDEO)
def test_every_container_gives_its_frames_and_sound_at_their_times(tmp_path, suffix):
    path = write_film(tmp_path / f"a{suffix}", 3, sound=tone(3) * (np.arange(144000) >= 48000))
    stimulus, clips, wave = open_stimulus(path), clips_of(path), wave_of(path)
    assert stimulus.modalities == ("text", "audio", "video")
    assert stimulus.duration == pytest.approx(3, abs=0.25)  # the AVI muxer counts the encoder's delay
    times = np.maximum(0, 5 * stimulus.duration / 6 - np.arange(64)[::-1] / 16)
    assert [number_shown(frame) for frame in clips[4]] == list(np.floor(10 * times + 1e-5))
    assert loudness(wave, 0, 0.9) < 0.01 < 0.1 < loudness(wave, 1.1, 1.2)


@pytest.mark.parametrize("suffix", SOUND)
def test_every_sound_format_gives_its_samples(tmp_path, suffix):
    path = write_media(tmp_path / f"a{suffix}", sound=tone(2, channels=2))
    assert open_stimulus(path).modalities == ("text", "audio")
    assert open_stimulus(path).duration == pytest.approx(2, abs=0.03)
    assert np.corrcoef(wave_of(path)[:31000], tone(2, 16000)[0, :31000])[0, 1] > 0.99


def test_a_chunk_is_the_same_whether_or_not_earlier_ones_are_read(tmp_path):
    stimulus = open_stimulus(write_media(tmp_path / "a.wav", sound=tone(91, 8000), rate=8000))
    chunks = chunks_of(stimulus.duration)
    (_, second), (alone,) = stimulus.sound.chunks(chunks), stimulus.sound.chunks(chunks[1:])
    assert np.array_equal(second, alone)
    np.testing.assert_allclose(second[99:-99], tone(91, 16000)[0, 960099:-99], atol=1e-3)


def test_a_video_without_sound_says_so(tmp_path):
    with pytest.warns(TribeWarning, match="no sound track, so there is no text or audio"):
        assert open_stimulus(write_film(tmp_path / "a.mp4", sound=False)).modalities == ("video",)
    with pytest.raises(TribeError, match="no sound track, so there is no audio"):
        open_stimulus(tmp_path / "a.mp4", ["audio"])


def test_a_video_file_without_a_picture_says_so(tmp_path):
    with pytest.warns(TribeWarning, match="no picture, so there is no video"):
        assert open_stimulus(write_media(tmp_path / "a.mp4", sound=tone(1))).modalities == ("text", "audio")


def test_sound_that_ends_early_is_followed_by_silence(tmp_path):
    with pytest.warns(TribeWarning, match="sound ends at 1.0 s of 3"):
        wave = wave_of(write_film(tmp_path / "a.mp4", 3, sound=tone(1)))
    assert (len(wave), loudness(wave, 1.1, 3)) == (48000, 0)


def test_sound_that_starts_late_stays_late(tmp_path):
    wave = wave_of(write_film(tmp_path / "a.mkv", 3, sound=tone(2), sound_start=1))
    assert loudness(wave, 0, 0.99) < 1e-3 < 0.1 < loudness(wave, 1.01, 1.1)


def test_a_picture_that_ends_early_stays_on(tmp_path):
    with pytest.warns(TribeWarning, match="picture ends at 1.0 s of 6"):
        clips = clips_of(write_film(tmp_path / "a.mkv", 1, sound=tone(6)))
    assert (len(clips), {number_shown(frame) for frame in clips[-1]}) == (12, {9})


@pytest.mark.parametrize("suffix", [".mp4", ".mkv"])
@pytest.mark.parametrize("first", [0, 0.8, 10])
def test_a_variable_frame_rate_is_read_by_true_time(tmp_path, suffix, first):
    times = np.array([*np.arange(20) / 20, 3, 4, *(5 + np.arange(10) / 10)])
    path = write_media(tmp_path / f"a{suffix}", map(grey, range(32)), times=first + times)
    duration, clips = open_stimulus(path, ["video"]).duration, clips_of(path)
    assert duration == pytest.approx(6, abs=0.11)
    for step, clip in enumerate(clips, 1):
        shown = np.maximum(0, step * duration / len(clips) - np.arange(64)[::-1] / 16)
        assert [number_shown(frame) for frame in clip] == [(times <= t + 1e-5).sum() - 1 for t in shown]


@pytest.mark.parametrize(
    ("fps", "rate"), [(Fraction(30000, 1001), 30000 / 1001), (Fraction(60000, 1001), 59.94)]
)
def test_the_frame_rate_is_rounded_as_in_training(tmp_path, fps, rate):
    assert open_stimulus(write_film(tmp_path / "a.mp4", 1, fps=fps)).picture.media.picture.rate == rate


@pytest.mark.parametrize(
    ("matrix", "stored"),
    [
        ((0, 1, -1, 0), lambda x: np.rot90(x, 1)),  # a phone held upright
        ((0, -1, 1, 0), lambda x: np.rot90(x, -1)),
        ((-1, 0, 0, -1), lambda x: np.rot90(x, 2)),
        ((-1, 0, 0, 1), np.fliplr),
        ((0, 1, 1, 0), lambda x: x.transpose(1, 0, 2)),
    ],
)
def test_a_tagged_video_is_turned_upright(tmp_path, matrix, stored):
    portrait = np.zeros((96, 64, 3), np.uint8)
    portrait[:40, :24], portrait[60:] = 255, 100
    plain = write_media(tmp_path / "plain.mp4", [portrait] * 5)
    tag_display_matrix(tagged := write_media(tmp_path / "tagged.mp4", [stored(portrait)] * 5), *matrix)
    assert abs(clips_of(tagged)[0].astype(int) - clips_of(plain)[0]).max() <= 4


def test_a_portrait_frame_is_cropped_at_its_centre():
    portrait = np.zeros((400, 100, 3), np.uint8)
    portrait[150:250] = 200
    pixels = frames.resize_and_crop(portrait, 64).pixels
    assert (pixels.shape, pixels.min()) == ((64, 64, 3), 200)


def test_ten_bits_give_the_same_picture(tmp_path):
    deep, plain = (
        write_film(tmp_path / f"{name}.mkv", pixel_format=name) for name in ("yuv420p10le", "yuv420p")
    )
    assert abs(np.array(clips_of(deep), int) - clips_of(plain)).max() <= 3


@pytest.mark.parametrize("name", ["a.mkv", "a.wav"])
def test_the_centre_channel_of_surround_sound_is_heard(tmp_path, name):
    surround = tone(2, channels=6) * np.float32([0, 0, 1, 0, 0, 0])[:, None]
    path = write_media(tmp_path / name, [grey(0)] * 20 * (name == "a.mkv"), surround)
    assert np.corrcoef(wave_of(path)[:31000], tone(2, 16000)[0, :31000])[0, 1] > 0.999


def test_cover_art_is_no_picture(tmp_path):
    path = write_media(tmp_path / "a.mp3", [grey(3)], tone(2), cover=True)
    assert b"APIC" in path.read_bytes()
    assert (open_stimulus(path).modalities, open_stimulus(path).duration) == (("text", "audio"), 2)
    assert (
        open_stimulus(write_media(tmp_path / "b.mp4", [grey(3)], tone(2)).rename(tmp_path / "b.m4a")).picture
        is None
    )


def test_joined_padded_and_ape_tagged_mp3_files_are_whole(tmp_path):
    content = write_media(path := tmp_path / "a.mp3", sound=tone(4), title="One").read_bytes()
    picture = np.random.default_rng(0).bytes(200_000)
    footer = (
        b"APETAGEX" + (2000).to_bytes(4, "little") + (len(picture) + 32).to_bytes(4, "little") + bytes(16)
    )
    for ending, seconds in [(content, 8), (bytes(9000), 4), (picture + footer, 4)]:
        path.write_bytes(content + ending)
        assert open_stimulus(path).duration == pytest.approx(seconds, abs=0.1)


def test_an_ogg_page_that_fails_its_checksum_is_damage(tmp_path):
    content = bytearray(write_media(path := tmp_path / "a.ogg", sound=tone(8)).read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)
    with pytest.raises(TribeError, match="damaged"), warnings.catch_warnings(action="ignore"):
        open_stimulus(path)


def test_colours_that_cannot_be_converted_are_a_tribe_error(tmp_path):
    path = write_film(tmp_path / "a.mp4", sound=False, encoder={"colorspace": "ycgco"})
    with pytest.raises(TribeError, match=r"a\.mp4: FFmpeg cannot turn its colours"):
        clips_of(path)


def test_tags_that_are_not_utf8_do_no_harm(tmp_path):
    path = write_media(tmp_path / "a.wav", sound=tone(1), title="cafe")
    path.write_bytes(path.read_bytes().replace(b"cafe", b"caf\xe9"))
    assert open_stimulus(path).duration == 1


def test_a_wav_from_a_pipe_has_no_sizes_and_is_whole(tmp_path):
    content = bytearray(write_media(tmp_path / "a.wav", sound=tone(1)).read_bytes())
    for place in (4, content.index(b"data") + 4):
        content[place : place + 4] = b"\xff" * 4
    (tmp_path / "a.wav").write_bytes(content)
    assert open_stimulus(tmp_path / "a.wav").duration == 1


def test_a_live_recording_has_no_duration_and_is_whole(tmp_path):
    assert open_stimulus(write_film(tmp_path / "a.webm", options={"live": "1"})).duration == pytest.approx(
        2, abs=0.05
    )


@pytest.mark.parametrize("kept", [0.02, 0.5, 0.95])
@pytest.mark.parametrize("suffix", CODECS)
def test_a_file_that_is_cut_off_is_refused(tmp_path, suffix, kept):
    options = FAST_START if suffix in (".mp4", ".m4a") else None
    path = write_media(
        tmp_path / f"a{suffix}", map(grey, range(40 * (suffix in VIDEO))), tone(4), options=options
    )
    content = path.read_bytes()
    path.write_bytes(content[: round(kept * len(content))])
    with pytest.raises(TribeError, match=rf"a\{suffix}: the file is cut off or damaged"):
        open_stimulus(path)


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".avi", ".flac", ".mp3", ".m4a", ".ogg"])
def test_a_download_whose_second_half_is_still_zeros_is_refused(tmp_path, suffix):
    options = FAST_START if suffix in (".mp4", ".m4a") else None
    path = write_media(
        tmp_path / f"a{suffix}", map(grey, range(80 * (suffix in VIDEO))), tone(8), options=options
    )
    content = path.read_bytes()
    path.write_bytes(content[: len(content) // 2].ljust(len(content), b"\0"))
    with pytest.raises(TribeError, match="cut off or damaged"):
        wave_of(path)


@pytest.mark.parametrize(("kind", "part"), [("audio", "sound"), ("video", "picture")])
def test_damage_is_put_down_to_its_track(tmp_path, kind, part):
    path = write_media(tmp_path / "a.mp4", map(grey, range(40)), tone(4))
    content = bytearray(path.read_bytes())
    with av.open(path) as file:
        for packet in list(file.demux(**{kind: 0}))[10:30]:
            content[packet.pos : packet.pos + packet.size] = b"\xff" * packet.size
    path.write_bytes(content)
    with pytest.raises(TribeError, match=rf"a\.mp4: the {part} .*does not decode"):
        (wave_of if kind == "audio" else clips_of)(path)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "empty"),
        (b"<!DOCTYPE html><p>Sign in", "web page"),
        (b"\x89PNG\r\n\x1a\n" + bytes(99), "still image"),
        (b"just some words\n" * 99, "not MP4"),
    ],
)
@pytest.mark.parametrize("name", ["a.mp4", "a.mp3", "a.flac"])
def test_a_mislabelled_file_is_named_for_what_it_is(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(TribeError, match=message):
        open_stimulus(tmp_path / name)


def test_sound_under_another_sound_suffix_is_read_by_its_content(tmp_path):
    assert (
        open_stimulus(write_media(tmp_path / "a.flac", sound=tone(1)).rename(tmp_path / "a.mp3")).duration
        == 1
    )


@pytest.mark.parametrize(
    "playlist",
    [
        "#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXT-X-MEDIA-SEQUENCE:0\n#EXTINF:2,\n{}\n#EXT-X-ENDLIST\n",
        "ffconcat version 1.0\nfile {}\n",
    ],
)
def test_a_playlist_is_never_followed(tmp_path, monkeypatch, playlist):
    monkeypatch.chdir(tmp_path)
    write_film("real.mp4")
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        for target in ("real.mp4", f"http://127.0.0.1:{server.getsockname()[1]}/real.mp4"):
            (tmp_path / "list.mp4").write_text(playlist.format(target))
            with pytest.raises(TribeError, match="playlists are never followed"):
                open_stimulus("list.mp4")
        with pytest.raises(BlockingIOError):
            server.accept()


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    folder = tmp_path_factory.mktemp("samples")
    return [write_media(folder / f"a{s}", map(grey, range(5 * (s in VIDEO))), tone(0.5)) for s in CODECS]


@pytest.mark.filterwarnings("ignore::tribe.TribeWarning")
@given(st.data())
def test_changed_bytes_give_a_result_or_a_tribe_error(samples, data):
    sample = data.draw(st.sampled_from(samples))
    content = bytearray(sample.read_bytes())
    for _ in range(4):
        content[data.draw(st.integers(0, min(len(content), 2000) - 1))] = data.draw(st.integers(0, 255))
    (path := sample.with_stem("changed")).write_bytes(content)
    try:
        stimulus = open_stimulus(path)
        counts = [len(wave_of(path))] if "audio" in stimulus.modalities else []
        counts += [8000 * len(clips_of(path))] if "video" in stimulus.modalities else []
    except TribeError as error:
        counts, stimulus = [], error
    assert all(abs(count / 16000 - stimulus.duration) <= 0.5 for count in counts)


def test_each_frame_is_prepared_once_and_only_a_little_ahead(tmp_path, monkeypatch):
    stimulus = open_stimulus(write_film(tmp_path / "a.mp4", 60, sound=False), ["video"])
    numbers, calls, resize_and_crop = (
        frames.frame_numbers(stimulus.picture, chunks_of(60)[0], "seamless"),
        [],
        frames.resize_and_crop,
    )
    monkeypatch.setattr(frames, "resize_and_crop", lambda *given: calls.append(1) or resize_and_crop(*given))
    with frames.open_clips(stimulus.picture, numbers, 16) as clips:
        leads = [len(calls) - numbers[step].max() for step, _ in enumerate(clips)]
    assert (len(calls), len(leads)) == (len(np.unique(numbers)), 120)
    assert max(leads) < 64


def test_leaving_early_ends_the_threads(tmp_path):
    stimulus, before = (
        open_stimulus(write_film(tmp_path / "a.mp4", 20, sound=False), ["video"]),
        threading.enumerate(),
    )
    with frames.open_clips(
        stimulus.picture, frames.frame_numbers(stimulus.picture, chunks_of(20)[0], "seamless"), 16
    ) as clips:
        next(clips)
    assert set(threading.enumerate()) <= set(before)


def test_an_image_is_upright_by_its_exif_tag(tmp_path):
    upright = np.random.default_rng(0).integers(256, size=(6, 4, 3), dtype=np.uint8)
    image = Image.fromarray(np.rot90(upright))
    image.getexif()[0x112] = 6
    image.save(tmp_path / "a.png", exif=image.getexif())
    assert np.array_equal(read_image(tmp_path / "a.png"), upright)


@pytest.mark.parametrize(
    ("pixels", "expected"),
    [
        (np.zeros((2, 2, 4), np.uint8), 255),
        (np.full((2, 2), 0x8000, np.uint16), 128),
        (np.ones((2, 2), bool), 255),
    ],
)
def test_transparent_deep_and_one_bit_images(tmp_path, pixels, expected):
    Image.fromarray(pixels).save(tmp_path / "a.png")
    assert np.array_equal(read_image(tmp_path / "a.png"), np.full((2, 2, 3), expected))


def test_an_image_needs_a_duration_and_nothing_else_takes_one(tmp_path):
    Image.fromarray(grey(1)).save(image := tmp_path / "a.jpg")
    assert (open_stimulus(image, duration=2.5).duration, open_stimulus(image, duration=1).modalities) == (
        2.5,
        ("video",),
    )
    for path, duration, message in [
        (image, None, "--duration 3"),
        (image, float("nan"), "above 0"),
        (write_film(tmp_path / "b.mp4"), 1, "for a still image"),
    ]:
        with pytest.raises(TribeError, match=message):
            open_stimulus(path, duration=duration)


def test_bad_images_are_refused(tmp_path):
    first, second = (Image.fromarray(grey(number)) for number in (1, 2))
    first.save(tmp_path / "moving.png", save_all=True, append_images=[second])
    first.save(tmp_path / "cut.bmp")
    (tmp_path / "cut.bmp").write_bytes((tmp_path / "cut.bmp").read_bytes()[:999])
    (tmp_path / "text.jpg").write_text("hello")
    for name, message in {
        "moving.png": "several pictures",
        "cut.bmp": "cut off",
        "text.jpg": "not PNG",
    }.items():
        with pytest.raises(TribeError, match=message):
            open_stimulus(tmp_path / name, duration=1)
