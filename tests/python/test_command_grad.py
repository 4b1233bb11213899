"""weft grad, and its check by finite differences."""

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose
from onnx import TensorProto, helper, numpy_helper

from command import (
    dense_model,
    feed,
    files_under,
    floats,
    node,
    port,
    refused,
    save_model,
    unary_model,
    weft,
)

GRAD = ["grad", "model.onnx", "--of", "y"]


def results(*words, status=0):
    """The last column of the check's table, by name."""
    heading, *rows = weft(*GRAD, "--check", *words, status=status).stdout.splitlines()
    return {row.split()[0]: row[heading.index("Result") :] for row in rows}


def test_the_written_model_gives_the_gradients():
    w, b = dense_model()
    x, c = floats(5, 4), floats(5, 3)
    result = weft(*GRAD, "--wrt", "x,w", "--wrt", "b", "--cotangent", "c", "-o", "g.onnx")
    assert (result.stdout, result.stderr) == ("", "")
    names = [output.name for output in onnx.load("g.onnx").graph.output]
    assert names == ["y", "x_grad", "w_grad", "b_grad"]
    weft("run", "g.onnx", *feed(x=x, c=c), "-o", "out")
    flow = c * (x @ w + b > 0)
    for name, expected in {"x": flow @ w.T, "w": x.T @ flow, "b": flow.sum(0)}.items():
        assert_allclose(np.load(f"out/{name}_grad.npy"), expected, atol=1e-5)


def test_a_name_with_a_comma():
    save_model([node("Neg", ["a,b"], ["y"])], [port("a,b", [2])], [port("y", [2])])
    weft(*GRAD, "--wrt", r"a\,b", "-o", "g.onnx")
    assert onnx.load("g.onnx").graph.output[1].name == "a,b_grad"


def test_bad_requests_write_nothing():
    dense_model()
    refused(*GRAD, "--wrt", "x,q", "-o", "g.onnx", naming=["'q'"])
    refused("grad", "model.onnx", "--of", "q", "--wrt", "x", "-o", "g.onnx", naming=["'q'"])
    refused(*GRAD, "--wrt", "x", "-o", "absent/g.onnx", naming=["absent/g.onnx"])
    refused(*GRAD, "--wrt", "x", "--check", "-o", "g.onnx", naming=["'x'"])


def test_a_static_model_that_cannot_run_is_refused_at_once():
    nodes = [node("MatMul", ["x", "x"], ["y"], name="square")]
    save_model(nodes, [port("x", [2, 3])], [port("y")])
    refused(*GRAD, "--wrt", "x", "-o", "g.onnx", naming=["'square'"])


def test_a_shape_that_comes_from_an_input_is_left_for_the_run():
    inputs = [port("x", [6]), port("shape", [2], TensorProto.INT64)]
    save_model([node("Reshape", ["x", "shape"], ["y"])], inputs, [port("y")])
    weft(*GRAD, "--wrt", "x", "-o", "g.onnx")
    weft("run", "g.onnx", *feed(x=floats(6), shape=np.array([2, 3])), "-o", "out")
    assert_allclose(np.load("out/x_grad.npy"), np.ones(6))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("cotangent", [[], ["--cotangent", "c"], ["--cotangent", "y"]])
def test_check_passes_a_network(dtype, cotangent):
    kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    shapes = {"w1": (40, 50), "b": (50,), "w2": (50, 3), "unused": (2,)}
    weights = {name: floats(*shape, dtype=dtype) / 6 for name, shape in shapes.items()}
    nodes = [
        node("Gemm", ["x", "w1", "b"], ["sum"]),
        node("Relu", ["sum"], ["hidden"]),
        node("MatMul", ["hidden", "w2"], ["logits"]),
        node("Tanh", ["logits"], ["y"]),
    ]
    save_model(nodes, [port("x", [30, 40], kind)], [port("y", [30, 3], kind)], weights)
    inputs = feed(x=floats(30, 40, dtype=dtype))
    if "c" in cotangent:
        inputs += feed(c=floats(30, 3, dtype=dtype))
    found = results("--wrt", "x,w1,b,w2,unused", *inputs, *cotangent, "-o", "g.onnx")
    assert list(found) == ["x", *shapes]
    assert all(result.startswith("ok") for result in found.values())
    assert "g.onnx" in files_under()


@pytest.mark.parametrize(
    ("op", "x"),
    [
        ("Log", [1e-6, 0.5, 3000]),
        ("Sqrt", np.geomspace(1e-5, 10, 200)),
        ("Sin", [0, 100, -2500]),
        ("Exp", [-20, 0, 15]),
        ("Abs", [1e-4, -2]),
        ("Floor", [0.999, 2.5]),
        ("Softmax", floats(9, 11)),
        ("Sigmoid", [-np.inf, 1]),
        ("Neg", []),
    ],
)
def test_check_is_not_misled_by_scale_or_noise(op, x):
    unary_model(op)
    assert results("--wrt", "x", *feed(x=np.float32(x)))["x"].startswith("ok")


def test_check_takes_the_rows_in_batches():
    unary_model("Tanh")
    assert results("--wrt", "x", *feed(x=floats(7, 3)), "--batch", 3) == {"x": "ok"}
    save_model([node("Mul", ["x", "k"], ["y"])], [port("x"), port("k", [])], [port("y")])
    words = ["grad", "model.onnx", "--of", "y", "--wrt", "k", "--batch", 4]
    inputs = feed(x=floats(8, 3), k=np.float32(2))
    assert "'k' is not cut into batches" in weft(*words, "--check", *inputs, status=1).stderr
    refused(*words, "-o", "g.onnx", naming=["--batch is only for --check"], status=2)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("count", [3, 500])
def test_check_finds_a_slope_that_the_gradient_misses(dtype, count):
    """Stairs finer than any step climb with slope 0.1, but each is flat."""
    nodes = [
        node("Mul", ["x", "fine"], ["stretched"]),
        node("Floor", ["stretched"], ["stairs"]),
        node("Mul", ["stairs", "rise"], ["ramp"]),
        node("Add", ["x", "ramp"], ["y"]),
    ]
    kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    constants = {"fine": dtype(1e20), "rise": dtype(1e-21)}
    save_model(nodes, [port("x", dtype=kind)], [port("y", dtype=kind)], constants)
    inputs = feed(x=floats(count, dtype=dtype))
    found = results("--wrt", "x", *inputs, "--rewrites", "off", "-o", "g.onnx", status=1)
    assert found == {"x": "MISMATCH"}
    assert "g.onnx" not in files_under()


@pytest.mark.parametrize(
    ("op", "point", "text"),
    [
        ("Relu", 0, "not smooth"),
        ("Floor", 2, "not smooth"),
        ("Sqrt", 0, "no finite"),
        ("Sqrt", -1, "no finite"),
    ],
)
def test_check_says_where_there_is_no_derivative(op, point, text):
    unary_model(op)
    assert text in results("--wrt", "x", *feed(x=np.float32([0.5, point])), status=1)["x"]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_check_passes_a_deep_network_full_of_kinks(dtype):
    kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    weights = {f"w{i}": floats(32, 32, seed=i, dtype=dtype) / 4 for i in range(12)}
    nodes = [node("Identity", ["x"], ["h0"]), node("ReduceSum", ["h12"], ["y"])]
    for i, name in enumerate(weights):
        nodes.append(node("MatMul", [f"h{i}", name], [f"s{i}"]))
        nodes.append(node("Relu", [f"s{i}"], [f"h{i + 1}"]))
    save_model(nodes, [port("x", dtype=kind)], [port("y", dtype=kind)], weights)
    found = results("--wrt", "x,w0,w6", *feed(x=floats(200, 32, dtype=dtype)))
    assert list(found.values()) == ["ok"] * 3


def test_check_turns_to_float64_where_float32_loses_the_slope():
    """Adding 1e9 rounds x away. Each way of writing a float32 constant must be widened."""
    body = helper.make_graph([node("Add", ["x", "large"], ["t"])], "body", [], [port("t")])
    nodes = [
        node("Constant", [], ["large"], value_float=1e9),
        node("Constant", [], ["listed"], value_floats=[2.0, 3.0]),
        node("Constant", [], ["held"], value=numpy_helper.from_array(np.float32(4))),
        node("ConstantOfShape", ["two"], ["zeros"]),
        node("Cast", ["two"], ["cast"], to=TensorProto.FLOAT),
        node("If", ["yes"], ["chosen"], then_branch=body, else_branch=body),
        node("Sum", ["chosen", "listed", "held", "zeros", "cast", "w"], ["y"]),
    ]
    constants = {"two": np.array([2]), "yes": np.array(True), "w": floats(2)}
    save_model(nodes, [port("x", [2])], [port("y", [2])], constants)
    assert results("--wrt", "x,w", *feed(x=floats(2))) == {"x": "ok", "w": "ok"}
