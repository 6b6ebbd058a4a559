"""Time every path that has a target, and write the table and chart of docs/performance.md.

    python benchmarks/targets.py [SECTION...] [--device cpu] [--profile]

The backbones are seeded at the real sizes, and take 14 GB in a temporary folder.
"""

from __future__ import annotations

import argparse
import gc
import tempfile
from pathlib import Path

import torch
import transformers

import encoder
import figures
import small_card
import sound
import start_up
import video
import words
from stand_ins import Bench

SECTIONS = {
    "clip": video.clip,
    "job": video.job,
    "words": words.measure,
    "sound": sound.measure,
    "start-up": start_up.measure,
    "encoder": encoder.measure,
    "small-card": small_card.measure,
}
ON_A_CPU = ("sound", "start-up", "encoder")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "sections", nargs="*", metavar="SECTION", help=f"{', '.join(SECTIONS)}; the default is all"
    )
    parser.add_argument(
        "--device", choices=["cuda", "cpu"], default="cuda" if torch.cuda.is_available() else "cpu"
    )
    parser.add_argument("--profile", action="store_true", help="list the kernels by their time")
    parser.add_argument(
        "--max-autotune", action="store_true", help="add that mode to the encoder's peers; slow"
    )
    parser.add_argument(
        "--whisper", default="openai/whisper-tiny", help="whose tokenizer the seeded one takes"
    )
    options = parser.parse_args()
    possible = list(SECTIONS if options.device == "cuda" else ON_A_CPU)
    if unknown := set(options.sections) - set(possible):
        parser.error(f"{options.device} has no section {min(unknown)}; choose from {', '.join(possible)}")

    transformers.logging.disable_progress_bar()
    print(figures.machine(options.device))
    with tempfile.TemporaryDirectory() as folder, torch.no_grad():
        bench = Bench(Path(folder), options.device, options.profile, options.max_autotune, options.whisper)
        for name in options.sections or possible:
            print(f"\n{name}", flush=True)
            found = SECTIONS[name](bench)
            figures.record(found, options.device)
            print(*(figure.row(options.device) for figure in found), sep="\n", flush=True)
            gc.collect()
            torch.cuda.empty_cache()


if __name__ == "__main__":
    main()
