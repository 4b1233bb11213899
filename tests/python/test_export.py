"""weft export, against ONNX's checker and ONNX Runtime."""

import math
import os
import subprocess
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnxruntime.capi.onnxruntime_pybind11_state import NotImplemented as NoKernel

from command import PROGRAM, feed, floats, refused, weft
from text_models import assert_close, differentiate, run, weights_of, write


def in_onnxruntime(path, **inputs):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    session = onnxruntime.InferenceSession(path, options)
    values = session.run(None, {name: np.asarray(x) for name, x in inputs.items()})
    return {output.name: value for output, value in zip(session.get_outputs(), values, strict=True)}


def exported(path, *flags):
    weft("export", path, *flags, "-o", "plain.onnx")
    onnx.checker.check_model("plain.onnx", full_check=True)
    model = onnx.load("plain.onnx")
    assert [opset.domain for opset in model.opset_import] == [""]
    return model


def assert_same(path, **inputs):
    """The model in weft, and its export in both runtimes."""
    expected = run(path, **inputs)
    for got in run("plain.onnx", **inputs), in_onnxruntime("plain.onnx", **inputs):
        assert got.keys() == expected.keys()
        for name, value in expected.items():
            assert_close(got[name], value, 1e-4)


def test_a_perceptron_from_the_c_builder():
    subprocess.run(["make", "-s", "-C", PROGRAM.parent, "examples/perceptron"], check=True)
    subprocess.run([PROGRAM.parent / "examples/perceptron", "plain.onnx"], check=True)
    onnx.checker.check_model("plain.onnx", full_check=True)
    weights = weights_of("plain.onnx")
    x, c = floats(5, 4), floats(5, 3)
    hidden = np.tanh(x @ weights["w1"] + weights["b1"])
    y = np.exp(hidden @ weights["w2"])
    y /= y.sum(1, keepdims=True)
    at_logits = y * (c - (c * y).sum(1, keepdims=True))
    at_sum = at_logits @ weights["w2"].T * (1 - hidden**2)
    expected = {"y": y, "x_grad": at_sum @ weights["w1"].T, "w1_grad": x.T @ at_sum}
    expected |= {"b1_grad": at_sum.sum(0), "w2_grad": hidden.T @ at_logits}
    for got in in_onnxruntime("plain.onnx", x=x, c=c), run("plain.onnx", x=x, c=c):
        for name, value in expected.items():
            assert_close(got[name], value, 1e-5)


def test_standard_nodes_and_weights_stay_and_are_computed_once():
    text = """m (float[n, 3] x) => (float[n, 3] y) {
        p = Add(x, a)  weft_1 = Tanh(p)  q = Mul(weft_1, b)  y = ai.weft.Expm1(q) }"""
    path = differentiate(write(text, a=floats(3), b=floats(3)), "y", "a,b")
    graph = exported(path, "--shape", "n=2").graph
    assert [(n.op_type, *n.input) for n in graph.node[:3]] == [
        ("Add", "x", "a"),
        ("Tanh", "p"),
        ("Mul", "weft_1", "b"),
    ]
    assert [n.op_type for n in graph.node].count("Tanh") == 1
    assert_same(path, x=floats(2, 3))


@pytest.mark.parametrize("opset", [7, 11, 13, 17, 20])
def test_older_opsets_keep_their_meaning(opset):
    text = "m (float[2, 3, 4] x) => (float[2, 3, 4] y) { s = Softmax<axis = 1>(x)  y = Mul(s, x) }"
    model = onnx.load(write(text))
    model.opset_import[0].version = opset
    onnx.save(model, "model.onnx")
    assert exported("model.onnx").opset_import[0].version == opset
    path = differentiate("model.onnx", "y", "x")
    exported(path)
    assert_same(path, x=floats(2, 3, 4))


@pytest.mark.parametrize(("op", "function"), [("Log1p", np.log1p), ("Expm1", np.expm1)])
def test_accurate_near_zero(op, function):
    exported(write(f"m (float[6] x) => (float[6] y) {{ y = ai.weft.{op}(x) }}"))
    x = np.float32([1e-20, -3e-7, 1e-3, -0.9, 50, np.inf])
    np.testing.assert_allclose(in_onnxruntime("plain.onnx", x=x)["y"], function(x), rtol=1e-6)


def test_the_tail_of_erfc():
    exported(write("m (float[9] x) => (float[9] y) { y = ai.weft.Erfc(x) }"))
    x = np.float32([-np.inf, -3, 0.5, 1.99, 2.01, 4, 9, 1e30, np.inf])
    expected = [math.erfc(value) for value in x]
    np.testing.assert_allclose(in_onnxruntime("plain.onnx", x=x)["y"], expected, rtol=5e-5)


# The inner loop's length differs from one outer iteration to the next, and only a run knows either.
NESTED = """
m (float[3] x, float[2, 3] rows, float a, int64 trips) => (float[3] y) {
    looped = Loop<body = outer (int64 i, bool go, float[3] v) => (bool on, float[3] w) {
        on = Identity(go)
        w = Loop<body = inner (int64 j, bool more, float[3] u) => (bool again, float[3] next) {
            again = Less(j, i)
            total = ReduceSum<keepdims = 0>(u)
            high = Greater(total, a)
            next = If<then_branch = up () => (float[3] s) { p = Mul(u, a)  s = Sin(p) },
                      else_branch = down () => (float[3] c) { q = Mul(u, x)  c = Cos(q) }>(high)
        }>(, go, v)
    }>(trips, , x)
    last, trace = Scan<num_scan_inputs = 1, scan_input_directions = [1], scan_output_axes = [1],
        body = step (float[3] h, float[3] row) => (float[3] g, float[3] seen) {
            m = Mul(h, row)  g = Tanh(m)  seen = Mul(g, g)
    }>(looped, rows)
    sums = ReduceSum<keepdims = 0>(trace, second)
    y = Add(sums, last)
}"""


@pytest.mark.parametrize("order", [1, 2])
def test_gradients_through_loops_of_any_length(order):
    path = differentiate(write(NESTED, second=np.int64([1])), "y", "x,rows,a")
    if order == 2:
        path = differentiate(path, "x_grad", "x,rows,a")
    exported(path)
    for trips in 0, 1, 3:
        assert_same(path, x=floats(3), rows=floats(2, 3), a=np.float32(0.9), trips=np.int64(trips))


STACKED = """m (float[3] x, int64 trips) => (float[n, 3] y) {
    y = Loop<body = b (int64 i, bool go) => (bool on, float[3] row) {
        on = Identity(go)  k = CastLike(i, x)  p = Mul(k, x)  row = ai.weft.Expm1(p)
    }>(trips, ) }"""


def test_a_stack_of_open_length_needs_its_trip_count_for_a_gradient():
    exported(write(STACKED))
    assert_same("model.onnx", x=floats(3), trips=np.int64(2))
    path = differentiate("model.onnx", "y", "x")
    refused("export", path, "-o", "no.onnx", naming=["(Gradient)", "give the trip count's value"])
    assert [i.name for i in exported(path, *feed(trips=np.int64(2))).graph.input] == ["x"]
    expected = run(path, x=floats(3), trips=np.int64(2))["x_grad"]
    assert_close(in_onnxruntime("plain.onnx", x=floats(3))["x_grad"], expected, 1e-6)


def test_shapes_from_data_are_kept_but_cannot_be_rewritten():
    text = "m (float[4] x) => (float[1, n] y) { i = NonZero(x)  f = CastLike(i, x)  y = OP(f) }"
    exported(write(text.replace("OP", "Exp")))
    assert_same("model.onnx", x=np.float32([0, 1, 0, 2]))
    write(text.replace("OP", "ai.weft.Expm1"))
    refused("export", "model.onnx", "-o", "no.onnx", naming=["(Expm1)", "(NonZero)", "fixed shape"])


def test_a_gradient_reads_the_draws_of_a_kept_node():
    text = "m (float[9] x) => (float[9] y) { r = RandomUniformLike(x)  y = Mul(r, x) }"
    exported(differentiate(write(text), "y", "x"))
    got = in_onnxruntime("plain.onnx", x=floats(9))
    assert_close(got["x_grad"] * floats(9), got["y"], 1e-6)


def test_solves_and_determinants_exchange_rows():
    """The property tests' matrices have large diagonals, and so never swap rows."""
    text = """m (float[2, 5, 5] a, float[2, 5, 3] b) => (float[2, 5, 3] y, float[2] sign) {
        x = ai.weft.Solve(a, b)  sign, size = ai.weft.SlogDet(a)  q, r = ai.weft.QR(a)
        d = Det(r)  both = Mul(size, d)  total = ReduceSum(both)  y = Mul(x, total) }"""
    path = differentiate(write(text), "y", "a,b")
    exported(path)
    a = floats(2, 5, 5) + 4 * np.eye(5, dtype=np.float32)[[[3, 0, 4, 1, 2], [1, 0, 2, 3, 4]]]
    a[:, 0, 0] = 0
    assert_same(path, a=a, b=floats(2, 5, 3))


def test_open_shapes_must_be_given():
    path = write("m (float[n] x) => (float[n] y) { y = ai.weft.Rsqrt(x) }")
    refused("export", path, "-o", "no.onnx", naming=["input 'x'", "--shape"])
    refused("export", path, "--shape", "x=2x2", "-o", "no.onnx", naming=["expected [n], got [2,2]"])


# A standard node is exported as it is, so what a peer holds against it is no fault of the export.
# The checker refuses some of these ops' cases, in which weft takes more than the specification.
BEYOND_THE_CHECKER = {
    "BitShift": "signed integers before opset 28",
    "CausalConvWithState": "float64",
    "Celu": "float64",
    "ConvTranspose": "an output_shape that is smaller than the input",
    "CumProd": "integers below 32 bits",
    "GroupNormalization": "its first version",
    "LinearAttention": "float64",
    "MeanVarianceNormalization": "float64",
    "OneHot": "a single index",
    "PRelu": "bytes",
    "RotaryEmbedding": "float64",
    "TopK": "a k of 0",
}
# And ONNX Runtime refuses some of these ops' cases, or departs from the specification.
BEYOND_ONNXRUNTIME = {
    "AffineGrid": "an axis of length 1 with align_corners",
    "Attention": "softcap together with a mask",
    "Col2Im": "one spatial axis",
    "Erf": "NaN",
    "GRU": "layout=1",
    "GridSample": "one spatial axis",
    "LRN": "an even size, or a rank other than 4",
    "LSTM": "layout=1, or float64",
    "Loop": "no iterations, and a body that declares no shapes",
    "QLinearConv": "a zero point for each channel",
    "ReduceMax": "NaN, or an empty bool tensor",
    "ReduceMin": "NaN, or an empty bool tensor",
    "Resize": "negative axes",
    "ReverseSequence": "a length of 0",
    "STFT": "a complex signal",
    "Scan": "no iterations, and a body that declares no shapes",
    "StringNormalizer": "a machine without the locale en_US",
}
RANDOM = ("Bernoulli", "Dropout", "Multinomial", "Random")


def op_types(graph):
    for each in graph.node:
        yield each.op_type
        for attribute in each.attribute:
            yield from op_types(attribute.g)


def for_onnxruntime(path, newest_opset=26, newest_ir=13):
    """The model, in the newest opset that ONNX Runtime has if none of its ops changed since."""
    model = onnx.load(path)
    (opset,) = model.opset_import
    schemas = [onnx.defs.get_schema(op, opset.version) for op in op_types(model.graph)]
    if all(schema.since_version <= newest_opset for schema in schemas):
        opset.version = min(opset.version, newest_opset)
    model.ir_version = min(model.ir_version, newest_ir)
    return model.SerializeToString()


def has_inverse_real_dft(path):
    transforms = (node for node in onnx.load(path).graph.node if node.op_type == "DFT")
    return any({"inverse", "onesided"} <= {a.name for a in n.attribute if a.i} for n in transforms)


def matches_onnxruntime(path):
    """False where ONNX Runtime has no kernel, or not yet the opset. It takes a model's own inverse
    one-sided DFT, which an export keeps, for half of a complex one."""
    if has_inverse_real_dft(path):
        return False
    inputs = {f.stem[6:]: np.load(f) for f in path.parent.glob("input-*")}
    try:
        got = in_onnxruntime(for_onnxruntime(path), **inputs)
    except Exception as error:
        if isinstance(error, NoKernel) or "is under development" in str(error):
            return False
        raise
    for file in path.parent.glob("output-*"):
        np.testing.assert_allclose(got[file.stem[7:]], np.load(file), 1e-3, 1e-4, strict=True)
    return True


def test_every_row_of_the_property_tests():
    """The C tests have held these exports to the cases' expected values, in weft."""
    Path("cases").mkdir()
    environment = os.environ | {"WEFT_TEST_EXPORTS": "cases", "WEFT_TEST_SEED": "1"}
    subprocess.run([PROGRAM.parent / "weft-tests", "exports"], env=environment, check=True)
    paths = sorted(Path("cases").glob("*/model.onnx"))
    compared, problems = 0, []
    for path in paths:
        op, excused = path.parent.name.split("-")[0], BEYOND_THE_CHECKER
        try:
            onnx.checker.check_model(path, full_check=True)
            excused = BEYOND_ONNXRUNTIME
            compared += not op.startswith(RANDOM) and matches_onnxruntime(path)
        except Exception as error:
            if op not in excused:
                problems.append(f"{path.parent.name}: {str(error)[:300]}")
    assert not problems, "\n".join(problems)
    assert compared > 0.7 * len(paths)
