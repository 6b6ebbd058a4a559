"""Predicted responses, their times, and what made them."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from tribe.arrays import Array, as_float32
from tribe.errors import TribeError
from tribe.staging import as_path

if TYPE_CHECKING:
    from nibabel.nifti1 import Nifti1Image

Progress = Callable[[int, int], object]  # called with the work done and its total


@dataclass(frozen=True)
class Provenance:
    """What made a prediction. None means unknown, as for a bare array."""

    weights: str | None = None
    revision: str | None = None
    licence: str | None = None
    untrained: bool | None = None
    made_up: bool | None = None
    subject: str | None = None
    modalities: tuple[str, ...] | None = None
    stimulus: str | None = None
    stimulus_sha256: str | None = None
    backend: str | None = None
    precision: str | None = None
    software: str | None = None
    extractors: dict[str, str] | None = field(default=None, hash=False)  # what made the words and features

    @property
    def caveat(self) -> str | None:
        """Why the numbers say nothing about a brain, if that is so."""
        causes = ["UNTRAINED weights"] * bool(self.untrained) + ["MADE-UP features"] * bool(self.made_up)
        return ", ".join(causes) or None


@dataclass(frozen=True, eq=False, repr=False)
class Prediction:
    """`data` is float32 (rows, vertices): fsaverage5, left hemisphere first, in z-scored BOLD units.

    Row k belongs to stimulus time `times[k]`, and predicts what a scanner would record
    `hemodynamic_offset` seconds later.
    """

    data: Array
    _: KW_ONLY
    repetition_time: float = 1.0
    hemodynamic_offset: float = 5.0
    provenance: Provenance = Provenance()
    inputs: tuple[Path, ...] = ()  # the files that it came from, which `save` will not overwrite

    def __post_init__(self) -> None:
        data = as_float32("the prediction", self.data)
        if data.ndim != 2 or data.size == 0:
            raise TribeError(
                f"the prediction has shape {data.shape}; expected (rows, vertices), neither zero"
            )
        if not 0 < self.repetition_time < float("inf"):
            raise TribeError(
                f"the repetition time is {self.repetition_time}; it must be in seconds and above zero"
            )
        object.__setattr__(self, "data", data)
        object.__setattr__(self, "inputs", tuple(path.absolute() for path in self.inputs))

    @property
    def times(self) -> NDArray[np.float64]:
        """When each row starts, in seconds of the stimulus."""
        return np.arange(len(self.data), dtype=np.float64) * self.repetition_time

    def to_nifti(self) -> Nifti1Image:
        """A 4D image in MNI152 space at 2 mm. It takes 3.6 MB of memory a row; `save` streams instead."""
        from tribe.formats import nifti

        return nifti.to_image(self)

    def save(
        self, path: str | os.PathLike[str], *more: str | os.PathLike[str], progress: Progress | None = None
    ) -> list[Path]:
        """Write `.nii.gz`, `.nii`, `.npy` or `.npz`, by each path's suffix: all of the files or none.

        Returns the files written, sidecars included.
        """
        from tribe import formats

        return formats.save(self, [as_path(name) for name in (path, *more)], progress)

    def _summary(self) -> dict[str, Any]:
        rows, vertices = self.data.shape
        return {
            "rows": rows,
            "vertices": vertices,
            "repetition_time": self.repetition_time,
            **vars(self.provenance),
        }

    def __repr__(self) -> str:
        rows, vertices = self.data.shape
        caveat = f"; {self.provenance.caveat}" if self.provenance.caveat else ""
        return f"<tribe.Prediction {rows} rows x {vertices} vertices, TR {self.repetition_time:g} s{caveat}>"
