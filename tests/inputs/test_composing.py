"""Opening the trials of a run. No model is involved."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from synthetic_media import grey, tone, write_film, write_media
from tribe import TribeError, TribeWarning
from tribe.inputs.composing import compose_run
from tribe.inputs.events.reading import read_events
from tribe.inputs.opening import ReadOptions


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trials")
    Image.fromarray(grey(3)).save(folder / "a.png")
    shutil.copy(folder / "a.png", folder / "copy.png")
    write_film(folder / "film.mkv", 2, sound=False)
    write_media(folder / "mono.wav", sound=tone(1, 44100), rate=44100)
    write_media(folder / "stereo.wav", sound=tone(1, 44100, 2), rate=44100)
    (folder / "story.txt").write_text("One two three four.")
    (folder / "broken.png").write_text("not a picture")
    (folder / "notes.pdf").write_text("notes")
    return folder


@pytest.fixture
def compose(folder, tmp_path):
    def compose(*rows, **options):
        (tmp_path / "events.csv").write_text("\n".join(["onset,duration,stim_file,text", *rows]))
        return compose_run(read_events(tmp_path / "events.csv", folder), **options)

    return compose


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (["0,n/a,film.mkv,", "0.5,1,mono.wav,", "1.5,1,a.png,"], "rows 2 and 4 show two pictures at once"),
        (["1,1,a.png,", "5,0,a.png,"], "row 3: its duration is 0"),
        (["1,n/a,a.png,"], "row 2: .*a.png: an image has no length"),
        (["1,1,broken.png,"], "row 2: .*broken.png: this is not PNG"),
        (["1,1,notes.pdf,"], "row 2: .*notes.pdf: this is not a video"),
        (["0,0.3,mono.wav,One", "0.3,0.3,mono.wav,two"], "rows 2 and 3 give different words .* --words"),
    ],
)
def test_a_bad_trial_is_refused_with_its_row(compose, rows, message):
    with pytest.raises(TribeError, match=f"events.csv: {message}"):
        compose(*rows)


def test_pictures_may_follow_each_other_at_once(compose):
    run = compose("0.1,0.2,a.png,", "0.3,0.2,copy.png,", "0.5,n/a,film.mkv,", "3,20,n/a,")
    assert [trial.duration for trial in run.design.trials] == [0.2, 0.2, 2, 20]
    assert (run.stimulus.duration, run.stimulus.modalities) == (31, ("video",))


def test_rows_of_words_within_a_sound_are_its_transcript(compose, folder):
    shutil.copy(folder / "mono.wav", folder / "spoken.wav")
    (folder / "spoken.tsv").write_text("text\tstart\tduration\nOnce\t0.1\t0.3\nupon\t0.5\t0.3\n")
    run = compose("4,n/a,spoken.wav,", "4.1,.3,n/a,Once", "4.5,.3,n/a,upon").stimulus
    assert [(word.text, word.start) for word in run.words] == [("Once", 4.1), ("upon", 4.5)]


def test_a_data_frame_that_times_one_recording_is_a_transcript():
    pandas = pytest.importorskip("pandas")
    table = pandas.DataFrame({"onset": [0, 1], "duration": 0.5, "stim_file": "a.wav", "word": ["One", "two"]})
    assert [word.text for word in ReadOptions().open_alone(table).words] == ["One", "two"]


def test_text_is_timed_by_its_row(compose):
    run = compose("1,n/a,story.txt,", "10,4,story.txt,", "20,n/a,n/a,Five six", "30,2,a.png,ab cd").stimulus
    assert [word.start for word in run.words] == [1, 1.4, 1.8, 2.2, 10, 11, 12, 13, 20, 20.4, 30, 31]


def test_mono_and_stereo_trials_are_equally_loud(compose):
    wave = np.concatenate(list(compose("0,n/a,mono.wav,", "9.5,n/a,stereo.wav,").stimulus.sound.samples()))
    np.testing.assert_array_equal(wave[:44100], wave[418950 : 418950 + 44100])
    np.testing.assert_allclose(wave[:44100], tone(1, 44100)[0], atol=2**-15)


def test_only_the_run_as_a_whole_needs_the_modalities(compose):
    assert compose("0,1,a.png,", "2,1,mono.wav,", modalities=["audio"]).stimulus.modalities == ("audio",)
    with pytest.raises(TribeError, match="there is no audio"):
        compose("0,1,a.png,", modalities=["audio"])


@pytest.mark.parametrize(("row", "message"), [("0,0.03,a.png,", "may miss"), ("0,9,film.mkv,", "last frame")])
def test_a_picture_that_does_not_fit_its_trial_gets_a_warning(compose, row, message):
    with pytest.warns(TribeWarning, match=f"row 2: .*{message}"):
        compose(row)


def test_a_file_that_changes_during_a_run_is_noticed(compose, tmp_path):
    Image.fromarray(grey(3)).save(path := Path(tmp_path, "b.png"))
    run = compose(f"0,1,{path},").stimulus
    Image.fromarray(grey(4, (9, 9))).save(path)
    with pytest.raises(TribeError, match="changed while"):
        run.check_unchanged()
