"""Find the saved predictions that a file, a folder, a pattern or a list stands for."""

import glob
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tribe.core.arrays import stored_format
from tribe.core.errors import TribeError
from tribe.core.files import as_path, walk
from tribe.core.marks import FEATURES_RECORD
from tribe.core.text import name_as_text
from tribe.inputs.ownership import is_cut_off, is_written_by_tribe
from tribe.outputs.names import is_ablation
from tribe.prediction import Prediction

_WILDCARD = re.compile(r"[*?]+|\[[^/]+?\]")
_ARRAY_SUFFIX = re.compile(r"(?i)\.np[yz]$")


class Entry(NamedTuple):
    """One prediction that has not been read yet."""

    key: str | int  # what pairs it with one of another group: its name in a folder, or its position
    source: Any  # a Prediction or its file
    is_found: bool = False  # True if a folder or a pattern led to it, and False if the user named it


def is_pattern(source: Any) -> bool:
    """Return True for a name with wildcards, unless a file or folder has that very name."""
    if not isinstance(source, str | os.PathLike):
        return False
    path = as_path(source)
    return not os.path.lexists(path) and bool(_WILDCARD.search(_split_pattern(path)[1]))


def is_searched(source: Any) -> bool:
    """Return True for a folder or a pattern."""
    return is_pattern(source) or (isinstance(source, str | os.PathLike) and os.path.isdir(as_path(source)))


def is_group(source: Any) -> bool:
    """Return True for a folder, a pattern or a list, and False for a single prediction."""
    if isinstance(source, str | os.PathLike):
        return is_searched(source)
    return isinstance(source, Iterable) and not isinstance(source, np.ndarray)


def check_exists(source: Any) -> None:
    if isinstance(source, str | os.PathLike) and not (os.path.lexists(as_path(source)) or is_pattern(source)):
        raise TribeError(f"{as_path(source)}: no such file or folder; check the path")


def name_of(source: Any, default: str) -> str:
    """Return what messages and titles call a prediction or a group."""
    if isinstance(source, Prediction):
        name = source.quantity if source.is_difference else next(iter(source.provenance.stimulus_files), None)
        return f"({name})" if source.is_difference else name or default
    if not isinstance(source, str | os.PathLike):
        return default
    path = as_path(source)
    return name_as_text(str(path) if is_pattern(path) else Path(os.path.abspath(path)).name)


def find_entries(source: Any) -> Iterator[Entry]:
    """Yield the predictions of a source in order. The items of a list may be folders and patterns too."""
    if is_searched(source):
        yield from (Entry(key, file, is_found=True) for key, file in _search(as_path(source)))
        return
    for position, item in enumerate(source if is_group(source) else [source]):
        check_exists(item)
        if is_searched(item):
            yield from (entry._replace(key=f"{position}/{entry.key}") for entry in find_entries(item))
        else:
            yield Entry(position, item)


def time_written(file: Path | None) -> float:
    """Return when a file was written. Predictions in memory all get 0."""
    return file.stat().st_mtime if file and os.path.exists(file) else 0


def _search(path: Path) -> list[tuple[str, Path]]:
    """Return the predictions below a folder, or those that match a pattern, each with its key."""
    top, pattern = _split_pattern(path)
    # Unlike Path.glob, this skips hidden names, as a shell does.
    names = sorted(glob.glob(pattern, root_dir=top)) if pattern else ["."]  # noqa: PTH207
    matches = [top / name for name in names]
    if not matches:
        raise TribeError(f"{path}: no file matches this pattern; check it")
    if not (files := _choose_predictions(_files_among(matches), top)):
        raise TribeError(f"{path} holds no predictions as .npz or .npy; predict with --format npz")
    return [(_matched_by_wildcards(name, pattern), file) for name, file in files.items()]


def _split_pattern(path: Path) -> tuple[Path, str]:
    """Return the longest start of a path that exists, whose characters are no wildcards, and the rest."""
    top = next((part for part in (path, *path.parents) if os.path.lexists(part)), Path(path.anchor))
    return top, "" if top == path else path.relative_to(top).as_posix()


def _matched_by_wildcards(name: str, pattern: str) -> str:
    """Drop the pattern's fixed parts from a name, so that `moving_cat` pairs with `static_cat`."""
    matched, (*pieces, last) = [], _WILDCARD.split(_ARRAY_SUFFIX.sub("", pattern))
    for piece in filter(None, pieces):
        before, _, name = name.partition(piece)
        matched.append(before)
    return "/".join(filter(None, [*matched, name.removesuffix(last)]))


def _files_among(paths: Iterable[Path]) -> Iterator[Path]:
    """Yield the paths that are files, and the files below those that are folders."""
    seen = set()
    for path in paths:
        if not os.path.isdir(path):
            yield path
            continue
        for folder, files, unreadable in walk(path):
            if unreadable:
                raise TribeError(unreadable)
            if (real := os.path.realpath(folder)) not in seen:  # two links may lead to one folder
                seen.add(real)
                yield from files


def _choose_predictions(candidates: Iterable[Path], top: Path) -> dict[str, Path]:
    """Return the array files by their names below `top`. All must be tribe's, or all another program's."""
    by_name = defaultdict(list)
    for file in (file for file in candidates if _ARRAY_SUFFIX.fullmatch(file.suffix)):
        if not is_ablation(file) and stored_format(file) != FEATURES_RECORD.name:
            by_name[file.relative_to(top).with_suffix("").as_posix()].append(file)
    # A file that is cut off is no stray; reading it reports the damage.
    is_ours = {
        file: is_written_by_tribe(file) or is_cut_off(file) for files in by_name.values() for file in files
    }
    # A name that is there in both formats counts as the newer file.
    chosen = {
        name: max(files, key=lambda file: (is_ours[file], time_written(file), file.suffix))
        for name, files in sorted(by_name.items())
    }
    if (strays := [file for file in chosen.values() if not is_ours[file]]) and len(strays) < len(chosen):
        more = f" (nor {len(strays) - 1} more)" if len(strays) > 1 else ""
        raise TribeError(
            f"{strays[0]} lies among tribe's predictions, but tribe has no record of writing it{more}; move "
            f"it out of {top}. To copy or rename predictions, use their .npz files"
        )
    return chosen
