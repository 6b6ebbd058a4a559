"""Read and check a BIDS events table."""

import math
import os
import re
import unicodedata
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

from tribe.core.arrays import MAX_HOURS
from tribe.core.errors import TribeError, prefix_errors
from tribe.core.files import PathName, as_path
from tribe.core.marks import DESIGN_VERSION, DESIGN_VERSION_COLUMN
from tribe.core.text import text_as_name
from tribe.inputs import suffixes
from tribe.inputs.events.trials import Design, Trial
from tribe.inputs.tables import Table, TableRow, has_columns, may_read_as_empty, read_table
from tribe.inputs.transcripts.spans import parse_seconds

MAX_CONDITION_LENGTH = 200  # in characters
_TIMES, _WORDS = ("onset", "duration"), ("word", "text")
_OPTIONAL = ("trial_type", "stim_file", *_WORDS, DESIGN_VERSION_COLUMN)
_TOTAL = re.compile(r"(?i)(grand )?totals?:?|sum:?")


def is_events_table(path: Path) -> bool:
    """Return True for a table with the columns `onset` and `stim_file`, unless it is a transcript."""
    return (
        path.suffix.lower() in (".tsv", ".csv", ".txt")
        and has_columns(path, ("onset", "stim_file"))
        and not times_one_recording(path)
    )


def times_one_recording(source: Any) -> bool:
    """Return True if a table's rows name one recording and give different words, as in story data sets."""
    try:
        rows = read_table(source, ("onset", "stim_file"), _WORDS, words=_WORDS).rows
    except TribeError:
        return False  # `read_events` reports the fault
    named = [row.cells for row in rows if row.cells["stim_file"]]
    if len({cells["stim_file"] for cells in named}) != 1:
        return False
    suffix = Path(named[0]["stim_file"]).suffix.lower()
    if suffix in suffixes.SOUND:
        words = {cells["word"] or cells["text"] for cells in named}
    elif suffix in suffixes.VIDEO:  # one silent video may be shown again with other captions in `text`
        words = {cells["word"] for cells in named}
    else:
        return False
    return len(words - {""}) > 1


def read_events(source: Any, stimuli: PathName | None = None, *, to_present: bool = True) -> Design:
    """Read an events table from a file, a DataFrame or a mapping of columns.

    A `stim_file` is looked up in `stimuli`, or else in the table's folder and then in the data set's
    `stimuli/`. If the trials are `to_present`, every file must be found and no stimulus may begin before 0.
    """
    table = read_table(source, _TIMES, _OPTIONAL, words=_WORDS)
    folders = _stimulus_folders(table.path, stimuli)
    find = cache(lambda name: _find_file(name, folders, must_exist=to_present))
    with prefix_errors(table.path or "the events table"):
        _check_decimal_marks(table)
        trials = []
        for row in _without_total(table.rows):
            with prefix_errors(f"row {row.number}"):
                cells = _without_guards(row.cells)
                name, text = cells["stim_file"], cells["word"] or cells["text"]
                if name and may_read_as_empty(row.cells["word"] or row.cells["text"]):
                    text = ""  # R's NA beside a file is not a caption
                if not (cells["onset"] or name or text) and _names_stimuli(table):
                    continue  # such as a response that never came
                onset, duration = _parse_times(cells)
                if to_present and onset < 0 and (name or text):
                    raise TribeError(f"its onset is {onset:g} s; a stimulus cannot begin before 0")
                condition, file = parse_condition(cells["trial_type"]), find(name) if name else None
                trials.append(Trial(row.number, onset, duration, condition, file, text or None, name or None))
        if not trials:
            raise TribeError("it has no trials; add a row for each")
        if to_present and not any(trial.has_stimulus for trial in trials):
            raise TribeError("no row names a stimulus; fill a column named stim_file, word or text")
    return Design(tuple(sorted(trials, key=lambda trial: trial.onset)), table.path)


def parse_condition(name: str) -> str | None:
    """Spell a condition's name as it is typed: with composed accents and single spaces."""
    if len(name) > MAX_CONDITION_LENGTH:
        raise TribeError(
            f"the condition's name has {len(name):,} characters; the limit is {MAX_CONDITION_LENGTH}"
        )
    return " ".join(unicodedata.normalize("NFC", name).split()) or None


def _names_stimuli(table: Table) -> bool:
    return any(name in table.columns for name in ("stim_file", *_WORDS))


def _check_decimal_marks(table: Table) -> None:
    """Raise if a time such as 1,200 could be either 1.2 s or 1200 s."""
    times = [(row.number, row.cells[name]) for row in table.rows for name in _TIMES]
    with_comma = [(number, time) for number, time in times if "," in time]
    if with_comma and any("." in time for _, time in times):
        raise TribeError(
            f"row {with_comma[0][0]}: the times use both commas and points; write them all as 1234.5"
        )
    if with_comma and all(re.fullmatch(r"[1-9]\d?,\d{3}", time) for _, time in with_comma):
        number, time = with_comma[0]
        raise TribeError(
            f"row {number}: the comma in {time} may mark decimals or thousands; write the times as 1234.5"
        )


def _without_total(rows: list[TableRow]) -> list[TableRow]:
    """Drop a spreadsheet's closing row of sums, unless other rows use its label too."""
    labelled = [row for row in rows if any(map(_TOTAL.fullmatch, row.cells.values()))]
    if labelled == rows[-1:] and rows:
        labels = [rows[-1].cells[name] for name in ("stim_file", *_WORDS)]
        if not any(labels[1:]) and (not labels[0] or _TOTAL.fullmatch(labels[0])):
            return rows[:-1]
    return rows


def _without_guards(cells: dict[str, str]) -> dict[str, str]:
    """Remove the apostrophe that tribe saves before a cell that could pass for a formula or an empty one."""
    if not (version := cells[DESIGN_VERSION_COLUMN]):
        return cells
    if version.isdecimal() and float(version) > DESIGN_VERSION:
        raise TribeError(f"the design has format version {version[:10]}; upgrade tribe to read it")
    return {name: cell.removeprefix("'") for name, cell in cells.items()}


def _parse_times(cells: dict[str, str]) -> tuple[float, float | None]:
    if not cells["onset"]:
        raise TribeError("it has no onset; give one in seconds, or delete the row")
    onset = parse_seconds(cells["onset"])
    duration = parse_seconds(cells["duration"]) if cells["duration"] else None
    if duration is not None and duration < 0:
        raise TribeError(f"its duration is {duration:g} s; it cannot be negative")
    if not math.fabs(onset) + (duration or 0) <= MAX_HOURS * 3600:
        raise TribeError(f"it lies beyond {MAX_HOURS} hours; give times in seconds, not milliseconds")
    return onset, duration


def _stimulus_folders(table: Path | None, stimuli: PathName | None) -> list[Path]:
    """Return the folders in which a `stim_file` is looked up, in order."""
    if stimuli is not None:
        if not os.path.isdir(folder := as_path(stimuli)):
            raise TribeError(f"{folder}: no such folder; --stimuli names the folder that holds the stimuli")
        return [folder]
    own = table.parent if table else Path()
    above = [Path(os.path.abspath(own)), *Path(os.path.abspath(own)).parents]
    root = next((folder for folder in above if os.path.lexists(folder / "dataset_description.json")), own)
    return [own, root / "stimuli"]


def _find_file(name: str, folders: Sequence[Path], *, must_exist: bool) -> Path | None:
    # Windows separates folders with backslashes, and macOS stores accents apart from their letters.
    spellings = [name, *(unicodedata.normalize(form, name.replace("\\", "/")) for form in ("NFC", "NFD"))]
    paths = [folder / as_path(text_as_name(spelling)) for folder in folders for spelling in spellings]
    found = next(filter(os.path.isfile, paths), None)
    if found or not must_exist:
        return found
    if link := next(filter(os.path.islink, paths), None):
        raise TribeError(f"{link} is a link to a file that is absent; fetch it, as with `datalad get`")
    raise TribeError(
        f"there is no file {name[:200]!r} in {' or '.join(map(os.path.abspath, folders))}; "
        "correct the name, or give its folder as --stimuli"
    )
