"""Compares `weft plan --ranks 1` with `weft bench`: for each primitive, and for whole models.

A ratio is the predicted time of a run over the measured one. Each round measures the core anew,
and then predicts and runs every case.
"""

import argparse
import json
import re
import statistics
import subprocess
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.parser
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from matrices import HEADER
from models import Shape, input_files, model_file

WORKERS = (1, 2)
LARGE, MEDIUM, ODD, NARROW, LONG = (4096, 4096), (512, 512), (1009, 2003), (1 << 20, 3), (1 << 22,)
RAGGED = (20011, 61)  # each row ends in part of a vector
IMAGES, FEATURES = (4, 64, 56, 56), (8, 256, 14, 14)
MATRICES = ((256, 256), ((200, 200), "float64"), (4096, 8, 8), (300, 37, 37))
WINDOW = "kernel_shape = [3, 3], pads = [1, 1, 1, 1]"
SWAP = "Transpose<perm = [0, 2, 1]>"
ATTENTION = f"k = {SWAP}(x) s = MatMul(x, k) p = Softmax(s) y = MatMul(p, x)"


@dataclass(frozen=True)
class Case:
    """Nodes from x to y. They may read the weights w, and indices i into x's first axis."""

    nodes: str
    x: Shape
    dtype: str = "float32"
    w: Shape = ()
    i: Shape = ()

    def __str__(self) -> str:
        ops = " ".join(re.findall(r"= (?:ai\.weft\.)?([A-Z]\w+(?:<[^>]*>)?)", self.nodes))
        shapes = ("x".join(map(str, shape)) for shape in (self.x, self.w, self.i) if shape)
        return f"{ops.replace(WINDOW, '3x3')}: {self.dtype} {', '.join(shapes)}"


def each(nodes: str, *variants: Shape | tuple[Shape, str]) -> list[Case]:
    """The same nodes on several shapes, each perhaps with a type."""
    typed: list[Any] = [x if isinstance(x[-1], str) else (x,) for x in variants]
    return [Case(nodes, *variant) for variant in typed]


PRIMITIVES = {
    "map": [
        *each("s = Mul(x, x) y = Add(s, x)", LARGE, MEDIUM, (ODD, "float64"), (ODD, "int8")),
        *each("y = Tanh(x)", ODD, (ODD, "float64"), (ODD, "float16")),
        *each("a = Abs(x) y = Pow(a, x)", MEDIUM),
        *each("y = Div(x, x)", (ODD, "int64")),
        *each("t = Transpose(x) y = Add(t, x)", (2048, 2048)),
        Case("y = Mul(x, w)", NARROW, w=(3,)),
    ],
    "copy": [
        *each("y = Transpose(x)", LARGE, MEDIUM, ODD, NARROW, (ODD, "float64"), (ODD, "int8")),
        *each("y = Transpose(x)", ((3001, 997), "int16")),
        *each("y = Transpose<perm = [1, 0, 2]>(x)", (256, 256, 64)),
        *each("y = Slice(x, zero, end, one, two)", LARGE),
        *each("y = Slice(x, zero, end, one, many)", LARGE),
    ],
    "concat": [
        *each("y = Concat<axis = 1>(x, x)", ODD, NARROW, (MEDIUM, "float64")),
        *each("y = Concat<axis = 1>(x, x, x)", ((99991, 7), "int16")),
        *each("y = Concat<axis = 0>(x, x)", LARGE),
    ],
    "embed": each("y = Pad(x, pads)", LARGE, NARROW, (ODD, "float64"), (ODD, "int8")),
    "reduce": [
        *each("y = ReduceSum(x, one)", LARGE, MEDIUM, NARROW, (ODD, "float64"), (ODD, "int32")),
        *each("y = ReduceSum(x, zero)", LARGE, NARROW),
        *each("y = ReduceMax(x)", LONG, (ODD, "float16")),
        *each("y = ReduceMax(x, one)", RAGGED),
    ],
    "argreduce": [
        *each("y = ArgMax<axis = 1>(x)", ODD, NARROW, (ODD, "float64"), (ODD, "int32")),
        *each("y = ArgMax<axis = 0>(x)", ODD, LONG),
        *each("y = ArgMin<axis = 1>(x)", RAGGED),
    ],
    "prefix": [
        *each("y = CumSum(x, second)", ODD, NARROW, (ODD, "float64"), (ODD, "int64")),
        *each("y = CumSum(x, first)", ODD, LONG),
    ],
    "sort": [
        *each("v, y = TopK(x, length)", MEDIUM, (1 << 20,), (1 << 15, 8), (MEDIUM, "float64")),
        *each("v, y = TopK(x, length)", (MEDIUM, "int32")),
        *each("v, y = TopK(x, many)", ODD, LONG, (LONG, "float64")),
    ],
    "gather": [
        Case("y = Gather(x, i)", LARGE, i=(2048,)),
        Case("y = Gather(x, i)", LARGE, i=(64,)),
        Case("y = Gather(x, i)", NARROW, i=(1 << 18,)),
        Case("y = Gather(x, i)", LONG, "float64", i=(1 << 19,)),
        Case("y = Gather<axis = 1>(x, i)", (1024, 1024), i=(1024,)),
        Case("y = GatherElements(x, i)", MEDIUM, i=MEDIUM),
    ],
    "scatter": [
        Case("y = ScatterND(x, i, x)", ODD, i=(ODD[0], 1)),
        Case('y = ScatterND<reduction = "add">(x, i, x)', (1 << 17, 16), i=(1 << 17, 1)),
        Case('y = ScatterND<reduction = "add">(x, i, x)', NARROW, i=(NARROW[0], 1)),
        Case("y = ScatterND(x, i, x)", (1 << 19, 4), i=(1 << 19, 1)),
        Case('y = ScatterND<reduction = "add">(x, i, x)', (1 << 14, 2), i=(1 << 14, 1)),
        Case('y = ScatterND<reduction = "add">(x, i, x)', (1 << 20,), "float64", i=(1 << 20, 1)),
        Case('y = ScatterElements<axis = 1, reduction = "max">(x, i, x)', MEDIUM, i=MEDIUM),
    ],
    "matmul": [
        *each("y = MatMul(x, x)", (1024, 1024), ((1009, 1009), "float64"), (512, 32, 32)),
        *each("y = MatMul(x, x)", (1 << 16, 4, 4), (MEDIUM, "float16"), ((256, 256), "int32")),
        *each("t = Transpose(x) y = MatMul(t, x)", (1 << 16, 48)),
        Case("y = MatMul(x, w)", (512, 768), w=(768, 3072)),
        Case("y = MatMul(x, w)", (1, 4096), w=LARGE),
        Case("y = MatMul(x, w)", LARGE, w=(4096, 1)),
        Case("y = MatMul(x, w)", NARROW, w=(3, 3)),
    ],
    "conv": [
        Case(f"y = Conv<{WINDOW}>(x, w)", IMAGES, w=(64, 64, 3, 3)),
        Case(f"y = Conv<{WINDOW}>(x, w)", FEATURES, w=(256, 256, 3, 3)),
        Case(f"y = Conv<{WINDOW}>(x, w)", (1, 32, 56, 56), "float64", w=(32, 32, 3, 3)),
        Case(f"y = Conv<{WINDOW}, group = 64>(x, w)", IMAGES, w=(64, 1, 3, 3)),
        Case(f"y = Conv<{WINDOW}>(x, w)", (1, 1, 1024, 1024), w=(1, 1, 3, 3)),
        Case("y = Conv<strides = [2, 2]>(x, w)", (4, 3, 224, 224), w=(64, 3, 7, 7)),
        Case("y = Conv<group = 4>(x, w)", (3, 48, 37, 41), w=(24, 12, 5, 5)),
        Case("y = Conv(x, w)", (2, 24, 19, 23, 29), w=(40, 24, 3, 3, 3)),
    ],
    "pool": [
        *each(f"y = MaxPool<{WINDOW}>(x)", IMAGES, (1, 1, 1024, 1024), (FEATURES, "float64")),
        *each("y = AveragePool<kernel_shape = [2, 2], strides = [2, 2]>(x)", IMAGES),
        *each("y = AveragePool<kernel_shape = [5, 5]>(x)", (3, 21, 61, 67)),
    ],
    "unfold": each(f"m, y = MaxPool<{WINDOW}>(x)", (1, 64, 56, 56), (1, 1, 256, 256)),
    "fold": each("y = Col2Im(x, side, block)", (1, 576, 2916), ((16, 9, 2916), "float64")),
    "softmax": [
        *each("y = Softmax(x)", LARGE, MEDIUM, NARROW, RAGGED, (ODD, "float64")),
        *each("y = LogSoftmax<axis = 0>(x)", ODD),
    ],
    "normalize": [
        Case("y = LayerNormalization(x, w)", LARGE, w=LARGE[1:]),
        Case("y = LayerNormalization(x, w)", (1 << 17, 8), w=(8,)),
        Case("y = LayerNormalization(x, w)", RAGGED, w=RAGGED[1:]),
        Case("y = LayerNormalization(x, w)", ODD, "float64", w=ODD[1:]),
    ],
    "attention": each(ATTENTION, (12, 512, 64), (512, 32, 16), ((4, 256, 64), "float64")),
    "fft": each("y = DFT(x)", (512, 1024, 2), (300, 1000, 2), ((2048, 256, 2), "float64")),
    "cholesky": each("y = ai.weft.Cholesky(x)", *MATRICES),
    "substitute": each("y = ai.weft.TriangularSolve(x, x)", *MATRICES),
    "lu": each("s, y = ai.weft.SlogDet(x)", *MATRICES),
    "reflect": each(
        "q, y = ai.weft.QR(x)", (256, 256), ((4000, 50), "float64"), (2048, 8, 8), (40, 91, 53)
    ),
    "svd": each(
        "u, y, v = ai.weft.SVD(x)", (64, 64), ((400, 400), "float64"), (512, 8, 8), (40, 29, 29)
    ),
    "eigh": each(
        "y, v = ai.weft.Eigh(x)", (64, 64), ((600, 600), "float64"), (512, 8, 8), (40, 29, 29)
    ),
}

MODELS: dict[str, list[Shape]] = {
    "resnet50": [(1, 3, 224, 224), (16, 3, 224, 224)],
    "mobilenet": [(32, 3, 224, 224)],
    "minilm": [(1, 128), (32, 128)],
    "vit": [(4, 3, 224, 224)],
    "gpt2": [(1, 512)],
    "cholesky": [(300, 300), (600, 600), (900, 900), (4096, 4096)],
    "lu": [(300, 300), (600, 600), (900, 900), (4096, 4096)],
    "qr": [(300, 300), (600, 600), (900, 900), (2048, 2048)],
    "gaussian-process": [(300, 8), (900, 8)],
}


def draw(random: np.random.Generator, case: Case) -> NDArray[Any]:
    x = random.standard_normal(case.x, np.float32)
    if "ai.weft" in case.nodes:
        x += 6 * case.x[-1] ** 0.5 * np.eye(*case.x[-2:], dtype=np.float32)  # makes it definite
    return (x * np.iinfo(case.dtype).max / 8 if "int" in case.dtype else x).astype(case.dtype)


def write(case: Case, folder: Path) -> list[str]:
    """Saves the model and its inputs, and returns the words that name them."""
    random = np.random.default_rng(0)
    constants = {
        **{name: [value] for value, name in enumerate(("zero", "one", "two"))},
        "first": 0,
        "second": 1,
        "many": [32],
        "end": [1 << 40],
        "length": case.x[-1:],
        "pads": [1, 1, 1, 1],
        "side": [56, 56],
        "block": [3, 3],
        "w": random.standard_normal(case.w).astype(case.dtype),
    }
    inputs = {"x": draw(random, case)}
    if case.i:
        inputs["i"] = random.integers(case.x[0], size=case.i)
    model = onnx.parser.parse_model(f"{HEADER} m () => (y) {{ {case.nodes} }}")
    model.graph.initializer.extend(
        numpy_helper.from_array(np.array(value), name) for name, value in constants.items()
    )
    folder.mkdir()
    words = [str(folder / "model.onnx")]
    for name, array in inputs.items():
        kind = helper.np_dtype_to_tensor_dtype(array.dtype)
        model.graph.input.append(helper.make_tensor_value_info(name, kind, array.shape))
        np.save(folder / f"{name}.npy", array)
        words += ["-i", f"{name}={folder / name}.npy"]
    onnx.save(model, words[0])
    return words


def jobs(names: list[str], folder: Path) -> Iterator[tuple[str, str, list[str]]]:
    """Each case's name, its description, and the words that name its model and inputs."""
    for name in names:
        for index, case in enumerate(PRIMITIVES.get(name, [])):
            yield name, str(case), write(case, folder / f"{name}-{index}")
    for name in names:
        for shape in MODELS.get(name.removesuffix("-model"), []) if name not in PRIMITIVES else []:
            model = name.removesuffix("-model")
            words = [str(model_file(model))]
            for input_name, path in input_files(model, shape).items():
                words += ["-i", f"{input_name}={path}"]
            yield name, "x".join(map(str, shape)), words


def ask(weft: str, command: str, words: list[str], workers: int) -> dict[str, Any]:
    line = [weft, command, *words, "--workers", str(workers), "--devices", "cpu", "--json"]
    report: dict[str, Any] = json.loads(subprocess.check_output(line))
    return report


def measure_core(weft: str, words: list[str]) -> list[str]:
    """The flags that describe a core as `weft plan` measures it now."""
    report = ask(weft, "plan", [*words, "--ranks", "1"], 1)
    return [f"--core-{name}={report[f'core_{name}']}" for name in ("gflops", "isa", "gbytes")]


def compare(weft: str, words: list[str], workers: int, core: list[str]) -> tuple[float, ...]:
    """The measured time, and the predicted times of the run and of planning over the measured."""
    predicted = ask(weft, "plan", [*words, "--ranks", "1", *core], workers)
    repeat = min(max(int(0.03 / predicted["run_s"]), 1), 20)
    real = ask(weft, "bench", [*words, "--warmup", "2", "--repeat", str(repeat)], workers)
    seconds = real["median_s"]
    return seconds, predicted["run_s"] / seconds, predicted["planning_s"] / real["plan_s"]


def main() -> None:
    every = [*PRIMITIVES, *(f"{name}-model" if name in PRIMITIVES else name for name in MODELS)]
    parser = argparse.ArgumentParser(prog="bench/run predictions", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(every))
    parser.add_argument("--rounds", type=int, default=5, help="default: 5")
    parser.add_argument("--weft", default="build/weft", help="the program to measure")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(every):
        parser.error(f"no case is named {', '.join(sorted(unknown))}")
    results: dict[tuple[str, str], list[list[tuple[float, ...]]]] = {}
    with tempfile.TemporaryDirectory() as folder:
        listed = list(jobs(arguments.names or every, Path(folder)))
        for _ in range(arguments.rounds):
            core = measure_core(arguments.weft, listed[0][2])
            for index, (name, label, words) in enumerate(listed):
                row = [compare(arguments.weft, words, workers, core) for workers in WORKERS]
                results.setdefault((name, f"{index} {label}"), []).append(row)
    print("| Name | Case | 1 worker, ms | Ratio | 2 workers, ms | Ratio | Planning's ratio |")
    print(f"|---|---|{'--:|' * 5}")
    for (name, label), rounds in results.items():
        one, two = (
            [statistics.median(column) for column in zip(*runs, strict=True)]
            for runs in zip(*rounds, strict=True)
        )
        cells = [f"{1e3 * seconds:.2f} | {ratio:.2f}" for seconds, ratio, _ in (one, two)]
        print(f"| {name} | {label.split(' ', 1)[1]} | {' | '.join(cells)} | {two[2]:.2f} |")


if __name__ == "__main__":
    main()
