"""Steps with bodies: If, Loop and Scan."""

from math import prod

import numpy as np
import torch
from onnx import helper
from onnx.helper import make_node as node

from graphs.program import Unfit, evaluate, free_names, need, needed, nodes_of, port
from graphs.steps import along_rows, binary, matmul, reduce_, slice_, transpose, unary, where
from graphs.windows import conv

BODY_STEPS = [unary, binary, binary, matmul, conv, reduce_, along_rows, slice_, transpose, where]


def scan(p, x):
    shape, r = p.shape(x), p.r
    axis, back = p.axis(x), r.randint(0, 1)
    need(len(shape) > 1 and shape[axis] <= 40 and prod(shape) <= 2e5 and p.depth == 0)
    state, row, inner = p.fresh("s"), p.fresh("s"), shape[:axis] + shape[axis + 1 :]
    p.values[state] = p.values[row] = p.values[x].select(axis, 0)
    first, start = len(p.steps), p.real(inner)
    p.depth += 2
    steps, last = body_of(p, p.arithmetic("Add", p.op("Sin", [state], torch.sin), row), inner)
    p.depth -= 2
    steps = p.steps[first:] + steps
    del p.steps[first:]
    names = [n for n in free_names(steps) if n not in (state, row)]
    body = helper.make_graph(
        [*nodes_of(steps), node("Identity", [last], [state + "o"])],
        "body",
        [port(state, p.dtype, inner), port(row, p.dtype, inner)],
        [port(last, p.dtype), port(state + "o", p.dtype)],
    )

    def function(a, whole, *given):
        outer, history = dict(zip(names, given, strict=True)), []
        for part in whole.unbind(axis)[:: -1 if back else 1]:
            a = evaluate(steps, {**outer, state: a, row: part})[last]
            history.append(a)
        return torch.stack(history, axis)

    def nodes(y):
        axes = {"scan_input_axes": [axis], "scan_output_axes": [axis]}
        inputs = {"num_scan_inputs": 1, "scan_input_directions": [back]}
        return [node("Scan", [start, x], [y + "f", y], body=body, **axes, **inputs)]

    return p.step([start, x, *names], nodes, function)


def body_of(p, start, shape):
    """Steps that lead from `start` to a value of `shape`. They are taken out of the program."""
    first, pool = len(p.steps), list(p.pool)
    y = start
    for _ in range(p.r.randint(1, 4)):
        try:
            z = p.r.choice([*BODY_STEPS, flow])(p, y)
        except Unfit:
            continue
        if prod(p.shape(z)) == prod(shape):
            y = z if p.shape(z) == shape else p.reshape(z, shape)
    if y == start or p.r.random() < 0.7:
        y = p.op("Tanh", [y], torch.tanh)
    else:
        y = p.op("Identity", [y], lambda a: a)
    steps = needed(p.steps[first:], [y])
    del p.steps[first:]
    p.pool[:] = pool
    p.matrices = [w for w in p.matrices if w in p.leaves]
    return steps, y


def flow(p, x):
    shape, r = p.shape(x), p.r
    need(shape and prod(shape) <= 2e5 and p.depth < 2)
    p.depth += 1
    try:
        return branch(p, x, shape) if r.random() < 0.35 else loop(p, x, shape)
    finally:
        p.depth -= 1


def branch(p, x, shape):
    bodies = [body_of(p, x, shape) for _ in range(2)]
    names = free_names(bodies[0][0] + bodies[1][0])
    graphs = [
        helper.make_graph(nodes_of(steps), "branch", [], [port(y, p.dtype)]) for steps, y in bodies
    ]
    condition = p.leaf(np.array(p.r.random() < 0.5), p.r.random() < 0.8)

    def function(c, *given):
        steps, y = bodies[0 if c else 1]
        return evaluate(steps, zip(names, given, strict=True))[y]

    return p.step(
        [condition, *names],
        lambda y: [node("If", [condition], [y], then_branch=graphs[0], else_branch=graphs[1])],
        function,
    )


def loop(p, x, shape):
    state, trips, stacks = p.fresh("s"), p.r.randint(1, 4), p.r.random() < 0.3
    p.values[state] = p.values[x]
    steps, last = body_of(p, state, shape)
    names = [n for n in free_names(steps) if n != state]
    copies = node("Identity", [state + "c"], [state + "d"]), node("Identity", [last], [state + "o"])
    body = helper.make_graph(
        [*nodes_of(steps), *copies],
        "body",
        [port(state + "i", np.int64, []), port(state + "c", bool, []), port(state, p.dtype, shape)],
        [port(state + "d", bool, []), port(last, p.dtype), port(state + "o", p.dtype)],
    )
    count = p.leaf(np.array(trips))

    def function(_, a, *given):
        outer, history = dict(zip(names, given, strict=True)), []
        for _ in range(trips):
            a = evaluate(steps, {**outer, state: a})[last]
            history.append(a)
        return torch.stack(history) if stacks else a

    def nodes(y):
        outputs = [y + "f", y] if stacks else [y, y + "f"]
        return [node("Loop", [count, "", x], outputs, body=body)]

    return p.step([count, x, *names], nodes, function)
