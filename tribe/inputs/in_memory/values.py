"""Get at the numbers in a user's array, tensor or list."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tribe.core.errors import TribeError


def as_numbers(values: Any) -> NDArray[Any]:
    """Return the values as a NumPy array of their own type. It may share their memory."""
    if hasattr(values, "detach"):  # a tensor, which may be on a GPU or of a type that NumPy lacks
        tensor = values.detach().cpu()
        values = (tensor.float() if tensor.is_floating_point() else tensor).numpy()
    problem = f"expected an array or a tensor of real numbers, got a {type(values).__name__}"
    if isinstance(values, str) or hasattr(values, "__fspath__"):
        raise TribeError(f"{problem}; give a file's path to `predict` itself")
    try:
        array = np.asarray(values)
    except (ValueError, TypeError, RuntimeError) as error:
        raise TribeError(problem) from error
    if array.dtype.kind not in "biuf":
        raise TribeError(f"{problem} of {array.dtype}")
    if not array.size:
        raise TribeError(f"the array is empty: its shape is {array.shape}")
    if not (np.isfinite(array.min()) and np.isfinite(array.max())):
        raise TribeError("the array holds NaN or infinity")
    return array
