"""Move one hemisphere's values between fsaverage5 and the finer meshes.

Going up interpolates within triangles, as Workbench's BARYCENTRIC does. Going down from fs_LR averages by
area, as its ADAP_BARY_AREA does.
"""

import functools
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from tribe.brain.meshes import FS_LR, FSAVERAGE5, Mesh, Sphere, edge_ends, registered_sphere
from tribe.brain.surface import HEMISPHERE_VERTICES, HEMISPHERES, fsaverage5
from tribe.core.arrays import Array

_CANDIDATE_TRIANGLES = (2, 32)  # few are enough for most points, and the rest get a wider search


def average_from_fs_lr(pieces: Iterable[tuple[NDArray[np.intp], Array]], side: str, out: Array) -> None:
    """Fill `out`, of (volumes, fsaverage5's vertices), from pieces of a recording on fs_LR.

    A piece is some vertex numbers and their (volumes, vertices) values. The medial wall is left out, and so
    are vertices that are constant or ever NaN. A vertex of `out` with nothing to average is 0.
    """
    all_weights, cortex = _averaging_weights(side), registered_sphere(FS_LR, side).cortex
    totals = np.zeros(HEMISPHERE_VERTICES)
    out[:] = 0
    for vertices, values in pieces:
        is_measured = cortex[vertices] & np.isfinite(values).all(axis=0)
        if len(values) > 1:
            is_measured &= (values != values[0]).any(axis=0)
        weights = all_weights[:, vertices[is_measured]].tocsr()
        targets = np.flatnonzero(np.diff(weights.indptr))
        out[:, targets] += (weights[targets] @ values[:, is_measured].T).T
        totals += weights.sum(axis=1)
    out /= np.where(totals > 0, totals, 1)


def labels_on_fsaverage5(labels: NDArray[Any], mesh: Mesh, side: str) -> NDArray[Any]:
    """Give each vertex of fsaverage5 the label of the nearest vertex of `mesh`."""
    return labels[_nearest_on_fs_lr(side)] if mesh is FS_LR else labels[:HEMISPHERE_VERTICES]


def interpolate(
    values: Array,
    mesh: Mesh,
    side: str,
    vertices: NDArray[np.intp] | None = None,
    *,
    zero_is_missing: bool = False,
) -> Array:
    """Bring (time points, fsaverage5's vertices) to a finer mesh, or to some of its `vertices`.

    The medial wall and missing values are left out. A vertex with nothing else around it is 0, and so is
    fs_LR's own wall.
    """
    weights = _interpolating_weights(mesh, side)
    if vertices is not None:
        weights = weights[vertices]
        needed = np.unique(weights.indices)
        weights, values = weights[:, needed], values[:, needed]
    is_present = np.isfinite(values) & ((values != 0) | (not zero_is_missing))
    sums = weights @ np.where(is_present, values, np.float32(0)).T
    if not is_present.all():
        totals = weights @ is_present.T.astype(np.float32)
        sums /= np.where(totals > 0, totals, 1)
    return np.asarray(sums.T, np.float32)


def cortex_of(mesh: Mesh, side: str) -> NDArray[np.bool_]:
    """Return a mask of the hemisphere's vertices that is False on the medial wall."""
    if mesh is FS_LR:
        return registered_sphere(FS_LR, side).cortex
    return np.asarray(np.diff(_interpolating_weights(mesh, side).indptr) > 0)


@functools.cache
def _interpolating_weights(mesh: Mesh, side: str) -> Any:
    """Return (the mesh's vertices, fsaverage5's) weights. Each row sums to 1, or is empty."""
    if mesh is FS_LR:
        weights = _scale_rows(_barycentric(FSAVERAGE5, FS_LR, side), registered_sphere(FS_LR, side).cortex)
    else:
        weights = sparse.eye_array(HEMISPHERE_VERTICES, format="csr")
        while (size := weights.shape[0]) < mesh.n_vertices:
            # Each level halves every edge, and a closed mesh has three edges for each vertex, less six.
            first, second = edge_ends()[size - HEMISPHERE_VERTICES :][: 3 * size - 6].T
            weights = sparse.vstack([weights, (weights[first] + weights[second]) / 2], format="csr")
    weights = _scale_rows(weights.T, fsaverage5().cortex[HEMISPHERES[side]]).T.tocsr()
    totals = weights.sum(axis=1)
    return _scale_rows(weights, 1 / np.where(totals > 0, totals, 1)).astype(np.float32)


@functools.cache
def _averaging_weights(side: str) -> Any:
    """Return (fsaverage5's vertices, fs_LR's) weights, which share out each fs_LR vertex's area."""
    gathered, scattered = _barycentric(FS_LR, FSAVERAGE5, side), _barycentric(FSAVERAGE5, FS_LR, side).T
    # Where fs_LR is locally no finer than fsaverage5, there is nothing to average, and it is interpolated.
    is_finer = ((scattered != 0) > (gathered != 0)).sum(axis=1) > 0
    weights = _scale_rows(scattered, is_finer) + _scale_rows(gathered, ~is_finer)
    weights = _scale_rows(weights, registered_sphere(FSAVERAGE5, side).areas)
    return _scale_rows(weights.T, registered_sphere(FS_LR, side).areas / weights.sum(axis=0)).T.tocsc()


@functools.cache
def _nearest_on_fs_lr(side: str) -> NDArray[np.intp]:
    from scipy.spatial import KDTree

    tree = KDTree(registered_sphere(FS_LR, side).points)
    return np.asarray(tree.query(registered_sphere(FSAVERAGE5, side).points)[1], np.intp)


@functools.cache
def _barycentric(source: Mesh, target: Mesh, side: str) -> Any:
    """Return (target, source) weights: each target vertex's position in the source's triangle around it."""
    sphere = registered_sphere(source, side)
    triangles, weights = _locate(registered_sphere(target, side).points, sphere)
    starts = np.arange(0, weights.size + 1, 3)
    shape = target.n_vertices, source.n_vertices
    return sparse.csr_array((weights.ravel(), sphere.triangles[triangles].ravel(), starts), shape)


def _locate(points: NDArray[np.float32], sphere: Sphere) -> tuple[NDArray[np.intp], NDArray[np.float64]]:
    """Return the triangle in which each point lies, seen from the centre, and the weights of its corners."""
    from scipy.spatial import KDTree

    corners = sphere.points[sphere.triangles].astype(np.float64)
    tree, to_weights = KDTree(corners.mean(axis=1)), np.linalg.inv(corners)
    triangles, weights = np.zeros(len(points), np.intp), np.full((len(points), 3), -1.0)
    for count in _CANDIDATE_TRIANGLES:
        outside = np.flatnonzero(weights.min(axis=1) < 0)
        candidates = tree.query(points[outside], count)[1]
        found = np.einsum("pi,pcij->pcj", points[outside], to_weights[candidates])
        best = np.arange(len(outside)), found.min(axis=2).argmax(axis=1)
        triangles[outside], weights[outside] = candidates[best], found[best]
    weights = weights.clip(0)
    return triangles, weights / weights.sum(axis=1, keepdims=True)


def _scale_rows(matrix: Any, factors: NDArray[Any]) -> Any:
    scaled = sparse.csr_array(sparse.diags_array(factors.astype(np.float64)) @ matrix)
    scaled.eliminate_zeros()
    return scaled
