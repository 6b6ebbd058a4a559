"""Time a minute of 1080p with a transcript, from its file to NIfTI."""

from __future__ import annotations

import statistics
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial

import stimuli
from agreement import check_against_earlier, check_same_values
from command import Command, backbone_options, time_commands
from figures import Figure, compare_with_earlier, format_time
from loaded_model import LoadedModel, load_model
from stand_ins import Bench
from stimuli import ALL_MODALITIES, CLIP_SECONDS, FILM_SECONDS

FAST_PRECISION = "fp8"
FAST_LIMIT = 2**-3  # on seeded weights, fp8's error is as large as its rounding step
_TASK = f"{FILM_SECONDS} s of 1080p"


def measure_command(bench: Bench) -> Iterator[Figure]:
    """Time the whole command in this checkout."""
    facts = FILM_SECONDS, ALL_MODALITIES, stimuli.count_words(FILM_SECONDS)
    command = Command(
        bench, bench.this, _TASK, stimuli.film(bench), *facts, backbone_options(bench.backbones)
    )
    (seconds,) = time_commands([command], bench.rounds)
    yield Figure(f"{_TASK}, the whole command", format_time(seconds))


def measure_loaded(bench: Bench) -> Iterator[Figure]:
    """Time each checkout's exact job with the models loaded, and this one's with `fast=True` in fp8.

    Each has its own process, so the GPU needs about 12 GB for each. They warm up together on the short clip,
    and then take turns.
    """
    film, clip = stimuli.film(bench), stimuli.clip(bench)
    with ExitStack() as stack:
        exact = [stack.enter_context(load_model(bench, each, bench.backbones)) for each in bench.checkouts]
        fast = stack.enter_context(load_model(bench, bench.this, bench.backbones, FAST_PRECISION))
        models = [fast, *exact]

        def warm_up(model: LoadedModel) -> float:
            return model.predict(clip, CLIP_SECONDS, ALL_MODALITIES, fast=model is fast, save=True)

        def time_film(model: LoadedModel) -> float:
            run = partial(model.predict, film, FILM_SECONDS, ALL_MODALITIES, fast=model is fast, save=True)
            return model.checkout.time_warm("fast" if model is fast else "exact", run)

        with ThreadPoolExecutor() as pool:
            list(pool.map(warm_up, models))
        rounds = [[time_film(model) for model in models] for _ in range(bench.rounds)]
    fast_seconds, seconds, *earlier = map(statistics.median, zip(*rounds, strict=True))
    yield compare_with_earlier(f"{_TASK}, exact, with the models loaded", seconds, earlier)
    yield compare_with_earlier(f"the same with `fast=True` in {FAST_PRECISION}", fast_seconds, earlier)
    check_against_earlier([model.values for model in exact])
    error = check_same_values(fast.values, exact[0].values, FAST_LIMIT)
    print(f"  the fast and exact predictions differ by {error:.1e}; the limit is {FAST_LIMIT:g}")
