"""Time a whole `tribe experiment` process, from a folder of 40 images to its maps, tables and report.

It is timed once, with the feature cache off. It needs only the network and V-JEPA 2. One still image is
predicted beforehand, which fills the caches of files, bytecode and kernels.
"""

from __future__ import annotations

import json
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from agreement import check_facts
from checkouts import PYTHON
from command import Command
from figures import Figure, format_time, time_call
from processes import run_process
from stand_ins import Bench

N_IMAGES = 40
_CONDITIONS = ("faces", "places")
_IMPORTS = "import nilearn.glm.first_level, matplotlib.figure, scipy.stats, tribe.analysis.experiment_files"


def run_seconds(n_images: int) -> int:
    """Return the length of the run: 16 s of blank, an image of 1 s in every 8 s, and 8 s of blank."""
    return 16 + 8 * (n_images - 1) + 1 + 8


def write_images(folder: Path, count: int, size: tuple[int, int] = (800, 600)) -> None:
    """Write distinct JPEG images, in a subfolder for each condition."""
    random = np.random.default_rng(0)
    for index in range(count):
        (subfolder := folder / _CONDITIONS[index % len(_CONDITIONS)]).mkdir(parents=True, exist_ok=True)
        blobs = Image.fromarray(random.integers(0, 256, (24, 32, 3), np.uint8))
        blobs.resize(size, Image.Resampling.BICUBIC).save(subfolder / f"{index}.jpg")


def images(bench: Bench) -> Path:
    return bench.keep("localizer", partial(write_images, count=N_IMAGES))


def compile_libraries(bench: Bench) -> None:
    """Write the bytecode of what only an experiment imports. Users have it after `pip install`."""
    run_process(*PYTHON, "-c", _IMPORTS, env=bench.this.environment)


def warm_ups(bench: Bench) -> list[Command]:
    """Return a command that runs the same kernels as the localizer, but encodes only one clip."""
    seconds, image = run_seconds(N_IMAGES), images(bench) / _CONDITIONS[0] / "0.jpg"
    options = ["--video-model", bench.video, "--duration", seconds]
    return [Command(bench, bench.this, "one image", image, seconds, ("video",), 0, options)]


def measure(bench: Bench) -> Iterator[Figure]:
    out, summary = Path(tempfile.mkdtemp(dir=bench.scratch)), {}
    command = [*PYTHON, "-m", "tribe", "experiment", images(bench), "-o", out, "--no-cache", "--json"]
    command += ["--contrast", " - ".join(_CONDITIONS), "--device", bench.device]
    command += ["--weights", bench.checkpoint, "--video-model", bench.video]

    def run() -> None:
        summary.update(json.loads(run_process(*command, env=bench.this.environment).stdout))

    kernels = set(bench.this.kernel_cache.glob("*"))
    seconds = time_call(run)
    note = "" if set(bench.this.kernel_cache.glob("*")) == kernels else ", which compiled kernels"
    task = f"a localizer of {N_IMAGES} images ({run_seconds(N_IMAGES)} s), the whole command{note}"
    yield Figure(task, format_time(seconds))
    check_facts(
        "the localizer",
        trials=(summary["trials"], [N_IMAGES]),
        time_points=(summary["rows"], [run_seconds(N_IMAGES)]),
        backend=(summary["backend"], [bench.backend]),
        has_report=((out / "report.html").is_file(), [True]),
    )
