"""Run the network over many windows, in batches that fit the device's memory."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, TypeVar

import torch
from torch import Tensor

from tribe.core.arrays import Array
from tribe.core.errors import TribeError, warn
from tribe.core.progress import Progress
from tribe.engine.graphs import Graphs, batch_size_for
from tribe.engine.isolation import isolated
from tribe.engine.memory import is_out_of_memory, release_memory
from tribe.engine.network.joining import JoinedWindows
from tribe.engine.network.plain import Head, HeadChoice, PlainNetwork
from tribe.engine.network.weights import Weights
from tribe.engine.network.windows import Windows, stack_windows
from tribe.engine.runtime import TORCH_DTYPES, Runtime
from tribe_weights import Checkpoint

if TYPE_CHECKING:
    from tribe.engine.network.fused import FusedNetwork

MAX_BATCH = {"cuda": 64, "mps": 8, "cpu": 4}  # in windows; larger batches are no faster per window

Item = TypeVar("Item")
Result = TypeVar("Result")
Forward = Callable[[Tensor, Tensor], Tensor]


class Runner:
    """One checkpoint's network in one precision. It is built on first use, and is not thread-safe."""

    def __init__(self, checkpoint: Checkpoint, runtime: Runtime) -> None:
        self._weights = Weights(checkpoint, runtime.device, TORCH_DTYPES[runtime.precision])
        self._runtime, self._max_batch = runtime, MAX_BATCH[runtime.device.type]
        self._network: PlainNetwork | FusedNetwork | None = None
        self._graphs: dict[bool, Graphs] = {}  # with and without the head
        self._head: HeadChoice | None = None

    def run(
        self, stimuli: Sequence[Windows], head: HeadChoice | None, progress: Progress
    ) -> list[Array | None]:
        """Return each stimulus's (time points, vertices), or None for one whose values are not finite.

        The stimuli share batches. If `head` is None, the head's input is returned.
        """
        config = self._weights.checkpoint.config
        width = config.hidden if head is None else config.outputs
        results = [JoinedWindows(windows, width) for windows in stimuli]
        queue = [
            (stimulus, window) for stimulus, windows in enumerate(stimuli) for window in range(len(windows))
        ]
        done, failed = 0, set[int]()
        with isolated(self._runtime.device):
            while done < len(queue) and len(failed) < len(stimuli):
                batch = queue[done : done + self._max_batch]
                if (not_finite := self._run_batch(batch, stimuli, head, results)) is None:
                    self._halve_batch(len(batch))
                    continue
                failed |= not_finite
                done += len(batch)
                progress("predict", done, len(queue))
        return [None if stimulus in failed else result.values for stimulus, result in enumerate(results)]

    def in_batches(
        self, items: Sequence[Item], run: Callable[[Sequence[Item], Forward, torch.device], Result]
    ) -> Iterator[Result]:
        """Yield `run(batch, encode, device)` for batches that fit the memory. Each item stands for a window.

        `encode` is the network without its head. It replays no graph, because `run` builds its input on the
        device and most batches are full, so launching the kernels takes less time than running them.
        """
        done = 0
        while done < len(items):
            batch = items[done : done + self._max_batch]
            try:
                result = run(batch, self._forward_function(None), self._runtime.device)
            except RuntimeError as error:
                if not is_out_of_memory(error):
                    raise
            else:
                done += len(batch)
                yield result
                continue
            self._halve_batch(len(batch))  # not in the handler, whose traceback holds the batch's tensors

    def warm_up(self, n_windows: int, head: HeadChoice) -> None:
        """Build the network and compile the kernels for a first batch, unless it has run before."""
        if self._network is None:
            config, size = self._weights.checkpoint.config, batch_size_for(min(n_windows, self._max_batch))
            features = torch.zeros(size, config.input_channels, config.window_steps)
            present = torch.ones(size, len(config.features), dtype=torch.bool)
            # A graph is left for `run` to capture, because two threads must not capture at once.
            self._forward_function(head)(features, present)

    def _run_batch(
        self,
        batch: list[tuple[int, int]],
        stimuli: Sequence[Windows],
        head: HeadChoice | None,
        results: list[JoinedWindows],
    ) -> set[int] | None:
        """Add a batch to the results. Each of its pairs is the index of a stimulus, and that of a window.

        Return the stimuli whose values are not finite, or None if memory runs out.
        """
        inputs = [(stimuli[stimulus], window) for stimulus, window in batch]
        windows_of = defaultdict[int, list[int]](list)  # a stimulus's windows follow each other in the batch
        for stimulus, window in batch:
            windows_of[stimulus].append(window)
        try:
            outputs = self._fastest_function(head)(*stack_windows(inputs, self._runtime.device))
            parts = outputs.split([len(windows) for windows in windows_of.values()])
            totals = [
                results[stimulus].join(windows[0], part)
                for (stimulus, windows), part in zip(windows_of.items(), parts, strict=True)
            ]
            # A sum shows any NaN or infinity, and needs no memory.
            finite = torch.stack([total.sum() for total in totals]).isfinite().tolist()
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
            return None
        for (stimulus, windows), total in zip(windows_of.items(), totals, strict=True):
            results[stimulus].store(windows[0], total)
        return {stimulus for stimulus, is_finite in zip(windows_of, finite, strict=True) if not is_finite}

    def _halve_batch(self, failed_size: int) -> None:
        """Halve the batch size permanently after running out of memory."""
        device, self._graphs = self._runtime.device, {}
        if failed_size == 1:
            raise TribeError(f"{device} is out of memory; free some, or use the cpu device")
        self._max_batch = 1 << (failed_size - 1).bit_length() - 1
        release_memory(device)  # otherwise small tensors would occupy the failed batch's large blocks
        warn(f"{device} is short of memory; continuing with batches of {self._max_batch}")

    def _forward_function(self, head: HeadChoice | None) -> Forward:
        """Return the function that takes a batch from anywhere, and runs it on the model's device."""
        network = self._network = self._network or self._build_network()
        device, has_head = self._runtime.device, head is not None
        if head is not None and head != self._head:
            self._head = None  # stays None if the change is interrupted
            if isinstance(network, PlainNetwork):
                network.head = Head(self._weights, head)
            else:
                network.use_subject(head)
            self._head = head

        def forward(features: Tensor, present: Tensor) -> Tensor:
            encoded = network.encode(features.to(device), present.to(device))
            return network.head(encoded) if has_head else encoded

        return forward

    def _fastest_function(self, head: HeadChoice | None) -> Forward:
        """Return the forward function, replayed from CUDA graphs where that is possible."""
        forward, has_head = self._forward_function(head), head is not None
        device = self._runtime.device
        if isinstance(self._network, PlainNetwork) or device.type != "cuda":
            return forward
        if has_head not in self._graphs:
            self._graphs[has_head] = Graphs(forward, device)
        return self._graphs[has_head]

    def _build_network(self) -> PlainNetwork | FusedNetwork:
        weights = self._weights
        if self._runtime.backend == "torch":
            self._head = weights.checkpoint.config.average_subject_index or 0
            return PlainNetwork(weights, self._head)
        from tribe.engine.network.fused import FusedNetwork

        return FusedNetwork(weights.checkpoint, weights.device, weights.dtype, self._runtime.architecture)
