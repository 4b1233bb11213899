"""Times scientific codes in float64, in alternation with JAX, plain C and SciPy."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.parser
import scipy.sparse

from limits import measure_limits
from problems import Problem, all_problems
from runtimes import HERE, RunError, check_outputs

TOLERANCE = 1e-9  # of an output's largest value
# The problems of the geometric mean, and those that are run if none is named.
IN_THE_MEAN = [
    "wave-gradient",
    "heat",
    "heat-gradient",
    "navier-stokes-gradient",
    "cg",
    "indexed-loop-gradient",
    "lennard-jones",
]
USUAL = [*IN_THE_MEAN, "fft-2d", "cg-csr"]
OPSETS = '"" : 20, "ai.onnx.preview.training" : 1, "ai.weft" : 1'
HEADER = """\
| Problem | Peer | weft, ms | Peer, ms | Speed-up | Range | First result, ms | Peer's \
| weft, MiB | Peer, MiB | Error | Bandwidth |
|---|---|--:|--:|--:|--:|--:|--:|--:|--:|--:|--:|"""
LEGEND = """
{workers} workers. Figures are medians of {rounds} rounds, each of which starts one process of each
runtime. A first result counts from opening the model, or from tracing, and leaves out Python's
imports. Memory is the peak resident size. The error is the largest difference between the outputs,
over their largest value. "Bandwidth" is what a pass over the arrays in each step would move, over
what a copy in memory moves in that time: weft's, and then the peer's. Caches can lift it past 100%.
"""


@dataclass(frozen=True)
class Sample:
    seconds: float
    first_seconds: float
    peak_bytes: int


def measured(line: list[str | Path]) -> dict[str, Any]:
    """A command's report in JSON, with its peak memory."""
    done = subprocess.run(
        [sys.executable, "-S", HERE / "measure.py", *line],
        capture_output=True,
        text=True,
        check=False,
    )
    if done.returncode:
        raise RunError(f"{' '.join(map(str, line))}: status {done.returncode}\n{done.stderr}")
    *report, process = done.stdout.splitlines()
    return {**json.loads("".join(report)), **json.loads(process)}


def write_problem(problem: Problem, folder: Path) -> None:
    (folder / "inputs").mkdir(parents=True, exist_ok=True)
    text = f"<ir_version: 9, opset_import: [{OPSETS}]>{problem.model}"
    onnx.save(onnx.parser.parse_model(text), folder / "model.onnx")
    for name, value in problem.draw(np.random.default_rng(0)).items():
        if scipy.sparse.issparse(value):
            scipy.sparse.save_npz(folder / "inputs" / f"{name}.npz", value, compressed=False)
        else:
            np.save(folder / "inputs" / f"{name}.npy", value)


def weft_line(arguments: argparse.Namespace, command: str, folder: Path) -> list[str | Path]:
    inputs = [f"--input={path.stem}={path}" for path in (folder / "inputs").iterdir()]
    workers = f"--workers={arguments.workers}"
    return [arguments.weft, command, folder / "model.onnx", *inputs, workers]


def sample(arguments: argparse.Namespace, name: str, runtime: str, folder: Path) -> Sample:
    if runtime != "weft":
        counts = str(arguments.workers), str(arguments.repeat)
        own = measured([sys.executable, HERE / "science_peer.py", name, runtime, folder, *counts])
        return Sample(own["median_s"], own["first_s"], own["peak_bytes"])
    line = [*weft_line(arguments, "bench", folder), "--json"]
    first = measured([*line, "--warmup=0", "--repeat=1"])
    later = measured([*line, f"--repeat={arguments.repeat}"])
    first_seconds = first["load_s"] + first["plan_s"] + first["median_s"]
    return Sample(later["median_s"], first_seconds, later["peak_bytes"])


def compare(
    arguments: argparse.Namespace, name: str, problem: Problem, folder: Path, bandwidth: float
) -> dict[str, float]:
    """Prints a row for each peer, and returns the speed-ups."""
    runtimes = ["weft", *problem.peers]
    samples: dict[str, list[Sample]] = {runtime: [] for runtime in runtimes}
    for round_ in range(arguments.rounds):
        for runtime in reversed(runtimes) if round_ % 2 else runtimes:
            samples[runtime].append(sample(arguments, name, runtime, folder))
    line = [*weft_line(arguments, "run", folder), "-o", folder / "weft.npz"]
    subprocess.run(line, check=True, stdout=subprocess.DEVNULL)
    speedups = {}
    for peer in problem.peers:
        got, expected = (dict(np.load(folder / f"{r}.npz")) for r in ("weft", peer))
        error = check_outputs(got, expected, TOLERANCE)
        sides = samples["weft"], samples[peer]
        ratios = [theirs.seconds / ours.seconds for ours, theirs in zip(*sides, strict=True)]
        times = [statistics.median(s.seconds for s in side) for side in sides]
        shares = [f"{problem.least_bytes / time / bandwidth:.0%}" for time in times]
        speedups[peer] = statistics.median(ratios)
        cells = [
            name,
            peer,
            *(f"{time * 1e3:.4g}" for time in times),
            f"{speedups[peer]:.2f}",
            f"{min(ratios):.2f} to {max(ratios):.2f}",
            *(f"{statistics.median(s.first_seconds for s in side) * 1e3:.0f}" for side in sides),
            *(f"{max(s.peak_bytes for s in side) / 2**20:.0f}" for side in sides),
            f"{error:.0e}",
            ", ".join(shares) if problem.least_bytes else "",
        ]
        print(f"| {' | '.join(cells)} |", flush=True)
    return speedups


def build_stencils(folder: Path) -> None:
    flags = ["-O3", "-march=native", "-fopenmp", "-shared", "-fPIC"]
    library = os.environ["STENCILS_LIBRARY"] = str(folder / "stencils.so")
    subprocess.run(["cc", *flags, HERE / "problems" / "stencils.c", "-o", library], check=True)


def parse_arguments(names: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="bench/run science", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="PROBLEM", help=", ".join(names))
    parser.add_argument("--rounds", type=int, default=5, help="default: 5; 0 only writes the files")
    parser.add_argument("--repeat", type=int, default=3, help="runs in a round; default: 3")
    cores = len(os.sched_getaffinity(0))
    parser.add_argument("--workers", type=int, default=cores, help="default: all cores")
    parser.add_argument("--weft", default="build/weft", help="the program to measure")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="keep models and inputs there")
    parser.add_argument("--all", action="store_true", help="also the less usual problems")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(names):
        parser.error(f"no problem is named {', '.join(unknown)}; there are {', '.join(names)}")
    arguments.names = arguments.names or (names if arguments.all else USUAL)
    return arguments


def compare_all(arguments: argparse.Namespace, problems: dict[str, Problem], top: Path) -> int:
    build_stencils(top)
    bandwidth = measure_limits(arguments.workers).bytes
    status, over_jax = 0, []
    print(HEADER, flush=True)
    for name in arguments.names:
        try:
            speedups = compare(arguments, name, problems[name], top / name, bandwidth)
            over_jax += [speedups["jax"]] if name in IN_THE_MEAN else []
        except RunError as error:
            print(f"{name}: {error}", file=sys.stderr)
            status = 1
    print(LEGEND.format(workers=arguments.workers, rounds=arguments.rounds))
    if over_jax:
        mean = statistics.geometric_mean(over_jax)
        print(f"Over JAX, on {len(over_jax)} problems: {mean:.2f} in the geometric mean")
    return status


def main() -> int:
    problems = all_problems()
    arguments = parse_arguments(list(problems))
    with tempfile.TemporaryDirectory() as temporary:
        top = arguments.keep or Path(temporary)
        for name in arguments.names:
            write_problem(problems[name], top / name)
        return compare_all(arguments, problems, top) if arguments.rounds else 0


if __name__ == "__main__":
    sys.exit(main())
