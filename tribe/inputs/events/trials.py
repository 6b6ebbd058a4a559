"""The trials of an experiment."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Trial:
    """One row of an events table. Times are in seconds from the start of the run."""

    row: int  # as the user sees it: the line of a file, or the position from 0 in a DataFrame
    onset: float
    duration: float | None  # None for n/a, which means the file's own length
    condition: str | None = None  # the row's trial_type
    file: Path | None = None  # where the row's stim_file was found
    text: str | None = None  # the row's word or text
    stim_file: str | None = None  # as the table spells it

    @property
    def has_stimulus(self) -> bool:
        """False for a row that presents nothing, such as a rest or a button press."""
        return bool(self.file or self.stim_file or self.text)

    @property
    def end(self) -> float:
        return self.onset + (self.duration or 0.0)


@dataclass(frozen=True)
class Design:
    """The trials of one run, in order of onset."""

    trials: tuple[Trial, ...]
    path: Path | None = None  # the events table or the folder; None for a table in memory

    def __str__(self) -> str:
        return str(self.path or "the events table")

    @property
    def files(self) -> list[Path]:
        """The trials' files, each once."""
        return list(dict.fromkeys(trial.file for trial in self.trials if trial.file))
