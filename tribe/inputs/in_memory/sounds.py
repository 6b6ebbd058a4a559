"""Turn a user's waveform into float samples, as a sound file's are decoded."""

from typing import Any

import numpy as np

from tribe.core.arrays import Array
from tribe.core.errors import TribeError, warn
from tribe.inputs.in_memory.values import as_numbers
from tribe.inputs.media.cancellation import find_cancellations, measure_blocks
from tribe.inputs.media.checks import describe_cancellations
from tribe.inputs.media.limits import MAX_CHANNELS

_LOUDEST = 2.0  # decoded and filtered sound often overshoots 1 a little


def sound_as_samples(sound: Any, rate: int) -> Array:
    """Return a float32 copy of a waveform, (samples, channels), in which no two channels cancel."""
    values = as_numbers(sound)
    if values.ndim == 1:
        values = values[:, None]
    elif values.ndim != 2 or min(values.shape) > MAX_CHANNELS:
        raise TribeError(
            f"expected the shape (samples,), or samples and up to {MAX_CHANNELS} channels, got {values.shape}"
        )
    elif max(values.shape) <= MAX_CHANNELS:
        raise TribeError(f"in the shape {values.shape}, either axis could be the channels; give one channel")
    elif len(values) <= MAX_CHANNELS:
        values = values.T
    silence, full_scale = _scale_of(values)
    samples = np.array(values, np.float32, order="C")
    samples -= silence
    samples /= full_scale
    seconds = (samples[start : start + rate] for start in range(0, len(samples), rate))
    if cancellations := find_cancellations(list(measure_blocks(seconds, rate)), rate):
        warn(f"sound: {describe_cancellations(cancellations, len(samples) / rate)}")
    for start, end, kept, replaced in cancellations:
        part = slice(max(0, round(start * rate)), round(min(end * rate, len(samples))))
        samples[part, replaced] = samples[part, kept]
    return samples


def _scale_of(values: Any) -> tuple[int, int]:
    """Return the value of silence, and how far from it the loudest sound is. Raise if that is unclear."""
    kind, bits = values.dtype.kind, 8 * values.dtype.itemsize
    peak = max(float(values.max()), -float(values.min()))
    if (kind == "f" and peak <= _LOUDEST) or not peak:
        return 0, 1
    if (kind, bits) == ("u", 8):
        return 128, 128
    # Smaller 32-bit values may be 16-bit or 24-bit sound in a wider type.
    if kind == "i" and (bits == 16 or (bits == 32 and peak > 2**23)):
        return 0, 2 ** (bits - 1)
    raise TribeError(
        f"its {values.dtype} values reach {peak:g}, so their scale is unclear; "
        "give floats from -1 to 1, such as sound / abs(sound).max(), or int16"
    )
