"""A graph that is being drawn: its leaves, its steps and their values."""

import collections
import random
from math import prod

import numpy as np
import torch
from onnx import helper
from onnx.helper import make_node as node

MOST_ELEMENTS, MOST_PRODUCTS = 1_200_000, 4e7
ARITHMETIC = {
    "Add": torch.add,
    "Sub": torch.sub,
    "Mul": torch.mul,
    "Div": torch.div,
    "Max": torch.maximum,
    "Min": torch.minimum,
}


class Unfit(Exception):
    """The op does not suit this value."""


def need(condition):
    if not condition:
        raise Unfit


Step = collections.namedtuple("Step", "name inputs nodes function")


class Program:
    def __init__(self, seed):
        self.r, self.g = random.Random(seed), np.random.default_rng(seed)
        self.dtype = np.float64 if self.r.random() < 0.3 else np.float32
        self.leaves, self.fed, self.literals = {}, set(), {}
        self.steps, self.values, self.pool, self.count, self.transposed_filters = [], {}, [], 0, []
        self.filters, self.matrices, self.depth = [], [], 0
        self.fed_share = self.r.choice([0, 0.3, 0.3, 1])

    def fresh(self, prefix):
        self.count += 1
        return f"{prefix}{self.count}"

    def literal(self, value, dtype=np.int64):
        name = self.fresh("k")
        self.literals[name] = np.array(value, dtype)
        return name

    def leaf(self, array, fed=None):
        name = self.fresh("x")
        self.leaves[name] = array
        if self.r.random() < self.fed_share if fed is None else fed:
            self.fed.add(name)
        self.values[name] = widen(array)
        return name

    def real(self, shape, scale=1.0, fed=None, offset=0.0):
        need(prod(shape) <= MOST_ELEMENTS)
        array = self.g.standard_normal(tuple(shape), np.float32) * scale + offset
        return self.leaf(np.asarray(array, self.dtype), fed)

    def number(self, value):
        return self.leaf(np.array(value, self.dtype), False)

    def shape(self, name):
        return list(self.values[name].shape)

    def step(self, inputs, make_nodes, function):
        name = self.fresh("v")
        value = function(*[self.values[i] for i in inputs])
        need(
            0 < value.numel() <= MOST_ELEMENTS and value.dim() <= 6 and bool(value.isfinite().all())
        )
        self.values[name] = value
        self.steps.append(Step(name, list(inputs), make_nodes(name), function))
        return name

    def op(self, kind, inputs, function, extra=(), **attributes):
        return self.step(
            inputs, lambda y: [node(kind, [*inputs, *extra], [y], **attributes)], function
        )

    def partner(self, shape, exact=False):
        """Something that broadcasts to `shape`: an earlier value, a view of a leaf, or a leaf."""
        r = self.r
        fits = [
            v
            for v in self.pool
            if self.shape(v) == shape or (not exact and broadcasts(self.shape(v), shape))
        ]
        if fits and r.random() < 0.6:
            return r.choice(fits)
        broadcast_forms = [] if exact else ["axis", "channel", "last", "some", "scalar"]
        form = r.choice(["full", "view", *broadcast_forms])
        if form == "view" and len(shape) > 1:
            order = r.sample(range(len(shape)), len(shape))
            return self.permute(
                self.real([shape[order.index(i)] for i in range(len(shape))]), order
            )
        keep = {
            "axis": [r.randrange(len(shape) or 1)],
            "channel": [1],
            "last": [len(shape) - 1],
            "scalar": [],
            "some": [i for i in range(len(shape)) if r.random() < 0.5],
        }.get(form, range(len(shape)))
        small = [n if i in keep else 1 for i, n in enumerate(shape)]
        while not exact and small and small[0] == 1 and r.random() < 0.7:
            small.pop(0)
        return self.real(small)

    def permute(self, x, order):
        return self.op("Transpose", [x], lambda a: a.permute(order), perm=order)

    def reshape(self, x, shape):
        return self.op("Reshape", [x], lambda a: a.reshape(shape), [self.literal(shape)])

    def arithmetic(self, kind, a, b):
        return self.op(kind, [a, b], ARITHMETIC[kind])

    def axis(self, x):
        need(self.shape(x))
        return self.r.randrange(len(self.shape(x)))


def widen(array):
    return torch.from_numpy(np.array(array, np.float64 if array.dtype.kind == "f" else array.dtype))


def broadcasts(small, shape):
    return len(small) <= len(shape) and all(
        a in (1, b) for a, b in zip(small[::-1], shape[::-1], strict=False)
    )


def needed(steps, names, cut=()):
    wanted, kept = set(names), []
    for step in reversed(steps):
        if step.name in wanted and step.name not in cut:
            kept.append(step)
            wanted.update(step.inputs)
    return kept[::-1]


def nodes_of(steps):
    return [each for step in steps for each in step.nodes]


def free_names(steps):
    return sorted({i for s in steps for i in s.inputs} - {s.name for s in steps})


def evaluate(steps, values):
    values = dict(values)
    for step in steps:
        values[step.name] = step.function(*[values[i] for i in step.inputs])
    return values


def port(name, dtype, shape=None):
    return helper.make_tensor_value_info(
        name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape
    )
