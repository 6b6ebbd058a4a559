"""Whether a file looks like one that we write, for when there is no receipt to tell."""

from __future__ import annotations

import gzip
from contextlib import suppress
from pathlib import Path

from tribe.arrays import RECORD_KEY, Npz, read_header, reading, starts_with
from tribe.brain.surface import N_VERTICES
from tribe.errors import TribeError
from tribe.formats.arrays import is_prediction

_VERTICES = (N_VERTICES, 8808)  # of the cortical and the subcortical weights


def holds_a_prediction(path: Path) -> bool:
    with suppress(TribeError, ValueError, TypeError, SyntaxError), reading(path) as file:
        if starts_with(file, b"PK"):
            return is_prediction(Npz(file))
        shape, _ = read_header(file)
        return len(shape) == 2 and shape[1] in _VERTICES
    return False


def looks_ours(path: Path) -> bool:
    name = path.name.lower()
    if name.endswith(".npy"):
        return holds_a_prediction(path)
    with suppress(TribeError), reading(path) as file:
        if name.endswith(".npz"):
            return Npz(file).record() is not None
        if name.endswith(".safetensors"):
            return f'"{RECORD_KEY}":'.encode() in file.read(2**16)
        return b"TRIBE v2 prediction" in (gzip.GzipFile(fileobj=file) if name.endswith(".gz") else file).read(
            540
        )
    return False
