"""Choose the device, the backend and the precision, and record why."""

import os
import sys
from dataclasses import dataclass, replace

import torch

from tribe.core.errors import TribeError, warn
from tribe.engine.compiling import announce_compiling, prepare_compiler
from tribe.engine.gpus import card_obstacle, compute_capability, cuda_obstacle, mps_obstacle
from tribe_weights import Config
from tribe_weights.errors import first_line

TORCH_DTYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}
OLDEST_ARCHITECTURE = 80  # below it, Triton emits no tensor-core instructions
OLDEST_FOR_FP8 = 89


@dataclass(frozen=True)
class Runtime:
    """Where and how the models run."""

    device: torch.device
    backend: str
    precision: str
    reason: str  # why this backend was chosen
    fp8: bool = False  # whether the video encoder's matrix products use fp8

    @classmethod
    def choose(cls, device: str, backend: str, precision: str, config: Config | None = None) -> "Runtime":
        """Resolve each `auto`. A choice that was made by name is never replaced: it runs, or this raises."""
        if precision == "fp8":
            runtime = cls.choose(device, backend, "fp16", config)
            needs = f"the triton backend on an NVIDIA GPU of sm_{OLDEST_FOR_FP8} or later (RTX 40, L4, H100)"
            if runtime.architecture < OLDEST_FOR_FP8:
                raise TribeError(f"fp8 needs {needs}; use another precision")
            if runtime.backend != "triton":
                raise TribeError(f"fp8 needs {needs}, and the backend is torch: {runtime.reason}")
            return replace(runtime, fp8=True)
        torch_device = _find_device(device)
        if precision == "auto":
            precision = "fp32" if torch_device.type == "cpu" else "fp16"
        if backend == "torch":
            return cls(torch_device, "torch", precision, "asked for by name")
        if backend == "triton" and torch_device.type == "cpu" and os.environ.get("TRITON_INTERPRET") == "1":
            if precision == "bf16":
                raise TribeError("Triton's interpreter computes bf16 wrongly; use fp32 or fp16")
            obstacle = _import_obstacle() or _size_obstacle(config)
        else:
            obstacle = (
                _device_obstacle(torch_device)
                or _import_obstacle()
                or _size_obstacle(config)
                or _build_obstacle()
            )
        if obstacle is None:
            announce_compiling()
            if torch_device.type == "cuda":
                prepare_compiler()
            return cls(torch_device, "triton", precision, "the fused kernels run on this device")
        if backend == "triton":
            raise TribeError(f"the triton backend cannot run: {obstacle}; use the torch or auto backend")
        return cls(torch_device, "torch", precision, obstacle)

    @property
    def video_precision(self) -> str:
        return "fp8" if self.fp8 and self.precision == "fp16" else self.precision

    @property
    def language_cache_label(self) -> str:
        """Return the precision as it is written in the cache keys of text features and recognised words.

        Before PyTorch 2.13, Macs stored wrong 16-bit results under the plain label, so no Mac reads those.
        """
        is_suspect = (sys.platform == "darwin" or self.device.type == "mps") and self.precision != "fp32"
        return f"{self.precision} on a Mac" if is_suspect else self.precision

    @property
    def architecture(self) -> int:
        """Return the GPU's compute capability, such as 90 for sm_90, or 0 if the device is not CUDA."""
        return compute_capability(self.device)


def gpu_obstacle() -> str | None:
    """Return why PyTorch cannot use this machine's GPU, and the remedy. None if it can, or there is none."""
    if torch.cuda.is_available():
        return None if _usable_cards() else card_obstacle(torch.cuda.current_device())
    return mps_obstacle() if torch.backends.mps.is_available() else cuda_obstacle()


def _usable_cards() -> list[int]:
    """Return the cards that the installed PyTorch has code for, with the current one first."""
    cards = dict.fromkeys([torch.cuda.current_device(), *range(torch.cuda.device_count())])
    return [index for index in cards if not card_obstacle(index)]


def _best_device() -> torch.device:
    has_cuda = torch.cuda.is_available()
    if not has_cuda and not torch.backends.mps.is_available():
        return torch.device("cpu")
    if obstacle := gpu_obstacle():
        warn(f"using the CPU, because {obstacle}")
        return torch.device("cpu")
    return torch.device("cuda", _usable_cards()[0]) if has_cuda else torch.device("mps")


def _find_device(name: str) -> torch.device:
    if name == "auto":
        return _best_device()
    if name == "mps" and not torch.backends.mps.is_available():
        raise TribeError("device mps needs a Mac with a Metal GPU; use the cpu device")
    if name == "mps" and (obstacle := mps_obstacle()):
        raise TribeError(f"device mps cannot be used: {obstacle}. Or use the cpu device")
    if not name.startswith("cuda"):
        return torch.device(name)
    if not torch.cuda.is_available():
        cause = "sees no GPU" if torch.backends.cuda.is_built() else "was built without CUDA"
        obstacle = cuda_obstacle() or f"this PyTorch {cause}"
        raise TribeError(f"device {name} is not available: {obstacle}. Or use the cpu device")
    index = torch.cuda.current_device() if name == "cuda" else int(name.removeprefix("cuda:"))
    if index >= torch.cuda.device_count():
        raise TribeError(
            f"device {name} does not exist; the last one is cuda:{torch.cuda.device_count() - 1}"
        )
    if obstacle := card_obstacle(index):
        other = next((f"cuda:{card}" for card in _usable_cards()), "cpu")
        raise TribeError(f"device {name} cannot be used: {obstacle}. Or use the {other} device")
    return torch.device("cuda", index)


def _device_obstacle(device: torch.device) -> str | None:
    """Return why the kernels cannot run on this device, or None if they can."""
    if device.type != "cuda" or torch.version.hip:
        return "the kernels need an NVIDIA GPU"
    if compute_capability(device) < OLDEST_ARCHITECTURE:
        return f"the kernels need sm_{OLDEST_ARCHITECTURE} or later, not sm_{compute_capability(device)}"
    if os.environ.get("TRITON_INTERPRET") == "1":
        return "TRITON_INTERPRET is set, and the interpreter runs on the cpu device"
    return None


def _import_obstacle() -> str | None:
    """Return why the kernels cannot be imported, or None if they can."""
    try:
        import tribe_kernels.fused.brain.linear  # noqa: F401
    except ImportError as error:
        return f"Triton 3.6 or later is not installed ({error})"
    return None


def _build_obstacle() -> str | None:
    """Return why Triton cannot start, or None. Starting compiles a C module, so missing tools show here."""
    import triton

    try:
        triton.runtime.driver.active.get_current_target()
    except Exception as error:  # whatever the compiler, the linker or the cache folder raised
        return (
            f"Triton cannot start ({first_line(error)}); it needs a C compiler, "
            "Python's headers (python3-dev) and a writable TRITON_CACHE_DIR"
        )
    return None


def _size_obstacle(config: Config | None) -> str | None:
    """Return why the kernels do not support this network's sizes, or None if they do."""
    from tribe_kernels.fused.brain.plans import MAX_HEAD_DIM

    if config and (config.head_dim > MAX_HEAD_DIM or config.head_dim % 8 or config.feed_forward % 8):
        return (
            f"the kernels need widths that are multiples of 8, and heads of at most {MAX_HEAD_DIM} channels"
        )
    return None
