"""Read a pair of GIFTI time series on fsaverage or fs_LR, one hemisphere at a time."""

import warnings
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from nibabel.gifti import parse_gifti_fast
from nibabel.nifti1 import intent_codes
from nibabel.openers import ImageOpener
from numpy.typing import NDArray

from tribe.brain.images import check_volume_count
from tribe.brain.meshes import FS_LR, MESH_SIZES, Mesh, mesh_of
from tribe.brain.resampling import average_from_fs_lr
from tribe.brain.surface import HEMISPHERE_VERTICES, HEMISPHERES
from tribe.core.arrays import Array
from tribe.core.errors import TribeError, prefix_errors
from tribe.core.files import DAMAGED, open_input
from tribe.core.metadata import parse_json
from tribe.core.progress import ProgressCallback
from tribe.core.spaces import N_VERTICES
from tribe.inputs.recording_files.stored import RecordingHeader, StoredRecording

_Parser: Any = parse_gifti_fast.GiftiImageParser  # it has no type annotations
_VERTICES_AT_ONCE = 2048
_NO_SERIES = {intent_codes.code[name] for name in ("pointset", "triangle")}
_NOT_ONE_RUN = "its arrays are not one for each volume; give the .func.gii of one run"


def open_gifti(left: Path, right: Path) -> StoredRecording:
    (header, left_mesh), (other, right_mesh) = (
        _read_header(left, "CortexRight"),
        _read_header(right, "CortexLeft"),
    )
    if other.n_volumes != header.n_volumes:
        raise TribeError(
            f"{right}: it has {other.n_volumes} volumes and {left} {header.n_volumes}; give one run"
        )

    def read(report: ProgressCallback) -> Array:
        values = np.empty((header.n_volumes, N_VERTICES), np.float32)
        for index, (side, path, mesh) in enumerate((("L", left, left_mesh), ("R", right, right_mesh))):
            _read_hemisphere(path, mesh, side, values[:, HEMISPHERES[side]])
            report(index + 1, 2)
        return values

    return StoredRecording(replace(header, tr=other.tr or header.tr, paths=(left, right)), read)


def _read_header(path: Path, wrong_side: str) -> tuple[RecordingHeader, Mesh]:
    parser = _HeaderParser(buffer_size=2**16)
    image = _parse(path, parser)
    with prefix_errors(path):
        if not image.darrays or image.darrays[0].intent in _NO_SERIES:
            raise TribeError("it holds no time series; give the .func.gii")
        if image.meta.get("AnatomicalStructurePrimary") == wrong_side:
            raise TribeError(
                f"its header says {wrong_side}, but it was given as the other side; swap the two names"
            )
        n_volumes, n_vertices = _shape(image.darrays[0].dims, parser.expected_numDA or 1)
        check_volume_count(n_volumes)
        mesh = mesh_of(n_vertices, path.name)
    tr, start = None, 0.0
    with suppress(KeyError, ValueError):
        step = float(image.darrays[0].meta.get("TimeStep") or image.meta["TimeStep"])
        tr = step / 1000 if step >= 50 else step  # FreeSurfer writes ms, and Workbench seconds
    with suppress(KeyError, ValueError, TypeError):  # only files written by tribe have a start time
        start = float(parse_json(image.meta["tribe"])["StartTime"])
    return RecordingHeader("gifti", n_volumes, tr or None, start), mesh


def _shape(dims: list[int], n_arrays: int) -> tuple[int, int]:
    """Return the numbers of volumes and of vertices, whichever way the file arranges them."""
    if not 1 <= len(dims) <= (2 if n_arrays == 1 else 1):
        raise TribeError(_NOT_ONE_RUN)
    rows, columns = (n_arrays, dims[0]) if len(dims) == 1 else (dims[1], dims[0])
    return (columns, rows) if rows in MESH_SIZES and columns not in MESH_SIZES else (rows, columns)


def _read_hemisphere(path: Path, mesh: Mesh, side: str, out: Array) -> None:
    """Of a finer fsaverage, only fsaverage5's vertices are kept. fs_LR is averaged."""
    parser = _TrimmingParser(buffer_size=2**20)
    parser.n_kept = mesh.n_vertices if mesh is FS_LR else HEMISPHERE_VERTICES
    arrays = _parse(path, parser).darrays
    with prefix_errors(path):
        is_uniform = all(array.dims == arrays[0].dims and array.data is not None for array in arrays)
        if not is_uniform or _shape(arrays[0].dims, len(arrays)) != (len(out), mesh.n_vertices):
            raise TribeError(_NOT_ONE_RUN)
    volumes: Any = np.atleast_2d(arrays[0].data.T) if len(arrays) == 1 else [array.data for array in arrays]
    if len(volumes) != len(out):
        volumes = np.transpose(volumes)
    if mesh is FS_LR:
        average_from_fs_lr(_pieces(volumes), side, out)
    else:
        for time_point, volume in zip(out, volumes, strict=True):
            time_point[:] = volume[:HEMISPHERE_VERTICES]


def _pieces(volumes: Any) -> Iterator[tuple[NDArray[np.intp], Array]]:
    for first in range(0, FS_LR.n_vertices, _VERTICES_AT_ONCE):
        values = np.array([volume[first : first + _VERTICES_AT_ONCE] for volume in volumes], np.float32)
        yield first + np.arange(values.shape[1]), values


def _parse(path: Path, parser: Any) -> Any:
    with open_input(path), ImageOpener(str(path)) as file, warnings.catch_warnings(action="ignore"):
        try:
            parser.parse(fptr=file)
        except _HeaderEnd:
            pass
        except (MemoryError, TribeError):
            raise
        except Exception as error:  # nibabel's XML parser can raise nearly anything
            raise TribeError(DAMAGED) from error
        if parser.img is None:
            raise TribeError("this is not a GIFTI file, or it is damaged")
    return parser.img


class _HeaderEnd(Exception):
    """The parser has reached the first values."""


class _HeaderParser(_Parser):  # type: ignore[misc]
    def StartElementHandler(self, name: str, attrs: Any) -> None:
        if name == "Data":
            raise _HeaderEnd
        super().StartElementHandler(name, attrs)
        if name == "GIFTI":
            check_volume_count(self.expected_numDA or 1)


class _TrimmingParser(_Parser):  # type: ignore[misc]
    """Drops each volume's unused vertices as soon as it is read. They are 15 in 16 of fsaverage7's."""

    n_kept: int

    def EndElementHandler(self, name: str) -> None:
        super().EndElementHandler(name)
        if name == "Data":
            array = self.da
            if array.data is not None and len(array.data) in MESH_SIZES and len(array.data) > self.n_kept:
                array.data = array.data[: self.n_kept].copy()
