import csv
import json
import subprocess
import sys
from dataclasses import replace

import nibabel
import numpy as np
import pytest

import tribe
from tribe import Prediction, Provenance, TribeError

MADE = Provenance("weights", untrained=False, subject="average", modalities=("video",))
CONTENT = np.random.default_rng(0).standard_normal((40, 20484), np.float32)


def cut(start, end, planted=None, **changes):
    """Return these seconds of one content, with L_FFC raised by 3 in the content's second `planted`."""
    data = CONTENT.copy()
    if planted is not None:
        data[planted, tribe.atlas("hcp")["L_FFC"]] += 3
    return Prediction(data[start:end], duration=end - start, provenance=replace(MADE, **changes))


def largest(comparison):
    table = comparison.regions()
    row = np.abs(table["largest"]).argmax()
    return table["region"][row], table["largest_time"][row], round(table["largest"][row], 4)


@pytest.mark.parametrize(
    ("a", "b", "offset", "second", "left_out"),
    [
        ((0, 20), (0, 20), 0, 12, {"a": 0, "b": 0}),
        ((0, 30), (0, 20), 0, 12, {"a": 10, "b": 0}),
        ((5, 30), (0, 22), 5, 7, {"a": 8, "b": 5}),
        ((0, 20), (6, 40), -6, 12, {"a": 6, "b": 20}),
    ],
)
def test_a_planted_difference_is_found_at_its_second_and_area(a, b, offset, second, left_out):
    comparison = tribe.compare(cut(*a), cut(*b, planted=12), offset=offset)
    assert largest(comparison) == ("L_FFC", second, -3)
    assert np.count_nonzero(comparison.difference.data) == len(tribe.atlas("hcp")["L_FFC"])
    assert comparison.summary()["left_out"] == left_out
    assert any("Position matters" in remark for remark in comparison.remarks) == (a != b)


def test_a_fractional_offset_interpolates_b():
    ramp = np.arange(20, dtype=np.float32)[:, None].repeat(20484, axis=1)
    comparison = tribe.compare(Prediction(ramp), Prediction(ramp - 2.25), offset=2.25)
    assert comparison.is_identical
    assert (comparison.difference.times.tolist(), comparison.b.start) == (list(range(17)), 2.25)
    assert "interpolated" in comparison.remarks[-1]


@pytest.mark.parametrize("planted", [7, 18])
def test_the_biased_edges_of_either_side_are_kept_but_not_ranked(planted):
    comparison = tribe.compare(cut(0, 20), cut(6, 40, planted), offset=-6)
    assert comparison.difference.data[planted - 6].any()
    assert not any(comparison.regions()["largest"])
    assert "differ only in the biased" in comparison.remarks[1]


def test_a_short_pair_ranks_nothing_and_says_so():
    comparison = tribe.compare(cut(0, 5), cut(0, 5, planted=2))
    assert np.isnan(comparison.regions()["largest"]).all()
    assert "nothing is ranked" in comparison.remarks[1]


def test_excerpts_are_compared_at_their_own_times():
    comparison = tribe.compare(cut(0, 40).crop(10, 20), cut(0, 40, planted=15).crop(15, 30))
    assert comparison.difference.times.tolist() == [15, 16, 17, 18, 19]
    assert largest(comparison) == ("L_FFC", 15, -3)


def test_a_single_shared_second_is_no_map():
    assert not tribe.compare(cut(0, 10), cut(0, 1, planted=0)).difference.is_map


@pytest.mark.parametrize(
    ("setting", "value"), [("framing", "whole"), ("weights", "other"), ("subject", "bo")]
)
def test_settings_that_differ_are_refused_or_named(setting, value):
    a, b = cut(0, 10), cut(0, 10, planted=5, **{setting: value})
    with pytest.raises(TribeError, match=f"A and B differ in {setting}"):
        tribe.compare(a, b)
    assert f"also differ in {setting}" in " ".join(tribe.compare(a, b, mixed=True).remarks)


@pytest.mark.parametrize(
    ("b", "offset", "message"),
    [
        (cut(0, 10), 10, "share no time"),
        (cut(0, 10), -10, "share no time"),
        (cut(0, 10), float("nan"), "the offset is nan"),
        (cut(0, 10), "5", "the offset is '5'"),
        (cut(0, 10).resample(2), 0, "saved alike"),
        ([cut(0, 10)], 0, "two single predictions"),
        (Prediction(CONTENT[:10, :8808]), 0, "same part of the brain"),
        (Prediction(CONTENT[:10] * np.nan), 0, "NaN"),
    ],
)
def test_what_cannot_be_compared_is_refused(b, offset, message):
    with pytest.raises(TribeError, match=message):
        tribe.compare(cut(0, 10), b, offset=offset)


def test_the_files_hold_the_curves_the_summary_and_the_difference(tmp_path):
    a, b = cut(0, 16), cut(2, 16, planted=9)
    comparison = tribe.compare(a, b, offset=-2)
    paths = [tmp_path / name for name in ("x.tsv", "x.nii.gz", "x.npz")]
    for _ in range(2):  # its own files may be replaced
        comparison.save(*paths, regions="FFC", resolution=8)
    curves, summary = (
        list(csv.DictReader((tmp_path / name).read_text().splitlines(), delimiter="\t"))
        for name in ("x.tsv", "x_regions.tsv")
    )
    left = [row for row in curves if row["region"] == "L_FFC"]
    for column, expected in (("a", a.regions()["L_FFC"][2:]), ("b", b.regions()["L_FFC"])):
        assert [np.float32(row[column]) for row in left] == expected.tolist()
    assert [float(row["time"]) for row in left if row["ranked"] == "1"] == list(range(6, 13))
    assert [(row["region"], float(row["largest"]), row["largest_time"]) for row in summary] == [
        ("L_FFC", -3, "9.0"),
        ("R_FFC", 0, "n/a"),
    ]
    volumes = nibabel.load(tmp_path / "x.nii.gz").get_fdata()
    assert np.flatnonzero(volumes.any(axis=(0, 1, 2))).tolist() == [7]
    assert json.loads((tmp_path / "x.json").read_text())["StartTime"] == 2
    assert tribe.load_prediction(tmp_path / "x.npz").reliable_span == (6, 13)


def test_saved_predictions_need_no_torch(tmp_path):
    cut(0, 10).save(tmp_path / "a.npz")
    code = (
        "import sys; from tribe.cli import main;"
        "sys.exit(main(['compare', 'a.npz', 'a.npz', '-o', 'x.tsv']) or 'torch' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
