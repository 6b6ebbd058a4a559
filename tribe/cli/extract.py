"""`tribe extract`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument

from tribe.cli import flags
from tribe.cli.sources import SourceFlags
from tribe.core.errors import TribeError
from tribe.core.files import as_path


def extract(
    *,
    inputs: Annotated[
        list[Path] | None,
        Argument(metavar="INPUT", help=f"{flags.STIMULI} Also events tables.", show_default=False),
    ] = None,
    output: Annotated[
        list[str],
        flags.option(
            flags.OUTPUT,
            "OUT",
            "A .npz or .safetensors file, or a folder. Repeat it for several.",
            False,
            "--output",
            "-o",
        ),
    ],
    formats: Annotated[
        list[str] | None,
        flags.option(
            flags.OUTPUT,
            "SUFFIX",
            "The format to write into a folder: npz or safetensors.",
            "npz",
            "--format",
        ),
    ] = None,
    reading: flags.InputFlags,
    sources: SourceFlags,
    model: flags.ModelFlags,
    folder: flags.FolderFlags,
    as_json: bool,
    debug: bool,
) -> dict[str, Any]:
    """Turn stimuli into feature files, which is the slow part of predicting.

    `tribe predict` takes the feature files later, also on a machine without a GPU.

    Examples:
      tribe extract clip.mp4 -o features.npz
      tribe extract stimuli/ -o features/ --modalities audio,video
      tribe extract events.tsv --stimuli pictures/ -o run.npz
    """
    from tribe.batch.request import Request
    from tribe.cli.folders import StimulusCommand
    from tribe.cli.outputs import Outputs
    from tribe.core.features import check_feature_suffix
    from tribe.outputs.options import SaveOptions

    text = sources.given_text(bool(inputs))
    if not (inputs or text):
        raise TribeError("there is no input; try `tribe extract clip.mp4 -o features.npz`")
    request = Request(
        "extract",
        model.load_options(),
        sources.add_to(reading.read_options()),
        model.predict_options(),
        SaveOptions(force=folder.force),
    )
    paths = [as_path(path) for path in inputs or ()]
    outputs = Outputs.parse(output, formats, ["npz", "safetensors"], check_feature_suffix)
    command = StimulusCommand(request, paths, outputs, model.devices, folder, as_json, debug)
    return command.run_text(text) if text else command.run()
