"""Recurrent layers, transforms, sampling and sorting against ONNX Runtime and NumPy, at sizes that
the property tests do not reach, and the messages for such nodes when they are wrong."""

import numpy as np
import pytest

from command import floats, refused, weft
from test_ops import HIGHEST, INF, NAN, build, call, command_for, expect, f32, i64, runtime


def recurrent(op, gates, *, steps=5, directions=2, **attributes):
    lengths = np.int32([steps, 1, steps - 2])
    weights = [floats(directions, gates * 4, size) / 2 for size in (6, 4)]
    inputs = [floats(steps, 3, 6), *weights, floats(directions, gates * 8), lengths]
    inputs.append(floats(directions, 3, 4))
    if op == "LSTM":
        inputs += [floats(directions, 3, 4, seed=1), floats(directions, 12)]
    attributes["direction"] = "bidirectional" if directions == 2 else "reverse"
    return call(op, *inputs, outputs=3 if op == "LSTM" else 2, hidden_size=4, **attributes)


def test_against_onnx_runtime():
    image = floats(2, 3, 9, 11)
    boxes = f32([[0.3, 1.2, 7.9, 8.1], [-2, -1.5, 3.3, 2.2], [6, 5, 14, 12], [4, 4, 4.2, 4.3]])
    owners = i64([0, 1, 1, 0])
    mixed = {
        "activations": ["HardSigmoid", "Softsign", "Sigmoid", "LeakyRelu"],
        "activation_alpha": [0.3, 0.1],
        "activation_beta": [0.4],
    }
    calls = [
        recurrent("RNN", 1),
        recurrent("GRU", 3, **mixed),
        recurrent("GRU", 3, directions=1, linear_before_reset=1, clip=0.7),
        recurrent("LSTM", 4, steps=300),
        recurrent("LSTM", 4, directions=1, input_forget=1),
        recurrent("LSTM", 4, clip=0.5),
        call("MaxRoiPool", image, np.c_[f32(owners), boxes], pooled_shape=[2, 4]),
        call("NonMaxSuppression", floats(2, 200, 4), floats(2, 3, 200), 20, f32(0.3), f32(0)),
        call("GlobalLpPool", image, p=3),
        call("Det", floats(3, 12, 12) / 3),
        call("Einsum", floats(4, 1, 5), floats(3, 5, 6), floats(6), equation="a...b,...bc,c"),
    ]
    for mode in ("avg", "max"):
        calls += [call("RoiAlign", image, boxes, owners, mode=mode, output_height=2)]
    for mode in ("linear", "nearest", "cubic"):
        for border in ("zeros", "reflection"):
            calls += [call("GridSample", image, floats(2, 4, 5, 2), mode=mode, padding_mode=border)]
    expect(calls, 20, [runtime(*build([each], 20, fed=False)) for each in calls])


def test_long_transforms():
    signals = [floats(2, length, 2, dtype=np.float64) for length in (4096, 6000, 10007, 67 * 71)]
    spectra = [np.fft.fft(x[..., 0] + 1j * x[..., 1]) for x in signals]
    expected = [[np.stack([y.real, y.imag], -1)] for y in spectra]
    expect([call("DFT", x) for x in signals], 20, expected)


def test_long_sorts():
    x = np.round(floats(3, 20000) * 100)
    x[:, ::7] = f32([[-INF], [INF], [-0.0]])
    order = np.argsort(-x, kind="stable")[:, :15000]
    rows = np.random.default_rng(0).integers(-1, 2, (3000, 5)) * HIGHEST
    values, firsts, inverse, counts = np.unique(rows, True, True, True, axis=0)
    expect(
        [call("TopK", x, [15000], outputs=2), call("Unique", rows, outputs=4, axis=0)],
        20,
        [(np.take_along_axis(x, order, 1), order), (values, firsts, inverse.ravel(), counts)],
    )


def test_unpooling_undoes_pooling_of_odd_lengths():
    unpool = call("MaxUnpool", f32([[[[5, 6]]]]), [[[[6, 8]]]], [1, 1, 3, 5], kernel_shape=[2, 2])
    expect([unpool], 20, [[f32([[[[0] * 5, [0, 5, 0, 6, 0], [0] * 5]]])]])


def test_dropout_in_training():
    x = floats(200, 100)
    weft(*command_for([call("Dropout", x, f32(0.75), True, outputs=2)], 20, fed=True))
    mask = np.load("out/y0_1.npy")
    np.testing.assert_array_equal(np.load("out/y0_0.npy"), np.where(mask, 4 * x, 0))
    assert abs(mask.mean() - 0.25) < 5 * np.sqrt(0.25 * 0.75 / x.size)


MATRIX, CUBE, IMAGE = floats(2, 3), floats(2, 3, 4), floats(1, 4, 3, 3)
LAYER = (CUBE, floats(1, 2, 4), floats(1, 2, 2))

# A call, and part of its message.
FAULTS = [
    (call("Attention", CUBE, CUBE, CUBE), "attribute 'q_num_heads' is missing"),
    (call("Attention", CUBE, CUBE, CUBE, q_num_heads=3, kv_num_heads=1), "a multiple of 3, got 4"),
    (call("Attention", IMAGE, IMAGE, IMAGE, MATRIX), "broadcasts to [1,4,3,3], got [2,3]"),
    (call("Attention", IMAGE, IMAGE, IMAGE, None, IMAGE), "both past_key and past_value"),
    (call("RotaryEmbedding", IMAGE, CUBE, CUBE), "a multiple of 2, got 3"),
    (call("NegativeLogLikelihoodLoss", MATRIX, [0, -1]), "out of range"),
    (call("SoftmaxCrossEntropyLoss", MATRIX, [0, 1, 2]), "expected [2], got [3]"),
    (call("Tile", MATRIX, [HIGHEST, 1]), "a repeat is out of range"),
    (call("Tile", MATRIX, [2**50, 2**50]), "larger than any memory"),
    (call("OneHot", [1], f32(NAN), [0, 1]), "depth is out of range"),
    (call("DepthToSpace", IMAGE, blocksize=3), "a multiple of 9, got 4"),
    (call("ReverseSequence", MATRIX, [1, 3, 1]), "out of range"),
    (call("TensorScatter", CUBE, CUBE, [0, 1]), "out of range"),
    (call("Compress", MATRIX, [False, False, True], axis=0), "out of range"),
    (call("Einsum", MATRIX, equation="abc"), "expected rank 3, got [2,3]"),
    (call("Einsum", MATRIX, equation="aa"), "expected length 2 on axis 1"),
    (call("Einsum", MATRIX, equation="ab->c"), "a label that no input has"),
    (call("Einsum", MATRIX, equation="ab->aa"), "one label twice"),
    (call("Einsum", MATRIX, equation="ab,b"), "more terms"),
    (call("Einsum", MATRIX, MATRIX, equation="ab"), "fewer terms"),
    (call("Einsum", MATRIX, equation="ab-b"), "is malformed"),
    (call("Dropout", MATRIX, f32(1), True), "ratio is out of range"),
    (call("Det", MATRIX), "expected square matrices"),
    (call("TopK", MATRIX, [4]), "expected 0 to 3, got 4"),
    (call("DFT", CUBE), "expected 1 to 2, got 4"),
    (call("DFT", floats(1, 4, 1), 0), "length is out of range"),
    (call("STFT", floats(1, 4, 1), 1, None, 5), "expected 1 to 4, got 5"),
    (call("RNN", *LAYER, None, np.int32([1, 3, 1])), "out of range"),
    (call("RNN", *LAYER, activations=["Gelu"]), "unknown activation 'Gelu'"),
    (call("LSTM", *LAYER), "expected [1,8,4], got [1,2,4]"),
    (call("GridSample", IMAGE, IMAGE), "expected [1,4,3,2], got [1,4,3,3]"),
    (call("RoiAlign", IMAGE, f32([[0, 0, 1, 1]]), [-1]), "out of range"),
    (call("RoiAlign", IMAGE, f32([[0, 0, INF, 1]]), [0]), "the number of samples"),
    (call("MaxUnpool", IMAGE, np.full(IMAGE.shape, 64), kernel_shape=[2, 2]), "out of range"),
    (call("Col2Im", CUBE, [9], [3]), "expected 7, got 4"),
]


@pytest.mark.parametrize(("wrong", "text"), FAULTS, ids=[row[0].op for row in FAULTS])
def test_wrong_node(wrong, text):
    refused(*command_for([wrong], 24, fed=False), naming=[f"({wrong.op})", text])
