"""Copy weights from their mapped files to a GPU, several times faster than `Tensor.to` does."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from tribe.core.background import stop_if_cancelled

_PIECE_BYTES, _SMALL_BYTES = 2**24, 2**16


def upload(parts: Sequence[Tensor], device: torch.device, dtype: torch.dtype) -> Tensor:
    """Return CPU tensors joined along their first axis, on a device and in this dtype.

    CUDA copies ordinary memory on one thread for the whole process. So each piece first goes into pinned
    memory, which the GPU reads by itself, and threads that call this at once do not slow one another. Going
    piece by piece also needs hardly more of the GPU's memory than the result does.
    """
    stop_if_cancelled()
    if device.type != "cuda" or sum(part.nbytes for part in parts) < _SMALL_BYTES:
        moved = [part.to(device).to(dtype) for part in parts]
        return torch.cat(moved) if len(moved) > 1 else moved[0]
    result = torch.empty(sum(map(len, parts)), *parts[0].shape[1:], dtype=dtype, device=device)
    # PyTorch keeps pinned memory for reuse, so only the first call waits for it.
    pinned = torch.empty(_PIECE_BYTES, dtype=torch.uint8, pin_memory=True)
    for part, target in zip(parts, result.split(list(map(len, parts))), strict=True):
        size, values = _PIECE_BYTES // part.element_size(), part.detach().flatten()
        for piece, place in zip(values.split(size), target.view(-1).split(size), strict=True):
            staged = pinned[: piece.nbytes]
            # NumPy copies on this thread alone, whereas torch would use all cores.
            np.copyto(staged.numpy(), piece.contiguous().view(torch.uint8).numpy())
            place.copy_(staged.to(device).view(part.dtype))
    return result
