"""Write tables as `.tsv` or `.csv`."""

import csv
import hashlib
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path

from tribe.inputs.ownership import TABLE_RECORD
from tribe.outputs.context import WriteContext


def write_series(context: WriteContext, path: Path) -> None:
    """Write the mean of each region, with a row for each time point."""
    write(path, context.name, series_header(context), _series_rows(context))


def write_series_record(context: WriteContext, path: Path) -> None:
    """Write the hash of that table, for one whose header does not show that it is tribe's."""
    digest = hashlib.sha256()
    for line in _lines(context.name, series_header(context), _series_rows(context)):
        digest.update(line)
    path.write_text(TABLE_RECORD.encode(sha256=digest.hexdigest()), encoding="utf-8")


def series_header(context: WriteContext) -> list[str]:
    return ["time", *context.regions().regions]


def _series_rows(context: WriteContext) -> Iterator[list[object]]:
    times, means = context.series.times.round(6).tolist(), context.regions().means(context.series.data)
    return ([time, *row] for time, row in zip(times, means, strict=True))


def write(path: Path, name: str, header: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    """Write a table. `name` is the file's final name, and its suffix chooses the delimiter.

    Numbers get enough digits to be read back exactly.
    """
    with path.open("wb") as file:
        file.writelines(_lines(name, header, rows))


def _lines(name: str, header: Sequence[str], rows: Iterable[Iterable[object]]) -> Iterator[bytes]:
    line = io.StringIO(newline="")
    table = csv.writer(line, delimiter="," if name.lower().endswith(".csv") else "\t", lineterminator="\n")
    for row in chain([header], rows):
        table.writerow(map(_format_cell, row))
        yield line.getvalue().encode("utf-8", "backslashreplace")
        line.seek(0)
        line.truncate()


def _format_cell(value: object) -> str:
    """Format one cell. Text is kept on one line, and escaped if a spreadsheet would run it as a formula."""
    if not isinstance(value, str):
        return str(value) if value == value else "n/a"  # only NaN differs from itself
    text = re.sub(r"[\x00-\x1f\x7f]", lambda control: repr(control[0])[1:-1], value)
    return "'" + text if text.lstrip(' "').startswith(("=", "+", "-", "@")) else text
