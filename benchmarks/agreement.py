"""Check that tribe and a peer agree, because a time means nothing if the result is wrong."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import nibabel
import numpy as np

FP32_LIMIT, FP16_LIMIT = 2e-5, 3e-3  # on a prediction's relative error
EARLIER_LIMIT = 1e-2  # on that between two checkouts, which also round their features differently


def check_error(name: str, error: float, limit: float) -> float:
    """Return a relative error. Stop the benchmark if it is above the limit, or is NaN."""
    if not error <= limit:
        raise SystemExit(f"{name} differs from the reference by {error:.1e}, but the limit is {limit:g}")
    return error


def check_same_values(path: Path, peer_path: Path, limit: float) -> float:
    """Return the relative error between two `.npy` or NIfTI files. Stop the benchmark unless they agree."""
    values, expected = (
        np.load(file)
        if file.suffix == ".npy"
        else nibabel.Nifti1Image.from_filename(file).get_fdata(dtype="f4")
        for file in (path, peer_path)
    )
    if values.shape != expected.shape:
        raise SystemExit(f"{path} has the shape {values.shape}, but the peer wrote {expected.shape}")
    return check_error(str(path), float(np.linalg.norm(values - expected) / np.linalg.norm(expected)), limit)


def check_against_earlier(paths: Sequence[Path]) -> None:
    """Stop the benchmark unless this checkout's prediction, the first, agrees with any earlier one's."""
    for path in paths[1:]:
        error = check_same_values(paths[0], path, EARLIER_LIMIT)
        print(f"  the checkouts' predictions differ by {error:.1e}; the limit is {EARLIER_LIMIT:g}")


def check_facts(name: str, **facts: tuple[object, Sequence[object]]) -> None:
    """Stop the benchmark unless each fact, given as (value, allowed values), has an allowed value."""
    for fact, (value, allowed) in facts.items():
        if value not in allowed:
            raise SystemExit(f"{name}: expected {fact} to be {' or '.join(map(str, allowed))}, not {value}")
