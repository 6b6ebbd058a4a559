"""Join the results of a stimulus's windows. They are added on the device, where that is far faster."""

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

    def join(self, first: int, results: Tensor) -> Tensor:
        """Return the time points that consecutive windows cover, given their results and the first's index.

        This changes nothing, so it can be repeated after running out of memory. Pass the sum to `store`.
        """
        starts = [start - self._starts[first] for start in self._starts[first : first + len(results)]]
        total = results.new_zeros(starts[-1] + self._length, results.shape[2], dtype=torch.float32)
        if first:
            earlier = self.values[self._starts[first] : self._starts[first - 1] + self._length]
            total[: len(earlier)] = torch.from_numpy(earlier)
        shares = self._shares[first : first + len(results), :, None].to(results.device)
        for start, result, share in zip(starts, results, shares, strict=True):
            total[start : start + self._length] += result * share
        return total[: len(self.values) - self._starts[first]]

    def store(self, first: int, total: Tensor) -> None:
        """Keep what `join` returned for the windows from index `first` on."""
        torch.from_numpy(self.values[self._starts[first] :][: len(total)]).copy_(total)
