"""Load unusual language models and tokenizers with transformers, and move models to the device."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn

from tribe.core.errors import TribeError
from tribe.engine.runtime import TORCH_DTYPES, Runtime
from tribe_weights.backbones import Backbone
from tribe_weights.errors import first_line

_MATRIX_LAYERS = (nn.Linear, nn.Conv1d, nn.Embedding)


@contextmanager
def load_errors(backbone: Backbone) -> Iterator[None]:
    """Turn a library's failure to read one of the backbone's files into a TribeError."""
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:  # a damaged or unrelated file can raise nearly anything
        raise TribeError(f"{backbone.name} does not load: {first_line(error)}; get a new copy") from error


def load_pretrained(backbone: Backbone, class_name: str, **options: Any) -> Any:
    """Load a tokenizer or a model, without running any code from its repository."""
    folder = backbone.fetch()
    import transformers

    with load_errors(backbone), _silence_transformers():
        return getattr(transformers, class_name).from_pretrained(folder, trust_remote_code=False, **options)


def load_model(backbone: Backbone, class_name: str) -> Any:
    """Load a model in its stored dtype, so that its file is mapped into memory and not copied.

    Raise if a tensor is missing, because transformers would fill it with random numbers.
    """
    model, report = load_pretrained(backbone, class_name, dtype="auto", output_loading_info=True)
    if missing := sorted(report["missing_keys"]):
        raise TribeError(f"{backbone.name}: its weights lack {missing[0]}; get a complete copy")
    return model.eval().requires_grad_(False)


def move_to_device(model: Any, runtime: Runtime) -> Any:
    """Move a model to the device. Its matrices get the runtime's precision, and the rest becomes fp32."""
    moved: dict[nn.Parameter, nn.Parameter] = {}  # tied weights stay tied
    for module in model.modules():
        dtype = TORCH_DTYPES[runtime.precision] if isinstance(module, _MATRIX_LAYERS) else torch.float32
        for name, old in list(module.named_parameters(recurse=False)):
            if old not in moved:
                moved[old] = nn.Parameter(old.to(runtime.device).to(dtype), requires_grad=False)
            setattr(module, name, moved[old])
    return model.to(runtime.device)


def mixed_precision(runtime: Runtime) -> torch.autocast:
    """Return a context in which matrix products use the runtime's precision.

    If a model from `move_to_device` is given fp32 input, its norms and residual stream stay in fp32.
    """
    dtype = None if runtime.precision == "fp32" else TORCH_DTYPES[runtime.precision]
    return torch.autocast(runtime.device.type, dtype, enabled=dtype is not None)


@contextmanager
def _silence_transformers() -> Iterator[None]:
    """Hide transformers' warnings and progress bars, and restore them afterwards."""
    from transformers.utils import logging

    level, had_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(level)
        if had_bars:
            logging.enable_progress_bar()
