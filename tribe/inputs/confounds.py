"""Read the confounds of a run: fMRIPrep's table, or any table of numbers with a row for each volume."""

import csv
import math
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tribe.core.errors import TribeError, prefix_errors
from tribe.core.files import as_path
from tribe.inputs.tables import MAX_ROWS, may_read_as_empty, read_text
from tribe.inputs.transcripts.cells import normalise

MAX_CONFOUNDS = 1000  # that are regressed out; fMRIPrep's table may hold more columns

_MOTION = ("transx", "transy", "transz", "rotx", "roty", "rotz")
_MOTION_BEFORE_1_2 = ("x", "y", "z", "rotx", "roty", "rotz")  # as fMRIPrep named them before version 1.2
_TISSUES = ("whitematter", "csf")
_COSINE = re.compile(r"cosine\d+")
_COMMENT = re.compile(r"\s*#(?![A-Z/0]+[!?]|N/A)")  # a spreadsheet's error, such as #REF!, is no comment
_ROW_NAMES = re.compile(r"|unnamed\d+")  # the header of the column in which pandas and R number the rows

Rows = list[tuple[int, list[str]]]  # each row's number as the user sees it, and its cells


@dataclass(frozen=True, eq=False)
class Confounds:
    """The series that are regressed out of one run."""

    values: NDArray[np.float64]  # (volumes, confounds)
    is_fmriprep: bool = False  # True if they are the motion, tissue and cosine columns of fMRIPrep's table
    path: Path | None = None

    def check_length(self, n_volumes: int) -> None:
        if len(self.values) != n_volumes:
            raise TribeError(
                f"{self.path or 'the table of confounds'} has {len(self.values):,} rows, but the recording "
                f"has {n_volumes:,} volumes; give this run's confounds, with a row for each volume"
            )


def read_confounds(source: Any) -> Confounds:
    """Read a file, a DataFrame, a mapping of columns, or an array of shape (volumes, confounds)."""
    if not isinstance(source, str | os.PathLike):
        with prefix_errors("the confounds"):
            return _from_cells(*_cells_in_memory(source), None)
    text = read_text(path := as_path(source))
    with prefix_errors(path):
        return _from_cells(*_cells_of_text(text), path)


def _cells_in_memory(source: Any) -> tuple[list[str] | None, Rows]:
    names = [str(name) for name in source] if isinstance(source, Mapping) else None
    try:
        array = np.asarray(np.transpose(list(source.values())) if names else source)
    except ValueError as error:
        raise TribeError("the columns differ in length; give each a value for each volume") from error
    if array.ndim not in (1, 2) or not array.size:
        raise TribeError("give a file, a DataFrame, or an array of shape (volumes, confounds)")
    if hasattr(source, "columns"):
        names = [str(name) for name in source.columns]
    rows = array.reshape(len(array), -1).tolist()
    return names, list(enumerate([["" if cell is None else str(cell) for cell in row] for row in rows]))


def _cells_of_text(text: str) -> tuple[list[str] | None, Rows]:
    """Return the header, if there is one, and the rows. FSL, SPM and HCP separate theirs with spaces."""
    if "\0" in text:
        raise TribeError("this is not a text file; save the table as .tsv or .csv")
    if text.count("\n") > MAX_ROWS:
        raise TribeError(f"the table has over {MAX_ROWS:,} rows, the limit; give the confounds of one run")
    lines = [
        (number, line)
        for number, line in enumerate(text.split("\n"), 1)
        if line.strip(" \t,;") and not _COMMENT.match(line)
    ]
    last = lines[-1][1] if lines else ""
    delimiter = next((mark for mark in "\t;," if mark in last), None)
    try:
        rows = [(number, _split(line, delimiter)) for number, line in lines]
    except csv.Error as error:
        raise TribeError("this is not a table of numbers; save it as .tsv or .csv") from error
    width = len(rows[-1][1]) if rows else 0
    first = next((index for index, (_, cells) in enumerate(rows) if _is_data(cells, width)), None)
    if first is None:
        raise TribeError("it holds no numbers; give a table with a row of numbers for each volume")
    # The header names the most columns: a title may lie above it, and a row of units below it.
    above = [cells for _, cells in rows[:first] if not any(cells[width:])]
    return max(above, key=lambda cells: sum(map(bool, cells)), default=None), rows[first:]


def _is_data(cells: list[str], width: int) -> bool:
    """Return True for a row of values, also if some are mistyped, so that those are reported."""
    return all(map(_is_value, cells)) or (len(cells) == width and any(map(_is_number, cells)))


def _split(line: str, delimiter: str | None) -> list[str]:
    cells = (
        next(csv.reader([line], delimiter=delimiter, skipinitialspace=True)) if delimiter else line.split()
    )
    return [cell.strip(' \t"\N{NO-BREAK SPACE}') for cell in cells]


def _parse(cell: str) -> float:
    """Return a cell's number, or NaN if it is empty. Raise ValueError for anything else."""
    if not cell or may_read_as_empty(cell):
        return math.nan
    if math.isinf(value := float(cell.replace(",", ".").replace("\N{MINUS SIGN}", "-"))):
        raise ValueError(cell)
    return value


def _is_value(cell: str) -> bool:
    try:
        _parse(cell)
    except ValueError:
        return False
    return True


def _is_number(cell: str) -> bool:
    return _is_value(cell) and not math.isnan(_parse(cell))


def _from_cells(header: list[str] | None, rows: Rows, path: Path | None) -> Confounds:
    width = len(rows[0][1])
    if header and len(header) == width - 1:
        # Either R has given its row numbers no name, or each row ends with a delimiter.
        header = ["", *header] if any(cells[-1] for _, cells in rows) else [*header, ""]
    if header is None or len(header) < width:  # a title is no header
        header = [f"column {number}" for number in range(1, width + 1)]
    names = [normalise(name) for name in header]
    of_fmriprep = _fmriprep_columns(names)
    chosen = of_fmriprep or [i for i, name in enumerate(names) if i or not _ROW_NAMES.fullmatch(name)]
    if len(chosen) > MAX_CONFOUNDS:
        raise TribeError(
            f"it has {len(chosen):,} columns, and the limit is {MAX_CONFOUNDS:,}; give a column for each "
            "confound, and a row for each volume"
        )
    values = np.empty((len(rows), len(chosen)))
    for target, (number, cells) in zip(values, rows, strict=True):
        if any(cells[len(header) :]):
            raise TribeError(f"row {number} has {len(cells)} cells, but there are {len(header)} columns")
        for position, column in enumerate(chosen):
            cell = cells[column] if column < len(cells) else ""
            try:
                target[position] = _parse(cell)
            except ValueError as error:
                raise TribeError(
                    f"row {number}: {cell[:40]!r} in {header[column][:40]} is not a number; correct it, or "
                    "delete that column"
                ) from error
    return Confounds(_without_gaps(values, [header[i] for i in chosen], rows), bool(of_fmriprep), path)


def _fmriprep_columns(names: list[str]) -> list[int]:
    """Return where fMRIPrep's table has motion, white matter, CSF and cosines, or [] for any other table."""
    for motion in (_MOTION, _MOTION_BEFORE_1_2):
        wanted = {*motion, *_TISSUES}
        if {*wanted, "framewisedisplacement"} <= set(names):
            return [i for i, name in enumerate(names) if name in wanted or _COSINE.fullmatch(name)]
    return []


def _without_gaps(values: NDArray[np.float64], names: list[str], rows: Rows) -> NDArray[np.float64]:
    """Drop empty columns, and fill the first row from the second, as nilearn does: a derivative has none."""
    is_filled = ~np.isnan(values).all(axis=0)
    if not is_filled.any():
        raise TribeError("it holds no numbers; give a table with a row of numbers for each volume")
    values[0] = np.where(np.isnan(values[0]), values[min(1, len(values) - 1)], values[0])
    if len(gaps := np.argwhere(np.isnan(values[1:]) & is_filled)):
        row, column = gaps[0]
        raise TribeError(
            f"row {rows[row + 1][0]} has no value in {names[column][:40]}; fill it in, or delete that column"
        )
    return values[:, is_filled]
