"""Read a user's atlas from a pair of FreeSurfer `.annot` files."""

import struct
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
from nibabel.freesurfer.io import read_annot

from tribe.brain.atlas import BACKGROUND, Atlas, Region
from tribe.brain.atlas_files.labels import MAX_LABELS, NO_REGION, NOT_A_REGION, clean
from tribe.brain.meshes import mesh_of
from tribe.brain.resampling import labels_on_fsaverage5
from tribe.brain.surface import HEMISPHERE_VERTICES
from tribe.core.errors import TribeError
from tribe.core.files import open_input

_NOT_ANNOT = "this is not a FreeSurfer .annot file, or it is cut off; copy it again"


def read_hemisphere(path: Path, side: str) -> Atlas:
    with open_input(path) as file:
        n_vertices = int.from_bytes(file.read(4), "big")
        if not 0 < 8 * n_vertices < path.stat().st_size:
            raise TribeError(_NOT_ANNOT)
        mesh = mesh_of(n_vertices, "")
        file.seek(8 + 8 * n_vertices)  # the colour table's length, or its negative version and then that
        if (n_labels := max(struct.unpack(">ii", file.read(8).ljust(8, b"\0")))) > MAX_LABELS:
            raise TribeError(
                f"its colour table has {n_labels:,} rows, beyond the limit of {MAX_LABELS:,}; number the "
                "labels from 0, and save it again"
            )
        try:
            with warnings.catch_warnings(action="ignore"):
                vertex_colours, colour_table, names = read_annot(path, orig_ids=True)
        except Exception as error:  # nibabel sometimes raises a plain Exception
            raise TribeError(_NOT_ANNOT) from error
        colours = colour_table[:, 4]
        numbers = list(range(len(colours)))
        if len(colours) != len(names):  # the colour table has unused rows, which have no name
            numbers, colours = np.flatnonzero(colours).tolist(), colours[colours != 0]
            names = names[len(names) - len(colours) :]
        labels = np.full(HEMISPHERE_VERTICES, BACKGROUND, np.intp)
        coarse_colours = labels_on_fsaverage5(vertex_colours, mesh, side)
        # In reverse, so that the first of two regions with the same colour wins.
        for index, colour in reversed(list(enumerate(colours[: len(names)]))):
            labels[coarse_colours == colour] = index
        regions = [_region_name(bytes(text).decode(errors="replace"), side) for text in names]
        atlas = Atlas.from_labels("", regions, labels, numbers)
        if not atlas.regions:
            raise TribeError(NO_REGION)
        is_lost = np.isin(colours, vertex_colours) & ~np.isin(colours, coarse_colours)
        lost = zip(regions, numbers, is_lost, strict=False)
        unreached = (Region(name, np.empty(0, np.intp), (n,)) for name, n, flag in lost if name and flag)
        return replace(atlas, unreached=tuple(unreached))


def _region_name(label: str, side: str) -> str | None:
    """Turn a file's label into a name such as L_V1. Return None for the medial wall and the like."""
    label = clean(label)
    if label.startswith("R_" if side == "L" else "L_") and label.endswith("_ROI"):
        return None  # HCP's files list the other side's areas too
    label = label.removeprefix(f"{side}_").removesuffix("_ROI")
    return None if NOT_A_REGION.search(label) else f"{side}_{label}"
