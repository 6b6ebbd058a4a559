"""Read a table of numbers with a row for each volume, with or without a header."""

import csv
import io
import itertools
import json
import reprlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from tribe.brain.images import check_volume_count
from tribe.core.arrays import Array
from tribe.core.errors import TribeError
from tribe.core.files import open_input
from tribe.inputs.tables import may_read_as_empty

SUFFIXES = (".tsv", ".csv")
MAX_MEGABYTES = 512
_NOT_PARCELS = ("", "unnamed: 0", "index", "volume", "time", "onset", "duration")


def read_numbers(path: Path) -> tuple[Array, list[str] | None]:
    """Return the values, with NaN for empty cells, and the columns' names if there is a header."""
    with open_input(path) as file:
        if path.stat().st_size > MAX_MEGABYTES * 2**20:
            raise TribeError(
                f"it is over {MAX_MEGABYTES} MB, the limit for a table of parcels; save it as .npy"
            )
        encoding = json.detect_encoding(file.read(4))
        file.seek(0)
        try:
            with io.TextIOWrapper(file, encoding, "replace") as lines:
                return _parse(lines)
        except csv.Error as error:
            raise TribeError("this is not a table of numbers; save it as .tsv or .csv") from error


def _parse(lines: Iterator[str]) -> tuple[Array, list[str] | None]:
    filled = (line for line in lines if line.strip(" \n") and not line.startswith(("# ", "sep=")))
    first = next(filled, "")
    delimiter = next((mark for mark in "\t;," if mark in first), " ")  # numpy.savetxt's default is a space
    rows = csv.reader(itertools.chain([first], filled), delimiter=delimiter, skipinitialspace=True)
    top = [cell.strip() for cell in next(rows, [])]
    is_header = _is_header(top)
    kept = [index for index, name in enumerate(top) if not (is_header and name.lower() in _NOT_PARCELS)]
    values: list[Array] = []
    n_empty = 0
    for row in rows if is_header else itertools.chain([top], rows):
        if not any(row):  # spreadsheets leave such rows at the end
            n_empty += 1
            continue
        check_volume_count(volume := len(values) + 1)
        if n_empty:
            raise TribeError(f"volume {volume} has no values; give every volume of the run")
        if len(row) < len(top) or any(row[len(top) :]):
            raise TribeError(
                f"volume {volume} has {len(row):,} cells and the first row {len(top):,}; save it again"
            )
        numbers = [_number(row[index]) for index in kept]
        if None in numbers:
            cell = reprlib.repr(row[kept[numbers.index(None)]])
            raise TribeError(
                f"volume {volume} has {cell}, which is no number; give one column for each parcel"
            )
        values.append(np.array(numbers, np.float32))
    if not values:
        raise TribeError("the table has no rows of numbers; give one for each volume")
    return np.array(values), [top[index] for index in kept] if is_header else None


def _is_header(cells: list[str]) -> bool:
    """A header has mostly names, or numbers its columns in rising order, as pandas and nilearn do."""
    filled = [_number(cell) for cell in cells if cell]
    numbers = np.array([number for number in filled if number is not None])
    is_counting = len(numbers) > 1 and (numbers == numbers.round()).all() and (np.diff(numbers) > 0).all()
    return bool(is_counting) or len(numbers) < len(filled) / 2


def _number(cell: str) -> float | None:
    cell = cell.strip()
    try:
        return float(cell.replace(",", "."))
    except ValueError:
        return np.nan if not cell or may_read_as_empty(cell) else None
