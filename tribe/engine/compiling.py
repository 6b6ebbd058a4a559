"""Get Triton's compiler ready, and tell the user when it runs. A first run would otherwise seem to hang."""

import functools
import logging
import threading

from tribe.core.background import stop_if_cancelled


@functools.cache
def prepare_compiler() -> None:
    """Let Triton hash its own files on another thread. That takes half a second before any kernel can run."""
    from triton.runtime import cache

    threading.Thread(target=getattr(cache, "triton_key", None)).start()


def announce_compiling() -> None:
    """Log a message when a kernel is first compiled, unless the caller has set another listener."""
    from triton import knobs

    knobs.compilation.listener = knobs.compilation.listener or _on_compile


def _on_compile(*, src: object, cache_hit: bool, **rest: object) -> None:
    if not cache_hit and getattr(getattr(src, "fn", None), "__module__", "").startswith("tribe_kernels"):
        _log_once()
    stop_if_cancelled()  # so that Ctrl-C waits for one kernel at most


@functools.cache
def _log_once() -> None:
    logging.getLogger("tribe").info(
        "Compiling GPU kernels. That takes some seconds, and later runs reuse them."
    )
