"""Add up a stimulus's overlapping windows on the model's device, so that each time point is copied once."""

import numpy as np
import torch
from torch import Tensor

from tribe.engine.network.tiling import window_weights
from tribe.engine.network.windows import Windows


class JoinedWindows:
    """One stimulus's result, (time points, width), which is filled a few windows at a time and in order."""

    def __init__(self, windows: Windows, width: int) -> None:
        self.values = np.zeros((windows.n_time_points, width), np.float32)
        self._starts, self._length = windows.starts, windows.config.window_rows
        self._shares = torch.from_numpy(np.stack(window_weights(self._starts, self._length)))

    def join(self, first_window: int, outputs: Tensor) -> Tensor:
        """Return the weighted sum of consecutive windows, plus what earlier ones added to those time points.

        This changes nothing, so it can be repeated after running out of memory. Pass the sum to `store`.
        """
        windows = slice(first_window, first_window + len(outputs))
        starts = self._starts[windows]
        end = min(starts[-1] + self._length, len(self.values))
        total = outputs.new_zeros(end - starts[0], outputs.shape[2], dtype=torch.float32)
        if first_window > 0:
            earlier = self.values[starts[0] : self._starts[first_window - 1] + self._length]
            total[: len(earlier)] = torch.from_numpy(earlier)
        shares = self._shares[windows, :, None].to(outputs.device)
        for start, output, share in zip(starts, outputs, shares, strict=True):
            offset, count = start - starts[0], min(self._length, end - start)
            total[offset : offset + count] += output[:count] * share[:count]
        return total

    def store(self, first_window: int, total: Tensor) -> None:
        """Keep the sum that `join` returned."""
        start = self._starts[first_window]
        target = torch.from_numpy(self.values[start : start + len(total)])
        target.copy_(total)
