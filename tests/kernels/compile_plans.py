"""Compile every plan of one architecture at the published sizes, and print what each kernel needs.

python compile_plans.py 86
"""

import json
import sys

import torch
from ahead_of_time import compile_instead_of_launching

import tribe_weights
from tribe.engine.network.fused import FusedNetwork
from tribe_kernels.fused.brain.plans import PLANS, plan_for
from tribe_kernels.fused.language import kernels as language
from tribe_kernels.fused.video import fp8, kernels


def video_block(architecture, rows=8192, width=1408):
    kernels.tiling_architecture = lambda device: architecture
    x, vector, table = torch.empty(rows, width).half(), torch.empty(width), torch.empty(rows, 64)
    kernels.add_layer_norm(x.float(), None, vector, vector, 1e-6, x.dtype)
    kernels.add_layer_norm(x.float(), x, vector, vector, 1e-6, x.dtype, add_afterwards=x[0])
    qkv = x.new_empty(rows, 3, 22, 64)
    if architecture == 90:
        projected = kernels.project(x, x.new_empty(3 * width, width), x.new_empty(3 * width), table, table)
        kernels.attention.attention(*projected, x.dtype, tables=(table, table))
    else:
        kernels.rotate_queries_and_keys(qkv, table, table)
    kernels.linear_gelu(x, x.new_empty(6144, width), x.new_empty(6144))
    if architecture >= 89:
        fp8.is_hopper = lambda device: architecture == 90
        narrow = fp8.add_layer_norm(x.float(), x, vector, vector, 1e-6, fp8.FP8)
        fp8.linear_gelu(narrow, narrow.new_empty(6144, width), torch.empty(6144), 1.0, 1.0)
        if architecture == 90:
            fp8.attend(qkv.bfloat16(), table, table)


def language_block(tokens=100, width=3072):
    x, table = torch.empty(tokens, width).half(), torch.empty(tokens, 64)
    language.add_rms_norm(x.float(), x, torch.empty(width), 1e-5)
    language.rotate(x.new_empty(1, tokens, 40, 128)[:, :, :32], table, table)
    language.swiglu(x.new_empty(tokens, 2 * 8192))


def main(architecture):
    launched = compile_instead_of_launching(architecture)
    checkpoint, report = tribe_weights.load("untrained"), {}
    config = checkpoint.config
    inputs = torch.zeros(1, config.input_channels, config.window_steps), torch.ones(1, 3, dtype=torch.bool)
    for dtype in (torch.float16, torch.bfloat16, torch.float32):
        network = FusedNetwork(checkpoint, torch.device("cpu"), dtype, architecture)
        for plan in {plan_for(architecture, dtype, rows) for rows in PLANS.get(architecture, [0])}:
            network(*inputs, plan)
        if dtype == torch.float16:
            video_block(architecture)
            language_block()
        report[str(dtype)] = launched()
    print(json.dumps(report))


if __name__ == "__main__":
    main(int(sys.argv[1]))
