"""Check every run of a study before any slow work. `score` and `fit` both start here."""

import filecmp
import math
import os
from collections import defaultdict
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from tribe.analysis.alignment import Overlap, find_overlap
from tribe.analysis.cleaning import Cleaner
from tribe.analysis.study_stimuli import StudyStimulus, open_study_stimulus
from tribe.brain.subcortex import Subcortex
from tribe.core.errors import TribeError, prefix_errors
from tribe.core.progress import long_step
from tribe.core.series import Series
from tribe.core.spaces import Space
from tribe.inputs.confounds import Confounds, read_confounds
from tribe.inputs.opening import ReadOptions
from tribe.inputs.recordings import Recording, RecordingHeader, probe_recording, read_recording
from tribe.inputs.runs import RunRow, RunTable, check_recorded_tr, read_runs

_SAMPLE_BYTES = 4096


@dataclass(frozen=True, eq=False)
class Run:
    """One checked row of a study's table."""

    listed: RunRow
    stimulus: StudyStimulus  # one object for the same content under any name
    film: int  # the same for a video, its features and its predictions
    tr: float
    header: RecordingHeader
    confounds: Confounds | None

    @property
    def row(self) -> int:
        return self.listed.number

    @property
    def subject(self) -> str:
        return self.listed.subject

    @property
    def onset(self) -> float:
        return self.listed.onset

    def overlap(self, first: float, last: float, lag: float) -> Overlap:
        """Return the volumes that a prediction covers, given the times of its first and last time point."""
        return find_overlap(self.header.n_volumes, self.tr, self.header.start, self.onset + lag, first, last)

    @cached_property
    def expected_volumes(self) -> slice:
        """The volumes that the stimulus covers, as far as that is known before it is predicted."""
        if self.stimulus.timing:
            return self.overlap(*self.stimulus.timing).volumes
        return self.overlap(0, self.stimulus.duration or math.inf, Series.hemodynamic_offset).volumes

    def cleaner(self, volumes: slice) -> Cleaner:
        """Return the cleaner for these volumes."""
        if self.confounds:
            return Cleaner(len(values := self.confounds.values[volumes]), values)
        return Cleaner(len(range(self.header.n_volumes)[volumes]))


@dataclass(frozen=True, eq=False)
class Study:
    """A study's runs. It holds no recording and no features."""

    table: RunTable
    runs: list[Run]
    space: Space
    subcortex: Subcortex | None
    _run_with_digest: dict[str, Run] = field(default_factory=dict)

    @property
    def path(self) -> Path | None:
        return self.table.path

    @property
    def name(self) -> str:
        return self.table.name

    @cached_property
    def subjects(self) -> list[str]:
        return list(dict.fromkeys(run.subject for run in self.runs))

    @cached_property
    def films(self) -> list[list[Run]]:
        """The runs of each film, in the order of their number `film`."""
        films = defaultdict(list)
        for run in self.runs:
            films[run.film].append(run)
        return list(films.values())

    @cached_property
    def inputs(self) -> tuple[Path, ...]:
        """All the study's files, which no output may replace."""
        paths = [self.path]
        for run in self.runs:
            listed = run.listed
            atlas = listed.atlas if isinstance(listed.atlas, Path) else None
            paths += [listed.stimulus, *run.stimulus.inputs, *run.header.paths, listed.confounds, atlas]
        return tuple(dict.fromkeys(filter(None, paths)))

    def at(self, run: Run) -> AbstractContextManager[None]:
        """Name the table and the run's row in any error that is raised inside."""
        return _at(self.table, run.listed)

    def read(self, run: Run) -> Recording:
        """Read a run's recording. Only now does it show if that is another row's, in a different format."""
        listed = run.listed
        with self.at(run):
            recording = read_recording(
                listed.recording, self.space, self.subcortex, needs_tr=listed.tr is None, atlas=listed.atlas
            )
            if len(recording.values) != run.header.n_volumes:
                raise TribeError(f"{listed.recording} changed while the study was being read; run again")
            if (first := self._run_with_digest.setdefault(recording.digest, run)) is not run:
                raise _listed_twice(listed, first.listed)
        return replace(recording, tr=run.tr)


def read_study(
    source: Any,
    space: Space | Callable[[], Space],
    subcortex: Subcortex | None = None,
    reading: ReadOptions | None = None,
    *,
    allow_predictions: bool = False,
) -> Study:
    """Read a table of runs, open its stimuli and confounds, and look at each recording's header.

    `space` is that of the model's predictions. A function that returns it may load the model: it is called
    as late as possible, and never if all stimuli are saved predictions.
    """
    table = read_runs(source)
    for row in table.rows:
        with _at(table, row):
            _check_files_exist(row)
    stimuli = _open_stimuli(table, reading or ReadOptions(), allow_predictions)
    confounds = []
    for row in table.rows:
        with _at(table, row):
            confounds.append(read_confounds(row.confounds) if row.confounds else None)
    common_space = _common_space(table, stimuli, space)
    runs, copies = list[Run](), _Copies()
    with long_step("Checking the recordings") as report:
        for row, stimulus, film, of_row in zip(
            table.rows, stimuli, _number_films(stimuli), confounds, strict=True
        ):
            report(len(runs), len(table.rows))
            with _at(table, row):
                header = probe_recording(
                    row.recording, common_space, subcortex, needs_tr=row.tr is None, atlas=row.atlas
                )
                copies.check(row, header.paths)
                runs.append(run := Run(row, stimulus, film, _tr_of(row, header), header, of_row))
                _check_volumes(run)
    return Study(table, runs, common_space, subcortex)


def _at(table: RunTable, row: RunRow) -> AbstractContextManager[None]:
    return prefix_errors(f"{table.name}: row {row.number}")


def _check_files_exist(row: RunRow) -> None:
    has_key = ":" in str(row.recording)  # the reader of HDF5 files knows where the file's name ends
    for path in filter(None, (row.stimulus, None if has_key else row.recording, row.confounds)):
        if os.path.lexists(path) and not os.path.exists(path):
            raise TribeError(f"{path} is a link to a file that is absent; fetch it, as with `datalad get`")
        if not os.path.exists(path):
            raise TribeError(f"{path}: no such file; check the path, which is relative to the table")


def _open_stimuli(table: RunTable, reading: ReadOptions, allow_predictions: bool) -> list[StudyStimulus]:
    """Return each row's stimulus."""
    by_path: dict[Path, StudyStimulus] = {}
    by_content: dict[str, StudyStimulus] = {}
    with long_step("Checking the stimuli") as report:
        for done, row in enumerate(table.rows):
            report(done, len(table.rows))
            if row.stimulus in by_path:
                continue
            with _at(table, row):
                stimulus = open_study_stimulus(row.stimulus, reading)
                if stimulus.is_prediction and not allow_predictions:
                    raise TribeError(f"{row.stimulus} is a saved prediction; give its media or its features")
            by_path[row.stimulus] = by_content.setdefault(stimulus.digest, stimulus)
    return [by_path[row.stimulus] for row in table.rows]


def _number_films(stimuli: list[StudyStimulus]) -> list[int]:
    """Give one number to all stimuli that are linked by their content or by what they were made from."""
    parent: dict[str, str] = {}

    def root(key: str) -> str:
        while key in parent:
            key = parent[key]
        return key

    for stimulus in dict.fromkeys(stimuli):
        for origin in stimulus.origins:
            if root(stimulus.digest) != root(origin):
                parent[root(stimulus.digest)] = root(origin)
    numbers: dict[str, int] = {}
    return [numbers.setdefault(root(stimulus.digest), len(numbers)) for stimulus in stimuli]


def _common_space(table: RunTable, stimuli: list[StudyStimulus], space: Space | Callable[[], Space]) -> Space:
    if all(stimulus.space for stimulus in stimuli) and stimuli[0].space:
        common, owner = stimuli[0].space, stimuli[0].path.name
    else:
        common, owner = space if isinstance(space, Space) else space(), "the model"
    for row, stimulus in zip(table.rows, stimuli, strict=True):
        if stimulus.space and stimulus.space != common:
            with _at(table, row):
                raise TribeError(
                    f"{row.stimulus} has {stimulus.space.size:,} values at each time point, and {owner} has "
                    f"{common.size:,}; predict all stimuli with the same weights"
                )
    return common


def _tr_of(row: RunRow, header: RecordingHeader) -> float:
    if (tr := header.tr if row.tr is None else row.tr) is None:
        raise TribeError(f"{row.recording} does not say its TR; give it in seconds, in a column named tr")
    check_recorded_tr(tr)
    return float(tr)


def _check_volumes(run: Run) -> None:
    """Raise if the confounds do not fit the recording, or too few of its volumes are left to compare."""
    if run.confounds:
        run.confounds.check_length(run.header.n_volumes)
    run.cleaner(run.expected_volumes)


def _listed_twice(row: RunRow, first: RunRow) -> TribeError:
    return TribeError(
        f"{row.recording} is the recording that row {first.number} has already; list each run once. For "
        "several clips in one run, give an events table as its stimulus"
    )


class _Copies:
    """Finds a recording that is listed again, or copied. Only files that look alike are read in full."""

    def __init__(self) -> None:
        self._seen: dict[object, list[tuple[RunRow, Path]]] = defaultdict(list)

    def check(self, row: RunRow, paths: tuple[Path, ...]) -> None:
        path = paths[0]
        size, key = (
            path.stat().st_size,
            "" if row.recording in paths else str(row.recording).rpartition(":")[2],
        )
        with path.open("rb") as file:
            file.seek(size // 2)
            alike = self._seen[size, hash(file.read(_SAMPLE_BYTES)), key]
        for first, other in alike:
            if path.samefile(other) or filecmp.cmp(path, other, shallow=False):
                raise _listed_twice(row, first)
        alike.append((row, path))
