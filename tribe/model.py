"""Weights on a device, and the verb that uses them."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING

import tribe_weights
from tribe import __version__
from tribe.arrays import Array
from tribe.errors import TribeError, about, warn
from tribe.features import Features
from tribe.network.windows import Windows
from tribe.options import check_runtime_options, parse_modalities
from tribe.prediction import Prediction, Progress, Provenance
from tribe.stimuli import Stimulus, as_features
from tribe_weights import Checkpoint

if TYPE_CHECKING:
    from tribe.network.runner import Runner
    from tribe.network.runtime import Runtime


def load(
    weights: str | os.PathLike[str] | None = None,
    *,
    device: str = "auto",
    backend: str = "auto",
    precision: str = "auto",
) -> Model:
    """Open and validate a checkpoint. It moves to the device with the first prediction.

    weights: a hub id with an optional `@revision`, a folder, a file, or `untrained`.
        The default is `$TRIBE_WEIGHTS`, else `facebook/tribev2`.
    device: `auto`, `cpu`, `cuda`, `cuda:N` or `mps`.
    backend: `auto`, `triton` or `torch`.
    precision: `auto` (fp16 on a GPU, fp32 on a CPU), `fp32`, `fp16` or `bf16`.
    """
    device = str(device)
    check_runtime_options(device, backend, precision)
    from tribe.network.runtime import Runtime

    Runtime.choose(device, backend, precision)  # fails before a long download
    checkpoint = open_checkpoint(weights)
    return Model(checkpoint, Runtime.choose(device, backend, precision, checkpoint.config))


def open_checkpoint(weights: str | os.PathLike[str] | None, *, refresh: bool = False) -> Checkpoint:
    with weights_errors():
        return tribe_weights.load(default_weights() if weights is None else weights, refresh=refresh)


def default_weights() -> str:
    return os.environ.get("TRIBE_WEIGHTS") or tribe_weights.PUBLISHED


@contextmanager
def weights_errors() -> Iterator[None]:
    """`tribe_weights` does not know TribeError, the one exception that our callers catch."""
    try:
        yield
    except tribe_weights.WeightsError as error:
        raise TribeError(str(error)) from error


class Model:
    """Made by `tribe.load`. Threads may share one; their predictions take turns."""

    def __init__(self, checkpoint: Checkpoint, runtime: Runtime) -> None:
        self.config, self.origin = checkpoint.config, checkpoint.origin
        self.device, self.backend, self.precision = str(runtime.device), runtime.backend, runtime.precision
        self._checkpoint, self._runtime = checkpoint, runtime
        self._runners: dict[str, Runner] = {}
        self._lock = threading.Lock()

    def predict(
        self,
        stimulus: Stimulus,
        *,
        subject: int | str | None = None,
        modalities: str | Iterable[str] | None = None,
        progress: Progress | None = None,
    ) -> Prediction:
        """Predict the response to one stimulus.

        stimulus: a feature file, a `tribe.Features`, or a mapping from modality to an array or its file.
        subject: an index or name, where the checkpoint has individuals. The default is the average subject.
        modalities: those to use, as `"audio,video"` or a list. The default is all that the input has.
        progress: called with the windows done and their total.
        """
        subject_row, names = self._subject_row(subject), parse_modalities(modalities)
        return self._predict(self._windows(as_features(stimulus), names), subject_row, progress)

    def __repr__(self) -> str:
        return f"<tribe.Model {self.origin.name} on {self.device}, {self.backend}, {self.precision}>"

    def _windows(self, features: Features, modalities: list[str] | None) -> Windows:
        with about(str(features.source) if features.source else None):
            return Windows.of(features, self.config, modalities)

    def _predict(self, windows: Windows, subject_row: int, progress: Progress | None) -> Prediction:
        features, source = windows.features, windows.features.source
        data, precision = self._finite_rows(windows, subject_row, progress)
        provenance = Provenance(
            weights=self.origin.name,
            revision=self.origin.revision,
            licence=self.origin.licence,
            untrained=self.origin.untrained,
            made_up=features.made_up,
            subject=next(
                (name for name, row in self.config.subjects.items() if row == subject_row), "average"
            ),
            modalities=tuple(windows.arrays),
            stimulus=", ".join(path.name for path in source.paths) if source else None,
            stimulus_sha256=source.sha256 if source else None,
            backend=self.backend,
            precision=precision,
            software=f"tribe {__version__}",
        )
        return Prediction(
            data,
            repetition_time=self.config.repetition_time,
            hemodynamic_offset=self.config.hemodynamic_offset,
            provenance=provenance,
            inputs=(*(source.paths if source else ()), *self._checkpoint.files),
        )

    def _subject_row(self, subject: int | str | None) -> int:
        """Which of the checkpoint's heads an index or name picks. None is the average subject."""
        subjects, average_row = self.config.subjects, self.config.average_row
        rows = {"average": average_row} | {str(row): row for row in subjects.values()} | subjects
        name = "average" if subject is None else str(subject)
        if (row := rows.get(name)) is not None:
            return row
        if not subjects:
            raise TribeError(
                f"{self.origin.name} holds only the average subject, not {name!r}; leave the subject out"
            )
        raise TribeError(
            f"{self.origin.name} has no subject {name!r}; choose an index from 0 to {len(subjects) - 1}, "
            f"or a name such as {next(iter(subjects))} (`tribe weights info` lists them)"
        )

    def _finite_rows(
        self, windows: Windows, subject_row: int, progress: Progress | None
    ) -> tuple[Array, str]:
        """The rows and the precision that gave them."""
        from tribe.network.runner import Runner

        with self._lock, weights_errors():
            self._checkpoint.check_unchanged()
            for precision in dict.fromkeys((self.precision, "fp32")):
                if precision not in self._runners:
                    self._runners[precision] = Runner(
                        self._checkpoint, replace(self._runtime, precision=precision)
                    )
                rows = self._runners[precision].run(windows, subject_row, progress)
                if rows is not None:
                    if precision != self.precision:
                        warn(f"the {self.precision} result was not finite, so it was computed again in fp32")
                    return rows, precision
            self._checkpoint.check_finite()
        raise TribeError("the result is not finite even in fp32; check the scale of the features and weights")
