from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tribe import TribeError
from tribe.inputs.runs import read_runs

HEADER = "subject\tstimulus\trecording\tonset\ttr\tconfounds\tatlas\n"
CLEAN = HEADER + "01\tfilm.mp4\tfunc/a.nii.gz\t2.5\t1.49\tc.tsv\tn/a\n"
CLEAN += "NA\tfilm.mp4\tb.h5:run/1\t0\t\t\tschaefer100\n"


def read(folder, text, encoding="utf-8"):
    (folder / "runs.tsv").write_bytes(text.encode(encoding))
    return [row[1:] for row in read_runs(folder / "runs.tsv").rows]


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (CLEAN, "utf-8"),
        (CLEAN.replace("\n", "\r\n"), "utf-16"),
        (
            "Our study;;\n\n"
            + CLEAN.replace("\t", ";").replace("2.5", "2,5").replace("1.49", "1,49")
            + ";;;\n",
            "utf-8-sig",
        ),
        (
            CLEAN.replace("subject", " Subject").replace("\ttr", "\tTR (s)").replace("func/", "func\\"),
            "utf-8",
        ),
    ],
)
def test_a_table_as_a_spreadsheet_saves_it(tmp_path, text, encoding):
    assert read(tmp_path, text, encoding) == [
        ("01", tmp_path / "film.mp4", tmp_path / "func/a.nii.gz", 2.5, 1.49, tmp_path / "c.tsv", None),
        ("NA", tmp_path / "film.mp4", tmp_path / "b.h5:run/1", 0, None, None, "schaefer100"),
    ]


def test_a_data_frame():
    import pandas as pd

    frame = pd.DataFrame(
        {"subject": [1, 2], "stimulus": "f.npz", "recording": [Path("a.npy"), "b.npy"], "tr": [2, None]}
    )
    assert [(row.subject, row.recording.name, row.tr) for row in read_runs(frame).rows] == [
        ("1", "a.npy", 2),
        ("2", "b.npy", None),
    ]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("", "it has no runs"),
        ("01\tf\n", "row 2: it has no recording"),
        ("01\tf\ta\t10\n01\tg\tb\tn/a\n", "row 3: it has no onset, although other rows have one"),
        ("01\tf\ta\tsoon\n", "row 2: its onset: 'soon' is not a time"),
        ("01\tf\ta\t0\t1490\n", "row 2: a TR of 1490 s is implausible"),
        ("01\tf\ta\t1,200\n", "row 2: the comma in 1,200 may mark decimals or thousands"),
        ("01\tf\ta\n1\tf\tb\n", "row 3: its subject is 1, and that of row 2 is 01"),
        ("Ann\tf\ta\nann\tf\tb\n", "row 3: its subject is ann"),
    ],
)
def test_a_fault_is_named_with_its_row(tmp_path, rows, message):
    with pytest.raises(TribeError, match=f"runs.tsv: {message}"):
        read(tmp_path, HEADER + rows)


@settings(max_examples=150, derandomize=True, deadline=None)
@given(
    st.lists(
        st.lists(st.sampled_from([*'"\\~.:/,', "", "01", "-2", "1e999", "nan", "x" * 300]), max_size=8),
        max_size=3,
    )
)
def test_any_cells_give_runs_or_a_message(tmp_path_factory, rows):
    try:
        runs = read(tmp_path_factory.getbasetemp(), HEADER + "\n".join(map("\t".join, rows)))
    except TribeError:
        return
    assert all(subject and abs(onset) < 1e6 and 0 < (tr or 1) <= 30 for subject, _, _, onset, tr, *_ in runs)
