"""Ridge regression with a penalty for each target. himalaya chooses the penalties, on a CPU or a GPU."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from tribe.core.arrays import Array
from tribe.core.errors import TribeError
from tribe.engine.isolation import isolated

# As multiples of the mean eigenvalue of XᵀX. The largest leaves next to nothing of the regression.
RELATIVE_PENALTIES = np.logspace(-2, 5, 8)
_TARGETS_AT_ONCE = 2048

Fold = tuple[NDArray[np.bool_], NDArray[np.bool_]]  # the rows that train, and those that test

_backend_lock = threading.Lock()  # himalaya has one backend for the whole process


def choose_penalties(x: Array, y: Array, folds: Sequence[Fold], device: torch.device) -> Array:
    """Return, for each column of `y`, the penalty with the least squared error on the folds' test rows."""
    from himalaya.ridge import solve_group_ridge_random_search

    mean_eigenvalue = np.square(x, dtype=np.float64).sum() / x.shape[1]
    with _computing_on(device) as place, _himalaya_backend(place):
        features, targets, splits = _compress(_tensor(x, place), _tensor(y, place), folds)
        # With one group of features this is `RidgeCV`, without its refit for every penalty.
        log_inverses, _, _ = solve_group_ridge_random_search(
            [features],
            targets,
            n_iter=features.new_ones(1, 1),
            alphas=features.new_tensor((RELATIVE_PENALTIES * mean_eigenvalue).tolist()),
            cv=splits,
            score_func=_negative_squared_error,
            n_targets_batch=_TARGETS_AT_ONCE,
            progress_bar=False,
            warn=False,
        )
        penalties: Array = torch.exp(-log_inverses[0]).cpu().numpy()
    return penalties


def solve(x: Array, y: Array, penalties: Array, device: torch.device) -> Array:
    """Return the coefficients, (features, targets).

    One decomposition serves all penalties. himalaya's `Ridge` would make a matrix for each target.
    """
    coefficients = np.empty((x.shape[1], y.shape[1]), np.float32)
    with _computing_on(device) as place:
        features = _tensor(x, place).double()
        eigenvalues, vectors = torch.linalg.eigh(features.T @ features)
        components = (features @ vectors).float()
        eigenvalues, vectors = eigenvalues.clamp(min=0).float(), vectors.float()
        for first in range(0, y.shape[1], _TARGETS_AT_ONCE):
            part = slice(first, first + _TARGETS_AT_ONCE)
            shrunk = components.T @ _tensor(y[:, part], place)
            shrunk /= eigenvalues[:, None] + _tensor(penalties[part], place)
            coefficients[:, part] = (vectors @ shrunk).cpu().numpy()
    return coefficients


def _compress(
    x: Tensor, y: Tensor, folds: Sequence[Fold]
) -> tuple[Tensor, Tensor, list[tuple[NDArray[np.intp], NDArray[np.intp]]]]:
    """Replace rows that always go together by at most one row for each feature. Return the new folds too.

    himalaya's time and memory grow with the square of the rows. With X = QR, the rows R and QᵀY give the
    same coefficients as X and Y, and their squared error is smaller by a constant.
    """
    roles = np.stack([rows for fold in folds for rows in fold], axis=1)
    kinds, kind_of_row, counts = np.unique(roles, axis=0, return_inverse=True, return_counts=True)
    if counts.max() > x.shape[1]:
        xs, ys = [], []
        for kind in range(len(kinds)):
            rows = torch.from_numpy(np.flatnonzero(kind_of_row == kind)).to(x.device)
            q, r = torch.linalg.qr(x[rows])
            xs.append(r)
            ys.append(q.T @ y[rows])
        x, y, roles = torch.cat(xs), torch.cat(ys), np.repeat(kinds, [len(r) for r in xs], axis=0)
    indices = [np.flatnonzero(rows) for rows in roles.T]
    return x, y, list(zip(indices[::2], indices[1::2], strict=True))


def _negative_squared_error(targets: Tensor, predictions: Tensor) -> Tensor:
    """Return the sum over rows, for each penalty and target. A mean would depend on the compression."""
    return -(predictions - targets).square_().sum(dim=1)


def _tensor(values: Array, device: torch.device) -> Tensor:
    return torch.from_numpy(values).to(device)


@contextmanager
def _computing_on(device: torch.device) -> Iterator[torch.device]:
    """Yield the device that does the work. Apple's GPUs lack float64 and the decompositions."""
    place = device if device.type == "cuda" else torch.device("cpu")
    try:
        with isolated(place):  # which makes it the current GPU, the only one that himalaya uses
            yield place
    except torch.OutOfMemoryError as error:
        raise TribeError(f"{place} is out of memory; free some, or use the cpu device") from error


@contextmanager
def _himalaya_backend(device: torch.device) -> Iterator[None]:
    from himalaya.backend import get_backend, set_backend

    with _backend_lock:
        before = get_backend()
        try:
            set_backend("torch_cuda" if device.type == "cuda" else "torch")
            yield
        finally:
            set_backend(before)
