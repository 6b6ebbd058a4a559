"""Write a series as GIFTI or CIFTI-2, and fsaverage5's mesh to show it on."""

import json
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from nibabel.cifti2.cifti2 import Cifti2Header, Cifti2MetaData
from nibabel.cifti2.cifti2_axes import BrainModelAxis, ScalarAxis, SeriesAxis
from nibabel.cifti2.parse_cifti2 import Cifti2Extension
from nibabel.gifti.gifti import GiftiDataArray, GiftiImage, GiftiMetaData
from nibabel.nifti2 import Nifti2Header
from numpy.typing import NDArray

from tribe.brain.meshes import FSAVERAGE5
from tribe.brain.resampling import cortex_of, interpolate
from tribe.brain.surface import HEMISPHERES, fsaverage5, inflated, read_notice
from tribe.core.arrays import Array
from tribe.core.marks import PREDICTION_MARK
from tribe.core.spaces import N_VERTICES
from tribe.outputs.context import WriteContext
from tribe.outputs.formats import sidecar

SIDES = {"L": "Left", "R": "Right"}
_BASE64 = "GIFTI_ENCODING_B64BIN"  # compressing takes seven times as long, and saves a seventh of the size
_VERTICES_AT_ONCE = 256
_TIME_POINTS_AT_ONCE = 16

ValuesAt = Callable[[NDArray[np.intp]], Array]  # takes indices, and returns (time points, indices)


def write_gifti(context: WriteContext, path: Path) -> None:
    """Write one hemisphere as `.func.gii`, with an array for each time point."""
    series = context.series
    step = {"TimeStep": f"{1000 * series.repetition_time:g}"}  # in ms
    intent, meta = ("NONE", {"Name": str(series.quantity)}) if series.is_map else ("TIME_SERIES", step)

    def arrays() -> Iterator[GiftiDataArray]:
        for first in range(0, len(series.data), _TIME_POINTS_AT_ONCE):
            block = _hemisphere(context, context.side, slice(first, first + _TIME_POINTS_AT_ONCE))
            for done, values in enumerate(block, start=first + 1):
                yield _gifti_array(values, intent, meta)
                context.report(done, len(series.data))

    _write_gifti_image(path, arrays(), len(series.data), _structure(context) | _metadata(context))


def to_image(context: WriteContext) -> Any:
    """Return the cortex as a nilearn SurfaceImage, on the pial surface of fsaverage5 that nilearn bundles."""
    from nilearn.datasets import load_fsaverage
    from nilearn.surface import SurfaceImage

    parts = {word.lower(): _hemisphere(context, side, slice(None)).T for side, word in SIDES.items()}
    return SurfaceImage(load_fsaverage(FSAVERAGE5.name)["pial"], parts)


def _hemisphere(context: WriteContext, side: str, rows: slice) -> Array:
    """Return a copy of these time points, at all of the mesh's vertices on one side."""
    values = context.cortex[rows, HEMISPHERES[side]]
    if context.options.mesh is not FSAVERAGE5:
        return interpolate(values, context.options.mesh, side, zero_is_missing=context.is_zero_missing)
    return np.where(
        fsaverage5().cortex[HEMISPHERES[side]] | (not context.has_nan_on_wall), values, np.float32(0)
    )


def write_mesh(context: WriteContext, path: Path) -> None:
    """Write one hemisphere's inflated mesh as `.surf.gii`."""
    points = inflated().coordinates[HEMISPHERES[context.side]]
    arrays = [
        _gifti_array(points, "POINTSET", _structure(context) | {"GeometricType": "Inflated"}),
        _gifti_array(fsaverage5().triangles_of(context.side), "TRIANGLE", {"TopologicalType": "Closed"}),
    ]
    description = f"FreeSurfer's inflated fsaverage5, to show a {PREDICTION_MARK} on"
    _write_gifti_image(path, arrays, len(arrays), {"Description": description, "Notice": read_notice()})


def write_dense_series(context: WriteContext, path: Path) -> None:
    """Write a `.dtseries.nii` file."""
    times = SeriesAxis(context.series.start, context.series.repetition_time, len(context.series.data))
    _write_cifti(context, path, times, "ConnDenseSeries")


def write_dense_scalars(context: WriteContext, path: Path) -> None:
    """Write a `.dscalar.nii` file, with a named map for each time point."""
    series = context.series
    names = [_printable(str(series.quantity)) if series.is_map else f"{t:g} s" for t in series.times]
    _write_cifti(context, path, ScalarAxis(names), "ConnDenseScalar")


def _write_cifti(context: WriteContext, path: Path, first_axis: Any, intent: str) -> None:
    """Write a few vertices at a time, because nibabel's writer needs a copy of all the values."""
    structures = _brain_models(context)
    models = [model for model, _, _ in structures]
    done, total = 0, sum(map(len, models))
    axes = Cifti2Header.from_axes((first_axis, sum(models[1:], models[0])))
    axes.matrix.metadata = Cifti2MetaData(_metadata(context))
    header = Nifti2Header()
    header.set_data_shape((1, 1, 1, 1, len(context.series.data), total))
    header.set_data_dtype(np.float32)
    header.set_slope_inter(1, 0)
    header.set_intent(intent, name=intent)
    header["descrip"] = sidecar.headline(context.series)
    header.extensions.append(Cifti2Extension.from_bytes(axes.to_xml()))
    with path.open("wb") as file:
        header.write_to(file)
        for _, indices, values_at in structures:
            for first in range(0, len(indices), _VERTICES_AT_ONCE):
                part = indices[first : first + _VERTICES_AT_ONCE]
                file.write(values_at(part).tobytes(order="F"))
                context.report(done := done + len(part), total)


def _brain_models(context: WriteContext) -> list[tuple[Any, NDArray[np.intp], ValuesAt]]:
    """Return each CIFTI structure, its indices and their values, without the medial wall and ventricles."""
    anatomy, mesh, data = context.anatomy, context.options.mesh, context.series.data
    models: list[tuple[Any, NDArray[np.intp], ValuesAt]] = []

    def columns(indices: NDArray[np.intp]) -> Array:
        return data[:, indices]

    for side, hemisphere in HEMISPHERES.items() if anatomy.has_cortex else ():
        vertices = np.flatnonzero(cortex_of(mesh, side))
        model = BrainModelAxis.from_surface(vertices, mesh.n_vertices, f"Cortex{SIDES[side]}")
        if mesh is FSAVERAGE5:
            models.append((model, hemisphere.start + vertices, columns))
        else:
            is_missing = context.is_zero_missing
            values_at = partial(interpolate, data[:, hemisphere], mesh, side, zero_is_missing=is_missing)
            models.append((model, vertices, values_at))
    if subcortex := anatomy.subcortex:
        for index, region in enumerate(subcortex.atlas.regions):
            indices = np.flatnonzero(subcortex.atlas.labels == index)
            name = f"CIFTI_STRUCTURE_{region[2:]}_{SIDES[region[0]]}".upper()
            model = BrainModelAxis(
                name, subcortex.voxels[indices], None, subcortex.grid.affine, subcortex.grid.shape
            )
            models.append((model, N_VERTICES + indices if anatomy.has_cortex else indices, columns))
    return models


def _gifti_array(values: Any, intent: str, meta: dict[str, str]) -> GiftiDataArray:
    metadata = GiftiMetaData({key: _printable(text) for key, text in meta.items()})
    return GiftiDataArray(values, f"NIFTI_INTENT_{intent}", encoding=_BASE64, meta=metadata)


def _write_gifti_image(
    path: Path, arrays: Iterable[GiftiDataArray], count: int, meta: dict[str, str]
) -> None:
    """Write one array at a time, because nibabel's writer builds the whole XML in memory."""
    start, end, _ = GiftiImage(meta=GiftiMetaData(meta)).to_bytes().rpartition(b"</GIFTI>")
    with path.open("wb") as file:
        file.write(start.replace(b'NumberOfDataArrays="0"', b'NumberOfDataArrays="%d"' % count, 1))
        file.writelines(array.to_xml() for array in arrays)
        file.write(end)


def _structure(context: WriteContext) -> dict[str, str]:
    return {"AnatomicalStructurePrimary": f"Cortex{SIDES[context.side]}"}


def _metadata(context: WriteContext) -> dict[str, str]:
    mesh = context.options.mesh
    remark = "not fs_LR" if mesh is FSAVERAGE5 else "interpolated from fsaverage5, and 0 on its medial wall"
    return {
        "Description": f"{sidecar.headline(context.series)}. The mesh is {mesh.name}, {remark}.",
        "tribe": json.dumps(sidecar.describe(context) | sidecar.mesh_keys(mesh)),
    }


def _printable(text: str) -> str:
    """Replace unprintable characters, which a file's name can hold but XML cannot."""
    return "".join(character if character.isprintable() else "?" for character in text)
