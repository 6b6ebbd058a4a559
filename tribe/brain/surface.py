"""The fsaverage5 mesh in MNI152 coordinates: left hemisphere, then right."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

DATA = Path(__file__).with_name("data")
SURFACE_FILE = DATA / "fsaverage5.npz"
HEMISPHERE_VERTICES = 10242
N_VERTICES = 2 * HEMISPHERE_VERTICES


@dataclass(frozen=True)
class Surface:
    coordinates: NDArray[np.float32]  # (vertices, 3) in mm, by registration fusion
    triangles: NDArray[np.int32]  # (triangles, 3)
    cortex: NDArray[np.bool_]  # (vertices,); False on the medial wall


@functools.cache
def fsaverage5() -> Surface:
    with np.load(SURFACE_FILE) as arrays:
        return Surface(**arrays)
