"""Write the `.html` report of a study's scores. `viewer/study.js` reads its data."""

import math
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from tribe.core.series import Series
from tribe.outputs.context import Listing, WriteContext
from tribe.outputs.options import SaveOptions
from tribe.outputs.views import page

_LABELS = {"r": "r", "ceiling": "ceiling", "group_r": "group's r", "group_ceiling": "group's ceiling"}
_CEILING = (
    "Most of what a scanner records is noise, or is particular to one person. No model of the shared "
    "response can predict that part, so even a perfect one has an r far below 1. The noise ceiling is the r "
    "that such a perfect model would reach. It is estimated from how well the subjects agree with each "
    "other. Judge r against the ceiling, not against 1.",
    "Averaging the subjects removes noise, so both r and the ceiling are higher for the group's mean. "
    "Compare one subject's r only with other single subjects, and the group's r only with groups of a "
    "similar size.",
    "Where the subjects do not clearly agree, there is no ceiling, and its map is blank. The ceiling is an "
    "estimate, so r may exceed it in a small region. So may the r of a head that was fitted to one person. "
    "The ceiling of the whole brain is generous, because it pools vertices that agree with many that do not.",
)


class Report(NamedTuple):
    maps: Mapping[str, Series]  # by their labels; the first is the subjects' mean r
    listing: Listing
    regions: dict[str, list[Any]]  # the chosen regions' table, by column
    subjects: dict[str, list[Any]]
    findings: list[str]


def write(report: Report, options: SaveOptions, path: Path) -> None:
    main = next(iter(report.maps.values()))
    context = WriteContext(main, options, listing=report.listing)
    atlas, maps = page.clickable_regions(context), []
    for label, series in report.maps.items():
        of_map = (
            context
            if series is main
            else WriteContext(series, replace(options, vmax=None), listing=report.listing)
        )
        shown = page.shown_values(of_map, atlas)
        shown["facts"]["Analysis"] = _describe_analysis(main.analysis or {})
        maps.append({"label": label, "shown": shown})
    table, subjects = report.regions, report.subjects
    rows = [dict(zip(table, row, strict=True)) for row in zip(*table.values(), strict=True)]
    study = {
        "maps": maps,
        "findings": " ".join(report.findings),
        "ceiling": _CEILING,
        "regions": [{"region": row["region"], "text": _scores_as_text(row)} for row in rows],
        "subjects": [
            [name, str(runs), f"{volumes:,}", f"{r:.3f}"]
            for name, runs, volumes, r in zip(
                *(subjects[key] for key in ("subject", "runs", "volumes", "r")), strict=True
            )
        ],
    }
    page.write_page(path, main, page.page_data(context) | {"study": study}, ["study"])


def _describe_analysis(record: Mapping[str, Any]) -> str:
    cleaned = sum((record["CleanedRuns"] or {}).values())
    return (
        f"Each run was scored on its own volumes. Confounds were regressed out of {cleaned} of the "
        f"{record['Runs']} runs, and out of their predictions. p comes from {record['Shifts']:,} circular "
        "shifts, and q is p corrected for the number of regions. Vertices without a value are set to zero."
    )


def _scores_as_text(row: dict[str, Any]) -> str:
    scores = [
        f"{label} {'unknown' if math.isnan(row[key]) else format(row[key], '.3f')}"
        for key, label in _LABELS.items()
        if key in row
    ]
    return ", ".join([*scores, f"q = {row['q']:.2g}"])
