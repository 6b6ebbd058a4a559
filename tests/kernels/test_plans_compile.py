import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

pytest.importorskip("triton")

from tribe_kernels.fused.brain.plans import PLANS, plan_for

# Bytes that one program may use. sm_120 has no plan of its own, and stands for all such cards.
SHARED_MEMORY = {80: 166_912, 86: 101_376, 89: 101_376, 90: 232_448, 120: 101_376}


def large(*values):
    return pytest.param(*values, marks=pytest.mark.large)


def compile_report(script, *numbers):
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    command = [sys.executable, Path(__file__).with_name(script), *map(str, numbers)]
    return json.loads(subprocess.check_output(command, env=environment))


# The ops give all cards but sm_90 the same tiles. All cases take minutes, so the quick run takes every sixth.
@pytest.mark.parametrize(("architecture", "step"), [(86, 6), large(86, 1), large(90, 1)])
def test_every_op_compiles_and_fits(architecture, step):
    for case, kernels in compile_report("compile_ops.py", architecture, step).items():
        assert kernels, case
        for kernel in kernels:
            assert kernel["shared"] <= SHARED_MEMORY[architecture], (case, kernel)
            assert kernel["tensor_cores"] == kernel["products"], (case, kernel)


@pytest.mark.parametrize("architecture", [90, *map(large, sorted({*PLANS, 120} - {90}))])
def test_every_shipped_plan_compiles_and_fits(architecture):
    report = compile_report("compile_plans.py", architecture)
    assert len(report) == 3
    for dtype, kernels in report.items():
        assert len(kernels) >= 9
        assert any(kernel["chained"] for kernel in kernels) == (
            architecture == 90 and dtype != "torch.float32"
        )
        for kernel in kernels:
            assert kernel["shared"] <= SHARED_MEMORY[architecture], (dtype, kernel)
            assert kernel["tensor_cores"] == kernel["products"], (dtype, kernel)
            assert kernel["chained"] == kernel["waits_first"] == kernel["admits_next"], (dtype, kernel)
            if dtype != "torch.float32":
                assert kernel["stack"] == 0, f"{dtype} {kernel} spills registers"
                assert kernel["pipelined"] == kernel["products"], (dtype, kernel)


def test_a_plan_applies_from_its_own_row_count():
    for architecture, plans in PLANS.items():
        for fewest, plan in plans.items():
            assert plan_for(architecture, torch.float16, fewest) is plan
        assert plan_for(architecture, torch.bfloat16, 10**9) is plans[max(plans)]
