"""`tribe predict`."""

import os
import traceback
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from tribe.cli import console, flags
from tribe.errors import TribeError
from tribe.options import check_runtime_options, parse_modalities
from tribe.staging import as_path

if TYPE_CHECKING:
    from tribe import Features, Model, Prediction


def _one_modality(name: str) -> Any:
    return Option(
        metavar="FILE", help=f"{name} features alone, as .npy, .pt or .bin.", rich_help_panel="Input"
    )


def predict(
    output: flags.Outputs,
    inputs: Annotated[
        list[Path] | None,
        Argument(metavar="INPUT", help="Feature files (.npz, .safetensors).", show_default=False),
    ] = None,
    formats: flags.Formats = None,
    text_features: Annotated[list[Path] | None, _one_modality("Text")] = None,
    audio_features: Annotated[list[Path] | None, _one_modality("Audio")] = None,
    video_features: Annotated[list[Path] | None, _one_modality("Video")] = None,
    modalities: Annotated[
        list[str] | None,
        Option(metavar="LIST", help="Use only these, such as audio,video.", rich_help_panel="Input"),
    ] = None,
    weights: flags.Weights = None,
    subject: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="An index or name, where the weights have individuals.",
            show_default="average",
            rich_help_panel="Model",
        ),
    ] = None,
    device: flags.Device = "auto",
    backend: flags.Backend = "auto",
    precision: flags.Precision = "auto",
    as_json: flags.Json = False,
    debug: flags.Debug = False,
) -> None:
    """Turn features into predicted brain responses."""
    from tribe import load
    from tribe.arrays import reading
    from tribe.cli.outputs import Destinations
    from tribe.stimuli import Stimulus, as_features

    check_runtime_options(device, backend, precision)
    chosen = parse_modalities(",".join(modalities) if modalities else None)
    given = {"text": text_features, "audio": audio_features, "video": video_features}
    separate = {name: files[0] for name, files in given.items() if files}
    if repeated := [name for name, files in given.items() if files and len(files) > 1]:
        raise TribeError(f"--{repeated[0]}-features is given twice; it takes one file, of one stimulus")
    if inputs and separate:
        raise TribeError("give either feature files or --text-, --audio- and --video-features, not both")
    if not inputs and not separate:
        raise TribeError("there is no input; try `tribe predict features.npz -o brain.nii.gz`")
    paths = [as_path(path) for path in inputs or separate.values()]
    stimuli: list[Stimulus] = [separate] if separate else list(paths)
    destinations = Destinations.plan(output, formats, paths[: len(stimuli)])
    if len(stimuli) == 1:
        stimuli = [as_features(stimuli[0])]
    for path in paths:  # a mistyped name stops a batch before it starts
        if not os.path.isfile(path):  # noqa: PTH113 (never raises)
            with reading(path):
                pass
    destinations.check(paths)

    model = load(weights, device=device, backend=backend, precision=precision)
    destinations.check_fit(model.config.outputs)
    subject_row = model._subject_row(subject)

    results = []
    for index, stimulus in enumerate(stimuli):
        try:
            prediction = run(model, as_features(stimulus), destinations.files[index], subject_row, chosen)
            result = destinations.write(index, prediction)
        except TribeError as error:
            if len(stimuli) == 1:
                raise
            if debug:
                traceback.print_exc()
            console.error(str(error))
            result = {"error": str(error)}
        results.append({"input": ", ".join(map(str, paths)) if separate else str(paths[index]), **result})
    if as_json:
        console.print_json({"device": model.device, "results": results})
    if failed := sum("error" in result for result in results):
        console.error(f"{failed} of {len(results)} inputs failed")
        raise typer.Exit(1)


def run(
    model: "Model",
    features: "Features",
    outputs: list[Path],
    subject_row: int,
    modalities: list[str] | None = None,
) -> "Prediction":
    """Predict with a progress bar if the outputs will fit, and say what was used."""
    from tribe.formats import check_sizes

    windows = model._windows(features, modalities)
    check_sizes(outputs, windows.n_rows, model.config.outputs)
    with console.progress("Predicting") as progress:
        prediction = model._predict(windows, subject_row, progress)
    made = prediction.provenance
    used = made.modalities or ()
    how = f"{model.device}, {made.backend}, {made.precision}"
    console.say(f"Predicted from {', '.join(used)} with {made.weights} ({how})")
    if absent := [name for name in model.config.inputs if name not in used]:
        console.say(f"Absent: {', '.join(absent)}")
    return prediction
