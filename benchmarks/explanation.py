"""Time `explain` against the extraction that it follows, and measure its error in each precision."""

from __future__ import annotations

import statistics
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

import stimuli
import tribe
from figures import Figure, format_time, time_call
from stand_ins import Bench, prose
from stimuli import FILM_SECONDS
from tribe.core.options import ExtractOptions, PredictOptions
from tribe.core.progress import ignore_progress
from tribe.core.words import Word
from tribe.engine.explaining import PRECISION, Effects, Response, explain_features
from tribe.engine.extractors.extractor import Extracted
from tribe.engine.loading import LoadOptions
from tribe.engine.predictor import Predictor
from tribe.inputs.opening import ReadOptions, require_raw

N_WORDS, N_LARGEST = 150, 10
LIMIT = 0.02  # for the error of the largest effects
_TASK = f"{FILM_SECONDS} s of video with {N_WORDS} words"


def measure(bench: Bench) -> Iterator[Figure]:
    """Compare each precision with plain PyTorch in fp32, on the same features."""
    predictor = LoadOptions(
        bench.checkpoint, bench.device, bench.backend, backbones=dict(bench.backbones), cache=False
    ).load_predictor()
    interval = FILM_SECONDS / N_WORDS
    words = [Word(text, index * interval, 0.8 * interval) for index, text in enumerate(prose(N_WORDS))]
    _extract(predictor, stimuli.clip(bench), None)  # loads the backbones and compiles their kernels
    film, extracted = stimuli.film(bench), list[Extracted]()
    extraction = time_call(lambda: extracted.append(_extract(predictor, film, words)))
    yield Figure(f"{_TASK}, extracting with the models loaded", format_time(extraction))

    plain = LoadOptions(bench.checkpoint, bench.device, "torch", "fp32").load_predictor()
    expected = _explain(plain, extracted[0], "fp32").values
    plain_seconds = time_call(partial(_explain, plain, extracted[0], "fp32"))
    errors = {}
    for precision in ("fp32", "fp16"):
        first, seconds, effects = _time(predictor, extracted[0], precision, bench.rounds)
        used = " (the default)" if precision == PRECISION else ""
        yield Figure(
            f"explaining its {len(effects.parts)} parts in {effects.prediction.provenance.precision}{used}",
            f"{format_time(seconds)}; the first call {format_time(first)}",
            f"plain PyTorch, fp32: {format_time(plain_seconds)}",
            f"{seconds / extraction:.1%} of the extraction",
        )
        errors[precision] = _relative_errors(effects.values, expected)
        yield Figure(f"the error of those effects in {precision}", _describe(errors[precision]))
    sizes = np.abs(expected[expected != 0])
    print(f"  effects: largest {sizes.max():.1e}, median {np.median(sizes):.1e}, smallest {sizes.min():.1e}")
    if not errors[PRECISION][:N_LARGEST].max() <= LIMIT:
        raise SystemExit(f"in {PRECISION}, the {N_LARGEST} largest effects are off by over {LIMIT:.0%}")


def _extract(predictor: Predictor, film: Path, words: list[Word] | None) -> Extracted:
    stimulus = require_raw(ReadOptions(words=words).open_alone(film))
    extractor = predictor.extractor_for(stimulus.modalities)
    return extractor.extract_with_vectors(stimulus, ExtractOptions(), ignore_progress, lambda: None)


def _explain(predictor: Predictor, extracted: Extracted, precision: str) -> Effects:
    atlas = tribe.atlas("hcp")
    response = Response(np.concatenate([atlas["L_STSdp"], atlas["R_STSdp"]]), None)
    return explain_features(predictor, extracted, response, PredictOptions(), precision, ignore_progress)


def _time(
    predictor: Predictor, extracted: Extracted, precision: str, rounds: int
) -> tuple[float, float, Effects]:
    """Return the seconds of the first call, which builds the network, those of later ones, and the result."""
    results = list[Effects]()
    first, *later = (
        time_call(lambda: results.append(_explain(predictor, extracted, precision)))
        for _ in range(1 + rounds)
    )
    return first, statistics.median(later), results[-1]


def _relative_errors(effects: NDArray[np.float64], expected: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the error of each effect that is not zero, from the largest effect to the smallest."""
    order = np.argsort(-np.abs(expected))[: np.count_nonzero(expected)]
    return np.abs(effects[order] / expected[order] - 1)


def _describe(errors: NDArray[np.float64]) -> str:
    return (
        f"the {N_LARGEST} largest: at most {errors[:N_LARGEST].max():.1e}; median: {np.median(errors):.1e}; "
        f"the smallest: {errors[-1]:.1e}; {(errors > LIMIT).sum()} of {len(errors)} over {LIMIT:.0%}"
    )
