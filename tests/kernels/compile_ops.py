"""Compile the public ops for one architecture, and print what each kernel needs.

python compile_ops.py ARCHITECTURE STEP, such as 86 1. With a STEP of 5, only every fifth case is compiled.
"""

import json
import sys

from ahead_of_time import compile_instead_of_launching
from op_calls import cases

from tribe_kernels._common import registry, tiles


def main(architecture, step):
    launched, report = compile_instead_of_launching(architecture), {}
    registry.kernels_run_on, tiles.tiling_architecture = lambda device: True, lambda device: architecture
    for name, case in list(cases("cpu").items())[::step]:
        case()
        report[name] = launched()
    print(json.dumps(report))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
