"""Options that several commands take."""

from typing import Annotated

from typer import Option

from tribe.options import BACKENDS, PRECISIONS

_MODEL = "Model"

Outputs = Annotated[
    list[str],
    Option(
        "--output",
        "-o",
        metavar="OUT",
        help="A file whose suffix picks the format (.nii.gz, .nii, .npy, .npz), or a folder. May repeat.",
        show_default=False,
    ),
]
Formats = Annotated[
    list[str] | None,
    Option(
        "--format", metavar="SUFFIX", help="What to write into a folder. May repeat.", show_default="nii.gz"
    ),
]
Weights = Annotated[
    str | None,
    Option(
        "--weights",
        metavar="NAME",
        help="A hub id with an optional @revision, a folder, a file, or 'untrained'. Also TRIBE_WEIGHTS.",
        show_default="facebook/tribev2",
        rich_help_panel=_MODEL,
    ),
]
Device = Annotated[str, Option(metavar="NAME", help="auto, cpu, cuda, cuda:N, mps.", rich_help_panel=_MODEL)]
Backend = Annotated[str, Option(metavar="NAME", help=f"{', '.join(BACKENDS)}.", rich_help_panel=_MODEL)]
Precision = Annotated[
    str,
    Option(
        metavar="NAME",
        help=f"{', '.join(PRECISIONS)}. auto is fp16 on a GPU and fp32 on a CPU.",
        rich_help_panel=_MODEL,
    ),
]
Json = Annotated[bool, Option("--json", help="Print a summary as JSON on stdout.")]
Debug = Annotated[bool, Option("--debug", help="Show the traceback of an error.")]
