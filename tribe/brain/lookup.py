"""Look into an atlas: `tribe.atlas` gives each region's vertices, and `tribe regions` says what it is."""

import functools
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tribe.brain.atlas import BACKGROUND, Atlas, Region, area_of, load_builtin_atlas
from tribe.brain.atlas_files.opening import AtlasName, open_atlas
from tribe.brain.glossary import CommonName, Entry, common_name, common_names, glossaries
from tribe.brain.selection import RegionNames, find_regions, split_patterns, suggest
from tribe.brain.selection import select as select_regions
from tribe.core.errors import TribeError


def atlas(
    atlas: AtlasName = "hcp", select: RegionNames | None = None, *, pooled: bool = False
) -> Mapping[str, NDArray[np.intp]]:
    """Return the vertices of each region of an atlas.

    Parameters
    ----------
    atlas : str or Path, or a pair of them
        As in `Prediction.regions`.
    select : str or list of str, optional
        Names, wildcards or groups, such as `"FFC,L_STS*,early=V1+V2+V3"`.
    pooled : bool
        Join the two hemispheres, so that `L_V1` and `R_V1` become `V1`.

    Returns
    -------
    read-only mapping of str to integer array of shape (vertices in the region,)
        Columns of `Prediction.data`: 0 to 10241 on the left, and 10242 to 20483 on the right.

    Examples
    --------
    >>> vertices = tribe.atlas("hcp")["L_FFC"]
    >>> face_response = prediction.data[:, vertices].mean(axis=1)
    >>> list(tribe.atlas("hcp", "early=V1+V2+V3"))
    ['L_early', 'R_early']
    """
    opened, patterns = open_atlas(atlas), split_patterns(select)
    chosen = select_regions(opened, patterns) if patterns else opened
    return _VerticesByRegion(chosen.pooled() if pooled else chosen)


class _VerticesByRegion(Mapping[str, NDArray[np.intp]]):
    def __init__(self, source: Atlas) -> None:
        self._atlas, self._regions = source, dict(zip(source.regions, source.entries, strict=True))

    def __getitem__(self, name: str) -> NDArray[np.intp]:
        if name in self._regions:
            return self._regions[name].vertices.copy()  # the built-in atlases are shared by the whole process
        if sides := [region for region in self._regions if area_of(region) == name]:
            raise KeyError(f"{name} needs its side; give {' or '.join(sides)}, or pass pooled=True")
        raise KeyError(f"there is no region {name!r}; {suggest(self._atlas, str(name))}")

    def __contains__(self, name: object) -> bool:
        return name in self._regions

    def __iter__(self) -> Iterator[str]:
        return iter(self._regions)

    def __len__(self) -> int:
        return len(self._regions)

    def __repr__(self) -> str:
        return f"<the atlas {self._atlas.name}: {len(self)} regions>"


class Area(NamedTuple):
    """What is known about one area of an atlas, on both sides."""

    area: str
    name: str  # in plain words; empty if the atlas has none
    section: str  # the one of HCP-MMP1's 22 that holds most of it, if any does
    vertices: dict[str, int]  # their number in each of its regions, such as L_V1 and R_V1


def search(source: Atlas, pattern: str | None) -> tuple[list[Area], list[CommonName]]:
    """Return the areas that a pattern finds, and the common names that it finds or that stand for them.

    A code or a wildcard finds what `--regions` would. Words are looked for in all names and sections.
    """
    areas = _describe(source)
    commons = common_names() if source.glossary is glossaries()["hcp"] else []
    if not pattern:
        return areas, []
    codes: set[str] = set()
    with suppress(TribeError):
        codes = {area_of(region.name) for region in find_regions(source, pattern)}
    if codes:
        related = [
            common for common in commons if codes <= {*common.areas, *re.findall(r"\w+", common.reading)}
        ]
        return [area for area in areas if area.area in codes], related
    if (exact := common_name(pattern)) and commons:
        return [area for area in areas if area.area in exact.areas], [exact]
    found = [
        common for common in commons if _has_words(f"{common.name} {common.meaning} {common.topics}", pattern)
    ]
    codes = {code for common in found for code in common.areas}
    return [area for area in areas if area.area in codes or _has_words(" ".join(area[:3]), pattern)], found


def _describe(source: Atlas) -> list[Area]:
    sides: dict[str, list[Region]] = {}
    for region in source.entries:
        sides.setdefault(area_of(region.name), []).append(region)
    areas = []
    for code, regions in sides.items():
        entry = source.glossary.get(code, Entry("", "", ""))
        section = glossaries()["hcp22"].get(entry.section or _main_section(regions), Entry("", "", ""))
        sizes = {region.name: len(region.vertices) for region in regions}
        areas.append(Area(code, entry.long_name, section.long_name, sizes))
    return areas


def _main_section(regions: list[Region]) -> str:
    """Return the region of hcp22 that holds over half of these vertices, or "" if none does."""
    sections = _pooled_sections()
    labels = sections.labels[np.concatenate([region.vertices for region in regions])]
    counts = np.bincount(labels[labels != BACKGROUND], minlength=1)
    return sections.regions[counts.argmax()] if counts.max() > len(labels) / 2 else ""


@functools.cache
def _pooled_sections() -> Atlas:
    return load_builtin_atlas("hcp22").pooled()


def _has_words(text: str, pattern: str) -> bool:
    """Return whether each word of the pattern begins a word of the text."""
    words, wanted = (re.findall(r"[^\W_]+", each.casefold()) for each in (text, pattern))
    return bool(wanted) and all(any(word.startswith(start) for word in words) for start in wanted)
