"""`tribe predict` on one feature file of 100 s, as a whole process, against Python that only starts torch."""

from __future__ import annotations

import os
import subprocess
import sys
from functools import partial
from typing import Any

import numpy as np
import torch

from figures import Figure, duration, seconds_for
from files import TRIBE, median_seconds
from stand_ins import Bench
from tribe_weights.untrained import FEATURE_DIMS, untrained


def measure(bench: Bench) -> list[Figure]:
    (folder := bench.folder / "start-up").mkdir()
    checkpoint, random = untrained(), np.random.default_rng(0)
    tensors = {f"model.{name}": tensor for name, tensor in checkpoint.tensors.items()}
    torch.save({"state_dict": tensors, "model_build_args": checkpoint.build_args}, folder / "best.ckpt")
    (folder / "config.yaml").write_text(checkpoint.config_text)
    arrays: dict[str, Any] = {
        name: random.standard_normal((*size, 200), np.float32) for name, size in FEATURE_DIMS.items()
    }
    np.savez(folder / "clip.npz", **arrays)

    # Both sides keep their bytecode, as after `pip install`, even where this installation has none.
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    environment |= {"PYTHONPYCACHEPREFIX": str(folder / "bytecode"), "TRITON_CACHE_DIR": str(folder / "warm")}
    run = partial(subprocess.run, cwd=folder, env=environment, check=True, capture_output=True, text=True)
    predict = [
        *TRIBE,
        "predict",
        "clip.npz",
        "-o",
        "brain.nii.gz",
        "--weights",
        ".",
        "--device",
        bench.device,
    ]
    bare = [
        sys.executable,
        "-c",
        "import torch" + "; torch.zeros(1, device='cuda')" * (bench.device == "cuda"),
    ]
    said = run(predict).stderr
    seconds = median_seconds({"ours": partial(run, predict), "bare": partial(run, bare)}, rounds=5)
    ours, peer = seconds["ours"], f"`import torch`: {duration(seconds['bare'])}"
    found = [
        Figure(
            "start-up, features to NIfTI",
            duration(ours),
            peer,
            ours - seconds["bare"],
            3,
            "s more",
            True,
            ours / seconds["bare"],
        )
    ]
    if bench.device == "cuda":
        if "Compiling" not in said or "Compiling" in run(predict).stderr:
            raise SystemExit("the first run, and that alone, must say that it compiles")
        first = seconds_for(
            partial(run, predict, env=environment | {"TRITON_CACHE_DIR": str(folder / "cold")})
        )
        found.append(
            Figure(
                "its very first run",
                duration(first),
                f"later runs: {duration(ours)}",
                first - ours,
                20,
                "s more",
                True,
            )
        )
    return found
