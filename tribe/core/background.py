"""Do work in advance on other threads, and stop it promptly when it is no longer wanted."""

from collections.abc import Callable
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextvars import ContextVar, copy_context
from threading import Event
from typing import TypeVar

Result = TypeVar("Result")

_cancelled: ContextVar[Event | None] = ContextVar("cancelled", default=None)


def stop_if_cancelled() -> None:
    """Raise CancelledError if this is background work that has been cancelled. Long steps call this often."""
    if (event := _cancelled.get()) and event.is_set():
        raise CancelledError


class Background:
    """Threads that run functions in the order given. With one thread, each waits for the one before."""

    def __init__(self, n_threads: int) -> None:
        self._threads, self._cancelled = ThreadPoolExecutor(n_threads), Event()

    def start(self, function: Callable[[], Result]) -> Future[Result]:
        def run() -> Result:
            _cancelled.set(self._cancelled)
            stop_if_cancelled()
            return function()

        return self._threads.submit(copy_context().run, run)

    def cancel(self) -> None:
        """Make the running functions stop at their next `stop_if_cancelled`, and skip the others."""
        self._cancelled.set()

    def wait(self) -> None:
        """Wait until every function has ended. None can be started afterwards."""
        self._threads.shutdown()
