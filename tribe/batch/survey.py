"""Look at a stimulus's headers before a run, for its length and for the models that it will need."""

from typing import NamedTuple

from tribe.core.errors import TribeError, collect_warnings
from tribe.inputs import suffixes
from tribe.inputs.discovery import InputFiles
from tribe.inputs.feature_files import read_duration_and_shapes
from tribe.inputs.modality_files import read_modality_file
from tribe.inputs.opening import ReadOptions, require_raw
from tribe_weights.config import FEATURE_RATE, MODALITIES


class Survey(NamedTuple):
    seconds: float | None = None  # None if the headers do not tell
    modalities: tuple[str, ...] = ()  # those whose features must be extracted
    needs_recognition: bool = False
    error: str | None = None  # why the stimulus is sure to fail


def survey(stimulus: InputFiles, reading: ReadOptions) -> Survey:
    """Return what the headers tell. Warnings are dropped, since they come again when the stimulus is read."""
    try:
        with collect_warnings([], quietly=True):
            return Survey(error=stimulus.error) if stimulus.error else _read_headers(stimulus, reading)
    except TribeError as error:
        return Survey(error=str(error))


def _read_headers(stimulus: InputFiles, reading: ReadOptions) -> Survey:
    if stimulus.arrays:
        name, file = next(iter(stimulus.arrays.items()))
        return Survey(_length_of([read_modality_file(file, name).shape]))
    if stimulus.is_events:
        run = require_raw(reading.open_listed(stimulus))
        return Survey(run.duration, run.modalities, run.needs_recognition)
    if not suffixes.is_raw(stimulus.path):
        duration, shapes = read_duration_and_shapes(stimulus.path)
        return Survey(duration or _length_of(shapes))
    if stimulus.suffix not in suffixes.MEDIA:
        return Survey(reading.open_listed(stimulus).duration, ("text",))
    seconds, has_picture, has_sound = reading.duration, True, False
    if not suffixes.is_image(stimulus.path):
        from tribe.inputs.media.container import read_header

        seconds, has_picture, has_sound = read_header(stimulus.path)
    elif seconds is None:
        reading.open_listed(stimulus)  # raises the error that asks for a duration
    has_transcript = len(stimulus.files) > 1
    has = {"text": has_sound or has_transcript, "audio": has_sound, "video": has_picture}
    needed = tuple(name for name in reading.modalities or MODALITIES if has[name])
    return Survey(seconds, needed, "text" in needed and not has_transcript)


def _length_of(shapes: list[tuple[int, ...]]) -> float | None:
    """Return the seconds of arrays in the standard layout. Only the weights can tell other layouts."""
    is_plain = all(len(shape) == 3 and 1 < shape[0] < shape[1] for shape in shapes)
    return max(shape[2] for shape in shapes) / FEATURE_RATE if is_plain else None
