"""Predict many stimuli. Reading runs ahead on threads, and windows of several stimuli share batches."""

from __future__ import annotations

import time
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from tribe.core.arrays import Array
from tribe.core.errors import TribeError, as_tribe_error, collect_warnings
from tribe.core.options import PredictOptions
from tribe.core.progress import Progress, ignore_progress
from tribe.core.threads import core_count, map_in_threads
from tribe.inputs import suffixes
from tribe.inputs.discovery import InputFiles
from tribe.inputs.opening import ListedStimulus, OpenStimulus

if TYPE_CHECKING:
    from tribe.engine.predictor import LengthCheck, Predictor

SHARED_WINDOWS = 16  # in one batch; more would gain little, and each takes 17 MB with its result
LONGEST_WAIT = 2.0  # seconds for which a stimulus waits for others to share its batch
_READ_AHEAD = 16  # stimuli


@dataclass
class WorkItem:
    """One stimulus on its way through the steps. After a step fails, the later steps skip it."""

    stimulus: ListedStimulus
    progress: Progress = ignore_progress
    check: LengthCheck = None
    quiet: bool = False  # if True, warnings are only collected and not shown
    value: Any = None  # the result of the latest step
    error: TribeError | None = None
    warnings: list[str] = field(default_factory=list)
    duration: float | None = None  # in seconds, once it is known

    @property
    def path(self) -> Path | None:
        return self.stimulus.path if isinstance(self.stimulus, InputFiles) else None

    def advance(self, step: Callable[[Any], Any]) -> None:
        """Replace `value` by `step(value)`. If the step raises, keep its error instead."""
        if self.error is None:
            try:
                with collect_warnings(self.warnings, quietly=self.quiet):
                    self.value = step(self.value)
            except Warning:  # the caller has asked for warnings to be raised
                raise
            except Exception as error:
                self.value, self.error = None, as_tribe_error(error, self.path)


Item = TypeVar("Item", bound=WorkItem)


def read_ahead(items: Iterable[Item], read: Callable[[Item], OpenStimulus]) -> Generator[Item, None, None]:
    """Open the stimuli on several threads, and yield them in order."""

    def read_one(item: Item) -> Item:
        item.advance(lambda _: read(item))
        return item

    return map_in_threads(read_one, items, min(max(core_count() // 2, 1), 8), _READ_AHEAD, _bytes_read)


def predict_items(
    predictor: Predictor, items: Generator[Item, None, None], options: PredictOptions
) -> Generator[Item, None, None]:
    """Turn opened stimuli into predictions, in order."""
    with closing(items):
        for group in _prepare_in_groups(predictor, items, options):
            ready = [item for item in group if not item.error]
            if ready:
                ready[0].progress("predict", 0, len(ready))
            for item, values in zip(ready, _run_together(predictor, ready, options), strict=True):
                item.advance(
                    partial(
                        predictor.predict_windows, options=options, progress=ignore_progress, values=values
                    )
                )
            del ready
            while group:  # popping frees each prediction once the caller is done with it
                yield group.pop(0)


def _bytes_read(item: WorkItem) -> int:
    """Return the memory that opening a stimulus takes. Feature files are read whole, and media are not."""
    with suppress(OSError):
        if isinstance(files := item.stimulus, InputFiles) and files.suffix not in suffixes.MEDIA:
            return sum(path.stat().st_size for path in files.files)
    return 0


def _prepare_in_groups(
    predictor: Predictor, items: Iterable[Item], options: PredictOptions
) -> Iterator[list[Item]]:
    """Cut each stimulus into windows, and yield a group once it fills a batch or has waited long enough."""
    group: list[Item] = []
    n_windows, since = 0, time.monotonic()
    for item in items:
        item.advance(partial(predictor.to_windows, options=options, progress=item.progress, check=item.check))
        item.duration = None if item.error else item.value.duration
        group.append(item)
        n_windows += 1 if item.error else len(item.value)
        if n_windows >= SHARED_WINDOWS or time.monotonic() - since >= LONGEST_WAIT:
            yield group
            group, n_windows, since = [], 0, time.monotonic()
    if group:
        yield group


def _run_together(predictor: Predictor, items: list[Item], options: PredictOptions) -> list[Array | None]:
    """Run the stimuli in shared batches. None marks one that must run alone, so that only it can fail."""
    if len(items) > 1:
        with suppress(TribeError, MemoryError, RuntimeError):
            head, precision = predictor.head_for(options.subject), predictor.runtime.precision
            return predictor.run_network([item.value for item in items], head, precision, ignore_progress)
    return [None] * len(items)
