"""What the tests of the weft command share. Each test runs in its own temporary folder."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

PROGRAM = Path(os.environ.get("WEFT", Path(__file__).parents[2] / "build/weft")).resolve()
FLOAT = TensorProto.FLOAT
node = helper.make_node


def weft(*words, status=0, **options):
    """Runs the command, and checks its exit status. Its output must be valid UTF-8."""
    options.setdefault("stdout", subprocess.PIPE)
    result = subprocess.run(
        [PROGRAM, *map(str, words)], stderr=subprocess.PIPE, timeout=300, check=False, **options
    )
    result.stdout = (result.stdout or b"").decode()
    result.stderr = result.stderr.decode()
    assert result.returncode == status, result.stdout + result.stderr
    return result


def peak_bytes(*words):
    """Runs the command, and returns its largest resident size."""
    measure = Path(__file__).parents[2] / "bench/measure.py"
    command = [sys.executable, measure, PROGRAM, *map(str, words)]
    # A sanitizer would otherwise hold on to all that is freed.
    options = os.environ.get("ASAN_OPTIONS", "") + ":quarantine_size_mb=0"
    output = subprocess.check_output(command, env={**os.environ, "ASAN_OPTIONS": options})
    return json.loads(output.splitlines()[-1])["peak_bytes"]


def files_under(folder="."):
    return sorted(str(path) for path in Path(folder).rglob("*") if not path.is_dir())


def refused(*words, naming, status=1, **options):
    """The command must end with one message that holds each text, and leave no file behind."""
    before = files_under()
    result = weft(*words, status=status, **options)
    assert result.stdout == ""
    assert result.stderr.startswith("weft: ")
    assert result.stderr.count("\n") == 1, result.stderr
    for text in naming:
        assert text in result.stderr
    assert files_under() == before


def port(name, shape=None, dtype=FLOAT):
    return helper.make_tensor_value_info(name, dtype, shape)


def save_model(nodes, inputs, outputs, constants=None, path="model.onnx"):
    initializers = [numpy_helper.from_array(v, name) for name, v in (constants or {}).items()]
    graph = helper.make_graph(nodes, "test", inputs, outputs, initializers)
    opsets = [helper.make_opsetid(name, 1) for name in {n.domain for n in nodes} - {""}]
    opsets.insert(0, helper.make_opsetid("", 20))
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=10), path)
    return path


def unary_model(op, shape=None, dtype=FLOAT, path="model.onnx"):
    nodes = [node(op, ["x"], ["y"], name="only")]
    return save_model(nodes, [port("x", shape, dtype)], [port("y", shape, dtype)], path=path)


def feed(**arrays):
    """Saves the arrays, and returns the flags that name them."""
    words = []
    for name, array in arrays.items():
        np.save(f"{name}.npy", array)
        words += ["-i", f"{name}={name}.npy"]
    return words


def floats(*shape, seed=0, dtype=np.float32):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def dense_model():
    """y = relu(x w + b), for any batch. Returns w and b."""
    weights = {"w": floats(4, 3), "b": floats(3)}
    nodes = [
        node("MatMul", ["x", "w"], ["product"], name="fc1"),
        node("Add", ["product", "b"], ["sum"]),
        node("Relu", ["sum"], ["y"]),
    ]
    save_model(nodes, [port("x", ["batch", 4])], [port("y", ["batch", 3])], weights)
    return weights["w"], weights["b"]


def counting_model():
    """y = x + n, one at a time."""
    state = [port("i", [], TensorProto.INT64), port("go", [], TensorProto.BOOL), port("old")]
    step = node("Add", ["old", "one"], ["new"])
    body = helper.make_graph([step], "body", state, [state[1], port("new")])
    inputs = [port("x"), port("n", [], TensorProto.INT64)]
    loop = node("Loop", ["n", "", "x"], ["y"], body=body)
    return save_model([loop], inputs, [port("y")], {"one": np.float32(1)})
