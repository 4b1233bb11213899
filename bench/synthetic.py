"""Graphs that each show one overhead: of loading, of a pass over memory, of a node, of a run."""

from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

CHAIN_LENGTHS = (50_000, 100_000, 200_000)
WIDTH = 16  # of the small graphs' one input

# The values stay bounded, and depend on the input.
CHEAP_OPS = [("Add", ["shift"]), ("Neg", []), ("Mul", ["signs"]), ("Abs", []), ("Sub", ["shift"])]
TANH_OPS = [("Mul", ["gain"]), ("Add", ["x"]), ("Tanh", []), ("Mul", ["x"]), ("Sub", ["gain"])]
CONSTANTS = {
    "shift": np.linspace(0, 1, WIDTH, dtype=np.float32),
    "signs": np.resize(np.array([1, -1], np.float32), WIDTH),
    "gain": np.array(0.75, np.float32),
    "last": np.array([-1]),
}


def chain(
    cycle: list[tuple[str, list[str]]], length: int, first: str, last: str
) -> list[onnx.NodeProto]:
    """Writes a chain in which each node reads the one before."""
    names = [first, *(f"{last}{i}" for i in range(1, length)), last]
    return [
        helper.make_node(op, [names[i], *others], [names[i + 1]])
        for i in range(length)
        for op, others in [cycle[i % len(cycle)]]
    ]


def save(
    nodes: list[onnx.NodeProto],
    shape: list[int | str],
    path: Path,
    constants: dict[str, np.ndarray] = CONSTANTS,
) -> None:
    x = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, shape)
    y = helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, None)
    read = {name for node in nodes for name in node.input}
    initializers = [numpy_helper.from_array(a, n) for n, a in constants.items() if n in read]
    graph = helper.make_graph(nodes, path.parent.name, [x], [y], initializers)
    opsets = [helper.make_opsetid("", 20)]
    onnx.save(helper.make_model_gen_version(graph, opset_imports=opsets), path)


def write_chain(length: int, path: Path) -> None:
    save(chain(CHEAP_OPS, length, "x", "y"), [WIDTH], path)


def write_elementwise(path: Path) -> None:
    """25 elementwise ops, five of them tanh, and then the sum of each row."""
    total = helper.make_node("ReduceSum", ["z", "last"], ["y"])
    save([*chain(TANH_OPS, 25, "x", "z"), total], ["rows", "columns"], path)


def write_branches(path: Path) -> None:
    """100 branches of 100 nodes. Each starts from its own constant, so that none can be merged."""
    starts = {f"start{i}": np.full(WIDTH, i / 100, np.float32) for i in range(100)}
    nodes = []
    for start in starts:
        nodes.append(helper.make_node("Add", ["x", start], [f"{start}_sum"]))
        nodes += chain(CHEAP_OPS, 99, f"{start}_sum", f"{start}_end")
    nodes.append(helper.make_node("Concat", [f"{start}_end" for start in starts], ["y"], axis=0))
    save(nodes, [WIDTH], path, CONSTANTS | starts)
