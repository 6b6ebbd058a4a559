"""Learn what a video or sound file holds, without decoding it."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import cast

import av
import numpy as np
from av.container import InputContainer
from av.stream import Disposition, Stream
from numpy.typing import NDArray

from tribe.core.arrays import MAX_HOURS
from tribe.core.errors import TribeError
from tribe.inputs import suffixes
from tribe.inputs.media import limits
from tribe.inputs.media.cancellation import Cancellation
from tribe.inputs.media.formats import BROADCAST_FORMATS, UnreadableError, decoding_error, open_container
from tribe.inputs.media.holes import first_broken_byte
from tribe.inputs.media.packets import Packets, scan_packets
from tribe.inputs.media.truncation import is_cut_off, mp3_states_duration

_NTSC_RATES = [rate * 1000 / 1001 for rate in (23, 24, 25, 30, 50)]
_NO_STATED_DURATION = (*BROADCAST_FORMATS, "asf", "aac", "ac3", "eac3", "amr")  # or none that is exact
_NEARLY_SQUARE = 0.01  # scaling a video to even sides leaves its pixels this far from square

SMALLEST_GAP = 0.1  # seconds; a smaller jump in a sound track's timestamps is only jitter


@dataclass(frozen=True)
class Picture:
    """A file's video stream. Times are in seconds from the start of the file."""

    stream: int
    times: NDArray[np.float64]  # when each frame appears
    stamps: NDArray[np.int64] | None  # each frame's timestamp; None if they cannot identify the frames
    rate: float | None  # frames a second; None if they are unevenly spaced or start late
    end: float
    pixel_aspect: float  # a pixel's width over its height
    starts_with_key_frame: bool


@dataclass(frozen=True)
class Sound:
    """A file's audio stream. Times are in seconds from the start of the file."""

    stream: int
    rate: int  # samples a second
    n_channels: int
    end: float
    cancellations: tuple[Cancellation, ...] = ()  # `probe` leaves this empty, and `survey_sound` fills it


@dataclass(frozen=True)
class Media:
    """A video or sound file, as `probe` describes it."""

    path: Path
    zero: float  # the timestamp of the file's start
    duration: float  # only approximate for a sound file; see `survey_sound`
    picture: Picture | None
    sound: Sound | None


def read_header(path: Path) -> tuple[float | None, bool, bool]:
    """Return (duration, has picture, has sound) from the header alone."""
    # FFmpeg would decode the first frames to find the start time, which takes 0.1 s at 1080p.
    with open_container(path, skip_frame="all") as container:
        seconds = (container.duration or 0) / av.time_base
        return (
            seconds if seconds > 0 else None,
            bool(_video_streams(container)),
            bool(container.streams.audio),
        )


def probe(path: Path, parts: Collection[str] = ("picture", "sound")) -> Media:
    """Describe a file. This reads all its packets, so that a cut-off file is refused before any work.

    Only the `parts` that will be decoded need a known codec, and a size within the limits.
    """
    with open_container(path) as container:
        name = container.format.name
        video, audio = _choose_streams(container, parts)
        with path.open("rb") as file:
            if is_cut_off(file, name):
                raise UnreadableError
            is_duration_guessed = name in _NO_STATED_DURATION or (
                name == "mp3" and not mp3_states_duration(file)
            )
            streams = scan_packets(container, first_broken_byte(file, name))
        chosen = {
            part: streams[stream.index]
            for part, stream in (("picture", video), ("sound", audio))
            if stream and stream.index in streams
        }
        zero, stated = (container.start_time or 0) / av.time_base, (container.duration or 0) / av.time_base
        if name in BROADCAST_FORMATS and chosen:  # other programmes in the file have their own clocks
            zero = min(packets.start for packets in chosen.values())
            streams = dict(enumerate(chosen.values()))
        _check_clock({part: packets for part, packets in chosen.items() if part in parts}, zero)
        if name in _NO_STATED_DURATION:
            stated = 0
        # Subtitles may outlast picture and sound, and the container's duration counts them.
        reached = max((packets.end for packets in streams.values()), default=zero) - zero
        # Matroska and FLV count their duration from timestamp 0, and not from the start of the file.
        is_late = zero > (0 if name == "flv" else SMALLEST_GAP)
        if is_late and abs(stated - zero - reached) < abs(stated - reached):
            stated -= zero
        picture = sound = None
        if video and "picture" in chosen and chosen["picture"].stamps:
            picture = _describe_picture(video, chosen["picture"], name, zero)
            if len(picture.times) == 1 and path.suffix.lower() in suffixes.SOUND:  # unmarked cover art
                picture = None
        if audio and "sound" in chosen:
            # FFmpeg does not know the rate of a broadcast whose sound starts late.
            rate = (audio.codec_context and audio.codec_context.sample_rate) or 48000
            n_channels = audio.codec_context.channels if audio.codec_context else 0
            sound = Sound(audio.index, rate, n_channels, chosen["sound"].end - zero)
        # The last frame may be shown for long, although its packet does not say so.
        slack = 1 + (np.diff(picture.times).max(initial=0) if picture else 0)
        if (stated - reached > slack and not is_duration_guessed) or not (picture or sound):
            raise UnreadableError
        if max(stated, reached) > MAX_HOURS * 3600:
            raise TribeError(f"it lasts more than {MAX_HOURS} hours; split it")
        duration = stated if reached - stated <= slack and stated > 0 else reached
        return Media(path, zero, round_duration(duration), picture, sound)


def round_duration(seconds: float) -> float:
    """Return a video's length as training read it: rounded to 10 ms."""
    return max(math.floor(100 * seconds + 0.5 + 1e-6) / 100, 0.01)


def _video_streams(container: InputContainer) -> list[av.VideoStream]:
    """Return the video streams, except cover art."""
    return [stream for stream in container.streams.video if not stream.disposition & Disposition.attached_pic]


def _choose_streams(
    container: InputContainer, parts: Collection[str]
) -> tuple[av.VideoStream | None, av.AudioStream | None]:
    """Return the default picture and sound. A stream that can be decoded comes before one that cannot."""

    def rank(stream: Stream) -> tuple[bool, bool]:
        return stream.codec_context is not None, bool(stream.disposition & Disposition.default)

    video = max(_video_streams(container), key=rank, default=None)
    audio = cast(av.AudioStream | None, container.streams.best("audio"))
    if not (audio and audio.codec_context):
        audio = max(container.streams.audio, key=rank, default=None)
    if not video and not audio:
        raise TribeError("the file holds neither picture nor sound; check that it is the right one")
    if video and "picture" in parts:
        _check_codec(video, "audio,text" if audio else None)
        width = round(video.codec_context.width * max(1, _pixel_aspect(video)))
        limits.check_pixels("each frame", width, video.codec_context.height, limits.MAX_FRAME_PIXELS)
    if audio and "sound" in parts:
        _check_codec(audio, "video" if video else None)
        limits.check_sound_size(audio.codec_context.sample_rate, audio.codec_context.channels)
    return video, audio


def _check_codec(stream: Stream, other_modalities: str | None) -> None:
    if stream.codec_context is None:
        alternative = f", or use --modalities {other_modalities}" if other_modalities else ""
        raise TribeError(f"its {stream.type} codec is unknown to FFmpeg; convert the file{alternative}")


def _check_clock(streams: dict[str, Packets], zero: float) -> None:
    """Raise if a stream has lost data, or if its clock does not run through."""
    for part, packets in streams.items():
        if packets.hole is not None and (packets.reset is None or packets.hole < packets.reset):
            raise decoding_error(part, packets.hole - zero)
        if packets.reset is not None:
            raise TribeError(
                f"its clock jumps at {max(0, packets.reset - zero):.1f} s, as it does where recordings were "
                "joined or a part was lost; give each recording alone, or convert the file to MP4"
            )


def _describe_picture(video: av.VideoStream, packets: Packets, format_name: str, zero: float) -> Picture:
    stamps, unit, end = np.sort(np.array(packets.stamps, np.int64)), float(video.time_base or 0), packets.end
    are_reliable = format_name != "avi" and len(np.unique(stamps)) == len(stamps)
    # An .mpg file stamps only some of its frames.
    if format_name == "mpeg" and packets.n_shown_stamps < len(packets.durations):
        edges = stamps[0] + np.cumsum([0, *packets.durations])
        stamps, end, are_reliable = edges[:-1], float(edges[-1] * unit), False
    times = stamps * unit - zero
    rate = nominal_rate(float(video.average_rate or video.guessed_rate or 0))
    if rate:
        drift = np.abs(times - times[0] - np.arange(len(times)) / rate).max()
        # Sound often starts slightly early, to prime its decoder. So allow the picture 0.1 s.
        rate = rate if drift <= min(0.05, 0.5 / rate) and times[0] <= 0.1 else None
    return Picture(
        video.index,
        times,
        stamps if are_reliable else None,
        rate,
        end - zero,
        _pixel_aspect(video),
        bool(packets.is_key_first),
    )


def _pixel_aspect(video: av.VideoStream) -> float:
    """Return a pixel's width over its height. FFmpeg prefers the container's value to the stream's."""
    aspect = float(video.sample_aspect_ratio or 1)
    return aspect if aspect > 0 and abs(aspect - 1) > _NEARLY_SQUARE else 1.0


def nominal_rate(average: float) -> float | None:
    """Return the frame rate as training read it: rounded to two decimals, except for the NTSC rates."""
    rate = round(average, 2)
    return next((exact for exact in _NTSC_RATES if abs(rate - exact) < 0.01), rate) or None
