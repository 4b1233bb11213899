"""Times one CPU worker and one core of PoCL, alone and together, and counts the bytes moved.

Kernels are compiled beforehand. Every process starts with no timing history, and its first run is
the one that counts: the target is at most 1.15 times the better worker's time. The later runs of
the same process show what measuring adds. A ratio is the median of the rounds' ratios.
"""

import argparse
import json
import os
from statistics import median

from models import Shape
from runtimes import Runtime

CASES: dict[str, Shape] = {"minilm": (8, 64), "resnet50": (2, 3, 224, 224)}
SETUPS = {
    "cpu": ("cpu", "lws"),
    "both": ("cpu,opencl", "dmdas"),
    "opencl": ("opencl", "dmdas"),
    "both, eager": ("cpu,opencl", "eager"),
}
REPEAT = 3

Report = dict[str, float]


def measure(weft: str, model: str, setup: str) -> Report:
    devices, os.environ["STARPU_SCHED"] = SETUPS[setup]
    runtime = Runtime("weft", (weft,), ("--workers", "1", "--devices", devices))
    *lines, _ = runtime.call("bench", model, CASES[model], "--repeat", str(REPEAT), "--json")
    report: Report = json.loads("".join(lines))
    return report


def compare(weft: str, model: str, rounds: int) -> None:
    for setup in SETUPS:
        measure(weft, model, setup)
    reports = [{setup: measure(weft, model, setup) for setup in SETUPS} for _ in range(rounds)]

    def typical(setup: str, key: str) -> float:
        return median(report[setup][key] for report in reports)

    print(f"{model} {'x'.join(map(str, CASES[model]))}")
    print(f"  {'workers':12}{'first run':>20}{'later runs':>20}{'moved in a run':>18}")
    for setup in SETUPS:
        line = f"  {setup:12}"
        for key in ("first_run_s", "median_s"):
            ratio = median(
                report[setup][key] / min(report["cpu"][key], report["opencl"][key])
                for report in reports
            )
            line += f"{typical(setup, key) * 1e3:9.0f} ms {ratio:6.2f}x"
        print(f"{line}{typical(setup, 'bytes_moved') / (1 + REPEAT) / 2**20:14.2f} MiB", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", help=f"some of {', '.join(CASES)} (default: all)")
    parser.add_argument("--weft", default="build/weft", help="the program")
    parser.add_argument("--rounds", type=int, default=9, help="processes for each figure")
    arguments = parser.parse_args()
    if set(arguments.models) - set(CASES) or arguments.rounds < 1:
        parser.error(f"expected some of {', '.join(CASES)}, and at least one round")
    os.environ.update(WEFT_HISTORY="", POCL_MAX_PTHREAD_COUNT="1")
    for model in arguments.models or CASES:
        compare(arguments.weft, model, arguments.rounds)


if __name__ == "__main__":
    main()
