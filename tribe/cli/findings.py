"""`tribe contrast`."""

import os
from pathlib import Path
from typing import Annotated, Any

from typer import Argument

from tribe.cli import console, flags
from tribe.cli.windows import parse_window
from tribe.core.errors import TribeError

_TEST = "Test"  # a panel of `--help`


def _argument(name: str, text: str) -> Any:
    return Argument(metavar=name, help=text, show_default=False)


def contrast(
    *,
    a: Annotated[
        Path, _argument("A", "A saved prediction (.npz or .npy), a folder of them, or a quoted pattern.")
    ],
    b: Annotated[Path, _argument("B", "The prediction, folder or pattern to subtract from A.")],
    output: flags.Outputs,
    formats: flags.Formats = None,
    window: Annotated[
        str | None,
        flags.option(_TEST, "START:END", "The seconds of each stimulus to use, such as 4:10.", "all"),
    ] = None,
    paired: Annotated[
        bool,
        flags.switch(
            _TEST,
            "--paired",
            "Use a paired test. Files form a pair if their names, or what the wildcards match, are the same.",
        ),
    ] = False,
    fdr: Annotated[
        float | None, flags.option(_TEST, "RATE", "The false discovery rate, for two groups.", "0.05")
    ] = None,
    mixed: Annotated[
        bool,
        flags.switch(
            _TEST, "--mixed", "Allow A and B to differ in weights, subject, TR, tiling, fp8 or --fast."
        ),
    ] = False,
    shaping: flags.MapFlags,
    force: flags.Force = False,
) -> dict[str, Any]:
    """Map where two predictions, or two groups of predictions, differ.

    The map is A minus B. Groups are also tested across stimuli, which adds t and FDR-corrected maps.

    Examples:
      tribe contrast speech.npz music.npz -o difference.png
      tribe contrast dialogue/ scenery/ --window 4:20 -o dialogue.nii.gz
      tribe contrast 'out/moving_*' 'out/static_*' --paired -o motion.tsv
    """
    from tribe.analysis import contrasts, sources
    from tribe.cli.outputs import Outputs
    from tribe.cli.reports import save_and_report

    map_names = contrasts.GROUP_MAPS if sources.is_group(a) else ["effect"]
    outputs = Outputs.parse(output, formats)
    options, paths = (
        outputs.save_options(shaping, force),
        outputs.paths_for_finding("contrast", map_names, force),
    )
    if fdr is not None and os.path.isfile(a):
        raise TribeError(
            "--fdr is for two folders or patterns, and these are single predictions; leave it out"
        )
    fdr = contrasts.FDR if fdr is None else fdr
    with console.show_progress("Comparing"):
        result = contrasts.contrast(a, b, window=parse_window(window), paired=paired, fdr=fdr, mixed=mixed)
    summary = result.summary()
    if "test" in summary:
        console.say(
            f"{summary['test']} over {summary['a']} and {summary['b']} stimuli, at a false discovery rate of "
            f"{fdr:g}: of {summary['tested']:,} vertices, {a} is higher at {summary['a_above_b']:,} "
            f"and {b} at {summary['b_above_a']:,}"
        )
    return save_and_report(result, paths, options)
