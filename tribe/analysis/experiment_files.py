"""Name the files in an experiment's folder, and write its design as an events table."""

import os
import re
import unicodedata
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from tribe.analysis.contrasts import GROUP_MAPS
from tribe.analysis.findings import FindingFiles
from tribe.core import marks
from tribe.core.errors import TribeError, warn
from tribe.core.spaces import Space
from tribe.core.text import folded_name, name_as_text, text_as_name
from tribe.inputs.events.trials import Design
from tribe.inputs.ownership import is_written_by_tribe
from tribe.inputs.tables import may_read_as_empty
from tribe.outputs.checks import check_destinations, check_formats
from tribe.outputs.formats import tables
from tribe.outputs.names import files_of, name_in_folder, planned_files
from tribe.outputs.options import SaveOptions
from tribe.outputs.registry import format_of

_PREFIX = "contrast-"
_MAX_STEM_BYTES = 100


@dataclass(frozen=True)
class ExperimentFiles:
    """Where each part of an experiment's result goes."""

    folder: Path
    contrasts: dict[str, list[Path]]  # what `Contrast.save` is given for each
    design: Path | None  # None if that very file was run

    @classmethod
    def of(
        cls, folder: Path, design: Design, contrasts: Iterable[str], formats: Sequence[str]
    ) -> "ExperimentFiles":
        paths = {
            name: [folder / name_in_folder(stem, suffix) for suffix in formats]
            for name, stem in _stems(contrasts).items()
        }
        table = folder / "design.tsv"
        was_run = design.path and os.path.isfile(table) and table.samefile(design.path)
        return cls(folder, paths, None if was_run else table)

    @property
    def report(self) -> Path:
        return self.folder / "report.html"

    @property
    def prediction(self) -> Path:
        return self.folder / "prediction.npz"

    @property
    def curves(self) -> Path:
        return self.folder / "curves.tsv"

    @property
    def paths(self) -> list[Path]:
        """All outputs, without the sidecars and second hemispheres that come with them."""
        maps = (
            path for paths in self.contrasts.values() for path in FindingFiles.of(paths, GROUP_MAPS).paths
        )
        return [self.report, *maps, self.curves, self.prediction, *filter(None, [self.design])]

    def check(self, inputs: Sequence[Path], options: SaveOptions) -> None:
        """Raise unless every file can be written without destroying one of the user's."""
        files = planned_files(self.paths, ablate=False, with_mask=options.with_mask)
        check_destinations(files, [*inputs, *options.inputs], options.force)

    def check_formats(self, space: Space, options: SaveOptions) -> None:
        """Raise unless the formats can hold values in this space. The report is left out without a cortex."""
        check_formats([path for path in self.paths if path != self.report], space, options)

    def warn_about_leftovers(self) -> None:
        """Warn if the folder has other contrasts' files, which could be taken for this run's."""
        current = {folded_name(file.name) for file in files_of(self.paths)}
        others = (file for file in self.folder.glob(f"{_PREFIX}*") if folded_name(file.name) not in current)
        if old := sorted(file for file in others if "_mask." not in file.name and is_written_by_tribe(file)):
            warn(f"{self.folder} still holds {len(old)} files from an earlier run, such as {old[0].name}")


def check_folder_name(folder: Path) -> None:
    """Raise if the name is that of a single output file."""
    try:
        format_of(folder)
    except TribeError:
        return
    if not os.path.isdir(folder):
        raise TribeError(f"{folder}: an experiment writes several files; name a folder, such as results/")


def write_design(design: Design, destination: Path, path: Path) -> None:
    """Write an events table that can be run again from `destination`. `path` is its temporary name."""
    folder = os.path.realpath(destination.parent)
    rows = (
        [
            trial.onset,
            "n/a" if trial.duration is None else trial.duration,
            _guarded(trial.condition),
            _guarded(_relative_name(trial.file, folder) if trial.file else None),
            _guarded(" ".join((trial.text or "").split())),
            marks.DESIGN_VERSION,
        ]
        for trial in design.trials
    )
    tables.write(path, destination.name, marks.DESIGN_COLUMNS, rows)


def _guarded(cell: str | None) -> str:
    """Put an apostrophe before a cell that would be misread. `read_events` takes one off."""
    if not cell:
        return "n/a"
    return f"'{cell}" if cell.startswith(("'", " ")) or may_read_as_empty(cell) else cell


def _relative_name(file: Path, folder: str) -> str:
    name = str(Path(os.path.realpath(file.parent), file.name))
    with suppress(ValueError):  # Windows has no relative path to another drive
        name = os.path.relpath(name, folder)
    return name_as_text(f"./{name}" if name.startswith("~") else Path(name).as_posix())


def _stems(contrasts: Iterable[str]) -> dict[str, str]:
    """Give each contrast a file name of its own, made of letters, digits and hyphens."""
    stems: dict[str, str] = {}
    taken = set()
    for name in contrasts:
        spelled = re.sub(r"(?<!\w)[-\N{MINUS SIGN}\N{EN DASH}]", " minus ", name).replace("+", " plus ")
        # An underscore is kept for the maps' tags, as in _t. Accents and vowel signs belong to their letters.
        letters = (each if unicodedata.category(each)[0] in "LMN" else " " for each in spelled.lower())
        short = "-".join("".join(letters).split()).encode()[:_MAX_STEM_BYTES].decode(errors="ignore") or "x"
        stem, number = short, 1
        while folded_name(text_as_name(stem)) in taken:
            stem = f"{short}-{(number := number + 1)}"
        taken.add(folded_name(text_as_name(stem)))
        stems[name] = text_as_name(_PREFIX + stem)
    return stems
