"""Write a series as one self-contained `.html` page. Its markup, style and scripts are in `viewer/`.

Every other page adds its own data to `page_data`, and one script of its own.
"""

import base64
import html
import json
import math
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from tribe.brain.anatomy import outside_medial_wall
from tribe.brain.atlas import SIDE, Atlas, area_of
from tribe.brain.glossary import common_names, glossaries
from tribe.brain.surface import HEMISPHERES, fsaverage5, inflated, read_notice
from tribe.core.arrays import Array
from tribe.core.series import Series
from tribe.core.spaces import N_VERTICES
from tribe.outputs.context import WriteContext
from tribe.outputs.formats import sidecar
from tribe.outputs.views import captions, colours, page_facts, page_media
from tribe.outputs.views.ranking import list_regions, without_wall_regions

VIEWER = Path(__file__).with_name("viewer")
MAX_FRAMES = 1200  # frames of the brain; in a longer series, neighbouring time points are averaged
_SCRIPTS = ("base", "brain", "chart", "panels", "regions", "search", "stimuli", "time", "page")
_N_LISTED_REGIONS = 12


def write(context: WriteContext, path: Path) -> None:
    write_page(path, context.series, page_data(context))


def write_page(path: Path, series: Series, data: dict[str, Any], more_scripts: Sequence[str] = ()) -> None:
    """Write a page with this data. `more_scripts` name files in `viewer/` that run after `page.js`."""
    with path.open("w", encoding="utf-8") as file:
        file.writelines(_pieces(series, data, more_scripts))


def render(context: WriteContext) -> str:
    """Return the page's HTML."""
    return "".join(_pieces(context.series, page_data(context)))


def _pieces(series: Series, data: dict[str, Any], more_scripts: Sequence[str] = ()) -> Iterator[str]:
    """Yield the page's HTML in pieces, so that its data need not be copied into one text."""
    slots = {
        "mark": [html.escape(sidecar.headline(series))],
        "title": [html.escape(data["title"].encode(errors="replace").decode())],
        "notice": [html.escape(read_notice())],
        "style": [_read("page.css")],
        "script": [*(_read(f"{name}.js") + "\n" for name in (*_SCRIPTS, *more_scripts)), "start();"],
        # With < escaped, a name or a word cannot close the script element or open a comment.
        "data": (text.replace("<", "\\u003c") for text in json.JSONEncoder().iterencode(data)),
    }
    for index, text in enumerate(re.split(r"\{\{(\w+)\}\}", _read("page.html"))):
        yield from slots[text] if index % 2 else [text]


def _read(name: str) -> str:
    return (VIEWER / name).read_text(encoding="utf-8")


def page_data(context: WriteContext) -> dict[str, Any]:
    """Return everything that the viewer reads as `data`, for one series and its stimulus."""
    atlas, stimulus = clickable_regions(context), page_media.embed(context.series)
    shown = shown_values(context, atlas)
    if stimulus.description:
        shown["facts"]["Embedded"] = stimulus.description
    return {**common_data(context, atlas), **shown, "stimuli": [stimulus.data]}


def common_data(context: WriteContext, atlas: Atlas) -> dict[str, Any]:
    """Return the part of the page's data that holds no values: the times, colours, mesh and atlas."""
    series = context.series
    return {
        "frameCount": math.ceil(len(series.data) / _stride(series)),
        "step": _stride(series) * series.repetition_time,
        "start": series.start,
        "seconds": series.seconds,
        "reliableSpan": series.reliable_span,
        "linger": captions.LINGER,
        "scale": to_base64(np.rint(colours.scale() * (1, 1, 1, 255)), "u1"),
        "curveColours": [colours.hex_code(colour) for colour in colours.CURVES],
        "mesh": {
            "points": to_base64(np.rint(100 * inflated().coordinates), "<i2"),
            "triangles": [to_base64(fsaverage5().triangles_of(side), "<u2") for side in HEMISPHERES],
            "greys": to_base64(np.rint(255 * colours.cortex_greys()), "u1"),
        },
        "atlas": _atlas_data(atlas, context),
    }


def shown_values(context: WriteContext, atlas: Atlas, limit: float | None = None) -> dict[str, Any]:
    """Return the part of the page's data that changes when it shows another map. `limit` ends the scale."""
    series, limit = context.series, limit or colours.scale_limit(context)
    return {
        "title": captions.title(series, context.options.title),
        "subtitle": captions.subtitle(series),
        "alert": captions.alert(series),
        "unit": captions.unit(series),
        "facts": page_facts.facts(context, _stride(series), limit),
        "limit": limit,
        "panels": [panel(context, atlas, limit)],
        "listing": _listing(context, atlas),
    }


def panel(context: WriteContext, atlas: Atlas, limit: float, label: str = "") -> dict[str, Any]:
    """Return one brain's colours in each frame, and every area's mean, since any can be chosen."""
    stride = _stride(context.series)
    frames = _downsample(context.cortex, stride)
    means = np.stack(list(_downsample(atlas.means(context.series.data), stride)))
    peak = float(np.abs(means).max(initial=0)) or 1.0
    return {
        "label": label,
        "frames": to_base64([np.rint(colours.to_steps(frame, limit)).astype("i1") for frame in frames], "i1"),
        "means": to_base64(np.rint(means.T / peak * 32767), "<i2"),
        "peak": peak,
    }


def clickable_regions(context: WriteContext) -> Atlas:
    """Return all of the atlas's own regions. One on the medial wall is kept only if listed or chosen."""
    series, responses = context.series, list_regions(context, _N_LISTED_REGIONS).responses
    kept = {member for response in responses for member in response.members}
    atlas = without_wall_regions(_whole_atlas(context), series.space, keep=kept | chosen_areas(context))
    # The table of a contrast or a score leaves the wall's vertices out of a region's mean.
    return atlas.restricted_to(outside_medial_wall(series.space)) if series.is_map else atlas


def _whole_atlas(context: WriteContext) -> Atlas:
    options = replace(context.options, regions=(), pooled=False)
    return WriteContext(context.series, options).regions(or_cortex=True)


def chosen_areas(context: WriteContext) -> set[str]:
    """Return the atlas's own regions that `regions` selects, also within groups."""
    chosen = context.regions(or_cortex=True).entries if context.options.regions else ()
    return {part for region in chosen for part in region.parts or [region.name]}


def region_data(name: str, plain_name: str, members: Collection[str], atlas: Atlas) -> dict[str, Any]:
    """Return a region as the viewer takes it. `members` name areas of the page's atlas."""
    indices = [index for index, area in enumerate(atlas.regions) if area in members]
    return {"name": name, "plainName": plain_name, "members": indices}


def _atlas_data(atlas: Atlas, context: WriteContext) -> dict[str, Any]:
    options, shown = context.options, set(atlas.regions)
    on_wall = [name for name in _whole_atlas(context).regions if name not in shown]
    glossary, commons = options.cortical_atlas.glossary, []
    for common in common_names() if glossary is glossaries()["hcp"] else ():
        members = [name for name in atlas.regions if area_of(name) in common.areas]
        plain_name = f"{common.meaning}, taken as {' + '.join(common.areas)}"
        keywords = " ".join((*common.spellings, common.topics))
        commons.append(region_data(common.name, plain_name, members, atlas) | {"keywords": keywords})
    return {
        "names": atlas.regions,
        "plainNames": [options.plain_name(name) for name in atlas.regions],
        "keywords": [" ".join(glossary.get(area_of(name), ())) for name in atlas.regions],
        "commonNames": [common for common in commons if common["members"]],
        "onWall": [region_data(name, options.plain_name(name), (), atlas) for name in on_wall],
        "sizes": atlas.sizes.tolist(),
        "labels": to_base64(atlas.labels[:N_VERTICES], "<i2"),
    }


def _listing(context: WriteContext, atlas: Atlas) -> dict[str, Any]:
    listing, options = list_regions(context, _N_LISTED_REGIONS), context.options
    notes = [f"{note.rstrip('.')}." for note in listing.notes]
    if any(len(each.members) > 1 and not SIDE.match(each.region) for each in listing.responses):
        notes.append("An area without L_ or R_ pools both sides.")
    return {
        "title": f"{listing.title}: {', '.join(options.regions)}" if options.regions else listing.title,
        "headings": list(listing.short_columns),
        "notes": notes,
        "nCurves": max(3, len(options.named_regions)),
        "listed": [
            region_data(response.region, response.plain_name, response.members, atlas)
            | {"cells": [cells[row] for cells in listing.short_columns.values()]}
            for row, response in enumerate(listing.responses)
        ],
    }


def _stride(series: Series) -> int:
    return math.ceil(len(series.data) / MAX_FRAMES)


def _downsample(data: Array, stride: int) -> Iterator[Array]:
    """Yield the mean of each run of `stride` time points."""
    return (data[start : start + stride].mean(axis=0) for start in range(0, len(data), stride))


def to_base64(values: Any, dtype: str) -> str:
    """Convert an array to `dtype`, and return its bytes in base64."""
    return base64.b64encode(np.ascontiguousarray(values, dtype).data).decode()
