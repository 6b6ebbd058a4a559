"""Show how the time and memory of `tribe summarize` grow with the number of saved predictions.

    python benchmarks/summaries.py [--counts 200 2000] [--seconds 10]

Each figure is of a whole process. The files are written just before, so they may be read from the page cache.
"""

from __future__ import annotations

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np

import tribe
from figures import format_time, print_table
from processes import TRIBE, environment_with_caches, run_for_peak_memory, run_process

CASES = {"all 360 areas": (), "2 areas": ("--regions", "FFC"), "--rdm": ("--rdm",)}


def save_predictions(folder: Path, numbers: range, seconds: int) -> None:
    for number in numbers:
        values = np.random.default_rng(number).standard_normal((seconds, 20484), np.float32)
        tribe.Prediction(values).save(folder / f"clip_{number}.npz")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--counts", type=int, nargs="+", default=[200, 2000], help="numbers of predictions")
    parser.add_argument("--seconds", type=int, default=10, help="the length of each prediction")
    arguments, rows, n_saved = parser.parse_args(), [], 0
    with tempfile.TemporaryDirectory() as name:
        folder, environment = Path(name) / "predictions", environment_with_caches(Path(name))
        for count in sorted(arguments.counts):
            save_predictions(folder, range(n_saved, count), arguments.seconds)
            command = [*TRIBE, "summarize", "-o", Path(name) / "table.tsv", "--force"]
            if not n_saved:  # this writes the bytecode that an installation has
                run_process(*command, folder / "clip_0.npz", env=environment)
            n_saved, stored = count, sum(file.stat().st_size for file in folder.glob("*.npz")) / 1e6
            for case, flags in CASES.items():
                start = time.perf_counter()
                peak = run_for_peak_memory(*command, folder, *flags, env=environment) * 1000
                seconds = time.perf_counter() - start
                each = format_time(seconds / count)
                rows.append((case, f"{count:,}", f"{stored:,.0f}", format_time(seconds), each, f"{peak:.0f}"))
    columns = ("table", "predictions", "MB on disk", "time", "time for each", "peak MB")
    print_table(columns, sorted(rows, key=lambda row: list(CASES).index(row[0])))


if __name__ == "__main__":
    main()
