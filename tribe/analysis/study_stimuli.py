"""Open a study's stimuli, and recognise those that are the same under different names."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tribe.core.errors import TribeError, collect_warnings, prefix_errors
from tribe.core.provenance import Provenance
from tribe.core.spaces import Space
from tribe.inputs.discovery import InputFiles
from tribe.inputs.events.reading import is_events_table
from tribe.inputs.opening import OpenStimulus, ReadOptions, open_stimulus
from tribe.inputs.ownership import holds_a_prediction
from tribe.inputs.raw import RawStimulus
from tribe.outputs.context import WriteContext
from tribe.outputs.options import SaveOptions
from tribe.prediction import Prediction, load_prediction


@dataclass(frozen=True, eq=False)
class StudyStimulus:
    """Media, features or a saved prediction. Arrays are not kept; they are read again when needed."""

    path: Path
    digest: str  # of its content
    origins: tuple[str, ...]  # the hashes of what it was made from, which tell which film it is
    inputs: tuple[Path, ...]
    duration: float | None
    raw: RawStimulus | None = None
    space: Space | None = None  # only a saved prediction has this and the next two
    provenance: Provenance | None = None
    timing: tuple[float, float, float] | None = None  # its first and its last time, and its lag

    @property
    def is_prediction(self) -> bool:
        return self.space is not None

    def open(self) -> OpenStimulus:
        with collect_warnings([], quietly=True):  # they were given when it was first opened
            return self.raw or open_stimulus(self.path)


def open_study_stimulus(path: Path, reading: ReadOptions) -> StudyStimulus:
    if path.suffix.lower() == ".npy" or holds_a_prediction(path):
        return _describe_prediction(path)
    opened = reading.open_listed(InputFiles(path, (), is_events=is_events_table(path)))
    origins = tuple(filter(None, (opened.media_sha256, opened.source.sha256 if opened.source else None)))
    if isinstance(opened, RawStimulus):
        return StudyStimulus(
            path, opened.source.sha256, origins, tuple(opened.files), opened.duration, opened
        )
    digest = _digest(opened.arrays.values(), list(opened.arrays), opened.duration)
    return StudyStimulus(path, digest, origins, opened.inputs, opened.duration)


def check_scorable(prediction: Prediction) -> None:
    WriteContext(prediction, SaveOptions()).check_finite()
    if prediction.is_map:
        raise TribeError("this is a single map; scoring needs a prediction over time")


def timing_of(prediction: Prediction) -> tuple[float, float, float]:
    """Return the times of the first and the last time point, and the lag that is still to be added."""
    lag = prediction.hemodynamic_offset - prediction.clock_offset
    return prediction.start, float(prediction.times[-1]), lag


def _describe_prediction(path: Path) -> StudyStimulus:
    prediction = load_prediction(path)
    with prefix_errors(path):
        check_scorable(prediction)
    made, timing = prediction.provenance, timing_of(prediction.without_padding())
    return StudyStimulus(
        path,
        _digest([prediction.data], timing),
        tuple(filter(None, (made.media_sha256, made.stimulus_sha256))),
        (path,),
        prediction.duration,
        space=prediction.space,
        provenance=made,
        timing=timing,
    )


def _digest(arrays: Iterable[Any], *facts: object) -> str:
    digest = hashlib.sha256(repr(facts).encode())
    for array in arrays:
        digest.update(repr(array.shape).encode())
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()
