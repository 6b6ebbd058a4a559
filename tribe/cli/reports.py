"""What the commands say about a single result."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from tribe.analysis.findings import Finding
from tribe.cli import console
from tribe.core.provenance import Provenance, describe_fast_error
from tribe.core.series import Series
from tribe.core.spaces import SUBCORTEX
from tribe.core.text import count_of
from tribe.outputs.context import Listing, WriteContext
from tribe.outputs.formats import nifti
from tribe.outputs.options import SaveOptions
from tribe.outputs.registry import format_of
from tribe.outputs.views import captions
from tribe.outputs.views.ranking import list_regions, with_details

LARGE_IMAGE_BYTES = 2e9  # in memory; a viewer may struggle from here on
N_LISTED_REGIONS = 8
SHORT_SECONDS = 10


def say_predicted(provenance: Provenance, device: str, readable: Iterable[str]) -> None:
    """Say what the network was given and how it ran. `readable` are the modalities that the weights read."""
    used, fp8 = provenance.modalities or (), "; video in fp8" if provenance.has_fp8_video else ""
    runtime = f"{device}, {provenance.backend}, {provenance.precision}{fp8}"
    console.say(f"Predicted from {', '.join(used)} with {provenance.weights} ({runtime})")
    if absent := [name for name in readable if name not in used]:
        console.say(f"Predicted without {' and '.join(absent)}")


def say_fast_error(summaries: Iterable[dict[str, Any]]) -> None:
    """Say how far the approximations of `--fast` are off. Of several stimuli, give the largest error."""
    errors = [summary["fast_error"] for summary in summaries if summary.get("fast_error")]
    largest = {name: max(each.get(name, 0) for each in errors) for name in sorted(set().union(*errors))}
    if largest:
        console.say(
            f"{'Largest error' if len(errors) > 1 else 'Error'} of --fast, against the features' variation "
            f"over time: {describe_fast_error(largest)}"
        )


def report_saved(
    series: Series, files: Sequence[Path], options: SaveOptions, resampled: Sequence[Path] = ()
) -> dict[str, Any]:
    """List the strongest regions and the files that were written. Return the same facts for `--json`.

    `resampled` are the outputs that hold a scanner's volumes.
    """
    n_time_points = len(series.data)
    in_memory = n_time_points * nifti.volume_bytes(options)
    if in_memory > LARGE_IMAGE_BYTES and any(_is_volume(file) for file in files):
        console.warning(
            f"a program that loads all {n_time_points:,} volumes will need {in_memory / 1e9:.1f} GB of memory"
        )
    if series.excerpt or series.is_difference:
        console.say(str(series.description))
    regions = _say_strongest(series, options) if options.can_locate(series.space) else []
    if (options.atlas or options.regions or options.pooled) and not uses_regions(files):
        given = "--atlas and --regions" if options.atlas or options.regions else "--pooled"
        console.say(f"{given} changed only this list, because no output is a table or a picture")
    if series.duration and series.duration < SHORT_SECONDS and not series.provenance.is_unknown:
        console.say(
            f"The stimulus is under {SHORT_SECONDS} s, so most time points lie in the biased first 4 s and "
            "last 3 s"
        )
    length = f" ({count_of(n_time_points, 'time point', 'time points')}, TR {series.repetition_time:g} s)"
    _say_written(files, series, options, "" if series.is_map or resampled else length)
    if resampled and not series.is_map:
        tr = options.tr or series.repetition_time
        console.say(
            f"On a scanner's clock, with the lag included and a TR of {tr:g} s: "
            f"{', '.join(map(str, resampled))}"
        )
    say_if_stimulus_is_embedded(files if series.stimulus or series.words else [])
    warn_if_meaningless(series.provenance)
    return {"outputs": list(map(str, files)), **series.summary(), "strongest": regions}


def save_and_report(
    finding: Finding,
    paths: list[Path],
    options: SaveOptions,
) -> dict[str, Any]:
    """Write a contrast or a score, and list its regions."""
    written = finding.write_files(paths, options) if paths else []
    rows: list[dict[str, Any]] = []
    if options.can_locate(finding.main_map.space):
        listing, rows = finding.list_regions(options)
        say_listing(with_details(listing, options, finding.main_map.space), options.cortical_atlas.name)
    for remark in captions.confounds(finding.main_map):
        console.say(f"{remark}. That is part of the effect")
    if written:
        _say_written(written, finding.main_map, options)
    warn_if_meaningless(finding.main_map.provenance)
    return {**finding.summary(), "strongest": rows, "outputs": list(map(str, written))}


def _say_written(files: Sequence[Path], series: Series, options: SaveOptions, detail: str = "") -> None:
    console.say(f"Wrote {', '.join(map(str, files))}{detail}")
    names = [file.name.lower() for file in files]
    has_cifti = any(name.endswith((".dtseries.nii", ".dscalar.nii")) for name in names)
    if has_cifti and series.space != SUBCORTEX and options.space == "fsaverage5":
        hint = (
            "" if any(name.endswith(".surf.gii") for name in names) else "; -o x.surf.gii writes its surfaces"
        )
        console.say(f"The CIFTI is on fsaverage5, not fs_LR (--space fsLR){hint}")


def warn_if_meaningless(provenance: Provenance) -> None:
    if provenance.caveat:
        console.warning(f"{provenance.caveat}: these numbers say nothing about a brain")


def uses_regions(files: Sequence[Path]) -> bool:
    return any(file.suffix != ".json" and "regions" in format_of(file).options for file in files)


def say_if_stimulus_is_embedded(files: Sequence[Path]) -> None:
    """Say that these pages and movies, which were made with their stimulus, hold a copy of it."""
    if kinds := sorted({file.suffix.lower() for file in files} & {".html", ".mp4"}):
        console.say(
            f"Each {' and '.join(kinds)} file holds a copy of the stimulus; share it only with those who "
            "may see that"
        )


def _is_volume(file: Path) -> bool:
    return file.suffix != ".json" and format_of(file).is_volume


def _say_strongest(series: Series, options: SaveOptions) -> list[dict[str, Any]]:
    listing = list_regions(WriteContext(series, options), N_LISTED_REGIONS)
    say_listing(listing, options.chosen_regions(series.space).name)
    return [
        {key: getattr(r, key) for key in ("region", "mean", "peak", "peak_time")} for r in listing.responses
    ]


def say_listing(listing: Listing, atlas_name: str) -> None:
    width = max((len(response.region) for response in listing.responses), default=0)
    names = [f"{response.region:{width}}  {response.plain_name}".rstrip() for response in listing.responses]
    rows = [list(row) for row in zip(names, *listing.columns.values(), strict=True)]
    console.say_table([f"{listing.title.lower()} ({atlas_name})", *listing.columns], rows)
    for note in listing.notes:
        console.say(note)
