"""Take each second and each word out of a stimulus in turn, and measure the effect on some vertices."""

import logging
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from time import monotonic
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tribe.core.arrays import Array
from tribe.core.errors import TribeError, prefix_errors, warn
from tribe.core.options import PredictOptions
from tribe.core.progress import Progress
from tribe.core.series import Series, TimeWindow
from tribe.core.words import Word
from tribe.engine.extractors.estimates import LONG_WAIT
from tribe.engine.extractors.extractor import Extracted
from tribe.engine.extractors.text.job import steps_covered
from tribe.engine.network.changes import Change, Target
from tribe.engine.network.tiling import count_time_points
from tribe.engine.network.windows import Windows
from tribe.engine.predictor import Predictor
from tribe.inputs.opening import OpenStimulus
from tribe.inputs.raw import RawStimulus
from tribe.prediction import Prediction
from tribe_weights.config import FEATURE_RATE, Config

# An effect is a small difference between two results, and 16 bits would round the smaller ones away.
# `benchmarks/main.py explain` measures the time and the error of each choice.
PRECISION = "fp32"
SHORT_WAIT = 10.0  # seconds; a shorter wait gets no estimate
_STEPS_PER_SECOND = round(FEATURE_RATE)


class Part(NamedTuple):
    """A second or a word of the stimulus, and the change that takes it out."""

    onset: float
    duration: float
    word: str | None
    change: Change


class Effects(NamedTuple):
    prediction: Prediction  # with nothing taken out
    rows: slice  # its time points that count towards the target
    parts: list[Part]
    values: NDArray[np.float64]  # for each part, the target minus the target without it
    by_word: bool  # False if there were no vectors of single words


class Response(NamedTuple):
    """What is explained: the mean over these vertices, and over the time points within the window."""

    vertices: NDArray[np.intp]
    window: TimeWindow | None


def explain(
    predictor: Predictor,
    stimulus: OpenStimulus,
    response: Response,
    options: PredictOptions,
    progress: Progress,
) -> Effects:
    """Extract the features if necessary, and return each part's effect on the response."""
    if not isinstance(stimulus, RawStimulus):
        return explain_features(predictor, Extracted(stimulus, None), response, options, PRECISION, progress)
    with prefix_errors(stimulus.name):  # a window beyond the end fails before the slow work
        _rows_within(response.window, stimulus.duration, predictor.config)
    extracted = predictor.extract_and_warm_up(stimulus, options, PRECISION, progress)
    options = options._replace(modalities=None)  # only the wanted ones were extracted
    return explain_features(predictor, extracted, response, options, PRECISION, progress)


def explain_features(
    predictor: Predictor,
    extracted: Extracted,
    response: Response,
    options: PredictOptions,
    precision: str,
    progress: Progress,
) -> Effects:
    """Do all of `explain` that follows the extraction, with the network in this precision."""
    (features, word_vectors), (vertices, window) = extracted, response
    windows = predictor.to_windows(features, options, progress)
    with prefix_errors(features.source):
        rows = _rows_within(window, windows.duration, predictor.config)
    target = Target(_mean_of(rows, windows.n_time_points), _mean_of(vertices, predictor.space.size))
    parts = list(_list_parts(windows, word_vectors))
    prediction = predictor.predict_in(precision, windows, options.subject, progress)
    values = predictor.measure_effects(
        windows,
        [part.change for part in parts],
        target,
        options.subject,
        prediction.provenance.precision or precision,
        # On an NVIDIA GPU the wait is short, and the first batch may include compiling the kernels.
        progress if predictor.runtime.device.type == "cuda" else _WithEstimate(progress),
    )
    if not np.isfinite(values).all():
        raise TribeError("an effect is not finite; check the scale of the features and weights")
    return Effects(prediction, rows, parts, values, word_vectors is not None)


def _rows_within(window: TimeWindow | None, duration: float, config: Config) -> slice:
    """Return the time points that start within the window, except a last one that holds only padding."""
    blank = np.zeros((count_time_points(duration, config), 1), np.float32)
    series = Series(blank, repetition_time=config.repetition_time, duration=duration)
    return series.without_padding().rows_within(window or (0.0, math.inf))


def _mean_of(chosen: slice | NDArray[np.intp], size: int) -> Array:
    """Return the weights that average the chosen entries of a vector."""
    weights = np.zeros(size, np.float32)
    weights[chosen] = 1 / len(weights[chosen])
    return weights


def _list_parts(windows: Windows, word_vectors: Array | None) -> Iterator[Part]:
    words = windows.features.words or ()
    for modality, array in windows.arrays.items():
        if modality != "text":
            mean = array.mean(axis=1, dtype=np.float64).astype(np.float32)
            yield from _seconds(windows, modality, mean, ())
        elif word_vectors is None:
            yield from _seconds(windows, modality, np.zeros(len(array), np.float32), words)
        else:
            for word, groups in zip(words, word_vectors, strict=True):
                vector = groups.mean(axis=0) if windows.config.average_groups else groups.flatten()
                change = Change(modality, _steps_of(word, array.shape[1]), vector, subtracts=True)
                yield Part(word.start, word.duration, word.text, change)


def _seconds(windows: Windows, modality: str, filler: Array, words: Sequence[Word]) -> Iterator[Part]:
    """Yield each second of a modality, with `filler` in its place. It is labelled with the words in it."""
    array, spoken = windows.arrays[modality], defaultdict(list)
    for word in words:
        for second in {step // _STEPS_PER_SECOND for step in _steps_of(word, array.shape[1])}:
            spoken[second].append(word.text)
    for second in range(math.ceil(min(windows.duration, array.shape[1] / FEATURE_RATE))):
        steps = range(second * _STEPS_PER_SECOND, min((second + 1) * _STEPS_PER_SECOND, array.shape[1]))
        # Running an unchanged window, as for a still image, would show rounding errors as effects.
        is_unchanged = (array[:, steps.start : steps.stop] == filler[:, None]).all()
        change = Change(modality, range(0) if is_unchanged else steps, filler)
        duration = round(min(1.0, windows.duration - second), 6)
        yield Part(float(second), duration, " ".join(spoken[second]) or None, change)


def _steps_of(word: Word, n_steps: int) -> range:
    """Return the steps to which a word's vector was added. Its ranges follow each other without a gap."""
    ranges = list(steps_covered(word))
    return range(ranges[0].start, min(ranges[-1].stop, n_steps)) if ranges else range(0)


class _WithEstimate:
    """A `Progress` that passes its reports on, and says after the first batch how long the rest will take."""

    def __init__(self, progress: Progress) -> None:
        self._progress, self._start, self._has_estimated = progress, monotonic(), False

    def __call__(self, stage: str, done: int, total: int, /) -> None:
        if not done:
            self._start = monotonic()
        elif not self._has_estimated:
            self._has_estimated = True
            # The first batch also holds the unchanged window.
            self._announce((monotonic() - self._start) / (done + 1) * (total - done), total)
        self._progress(stage, done, total)

    def _announce(self, seconds: float, n_runs: int) -> None:
        wait = f"{seconds:.0f} s" if seconds < 120 else f"{seconds / 60:,.0f} minutes"
        message = f"Explaining runs the network {n_runs:,} times, which will take about {wait}"
        if seconds >= LONG_WAIT:
            warn(f"{message}. An NVIDIA GPU is far faster, and a short --window or fewer --modalities help")
        elif seconds >= SHORT_WAIT:
            logging.getLogger("tribe").info(message)
