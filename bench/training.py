"""Times a step of AdamW training in weft and in PyTorch, in alternation. Prints Markdown tables."""

import argparse
import csv
import json
import shutil
import statistics
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from models import CACHE
from runtimes import HERE, RunError

PEER = (sys.executable, str(HERE / "training_peer.py"))
STEPS = {"perceptron": 200, "resnet18": 20, "minilm": 12, "minilm-dropout": 12}
UNTIMED_STEPS = 3
LONG_JOB = 10_000
LOSS_TOLERANCE = 1e-3


@dataclass(frozen=True)
class Job:
    losses: list[float]
    seconds: list[float]
    peak_bytes: int

    def step_seconds(self) -> float:
        return statistics.median(self.seconds[UNTIMED_STEPS:])


def measured(*line: object) -> list[str]:
    """The lines of a command's output, which end with the report of measure.py."""
    words = [sys.executable, "-S", str(HERE / "measure.py"), *map(str, line)]
    done = subprocess.run(words, capture_output=True, text=True, check=False)
    if done.returncode:
        raise RunError(f"{' '.join(words)}: exit status {done.returncode}\n{done.stderr}")
    return done.stdout.splitlines()


def folder_of(name: str) -> Path:
    folder = CACHE / f"training-{name}"
    if not folder.exists():
        draft = folder.with_suffix(".draft")
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir(parents=True)
        measured(*PEER, "export", name, draft)
        draft.rename(folder)
    return folder


def train_weft(program: str, name: str, steps: int) -> Job:
    folder = folder_of(name)
    with tempfile.TemporaryDirectory() as results:
        line = [program, "train", folder / "model.onnx", "-i", folder / "x.npy"]
        line += ["--target", folder / "labels.npy", "--lr", "1e-4", "--shuffle", "off"]
        line += ["--steps", str(steps), "--log", f"{results}/log", "-o", f"{results}/model"]
        process = json.loads(measured(*line)[-1])
        with open(f"{results}/log") as log:
            rows = list(csv.DictReader(log))
    losses, seconds = ([float(row[key]) for row in rows] for key in ("loss", "seconds"))
    return Job(losses, seconds, process["peak_bytes"])


def train_pytorch(mode: str, name: str, steps: int) -> Job:
    *_, steps_line, process = measured(*PEER, mode, name, folder_of(name), "--steps", steps)
    report = json.loads(steps_line)
    return Job(report["loss"], report["seconds"], json.loads(process)["peak_bytes"])


def check_losses(name: str, ours: Job, theirs: Job) -> None:
    """Checks only the first steps, since rounding adds up, and no network with random Dropout."""
    for got, wanted in zip(ours.losses[:UNTIMED_STEPS], theirs.losses, strict=False):
        if "dropout" not in name and not abs(got - wanted) <= LOSS_TOLERANCE * wanted:
            raise RunError(f"{name}: a loss is {got}, where PyTorch has {wanted}")


def cell(jobs: list[Job]) -> str:
    milliseconds = 1000 * statistics.median(job.step_seconds() for job in jobs)
    return f"{milliseconds:.1f} | {max(job.peak_bytes for job in jobs) / 2**20:.0f}"


def compare(program: str, name: str, modes: list[str], rounds: int) -> float:
    """Prints the network's row, and returns weft's speed over the first mode's."""
    ours: list[Job] = []
    theirs: dict[str, list[Job]] = {mode: [] for mode in modes}
    for _ in range(rounds):
        ours.append(train_weft(program, name, STEPS[name]))
        for mode in modes:
            theirs[mode].append(train_pytorch(mode, name, STEPS[name]))
            check_losses(name, ours[-1], theirs[mode][-1])
    cells, speeds = [name, cell(ours)], []
    for jobs in theirs.values():
        ratios = [b.step_seconds() / a.step_seconds() for a, b in zip(ours, jobs, strict=True)]
        speeds.append(statistics.median(ratios))
        cells += [cell(jobs), f"{speeds[-1]:.2f} ({min(ratios):.2f} to {max(ratios):.2f})"]
    print(f"| {' | '.join(cells)} |", flush=True)
    return speeds[0]


def compare_ages(program: str) -> None:
    print("\n| Perceptron, a job of | Median of its last 10 steps, ms | MiB |\n|---|--:|--:|")
    for steps in (20, LONG_JOB):
        job = train_weft(program, "perceptron", steps)
        milliseconds = 1000 * statistics.median(job.seconds[-10:])
        print(f"| {steps:,} steps | {milliseconds:.2f} | {job.peak_bytes / 2**20:.0f} |")


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench/run training", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(STEPS)}")
    parser.add_argument("--rounds", type=int, default=5, help="default: 5")
    parser.add_argument("--no-compile", action="store_true", help="leave out torch.compile")
    parser.add_argument("--long", action="store_true", help=f"also run {LONG_JOB:,} steps")
    parser.add_argument("--weft", default="build/weft", help="the program to measure")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(STEPS):
        parser.error(f"no network is named {unknown.pop()}")
    modes = ["eager"] if arguments.no_compile else ["eager", "compile"]

    peers = "".join(f" PyTorch {mode}, ms | MiB | weft's speed |" for mode in modes)
    print(f"| Network | weft, ms | MiB |{peers}\n|---|{'--:|' * (2 + 3 * len(modes))}", flush=True)
    speeds = {
        name: compare(arguments.weft, name, modes, arguments.rounds)
        for name in arguments.names or STEPS
    }
    if plain := [speed for name, speed in speeds.items() if "dropout" not in name]:
        mean = statistics.geometric_mean(plain)
        print(f"\nAgainst eager, in the geometric mean without Dropout: {mean:.2f}")
    if arguments.long:
        compare_ages(arguments.weft)


if __name__ == "__main__":
    main()
