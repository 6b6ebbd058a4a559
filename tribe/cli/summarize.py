"""`tribe summarize`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument

from tribe.cli import console, flags
from tribe.cli.windows import parse_window
from tribe.core.errors import TribeError
from tribe.core.text import count_of

_TABLE_FORMATS = ("tsv", "csv")


def summarize(
    *,
    predictions: Annotated[
        list[Path],
        Argument(
            metavar="PREDICTION...",
            help="Saved predictions (.npz or .npy), folders of them, or quoted patterns.",
            show_default=False,
        ),
    ],
    output: Annotated[
        list[str], flags.option(flags.OUTPUT, "TABLE", "A .tsv or .csv file.", False, "--output", "-o")
    ],
    rdm: Annotated[
        bool,
        flags.switch(
            flags.OUTPUT, "--rdm", "Write the dissimilarity matrix instead: 1 - r between the mean patterns."
        ),
    ] = False,
    window: Annotated[
        str | None,
        flags.option(flags.INPUT, "START:END", "The seconds of each stimulus to use, such as 4:10.", "all"),
    ] = None,
    choice: flags.RegionFlags,
    force: flags.Force = False,
) -> dict[str, Any]:
    """Put many saved predictions into one table, for R or pandas.

    Each prediction and region gets a row, with its mean, its peak and the time of that peak.

    Examples:
      tribe summarize results/ -o clips.tsv
      tribe summarize 'results/ad_*' -o ads.csv --regions 'FFC,STS*' --pooled --window 4:
      tribe summarize results/ -o rdm.tsv --rdm --regions FFC
    """
    from tribe.analysis.summaries import Summary
    from tribe.cli.outputs import Outputs
    from tribe.cli.reports import warn_if_meaningless
    from tribe.core.provenance import Provenance
    from tribe.outputs.checks import check_destinations
    from tribe.outputs.options import SaveOptions

    paths = Outputs.parse(output, None, _TABLE_FORMATS, _check_name).paths_for("rdm" if rdm else "summary")
    given: dict[str, Any] = {name: None if value == [] else value for name, value in vars(choice).items()}
    options = SaveOptions.parse(**given, force=force)
    check_destinations(paths, options.inputs, force)
    with console.show_progress("Summarising"):
        source = predictions if len(predictions) > 1 else predictions[0]
        summary = Summary.read(source, parse_window(window), options, rdm=rdm)
        summary.write_files(paths, options)
    count = count_of(len(summary.names), "stimulus", "stimuli")
    console.say(f"Wrote {', '.join(map(str, paths))} ({count})")
    provenance = Provenance.shared_by(member.provenance for member in summary.members)
    warn_if_meaningless(provenance)
    return {
        "outputs": list(map(str, paths)),
        "stimuli": summary.names,
        "untrained": provenance.untrained,
        "made_up": provenance.made_up,
        "fast": provenance.fast,
    }


def _check_name(path: Path) -> None:
    if path.suffix.lower()[1:] not in _TABLE_FORMATS:
        raise TribeError(f"{path}: a summary is a table; give a name that ends in .tsv or .csv")
