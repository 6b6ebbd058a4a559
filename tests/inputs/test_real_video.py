"""Video as cameras, editors and broadcasts write it: containers, pixel shapes, colours and transparency."""

import re
import shutil
from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image

from read_media import FAULTS, clips_of, first_frame, loudness, wave_of
from synthetic_media import grey, number_shown, tag_display_matrix, tone, write_film, write_media
from tribe import TribeError
from tribe.engine.extractors.video import frames
from tribe.inputs.discovery import Discovery
from tribe.inputs.media.images import read_image
from tribe.inputs.opening import ReadOptions, open_stimulus
from tribe.outputs.views.playback import Playback

FILMS = {
    "a.ts": ("libx264", "aac"),
    "a.m2ts": ("mpeg2video", "ac3"),
    "a.mpg": ("mpeg1video", "mp2"),
    "h264.mpg": ("libx264", "mp2"),  # only some of its frames have a timestamp
    "a.wmv": ("wmv2", "wmav2"),
    "a.flv": ("libx264", "aac"),
    "a.3gp": ("mpeg4", "aac"),
    "a.ogv": ("libvpx", "libopus"),
    "a.mxf": ("mpeg2video", "pcm_s16le"),
}
SOUNDS = {
    "a.aiff": "pcm_s16be",
    "a.caf": "pcm_s16le",
    "a.w64": "pcm_s16le",
    "a.au": "pcm_s16be",
    "a.aac": "aac",
    "a.ac3": "ac3",
    "a.wma": "wmav2",
}
RED = (189, 44, 30)


def disc(width, height, pixel_aspect=1.0):
    """A white disc on black, half as high as the frame, and round when the pixels have this shape."""
    y, x = np.mgrid[:height, :width] + 0.5
    inside = np.hypot((x - width / 2) * pixel_aspect, y - height / 2) < height / 4
    return np.repeat(255 * inside[..., None], 3, axis=2).astype(np.uint8)


def disc_size(pixels):
    inside = (
        abs(pixels[..., 0].astype(int) - pixels[0, 0, 0])
        > abs(int(pixels[128, 128, 0]) - int(pixels[0, 0, 0])) / 2
    )
    return inside.any(axis=0).sum(), inside.any(axis=1).sum()


def thumbnail(path):
    return np.asarray(next(Playback.open(path).frames(np.zeros(1), (256, 256), rough=True)))


@pytest.mark.parametrize("name", ["camera.mts", "download.mp4"])
def test_mpeg_ts_is_read_under_any_video_suffix(name):
    stimulus = open_stimulus(path := FAULTS / "other-containers" / name)
    assert stimulus.modalities == ("text", "audio", "video")
    assert stimulus.duration == pytest.approx(2, abs=0.05)
    assert (stimulus.picture.n_frames, len(clips_of(path))) == (50, 4)
    assert loudness(wave_of(path), 0.1, 1.9) > 0.01


@pytest.mark.parametrize("name", FILMS)
def test_other_containers_give_frames_and_sound_at_their_times(tmp_path, name):
    sound = tone(3) * (np.arange(144000) >= 48000)
    path = write_media(tmp_path / name, (grey(i // 5) for i in range(75)), sound, fps=25, codecs=FILMS[name])
    duration, clips, wave = open_stimulus(path).duration, clips_of(path), wave_of(path)
    assert duration == pytest.approx(3, abs=0.1)
    assert [number_shown(clips[-1][index]) for index in (17, 33, 49, 62)] == [0, 5, 10, 14]
    assert loudness(wave, 0, 0.9) < 0.01 < 0.1 < loudness(wave, 1.1, 1.2)
    playback = Playback.open(path)
    shown = playback.frames(np.array([0.15, 2.15]), (32, 32), rough=True)
    assert [number_shown(np.asarray(image)) for image in shown] == [0, 10]
    assert sum(frame.samples for frame in playback.sound(2, "mono")) == 88200


@pytest.mark.parametrize("name", SOUNDS)
def test_other_sound_formats_give_their_samples(tmp_path, name):
    sound = tone(2) * (np.arange(96000) >= 48000)
    wave = wave_of(write_media(tmp_path / name, sound=sound, codecs=(None, SOUNDS[name])))
    assert len(wave) / 16000 == pytest.approx(2, abs=0.05)
    assert loudness(wave, 0, 0.9) < 0.01
    assert loudness(wave, 1.1, 1.9) == pytest.approx(0.3 / 2**0.5, rel=0.05)


@pytest.mark.parametrize("name", ["a.wmv", "a.flv", "a.mxf", "a.aiff", "a.caf", "a.w64", "a.wma"])
def test_other_containers_are_refused_when_cut_off(tmp_path, name):
    pictures, codecs = map(grey, range(100 * (name in FILMS))), FILMS.get(name) or (None, SOUNDS[name])
    content = write_media(path := tmp_path / name, pictures, tone(4), fps=25, codecs=codecs).read_bytes()
    path.write_bytes(content[: len(content) // 2])
    with pytest.raises(TribeError, match="cut off or damaged"):
        open_stimulus(path)


@pytest.mark.parametrize("first", [3600, 2**33 / 90000 - 2.5])  # the second clock runs over within the film
def test_a_broadcast_starts_at_its_first_frame_whatever_its_clock_says(tmp_path, first):
    options = {"output_ts_offset": str(first), "mpegts_copyts": "1"}
    path = write_film(tmp_path / "a.ts", 3, sound=False, codecs=FILMS["a.ts"], options=options)
    assert open_stimulus(path, ["video"]).duration == 3
    assert [number_shown(clip[-1]) for clip in clips_of(path)[:5]] == [5, 10, 15, 20, 25]


def test_joined_recordings_are_refused_but_segments_of_one_are_not(tmp_path):
    def part(start):
        options = {"output_ts_offset": str(start)}
        return write_film(tmp_path / "p.ts", sound=False, codecs=FILMS["a.ts"], options=options).read_bytes()

    (path := tmp_path / "a.ts").write_bytes(part(1) + part(3))
    assert [number_shown(clip[-1]) for clip in clips_of(path)[:6]] == [5, 10, 15, 0, 5, 10]
    path.write_bytes(part(1) + part(1))
    with pytest.raises(TribeError, match=r"clock jumps at 1\.\d s.*joined"):
        open_stimulus(path, ["video"])


def test_typescript_in_a_folder_is_no_stimulus(tmp_path):
    shutil.copy(FAULTS / "other-containers/camera.mts", tmp_path / "film.ts")
    for name in ("task.ts", "task.mts"):
        (tmp_path / name).write_text("Given: export const trials: number[] = [];\n")
    assert [found.path.name for found in Discovery().stimuli([tmp_path])] == ["film.ts"]


def test_a_gif_is_a_video_unless_it_has_one_frame(tmp_path):
    first, *others = (Image.fromarray(grey(number)) for number in (4, 8, 12))
    first.save(tmp_path / "moving.gif", save_all=True, append_images=others, duration=[400, 800, 800], loop=0)
    first.save(tmp_path / "still.gif")
    moving, still = map(ReadOptions(duration=5).open_listed, Discovery().stimuli([tmp_path]))
    assert (moving.duration, still.duration, still.picture.is_still) == (2, 5, True)
    assert [number_shown(clip[-1]) for clip in clips_of(moving.source.paths[0])] == [8, 8, 12, 12]
    assert number_shown(thumbnail(still.source.paths[0])) == 4
    with pytest.raises(TribeError, match="--duration 3"):
        open_stimulus(still.source.paths[0])


def test_the_sound_track_that_can_be_decoded_is_chosen():
    stimulus = open_stimulus(path := FAULTS / "spatial-audio/phone.mov")
    assert (stimulus.duration, len(clips_of(path))) == (2, 4)
    assert abs(np.fft.rfft(wave_of(path))).argmax() / 2 == 440


@pytest.mark.parametrize(("tag", "other", "kind"), [(b"mp4a", "video", "audio"), (b"avc1", "audio", "video")])
def test_an_unknown_codec_matters_only_to_its_own_modalities(tmp_path, tag, other, kind):
    content = write_film(path := tmp_path / "a.mov").read_bytes()
    path.write_bytes(
        re.sub(tag + b"|esds", lambda found: b"wxyz" if tag in (b"mp4a", found[0]) else found[0], content)
    )
    with pytest.raises(TribeError, match=f"its {kind} codec is unknown.*--modalities {other}"):
        open_stimulus(path)
    assert open_stimulus(path, [other]).modalities == (other,)
    with pytest.warns(UserWarning, match="without its"):
        playback = Playback.open(path)
    assert (playback.has_video, playback.has_sound) == (other == "video", other == "audio")


def test_wide_pixels_give_a_round_disc():
    path = FAULTS / "wide-pixels/disc.mp4"
    assert disc_size(first_frame(path)) == pytest.approx((162, 162), abs=2)
    assert thumbnail(path).shape == (144, 256, 3)


@pytest.mark.parametrize("aspect", [Fraction(2), Fraction(2, 3)])
@pytest.mark.parametrize(("name", "codec"), [("a.mp4", "libx264"), ("a.ts", "libx264"), ("a.mov", "qtrle")])
def test_the_pixel_shape_comes_from_the_stream_or_the_container(tmp_path, name, codec, aspect):
    pictures, pixel_format = [disc(300, 200, float(aspect))] * 5, "rgb24" if codec == "qtrle" else "yuv420p"
    path = write_media(
        tmp_path / name, pictures, codecs=(codec, None), pixel_format=pixel_format, sample_aspect_ratio=aspect
    )
    if name == "a.mp4":
        tag_display_matrix(path, 0, 1, -1, 0)
    assert disc_size(first_frame(path)) == pytest.approx((146, 146), abs=2)


def test_nearly_square_pixels_are_left_alone(tmp_path):
    nearly = write_media(tmp_path / "a.mp4", [disc(854, 480)] * 5, sample_aspect_ratio=Fraction(1280, 1281))
    assert open_stimulus(nearly, ["video"]).picture.media.picture.pixel_aspect == 1


def test_hlg_looks_like_its_sdr_twin():
    hdr, sdr = (first_frame(FAULTS / "hdr" / name)[128, 128].tolist() for name in ("hdr.mov", "sdr.mp4"))
    assert sdr == list(RED)
    assert hdr == pytest.approx([179, 63, 39], abs=2)


def test_hdr10_keeps_its_brightness(tmp_path):
    light = (203 * (128 / 255) ** 2.4 / 10000) ** 0.1593  # mid-grey, when white has 203 cd/m2
    level = round(255 * ((0.8359 + 18.8516 * light) / (1 + 18.6875 * light)) ** 78.8438)
    display = "master-display=G(13250,34500)B(7500,3000)R(34000,16000)WP(15635,16450)L(10000000,50)"
    path = write_media(
        tmp_path / "a.mp4",
        [np.full((64, 64, 3), level, np.uint8)] * 5,
        codecs=("libx265", None),
        pixel_format="yuv420p10le",
        encoder={"x265-params": f"log-level=0:colorprim=bt2020:transfer=smpte2084:{display}"},
    )
    assert first_frame(path)[128, 128].tolist() == pytest.approx([128] * 3, abs=6)


@pytest.mark.large
def test_a_wide_gamut_is_converted(tmp_path):
    to_bt2020 = np.array([[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]])
    colour = np.array([170, 110, 80])
    stored = 255 * (to_bt2020 @ (colour / 255) ** 2.4) ** (1 / 2.4)
    pictures = [np.full((64, 64, 3), stored.round(), np.uint8)] * 5
    path = write_media(tmp_path / "a.mp4", pictures, color_primaries=9, color_trc=14)
    assert first_frame(path)[128, 128].tolist() == pytest.approx(colour, abs=4)
    assert thumbnail(path)[128, 128].tolist() == pytest.approx(colour, abs=4)


def test_a_transparent_video_looks_like_its_frame_as_an_image():
    frame = first_frame(FAULTS / "video-alpha/logo.mov")
    assert (frame[0, 0].tolist(), frame[128, 128].tolist()) == ([255] * 3, [0] * 3)
    image = frames.resize_and_crop(read_image(FAULTS / "video-alpha/frame.png"), 256).pixels
    assert np.array_equal(frame, image)


@pytest.mark.parametrize(
    ("name", "codec", "pixel_format"),
    [
        ("a.mov", "prores_ks", "yuva444p10le"),
        ("a.mov", "qtrle", "argb"),
        ("a.webm", "libvpx-vp9", "yuva420p"),
        ("a.gif", None, None),
    ],
)
def test_transparency_is_shown_on_white(tmp_path, name, codec, pixel_format):
    logo = np.dstack([np.zeros((64, 64, 3), np.uint8), disc(64, 64)[..., 0]])
    if codec:
        write_media(tmp_path / name, [logo] * 5, codecs=(codec, None), pixel_format=pixel_format)
    else:
        first, second = Image.fromarray(logo), Image.fromarray(np.roll(logo, 2, axis=0))
        first.save(tmp_path / name, save_all=True, append_images=[second], duration=300, disposal=2)
    for pixels in (first_frame(tmp_path / name), thumbnail(tmp_path / name)):
        assert [*pixels[0, 0], *pixels[128, 128]] == pytest.approx([255] * 3 + [0] * 3, abs=2)


def test_rgb_that_is_padded_with_zeros_is_opaque(tmp_path):
    padded = np.dstack([grey(9), np.zeros((48, 64), np.uint8)])
    path = write_media(tmp_path / "a.avi", [padded] * 5, codecs=("rawvideo", None), pixel_format="bgra")
    with av.open(path) as file:
        assert not next(file.decode()).to_ndarray(format="rgba")[..., 3].any()
    assert number_shown(first_frame(path)) == 9
