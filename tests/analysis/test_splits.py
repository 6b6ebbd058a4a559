import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tribe import TribeError
from tribe.analysis.splits import GAP_SECONDS, Timeline, content_keys

RUNS = st.lists(st.tuples(st.integers(0, 3), st.integers(0, 50), st.integers(10, 400)), max_size=6)


@given(RUNS)
def test_in_every_split_the_two_sides_are_a_gap_apart_within_each_film(runs):
    runs = [(0, 0, 150), *runs]
    timeline = Timeline.of((film, first, first + length) for film, first, length in runs)
    films = np.concatenate([np.full(length + 1, film) for film, _, length in runs])
    times = np.concatenate([first + np.arange(length + 1.0) for _, first, length in runs])
    seconds = np.concatenate([timeline.locate(film, first + np.arange(n + 1.0)) for film, first, n in runs])
    outer = timeline.hold_out()
    folds = timeline.folds(outer.train)
    assert len(folds) > 1
    assert np.array_equal(sum(fold.test for fold in folds), outer.train)
    for split in (outer, *folds):
        train, test = split.train[seconds], split.test[seconds]
        assert train.any()
        assert split is outer or not (split.train & ~outer.train).any()
        for film in set(films[test]):
            distances = times[train & (films == film), None] - np.unique(times[test & (films == film)])
            assert (np.abs(distances) > GAP_SECONDS).all()


@pytest.mark.parametrize(
    ("lengths", "held_out", "folds"),
    [
        ([500], 100, [96, 96, 97, 96]),
        ([300, 300, 300, 300, 300], 300, [300, 300, 300, 300]),
        ([300, 280, 310], 310, [300, 280]),
        ([480, 20], 100, [96, 96, 97, 96]),
        ([10] * 40, 80, [80, 80, 80, 80]),
    ],
)
def test_whole_films_are_left_out_where_their_sizes_allow_it(lengths, held_out, folds):
    timeline = Timeline.of((film, 0, length - 1) for film, length in enumerate(lengths))
    split = timeline.hold_out()
    assert split.test.sum() == held_out
    assert [fold.test.sum() for fold in timeline.folds(split.train)] == folds


def _with_content(*features):
    positions = Timeline.of((film, 0, x.shape[1] // 2 - 1) for film, x in enumerate(features)).positions
    return Timeline(positions, {film: content_keys([x]) for film, x in enumerate(features)})


def test_a_clip_that_two_stimuli_share_does_not_train_but_their_blanks_do():
    a, b = np.random.default_rng(0).standard_normal((2, 8, 400), np.float32)
    a[:, 20:60] = b[:, 300:340] = 0
    a[:, 200:260] = b[:, 51:111]  # seconds 100 to 130 of the first
    train = _with_content(a, b).hold_out().train
    assert np.flatnonzero(~train[:200]).tolist() == list(range(100 - GAP_SECONDS, 130 + GAP_SECONDS))
    with pytest.raises(TribeError, match="only 0 s of the stimuli do not repeat what is held out"):
        _with_content(a[:, 100:], a[:, 90:]).hold_out()
