"""Read an atlas from a NIfTI volume in MNI space. Each vertex takes the label at its position."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from nibabel.affines import apply_affine
from numpy.typing import NDArray

from tribe.brain import images
from tribe.brain.atlas import Atlas
from tribe.brain.atlas_files import label_lists, labels
from tribe.brain.surface import HEMISPHERES, fsaverage5
from tribe.brain.volume import Grid
from tribe.core.errors import TribeError, prefix_errors, warn

_MIDLINE_MM, _SPILL_SHARE = 8.0, 0.1
_REACH_MM = 3.0  # the radius within which the training data were sampled around each vertex
_PARCELLATION_SHARE = 0.5  # an atlas that labels more of the cortex than this is meant to cover it
# In an atlas of 1,000 parcels, half of all neighbouring vertices share their label.
_MIN_SHARE_OF_EQUAL_NEIGHBOURS, _MIN_NEIGHBOURS = 0.25, 200


def read_volume(path: Path, label_list: Path | None) -> Atlas:
    with images.open_image(path, "a NIfTI volume") as image:
        grid = images.grid_of(image)
        if (n_volumes := math.prod(image.shape[3:])) != 1:
            raise TribeError(
                f"it has {n_volumes:,} volumes, as a probabilistic atlas does; {labels.WINNER_TAKES_ALL}"
            )
        volume = np.asanyarray(image.dataobj).reshape(grid.shape)
        numbers = _numbers_in(volume)
        values = _without_spill(_sample(volume, grid))
        values = _with_gaps_filled(values, volume, grid)
    names = label_lists.read_label_list(label_list, numbers) if label_list else {}
    with prefix_errors(path):
        left, right = (
            labels.hemisphere_atlas(values[part], names, side) for side, part in HEMISPHERES.items()
        )
    atlas = left.followed_by(right)
    if not atlas.regions:
        raise TribeError(
            f"{path}: none of its regions reaches a vertex of the cortex; give a cortical atlas in MNI space"
        )
    unreached = labels.unreached(atlas, numbers, names)
    if unreached:
        listed = ", ".join(names.get(region.numbers[0], region.name[2:]) for region in unreached[:5])
        warn(
            f"{path}: {len(unreached):,} of its {len(numbers):,} labels reach no vertex of the cortex, and "
            f"are left out: {listed}{'...' if len(unreached) > 5 else ''}"
        )
    return replace(atlas, unreached=unreached, files=(path, label_list) if label_list else (path,))


def _numbers_in(volume: NDArray[np.generic]) -> list[int]:
    """Return the label numbers that a volume holds, without the background's 0."""
    numbers = np.unique(labels.as_label_numbers(np.unique(volume)))
    if numbers[0] < -1:  # some atlases mark their background with -1
        raise TribeError(f"it holds negative values, as a statistical map does; {labels.WINNER_TAKES_ALL}")
    numbers = numbers[numbers > 0]
    if len(numbers) > labels.MAX_LABELS:
        raise TribeError(
            f"it has {len(numbers):,} labels, beyond the limit of {labels.MAX_LABELS:,}; give an atlas"
        )
    return list(numbers.tolist())


def _sample(volume: NDArray[np.generic], grid: Grid) -> NDArray[np.int64]:
    """Return each vertex's label. It is 0 on the medial wall and outside the grid."""
    surface = fsaverage5()
    positions = apply_affine(np.linalg.inv(grid.affine), surface.coordinates)
    voxels = np.rint(positions).clip(0, np.array(grid.shape) - 1).astype(np.intp)
    values = labels.as_label_numbers(volume[tuple(voxels.T)]).clip(0)
    values[~(surface.cortex & grid.contains(surface.coordinates))] = 0
    _check_parcels(values, voxels)
    return values


def _without_spill(values: NDArray[np.int64]) -> NDArray[np.int64]:
    """Clear the few vertices by which a label of one hemisphere reaches across the midline."""
    _, label_of = np.unique(values, return_inverse=True)
    sizes, is_lateral = np.bincount(label_of), np.abs(fsaverage5().coordinates[:, 0]) > _MIDLINE_MM
    for part in HEMISPHERES.values():
        n_here = np.bincount(label_of[part], minlength=len(sizes))
        n_lateral = np.bincount(label_of[part], is_lateral[part], len(sizes))
        is_spill = (n_here < _SPILL_SHARE * sizes) & (n_lateral == 0)
        values[part][is_spill[label_of[part]]] = 0
    return values


def _with_gaps_filled(values: NDArray[np.int64], volume: NDArray[Any], grid: Grid) -> NDArray[np.int64]:
    """Give unlabelled vertices the label of the nearest voxel within reach.

    A thin ribbon of grey matter misses many vertices by a voxel. A few small regions are not made to grow.
    """
    from scipy.spatial import KDTree

    surface, filled = fsaverage5(), values.copy()
    if not values.any():
        return values
    voxels = np.argwhere(volume > 0)
    numbers = labels.as_label_numbers(volume[tuple(voxels.T)])
    for part in HEMISPHERES.values():
        # Labels that this hemisphere lacks, such as the putamen or the other side's, must not enter it.
        is_usable = np.isin(numbers, values[part]) & (numbers > 0)
        tree = KDTree(apply_affine(grid.affine, voxels[is_usable]), balanced_tree=False)
        gaps = np.flatnonzero((values[part] == 0) & surface.cortex[part])
        distances, nearest = tree.query(surface.coordinates[part][gaps], distance_upper_bound=_REACH_MM)
        is_reached = np.isfinite(distances)
        filled[part][gaps[is_reached]] = numbers[is_usable][nearest[is_reached]]
    return filled if (filled[surface.cortex] > 0).mean() > _PARCELLATION_SHARE else values


def _check_parcels(values: NDArray[np.int64], voxels: NDArray[np.intp]) -> None:
    """Raise for whole numbers that are not labels, such as probabilities in per cent or a T1 image."""
    first, second = fsaverage5().triangles[:, :2].T
    is_compared = (values[first] > 0) & (values[second] > 0) & (voxels[first] != voxels[second]).any(axis=1)
    is_equal = (values[first] == values[second])[is_compared]
    if len(is_equal) >= _MIN_NEIGHBOURS and is_equal.mean() < _MIN_SHARE_OF_EQUAL_NEIGHBOURS:
        raise TribeError(
            "its values change from each vertex to the next, as in a probabilistic map or an anatomical "
            f"image; {labels.WINNER_TAKES_ALL}"
        )
