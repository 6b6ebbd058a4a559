"""`tribe predict`."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

from typer import Argument

from tribe.cli import flags
from tribe.cli.sources import SourceFlags
from tribe.core.errors import TribeError
from tribe.core.files import as_path


def _feature_file(modality: str) -> Any:
    return flags.option(flags.INPUT, "FILE", f"Instead of INPUT: {modality} features, as .npy, .pt or .bin.")


@dataclass
class FeatureFlags:
    """One stimulus, given as a file for each modality."""

    text_features: Annotated[list[Path] | None, _feature_file("text")] = None
    audio_features: Annotated[list[Path] | None, _feature_file("audio")] = None
    video_features: Annotated[list[Path] | None, _feature_file("video")] = None

    def by_modality(self) -> dict[str, Path]:
        files = {name.removesuffix("_features"): paths for name, paths in vars(self).items() if paths}
        if repeated := [name for name, paths in files.items() if len(paths) > 1]:
            raise TribeError(f"--{repeated[0]}-features is given twice; it takes one file, of one stimulus")
        return {name: as_path(paths[0]) for name, paths in files.items()}


def predict(
    *,
    inputs: Annotated[
        list[Path] | None,
        Argument(
            metavar="INPUT",
            help=f"{flags.STIMULI} Also events tables, and feature files (.npz, .safetensors).",
            show_default=False,
        ),
    ] = None,
    output: flags.Outputs,
    formats: flags.Formats = None,
    reading: flags.InputFlags,
    sources: SourceFlags,
    features: FeatureFlags,
    subject: flags.SubjectFlag = None,
    subcortical_weights: flags.SubcorticalWeights = None,
    ablate: Annotated[
        bool, flags.switch(flags.MODEL, "--ablate", "Also write what each modality adds, by leaving it out.")
    ] = False,
    model: flags.ModelFlags,
    shaping: flags.SeriesFlags,
    folder: flags.FolderFlags,
    bids: Annotated[bool, flags.switch(flags.FOLDERS, "--bids", "Write a BIDS derivative data set.")] = False,
    as_json: bool,
    debug: bool,
) -> dict[str, Any]:
    """Predict the brain's response to video, sound, images or words.

    Examples:
      tribe predict clip.mp4 -o brain.nii.gz -o report.html
      tribe predict --text "The baker lit his oven." -o sentence.npz
      tribe predict stimuli/ -o results/
    """
    from tribe.batch.request import Request
    from tribe.cli.folders import StimulusCommand
    from tribe.cli.outputs import Outputs
    from tribe.inputs.heads import open_subject

    loading, read_options = model.load_options(subcortical_weights), sources.add_to(reading.read_options())
    arrays = features.by_modality()
    text = sources.given_text(bool(inputs or arrays))
    if inputs and arrays:
        raise TribeError("give either inputs or --text-, --audio- and --video-features, not both")
    if not (inputs or arrays or text):
        raise TribeError("there is no input; try `tribe predict clip.mp4 -o brain.nii.gz`")
    paths = [as_path(path) for path in inputs] if inputs else list(arrays.values())[:1]
    outputs = Outputs.parse(output, formats)
    if adds_npz := not formats:  # the other commands read .npz, and cannot read a volume
        outputs = replace(outputs, formats=[*outputs.formats, "npz"])
    predicting = model.predict_options(open_subject(subject), read_options.modalities, ablate)
    saving = outputs.save_options(shaping, folder.force)
    request = Request(
        "predict", loading, read_options, predicting, saving, bids, adds_npz, tuple(outputs.files)
    )
    command = StimulusCommand(request, paths, outputs, model.devices, folder, as_json, debug)
    return command.run_text(text) if text else command.run(arrays or None)
