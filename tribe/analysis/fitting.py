"""Fit a head to each subject of a study: check all runs, embed each stimulus once, and keep what is done."""

import hashlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tribe.analysis.alignment import Overlap
from tribe.analysis.regression import N_STEPS, AlignedRun, RunData, check_split, fit_subject, has_helped
from tribe.analysis.splits import Integers, Timeline, content_keys
from tribe.analysis.studies import Run, Study, read_study
from tribe.analysis.study_stimuli import StudyStimulus
from tribe.brain.anatomy import outside_medial_wall
from tribe.brain.parcels import Parcels
from tribe.brain.subcortex import Subcortex
from tribe.core.arrays import Array
from tribe.core.errors import TribeError, collect_warnings, prefix_errors, warn
from tribe.core.heads import FittedHead
from tribe.core.options import PredictOptions
from tribe.core.progress import Progress, ignore_progress, long_step
from tribe.core.series import Series
from tribe.core.spaces import guess_space
from tribe.engine.network.tiling import count_time_points
from tribe.engine.predictor import Predictor
from tribe.inputs.heads import read_head
from tribe.inputs.opening import ReadOptions

METHOD_VERSION = 1  # raise it when the same inputs give another head, so that stored ones are fitted again


@dataclass(frozen=True)
class _Subject:
    """One subject's checked runs."""

    name: str
    runs: list[AlignedRun]
    timeline: Timeline
    parcels: Parcels | None  # None for recordings of vertices or voxels


class _Embedded(NamedTuple):
    embedding: Series
    content: Integers


class Fitting:
    """A study whose subjects are ready to be fitted. Making one raises all that can be known early."""

    def __init__(
        self,
        table: Any,
        load_predictor: Callable[[], Predictor],
        reading: ReadOptions,
        options: PredictOptions,
        subcortex: Subcortex | None,
    ) -> None:
        self._load_predictor, self._reading, self._options = load_predictor, reading, options
        self._embedded: dict[StudyStimulus, _Embedded] = {}
        self._last_times: dict[StudyStimulus, float] = {}
        # The embedding is the cortical network's, so subcortical weights beside it play no part.
        self.study: Study = read_study(
            table, lambda: guess_space(self.predictor.config.outputs), subcortex, reading
        )
        self.predictor.head_for(None)  # a fitted head starts from the average subject's
        self._subjects = [self._plan(name) for name in self.study.subjects]

    @cached_property
    def predictor(self) -> Predictor:
        return self._load_predictor()

    def heads(self, progress: Progress, stored: Mapping[str, Path] | None = None) -> Iterator[FittedHead]:
        """Yield each subject's head. One in `stored` is read instead if its inputs are unchanged."""
        last_user = {each.run.stimulus: subject for subject in self._subjects for each in subject.runs}
        for subject in self._subjects:
            yield self._head_of(subject, progress, (stored or {}).get(subject.name))
            for stimulus in [each for each in self._embedded if last_user[each] is subject]:
                del self._embedded[stimulus]

    def _at(self, name: str, runs: list[Run]) -> AbstractContextManager[None]:
        rows = ", ".join(str(run.row) for run in runs[:5]) + (" and more" if len(runs) > 5 else "")
        return prefix_errors(f"{self.study.name}: row{'s' if len(runs) > 1 else ''} {rows}: subject {name}")

    def _plan(self, name: str) -> _Subject:
        runs = [run for run in self.study.runs if run.subject == name]
        overlaps: list[Overlap] = []
        for run in runs:
            with self.study.at(run):
                if run.header.parcels != runs[0].header.parcels:
                    raise TribeError(
                        f"its recording does not have the parcels or vertices of row {runs[0].row}'s; give "
                        "all runs of a subject in one form"
                    )
                lag = self.predictor.config.hemodynamic_offset
                overlaps.append(run.overlap(0, self._last_time(run.stimulus), lag))
                run.cleaner(overlaps[-1].volumes)
        pairs = list(zip(runs, overlaps, strict=True))
        timeline = Timeline.of((run.film, overlap.times[0], overlap.times[-1]) for run, overlap in pairs)
        aligned = [
            AlignedRun(run, overlap, timeline.locate(run.film, overlap.times)) for run, overlap in pairs
        ]
        with self._at(name, runs):
            check_split(aligned, timeline.hold_out())
        return _Subject(name, aligned, timeline, runs[0].header.parcels)

    def _last_time(self, stimulus: StudyStimulus) -> float:
        """Return the time of the embedding's last row, after checking that the stimulus suits the weights."""
        if stimulus not in self._last_times:
            if stimulus.raw:
                self.predictor.extractor_for(stimulus.raw.modalities)
                duration = stimulus.raw.duration
            else:
                with collect_warnings([], quietly=True):  # embedding it will give them
                    duration = self.predictor.to_windows(
                        stimulus.open(), self._options, ignore_progress
                    ).duration
            rows = np.zeros((count_time_points(duration, self.predictor.config), 1), np.float32)
            self._last_times[stimulus] = float(self._as_series(rows, duration).times[-1])
        return self._last_times[stimulus]

    def _as_series(self, rows: Array, duration: float) -> Series:
        tr = self.predictor.config.repetition_time
        return Series(rows, repetition_time=tr, duration=duration).without_padding()

    def _head_of(self, subject: _Subject, progress: Progress, stored: Path | None) -> FittedHead:
        recordings, digests = [], []
        for run, overlap, _ in subject.runs:
            recording = self.study.read(run)
            recordings.append(np.array(recording.values[overlap.volumes], np.float32, order="C"))
            digests.append(recording.digest)
        fingerprint = self._fingerprint(subject, recordings, digests)
        with suppress(TribeError):  # a head that is absent or damaged is fitted again
            if stored and (head := read_head(stored)).fingerprint == fingerprint:
                return head

        data, content = [], {}
        for aligned, values in zip(subject.runs, recordings, strict=True):
            embedding, content[aligned.run.film] = self._embed(aligned.run, progress)
            data.append(RunData(aligned, embedding.interpolate(aligned.overlap.times), values))
        timeline, parcels = replace(subject.timeline, content=content), subject.parcels
        average = parcels.average(self._average_head) if parcels else self._average_head
        if not parcels:
            average = np.where(outside_medial_wall(self.study.space), average, np.nan)
        progress("fit", 0, N_STEPS)
        with (
            self._at(subject.name, [each.run for each in subject.runs]),
            long_step(f"Fitting {subject.name}"),
        ):
            fit = fit_subject(
                data, timeline, average, self.predictor.runtime.device, lambda n: progress("fit", n, N_STEPS)
            )
        return FittedHead(
            subject.name,
            fit.score,
            fit.average_score,
            fit.gain,
            change=np.nan_to_num(parcels.spread(fit.change)) if parcels else fit.change,
            centre=np.concatenate([each.embedding for each in data]).mean(axis=0, dtype=np.float64),
            weights=str(self.predictor.provenance.weights),
            weights_sha256=str(self.predictor.provenance.weights_sha256),
            recordings=tuple(digests),
            fingerprint=fingerprint,
            held_out_seconds=fit.held_out_seconds,
        )

    @cached_property
    def _average_head(self) -> Array:
        return self.predictor.average_head()

    def _embed(self, run: Run, progress: Progress) -> _Embedded:
        if run.stimulus not in self._embedded:
            with self.study.at(run):
                windows = self.predictor.to_windows(run.stimulus.open(), self._options, progress)
                rows = self.predictor.embed(windows, progress)
            embedding = self._as_series(rows, windows.duration)
            self._embedded[run.stimulus] = _Embedded(embedding, content_keys(windows.arrays.values()))
        return self._embedded[run.stimulus]

    def _fingerprint(self, subject: _Subject, recordings: list[Array], digests: list[str]) -> str:
        """Hash all that decides a head. The device is left out, so that another machine can go on."""
        options, reading = self._options, self._reading
        facts: list[object] = [
            METHOD_VERSION,
            subject.name,
            self.predictor.provenance.weights_sha256,
            digests,
        ]
        facts += [options.tiling, sorted(options.modalities or ())]
        arrays: list[Any] = [*recordings, *([subject.parcels.columns] if subject.parcels else [])]
        for run, overlap, _ in subject.runs:
            facts.append(run.stimulus.digest)
            if raw := run.stimulus.raw:
                backbones = self.predictor.identify_extraction(raw.modalities)
                facts += [backbones, options.fast, options.framing, reading.language, reading.align]
            arrays.append(overlap.times)
            arrays += [run.confounds.values[overlap.volumes]] if run.confounds else []
        digest = hashlib.sha256(repr(facts).encode())
        for array in arrays:
            digest.update(np.ascontiguousarray(array).data)
        return digest.hexdigest()


def warn_unless_helped(head: FittedHead) -> None:
    if not has_helped(head.score, head.average_score):
        warn(
            f"{head.name}: the fit did not help. On held-out data r was {head.score:.3f} with it and "
            f"{head.average_score:.3f} without, so the head only rescales the average subject; add runs"
        )
