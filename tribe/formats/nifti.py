"""Predictions as 4D NIfTI in MNI152 space, written one volume at a time."""

from __future__ import annotations

import functools
import gzip
import math
from pathlib import Path

import numpy as np
from nibabel.nifti1 import Nifti1Header, Nifti1Image
from nibabel.nifti2 import Nifti2Header, Nifti2Image

from tribe.arrays import first_non_finite
from tribe.brain.surface import N_VERTICES, fsaverage5
from tribe.brain.volume import MNI152_2MM, standard_projection
from tribe.errors import TribeError
from tribe.formats.gzip_stream import thread_count, write_gzip
from tribe.prediction import Prediction, Progress

N_VOXELS = math.prod(MNI152_2MM.shape)
VOLUME_BYTES = 4 * N_VOXELS
MAX_NIFTI1_VOLUMES = 32767


def check_vertices(n_vertices: int) -> None:
    if n_vertices != N_VERTICES:
        raise TribeError(
            f"a volume needs the {N_VERTICES} vertices of fsaverage5 in each row, not {n_vertices}; "
            "write .npz or .npy instead"
        )


def check(prediction: Prediction) -> None:
    check_vertices(prediction.data.shape[1])
    # The medial wall never reaches the volume, and other tools do put NaN there.
    if first_non_finite(prediction.data) and (
        where := first_non_finite(np.where(fsaverage5().cortex, prediction.data, np.float32(0)))
    ):
        raise TribeError(f"not written, because the prediction holds {where}; predict it again")


def to_image(prediction: Prediction) -> Nifti1Image:
    check(prediction)
    try:
        volumes = np.zeros((len(prediction.data), N_VOXELS), np.float32)
    except MemoryError as error:
        raise TribeError("the image does not fit in memory; save() streams it to a file instead") from error
    for values, volume in zip(prediction.data, volumes, strict=True):
        standard_projection().paint(values, volume)
    header = _header(prediction)
    image: type[Nifti1Image] = Nifti2Image if isinstance(header, Nifti2Header) else Nifti1Image
    return image(volumes.T.reshape(header.get_data_shape(), order="F"), MNI152_2MM.affine, header)


def write_plain(prediction: Prediction, path: Path, progress: Progress | None) -> None:
    volume = np.zeros(N_VOXELS, np.float32)
    with path.open("wb") as file:
        file.write(_header_bytes(prediction))
        for done, values in enumerate(prediction.data, start=1):
            standard_projection().paint(values, volume)
            file.write(volume.data)
            if progress:
                progress(done, len(prediction.data))


def write_compressed(prediction: Prediction, path: Path, progress: Progress | None) -> None:
    projection, n_rows, n_threads = standard_projection(), len(prediction.data), thread_count()
    # One buffer for each piece that can exist at once; their background stays zero.
    volumes = np.zeros((2 * n_threads, N_VOXELS), np.float32)

    def make_piece(index: int) -> memoryview:
        if index == 0:
            return memoryview(_header_bytes(prediction))
        volume = volumes[index % len(volumes)]
        projection.paint(prediction.data[index - 1], volume)
        return memoryview(volume).cast("B")

    with path.open("wb") as file:
        for done in write_gzip(file, make_piece, n_rows + 1, n_threads):
            if progress:
                progress(done, n_rows)


def write_mask(path: Path) -> None:
    """The voxels that predictions fill, as uint8 `.nii.gz`."""
    path.write_bytes(_mask_bytes())


@functools.cache
def _mask_bytes() -> bytes:
    header = _spatial_header(Nifti1Header(), MNI152_2MM.shape, "Cortex that tribe's predictions fill")
    header.set_data_dtype(np.uint8)
    image = Nifti1Image(standard_projection().mask(), MNI152_2MM.affine, header)
    return gzip.compress(image.to_bytes(), mtime=0)


def _spatial_header(header: Nifti1Header, shape: tuple[int, ...], description: str) -> Nifti1Header:
    header.set_data_shape(shape)
    header.set_qform(MNI152_2MM.affine, "mni")
    header.set_sform(MNI152_2MM.affine, "mni")
    header.set_xyzt_units("mm", "sec")
    header["descrip"] = description
    return header


def _header(prediction: Prediction) -> Nifti1Header:
    n_rows, caveat = len(prediction.data), prediction.provenance.caveat
    header = _spatial_header(
        Nifti1Header() if n_rows <= MAX_NIFTI1_VOLUMES else Nifti2Header(),
        (*MNI152_2MM.shape, n_rows),
        f"{caveat}: meaningless TRIBE v2 prediction"
        if caveat
        else "TRIBE v2 prediction of BOLD, not a measurement",
    )
    header.set_data_dtype(np.float32)
    header.set_zooms((*header.get_zooms()[:3], prediction.repetition_time))
    header.set_slope_inter(1, 0)
    header.set_data_offset(header.single_vox_offset)
    return header


def _header_bytes(prediction: Prediction) -> bytes:
    header = _header(prediction)
    return bytes(header.binaryblock).ljust(header.single_vox_offset, b"\0")
