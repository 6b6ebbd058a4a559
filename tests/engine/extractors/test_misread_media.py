"""What version 0.1.0 stored for a file that it misread is made again, and the rest is reused."""

import re

import av
import numpy as np
import pytest
from PIL import Image

import tribe
from read_media import FAULTS
from synthetic_media import grey, tone, write_film, write_media
from tribe.engine.extractors.cache import CacheScope
from tribe.inputs.media.misread import was_misread

VOICE = FAULTS / "opposite-phase/voice.m4a"
OPPOSITE = "have opposite phase"


@pytest.fixture
def model(media_weights, tmp_path):
    return tribe.load(media_weights, speech_model="openai/whisper-tiny", cache_dir=tmp_path / "cache")


@pytest.fixture
def store_as_released(model, monkeypatch):
    """Return a function that caches zeros for a file, under the keys and names of version 0.1.0."""
    put = CacheScope.put

    def put_zeros(self, key, steps, checked=None, **others):
        put(self, key, steps=0 * steps, **others)

    def store(path, modality, **options):
        with monkeypatch.context() as patch:
            patch.setattr(CacheScope, "put", put_zeros)
            patch.setattr("tribe.inputs.media.sound.find_cancellations", lambda *_: ())
            patch.setattr("tribe.inputs.tracks.files.check_picture", lambda _: None)
            model.extract(path, modalities=[modality], **options)

    return store


def write_opaque(folder):
    opaque = np.dstack([grey(9), np.full((48, 64), 255, np.uint8)])
    return write_media(folder / "a.mov", [opaque] * 5, codecs=("png", None), pixel_format="rgba")


def write_image(path, width):
    Image.fromarray(grey(9, (2, width))).save(path)
    return path


def write_concealed_damage(folder):
    pictures = np.random.default_rng(0).integers(256, size=(10, 48, 64, 3), dtype=np.uint8)
    path = write_media(folder / "a.mp4", pictures, tone(1), encoder={"bf": "0", "coder": "0"})
    with av.open(path) as file:
        packet = list(file.demux(video=0))[5]
    content = bytearray(path.read_bytes())
    content[packet.pos + 100 : packet.pos + packet.size - 1] = bytes(packet.size - 101)
    path.write_bytes(content)
    return path


@pytest.mark.parametrize(
    ("write", "is_misread"),
    [
        (lambda folder: FAULTS / "wide-pixels/disc.mp4", True),
        (lambda folder: FAULTS / "video-alpha/logo.mov", True),
        (lambda folder: write_image(folder / "a.png", 200), True),
        (lambda folder: write_image(folder / "a.png", 128), False),
        (lambda folder: FAULTS / "hdr/sdr.mp4", False),
        (write_opaque, False),
    ],
)
def test_video_entries_are_made_again_only_if_misread(model, store_as_released, tmp_path, write, is_misread):
    options = {"duration": 1} if (path := write(tmp_path)).suffix == ".png" else {}
    store_as_released(path, "video", **options)
    assert was_misread(path, ["video"]) == is_misread
    assert model.extract(path, modalities=["video"], **options).video.any() == is_misread


def test_audio_entries_are_made_again_only_if_misread(model, store_as_released, tmp_path):
    for path in (VOICE, plain := write_film(tmp_path / "a.mp4", sound=tone(2, channels=2))):
        store_as_released(path, "audio")
    assert not model.extract(plain, modalities=["audio"]).audio.any()
    for _ in ("computed", "cached"):
        with pytest.warns(tribe.TribeWarning, match=OPPOSITE):
            assert model.extract(VOICE, modalities=["audio"]).audio.any()


@pytest.mark.downloads
def test_the_words_of_a_miswired_voice_are_recognised_again(model, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("tribe.inputs.media.sound.find_cancellations", lambda *_: ())
        with pytest.raises(tribe.TribeError, match="no words were recognised"):
            model.extract(VOICE, modalities=["text"])
    with pytest.warns(tribe.TribeWarning, match=OPPOSITE):
        words = model.extract(VOICE, modalities=["text"]).words
    # Whisper tiny hears "opened" or "opens" in either channel alone, depending on the resampler.
    assert re.fullmatch(r"The farmer open(ed|s) the gate\.", " ".join(word.text for word in words))


def test_a_damaged_picture_is_neither_cached_nor_taken_from_the_cache(
    model, store_as_released, tmp_path, monkeypatch
):
    path = write_concealed_damage(tmp_path)
    with pytest.raises(tribe.TribeError, match=r"picture does not decode at 0\.5 s"):
        model.extract(path, modalities=["audio", "video"])
    assert not list((tmp_path / "cache").rglob("*.npz"))
    with monkeypatch.context() as patch:
        patch.setattr(
            "tribe.inputs.media.decoding._numbered_frames", lambda file, *_: enumerate(file.decode(video=0))
        )
        store_as_released(path, "video")
    with pytest.raises(tribe.TribeError, match=r"picture does not decode at 0\.5 s"):
        model.extract(path, modalities=["video"])


def test_only_the_modalities_of_a_misread_part_are_affected(tmp_path):
    miswired = write_film(tmp_path / "b.mp4", sound=tone(2) * np.float32([[1], [-1]]))
    for path, expected in {
        miswired: ["text", "audio"],
        write_concealed_damage(tmp_path): ["video"],
        FAULTS / "hdr/hdr.mov": ["video"],
        FAULTS / "holed-video/hole.mkv": ["text", "audio", "video"],
    }.items():
        assert [name for name in ("text", "audio", "video") if was_misread(path, [name])] == expected
