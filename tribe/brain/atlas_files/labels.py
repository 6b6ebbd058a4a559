"""Turn the label numbers and names in a file into regions. All formats share these rules."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tribe.brain.atlas import Atlas, Region
from tribe.core.errors import TribeError

MAX_LABELS = 100_000
NOT_A_REGION = re.compile(r"(?i)^(\?+|unknown|none|corpus.?callosum|)$|medial.?wall|^background")
NO_REGION = "it assigns no vertex to a region; check that it is the right file"
WINNER_TAKES_ALL = "give a map in which each place holds the number of one region, such as a maxprob atlas"

_MAX_STRAY_VERTICES = 500  # that may carry a label of the other side
_ROUNDING = 0.05  # whole numbers that were stored with a scale factor come back slightly off
_NO_LABEL = re.compile(r"(?i)unlabell?ed|unassigned|no.?label|(label.?)?0")
_SIDE_WORD = "((?-i:[LR])|lh|rh|left|right)"  # a small l or r may stand for lateral or rostral
_SIDE_FIRST = re.compile(rf"(?i)(?:ctx[-_])?{_SIDE_WORD}[-_. ]+(.+)")
_SIDE_LAST = re.compile(rf"(?i)(.+?)[-_., ]{{1,3}}(?:{_SIDE_WORD}|\({_SIDE_WORD}\))")


def as_label_numbers(values: NDArray[Any]) -> NDArray[np.int64]:
    """Return values as whole numbers, however they were stored. NaN becomes 0."""
    if values.dtype.kind not in "biuf":
        raise TribeError(f"it holds colours or complex values, not label numbers; {WINNER_TAKES_ALL}")
    if values.dtype.kind == "f":
        values = np.where(np.isnan(values), 0, values)
        rounded = np.rint(values.clip(-(2**31), 2**31))
        if (is_fraction := np.abs(values - rounded) > _ROUNDING).any():
            raise TribeError(
                f"it holds values such as {values[is_fraction][0]:.3g}, so it is a probabilistic or "
                f"statistical map, or its labels were interpolated; {WINNER_TAKES_ALL}"
            )
        values = rounded
    return values.astype(np.int64)


def clean(label: str) -> str:
    """Put a label on one line, with single spaces."""
    return " ".join(re.sub(r"[\x00-\x1f\x7f]", " ", label).split())


def split_side(label: str) -> tuple[str, str]:
    """Return the side that a label such as Precentral_L begins or ends with, or "", and the rest of it."""
    label = clean(label).removesuffix("_ROI")
    if first := _SIDE_FIRST.fullmatch(label):
        return first[1][0].upper(), first[2]
    if last := _SIDE_LAST.fullmatch(label):
        return (last[2] or last[3])[0].upper(), last[1]
    return "", label


def region_name(number: int, names: Mapping[int, str], side: str) -> str | None:
    """Return a name such as L_V1, or L_12 if the label has none. Return None for what is no region."""
    if not clean(names.get(number, "")):
        return f"{side}_{number}" if number > 0 else None
    named_side, area = split_side(names[number])
    if NOT_A_REGION.search(area) or (number <= 0 and _NO_LABEL.fullmatch(area)):
        return None
    return f"{side}_{area}" if named_side in ("", side) else None


def hemisphere_atlas(values: NDArray[np.int64], names: Mapping[int, str], side: str) -> Atlas:
    """Build one hemisphere's atlas from the label number of each vertex."""
    numbers, labels = np.unique(values, return_inverse=True)
    sides = np.array([split_side(names.get(number, ""))[0] for number in numbers.tolist()])[labels]
    n_own, n_other = int((sides == side).sum()), int(((sides != side) & (sides != "")).sum())
    if n_other > max(n_own, _MAX_STRAY_VERTICES):
        raise TribeError(
            f"its {'left' if side == 'L' else 'right'} hemisphere has labels that are named for the other "
            "side; check that left and right are not swapped"
        )
    regions = [region_name(number, names, side) for number in numbers.tolist()]
    return Atlas.from_labels("", regions, labels, numbers.tolist())


def unreached(
    atlas: Atlas, numbers: Iterable[int], names: Mapping[int, str], sides: str = "LR"
) -> tuple[Region, ...]:
    """Return a region without vertices for each of these labels that no region of the atlas has."""
    known = {number for region in (*atlas.entries, *atlas.unreached) for number in region.numbers}
    regions = []
    for number in numbers:
        name = next(filter(None, (region_name(number, names, side) for side in sides)), None)
        if name and number not in known:
            regions.append(Region(name, np.empty(0, np.intp), (number,)))
    return tuple(regions)
