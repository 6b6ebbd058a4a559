"""Decode a file's sound, and mix it down to mono."""

import math
from collections.abc import Generator, Iterable, Iterator
from dataclasses import replace
from typing import Any, cast

import av
import numpy as np
from av.container import InputContainer
from numpy.typing import NDArray

from tribe.core.arrays import Array
from tribe.core.errors import TribeError
from tribe.core.files import DAMAGED
from tribe.inputs.media.cancellation import find_cancellations, join_pieces, measure_blocks
from tribe.inputs.media.channels import average_unknown_layout, replace_cancelling_channels
from tribe.inputs.media.container import SMALLEST_GAP, Media, Sound
from tribe.inputs.media.formats import decoding_error, open_container, read_packets
from tribe.inputs.media.truncation import ape_tag_start

# For training, a video's sound was saved as a 16-bit WAV file at this rate, and clipped to this limit.
TRACK_RATE, _TRACK_LIMIT = 44100, 32440
_PIECE_SAMPLES = 2**15
_SILENCE = 1e-4  # an amplitude of about 3 in 16-bit sound


def is_silent(samples: Array) -> bool:
    return not len(samples) or bool(np.ptp(samples) < 2 * _SILENCE)


def survey_sound(media: Media) -> tuple[Media, float]:
    """Decode all of the sound, and raise if it is damaged. Return the media with its cancellations.

    Also return the seconds of its samples, because headers round or guess the length.
    """
    sound = cast(Sound, media.sound)
    blocks = list(measure_blocks(decode_sound(media, format="flt", rate=sound.rate), sound.rate))
    count = blocks[-1].end if blocks else 0
    with open_container(media.path, skip_frame="all") as container:
        stream = container.streams[sound.stream]
        # A FLAC header has the exact count, so fewer samples mean damage.
        if not (count or media.picture) or (
            container.format.name == "flac" and count < (stream.duration or 0)
        ):
            raise TribeError(DAMAGED)
        if not all(np.isfinite(block.covariance).all() for block in blocks):
            raise TribeError("the sound holds NaN or infinity; save it again")
    sound = replace(sound, cancellations=find_cancellations(blocks, sound.rate))
    return replace(media, sound=sound), count / sound.rate


def track_samples(media: Media) -> Generator[Array, None, None]:
    """Yield a video's sound in mono pieces, cut or padded with silence to the video's length."""
    pieces = decode_sound(media, format="s16", layout="stereo", rate=TRACK_RATE)
    return fit_track(mix_track(pieces), media.duration)


def mix_track(pieces: Iterable[NDArray[Any]]) -> Generator[Array, None, None]:
    """Turn pieces of 16-bit sound, (samples, 1 or 2 channels), into mono as training did for videos."""
    for values in join_pieces(pieces, _PIECE_SAMPLES):
        clipped = values.clip(-_TRACK_LIMIT, _TRACK_LIMIT).astype(np.float32)
        yield (clipped[:, 0] + clipped[:, -1]) / np.float32(2 * 32768)


def fit_track(pieces: Iterable[Array], seconds: float) -> Generator[Array, None, None]:
    """Cut a video's mono sound to this length, or pad it with silence."""
    written, length = 0, math.floor(TRACK_RATE * seconds)
    for mono in pieces:
        yield mono[: max(0, length - written)]
        written += len(mono)
    yield np.zeros(max(0, length - written), np.float32)


def file_samples(media: Media) -> Generator[Array, None, None]:
    """Yield a sound file's samples in mono pieces, at the file's rate."""
    for values in decode_sound(media, format="flt", rate=cast(Sound, media.sound).rate):
        yield values.mean(axis=1, dtype=np.float32)


def decode_sound(media: Media, **target: Any) -> Iterator[NDArray[Any]]:
    """Yield pieces of (samples, channels), with silence wherever the timestamps jump ahead.

    `target` gives the format, layout and rate, as `av.AudioResampler` takes them.
    """
    written, rate = 0, target["rate"]
    with open_container(media.path, "sound") as container:
        for time, values in _convert_frames(container, media, **target):
            delay = 0.0 if time is None else min(time - media.zero, media.duration) - written / rate
            if delay > SMALLEST_GAP:
                # In these formats, a gap means that a part failed its checksum and was dropped.
                if container.format.name in ("ogg", "flac"):
                    raise decoding_error("sound", written / rate)
                yield np.zeros((round(delay * rate), 1), values.dtype)
                written += round(delay * rate)
            yield values
            written += len(values)


def _convert_frames(
    container: InputContainer, media: Media, **target: Any
) -> Iterator[tuple[float | None, NDArray[Any]]]:
    """Yield each piece's time and its (samples, channels). The stream may change format midway."""
    converter, setup = av.AudioResampler(**target), None

    def convert(frame: av.AudioFrame | None) -> Iterator[tuple[float | None, NDArray[Any]]]:
        for out in converter.resample(frame):
            yield frame.time if frame else None, out.to_ndarray().reshape(out.samples, -1)

    frames = replace_cancelling_channels(_decode_frames(container, media), media)
    for frame in map(average_unknown_layout, frames) if "layout" in target else frames:
        if setup != (setup := (frame.format.name, frame.layout.name, frame.sample_rate)):
            yield from convert(None)
            converter = av.AudioResampler(**target)
        yield from convert(frame)
    yield from convert(None)


def _decode_frames(container: InputContainer, media: Media) -> Iterator[av.AudioFrame]:
    """Yield the sound's frames, and raise if a packet between good ones does not decode.

    A few bad packets at either end are normal, because tags and padding reach the decoder as packets too.
    """
    with media.path.open("rb") as file:
        end = ape_tag_start(file)
    seconds, n_bad, is_mp3 = 0.0, 0, container.format.name == "mp3"
    for packet in read_packets(container, container.streams[cast(Sound, media.sound).stream]):
        try:
            frames = cast(list[av.AudioFrame], packet.decode()) if (packet.pos or 0) < end else []
        except av.FFmpegError:
            frames = []
            n_bad += not (is_mp3 and b"ID3" in bytes(packet))  # joined MP3s have a tag in between
        if (n_bad > 2 and not is_mp3) or (n_bad and seconds and frames and packet.size):
            raise decoding_error("sound", seconds)
        for frame in frames:
            n_bad = int(frame.is_corrupt and seconds > 0)  # the decoder has made up its samples
            seconds = max(seconds, (frame.time or 0) - media.zero) + frame.samples / frame.sample_rate
            yield frame
