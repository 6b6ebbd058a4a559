"""Find and read the list that names a volume's labels."""

import csv
import os
import re
from collections.abc import Sequence
from itertools import product
from pathlib import Path

from tribe.brain.atlas_files.labels import NOT_A_REGION
from tribe.core.errors import TribeError, warn
from tribe.core.files import open_input

SUFFIXES = (".tsv", ".csv", ".txt", ".lut")
MAX_BYTES = 2**24

_MAX_TITLE_LINES = 20
_NUMBER_COLUMNS = ("index", "id", "number", "value", "roi label", "label")
_NAME_COLUMNS = ("name", "roi name", "region", "label")
_NUMBER = re.compile(r"(\d{1,10})(?:[.,]0*)?")
_WITHOUT_COLOUR = re.compile(r"(.+?)(?:(?:\s+[\d.]+){3,4})?")
_REMEDY = "give a table with the columns index and name"


def find_beside(volume: Path) -> Path | None:
    """Return the list that has the volume's name, or else the BIDS `_dseg.tsv` that applies to it."""
    stem = re.sub(r"(?i)\.nii(\.gz)?$", "", volume.name)
    for start in (stem, f"{stem}.nii", f"{stem}_labels"):
        for suffix in SUFFIXES:
            if os.path.isfile(path := volume.with_name(start + suffix)):
                return path
    # In BIDS, a table applies to every image that has all of its entities, such as those of each resolution.
    entities = set(stem.split("_"))
    tables = [path for path in volume.parent.glob("*dseg.tsv") if set(path.stem.split("_")) <= entities]
    return max(sorted(tables), key=lambda path: path.stem.count("_"), default=None)


def read_label_list(path: Path, numbers: Sequence[int]) -> dict[int, str]:
    """Return the name of each label. `numbers` are those that the volume holds, in rising order."""
    with open_input(path) as file:
        if len(content := file.read(MAX_BYTES + 1)) > MAX_BYTES:
            raise TribeError(f"it is beyond the limit of {MAX_BYTES >> 20} MiB for a label list; {_REMEDY}")
        try:
            lines = content.decode("utf-8-sig").splitlines(keepends=True)
            lines = [line for line in lines if line.strip().strip('\t,;" ')]
            names = _parse(lines, numbers)
        except UnicodeDecodeError as error:
            raise TribeError("it is not UTF-8 text; save it as UTF-8") from error
        except csv.Error as error:
            raise TribeError(f"it is not a table ({error}); {_REMEDY}") from error
        unnamed = [number for number in numbers if number not in names]
        if unnamed and len(unnamed) == len(numbers):
            raise TribeError(
                f"it names none of the volume's labels, which begin with {numbers[0]}; {_REMEDY}"
            )
        if unnamed and 0 in names and not NOT_A_REGION.search(names[0]):
            raise TribeError(
                f"it calls label 0 {names[0]!r} and has no label {unnamed[0]}, so it seems to count from 0; "
                "give each name the number that it has in the volume"
            )
    if unnamed:
        warn(f"{path} does not name {len(unnamed):,} of the volume's labels, so they keep their numbers")
    return {number: name for number, name in names.items() if number}  # in a volume, 0 is the background


def _parse(lines: list[str], numbers: Sequence[int]) -> dict[int, str]:
    for start, delimiter in product(range(min(len(lines), _MAX_TITLE_LINES)), "\t,;"):
        cells = next(csv.reader([lines[start]], delimiter=delimiter, skipinitialspace=True))
        header = [cell.strip().casefold() for cell in cells]
        number_at = next((header.index(name) for name in _NUMBER_COLUMNS if name in header), None)
        name_columns = [header.index(name) for name in _NAME_COLUMNS if name in header]
        name_at = next((column for column in name_columns if column != number_at), None)
        if number_at is not None and name_at is not None:
            rows = csv.reader(lines[start + 1 :], delimiter=delimiter, skipinitialspace=True)
            # A row may also begin with a colour such as #ff0000, so only a single cell is a comment.
            padded = (row + [""] * len(header) for row in rows if len(row) > 1 or not row[0].startswith("#"))
            return _by_number([(row[number_at], row[name_at]) for row in padded])
    lines = [line.strip() for line in lines if not line.lstrip().startswith("#")]
    if not lines:
        raise TribeError(f"it is empty; {_REMEDY}")
    pairs = [_number_and_name(line) for line in lines]
    if any(_NUMBER.fullmatch(number) for number, _ in pairs):
        return _by_number(pairs)
    return _by_position(lines, numbers)


def _number_and_name(line: str) -> tuple[str, str]:
    """Split a line without a header, such as FreeSurfer's `17 Left-Hippocampus 220 216 20 0`."""
    if match := re.match(r'\s*"?\d+"? *([\t,;])', line):
        number, name, *_ = *filter(str.strip, next(csv.reader([line], delimiter=match[1]))), ""
    else:
        number, name, *_ = *line.split(maxsplit=1), "", ""
    colourless = _WITHOUT_COLOUR.fullmatch(name.strip()[:1000])
    # AAL's lists end each line with a code of four digits.
    return number.strip(), re.sub(r"\s\d{4}$", "", colourless[1]) if colourless else ""


def _by_number(pairs: list[tuple[str, str]]) -> dict[int, str]:
    names: dict[int, str] = {}
    for text, cell in pairs:
        name = "" if cell.strip() == "n/a" else cell.strip()
        if not (number := _NUMBER.fullmatch(text.strip())):
            raise TribeError(f"the row of {name[:60]!r} has {text[:60]!r} as its label number; {_REMEDY}")
        if names.setdefault(int(number[1]), name) != name:
            raise TribeError(f"it gives label {number[1]} two names; keep one")
    return names


def _by_position(names: list[str], numbers: Sequence[int]) -> dict[int, str]:
    """Number a list of bare names, if it is clear where the counting starts."""
    first = 0 if NOT_A_REGION.search(names[0]) else 1
    highest = max(numbers, default=0)
    if first + len(names) - 1 == highest:
        return dict(enumerate(names, first))
    raise TribeError(
        f"it has {len(names):,} unnumbered lines, and the volume's labels go up to {highest:,}; {_REMEDY}"
    )
