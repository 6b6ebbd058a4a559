"""These helpers pass a tensor's layout to a kernel so that new sizes do not compile it again.

Triton compiles a version of a kernel for each pattern of addresses and integers that are multiples of 16. It
needs to know that much for its widest loads. A kernel can instead take its strides in vectors, the channels
that one instruction moves, and list them in `do_not_specialize`. One constant then says all that matters.
"""

import math

import torch
from torch import Tensor


def vector_strides(*tensors: Tensor) -> tuple[int, list[int]]:
    """Return the channels in a vector, and the strides in vectors of all axes but each tensor's last.

    The tensors have the same width, and their last axes are contiguous.
    """
    strides = [
        0 if size == 1 else stride
        for x in tensors
        for size, stride in zip(x.shape[:-1], x.stride(), strict=False)
    ]
    vector = math.gcd(16 // tensors[0].element_size(), tensors[0].shape[-1])
    if math.gcd(*strides) % vector:
        return 1, strides
    return vector, [stride // vector for stride in strides]


def aligned(x: Tensor) -> Tensor:
    """Return x itself if it is contiguous and its address is a multiple of 16, and otherwise such a copy."""
    return x.clone(memory_format=torch.contiguous_format) if x.data_ptr() % 16 else x.contiguous()
