"""Find the header of a table, and split its lines into cells."""

import csv
import re
from collections.abc import Collection, Iterable, Iterator
from itertools import islice
from typing import NamedTuple

from tribe.core.errors import TribeError
from tribe.inputs.transcripts.spans import NotATranscriptError

# The names that each column may have, with the preferred one first, as `normalise` spells them.
COLUMNS = {
    "word": ("word", "words", "text", "token", "transcript", "utterance", "wordspertr", "label"),
    "start": ("start", "onset", "starttime", "begin", "wordonset", "onsetspertr", "onsets", "tmin", "xmin"),
    "duration": ("duration", "dur", "wordduration", "durationspertr"),
    "end": ("end", "stop", "endtime", "offset", "wordoffset", "offsets", "tmax", "xmax"),
    "type": ("type", "tier", "tiername"),
    "speaker": (
        "speaker",
        "speakerid",
        "speakername",
        "spk",
        "talker",
        "channel",
        "who",
        "voice",
        "character",
    ),
}
NO_WORD_COLUMN = "this is not a table of timed words: it needs a column named word or text"
_NON_BLANK_LINE = re.compile(r"(?m)^[ \t,;]*+.+")
_MAX_TITLE_LINES = 30  # how far down the header is looked for
_LONGEST_NAME = 40  # of a needed column; longer cells are skipped, so that prose is searched quickly
_MAX_HEADER_LENGTH = 500_000  # in characters; enough for 16,384 columns, which is all that Excel has


class Header(NamedTuple):
    line: int
    delimiter: str
    cells: list[str]
    names: list[str]  # the cells as `normalise` spells them
    length: int  # of the whole line, in characters

    def check_length(self) -> None:
        if self.length > _MAX_HEADER_LENGTH:
            raise TribeError(
                f"its header is over {_MAX_HEADER_LENGTH:,} characters long, the limit; "
                "keep only the columns that are needed"
            )


class Row(NamedTuple):
    line: int
    cells: list[str]


def normalise(name: str) -> str:
    """Spell a column's name in lower case, without spaces, punctuation or a unit of seconds."""
    return re.sub(r"(?<![\W_])[\W_]++(s|secs?|seconds)\W*+$|[\W_]", "", name.lower())


def possible_headers(text: str, wanted: Collection[str]) -> Iterator[Header]:
    """Yield each of the first lines, split at each delimiter, if it names any of the `wanted` columns.

    Titles and blank lines may precede a table's header.
    """
    for match in islice(_NON_BLANK_LINE.finditer(text), _MAX_TITLE_LINES):
        for delimiter in "\t,;|":
            cells = _split_line(match[0][:_MAX_HEADER_LENGTH], delimiter, skip_spaces=True)
            names = {cell: normalise(cell) for cell in set(cells) if len(cell.strip()) <= _LONGEST_NAME}
            if any(name in wanted for name in names.values()):
                number = text.count("\n", 0, match.start()) + 1
                yield Header(number, delimiter, cells, [names.get(cell, "") for cell in cells], len(match[0]))


def find_header(text: str) -> Header:
    """Return the first line that names the columns of a table of words."""
    missing = "a header with the columns text (or word), start (or onset) and duration (or end)"
    for header in possible_headers(text, COLUMNS["start"]):
        roles = {role for role, aliases in COLUMNS.items() if any(name in header.names for name in aliases)}
        if "word" in roles and roles & {"duration", "end"}:
            header.check_length()
            return header._replace(names=[normalise(cell) for cell in header.cells])
        if "word" in roles:
            missing = "a column named duration or end"
        elif roles & {"duration", "end"}:
            missing = "a column named word or text"
    raise NotATranscriptError(f"this is not a table of timed words: it needs {missing}")


def find_columns(names: list[str]) -> dict[str, int]:
    """Return the index in the header of each of `COLUMNS` that the table has."""
    chosen = {
        role: next((name for name in aliases if name in names), None) for role, aliases in COLUMNS.items()
    }
    if chosen["duration"]:
        chosen["end"] = None  # in Meta's tables, `offset` is a position in a file and not the word's end
    for role, name in chosen.items():
        if name and role != "speaker" and names.count(name) > 1:
            raise TribeError(f"two columns are named {name}; keep one")
    return {role: names.index(name) for role, name in chosen.items() if name}


def split_rows(lines: list[str], header: Header, n_kept: int) -> list[Row]:
    """Return the first `n_kept` cells of each row below the header, skipping blank lines and comments."""
    delimiter = header.delimiter
    # A space before a word is kept, since it tells a word from a piece of one. Before a quote it is padding.
    padded_quote = re.compile(rf'(?:^|{re.escape(delimiter)}) ++"')
    skip_spaces = any(' "' in line and padded_quote.search(line) for line in lines[header.line :])
    reader = csv.reader(
        (line + "\n" for line in lines[header.line :]),
        delimiter=delimiter,
        strict=True,
        skipinitialspace=skip_spaces,
    )
    try:
        return _keep_rows((Row(header.line + reader.line_num, cells) for cells in reader), header, n_kept)
    except csv.Error:  # the quotes are part of the words, so split each line separately
        numbered = enumerate(lines[header.line :], header.line + 1)
        rows = (Row(number, _split_line(line, delimiter, skip_spaces)) for number, line in numbered)
        return _keep_rows(rows, header, n_kept)


def _keep_rows(rows: Iterable[Row], header: Header, n_kept: int) -> list[Row]:
    """Drop rows without data. Raise csv.Error for a stray quote, and TribeError for too many cells."""
    delimiter, n_columns = header.delimiter, len(header.cells)
    kept = []
    padded: list[tuple[int, int]] = []  # the line and the length of each row whose extra cells are empty
    overfull: list[tuple[int, int]] = []
    for line, cells in rows:
        joined = "".join(cells)
        # A stray quote makes one cell of all rows up to the next quote.
        if "\n" in joined and any("\n" in cell and cell.count(delimiter) >= n_columns - 1 for cell in cells):
            raise csv.Error
        if not joined.strip() or (cells[0].lstrip(" ").startswith("#") and not "".join(cells[1:]).strip()):
            continue
        kept.append(Row(line, cells[:n_kept]))
        if len(cells) > n_columns:
            (overfull if "".join(cells[n_columns:]).strip() else padded).append((line, len(cells)))
    if wrong := overfull + ([] if delimiter == "\t" or len(padded + overfull) == len(kept) else padded):
        line, n_cells = min(wrong)
        raise TribeError(
            f"line {line} has {n_cells} cells and the header {n_columns}; "
            f"put quotes around cells that hold {delimiter!r}"
        )
    return kept


def _split_line(line: str, delimiter: str, skip_spaces: bool) -> list[str]:
    """Split one line into cells. If its quotes are not valid CSV, they are kept as part of the words."""
    try:
        return next(csv.reader([line], delimiter=delimiter, strict=True, skipinitialspace=skip_spaces), [])
    except csv.Error:
        return line.split(delimiter)
