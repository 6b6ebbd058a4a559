"""How long work reports its progress."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import Event, Thread
from typing import Protocol

ProgressCallback = Callable[[int, int], object]  # the `progress=` argument of the Python API

NOTICE_SECONDS = 4.0  # between two notices of a long step


class Progress(Protocol):
    """A function that is told how far a stage has got.

    The stages are `speech`, `text`, `audio`, `video`, `predict`, `explain`, `fit` and `write`. A stage that
    may have to load a model first announces itself with a total of 0.
    """

    def __call__(self, stage: str, done: int, total: int, /) -> object: ...


def ignore_progress(stage: str, done: int, total: int) -> None:
    """Do nothing. This is the default `Progress`."""


def report_to(callback: ProgressCallback | None) -> Progress:
    """Return a `Progress` that passes the work done and its total on to a user's callback."""
    return lambda stage, done, total: callback(done, total) if callback and total else None


@contextmanager
def long_step(label: str) -> Iterator[ProgressCallback]:
    """Log every few seconds that a step is still running. The commands print these notices.

    This is for steps that no `Progress` reaches, and that are usually too short to mention. It yields a
    function that takes the work done and its total. Until that is called, the notices give the time.
    """
    finished, start, counts = Event(), time.monotonic(), ""

    def report(done: int, total: int) -> None:
        nonlocal counts
        counts = f"{done:,} of {total:,}" if done < total else ""

    def give_notices() -> None:
        while not finished.wait(NOTICE_SECONDS):
            logging.getLogger("tribe").info("%s: %s", label, counts or f"{time.monotonic() - start:.0f} s")

    (thread := Thread(target=give_notices, daemon=True)).start()
    try:
        yield report
    finally:
        finished.set()
        thread.join()
