"""Write a series as `.npy` or `.npz`."""

import hashlib
import io
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from tribe.core import arrays
from tribe.core.marks import PREDICTION_KEY, PREDICTION_RECORD
from tribe.core.series import Series
from tribe.outputs.context import WriteContext


def write_npy(context: WriteContext, path: Path) -> None:
    """Write the values alone."""
    with path.open("wb") as file:
        file.writelines(npy_parts(context.series))  # np.save would hide why a write failed


def write_npy_record(series: Series, path: Path) -> None:
    """Write what a `.npy` has no room for: the hash by which tribe knows it, its times and its provenance."""
    path.write_text(_encode_record(series, sha256=npy_sha256(series)), encoding="utf-8")


def npy_sha256(series: Series) -> str:
    """Return the hash of the file that `write_npy` writes."""
    header, values = npy_parts(series)
    (digest := hashlib.sha256(header)).update(values)
    return digest.hexdigest()


def write_npz(context: WriteContext, path: Path) -> None:
    """Write the values with their times, provenance and words, so that nothing is lost on loading."""
    series = context.series
    content = {PREDICTION_KEY: series.data, "times": series.times}
    arrays.write_npz(path, content, _encode_record(series, words=series.words))


def npy_parts(series: Series) -> tuple[bytes, memoryview]:
    data, header = np.ascontiguousarray(series.data), io.BytesIO()
    np.lib.format.write_array_header_1_0(header, np.lib.format.header_data_from_array_1_0(data))
    return header.getvalue(), data.data


def _encode_record(series: Series, **more: Any) -> str:
    return PREDICTION_RECORD.encode(
        space=series.space.name,
        start=series.start,
        repetition_time=series.repetition_time,
        duration=series.duration,
        clock=series.clock,
        hemodynamic_offset=series.hemodynamic_offset,
        provenance=asdict(series.provenance),
        quantity=series.quantity,
        uncropped_end=series.uncropped_end,
        is_difference=series.is_difference,
        analysis=dict(series.analysis) if series.analysis else None,
        **more,
    )
