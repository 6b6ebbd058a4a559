"""Measure how small changes to the features move a weighted sum of the prediction.

Only the windows that hold a change are run again. The sum is linear in the embedding, so the head is reduced
to a single vector.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from tribe.core.arrays import Array
from tribe.core.progress import Progress
from tribe.engine.network.plain import Head, HeadChoice, Linear
from tribe.engine.network.runner import Forward, Runner
from tribe.engine.network.tiling import window_weights
from tribe.engine.network.weights import Weights
from tribe.engine.network.windows import Windows, stack_windows
from tribe_weights import Checkpoint


class Change(NamedTuple):
    """One vector, which replaces some consecutive steps of one modality or is subtracted from them."""

    modality: str
    steps: range  # empty if the change would leave the features as they are
    vector: Array  # (channels,)
    subtracts: bool = False


class Target(NamedTuple):
    """The sum `rows @ prediction @ vertices`."""

    rows: Array  # a weight for each time point
    vertices: Array  # a weight for each vertex or voxel


class ChangedWindow(NamedTuple):
    """One window, and the changes that it holds."""

    stimulus: Windows
    position: int  # among the stimulus's windows
    rows: Array  # the weight in the target of each of the window's time points
    changes: dict[int, Change]  # by their index among all changes


Work = tuple[Runner, Tensor, ChangedWindow]  # a window, with the network and the reduced head that run it


def reduce_head(checkpoint: Checkpoint, choice: HeadChoice, vertices: Array) -> Tensor:
    """Return the vector that maps an embedding to this weighted sum of vertices, apart from a constant."""
    head = Head(Weights(checkpoint, torch.device("cpu"), torch.float32), choice)
    vector = torch.from_numpy(vertices) @ head.predictor.weight
    return vector @ head.low_rank.weight if isinstance(head.low_rank, Linear) else vector


def find_changed_windows(stimulus: Windows, changes: Sequence[Change], rows: Array) -> list[ChangedWindow]:
    """Return the windows that hold a change, and also one of the time points that `rows` gives a weight."""
    config, firsts = stimulus.config, [stimulus.first_step(index) for index in range(len(stimulus))]
    held: dict[int, dict[int, Change]] = defaultdict(dict)
    for index, change in enumerate(changes):
        if change.steps:
            earliest = bisect_right(firsts, change.steps[0] - config.window_steps)
            for position in range(earliest, bisect_right(firsts, change.steps[-1])):
                held[position][index] = change
    padded, found = np.pad(rows, (0, config.window_rows)), []
    for position, share in enumerate(window_weights(stimulus.starts, config.window_rows)):
        weights = share * padded[stimulus.starts[position] :][: len(share)]
        if held[position] and weights.any():
            found.append(ChangedWindow(stimulus, position, weights, held[position]))
    return found


def run_changed_windows(work: Sequence[Work], n_changes: int, progress: Progress) -> NDArray[np.float64]:
    """Return each change's effect, summed over windows."""
    effects, done, total = np.zeros(n_changes), 0, sum(len(window.changes) for _, _, window in work)
    progress("explain", done, total)
    for runner, head, window in work:
        for by_index in _WindowRun(window, head).effects(runner):
            effects[list(by_index)] += list(by_index.values())
            done += len(by_index)
            progress("explain", done, total)
    return effects


class _WindowRun:
    """The runs of one window. Its features are copied to the device once, and are changed there."""

    def __init__(self, window: ChangedWindow, head: Tensor) -> None:
        self._window, inputs = window, window.stimulus.config.inputs
        self._features, self._present = stack_windows(
            [(window.stimulus, window.position)], torch.device("cpu")
        )
        self._weights = torch.outer(torch.from_numpy(window.rows), head)  # (time points, hidden)
        ends = accumulate(size.channels for size in inputs.values())
        self._channels = {
            name: slice(end - inputs[name].channels, end) for name, end in zip(inputs, ends, strict=True)
        }
        self._unchanged = torch.empty(0)  # the embedding, once the first batch has run

    def effects(self, runner: Runner) -> Iterator[dict[int, float]]:
        """Yield the effects by their changes' indices, a batch at a time."""
        return runner.in_batches([None, *self._window.changes], self._run)  # None is the unchanged window

    def _run(self, batch: Sequence[int | None], encode: Forward, device: torch.device) -> dict[int, float]:
        self._features, self._weights = self._features.to(device), self._weights.to(device)
        features = self._features.repeat(len(batch), 1, 1)
        for index, copy in zip(batch, features, strict=True):
            if index is not None:
                self._apply(self._window.changes[index], copy)
        embeddings = encode(features, self._present.repeat(len(batch), 1)).float()
        if batch[0] is None:
            self._unchanged = embeddings[0].clone()
        # Subtracting first keeps a small effect from being rounded away in a large sum.
        effects = ((self._unchanged - embeddings) * self._weights).sum(dim=(1, 2)).tolist()
        return {index: effect for index, effect in zip(batch, effects, strict=True) if index is not None}

    def _apply(self, change: Change, features: Tensor) -> None:
        """Change one window's (channels, steps) in place."""
        first = self._window.stimulus.first_step(self._window.position)
        steps = slice(max(0, change.steps[0] - first), change.steps[-1] + 1 - first)
        part = features[self._channels[change.modality], steps]
        vector = torch.from_numpy(change.vector).to(features.device)[:, None]
        if change.subtracts:
            part.sub_(vector)
        else:
            part.copy_(vector)
