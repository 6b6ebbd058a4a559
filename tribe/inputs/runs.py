"""Read a study's table, which has a row for each run. No file that it names is opened here."""

import os
import re
import unicodedata
from pathlib import Path
from typing import Any, NamedTuple

from tribe.core.arrays import MAX_HOURS
from tribe.core.errors import TribeError, prefix_errors
from tribe.core.files import as_path
from tribe.core.series import LONGEST_TR, SHORTEST_TR
from tribe.core.text import text_as_name
from tribe.inputs.tables import TableRow, read_table
from tribe.inputs.transcripts.spans import parse_seconds

REQUIRED, OPTIONAL = ("subject", "stimulus", "recording"), ("onset", "tr", "confounds", "atlas")
MAX_RUNS = 20_000
MAX_SUBJECT_LENGTH = 100  # in characters


class RunRow(NamedTuple):
    number: int
    subject: str
    stimulus: Path
    recording: Path  # may end in `:KEY`, which names a data set in an HDF5 file
    onset: float
    tr: float | None
    confounds: Path | None
    atlas: Path | str | None  # a file, or the name of a built-in atlas


class RunTable(NamedTuple):
    path: Path | None
    rows: list[RunRow]

    @property
    def name(self) -> str:
        return str(self.path or "the table of runs")


def read_runs(source: Any) -> RunTable:
    """Read the table from a file, a DataFrame or a mapping of columns. Paths are relative to the file."""
    cells = read_table(source, REQUIRED, OPTIONAL, words=["subject"])
    table, folder = RunTable(cells.path, []), cells.path.parent if cells.path else Path()
    with prefix_errors(table.name):
        if not cells.rows:
            raise TribeError("it has no runs; add a row for each")
        if len(cells.rows) > MAX_RUNS:
            raise TribeError(f"it has over {MAX_RUNS:,} runs, the limit; split it by subject")
        spellings: dict[str, RunRow] = {}
        for row in cells.rows:
            with prefix_errors(f"row {row.number}"):
                table.rows.append(run := _parse_row(row, folder))
                if (first := spellings.setdefault(_spelt_loosely(run.subject), run)).subject != run.subject:
                    raise TribeError(
                        f"its subject is {run.subject}, and that of row {first.number} is {first.subject}; "
                        "spell one person alike in every row, and give two people clearly different names"
                    )
        # Beside other onsets, an empty cell may mean 0 or may have been forgotten.
        without_onset = [row.number for row in cells.rows if not row.cells["onset"]]
        if without_onset and any(run.onset for run in table.rows):
            raise TribeError(
                f"row {without_onset[0]}: it has no onset, although other rows have one; write 0 if the "
                "stimulus began with the recording"
            )
    return table


def _spelt_loosely(subject: str) -> str:
    """Ignore letter case and leading zeros, which a spreadsheet drops from the cells that are edited."""
    return subject.casefold().lstrip("0")


def _parse_row(row: TableRow, folder: Path) -> RunRow:
    cells = row.cells
    if empty := [name for name in REQUIRED if not cells[name]]:
        raise TribeError(f"it has no {' and no '.join(empty)}; fill that in, or delete the row")
    subject = " ".join(unicodedata.normalize("NFC", cells["subject"]).split())
    if len(subject) > MAX_SUBJECT_LENGTH:
        raise TribeError(
            f"the subject's name has {len(subject):,} characters; the limit is {MAX_SUBJECT_LENGTH}"
        )
    if re.fullmatch(r"-?[1-9]\d?,\d{3}", cells["onset"]):
        raise TribeError(
            f"the comma in {cells['onset']} may mark decimals or thousands; write the onset as 1234.5"
        )
    with prefix_errors("its onset"):
        onset = parse_seconds(cells["onset"]) if cells["onset"] else 0.0
    if not abs(onset) <= MAX_HOURS * 3600:
        raise TribeError(f"its onset lies beyond {MAX_HOURS} hours; give it in seconds, not milliseconds")
    with prefix_errors("its tr"):
        tr = parse_seconds(cells["tr"]) if cells["tr"] else None
    if tr is not None:
        check_recorded_tr(tr)
    paths = {name: _locate(cells[name], folder) for name in ("stimulus", "recording", "confounds", "atlas")}
    is_built_in = not paths["atlas"].suffix and not os.path.isfile(paths["atlas"])
    return RunRow(
        row.number,
        subject,
        paths["stimulus"],
        paths["recording"],
        onset,
        tr,
        paths["confounds"] if cells["confounds"] else None,
        (cells["atlas"] or None) if is_built_in or not cells["atlas"] else paths["atlas"],
    )


def check_recorded_tr(tr: float) -> None:
    if not SHORTEST_TR <= tr <= LONGEST_TR:
        raise TribeError(f"a TR of {tr:g} s is implausible; give it in seconds, in the column tr")


def _locate(name: str, folder: Path) -> Path:
    """Return a cell's path. Windows separates folders with backslashes, and macOS stores accents apart."""
    with_slashes = name.replace("\\", "/")
    spellings = [name, *(unicodedata.normalize(form, with_slashes) for form in ("NFC", "NFD"))]
    paths = [folder / as_path(text_as_name(spelling)) for spelling in spellings]
    return next(filter(os.path.lexists, paths), folder / as_path(text_as_name(with_slashes)))
