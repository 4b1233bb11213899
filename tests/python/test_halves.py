"""float16 and bfloat16 on devices: their values against the CPU's, and their counts."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

from command import feed, floats, node, port, save_model, weft
from text_models import differentiate, run

HALVES = {"float16": TensorProto.FLOAT16, "bfloat16": TensorProto.BFLOAT16}
UNITS = {TensorProto.FLOAT16: 2.0**-10, TensorProto.BFLOAT16: 2.0**-7}


class Builder:
    """A model whose real values all have one type. Attributes are ONNX's ops."""

    def __init__(self, dtype):
        self.dtype, self.nodes, self.constants = dtype, [], {}

    def __getattr__(self, op):
        def add(*inputs, **attributes):
            names = [x if isinstance(x, str) else self.constant(x) for x in inputs]
            self.nodes.append(node(op, names, [f"v{len(self.nodes)}"], **attributes))
            return self.nodes[-1].output[0]

        return add

    def constant(self, value):
        value = np.asarray(value)
        if value.dtype.kind == "f":
            value = value.astype(helper.tensor_dtype_to_np_dtype(self.dtype))
        self.constants[name := f"c{len(self.constants)}"] = value
        return name

    def weights(self, *shape, scale=1.0):
        return self.constant(scale * floats(*shape, seed=len(self.constants)))

    def save(self, inputs, *results):
        """The outputs y0, y1, ... are the results in float32, which holds them exactly."""
        names = [f"y{i}" for i in range(len(results))]
        for result, name in zip(results, names, strict=True):
            self.nodes.append(node("Cast", [result], [name], to=TensorProto.FLOAT))
        return save_model(self.nodes, inputs, list(map(port, names)), self.constants)

    def dense(self, x, rows, columns):
        product = self.MatMul(x, self.weights(rows, columns, scale=rows**-0.5))
        return self.Add(self.weights(columns, scale=0.1), product)

    def layer_norm(self, x, width):
        centred = self.Sub(x, self.ReduceMean(x, [-1]))
        spread = self.Sqrt(self.Add(self.ReduceMean(self.Pow(centred, 2.0), [-1]), 1e-5))
        scaled = self.Mul(self.Div(centred, spread), self.weights(width, scale=0.5))
        return self.Add(scaled, self.weights(width, scale=0.1))


def encoder(dtype, layers, width, heads, words):
    """BERT, op for op as PyTorch exports MiniLM."""
    b = Builder(dtype)
    x = b.layer_norm(b.Gather(b.weights(words, width), "ids"), width)
    hidden = b.Sub(1.0, b.Cast(b.Unsqueeze("mask", [1, 2]), to=dtype))
    mask = b.Mul(hidden, -65504.0)
    for _ in range(layers):
        q, k, v = (
            b.Transpose(b.Reshape(b.dense(x, width, width), [0, 0, heads, -1]), perm=order)
            for order in ([0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3])
        )
        scores = b.Add(b.Div(b.MatMul(q, k), (width / heads) ** 0.5), mask)
        mixed = b.Transpose(b.MatMul(b.Softmax(scores), v), perm=[0, 2, 1, 3])
        x = b.layer_norm(b.Add(b.dense(b.Reshape(mixed, [0, 0, -1]), width, width), x), width)
        h = b.dense(x, width, 4 * width)
        h = b.Mul(b.Mul(h, b.Add(b.Erf(b.Div(h, 2**0.5)), 1.0)), 0.5)
        x = b.layer_norm(b.Add(b.dense(h, 4 * width, width), x), width)
    tokens = [port(name, ["batch", "length"], TensorProto.INT64) for name in ("ids", "mask")]
    return b.save(tokens, x)


def tokens(batch, length, words):
    random = np.random.default_rng(0)
    mask = np.arange(length) < random.integers(1, length + 1, (batch, 1))
    return {"ids": random.integers(0, words, (batch, length)), "mask": mask.astype(np.int64)}


def assert_like_the_cpu(path, kind, units, **inputs):
    """On the device, and on the CPU workers beside it, to so many units in the last place of each
    output's largest value."""
    expected = run(path, "--devices", "cpu", **inputs)
    for preferred in (kind, "cpu"):
        got = run(path, "--devices", f"cpu,{kind}", "--prefer", preferred, **inputs)
        for name, wanted in expected.items():
            assert np.abs(got[name] - wanted).max() <= units * np.abs(wanted).max(), name


def test_an_encoder_agrees_with_the_cpu(stand_in):
    stand_in()
    path = encoder(TensorProto.FLOAT16, layers=1, width=64, heads=2, words=50)
    assert_like_the_cpu(path, "cuda", 4 * UNITS[TensorProto.FLOAT16], **tokens(8, 40, 50))


def test_a_convolution_and_its_gradients_agree_with_the_cpu(stand_in):
    stand_in()
    dtype = TensorProto.BFLOAT16
    b = Builder(dtype)
    x, w = b.Cast("x", to=dtype), b.Cast("w", to=dtype)
    first = b.Relu(b.Conv(x, w, b.weights(32), pads=[1] * 4, strides=[2, 2]))
    second = b.Add(b.Conv(first, b.weights(32, 32, 3, 3, scale=0.1), pads=[1] * 4), first)
    path = b.save([port("x", [4, 16, 18, 18]), port("w", [32, 16, 3, 3])], b.ReduceSum(second))
    inputs = {"x": floats(4, 16, 18, 18), "w": floats(32, 16, 3, 3)}
    assert_like_the_cpu(differentiate(path, "y0", "x,w"), "cuda", 2 * UNITS[dtype], **inputs)


def check_rounding(kind, dtype, result_count=None):
    """The sums are of small whole numbers, and so exact in float32, but not in a half."""
    random = np.random.default_rng(0)
    b = Builder(dtype)
    x = b.Cast("x", to=dtype)
    w, bias = random.integers(0, 16, (96, 128)).astype(float), np.full(128, 1.0)
    there_and_back = b.Sub(b.Add(b.Mul(x, 0.37), 1024.0), 1024.0)
    product = b.MatMul(x, w)
    results = [b.Relu(b.Gemm(x, w[::-1], bias)), b.Mul(product, 3.0), b.ReduceMean(product, [1])]
    moved = b.Transpose(b.Concat(x, there_and_back, axis=1))
    results = [*results, moved, b.CumSum(x, 1)][:result_count]
    path = b.save([port("x", [100, 96])], *results)
    assert_like_the_cpu(path, kind, 0, x=random.integers(0, 16, (100, 96)).astype(np.float32))


@pytest.mark.parametrize("half", HALVES)
def test_each_op_rounds_once_on_cuda(stand_in, half):
    stand_in()
    check_rounding("cuda", HALVES[half])


def test_a_product_rounds_once_on_opencl():
    """It has one result, since PoCL is slow to compile each kernel."""
    if "opencl device" not in weft("devices").stdout:
        pytest.skip("there is no opencl device")
    check_rounding("opencl", TensorProto.FLOAT16, result_count=1)


def test_a_models_own_rounding_stays_inside_a_pattern(stand_in):
    stand_in()
    b = Builder(TensorProto.FLOAT)
    scores = b.Cast(b.Cast(b.MatMul("q", "k"), to=TensorProto.BFLOAT16), to=TensorProto.FLOAT)
    inputs = {"q": 8 * floats(32, 8), "k": floats(8, 32)}
    ports = [port(name, value.shape) for name, value in inputs.items()]
    path = b.save(ports, b.MatMul(b.Softmax(scores), b.weights(32, 8)))
    assert_like_the_cpu(
        path, "cuda", 1e-5, **{name: value.round() for name, value in inputs.items()}
    )


def test_minilm_takes_no_more_launches_or_bytes_in_float16(stand_in):
    log = stand_in(count_only=True)
    flags = feed(**tokens(256, 128, 1000))
    counts = {}
    for dtype in (TensorProto.FLOAT, TensorProto.FLOAT16):
        path = encoder(dtype, layers=6, width=384, heads=12, words=1000)
        weft("bench", path, *flags, "--devices", "cpu,cuda", "--repeat", 1, "--warmup", 0)
        counts[dtype] = log.take()
    wide, half = counts[TensorProto.FLOAT], counts[TensorProto.FLOAT16]
    weights = sum(len(tensor.raw_data) for tensor in onnx.load(path).graph.initializer)
    assert half.count("launch") <= 100
    assert half.moved() <= wide.moved()
    assert half.bytes("upload") < 1.1 * weights
    assert half.peak() < 0.75 * wide.peak()
    launches = half.launches(by="detail")
    assert launches["cublaslt_matmul"] == 6 * 6
    assert launches["cudnn_attention"] == 6
    assert wide.count("launch") <= 100
