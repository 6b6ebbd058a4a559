"""Match the columns of a parcel series to the regions of the atlas that made it."""

import functools
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tribe.brain.atlas import BACKGROUND, Atlas, Region, area_of
from tribe.brain.atlas_files import labels, volumes
from tribe.brain.atlas_files.opening import AtlasName, is_volume, open_atlas
from tribe.brain.surface import fsaverage5
from tribe.core.arrays import Array
from tribe.core.errors import TribeError, collect_warnings
from tribe.core.files import as_path, stamp_of

Layout = Sequence[Sequence[Region]]  # the regions that make up each column


@dataclass(frozen=True, eq=False)
class Parcels:
    """Which vertices each column of a parcel series stands for. The medial wall belongs to none."""

    columns: NDArray[np.intp]  # each vertex's column, or BACKGROUND
    count: int  # of columns, with those that reach no vertex

    def __len__(self) -> int:
        return self.count

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Parcels):
            return NotImplemented
        return self.count == other.count and np.array_equal(self.columns, other.columns)

    def __hash__(self) -> int:
        return hash((self.count, self.columns.tobytes()))

    @functools.cached_property
    def reached(self) -> NDArray[np.bool_]:
        """Whether each column has a vertex."""
        return np.isin(np.arange(self.count), self.columns)

    def average(self, values: NDArray[np.floating[Any]]) -> Array:
        """Turn (rows, vertices) into (rows, parcels). A parcel without vertices is NaN."""
        means = np.full((len(values), self.count), np.nan, np.float32)
        means[:, self.reached] = self._atlas.means(values)
        return means

    def spread(self, values: NDArray[Any]) -> Array:
        """Turn (..., parcels) into (..., vertices). A vertex outside every parcel is NaN."""
        spread = np.asarray(values, np.float32)[..., self.columns]
        spread[..., self.columns == BACKGROUND] = np.nan
        return spread

    @functools.cached_property
    def _atlas(self) -> Atlas:
        return Atlas.from_labels("", [str(column) for column in range(self.count)], self.columns)


def match_parcels(atlas: AtlasName, n_columns: int, names: Sequence[str] | None, size: int) -> Parcels:
    """Return the parcels of a series, for a prediction with `size` values at each time point.

    Columns go by their `names` if those are the atlas's names or label numbers, and else by position.
    """
    given = tuple(map(str, [atlas] if isinstance(atlas, str | os.PathLike) else atlas))
    stamps = tuple(tuple(stamp_of(as_path(part))) for name in given for part in (name, *name.split(",")))
    named, numbered = _open(given, stamps)
    if not named.files and any(name.startswith("17Networks") for name in names or ()):
        raise TribeError(
            f"its parcels are in Schaefer's 17-network order, which the built-in {named.name} is not; give "
            "the atlas file that made them"
        )
    layout = (names and _by_name(named, numbered, names)) or _by_position(numbered, n_columns)
    columns = np.full(size, BACKGROUND, np.intp)
    for column, regions in enumerate(layout):
        for region in regions:
            columns[region.vertices[fsaverage5().cortex[region.vertices]]] = column
    return Parcels(columns, n_columns)


@functools.lru_cache(maxsize=256)  # each subject may have an atlas, and each of their runs asks for it twice
def _open(atlas: tuple[str, ...], stamps: object) -> tuple[Atlas, Atlas]:
    """Return the atlas with its names, and with one region for each label whatever its name."""
    named = open_atlas(atlas)
    if not is_volume(named) or len(named.files) == 1:
        return named, named
    with collect_warnings([], quietly=True):
        numbered = volumes.read_volume(named.files[0], None)
    return named, Atlas(named.name, numbered.entries, numbered.n_vertices, numbered.unreached, named.files)


def _by_name(named: Atlas, numbered: Atlas, names: Sequence[str]) -> Layout | None:
    """Return None unless most names are known. The others are parcels outside the cortex."""
    if all(name.isdecimal() for name in names):
        by_number = _by_number(numbered)
        is_labelled = len(set(names)) == len(names) and all(int(name) in by_number for name in names)
        # Columns that count from 1 may only have been numbered, and say no more than their position.
        is_counted = [int(name) for name in names] == list(range(1, len(names) + 1))
        return [by_number[int(name)] for name in names] if is_labelled and not is_counted else None
    by_name = {region.name: region for region in (*named.unreached, *named.entries)}
    layout = []
    for name in names:
        side, area = labels.split_side(name)
        layout.append([by_name[key] for each in side or "LR" if (key := f"{each}_{area}") in by_name])
    known = [region for regions in layout for region in regions]
    is_named = sum(map(bool, layout)) > min(len(names), len(by_name) / 2) / 2
    return layout if is_named and len(set(known)) == len(known) else None


def _by_position(atlas: Atlas, n_columns: int) -> Layout:
    layouts = {len(layout): layout for layout in reversed(list(_layouts(atlas)))}
    if n_columns not in layouts:
        raise TribeError(
            f"it has {n_columns:,} columns, and the atlas {atlas.name} has {len(next(_layouts(atlas))):,} "
            "parcels; give (volumes, parcels), with the atlas that made them"
        )
    if atlas.name == "hcp" and not atlas.files:
        raise TribeError(
            "its columns are not named like L_V1, and copies of HCP's atlas differ in which side comes "
            "first; give the atlas file that made them, or a table with the names"
        )
    if joined := [region.name for region in atlas.entries if region.parts and len(region.numbers) > 1]:
        raise TribeError(f"the atlas has several labels named {joined[0]}; give each parcel its own name")
    return layouts[n_columns]


def _layouts(atlas: Atlas) -> Iterator[Layout]:
    """Yield the ways in which programs order an atlas's parcels, the likeliest first."""
    by_number = _by_number(atlas)
    is_shared = not is_volume(atlas) and any(len(regions) > 1 for regions in by_number.values())
    if is_shared:  # each hemisphere has numbers of its own, and the left comes first
        sides = [_by_number(atlas, side) for side in ("L_", "R_")]
        yield [regions for side in sides for regions in side.values()]
        yield [regions for side in sides for regions in _without_gaps(side)]
    if not is_shared or all(len({area_of(each.name) for each in same}) == 1 for same in by_number.values()):
        yield list(by_number.values())
        yield _without_gaps(by_number)


def _by_number(atlas: Atlas, prefix: str = "") -> dict[int, list[Region]]:
    """Return the regions that carry each label, in rising order of the labels."""
    by_number: dict[int, list[Region]] = {}
    for region in (*atlas.entries, *atlas.unreached):
        for number in region.numbers if region.name.startswith(prefix) else ():
            by_number.setdefault(number, []).append(region)
    return dict(sorted(by_number.items()))


def _without_gaps(by_number: dict[int, list[Region]]) -> Layout:
    """Return a column for every number up to the highest, since one subject's atlas may lack a parcel."""
    highest = min(max(by_number, default=0), labels.MAX_LABELS)
    return [by_number.get(number, []) for number in range(1, highest + 1)]
