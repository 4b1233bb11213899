"""Random graphs of standard ops, against ONNX Runtime and ONNX's reference evaluator.

A graph grows one node at a time, and the evaluator gives each value as it is added. So a draw can
look at its operands, and keep clear of ties and of values that lose their digits.
WEFT_TEST_GRAPHS=N tries N graphs.
"""

import os
import random

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from command import floats, node, port
from test_export import in_onnxruntime
from text_models import run

OPSET = 20
NODES = 24
MOST_ELEMENTS = 2000


class Graph:
    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.nodes, self.inputs, self.constants = [], {}, []
        self.values = {}
        self.reals = [self.fresh(self.draw_shape()) for _ in range(2)]

    def draw_shape(self):
        return [self.rng.choice([1, 2, 3, 4, 6, 17]) for _ in range(self.rng.randint(1, 3))]

    def given(self, array):
        """An input or an initializer, which take different paths in weft."""
        name = f"v{len(self.values)}"
        self.values[name] = array = np.asarray(array)
        if self.rng.random() < 0.3 or not self.inputs:
            self.inputs[name] = array
        else:
            self.constants.append(numpy_helper.from_array(array, name))
        return name

    def fresh(self, shape):
        return self.given(floats(*shape, seed=self.rng.randrange(1000)))

    def partner(self, x):
        """A value that broadcasts to x: an earlier one if there is one."""
        shape = self.shape(x)
        fitting = [name for name in self.reals if self.shape(name) == shape and name != x]
        if fitting and self.rng.random() < 0.7:
            return self.rng.choice(fitting)
        kept = shape[self.rng.randint(0, len(shape)) :]
        return self.fresh([self.rng.choice([1, n, n]) for n in kept])

    def shape(self, name):
        return self.values[name].shape

    def axis(self, x):
        rank = len(self.shape(x))
        return self.rng.randrange(-rank, rank)

    def add(self, op, *operands, **attributes):
        names = [x if isinstance(x, str) else self.given(x) for x in operands]
        name = f"v{len(self.values)}"
        self.nodes.append(node(op, names, [name], **attributes))
        alone = ReferenceEvaluator(self.nodes[-1], opsets={"": OPSET})
        self.values[name] = np.asarray(alone.run(None, {x: self.values[x] for x in names if x})[0])
        return name

    def grow(self):
        y = self.rng.choice(DRAWS)(self, self.rng.choice(self.reals[-4:]))
        if np.abs(self.values[y]).max() > 8:
            y = self.add("Softsign", y)
        if self.values[y].ndim and self.values[y].size <= MOST_ELEMENTS:
            self.reals.append(y)

    def model(self, outputs):
        inputs = [
            port(name, x.shape, helper.np_dtype_to_tensor_dtype(x.dtype))
            for name, x in self.inputs.items()
        ]
        graph = helper.make_graph(self.nodes, "g", inputs, map(port, outputs), self.constants)
        opsets = [helper.make_opsetid("", OPSET)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def unary(g, x):
    ops = "Abs Atan Cos Elu Erf HardSwish Identity LeakyRelu Neg Relu Sigmoid Softplus Tanh"
    return g.add(g.rng.choice(ops.split()), x)


def binary(g, x):
    operands = g.rng.sample([x, g.partner(x)], 2)
    return g.add(g.rng.choice(["Add", "Sub", "Mul", "Min", "Max"]), *operands)


def neutral(g, x):
    """What invites a rewrite."""
    op, value = g.rng.choice([("Mul", 1), ("Add", 0), ("Div", 1), ("Pow", 2), ("Mul", 0)])
    return g.add(op, x, np.full(g.shape(g.partner(x)), value, np.float32))


def choose(g, x):
    threshold = np.float32(g.rng.uniform(-1, 1))
    if np.abs(g.values[x] - threshold).min() < 1e-3:
        return x
    return g.add("Where", g.add("Less", x, threshold), g.partner(x), x)


def through_integers(g, x):
    if np.abs(g.values[x] - np.round(g.values[x])).min() < 1e-3:
        return x
    whole = g.add("Cast", x, to=TensorProto.INT32)
    whole = g.add(g.rng.choice(["Div", "Mod", "Mul"]), whole, np.int32(g.rng.choice([-3, 2])))
    return g.add("Cast", whole, to=TensorProto.FLOAT)


def reduce(g, x):
    op = "Reduce" + g.rng.choice(["Sum", "Mean", "Max", "Min", "L1", "LogSumExp", "SumSquare"])
    return g.add(op, x, [g.axis(x)], keepdims=g.rng.randint(0, 1))


def along_axis(g, x):
    if g.rng.random() < 0.3:
        return g.add("CumSum", x, g.axis(x), reverse=g.rng.randint(0, 1))
    return g.add(g.rng.choice(["Softmax", "LogSoftmax"]), x, axis=g.axis(x))


def normalize(g, x):
    return g.add("LayerNormalization", x, g.fresh(g.shape(x)[-1:]), epsilon=0.1)


def transpose(g, x):
    rank = len(g.shape(x))
    return g.add("Transpose", x, perm=g.rng.sample(range(rank), rank))


def reshape(g, x):
    shape = g.rng.sample(g.shape(x), len(g.shape(x)))
    shape = g.rng.choice([shape, [-1, shape[0]], [shape[0], -1, 1]])
    return g.add("Reshape", x, shape)


def expand(g, x):
    return g.add("Expand", x, [g.rng.randint(1, 3), *g.shape(x)][-4:])


def cut(g, x):
    axis = g.axis(x)
    start, step = g.rng.randrange(g.shape(x)[axis]), g.rng.choice([1, 2, -1, -2])
    return g.add("Slice", x, [start], [step * (MOST_ELEMENTS + 1)], [axis], [step])


def join(g, x):
    other = g.add("Expand", g.partner(x), g.add("Shape", x))
    return g.add("Concat", *g.rng.sample([x, x, other], g.rng.randint(2, 3)), axis=g.axis(x))


def pad(g, x):
    pads = [g.rng.randint(0, 2) for _ in g.shape(x) * 2]
    return g.add("Pad", x, pads, mode=g.rng.choice(["constant", "edge"]))


def gather(g, x):
    axis = g.axis(x)
    length = g.shape(x)[axis]
    return g.add("Gather", x, [g.rng.randrange(-length, length) for _ in range(3)], axis=axis)


def product(g, x):
    y = g.add("MatMul", x, g.fresh([g.shape(x)[-1], g.rng.choice([1, 5, 16])]))
    return g.add("Relu", g.add("Add", y, g.partner(y))) if g.rng.random() < 0.5 else y


def gram(g, x):
    rows = g.add("Flatten", x, axis=1)
    return g.add("Gemm", rows, rows, transB=1, alpha=1 / g.shape(rows)[1])


def window(g, x):
    shape = [1, *g.shape(x)][-3:] if len(g.shape(x)) > 1 else [1, 1, *g.shape(x)]
    image = g.add("Reshape", x, [-1, *shape])
    stride = g.rng.randint(1, 2)
    settings = {"kernel_shape": [3, 3], "pads": [1] * 4, "strides": [stride] * 2}
    if g.rng.random() < 0.3:
        return g.add("AveragePool", image, **settings)
    return g.add("Conv", image, g.fresh([4, shape[0], 3, 3]), g.fresh([4]), **settings)


DRAWS = [unary, unary, binary, binary, binary, neutral, choose, through_integers, reduce]
DRAWS += [along_axis, normalize, transpose, transpose, reshape, expand, cut, join, pad, gather]
DRAWS += [product, product, gram, window]


@pytest.mark.parametrize("seed", range(int(os.environ.get("WEFT_TEST_GRAPHS", "40"))))
def test_agrees_with_both(seed):
    graph = Graph(seed)
    while len(graph.nodes) < NODES or len(graph.reals) < 3:
        graph.grow()
    read = {name for each in graph.nodes for name in each.input}
    outputs = sorted({graph.reals[-1], *(set(graph.reals[2:]) - read)})
    model = graph.model(outputs)
    onnx.save(model, "model.onnx")
    got = run("model.onnx", *(["--tile", 2] if seed % 2 else []), **graph.inputs)
    evaluated = dict(zip(outputs, ReferenceEvaluator(model).run(None, graph.inputs), strict=True))
    for expected in evaluated, in_onnxruntime("model.onnx", **graph.inputs):
        for name in outputs:
            np.testing.assert_allclose(got[name], expected[name], 1e-3, 1e-3, strict=True)
