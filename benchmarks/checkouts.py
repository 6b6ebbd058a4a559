"""Run the tribe of a given checkout, so that this one can be timed against an earlier one.

Unpack an earlier one with `mkdir earlier && git archive COMMIT | tar x -C earlier`.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from processes import environment_with_caches

# -P keeps the working directory, which may be a checkout too, from being searched first.
PYTHON = (sys.executable, "-P")


@dataclass(frozen=True)
class Checkout:
    """A copy of tribe's source, and the folder for its bytecode and compiled kernels."""

    name: str
    source: Path
    caches: Path

    @property
    def kernel_cache(self) -> Path:
        return self.caches / f"triton-{self.name}"

    @property
    def environment(self) -> dict[str, str]:
        """The environment in which Python imports this checkout."""
        paths = [str(self.source / name) for name in (".", "kernels", "weights")]
        search_path = os.pathsep.join(filter(None, (*paths, os.environ.get("PYTHONPATH"))))
        settings = {"PYTHONPATH": search_path, "TRITON_CACHE_DIR": str(self.kernel_cache)}
        return environment_with_caches(self.caches) | settings

    def time_warm(self, label: str, run: Callable[[], float]) -> float:
        """Print and return the seconds that `run` reports. A run that compiled kernels is repeated."""
        for _ in range(2):
            os.sync()  # otherwise the run could wait for the disk to finish earlier writes
            before, seconds = set(self.kernel_cache.glob("*")), run()
            is_warm = set(self.kernel_cache.glob("*")) == before
            note = "" if is_warm else ", not counted because it compiled kernels"
            print(f"  {label}, {self.name} checkout: {seconds:.2f} s{note}", flush=True)
            if is_warm:
                return seconds
        raise SystemExit(f"{label} compiled kernels in two runs in a row")


def list_checkouts(earlier: Path | None, caches: Path) -> list[Checkout]:
    """Return this checkout, and then the earlier one if its folder is given."""
    this = Checkout("this", Path(__file__).absolute().parents[1], caches)
    if earlier is None:
        return [this]
    if not (earlier / "tribe" / "__main__.py").exists():  # Python would import this checkout instead
        raise SystemExit(f"{earlier} is no checkout of tribe; name the folder that holds its pyproject.toml")
    return [this, Checkout("earlier", earlier.absolute(), caches)]
