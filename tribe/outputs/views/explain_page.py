"""Write the `.html` page of an explanation. `viewer/explain.js` reads its data."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from tribe.core.series import Series, TimeWindow
from tribe.outputs.context import WriteContext
from tribe.outputs.options import SaveOptions
from tribe.outputs.views import page


class Report(NamedTuple):
    prediction: Series  # with nothing taken out
    regions: str  # the explained regions, as the reader should see them
    target: float  # their mean response
    window: TimeWindow | None  # the seconds over which the target is averaged; None for all
    table: Mapping[str, Sequence[Any]]  # the columns modality, onset, duration, word and effect
    limits: Sequence[str]  # whole sentences on what the method cannot show


def write(report: Report, options: SaveOptions, path: Path) -> None:
    """Write the page. `options.regions` are the explained regions."""
    page.write(WriteContext(report.prediction, options), path)
