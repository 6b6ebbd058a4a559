"""The manifest: a table of a run's stimuli for people to read. tribe never reads it back."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tribe.batch.names import without_folders
from tribe.batch.receipts import Output
from tribe.batch.survey import Survey
from tribe.core import writing
from tribe.core.marks import MANIFEST_COLUMNS, MANIFEST_VERSION, MANIFEST_VERSION_COLUMN
from tribe.core.text import name_as_text, printable
from tribe.core.writing import check_destination, write_together
from tribe.inputs.discovery import InputFiles
from tribe.inputs.ownership import is_manifest
from tribe.outputs.formats import tables


@dataclass(slots=True)
class ManifestRow:
    """The state of one stimulus in a run."""

    name: str  # its path below the input folder
    stimulus: InputFiles
    files: dict[Output, list[str] | None]  # for each output, the names of its files; None until it is done
    survey: Survey = field(default_factory=Survey)
    summary: dict[str, Any] = field(default_factory=dict)
    error: str | None = None

    @property
    def paths(self) -> list[Path]:
        return [output.path for output in self.files]

    @property
    def pending_outputs(self) -> list[Output]:
        return [output for output, files in self.files.items() if not files]

    @property
    def status(self) -> str:
        return "failed" if self.error else "pending" if self.pending_outputs else "done"

    @property
    def cause(self) -> str:
        """The error message without the stimulus's name."""
        path = self.stimulus.path
        return _without_prefixes(self.error or "", path.absolute(), path)

    @property
    def seconds(self) -> float | None:
        return self.summary.get("duration") or self.survey.seconds

    @property
    def words_from(self) -> str:
        return str((self.summary.get("extractors") or {}).get("words", ""))

    def written_files(self) -> list[Path]:
        paths = (output.path.with_name(name) for output, files in self.files.items() for name in files or ())
        return list(dict.fromkeys(paths))


def name_for(shard: tuple[int, int] | None) -> str:
    return f"manifest.{shard[0]}-of-{shard[1]}.tsv" if shard else "manifest.tsv"


def check_replaceable(path: Path, force: bool) -> None:
    check_destination(path)
    writing.check_replaceable(
        path, lambda path: None if is_manifest(path) else writing.NOT_WRITTEN_BY_TRIBE, force
    )


def write(path: Path, rows: Iterable[ManifestRow]) -> None:
    header, cells = (*MANIFEST_COLUMNS, MANIFEST_VERSION_COLUMN), (_cells(row, path.parent) for row in rows)
    write_together({path: lambda part: tables.write(part, path.name, header, cells)})


def _without_prefixes(message: str, *names: Path | str) -> str:
    message = printable(message)
    for name in names:
        message = message.removeprefix(printable(f"{name}: "))
    return message


def _cells(row: ManifestRow, folder: Path) -> list[object]:
    in_folder = ((output.name, files) for output, files in row.files.items() if output.folder == folder)
    outputs = [name[: name.rfind("/") + 1] + file for name, files in in_folder for file in files or ()]
    paths = [row.stimulus.path, *(output.path for output in row.files)]
    cause, *warnings = (
        _without_prefixes(
            without_folders(message, paths), paths[0], name_as_text(paths[0]), name_as_text(paths[0].name)
        )
        for message in (row.cause, *row.summary.get("warnings", ()))
    )
    stale = (output.name for output in row.pending_outputs if row.error and os.path.lexists(output.path))
    return [
        name_as_text(row.name),
        row.status,
        cause,
        f"{row.seconds:.2f}" if row.seconds else "",
        ",".join(row.summary.get("modalities") or ()),
        row.words_from,
        name_as_text("|".join(dict.fromkeys(outputs))),
        "|".join([*warnings, *(f"{name_as_text(name)} is not from this run" for name in stale)]),
        MANIFEST_VERSION,
    ]
