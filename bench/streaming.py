"""Times jobs whose live tensors are four times the memory limit, and measures the memory of batch
jobs. Prints Markdown tables. It needs 4 GiB of disk."""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
import onnx.parser
from onnx import numpy_helper

HEADER = '<ir_version: 9, opset_import: ["" : 20, "ai.weft" : 1]>'
MIB = 2**20
WIDTH, DEPTH = 512, 8
RANDOM = np.random.default_rng(0)


class Figures(NamedTuple):
    seconds: float
    resident_mib: float


class Workshop:
    """A folder with one model and its input, and the program that runs them."""

    def __init__(self, weft: str, folder: Path) -> None:
        self.weft = Path(weft).resolve()
        self.folder = folder

    def call(self, *words: object) -> str:
        command = [str(word) for word in words]
        done = subprocess.run(command, cwd=self.folder, capture_output=True, text=True, check=False)
        if done.returncode:
            sys.exit(done.stderr)
        return done.stdout

    def write_model(self, text: str, **weights: np.ndarray) -> None:
        model = onnx.parser.parse_model(HEADER + text)
        model.graph.initializer.extend(numpy_helper.from_array(v, k) for k, v in weights.items())
        onnx.save(model, self.folder / "model.onnx")

    def write_rows(self, rows: int) -> None:
        np.save(self.folder / "x.npy", RANDOM.standard_normal((rows, WIDTH), np.float32))

    def live_bytes(self) -> int:
        words = ("bench", "model.onnx", "-i", "x.npy", "--repeat", 1, "--warmup", 0, "--json")
        return int(json.loads(self.call(self.weft, *words))["peak_tensor_bytes"])

    def run(self, output: str, *flags: object) -> Figures:
        # Replacing a file costs more than making one, and would be timed too.
        for file in (self.folder / output).glob("*.npy"):
            file.unlink()
        measure = Path(__file__).resolve().with_name("measure.py")
        words = ("run", "model.onnx", "-i", "x.npy", "-o", output, *flags)
        figures = json.loads(self.call(sys.executable, measure, self.weft, *words).splitlines()[-1])
        return Figures(figures["wall_s"], figures["peak_bytes"] / MIB)

    def check_agreement(self, first: str, second: str) -> None:
        for file in (self.folder / first).glob("*.npy"):
            expected, got = np.load(file), np.load(self.folder / second / file.name)
            if not np.abs(got - expected).max() <= 1e-5 * np.abs(expected).max():
                sys.exit(f"{file.name} differs between {first} and {second}")


def write_perceptron(shop: Workshop) -> None:
    layers = "".join(f"p{i} = MatMul (h{i}, w{i}) h{i + 1} = Tanh (p{i}) " for i in range(DEPTH))
    ports = f"(float[n,{WIDTH}] h0) => (float[n,{WIDTH}] h{DEPTH})"
    weights = RANDOM.standard_normal((DEPTH, WIDTH, WIDTH), np.float32) / WIDTH**0.5
    shop.write_model(f"m {ports} {{ {layers} }}", **{f"w{i}": w for i, w in enumerate(weights)})


def gradient(shop: Workshop) -> str:
    write_perceptron(shop)
    shop.write_rows(65536)
    model = onnx.load(shop.folder / "model.onnx")
    model.graph.node.append(onnx.helper.make_node("ReduceSumSquare", [f"h{DEPTH}"], ["loss"]))
    onnx.save(model, shop.folder / "model.onnx")
    wrt = ",".join(f"w{i}" for i in range(DEPTH))
    shop.call(shop.weft, "grad", "model.onnx", "--of", "loss", "--wrt", wrt, "-o", "model.onnx")
    return f"Gradient of {DEPTH} layers of {WIDTH}, 65,536 rows"


def cholesky(shop: Workshop) -> str:
    shop.write_model("m (double[n,n] a) => (double[n,n] l) { l = ai.weft.Cholesky (a) }")
    half = RANDOM.random((8192, 8192))
    np.save(shop.folder / "x.npy", half + half.T + 16384 * np.eye(8192))
    return "Cholesky, float64, n = 8192"


def centring(shop: Workshop) -> str:
    """The worst case: next to no arithmetic for each byte."""
    shop.write_model("""m (float[n,k] x) => (float[n,k] y) <int64[1] rows = {0}> {
        a = Softmax (x)     sa = ReduceMean (a, rows)   a2 = Sub (a, sa)
        b = Softmax (a2)    sb = ReduceMean (b, rows)   b2 = Sub (b, sb)
        c = Softmax (b2)    sc = ReduceMean (c, rows)   y = Sum (a, b, c, sc) }""")
    shop.write_rows(131072)
    return "Three softmaxes and column means, 131,072 rows"


JOBS: dict[str, Callable[[Workshop], str]] = {
    job.__name__: job for job in (gradient, cholesky, centring)
}


def ratio_text(pairs: list[tuple[Figures, Figures]]) -> str:
    ratios = [second.seconds / first.seconds for first, second in pairs]
    return f"{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"


def figures_text(runs: tuple[Figures, ...]) -> str:
    seconds = statistics.median(run.seconds for run in runs)
    return f"{seconds:.2f} | {max(run.resident_mib for run in runs):.0f}"


def print_row(start: str, pairs: list[tuple[Figures, Figures]]) -> None:
    cells = " | ".join(figures_text(runs) for runs in zip(*pairs, strict=True))
    print(f"| {start} | {cells} | {ratio_text(pairs)} |", flush=True)


def out_of_core(shop: Workshop, names: list[str], rounds: int) -> None:
    print("| Job | Live MiB | Limit MiB | No limit, s | MiB | Spilling, s | MiB | Time ratio |")
    print("|---|--:|--:|--:|--:|--:|--:|--:|", flush=True)
    for name in names:
        title = JOBS[name](shop)
        live = shop.live_bytes() // MIB
        flags = ("--memory-limit", f"{live // 4}M", "--spill", "spill")
        pairs = [(shop.run("free"), shop.run("limited", *flags)) for _ in range(rounds)]
        shop.check_agreement("free", "limited")
        print_row(f"{title} | {live} | {live // 4}", pairs)


def batches(shop: Workshop, rounds: int) -> None:
    print("\n| Rows | One run, s | MiB | `--batch 1000`, s | MiB | Time ratio |")
    print("|--:|--:|--:|--:|--:|--:|", flush=True)
    write_perceptron(shop)
    for rows in (10_000, 100_000):
        shop.write_rows(rows)
        pairs = [(shop.run("whole"), shop.run("batched", "--batch", 1000)) for _ in range(rounds)]
        shop.check_agreement("whole", "batched")
        print_row(f"{rows:,}", pairs)


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench/run streaming", description=__doc__)
    parser.add_argument("--only", choices=[*JOBS, "batch"], help="one job (default: all)")
    parser.add_argument("--rounds", type=int, default=5, help="default: 5")
    parser.add_argument("--folder", default="/var/tmp", help="on a disk (default: /var/tmp)")
    parser.add_argument("--weft", default="build/weft", help="the program to measure")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=arguments.folder) as folder:
        shop = Workshop(arguments.weft, Path(folder))
        if arguments.only != "batch":
            out_of_core(shop, [arguments.only] if arguments.only else list(JOBS), arguments.rounds)
        if arguments.only in (None, "batch"):
            batches(shop, arguments.rounds)


if __name__ == "__main__":
    main()
