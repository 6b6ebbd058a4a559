import csv
import json

import nibabel
import numpy as np
import pytest
from scipy import stats

import tribe
from tribe import Prediction, TribeError, TribeWarning
from tribe.brain.atlas import load_builtin_atlas
from tribe.brain.surface import fsaverage5
from tribe.core.provenance import Provenance

CORTEX, HCP = fsaverage5().cortex, load_builtin_atlas("hcp")
FFC = HCP.labels == HCP.regions.index("R_FFC")


def group(seed, count, effect=0.0, spread=1.0, rows=2, columns=20484):
    random = np.random.default_rng(seed)
    return [Prediction(spread * random.standard_normal((rows, columns)) + effect) for _ in range(count)]


def means(predictions):
    return np.stack([own.data.mean(axis=0, dtype=np.float64) for own in predictions])


def save(folder, predictions, suffix=".npz"):
    for index, prediction in enumerate(predictions):
        prediction.save(folder / f"{index}{suffix}")
    return folder


def test_two_predictions_give_the_difference_of_their_means():
    (a,), (b,) = group(0, 1, rows=5), group(1, 1, rows=3)
    found = tribe.contrast(a, b)
    assert list(found.maps) == ["effect"]
    np.testing.assert_allclose(found.maps["effect"].data[0], (means([a]) - means([b]))[0] * CORTEX, atol=1e-6)
    onset = tribe.contrast(a, b, window=(0, 1)).maps["effect"].data[0]
    np.testing.assert_allclose(onset, (a.data[0] - b.data[0]) * CORTEX, atol=1e-6)


@pytest.mark.parametrize("paired", [False, True])
def test_groups_agree_with_scipy(paired):
    a, b = group(0, 9, effect=6 * FFC), group(1, 9 if paired else 14, spread=2)
    found = tribe.contrast(a, b, paired=paired, fdr=0.1)

    def by_scipy(x, y):
        test = stats.ttest_rel(x, y) if paired else stats.ttest_ind(x, y, equal_var=False)
        return test.statistic, test.pvalue, stats.false_discovery_control(test.pvalue)

    t, _, q = by_scipy(means(a)[:, CORTEX], means(b)[:, CORTEX])
    maps = {name: own.data[0] for name, own in found.maps.items()}
    np.testing.assert_allclose(maps["t"][CORTEX], t, rtol=1e-5, atol=1e-5)
    np.testing.assert_allclose(10.0 ** (-maps["logq"][CORTEX] * np.sign(t)), q, rtol=1e-4)
    assert np.array_equal(maps["fdr"][CORTEX] != 0, q <= 0.1)
    assert (maps["fdr"][FFC] > 0).mean() > 0.8
    assert not any(values[~CORTEX].any() for values in maps.values())

    table = found.regions("desikan")
    x, y = (
        np.stack([np.mean(list(own.regions("desikan").values()), axis=1) for own in side]) for side in (a, b)
    )
    for name, expected in zip("tpq", by_scipy(x.astype(float), y.astype(float)), strict=True):
        np.testing.assert_allclose(table[name], expected, rtol=1e-3, atol=1e-5)
    assert table["region"][np.argmax(table["t"])] == "R_fusiform"


@pytest.mark.parametrize("true_share", [0, 0.2])
def test_the_false_discovery_rate_holds(record_property, true_share):
    is_true, shares, power = np.arange(500) < 500 * true_share, [], []
    for seed in range(300):
        a = group(2 * seed, 12, effect=2.0 * is_true, rows=1, columns=500)
        kept = (
            tribe.contrast(a, group(2 * seed + 1, 16, spread=1.5, rows=1, columns=500)).maps["fdr"].data[0]
            != 0
        )
        shares.append((kept & ~is_true).sum() / max(kept.sum(), 1))
        power.append((kept & is_true).sum() / max(is_true.sum(), 1))
    record_property("rate", float(np.mean(shares)))
    assert np.mean(shares) <= 0.05 + 2 * np.std(shares) / len(shares) ** 0.5
    assert np.mean(power) >= (0.8 if true_share else 0)


def test_places_that_do_not_vary_are_not_tested():
    a, b = ([Prediction(np.where(FFC, value, own.data)) for own in group(value, 3)] for value in (1, 2))
    found = tribe.contrast(a, b)
    assert (found.maps["effect"].data[0, FFC] == -1).all()
    assert not found.maps["t"].data[0, FFC].any()


def test_a_folder_counts_each_stimulus_once_and_pairs_go_by_name(tmp_path):
    a, b = group(0, 3), group(1, 3)
    save(save(tmp_path / "a", a), a[:1], ".npy")
    a[0].save(tmp_path / "a/0_ablate-text.npy", tmp_path / "a/.hidden/9.npz")
    found = tribe.contrast(tmp_path / "a", save(tmp_path / "b", b, ".npy"), paired=True)
    assert np.array_equal(found.maps["t"].data, tribe.contrast(a, b, paired=True).maps["t"].data)
    found.save(tmp_path / "a/result.npz", tmp_path / "a/also.npy")  # maps in the folder do not count
    assert np.array_equal(tribe.contrast(tmp_path / "a", b, paired=True).maps["t"].data, found.maps["t"].data)
    (tmp_path / "b/2.npy").unlink()
    b[2].save(tmp_path / "b/other.npy")
    with pytest.raises(TribeError, match=r"differ in.*other"):
        tribe.contrast(save(tmp_path / "c", a), tmp_path / "b", paired=True)


def test_its_files(tmp_path):
    a = [Prediction(own.data, provenance=Provenance(untrained=bool(i))) for i, own in enumerate(group(0, 3))]
    found = tribe.contrast(a, group(1, 3))
    written = found.save(tmp_path / "x.nii.gz", tmp_path / "x.func.gii", regions="V1")
    kinds = (".nii.gz", ".json", ".L.func.gii", ".R.func.gii")
    names = [f"x{tag}{kind}" for tag in ("", "_t", "_logq", "_fdr") for kind in kinds]
    assert [path.name for path in written] == [*names, "x_regions.tsv"]
    image = nibabel.load(tmp_path / "x_t.nii.gz")
    assert (image.shape, b"UNTRAINED" in image.header["descrip"].item()) == ((91, 109, 91), True)
    assert np.array_equal(
        nibabel.load(tmp_path / "x_t.R.func.gii").agg_data(), found.maps["t"].data[0, 10242:]
    )
    rows = list(csv.DictReader(written[-1].read_text().splitlines(), delimiter="\t"))
    assert " ".join(rows[0]) == (
        "region vertices mean_a mean_b effect t p q df ci_low ci_high hedges_g n_a sd_a n_b sd_b"
    )
    assert [float(row["t"]) for row in rows] == pytest.approx(found.regions(select="V1")["t"], rel=1e-6)
    analysis = json.loads((tmp_path / "x_t.json").read_text())["Analysis"]
    assert (analysis["Test"], analysis["Stimuli"], analysis["Window"]) == ("Welch's t", [3, 3], None)
    assert len(found.save(tmp_path / "x.nii.gz")) == 9  # its own files may be replaced
    (tmp_path / "y_regions.tsv").write_text("mine")
    with pytest.raises(TribeError, match=r"y_regions\.tsv exists and was not written by tribe"):
        found.save(tmp_path / "y.npz")
    with pytest.raises(TribeError, match="makes no movie"):
        found.save(tmp_path / "x.mp4")


def test_a_window_that_outlasts_a_prediction_gets_a_warning():
    with pytest.warns(TribeWarning, match="1 of the 1 in A end within the window"):
        tribe.contrast(group(0, 1)[0], group(1, 1, rows=4)[0], window=(1, 4))


ONE, TWO = group(0, 1)[0], group(1, 2)


@pytest.mark.parametrize(
    ("a", "b", "options", "message"),
    [
        (ONE, TWO, {}, "two predictions or two groups"),
        (TWO, "absent", {}, "absent: no such file or folder"),
        (ONE, ONE, {"paired": True}, "pairs need two groups"),
        ([ONE], TWO, {}, "A holds one stimulus"),
        ([], TWO, {}, "holds no predictions"),
        (TWO, group(2, 3), {"paired": True}, "2 and 3 distinct predictions cannot be paired"),
        (ONE, group(0, 1, columns=50)[0], {}, "20484 vertices and B 50"),
        ([*TWO, *group(0, 1, columns=50)], TWO, {}, r"A\[2\]: it has 50 vertices"),
        (ONE, Prediction(ONE.data * np.nan), {}, "holds NaN"),
        (ONE, ONE.data, {}, "ndarray is not a prediction"),
        (ONE, ONE, {"window": (5, 6)}, "none of its 2 time points"),
        (ONE, ONE, {"window": (1, 1)}, "a later end"),
        (TWO, TWO, {"fdr": 5}, "between 0 and 1"),
    ],
)
def test_what_cannot_be_compared(a, b, options, message):
    with pytest.raises(TribeError, match=message):
        tribe.contrast(a, b, **options)
