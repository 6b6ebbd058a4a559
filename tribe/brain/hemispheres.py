"""Find and check files that come as a pair, one for each hemisphere."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from tribe.core.errors import TribeError

_RIGHT_OF = {"lh": "rh", "LH": "RH", "L": "R", "left": "right", "Left": "Right"}
_SIDE = re.compile(
    rf"(?<![A-Za-z0-9])(?<!sub-)(?<!task-)({'|'.join([*_RIGHT_OF, *_RIGHT_OF.values()])})(?![A-Za-z0-9])"
)


def find_pair(paths: Sequence[Path]) -> tuple[Path, Path]:
    """Return the left and the right file, given both or only one of them.

    If neither of two names says its side, the first is taken as the left.
    """
    if len(paths) == 2:
        first_is_left, second_is_left = map(_is_left, paths)
        if paths[0] == paths[1] or (first_is_left is not None and first_is_left == second_is_left):
            raise TribeError(f"{paths[0]} and {paths[1]} are of the same hemisphere; give one of each")
        return (paths[1], paths[0]) if first_is_left is False or second_is_left else (paths[0], paths[1])
    if len(paths) != 1:
        raise TribeError(f"there are {len(paths)} files for two hemispheres; give the left and the right")
    path = paths[0]
    if not (side := _find_side(path.name)):
        raise TribeError(f"{path}: the name gives no hemisphere (lh, rh, L, R); give both files, left first")
    other_side = (_RIGHT_OF | {right: left for left, right in _RIGHT_OF.items()})[side[0]]
    other = path.with_name(path.name[: side.start()] + other_side + path.name[side.end() :])
    if os.path.exists(path) and not os.path.exists(other):
        raise TribeError(f"{path} is one hemisphere, and {other.name} is not beside it; give both files")
    return (path, other) if _is_left(path) else (other, path)


def without_side(name: str) -> str:
    """Remove the hemisphere from a file's stem, so that lh.aparc becomes aparc."""
    side = _find_side(name)
    return (name[: side.start()] + name[side.end() + 1 :] if side else name).strip("._-") or name


def _find_side(name: str) -> re.Match[str] | None:
    """Find the hemisphere in a name. A code such as "lh" wins over "left", which may name a task."""
    return min(reversed(list(_SIDE.finditer(name))), key=lambda side: len(side[0]) > 2, default=None)


def _is_left(path: Path) -> bool | None:
    """Return None if the name gives no hemisphere."""
    side = _find_side(path.name)
    return side[0] in _RIGHT_OF if side else None
