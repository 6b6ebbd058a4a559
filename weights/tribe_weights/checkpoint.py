"""A validated checkpoint and where it came from."""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tribe_weights.config import Config, read_config
from tribe_weights.errors import WeightsError
from tribe_weights.schema import check_shapes

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class Origin:
    """What to record beside a prediction to say which weights made it."""

    name: str
    revision: str | None = None  # the hub's commit
    licence: str | None = None  # None if unknown
    untrained: bool = False


@dataclass(frozen=True, eq=False)
class Checkpoint:
    """Tensors that match their config. Those read from a file are memory-mapped."""

    config: Config
    origin: Origin
    tensors: dict[str, Tensor] = field(repr=False)
    config_text: str = field(repr=False)
    build_args: dict[str, Any] | None = field(repr=False)
    files: tuple[Path, ...] = ()  # the one with the tensors comes first
    _opened: os.stat_result | None = field(default=None, repr=False)

    @classmethod
    def validated(
        cls,
        tensors: dict[str, Tensor],
        config_text: str,
        build_args: Any,
        origin: Origin,
        files: tuple[Path, ...] = (),
    ) -> Checkpoint:
        shapes = {name: tuple(tensor.shape) for name, tensor in tensors.items()}
        config = read_config(config_text, build_args, shapes)
        check_shapes(shapes, config)
        for name, tensor in tensors.items():
            if not tensor.is_floating_point() or tensor.element_size() < 2:
                raise WeightsError(f"tensor {name} is {tensor.dtype}; quantised weights are not supported")
        if build_args is not None:
            build_args = {key: build_args[key] for key in ("feature_dims", "n_outputs", "n_output_timesteps")}
        return cls(
            config, origin, tensors, config_text, build_args, files, files[0].stat() if files else None
        )

    @property
    def n_parameters(self) -> int:
        return sum(tensor.numel() for name, tensor in self.tensors.items() if not name.endswith("inv_freq"))

    def check_unchanged(self) -> None:
        """Raise if the mapped file has been written to. Replacing or deleting it leaves the tensors alone."""
        if self._opened is None or not self.files[0].exists():
            return
        then, now = self._opened, self.files[0].stat()
        if os.path.samestat(then, now) and (then.st_size, then.st_mtime_ns) != (now.st_size, now.st_mtime_ns):
            raise WeightsError(f"{self.files[0]} has changed since it was loaded; load it again")

    def check_finite(self) -> None:
        """Raise if a tensor holds NaN or infinity. This reads every weight, so loading does not do it."""
        for name, tensor in self.tensors.items():
            if not tensor.isfinite().all():
                raise WeightsError(f"{self.origin.name}: tensor {name} holds NaN or infinity; get a new copy")
