"""Draw an explanation: the regions' response, and below it the effects of each modality's parts."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tribe.core.arrays import Array
from tribe.outputs.context import WriteContext
from tribe.outputs.views.explain_page import Report
from tribe.outputs.views.figures.content import SHADING_NOTE, Chart, Content, Curve, biased_edges
from tribe.outputs.views.figures.drawing import write_figure

N_LABELLED_WORDS = 4
_SHORTEST_BAR = 0.05  # seconds; a word without a duration has an effect too


def write(report: Report, response: Array, context: WriteContext, path: Path) -> None:
    """Write the figure. `response` is the regions' mean at each time point of the report's prediction."""
    curve, shaded = Curve("", report.prediction.times, response), biased_edges(report.prediction)
    charts = [Chart([curve], "z-scored BOLD", "Predicted response", report.window or (), shaded)]
    for colour, modality in enumerate(dict.fromkeys(report.table["modality"]), 1):
        charts.append(_chart_of(modality, report.table, colour))
    when = f" from {report.window[0]:g} to {report.window[1]:g} s" if report.window else ""
    notes = [f"An effect is the mean response{when} minus the same without one part.", *report.limits]
    if shaded:
        notes.append(SHADING_NOTE)
    write_figure(Content(f"What drives {report.regions}", charts=charts, notes=notes), context, path)


def _chart_of(modality: str, table: Mapping[str, Sequence[Any]], colour: int) -> Chart:
    rows = [index for index, name in enumerate(table["modality"]) if name == modality]
    onsets, durations, effects = (np.array(table[name])[rows] for name in ("onset", "duration", "effect"))
    labels = [
        (onsets[index] + durations[index] / 2, effects[index], word)
        for index in np.argsort(-np.abs(effects))[:N_LABELLED_WORDS]
        if (word := table["word"][rows[index]])
    ]
    bars = Curve("", onsets, effects, colour, widths=durations.clip(_SHORTEST_BAR))
    return Chart([bars], "effect", modality.capitalize(), labels=labels)
