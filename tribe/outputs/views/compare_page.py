"""Write the `.html` page of a comparison. `viewer/compare.js` reads its data."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tribe.brain.anatomy import outside_medial_wall
from tribe.brain.atlas import Atlas
from tribe.core.series import Series, TimeWindow
from tribe.outputs.context import Listing, WriteContext
from tribe.outputs.options import SaveOptions
from tribe.outputs.views import captions, colours, page, page_facts, page_media
from tribe.outputs.views.ranking import list_regions

_NO_TEST = "Two stimuli allow no test of significance, so none is given."
_EDGES = "The shaded start and end are biased, so they are drawn but not ranked."
_FEATURES_UNKNOWN = "The features are not known, so the seconds in which the stimuli differ are not marked."


class Report(NamedTuple):
    """The three series have the same rows. Times are those of `difference`, which are also those of `a`."""

    names: tuple[str, str]
    a: Series
    b: Series  # its `start` is the second of its own stimulus at which the shared time begins
    difference: Series  # a minus b
    listing: Listing  # the regions that differ most, in order
    largest: tuple[float, str] | None  # the time and the region that differ most; None if none is ranked
    changed_features: Mapping[str, Sequence[TimeWindow]] | None  # by modality; None if they are unknown
    remarks: Sequence[str]  # whole sentences, such as what was left out


def write(report: Report, options: SaveOptions, path: Path) -> None:
    context = WriteContext(report.difference, options, listing=report.listing)
    sides = {"A": WriteContext(report.a, options), "B": WriteContext(report.b, options)}
    atlas = page.clickable_regions(context)
    # Values that are all zero get an arbitrary limit, which must not decide the scale.
    drawn = [each for each in (*sides.values(), context) if not _is_zero(each.series)] or [context]
    limit = max(map(colours.scale_limit, drawn))
    stimuli = {
        label: page_media.embed(side.series, label, name)
        for (label, side), name in zip(sides.items(), report.names, strict=True)
    }
    shown = page.shown_values(context, atlas, limit)
    panels = [page.panel(side, atlas, limit, label) for label, side in sides.items()]
    unknown = [_FEATURES_UNKNOWN] if report.changed_features is None else []
    data = {
        **page.common_data(context, atlas),
        **shown,
        "unit": captions.unit(report.a),
        "facts": _facts(report, shown["facts"], stimuli),
        "panels": [*panels, shown["panels"][0] | {"label": "A \N{MINUS SIGN} B"}],
        "stimuli": [stimulus.data for stimulus in stimuli.values()],
        "comparison": {
            "largest": _largest(report, context, atlas),
            "areEqual": _is_zero(report.difference),
            "changes": dict(report.changed_features or {}),
            "remarks": [*report.remarks, *unknown, _EDGES, _NO_TEST],
        },
    }
    page.write_page(path, report.difference, data, ["compare"])


def _largest(report: Report, context: WriteContext, atlas: Atlas) -> dict[str, Any] | None:
    if not report.largest:
        return None
    time, name = report.largest
    members = {region.name: region.parts for region in context.regions(or_cortex=True).entries}
    members |= {each.region: each.members for each in list_regions(context, 0).responses}
    plain_name = context.options.plain_name(name)
    return {"time": time, "region": page.region_data(name, plain_name, members[name] or [name], atlas)}


def _is_zero(series: Series) -> bool:
    return not np.any(series.data, where=outside_medial_wall(series.space))  # the wall may hold NaN


def _facts(
    report: Report, of_difference: dict[str, str], stimuli: Mapping[str, page_media.Embedded]
) -> dict[str, str]:
    """Return the provenance. A row on which the two sides disagree is given for each."""
    of_a, of_b = (
        page_facts.origin(series.provenance) | {"Embedded": stimulus.description}
        for series, stimulus in zip((report.a, report.b), stimuli.values(), strict=True)
    )
    rows = dict[str, str | None]()
    for name in of_a | of_b:
        a, b = of_a.get(name), of_b.get(name)
        rows |= {name: a} if a == b else {f"{name}, A": a, f"{name}, B": b}
    rows |= {name: text for name, text in of_difference.items() if name not in of_a | of_b}
    return {name: text for name, text in rows.items() if text}
