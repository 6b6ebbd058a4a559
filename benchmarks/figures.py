"""Measured figures, and the table and chart of them in the docs."""

from __future__ import annotations

import functools
import os
import re
import statistics
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import torch

DOCS = Path(__file__).parents[1] / "docs"
_PAGE = DOCS / "performance.md"
_PLACES = {"cuda": "GPU", "cpu": "CPU"}
_MACHINE = re.compile(r"^- \*\*(GPU|CPU)\*\*: .*$", re.MULTILINE)


@dataclass(frozen=True)
class Figure:
    path: str
    ours: str
    against: str
    reached: float
    target: float
    unit: str = "\N{MULTIPLICATION SIGN}"
    at_most: bool = False  # whether less is better
    over_floor: float | None = None

    @classmethod
    def ratio(cls, path: str, ours: float, peer: str, theirs: float, target: float, floor: float) -> Figure:
        """From seconds."""
        return cls(
            path,
            duration(ours),
            f"{peer}: {duration(theirs)}",
            theirs / ours,
            target,
            over_floor=ours / floor,
        )

    def row(self, device: str) -> str:
        is_met = self.reached <= self.target if self.at_most else self.reached >= self.target
        reached = f"**{self.reached:.3g} {self.unit}**" + ", missed" * (not is_met)
        target = f"{'≤' if self.at_most else '≥'} {self.target:g} {self.unit}"
        floor = f"{self.over_floor:.2f}" if self.over_floor else ""
        return table_row(self.path, self.ours, self.against, reached, target, floor, _PLACES[device])


def table_row(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"


def duration(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 1 else f"{1000 * seconds:.3g} ms"


def seconds_for(run: Callable[[], object], repeats: int = 1) -> float:
    """For one call, with whatever it left a GPU to do."""
    _wait()
    start = time.perf_counter()
    for _ in range(repeats):
        run()
    _wait()
    return (time.perf_counter() - start) / repeats


def _wait() -> None:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()


@functools.cache
def product_rate(device: str) -> float:
    """Operations a second in one large product: a card's under its power limit, and a CPU's best."""
    size, dtype = (8192, torch.float16) if device == "cuda" else (2048, torch.float32)
    x = torch.randn(size, size, device=device, dtype=dtype)
    times = [seconds_for(lambda: x @ x.T, 30 if device == "cuda" else 1) for _ in range(40)]
    return 2 * size**3 / (statistics.mean(times[20:]) if device == "cuda" else min(times))


def machine(device: str) -> str:
    info = Path("/proc/cpuinfo")
    processor = re.search(r"model name\s*: (.*)", info.read_text() if info.exists() else "")
    parts = [f"{os.cpu_count()} cores of {processor[1] if processor else 'a CPU'}"]
    parts = [torch.cuda.get_device_name(), *parts] if device == "cuda" else parts
    names = ("torch", "triton", "transformers", "av") if device == "cuda" else ("torch", "transformers")
    precision = "fp16" if device == "cuda" else "fp32"
    rate = f"{product_rate(device) / 1e12:.3g} TFLOP/s in a large {precision} product"
    return f"{', '.join(parts)}; {', '.join(f'{name} {version(name)}' for name in names)}; {rate}."


def _rows(text: str, heading: str) -> re.Match[str]:
    """Those of the table whose first column has this heading."""
    if not (table := re.search(rf"^\| {heading} \|.*\n\|---.*\n((?:\|.*\n)*)", text, re.MULTILINE)):
        raise SystemExit(f"{_PAGE} has lost its table of {heading}s")
    return table


def replace_rows(heading: str, rows: Iterable[str]) -> None:
    text = _PAGE.read_text(encoding="utf-8")
    start, end = _rows(text, heading).span(1)
    _PAGE.write_text(text[:start] + "".join(f"{row}\n" for row in rows) + text[end:], encoding="utf-8")


def record(figures: Iterable[Figure], device: str) -> None:
    """Replace these figures' rows, drop those of another machine, and redraw the chart."""
    text, place = _PAGE.read_text(encoding="utf-8"), _PLACES[device]
    is_same = f"- **{place}**: {machine(device).rpartition(';')[0]};" in text  # but for the measured rate
    kept = [row for row in _rows(text, "path")[1].splitlines() if is_same or not row.endswith(f"| {place} |")]
    rows = [*kept, *(figure.row(device) for figure in figures)]
    newest = {(cells[0], cells[-1]): (row, cells) for row in rows for cells in [row[2:-2].split(" | ")]}
    ordered = sorted(newest.values(), key=lambda entry: entry[1][-1] == "CPU")
    text = _MACHINE.sub(
        lambda line: f"- **{place}**: {machine(device)}" if line[1] == place else line[0], text
    )
    _PAGE.write_text(text, encoding="utf-8")
    replace_rows("path", (row for row, _ in ordered))
    _draw([cells for _, cells in ordered])


def _draw(rows: list[list[str]]) -> None:
    from matplotlib import rc_context
    from matplotlib.figure import Figure as Canvas

    def number(cell: str) -> float:
        return float(re.findall(r"[\d.]+", cell)[0])

    shares = [(number(row[3]) / number(row[4])) ** (-1 if "≤" in row[4] else 1) for row in rows]
    canvas = Canvas((9, 0.3 * len(rows) + 0.9), layout="constrained")
    axes = canvas.subplots()
    colours = ["#d9822b" if "missed" in row[3] else "#2b7bba" for row in rows]
    bars = axes.barh(
        [f"{row[0]} ({row[-1]})" for row in rows], [min(share, 2.5) for share in shares], color=colours
    )
    axes.bar_label(
        bars,
        [f"{row[3].split('**')[1]}  ({row[4]})" for row in rows],
        padding=4,
        bbox={"color": "white", "pad": 1},
    )
    axes.axvline(1, color="black", linewidth=1, zorder=0)
    axes.set(xlim=(0, 3.4), xticks=[0, 1, 2], xticklabels=["0", "target", "twice as good"])
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "tribe"}):
        canvas.savefig(DOCS / "targets.svg", metadata={"Date": None, "Creator": None})
