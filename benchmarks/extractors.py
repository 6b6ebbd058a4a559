"""Time a ViT-g clip against its peers, and a whole video from file to NIfTI, on seeded backbones.

    python benchmarks/extractors.py [--profile]

The backbones, of the real sizes, take 13 GB in a temporary folder.
"""

from __future__ import annotations

import argparse
import gc
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import av
import torch
import transformers
import triton
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

import stand_ins
import tribe
from films import write_film
from rounds import print_profile, take_turns
from tribe.network.runtime import Runtime
from tribe.prediction import Progress
from tribe.stimuli import needing_extraction, opened
from tribe.stimuli.extractors.vjepa import IMAGE_MEAN, IMAGE_STD, ClipEncoder
from tribe_weights.recipes import PUBLISHED_RECIPES

GROUPS = PUBLISHED_RECIPES["video"].groups(40)
SECONDS = 60
FP16_LIMIT = 5e-3


def stock_means(encoder: Any, layers: list[Any], pixels: Tensor) -> Tensor:
    """transformers' encoder without its predictor, keeping only the means that are needed."""
    x, means = encoder.embeddings(pixels), {}
    for state, layer in enumerate(layers, 1):
        x = layer(x)[0]
        if any(state in group for group in GROUPS):
            means[state] = (encoder.layernorm(x) if state == len(layers) else x)[0].mean(
                0, dtype=torch.float32
            )
    return torch.stack([torch.stack([means[state] for state in group]).mean(0) for group in GROUPS])


def milliseconds(run: Callable[[], object], repeats: int = 10) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(repeats):
        run()
    torch.cuda.synchronize()
    return 1000 * (time.perf_counter() - start) / repeats


@torch.no_grad()
def compare_clip(folder: Path, profile: bool) -> None:
    clip = torch.randint(256, (64, 256, 256, 3), dtype=torch.uint8, device="cuda")
    mean, std = (torch.tensor(values, device="cuda") for values in (IMAGE_MEAN, IMAGE_STD))
    pixels = ((clip / 255 - mean) / std).permute(0, 3, 1, 2)[None].contiguous()
    model = transformers.VJEPA2Model.from_pretrained(folder).cuda()
    ours = ClipEncoder(model.encoder, Runtime.choose("cuda", "triton", "fp16"))
    expected = stock_means(model.encoder, list(model.encoder.layer), pixels)
    published = partial(model, pixels, output_hidden_states=True)
    published()
    print(f"as published, fp32 with the predictor: {milliseconds(published, 2):.0f} ms")

    encoder = transformers.VJEPA2Model.from_pretrained(folder, dtype=torch.bfloat16).encoder.cuda()
    compiled, narrow = [torch.compile(layer, dynamic=False) for layer in encoder.layer], pixels.bfloat16()

    def stock(layers: list[Any]) -> Tensor:
        with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):  # the fastest on Hopper
            return stock_means(encoder, layers, narrow)

    runs: dict[str, Callable[[], Tensor]] = {
        "stock, bf16": partial(stock, list(encoder.layer)),
        "stock, bf16, compiled": partial(stock, compiled),
        "ours, fp16": partial(ours, clip, GROUPS),
    }
    errors = {
        name: ((run() - expected).norm(dim=1) / expected.norm(dim=1)).max() for name, run in runs.items()
    }
    if not errors["ours, fp16"] < FP16_LIMIT:
        raise SystemExit(f"ours is wrong: relative error {errors['ours, fp16']:.1e}")
    times = take_turns(runs, lambda name: milliseconds(runs[name]))
    medians = {name: statistics.median(rounds) for name, rounds in times.items()}
    for name, rounds in times.items():
        spread = f"{min(rounds):.1f} to {max(rounds):.1f}"
        print(f"{name}: {medians[name]:.1f} ms ({spread}), error {errors[name]:.1e}")
    print(f"ours against best stock: {medians['stock, bf16, compiled'] / medians['ours, fp16']:.2f} x")
    if profile:
        print_profile("ours", runs["ours, fp16"], repeats=10)


def time_whole_job(folder: Path) -> None:
    stimulus = write_film(folder / "film.mp4", SECONDS)
    torch.cuda.reset_peak_memory_stats()
    models: dict[str, Any] = {f"{name}_model": folder / name for name in ("text", "audio", "video")}
    model, stages = tribe.load("untrained", cache=False, **models), dict[str, list[float]]()

    @contextmanager
    def timed(name: str) -> Iterator[Progress]:
        start = time.perf_counter()
        yield lambda done, total: None
        stages.setdefault(name, []).append(time.perf_counter() - start)

    for _ in range(4):
        with timed("all"):
            with timed("opening and hashing"):
                given = needing_extraction(opened(stimulus))
            features = model._extract(given, timed)
            with timed("brain encoder"):
                prediction = model.predict(features)
            with timed("NIfTI"):
                prediction.save(folder / "brain.nii.gz")
    first, *later = stages["all"]
    print(f"{SECONDS} s of 1080p ({stimulus.stat().st_size / 1e6:.0f} MB), {features}")
    print(f"first run, which loads the models: {first:.1f} s; then {min(later):.2f} to {max(later):.2f} s")
    for name, times in stages.items():
        median = statistics.median(times[1:])
        print(f"  {name}: {median:.2f} s, {median / statistics.median(later):.1%}")
    free, total = torch.cuda.mem_get_info()
    peak = torch.cuda.max_memory_reserved()
    print(
        f"GPU memory: {peak / 1e9:.1f} GB reserved at most; {(total - free) / 1e9:.1f} GB in use on the card"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--profile", action="store_true", help="list our clip's kernels by time")
    options = parser.parse_args()
    if not torch.cuda.is_available():
        print("This benchmark needs an NVIDIA GPU.")
        return
    versions = ", ".join(
        f"{module.__name__} {module.__version__}" for module in (torch, triton, transformers, av)
    )
    print(f"{torch.cuda.get_device_name()}; {versions}")
    transformers.logging.disable_progress_bar()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        stand_ins.save_text_model(folder / "text", stand_ins.LLAMA_3B)
        stand_ins.save_audio_model(folder / "audio", stand_ins.W2V_BERT)
        stand_ins.save_video_model(folder / "video", stand_ins.VIT_G)
        gc.collect()
        torch.cuda.empty_cache()
        time_whole_job(folder)
        compare_clip(folder / "video", options.profile)


if __name__ == "__main__":
    main()
