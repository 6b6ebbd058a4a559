"""Write a series as an `.mp4` movie: the brain beside the stimulus, with its sound and words."""

import bisect
import functools
import math
from collections.abc import Generator
from contextlib import closing
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.video.reformatter import Colorspace
from PIL import Image

from tribe.core.threads import core_count
from tribe.core.words import Word
from tribe.outputs.context import Response, WriteContext
from tribe.outputs.formats import sidecar
from tribe.outputs.views import captions, colours, raster
from tribe.outputs.views.canvas import Box, Canvas, mark_time
from tribe.outputs.views.playback import SOUND_RATE, Playback
from tribe.outputs.views.ranking import list_regions
from tribe.outputs.views.raster import Pixels

WIDTH, HEIGHT, UNIT, MARGIN = 1280, 720, 15, 40
_VIDEO_RATE, _PLAIN_RATE = 24, 12  # frames a second, with and without a video beside the brain
# Boxes are (left, top, width, height), in pixels.
_SCREEN = (MARGIN, 110, 600, 380)  # for the stimulus
_BRAIN_BESIDE, _BRAIN_ALONE = (660, 95, 590, 448), (MARGIN, 95, WIDTH - 2 * MARGIN, 400)  # for the brain
_CHART = (MARGIN + 35, 590, 930, 95)
_CAPTION_TOP, _CAPTION_HEIGHT = 512, 36
_LEGEND_COLUMNS, _LEGEND_ROW_HEIGHT, _LEGEND_ROWS = 3, 18, 2  # further rows take room from above
_BT709 = 1  # FFmpeg's code for the colour standard of HD video


def write(context: WriteContext, path: Path) -> None:
    series, playback = context.series, Playback.of(context.series)
    rate = _VIDEO_RATE if playback.has_video else _PLAIN_RATE
    times = np.arange(math.ceil(series.seconds * rate)) / rate
    try:
        # faststart lets the movie play while it downloads, and puts tribe's mark near the start of the file.
        with av.open(str(path.absolute()), "w", "mp4", options={"movflags": "+faststart"}) as file:
            file.metadata["comment"] = sidecar.headline(series)
            video = _add_video_stream(file, rate)
            video.metadata["handler_name"] = sidecar.headline(series)
            audio: Any = file.add_stream("aac", SOUND_RATE, layout="stereo") if playback.has_sound else None
            sound, sound_seconds = playback.sound(series.seconds, "stereo"), 0.0
            with closing(_frames(context, playback, times)) as frames:
                for index, pixels in enumerate(frames):
                    frame = av.VideoFrame.from_ndarray(pixels, "rgba")
                    frame = frame.reformat(format="yuv420p", dst_colorspace=Colorspace.ITU709)
                    frame.pts = index
                    file.mux(video.encode(frame))
                    while sound_seconds < (index + 1) / rate and (chunk := next(sound, None)):
                        sound_seconds += chunk.samples / SOUND_RATE
                        file.mux(audio.encode(chunk))
                    context.report(index + 1, len(times))
            for stream in filter(None, (video, audio)):
                file.mux(stream.encode())
    except av.FFmpegError as error:
        raise OSError(error.errno, error.strerror) from error


def _add_video_stream(file: Any, rate: int) -> Any:
    """Add an H.264 video stream to the file, and return it."""
    video = file.add_stream("libx264", rate, options={"preset": "veryfast", "crf": "20"})
    settings = video.codec_context
    settings.width, settings.height, settings.pix_fmt = WIDTH, HEIGHT, "yuv420p"
    settings.colorspace = settings.color_primaries = settings.color_trc = _BT709
    settings.thread_type, settings.thread_count = "AUTO", min(core_count(), 16)
    return video


def _frames(context: WriteContext, playback: Playback, times: Any) -> Generator[Pixels, None, None]:
    """Yield the frame for each time, interpolating between time points. The same array is reused for each."""
    series, data, limit = context.series, context.cortex, colours.scale_limit(context)
    has_screen = playback.has_video or playback.still is not None
    responses = list_regions(context, colours.N_CURVES).responses[: len(colours.CURVES)]
    lift = _LEGEND_ROW_HEIGHT * max(0, math.ceil(len(responses) / _LEGEND_COLUMNS) - _LEGEND_ROWS)
    screen, brain = (
        _shortened(box, lift) for box in (_SCREEN, _BRAIN_BESIDE if has_screen else _BRAIN_ALONE)
    )
    placements = raster.arrange_views(brain, side_by_side=has_screen)
    views, background = (
        raster.rasterise(placements, WIDTH),
        _draw_background(context, placements, responses, limit),
    )
    lines, caption_width = captions.lines(series), _SCREEN[2] if has_screen else _BRAIN_ALONE[2]
    pixels = background.copy()
    with closing(playback.frames(times, screen[2:])) as pictures:
        for time in times:
            position = time / series.repetition_time
            before, fraction = min(int(position), len(data) - 1), np.float32(position % 1)
            pixels[:] = background
            if caption := _caption_at(time, lines, caption_width):
                _paste(pixels, caption, (MARGIN, _CAPTION_TOP - lift, *caption.size))
            views.paint(
                (1 - fraction) * data[before] + fraction * data[min(before + 1, len(data) - 1)], limit, pixels
            )
            mark_time(pixels, _CHART, position, len(data))
            if has_screen:
                _paste(pixels, next(pictures), screen)
            yield pixels


def _shortened(box: Box, pixels: int) -> Box:
    return *box[:3], box[3] - pixels


def _draw_background(
    context: WriteContext, placements: tuple[raster.Placement, ...], responses: list[Response], limit: float
) -> Pixels:
    """Draw the parts that are the same in every frame."""
    series, canvas = context.series, Canvas((WIDTH, HEIGHT), UNIT)
    canvas.heading(series, MARGIN, 40, context.options.title)
    canvas.label_views(placements)
    canvas.time_course(_CHART, responses, series)
    canvas.colour_bar((1040, 625, 200, 12), limit, captions.unit(series))
    width, n_rows = (
        (WIDTH - MARGIN - _CHART[0]) / _LEGEND_COLUMNS,
        math.ceil(len(responses) / _LEGEND_COLUMNS),
    )
    for index, (response, colour) in enumerate(zip(responses, colours.CURVES, strict=False)):
        row, column = divmod(index, _LEGEND_COLUMNS)
        x, y = _CHART[0] + column * width, _CHART[1] + 6 - _LEGEND_ROW_HEIGHT * (n_rows - row)
        canvas.dot(x, y, colour)
        indent = 22 + canvas.text(x + 14, y, response.region, colours.INK, max_width=width - 18)
        canvas.plain_name(x + indent, y, response.plain_name, 0.9, width - indent - 8)
    return canvas.pixels()


def _paste(pixels: Pixels, image: Image.Image, box: Box) -> None:
    """Copy an image into the centre of a box."""
    left, top = box[0] + (box[2] - image.width) // 2, box[1] + (box[3] - image.height) // 2
    pixels[top : top + image.height, left : left + image.width] = np.asarray(image.convert("RGBA"))


def _caption_at(time: float, lines: list[list[Word]], width: int) -> Image.Image | None:
    """Return an image of the line that is being spoken, or None during a pause."""
    index = bisect.bisect_right(lines, time, key=lambda line: line[0].start) - 1
    if index < 0 or time > lines[index][-1].end + captions.LINGER:
        return None
    spoken = " ".join(word.text for word in lines[index] if word.start <= time)
    return _draw_caption(" ".join(word.text for word in lines[index]), len(spoken), width)


@functools.lru_cache(maxsize=1)  # a caption stays the same for many frames
def _draw_caption(line: str, n_spoken: int, width: int) -> Image.Image:
    canvas = Canvas((width, _CAPTION_HEIGHT), UNIT)
    canvas.speech_line(line, n_spoken)
    return canvas.image
