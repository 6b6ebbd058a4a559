"""Time tribe against its peers and an earlier checkout, and print the figures as a Markdown table.

    python benchmarks/main.py [SECTION...] [--earlier FOLDER] [--rounds 3] [--folder DIR] [--device cpu]

The backbones have seeded random weights at the real sizes, and take 15 GB on disk.
The table's last column is the time divided by its floor; `figures.py` explains floors.
A section that fails does not stop the later ones, but the exit status is then 1.
"""

from __future__ import annotations

import argparse
import gc
import os
import tempfile
import time
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import torch
import transformers

import encoder
import explanation
import figures
import localizer
import long_film
import long_text
import short_clip
import small_card
import sound
import start_up
import stimuli
import video
import words
from checkouts import PYTHON, list_checkouts
from command import Command
from figures import Figure
from processes import run_process
from stand_ins import Bench

_BYTES_PER_COMMAND = 15e9  # of GPU memory


class Section(NamedTuple):
    """A measurement, and what can be done for it beforehand, side by side with other sections' work."""

    measure: Callable[[Bench], Iterable[Figure]]
    films: Sequence[Callable[[Bench], object]] = ()
    warm_ups: Callable[[Bench], list[Command]] = lambda bench: []


def _this_clip(bench: Bench) -> list[Command]:
    return short_clip.commands(bench)[:1]


SECTIONS = {
    "short": Section(short_clip.measure, [stimuli.clip], short_clip.commands),
    "speech": Section(short_clip.measure_speech, [stimuli.clip], short_clip.speech_commands),
    "first-run": Section(short_clip.measure_first_run, [stimuli.clip], _this_clip),
    "command": Section(long_film.measure_command, [stimuli.clip, stimuli.film], _this_clip),
    "loaded": Section(long_film.measure_loaded, [stimuli.clip, stimuli.film]),
    "localizer": Section(localizer.measure, [localizer.compile_libraries], localizer.warm_ups),
    "explain": Section(explanation.measure, [stimuli.clip, stimuli.film]),
    "story": Section(long_text.measure_story, warm_ups=long_text.warm_ups),
    "book": Section(long_text.measure_book),
    "start-up": Section(start_up.measure, warm_ups=start_up.commands),
    "clip": Section(video.measure_clip),
    "job": Section(video.measure_job, [stimuli.film]),
    "tiling": Section(video.measure_tiling),
    "words": Section(words.measure),
    "sound": Section(sound.measure),
    "encoder": Section(encoder.measure),
    "small-card": Section(small_card.measure),
}
CPU_SECTIONS = ("sound", "start-up", "encoder")


@contextmanager
def report_failure(name: str, failed: list[str]) -> Iterator[None]:
    """Print an error and add `name` to `failed`, so that the other sections can still run."""
    try:
        yield
    except (Exception, SystemExit) as error:
        print(
            f"{name} FAILED: {error if isinstance(error, SystemExit) else traceback.format_exc()}", flush=True
        )
        failed.append(name)


def prepare(bench: Bench, names: Sequence[str], failed: list[str]) -> None:
    """Write the films while the models are being saved, and then run the untimed commands side by side."""
    commands: dict[tuple[str, Path], Command] = {}
    with ThreadPoolExecutor() as pool:
        films = {write for name in names for write in SECTIONS[name].films}
        work: list[Future[Any]] = [pool.submit(write, bench) for write in films]
        if films:  # compiling these libraries' bytecode would otherwise delay each warm-up
            script = "import torch, triton, transformers.modeling_utils"
            work.append(pool.submit(run_process, *PYTHON, "-c", script, env=bench.this.environment))
        for name in names:
            with report_failure(name, failed):
                commands |= {
                    (each.checkout.name, each.stimulus): each for each in SECTIONS[name].warm_ups(bench)
                }
    release_memory()
    n_at_once = int(torch.cuda.mem_get_info()[0] / _BYTES_PER_COMMAND) if bench.device == "cuda" else 1
    with ThreadPoolExecutor(1) as disk, ThreadPoolExecutor(max(1, n_at_once)) as pool:
        disk.submit(os.sync)
        runs = [pool.submit(command.run) for command in commands.values()]
    for future in (*work, *runs):
        with report_failure("preparing", failed):
            future.result()


def release_memory() -> None:
    gc.collect()
    torch.cuda.empty_cache()


def run_sections(bench: Bench, names: Sequence[str]) -> None:
    """Print each figure as soon as it is known, and all of them together at the end."""
    print(machine := figures.describe_machine(bench.device), flush=True)
    rows, failed, start = list[Figure](), list[str](), time.perf_counter()
    prepare(bench, names, failed)
    for name in [name for name in names if name not in failed]:
        print(f"\n{name} (after {time.perf_counter() - start:.0f} s)", flush=True)
        with report_failure(name, failed):
            for figure in SECTIONS[name].measure(bench):
                rows.append(figure)
                print(" | ".join(filter(None, figure)), flush=True)
        release_memory()
    print(f"\nThat took {time.perf_counter() - start:.0f} s, with --rounds {bench.rounds}.\n\n{machine}")
    figures.print_table(figures.COLUMNS, rows)
    if failed:
        raise SystemExit(
            f"\nThese failed, so do not rely on their figures: {', '.join(dict.fromkeys(failed))}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "sections", nargs="*", metavar="SECTION", help=f"{', '.join(SECTIONS)}; the default is all"
    )
    parser.add_argument(
        "--device", choices=["cuda", "cpu"], default="cuda" if torch.cuda.is_available() else "cpu"
    )
    parser.add_argument("--earlier", type=Path, help="the folder of an earlier checkout to compare with")
    parser.add_argument("--rounds", type=int, default=3, help="the number of runs whose median counts")
    parser.add_argument("--folder", type=Path, help="keep the models, films and caches here, and reuse them")
    parser.add_argument("--profile", action="store_true", help="list the kernels by their time")
    parser.add_argument(
        "--max-autotune", action="store_true", help="also compile the encoder's peers in this slow mode"
    )
    parser.add_argument(
        "--whisper", default="openai/whisper-tiny", help="the Whisper whose tokenizer the seeded one uses"
    )
    options = parser.parse_intermixed_args()
    available = list(SECTIONS if options.device == "cuda" else CPU_SECTIONS)
    if unknown := set(options.sections) - set(available):
        parser.error(f"{options.device} has no section {min(unknown)}; choose from {', '.join(available)}")
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")

    transformers.logging.disable_progress_bar()
    with tempfile.TemporaryDirectory() as scratch, torch.no_grad():
        (folder := (options.folder or Path(scratch, "kept")).absolute()).mkdir(parents=True, exist_ok=True)
        checkouts = tuple(list_checkouts(options.earlier, folder / "caches"))
        bench = Bench(
            folder,
            Path(scratch),
            checkouts,
            options.device,
            options.rounds,
            options.profile,
            options.max_autotune,
            options.whisper,
        )
        os.environ["TRITON_CACHE_DIR"] = str(bench.this.kernel_cache)  # for the sections that run in here
        run_sections(bench, options.sections or available)


if __name__ == "__main__":
    main()
