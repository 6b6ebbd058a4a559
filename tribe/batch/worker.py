"""Take stimuli from their input files to their output files, in this process."""

from __future__ import annotations

import functools
import traceback
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from tribe.batch import bids, receipts
from tribe.batch.fingerprints import settings_for
from tribe.batch.names import without_folders
from tribe.batch.receipts import Output, Receipt
from tribe.batch.request import Request
from tribe.core.errors import TribeError
from tribe.core.features import Features, check_feature_destination, feature_writer
from tribe.core.files import Stamp, stamp_of
from tribe.core.progress import Progress, ignore_progress
from tribe.core.threads import core_count, map_in_threads, sharing_cores
from tribe.core.writing import Writer
from tribe.engine import pipeline
from tribe.inputs.discovery import InputFiles
from tribe.inputs.opening import OpenStimulus, require_raw
from tribe.inputs.ownership import is_unreadable_record
from tribe.inputs.raw import RawStimulus
from tribe.inputs.transcripts import corrections
from tribe.outputs.checks import check_destinations, check_formats, check_sizes
from tribe.outputs.names import planned_files
from tribe.outputs.save import mask_writers, series_writers, stale_ablations, visible_files, write_result
from tribe.prediction import Prediction

if TYPE_CHECKING:
    from tribe.engine.extractors.extractor import Extractor
    from tribe.engine.predictor import Predictor


@dataclass(frozen=True, slots=True)
class Job:
    """One stimulus and the files to write for it."""

    stimulus: InputFiles
    paths: tuple[Path, ...]
    outputs: tuple[Output, ...] = ()  # in a run over a folder: the same paths, each of which gets a receipt
    index: int = 0  # its row in the manifest
    mask_folders: tuple[Path, ...] = ()  # outside a run: the folders that get a mask with these files
    all_paths: tuple[Path, ...] = ()  # in a run: the stimulus's outputs, with those that are done already

    @property
    def is_in_run(self) -> bool:
        return bool(self.outputs)

    @classmethod
    def in_run(
        cls, index: int, stimulus: InputFiles, outputs: Sequence[Output], all_paths: Iterable[Path]
    ) -> Job:
        paths = tuple(output.path for output in outputs)
        return cls(stimulus, paths, tuple(outputs), index, all_paths=tuple(all_paths))


class Written(NamedTuple):
    """What a job has made and written."""

    result: Prediction | Features
    files: list[list[Path]]  # in a run, a group for each output
    facts: dict[Path, receipts.FileFacts]  # in a run, for the receipts
    words_were_recognised: bool
    words_table: Path | None  # where `extract` saved recognised words for correcting


@dataclass(frozen=True)
class JobResult:
    """How a job of a run ended. It holds no arrays, so it is cheap to send between processes."""

    index: int
    error: str | None = None
    summary: dict[str, Any] = field(default_factory=dict)
    files: list[list[str]] = field(default_factory=list)  # for each output, the names of all its files
    traceback: str | None = None


@dataclass(kw_only=True)
class _JobItem(pipeline.WorkItem):
    """A job in the pipeline, with what its receipts need to know about its inputs."""

    job: Job
    stamps: list[Stamp] = field(default_factory=list)
    digests: dict[str, str] = field(default_factory=dict)
    raw: RawStimulus | None = None


class Worker:
    """Does the jobs of one request. It loads the model when a job first needs it, and keeps it."""

    def __init__(self, request: Request) -> None:
        self._request = request

    @functools.cached_property
    def predictor(self) -> Predictor:
        return self._request.loading.load_predictor()

    @functools.cached_property
    def extractor(self) -> Extractor:
        request = self._request
        return self.predictor.extractor_for(()) if request.predicts else request.loading.load_extractor()

    @property
    def device(self) -> str:
        return str(self.predictor.runtime.device) if self._request.predicts else self.extractor.device

    def check(self, paths: Iterable[Path], modalities: Sequence[str]) -> None:
        """Load the model, and raise now if these formats or modalities would make every job fail."""
        if not self._request.predicts:
            _ = self.extractor
            return
        self.predictor.head_for(self._request.predicting.subject)
        check_formats(paths, self.predictor.space, self._request.saving)
        if modalities:
            self.predictor.extractor_for(modalities)

    def run_alone(self, job: Job, progress: Progress) -> Written:
        """Do one job on this thread, so that Ctrl-C stops it at once. Any error is raised."""
        request, stimulus = self._request, self._open(job)
        raw = stimulus if isinstance(stimulus, RawStimulus) else None
        if not request.predicts:
            return self._write(
                job,
                self.extractor.extract(require_raw(stimulus), request.predicting.extracting, progress),
                raw,
                progress,
            )
        if raw:  # report a gated backbone before the weights are downloaded
            request.loading.load_catalogue().check(raw.modalities, raw.needs_recognition)
        self.check(job.paths, ())
        if request.saving.regions:  # the command lists them afterwards, whatever the formats are
            request.saving.chosen_regions(self.predictor.space, or_cortex=True)
        prediction = self.predictor.predict(
            stimulus, request.predicting, progress, partial(self._check_size, job)
        )
        return self._write(job, prediction, raw, progress)

    def run_many(
        self,
        jobs: list[Job],
        identities: dict[str, str],
        progress_for: Callable[[int], Progress] | None = None,
    ) -> Generator[JobResult, None, None]:
        """Do jobs in order, reading and writing on other threads. A failed job does not stop the rest.

        `identities` go into the receipts. Without `progress_for`, warnings are returned and not printed.
        """
        items = (
            _JobItem(
                job.stimulus,
                progress_for(job.index) if progress_for else ignore_progress,
                partial(self._check_size, job),
                quiet=not progress_for,
                job=job,
            )
            for job in jobs
        )
        opened = pipeline.read_ahead(items, self._open_and_hash)
        if self._request.predicts:
            computed = pipeline.predict_items(self.predictor, opened, self._request.predicting)
        else:
            computed = (self._extract(item) for item in opened)
        n_writers = min(max(2, core_count() // 2), len(jobs))
        finish = partial(self._finish, identities, n_writers)
        with closing(opened), closing(computed):
            yield from map_in_threads(finish, computed, n_writers, 2 * n_writers, self._bytes_held)

    def _open(self, job: Job) -> OpenStimulus:
        reading, files = self._request.reading, job.stimulus
        stimulus = reading.open_listed(files) if job.is_in_run else reading.open_files(files, job.paths)
        self._check_destinations(
            job, stimulus.files if isinstance(stimulus, RawStimulus) else stimulus.inputs
        )
        return stimulus

    def _check_destinations(self, job: Job, inputs: Sequence[Path]) -> None:
        request, all_inputs = self._request, [*inputs, *job.stimulus.files, *self._request.saving.inputs]
        # A run has decided already that each of its jobs' files may be replaced.
        force = request.saving.force or job.is_in_run
        if request.predicts:
            with_mask = request.saving.with_mask and not job.is_in_run
            check_destinations(
                planned_files(job.paths, ablate=request.predicting.ablate, with_mask=with_mask),
                all_inputs,
                force,
            )
        else:
            for path in job.paths:
                check_feature_destination(path, all_inputs, force)

    def _check_size(self, job: Job, n_time_points: int) -> None:
        paths = self._request.with_ablations(job.paths)
        check_sizes(paths, n_time_points, self.predictor.space, self._request.saving)

    def _write(
        self, job: Job, result: Prediction | Features, raw: RawStimulus | None, progress: Progress
    ) -> Written:
        """Write all of a job's files together."""
        if isinstance(result, Prediction) and not job.is_in_run:  # its inputs now include the weights
            self._check_destinations(job, result.inputs)
        request, path_groups = self._request, [[path] for path in job.paths]
        if not job.is_in_run:  # outputs with the same options are written as one group
            path_groups = [
                list(paths) for _, paths in groupby(job.paths, lambda path: request.saving_for(path).tr)
            ]
        groups, facts = [self._writers(job, result, paths, progress) for paths in path_groups], {}

        def write_and_describe(path: Path, write: Writer, temporary: Path) -> None:
            write(temporary)
            if job.is_in_run:  # described before the rename, so that no other run can interfere
                facts[path] = receipts.describe_file(temporary)

        writers: dict[Path, Writer] = {
            path: partial(write_and_describe, path, write)
            for group in groups
            for path, write in group.items()
        }
        # The words of a run are corrected beside each trial's file, and those of a whole run would go unused.
        is_heard = bool(raw and raw.needs_recognition and not raw.parts)
        recognised = bool(raw and is_heard and not set(raw.files[1:]) & set(result.inputs))
        if isinstance(result, Prediction):
            table, extras = None, mask_writers(job.mask_folders, result.space, request.saving)
            stale = stale_ablations(result, job.paths)
        else:
            extras, stale = corrections.update_table(result, job.paths[0], recognised=recognised)
            table = corrections.table_for(job.paths[0]) if recognised and result.words else None
        write_result(writers | extras, stale)
        return Written(result, list(map(visible_files, groups)), facts, recognised, table)

    def _writers(
        self, job: Job, result: Prediction | Features, paths: list[Path], progress: Progress
    ) -> dict[Path, Writer]:
        if isinstance(result, Features):
            return {path: feature_writer(result, path) for path in paths}
        options = self._request.saving_for(paths[0])
        # A run has one mask for all of its volumes.
        options = replace(options, with_mask=False) if job.is_in_run else options
        extras = bids.extra_writers(result, paths[0], options) if self._request.bids else {}
        listed = {name for output in job.outputs for name in receipts.listed_files(output)} if extras else ()
        intact = [file for file in extras if not (file.name in listed and is_unreadable_record(file))]
        check_destinations(intact, result.inputs, options.force)
        return (
            series_writers(result, paths, options, progress, companions=job.all_paths or job.paths) | extras
        )

    def _open_and_hash(self, item: _JobItem) -> OpenStimulus:
        files = item.job.stimulus
        item.stamps = list(map(stamp_of, files.files))
        stimulus = self._open(item.job)
        if isinstance(stimulus, RawStimulus):
            item.raw = stimulus
            hashed = {files.path: stimulus.media_sha256} if stimulus.media_sha256 else {}
        else:
            source = stimulus.source
            hashed = {source.paths[0]: source.sha256} if source and len(source.paths) == 1 else {}
        item.digests = receipts.hash_inputs(files.files, hashed)
        return stimulus

    def _extract(self, item: _JobItem) -> _JobItem:
        options = self._request.predicting.extracting
        item.advance(lambda stimulus: self.extractor.extract(require_raw(stimulus), options, item.progress))
        return item

    def _bytes_held(self, item: _JobItem) -> int:
        result = item.value
        arrays = result.arrays.values() if isinstance(result, Features) else [result.data] if result else []
        return sum(array.nbytes for array in arrays) * (4 if self._request.predicting.ablate else 1)

    def _finish(self, identities: dict[str, str], n_writers: int, item: _JobItem) -> JobResult:
        with sharing_cores(n_writers):
            item.advance(partial(self._write_with_receipts, identities, item))
        if not item.error:
            return JobResult(item.job.index, None, *item.value)
        trace = "".join(traceback.format_exception(item.error))
        return JobResult(item.job.index, str(item.error), {"warnings": item.warnings}, traceback=trace)

    def _write_with_receipts(
        self, identities: dict[str, str], item: _JobItem, result: Prediction | Features
    ) -> tuple[dict[str, Any], list[list[str]]]:
        job, raw, stimulus = item.job, item.raw, item.job.stimulus
        if list(map(stamp_of, stimulus.files)) != item.stamps:
            raise TribeError(f"{stimulus.path}: it changed while it was being read; run again")
        written = self._write(job, result, raw, ignore_progress)
        roles = [*(raw.modalities if raw else ()), *(["speech"] if raw and raw.needs_recognition else [])]
        models = {role: identities[role] for role in ("weights", *roles) if role in identities}
        summary = {"duration": item.duration, **result.summary(), "warnings": item.warnings}
        stored = summary | {
            "warnings": [without_folders(text, [stimulus.path, *job.paths]) for text in item.warnings]
        }
        for output, group in zip(job.outputs, written.files, strict=True):
            files = {path.name: written.facts[path] for path in group}
            settings = settings_for(self._request, stimulus, output.path, job.all_paths, models)
            source = receipts.source_for(output.folder, stimulus.path)
            Receipt(source, item.digests, item.stamps, settings, files, stored).write(output.receipt)
        return summary, [[path.name for path in group] for group in written.files]
