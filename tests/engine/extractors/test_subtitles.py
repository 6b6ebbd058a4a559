"""Subtitles beside a sound, and corrections of recognised words, with a real Whisper."""

import json
import shutil
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest

import tribe
from synthetic_media import tone, write_media
from tribe import TribeError, TribeWarning
from tribe.cli.demo import EXAMPLE
from tribe.inputs.media.chunks import chunks_of
from tribe.inputs.opening import open_stimulus

pytestmark = pytest.mark.downloads
WHISPER = "openai/whisper-tiny"
FAULTS = Path(__file__).parents[2] / "faults/subtitles-beside"
TRUE = open_stimulus(EXAMPLE / "speech.tsv").words
OUT_OF_STEP = """WEBVTT

00:09.000 --> 00:13.000
Last night the river rose

00:13.000 --> 00:16.000
over the old stone bridge. My neighbour woke us before dawn,

00:16.000 --> 00:25.000
and we carried the piano up the stairs together.
When the sun came out, she sat down and played.
"""


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    """Shared, so that the clip is recognised only once."""
    return tmp_path_factory.mktemp("cache")


@pytest.fixture
def model(media_weights, cache):
    return tribe.load(media_weights, speech_model=WHISPER, cache_dir=cache)


@pytest.fixture
def clip(tmp_path):
    (tmp_path / "in").mkdir()
    return Path(shutil.copy(EXAMPLE / "speech.flac", tmp_path / "in/clip.flac"))


@pytest.fixture
def command(run, media_weights, cache):
    """Give a function that runs a command on the clip's words alone."""
    options = ["--weights", media_weights, "--speech-model", WHISPER, "--cache-dir", cache]
    return lambda *arguments: run(*arguments, *options, "--modalities", "text")


def texts(words):
    return [word.text for word in words]


def onset_errors(words):
    assert texts(words) == texts(TRUE)
    return np.abs([word.start - true.start for word, true in zip(words, TRUE, strict=True)])


def edit(table, old, new):
    assert old in table.read_text()
    table.write_text(table.read_text().replace(old, new))


def shift_sound(clip, seconds):
    stimulus = open_stimulus(clip)
    wave = next(stimulus.sound.chunks(chunks_of(stimulus.duration)))
    write_media(clip, sound=wave[None, round(16000 * seconds) :], rate=16000)


@pytest.mark.parametrize("name", ["clip.srt", "clip.en.srt", "clip.en-GB.vtt"])
def test_subtitles_are_aligned_to_the_speech(model, clip, name, record_property):
    clip.with_name(name).write_text(OUT_OF_STEP if "vtt" in name else (FAULTS / "lingering.srt").read_text())
    features = model.extract(clip, modalities="text")
    errors = onset_errors(features.words)
    record_property("median", float(np.median(errors)))
    assert np.median(errors) < 0.08
    assert errors.max() < 0.3
    assert features.extractors["words"] == f"{name}, aligned to the speech"
    assert features.source.paths == (clip, clip.with_name(name))


def test_named_subtitles_are_aligned_too_unless_that_is_turned_off(model, media_weights, clip):
    subtitles = FAULTS / "lingering.srt"
    assert np.median(onset_errors(model.extract(clip, modalities="text", words=subtitles).words)) < 0.08
    without_whisper = tribe.load(media_weights, speech_model=clip.with_name("absent"))
    with pytest.warns(TribeWarning, match="only phrases are timed"):
        words = without_whisper.extract(clip, modalities="text", words=subtitles, align=False).words
    assert onset_errors(words).max() == pytest.approx(1.19, abs=0.01)


@pytest.mark.parametrize("name", ["translated.srt", "blocks.tsv", "chapters.vtt"])
def test_a_file_that_is_not_the_speech_is_used_only_if_it_is_named(model, clip, name):
    recognised, other = model.predict(clip, modalities="text"), clip.with_suffix(Path(name).suffix)
    chapters = "WEBVTT\n\n00:00.000 --> 00:08.000\nThe river\n\n00:08.000 --> 00:17.000\nThe piano\n"
    other.write_bytes(chapters.encode() if name == "chapters.vtt" else (FAULTS / name).read_bytes())
    with pytest.warns(TribeWarning, match="does not match the speech of clip.flac, so the recognised words"):
        prediction = model.predict(clip, modalities="text")
    assert (prediction.words, prediction.provenance) == (recognised.words, recognised.provenance)
    with pytest.warns(TribeWarning) if name != "blocks.tsv" else nullcontext():
        assert model.extract(clip, modalities="text", words=other).words[0].text in (
            "Letzte",
            "fixation",
            "The",
        )


def test_of_several_subtitles_those_in_the_spoken_language_are_used(model, clip):
    shutil.copy(FAULTS / "translated.srt", clip.with_suffix(".srt"))
    shutil.copy(FAULTS / "lingering.srt", clip.with_suffix(".en.srt"))
    assert np.median(onset_errors(model.extract(clip, modalities="text").words)) < 0.08


def test_the_subtitles_of_a_sound_without_speech_keep_their_times(model, tmp_path):
    song = write_media(tmp_path / "song.wav", sound=tone(18, 16000), rate=16000)
    shutil.copy(FAULTS / "lingering.srt", song.with_suffix(".srt"))
    with pytest.warns(TribeWarning, match="song.wav has no recognised speech"):
        assert model.extract(song, modalities="text").words[0].start == 3.9


def test_a_folder_redoes_only_subtitled_sounds_when_aligning_is_turned_on(command, clip):
    shutil.copy(FAULTS / "lingering.srt", clip.with_suffix(".srt"))
    shutil.copy(clip, clip.with_stem("timed"))
    shutil.copy(EXAMPLE / "speech.tsv", clip.with_name("timed.tsv"))
    assert "2 done" in command("extract", "in", "-o", "out", "--no-align").err
    assert "1 up to date" in command("extract", "in", "-o", "out").err
    assert np.median(onset_errors(open_stimulus("out/clip.npz").words)) < 0.08
    assert "Nothing to do" in command("extract", "in", "-o", "out").err


def test_a_folder_uses_corrected_words_and_redoes_only_their_stimulus(command, clip):
    shutil.copy(clip, clip.with_stem("other"))
    command("extract", "in", "-o", "out")
    assert "Nothing to do" in command("extract", "in", "-o", "out").err
    table, recognised = Path("out/clip.words.tsv"), open_stimulus("out/clip.npz")
    for old, new in (("river", "sea"), ("sea", "lake")):
        edit(table, old, new)
        assert "1 up to date" in command("extract", "in", "-o", "out").err
        corrected = open_stimulus("out/clip.npz")
        assert corrected.words[3] == recognised.words[3]._replace(text=new)
        assert not np.array_equal(corrected.text, recognised.text)
        assert "Nothing to do" in command("extract", "in", "-o", "out").err
    Path("out/clip.npz").unlink()
    command("extract", "in", "-o", "out", "--force")
    assert open_stimulus("out/clip.npz").words == corrected.words == open_stimulus(table).words


def test_corrections_beside_the_sound_are_used_however_much_they_change(command, model, clip):
    command("extract", clip, "-o", clip.with_suffix(".safetensors"))
    clip.with_suffix(".words.tsv").write_text("text\tstart\tduration\nQuite\t1\t0.3\ndifferent.\t1.4\t0.5\n")
    assert texts(model.predict(clip, modalities="text").words) == ["Quite", "different."]
    result = json.loads(command("predict", clip, "-o", "a.npz", "--json").out)["results"][0]
    assert result["extractors"]["words"] == "clip.words.tsv"


def test_words_of_an_earlier_recording_are_replaced_unless_they_were_corrected(command, model, clip):
    arguments, table = ("extract", clip, "-o", clip.with_suffix(".npz")), clip.with_suffix(".words.tsv")
    command(*arguments)
    shift_sound(clip, 1)
    assert command(*arguments).status == 0
    assert open_stimulus(table).words[0].start == pytest.approx(TRUE[0].start - 1, abs=0.1)
    edit(table, "river", "sea")
    shift_sound(clip, 1)
    with pytest.raises(TribeError, match=r"words\.tsv: its words or times are not those of clip"):
        model.extract(clip, modalities="text")
    assert (command(*arguments).status, open_stimulus(table).words[3].text) == (2, "sea")


def test_an_uncorrected_table_does_not_outlive_its_features(command, clip):
    command("extract", "in", "-o", "out")
    shutil.copy(FAULTS / "lingering.srt", clip.with_suffix(".srt"))
    command("extract", "in", "-o", "out")
    assert not Path("out/clip.words.tsv").exists()
    assert "Nothing to do" in command("extract", "in", "-o", "out").err
    assert open_stimulus("out/clip.npz").extractors["words"] == "clip.srt, aligned to the speech"


def test_features_that_are_older_than_their_corrections_are_refused(command, clip):
    command("extract", clip, "-o", "a.npz")
    edit(Path("a.words.tsv"), "river", "sea")
    assert "run `tribe extract` again" in command("predict", "a.npz", "-o", "b.npz").err
    command("extract", clip, "-o", "a.npz")
    assert command("predict", "a.npz", "-o", "b.npz").status == 0


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("clip.srt", "1\n00:00:01,000 --> 00:00:03,000\n[music]\n", "skipping .* it has no words"),
        ("clip.ass", "[Script Info]\n", "convert them to SRT"),
        ("clip.tsv", "onset\tduration\ttext\n0\t1\tfixation\n1\t1\tcue\n2\t1\tstory\n", "does not match"),
    ],
)
def test_the_speech_is_recognised_beside_a_file_without_its_words(model, clip, name, content, message):
    clip.with_name(name).write_text(content)
    with pytest.warns(TribeWarning, match=message):
        assert len(model.extract(clip, modalities="text").words) == len(TRUE)


def test_subtitles_that_leave_out_much_of_the_speech_are_reported(model, clip):
    clip.with_suffix(".srt").write_text((FAULTS / "lingering.srt").read_text().partition("\n3\n")[0])
    with pytest.warns(TribeWarning, match="leaves out about [89] of the 35 words"):
        assert len(model.extract(clip, modalities="text").words) == 25
