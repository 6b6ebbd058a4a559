"""Write a series as one self-contained `.html` page. Its markup, style and scripts are in `viewer/`."""

import base64
import html
import io
import json
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import av
import numpy as np
from PIL.Image import Image

from tribe.brain.atlas import Atlas
from tribe.brain.surface import HEMISPHERES, fsaverage5, inflated, read_notice
from tribe.core.arrays import Array
from tribe.core.series import Series, describe_fast_error
from tribe.core.spaces import N_VERTICES
from tribe.outputs.context import WriteContext
from tribe.outputs.formats import sidecar
from tribe.outputs.views import captions, colours
from tribe.outputs.views.playback import SOUND_RATE, Playback
from tribe.outputs.views.ranking import list_regions, without_wall_regions

VIEWER = Path(__file__).with_name("viewer")
MAX_FRAMES = 1200  # frames of the brain; in a longer series, neighbouring time points are averaged
_MAX_PICTURES, _PICTURE_RATE, _PICTURE_SIZE = 600, 2, (400, 300)
_PICTURE_BYTES = 11000  # for each picture of the stimulus; more if there are under 100
_JPEG_LEVELS = ((1, 80), (1, 55), (1, 35), (2, 50), (4, 50))  # (shrink factor, JPEG quality), best first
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
        "script": ["\n".join(_read(f"{name}.js") for name in ("brain", "chart", "page", *more_scripts))],
        # With < escaped, a name or a word cannot close the script element or open a comment.
        "data": (text.replace("<", "\\u003c") for text in json.JSONEncoder().iterencode(data)),
    }
    for index, text in enumerate(re.split(r"\{\{(\w+)\}\}", _read("page.html"))):
        yield from slots[text] if index % 2 else [text]


def _read(name: str) -> str:
    return (VIEWER / name).read_text(encoding="utf-8")


def page_data(context: WriteContext) -> dict[str, Any]:
    """Return everything that `viewer/page.js` reads as `data`."""
    series, atlas = context.series, clickable_regions(context)
    return {
        **shown_values(context, atlas),
        "alert": captions.alert(series),
        "step": _stride(series) * series.repetition_time,
        "start": series.start,
        "seconds": series.seconds,
        "reliableSpan": series.reliable_span,
        "scale": to_base64(np.rint(colours.scale() * (1, 1, 1, 255)), "u1"),
        "curveColours": ["#{:02x}{:02x}{:02x}".format(*colour) for colour in colours.CURVES],
        "mesh": {
            "points": to_base64(np.rint(100 * inflated().coordinates), "<i2"),
            "triangles": [to_base64(fsaverage5().triangles_of(side), "<u2") for side in HEMISPHERES],
            "greys": to_base64(np.rint(255 * colours.cortex_greys()), "u1"),
        },
        "atlas": {
            "names": atlas.regions,
            "plainNames": [context.options.plain_name(name) for name in atlas.regions],
            "sizes": atlas.sizes.tolist(),
            "labels": to_base64(atlas.labels[:N_VERTICES], "<i2"),
        },
        "lines": captions.lines(series),
        "linger": captions.LINGER,
        "stimulus": _stimulus(series),
    }


def shown_values(context: WriteContext, atlas: Atlas) -> dict[str, Any]:
    """Return the part of the page's data that changes when it shows another map."""
    series, limit, stride = context.series, colours.scale_limit(context), _stride(context.series)
    frames = _downsample(context.cortex, stride)
    return {
        "title": captions.title(series),
        "subtitle": captions.subtitle(series),
        "unit": captions.unit(series),
        "facts": _facts(context, stride),
        "limit": limit,
        "frames": to_base64([np.rint(colours.to_steps(frame, limit)).astype("i1") for frame in frames], "i1"),
        "regions": _regions(context, atlas, stride),
    }


def clickable_regions(context: WriteContext) -> Atlas:
    """Return all of the atlas's own regions, without those on the medial wall unless they are listed."""
    everything = WriteContext(context.series, replace(context.options, regions=(), pooled=False))
    responses = list_regions(context, _N_LISTED_REGIONS).responses
    listed = {member for response in responses for member in response.members}
    return without_wall_regions(everything.regions(or_cortex=True), context.series.space, keep=listed)


def _stride(series: Series) -> int:
    return math.ceil(len(series.data) / MAX_FRAMES)


def _regions(context: WriteContext, atlas: Atlas, stride: int) -> dict[str, Any]:
    """Return every region's curve, since any can be clicked, and list the strongest of the chosen regions."""
    listing = list_regions(context, _N_LISTED_REGIONS)
    index_of = {name: index for index, name in enumerate(atlas.regions)}
    curves = np.stack(list(_downsample(atlas.means(context.series.data), stride)))
    peak = float(np.abs(curves).max(initial=0)) or 1.0
    return {
        "series": to_base64(np.rint(curves.T / peak * 32767), "<i2"),
        "seriesStep": peak / 32767,
        "title": listing.title,
        "headings": list(listing.short_columns),
        "notes": listing.notes,
        "nCurves": max(3, len(context.options.named_regions)),
        "listed": [
            {
                "name": response.region,
                "plainName": response.plain_name,
                "members": [index_of[name] for name in response.members if name in index_of],
                "cells": [cells[row] for cells in listing.short_columns.values()],
            }
            for row, response in enumerate(listing.responses)
        ],
    }


def _stimulus(series: Series) -> dict[str, Any]:
    """Return the stimulus as JPEG pictures and MP3 sound, in base64. A long stimulus gets no sound."""
    playback, seconds = Playback.of(series), series.seconds
    count = min(_MAX_PICTURES, math.ceil(seconds * _PICTURE_RATE)) if playback.has_video else 1
    times, budget = np.arange(count) * seconds / count, _PICTURE_BYTES * max(1, 100 / count)
    with (
        ThreadPoolExecutor(1) as thread,
        closing(playback.frames(times, _PICTURE_SIZE, rough=True)) as frames,
    ):
        sound = (
            thread.submit(_mp3, playback, seconds) if playback.has_sound and seconds <= MAX_FRAMES else None
        )
        return {"pictures": list(_jpegs(frames, budget)), "sound": sound.result() if sound else None}


def _jpegs(frames: Iterable[Image], budget: float) -> Iterator[str]:
    """Encode each frame at the best level that fits `budget` bytes.

    Neighbouring frames are alike, so the search starts one level above the previous frame's.
    """
    level = 0
    for frame in frames:
        for shrink, quality in _JPEG_LEVELS[max(0, level - 1) :]:
            frame.reduce(shrink).save(buffer := io.BytesIO(), "JPEG", quality=quality, optimize=True)
            level = _JPEG_LEVELS.index((shrink, quality))
            if buffer.tell() <= budget:
                break
        yield base64.b64encode(buffer.getvalue()).decode()


def _mp3(playback: Playback, seconds: float) -> str:
    buffer = io.BytesIO()
    with av.open(buffer, "w", "mp3") as file:
        track: Any = file.add_stream("libmp3lame", SOUND_RATE // 2, {"compression_level": "7"}, layout="mono")
        track.codec_context.bit_rate = 48000
        for chunk in playback.sound(seconds, "mono"):
            file.mux(track.encode(chunk))
        file.mux(track.encode())
    return base64.b64encode(buffer.getvalue()).decode()


def _facts(context: WriteContext, stride: int) -> dict[str, str]:
    """Return the rows of the page's provenance table."""
    series, provenance = context.series, context.series.provenance
    timing = (
        f"{len(series.data)} time points, {series.repetition_time:g} s apart, on the {series.clock}'s clock. "
        + (
            ""
            if series.clock == "scanner"
            else f"A scanner would record each {series.hemodynamic_offset:g} s later. "
        )
        + "The shaded start and end are biased."
    ) + (f" Each frame here is the mean of {stride} time points." if stride > 1 else "")
    facts = {
        "Stimulus": provenance.stimulus,
        "SHA-256": provenance.stimulus_sha256,
        "Weights": "@".join(filter(None, (provenance.weights, provenance.revision))) or "not recorded",
        "Licence": provenance.licence,
        "Subject": provenance.subject,
        "Modalities": ", ".join(provenance.modalities or ()),
        **{name.capitalize(): source for name, source in (provenance.extractors or {}).items()},
        "Error of --fast": describe_fast_error(provenance.fast_error or {}),
        "Computed by": ", ".join(
            filter(None, (provenance.software, provenance.backend, provenance.precision))
        ),
        "Time": None if series.is_map else timing,
        "Analysis": ", ".join(f"{name} {value}" for name, value in (series.analysis or {}).items()),
        "Surface": "FreeSurfer's fsaverage5, inflated",
        "Atlas": context.options.cortical_atlas.name,
    }
    return {name: str(fact) for name, fact in facts.items() if fact}


def _downsample(data: Array, stride: int) -> Iterator[Array]:
    """Yield the mean of each run of `stride` time points."""
    return (data[start : start + stride].mean(axis=0) for start in range(0, len(data), stride))


def to_base64(values: Any, dtype: str) -> str:
    """Convert an array to `dtype`, and return its bytes in base64."""
    return base64.b64encode(np.ascontiguousarray(values, dtype).data).decode()
