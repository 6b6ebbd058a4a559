"""Copy weights from their mapped files to a GPU, several times faster than `Tensor.to` does."""

import numpy as np
import torch
from torch import Tensor

from tribe.core.background import stop_if_cancelled

_PIECE_BYTES = 2**24


def upload(values: Tensor, device: torch.device) -> Tensor:
    """Return a CPU tensor's copy on a device. Threads that call this at once do not slow one another.

    CUDA copies ordinary memory on one thread for the whole process. So each piece first goes into pinned
    memory, which the GPU reads by itself. PyTorch reuses that memory from call to call.
    """
    stop_if_cancelled()
    if device.type != "cuda" or values.nbytes < 2**16:
        return values.to(device)
    stored = values.detach().contiguous().view(-1).view(torch.uint8).numpy()
    copy = torch.empty(len(stored), dtype=torch.uint8, device=device)
    pinned = torch.empty(_PIECE_BYTES, dtype=torch.uint8, pin_memory=True)
    for start in range(0, len(stored), _PIECE_BYTES):
        piece = stored[start : start + _PIECE_BYTES]
        np.copyto(pinned.numpy()[: len(piece)], piece)
        copy[start : start + len(piece)].copy_(pinned[: len(piece)])
    return copy.view(values.dtype).view(values.shape)
