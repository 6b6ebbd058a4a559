"""Time texts of over 1,025 words, in which the exact path needs a pass for each later word.

They are timed transcripts at 170 words a minute. A warm-up spreads fewer words over the same time, so that
the brain encoder meets the same number of windows.
"""

from __future__ import annotations

import statistics
from collections.abc import Iterator
from functools import partial

import numpy as np

import stimuli
from agreement import check_against_earlier
from checkouts import PYTHON, Checkout
from command import Command, backbone_options, time_commands
from figures import Figure, compare_with_earlier, format_time
from films import WORDS_PER_MINUTE
from loaded_model import load_model
from processes import run_process
from stand_ins import Bench
from tribe.engine.extractors.text.contexts import CONTEXT_WORDS

STORY_WORDS, BOOK_WORDS = 2500, 10_000
FIRST_WORDS = CONTEXT_WORDS + 1  # one pass serves these
WARM_UP_WORDS = FIRST_WORDS + 140  # over one group of the words that share a context under `--fast`
N_SAMPLES, SAMPLE_WORDS = 4, 64


def _seconds_of(n_words: int) -> int:
    return n_words * 60 // WORDS_PER_MINUTE


def _story_command(bench: Bench, checkout: Checkout, n_words: int) -> Command:
    """Return a command that also saves the vertices, because comparing 900 volumes would take long."""
    seconds, options = _seconds_of(STORY_WORDS), backbone_options({"text": bench.text})
    usage = run_process(*PYTHON, "-m", "tribe", "predict", "--help", env=checkout.environment).stdout
    if "-tiling" in usage:  # checkouts without this option have only the reference's tiling
        options += ["--tiling", "reference"]
    story, outputs = stimuli.story(bench, 0, n_words, seconds), ("brain.nii.gz", "brain.npy")
    return Command(
        bench, checkout, f"{n_words:,} words", story, seconds, ("text",), n_words, options, outputs
    )


def warm_ups(bench: Bench) -> list[Command]:
    return [_story_command(bench, checkout, WARM_UP_WORDS) for checkout in bench.checkouts]


def measure_story(bench: Bench) -> Iterator[Figure]:
    """Time the whole exact command, once in each checkout."""
    commands = [_story_command(bench, checkout, STORY_WORDS) for checkout in bench.checkouts]
    seconds, *earlier = time_commands(commands, rounds=1)
    yield compare_with_earlier(f"{STORY_WORDS:,} words, exact, the whole command", seconds, earlier)
    check_against_earlier([command.folder / "brain.npy" for command in commands])


def measure_book(bench: Bench) -> Iterator[Figure]:
    """Time `fast=True` with the models loaded, up to the prediction in memory, and estimate the exact time.

    Samples of later words are spread evenly over the text. A sample costs the time of its first word's
    context followed by the sample, minus the time of that context alone. The estimate is the time of a
    context alone, plus the samples' cost scaled to all the later words.
    """
    n_later, length = BOOK_WORDS - FIRST_WORDS, _seconds_of(BOOK_WORDS)
    sample_length = _seconds_of(FIRST_WORDS)
    with load_model(bench, bench.this, {"text": bench.text}) as model:

        def predict(first: int, count: int, seconds: int, fast: bool = False) -> float:
            story = stimuli.story(bench, first, first + count, seconds)
            return model.predict(story, seconds, ("text",), fast=fast)

        def time_exact(first: int, count: int) -> float:
            run = partial(predict, first, count, sample_length)
            return bench.this.time_warm(f"{count:,} words from word {first:,}, exact", run)

        predict(0, WARM_UP_WORDS, length, fast=True)
        run_fast = partial(predict, 0, BOOK_WORDS, length, fast=True)
        seconds = statistics.median(bench.this.time_warm("fast", run_fast) for _ in range(bench.rounds))
        predict(0, FIRST_WORDS + SAMPLE_WORDS, sample_length)
        samples = [
            (time_exact(first, FIRST_WORDS), time_exact(first, FIRST_WORDS + SAMPLE_WORDS))
            for first in np.linspace(0, n_later - SAMPLE_WORDS, N_SAMPLES, dtype=int).tolist()
        ]
    alone, with_sample = map(statistics.median, zip(*samples, strict=True))
    per_word = (with_sample - alone) / SAMPLE_WORDS
    exact = alone + n_later * per_word
    yield Figure(
        f"{BOOK_WORDS:,} words with `fast=True`, with the models loaded",
        format_time(seconds),
        f"exact, estimated at {format_time(per_word)} a word: {format_time(exact)}",
        f"{exact / seconds:.3g} \N{MULTIPLICATION SIGN} as fast",
    )
