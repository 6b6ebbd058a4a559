"""Time `tribe predict` on a folder, as a whole process.

    python benchmarks/folders.py speed [--files 200]      # on a GPU, against a loop of the published network
    python benchmarks/folders.py scale [--files 1000]     # that many short stimuli, then ten times as many

`speed` needs 13 GB in the temporary folder.
"""

from __future__ import annotations

import argparse
import os
import shutil
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import nibabel
import numpy as np
import torch

import tribe
import tribe_weights
from agreement import FP16_LIMIT, check_same_values
from peers import as_published
from processes import TRIBE, run_for_peak_memory
from rounds import sample_gpu_use
from stand_ins import save_small_checkpoint
from tribe.core.threads import core_count
from tribe_weights.untrained import FEATURE_DIMS, untrained

LOOP_FILES = 5  # the loop is slow, so it is timed on only this many files


class Cost(NamedTuple):
    """What one run of `tribe predict` took."""

    seconds: float
    cores: float  # the number that were busy, on average
    gigabytes: float  # peak memory


def run_predict(*arguments: object) -> Cost:
    before, start = os.times(), time.perf_counter()
    gigabytes = run_for_peak_memory(*TRIBE, "predict", *arguments)
    seconds, after = time.perf_counter() - start, os.times()
    busy = after.children_user + after.children_system - before.children_user - before.children_system
    return Cost(seconds, busy / seconds, gigabytes)


@torch.no_grad()
def time_loop(paths: list[Path], weights: Path, out: Path, suffix: str) -> float:
    """Predict and save each file with the published network, and return the median seconds per file.

    The first file warms the network up and is not counted. NIfTI files use tribe's projection.
    """
    network = as_published(tribe_weights.load(weights), torch.device("cuda"))
    times = []
    for path in paths:
        start = time.perf_counter()
        with np.load(path) as file:
            features = np.concatenate([file[name].reshape(-1, 200) for name in FEATURE_DIMS])
        values = network(torch.from_numpy(features)[None].cuda())[0].cpu().numpy()
        if suffix == "npy":
            np.save(out / f"{path.stem}.npy", values)
        else:
            nibabel.save(
                tribe.Prediction(np.ascontiguousarray(values)).to_nifti(), out / f"{path.stem}.nii.gz"
            )
        times.append(time.perf_counter() - start)
    return float(np.median(times[1:]))


def measure_speed(folder: Path, n_files: int) -> None:
    """Time tribe against the loop, and check that the files that both wrote hold the same values."""
    print(f"{torch.cuda.get_device_name()}, {core_count()} cores; {n_files} files of 100 s")
    tribe_weights.save(untrained(), weights := folder / "weights.safetensors")
    (inputs := folder / "in").mkdir()
    random = np.random.default_rng(0)
    for index in range(n_files):
        arrays = {name: random.random((*size, 200), np.float32) - 0.5 for name, size in FEATURE_DIMS.items()}
        np.savez(inputs / f"{index:04}.npz", allow_pickle=False, **arrays)
    run_predict(
        inputs, "-o", folder / "warm", "--weights", weights, "--format", "npy"
    )  # compiles the kernels
    for suffix in ("nii.gz", "npy"):
        out = folder / suffix.replace(".", "-")
        os.sync()  # otherwise the run could wait for the disk to finish this script's own writes
        with sample_gpu_use(0.1) as gpu_use:
            cost = run_predict(inputs, "-o", out, "--weights", weights, "--format", suffix)
        finish_times = [path.stat().st_mtime for path in out.glob(f"0*.{suffix}")]
        per_file = (max(finish_times) - min(finish_times)) / (n_files - 1)

        loop_inputs = sorted(inputs.iterdir())[: LOOP_FILES + 1]
        loop_per_file = time_loop(loop_inputs, weights, folder, suffix)
        names = [f"{path.stem}.{suffix}" for path in loop_inputs]
        error = max(check_same_values(out / name, folder / name, FP16_LIMIT) for name in names)
        shutil.rmtree(out)

        loop_total = n_files * loop_per_file
        print(f".{suffix}: the loop takes {loop_per_file:.3f} s a file, so {loop_total:.1f} s after start-up")
        print(f"  tribe, whole process: {cost.seconds:.1f} s, {loop_total / cost.seconds:.2f} x as fast")
        print(f"  from first file to last: {per_file:.4f} s a file, {loop_per_file / per_file:.2f} x as fast")
        print(f"  busy: GPU {np.mean(gpu_use):.1f}%, {cost.cores:.1f} cores")
        print(f"  peak memory {cost.gigabytes:.1f} GB; the values differ by {error:.1e} at most")


def measure_scale(folder: Path, n_files: int) -> None:
    """Time ever larger folders with a tiny network, so that the time is that of handling the files."""
    save_small_checkpoint(weights := folder / "weights", {"audio": (1, 8)}, 1000)
    random = np.random.default_rng(0)
    for count in (1, n_files, 10 * n_files):
        (inputs := folder / f"in{count}").mkdir()
        for index in range(count):
            np.savez(inputs / f"{index}.npz", audio=random.random((1, 8, 6), np.float32))
        out = folder / f"out{count}"
        arguments = (inputs, "-o", out, "--weights", weights, "--format", "npy", "--device", "cpu")
        first, again = run_predict(*arguments), run_predict(*arguments)
        print(
            f"{count:,} stimuli: {first.seconds:.1f} s and {first.gigabytes:.2f} GB; "
            f"with nothing left to do, {again.seconds:.1f} s and {again.gigabytes:.2f} GB"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("part", choices=["speed", "scale"])
    parser.add_argument("--files", type=int)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        if options.part == "scale":
            measure_scale(Path(name), options.files or 1000)
        elif torch.cuda.is_available():
            measure_speed(Path(name), options.files or 200)
        else:
            print("This benchmark needs an NVIDIA GPU.")


if __name__ == "__main__":
    main()
