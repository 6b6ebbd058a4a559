"""Contenders take turns over several rounds, because a card under load lowers its clocks."""

from collections.abc import Callable, Iterable

ROUNDS = 7


def take_turns(names: Iterable[str], measure: Callable[[str], float]) -> dict[str, list[float]]:
    """Each contender's time in each round. The order reverses from round to round."""
    times: dict[str, list[float]] = {name: [] for name in names}
    for round_ in range(ROUNDS):
        for name in list(times)[:: -1 if round_ % 2 else 1]:
            times[name].append(measure(name))
    return times
