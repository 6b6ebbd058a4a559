"""Tell how much memory a GPU has left, recognise that it has run out, and give unused memory back."""

import gc

import torch

# Apple's GPUs raise a plain RuntimeError when their memory is full, and when one tensor is too large.
_MPS_MESSAGES = ("MPS backend out of memory", "Invalid buffer size")


def spare_bytes(device: torch.device) -> float:
    """Return how much more memory this process can get on an NVIDIA GPU. For other devices, return 0."""
    if device.type != "cuda":
        return 0
    free, total = torch.cuda.mem_get_info(device)
    allowed = torch.cuda.get_per_process_memory_fraction(device) * total
    return min(free, allowed - torch.cuda.memory_reserved(device))


def is_out_of_memory(error: RuntimeError) -> bool:
    return isinstance(error, torch.OutOfMemoryError) or any(text in str(error) for text in _MPS_MESSAGES)


def release_memory(device: torch.device) -> None:
    """Free what a failed attempt left behind, so that the next attempt can have it."""
    gc.collect()  # reference cycles in hooks and tracebacks keep tensors alive
    if device.type == "mps":
        torch.mps.empty_cache()
    else:
        torch.cuda.empty_cache()
