"""Read a recording that is a plain matrix: a column for each vertex, or for each parcel of an atlas."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from tribe.brain.atlas_files.opening import AtlasName
from tribe.brain.images import check_volume_count
from tribe.brain.parcels import match_parcels
from tribe.core import arrays
from tribe.core.arrays import Array
from tribe.core.errors import TribeError, prefix_errors
from tribe.core.files import open_input
from tribe.core.progress import ProgressCallback
from tribe.core.spaces import Space
from tribe.inputs.predictions import MAX_VALUES, read_saved_array, read_saved_shape
from tribe.inputs.recording_files import hdf5, text
from tribe.inputs.recording_files.stored import RecordingHeader, StoredRecording

SUFFIXES = (".npy", ".npz", *text.SUFFIXES, *hdf5.SUFFIXES)


def open_array(array: Any, space: Space, atlas: AtlasName | None) -> StoredRecording:
    values = _as_float32(array)
    return _open(values.shape, lambda: values, space, atlas)


def open_matrix_file(path: Path, key: str, space: Space, atlas: AtlasName | None) -> StoredRecording:
    names = None
    fields: dict[str, Any] = {}
    if path.suffix.lower() in hdf5.SUFFIXES:
        with hdf5.open_dataset(path, key) as dataset:
            shape = dataset.shape

        def load() -> Array:
            with hdf5.open_dataset(path, key) as dataset:
                return _as_float32(dataset[()])

    elif path.suffix.lower() in text.SUFFIXES:  # a table's rows can only be counted by reading it
        values, names = text.read_numbers(path)
        shape = values.shape

        def load() -> Array:
            return values

    else:
        with open_input(path) as file:
            shape, fields = read_saved_shape(file, path)

        def load() -> Array:
            with open_input(path) as file:
                return _as_float32(read_saved_array(file, path)[0])

    with prefix_errors(f"{path}:{key}" if key else path):
        header, read = _open(shape, load, space, atlas, names)
    tr, start = fields.get("repetition_time"), fields.get("start", 0.0)
    return StoredRecording(replace(header, tr=tr, start=start, paths=(path,)), read)


def _open(
    shape: tuple[int, ...],
    load: Callable[[], Array],
    space: Space,
    atlas: AtlasName | None,
    names: Sequence[str] | None = None,
) -> StoredRecording:
    """Work out which axis is time, and what the other one holds."""
    if len(shape) != 2 or not min(shape) or (space.size not in shape and not (atlas and space.has_cortex)):
        raise TribeError(
            f"the recording has shape {shape}; expected (volumes, {space.size}), or (volumes, parcels) with "
            "the atlas that made them"
        )
    if shape[0] * shape[1] > MAX_VALUES:
        raise TribeError(
            f"the recording has shape {shape}, beyond the limit of {MAX_VALUES:,} values; split it"
        )
    parcels, is_transposed = None, shape[1] != space.size
    if atlas and space.size not in shape:
        # Parcels are never transposed: a run may have as many volumes as the wrong atlas has parcels.
        parcels, is_transposed = match_parcels(atlas, shape[1], names, space.size), False
    check_volume_count(n_volumes := shape[1] if is_transposed else shape[0])

    def read(report: ProgressCallback) -> Array:
        return load().T if is_transposed else load()

    kind: Any = "array" if parcels is None else "parcels"
    return StoredRecording(RecordingHeader(kind, n_volumes, parcels=parcels), read)


def _as_float32(array: Any) -> Array:
    is_integer = isinstance(array, np.ndarray) and array.dtype.kind in "iu"  # scanners store integers
    return arrays.as_float32("the recording", array.astype(np.float32) if is_integer else array)
