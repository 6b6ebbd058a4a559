"""`predict` and `extract` with an events table, or with `--text`."""

import json
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image

import tribe
from synthetic_media import grey
from tribe.engine.loading import LoadOptions


@pytest.fixture
def run(run, media_weights, monkeypatch):
    """The command, in a folder with designs/events.tsv and its picture in pictures/."""
    monkeypatch.setenv("TRIBE_WEIGHTS", str(media_weights))
    for folder in ("designs", "pictures"):
        Path(folder).mkdir()
    Image.fromarray(grey(3)).save("pictures/events.png")
    Path("designs/events.tsv").write_text("onset\tduration\tstim_file\n0\t0.25\tevents.png\n")
    return run


def test_a_run_is_done_again_when_a_trials_file_changes(run):
    def result():
        status = run("extract", "designs", "--stimuli", "pictures", "-o", "out/", "--json")
        assert json.loads(status.out)["results"][0]["duration"] == 8.25
        return "Nothing to do" in status.err, np.load("out/events.npz")["video"]

    (_, first), (was_current, _) = result(), result()
    Image.fromarray(grey(9)).save("pictures/events.png")
    is_current, changed = result()
    assert (was_current, is_current) == (True, False)
    assert not np.allclose(first, changed)


def test_a_folders_events_tables_are_skipped_unless_they_are_asked_for(run):
    result = run("predict", "designs", "-o", "out/")
    assert result.status == 2
    assert "Skipping 1 events table" in result.err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("designs/events.tsv -o a.npz", "row 2: there is no file 'events.png'"),
        ("designs/events.tsv --stimuli pictures -o pictures/events.png --force", "input"),
        ("designs --stimuli pictures -o pictures/ --format png --force", "input"),
        ("designs/events.tsv --stimuli pictures --duration 3 -o a.npz", "leave out --duration"),
        ("clip.npz --stimuli pictures -o a.npz", "--stimuli is for an events table"),
        ("clip.npz --text Hello -o a.npz", "--text is the whole stimulus"),
        ("--text Hello -o out/", "give -o a file's name"),
    ],
)
def test_bad_input_is_refused_before_a_model_loads(run, monkeypatch, arguments, message):
    monkeypatch.delattr(LoadOptions, "load_predictor")
    result = run("predict", *arguments.split())
    assert result.status == 2
    assert message in " ".join(result.err.split())


def test_text_gives_what_a_text_file_does(run):
    Path("a.txt").write_text("The baker lit his oven.")
    assert run("predict", "a.txt", "-o", "file.npz").status == 0
    assert run("predict", "--text", "The baker lit his oven.", "-o", "typed.npz").status == 0
    assert run("extract", "--text", "The baker", "--duration", 3, "-o", "features.npz").status == 0
    np.testing.assert_array_equal(*(tribe.load_prediction(name).data for name in ("file.npz", "typed.npz")))
    assert np.load("features.npz")["duration"] == 3


def test_a_story_table_is_read_as_its_words(run):
    Path("a.csv").write_text("onset,duration,word\n0,1,Once\n1,1,upon\n")
    Path("b.csv").write_text("onset,duration,word,stim_file\n0,1,Once,story.wav\n1,1,upon,story.wav\n")
    assert [run("predict", f"{name}.csv", "-o", f"{name}.npz").status for name in "ab"] == [0, 0]
    np.testing.assert_array_equal(*(tribe.load_prediction(f"{name}.npz").data for name in "ab"))


def test_a_stimulus_in_memory_gets_a_movie(run):
    stimulus = tribe.Stimulus(frames=np.stack([grey(3), grey(9)]), fps=2, text="Hello")
    tribe.load().predict(stimulus).save("a.mp4")
    with av.open("a.mp4") as movie:
        assert movie.duration / av.time_base == pytest.approx(1, abs=0.1)
        assert next(movie.decode(video=0)).to_ndarray(format="gray").std() > 10
