import json
import math

import numpy as np
import pytest
from scipy import stats

import tribe
from tribe.analysis.contrasts import Condition
from tribe.analysis.statistics import compare_groups
from tribe.brain.atlas import load_builtin_atlas
from tribe.core.spaces import CORTEX
from tribe.outputs.options import SaveOptions


def samples(*sizes, columns=5):
    random = np.random.default_rng(0)
    return [random.normal(i, i + 1, (size, columns)).astype(np.float32) for i, size in enumerate(sizes)]


def assert_same_test(found, test):
    low, high = test.confidence_interval(0.95)
    expected = {"t": test.statistic, "p": test.pvalue, "df": test.df, "ci_low": low, "ci_high": high}
    for name, values in expected.items():
        np.testing.assert_allclose(found[name], values, rtol=1e-9, err_msg=name)


@pytest.mark.parametrize("paired", [False, True])
def test_the_table_of_two_groups_agrees_with_scipy(paired):
    groups = samples(5, 5 if paired else 8, columns=20484)
    found = tribe.contrast(*([tribe.Prediction(row[None]) for row in rows] for rows in groups), paired=paired)
    table = found.regions("yeo7")
    a, b = (values.astype(float) for values in found.stimulus_values(load_builtin_atlas("yeo7")))
    assert a.shape == (5, len(table["region"]))
    assert_same_test(table, stats.ttest_rel(a, b) if paired else stats.ttest_ind(a, b, equal_var=False))
    assert (set(table["n_a"]), set(table["n_b"])) == ({5}, {len(b)})
    np.testing.assert_allclose([table["sd_a"], table["sd_b"]], [stats.tstd(a), stats.tstd(b)], rtol=1e-9)
    student, df = stats.ttest_ind(a, b), len(a) + len(b) - 2
    cohens_d = student.statistic * math.sqrt(1 / len(a) + 1 / len(b))
    # The mean of a noncentral t is its noncentrality divided by Hedges' correction.
    np.testing.assert_allclose(table["hedges_g"], cohens_d / stats.nct.mean(df, 1), rtol=1e-9)


def test_one_group_is_tested_against_zero():
    (a,) = samples(7)
    assert_same_test(compare_groups([a], [1]), stats.ttest_1samp(a.astype(float), 0))
    assert_same_test(compare_groups([a], [-2]), stats.ttest_1samp(-2 * a.astype(float), 0))


def test_weights_scale_the_effect_but_not_g():
    a, b = samples(4, 9)
    found = compare_groups([a, b], [2, -0.5])
    assert_same_test(found, stats.ttest_ind(2 * a.astype(float), b.astype(float) / 2, equal_var=False))
    g = [compare_groups([a, b], [size, -size])["hedges_g"] for size in (1, 3)]
    np.testing.assert_allclose(*g, rtol=1e-9)


def test_the_interval_of_three_unequal_groups_holds_the_truth_in_95_of_100():
    found = compare_groups(samples(12, 9, 7, columns=20000), [1, -0.5, -0.5])
    covered = (found["ci_low"] < -1.5) & (found["ci_high"] > -1.5)
    assert covered.mean() == pytest.approx(0.95, abs=4 * math.sqrt(0.95 * 0.05 / 20000))


def test_conditions_are_named_in_the_table_and_the_sidecar(tmp_path):
    groups, weights = samples(3, 4, 5, columns=20484), {"a": -0.5, "faces": 1, "tools": -0.5}
    conditions = [
        Condition(name, weight, rows, list(map(str, range(len(rows)))))
        for (name, weight), rows in zip(weights.items(), groups, strict=True)
    ]
    found = tribe.Contrast(
        conditions,
        name="faces - rest",
        space=CORTEX,
        provenance=tribe.Provenance(),
        analysis={"Estimate": "glm"},
    )
    table = {name: values[0] for name, values in found.regions(select="L_V1").items()}
    assert (table["faces_n"], table["a_n"], table["tools_n"]) == (4, 3, 5)
    assert table["mean_a"] == table["faces_mean"]
    assert table["mean_b"] == pytest.approx((table["a_mean"] + table["tools_mean"]) / 2)
    analysis = found.maps["t"].analysis
    assert (analysis["Conditions"], analysis["Weights"]) == (["faces", "a", "tools"], [1, -0.5, -0.5])
    assert analysis["Estimate"] == "glm"


def test_a_region_that_does_not_vary_has_no_interval(run):
    is_v1 = SaveOptions.parse(regions="V1").chosen_regions(CORTEX).labels >= 0
    for name, rows in zip("ab", samples(3, 3, columns=20484), strict=True):
        for index, row in enumerate(rows):
            tribe.Prediction(np.where(is_v1, 0.1 * (name == "a"), row)[None]).save(f"{name}/{index}.npz")
    result = run("contrast", "a", "b", "-o", "x.tsv", "--regions", "V1", "--json")
    row = json.loads(result.out)["strongest"][0]
    assert [row[key] for key in ("t", "p", "sd_a", "df", "ci_low", "hedges_g")] == [0, 1, 0, None, None, None]
