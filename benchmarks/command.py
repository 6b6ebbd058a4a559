"""Time whole `tribe predict` processes, from the prompt to a finished NIfTI file, and check their results.

The time includes starting Python, and loading a `best.ckpt` and the backbones. The feature cache is off. An
untimed run comes first, which fills the caches of files, bytecode and kernels.
"""

from __future__ import annotations

import json
import re
import shutil
import statistics
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import nibabel

from agreement import check_facts
from checkouts import PYTHON, Checkout
from figures import time_call
from processes import run_process
from stand_ins import Bench

_GRID = (91, 109, 91)  # MNI space at 2 mm


@dataclass
class Command:
    """A `tribe predict` command, what its result must show, and its times so far."""

    bench: Bench
    checkout: Checkout
    label: str
    stimulus: Path
    seconds: int  # of the stimulus
    modalities: tuple[str, ...]  # in alphabetical order
    n_words: int
    options: Sequence[object]
    outputs: tuple[str, ...] = ("brain.nii.gz",)
    times: list[float] = field(default_factory=list)
    messages: str = ""  # those of the latest run

    def __post_init__(self) -> None:
        self.folder = Path(tempfile.mkdtemp(dir=self.bench.scratch))

    def run(self, **environment: str) -> float:
        """Run the command with these extra variables, check its result, and return its seconds."""
        shutil.rmtree(self.folder)  # so that no run finds an earlier result
        self.folder.mkdir()
        command = [*PYTHON, "-m", "tribe", "predict", self.stimulus, "--no-cache", *self.options]
        command += ["--weights", self.bench.checkpoint, "--device", self.bench.device]
        command += [part for name in self.outputs for part in ("-o", self.folder / name)]
        seconds = time_call(partial(self._start, command, self.checkout.environment | environment))
        self._check()
        return seconds

    def _start(self, command: list[object], environment: dict[str, str]) -> None:
        self.messages = run_process(*command, env=environment).stderr

    def _check(self) -> None:
        *grid, n_volumes = nibabel.Nifti1Image.from_filename(self.folder / "brain.nii.gz").shape
        sidecar = json.loads((self.folder / "brain.json").read_text(encoding="utf-8"))
        words = re.search(r"(\d+)\s+words\s+from", self.messages)
        check_facts(
            f"{self.label}, {self.checkout.name} checkout",
            grid=(tuple(grid), [_GRID]),
            volumes=(n_volumes, [self.seconds, self.seconds + 1]),  # AAC pads the sound
            backend=(sidecar["Computation"]["Backend"], [self.bench.backend]),
            modalities=(tuple(sorted(sidecar["Modalities"])), [self.modalities]),
            words=(int(words[1]) if words else 0, [self.n_words]),
        )


def backbone_options(backbones: dict[str, Path]) -> list[object]:
    """Return the options that name these backbones."""
    return [part for role, folder in backbones.items() for part in (f"--{role}-model", folder)]


def time_commands(commands: Sequence[Command], rounds: int) -> list[float]:
    """Let the commands take turns until each has `rounds` times, and return their medians."""
    for index in range(rounds):
        for command in commands:
            if len(command.times) <= index:
                command.times.append(command.checkout.time_warm(command.label, command.run))
    return [statistics.median(command.times) for command in commands]
