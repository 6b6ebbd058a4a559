"""Recognise the files that tribe wrote, so that they are not read as stimuli and others are not replaced."""

import gzip
import hashlib
import json
import os
import re
import zipfile
import zlib
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from tribe.core import marks
from tribe.core.arrays import Npz, open_safetensors, read_header, stored_format
from tribe.core.errors import TribeError
from tribe.core.files import Source, open_input, starts_with
from tribe.core.heads import HEAD_RECORD, HEAD_SUFFIX
from tribe.core.metadata import parse_json, read_sidecar
from tribe.core.seals import MAX_SEALED_BYTES, SEALED_SUFFIXES, is_sealed
from tribe.core.spaces import guess_space
from tribe.core.temporaries import temporaries_of
from tribe.core.text import decode_names, name_as_text
from tribe_weights.config import MODALITIES

# The header of a table of time series, of regions, or of dissimilarities.
_TABLE_HEADER = re.compile(
    r'"?time"?([\t,;]"?[LR]_[^\t,;]+)+[\t,;]*$|"?region"?[\t,;]"?vertices"?[\t,;]'
    r'|"?stimulus \(1 - r\)"?[\t,;]'
)
# A table of pooled regions or groups has a header like any of the user's, so its hash is recorded instead.
TABLE_RECORD = marks.RecordFormat("table", 1)
_ABLATION_TAG = re.compile(r"_ablate-[a-z]+(?=\.npy$)|Ablate[A-Z][a-z]+(?=_\w+\.npy$)")
_MARK_WITHIN_BYTES = 4096
_N_SAMPLES, _SAMPLE_BYTES, _SAMPLED_HASH_LENGTH = 32, 4096, 32
_UNREADABLE = (TribeError, OSError, ValueError, TypeError, LookupError, AttributeError, RecursionError)


def is_written_by_tribe(path: Path) -> bool:
    """Return True if the file carries tribe's mark or, for a `.npy`, matches tribe's record of it."""
    name = path.name.lower()
    if name.endswith(".npy"):
        return bool(npy_record(path) or receipt_summary(path))
    if name.endswith((".npz", ".safetensors")):
        return stored_format(path) is not None
    with suppress(*_UNREADABLE), open_input(path) as file:
        if name.endswith(".json"):
            content = json.loads(file.read(2**20))
            return isinstance(content, dict) and marks.SIDECAR_VERSION_KEY in content
        if name.endswith((".tsv", ".csv")):  # a spreadsheet may have saved it again in another encoding
            start = file.read(2**17)
            text = start.decode(json.detect_encoding(start), "replace")
            header = re.split(r"[\r\n]", text, maxsplit=1)[0]
            return is_own_header(header) or bool(npy_record(path, TABLE_RECORD))
        if name.endswith(SEALED_SUFFIXES):
            return is_sealed(file.read(min(path.stat().st_size, MAX_SEALED_BYTES)))
        if name.endswith((".png", ".mp4", ".html", ".gii", ".nii", ".nii.gz")):
            start = (gzip.GzipFile(fileobj=file) if name.endswith(".gz") else file).read(_MARK_WITHIN_BYTES)
            return any(mark.encode() in start for mark in marks.HEADER_MARKS)
    return False


def is_own_header(header: str) -> bool:
    """Return True if a table's first line shows that tribe wrote it."""
    columns = tuple(re.findall(r'[^\t,;"]+', header))
    return bool(_TABLE_HEADER.match(header)) or columns in marks.TABLE_COLUMNS


def npy_record(path: Path, kind: marks.RecordFormat = marks.PREDICTION_RECORD) -> dict[str, Any]:
    """Return what tribe recorded when it wrote this `.npy` or table, or {} if it wrote no such content."""
    record_path = marks.npy_record_path(path)
    digest = cache(lambda: Source.of([path]).sha256)

    def read(file: Path) -> dict[str, Any]:
        with suppress(*_UNREADABLE):
            record = kind.decode(file.read_text(encoding="utf-8"))
            if record["sha256"] == digest():
                return record
        return {}

    # If `kill -9` came between the renames of a new record and its array, the old record was set aside.
    return read(record_path) or next(filter(None, map(read, temporaries_of(record_path))), {})


def receipt_summary(path: Path) -> dict[str, Any]:
    """Return the summary in the receipt of the run that wrote this file, or else an empty dict."""
    output = path.with_name(_ABLATION_TAG.sub("", path.name)).absolute()
    with suppress(*_UNREADABLE):
        if folder := output_folder_of(output):
            stored = marks.receipt_path(folder, output.relative_to(folder).as_posix())
            receipt = read_sidecar(stored)
            files = {decode_names(name): facts for name, facts in receipt["files"].items()}
            if is_unchanged(path, *files[name_as_text(path.name)]):
                return dict(receipt["summary"])
    return {}


def is_ablation_array(path: Path) -> bool:
    return bool(_ABLATION_TAG.search(path.name))


def is_cut_off(path: Path) -> bool:
    """Return True for a `.npz` or `.safetensors` that has lost its end, so that no program can open it."""
    if path.suffix == ".safetensors":
        with suppress(SafetensorError, OSError), safe_open(path, framework="numpy"):
            return False
        return True
    return path.suffix == ".npz" and not zipfile.is_zipfile(path)


def is_unreadable_record(path: Path) -> bool:
    """Return True for a sidecar that is no JSON, and for an array file whose entry from tribe is none."""
    texts: list[str | None] = []
    with suppress(SafetensorError, *_UNREADABLE), open_input(path) as file:
        if path.suffix == ".json":
            texts.append(file.read(2**20).decode(errors="replace"))
        elif path.suffix == ".npz":
            texts.append(Npz(file).record())
        elif path.suffix == ".safetensors":
            with open_safetensors(path) as tensors:
                texts.append(tensors.metadata()[marks.RECORD_KEY])
    try:
        for text in filter(None, texts):
            parse_json(text)
    except (TribeError, ValueError):
        return True
    return False


def is_unchanged(path: Path, size: int, modified: int, digest: str) -> bool:
    """Return whether a file is as a receipt describes it. One whose time has changed is read whole."""
    stat = path.stat()
    if stat.st_size != size or stat.st_mtime_ns == modified:
        return stat.st_size == size
    if len(digest) == _SAMPLED_HASH_LENGTH:  # receipts of version 1 hashed only samples
        return _hash_samples(path, size) == digest and _passes_own_checksum(path)
    return Source.of([path]).sha256 == digest


def holds_a_prediction(path: Path) -> bool:
    """Return True for a `.npz` or `.npy` that looks like a prediction, whichever program saved it."""
    with suppress(TribeError), open_input(path) as file:
        if starts_with(file, b"PK"):
            names = {name.lower() for name in Npz(file).names}
            return marks.PREDICTION_KEY in names and not names & set(MODALITIES)
        shape, _ = read_header(file)
        return len(shape) == 2 and guess_space(shape[1]).is_known
    return False


def is_head(path: Path) -> bool:
    """Return True for the file of a fitted head, which has the suffix of a feature file."""
    return path.suffix.lower() == HEAD_SUFFIX and stored_format(path) == HEAD_RECORD.name


def holds_features(path: Path) -> bool:
    """Return True for a `.npz` that looks like a feature file, whichever program saved it."""
    with suppress(TribeError), open_input(path) as file:
        names = " ".join(Npz(file).names).lower()
        return any(modality in names for modality in MODALITIES)
    return False


def is_manifest(path: Path) -> bool:
    """Return True for the manifest of a run, also if a spreadsheet has saved it again as UTF-16.

    One that was cut off within its header counts too, even if a power cut has filled the rest with zeros.
    """
    header = "\t".join((*marks.MANIFEST_COLUMNS, marks.MANIFEST_VERSION_COLUMN)).encode()
    with suppress(TribeError), open_input(path) as file:
        start = file.read(256)
        if marks.MANIFEST_VERSION_COLUMN.encode() in start.replace(b"\0", b""):
            return True
        rest = iter(lambda: file.read(2**16), b"")
        is_cut = header.startswith(start.rstrip(b"\0")) or start.isspace()
        return is_cut and not any(chunk.strip(b"\0") for chunk in rest)
    return False


def output_folder_of(path: Path) -> Path | None:
    """Return the output folder of the run that wrote this file, or None if no run has a receipt for it."""
    path = path.absolute()
    for folder in (parent for parent in path.parents if os.path.isdir(parent / marks.RECEIPT_FOLDER)):
        if os.path.exists(marks.receipt_path(folder, path.relative_to(folder).as_posix())):
            return folder
    return None


def _hash_samples(path: Path, size: int) -> str:
    digest, last = hashlib.sha256(), max(0, size - _SAMPLE_BYTES)
    with path.open("rb", buffering=0) as file:
        for offset in sorted({last * index // (_N_SAMPLES - 1) for index in range(_N_SAMPLES)}):
            file.seek(offset)
            digest.update(file.read(_SAMPLE_BYTES))
    return digest.hexdigest()[:_SAMPLED_HASH_LENGTH]


def _passes_own_checksum(path: Path) -> bool:
    """Return False for a `.gz` or `.npz` that is damaged. The other formats have no checksum."""
    try:
        if path.suffix == ".npz":
            with zipfile.ZipFile(path) as archive:
                return archive.testzip() is None
        if path.suffix == ".gz":
            with gzip.open(path) as file:
                file.seek(0, os.SEEK_END)  # reads all of it
    except (OSError, EOFError, zipfile.BadZipFile, zlib.error):
        return False
    return True
