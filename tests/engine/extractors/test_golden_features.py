"""Against Meta's pipeline, at the limits that come with its outputs."""

import json

import av
import numpy as np
import pytest
from scipy.io import wavfile

from oracles import vector_errors
from tribe.cli.demo import EXAMPLE
from tribe.cli.demo_checks import ADDED_SILENCE
from tribe.engine.extractors.audio.mel import standardise
from tribe.engine.extractors.text.contexts import contexts_of
from tribe.engine.extractors.video import frames
from tribe.engine.extractors.video.vjepa import IMAGE_MEAN, IMAGE_STD
from tribe.inputs.media import sound
from tribe.inputs.media.chunks import chunks_of
from tribe.inputs.opening import open_stimulus

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CLIPS = ["clip", "clip_1s", "clip_long"]


@pytest.fixture
def golden(shared):
    return shared / "golden/features"


@pytest.fixture
def check(record_property):
    def check(got, expected, limit):
        """The reference's arrays end at their last step that is not zero."""
        padded = np.pad(expected, ((0, 0), (0, 0), (0, got.shape[2] - expected.shape[2])))
        errors = vector_errors(got, padded)
        record_property("error", float(errors.max()))
        assert errors.max() < limit
        return errors

    return check


def strings(words):
    text, contexts = contexts_of(words)
    return [text[start:end] for start, end, _ in contexts]


def test_contexts(golden):
    for case in json.loads((golden / "contexts.json").read_text()):
        assert strings(case["words"].split()) == case["contexts"]
    for name in ("words", "words_plain"):
        words = [word.text for word in open_stimulus(golden / f"{name}.tsv").words]
        assert strings(words) == np.load(golden / f"{name}.npz")["contexts"].tolist()


def test_contexts_beyond_1024_words(golden):
    text, contexts = contexts_of([word.text for word in open_stimulus(golden / "words_many.tsv").words])
    expected = np.load(golden / "words_many.npz")
    assert text == str(expected["full_text"])
    assert [[start, end] for start, end, _ in contexts] == expected["context_spans"].tolist()


def test_the_references_table_of_events_is_a_transcript_too(golden):
    assert open_stimulus(golden / "words_events.tsv").words == open_stimulus(golden / "words.tsv").words


@pytest.mark.parametrize(
    "name", [*(f"{name}.mp4" for name in CLIPS), "speech_stereo.flac", "speech_long.ogg"]
)
def test_chunks_and_frames(golden, name):
    stimulus = open_stimulus(golden / name, ["video" if name.endswith("mp4") else "audio"])
    expected, chunks = np.load((golden / name).with_suffix(".npz")), chunks_of(stimulus.duration)
    np.testing.assert_allclose(chunks, expected["chunks"], rtol=0, atol=1e-9)
    if picture := stimulus.picture:
        assert np.array_equal(
            np.concatenate([frames.frame_numbers(picture, c, "reference") for c in chunks]),
            expected["frames"],
        )


def test_the_wave(golden):
    stimulus, expected = open_stimulus(golden / "speech_stereo.flac"), np.load(golden / "speech_stereo.npz")
    (wave,) = map(standardise, stimulus.sound.chunks(chunks_of(stimulus.duration)))
    assert len(wave) == expected["wave_length"]
    np.testing.assert_allclose(wave[:4000], expected["wave_head"], rtol=0, atol=2e-4)
    np.testing.assert_allclose(wave[-4000:], expected["wave_tail"], rtol=0, atol=2e-4)


def test_a_videos_track(golden):
    track, expected = (
        np.concatenate(list(sound.track_samples(open_stimulus(golden / "clip.mp4").sound.media))),
        np.load(golden / "clip.npz"),
    )
    assert len(track) == expected["track_length"]
    np.testing.assert_allclose(
        track[44100:48100], expected["track_at_1s"].mean(axis=1) / 32768, rtol=0, atol=1 / 32768
    )


def test_the_pixels(golden):
    with av.open(golden / "clip.mp4") as file:
        rgb = list(file.decode(video=0))[40].to_ndarray(format="rgb24")
    pixels = (frames.resize_and_crop(rgb, 256).pixels / 255 - IMAGE_MEAN) / IMAGE_STD
    expected = np.load(golden / "clip.npz")["pixels_frame40_every4"]
    np.testing.assert_allclose(pixels[::4, ::4].transpose(2, 0, 1), expected, rtol=0, atol=1e-5)


@pytest.mark.parametrize("name", CLIPS)
def test_video(golden, extract, check, name):
    features = extract(golden / f"{name}.mp4", "video", golden / "tiny-vjepa2")
    check(features.video, np.load(golden / f"{name}.npz")["video"], 1e-4)


@pytest.mark.downloads
@pytest.mark.parametrize("name", ["words", "words_plain"])
def test_text(golden, extract, check, name):
    check(extract(golden / f"{name}.tsv", "text", SMOL).text, np.load(golden / f"{name}.npz")["text"], 1e-4)


@pytest.mark.large
def test_stereo_speech(golden, extract, check):
    check(
        extract(golden / "speech_stereo.flac", "audio").audio,
        np.load(golden / "speech_stereo.npz")["audio"],
        5e-4,
    )


@pytest.mark.large
def test_speech_in_two_chunks(golden, extract, check):
    features = extract(golden / "speech_long.ogg", "audio")
    check(features.audio[:, ::4], np.load(golden / "speech_long.npz")["audio_every4"], 2e-3)


@pytest.mark.large
def test_a_videos_audio(golden, extract, check):
    errors = check(extract(golden / "clip.mp4", "audio").audio, np.load(golden / "clip.npz")["audio"], 8e-3)
    assert np.median(errors) < 1e-3


@pytest.mark.large
@pytest.mark.filterwarnings("ignore:.*the features will take about")  # depends on the machine
def test_the_real_vit_l(golden, extract, check):
    features = extract(golden / "clip_1s.mp4", "video", "facebook/vjepa2-vitl-fpc64-256")
    check(features.video, np.load(golden / "clip_1s.npz")["video_vitl"], 1e-3)


@pytest.mark.large
def test_the_demos_features_are_those_of_its_clip(extract, check):
    check(np.load(EXAMPLE / "speech.npz")["audio"], extract(EXAMPLE / "speech.flac", "audio").audio, 2e-3)


@pytest.mark.large
def test_the_features_of_the_demos_check_are_those_of_its_clip_with_added_silence(extract, check, tmp_path):
    with av.open(EXAMPLE / "speech.flac") as file:
        rate = file.streams.audio[0].rate
        samples = np.concatenate([frame.to_ndarray()[0] for frame in file.decode(audio=0)])
    wavfile.write(tmp_path / "longer.wav", rate, np.pad(samples, ADDED_SILENCE * rate))
    stored = np.load(EXAMPLE / "speech_in_silence.npz")["audio"]
    check(stored, extract(tmp_path / "longer.wav", "audio").audio, 2e-3)
