"""Check a video, sound or image before any model runs, and find its duration."""

from collections.abc import Collection
from pathlib import Path

from tribe.core.errors import TribeError, prefix_errors, warn
from tribe.core.features import check_duration
from tribe.inputs.media.cancellation import Cancellation
from tribe.inputs.media.container import Media, probe
from tribe.inputs.media.images import read_image
from tribe.inputs.media.sound import survey_sound

_PARTS = {"video": "picture", "audio": "sound", "text": "sound"}  # what each modality is made from


def check_image(path: Path, duration: float | None) -> tuple[tuple[int, int], float]:
    """Raise unless the image can be read and has a valid duration. Return its size and that duration."""
    height, width, _ = read_image(path).shape
    with prefix_errors(path):
        if duration is None:
            raise TribeError("say for how many seconds the image is shown, such as --duration 3")
        return (height, width), check_duration(duration)


def open_media(path: Path, modalities: Collection[str]) -> tuple[Media, float]:
    """Return a file's description and duration. If the modalities need its sound, decode all of that."""
    parts = {_PARTS[name] for name in modalities}
    media = probe(path, parts)
    if not (media.sound and "sound" in parts):
        return media, media.duration
    media, seconds = survey_sound(media)
    return media, media.duration if media.picture else seconds


def check_media(path: Path, wanted: Collection[str]) -> tuple[Media, float]:
    """Return a file's description and duration. Warn about channels that cancel, and early ends."""
    media, duration = open_media(path, wanted)
    if media.sound and media.sound.cancellations:
        warn(f"{path}: {describe_cancellations(media.sound.cancellations, duration)}")
    if not media.picture:
        return media, duration
    if media.sound and "audio" in wanted and duration - media.sound.end > 1:
        warn(f"{path}: the sound ends at {media.sound.end:.1f} s of {duration:g}; the rest is silence")
    if "video" in wanted and duration - (end := media.picture.end) > 1:
        warn(f"{path}: the picture ends at {end:.1f} s of {duration:g}; its last frame stays on")
    return media, duration


def describe_cancellations(cancellations: tuple[Cancellation, ...], duration: float) -> str:
    (start, end, kept, replaced), n_more = cancellations[0], len(cancellations) - 1
    return (
        f"channels {kept + 1} and {replaced + 1} have opposite phase from {start:.1f} to "
        f"{min(end, duration):.1f} s and would cancel in the mix, so one channel is used for both"
        + (f"; there are {n_more + 1} such places in all" if n_more else "")
    )
