"""Time contenders in turns, and see what the GPU does meanwhile.

A GPU slows down under load, so timing one contender after the other would favour the first.
"""

import statistics
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

import torch

ROUNDS = 7


def take_turns(
    names: Iterable[str], measure: Callable[[str], float], rounds: int = ROUNDS
) -> dict[str, list[float]]:
    """Return each contender's time in each round. The order reverses from round to round."""
    times: dict[str, list[float]] = {name: [] for name in names}
    for index in range(rounds):
        for name in list(times)[:: -1 if index % 2 else 1]:
            times[name].append(measure(name))
    return times


def median_seconds(runs: dict[str, Callable[[], object]], rounds: int) -> dict[str, float]:
    """Call each contender once per round, and return its median time. This does not wait for a GPU."""
    times: dict[str, list[float]] = {name: [] for name in runs}
    for _ in range(rounds):
        for name, run in runs.items():
            start = time.perf_counter()
            run()
            times[name].append(time.perf_counter() - start)
    return {name: statistics.median(seconds) for name, seconds in times.items()}


@contextmanager
def sample_gpu_use(interval: float) -> Iterator[list[int]]:
    """Every `interval` seconds, record the percentage of time that the GPU was busy, as its driver counts."""
    samples, done = list[int](), threading.Event()

    def watch() -> None:
        while not done.wait(interval):
            samples.append(torch.cuda.utilization())

    (thread := threading.Thread(target=watch)).start()
    try:
        yield samples
    finally:
        done.set()
        thread.join()


def print_profile(name: str, run: Callable[[], object], repeats: int = 30) -> None:
    """Print the twelve GPU kernels that take the most time in `run`."""
    with torch.profiler.profile() as profile:
        for _ in range(repeats):
            run()
        torch.cuda.synchronize()
    print(f"  profile of {name}: ms per run, launches, kernel")
    kernels = [event for event in profile.key_averages() if event.device_type.name == "CUDA"]
    for event in sorted(kernels, key=lambda event: -event.device_time_total)[:12]:
        ms = event.device_time_total / repeats / 1e3
        print(f"    {ms:7.3f} {event.count // repeats:3} {event.key[:70]}")
