"""Predicts how large graphs fill nodes of 64 cores, and 16 and 256 such nodes.

Nothing here runs a graph: every figure but the last two columns is a prediction of `weft plan`.
Those two are the time and the memory that the longest prediction itself took.

With --planning it measures instead the CPU time of one rank's planning, on graphs that grow with
the ranks so that each rank has the same arithmetic.
"""

import argparse
import json
import math
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.parser
from onnx import numpy_helper

WORKERS = 64
HEADER = '<ir_version: 10, opset_import: ["" : 20, "ai.weft" : 1]>'
STEPS = 100

Graph = tuple[str, dict[str, Any]]


def stencil(length: int, rank: int) -> Graph:
    """Steps of the heat equation, as a Pad and a Slice for each neighbour."""
    constants = {"steps": STEPS, "border": [1] * 2 * rank, "share": np.float32(0.5 / rank)}
    names = [f"n{axis}{shift}" for axis in range(rank) for shift in (0, 2)]
    for name in names:
        starts = [int(name[2]) if axis == int(name[1]) else 1 for axis in range(rank)]
        constants |= {f"{name}a": starts, f"{name}b": [start + length for start in starts]}
    slices = " ".join(f"{name} = Slice(p, {name}a, {name}b)" for name in names)
    text = f"""(float{[length] * rank} x) => (float[] y) {{
        y = Loop(steps, "", x) <body = step (int64 i, bool go, float[] u) => (bool go, float[] v) {{
            p = Pad(u, border) {slices} s = Sum({", ".join(names)}) v = Mul(s, share) }}> }}"""
    return text, constants


def encoder(batch: int, length: int, layers: int, width: int = 768, heads: int = 12) -> Graph:
    """A transformer's encoder, whose weights are inputs, and the gradient in all of them."""
    shapes: dict[str, list[int]] = {}
    nodes, x = [], "x"
    for i in range(layers):
        sizes = dict.fromkeys("qkvo", (width, width))
        sizes |= {"u": (width, 4 * width), "d": (4 * width, width)}
        for name, shape in sizes.items():
            shapes |= {f"w{name}{i}": list(shape), f"b{name}{i}": [shape[1]]}
        shapes |= {f"{name}{i}": [width] for name in ("g", "h", "gg", "hh")}

        def dense(name: str, source: str, i: int = i) -> str:
            own = f"{name}{i}"
            return f"m{own} = MatMul({source}, w{own}) {own} = Add(m{own}, b{own})"

        for name, order in (("q", [0, 2, 1, 3]), ("k", [0, 2, 3, 1]), ("v", [0, 2, 1, 3])):
            nodes += [dense(name, x), f"r{name}{i} = Reshape({name}{i}, split)"]
            nodes += [f"t{name}{i} = Transpose<perm = {order}>(r{name}{i})"]
        nodes += [
            f"""s{i} = MatMul(tq{i}, tk{i}) c{i} = Mul(s{i}, scale) p{i} = Softmax(c{i})
            a{i} = MatMul(p{i}, tv{i}) ta{i} = Transpose<perm = [0, 2, 1, 3]>(a{i})
            ra{i} = Reshape(ta{i}, joined) {dense("o", f"ra{i}")} e{i} = Add(o{i}, {x})
            n{i} = LayerNormalization(e{i}, g{i}, h{i}) {dense("u", f"n{i}")} z{i} = Gelu(u{i})
            {dense("d", f"z{i}")} f{i} = Add(d{i}, n{i})
            x{i} = LayerNormalization(f{i}, gg{i}, hh{i})"""
        ]
        x = f"x{i}"
    ports = "".join(f", float{shape} {name}" for name, shape in shapes.items())
    gradients = [f"{name}_grad" for name in shapes]
    text = f"""(float{[batch, length, width]} x{ports})
        => ({", ".join(f"float[] {name}" for name in gradients)}) {{
        {" ".join(nodes)} loss = ReduceSumSquare<keepdims = 0>({x})
        {", ".join(gradients)} = ai.onnx.preview.training.Gradient<
            xs = {json.dumps(list(shapes))}, zs = ["x"], y = "loss">({", ".join(shapes)}, x) }}"""
    constants = {"split": [0, 0, heads, -1], "joined": [0, 0, -1], "scale": np.float32(0.125)}
    return text, constants


def ranked(count: int) -> Graph:
    return f"(float[{1 << 28}] x) => (float[] y, int64[] i) {{ y, i = TopK(x, k) }}", {"k": [count]}


def on_matrix(length: int, others: str, nodes: str) -> Graph:
    return f"(float[{length}, {length}] a{others}) => (float[] y) {{ {nodes} }}", {}


def product(length: int) -> Graph:
    return on_matrix(length, "", "b = Tanh(a) c = Sigmoid(a) y = MatMul(b, c)")


def cholesky(length: int) -> Graph:
    return on_matrix(length, "", "y = ai.weft.Cholesky(a)")


def solve(length: int) -> Graph:
    return on_matrix(length, f", float[{length}, 1] b", "y = ai.weft.Solve(a, b)")


def qr(length: int) -> Graph:
    return f"(float{[length] * 2} a) => (float[] q, float[] r) {{ q, r = ai.weft.QR(a) }}", {}


GRAPHS: dict[str, Callable[[], Graph]] = {
    "sort of 2^28": lambda: ranked(1 << 28),
    "top 100 of 2^28": lambda: ranked(100),
    "CumSum of 2^28": lambda: (
        f"(float[{1 << 28}] x) => (float[] y) {{ y = CumSum(x, axis) }}",
        {"axis": 0},
    ),
    "scatter-add of 2^24 rows": lambda: (
        f"""(float[{1 << 20}, 16] t, int64[{1 << 24}, 1] i, float[{1 << 24}, 16] u)
            => (float[] y) {{ y = ScatterND<reduction = "add">(t, i, u) }}""",
        {},
    ),
    "one row by 16384 x 65536": lambda: (
        "(float[1, 16384] x, float[16384, 65536] w) => (float[] y) { y = MatMul(x, w) }",
        {},
    ),
    "stencil on 32768^2": lambda: stencil(32768, 2),
    "stencil on 1024^3": lambda: stencil(1024, 3),
    "product of computed 32768^2": lambda: product(32768),
    "encoder's gradient on 4096 x 128": lambda: encoder(4096, 128, 12),
    "Cholesky at 131072": lambda: cholesky(131072),
    "Solve at 131072": lambda: solve(131072),
    "QR at 65536": lambda: qr(65536),
}


def grown(length: int, factor: float, power: int) -> int:
    """The length at which work that goes with its `power` is `factor` times as much."""
    return 64 * round(length * math.pow(factor, 1 / power) / 64)


# Each takes the work, as a multiple of that in GRAPHS.
GROWING: dict[str, Callable[[float], Graph]] = {
    "stencil from 32768^2": lambda factor: stencil(grown(32768, factor, 2), 2),
    "stencil from 1024^3": lambda factor: stencil(grown(1024, factor, 3), 3),
    "product from 32768^2": lambda factor: product(grown(32768, factor, 3)),
    "encoder's gradient from 4096 x 128": lambda factor: encoder(grown(4096, factor, 1), 128, 12),
    "Cholesky from 131072": lambda factor: cholesky(grown(131072, factor, 3)),
    "Solve from 131072": lambda factor: solve(grown(131072, factor, 3)),
    "QR from 65536": lambda factor: qr(grown(65536, factor, 3)),
}


def save(graph: Graph, path: Path) -> Path:
    text, constants = graph
    header = HEADER.replace("]", ', "ai.onnx.preview.training" : 1]')
    model = onnx.parser.parse_model(f"{header} g {text}")
    for name, value in constants.items():
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(value), name))
    onnx.save(model, path)
    return path


def measured(*command: object) -> tuple[dict[str, Any], dict[str, Any]]:
    """Runs a command that prints JSON. Returns that, and the command's own time and memory."""
    measure = Path(__file__).with_name("measure.py")
    lines = subprocess.check_output([sys.executable, measure, *map(str, command)]).splitlines()
    return json.loads(lines[0]), json.loads(lines[-1])


def table_row(weft: Path, name: str, model: Path, counts: list[int]) -> str:
    flags = ["--workers", WORKERS, "--core-gflops", 100, "--json"]
    runs = [measured(weft, "plan", model, "--ranks", count, *flags) for count in counts]
    one = runs[0][0]
    cells = [name, f"{one['work_s'] / one['critical_path_s']:.0f}", f"{one['run_s']:.3g} s"]
    cells += [f"{one['run_s'] / plan['run_s']:.1f}x" for plan, _ in runs[1:]]
    cells += [f"{max(cost['wall_s'] for _, cost in runs):.1f} s"]
    cells += [f"{max(cost['peak_bytes'] for _, cost in runs) / 2**20:.0f} MiB"]
    return f"| {' | '.join(cells)} |"


def dry_program(weft: Path) -> Path:
    """Builds bench/dry.c beside the command."""
    subprocess.run(["make", "-s", "-C", weft.parent, "weft-dry"], stdout=sys.stderr, check=True)
    return weft.with_name("weft-dry")


def print_planning(weft: Path, counts: list[int], only: str, folder: Path) -> None:
    program = dry_program(weft)
    print(f"| Graph |{''.join(f' {count} ranks, ms |' for count in counts)} Ratio |")
    print("|---" + "|--:" * (1 + len(counts)) + "|")
    for number, (name, make) in enumerate(GROWING.items()):
        if only not in name:
            continue
        seconds = []
        for count in counts:
            model = save(make(count / counts[0]), folder / f"{number}-{count}.onnx")
            command = [program, "planning", model, count, WORKERS]
            seconds.append(float(subprocess.check_output(list(map(str, command)))))
        cells = [
            name,
            *(f"{1e3 * each:.1f}" for each in seconds),
            f"{seconds[-1] / seconds[0]:.2f}",
        ]
        print(f"| {' | '.join(cells)} |", flush=True)


def print_scaling(weft: Path, counts: list[int], only: str, folder: Path) -> None:
    nodes = "".join(f" {count} nodes |" for count in counts)
    print(f"| Graph | Work for cores | One node |{nodes} Took | Memory |")
    print("|---" + "|--:" * (4 + len(counts)) + "|")
    for number, (name, make) in enumerate(GRAPHS.items()):
        if only in name:
            model = save(make(), folder / f"{number}.onnx")
            print(table_row(weft, name, model, [1, *counts]), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--weft", type=Path, required=True)
    parser.add_argument("--nodes", type=int, nargs="*", default=[16, 256])
    parser.add_argument("--only", default="", help="a part of the names of the graphs to take")
    parser.add_argument("--keep", type=Path, help="a folder to leave the models in")
    parser.add_argument("--planning", action="store_true", help="measure one rank's planning")
    arguments = parser.parse_args()
    show = print_planning if arguments.planning else print_scaling
    with tempfile.TemporaryDirectory() as folder:
        show(arguments.weft, arguments.nodes, arguments.only, arguments.keep or Path(folder))


if __name__ == "__main__":
    main()
