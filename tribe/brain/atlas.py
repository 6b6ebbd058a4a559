"""An atlas is a list of named regions, each of which is a set of vertices or subcortical voxels."""

import functools
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from tribe.brain.glossary import Entry, glossaries, glossary_for
from tribe.brain.surface import DATA
from tribe.core.arrays import Array

ATLAS_FILE = DATA / "atlases.npz"
BACKGROUND = -1
SIDE = re.compile(r"^[LR]_")
_TIME_POINTS_AT_ONCE = 256


def area_of(region: str) -> str:
    """Return a region's name without its side."""
    return SIDE.sub("", region)


@dataclass(frozen=True, eq=False)
class Region:
    name: str  # such as L_V1
    vertices: NDArray[np.intp]  # in rising order
    numbers: tuple[int, ...] = ()  # its label in the atlas's file; several if labels were joined
    parts: tuple[str, ...] = ()  # the atlas's own regions that were joined into this one, if any
    chosen_by: tuple[str, ...] = ()  # the names, wildcards or group that selected it

    @classmethod
    def joining(cls, name: str, regions: Sequence["Region"]) -> "Region":
        return cls(
            name,
            np.unique(np.concatenate([region.vertices for region in regions])),
            tuple(dict.fromkeys(number for region in regions for number in region.numbers)),
            tuple(dict.fromkeys(part for region in regions for part in region.parts or [region.name])),
            tuple(dict.fromkeys(pattern for region in regions for pattern in region.chosen_by)),
        )


@dataclass(frozen=True, eq=False)
class Atlas:
    """A set of regions. They overlap only if a user's groups do."""

    name: str
    entries: tuple[Region, ...] = field(repr=False)
    n_vertices: int  # of the data that the atlas applies to
    unreached: tuple[Region, ...] = field(default=(), repr=False)  # labels in a file that reach no vertex
    files: tuple[Path, ...] = ()  # those that it was read from

    @classmethod
    def from_labels(
        cls,
        name: str,
        names: Sequence[str | None],
        labels: NDArray[np.integer[Any]],
        numbers: Sequence[int] | None = None,
    ) -> "Atlas":
        """Build an atlas from each vertex's index in `names`, or BACKGROUND.

        Labels with the same name are joined. Those that are named None, or have no vertex, are dropped.
        `numbers` are the labels' numbers in their file, and count from 1 by default.
        """
        order = np.argsort(labels, kind="stable")
        bounds = np.searchsorted(labels[order], np.arange(len(names) + 1))
        regions = [
            Region(region, order[start:end], (index + 1 if numbers is None else int(numbers[index]),))
            for index, (region, start, end) in enumerate(zip(names, bounds[:-1], bounds[1:], strict=True))
            if region and start < end
        ]
        return cls(name, _join_namesakes((region.name, region) for region in regions), len(labels))

    @functools.cached_property
    def regions(self) -> tuple[str, ...]:
        """The name of each region."""
        return tuple(region.name for region in self.entries)

    @functools.cached_property
    def glossary(self) -> dict[str, Entry]:
        """What each area's name stands for. It is empty for an atlas that tribe does not know."""
        return glossary_for(set(map(area_of, self.regions)))

    @property
    def sizes(self) -> NDArray[np.intp]:
        """The number of vertices in each region."""
        return np.array([len(region.vertices) for region in self.entries], np.intp)

    @functools.cached_property
    def labels(self) -> NDArray[np.intp]:
        """Each vertex's index in `regions`, or BACKGROUND. Where groups overlap, the last one wins."""
        labels = np.full(self.n_vertices, BACKGROUND, np.intp)
        for index, region in enumerate(self.entries):
            labels[region.vertices] = index
        return labels

    def means(self, data: NDArray[np.floating[Any]]) -> Array:
        """Average (time points, vertices) within each region, in float64. Returns (time points, regions)."""
        starts = range(0, len(data), _TIME_POINTS_AT_ONCE)
        chunks = [(self._weights @ data[start : start + _TIME_POINTS_AT_ONCE].T).T for start in starts]
        return np.concatenate(chunks).astype(np.float32)

    @functools.cached_property
    def _weights(self) -> Any:
        sizes, shape = self.sizes, (len(self.entries), self.n_vertices)
        vertices = np.concatenate([np.empty(0, np.intp), *(region.vertices for region in self.entries)])
        return csr_array((np.repeat(1 / sizes, sizes), vertices, np.r_[0, sizes.cumsum()]), shape)

    def renamed(self, names: Sequence[str | None]) -> "Atlas":
        """Give each region a new name. Regions that get the same name are joined, and None drops one."""
        return replace(self, entries=_join_namesakes(zip(names, self.entries, strict=True)))

    def restricted_to(self, mask: NDArray[np.bool_]) -> "Atlas":
        """Keep only the vertices where `mask` is True, and drop the regions that become empty."""
        regions = (
            replace(region, vertices=region.vertices[mask[region.vertices]]) for region in self.entries
        )
        return replace(self, entries=tuple(region for region in regions if len(region.vertices)))

    def followed_by(self, other: "Atlas") -> "Atlas":
        """Return the atlas for data that holds this atlas's vertices and then the other's.

        A user's cortical region may be named like a subcortical one. It then gains the ending `_cortex`.
        """
        taken = set(other.regions)
        own = (
            replace(each, name=f"{each.name}_cortex") if each.name in taken else each for each in self.entries
        )
        shifted = (replace(region, vertices=region.vertices + self.n_vertices) for region in other.entries)
        entries = _join_namesakes((region.name, region) for region in (*own, *shifted))
        n_vertices = self.n_vertices + other.n_vertices
        return replace(
            self, entries=entries, n_vertices=n_vertices, unreached=self.unreached + other.unreached
        )

    def pooled(self) -> "Atlas":
        """Join the hemispheres, so that L_V1 and R_V1 become V1. A region on one side keeps its name."""
        n_sides = Counter(area_of(region) for region in self.regions if SIDE.match(region))
        return self.renamed([area_of(name) if n_sides[area_of(name)] == 2 else name for name in self.regions])

    def matching(self, pattern: str) -> list[str]:
        """Return the regions of a selection that one of its names, wildcards or groups has chosen."""
        return [region.name for region in self.entries if pattern in region.chosen_by]


def _join_namesakes(named: Iterable[tuple[str | None, Region]]) -> tuple[Region, ...]:
    by_name: dict[str, list[Region]] = {}
    for name, region in named:
        if name:
            by_name.setdefault(name, []).append(region)
    return tuple(
        regions[0] if [region.name for region in regions] == [name] else Region.joining(name, regions)
        for name, regions in by_name.items()
    )


@functools.cache
def load_builtin_atlas(name: str) -> Atlas:
    """Load one of the atlases that come with tribe."""
    if name == "hcp22":
        return _sections_of_hcp()
    with np.load(ATLAS_FILE) as stored:
        regions = stored[f"{name}_regions"].tolist()
        return Atlas.from_labels(name, regions, stored[name], _label_numbers(name, len(regions)))


def _label_numbers(name: str, count: int) -> Sequence[int]:
    """Return the number that each region has in the atlas's usual files. HCP's count the left side first."""
    if name == "desikan":  # as in FreeSurfer's aparc+aseg, where 4 is the corpus callosum
        return [side + number for side in (1000, 2000) for number in range(1, 36) if number != 4]
    if name.startswith("yeo"):  # a network has one number on both sides
        return 2 * list(range(1, count // 2 + 1))
    return range(1, count + 1)


def _sections_of_hcp() -> Atlas:
    areas, sections = load_builtin_atlas("hcp"), list(glossaries()["hcp22"])
    index_of_area = [
        sections.index(glossaries()["hcp"][area_of(region)].section) + len(sections) * region.startswith("R_")
        for region in areas.regions
    ]
    labels = np.where(areas.labels < 0, areas.labels, np.array(index_of_area)[areas.labels])
    names = [f"{side}_{section}" for side in "LR" for section in sections]
    return Atlas.from_labels("hcp22", names, labels, 2 * list(range(1, len(sections) + 1)))
