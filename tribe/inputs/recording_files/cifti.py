"""Read a CIFTI dense time series on fsaverage or fs_LR, a few columns at a time."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from nibabel.affines import apply_affine
from nibabel.cifti2.cifti2_axes import BrainModelAxis, SeriesAxis
from numpy.typing import NDArray

from tribe.brain import images
from tribe.brain.anatomy import Anatomy
from tribe.brain.meshes import FS_LR, Mesh, mesh_of
from tribe.brain.resampling import average_from_fs_lr
from tribe.brain.subcortex import Subcortex
from tribe.brain.surface import HEMISPHERE_VERTICES, HEMISPHERES
from tribe.core.arrays import Array
from tribe.core.errors import TribeError
from tribe.core.files import DAMAGED
from tribe.core.progress import ProgressCallback
from tribe.inputs.recording_files.stored import EXPECTED, RecordingHeader, StoredRecording

_COLUMNS_AT_ONCE = 512
_STRUCTURES = {"L": "CIFTI_STRUCTURE_CORTEX_LEFT", "R": "CIFTI_STRUCTURE_CORTEX_RIGHT"}


def open_cifti(image: Any, anatomy: Anatomy, path: Path) -> StoredRecording:
    """Vertices and voxels that the file omits are read as 0."""
    times, brain_axis = image.header.get_axis(0), image.header.get_axis(1)
    if not isinstance(times, SeriesAxis) or not isinstance(brain_axis, BrainModelAxis):
        raise TribeError("it holds no dense time series; give the .dtseries.nii")
    images.check_volume_count(n_volumes := image.shape[0])
    if image.shape[1:] != (len(brain_axis),):
        raise TribeError(DAMAGED)
    sides = {side: _vertex_columns(brain_axis, side, path) for side in HEMISPHERES if anatomy.has_cortex}
    voxels = _voxel_columns(brain_axis, anatomy.subcortex) if anatomy.subcortex else np.empty(0, np.intp)

    def read(report: ProgressCallback) -> Array:
        n_vertices = len(sides) * HEMISPHERE_VERTICES
        values = np.zeros((n_volumes, n_vertices + len(voxels)), np.float32)
        with images.open_image(path, EXPECTED) as stored:
            for side, (mesh, columns) in sides.items():
                pieces, out = _read_pieces(stored, columns, report), values[:, HEMISPHERES[side]]
                if mesh is FS_LR:
                    average_from_fs_lr(pieces, side, out)
                else:
                    _copy(pieces, out)
            _copy(_read_pieces(stored, voxels, report), values[:, n_vertices:])
        return values

    header = RecordingHeader("cifti", n_volumes, float(times.step), float(times.start), (path,))
    return StoredRecording(header, read)


def _read_pieces(
    image: Any, columns: NDArray[np.intp], report: ProgressCallback
) -> Iterator[tuple[NDArray[np.intp], Array]]:
    """Yield indices into `columns` with those columns' values, in the order of the file."""
    blocks = columns // _COLUMNS_AT_ONCE
    for block in np.unique(blocks[columns >= 0]).tolist():
        indices, first = np.flatnonzero(blocks == block), block * _COLUMNS_AT_ONCE
        stored = np.asarray(image.dataobj[:, first : first + _COLUMNS_AT_ONCE], np.float32)
        yield indices, stored[:, columns[indices] - first]
        report(first, image.shape[1])


def _copy(pieces: Iterator[tuple[NDArray[np.intp], Array]], out: Array) -> None:
    for indices, values in pieces:
        out[:, indices] = values


def _vertex_columns(brain_axis: Any, side: str, path: Path) -> tuple[Mesh, NDArray[np.intp]]:
    """Return a hemisphere's mesh, and the file's column for each vertex that is needed, or -1."""
    mesh = mesh_of(brain_axis.nvertices.get(_STRUCTURES[side], 0), path.name)
    columns = np.full(mesh.n_vertices if mesh is FS_LR else HEMISPHERE_VERTICES, -1, np.intp)
    used = np.flatnonzero((brain_axis.name == _STRUCTURES[side]) & (brain_axis.vertex < len(columns)))
    columns[brain_axis.vertex[used]] = used
    return mesh, columns


def _voxel_columns(brain_axis: Any, subcortex: Subcortex) -> NDArray[np.intp]:
    """Return the column of the file's voxel at the centre of each subcortical voxel, or -1."""
    if not brain_axis.volume_mask.any():
        raise TribeError("it has the cortex alone, and the prediction has the subcortex; give a NIfTI")
    index_of = {tuple(brain_axis.voxel[index]): index for index in np.flatnonzero(brain_axis.volume_mask)}
    voxels = np.rint(apply_affine(np.linalg.inv(brain_axis.affine), subcortex.coordinates)).astype(int)
    return np.array([index_of.get(tuple(voxel), -1) for voxel in voxels], np.intp)
