"""Write one `.html` report for all contrasts of an experiment. `viewer/experiment.js` reads its data."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tribe.brain.atlas import Atlas
from tribe.core.arrays import Array
from tribe.core.series import Series
from tribe.outputs.context import Listing, WriteContext
from tribe.outputs.options import SaveOptions
from tribe.outputs.views import page

_MAP_LABELS = {"effect": "effect", "t": "t", "fdr": "t, where significant"}


class ReportedContrast(NamedTuple):
    name: str
    conditions: list[str]
    maps: Mapping[str, Series]
    listing: Listing
    table: dict[str, list[Any]]  # the chosen regions' tests, by column


class Report(NamedTuple):
    title: str
    contrasts: Sequence[ReportedContrast]
    times: Sequence[float]  # of the curves, in seconds from a trial's onset
    curves: Callable[[Atlas], Mapping[str, Array]]  # gives each condition's (times, regions)
    remarks: list[str]
    facts: dict[str, str]  # further rows of the provenance table


def write(report: Report, options: SaveOptions, path: Path) -> None:
    first = report.contrasts[0]
    context = WriteContext(first.maps["effect"], options, listing=first.listing)
    atlas = page.clickable_regions(context)
    curves = report.curves(atlas)
    experiment = {
        "contrasts": [_describe(contrast, atlas, options, report) for contrast in report.contrasts],
        "conditions": list(curves),
        "times": list(report.times),
        "curves": page.to_base64([curve.T for curve in curves.values()], "<f4"),
    }
    data = page.page_data(context) | {"title": options.title or report.title, "experiment": experiment}
    page.write_page(path, context.series, data, ["experiment"])


def _describe(
    contrast: ReportedContrast, atlas: Atlas, options: SaveOptions, report: Report
) -> dict[str, Any]:
    maps = {}
    for key, label in _MAP_LABELS.items():
        map_options = options if key == "effect" else replace(options, vmax=None)
        shown = page.shown_values(
            WriteContext(contrast.maps[key], map_options, listing=contrast.listing), atlas
        )
        shown["facts"] |= report.facts
        shown["listing"]["notes"] += [f"{remark.rstrip('.')}." for remark in report.remarks]
        maps[label] = shown
    rows = [dict(zip(contrast.table, row, strict=True)) for row in zip(*contrast.table.values(), strict=True)]
    return {
        "name": contrast.name,
        "conditions": contrast.conditions,
        "maps": maps,
        "strongest": _strongest(maps["t"]["listing"]["listed"], contrast.maps["t"], atlas, options),
        "tests": [{"region": row["region"], "text": _test_as_text(row)} for row in rows],
    }


def _strongest(
    listed: list[dict[str, Any]], t_map: Series, atlas: Atlas, options: SaveOptions
) -> dict[str, Any]:
    """Return the first listed region or, if none is significant, the one with the highest mean t."""
    if listed:
        return listed[0]
    name = atlas.regions[int(np.argmax(atlas.means(t_map.data)[0]))]
    return page.region_data(name, options.plain_name(name), [name], atlas)


def _test_as_text(row: dict[str, Any]) -> str:
    if np.isnan(row["df"]):
        return f"effect {row['effect']:.3g}; the stimuli do not vary here, so there is no test"
    return (
        "effect {effect:.3g}, 95% CI {ci_low:.3g} to {ci_high:.3g}, t({df:.1f}) = {t:.2f}, q = {q:.2g}, "
        "g = {hedges_g:.2f}"
    ).format_map(row)
