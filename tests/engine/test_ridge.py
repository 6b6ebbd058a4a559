import numpy as np
import pytest
import torch
from himalaya.backend import get_backend
from himalaya.ridge import RidgeCV
from numpy.testing import assert_allclose

from tribe.engine import ridge

CPU = torch.device("cpu")


def problem(n_rows):
    random = np.random.default_rng(0)
    x = random.standard_normal((n_rows, 20), np.float32)
    signal = x @ random.standard_normal((20, 30)) * np.logspace(-2, 0.5, 30)
    rows = np.arange(n_rows)
    tests = [rows * 4 // n_rows == k for k in range(4)]
    folds = [(np.convolve(test, np.ones(7), "same") == 0, test) for test in tests]
    return x, (signal + random.standard_normal(signal.shape)).astype(np.float32), folds


@pytest.mark.parametrize("n_rows", [60, 400])  # many rows are compressed first
def test_penalties_and_coefficients_are_those_of_himalayas_ridge_cv(n_rows):
    x, y, folds = problem(n_rows)
    penalties = ridge.choose_penalties(x, y, folds, CPU)
    assert get_backend().name == "numpy"
    alphas = ridge.RELATIVE_PENALTIES * (x**2).sum() / x.shape[1]
    peer = RidgeCV(alphas, cv=[tuple(map(np.flatnonzero, fold)) for fold in folds])
    peer.fit(x.astype(float), y.astype(float))  # in float32 it cannot tell the largest penalties apart
    assert len(np.unique(peer.best_alphas_)) > 2
    assert_allclose(penalties, peer.best_alphas_, rtol=1e-5)
    assert_allclose(ridge.solve(x, y, penalties, CPU), peer.coef_, atol=1e-4)


def test_himalayas_backend_is_restored_after_an_interruption(monkeypatch):
    def interrupt(*arguments, **options):
        raise KeyboardInterrupt

    monkeypatch.setattr("himalaya.ridge.solve_group_ridge_random_search", interrupt)
    with pytest.raises(KeyboardInterrupt):
        ridge.choose_penalties(*problem(60), CPU)
    assert get_backend().name == "numpy"
