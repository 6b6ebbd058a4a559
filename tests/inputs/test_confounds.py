import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from scored_studies import write_fmriprep_table
from tribe import TribeError
from tribe.inputs.confounds import read_confounds

VALUES = [[1.5, -2], [2.5, 3e-05], [0, 4]]


def read(folder, text, encoding="utf-8"):
    (folder / "confounds.tsv").write_bytes(text.encode(encoding))
    return read_confounds(folder / "confounds.tsv")


def test_fmripreps_table_means_motion_tissues_and_cosines(tmp_path):
    columns = write_fmriprep_table(path := tmp_path / "confounds.tsv", 6)
    for name in ("global_signal", "framewise_displacement", "trans_x_derivative1"):
        del columns[name]
    np.testing.assert_array_equal(read_confounds(path).values.T, list(columns.values()))
    own_choice = read(tmp_path, path.read_text().replace("framewise_displacement", "breathing"))
    assert (own_choice.values.shape, own_choice.is_fmriprep) == ((6, 13), False)


@pytest.mark.parametrize(
    "text",
    [
        "a\tb\n1.5\t-2\n2.5\t3e-05\n0\t4\n",
        "My confounds;\r\n\r\na;b\r\n1,5;-2\r\n2,5;3E-05\r\n0;4\r\n;\r\n",
        "  1.5  -2  \n  2.5  3e-05  \n  0  4  \n",  # FSL and SPM
        ",a,b\n0,1.5,-2\n1,2.5,3e-05\n2,0,4\n",  # pandas
        '"a" "b"\n"1" 1.5 -2\n"2" 2.5 3e-05\n"3" 0 4\n',  # R
        "a,b\n,mm\n1.5,-2\n2.5,3e-05\n0,4\n",
        "a,b\n1.5,-2,\n2.5,3e-05,\n0,4,\n",
        "a\tempty\tb\n1.5\tn/a\t-2\n2.5\tn/a\t3e-05\n0\tn/a\t4",
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_any_other_table_means_all_its_columns(tmp_path, text, encoding):
    assert read(tmp_path, text, encoding).values.tolist() == VALUES


def test_tables_in_memory():
    import pandas as pd

    columns = {"a": [1.5, 2.5, 0], "b": [-2, 3e-05, 4]}
    for source in (columns, pd.DataFrame(columns), np.array(VALUES), VALUES):
        assert read_confounds(source).values.tolist() == VALUES


def test_an_empty_first_row_takes_the_second(tmp_path):
    assert read(tmp_path, "displacement\nn/a\n2\n3\n").values.tolist() == [[2], [2], [3]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a\tb\n1\t2\n3\tn/a\n4\t5\n", "row 3 has no value in b"),
        ("a\tb\n1\t2x\n3\t4\n", "row 2: '2x' in b is not a number"),
        ("a\tb\n1\t2\n3\tinf\n", "row 3: 'inf' in b is not a number"),
        ("a\tb\tc\n#DIV/0!\t2\tn/a\n3\t4\t5\n", "row 2: '#DIV/0!' in a is not a number"),
        ("a\tnote\n1\tok\n2\tok\n", "row 2: 'ok' in note is not a number"),
        ("a,b\n1,2\n3,4,5\n", "row 3 has 3 cells"),
        ("a\tb\n", "it holds no numbers"),
        ("a\nn/a\n", "it holds no numbers"),
    ],
)
def test_a_fault_is_named(tmp_path, text, message):
    with pytest.raises(TribeError, match=f"confounds.tsv: {message}"):
        read(tmp_path, text)


@settings(max_examples=150, derandomize=True, deadline=None)
@given(
    st.lists(st.sampled_from([*'\t,; \n\n"#-.e1', "n/a", "2.5", "x", "nan", "inf"]), min_size=1).map("".join)
)
def test_any_text_gives_finite_numbers_or_a_message(tmp_path_factory, text):
    try:
        values = read(tmp_path_factory.getbasetemp(), text).values
    except TribeError:
        return
    assert values.size
    assert np.isfinite(values).all()
