"""The sparse operator that paints a surface map into a volume."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from tribe.brain.surface import DATA, N_VERTICES

PROJECTION_FILE = DATA / "mni152_2mm.npz"
REACH_MM = 5.0  # how far from the surface a voxel may lie


@dataclass(frozen=True, eq=False)
class Grid:
    shape: tuple[int, int, int]
    affine: NDArray[np.float64]  # voxel indices -> MNI mm


# FSL's grid for MNI152NLin6Asym: x falls along the first axis.
MNI152_2MM = Grid((91, 109, 91), np.array([[-2.0, 0, 0, 90], [0, 2, 0, -126], [0, 0, 2, -72], [0, 0, 0, 1]]))


@dataclass(frozen=True, eq=False)
class Projection:
    grid: Grid
    voxels: NDArray[np.intp]  # the filled voxels, as indices into a volume with x varying fastest
    weights: Any  # sparse (filled voxels, vertices); each row sums to 1 over cortex

    def paint(self, values: NDArray[np.float32], volume: NDArray[np.float32]) -> None:
        """Write one surface map into the cortex of a flat volume, and leave its other voxels alone."""
        volume[self.voxels] = self.weights @ values

    def mask(self) -> NDArray[np.uint8]:
        mask = np.zeros(math.prod(self.grid.shape), np.uint8)
        mask[self.voxels] = 1
        return mask.reshape(self.grid.shape, order="F")

    def save(self, path: Path) -> None:
        weights = self.weights[np.argsort(self.voxels)]
        np.savez_compressed(
            path,
            mask=self.mask(),
            counts=np.diff(weights.indptr).astype(np.uint8),
            vertices=weights.indices.astype(np.uint16),
            weights=weights.data,
        )


@functools.cache
def standard_projection() -> Projection:
    """The operator for MNI152 at 2 mm. It is shipped, because building it takes seconds."""
    with np.load(PROJECTION_FILE) as stored:
        starts = np.concatenate([[0], stored["counts"]]).cumsum(dtype=np.int32)
        weights = csr_array(
            (stored["weights"], stored["vertices"].astype(np.int32), starts),
            shape=(len(starts) - 1, N_VERTICES),
        )
        voxels = np.flatnonzero(stored["mask"].ravel(order="F"))
    # Rows of one length together make the product's inner loop predictable, and so faster.
    order = np.argsort(np.diff(starts), kind="stable")
    return Projection(MNI152_2MM, voxels[order], weights[order])
