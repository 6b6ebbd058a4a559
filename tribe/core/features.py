"""Features: a stimulus in the form that the network reads."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import KW_ONLY, dataclass
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np

from tribe.core.arrays import (
    CONVERTED_WEIGHTS,
    MAX_HOURS,
    Array,
    as_float32,
    describe_non_finite,
    stored_format,
    write_npz,
)
from tribe.core.errors import TribeError
from tribe.core.files import PathName, Source, as_path
from tribe.core.marks import FEATURES_RECORD, PREDICTION_RECORD, RECORD_KEY
from tribe.core.text import with_names_decoded
from tribe.core.words import Word, check_words
from tribe.core.writing import NOT_WRITTEN_BY_TRIBE, Writer, check_replaceable, check_writable, write_together
from tribe_weights.config import FEATURE_RATE, MODALITIES

MAX_STEPS = round(MAX_HOURS * 3600 * FEATURE_RATE)
MAX_VALUES = MAX_STEPS * 16384  # well above the 6,144 channels of the widest published modality
MAX_MAGNITUDE = 1e15  # from about 1e18 a norm overflows even in fp32, and gives zeros instead of NaN


@dataclass(frozen=True, eq=False, repr=False)
class Features:
    """The data of a `tribe.Features`, whose docstring describes it. Reading a file needs the layers above."""

    text: Array | None = None
    audio: Array | None = None
    video: Array | None = None
    duration: float | None = None
    _: KW_ONLY
    made_up: bool = False  # True for numbers that come from no real stimulus
    source: Source | None = None
    words: tuple[Word, ...] | None = None
    extractors: Mapping[str, str] | None = None
    recipes: Mapping[str, Any] | None = None  # for each modality, the backbone and layers that were asked for
    video_tiling: str | None = None  # whether the video's clips looked back across chunks; None if unknown
    fast_error: Mapping[str, float] | None = None
    media_sha256: str | None = None  # of the video, sound or image that they were extracted from
    framing: str | None = None  # how much of the picture the video's features saw; None if unknown

    def __post_init__(self) -> None:
        if not self.arrays:
            raise TribeError("there are no features; give at least one of text, audio and video")
        for name, values in self.arrays.items():
            object.__setattr__(self, name, check_array(name, values))
        object.__setattr__(self, "duration", None if self.duration is None else check_duration(self.duration))
        object.__setattr__(self, "words", None if self.words is None else check_words(self.words))

    @property
    def arrays(self) -> dict[str, Array]:
        """The array of each modality that is present."""
        return {name: getattr(self, name) for name in MODALITIES if getattr(self, name) is not None}

    @property
    def inputs(self) -> tuple[Path, ...]:
        """The files that the features came from."""
        return self.source.paths if self.source else ()

    def check_framing(self, framing: str, modalities: Iterable[str]) -> None:
        """Raise if the whole picture is asked for, and the video's features were not extracted that way."""
        if framing == "whole" and "video" in modalities and self.framing != framing:
            raise TribeError(
                "its video features were not extracted with --framing whole, which cannot be applied "
                "afterwards; extract them again with it, or leave it out"
            )

    def save(self, path: PathName, *, force: bool = False) -> None:
        """Write a feature file, which `Model.predict` and `tribe predict` take as a stimulus.

        Parameters
        ----------
        path : str or Path
            A name that ends in `.npz` or `.safetensors`.
        force : bool
            Replace the file even if it is not a feature file that tribe wrote. An input is never replaced.

        Examples
        --------
        >>> model.extract("clip.mp4").save("features.npz")
        """
        path = as_path(path)
        check_feature_suffix(path)
        check_feature_destination(path, self.inputs, force)
        write_together({path: feature_writer(self, path)})

    def summary(self) -> dict[str, Any]:
        """Return the facts that `--json` prints and that receipts keep."""
        return {
            "duration": self.duration,
            "modalities": list(self.arrays),
            "shapes": {name: array.shape for name, array in self.arrays.items()},
            "words": len(self.words or ()),
            "extractors": self.extractors,
            "fast_error": self.fast_error,
        }

    def __repr__(self) -> str:
        shapes = ", ".join(f"{name}={array.shape}" for name, array in self.arrays.items())
        return f"Features({shapes}, duration={self.duration}{', made_up=True' if self.made_up else ''})"


def feature_writer(features: Features, path: Path) -> Writer:
    """Return a function that writes the features in the format that the suffix of `path` names."""
    arrays: dict[str, Any] = dict(features.arrays)
    if features.duration is not None:
        arrays["duration"] = np.array(features.duration)
    write = write_npz if path.suffix.lower() == ".npz" else _write_safetensors
    extractors = None if features.extractors is None else with_names_decoded(dict(features.extractors))
    record = FEATURES_RECORD.encode(
        made_up=features.made_up,
        words=features.words,
        extractors=extractors,
        recipes=features.recipes,
        video_tiling=features.video_tiling,
        fast_error=features.fast_error,
        media_sha256=features.media_sha256,
        framing=features.framing,
    )
    return lambda temporary: write(temporary, arrays, record)


def check_feature_destination(path: Path, inputs: Iterable[Path], force: bool) -> None:
    """Raise unless a feature file can be written here. Without `force`, it replaces only another one."""
    check_writable(path, inputs)
    check_replaceable(path, reason_features_cannot_replace, force)


def reason_features_cannot_replace(path: Path) -> str | None:
    reasons = {
        FEATURES_RECORD.name: None,
        PREDICTION_RECORD.name: "holds a prediction",
        CONVERTED_WEIGHTS: "holds weights",
    }
    return reasons.get(stored_format(path) or "", NOT_WRITTEN_BY_TRIBE)


def check_feature_suffix(path: Path) -> None:
    if path.suffix.lower() not in (".npz", ".safetensors"):
        raise TribeError(f"{path}: a feature file's name ends in .npz or .safetensors")


def check_shape(name: str, shape: tuple[int, ...]) -> None:
    """Raise if no features can have this shape. Readers call this before they allocate memory."""
    if not 1 <= len(shape) <= 4:
        raise TribeError(f"{name} has shape {shape}; expected (groups, width, steps)")
    if min(shape) <= 0:
        raise TribeError(f"{name} has shape {shape}, so zero steps or channels; leave out an absent modality")
    if (len(shape) > 1 and max(shape) > MAX_STEPS) or math.prod(shape) > MAX_VALUES:
        raise TribeError(
            f"{name} has shape {shape}, beyond the limit of {MAX_HOURS} hours ({MAX_STEPS:,} steps); "
            "split the stimulus"
        )


def check_array(name: str, values: Any) -> Array:
    """Return one modality's features as float32, or raise if their shape or values are impossible."""
    array = as_float32(name, values)
    check_shape(name, array.shape)
    peak = np.maximum(array.max(), -array.min())  # NaN if the array holds one
    if peak <= MAX_MAGNITUDE:
        return array
    if problem := describe_non_finite(array):
        raise TribeError(f"{name} holds {problem}; extract the features again, in fp32 if they overflowed")
    raise TribeError(f"{name} holds values as large as {peak:.1e}, far beyond any feature; check its type")


def check_duration(value: Any) -> float:
    """Return a duration as a float, or raise unless it is one positive number of seconds."""
    number = np.asarray(value.tolist() if hasattr(value, "tolist") else value, dtype=object)
    if number.size != 1 or not isinstance(number.item(), Real) or isinstance(number.item(), bool):
        raise TribeError("duration must be one number, in seconds")
    seconds = float(number.item())
    if not 0 < seconds <= MAX_HOURS * 3600:
        raise TribeError(
            f"duration is {seconds:g}; it must be in seconds, above 0 and at most {MAX_HOURS} hours"
        )
    return seconds


def _write_safetensors(path: Path, arrays: dict[str, Any], record: str) -> None:
    from safetensors import SafetensorError
    from safetensors.numpy import save_file

    try:
        save_file({name: np.asarray(x, order="C") for name, x in arrays.items()}, path, {RECORD_KEY: record})
    except SafetensorError as error:
        raise OSError(str(error)) from error
