"""Show how the peak memory of `tribe experiment` grows from 40 images to 400.

    python benchmarks/long_run.py

The growth should be at most twice the size of the longer run's features and prediction. The models are small
and run on the CPU, but the prediction has all its 20,484 vertices.
"""

from __future__ import annotations

import tempfile
from pathlib import Path

from figures import print_table
from localizer import N_IMAGES, run_seconds, write_images
from processes import TRIBE, run_for_peak_memory
from stand_ins import save_small_checkpoint, save_video_model
from tribe_weights.config import FEATURE_RATE
from tribe_weights.untrained import OUTPUTS

_WIDTH = 48
_VIDEO = {"hidden_size": _WIDTH, "num_hidden_layers": 2, "num_attention_heads": 2, "crop_size": 16}
_PREDICTOR = {"pred_hidden_size": 12, "pred_num_hidden_layers": 1}


def save_models(folder: Path) -> list[object]:
    """Save a small network and V-JEPA 2, and return the options that name them."""
    video = save_video_model(folder / "video", _VIDEO | _PREDICTOR)
    save_small_checkpoint(folder / "checkpoint", {"video": (1, _WIDTH)}, OUTPUTS)
    return ["--weights", folder / "checkpoint", "--video-model", video]


def main() -> None:
    rows, peaks = [], []
    with tempfile.TemporaryDirectory() as name:
        options = [*save_models(folder := Path(name)), "--device", "cpu", "--cache-dir", folder / "cache"]
        for count in (N_IMAGES, 10 * N_IMAGES):
            write_images(images := folder / f"images{count}", count)
            gigabytes = run_for_peak_memory(
                *TRIBE, "experiment", images, "-o", folder / f"out{count}", *options
            )
            peaks.append(1000 * gigabytes)
            results = 4 * run_seconds(count) * (OUTPUTS + FEATURE_RATE * _WIDTH) / 1e6
            rows.append((str(count), f"{peaks[-1]:.0f}", f"{results:.0f}"))
    print_table(("trials", "peak MB", "MB of features and prediction"), rows)
    growth = peaks[1] - peaks[0]
    print(
        f"\nThe peak grew by {growth:.0f} MB, which is {growth / results:.2f} times the longer run's results."
    )
    if growth > 2 * results:
        raise SystemExit("That is more than twice their size.")


if __name__ == "__main__":
    main()
