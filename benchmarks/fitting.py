"""Time `tribe fit` on an hour of one subject's synthetic data, from existing features, as a whole process.

    python benchmarks/fitting.py [--device cuda] [--minutes 60]

The network is the full-size untrained one. The targets are 3 minutes and 4 GB on two cores.
"""

from __future__ import annotations

import argparse
import resource
import tempfile
import time
from pathlib import Path

import numpy as np
from scipy.ndimage import uniform_filter1d

from processes import TRIBE, run_for_peak_memory
from tribe.core.spaces import N_VERTICES
from tribe.inputs.heads import read_head
from tribe_weights.untrained import FEATURE_DIMS

N_RUNS, N_CAUSES, LAG = 6, 32, 5


def write_study(folder: Path, seconds: int) -> Path:
    """Write runs whose features and recordings mix the same slow causes, and return their table."""
    random = np.random.default_rng(0)
    to_vertices = random.standard_normal((N_CAUSES, N_VERTICES), np.float32) / N_CAUSES**0.5
    to_features = {
        name: random.standard_normal((*size, N_CAUSES), np.float32) / N_CAUSES**0.5
        for name, size in FEATURE_DIMS.items()
    }
    lines = ["subject\tstimulus\trecording\ttr"]
    for run in range(N_RUNS):
        causes = 3 * uniform_filter1d(random.standard_normal((N_CAUSES, 2 * seconds), np.float32), 9)
        np.savez(folder / f"film{run}.npz", **{name: mix @ causes for name, mix in to_features.items()})
        recording = 2 * random.standard_normal((seconds + LAG, N_VERTICES), np.float32)
        recording[LAG:] += causes[:, ::2].T @ to_vertices
        np.save(folder / f"bold{run}.npy", recording)
        lines.append(f"sub-01\tfilm{run}.npz\tbold{run}.npy\t1")
    (table := folder / "runs.tsv").write_text("\n".join(lines) + "\n")
    return table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--minutes", type=int, default=60)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder, start = Path(name), time.perf_counter()
        table = write_study(folder, 60 * arguments.minutes // N_RUNS)
        made = time.perf_counter()
        options = ("--weights", "untrained", "--device", arguments.device, "--no-cache")
        peak = run_for_peak_memory(*TRIBE, "fit", table, "-o", folder / "heads", *options)
        seconds, usage = time.perf_counter() - made, resource.getrusage(resource.RUSAGE_CHILDREN)
        head = read_head(folder / "heads/sub-01.safetensors")
    print(
        f"{arguments.minutes} minutes of one subject on {arguments.device}: {seconds:.1f} s "
        f"({usage.ru_utime + usage.ru_stime:.0f} s of CPU time) and {peak:.2f} GB of host memory, after "
        f"{made - start:.1f} s to make the data.\n"
        f"Held-out r {head.score:.3f}; the average subject's {head.average_score:.3f}; the truth's 0.447."
    )
    if head.score < head.average_score + 0.15:
        raise SystemExit("the planted subject was not learnt")


if __name__ == "__main__":
    main()
