"""Write the `.html` page of a comparison. `viewer/compare.js` reads its data."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from tribe.core.series import Series, TimeWindow
from tribe.outputs.context import Listing, WriteContext
from tribe.outputs.options import SaveOptions
from tribe.outputs.views import page


class Report(NamedTuple):
    """The three series have the same rows. Times are those of `difference`, which are also those of `a`."""

    names: tuple[str, str]
    a: Series
    b: Series  # its `start` is the second of its own stimulus at which the shared time begins
    difference: Series  # a minus b
    listing: Listing  # the regions that differ most, in order
    largest: tuple[float, str] | None  # the time and the region that differ most; None if nothing differs
    reliable_span: tuple[float, float]  # the times outside it are biased in A or B, and were not ranked
    changed_features: Mapping[str, Sequence[TimeWindow]] | None  # by modality; None if they are unknown
    remarks: Sequence[str]  # whole sentences, such as what was left out


def write(report: Report, options: SaveOptions, path: Path) -> None:
    page.write(WriteContext(report.difference, options, listing=report.listing), path)
