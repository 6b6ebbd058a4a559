"""Replay a network as a CUDA graph, because launching its kernels takes longer than running them."""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Captured:
    """A graph, with the tensors that it reads and writes."""

    graph: torch.cuda.CUDAGraph
    inputs: list[Tensor]
    out: Tensor


def batch_size_for(count: int) -> int:
    """Return the batch size of the graph that runs this many inputs."""
    return 1 << (count - 1).bit_length()


@contextmanager
def _pause_garbage_collection() -> Iterator[None]:
    """Pause the garbage collector. Freeing another model's graphs during a capture would invalidate it."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class Graphs:
    """A network's graphs, one for each batch size after rounding up to a power of two.

    The graphs share memory, so a result is valid only until the next call.
    """

    def __init__(self, network: Callable[..., Tensor], device: torch.device) -> None:
        self._network, self._device = network, device
        self._stream = torch.cuda.Stream(device)
        self._pool = torch.cuda.graph_pool_handle()
        self.captured: dict[int, Captured] = {}

    def __call__(self, *inputs: Tensor) -> Tensor:
        """Run the network. The inputs must have the same batch size, and may be on any device."""
        count = len(inputs[0])
        size = batch_size_for(count)
        if size not in self.captured:
            self.captured[size] = self._capture(
                [x.new_zeros(size, *x.shape[1:], device=self._device) for x in inputs]
            )
        captured = self.captured[size]
        for buffer, x in zip(captured.inputs, inputs, strict=True):
            buffer[:count].copy_(x)
        captured.graph.replay()
        return captured.out[:count]

    def _capture(self, inputs: list[Tensor]) -> Captured:
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            self._network(*inputs)  # compiles and loads the kernels, which is not allowed during a capture
        graph = torch.cuda.CUDAGraph()
        with (
            _pause_garbage_collection(),
            torch.cuda.graph(graph, self._pool, self._stream, capture_error_mode="thread_local"),
        ):
            out = self._network(*inputs)
        return Captured(graph, inputs, out)
