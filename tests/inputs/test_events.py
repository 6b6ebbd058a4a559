"""Events tables as people save them, and designs made from folders."""

import csv
import io
import unicodedata
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from tribe import TribeError, TribeWarning
from tribe.inputs.events.reading import is_events_table, read_events
from tribe.inputs.folder_designs import design_from_folder

CLEAN = (
    "onset\tduration\ttrial_type\tstim_file\n"
    "16\t1.5\tcafé\timg/a.png\n24.25\tn/a\tplaces\timg/b.png\n30\t2\trest\tn/a\n"
)
TRIALS = [
    (16, 1.5, "café", Path("img/a.png")),
    (24.25, None, "places", Path("img/b.png")),
    (30, 2, "rest", None),
]


@pytest.fixture(autouse=True)
def _stimuli(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    touch("img/a.png", "img/b.png")


def touch(*names):
    for name in names:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (4, 4)).save(name, "PNG")


def read(content, name="events.tsv", **options):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return read_events(name, **options)


def facts(design):
    return [(trial.onset, trial.duration, trial.condition, trial.file) for trial in design.trials]


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace("\n", "\r\n").encode("utf-16"),
        CLEAN.replace("\t", ",").encode("utf-8-sig"),
        CLEAN.replace("\t", ";").replace("1.5", "1,5").replace(".25", ",25"),
        "My study\n\n" + CLEAN.replace("\n", "\t\t\n") + "\t\t\t\n",
        CLEAN.replace("onset", "Onset (s)").replace("trial_type", "Trial Type").replace("\t", " \t "),
        CLEAN.replace("n/a", "NA"),
        CLEAN.replace("n/a", ""),
        CLEAN.replace("img/", "img\\"),
        CLEAN + "Total\t3.5\t\t\n",
        CLEAN + "n/a\tn/a\tresponse\tn/a\n",
        unicodedata.normalize("NFD", CLEAN),
        "".join(CLEAN.splitlines(keepends=True)[line] for line in (0, 3, 2, 0, 1)),
    ],
)
def test_a_table_as_spreadsheets_save_it_gives_the_same_trials(content):
    assert facts(read(content)) == TRIALS
    assert is_events_table(Path("events.tsv"))


def test_a_table_in_memory_gives_the_same_trials():
    read(CLEAN)
    frame = pytest.importorskip("pandas").read_csv("events.tsv", sep="\t")
    assert facts(read_events(frame)) == facts(read_events(frame.convert_dtypes())) == TRIALS
    assert facts(read_events(frame.to_dict("list"))) == TRIALS


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("img/b.png", "img/c.png", "row 3: there is no file 'img/c.png'"),
        ("24.25", "soon", "row 3: 'soon' is not a time"),
        ("24.25", "n/a", "row 3: it has no onset"),
        ("24.25", "-1", "row 3: .*before 0"),
        ("24.25", "1e999", "row 3: .*not milliseconds"),
        ("1.5", "-1.5", "row 2: .*negative"),
        ("1.5", "1,5", "row 2: .*commas and points"),
        ("1.5\tcafé\timg/a.png\n24.25", "1\tcafé\timg/a.png\n1,200", "row 3: .*decimals or thousands"),
        ("duration", "length", "no column named duration"),
        ("trial_type", "onset", "two columns are named onset"),
        ("places", "x" * 201, "row 3: .*limit is 200"),
    ],
)
def test_a_bad_table_is_refused_with_the_row_and_the_cause(old, new, message):
    with pytest.raises(TribeError, match=f"events.tsv: .*{message}"):
        read(CLEAN.replace(old, new))


def test_a_name_in_another_encoding_is_refused():
    with pytest.raises(TribeError, match="row 2 is not UTF-8"):
        read(CLEAN.encode("cp1252"))


def test_na_is_a_word_unless_the_table_uses_it_for_empty_cells():
    assert read("onset,duration,word\n1,1,NA\n2,1,None\n").trials[0].text == "NA"
    assert read("onset,duration,word\n1,NA,NA\n2,1,hi\n").trials[0].text is None
    assert read("onset,duration,word,stim_file\n1,1,NA,img/a.png\n").trials[0].text is None


def test_files_are_sought_beside_the_table_and_then_in_the_data_set(tmp_path):
    touch(
        "set/dataset_description.json",
        "set/stimuli/img/a.png",
        "set/stimuli/img/b.png",
        "set/sub-1/img/a.png",
    )
    assert [file.absolute() for file in read(CLEAN, "set/sub-1/events.tsv").files] == [
        tmp_path / "set/sub-1/img/a.png",
        tmp_path / "set/stimuli/img/b.png",
    ]
    assert read_events("set/sub-1/events.tsv", ".").files == [Path("img/a.png"), Path("img/b.png")]


def test_a_transcript_is_no_events_table():
    read("onset\tduration\tword\n1\t1\tstim_file\n")
    assert not is_events_table(Path("events.tsv"))
    assert not is_events_table(Path("absent.tsv"))


@pytest.mark.parametrize(
    ("column", "rows", "is_run"),
    [
        ("word", ["story.wav,Once", "story.wav,upon", "n/a,n/a"], False),
        ("text", ["story.WAV,Once upon", "story.WAV,a time"], False),
        ("word", ["film.mp4,Once", "film.mp4,upon"], False),
        ("text", ["film.mp4,A dog", "film.mp4,A cat"], True),
        ("word", ["cross.png,dog", "cross.png,cat"], True),
        ("word", ["dog.wav,dog", "cat.wav,cat"], True),
        ("word", ["dog.wav,dog", "dog.wav,dog", "n/a,cat"], True),
    ],
)
def test_the_words_of_one_recording_are_a_transcript(column, rows, is_run):
    lines = [f"onset,duration,stim_file,{column}", *(f"{onset},1,{row}" for onset, row in enumerate(rows))]
    Path("events.csv").write_text("\n".join(lines))
    assert is_events_table(Path("events.csv")) == is_run


def test_any_names_and_times_survive_any_delimiter():
    names = st.text('ab1é猫 ,;"|=-', min_size=1).map(lambda name: " ".join(name.split())).filter(bool)
    rows = st.lists(st.tuples(st.floats(0, 9999), st.floats(0, 99), names), min_size=1, max_size=5)

    @given(rows, st.sampled_from("\t,;"), st.sampled_from([csv.QUOTE_ALL, csv.QUOTE_MINIMAL]))
    def check(rows, delimiter, quoting):
        writer = csv.writer(text := io.StringIO(), delimiter=delimiter, quoting=quoting)
        writer.writerows([("onset", "duration", "trial_type"), *rows])
        trials = sorted(read(text.getvalue(), to_present=False).trials, key=lambda trial: trial.row)
        assert [(trial.onset, trial.duration, trial.condition) for trial in trials] == rows

    check()


def test_any_rows_give_trials_or_a_message():
    @given(st.text('\t\n"\0,.-/~1ena#', max_size=40))
    def check(rows):
        try:
            design = read(f"onset\tduration\tstim_file\n{rows}", to_present=False)
        except TribeError:
            return
        assert all(trial.end >= trial.onset for trial in design.trials)

    check()


def test_a_folder_gets_the_papers_timing_in_a_seeded_order():
    touch(
        *(f"study/{name}/{number}.png" for name in ("faces", "places") for number in range(3)), "study/x.png"
    )
    Path("study/faces/said.txt").write_text("Three short words")
    Path("study/faces/.DS_Store").write_text("x")
    with pytest.warns(TribeWarning, match="outside the conditions' subfolders, such as x.png"):
        first, again, other = (design_from_folder(Path("study"), seed) for seed in (0, 0, 1))
    assert first == again
    assert (first.files != other.files, sorted(first.files), len(first.files)) == (
        True,
        sorted(other.files),
        7,
    )
    onset = 16
    for trial in first.trials:
        duration, period = (1.2, 10) if trial.file.suffix == ".txt" else (1, 8)
        assert (trial.onset, trial.duration, trial.condition) == (onset, duration, trial.file.parent.name)
        onset += period
