"""Read a head's file, and tell it from the name or index of a subject."""

import math
import os
from pathlib import Path
from typing import Any

from safetensors import SafetensorError

from tribe.core.arrays import describe_non_finite, open_safetensors
from tribe.core.errors import TribeError
from tribe.core.files import DAMAGED, as_path, open_input
from tribe.core.heads import HEAD_RECORD, HEAD_SUFFIX, FittedHead, HeadFile
from tribe.core.marks import DAMAGED_RECORD, RECORD_KEY
from tribe.core.options import Subject

MAX_HEAD_BYTES = 1_000_000_000  # a head for the published weights has 94 MB
_TEXTS = ("name", "weights", "weights_sha256", "fingerprint")
_NUMBERS = ("score", "average_score", "gain", "held_out_seconds")


def head_path(subject: Subject) -> Path | None:
    """Return the file that a subject stands for, or None if it is a name, an index or a head in memory."""
    if isinstance(subject, HeadFile):
        return subject.path
    if isinstance(subject, os.PathLike) or (
        isinstance(subject, str) and subject.lower().endswith(HEAD_SUFFIX)
    ):
        return as_path(subject)
    return None


def open_subject(subject: Subject) -> Subject:
    """Return the head if the subject is a file, and otherwise the subject as it is."""
    if (path := head_path(subject)) is None:
        return subject
    head = read_head(path)
    if isinstance(subject, HeadFile) and head.sha256 != subject.sha256:
        raise TribeError(f"{path} has changed since the run began; run the command again")
    return head


def read_head(path: Path) -> FittedHead:
    with open_input(path):
        try:
            with open_safetensors(path) as tensors:
                if not (record := HEAD_RECORD.decode((tensors.metadata() or {}).get(RECORD_KEY))):
                    raise TribeError("this is not a head; give a file that `tribe fit` wrote")
                _check_layout(tensors, path.stat().st_size)
                arrays = {name: tensors.get_tensor(name) for name in ("change", "centre")}
        except SafetensorError as error:
            raise TribeError(DAMAGED) from error
        for name, values in arrays.items():
            if problem := describe_non_finite(values):
                raise TribeError(f"its {name} holds {problem}; fit the head again")
        head = FittedHead(**arrays, **_facts_of(record), file=path.absolute())
        if head.sha256 != record.get("sha256"):
            raise TribeError(DAMAGED)
        return head


def _check_layout(tensors: Any, n_bytes: int) -> None:
    """Check the arrays' sizes and types before any of them is read."""
    if n_bytes > MAX_HEAD_BYTES:
        raise TribeError(
            f"it has {n_bytes:,} bytes, beyond a head's limit of {MAX_HEAD_BYTES:,}; give a file that "
            "`tribe fit` wrote"
        )
    change, centre = tensors.get_slice("change"), tensors.get_slice("centre")
    shape, are_floats = change.get_shape(), change.get_dtype() == centre.get_dtype() == "F32"
    if not are_floats or len(shape) != 2 or 0 in shape or centre.get_shape() != shape[:1]:
        raise TribeError(DAMAGED)


def _facts_of(record: dict[str, Any]) -> dict[str, Any]:
    recordings = record.get("recordings")
    if not (
        all(isinstance(record.get(key), str) for key in _TEXTS)
        and all(isinstance(record.get(key), float) and math.isfinite(record[key]) for key in _NUMBERS)
        and record["gain"] >= 0
        and isinstance(recordings, list)
        and all(isinstance(digest, str) for digest in recordings)
    ):
        raise TribeError(DAMAGED_RECORD)
    return {key: record[key] for key in (*_TEXTS, *_NUMBERS)} | {"recordings": tuple(recordings)}
