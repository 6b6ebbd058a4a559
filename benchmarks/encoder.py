"""Time the brain encoder against its peers, with features and predictions on the GPU.

    python benchmarks/encoder.py [--windows 1 8 64] [--max-autotune] [--profile]

Contenders take turns over several rounds, because a card under load lowers its clocks.
"""

from __future__ import annotations

import argparse
import statistics
import warnings
from collections.abc import Callable
from functools import partial

import torch
import triton
from torch import Tensor
from triton.testing import do_bench

import tribe_weights
from peers import Peer, as_published, fastest_attention, stock_variants
from rounds import ROUNDS, print_profile, take_turns
from tribe.network.fused import FusedNetwork
from tribe.network.graphs import Graphs
from tribe.network.runtime import Runtime

FP16_LIMIT = 3e-3
Run = Callable[[], object]


def replayed(peer: Peer, features: Tensor) -> tuple[Run, Tensor]:
    """The peer in a CUDA graph, and its result."""
    for _ in range(3):
        peer(features)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = peer(features)

    def replay(weights_stay_alive: Peer = peer) -> None:
        graph.replay()

    replay()
    return replay, out


def checked_error(name: str, out: Tensor, expected: Tensor) -> float:
    error = float((out - expected).norm() / expected.norm())
    if not error < FP16_LIMIT:
        raise SystemExit(f"{name} is wrong: relative error {error:.1e}")
    return error


def timings(runs: dict[str, Run]) -> dict[str, list[float]]:
    """Each contender's median ms in each round."""
    return take_turns(runs, lambda name: do_bench(runs[name], return_mode="median"))


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "--windows", type=int, nargs="+", default=[1, 8, 64], choices=[2**i for i in range(7)]
    )
    parser.add_argument("--max-autotune", action="store_true", help="add that mode; minutes per batch size")
    parser.add_argument("--profile", action="store_true", help="list each side's kernels")
    options = parser.parse_args()
    if not torch.cuda.is_available():
        raise SystemExit("this benchmark needs an NVIDIA GPU")
    warnings.filterwarnings("ignore", category=FutureWarning, module="x_transformers")

    checkpoint, runtime = tribe_weights.load("untrained"), Runtime.choose("cuda", "triton", "fp16")
    config, device = checkpoint.config, runtime.device
    network = FusedNetwork(checkpoint, device, torch.float16, runtime.architecture)
    network.use_subject(0)
    graphs, published = Graphs(network, device), as_published(checkpoint, device)
    modes = ["default", "max-autotune-no-cudagraphs"] if options.max_autotune else ["default"]
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}, triton {triton.__version__}")

    for windows in options.windows:
        features = torch.randn(windows, config.input_channels, config.window_steps, device=device)
        present = torch.ones(windows, len(config.features), dtype=torch.bool, device=device)
        expected = published(features)
        errors = {"as published": 0.0, "ours": checked_error("ours", graphs(features, present), expected)}
        runs: dict[str, Run] = {"as published": partial(published, features)}
        for name, peer in stock_variants(
            checkpoint, device, fastest_attention(config, windows, device), modes
        ):
            runs[name], out = replayed(peer, features)
            errors[name] = checked_error(name, out, expected)
        runs["ours"] = graphs.captured[windows].graph.replay

        times = timings(runs)
        ms = {name: statistics.median(rounds) for name, rounds in times.items()}
        best = min(set(ms) - {"ours", "as published"}, key=ms.__getitem__)
        print(f"\n{windows} windows: median ms (range over {ROUNDS} rounds), error against as published")
        for name, rounds in times.items():
            print(f"  {ms[name]:8.3f} ({min(rounds):.3f} to {max(rounds):.3f})  {errors[name]:.1e}  {name}")
        ratios = ms[best] / ms["ours"], ms["as published"] / ms["ours"]
        print("  ours is {:.3f} x best stock PyTorch and {:.1f} x as published".format(*ratios), flush=True)
        if options.profile:
            print_profile("ours", runs["ours"])
            print_profile(best, runs[best])


if __name__ == "__main__":
    main()
