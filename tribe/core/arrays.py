"""Check users' arrays, and read and write NumPy files without pickle."""

import json
import math
import os
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from tribe.core.errors import TribeError
from tribe.core.files import DAMAGED, open_input, starts_with
from tribe.core.marks import RECORD_KEY
from tribe.core.metadata import check_metadata_size
from tribe_weights.native import METADATA_KEY

Array = NDArray[np.float32]
ShapeCheck = Callable[[str, tuple[int, ...]], None]  # gets an array's name and shape, and may raise

MAX_HOURS = 24  # the longest stimulus
MAX_NPY_HEADER_BYTES = 10_000  # as in NumPy, which checks it only after reading the header
MAX_ARRAYS = 10_000  # in one .npz
CONVERTED_WEIGHTS = "weights"
_ZIP_END, _ZIP_END_WITHIN_BYTES = b"PK\x05\x06", 2**16 + 22


def as_float32(name: str, values: Any) -> Array:
    """Convert any floating-point array or tensor to float32. One that already is float32 is not copied."""
    if hasattr(values, "detach"):  # a torch tensor, recognised without importing torch
        if values.is_meta or values.is_sparse:
            raise TribeError(f"{name} is a sparse or meta tensor; it must be a dense tensor")
        values = values.detach().cpu()
        values = values.float() if values.is_floating_point() else values
    try:
        array = np.asarray(values)
    except (ValueError, TypeError) as error:
        raise TribeError(f"{name} is not a rectangular array of numbers") from error
    if array.dtype.kind != "f":
        raise TribeError(f"{name} holds {array.dtype.name} values; it must be a floating-point array")
    with np.errstate(over="ignore", invalid="ignore"):
        return array.astype(np.float32, copy=False)


def describe_non_finite(array: Array) -> str | None:
    """Say where the first NaN or infinity is, for an error message. Return None if all values are finite."""
    if math.isfinite(array.min()) and math.isfinite(array.max()):  # needs no copy as large as the array
        return None
    bad = ~np.isfinite(array)
    index = [int(i) for i in np.unravel_index(bad.argmax(), array.shape)]
    kind = "NaN" if np.isnan(array[tuple(index)]) else "infinity (or a value beyond float32)"
    others = f", the first of {count:,} non-finite values" if (count := int(bad.sum())) > 1 else ""
    return f"{kind} at index {index}{others}"


def read_npy(file: IO[bytes], name: str, n_bytes: int, check_shape: ShapeCheck) -> NDArray[Any]:
    """Read a `.npy` stream that is `n_bytes` long. The header is checked before any memory is allocated."""
    with _numpy_errors():
        shape, dtype = read_header(file)
        if dtype.hasobject:
            raise TribeError(
                f"{name} is an array of Python objects, which only pickle reads; save it as float32"
            )
        check_shape(name, shape)
        if dtype.kind not in "biufc":  # one text can have any length; NumPy takes four bytes for a letter
            check_metadata_size(name, math.prod(shape) * dtype.itemsize // (4 if dtype.kind == "U" else 1))
        if math.prod(shape) * dtype.itemsize > n_bytes - file.tell():
            raise TribeError(DAMAGED)
        file.seek(0)
        return npy.read_array(file, allow_pickle=False)


def read_header(file: IO[bytes]) -> tuple[tuple[int, ...], np.dtype[Any]]:
    """Return the shape and type that a `.npy` stream declares, or raise if its header is damaged."""
    with _numpy_errors():
        is_version_1 = npy.read_magic(file) == (1, 0)
        if (size := int.from_bytes(file.read(2 if is_version_1 else 4), "little")) > MAX_NPY_HEADER_BYTES:
            raise TribeError(
                f"an array's header has {size:,} bytes, beyond the limit of {MAX_NPY_HEADER_BYTES:,}; save a "
                "plain array of numbers with numpy.save"
            )
        file.seek(npy.MAGIC_LEN)
        shape, _, dtype = (npy.read_array_header_1_0 if is_version_1 else npy.read_array_header_2_0)(file)
    return shape, dtype


@contextmanager
def _numpy_errors() -> Iterator[None]:
    """Report a damaged file for any of the errors that NumPy's reader raises."""
    try:
        yield
    except (ValueError, TypeError, SyntaxError, TokenError) as error:
        raise TribeError(DAMAGED) from error


class Npz:
    """A `.npz` archive. Unlike `numpy.load`, it lets the caller check each shape before reading the array."""

    def __init__(self, file: IO[bytes]) -> None:
        self._archive = open_zip(file)
        self._members = {member.filename.removesuffix(".npy"): member for member in self._archive.infolist()}
        if not any(member.filename.endswith(".npy") for member in self._members.values()) and self._members:
            raise TribeError("this archive holds no NumPy arrays; check that it is the right file")
        self.names = [name for name in self._members if name != RECORD_KEY]

    def read(self, name: str, check_shape: ShapeCheck) -> NDArray[Any]:
        member = self._members[name]
        try:
            with self._archive.open(member) as file:
                array = read_npy(file, name, member.file_size, check_shape)
                if file.read(1):  # reaching the end also makes zipfile verify the checksum
                    raise TribeError(DAMAGED)
                return array
        except (ValueError, RuntimeError) as error:  # damaged flags claim encryption or an unknown method
            raise TribeError(DAMAGED) from error

    def shape(self, name: str) -> tuple[int, ...]:
        return self._header(name)[0]

    def numeric_shapes(self) -> dict[str, tuple[int, ...]]:
        """Return the shape of each array of integers or floats."""
        headers = {name: self._header(name) for name in self.names if self._members[name].filename != name}
        return {name: shape for name, (shape, dtype) in headers.items() if dtype.kind in "fiu"}

    def _header(self, name: str) -> tuple[tuple[int, ...], np.dtype[Any]]:
        try:
            with self._archive.open(self._members[name]) as file:
                return read_header(file)
        except (ValueError, RuntimeError) as error:
            raise TribeError(DAMAGED) from error

    def record(self) -> str | None:
        """Return the JSON that tribe stores in its own archives, or None if there is none."""
        return str(self.read(RECORD_KEY, check_scalar)) if RECORD_KEY in self._members else None


def open_zip(file: IO[bytes]) -> zipfile.ZipFile:
    """Open an archive. Its list of members has no checksum, so that list is checked against the members."""
    file.seek(max(0, file.seek(0, os.SEEK_END) - _ZIP_END_WITHIN_BYTES))
    _, found, end = file.read().rpartition(_ZIP_END)
    count = int.from_bytes(end[6:8], "little")
    if found and count > MAX_ARRAYS:  # zipfile would first read the whole list
        raise TribeError(
            f"it holds more than the limit of {MAX_ARRAYS:,} arrays; save only those that tribe reads"
        )
    try:
        archive = zipfile.ZipFile(file)
        for member in archive.infolist():
            archive.open(member).close()
    except (ValueError, RuntimeError) as error:  # damaged flags claim encryption or an unknown method
        raise TribeError(DAMAGED) from error
    if len(archive.infolist()) != count:
        raise TribeError(DAMAGED)
    return archive


def open_safetensors(path: Path, framework: str = "numpy") -> Any:
    """Return `safetensors.safe_open`, after checking the size of the header that it will parse."""
    with path.open("rb") as file:
        size = int.from_bytes(file.read(8), "little")
    if size > path.stat().st_size:
        raise TribeError(DAMAGED)
    check_metadata_size("its header", size)
    return safe_open(path, framework=framework)


def check_scalar(name: str, shape: tuple[int, ...]) -> None:
    if math.prod(shape) != 1:
        raise TribeError(f"{name} must be a single value, but has shape {shape}")


def write_npz(path: Path, arrays: dict[str, Any], record: str) -> None:
    """Save arrays together with tribe's record."""
    with path.open("wb") as file:  # given a name, NumPy would append .npz to it
        np.savez(file, **arrays, **dict[str, Any]({RECORD_KEY: record}))


def stored_format(path: Path) -> str | None:
    """Return what tribe stored in a `.npz` or `.safetensors` file, such as `features`, or else None."""
    with (
        suppress(TribeError, SafetensorError, ValueError, TypeError, KeyError, RecursionError),
        open_input(path) as file,
    ):
        if starts_with(file, b"PK"):
            return str(json.loads(Npz(file).record() or "")["format"])
        with open_safetensors(path) as tensors:
            metadata = tensors.metadata() or {}
        return (
            CONVERTED_WEIGHTS if METADATA_KEY in metadata else str(json.loads(metadata[RECORD_KEY])["format"])
        )
    return None
