"""`tribe regions`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument

from tribe.cli import flags
from tribe.core.errors import TribeError
from tribe.core.text import printable

if TYPE_CHECKING:
    from tribe.brain.glossary import CommonName
    from tribe.brain.lookup import Area

_PATTERN = Argument(
    metavar="[PATTERN]",
    help="Words, a common name such as FFA, a code, or a wildcard. Without it, all regions are listed.",
    show_default=False,
)


def regions(
    pattern: Annotated[list[str] | None, _PATTERN] = None, *, atlas: flags.AtlasFlag = None, as_json: bool
) -> dict[str, Any]:
    """List or search an atlas's regions, in plain words.

    Examples:
      tribe regions face
      tribe regions 'STS*'
      tribe regions --atlas hcp22
    """
    from tribe.brain.atlas_files.opening import open_atlas
    from tribe.brain.lookup import search
    from tribe.brain.selection import suggest

    source, words = open_atlas(atlas or "hcp"), " ".join(pattern or ()).strip()
    areas, commons = search(source, words)
    if not areas:
        raise TribeError(f"nothing in the atlas {source.name} matches {words!r}; {suggest(source, words)}")
    if not as_json:
        _print_areas(areas, source.name)
        _print_common_names(commons)
    return {
        "atlas": source.name,
        "areas": [area._asdict() for area in areas],
        "common_names": [
            {key: getattr(common, key) for key in ("name", "meaning", "areas", "reading")}
            for common in commons
        ],
    }


def _print_areas(areas: Sequence["Area"], atlas_name: str) -> None:
    # An area on one side is shown with that side, as tables name it.
    codes = [area.area if len(area.vertices) == 2 else next(iter(area.vertices)) for area in areas]
    columns = {
        f"area ({atlas_name})": codes,
        "name": [area.name for area in areas],
        "lies mainly in": [area.section if area.section != area.name else "" for area in areas],
        "vertices": [" + ".join(map(str, area.vertices.values())) for area in areas],
    }
    shown = [
        [printable(cell) for cell in (heading, *cells)] for heading, cells in columns.items() if any(cells)
    ]
    widths = [max(map(len, column)) for column in shown]
    for row in zip(*shown, strict=True):
        print("   ".join(map(str.ljust, row, widths)).rstrip())


def _print_common_names(commons: Sequence["CommonName"]) -> None:
    for common in commons:
        print(f"\n{common.name} ({common.meaning}) is a convention, not an area of the atlas.")
        print(f"  {common.reading}\n  To use it: --regions {common.name}={'+'.join(common.areas)}")
