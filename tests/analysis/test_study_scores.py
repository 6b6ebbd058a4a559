import gc
import weakref

import numpy as np
import pytest
from scipy.signal import detrend
from scipy.stats import zscore

import tribe
from scored_studies import StudyFolder, by_region, scanned, smooth, white, write_fmriprep_table
from tribe.analysis import studies


@pytest.fixture
def study(tmp_path):
    return StudyFolder(tmp_path / "study")


def two_responses(seconds, width, seed):
    """Return two slow responses. At each vertex they have variance 1, no trend, and no correlation."""
    first, second = (zscore(detrend(smooth(seconds, width, 2 * seed + i), axis=0)) for i in range(2))
    return first, zscore(second - first * (first * second).mean(axis=0))


def plant(study, timings, *, seconds=400, width=200, films=1):
    """Add runs whose variance is 9% the prediction, 16% another shared response, and 75% noise."""
    for film in range(films):
        predicted, other = two_responses(seconds, width, film)
        study.add_film(name := f"film{film}.npy", predicted)
        for subject, tr, onset in timings:
            signal = scanned(0.3 * predicted + 0.4 * other, tr, onset)
            noise = 0.75**0.5 * white(signal.shape, 100 + len(study.rows))
            study.add_run(subject, name, 500 + 7 * (signal + noise), tr, onset=onset)


def check_true_values(scores, variance_of_mean):
    assert scores.subjects["r"] == pytest.approx([0.3] * len(scores.subjects["r"]), abs=0.02)
    expected = {"r": 0.3, "ceiling": 0.5}
    expected |= {"group_r": 0.3 / variance_of_mean**0.5, "group_ceiling": 0.5 / variance_of_mean**0.5}
    table = by_region(scores, 2)
    for name, value in expected.items():
        assert [getattr(scores, name), *table[name]] == pytest.approx([value] * 3, abs=0.02), name


@pytest.mark.parametrize(
    "timings",
    [
        [(1, 0)] * 4,
        [(1.49, 3)] * 4,
        [(2, 0), (2, 1), (1.49, 7.3), (0.8, 0.5)],  # interpolating these would average their noise
    ],
)
def test_each_r_and_both_ceilings_have_their_true_values(study, timings):
    plant(study, [(f"0{i}", *timing) for i, timing in enumerate(timings)], films=2)
    scores = study.score()
    check_true_values(scores, 0.25 + 0.75 / 4)
    assert scores.subjects["subject"] == ["00", "01", "02", "03"]
    assert scores.p == 0.001
    assert any("nearest" in sentence for sentence in scores.findings) == (len(set(timings)) > 1)


def test_a_subjects_repeats_count_once_and_what_only_they_share_is_no_ceiling(study):
    plant(study, [("a", 1, 0)] * 3 + [("b", 1, 0), ("c", 1, 0)])
    check_true_values(scores := study.score(), 0.25 + 0.75 * (1 / 3 + 1 + 1) / 9)
    assert scores.subjects["runs"] == [3, 1, 1]

    other = StudyFolder(study.folder / "other")
    other.add_film("film.npy", smooth(200, 50, 0))
    own = two_responses(200, 50, 1)
    for run, subject in enumerate("aabb"):
        other.add_run(subject, "film.npy", scanned(own[run // 2]) + white((205, 50), run) / 2)
    assert other.score().ceiling is None


@pytest.mark.filterwarnings("ignore:.*it covers only")
def test_a_film_may_be_split_over_runs_and_a_run_may_end_early(study):
    predicted, other = two_responses(800, 200, 0)
    study.add_film("film.npy", predicted)
    for seed, subject in enumerate("abc"):
        volumes = scanned(0.3 * predicted + 0.4 * other) + 0.75**0.5 * white((805, 200), 10 + seed)
        study.add_run(subject, "film.npy", volumes[:400], onset=0)
        if subject != "c":
            study.add_run(subject, "film.npy", volumes[400:], onset=-400)
    check_true_values(study.score(), 0.25 + 0.75 * (1 / 3 + 1 / 2) / 2)


def test_a_perfect_model_meets_the_ceiling_when_each_subject_has_other_confounds(study):
    study.add_film("film.npy", predicted := smooth(200, 300, 0))
    for seed, subject in enumerate("abcd", 1):
        np.savetxt(study.folder / f"{subject}.txt", smooth(205, 8, seed))
        volumes = scanned(predicted) + white((205, 300), 10 + seed)
        study.add_run(subject, "film.npy", volumes, confounds=f"{subject}.txt")
    scores = study.score()
    assert (scores.ceiling, scores.group_ceiling) == pytest.approx((scores.r, scores.group_r), abs=0.01)


def test_the_formulas_hold_exactly_where_all_subjects_have_the_same_volumes(study):
    plant(study, [(subject, 1, 0) for subject in "abc"], seconds=100, width=60)
    runs = [
        zscore(detrend(np.load(study.folder / f"run{i}.npy")[5:].astype(float), axis=0)) for i in range(3)
    ]
    predicted = zscore(detrend(np.load(study.folder / "film0.npy").astype(float), axis=0))
    c = np.mean([runs[0] * runs[1], runs[0] * runs[2], runs[1] * runs[2]])
    scores = study.score()
    assert scores.subjects["r"] == pytest.approx([np.mean(predicted * run) for run in runs], abs=1e-5)
    assert scores.group_r == pytest.approx(np.mean(predicted * zscore(np.mean(runs, axis=0))), abs=1e-5)
    assert scores.ceiling == pytest.approx(c**0.5, abs=1e-5)
    assert scores.group_ceiling == pytest.approx((3 * c / (1 + 2 * c)) ** 0.5, abs=1e-5)


@pytest.mark.parametrize(
    ("shared", "slow", "films"),
    [(0, 0, 1), (0, 1, 2), (1, 0, 1), (1, 0, 2)],
    ids=["noise", "slow noise", "unrelated response", "unrelated responses to two films"],
)
def test_five_percent_of_regions_pass_by_chance(study, shared, slow, films):
    for film in range(films):
        study.add_film(name := f"film{film}.npy", smooth(200, 1200, film))
        unrelated = smooth(200, 1200, 10 + film)
        for subject in range(6):
            tr, onset, seed = (1, 1.49, 2)[subject % 3], 0.7 * subject, 20 + len(study.rows)
            signal = scanned(shared * unrelated + (smooth(200, 1200, seed, 8) if slow else 0), tr, onset)
            study.add_run(f"s{subject}", name, signal + white(signal.shape, seed + 100), tr, onset=onset)
    table = by_region(study.score(), 600)
    assert 0.025 < (table["p"] < 0.05).mean() < 0.075  # within 2.8 standard errors of 5%
    assert (table["q"] < 0.05).sum() == 0
    assert np.isfinite(table["ceiling"]).mean() == pytest.approx(shared, abs=0.03)


def test_only_the_regions_with_a_signal_are_significant(study):
    predicted = smooth(400, 100, 0)
    study.add_film("film.npy", predicted)
    for subject in range(2):
        volumes = scanned(predicted * (np.arange(100) < 30)) + 2 * white((405, 100), subject + 1)
        study.add_run(f"s{subject}", "film.npy", volumes)
    assert np.flatnonzero(by_region(study.score(), 10)["q"] < 0.02).tolist() == [0, 1, 2]


def test_one_run_has_the_two_argument_score_and_no_ceiling(study):
    plant(study, [("01", 1.49, 2.5)], seconds=100, width=30)
    volumes = np.load(study.folder / "run0.npy")
    volumes[:, 3] = 0
    np.save(study.folder / "run0.npy", volumes)
    write_fmriprep_table(confounds := study.folder / "confounds.tsv", len(volumes))
    study.rows[0]["confounds"] = confounds.name
    scores = study.score()
    alone = tribe.score(study.folder / "film0.npy", volumes, tr=1.49, onset=2.5, confounds=confounds)
    np.testing.assert_allclose(scores.maps["r"].data, alone.maps["r"].data, atol=1e-6)
    assert (scores.r, scores.scored.sum()) == (pytest.approx(alone.r, abs=1e-6), 29)
    assert (scores.group_r, scores.ceiling, scores.group_ceiling) == (None, None, None)
    assert list(scores.maps) == ["r"]
    assert "No two subjects share a stimulus" in scores.findings[-1]


def test_a_vertex_that_one_subject_lacks_is_scored_from_the_others(study):
    plant(study, [(subject, 1, 0) for subject in "abc"], seconds=200, width=40)
    volumes = np.load(study.folder / "run2.npy")
    volumes[:, 0] = np.nan
    np.save(study.folder / "run2.npy", volumes)
    three = study.score()
    del study.rows[2]
    for name, each in study.score().maps.items():
        assert three.maps[name].data[0, 0] == pytest.approx(each.data[0, 0], abs=1e-6)
    assert three.subjects["scored_vertices"] == [40, 40, 39]


def test_recordings_are_let_go_before_the_next_stimulus(study, monkeypatch):
    plant(study, [("a", 1, 0), ("b", 1, 0)], seconds=40, width=20, films=4)
    read, held, counts = studies.read_recording, [], []

    def watched(*arguments, **options):
        counts.append(sum(values() is not None for values in held))
        held.append(weakref.ref((recording := read(*arguments, **options)).values))
        return recording

    monkeypatch.setattr(studies, "read_recording", watched)
    gc.disable()
    try:
        study.score()
    finally:
        gc.enable()
    assert counts == [0] * 8
