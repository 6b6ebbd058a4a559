"""Trial estimates and their tests, against planted effects, nilearn and SciPy."""

import warnings

import numpy as np
import pytest
from scipy import signal, stats

import tribe
from tribe import Prediction, TribeError, TribeWarning
from tribe.analysis.statistics import compare_groups


def events_for(conditions, period=8, first=16, **more):
    onsets = first + period * np.arange(len(conditions))
    return {"onset": onsets, "duration": np.ones(len(onsets)), "trial_type": list(conditions), **more}


def nilearn_design(events, times):
    """Return nilearn's matrix, with a column for each trial and then the constant."""
    import pandas
    from nilearn.glm.first_level import make_first_level_design_matrix

    names = [f"t{index:03}" for index in range(len(events["onset"]))]
    table = pandas.DataFrame({"onset": events["onset"], "duration": events["duration"], "trial_type": names})
    return make_first_level_design_matrix(times, table, "spm", drift_model=None).to_numpy()


def responses(contrast):
    return {condition.name: condition.responses for condition in contrast.conditions}


@pytest.fixture(scope="module")
def planted():
    """A run in which each trial has a known amplitude: faces about 2, places 1 and tools -1."""
    random = np.random.default_rng(0)
    events = events_for(random.permutation(["faces", "places", "tools"] * 5))
    means = [{"faces": 2, "places": 1, "tools": -1}[name] for name in events["trial_type"]]
    amplitudes = np.array(means)[:, None] + 0.2 * random.standard_normal((15, 6))
    # The times start at 0, and the onsets lie just before nilearn's samples, so that it rounds none of them.
    design = nilearn_design(events | {"onset": events["onset"] - 1e-6}, np.arange(145.0))[5:]
    groups = {name: amplitudes[np.array(events["trial_type"]) == name] for name in set(events["trial_type"])}
    return Prediction(design[:, :-1] @ amplitudes + 0.7), events, groups


def test_planted_effects_come_back_with_welchs_t(planted):
    run, events, groups = planted
    result = tribe.glm(run, events, "faces - places")
    np.testing.assert_allclose(responses(result)["faces"], groups["faces"], atol=1e-5)
    expected = stats.ttest_ind(groups["faces"], groups["places"], equal_var=False).statistic
    np.testing.assert_allclose(result.maps["t"].data[0], expected, rtol=1e-4)
    means = {name: group.mean(axis=0) for name, group in groups.items()}
    weighted = tribe.glm(run, events, "tools - (faces + places)/2").maps["effect"].data[0]
    np.testing.assert_allclose(weighted, means["tools"] - (means["faces"] + means["places"]) / 2, atol=1e-5)
    np.testing.assert_allclose(
        tribe.glm(run, events, "tools").maps["effect"].data[0], means["tools"], atol=1e-5
    )


def test_estimates_agree_with_nilearns_for_any_timing():
    from nilearn.glm.first_level import run_glm

    random = np.random.default_rng(1)
    onsets, durations = 10 + random.uniform(6, 11, 12).cumsum(), random.uniform(0.5, 5, 12)
    events = {"onset": onsets, "duration": durations, "trial_type": ["a"] * 12}
    run = Prediction(random.standard_normal((140, 6)))
    design = nilearn_design(events, np.arange(145.0))[5:]
    _, fits = run_glm(run.data[4:-3].astype(np.float64), design[4:-3], noise_model="ols")
    np.testing.assert_allclose(responses(tribe.glm(run, events, "a"))["a"], fits[0.0].theta[:-1], atol=1e-4)


# Linear interpolation flattens a peak, which is what the tolerances allow for.
@pytest.mark.parametrize(
    ("estimate", "tr", "tolerance"),
    [("glm", 1, 1e-5), ("glm", 0.5, 0.03), ("glm", 1.49, 0.03), ("onset", 1, 1e-5), ("onset", 0.5, 1e-5)],
)
def test_the_scanners_clock_gives_the_same_effect(planted, estimate, tr, tolerance):
    run, events, _ = planted
    effects = [
        tribe.glm(each, events, "faces - tools", estimate=estimate).maps["effect"].data
        for each in (run.resample(tr), run)
    ]
    np.testing.assert_allclose(*effects, rtol=tolerance)


def test_a_cropped_run_keeps_its_times_and_leaves_out_the_trials_beyond_it(planted):
    run, events, groups = planted
    with pytest.warns(TribeWarning, match="leaving out 2 of 15 trials, such as row 0"):
        found = responses(tribe.glm(run.crop(27, 140), events, "faces - places"))["faces"]
    np.testing.assert_allclose(found, groups["faces"][events["trial_type"][:2].count("faces") :], atol=1e-4)


@pytest.mark.parametrize("estimate", ["glm", "onset"])
def test_the_biased_edges_do_not_count(planted, estimate):
    run, events, _ = planted
    biased = run.data.copy()
    biased[:4], biased[-3:] = 50, -50
    early = {name: [value, *events[name]] for name, value in zip(events, (1, 1, "faces"), strict=True)}
    with pytest.warns(TribeWarning, match="leaving out 1 of 16"):
        first, second = (
            tribe.glm(x, early, "faces - places", estimate=estimate) for x in (run, Prediction(biased))
        )
    np.testing.assert_array_equal(first.maps["t"].data, second.maps["t"].data)


def test_onset_is_the_mean_of_the_seconds_that_a_trial_covers():
    events = {"onset": [10, 20, 30.5, 40.2], "duration": [1, 3, 1, 0], "trial_type": list("aabb")}
    found = responses(tribe.glm(Prediction(np.arange(60.0)[:, None]), events, "a - b", estimate="onset"))
    assert (found["a"].ravel().tolist(), found["b"].ravel().tolist()) == ([10, 21], [30.5, 40])


def test_a_text_without_a_duration_lasts_as_long_as_in_a_composed_run():
    events = events_for("aabb", text=["one two three four five", "b", "c", "d"]) | {"duration": [None] * 4}
    found = responses(tribe.glm(Prediction(np.arange(60.0)[:, None]), events, "a - b", estimate="onset"))
    assert found["a"].ravel().tolist() == [16.5, 24]


def test_repeats_and_copies_of_a_stimulus_count_once(tmp_path):
    for name, content in {"a": "1", "copy": "1", "b": "2", "c": "3", "d": "4"}.items():
        (tmp_path / name).write_text(content)
    events = events_for("xxxxyy", stim_file=["a", "b", "a", "copy", "c", "d"])
    run = Prediction(np.arange(80.0)[:, None])
    found = responses(tribe.glm(run, events, "x - y", estimate="onset", stimuli=tmp_path))
    assert found["x"].ravel().tolist() == pytest.approx([(16 + 32 + 40) / 3, 24])
    with pytest.raises(TribeError, match="row 0: the condition 'x' has one stimulus"):
        tribe.glm(run, events | {"stim_file": ["a", "a", "a", "copy", "c", "d"]}, "x - y", stimuli=tmp_path)


def test_conditions_that_share_stimuli():
    run = Prediction(np.random.default_rng(0).standard_normal((90, 3)))
    result = tribe.glm(run, events_for("xxxyyy", word=list("abccab")), "x - y", estimate="onset")
    expected = stats.ttest_rel(run.data[[16, 24, 32]], run.data[[48, 56, 40]]).statistic
    np.testing.assert_allclose(result.maps["t"].data[0], expected, rtol=1e-4)
    events = events_for("xxyyzz", word=list("abacde"))
    with pytest.warns(TribeWarning, match="too cautious"):
        tribe.glm(run, events, "x - y")
    with pytest.raises(TribeError, match="count twice"):
        tribe.glm(run, events, "z - (x + y)/2")


@pytest.mark.parametrize(
    ("events", "estimate", "message"),
    [
        (events_for("abab") | {"onset": [16, 24, 32, 24]}, "glm", "rows 1 and 3 .* cannot be told apart"),
        (events_for("ab" * 10, period=1), "glm", "cannot be told apart.*--estimate onset"),
        (events_for("abab", period=0.5) | {"duration": [0.5] * 4}, "onset", "cannot be told apart"),
        (events_for("abab", period=30), "glm", "row 0: the condition 'a' has one stimulus within 4 to 57 s"),
        (events_for("abab") | {"duration": [1, None, 1, 1]}, "glm", "row 1: it has no duration"),
        (events_for("ababA"), "glm", "rows 0 and 4 have the conditions .a. and .A."),
        (events_for([None] * 4), "glm", "trial_type"),
        (events_for("abab"), "peak", "estimate 'peak'"),
    ],
)
def test_a_design_that_cannot_be_tested_is_refused(events, estimate, message):
    with warnings.catch_warnings(action="ignore"), pytest.raises(TribeError, match=message):
        tribe.glm(Prediction(np.ones((60, 2))), events, "a - b", estimate=estimate)


def test_weights_that_do_not_sum_to_zero_are_questioned(planted):
    run, events, _ = planted
    with pytest.warns(TribeWarning, match="sum to -1"):
        tribe.glm(run, events, "faces - places - tools")
    with pytest.raises(TribeError, match="removes no baseline"):
        tribe.glm(run, events, "faces", estimate="onset")


def false_positive_rate(estimate, repeats, names_stimuli=True):
    """Return the share of tests with p under 0.05, over 200 designs in which only the stimuli differ."""
    n_stimuli, n_regions, rejected = 20, 40, []
    events = events_for(range(n_stimuli * repeats))
    times = np.arange(events["onset"][-1] + 9.0)
    design = nilearn_design(events, times + 5)[:, :-1]
    for seed in range(200):
        random = np.random.default_rng(seed)
        order = random.permutation(np.arange(n_stimuli).repeat(repeats))
        events["trial_type"] = np.where(order < 8, "a", "b")
        if names_stimuli:
            events["word"] = order
        amplitudes = 1 + random.standard_normal((n_stimuli, n_regions))
        drift = signal.lfilter([0.02], [1, -0.7], random.standard_normal((len(times), n_regions)), axis=0)
        result = tribe.glm(Prediction(design @ amplitudes[order] + drift), events, "a - b", estimate=estimate)
        rejected.append(compare_groups(list(responses(result).values()), [1, -1])["p"] < 0.05)
    return np.mean(rejected)


@pytest.mark.parametrize(
    ("estimate", "repeats"),
    [
        ("glm", 2),
        *(
            pytest.param(*case, marks=pytest.mark.large)
            for case in [("glm", 1), ("glm", 4), ("onset", 1), ("onset", 4)]
        ),
    ],
)
def test_five_percent_of_tests_are_false_positives(estimate, repeats):
    # Of 8,000 tests, the rate has a standard error of 0.24%.
    assert false_positive_rate(estimate, repeats) == pytest.approx(0.05, abs=0.01)


@pytest.mark.large
def test_repeats_that_were_counted_apart_would_give_far_more():
    assert false_positive_rate("glm", 2, names_stimuli=False) > 0.12
