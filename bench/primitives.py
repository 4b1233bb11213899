"""Times each primitive on one worker of each back end, as a share of the machine's limit.

The limit is the time of its arithmetic at the multiply-add peak, or of its operands at the rate of
a copy in memory, whichever is longer. Operands that stay in cache can pass 100%.
"""

import argparse
import json
import math
import statistics
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
from onnx import numpy_helper

from limits import Limits, measure_limits
from matrices import HEADER

BACKENDS = {name: ["--backend", name] for name in ("reference", "simd", "blas", "onednn")}
BACKENDS |= {name: ["--devices", f"cpu,{name}", "--prefer", name] for name in ("opencl", "cuda")}
ROWS, SQUARE, IMAGES = (2048, 2048), (256, 256), (1, 64, 56, 56)
WINDOW = "kernel_shape = [3, 3], pads = [1, 1, 1, 1]"


@dataclass(frozen=True)
class Case:
    """Nodes from x to y. Images are stored channels first, so their time includes two copies."""

    nodes: str
    shape: tuple[int, ...] = ROWS
    flops: float = 0


CASES = {
    "map": Case("s = Mul(x, x) y = Add(s, x)"),
    "copy": Case("y = Transpose(x)"),
    "concat": Case("y = Concat<axis = 1>(x, x)"),
    "embed": Case("y = Pad(x, pads)"),
    "reduce": Case("y = ReduceSum(x, one)"),
    "argreduce": Case("y = ArgMax<axis = 1>(x)"),
    "prefix": Case("y = CumSum(x, axis)"),
    "sort": Case("y, places = TopK(x, all)", SQUARE),
    "gather": Case("y = Gather(x, rows)"),
    "scatter": Case("r = Unsqueeze(rows, one) y = ScatterND(x, r, x)"),
    "matmul": Case("y = MatMul(x, weights)", (512, 256), 2 * 512 * 256**2),
    "conv": Case(f"y = Conv<{WINDOW}>(x, filters)", IMAGES, 2 * math.prod(IMAGES) * 64 * 9),
    "pool": Case(f"y = MaxPool<{WINDOW}>(x)", IMAGES),
    "unfold": Case(f"m, y = MaxPool<{WINDOW}>(x)", IMAGES),
    "fold": Case("y = Col2Im(x, side, block)", (1, 64 * 9, 54 * 54)),
    "softmax": Case("y = Softmax(x)"),
    "normalize": Case("y = InstanceNormalization(x, ones, ones)", (1, 64, 1 << 16)),
    "attention": Case(
        "k = Transpose<perm = [0, 2, 1]>(x) s = MatMul(x, k) w = Softmax(s) y = MatMul(w, x)",
        (4, 256, 64),
        4 * 4 * 256**2 * 64,
    ),
    "cholesky": Case("y = ai.weft.Cholesky(x)", SQUARE, 256**3 / 3),
    "substitute": Case("y = ai.weft.TriangularSolve(x, x)", SQUARE, 256**3),
    "lu": Case("s, y = ai.weft.SlogDet(x)", SQUARE, 2 * 256**3 / 3),
    "reflect": Case("q, y = ai.weft.QR(x)", SQUARE, 4 * 256**3 / 3),
    "svd": Case("u, y, v = ai.weft.SVD(x)", (64, 64), 20 * 64**3),
    "eigh": Case("y, v = ai.weft.Eigh(x)", (64, 64), 9 * 64**3),
}


def write(case: Case, folder: Path) -> None:
    random = np.random.default_rng(0)
    constants = {
        "pads": np.array([1, 1, 1, 1]),
        "one": np.array([1]),
        "axis": np.array(1),
        "all": np.array([SQUARE[1]]),
        "rows": random.permutation(ROWS[0]),
        "side": np.array(IMAGES[2:]),
        "block": np.array([3, 3]),
        "ones": np.ones(64, np.float32),
        "weights": random.standard_normal(SQUARE, np.float32),
        "filters": random.standard_normal((64, 64, 3, 3), np.float32),
    }
    model = onnx.parser.parse_model(f"{HEADER} m (float[] x) => (y) {{ {case.nodes} }}")
    model.graph.initializer.extend(numpy_helper.from_array(a, n) for n, a in constants.items())
    onnx.save(model, folder / "model.onnx")
    x = random.standard_normal(case.shape, np.float32)
    if case.flops and len(case.shape) == 2:
        x += 40 * np.eye(*case.shape, dtype=np.float32)  # which makes a square one definite
    np.save(folder / "x.npy", x)


def time_once(weft: str, job: list[str], backend: str) -> float | None:
    """The median of one process's runs, in seconds; None for a device that is absent."""
    repeat = "1" if backend == "reference" else "5"
    line = [weft, "bench", *job, *BACKENDS[backend], "--warmup", "1", "--repeat", repeat, "--json"]
    done = subprocess.run(line, capture_output=True, check=False)
    if done.returncode and backend not in ("opencl", "cuda"):
        raise RuntimeError(done.stderr.decode())
    return None if done.returncode else float(json.loads(done.stdout)["median_s"])


def cells(weft: str, case: Case, limits: Limits, rounds: int) -> list[str]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write(case, folder)
        job = [str(folder / "model.onnx"), "-i", str(folder / "x.npy"), "--workers", "1"]
        subprocess.run([weft, "run", *job, "-o", folder], check=True, stdout=subprocess.DEVNULL)
        moved = sum(path.stat().st_size for path in folder.glob("*.npy"))
        by_round = [[time_once(weft, job, backend) for backend in BACKENDS] for _ in range(rounds)]
    least = max(case.flops / limits.flops, moved / limits.bytes)
    row = ["arithmetic" if least > moved / limits.bytes else "memory"]
    for times in zip(*by_round, strict=True):
        seconds = None if None in times else statistics.median(times)
        row.append(f"{seconds * 1e3:.2f} ({least / seconds:.0%})" if seconds else "not run")
    return row


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench/run primitives", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="PRIMITIVE", help=", ".join(CASES))
    parser.add_argument("--rounds", type=int, default=5, help="default: 5")
    parser.add_argument("--weft", default="build/weft", help="the program to measure")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(CASES):
        parser.error(f"no primitive is named {', '.join(sorted(unknown))}")
    limits = measure_limits(1)
    print(f"One core: {limits.flops / 1e9:.0f} GFLOP/s, {limits.bytes / 1e9:.0f} GB/s. In ms:\n")
    print(f"| Primitive | Limit | {' | '.join(BACKENDS)} |\n|---|---|{'--:|' * len(BACKENDS)}")
    for name in arguments.names or CASES:
        row = cells(arguments.weft, CASES[name], limits, arguments.rounds)
        print(f"| {name} | {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
