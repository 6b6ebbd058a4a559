"""Compile every plan of one architecture at the published sizes, and print what each kernel needs.

python compile_plans.py 86
"""

import json
import sys

import torch
from ahead_of_time import compile_instead_of_launching

import tribe_weights
from tribe.network.fused import FusedNetwork
from tribe_kernels.encoder.plans import PLANS, plan_for


def main(architecture):
    launched = compile_instead_of_launching(architecture)
    checkpoint, report = tribe_weights.load("untrained"), {}
    config = checkpoint.config
    inputs = torch.zeros(1, config.input_channels, config.window_steps), torch.ones(1, 3, dtype=torch.bool)
    for dtype in (torch.float16, torch.bfloat16, torch.float32):
        network = FusedNetwork(checkpoint, torch.device("cpu"), dtype, architecture)
        for plan in {plan_for(architecture, dtype, rows) for rows in PLANS.get(architecture, [0])}:
            network(*inputs, plan)
        report[str(dtype)] = launched()
    print(json.dumps(report))


if __name__ == "__main__":
    main(int(sys.argv[1]))
