"""Time one clip through the video model (ViT-g), and a whole video from its file to NIfTI."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
import transformers
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

import stimuli
import tribe
from agreement import check_error
from figures import Figure, compare_times, format_time, print_table, product_rate, time_call
from films import write_film
from rounds import print_profile, sample_gpu_use, take_turns
from stand_ins import Bench
from tribe.core.options import TILINGS, ExtractOptions
from tribe.engine.extractors.audio import job as audio
from tribe.engine.extractors.video import job as video
from tribe.engine.extractors.video.vjepa import IMAGE_MEAN, IMAGE_STD, ClipEncoder
from tribe.engine.loading import LoadOptions
from tribe.engine.runtime import Runtime
from tribe.inputs.opening import open_stimulus, require_raw
from tribe_weights import backbones
from tribe_weights.recipes import PUBLISHED_RECIPES

GROUPS = PUBLISHED_RECIPES["video"].groups(40)
SECONDS = stimuli.FILM_SECONDS
STOCK_LIMIT = 5e-2
LIMITS = {"fp16": 5e-3, "fp8": 2**-3}  # on seeded weights, fp8's error is as large as its rounding step


def run_stock_encoder(encoder: Any, layers: list[Any], pixels: Tensor) -> Tensor:
    """Run transformers' encoder without its predictor, and return the mean of each group of layers."""
    x, means = encoder.embeddings(pixels), {}
    for state, layer in enumerate(layers, 1):
        x = layer(x)[0]
        if any(state in group for group in GROUPS):
            means[state] = (encoder.layernorm(x) if state == len(layers) else x)[0].mean(
                0, dtype=torch.float32
            )
    return torch.stack([torch.stack([means[state] for state in group]).mean(0) for group in GROUPS])


def measure_clip(bench: Bench) -> list[Figure]:
    """Time one clip in fp16 and fp8. The contenders take turns at ten clips, seven times by default.

    The peer is transformers' encoder in bf16, without its predictor and with cuDNN's attention. It runs both
    as it is and with each layer compiled, and the faster of the two counts.
    """
    folder = bench.video
    frames = torch.randint(256, (64, 256, 256, 3), dtype=torch.uint8, device="cuda")
    mean, std = (torch.tensor(values, device="cuda") for values in (IMAGE_MEAN, IMAGE_STD))
    pixels = ((frames / 255 - mean) / std).permute(0, 3, 1, 2)[None].contiguous()
    model = transformers.VJEPA2Model.from_pretrained(folder).cuda()
    tribe_encoders = {
        name: ClipEncoder(backbones.find(folder, "video"), Runtime.choose("cuda", "triton", name))
        for name in ("fp16", "fp8")
    }
    expected = run_stock_encoder(model.encoder, list(model.encoder.layer), pixels)
    published = partial(model, pixels, output_hidden_states=True)
    published()
    print(f"as published, fp32 with the predictor: {format_time(time_call(published))}")

    encoder = transformers.VJEPA2Model.from_pretrained(folder, dtype=torch.bfloat16).encoder.cuda()
    compiled, bf16_pixels = (
        [torch.compile(layer, dynamic=False) for layer in encoder.layer],
        pixels.bfloat16(),
    )

    def stock(layers: list[Any]) -> Tensor:
        with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):  # the fastest on Hopper
            return run_stock_encoder(encoder, layers, bf16_pixels)

    runs: dict[str, Callable[[], Tensor]] = {
        "stock, bf16": partial(stock, list(encoder.layer)),
        "stock, bf16, compiled": partial(stock, compiled),
        **{name: partial(encode, frames, GROUPS) for name, encode in tribe_encoders.items()},
    }
    errors = {
        name: ((run() - expected).norm(dim=1) / expected.norm(dim=1)).max() for name, run in runs.items()
    }
    times = take_turns(runs, lambda name: time_call(runs[name], 10), 2 * bench.rounds + 1)
    seconds = {name: statistics.median(rounds) for name, rounds in times.items()}
    for name, rounds in times.items():
        spread = f"{format_time(min(rounds))} to {format_time(max(rounds))}"
        print(f"{name}: {format_time(seconds[name])} ({spread}), error {errors[name]:.1e}")
    if bench.profile:
        for name in tribe_encoders:
            print_profile(name, runs[name], repeats=10)
    for name, error in errors.items():
        check_error(name, float(error), LIMITS.get(name, STOCK_LIMIT))
    best = min(seconds[name] for name in runs.keys() - tribe_encoders.keys())
    floor = video.estimate_operations(backbones.find(folder, "video"), 0.5) / product_rate("cuda")
    return [
        compare_times("a ViT-g clip", seconds["fp16"], "best stock PyTorch", best, floor),
        compare_times("the same in fp8", seconds["fp8"], "tribe in fp16", seconds["fp16"], floor / 2),
    ]


def measure_job(bench: Bench) -> list[Figure]:
    """Time each stage from a video file to NIfTI, as the median of three runs with the models loaded.

    The feature cache is off. Sound and picture are decoded on threads from the start, so their stages hold
    only the time of their models. The GPU is idle while the file is opened, while the NIfTI file is written,
    and for most of the text stage. The share of time that it is busy therefore depends on the host and disk.
    """
    film = stimuli.film(bench)
    models = bench.backbones
    options = LoadOptions("untrained", backbones=models, cache=False)
    predictor = options.load_predictor()
    model, stages = tribe.Model(predictor, options), dict[str, list[float]]()

    @contextmanager
    def timed(name: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        stages.setdefault(name, []).append(time.perf_counter() - start)

    def run() -> None:
        with timed("all"):
            with timed("opening and hashing"):
                stimulus = require_raw(open_stimulus(film))
            with ExitStack() as stage:

                def switch_stage(name: str, done: int, total: int) -> None:
                    if not total:  # a stage announces its start with a total of 0
                        stage.close()
                        stage.enter_context(timed(name))

                features = predictor.extract(stimulus, ExtractOptions(), switch_stage)
            with timed("brain encoder"):
                prediction = model.predict(features)
            with timed("NIfTI"):
                prediction.save(bench.scratch / "brain.nii.gz")

    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    run()
    with sample_gpu_use(0.05) as samples:
        for _ in range(3):
            run()
    first, *later = stages.pop("all")
    seconds = statistics.median(later)
    print(f"first run, which loads the models: {first:.1f} s; then {min(later):.2f} to {max(later):.2f} s")
    print(f"GPU memory: {torch.cuda.max_memory_reserved() / 1e9:.1f} GB reserved at most")
    floors = {
        name: module.estimate_operations(backbones.find(models[name], name), SECONDS) / product_rate("cuda")
        for name, module in (("video", video), ("audio", audio))
    }
    rows = []
    for name, times in stages.items():
        median, floor = statistics.median(times[1:]), floors.get(name)
        floor_cells = (format_time(floor), f"{median / floor:.2f}") if floor else ("", "")
        rows.append((name, format_time(median), f"{median / seconds:.1%}", *floor_cells))
    print_table(("stage", "time", "share", "floor", "time ÷ floor"), rows)
    over_floor = f"{seconds / sum(floors.values()):.2f}"
    return [
        Figure(f"{SECONDS} s of 1080p, with the models loaded", format_time(seconds), over_floor=over_floor),
        Figure("share of that time in which the GPU is busy", f"{statistics.mean(samples):.1f}%"),
    ]


def measure_tiling(bench: Bench) -> list[Figure]:
    """Time three minutes of video from file to NIfTI in each tiling, with the models loaded and no cache.

    The two take turns in the order A B B A, so that a GPU that slows as it warms up favours neither.
    """
    film = write_film(bench.scratch / "long.mp4", 3 * SECONDS)
    model = tribe.load(
        "untrained", text_model=bench.text, audio_model=bench.audio, video_model=bench.video, cache=False
    )
    seconds = dict.fromkeys(TILINGS, 0.0)

    def run(tiling: str) -> None:
        model.predict(film, tiling=tiling).save(bench.scratch / "long.nii.gz")

    run(TILINGS[0])  # loads the models
    model.predict(
        {"audio": np.zeros((2, 1024, 6 * SECONDS), np.float32)}, tiling=TILINGS[1]
    )  # records its CUDA graph
    for tiling in (*TILINGS, *TILINGS[::-1]):
        seconds[tiling] += time_call(partial(run, tiling)) / 2
    extra = seconds["seamless"] / seconds["reference"] - 1
    figures = [Figure(f"3 minutes of 1080p, {tiling}", format_time(seconds[tiling])) for tiling in TILINGS]
    return [*figures, Figure("what seamless tiling adds", f"{extra:+.1%}")]
