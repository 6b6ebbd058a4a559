"""Telling our files by their content, so that they are never read as stimuli, and others' are not lost."""

from __future__ import annotations

import gzip
import json
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from tribe.arrays import RECORD_KEY, Npz, read_header, reading, starts_with
from tribe.brain.anatomy import PARTS
from tribe.errors import TribeError
from tribe.formats.arrays import is_prediction
from tribe.formats.sidecar import MARK, VERSION_KEY

_LIKE_STIMULI = (".png", ".mp4", ".tsv", ".csv")
_TABLE_HEADER = re.compile(r'"?time"?([\t,;]"?[LR]_[^\t,;]+)+[\t,;]*$|"?region"?[\t,;]"?vertices"?[\t,;]')
_START = 4096  # bytes, within which each format has its mark


def is_ours(path: Path) -> bool:
    name = path.name.lower()
    if name.endswith(".npy"):
        return holds_a_prediction(path)
    with suppress(TribeError, ValueError, RecursionError), reading(path) as file:
        if name.endswith(".npz"):
            return Npz(file).record() is not None
        if name.endswith(".safetensors"):
            return f'"{RECORD_KEY}":'.encode() in file.read(2**16)
        if name.endswith(".json"):
            content = json.loads(file.read(2**20))
            return isinstance(content, dict) and VERSION_KEY in content
        if name.endswith((".tsv", ".csv")):  # perhaps saved again by a spreadsheet
            start = file.read(2**17)
            text = start.decode(json.detect_encoding(start), "replace")
            return bool(_TABLE_HEADER.match(re.split(r"[\r\n]", text, maxsplit=1)[0]))
        if name.endswith((".png", ".mp4", ".html", ".gii", ".nii", ".nii.gz")):
            return MARK.encode() in (gzip.GzipFile(fileobj=file) if name.endswith(".gz") else file).read(
                _START
            )
    return False


def holds_a_prediction(path: Path) -> bool:
    with suppress(TribeError, ValueError, TypeError, SyntaxError), reading(path) as file:
        if starts_with(file, b"PK"):
            return is_prediction(Npz(file))
        shape, _ = read_header(file)
        return len(shape) == 2 and shape[1] in PARTS
    return False


def check_replaceable(path: Path, inputs: Sequence[Path], stimulus: str | None) -> None:
    """An output's name can be that of the clip or transcript behind an input, though neither is read."""
    suffix = path.suffix.lower()
    if suffix not in (".json", *_LIKE_STIMULI) or not os.path.isfile(path) or is_ours(path):  # noqa: PTH113
        return
    if suffix == ".json":
        raise TribeError(
            f"{path} is not a sidecar of ours, and would be replaced by one; name the output differently"
        )
    real = Path(os.path.realpath(path))
    namesakes = (source.with_name(source.stem + path.suffix) for source in inputs)
    stems = {Path(name).stem for name in (stimulus or "").split(", ")}
    if path.stat().st_size and (
        real.stem in stems or any(os.path.exists(other) and other.samefile(real) for other in namesakes)  # noqa: PTH110
    ):
        kind = "transcript" if suffix in (".tsv", ".csv") else "stimulus"
        raise TribeError(
            f"{path} is not ours and, by its name, is an input's {kind}; name the output differently"
        )
