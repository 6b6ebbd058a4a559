"""`tribe explain`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument

from tribe.cli import console, flags
from tribe.cli.sources import SourceFlags
from tribe.cli.windows import parse_window
from tribe.core.errors import TribeError
from tribe.core.files import as_path

if TYPE_CHECKING:
    from tribe.analysis.explanations import Explanation

_TARGET = "What to explain"  # a panel of `--help`
_N_LISTED = 10


def explain(
    *,
    stimulus: Annotated[
        Path | None,
        Argument(metavar="INPUT", help="One stimulus, as for `tribe predict`.", show_default=False),
    ] = None,
    output: Annotated[
        list[str],
        flags.option(
            flags.OUTPUT,
            "OUT",
            "A table (.tsv, .csv), a page (.html), a figure (.png, .pdf, .svg), methods (.md), or a folder, "
            "which gets a table and a page. Repeat it for several.",
            False,
            "--output",
            "-o",
        ),
    ],
    regions: Annotated[
        list[str],
        flags.option(
            _TARGET, "LIST", "The regions whose mean response is explained, such as 'FFC,L_STS*'.", False
        ),
    ],
    window: Annotated[
        str | None, flags.option(_TARGET, "START:END", "The seconds of the response, such as 4:10.", "all")
    ] = None,
    atlas: flags.AtlasFlag = None,
    subcortical_mask: Annotated[
        Path | None, flags.option(_TARGET, "FILE", "As for `tribe predict`.", "FSL's or nilearn's copy")
    ] = None,
    reading: flags.InputFlags,
    sources: SourceFlags,
    subject: flags.SubjectFlag = None,
    subcortical_weights: flags.SubcorticalWeights = None,
    model: flags.ModelFlags,
    style: Annotated[
        str | None,
        flags.option(
            flags.OUTPUT, "NAME", "A figure's look: screen or paper.", "screen; paper for .pdf and .svg"
        ),
    ] = None,
    title: Annotated[
        str | None, flags.option(flags.OUTPUT, "TEXT", "The title of figures and pages.")
    ] = None,
    force: flags.Force = False,
) -> dict[str, Any]:
    """Find the seconds and words that drive the response of some regions.

    Each second of sound, each second of video and each word is taken out in turn. Its effect is the regions'
    mean response minus their mean response without it.

    Examples:
      tribe explain clip.mp4 --regions STSdp -o why.html -o why.tsv
      tribe explain clip.mp4 --regions 'FFC,V4t' --window 12:16 -o why.html
      tribe explain --text "The baker lit his oven." --regions 44,45 -o words.tsv
    """
    from tribe.analysis.explanations import FORMATS, Question, check_name
    from tribe.cli import reports
    from tribe.cli.outputs import Outputs
    from tribe.inputs.discovery import InputFiles
    from tribe.inputs.modality_files import find_modality_files
    from tribe.inputs.raw import RawStimulus
    from tribe.outputs.checks import check_destinations, check_formats
    from tribe.outputs.options import SaveOptions

    loading, read_options = model.load_options(subcortical_weights), sources.add_to(reading.read_options())
    model.check_one_device("an explanation runs on one device")
    given = sources.given_text(bool(stimulus)) or (stimulus and InputFiles.of_file(as_path(stimulus)))
    if not given:
        raise TribeError("there is no input; try `tribe explain clip.mp4 --regions STSdp -o why.html`")
    named = Outputs.parse(output, None, FORMATS, check_name)
    # The tag keeps a folder's files apart from those of `predict`.
    paths = Outputs(named.files, named.folders, ["tsv", "html"]).paths_for(f"{given.path.stem}_explained")
    options = SaveOptions.parse(
        atlas=atlas or None,
        regions=regions,
        subcortical_mask=subcortical_mask,
        style=style,
        title=title,
        force=force,
    )
    question = Question.of(options, parse_window(window))
    if stimulus and given.path.is_dir() and not find_modality_files(sorted(given.path.glob("*"))):
        raise TribeError(f"{given.path}: this is a folder; explain one stimulus at a time")
    opened = read_options.open_files(given, ())
    inputs = opened.files if isinstance(opened, RawStimulus) else opened.inputs
    check_destinations(paths, [*inputs, *options.inputs], force)

    predictor = loading.load_predictor()
    predictor.head_for(subject)
    check_formats(paths, predictor.space, options)
    predicting = model.predict_options(subject, read_options.modalities)
    with console.show_progress() as progress:
        result = question.answer(predictor, opened, predicting, progress)
    prediction, device = result.prediction, str(predictor.runtime.device)
    reports.say_fast_error([prediction.summary()])
    reports.say_predicted(prediction.provenance, device, predictor.config.inputs)
    written = result.write_files(paths, options)
    _say_largest(result)
    console.say(f"Wrote {', '.join(map(str, written))}")
    reports.say_if_stimulus_is_embedded(written if prediction.stimulus or prediction.words else [])
    reports.warn_if_meaningless(prediction.provenance)
    return {
        "device": device,
        "regions": list(options.regions),
        "window": result.window,
        "target": result.target,
        "largest": result.largest(_N_LISTED),
        "outputs": list(map(str, written)),
        **prediction.summary(),
    }


def _say_largest(result: "Explanation") -> None:
    when = f" from {result.window[0]:g} to {result.window[1]:g} s" if result.window else ""
    console.say(f"The mean response of {result.regions}{when} is {result.target:.3g}")
    rows = [
        [f"{row['modality']}  {row['word'] or ''}", f"{row['onset']:.2f} s", f"{row['effect']:+.2e}"]
        for row in result.largest(_N_LISTED)
    ]
    console.say_table(["largest effects", "onset", "effect"], rows)
    for limit in result.limits:
        console.say(limit)
