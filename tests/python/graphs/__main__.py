"""Tries a range of seeds, each in some of the modes of modes.py. From the top folder:

PYTHONPATH=python:tests/python $(scripts/python-env --torch) -m graphs FIRST COUNT
"""

import argparse
import collections
import faulthandler
import sys
from pathlib import Path

import onnx

from graphs.case import Case, build
from graphs.modes import USUAL_MODES, fails, shrink
from graphs.program import Unfit

SECONDS_FOR_A_SEED = 300


def try_mode(mode, seed, case, arguments):
    try:
        problem = fails(mode, seed, case)
    except Unfit:
        return "unfit"
    if not problem:
        return "passed"
    print(f"seed {seed}, {mode}, {case.p.dtype.__name__}: {problem}", flush=True)
    if arguments.shrink:
        case = shrink(mode, seed, case)
        print(case.describe(), flush=True)
    if arguments.save:
        onnx.save(case.model(mode != "default"), arguments.save / f"{seed}-{mode}.onnx")
    return "failed"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("first", type=int)
    parser.add_argument("count", type=int)
    parser.add_argument("--modes", default=",".join(USUAL_MODES))
    parser.add_argument("--shrink", action="store_true", help="print the least part that fails")
    parser.add_argument("--save", type=Path, help="a folder for the models that fail")
    arguments = parser.parse_args()
    tallies = {mode: collections.Counter() for mode in arguments.modes.split(",")}
    for seed in range(arguments.first, arguments.first + arguments.count):
        print(seed, end="\r", file=sys.stderr, flush=True)  # it stays in sight after a crash
        faulthandler.dump_traceback_later(SECONDS_FOR_A_SEED, exit=True)
        program = build(seed)
        case = Case(program, program.outputs)
        for mode, tally in tallies.items():
            tally[try_mode(mode, seed, case, arguments)] += 1
    for mode, tally in tallies.items():
        print(f"{mode}: {tally['passed']} passed, {tally['failed']} failed, {tally['unfit']} unfit")
    return any(tally["failed"] for tally in tallies.values())


if __name__ == "__main__":
    sys.exit(main())
