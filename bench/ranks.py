"""Times MPI ranks against workers, and checks `weft plan --ranks`. Prints Markdown tables."""

import argparse
import itertools
import json
import os
import statistics
import subprocess
from typing import Any

from models import Shape, input_files, model_file
from runtimes import Runtime, check_outputs

Report = dict[str, Any]

CASES: dict[str, Shape] = {
    "minilm": (32, 128),
    "resnet50": (16, 3, 224, 224),
    "mobilenet": (32, 3, 224, 224),
    "cholesky": (8192, 8192),
}
# Between processes of one machine, a tile moves at the speed of a copy.
LOCAL_GBITS = 64


def on_ranks(program: str, ranks: int, workers: int) -> Runtime:
    flags = ("--workers", str(workers), "--devices", "cpu")
    if ranks == 1:
        return Runtime("weft", (program,), flags)
    fits = ranks * workers <= len(os.sched_getaffinity(0))
    binding = ("--map-by", f"slot:pe={workers}") if fits else ("--oversubscribe",)
    launcher = ("mpirun", "--allow-run-as-root", "--mca", "oob_tcp_if_include", "lo")
    links = ("--mca", "pml", "ob1", "--mca", "btl", "self,vader")
    return Runtime("weft", (*launcher, *links, *binding, "-n", str(ranks), program), flags)


def measure(program: str, model: str, ranks: int, workers: int, repeat: int) -> Report:
    """Warms up twice, since a session's second run still takes new memory."""
    flags = ("--warmup", str(min(repeat, 2)), "--repeat", str(repeat), "--json")
    *lines, _ = on_ranks(program, ranks, workers).call("bench", model, CASES[model], *flags)
    report: Report = json.loads("".join(lines))
    return report


def predict(program: str, model: str, ranks: int, workers: int) -> Report:
    command = [program, "plan", str(model_file(model)), "--json", "--ranks", str(ranks)]
    command += ["--workers", str(workers), "--network-gbits", str(LOCAL_GBITS)]
    for name, path in input_files(model, CASES[model]).items():
        command += ["-i", f"{name}={path}"]
    report: Report = json.loads(subprocess.check_output(command))
    return report


def median_time(reports: list[Report]) -> float:
    return float(statistics.median(report["median_s"] for report in reports))


def speed_row(model: str, alone: list[Report], spread: list[Report]) -> str:
    shares = [one["median_s"] / two["median_s"] for one, two in zip(alone, spread, strict=True)]
    share = f"{statistics.median(shares):.0%} ({min(shares):.0%} to {max(shares):.0%})"
    return f"| {model} | {median_time(alone):.3f} | {median_time(spread):.3f} | {share} |"


def accuracy_row(label: str, predicted: list[Report], measured: list[Report]) -> str:
    """Each prediction was made just before its measurement, at that moment's speed of a core."""
    pairs = zip(predicted, measured, strict=True)
    errors = [guess["run_s"] / run["median_s"] - 1 for guess, run in pairs]
    error = f"{statistics.median(errors):+.0%} ({min(errors):+.0%} to {max(errors):+.0%})"
    seconds = statistics.median(guess["run_s"] for guess in predicted)
    mebibytes = (
        max(rank["peak_bytes"] for rank in predicted[0]["ranks"]) / 2**20,
        max(run["peak_tensor_bytes"] + run["weight_bytes"] for run in measured) / 2**20,
    )
    sizes = f"{mebibytes[0]:.0f} | {mebibytes[1]:.0f} | {mebibytes[0] / mebibytes[1] - 1:+.0%}"
    return f"| {label} | {seconds:.3f} | {median_time(measured):.3f} | {error} | {sizes} |"


def memory_rows(program: str, alone: Report) -> list[str]:
    four = measure(program, "cholesky", 4, 1, 1)
    return [
        f"| {name} | {alone[key] / 2**20:.0f} | {four[key] / 2**20:.0f} | "
        f"{four[key] / alone[key]:.0%} |"
        for name, key in (("tensors", "peak_tensor_bytes"), ("resident", "peak_resident_bytes"))
    ]


def print_table(headings: list[str], rows: list[str]) -> None:
    print(f"| {' | '.join(headings)} |\n|---|{'--:|' * (len(headings) - 1)}", *rows, sep="\n")
    print(flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench/run ranks", description=__doc__)
    parser.add_argument("models", nargs="*", default=list(CASES), help=f"of {', '.join(CASES)}")
    parser.add_argument("--rounds", type=int, default=7, help="default: 7")
    parser.add_argument("--unchecked", action="store_true", help="do not compare the outputs")
    parser.add_argument("--weft", default="build/weft", help="the program to measure")
    arguments = parser.parse_args()
    program = arguments.weft

    speeds, accuracies, memories = [], [], []
    for model in arguments.models:
        if not arguments.unchecked:
            got, expected = (on_ranks(program, n, 1).outputs(model, CASES[model]) for n in (2, 1))
            check_outputs(got, expected)
        repeat = 2 if model == "cholesky" else 5
        predicted: dict[int, list[Report]] = {1: [], 2: []}
        measured: dict[int, list[Report]] = {1: [], 2: []}
        for _, ranks in itertools.product(range(arguments.rounds), measured):
            predicted[ranks].append(predict(program, model, ranks, 2 // ranks))
            measured[ranks].append(measure(program, model, ranks, 2 // ranks, repeat))
        speeds.append(speed_row(model, measured[1], measured[2]))
        accuracies += [
            accuracy_row(f"{model}, {ranks} x {2 // ranks}", predicted[ranks], runs)
            for ranks, runs in measured.items()
        ]
        if model == "cholesky":
            memories = memory_rows(program, measured[1][0])

    print_table(["Model", "1 rank of 2 cores, s", "2 ranks of 1 core, s", "Speed kept"], speeds)
    if memories:
        print_table(["Cholesky", "1 rank, MiB", "Largest of 4 ranks, MiB", "Share"], memories)
    errors = ["Predicted s", "Measured s", "Error", "Predicted MiB", "Measured MiB", "Error"]
    print_table(["Ranks x workers", *errors], accuracies)


if __name__ == "__main__":
    main()
