"""Measure times, and print them as Markdown tables.

A task's floor is the least time that it could take: its arithmetic at the rate of one large matrix product,
which each run measures again. In fp8 that rate is doubled. For start-up, the floor is the time that Python
takes to import torch.
"""

from __future__ import annotations

import functools
import os
import re
import statistics
import time
from collections.abc import Callable, Iterable, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

import torch

COLUMNS = ("task", "tribe", "peer", "comparison", "time ÷ floor")


class Figure(NamedTuple):
    """One row of a table with `COLUMNS`, as text."""

    task: str
    result: str
    peer: str = ""
    comparison: str = ""
    over_floor: str = ""


def compare_times(task: str, seconds: float, peer: str, peer_seconds: float, floor: float) -> Figure:
    """Return the row that sets tribe's time against a peer's and against the floor, all in seconds."""
    speed_up = f"{peer_seconds / seconds:.3g} \N{MULTIPLICATION SIGN} as fast"
    peer_time = f"{peer}: {format_time(peer_seconds)}"
    return Figure(task, format_time(seconds), peer_time, speed_up, f"{seconds / floor:.2f}")


def compare_with_earlier(task: str, seconds: float, earlier: Sequence[float]) -> Figure:
    """Return the row for this checkout's time. `earlier` holds the earlier checkout's, or is empty."""
    if not earlier:
        return Figure(task, format_time(seconds))
    speed_up = f"{earlier[0] / seconds:.3g} \N{MULTIPLICATION SIGN} as fast"
    return Figure(task, format_time(seconds), f"earlier checkout, exact: {format_time(earlier[0])}", speed_up)


def print_table(columns: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    lines = (f"| {' | '.join(cells)} |" for cells in (columns, ["---" for _ in columns], *rows))
    print("", *lines, sep="\n", flush=True)


def format_time(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 1 else f"{1000 * seconds:.3g} ms"


def time_call(run: Callable[[], object], repeats: int = 1) -> float:
    """Return the mean seconds of a call, including any work that it leaves queued on the GPU."""
    _wait_for_gpu()
    start = time.perf_counter()
    for _ in range(repeats):
        run()
    _wait_for_gpu()
    return (time.perf_counter() - start) / repeats


def _wait_for_gpu() -> None:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()


@functools.cache
def product_rate(device: str) -> float:
    """Return the operations per second in a large matrix product.

    A GPU's rate is taken once it has settled at its power limit. A CPU's is the best of all attempts.
    """
    size, dtype = (8192, torch.float16) if device == "cuda" else (2048, torch.float32)
    x = torch.randn(size, size, device=device, dtype=dtype)
    times = [time_call(lambda: x @ x.T, 30 if device == "cuda" else 1) for _ in range(40)]
    return 2 * size**3 / (statistics.mean(times[20:]) if device == "cuda" else min(times))


def describe_machine(device: str) -> str:
    """Return one line that names the hardware, the library versions and the `product_rate`."""
    info = Path("/proc/cpuinfo")
    processor = re.search(r"model name\s*: (.*)", info.read_text() if info.exists() else "")
    cores = f"{os.cpu_count()} cores of {processor[1] if processor else 'a CPU'}"
    hardware = f"{torch.cuda.get_device_name()}, {cores}" if device == "cuda" else cores
    names = ("torch", "triton", "transformers", "av") if device == "cuda" else ("torch", "transformers")
    precision = "fp16" if device == "cuda" else "fp32"
    rate = f"{product_rate(device) / 1e12:.3g} TFLOP/s in a large {precision} product"
    return f"{hardware}; {', '.join(f'{name} {version(name)}' for name in names)}; {rate}."
