"""What `predict` and `extract` share: choose between one stimulus and a run, and report on a run."""

import os
import re
from collections import Counter, defaultdict
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from tribe.batch import cluster
from tribe.batch.manifest import ManifestRow
from tribe.batch.request import Request
from tribe.batch.run import Run
from tribe.cli import console
from tribe.cli.display import RunDisplay, format_time
from tribe.cli.flags import FolderFlags
from tribe.cli.outputs import Outputs
from tribe.cli.reports import (
    SHORT_SECONDS,
    say_fast_error,
    say_if_stimulus_is_embedded,
    uses_regions,
    warn_if_meaningless,
)
from tribe.cli.single import run_single
from tribe.core.errors import TribeError
from tribe.core.files import open_input
from tribe.core.provenance import Provenance
from tribe.core.text import count_of, printable
from tribe.inputs import suffixes
from tribe.inputs.discovery import Discovery, InputFiles
from tribe.inputs.opening import STIMULI_WITHOUT_EVENTS
from tribe.inputs.transcripts.reading import FIXED_PACE_NOTE

_N_NAMES_SHOWN, _N_SUFFIXES_SHOWN = 3, 6


@dataclass(frozen=True)
class StimulusCommand:
    """A `predict` or `extract` command. With many stimuli it is a resumable run, with a manifest."""

    request: Request
    inputs: list[Path]
    outputs: Outputs
    devices: list[str]
    flags: FolderFlags
    as_json: bool
    debug: bool

    def run(self, arrays: dict[str, Path] | None = None) -> dict[str, Any]:
        """Do the work and return its summary. `arrays` are one stimulus's separate feature files."""
        if not self._needs_manifest():
            return run_single(self.request, InputFiles(self.inputs[0], (), arrays), self.outputs)
        return self._run_many(
            InputFiles.of_arrays(self.inputs[0].with_suffix(""), arrays) if arrays else None
        )

    def run_text(self, text: InputFiles) -> dict[str, Any]:
        """Do the same for the stimulus of `--text`."""
        if self._has_option_for_folders():
            raise TribeError(
                "--dry-run, --shard, --scheduler, --bids and several devices need files; "
                "save the text as a .txt file"
            )
        if self.outputs.folders:  # every sentence would get the same name there
            raise TribeError("with --text, give -o a file's name, such as sentence.npz")
        return run_single(self.request, text, self.outputs)

    def _has_option_for_folders(self) -> bool:
        flags, has_devices = self.flags, len(self.devices) > 1
        return bool(flags.dry_run or flags.shard or flags.scheduler or has_devices or self.request.bids)

    def _needs_manifest(self) -> bool:
        """Return True for a resumable run: several stimuli, or any option that is meant for folders."""
        has_option = self._has_option_for_folders()
        if not self.outputs.files:
            return has_option or len(self.inputs) > 1 or os.path.isdir(self.inputs[0])
        if len(self.inputs) > 1:
            raise TribeError(
                f"{self.outputs.files[0]} is one file, and there are {len(self.inputs)} inputs; name a folder"
            )
        if has_option:
            raise TribeError(
                "--dry-run, --shard, --scheduler, --bids and several devices need a folder as -o"
            )
        return False

    def _run_many(self, only_stimulus: InputFiles | None) -> dict[str, Any]:
        flags, shard = self.flags, _parse_shard(self.flags.shard)
        if flags.scheduler and len(self.devices) > 1:
            raise TribeError(
                "a scheduler's workers each use their own device; name one, or leave --device out"
            )
        if flags.scheduler or len(self.devices) > 1:
            cluster.check_installed(flags.scheduler)
        saving = self.request.saving
        has_region_options = saving.atlas or saving.regions or saving.pooled
        if has_region_options and not uses_regions(self.outputs.paths_for("a")):
            raise TribeError(
                "--pooled, --atlas and --regions are for tables and pictures, and no output is one; leave "
                "them out"
            )
        stimuli = [only_stimulus] if only_stimulus else self._find_stimuli()
        run = Run(self.request, self.inputs, stimuli, self.outputs.folders, self.outputs.formats, shard)
        with console.show_progress("Checking what is done"):
            run.find_pending(dry_run=flags.dry_run)
        refused = [row for row in run.rows if row.error]
        pending = [row for row in run.rows if row.status == "pending"]
        plan = _describe_work(self.request.command, pending)
        if n_done := len(run.rows) - len(pending) - len(refused):
            plan += f"; {n_done:,} up to date"
        if flags.dry_run:
            for row in refused:
                console.warning(str(row.error))
            _print_pending([] if self.as_json else pending)
            console.say(plan)
            return {
                "duration": sum(row.seconds or 0 for row in pending),
                "results": list(map(_describe, run.rows)),
            }
        if pending:
            console.say(plan)
        _say_summary(run, pending + refused, self._work(run))
        n_failed = sum(row.status == "failed" for row in run.rows)
        return {"device": run.device, "failed": n_failed, "results": list(map(_describe, run.rows))}

    def _work(self, run: Run) -> float:
        """Do what is pending while showing progress and errors. Return the seconds that it took."""
        display = RunDisplay(run.rows)
        try:
            results = run.results(self.devices, self.flags.scheduler, display.progress_for)
            with display, console.limit_repeats(), closing(results):
                for row, result in results:
                    display.finish(result.index)
                    if result.traceback and self.debug:
                        console.say_traceback(result.traceback)
                    if row.error:
                        console.error(row.error)
        except KeyboardInterrupt:
            left = sum(row.status == "pending" for row in run.rows)
            command = "the command without --force" if self.flags.force else "the same command"
            console.say(f"Interrupted with {left:,} of {len(run.rows):,} left; to continue, run {command}")
            raise
        return display.seconds

    def _find_stimuli(self) -> list[InputFiles]:
        for path in self.inputs:
            if not os.path.exists(path):  # a mistyped name stops the run before it starts
                with open_input(path):  # raises with the reason
                    pass
        command, reading = self.request.command, self.request.reading
        discovery = Discovery(include_features=self.request.predicts, trials_folder=reading.stimuli)
        stimuli = list(discovery.stimuli(self.inputs))
        # A wildcard such as clips/* also names the transcripts, which are not stimuli of their own.
        transcripts = {path for each in stimuli if not each.is_events for path in each.files[1:]}
        stimuli = [stimulus for stimulus in stimuli if stimulus.path not in transcripts]
        if skipped := discovery.skipped:
            counts = ", ".join(
                f"{count:,} {suffix}" for suffix, count in skipped.most_common(_N_SUFFIXES_SHOWN)
            )
            more = ", ..." if len(skipped) > _N_SUFFIXES_SHOWN else ""
            console.say(f"Skipping files that are not stimuli to {command}: {counts}{more}")
        if discovery.n_skipped_tables:
            tables = count_of(discovery.n_skipped_tables, "events table", "events tables")
            console.say(f"Skipping {tables}; to {command} such a table, name it or give --stimuli")
        if reading.stimuli is not None and not any(stimulus.is_events for stimulus in stimuli):
            raise TribeError(STIMULI_WITHOUT_EVENTS)
        if not stimuli:
            raise TribeError(f"{', '.join(map(str, self.inputs))}: there is nothing to {command} in it")
        if reading.duration is not None and not any(suffixes.is_image(stimulus.path) for stimulus in stimuli):
            raise TribeError("--duration is for still images, and no input is one; leave it out")
        if reading.words and len(stimuli) > 1:
            raise TribeError("--words is for one input; for several, put each transcript beside its file")
        words = reading.words
        return [replace(stimuli[0], files=(stimuli[0].path, words))] if isinstance(words, Path) else stimuli


def _parse_shard(text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    match = re.fullmatch(r"(\d{1,9})/(\d{1,9})", text.strip(), re.ASCII)
    if not match or int(match[1]) >= int(match[2]):
        raise TribeError(f"--shard {text} must be I/N with I from 0 to N - 1, such as 0/8")
    return int(match[1]), int(match[2])


def _describe_work(command: str, rows: list[ManifestRow]) -> str:
    n_unknown = sum(row.seconds is None for row in rows)
    unknown = f" ({n_unknown:,} of unknown length)" if n_unknown else ""
    length = f", {format_time(sum(row.seconds or 0 for row in rows))} in all{unknown}"
    return (
        f"{count_of(len(rows), 'stimulus', 'stimuli')} to {command}{length if n_unknown < len(rows) else ''}"
    )


def _print_pending(pending: list[ManifestRow]) -> None:
    for row in pending:
        length = f"{row.seconds:.1f} s" if row.seconds else "length unknown"
        line = f"{row.stimulus.path} ({length}) -> " + ", ".join(str(out.path) for out in row.pending_outputs)
        print(printable(line))


def _describe(row: ManifestRow) -> dict[str, Any]:
    """Return one stimulus's entry for `--json`."""
    entry = {"input": str(row.stimulus.path), "status": row.status}
    if row.error:
        return entry | {"error": row.error}
    outputs = row.written_files() if row.status == "done" else [output.path for output in row.files]
    return entry | {"outputs": list(map(str, outputs)), **row.summary, "duration": row.seconds}


def _say_summary(run: Run, attempted: list[ManifestRow], seconds: float) -> None:
    done, failed = ([row for row in attempted if row.status == status] for status in ("done", "failed"))
    length, n_current = format_time(sum(row.seconds or 0 for row in done)), len(run.rows) - len(attempted)
    work = (
        f"{len(done):,} done ({length} of stimulus in {format_time(seconds)})"
        if attempted
        else "Nothing to do"
    )
    console.say(
        f"{work}{f', {n_current:,} up to date' if n_current else ''}; "
        f"see {', '.join(map(str, run.manifests))}"
    )
    if used := Counter(", ".join(row.summary["modalities"]) for row in done):
        console.say(f"Used {'; '.join(f'{names} for {count:,}' for names, count in used.most_common())}")
    say_fast_error(row.summary for row in done)
    if any(row.words_from.endswith(FIXED_PACE_NOTE) for row in done):
        console.say(f"Plain text was {FIXED_PACE_NOTE}")
    if run.request.predicts and (
        n_short := sum((row.seconds or SHORT_SECONDS) < SHORT_SECONDS for row in done)
    ):
        console.say(
            f"{count_of(n_short, 'stimulus is', 'stimuli are')} under {SHORT_SECONDS} s, so most time "
            "points lie in the biased first 4 s and last 3 s"
        )
    say_if_stimulus_is_embedded(
        [out.path for row in done if row.stimulus.suffix in suffixes.RAW for out in row.files]
    )
    if n_warned := sum(bool(row.summary.get("warnings")) for row in attempted):
        console.warning(f"{count_of(n_warned, 'stimulus has', 'stimuli have')} warnings in the manifest")
    untrained, made_up = (any(row.summary.get(key) for row in run.rows) for key in ("untrained", "made_up"))
    warn_if_meaningless(Provenance(untrained=untrained, made_up=made_up))
    if not failed:
        return
    console.error(f"{len(failed):,} of {len(run.rows):,} inputs failed")
    by_cause = defaultdict(list)
    for row in failed:
        by_cause[console.kind_of(row.cause)].append(row)
    for rows in sorted(by_cause.values(), key=len, reverse=True):
        more = f" and {len(rows) - _N_NAMES_SHOWN:,} more" if len(rows) > _N_NAMES_SHOWN else ""
        console.say(f"  {len(rows):,} x {rows[0].cause}")
        console.say(f"      {', '.join(row.name for row in rows[:_N_NAMES_SHOWN])}{more}")
