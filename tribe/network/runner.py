"""One network on its device, run over the windows of its inputs in batches that fit."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from tribe.arrays import Array
from tribe.errors import TribeError, warn
from tribe.network.graphs import Graphs
from tribe.network.plain import PlainNetwork
from tribe.network.runtime import DTYPES, Runtime, isolated
from tribe.network.windows import Windows, stacked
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
        self._max_batch = MAX_BATCH[runtime.device.type]

    def run(
        self, inputs: Sequence[Windows], subject_row: int, progress: Progress | None = None
    ) -> list[Array | None]:
        """Each input's rows as (rows, V), or None if one is not finite. The inputs share batches."""
        config, device = self._checkpoint.config, self._runtime.device
        rows = [np.empty((windows.n_rows, config.outputs), np.float32) for windows in inputs]
        places = [(owner, index) for owner, windows in enumerate(inputs) for index in range(len(windows))]
        done, failed = 0, set[int]()
        with isolated(device):
            while done < len(places) and len(failed) < len(inputs):
                batch = places[done : done + self._max_batch]
                try:
                    features, present = stacked([(inputs[owner], index) for owner, index in batch])
                    out = self._forward(subject_row)(torch.from_numpy(features), torch.from_numpy(present))
                    is_finite = out.isfinite().all(dim=2).cpu()
                except torch.OutOfMemoryError as error:
                    self._shrink(len(batch), error)
                    continue
                for (owner, index), window, finite in zip(batch, out, is_finite, strict=True):
                    kept = rows[owner][index * config.window_rows : (index + 1) * config.window_rows]
                    torch.from_numpy(kept).copy_(window[: len(kept)])
                    if not finite[: len(kept)].all():
                        failed.add(owner)
                done += len(batch)
                if progress:
                    progress(done, len(places))
        return [None if owner in failed else own for owner, own in enumerate(rows)]

    def _shrink(self, too_many: int, error: Exception) -> None:
        """For good, or each batch of a folder would run out again."""
        device = self._runtime.device
        if too_many == 1:
            raise TribeError(f"{device} is out of memory; free some, or use the cpu device") from error
        self._max_batch, self._graphs = 1 << (too_many - 1).bit_length() - 1, None
        warn(f"{device} is short of memory; going on with batches of {self._max_batch}")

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
