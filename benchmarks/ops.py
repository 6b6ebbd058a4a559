"""Time each op of `tribe_kernels` beside its peers in stock PyTorch, and print a Markdown table.

    python benchmarks/ops.py [OP ...] [--profile] [--warm I/N]

The op and its peers take turns over several rounds, because a card under load lowers its clocks. Unless a
case says "eager", each is timed as a CUDA graph of several calls, so launches cost nothing and small inputs
stay in the L2 cache. A ratio is the peer's time divided by the op's, so below 1 the peer is faster.

A case or peer that fails is reported and left out, and the exit status is then 1. Much of a first run is
spent compiling. To fill the compilers' caches sooner, first run `--warm 1/N` to `--warm N/N` side by side.
"""

from __future__ import annotations

import argparse
import itertools
import re
import statistics
import traceback
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
import torch._dynamo.config
import torch._functorch.config
import torch._inductor.config
import triton
from torch import Tensor

from op_cases import OPS, Case, Form, randn
from rounds import take_turns

CALLS, ROUND_MS = 10, 10
AGREEMENT = 3e-2  # the relative error allowed between two results in bf16; a wrong one is off by far more
LIBRARY = "tribe_kernels"
Run = Callable[[], tuple[Tensor, ...]]
Batch = Callable[[], None]


def prepare_run(form: Form, case: Case) -> Run:
    """Return a function that runs the timed part of the case: forward, backward or both."""
    inputs = [x.requires_grad_(case.timed != "forward") for x in case.inputs]

    def forward() -> tuple[Tensor, ...]:
        result = form(*inputs)
        return result if isinstance(result, tuple) else (result,)

    if case.timed == "forward":
        return forward
    outputs, generator = forward(), torch.Generator("cuda").manual_seed(1)
    grads = [
        torch.empty_like(y).copy_(torch.randn(y.shape, device="cuda", generator=generator)) for y in outputs
    ]
    if case.timed == "backward":
        return lambda: torch.autograd.grad(outputs, inputs, grads, retain_graph=True)
    return lambda: torch.autograd.grad(forward(), inputs, grads)


def check_agreement(results: tuple[Tensor, ...], expected: tuple[Tensor, ...]) -> None:
    """Raise unless a peer's results agree with the library's."""
    for got, wanted in zip(results, expected, strict=True):
        if wanted.is_floating_point():  # `torch.topk` breaks ties its own way
            error = float((got.float() - wanted.float()).norm() / wanted.float().norm())
            if not error < AGREEMENT:
                raise ValueError(f"the peer and {LIBRARY} differ by {error:.1e}")


def batch_of(run: Run, graphed: bool) -> Batch:
    """Return a function that makes `CALLS` calls of `run`, from a CUDA graph if `graphed` is set."""

    def calls() -> None:
        for _ in range(CALLS):
            run()

    if not graphed:
        return calls
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=torch.cuda.current_stream()):
        calls()
    return graph.replay


def milliseconds(batch: Batch, repeats: int) -> float:
    """Return the mean time that one batch takes on the GPU."""
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    batch()  # so that the GPU is busy, and at the clock speed of this load, when timing starts
    start.record()
    for _ in range(repeats):
        batch()
    end.record()
    end.synchronize()
    return float(start.elapsed_time(end) / repeats)


def microseconds(batches: dict[str, Batch]) -> dict[str, float]:
    """Return the median time of one call for each of the batches."""
    repeats = {name: max(round(ROUND_MS / milliseconds(batch, 1)), 1) for name, batch in batches.items()}
    times = take_turns(batches, lambda name: milliseconds(batches[name], repeats[name]))
    return {name: 1e3 / CALLS * statistics.median(rounds) for name, rounds in times.items()}


def copy_rate() -> float:
    """Measure how many TB/s a copying kernel reads and writes.

    It multiplies by 1, because inside a CUDA graph `copy_` would use the slower copy engine.
    """
    x = randn(2**28)
    return 2 * x.nbytes / microseconds({"copy": batch_of(lambda: (x * 1,), graphed=True)})["copy"] / 1e6


def print_profile(run: Run) -> None:
    """Print the time that each kernel takes in one call."""
    with torch.profiler.profile() as profile:
        batch_of(run, graphed=False)()
        torch.cuda.synchronize()
    for event in sorted(profile.key_averages(), key=lambda event: -event.device_time_total):
        if event.device_type.name == "CUDA":
            print(f"    {event.device_time_total / CALLS:8.1f} µs  {event.key[:70]}")


@contextmanager
def reporting(label: str, failures: list[str]) -> Iterator[None]:
    """Print any error under this label, add the label to `failures`, and carry on."""
    try:
        yield
    except Exception:
        print(f"FAILED: {label}\n{traceback.format_exc(limit=-3)}", flush=True)
        failures.append(label)


def warm(case: Case, label: str, failures: list[str]) -> None:
    """Run the op and its peers once, so that their compiled kernels reach the caches."""
    for name, form in {LIBRARY: case.library_op, **case.peers}.items():
        if name != "max-autotune":  # it would keep a kernel that it chose while others shared the GPU
            with reporting(f"{label} {name}", failures):
                prepare_run(form, case)()
                torch.cuda.synchronize()


def print_row(case: Case, label: str, copy: float, failures: list[str]) -> None:
    """Time the op beside each peer that agrees with it, and print the row that begins with `label`."""
    library_run = prepare_run(case.library_op, case)
    expected = tuple(y.detach() for y in library_run())
    batches, runs = {LIBRARY: batch_of(library_run, case.graphed)}, {}
    for name, form in case.peers.items():
        with reporting(f"{label} {name}", failures):
            runs[name] = prepare_run(form, case)  # keep it, since a CUDA graph does not own its inputs
            check_agreement(runs[name](), expected)
            batches[name] = batch_of(runs[name], case.graphed)
    times = microseconds(batches)
    op_time = times.pop(LIBRARY)
    rate = f"{case.flops / op_time / 1e6:.0f} TFLOP/s"
    if case.bytes_moved:
        speed = case.bytes_moved / op_time / 1e6
        rate = f"{speed:.2f} TB/s, {speed / copy:.0%}"
    ratios = [f"{times[name] / op_time:.2f} {name}" for name in sorted(times, key=times.__getitem__)]
    best, *others = ratios or ["no peer ran"]
    print(f"{label} {op_time:.1f} | {rate} | {best} | {'; '.join(others)} |", flush=True)


def parse_share(text: str) -> tuple[int, int]:
    """Return the two numbers of I/N."""
    match = re.fullmatch(r"(\d+)/(\d+)", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise argparse.ArgumentTypeError(f"expected I/N with I from 1 to N, such as 3/12, got {text!r}")
    return int(match[1]), int(match[2])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("ops", nargs="*", metavar="OP", help=f"any of {', '.join(OPS)}; all by default")
    parser.add_argument(
        "--profile", action="store_true", help="list the op's kernels and their times under each row"
    )
    parser.add_argument(
        "--warm", type=parse_share, metavar="I/N", help="run share I of N of the cases once, and time nothing"
    )
    options = parser.parse_args()
    if unknown := set(options.ops) - set(OPS):
        parser.error(f"no op is called {', '.join(unknown)}; choose from {', '.join(OPS)}")
    if not torch.cuda.is_available():
        raise SystemExit("this benchmark needs an NVIDIA GPU")
    warnings.filterwarnings("ignore", category=UserWarning, module="torch|op_peers")
    # A compiled backward must be able to run more than once, and each peer is compiled for every size.
    torch._functorch.config.donated_buffer = False  # noqa: SLF001
    torch._dynamo.config.recompile_limit = 32  # noqa: SLF001
    # A compiled peer must choose its launch settings in the timed run, when it has the GPU to itself.
    torch._inductor.config.autotune_local_cache = False  # noqa: SLF001
    torch.cuda.set_stream(torch.cuda.Stream())  # a backward is captured on the stream of its forward

    if not options.warm:
        copy = copy_rate()
        print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}, triton {triton.__version__}")
        print(f"A copy moves {copy:.2f} TB/s.\n")
        print("| op | case | µs | rate | against the fastest peer | against the others |\n|" + "---|" * 6)
    failures: list[str] = []
    numbers = itertools.count()
    for op in options.ops or OPS:
        with reporting(f"the remaining cases of {op}", failures):
            torch.manual_seed(0)
            torch.compiler.reset()
            for case in OPS[op]():
                title = case.name if case.timed == "forward" else f"{case.name}, {case.timed}"
                label = f"| {op} | {title} |"
                if not options.warm:
                    with reporting(label, failures):
                        print_row(case, label, copy, failures)
                        if options.profile:
                            print_profile(prepare_run(case.library_op, case))
                elif next(numbers) % options.warm[1] + 1 == options.warm[0]:
                    warm(case, label, failures)
    if failures:
        raise SystemExit("\n".join(["These failed:", *failures]))


if __name__ == "__main__":
    main()
