"""What the regions' codes stand for, and which areas the field's common names, such as FFA, refer to."""

import csv
import functools
from typing import NamedTuple

from tribe.brain.surface import DATA

_SHARE_OF_NAMES = 0.9  # copies of an atlas differ in a few labels


class Entry(NamedTuple):
    long_name: str
    plain_name: str  # shown beside the code: the long name or, if that adds nothing, where it lies or ""
    section: str  # for HCP-MMP1's areas, the name of their region in hcp22


class CommonName(NamedTuple):
    """A name that no atlas defines, and the areas of HCP-MMP1 that it is usually taken to mean."""

    name: str
    spellings: tuple[str, ...]
    meaning: str
    areas: tuple[str, ...]
    topics: str  # further words that a search finds it by
    reading: str  # who reads it so, and who does not


@functools.cache
def glossaries() -> dict[str, dict[str, Entry]]:
    """Return the entry of each area, without its side, for each built-in atlas that has names."""
    by_atlas: dict[str, dict[str, Entry]] = {}
    for atlas, area, *names in _read_rows("names.tsv"):
        by_atlas.setdefault(atlas, {})[area] = Entry(*names)
    return by_atlas


def glossary_for(areas: set[str]) -> dict[str, Entry]:
    """Return the entries for an atlas. It is recognised by its areas, so a user's own copy has them too."""
    for glossary in glossaries().values():
        if len(areas & glossary.keys()) >= _SHARE_OF_NAMES * len(glossary):
            return glossary
    return {}


@functools.cache
def common_names() -> list[CommonName]:
    return [
        CommonName(name, tuple(filter(None, spellings.split(","))), meaning, tuple(areas.split("+")), *rest)
        for name, spellings, meaning, areas, *rest in _read_rows("common_names.tsv")
    ]


def common_name(text: str) -> CommonName | None:
    """Look up a common name, in any letter case."""
    for common in common_names():
        if text.casefold() in map(str.casefold, (common.name, common.meaning, *common.spellings)):
            return common
    return None


def _read_rows(name: str) -> list[list[str]]:
    return list(csv.reader((DATA / name).read_text(encoding="utf-8").splitlines()[1:], delimiter="\t"))
