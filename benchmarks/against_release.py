"""Time a whole `tribe` command, from the prompt to the finished file, against an earlier checkout.

    mkdir earlier && git archive COMMIT | tar x -C earlier
    python benchmarks/against_release.py earlier predict clip.mp4 --no-cache

Each run writes a NIfTI file into a new folder. An untimed run of each fills the caches of files, bytecode and
kernels. Then the two take turns over three rounds, and the median counts.
"""

from __future__ import annotations

import argparse
import statistics
import tempfile
import time
from pathlib import Path

from checkouts import PYTHON, Checkout, list_checkouts
from figures import format_time, print_table
from processes import run_for_peak_memory

ROUNDS = 3


def run_once(checkout: Checkout, arguments: list[str], folder: Path) -> tuple[float, float]:
    """Return the seconds and the peak gigabytes of one run."""
    output, start = Path(tempfile.mkdtemp(dir=folder), "brain.nii.gz"), time.perf_counter()
    peak = run_for_peak_memory(*PYTHON, "-m", "tribe", *arguments, "-o", output, env=checkout.environment)
    return time.perf_counter() - start, peak


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("earlier", type=Path, help="the folder of the earlier checkout")
    parser.add_argument("arguments", nargs=argparse.REMAINDER, help="tribe's arguments, without -o")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        checkouts = {each.name: each for each in list_checkouts(options.earlier, Path(folder))}
        _, *rounds = (
            {name: run_once(each, options.arguments, Path(folder)) for name, each in checkouts.items()}
            for _ in range(1 + ROUNDS)
        )
    seconds = {name: statistics.median(each[name][0] for each in rounds) for name in checkouts}
    rows = [
        (name, format_time(seconds[name]), f"{max(each[name][1] for each in rounds):.2f} GB")
        for name in checkouts
    ]
    print_table(("checkout", "time", "peak memory"), rows)
    print(f"\nThis checkout is {seconds['earlier'] / seconds['this']:.2f} times as fast.")


if __name__ == "__main__":
    main()
