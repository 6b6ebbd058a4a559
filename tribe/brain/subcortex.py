"""The voxels that the subcortical model predicts.

They come from the Harvard-Oxford atlas, which tribe may not redistribute, so the user's copy is read.
"""

import hashlib
import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from nibabel.affines import apply_affine
from nibabel.funcs import as_closest_canonical
from numpy.typing import NDArray
from scipy.sparse import csr_array, identity

from tribe.brain import images
from tribe.brain.atlas import BACKGROUND, Atlas
from tribe.brain.volume import MNI152_2MM, Grid, Projection
from tribe.core.errors import TribeError
from tribe.core.files import as_path
from tribe.core.progress import ProgressCallback
from tribe.core.spaces import N_VOXELS

ATLAS_NAME = "sub-maxprob-thr50-2mm"
FILE_NAME = f"HarvardOxford-{ATLAS_NAME}.nii.gz"
NILEARN_HOME = "~/nilearn_data"
MASK_SHA256 = "a27b2f99a965fe483ae0db3f95c7440190ea305b9336ef750e2a611839c002bf"

_NOT_PREDICTED = (0, 1, 2, 8, 12, 13)  # background, white matter, cortex, brain stem
_NUCLEI = ("thalamus", "caudate", "putamen", "pallidum", "hippocampus", "amygdala", "accumbens")
# The region for each value in the atlas. The lateral ventricles (3 and 14) are predicted, but have no region.
REGIONS = {
    value: f"{side}_{name}"
    for side, values in (("L", (4, 5, 6, 7, 9, 10, 11)), ("R", range(15, 22)))
    for value, name in zip(values, _NUCLEI, strict=True)
}


@dataclass(frozen=True, eq=False)
class Subcortex:
    """The positions and regions of the predicted subcortical voxels."""

    grid: Grid  # in RAS orientation
    voxels: NDArray[np.intp]  # (8808, 3): the position in `grid` of each predicted voxel
    atlas: Atlas

    @property
    def coordinates(self) -> NDArray[np.float64]:
        """The centre of each voxel, in MNI millimetres."""
        return np.asarray(apply_affine(self.grid.affine, self.voxels))

    def projection(self, grid: Grid, report: ProgressCallback) -> Projection:
        """Give each voxel of `grid` the value of the predicted voxel that contains its centre."""
        predicted = np.full(self.grid.shape, -1, np.int32)  # each voxel's index in a time point, or -1
        predicted[tuple(self.voxels.T)] = np.arange(N_VOXELS)

        def predicted_at(points: NDArray[np.float64]) -> NDArray[np.int32]:
            nearest = np.floor(apply_affine(np.linalg.inv(self.grid.affine), points) + 0.5 + 1e-6)
            indices = nearest.clip(0, np.array(self.grid.shape) - 1).astype(np.intp)
            return np.asarray(predicted[tuple(indices.T)])

        sources = grid.map_centres(predicted_at, report)
        filled = np.flatnonzero(sources >= 0)
        return Projection(grid, filled, csr_array(identity(N_VOXELS, np.float32))[sources[filled]])


def read_subcortex(path: Path) -> Subcortex:
    """Read the Harvard-Oxford atlas, and check that it is the version that the model was trained with.

    The model lists the voxels in C order of the image in RAS orientation. The file's own orientation would
    swap left and right.
    """
    with images.open_image(path, "a NIfTI volume") as image:
        if images.grid_of(image).shape != MNI152_2MM.shape or len(image.shape) != 3:
            raise TribeError(f"it has shape {image.shape}, not {MNI152_2MM.shape}; give {FILE_NAME}")
        ras_image = as_closest_canonical(image)
        values = np.asarray(ras_image.dataobj)
        mask = ~np.isin(values, _NOT_PREDICTED)
        if mask.sum() != N_VOXELS:
            raise TribeError(
                f"it gives {mask.sum():,} subcortical voxels, not {N_VOXELS:,}; give {FILE_NAME}"
            )
    if hashlib.sha256(mask.astype(np.uint8).tobytes()).hexdigest() != MASK_SHA256:
        raise TribeError(
            f"{path}: its voxels are not those that the model predicts; give {FILE_NAME} unchanged"
        )
    labels = np.full(N_VOXELS, BACKGROUND, np.intp)
    for index, value in enumerate(REGIONS):
        labels[values[mask] == value] = index
    atlas = Atlas.from_labels("harvardoxford", list(REGIONS.values()), labels, list(REGIONS))
    if len(atlas.regions) < len(REGIONS):
        raise TribeError(
            f"{path}: it does not label the structures; give {FILE_NAME} itself, not a mask of it"
        )
    return Subcortex(Grid(MNI152_2MM.shape, ras_image.affine), np.argwhere(mask), atlas)


def installed_mask() -> Path | None:
    """Return the path of FSL's or nilearn's copy of the atlas, or None if neither is installed."""
    variables = ("NILEARN_SHARED_DATA", "NILEARN_DATA")
    stores = [folder for name in variables for folder in os.environ.get(name, "").split(os.pathsep) if folder]
    roots = [os.environ.get("FSLDIR"), *(f"{store}/fsl" for store in [*stores, NILEARN_HOME])]
    paths = (as_path(root) / "data/atlases/HarvardOxford" / FILE_NAME for root in roots if root)
    return next(filter(os.path.isfile, paths), None)


def download_mask() -> Path:
    """Have nilearn download the atlas, and return its path."""
    try:
        from nilearn.datasets import fetch_atlas_harvard_oxford
    except ImportError as error:
        raise TribeError(f"downloading {FILE_NAME} needs nilearn; run `pip install nilearn`") from error
    try:
        return Path(fetch_atlas_harvard_oxford(ATLAS_NAME, verbose=0).filename)
    except (OSError, ValueError) as error:
        raise TribeError(
            f"nilearn could not download {FILE_NAME}; name it with --subcortical-mask"
        ) from error
