"""Time the start-up of `tribe predict`, against a Python that only imports torch.

The whole process turns a feature file of 100 s and a `best.ckpt` into `.nii.gz`. Files and bytecode are
cached on both sides. On a GPU the peer starts CUDA too.
"""

from __future__ import annotations

import statistics
from collections.abc import Iterator
from functools import cache, partial

import stimuli
from checkouts import PYTHON
from command import Command, time_commands
from figures import Figure, format_time, time_call
from processes import run_process
from stand_ins import Bench
from stimuli import ALL_MODALITIES, FEATURE_SECONDS


@cache
def commands(bench: Bench) -> list[Command]:
    features = stimuli.features(bench)
    return [Command(bench, bench.this, "features", features, FEATURE_SECONDS, ALL_MODALITIES, 0, [])]


def measure(bench: Bench) -> Iterator[Figure]:
    (seconds,) = time_commands(commands(bench), bench.rounds)
    script = "import torch; torch.zeros(1, device='cuda')" if bench.device == "cuda" else "import torch"
    import_torch = partial(run_process, *PYTHON, "-c", script, env=bench.this.environment)
    peer_seconds = statistics.median(time_call(import_torch) for _ in range(bench.rounds))
    yield Figure(
        "start-up, features to NIfTI",
        format_time(seconds),
        f"`import torch`: {format_time(peer_seconds)}",
        f"{seconds - peer_seconds:.3g} s more",
        f"{seconds / peer_seconds:.2f}",
    )
