"""Read a table with named columns as text, from a file, a DataFrame or a mapping of columns."""

import json
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from numbers import Real
from pathlib import Path
from typing import Any, NamedTuple

from tribe.core.errors import TribeError, prefix_errors
from tribe.core.files import as_path, open_input
from tribe.inputs.transcripts.cells import Header, normalise, possible_headers, split_rows

MAX_ROWS = 200_000
MAX_MEGABYTES = 64
_HEADER_WITHIN_BYTES = 2**18
_EMPTY = ("n/a", "#n/a")  # BIDS's empty cell, and a spreadsheet's
# R and pandas write these for an empty cell, but in a column of words they are words.
_EMPTY_UNLESS_WORDS = ("NA", "NaN", "nan", "<NA>")


class TableRow(NamedTuple):
    number: int  # as the user sees it: the line of a file, or the position from 0 in a DataFrame
    cells: dict[str, str]  # for every column that was asked for; "" if it is empty or the table lacks it


class Table(NamedTuple):
    path: Path | None  # None for a table in memory
    columns: list[str]  # those that were asked for and that it has
    rows: list[TableRow]


def read_table(
    source: Any, required: Sequence[str], optional: Sequence[str] = (), *, words: Sequence[str] = ()
) -> Table:
    """Return the cells of the named columns, without padding. Names match in any case and punctuation.

    In the columns listed in `words`, a cell such as `NA` is a word, unless another column has it too.
    """
    if isinstance(source, str | os.PathLike):
        text = read_text(path := as_path(source))
        with prefix_errors(path):
            table = _parse_text(text, required, optional)._replace(path=path)
    else:
        table = _from_columns(source, required, optional)
    for row in table.rows:
        row.cells.update({name: row.cells.get(name, "").strip() for name in (*required, *optional)})
    others = {cell for row in table.rows for name, cell in row.cells.items() if name not in words}
    empty = others.intersection(_EMPTY_UNLESS_WORDS)
    for row in table.rows:
        row.cells.update(
            {name: "" for name, cell in row.cells.items() if cell.lower() in _EMPTY or cell in empty}
        )
    return table._replace(rows=[row for row in table.rows if any(row.cells.values())])


def read_text(path: Path) -> str:
    """Return the text of a table's file, with every line ending in a line feed alone."""
    with open_input(path) as file:
        if path.stat().st_size > MAX_MEGABYTES * 2**20:
            raise TribeError(f"it is over {MAX_MEGABYTES} MB, the limit for a table; split it into parts")
        return _decode(file.read())


def may_read_as_empty(cell: str) -> bool:
    return cell.lower() in _EMPTY or cell in _EMPTY_UNLESS_WORDS


def has_columns(path: Path, columns: Sequence[str]) -> bool:
    """Return whether a file is a table with these columns. Only its start is read."""
    try:
        with open_input(path) as file:
            _find_header(_decode(file.read(_HEADER_WITHIN_BYTES)), columns)
    except TribeError:
        return False
    return True


def _decode(content: bytes) -> str:
    text = content.decode(json.detect_encoding(content), "replace")
    return re.sub(r"\r\r\n|\r\n?", "\n", text).replace("\N{BYTE ORDER MARK}", "")


def _find_header(text: str, required: Sequence[str]) -> Header:
    missing = list(required)
    for header in possible_headers(text, [normalise(name) for name in required]):
        lacking = [name for name in required if normalise(name) not in header.names]
        if not lacking:
            return header
        missing = min(missing, lacking, key=len)
    if "\0" in text:
        raise TribeError("this is not a text file; save the table as .tsv or .csv")
    raise TribeError(_describe_missing(missing, required))


def _describe_missing(missing: Sequence[str], required: Sequence[str]) -> str:
    return f"the table has no column named {' or '.join(missing)}; it needs {', '.join(required)}"


def _locate(names: list[str], wanted: Iterable[str]) -> dict[str, int]:
    """Return the index of each wanted column that is among the normalised `names`."""
    found = [name for name in wanted if normalise(name) in names]
    if doubled := [name for name in found if names.count(normalise(name)) > 1]:
        raise TribeError(f"two columns are named {doubled[0]}; keep one")
    return {name: names.index(normalise(name)) for name in found}


def _check_row_count(count: int) -> None:
    if count > MAX_ROWS:
        raise TribeError(f"the table has over {MAX_ROWS:,} rows, the limit; split it into parts")


def _parse_text(text: str, required: Sequence[str], optional: Sequence[str]) -> Table:
    header = _find_header(text, required)
    header.check_length()
    _check_row_count(text.count("\n") - header.line)
    columns, rows = _locate(header.names, (*required, *optional)), []
    for line, cells in split_rows(text.split("\n"), header, max(columns.values()) + 1):
        picked = {name: cells[index] for name, index in columns.items() if index < len(cells)}
        if all(normalise(picked.get(name, "")) == normalise(name) for name in required):
            continue  # files joined end to end repeat their header
        if any(re.search("[\0\N{REPLACEMENT CHARACTER}]", cell) for cell in picked.values()):
            raise TribeError(f"row {line} is not UTF-8 or UTF-16 text; save the table as UTF-8")
        rows.append(TableRow(line, picked))
    return Table(None, list(columns), rows)


def _from_columns(source: Any, required: Sequence[str], optional: Sequence[str]) -> Table:
    if not (isinstance(source, Mapping) or hasattr(source, "columns")):
        raise TribeError(
            f"a {type(source).__name__} is not a table; give a file, a DataFrame or a dict of columns"
        )
    keys = list(source if isinstance(source, Mapping) else source.columns)
    columns = _locate([normalise(str(key)) for key in keys], (*required, *optional))
    if missing := [name for name in required if name not in columns]:
        raise TribeError(_describe_missing(missing, required))
    cells = {}
    for name, index in columns.items():
        column = source[keys[index]]
        if isinstance(column, str | Mapping) or not hasattr(column, "__len__"):
            raise TribeError(f"the column {name} is not a list; give it one value for each row")
        _check_row_count(len(column))
        cells[name] = [_as_text(value) for value in column]
    if len({len(column) for column in cells.values()}) > 1:
        lengths = ", ".join(f"{name} has {len(column)}" for name, column in cells.items())
        raise TribeError(f"the columns differ in length: {lengths}")
    rows = (dict(zip(cells, row, strict=True)) for row in zip(*cells.values(), strict=True))
    return Table(None, list(columns), [TableRow(number, row) for number, row in enumerate(rows)])


def _as_text(value: Any) -> str:
    """Spell a value as a file would. pandas makes floats of whole numbers in a column with an empty cell."""
    if isinstance(value, str):
        return value
    if value is None or str(value) in _EMPTY_UNLESS_WORDS:
        return ""
    return str(value).removesuffix(".0") if isinstance(value, Real) else str(value)
