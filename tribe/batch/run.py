"""A run over many stimuli: find what is left to do, have it done, and keep the manifest up to date."""

import os
import time
from collections import Counter
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, suppress
from functools import partial
from itertools import groupby
from pathlib import Path

import nibabel
import numpy as np

from tribe.batch import bids, cluster, manifest, names, receipts
from tribe.batch.fingerprints import ModelIdentities, settings_match
from tribe.batch.manifest import ManifestRow
from tribe.batch.receipts import Output
from tribe.batch.request import Request
from tribe.batch.survey import Survey, survey
from tribe.batch.worker import Job, JobResult, Worker
from tribe.brain.volume import Grid
from tribe.core.errors import TribeError, warn
from tribe.core.features import reason_features_cannot_replace
from tribe.core.heads import FittedHead
from tribe.core.marks import RECEIPT_FOLDER, npy_record_path
from tribe.core.progress import Progress
from tribe.core.signals import delay_signals
from tribe.core.spaces import guess_space
from tribe.core.temporaries import remove_leftovers
from tribe.core.text import folded_name
from tribe.core.writing import check_replaceable, check_writable, write_together
from tribe.engine.extractors.cache import Cache
from tribe.inputs import suffixes
from tribe.inputs.discovery import InputFiles
from tribe.inputs.ownership import is_cut_off, is_unreadable_record
from tribe.outputs.checks import reason_result_cannot_replace
from tribe.outputs.formats import nifti
from tribe.outputs.names import name_in_folder
from tribe.outputs.save import mask_writers
from tribe_weights.loading import is_on_hub

MANIFEST_INTERVAL = 10.0  # the fewest seconds between two updates of the manifest


class Run:
    """Call `find_pending`, then iterate over `results`. Creating a run changes no file and loads no model."""

    def __init__(
        self,
        request: Request,
        inputs: Sequence[Path],
        stimuli: Sequence[InputFiles],
        folders: Sequence[Path],
        formats: Sequence[str],
        shard: tuple[int, int] | None,
    ) -> None:
        self.request, self.folders, self.device = request, folders, request.loading.device
        self.manifests = [folder / manifest.name_for(shard) for folder in folders]
        relative = names.relative_names(inputs, stimuli)
        if repeated := [name for name, count in Counter(relative).items() if count > 1]:
            raise TribeError(
                f"{repeated[0]} is among the inputs twice, so it would be written twice; name it once"
            )
        output_names = self._name_outputs(stems := names.unique_stems(relative, stimuli), formats)
        stimuli = [
            stimulus.with_corrections(tuple(folder / f"{stem}.npz" for folder in folders))
            for stimulus, stem in zip(stimuli, stems, strict=True)
        ]
        rows = [
            ManifestRow(
                name,
                stimulus,
                {
                    Output(folder, file): None
                    for folder in folders
                    for file in files
                    if request.should_write(folder / file, stimulus.path)
                },
            )
            for name, stimulus, files in zip(relative, stimuli, output_names, strict=True)
        ]
        _check_no_clashes(rows, request)
        self.rows = rows[shard[0] :: shard[1]] if shard else rows
        self._needs_mask = request.predicts and not request.bids and bool({"nii", "nii.gz"} & set(formats))
        for folder, path in zip(folders, self.manifests, strict=True):
            manifest.check_replaceable(path, request.saving.force)
            for space in request.possible_spaces if self._needs_mask else ():
                check_replaceable(
                    folder / nifti.mask_name(space), reason_result_cannot_replace, request.saving.force
                )
            if request.bids:
                bids.check_folder(folder)

    def find_pending(self, *, dry_run: bool) -> None:
        """Mark the outputs that are up to date, and survey the stimuli that still need work."""
        for path in () if dry_run else self.manifests:
            check_writable(path)
        # The hashes of large weights are kept with the receipts, and are as open to others as those are.
        digests = Cache(self.folders[0] / RECEIPT_FOLDER, writable=not dry_run, permissions=0o777)
        self._identities = ModelIdentities(self.request, digests, download=False)
        if dry_run and not is_on_hub(str(self.request.loading.weights)):
            self._identities.find("weights")  # otherwise a mistyped name would show up as work to do
        for row in self.rows:
            if not self.request.saving.force:
                self._read_receipts(row, refresh=not dry_run)
                reasons = (
                    _reason_not_to_write(output, row.stimulus, self.request) for output in row.pending_outputs
                )
                row.error = next(filter(None, reasons), None)
            if row.status == "pending":
                row.survey = survey(row.stimulus, self.request.reading)
                row.error = row.survey.error if dry_run else None  # a real run reports it when its turn comes
        self._identities = ModelIdentities(self.request, digests, download=True)

    def results(
        self, devices: Sequence[str], scheduler: str | None, progress_for: Callable[[int], Progress]
    ) -> Generator[tuple[ManifestRow, JobResult], None, None]:
        """Get the models ready, and return a generator that does the pending work.

        Downloads happen before this returns, so that their bars do not mix with the run's progress. The
        generator yields each stimulus as it finishes.
        """
        pending = {index: row for index, row in enumerate(self.rows) if row.status == "pending"}
        jobs = [
            Job.in_run(index, row.stimulus, row.pending_outputs, row.paths) for index, row in pending.items()
        ]
        if not jobs:
            return self._refresh_folders()
        surveys = [row.survey for row in pending.values()]
        modalities = self._check_backbones(surveys)
        worker = None if scheduler or len(devices) > 1 else Worker(self.request)
        if worker:
            worker.check([output.path for output in self.rows[0].files], modalities)
            if modalities and len(jobs) > 1:
                worker.extractor.announce_total_wait(
                    map(_extraction_work, pending.values()), self.request.predicting.fast
                )
            self.device = worker.device
        self._identities.find("weights")
        if modalities and not scheduler:  # a scheduler's workers may have caches of their own
            speech = ["speech"] if any(each.needs_recognition for each in surveys) else []
            self._identities.catalogue.download([*speech, *modalities])
        if not worker:
            return self._run_on_cluster(jobs, devices, scheduler)
        return self._record(
            worker.run_many(jobs, self._identities.known, progress_for), repeat_warnings=False
        )

    def _refresh_folders(self) -> Generator[tuple[ManifestRow, JobResult], None, None]:
        """Bring the masks and manifests up to date, for a run that has nothing else to do."""
        self._prepare_folders()
        self._write_masks(only_outdated=True)
        self._write_manifests()
        yield from ()

    def _run_on_cluster(
        self, jobs: list[Job], devices: Sequence[str], scheduler: str | None
    ) -> Generator[tuple[ManifestRow, JobResult], None, None]:
        with cluster.connect(scheduler, len(devices)) as client:
            results = cluster.run_jobs(client, self.request, devices, jobs, self._identities.known)
            yield from self._record(results, repeat_warnings=True)

    def _name_outputs(self, stems: list[str], formats: Sequence[str]) -> Iterator[list[str]]:
        """Yield the names of each stimulus's outputs, one for each format."""
        if not self.request.bids:
            return ([name_in_folder(stem, suffix) for suffix in formats] for stem in stems)
        subject = self.request.predicting.subject
        if isinstance(subject, FittedHead):
            label = names.bids_label(subject.name.removeprefix("sub-")) or f"head{subject.sha256[:8]}"
        else:
            label = names.bids_label(str(subject or "")) or "average"
        name_for = partial(bids.name_for, label, options=self.request.saving)
        return ([name_for(task, suffix) for suffix in formats] for task in names.task_labels(stems))

    def _read_receipts(self, row: ManifestRow, *, refresh: bool) -> None:
        """Mark those of the row's outputs as done that have a current receipt."""
        for output in () if row.stimulus.error else row.files:
            matches = partial(
                settings_match, self.request, row.stimulus, output.path, row.paths, self._identities
            )
            if receipt := receipts.read_if_current(output, row.stimulus.files, matches, refresh=refresh):
                row.files[output], row.summary = list(receipt.files), receipt.summary

    def _check_backbones(self, surveys: list[Survey]) -> list[str]:
        """Identify the backbones, and return the modalities to extract. Raise if a backbone is gated."""
        identities = self._identities
        modalities = list(dict.fromkeys(name for each in surveys for name in each.modalities))
        if modalities:
            identities.catalogue.check(modalities, any(each.needs_recognition for each in surveys))
            for role in identities.catalogue.names:
                if ("text" if role == "speech" else role) in modalities:  # Whisper supplies the text
                    with suppress(TribeError):  # Whisper may be missing if every stimulus has a transcript
                        identities.find(role)
        return modalities

    def _record(
        self, results: Generator[JobResult, None, None], *, repeat_warnings: bool
    ) -> Generator[tuple[ManifestRow, JobResult], None, None]:
        """Enter each result in its row. However the run ends, the manifest shows how far it got."""
        self._prepare_folders()
        with delay_signals():
            for output in (output for row in self.rows for output in row.files if self.request.saving.force):
                with suppress(OSError):  # so that a run without --force can finish an interrupted forced one
                    output.receipt.unlink()
        next_update, has_masks = self._write_manifests(), False
        try:
            with closing(results):
                for result in results:
                    row = self.rows[result.index]
                    row.files.update(zip(row.pending_outputs, result.files, strict=False))
                    row.error, row.summary = result.error, result.summary
                    for message in result.summary.get("warnings", ()) if repeat_warnings else ():
                        warn(message)
                    if not has_masks and not row.error:
                        self._write_masks(row, only_outdated=False)
                        has_masks = True
                    yield row, result
                    if time.monotonic() >= next_update:
                        next_update = self._write_manifests()
        finally:
            for row in (row for row in self.rows if row.status == "pending"):
                self._read_receipts(row, refresh=False)  # it may have been written but not yet reported
            self._write_manifests()
            self._remove_leftovers()
            if not has_masks:
                self._write_masks(only_outdated=True)

    def _prepare_folders(self) -> None:
        self._remove_leftovers()
        for folder in self.folders:
            receipts.remove_absolute_paths(folder)
        for folder in self.folders if self.request.bids else ():
            bids.write_description(folder)

    def _write_masks(self, finished: ManifestRow | None = None, *, only_outdated: bool) -> None:
        """Write each folder's mask. It takes a finished row to tell which part of the brain is predicted."""
        finished = finished or next((row for row in self.rows if row.status == "done" and row.summary), None)
        if not finished or not self._needs_mask:
            return
        space, options = guess_space(finished.summary["vertices"]), self.request.saving
        folders = [
            folder
            for folder in self.folders
            if not (only_outdated and _is_on_grid(folder / nifti.mask_name(space), options.grid))
        ]
        write_together(mask_writers(folders, space, options))

    def _remove_leftovers(self) -> None:
        outputs = [output for row in self.rows for output in row.files]
        parents = {os.path.dirname(path) for output in outputs for path in (output.path, output.receipt)}
        for folder in {*self.folders, *map(Path, parents)}:
            remove_leftovers(folder)
        # The leftover record of an unfinished `.npy` stays: it shows that tribe wrote the array there now.
        done = (file for row in self.rows if row.status == "done" for file in row.written_files())
        records = sorted(npy_record_path(file) for file in done if file.suffix == ".npy")
        for folder, files in groupby(records, lambda record: record.parent):
            remove_leftovers(folder, files)

    def _write_manifests(self) -> float:
        """Write the manifests, and return when they are next due. Writing them takes at most 2% of a run."""
        start = time.monotonic()
        for path in self.manifests:
            try:
                manifest.write(path, self.rows)
            except TribeError as error:
                warn(f"{error}. The manifest is out of date")
        return time.monotonic() + max(MANIFEST_INTERVAL, 50 * (time.monotonic() - start))


def _reason_not_to_write(output: Output, stimulus: InputFiles, request: Request) -> str | None:
    """Return why an existing output must not be replaced without --force, or None if it may be."""
    if not (existing := [file for file in request.files_of(output.path) if os.path.isfile(file)]):
        return None
    listed, reason = (
        receipts.listed_files(output),
        reason_result_cannot_replace if request.predicts else reason_features_cannot_replace,
    )
    try:
        for file in existing:
            # A run's own file is redone if it is too damaged to show its mark.
            if not (file.name in listed and (is_cut_off(file) or is_unreadable_record(file))):
                check_replaceable(file, reason, force=False)
    except TribeError as error:
        return f"{stimulus.path}: {error}"
    remedy = "choose another folder, or replace it with --force"
    if source := receipts.other_source(output, stimulus.path, stimulus.files):
        return f"{stimulus.path}: {output.path} is the result of another stimulus, {source}; {remedy}"
    return None


def _is_on_grid(mask: Path, grid: Grid) -> bool:
    with suppress(Exception):  # however reading it fails, the mask is written again
        image = nibabel.Nifti1Image.from_filename(mask)
        return image.shape == grid.shape and np.allclose(image.affine, grid.affine, atol=1e-3)
    return False


def _extraction_work(row: ManifestRow) -> tuple[float, tuple[str, ...]]:
    """Return the seconds and modalities to extract. A still image is one clip, however long it is shown."""
    if row.stimulus.is_events:  # its blanks are nearly free, so it gives its own estimate when it starts
        return 0, ()
    return 0.5 if suffixes.is_image(row.stimulus.path) else row.survey.seconds or 0, row.survey.modalities


def _check_no_clashes(rows: list[ManifestRow], request: Request) -> None:
    """Raise if an output would overwrite an input, or if two stimuli would write the same file."""

    def file_id(path: Path) -> tuple[int, int] | None:
        with suppress(OSError):
            stat = path.stat()
            return (stat.st_dev, stat.st_ino) if stat.st_ino else None
        return None

    inputs = [*request.saving.inputs, *(path for row in rows for path in row.stimulus.files)]
    input_ids = set(map(file_id, inputs)) - {None}
    owners: dict[str, ManifestRow] = {}
    files = ((row, file) for row in rows for output in row.files for file in request.files_of(output.path))
    for row, path in files:
        if path.suffix != ".json" and file_id(path) in input_ids:  # a sidecar's clash fails only its stimulus
            raise TribeError(f"{path} is an input, and inputs are never overwritten; choose another folder")
        if (owner := owners.setdefault(folded_name(path), row)) is not row:
            raise TribeError(f"{owner.name} and {row.name} would both be written to {path}; rename one")
