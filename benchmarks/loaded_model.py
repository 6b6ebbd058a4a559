"""Time predictions with the models loaded, in a process that can belong to any checkout."""

from __future__ import annotations

import json
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from agreement import check_facts
from checkouts import PYTHON, Checkout
from stand_ins import Bench
from tribe_weights.untrained import OUTPUTS


@dataclass
class LoadedModel:
    """A process that holds a model. It is idle between predictions."""

    bench: Bench
    checkout: Checkout
    precision: str
    process: subprocess.Popen[str]
    folder: Path

    @property
    def values(self) -> Path:
        """The `.npy` file with the values of the latest prediction that was saved."""
        return self.folder / "values.npy"

    def predict(
        self,
        stimulus: Path,
        seconds: int,
        modalities: tuple[str, ...],
        *,
        fast: bool = False,
        save: bool = False,
    ) -> float:
        """Predict a stimulus of this length, check the result, and return the seconds that it took.

        `modalities` are those that the result must have, in alphabetical order. With `save`, the time
        includes writing a NIfTI file.
        """
        nifti = Path(tempfile.mkdtemp(dir=self.folder), "brain.nii.gz")
        files = [nifti, self.values] if save else [None, None]
        answer = self._ask([stimulus, {"fast": True} if fast else {}, *files])
        check_facts(
            f"{stimulus.name}, {self.checkout.name} checkout",
            source=(Path(answer["source"]), [self.checkout.source.resolve()]),
            shape=(answer["shape"], [[seconds, OUTPUTS], [seconds + 1, OUTPUTS]]),  # AAC pads the sound
            backend=(answer["backend"], [self.bench.backend]),
            modalities=(tuple(sorted(answer["modalities"])), [modalities]),
            approximated=(bool(answer.get("fast_error")), [fast]),
            fp8=(answer["extractors"].get("video", "").endswith("fp8"), [self.precision == "fp8"]),
        )
        return float(answer["seconds"])

    def _ask(self, request: list[object]) -> Any:
        assert self.process.stdin is not None
        assert self.process.stdout is not None
        print(json.dumps(request, default=str), file=self.process.stdin, flush=True)
        if not (line := self.process.stdout.readline()):
            raise SystemExit(f"{self.checkout.name} checkout failed:\n{(self.folder / 'log').read_text()}")
        return json.loads(line)


@contextmanager
def load_model(
    bench: Bench, checkout: Checkout, backbones: dict[str, Path], precision: str = "auto"
) -> Iterator[LoadedModel]:
    """Start a process that loads the model with the feature cache off, and end that process afterwards."""
    settings = {"weights": bench.checkpoint, "device": bench.device, "precision": precision, "cache": False}
    settings |= {f"{role}_model": path for role, path in backbones.items()}
    command = [*PYTHON, str(Path(__file__).with_name("model_process.py")), json.dumps(settings, default=str)]
    folder, pipe = Path(tempfile.mkdtemp(dir=bench.scratch)), subprocess.PIPE
    with (
        (folder / "log").open("w") as log,
        subprocess.Popen(
            command, stdin=pipe, stdout=pipe, stderr=log, env=checkout.environment, text=True
        ) as process,
    ):
        yield LoadedModel(bench, checkout, precision, process, folder)
