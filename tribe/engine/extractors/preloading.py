"""Load backbones and compile their kernels on other threads, while a GPU works on an earlier stage.

The backbones are read one after the other, in the order of the stages, so that the first can start soonest.
Each is then tried on a small input, which compiles its kernels and loads the CUDA libraries that it needs.
"""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, NamedTuple

import torch

from tribe.core.background import Background
from tribe.core.errors import weights_errors
from tribe.engine.isolation import isolated
from tribe.engine.memory import is_out_of_memory, spare_bytes
from tribe.engine.runtime import TORCH_DTYPES, Runtime
from tribe_weights.backbones import Backbone

_WORKING_BYTES = 4e9  # of GPU memory stay free, for the stage that is running and for the brain encoder


class Need(NamedTuple):
    """A backbone that a stage will need, and how to make its encoder."""

    backbone: Backbone
    load: Callable[[Backbone, Runtime], Any]
    warm_up: Callable[[Any], object] = lambda encoder: None
    is_thread_safe: bool = True  # False if `load` changes settings that other threads depend on


class Preloader:
    """The loads for one stimulus. Unless all its backbones fit the GPU together, each stage loads its own."""

    def __init__(self, needs: Sequence[Need], runtime: Runtime, meanwhile: Callable[[], object]) -> None:
        """`meanwhile` is other preparation on the device. It starts once the first backbone has been read."""
        self._runtime, self._readers = runtime, Background(1)
        self._others = Background(len(needs) + 2)  # for each warm-up, for cuBLAS and for `meanwhile`
        self._encoders: dict[Backbone, Future[Any]] = {}
        n_bytes = _WORKING_BYTES + sum(_bytes_of(need.backbone, runtime) for need in needs)
        if not needs or n_bytes > spare_bytes(runtime.device):
            return
        reads = [self._readers.start(partial(self._read, need)) for need in needs]
        for need, read in zip(needs, reads, strict=True):
            self._encoders[need.backbone] = self._others.start(partial(self._warm_up, need, read))
        self._others.start(partial(self._prepare, partial(_load_cublas, runtime)))
        self._others.start(partial(self._prepare, meanwhile, reads[0]))

    @property
    def has_work(self) -> bool:
        return bool(self._encoders)

    def take(self, backbone: Backbone) -> Any:
        """Wait for a backbone's encoder and hand it over. Return None if it is not being loaded here."""
        return self._encoders.pop(backbone).result() if backbone in self._encoders else None

    def check(self) -> None:
        """Raise if a backbone has failed to load. Lack of memory is left for its stage to deal with."""
        for encoder in self._encoders.values():
            error = encoder.exception() if encoder.done() else None
            if error and not (isinstance(error, RuntimeError) and is_out_of_memory(error)):
                raise error

    def finish(self) -> dict[Backbone, Any]:
        """Wait for all work, and return the encoders that no stage took, as when there was no speech."""
        self._readers.wait()
        self._others.wait()
        return {backbone: each.result() for backbone, each in self._encoders.items() if not each.exception()}

    def cancel(self) -> bool:
        """Stop all work, and drop the encoders that have not been taken. Return whether there were any."""
        self._readers.cancel()
        self._others.cancel()
        self.finish()
        had_encoders, self._encoders = bool(self._encoders), {}
        return had_encoders

    def _read(self, need: Need) -> Any:
        with _on_own_stream(self._runtime.device), weights_errors():
            return need.load(need.backbone, self._runtime)

    def _warm_up(self, need: Need, read: Future[Any]) -> Any:
        encoder = read.result()
        self._prepare(partial(need.warm_up, encoder))
        return encoder

    def _prepare(self, work: Callable[[], object], after: Future[Any] | None = None) -> None:
        """Do work that only saves time. If it fails, the real work will meet the same error and report it."""
        with suppress(Exception), _on_own_stream(self._runtime.device):
            if after:
                after.result()
            work()


def _load_cublas(runtime: Runtime) -> None:
    """Compute a small product, because the first one of a process takes half a second."""
    x = torch.zeros(256, 256, dtype=TORCH_DTYPES[runtime.precision], device=runtime.device)
    torch.nn.functional.linear(x, x, x[0])


def _bytes_of(backbone: Backbone, runtime: Runtime) -> float:
    """Estimate a backbone's memory on the device, from the size of its files and the type that they store."""
    is_fp32 = "float32" in (backbone.config.get("dtype"), backbone.config.get("torch_dtype"))
    n_weights = sum(path.stat().st_size for path in backbone.weights_files) / (4 if is_fp32 else 2)
    return n_weights * TORCH_DTYPES[runtime.precision].itemsize


@contextmanager
def _on_own_stream(device: torch.device) -> Iterator[None]:
    """Give the GPU work in a queue of its own, so that it does not wait behind the running stage's."""
    stream = torch.cuda.Stream(device, priority=-1) if device.type == "cuda" else None
    with isolated(device), torch.cuda.stream(stream):
        try:
            yield
        finally:
            if stream:
                stream.synchronize()
