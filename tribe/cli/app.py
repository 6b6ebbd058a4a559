"""List the commands, run one, and report its error."""

import sys
import traceback
from collections.abc import Sequence
from typing import Annotated

import typer

from tribe.cli import cache, console, weights
from tribe.cli.commands import Command, PlainGroup, add_command, add_subcommands, show_help_if_alone
from tribe.cli.compare import compare
from tribe.cli.demo import demo
from tribe.cli.doctor import doctor
from tribe.cli.experiment import experiment
from tribe.cli.explain import explain
from tribe.cli.export import export
from tribe.cli.extract import extract
from tribe.cli.findings import contrast
from tribe.cli.fit import fit
from tribe.cli.flags import Debug, switch
from tribe.cli.predict import predict
from tribe.cli.regions import regions
from tribe.cli.score import score
from tribe.cli.stopping import was_interrupted
from tribe.cli.summarize import summarize
from tribe.core.errors import as_tribe_error
from tribe.core.version import __version__

_PANELS: dict[str, tuple[Command, ...]] = {
    "Predict": (predict, extract, export, experiment),
    "Understand": (contrast, summarize, compare, explain, regions),
    "Your own fMRI": (score, fit),
    "Set up": (demo, doctor),
}

app = typer.Typer(
    cls=PlainGroup, add_completion=False, context_settings={"help_option_names": ["-h", "--help"]}
)
for panel, commands in _PANELS.items():
    for command in commands:
        add_command(app, command, panel)
add_subcommands(app, "weights", weights.HELP, [weights.pull, weights.info, weights.convert], "Set up")
add_subcommands(app, "cache", cache.HELP, [cache.info, cache.clear], "Set up")


@app.callback(invoke_without_command=True)
def _tribe(
    context: typer.Context,
    version: Annotated[bool, switch(None, "--version", "Show the version.")] = False,
    debug: Debug = False,
) -> None:
    """Predict fMRI responses to video, sound and words with TRIBE v2. Start with `tribe demo`."""
    if version:
        print(f"tribe {__version__}")
        raise typer.Exit
    show_help_if_alone(context)


def run_command(arguments: Sequence[str] | None) -> int:
    """Run the command in `arguments`, or else in `sys.argv`, and return its exit status."""
    try:
        with console.warnings_as_lines(), console.notices_as_lines():
            # Given None, Typer also expands the wildcards that Windows's shells leave alone.
            return typer.main.get_command(app).main(arguments, "tribe", standalone_mode=False) or 0
    except Exception as error:
        if was_interrupted() or isinstance(error, typer.Abort):
            return 130
        if "--debug" in (sys.argv if arguments is None else arguments):
            console.say_traceback(traceback.format_exc())
        console.error(_explain(error))
        return 2


def _explain(error: Exception) -> str:
    if isinstance(error, typer.TyperException):  # a mistake in the command line itself
        context = getattr(error, "ctx", None)
        return f"{error.format_message()} See `{context.command_path if context else 'tribe'} --help`."
    return str(as_tribe_error(error))
