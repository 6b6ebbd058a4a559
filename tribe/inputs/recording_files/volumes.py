"""Sample a 4D NIfTI in MNI space around each vertex."""

import itertools
from pathlib import Path
from typing import Any

import numpy as np
from nibabel.affines import apply_affine
from numpy.typing import NDArray
from scipy.sparse import csr_array

from tribe.brain import images
from tribe.brain.anatomy import Anatomy
from tribe.brain.volume import Grid
from tribe.core.arrays import Array
from tribe.core.errors import TribeError
from tribe.core.progress import ProgressCallback
from tribe.inputs.recording_files.stored import EXPECTED, RecordingHeader, StoredRecording

BALL_MM = 3.0  # in training, each vertex was sampled from a volume with a ball of this radius
_SECONDS_PER_UNIT = {"msec": 1e-3, "usec": 1e-6}


def open_volume(image: Any, anatomy: Anatomy, path: Path | None) -> StoredRecording:
    """Take the header from `image`, which a caller may have edited, and the voxels from `path` if given."""
    grid = images.grid_of(image)
    if len(image.shape) != 4:
        raise TribeError(f"it has shape {image.shape}; a recording has four axes, the last being time")
    images.check_volume_count(n_volumes := image.shape[3])
    if not grid.contains(anatomy.coordinates).any():
        raise TribeError("its grid holds none of the brain; give an image in MNI space, in mm")
    unit = image.header.get_xyzt_units()[1]
    unit_seconds = _SECONDS_PER_UNIT.get(unit, 1.0)
    tr = round(unit_seconds * float(image.header.get_zooms()[3]), 6)
    is_placeholder = tr == 1 and unit == "unknown"  # nibabel's default
    start = round(unit_seconds * float(image.header["toffset"]), 6)

    def read(report: ProgressCallback) -> Array:
        if path is None:
            return _sample(image.dataobj, grid, anatomy, report)
        with images.open_image(path, EXPECTED) as stored:
            return _sample(stored.dataobj, grid, anatomy, report)

    paths = (path,) if path else ()
    return StoredRecording(
        RecordingHeader("volume", n_volumes, None if is_placeholder else tr, start, paths), read
    )


def _sample(stored: Any, grid: Grid, anatomy: Anatomy, report: ProgressCallback) -> Array:
    """Read one volume at a time."""
    voxels, weights = _ball_weights(anatomy.coordinates, grid)
    values = np.empty((stored.shape[3], weights.shape[0]), np.float32)
    for index, time_point in enumerate(values):
        voxel_values = np.asarray(stored[..., index], np.float32).ravel(order="F")[voxels]
        if index == 0:
            masked = ~np.isfinite(voxel_values)  # some programs put NaN outside the brain
        time_point[:] = weights @ np.where(masked, 0, voxel_values)
        report(index + 1, len(values))
    return values


def _ball_weights(centres: NDArray[np.float64], grid: Grid) -> tuple[NDArray[np.intp], Any]:
    """Return the voxels near any centre, and (centres, voxels) weights that average a ball around each."""
    steps = np.array(list(itertools.product(np.linspace(-BALL_MM, BALL_MM, 7), repeat=3)))
    offsets = steps[np.linalg.norm(steps, axis=1) <= BALL_MM]
    points = np.rint(apply_affine(np.linalg.inv(grid.affine), centres[:, None] + offsets)).astype(np.intp)
    inside = ((points >= 0) & (points < grid.shape)).all(axis=-1)
    voxels, voxel_indices = np.unique(
        np.ravel_multi_index(points[inside].T, grid.shape, order="F"), return_inverse=True
    )
    weights = np.full(len(voxel_indices), 1 / len(offsets), np.float64)
    return voxels, csr_array(
        (weights, (np.nonzero(inside)[0], voxel_indices)), shape=(len(centres), len(voxels))
    )
