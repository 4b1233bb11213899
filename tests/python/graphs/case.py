"""The graph of a seed, as a model and as PyTorch's results."""

import math
from math import prod

import numpy as np
import torch
from onnx import helper, numpy_helper
from onnx.helper import make_node as node

from graphs import flow, idioms, steps, windows
from graphs.program import Program, Unfit, evaluate, free_names, need, needed, nodes_of, port, widen

torch.set_num_threads(1)

# How often each step is drawn. A change here gives every seed another graph.
WEIGHTS = {
    steps.unary: 7,
    steps.binary: 10,
    steps.where: 1,
    steps.transpose: 5,
    steps.reshape: 5,
    steps.slice_: 4,
    steps.expand: 1,
    steps.tile: 1,
    steps.concat: 4,
    steps.pad: 2,
    steps.reduce_: 4,
    steps.along_rows: 3,
    steps.batch_norm: 1,
    steps.matmul: 7,
    windows.conv: 10,
    windows.conv_transpose: 2,
    windows.pool: 4,
    windows.resize: 1,
    steps.gather: 3,
    steps.scatter: 2,
    idioms.spelled_norm: 2,
    idioms.pooled_head: 1,
    idioms.gram: 2,
    idioms.triangle: 2,
    flow.scan: 1,
    idioms.spelled_gelu: 1,
    idioms.attention: 4,
    flow.flow: 3,
}
OPS = [step for step, weight in WEIGHTS.items() for _ in range(weight)]


def first_shape(r):
    total = 10 ** r.uniform(4, r.choice([5, 5, 5.9]))
    form = r.choice(["image"] * 5 + ["matrix", "matrix", "heads", "heads", "any", "deep", "few"])
    if form == "image":
        n, c = r.choice([1, 1, 2, 3, 5]), r.choice([1, 3, 8, 16, 17, 24, 32, 33, 48, 64])
        h = max(2, round((total / n / c) ** 0.5 * r.uniform(0.6, 1.6)))
        return [n, c, h, max(2, round(total / n / c / h))]
    if form == "deep":
        return [r.choice([1, 1, 2]), r.choice([256, 260, 320]), r.randint(3, 7), r.randint(3, 7)]
    if form == "few":
        return [r.choice([1, 2, 7]), r.choice([1000, 1024, 4099, 140000])]
    tail = {
        "matrix": [r.choice([3, 16, 50, 64, 129, 512])],
        "heads": [r.choice([9, 32, 70, 150]), r.choice([8, 20, 64])],
        "any": [r.randint(1, 20) for _ in range(r.randint(1, 4))],
    }[form]
    rest = max(1, round(total / prod(tail)))
    return ([2, (rest + 1) // 2] if form == "heads" else [rest]) + tail


def build(seed):
    p = Program(seed)
    r = p.r
    p.pool.append(p.real(first_shape(r), fed=True))
    wanted = r.randint(5, 25)
    for _ in range(200):
        if len(p.steps) >= wanted:
            break
        large = [v for v in p.pool if p.values[v].numel() >= 3000] or p.pool
        x = large[-1] if r.random() < 0.7 else r.choice(p.pool)
        before, pool = len(p.steps), list(p.pool)
        try:
            p.pool.append(steps.tamed(p, r.choice(OPS)(p, x)))
        except Unfit:
            p.pool[:] = pool
            del p.steps[before:]
    read = {i for s in p.steps for i in s.inputs}
    p.outputs = [v for v in dict.fromkeys(p.pool[1:]) if v not in read or r.random() < 0.08]
    return p


class Case:
    """A program, or a part of one in which the values of `cut` are inputs."""

    def __init__(self, p, outputs, cut=()):
        self.p, self.outputs, self.cut = p, list(outputs), set(cut)
        self.steps = needed(p.steps, outputs, cut)
        self.cache = {}
        self.arrays = {
            n: p.leaves[n] if n in p.leaves else np.array(p.values[n].numpy(), p.dtype, order="C")
            for n in free_names(self.steps)
        }
        self.fed = [n for n in self.arrays if n in p.fed or n in cut]
        self.variables = [
            n
            for n, a in self.arrays.items()
            if is_ordinary(a) and (n in self.fed or int(n[1:]) % 2)
        ]

    def feed(self, turn):
        g = np.random.default_rng(turn)
        return {
            n: np.asarray(a * (1 + 0.1 * g.standard_normal(a.shape, np.float32)), a.dtype)
            if turn and is_ordinary(a)
            else a.copy()
            for n in self.fed
            for a in [self.arrays[n]]
        }

    def weights(self, name, shape):
        return np.asarray(
            np.random.default_rng(len(name)).standard_normal(shape, np.float32), self.p.dtype
        )

    def model(self, loss=False):
        nodes = nodes_of(self.steps)
        arrays = {n: a for n, a in self.arrays.items() if n not in self.fed}
        outputs = [port(y, self.p.dtype, self.p.shape(y)) for y in self.outputs]
        if loss:
            for y in self.outputs:
                arrays[y + "w"] = self.weights(y, self.p.shape(y))
                nodes += [
                    node("Mul", [y, y + "w"], [y + "m"]),
                    node("ReduceSum", [y + "m"], [y + "s"], keepdims=0),
                ]
            nodes.append(node("Sum", [y + "s" for y in self.outputs], ["loss"]))
            outputs = [port("loss", self.p.dtype, [])]
        text = b"".join(n.SerializeToString() for n in nodes)
        arrays.update({n: a for n, a in self.p.literals.items() if n.encode() in text})
        graph = helper.make_graph(
            nodes,
            "random",
            [port(n, self.arrays[n].dtype, self.arrays[n].shape) for n in self.fed],
            outputs,
            [numpy_helper.from_array(a, n) for n, a in arrays.items()],
        )
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)

    def expected(self, feed, order=0, dtype=torch.float64):
        key = (order, dtype, tuple(float(a.flat[0]) for a in feed.values()))
        if key not in self.cache:
            self.cache[key] = [v.detach().numpy() for v in self.compute(feed, order, dtype)]
        return self.cache[key]

    def compute(self, feed, order, dtype):
        leaves = {
            n: (t.to(dtype) if t.is_floating_point() else t)
            for n, a in {**self.arrays, **feed}.items()
            for t in [widen(a)]
        }
        variables = [leaves[n].requires_grad_(order > 0) for n in self.variables]
        values = evaluate(self.steps, leaves)
        if not order:
            return [values[y] for y in self.outputs]

        def gradients(y, more):
            if not y.requires_grad:
                return [torch.zeros_like(v) for v in variables]
            return torch.autograd.grad(
                y, variables, create_graph=more, allow_unused=True, materialize_grads=True
            )

        def weighted_sum(name, value):
            return (value * widen(self.weights(name, value.shape))).sum()

        found = gradients(sum(weighted_sum(y, values[y]) for y in self.outputs), order > 1)
        return found if order == 1 else gradients(weighted_sum("c", found[0]), False)

    def describe(self):
        lines = [
            f"  {n}: {a.dtype}{list(a.shape)} {'input' if n in self.fed else 'initializer'}"
            for n, a in self.arrays.items()
        ]
        for s in self.steps:
            for n in s.nodes:
                known = [
                    self.p.literals[i].tolist() if i in self.p.literals else i for i in n.input
                ]
                attributes = {
                    a.name: [k.op_type for k in a.g.node]
                    if a.g.node
                    else helper.get_attribute_value(a)
                    for a in n.attribute
                }
                lines.append(
                    f"  {s.name}{self.p.shape(s.name)} = {n.op_type}{known} {attributes or ''}"
                )
        return "\n".join([*lines, f"  outputs {self.outputs}"])


def is_ordinary(array):
    """Floating, and neither a mask, a variance nor a lone number."""
    return array.dtype.kind == "f" and array.ndim > 0 and -1e3 < array.min() < 0


def distance(got, wanted):
    if got.shape != wanted.shape:
        return math.inf
    error = float(np.abs(got - wanted).max() / max(np.abs(wanted).max(), 1e-2))
    return error if error == error else math.inf


def judge(case, feed, results, order=0, slack=30):
    """None, or what is wrong. PyTorch's own error in float32 shows the case's conditioning."""
    for i, (got, wanted) in enumerate(zip(results, case.expected(feed, order), strict=True)):
        error, is_double = distance(got, wanted), case.p.dtype == np.float64
        if error > (1e-9 if is_double else 1e-4):
            noise = distance(case.expected(feed, order, torch.float32)[i], wanted)
            need(not noise > 0.1)  # a chaotic recurrence
            if error > noise * (1e-6 if is_double else slack):
                name = (case.variables if order else case.outputs)[i]
                return f"{name} is off by {error:.2g} of its largest (torch float32: {noise:.2g})"
    return None
