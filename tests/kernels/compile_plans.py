"""Compile every plan of one architecture at the published sizes, and print what each kernel needs.

    python compile_plans.py 86

This needs no GPU, but a process of its own: under the interpreter, kernels cannot be compiled.
"""

import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
import triton
from triton.backends.compiler import GPUTarget

import tribe_weights
from tribe.network.fused import FusedNetwork
from tribe_kernels.encoder.plans import PLANS, plan_for


class AbsentDriver:
    def __init__(self, architecture):
        self.architecture = architecture

    def get_current_device(self):
        return 0

    def get_current_stream(self, device):
        return 0

    def get_current_target(self):
        return GPUTarget("cuda", self.architecture, 32)


def needs(kernel):
    with tempfile.TemporaryDirectory() as folder:
        cubin = Path(folder) / "kernel.cubin"
        cubin.write_bytes(kernel.asm["cubin"])
        usage = subprocess.check_output([triton.knobs.nvidia.cuobjdump.path, "-res-usage", cubin], text=True)
    return {
        "name": kernel.name,
        "shared": kernel.metadata.shared,
        "stack": int(re.search(r"STACK:(\d+)", usage)[1]),
        "products": "tt.dot" in kernel.asm["ttir"],
        "tensor_cores": "mma" in kernel.asm["ptx"],
        "pipelined": "cp.async" in kernel.asm["ptx"],
    }


def main(architecture):
    compiled, run = {}, triton.JITFunction.run

    # Real launches, stopped before they start, are specialised exactly as they would be on the card.
    def compile_only(self, *arguments, warmup, **options):
        kernel = run(self, *arguments, warmup=True, **options)
        compiled[kernel.hash] = kernel

    triton.runtime.driver.set_active(AbsentDriver(architecture))
    triton.JITFunction.run = compile_only
    checkpoint, report = tribe_weights.load("untrained"), {}
    config = checkpoint.config
    inputs = torch.zeros(1, config.input_channels, config.window_steps), torch.ones(1, 3, dtype=torch.bool)
    for dtype in (torch.float16, torch.bfloat16, torch.float32):
        network = FusedNetwork(checkpoint, torch.device("cpu"), dtype, architecture)
        for plan in {plan_for(architecture, dtype, rows) for rows in PLANS.get(architecture, [0])}:
            network(*inputs, plan)
        report[str(dtype)] = [needs(kernel) for kernel in compiled.values()]
        compiled.clear()
    print(json.dumps(report))


if __name__ == "__main__":
    main(int(sys.argv[1]))
