"""Read an atlas from `.label.gii` files or a `.dlabel.nii`."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from nibabel.cifti2.cifti2 import Cifti2Image
from nibabel.cifti2.cifti2_axes import BrainModelAxis, LabelAxis
from nibabel.gifti.gifti import GiftiImage
from numpy.typing import NDArray

from tribe.brain.atlas import Atlas
from tribe.brain.atlas_files import labels
from tribe.brain.images import open_image
from tribe.brain.meshes import mesh_of
from tribe.brain.resampling import labels_on_fsaverage5
from tribe.brain.surface import HEMISPHERE_VERTICES
from tribe.core.errors import TribeError

_SIDES = {"L": "Left", "R": "Right"}
_ABSENT = -(2**40)  # the label of a vertex that a CIFTI leaves out; no file can name it


def read_gifti_hemisphere(path: Path, side: str) -> Atlas:
    with open_image(path, "a GIFTI label file") as image:
        if not isinstance(image, GiftiImage) or not image.darrays:
            raise TribeError("it holds no labels; give a .label.gii")
        values = np.squeeze(image.darrays[0].data)
        _check_single_map(len(image.darrays) * (values.size // len(values) if values.ndim > 1 else 1))
        metadata = {**image.darrays[0].meta, **image.meta}
        structure = metadata.get("AnatomicalStructurePrimary")
        if structure == f"Cortex{_SIDES['R' if side == 'L' else 'L']}":
            raise TribeError(
                f"it was given as the {_SIDES[side].lower()} hemisphere, and its header says {structure}; "
                "swap the two files, or correct the header"
            )
        names = {label.key: getattr(label, "label", "") or "" for label in image.labeltable.labels}
        atlas = _hemisphere_on_fsaverage5(labels.as_label_numbers(values.ravel()), names, side, path)
        if not atlas.regions:
            raise TribeError(labels.NO_REGION)
        return atlas


def read_cifti(path: Path) -> Atlas:
    """Read the cortex of a dense label file. Its subcortical voxels are left out."""
    with open_image(path, "a CIFTI label file") as image:
        axes = [image.header.get_axis(axis) for axis in (0, 1)] if isinstance(image, Cifti2Image) else []
        if [type(axis) for axis in axes] != [LabelAxis, BrainModelAxis]:
            raise TribeError("it holds no dense labels; give a .dlabel.nii as Workbench writes it")
        maps, brain = axes
        _check_single_map(len(maps))
        stored = labels.as_label_numbers(np.asarray(image.dataobj)[0])
        names = {int(number): name or "" for number, (name, _) in maps.label[0].items()}
        left, right = (_cifti_hemisphere(stored, brain, names, side, path) for side in _SIDES)
        if not (left.regions or right.regions):
            raise TribeError(labels.NO_REGION)
        both = left.followed_by(right)
        subcortical = labels.unreached(both, np.unique(stored).tolist(), names)
        return replace(both, unreached=both.unreached + subcortical)


def _cifti_hemisphere(
    stored: NDArray[np.int64], brain: Any, names: Mapping[int, str], side: str, path: Path
) -> Atlas:
    structure = f"CIFTI_STRUCTURE_CORTEX_{_SIDES[side].upper()}"
    if structure not in brain.nvertices:
        return Atlas("", (), HEMISPHERE_VERTICES)
    n_vertices, is_here = brain.nvertices[structure], brain.name == structure
    if not brain.vertex[is_here].max() < n_vertices <= 10**7:
        raise TribeError("its vertex numbers do not fit its mesh; copy the file again")
    values = np.full(n_vertices, _ABSENT, np.int64)
    values[brain.vertex[is_here]] = stored[is_here]
    return _hemisphere_on_fsaverage5(values, names, side, path)


def _hemisphere_on_fsaverage5(
    values: NDArray[np.int64], names: Mapping[int, str], side: str, path: Path
) -> Atlas:
    """Bring a hemisphere's labels from the file's mesh to fsaverage5."""
    mesh = mesh_of(len(values), path.name)
    atlas = labels.hemisphere_atlas(labels_on_fsaverage5(values, mesh, side), names, side)
    return replace(atlas, unreached=labels.unreached(atlas, np.unique(values).tolist(), names, side))


def _check_single_map(count: int) -> None:
    if count != 1:
        raise TribeError(f"it holds {count} maps, and an atlas is one; save the labels that you mean alone")
