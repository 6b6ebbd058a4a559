"""This module describes how a kernel's work is divided among programs, and the GPU that runs them.

A program is one instance of a Triton kernel. A tile is the block of the output that it computes.
"""

from __future__ import annotations

import functools
from dataclasses import KW_ONLY, dataclass
from typing import Any

import torch


@dataclass(frozen=True)
class Tiles:
    """A kernel computes tiles of `m` rows and `n` columns, summing `k` terms at a time.

    In attention, `m` counts queries and `n` counts keys. The other fields are launch settings.
    """

    m: int
    n: int
    k: int = 0
    _: KW_ONLY
    warps: int = 4
    stages: int = 3
    registers: int | None = None  # a cap per thread, so that two programs fit on a multiprocessor
    persistent: int = 0  # programs per multiprocessor, which loop over tiles; 0 launches one per tile
    splits: int = 1  # programs that share one tile's sum over k
    blocks: int = 1  # neighbouring tiles that one program computes from the same rows
    tma: bool = False  # load operands with the tensor memory accelerator (TMA) of sm_90 and later
    tma_out: bool = False  # store the finished tile with TMA too
    early: bool = False  # before the product, start loading what is needed after it
    halves: bool = False  # finish the tile in two halves, which need less shared memory and fewer registers
    fixed_reference: bool = False  # in attention, first try without tracking the highest score
    chained: bool = False  # start setting up while the previous kernel finishes, on sm_90 and later

    def n_programs(self, n_tiles: int, device: torch.device) -> int:
        """Return how many programs to launch for `n_tiles` tiles."""
        return min(n_tiles, self.persistent * multiprocessors(device)) if self.persistent else n_tiles

    def launch_options(self) -> dict[str, Any]:
        """Return the keyword arguments that pass these settings to a kernel launch."""
        return {
            "num_warps": self.warps,
            "num_stages": self.stages,
            "maxnreg": self.registers,
            "enable_fp_fusion": True,  # Triton 3.9 warns if this is unset, as its default will change
            # Pass both, so that a kernel without CHAINED raises an error instead of reading too early.
            **({"launch_pdl": True, "CHAINED": True} if self.chained else {}),
        }


@functools.cache
def tiling_architecture(device: torch.device) -> int:
    """Return the compute capability to choose tiles for, as one number: 86 for sm_86.

    Off CUDA this is 90, because Triton's interpreter can run the tiles of sm_90.
    """
    if device.type != "cuda":
        return 90
    major, minor = torch.cuda.get_device_capability(device)
    return 10 * major + minor


def is_hopper(device: torch.device) -> bool:
    """Return whether this device gets the tiles tuned for sm_90 (H100, H200)."""
    return tiling_architecture(device) == 90


@functools.cache
def multiprocessors(device: torch.device) -> int:
    """Return the number of multiprocessors on this device."""
    if device.type != "cuda":
        return 3  # so few that, in the interpreter, a persistent program takes several tiles
    return torch.cuda.get_device_properties(device).multi_processor_count
