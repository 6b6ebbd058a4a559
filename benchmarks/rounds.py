"""Contenders take turns over several rounds, because a card under load lowers its clocks."""

from collections.abc import Callable, Iterable

import torch

ROUNDS = 7


def take_turns(names: Iterable[str], measure: Callable[[str], float]) -> dict[str, list[float]]:
    """Each contender's time in each round. The order reverses from round to round."""
    times: dict[str, list[float]] = {name: [] for name in names}
    for round_ in range(ROUNDS):
        for name in list(times)[:: -1 if round_ % 2 else 1]:
            times[name].append(measure(name))
    return times


def print_profile(name: str, run: Callable[[], object], repeats: int = 30) -> None:
    with torch.profiler.profile() as profile:
        for _ in range(repeats):
            run()
        torch.cuda.synchronize()
    print(f"  profile of {name}: ms a run, launches, kernel")
    kernels = [event for event in profile.key_averages() if event.device_type.name == "CUDA"]
    for event in sorted(kernels, key=lambda event: -event.device_time_total)[:12]:
        ms = event.device_time_total / repeats / 1e3
        print(f"    {ms:7.3f} {event.count // repeats:3} {event.key[:70]}")
