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
    pinned = torch.empty(
        _PIECE_BYTES, dtype=torch.uint8, pin_memory=True
    )  # PyTorch keeps it for the next call
    for part, target in zip(parts, result.split(list(map(len, parts))), strict=True):
        size = _PIECE_BYTES // part.element_size()
        for piece, place in zip(
            part.detach().flatten().split(size), target.view(-1).split(size), strict=True
        ):
            staged = pinned[: piece.nbytes]
            np.copyto(
                staged.numpy(), piece.contiguous().view(torch.uint8).numpy()
            )  # torch would use all cores
            place.copy_(staged.to(device).view(part.dtype))
    return result
