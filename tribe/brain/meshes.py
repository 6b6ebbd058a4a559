"""The meshes other than fsaverage5 that files can be on, and which of them a file uses."""

import functools
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tribe.brain.surface import DATA, HEMISPHERE_VERTICES
from tribe.brain.templates import check_mesh_name
from tribe.core.errors import TribeError

MESH_FILE = DATA / "meshes.npz"


@dataclass(frozen=True)
class Mesh:
    name: str  # as `--space` takes it
    n_vertices: int  # in one hemisphere
    template: str  # BIDS's `space` entity
    density: str  # BIDS's `den` entity


# A finer fsaverage begins with the vertices of the coarser ones.
FSAVERAGE5 = Mesh("fsaverage5", HEMISPHERE_VERTICES, "fsaverage", "10k")
FSAVERAGE6 = Mesh("fsaverage6", 40962, "fsaverage", "41k")
FSAVERAGE7 = Mesh("fsaverage7", 163842, "fsaverage", "164k")
FS_LR = Mesh("fsLR", 32492, "fsLR", "32k")
MESHES = {mesh.name: mesh for mesh in (FSAVERAGE5, FSAVERAGE6, FSAVERAGE7, FS_LR)}
MESH_SIZES = {mesh.n_vertices: mesh for mesh in MESHES.values()}


@dataclass(frozen=True)
class Sphere:
    """One hemisphere of a mesh, inflated to a sphere and registered to fs_LR."""

    points: NDArray[np.float32]  # (vertices, 3)
    triangles: NDArray[np.int32]  # (triangles, 3)
    areas: NDArray[np.float32]  # (vertices,), in square millimetres of the average midthickness surface
    cortex: NDArray[np.bool_]  # (vertices,); False on the medial wall


def mesh_of(n_vertices: int, file_name: str) -> Mesh:
    """Return the mesh of a hemisphere with this many vertices, unless the file's name shows another."""
    if not (mesh := MESH_SIZES.get(n_vertices)):
        raise TribeError(
            f"it has {n_vertices:,} vertices, but fsaverage5 has {HEMISPHERE_VERTICES:,}; "
            "resample it to fsaverage5, fsaverage6, fsaverage or fs_LR 32k"
        )
    check_mesh_name(file_name, mesh.template)
    return mesh


@functools.cache
def registered_sphere(mesh: Mesh, side: str) -> Sphere:
    """Return hemisphere L or R of fsaverage5 or fs_LR."""
    with np.load(MESH_FILE) as stored:
        prefix = f"{mesh.name}_{side}"
        return Sphere(
            stored[f"{prefix}_points"],
            stored[f"{prefix}_triangles"].astype(np.int32),
            stored[f"{prefix}_areas"].astype(np.float32),
            stored[f"{prefix}_cortex"],
        )


@functools.cache
def edge_ends() -> NDArray[np.intp]:
    """For each vertex that fsaverage6 and 7 add, return the two coarser vertices that it lies between."""
    with np.load(MESH_FILE) as stored:
        return np.asarray(stored["edge_ends"], np.intp)
