"""Keep backbones on the device, and recover when one overflows or runs out of memory."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from tribe.core.arrays import Array
from tribe.core.errors import TribeError, warn, weights_errors
from tribe.engine.extractors.preloading import Need, Preloader
from tribe.engine.isolation import isolated
from tribe.engine.memory import is_out_of_memory, release_memory
from tribe.engine.runtime import Runtime
from tribe_weights.backbones import Backbone

# The attention backends except cuDNN. It spends about 80 ms planning for each new sequence length, and a
# decoder meets a new length with every token.
ATTENTION_WITHOUT_CUDNN = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
QUEUED = {"cuda": 3}  # the clips or blocks of words that a device is given beyond the one that is awaited

Encoder = TypeVar("Encoder")
Result = TypeVar("Result")


class NotFiniteError(Exception):
    """An encoder's result holds NaN or infinity. `BackbonePool.run` catches this."""


def to_finite_array(values: Tensor) -> Array:
    """Return a tensor as an fp32 array, or raise NotFiniteError."""
    on_host = values.float().cpu()
    if not on_host.isfinite().all():
        raise NotFiniteError
    return on_host.numpy()


def copy_to_device(values: Tensor, device: torch.device) -> Tensor:
    """Copy a tensor to a device. Unlike a plain copy, this does not wait for a GPU's queued work."""
    if device.type == "cuda" and values.is_cpu:
        return values.pin_memory().to(device, non_blocking=True)
    return values.to(device)


class AsyncCopy:
    """A result that is being copied to the CPU. The GPU can be given more work in the meantime."""

    def __init__(self, values: Tensor, redo: Callable[[], Array]) -> None:
        """`redo` computes the result again, if it turns out to hold NaN or infinity."""
        self._values: Tensor | Array = values.float().to("cpu", non_blocking=values.is_cuda)
        self._copied = torch.cuda.current_stream(values.device).record_event() if values.is_cuda else None
        self._redo: Callable[[], Array] | None = redo

    def wait(self) -> Array:
        """Wait for the copy, and return it."""
        if self._redo and isinstance(self._values, Tensor):
            if self._copied:
                self._copied.synchronize()
            values = self._values.numpy().copy()  # copying frees the pinned memory, which is scarce
            self._values, self._redo = values if np.isfinite(values).all() else self._redo(), None
        return np.asarray(self._values)


def wait_in_turn(copies: Iterable[AsyncCopy], device: torch.device) -> Iterator[Array]:
    """Yield each result. To keep a GPU busy, start the next few before waiting for one."""
    waiting: deque[AsyncCopy] = deque()
    for copy in copies:
        waiting.append(copy)
        if len(waiting) > QUEUED.get(device.type, 0):
            yield waiting.popleft().wait()
    yield from (copy.wait() for copy in waiting)


class BackbonePool:
    """The encoders that are on the device. Each is loaded when it is first used, or by `preloading`."""

    def __init__(self, runtime: Runtime) -> None:
        self.runtime = runtime
        self._loaded: dict[Backbone, Any] = {}
        self._overflowed: set[Backbone] = set()
        self._preloader: Preloader | None = None

    @contextmanager
    def preloading(self, needs: Sequence[Need], meanwhile: Callable[[], object]) -> Iterator[bool]:
        """Load these backbones in the background if they fit, and give whether that has begun.

        No thread outlasts the context.
        """
        missing = [need for need in needs if need.backbone not in {*self._loaded, *self._overflowed}]
        if not all(need.is_thread_safe for need in needs):  # even a loaded one may have to be loaded again
            missing = []
        # This setting is the whole process's, so it must hold for as long as the other threads run.
        with sdpa_kernel(ATTENTION_WITHOUT_CUDNN):
            preloader = self._preloader = Preloader(missing, self.runtime, meanwhile)
            try:
                yield preloader.has_work
                self._loaded |= preloader.finish()
            finally:
                self._preloader = None
                preloader.cancel()

    def check_preloading(self) -> None:
        """Raise if a backbone has failed to load in the background."""
        if self._preloader:
            self._preloader.check()

    def run(
        self,
        backbone: Backbone,
        load: Callable[[Backbone, Runtime], Encoder],
        work: Callable[[Encoder], Result],
    ) -> Result:
        """Return `work(encoder)`, calling `load` first if the backbone's encoder is not on the device.

        After an overflow, try again in fp32 and keep that backbone in fp32. After running out of memory, free
        some and try again.
        """
        has_reloaded = False
        while True:
            runtime = (
                replace(self.runtime, precision="fp32") if backbone in self._overflowed else self.runtime
            )
            try:
                with isolated(runtime.device), sdpa_kernel(ATTENTION_WITHOUT_CUDNN), weights_errors():
                    if backbone not in self._loaded:
                        self._loaded[backbone] = self._take_preloaded(backbone) or load(backbone, runtime)
                    return work(self._loaded[backbone])
            except NotFiniteError:
                if runtime.precision == "fp32":
                    raise TribeError(
                        f"{backbone.name} gives NaN or infinity even in fp32; get a new copy of it"
                    ) from None
                warn(f"{backbone.name} overflowed in {runtime.precision}, so it runs again in fp32")
                self._overflowed.add(backbone)
                del self._loaded[backbone]
            except RuntimeError as error:
                if not is_out_of_memory(error):
                    raise
                if not self._free_memory(backbone):
                    if has_reloaded:
                        raise TribeError(
                            f"{runtime.device} has too little memory for {backbone.name} in "
                            f"{runtime.precision}; free some, or use the cpu device"
                        ) from error
                    # Its weights may be scattered among the gaps that other backbones left.
                    self._loaded, has_reloaded = {}, True
            release_memory(runtime.device)

    def start(
        self,
        backbone: Backbone,
        load: Callable[[Backbone, Runtime], Encoder],
        work: Callable[[Encoder], Tensor],
    ) -> AsyncCopy:
        """Do what `run` does, but without waiting for a GPU to finish."""

        def redo() -> Array:
            return self.run(backbone, load, lambda encoder: to_finite_array(work(encoder)))

        return self.run(backbone, load, lambda encoder: AsyncCopy(work(encoder), redo))

    def _take_preloaded(self, backbone: Backbone) -> Any:
        return self._preloader.take(backbone) if self._preloader else None

    def _free_memory(self, backbone: Backbone) -> bool:
        """Drop the other backbones, or else shrink this one's batches. Return whether either happened."""
        if self._preloader and self._preloader.cancel():
            return True
        if self._loaded.keys() - {backbone}:
            self._loaded = {key: encoder for key, encoder in self._loaded.items() if key == backbone}
            return True
        shrink = getattr(self._loaded.get(backbone), "shrink", None)
        return bool(shrink and shrink())
