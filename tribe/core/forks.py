"""Keep a forked process from hanging. A fork copies locks and thread pools, but not their threads.

`import tribe` runs this module, so it imports nothing that Python has not loaded already.
"""

import os
import sys
import time

_THREAD_EXIT_SECONDS = 0.1


class _ProcessState:
    def __init__(self) -> None:
        self.calls: list[object] = []  # one for each call that is under way, on any thread
        self.threads: set[int | None] = set()  # those that have made a call, by their identifiers
        self.has_used_gpu = False
        self.inherited_torch = False  # whether it was forked from a process that had imported torch
        self.broken_because: str | None = None


_state = _ProcessState()


def note_device(device: str) -> None:
    """Remember that this process uses a device, since a GPU cannot be used again after a fork."""
    _state.has_used_gpu |= device != "cpu"


class ModelAtWork:
    """A context during which a fork is unsafe. Entering raises if this process comes from such a fork."""

    def __enter__(self) -> None:
        import threading

        if _state.broken_because:
            from tribe.core.errors import TribeError

            raise TribeError(
                f"this process was forked {_state.broken_because}, so tribe cannot run in it; "
                'start processes with multiprocessing.get_context("spawn")'
            )
        if _state.inherited_torch:  # torch would wait forever for its parent's threads
            sys.modules["torch"].set_num_threads(1)
        _state.calls.append(self)
        _state.threads.add(threading.get_ident())

    def __exit__(self, *error: object) -> None:
        _state.calls.remove(self)


def _before_fork() -> None:
    """Give a thread that has ended time to free its memory in torch's maths library, which takes a lock."""
    if _state.threads:
        import threading

        running = {thread.ident for thread in threading.enumerate()}
        if not _state.threads <= running:
            _state.threads &= running
            time.sleep(_THREAD_EXIT_SECONDS)


def _after_fork() -> None:
    _state.inherited_torch = "torch" in sys.modules
    if "av" in sys.modules:
        import gc

        # Decoding leaves FFmpeg's filters in cycles. Freeing one here would wait forever for its threads.
        gc.freeze()
    if _state.calls:
        _state.broken_because = "while a model was at work"
    elif _state.has_used_gpu:
        _state.broken_because = "after a model was loaded on a GPU"


if hasattr(os, "register_at_fork"):  # Windows cannot fork
    os.register_at_fork(before=_before_fork, after_in_child=_after_fork)
