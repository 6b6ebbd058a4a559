"""`tribe export`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument

from tribe.cli import console, flags
from tribe.cli.windows import parse_window
from tribe.core.errors import TribeError, prefix_errors


def export(
    *,
    saved: Annotated[
        Path,
        Argument(
            metavar="PREDICTION",
            help="A .npz or .npy of time points x vertices, from tribe or from Meta's code.",
            show_default=False,
        ),
    ],
    output: flags.Outputs,
    formats: flags.Formats = None,
    merge: Annotated[
        Path | None,
        flags.option(flags.INPUT, "FILE", "Add the subcortical prediction for the same stimulus."),
    ] = None,
    stimulus: Annotated[
        Path | None, flags.option(flags.INPUT, "FILE", "The video, sound or image to show in .mp4 and .html.")
    ] = None,
    words: Annotated[
        Path | None,
        flags.option(
            flags.INPUT,
            "FILE",
            "The timed transcript to show with --stimulus.",
            "the prediction's words, else a transcript beside the stimulus",
        ),
    ] = None,
    window: Annotated[
        str | None,
        flags.option(flags.INPUT, "START:END", "The seconds of the stimulus to keep, such as 4:10.", "all"),
    ] = None,
    shaping: flags.SeriesFlags,
    force: Annotated[
        bool,
        flags.switch(
            flags.OUTPUT,
            "--force",
            "Also replace files that tribe did not write, except inputs. Accept a re-encoded --stimulus.",
        ),
    ] = False,
) -> dict[str, Any]:
    """Convert a saved prediction to other formats, tables and pictures.

    Examples:
      tribe export saved.npz -o bold.nii.gz --tr 1.49 --with-mask
      tribe export saved.npz -o areas.tsv --regions 'V1,STS*'
      tribe export saved.npz -o movie.mp4 --stimulus clip.mp4 --window 30:45
    """
    from tribe.cli.outputs import Outputs
    from tribe.cli.reports import report_saved
    from tribe.outputs.registry import format_of
    from tribe.outputs.save import save_series
    from tribe.prediction import load_prediction

    outputs = Outputs.parse(output, formats)
    options, paths = outputs.save_options(shaping, force), outputs.paths_for_input(saved)
    span = parse_window(window)
    if words and not stimulus:
        raise TribeError("--words goes with --stimulus; name the video or sound too")
    if stimulus and not any(format_of(path).suffix in (".mp4", ".html", ".npz") for path in paths):
        raise TribeError("--stimulus is for .mp4 and .html, and no output is such a file; leave it out")
    prediction = load_prediction(saved)
    if merge:
        other = load_prediction(merge)
        with prefix_errors(f"{saved} and {merge}"):
            prediction = prediction.merge(other)
    if stimulus:
        prediction = prediction.with_stimulus(stimulus, words, force=force)
    if span:
        with prefix_errors(saved):
            prediction = prediction.crop(*span)
    if options.regions:  # they are listed afterwards, so a wrong name must fail before anything is written
        options.chosen_regions(prediction.space, or_cortex=True)
    outputs.check_masks(saved, [prediction.space], force)
    with console.show_progress(writing=paths[0].name) as progress:
        files = save_series(prediction, paths, options, progress, outputs.mask_folders)
    resampled = [path for path in paths if options.resamples(format_of(path).options)]
    result = report_saved(prediction, files, options, resampled)
    if prediction.provenance.is_unknown and not prediction.quantity:
        assumption = (
            "; a TR of 1 s is assumed unless a file states its times"
            if prediction.repetition_time == 1
            else ""
        )
        console.say(f"{saved} does not say what made it{assumption}")
    return {"results": [{"input": str(saved), **result}]}
