"""`tribe predict`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from tribe.cli import console, flags
from tribe.errors import TribeError
from tribe.options import check_runtime_options, parse_modalities
from tribe.staging import as_path

if TYPE_CHECKING:
    from tribe import Features, Model, Prediction
    from tribe.stimuli.raw import RawStimulus


def _one_modality(name: str) -> Any:
    return Option(
        metavar="FILE", help=f"{name} features alone, as .npy, .pt or .bin.", rich_help_panel="Input"
    )


def predict(
    output: flags.Outputs,
    inputs: Annotated[
        list[Path] | None,
        Argument(
            metavar="INPUT", help=flags.STIMULI + ", or features (.npz, .safetensors).", show_default=False
        ),
    ] = None,
    formats: flags.Formats = None,
    text_features: Annotated[list[Path] | None, _one_modality("Text")] = None,
    audio_features: Annotated[list[Path] | None, _one_modality("Audio")] = None,
    video_features: Annotated[list[Path] | None, _one_modality("Video")] = None,
    modalities: flags.Modalities = None,
    words: flags.Words = None,
    language: flags.Language = None,
    duration: flags.Duration = None,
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
    text_model: flags.TextModel = None,
    audio_model: flags.AudioModel = None,
    video_model: flags.VideoModel = None,
    speech_model: flags.SpeechModel = None,
    cache_dir: flags.CacheDir = None,
    no_cache: flags.NoCache = False,
    as_json: flags.Json = False,
    debug: flags.Debug = False,
) -> None:
    """Predict the brain's response to video, sound, an image, words, or their features."""
    from tribe import Features, load
    from tribe.cli.inputs import Inputs, stage
    from tribe.cli.outputs import Destinations
    from tribe.formats import check_sizes
    from tribe.model import open_catalogue
    from tribe.network.windows import row_count

    check_runtime_options(device, backend, precision)
    chosen = parse_modalities(",".join(modalities) if modalities else None)
    given = {"text": text_features, "audio": audio_features, "video": video_features}
    separate = {name: files[0] for name, files in given.items() if files}
    if repeated := [name for name, files in given.items() if files and len(files) > 1]:
        raise TribeError(f"--{repeated[0]}-features is given twice; it takes one file, of one stimulus")
    if inputs and separate:
        raise TribeError("give either inputs or --text-, --audio- and --video-features, not both")
    if not inputs and not separate:
        raise TribeError("there is no input; try `tribe predict clip.mp4 -o brain.nii.gz`")
    paths = [as_path(path) for path in inputs or separate.values()]
    destinations = Destinations.plan(output, formats, paths[:1] if separate else paths)
    stimuli = Inputs.open(paths, separate, chosen, words, language, duration)
    destinations.check(stimuli.files)

    models = {"text": text_model, "audio": audio_model, "video": video_model, "speech": speech_model}
    if stimuli.modalities:  # a gated backbone shows before the weights are downloaded
        open_catalogue(weights, models).check(stimuli.modalities, stimuli.needs_recognition)
    model = load(
        weights,
        device=device,
        backend=backend,
        precision=precision,
        cache_dir=cache_dir,
        cache=not no_cache,
        **{f"{role}_model": name for role, name in models.items()},
    )
    destinations.check_fit(model.config.outputs)
    subject_row = model._subject_row(subject)
    if stimuli.modalities:
        model._extractor_for(stimuli.modalities)

    def predict_one(index: int, given: "Features | RawStimulus") -> dict[str, Any]:
        files = destinations.files[index]
        if isinstance(given, Features):
            return destinations.write(index, run(model, given, files, subject_row, chosen))
        check_sizes(files, row_count(given.duration, model.config), model.config.outputs)
        features = model._extract(given, stage)
        if features.words and features.extractors:
            advice = "; `tribe extract` saves them for correcting" * given.needs_recognition
            console.say(f"Took {len(features.words)} words from {features.extractors['words']}{advice}")
        return destinations.write(index, run(model, features, files, subject_row))

    stimuli.each(predict_one, device=model.device, as_json=as_json, debug=debug)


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
