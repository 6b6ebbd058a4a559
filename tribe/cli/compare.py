"""`tribe compare`."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument

from tribe.cli import console, flags
from tribe.cli.sources import StimulusFlags
from tribe.core.errors import TribeError
from tribe.core.files import as_path

if TYPE_CHECKING:
    from tribe.analysis.comparison_files import ComparisonFiles
    from tribe.analysis.comparisons import Comparison
    from tribe.inputs.opening import OpenStimulus
    from tribe.outputs.options import SaveOptions

_COMPARISON = "Comparison"  # a panel of `--help`


@dataclass
class ShapingFlags(flags.MapFlags):
    """The options that shape a comparison's files."""

    moment: Annotated[
        str | None,
        flags.option(
            _COMPARISON, "WHEN", "What a picture shows: mean, or a time in seconds.", "the largest difference"
        ),
    ] = None


def compare(
    *,
    a: Annotated[
        Path,
        Argument(
            metavar="A",
            help="A stimulus that `tribe predict` takes, or a saved prediction.",
            show_default=False,
        ),
    ],
    b: Annotated[
        Path, Argument(metavar="B", help="Another, which is subtracted from A.", show_default=False)
    ],
    output: flags.OptionalOutputs = None,
    formats: Annotated[list[str] | None, flags.format_option("html, png, tsv and nii.gz")] = None,
    offset: Annotated[
        float, flags.option(_COMPARISON, "SECONDS", "How much later B's content comes. It may be negative.")
    ] = 0.0,
    mixed: Annotated[
        bool, flags.switch(_COMPARISON, "--mixed", "Allow A and B to differ in a setting, such as --fast.")
    ] = False,
    reading: StimulusFlags,
    model: flags.ModelFlags,
    shaping: ShapingFlags,
    force: flags.Force = False,
) -> dict[str, Any]:
    """Compare two stimuli or two saved predictions, second by second.

    It finds the second and the region that differ most. Two stimuli allow no test of significance.

    Examples:
      tribe compare cut1.mp4 cut2.mp4 -o ab.html
      tribe compare film.mp4 with_intro.mp4 --offset 5 -o results/
      tribe compare a.npz b.npz -o ab.png -o ab.tsv --regions 'FFC,STS*'
    """
    from tribe.analysis import comparisons
    from tribe.analysis.comparison_files import FOLDER_FORMATS, ComparisonFiles
    from tribe.analysis.comparison_time import check_offset
    from tribe.cli.outputs import Outputs

    offset, sources = check_offset(offset), (as_path(a), as_path(b))
    outputs = Outputs.parse(output or [], formats)
    outputs = outputs if formats else replace(outputs, formats=list(FOLDER_FORMATS))
    options, paths = outputs.save_options(shaping, force), outputs.paths_for("comparison")
    files = ComparisonFiles.of(paths)
    files.check(sources, options)
    if _are_predictions(sources):
        flags.refuse_if_given(
            "these are predictions already, so --{} has no effect; leave it out", reading, model
        )
        comparison = comparisons.compare(*sources, offset=offset, mixed=mixed)
    else:
        comparison = _compare_stimuli(sources, offset, mixed, reading, model, files, options)
    return _save_and_report(comparison, paths, options)


def _are_predictions(paths: tuple[Path, Path]) -> bool:
    from tribe.analysis.sources import check_exists
    from tribe.inputs.ownership import holds_a_prediction

    for path in paths:
        check_exists(path)
    is_saved = [path.suffix.lower() == ".npy" or holds_a_prediction(path) for path in paths]
    if is_saved[0] != is_saved[1]:
        saved, other = paths if is_saved[0] else paths[::-1]
        raise TribeError(
            f"{saved} is a saved prediction, but {other} is not; give two stimuli, or two saved predictions"
        )
    return is_saved[0]


def _open_stimuli(paths: tuple[Path, Path], given: StimulusFlags) -> "list[OpenStimulus]":
    """Open each with the options that apply to its kind. One that applies to neither is an error."""
    from tribe.inputs import suffixes
    from tribe.inputs.events.reading import is_events_table
    from tribe.inputs.modality_files import find_modality_files

    for path in paths:
        if os.path.isdir(path) and not find_modality_files(sorted(path.glob("*"))):
            raise TribeError(f"{path} is a folder; compare takes two files, and `tribe contrast` two groups")
    reading = given.read_options()
    applies = {"language": suffixes.is_raw, "duration": suffixes.is_image, "stimuli": is_events_table}
    opened = []
    for path, other in (paths, paths[::-1]):
        for_other: dict[str, Any] = {
            name: None for name, test in applies.items() if test(other) and not test(path)
        }
        opened.append(replace(reading, **for_other).open_alone(path))
    return opened


def _compare_stimuli(
    paths: tuple[Path, Path],
    offset: float,
    mixed: bool,
    reading: StimulusFlags,
    model: flags.ModelFlags,
    files: "ComparisonFiles",
    options: "SaveOptions",
) -> "Comparison":
    from tribe.analysis.comparison_stimuli import check_stimuli, compare_stimuli
    from tribe.analysis.comparisons import name_both
    from tribe.cli import reports
    from tribe.inputs.raw import RawStimulus
    from tribe.outputs.checks import check_formats, check_sizes

    loading = model.load_options(reading.subcortical_weights)
    model.check_one_device("a comparison runs on one device")
    modalities = flags.parse_modality_flags(reading.modalities)
    predicting = model.predict_options(reading.subject, modalities)
    a, b = _open_stimuli(paths, reading)
    for stimulus in (a, b):
        files.check(stimulus.files if isinstance(stimulus, RawStimulus) else stimulus.inputs, options)
    check_stimuli(a, b, offset, predicting, mixed)

    predictor = loading.load_predictor()
    predictor.head_for(reading.subject)
    check_formats(files.paths, predictor.space, options)
    if options.regions:
        options.chosen_regions(predictor.space, or_cortex=True)
    with console.show_progress() as progress:
        comparison = compare_stimuli(
            predictor,
            (a, b),
            name_both(*paths),
            predicting,
            progress,
            offset=offset,
            mixed=mixed,
            check=lambda length: check_sizes(files.paths, length, predictor.space, options),
        )
    reports.say_fast_error([comparison.a.summary(), comparison.b.summary()])
    by_modalities = {side.provenance.modalities: side.provenance for side in (comparison.a, comparison.b)}
    for provenance in by_modalities.values():
        reports.say_predicted(provenance, str(predictor.runtime.device), predictor.config.inputs)
    return comparison


def _save_and_report(comparison: "Comparison", paths: list[Path], options: "SaveOptions") -> dict[str, Any]:
    from tribe.cli import reports

    ranking = comparison.rank(options) if options.can_locate(comparison.a.space) else None
    written = []
    if paths:
        with console.show_progress(writing=paths[0].name) as progress:
            written = comparison.write_files(paths, options, progress)
    console.say(f"A is {comparison.names[0]}, and B is {comparison.names[1]}.")
    for remark in comparison.remarks:
        console.say(remark)
    largest = None
    if ranking and ranking.largest:
        time, region = ranking.largest
        largest = {"time": time, "region": region, "difference": ranking.listing.responses[0].peak}
        console.say(f"They differ most in {region} at {time:g} s. Two stimuli allow no test of significance.")
        reports.say_listing(ranking.listing, options.cortical_atlas.name)
    if written:
        console.say(f"Wrote {', '.join(map(str, written))}")
    if any(part.stimulus or part.words for part in (comparison.a, comparison.b)):
        reports.say_if_stimulus_is_embedded([file for file in written if file.suffix.lower() == ".html"])
    reports.warn_if_meaningless(comparison.difference.provenance)
    return {**comparison.summary(), "largest": largest, "outputs": list(map(str, written))}
