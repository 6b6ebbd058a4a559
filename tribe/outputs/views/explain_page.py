"""Write the `.html` page of an explanation. `viewer/explain.js` reads its data."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from tribe.core.series import Series, TimeWindow
from tribe.outputs.context import WriteContext
from tribe.outputs.options import SaveOptions
from tribe.outputs.views import page

_METHOD = (
    "A second of audio or video is taken out by replacing its features with their mean over the stimulus. "
    "A word's vector is subtracted; if only features were given, a second of text is set to zero."
)


class Report(NamedTuple):
    prediction: Series  # with nothing taken out
    regions: str  # the explained regions, as the reader should see them
    target: float  # their mean response
    window: TimeWindow | None  # the seconds over which the target is averaged; None for all
    table: Mapping[str, Sequence[Any]]  # the columns modality, onset, duration, word and effect
    limits: Sequence[str]  # whole sentences on what the method cannot show


def write(report: Report, options: SaveOptions, path: Path) -> None:
    """Write the page. `options.regions` are the explained regions."""
    context = WriteContext(report.prediction.without_padding(), options)
    atlas, table = page.clickable_regions(context), report.table
    rows = [dict(zip(table, row, strict=True)) for row in zip(*table.values(), strict=True)]
    plain_name = options.plain_name(report.regions)
    explanation = {
        "effects": sorted(rows, key=lambda row: row["onset"]),
        "target": page.region_data(report.regions, plain_name, page.chosen_areas(context), atlas),
        "finding": _finding(report),
        "limits": list(report.limits),
    }
    data = page.page_data(context) | {"explanation": explanation}
    data["facts"]["Method"] = _METHOD
    page.write_page(path, context.series, data, ["explain"])


def _finding(report: Report) -> str:
    span = report.window or report.prediction.covered
    return (
        f"The mean response of {report.regions} from {span[0]:g} to {span[1]:g} s is {report.target:+.3g}. "
        "An effect is how much of that is lost when one word or second is taken out."
    )
