"""The ops' attributes and old opsets against ONNX Runtime or ONNX's evaluator, the corners where
those are no guide against worked values, and the messages for nodes that are wrong."""

import random
from dataclasses import dataclass

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from command import feed, floats, node, port, refused, weft

LOWEST, HIGHEST = -(2**63), 2**63 - 1
INF, NAN = np.inf, np.nan
DRAWS = 40


@dataclass
class Call:
    op: str
    inputs: tuple
    outputs: int
    attributes: dict


def call(op, *inputs, outputs=1, **attributes):
    arrays = tuple(None if value is None else np.asarray(value) for value in inputs)
    return Call(op, arrays, outputs, attributes)


def f32(values):
    return np.array(values, np.float32)


def i64(values):
    return np.array(values, np.int64)


def build(calls, opset, *, fed):
    """One model for all the calls, and its inputs: every operand, or just the first ones."""
    nodes, inputs, constants, outputs = [], {}, [], []
    for number, each in enumerate(calls):
        names = ["" if x is None else f"x{number}_{i}" for i, x in enumerate(each.inputs)]
        for index, (name, array) in enumerate(zip(names, each.inputs, strict=True)):
            if name and (fed or index == 0):
                inputs[name] = array
            elif name:
                constants.append(numpy_helper.from_array(array, name))
        results = [f"y{number}_{index}" for index in range(each.outputs)]
        nodes.append(node(each.op, names, results, **each.attributes))
        outputs += map(helper.make_empty_tensor_value_info, results)
    ports = [port(k, v.shape, helper.np_dtype_to_tensor_dtype(v.dtype)) for k, v in inputs.items()]
    graph = helper.make_graph(nodes, "test", ports, outputs, constants)
    opsets = [helper.make_opsetid("", opset)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10), inputs


def command_for(calls, opset, *, fed):
    model, inputs = build(calls, opset, fed=fed)
    onnx.save(model, "model.onnx")
    return "run", "model.onnx", *feed(**inputs), "-o", "out"


def expect(calls, opset, expected):
    """Constant and run-time operands take different paths, so both are run."""
    for fed in (False, True):
        weft(*command_for(calls, opset, fed=fed))
        for number, (each, values) in enumerate(zip(calls, expected, strict=True)):
            for index, wanted in enumerate(values):
                got = np.load(f"out/y{number}_{index}.npy")
                assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape), each
                if got.dtype.kind == "f":
                    np.testing.assert_allclose(got, wanted, 1e-4, 1e-5, err_msg=str(each))
                else:
                    np.testing.assert_array_equal(got, wanted, err_msg=str(each))


def runtime(model, inputs):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, inputs)


def evaluator(model, inputs):
    return ReferenceEvaluator(model).run(None, inputs)


def numpy_pad(model, inputs):
    """ONNX's evaluator refuses to reflect more than once."""
    (x,), pads = inputs.values(), numpy_helper.to_array(model.graph.initializer[0])
    return [np.pad(x, pads.reshape(2, -1).T, model.graph.node[0].attribute[0].s.decode())]


def draw_window(rng):
    """A window and the lengths of an image that holds it."""
    rank = rng.randint(1, 3)
    size = [rng.randint(1, 3) for _ in range(rank)]
    window = {"kernel_shape": size, "strides": [rng.randint(1, 3) for _ in size]}
    mode = rng.choice(["NOTSET"] * 3 + ["VALID", "SAME_UPPER", "SAME_LOWER"])
    if mode == "NOTSET":
        window["pads"] = [rng.randrange(length) for length in size * 2]
        window["dilations"] = [rng.randint(1, 2) for _ in size]
    else:
        window["auto_pad"] = mode
        window["strides"] = [rng.randint(1, length) for length in size]
    return window, [rng.randint(5, 7) for _ in size]


def draw_conv(rng):
    window, image = draw_window(rng)
    group, each = rng.randint(1, 3), rng.randint(1, 2)
    weights = floats(2 * group, each, *window["kernel_shape"])
    x = floats(2, group * each, *image)
    return call("Conv", x, weights, floats(2 * group), group=group, **window)


def draw_conv_transpose(rng):
    window, image = draw_window(rng)
    group, each = rng.randint(1, 3), rng.randint(1, 2)
    if "pads" in window:
        window["output_padding"] = [rng.randrange(stride) for stride in window["strides"]]
    weights = floats(group * each, 2, *window["kernel_shape"])
    x = floats(2, group * each, *image)
    return call("ConvTranspose", x, weights, floats(2 * group), group=group, **window)


def draw_max_pool(rng):
    window, image = draw_window(rng)
    window["ceil_mode"] = rng.randint(0, "pads" in window)
    with_ties = np.round(floats(2, 3, *image)) - 1
    return call("MaxPool", with_ties, outputs=2, storage_order=rng.randint(0, 1), **window)


def draw_average_pool(rng):
    window, image = draw_window(rng)
    window["ceil_mode"] = rng.randint(0, "pads" in window)
    return call("AveragePool", floats(2, 3, *image), count_include_pad=rng.randint(0, 1), **window)


def draw_slice(rng):
    axes = rng.sample([0, -2, 2], rng.randint(1, 3))
    bounds = [*range(-6, 7), LOWEST, HIGHEST - 1]
    starts, ends = ([rng.choice(bounds) for _ in axes] for _ in range(2))
    steps = [rng.choice([1, 1, 2, -1, -3, 100]) for _ in axes]
    return call("Slice", floats(4, 1, 5), starts, ends, axes, steps)


def draw_pad(rng):
    mode = rng.choice(["constant", "constant", "reflect", "edge"])
    pads = [rng.randint(-1, 2) for _ in range(4)]
    value = f32(rng.choice([0, 1.5]))
    return call("Pad", floats(5, 2, 6), pads, value, rng.sample([0, -1], 2), mode=mode)


def draw_long_pad(rng):
    pads = [rng.randint(0, 9) for _ in range(4)]
    mode = rng.choice(["reflect", "edge", "wrap"])
    return call("Pad", floats(rng.randint(1, 3), 4), pads, mode=mode)


def draw_resize(rng):
    mode = rng.choice(["nearest", "linear", "cubic"])
    # With half_pixel_symmetric the evaluator is a whole tap off where a place rounds to a tap.
    transform = rng.choice(["half_pixel", "align_corners", "asymmetric"])
    attributes = {"mode": mode, "coordinate_transformation_mode": transform}
    if mode == "nearest":
        roundings = ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]
        attributes["nearest_mode"] = rng.choice(roundings)
    else:
        attributes |= {"antialias": rng.randint(0, 1), "exclude_outside": rng.randint(0, 1)}
    scales = f32([rng.choice([0.25, 0.5, 0.75, 1, 1.5, 2, 3]) for _ in range(2)])
    return call("Resize", floats(2, 8, 7), None, scales, axes=[2, 1], **attributes)


def draw_first_resize(rng):
    scales = f32([1, 1, *(rng.choice([0.6, 0.7, 1, 1.5, 2]) for _ in range(2))])
    return call("Resize", floats(1, 2, 10, 7), scales, mode=rng.choice(["nearest", "linear"]))


def draw_elements(rng):
    axis = rng.randint(-3, 2)
    shape = [rng.randint(1, 3) for _ in range(3)]
    indices = i64([rng.randint(-3, 2) for _ in range(np.prod(shape))]).reshape(shape)
    if rng.random() < 0.3:
        return call("GatherElements", floats(3, 3, 3), indices, axis=axis)
    reduction = rng.choice(["none", "add", "mul", "min", "max"])
    operands = floats(3, 3, 3), indices, floats(*shape, seed=1)
    return call("ScatterElements", *operands, axis=axis, reduction=reduction)


def draw_tuples(rng):
    depth = rng.randint(1, 2)
    indices = i64([rng.randint(-3, 2) for _ in range(6 * depth)]).reshape(3, 2, depth)
    if rng.random() < 0.5:
        return call("GatherND", floats(3, 4, 5), indices, batch_dims=rng.randint(0, 1))
    updates = floats(3, 2, *(3, 4, 5)[depth:], seed=1)
    reduction = rng.choice(["none", "add", "mul", "min", "max"])
    return call("ScatterND", floats(3, 4, 5), indices, updates, reduction=reduction)


def draw_along_axis(rng):
    x, axis = floats(2, 3, 4), rng.randint(-3, 2)
    flags = {"exclusive": rng.randint(0, 1), "reverse": rng.randint(0, 1)}
    return rng.choice(
        [
            call("Softmax", x, axis=axis),
            call("LogSoftmax", x, axis=axis),
            call("CumSum", x, axis, **flags),
            call("NonZero", np.round(x + axis)),
            call("ReduceLogSumExp", x, axes=[axis], keepdims=rng.randint(0, 1)),
        ]
    )


@pytest.mark.parametrize(
    ("draw", "opset", "oracle"),
    [
        (draw_conv, 20, runtime),
        (draw_conv_transpose, 20, runtime),
        (draw_max_pool, 22, runtime),
        (draw_average_pool, 22, runtime),
        (draw_slice, 20, runtime),
        (draw_pad, 20, runtime),
        (draw_long_pad, 20, numpy_pad),
        (draw_resize, 20, evaluator),
        (draw_first_resize, 10, runtime),
        (draw_elements, 20, runtime),
        (draw_tuples, 20, runtime),
        (draw_along_axis, 11, runtime),
        (draw_along_axis, 17, runtime),
    ],
)
def test_drawn_attributes(draw, opset, oracle):
    rng = random.Random(opset)
    calls = [draw(rng) for _ in range(DRAWS)]
    expect(calls, opset, [oracle(*build([each], opset, fed=False)) for each in calls])


IMAGE = f32([[[[1, 2], [3, 4]]]])
GRID = np.arange(12).reshape(3, 4)
ONE = f32([1])
CENTRED = {"mode": "linear", "coordinate_transformation_mode": "half_pixel_symmetric"}

# The opset, a call, and its results.
VALUES = [
    (20, call("ReduceSum", f32([])), f32([0])),
    (20, call("ReduceMax", np.zeros((2, 0), bool), [1]), np.zeros((2, 1), bool)),
    (20, call("ReduceMean", np.full(300, 100, np.int8)), np.int8([100])),
    (20, call("ReduceL1", f32([-1, 2]), i64([]), noop_with_empty_axes=1), f32([1, 2])),
    (
        20,
        call("ReduceLogSumExp", f32([[-INF, -INF], [INF, 1], [1000, -INF], [NAN, 0]]), [1]),
        f32([[-INF], [INF], [1000], [NAN]]),
    ),
    (20, call("MatMul", floats(4, 0), floats(0, 4)), np.zeros((4, 4), np.float32)),
    (20, call("Gemm", [[3]], [[3]], [1], alpha=0.5, beta=2.5), i64([[7]])),
    (20, call("Gemm", f32([[3]]), f32([[3]]), f32(NAN), beta=0.0), f32([[9]])),
    (20, call("GatherND", GRID, [[-1, -1], [0, -2]]), i64([11, 2])),
    (20, call("Div", [8, -7, 1, LOWEST], [-3, 2, 0, -1]), i64([-2, -3, 0, LOWEST])),
    (20, call("Min", f32([[1], [NAN], [20]]), f32([10])), f32([[1], [NAN], [10]])),
    (20, call("Pow", f32([-1]), [2**24 + 1]), f32([-1])),
    (20, call("Pow", np.int32([9, 2]), f32([0.5, 3])), np.int32([3, 8])),
    (20, call("Clip", i64([LOWEST, HIGHEST]), None, 5), i64([LOWEST, 5])),
    (
        20,
        call("AveragePool", IMAGE, kernel_shape=[3, 3], strides=[3, 3], pads=[1] * 4, ceil_mode=1),
        f32([[[[2.5]]]]),
    ),
    (
        20,
        call("MaxPool", f32([[[0, -INF, NAN]]]), outputs=2, kernel_shape=[2], pads=[1, 0]),
        f32([[[0, 0, NAN]]]),
        i64([[[0, 0, 2]]]),
    ),
    (20, call("Slice", [1, 2, 3], [-1], [-HIGHEST], [0], [-1]), i64([3, 2, 1])),
    (20, call("Slice", [1, 2, 3], [HIGHEST], [LOWEST], [0], [LOWEST]), i64([3])),
    (20, call("Slice", [1, 2, 3], [LOWEST], [HIGHEST], [0], [HIGHEST]), i64([1])),
    (20, call("Slice", i64([]), [-1], [LOWEST], [0], [-1]), i64([])),
    (20, call("Range", LOWEST, HIGHEST, HIGHEST), i64([LOWEST, -1, HIGHEST - 1])),
    (20, call("Range", HIGHEST, LOWEST, LOWEST), i64([HIGHEST, -1])),
    (20, call("Range", *np.int16([30000, -30000, -25000])), np.int16([30000, 5000, -20000])),
    (20, call("Range", 3, 3, 1), i64([])),
    (20, call("Pad", [1, 2, 3], [-5, 4], 7), i64([7, 7])),
    (20, call("Pad", [1, 2, 3], [-1, 3], mode="wrap"), i64([2, 3, 2, 3, 2])),
    (20, call("NonZero", f32(NAN)), np.zeros((0, 1), np.int64)),
    (20, call("NonZero", floats(2, 0)), np.zeros((2, 0), np.int64)),
    (20, call("Reshape", floats(0, 3), [3, 0], allowzero=1), floats(3, 0)),
    (20, call("Split", [1, 2, 3], outputs=2, num_outputs=2), i64([1, 2]), i64([3])),
    (
        20,
        call("Resize", np.uint8([0, 255]), None, None, [3], mode="cubic"),
        np.uint8([0, 128, 255]),
    ),
    (20, call("Resize", f32([1, INF, 3]), None, None, [1], mode="linear"), f32([INF])),
    (20, call("Resize", f32(range(7)), None, f32([0.75]), **CENTRED), f32([1, 5, 9, 13, 17]) / 3),
    (20, call("ScatterND", [True], [[0]], [True], reduction="add"), np.array([True])),
    (6, call("Sub", GRID, [0, 4, 8], broadcast=1, axis=0), GRID % 4),
    (6, call("Greater", GRID, [0, 4, 8], broadcast=1, axis=0), GRID % 4 > 0),
    (6, call("Clip", f32([-2, 2]), max=1.0), f32([-2, 1])),
    (6, call("Pad", ONE, pads=[1, 0], value=5.0), f32([5, 1])),
    (6, call("Slice", GRID, starts=[1], ends=[-1]), GRID[1:-1]),
    (
        7,
        call("BatchNormalization", IMAGE, *[IMAGE[0]] * 3, IMAGE[0] ** 2, spatial=0, epsilon=0.0),
        IMAGE,
    ),
]


@pytest.mark.parametrize("opset", sorted({row[0] for row in VALUES}))
def test_worked_values(opset):
    rows = [row for row in VALUES if row[0] == opset]
    expect([row[1] for row in rows], opset, [row[2:] for row in rows])


# The opset, a call, and part of its message.
FAULTS = [
    (20, call("Softmax", ONE, axis=1.0), "expected an integer, got a float"),
    (20, call("Softmax", ONE, axis=LOWEST), f"expected -1 to 0, got {LOWEST}"),
    (20, call("Gelu", ONE, approximate="fast"), "expected none or tanh, got 'fast'"),
    (20, call("Cast", ONE, to=14), "type complex64 is not supported"),
    (20, call("Cast", ONE, to=2**32 + 1), "to is out of range"),
    (20, call("Concat", ONE, ONE), "attribute 'axis' is missing"),
    (20, call("Sum", ONE, None, ONE), "input 1"),
    (20, call("Clip", ONE, f32([1, 2])), "expected a scalar, got [2]"),
    (20, call("Clip", ONE, min=0.0), "'min' needs opset 10 or earlier, not 20"),
    (11, call("Squeeze", ONE, [0]), "axes is an attribute in opset 11"),
    (20, call("Squeeze", GRID, [1]), "expected length 1, got 4"),
    (20, call("Unsqueeze", GRID, list(range(11))), "past the limit of 12"),
    (20, call("Transpose", GRID, perm=[1, -1]), "axis 1 is listed twice"),
    (20, call("Reshape", GRID, [5, -1]), "cannot reshape [3,4] to [5,-1]"),
    (20, call("Reshape", GRID, [-1, -1]), "a single -1"),
    (20, call("Reshape", GRID, [2**62, 4, -1]), "larger than any memory"),
    (20, call("Reshape", GRID, f32([12])), "expected integers, got float32"),
    (20, call("Expand", GRID, [5]), "got [3,4] and [5]"),
    (20, call("ConstantOfShape", [-1]), "negative dimension"),
    (20, call("Range", 0, 5, 0), "a delta other than 0"),
    (20, call("Range", *f32([0, NAN, 1])), "finite bounds"),
    (20, call("Range", LOWEST, HIGHEST, 1), "larger than any memory"),
    (20, call("Slice", GRID, [0], [1], [0], [0]), "the step of axis 0 is 0"),
    (20, call("Slice", GRID, [0], [1, 2]), "expected 1, got 2"),
    (20, call("Split", GRID, [HIGHEST, HIGHEST], outputs=2), "expected 0 to 3"),
    (20, call("Split", GRID, [1, 1], outputs=2), "expected 3, got 2"),
    (13, call("Split", GRID, outputs=2), "a length that 2 divides, got 3"),
    (20, call("Pad", ONE, [HIGHEST, HIGHEST]), "a pad is out of range"),
    (20, call("Pad", ONE, [-1, -1]), "expected 1 or less, got 2"),
    (20, call("Pad", f32([]), [1, 1], mode="edge"), "nothing to pad with"),
    (20, call("Gather", GRID, np.uint64([2**64 - 1])), "out of range"),
    (20, call("GatherND", GRID, [[0, 4]]), "out of range"),
    (20, call("GatherND", GRID, [[1, -5]]), "out of range"),
    (20, call("GatherND", GRID, [[0, 0, 0]]), "expected 0 to 2, got 3"),
    (20, call("ScatterND", GRID, [[0]], [[1, 2]]), "expected [1,4], got [1,2]"),
    (20, call("GatherElements", GRID, [[0] * 5]), "expected one within [3,4]"),
    (20, call("Gemm", f32([[1]]), f32([[1]]), f32([1, 2])), "broadcasts to [1,1], got [2]"),
    (20, call("Conv", IMAGE, IMAGE, strides=[1, 0]), "strides is out of range"),
    (20, call("Conv", IMAGE, IMAGE, dilations=[1, HIGHEST]), "dilations is out of range"),
    (20, call("Conv", IMAGE, IMAGE, pads=[0, 0]), "expected 4, got 2"),
    (20, call("Conv", IMAGE, floats(1, 2, 2, 2)), "got [1,1,2,2] and [1,2,2,2]"),
    (20, call("ConvTranspose", IMAGE, IMAGE, pads=[2] * 4), "length is out of range"),
    (20, call("MaxPool", IMAGE, kernel_shape=[3, 3]), "expected 2 or less, got 3"),
    (20, call("BatchNormalization", IMAGE, ONE, ONE, ONE, f32([1, 2])), "expected [1], got [2]"),
    (20, call("StringNormalizer", ["I"], locale="tr_TR"), "locale 'tr_TR' is not supported"),
    (29, call("Pack", np.uint8([1, 8]), bits=3), "out of range"),
    (20, call("Resize", ONE, None, f32([NAN])), "expected a positive number"),
    (20, call("Resize", ONE, None, f32([1e30])), "larger than any memory"),
    (20, call("Resize", ONE, None, ONE, [1]), "got both"),
    (20, call("Resize", f32([]), None, None, [1]), "nothing to sample"),
]


@pytest.mark.parametrize(("opset", "wrong", "text"), FAULTS, ids=[row[1].op for row in FAULTS])
def test_wrong_node(opset, wrong, text):
    refused(*command_for([wrong], opset, fed=False), naming=[f"({wrong.op})", text])
