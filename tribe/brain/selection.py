"""Select an atlas's regions by name or wildcard, and join them into groups such as `early=V1+V2+V3`."""

import difflib
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import NamedTuple

from tribe.brain.atlas import SIDE, Atlas, Region, area_of
from tribe.brain.glossary import common_name
from tribe.core.errors import TribeError

RegionNames = str | Iterable[str]  # separated by commas, or in a list

_EXAMPLE = "write a group as early=V1+V2+V3"
_PLUS = re.compile(r"\+(?!\s*(?:\+|$))")  # a plus that ends a name, as in MT+, separates nothing


class Group(NamedTuple):
    name: str
    members: tuple[str, ...]  # names or wildcards


def split_patterns(regions: RegionNames | None) -> tuple[str, ...]:
    """Return each name, wildcard and group that a user has listed."""
    if regions is None:
        return ()
    listed = [regions] if isinstance(regions, str) or not isinstance(regions, Iterable) else regions
    patterns = tuple(filter(None, (part.strip() for names in listed for part in str(names).split(","))))
    if not patterns:
        raise TribeError("no region is named; give names or wildcards such as V1,STS*")
    return patterns


def parse_group(pattern: str, atlas: Atlas) -> Group | None:
    """Return the group that a pattern defines, or None if it is a name or a wildcard."""
    if "=" not in pattern or _find(atlas.entries, pattern):  # a user's label may hold an equals sign
        return None
    name, _, members = (part.strip() for part in pattern.partition("="))
    group = Group(name, tuple(member.strip() for member in _PLUS.split(members)))
    if not area_of(name) or not all(group.members):
        raise TribeError(f"the group {pattern!r} lacks a name or a member; {_EXAMPLE}")
    return group


def select(atlas: Atlas, patterns: Iterable[str]) -> Atlas:
    """Return the regions and groups that are asked for, in that order. A name without a side means both."""
    chosen: dict[str, Region] = {}
    sides_taken: set[str] = set()
    for pattern in dict.fromkeys(patterns):
        group = parse_group(pattern, atlas)
        if group:
            # L_x and R_x may be two groups, but x takes both of those names.
            sides = {group.name} if SIDE.match(group.name) else {f"L_{group.name}", f"R_{group.name}"}
            if sides & sides_taken:
                raise TribeError(f"two groups are named {area_of(group.name)!r}; give each its own name")
            sides_taken |= sides
        regions = _regions_of_group(atlas, group) if group else find_regions(atlas, pattern)
        for region in regions:
            earlier = chosen.get(region.name, region)
            chosen[region.name] = replace(region, chosen_by=(*earlier.chosen_by, pattern))
    return replace(atlas, entries=tuple(chosen.values()))


def find_regions(atlas: Atlas, pattern: str) -> list[Region]:
    """Return the regions that match a name or a wildcard. If there is none, raise with a suggestion."""
    if regions := _find(atlas.entries, pattern):
        return regions
    if _find(atlas.unreached, pattern):
        raise TribeError(
            f"the region {pattern!r} of the atlas {atlas.name} reaches no vertex of the cortex; leave it "
            "out, or enlarge it"
        )
    raise TribeError(f"the atlas {atlas.name} has no region {pattern!r}; {suggest(atlas, pattern)}")


def _regions_of_group(atlas: Atlas, group: Group) -> list[Region]:
    """Return a region for each side, or a single one if every member names its side."""
    if any(area_of(group.name) == area_of(region) for region in atlas.regions):
        raise TribeError(
            f"the atlas {atlas.name} already has a region {area_of(group.name)!r}; rename the group"
        )
    members = [region for member in group.members for region in find_regions(atlas, member)]
    if (side := SIDE.match(group.name)) and not all(region.name.startswith(side[0]) for region in members):
        raise TribeError(
            f"the group {group.name!r} is named for one side, and has members on the other; begin each "
            f"member with {side[0]}, or take it off the group's name"
        )
    if side or all(SIDE.match(member[:2].upper()) for member in group.members):
        return [Region.joining(group.name, members)]
    by_side = {side: [region for region in members if region.name.startswith(side)] for side in ("L_", "R_")}
    return [Region.joining(side + group.name, regions) for side, regions in by_side.items() if regions]


def _find(regions: Sequence[Region], pattern: str) -> list[Region]:
    # Try the exact letter case first: in the HCP atlas, p* and P* are different regions.
    for normalise in (str, str.casefold):
        wanted = normalise(pattern)
        # Only a pattern with an underscore is compared with the side, or L* would match every left region.
        spellings = (area_of, str) if "_" in pattern else (area_of,)
        if matches := [
            region
            for region in regions
            if any(_matches(normalise(spell(region.name)), wanted) for spell in spellings)
        ]:
            return matches
    return []


def _matches(name: str, pattern: str) -> bool:
    return name == pattern or fnmatchcase(name, pattern)


def suggest(atlas: Atlas, pattern: str) -> str:
    """Say what a user may have meant by a name that the atlas lacks."""
    if common := common_name(area_of(pattern)):
        side = pattern.removesuffix(area_of(pattern))
        group = f"{side}{common.name}={'+'.join(side + area for area in common.areas)}"
        where = "" if common.areas[0] in atlas.glossary else " with --atlas hcp"
        return f"that is a common name ({common.meaning}). {common.reading} Select {group}{where}"
    if "+" in pattern.rstrip("+"):
        return f"to join regions, name them: {_EXAMPLE}"
    spellings = {name.casefold(): name for region in atlas.regions for name in (area_of(region), region)}
    if similar := [spellings[name] for name in difflib.get_close_matches(pattern.casefold(), spellings)]:
        return f"did you mean {' or '.join(similar)}?"
    return f"it has {', '.join(atlas.regions[:4])}... `tribe regions` lists and searches them"
