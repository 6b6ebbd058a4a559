"""Score a synthetic study, and one with ten times as many runs. Print the time and peak memory of each.

The stimuli are saved predictions, so the time is that of scoring alone.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

N_VERTICES, TR = 20484, 1.49
# The peak is read from /proc, because the one that getrusage reports is inherited from the parent.
_JOB = """
import contextlib, io, json, re, sys, time
import scipy.stats, tribe.analysis.study_scores
from tribe.cli import main
start = time.perf_counter()
with contextlib.redirect_stderr(io.StringIO()) as messages:
    assert main(["score", sys.argv[1]]) == 0, messages.getvalue()
peak = int(re.search(r"VmHWM:\\s+(\\d+)", open("/proc/self/status").read())[1]) / 1024
print(json.dumps([time.perf_counter() - start, peak]))
"""


def write_study(folder: Path, n_stimuli: int, n_subjects: int, seconds: int) -> list[str]:
    """Write the files, and return the table's rows."""
    random, rows = np.random.default_rng(0), []
    for stimulus in range(n_stimuli):
        np.save(folder / f"film{stimulus}.npy", random.standard_normal((seconds, N_VERTICES), np.float32))
        for subject in range(n_subjects):
            name, shape = f"film{stimulus}_sub{subject}.npy", (int((seconds + 5) / TR), N_VERTICES)
            np.save(folder / name, random.standard_normal(shape, np.float32))
            rows.append(f"sub{subject}\tfilm{stimulus}.npy\t{name}\t{TR}\n")
    return rows


def measure(folder: Path, rows: list[str]) -> list[float]:
    (table := folder / "runs.tsv").write_text("subject\tstimulus\trecording\ttr\n" + "".join(rows))
    job = subprocess.run([sys.executable, "-c", _JOB, table], check=True, stdout=subprocess.PIPE)
    return list(json.loads(job.stdout.splitlines()[-1]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--subjects", type=int, default=4)
    parser.add_argument("--seconds", type=int, default=300, help="the length of each stimulus")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        rows = write_study(Path(folder), 10, options.subjects, options.seconds)
        for n_runs in (options.subjects, len(rows)):
            seconds, megabytes = measure(Path(folder), rows[:n_runs])
            print(f"{n_runs} runs of {options.seconds} s: {seconds:.1f} s, peak {megabytes:.0f} MB")


if __name__ == "__main__":
    main()
