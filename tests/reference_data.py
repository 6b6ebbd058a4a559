"""The reference implementation's cases and tolerances. The data itself is not in the repository."""

import functools
import json
import os
import runpy
from pathlib import Path

import numpy as np

DATA = Path(os.environ.get("TRIBE_TEST_DATA") or Path(__file__).parents[2] / "shared").absolute()
LIMITS = {"fp32": 2e-5, "fp16": 3e-3, "bf16": 1.2e-2}


def relative_error(got, expected):
    got, expected = np.asarray(got, np.float64), np.asarray(expected, np.float64)
    assert got.shape == expected.shape
    return float(np.linalg.norm(got - expected) / np.linalg.norm(expected))


def cases(folder):
    return json.loads((DATA / "golden/model" / folder / "cases.json").read_text())["cases"]


@functools.cache
def seeded_features(modality, steps):
    return runpy.run_path(str(DATA / "golden/model/seeded.py"))["features"](0, modality, steps)
