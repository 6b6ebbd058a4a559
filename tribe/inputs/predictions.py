"""Read saved predictions: tribe's own `.npz` files, and the plain arrays that Meta's code saves."""

import math
import reprlib
from dataclasses import fields
from pathlib import Path
from typing import IO, Any

from tribe.core.arrays import MAX_HOURS, Npz, read_header, read_npy
from tribe.core.errors import TribeError
from tribe.core.files import DAMAGED, starts_with
from tribe.core.marks import DAMAGED_RECORD, PREDICTION_KEY, PREDICTION_RECORD
from tribe.core.provenance import Provenance
from tribe.core.series import MAX_TIME_POINTS, Series
from tribe.core.spaces import N_VERTICES, SPACES, UNKNOWN, guess_space
from tribe.inputs.ownership import is_ablation_array, npy_record, receipt_summary
from tribe.inputs.saved_times import read_timing
from tribe_weights.config import MODALITIES

MAX_VALUES = MAX_TIME_POINTS * N_VERTICES  # the whole cortex for a day, at two time points a second


def read_saved_array(file: IO[bytes], path: Path) -> tuple[Any, dict[str, Any]]:
    """Return the array in a `.npy` or `.npz`, and the other fields of a `Series` that the file states."""
    if _is_npz(file, path):
        archive = Npz(file)
        data = archive.read(_key_of_values(archive), _check_shape)
        return data, _recorded_in_npz(archive, data.shape, path)
    return read_npy(file, "the array", path.stat().st_size, _check_shape), _recorded_for_npy(path)


def read_saved_shape(file: IO[bytes], path: Path) -> tuple[tuple[int, ...], dict[str, Any]]:
    """Do as `read_saved_array`, but read only the array's shape."""
    if _is_npz(file, path):
        archive = Npz(file)
        shape = archive.shape(name := _key_of_values(archive))
        _check_shape(name, shape)
        return shape, _recorded_in_npz(archive, shape, path)
    shape, dtype = read_header(file)
    _check_shape("the array", shape)
    if not dtype.hasobject and math.prod(shape) * dtype.itemsize > path.stat().st_size - file.tell():
        raise TribeError(DAMAGED)
    return shape, _recorded_for_npy(path)


def _is_npz(file: IO[bytes], path: Path) -> bool:
    """Return False for a `.npy`, and raise for what is neither."""
    if (is_npz := starts_with(file, b"PK")) or starts_with(file, b"\x93NUMPY"):
        return is_npz
    if path.suffix.lower() in (".npy", ".npz"):
        raise TribeError(DAMAGED)
    raise TribeError("not a saved prediction; give a .npy or .npz of (time points, vertices)")


def _recorded_in_npz(archive: Npz, shape: tuple[int, ...], path: Path) -> dict[str, Any]:
    if record := PREDICTION_RECORD.decode(archive.record()):
        # Version 1 did not store the duration, but a run's receipt has it.
        return _fields_from_record(
            record if "duration" in record else {"duration": receipt_summary(path).get("duration")} | record
        )
    rows, columns = (1, *shape)[-2:]
    is_transposed = guess_space(rows).is_known and not guess_space(columns).is_known
    return read_timing(archive, columns if is_transposed else rows)


def _key_of_values(archive: Npz) -> str:
    """Return `preds`, or else the name of the only array with a value for each vertex, or with two axes."""
    names = {name.lower(): name for name in archive.names}
    if PREDICTION_KEY in names:
        return names[PREDICTION_KEY]
    shapes = archive.numeric_shapes()
    if any(len(shapes.get(names.get(modality, ""), ())) > 1 for modality in MODALITIES):
        raise TribeError("these are features, not a prediction; run `tribe predict` on them")
    tables = {name: shape for name, shape in shapes.items() if len(shape) == 2}
    # An array with a row for each vertex may be a transposed recording, or only the vertices' positions.
    by_columns, by_rows = (
        [name for name, shape in tables.items() if guess_space(shape[axis]).is_known] for axis in (1, 0)
    )
    if len(candidates := by_columns or by_rows or list(tables) or archive.names) != 1:
        raise TribeError(
            f"no key is named {PREDICTION_KEY} (found {reprlib.repr(candidates)}); give the array that name"
        )
    return candidates[0]


def _recorded_for_npy(path: Path) -> dict[str, Any]:
    """Return the fields that tribe recorded beside a `.npy`, or in the receipt of the run that wrote it."""
    if record := npy_record(path):
        return _fields_from_record(record)
    if (summary := receipt_summary(path)) and not is_ablation_array(path):
        return _fields_from_record(
            {"hemodynamic_offset": Series.hemodynamic_offset, "provenance": summary, **summary}
        )
    return {}


def _check_shape(name: str, shape: tuple[int, ...]) -> None:
    if len(shape) not in (1, 2) or min(shape) <= 0:
        raise TribeError(
            f"{name} has shape {shape}; expected (time points, vertices), with at least one of each"
        )
    if math.prod(shape) > MAX_VALUES or (len(shape) == 2 and shape[0] > MAX_TIME_POINTS):
        raise TribeError(
            f"{name} has shape {shape}, beyond the limit of {MAX_HOURS} hours ({MAX_TIME_POINTS:,} time "
            f"points of {N_VERTICES:,} vertices); split it"
        )


def _fields_from_record(record: dict[str, Any]) -> dict[str, Any]:
    try:
        stored = {
            field.name: record["provenance"].get(field.name, field.default) for field in fields(Provenance)
        }
        stored["modalities"] = None if stored["modalities"] is None else tuple(stored["modalities"])
        if stored["fitted_on"] is not None:
            stored["fitted_on"] = tuple(map(str, stored["fitted_on"]))
        return {
            "space": SPACES.get(record.get("space", ""), UNKNOWN),
            "start": float(record.get("start", 0)),
            "repetition_time": float(record["repetition_time"]),
            "duration": None if record.get("duration") is None else float(record["duration"]),
            "clock": str(record.get("clock", "stimulus")),
            "hemodynamic_offset": float(record["hemodynamic_offset"]),
            "provenance": Provenance(**stored),
            "quantity": str(record["quantity"]) if record.get("quantity") else None,
            "analysis": dict(record["analysis"]) if record.get("analysis") else None,
            "uncropped_end": None if record.get("uncropped_end") is None else float(record["uncropped_end"]),
            "is_difference": bool(record.get("is_difference")),
            "words": record.get("words"),
        }
    except (KeyError, TypeError, ValueError, AttributeError, OverflowError) as error:
        raise TribeError(DAMAGED_RECORD) from error
