"""Name and check the files in a folder of heads, before any is fitted."""

import hashlib
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from tribe.core.heads import HEAD_SUFFIX, check_head_destination
from tribe.core.text import folded_name, text_as_name
from tribe.core.writing import check_destination, check_disk_space

_UNSAFE = re.compile(r"[^\w .+-]|^[ .-]")  # also `~`, so that no name equals one that got a hash
_WINDOWS_DEVICE = re.compile(r"(?i)(con|prn|aux|nul|com\d|lpt\d) *(\.|$)")
_MAX_NAME_BYTES = 120


def head_files(folder: Path, subjects: Sequence[str]) -> dict[str, Path]:
    """Return each subject's file. A name that is unsafe, or that a disk could confuse, gets a hash."""
    uses, files = Counter(folded_name(text_as_name(subject)) for subject in subjects), {}
    for subject in subjects:
        composed = unicodedata.normalize("NFC", subject)
        stem = _UNSAFE.sub("_", composed).encode()[:_MAX_NAME_BYTES].decode(errors="ignore")
        stem = f"_{stem}" if _WINDOWS_DEVICE.match(stem) else stem
        if stem != composed or uses[folded_name(text_as_name(subject))] > 1:
            stem += f"~{hashlib.sha256(subject.encode(errors='surrogatepass')).hexdigest()[:8]}"
        files[subject] = folder / text_as_name(stem + HEAD_SUFFIX)
    return files


def check_head_files(files: Sequence[Path], inputs: Sequence[Path], n_bytes: int, force: bool) -> None:
    """Raise unless all heads, of `n_bytes` each, can be written."""
    for path in files:
        check_destination(path, inputs)
        check_head_destination(path, force)
    check_disk_space({path: n_bytes for path in files if not path.exists()})
