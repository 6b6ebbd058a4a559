"""One network on its device, run over all the windows of an input in batches that fit."""

from __future__ import annotations

from collections.abc import Callable
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from tribe.arrays import Array
from tribe.errors import TribeError, warn
from tribe.network.graphs import Graphs
from tribe.network.plain import PlainNetwork
from tribe.network.runtime import DTYPES, Runtime, isolated
from tribe.network.windows import Windows
from tribe.prediction import Progress
from tribe_weights import Checkpoint

MAX_BATCH = {"cuda": 64, "mps": 8, "cpu": 2}  # larger batches are no faster per window


class Network(Protocol):
    def use_subject(self, row: int) -> None: ...

    def __call__(self, features: Tensor, present: Tensor) -> Tensor: ...


class Runner:
    """Builds its network on first use. Not for several threads at once."""

    def __init__(self, checkpoint: Checkpoint, runtime: Runtime) -> None:
        self._checkpoint, self._runtime = checkpoint, runtime
        self._network: Network | None = None
        self._graphs: Graphs | None = None
        self._subject_row: int | None = None

    def run(self, windows: Windows, subject_row: int, progress: Progress | None = None) -> Array | None:
        """All rows as (rows, V), or None as soon as one is not finite."""
        config, device = self._checkpoint.config, self._runtime.device
        rows = np.empty((windows.n_rows, config.outputs), np.float32)
        done, max_batch = 0, MAX_BATCH[device.type]
        with isolated(device):
            while done < len(windows):
                count = min(max_batch, len(windows) - done)
                kept = rows[done * config.window_rows : (done + count) * config.window_rows]
                try:
                    forward = self._forward(subject_row)
                    out = forward(*map(torch.from_numpy, windows.batch(done, count))).flatten(0, 1)[
                        : len(kept)
                    ]
                    if not out.isfinite().all():
                        return None
                    torch.from_numpy(kept).copy_(out)
                except torch.OutOfMemoryError as error:
                    if count == 1:
                        raise TribeError(
                            f"{device} is out of memory; free some, or use the cpu device"
                        ) from error
                    max_batch = 1 << (count - 1).bit_length() - 1
                    self._graphs = None
                    warn(f"{device} is short of memory; going on with batches of {max_batch}")
                    continue
                done += count
                if progress:
                    progress(done, len(windows))
        return rows

    def _forward(self, subject_row: int) -> Callable[[Tensor, Tensor], Tensor]:
        """What turns a batch on the host into rows on the device."""
        runtime = self._runtime
        network = self._network = self._network or self._build()
        if subject_row != self._subject_row:
            self._subject_row = None  # an interrupted change leaves neither head
            network.use_subject(subject_row)
            self._subject_row = subject_row
        if runtime.backend == "triton" and runtime.device.type == "cuda":
            self._graphs = self._graphs or Graphs(network, runtime.device)
            return self._graphs
        return lambda features, present: network(features.to(runtime.device), present.to(runtime.device))

    def _build(self) -> Network:
        runtime, dtype = self._runtime, DTYPES[self._runtime.precision]
        if runtime.backend == "torch":
            return PlainNetwork(self._checkpoint, runtime.device, dtype)
        from tribe.network.fused import FusedNetwork

        return FusedNetwork(self._checkpoint, runtime.device, dtype, runtime.architecture)
