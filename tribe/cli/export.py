"""`tribe export`."""

from pathlib import Path
from typing import Annotated

from typer import Argument

from tribe.cli import console, flags


def export(
    prediction: Annotated[
        Path,
        Argument(
            metavar="PREDICTION",
            help="A .npy or .npz of rows x vertices, ours or Meta's.",
            show_default=False,
        ),
    ],
    output: flags.Outputs,
    formats: flags.Formats = None,
    as_json: flags.Json = False,
    debug: flags.Debug = False,
) -> None:
    """Convert a saved prediction to another format."""
    from tribe import load_prediction
    from tribe.cli.outputs import Outputs

    destinations = Outputs.of_predictions(output, formats).for_one(prediction)
    loaded = load_prediction(prediction)
    destinations.check(list(loaded.inputs))
    result = destinations.write(loaded)
    if loaded.provenance.weights is None:
        console.say(
            f"{prediction} does not say what made it; its TR was taken as {loaded.repetition_time:g} s"
        )
    if as_json:
        console.print_json({"results": [{"input": str(prediction), **result}]})
