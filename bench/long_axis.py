"""Times sorts, selections, running sums and scatters along one long axis, in milliseconds.

Each round runs weft on one worker and on several, ONNX Runtime on as many threads, and perhaps an
earlier weft on one worker. A ratio is the median of the rounds' ratios.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import numpy.typing as npt
import onnx
import onnx.parser

HEADER = '<ir_version: 10, opset_import: ["" : 20]>'
PEER = [sys.executable, str(Path(__file__).with_name("peers.py")), "onnxruntime"]
LONG, PRIME = 1 << 24, 10_000_019


@dataclass(frozen=True)
class Case:
    """A graph of x. A scatter adds x to a table of so many rows, by random indices."""

    graph: str
    shape: tuple[int, ...]
    dtype: str = "float"
    table_rows: int = 0


def top(k: int, *shape: int, dtype: str = "float") -> Case:
    graph = f"=> ({dtype}[] y, int64[] p) <int64[1] k = {{{k}}}> {{ y, p = TopK(x, k) }}"
    return Case(graph, shape, dtype)


def scatter(table_rows: int, *shape: int) -> Case:
    op = "ScatterND" if len(shape) > 1 else "ScatterElements"
    graph = f'=> (float[] y) {{ y = {op}<reduction = "add">(table, index, x) }}'
    return Case(graph, shape, table_rows=table_rows)


CASES = {
    "sort": top(LONG, LONG),
    "sort-prime": top(PRIME, PRIME),
    "sort-float64": top(1 << 22, 1 << 22, dtype="double"),
    "sort-3-rows": top(10**6, 3, 10**6),
    "sort-short-rows": top(256, 8192, 256),
    "top-100": top(100, LONG),
    "top-100-prime": top(100, PRIME),
    "top-50-of-rows": top(50, 64, 50257),
    "cumsum": Case("=> (float[] y) <int64 a = {0}> { y = CumSum(x, a) }", (LONG,)),
    "cumsum-prime": Case("=> (float[] y) <int64 a = {0}> { y = CumSum(x, a) }", (PRIME,)),
    "argmax": Case("=> (int64[] y) { y = ArgMax(x) }", (LONG,)),
    "scatter-narrow-small": scatter(1000, LONG),
    "scatter-narrow-medium": scatter(1 << 20, LONG),
    "scatter-narrow-large": scatter(LONG, LONG),
    "scatter-wide-small": scatter(1000, 1 << 20, 64),
    "scatter-wide-large": scatter(1 << 19, 1 << 20, 64),
    "scatter-embedding": scatter(50257, 1 << 15, 768),
}


def write(case: Case, folder: Path) -> list[str]:
    """Returns the words that name the model and its inputs."""
    random = np.random.default_rng(0)
    x = random.standard_normal(case.shape).astype("f4" if case.dtype == "float" else "f8")
    inputs: dict[str, npt.ArrayLike] = {"x": x}
    ports = f"{case.dtype}[] x"
    if case.table_rows:
        ports += ", float[] table, int64[] index"
        inputs["table"] = random.standard_normal((case.table_rows, *case.shape[1:]), np.float32)
        inputs["index"] = random.integers(
            case.table_rows, size=(case.shape[0], 1)[: len(case.shape)]
        )
    onnx.save(onnx.parser.parse_model(f"{HEADER} m ({ports}) {case.graph}"), folder / "model.onnx")
    words = [str(folder / "model.onnx")]
    for name, array in inputs.items():
        np.save(folder / f"{name}.npy", array)
        words += ["-i", f"{name}={folder / name}.npy"]
    return words


def milliseconds(program: list[str], job: list[str], workers: int, repeat: int) -> float:
    flags = ["--workers", str(workers), "--warmup", "1", "--repeat", str(repeat), "--json"]
    report = subprocess.check_output([*program, "bench", *job, *flags])
    return float(json.loads(report)["median_s"]) * 1e3


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench/run long_axis", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--rounds", type=int, default=5, help="default: 5")
    parser.add_argument("--repeat", type=int, default=3, help="runs in a round; default: 3")
    parser.add_argument("--workers", type=int, default=2, help="default: 2")
    parser.add_argument("--weft", default="build/weft", help="the program to measure")
    parser.add_argument("--before", metavar="PROGRAM", help="an earlier weft")
    parser.add_argument("--no-peer", action="store_true", help="leave ONNX Runtime out")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(CASES):
        parser.error(f"no case is named {', '.join(sorted(unknown))}")
    workers = arguments.workers
    runners = {f"{workers} workers": ([arguments.weft], workers), "1 worker": ([arguments.weft], 1)}
    if arguments.before:
        runners["Before, 1 worker"] = ([arguments.before], 1)
    if not arguments.no_peer:
        runners["ONNX Runtime"] = (PEER, workers)
    print(f"| Case | {' | '.join(runners)} |\n|---|{'--:|' * len(runners)}")
    for name in arguments.names or CASES:
        with tempfile.TemporaryDirectory() as folder:
            job = write(CASES[name], Path(folder))
            rounds = [
                [
                    milliseconds(line, job, count, arguments.repeat)
                    for line, count in runners.values()
                ]
                for _ in range(arguments.rounds)
            ]
        cells = [f"{statistics.median(times):.1f}" for times in zip(*rounds, strict=True)]
        for i in range(1, len(cells)):
            cells[i] += f" ({statistics.median(times[i] / times[0] for times in rounds):.2f}x)"
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
