"""Steps of one op each. A step takes a program and one of its values, and returns a new value."""

import contextlib
import math
from math import prod

import numpy as np
import torch
import torch.nn.functional as F

from graphs.program import MOST_ELEMENTS, MOST_PRODUCTS, Unfit, need

UNARY = {
    "Relu": torch.relu,
    "Tanh": torch.tanh,
    "Sigmoid": torch.sigmoid,
    "Neg": torch.neg,
    "Abs": torch.abs,
    "Erf": torch.erf,
    "Sin": torch.sin,
    "Cos": torch.cos,
    "Softplus": lambda a: F.softplus(a, threshold=99),
    "Gelu": F.gelu,
    "HardSwish": lambda a: a * (a / 6 + 0.5).clamp(0, 1),
    "Softsign": F.softsign,
    "Identity": lambda a: a,
    "Atan": torch.atan,
    "Elu": F.elu,
}


def unary(p, x):
    kind = p.r.choice(list(UNARY) + ["Relu"] * 5)
    return p.op(kind, [x], UNARY[kind])


def binary(p, x):
    other = p.partner(p.shape(x))
    kind = p.r.choice(["Add"] * 4 + ["Mul"] * 3 + ["Sub", "Max", "Min"])
    return p.arithmetic(kind, *p.r.sample([x, other], 2))


def where(p, x):
    shape = [n if p.r.random() < 0.6 else 1 for n in p.shape(x)]
    mask = p.leaf(np.asarray(p.g.random(shape) < 0.5))
    return p.op("Where", [mask, *p.r.sample([x, p.partner(p.shape(x))], 2)], torch.where)


def transpose(p, x):
    rank = len(p.shape(x))
    need(rank > 1)
    return p.permute(x, p.r.sample(range(rank), rank))


def factors(n):
    found, f = [], 2
    while f * f <= n:
        while n % f == 0:
            found.append(f)
            n //= f
        f += 1
    return found + [n] * (n > 1)


def reshape(p, x):
    shape, r = p.shape(x), p.r
    i = p.axis(x)
    form = r.choice(["merge", "cut", "cut", "any", "one"])
    if form == "merge":
        shape[i : i + 2] = [prod(shape[i : i + 2])]
    elif form == "cut":
        part = prod(f for f in factors(shape[i]) if r.random() < 0.5)
        shape[i : i + 1] = [part, shape[i] // part]
    elif form == "one":
        shape.insert(i, 1)
    else:
        total, shape = prod(shape), [1] * r.choice([2, 3, 4, 4])
        for f in factors(total):
            shape[r.randrange(len(shape))] *= f
    return p.reshape(x, shape)


def slice_(p, x):
    r, shape = p.r, p.shape(x)
    need(shape)
    axes = r.sample(range(len(shape)), r.randint(1, min(2, len(shape))))
    ranges = []
    for n in (shape[a] for a in axes):
        low = r.choice([0, r.randint(0, n // 3)])
        high = r.choice([n, n - r.randint(0, n // 3), (n + 1) // 2 + n // 3])
        step = r.choice([1, 1, 1, 2, 3, -1, -1, -2])
        high = min(max(high, low + 1), n)
        ranges.append(range(low, high, step) if step > 0 else range(high - 1, low - 1, step))

    def function(a):
        for axis, kept in zip(axes, ranges, strict=True):
            a = a.index_select(axis, torch.arange(kept.start, kept.stop, kept.step))
        return a

    columns = [
        [k.start for k in ranges],
        [k.stop if k.stop >= 0 else -(2**62) for k in ranges],
        axes,
        [k.step for k in ranges],
    ]
    return p.op("Slice", [x], function, [p.literal(c) for c in columns])


def expand(p, x):
    shape = [p.r.choice([2, 5, 16]) if n == 1 else n for n in p.shape(x)]
    shape = [p.r.choice([2, 3]), *shape] if shape == p.shape(x) else shape
    need(prod(shape) <= MOST_ELEMENTS)
    return p.op("Expand", [x], lambda a: a.expand(shape), [p.literal(shape)])


def tile(p, x):
    times = [1] * len(p.shape(x))
    times[p.axis(x)] = p.r.choice([2, 3])
    return p.op("Tile", [x], lambda a: a.repeat(times), [p.literal(times)])


def concat(p, x):
    axis, shape, parts = p.axis(x), p.shape(x), [x]
    like = [
        v
        for v in p.pool
        if len(s := p.shape(v)) == len(shape)
        and s[:axis] + s[axis + 1 :] == shape[:axis] + shape[axis + 1 :]
    ]
    for _ in range(p.r.choice([1, 1, 2, 3])):
        shape[axis] = p.r.randint(1, shape[axis])
        form = p.r.random()
        if like and form < 0.5:
            parts.append(p.r.choice(like))
        else:
            parts.append(unary(p, x) if form < 0.7 else p.real(shape))
    p.r.shuffle(parts)
    return p.op("Concat", parts, lambda *a: torch.cat(a, axis), axis=axis)


def pad(p, x):
    shape, r = p.shape(x), p.r
    need(shape)
    mode = r.choice(["constant", "constant", "reflect", "edge", "wrap"])
    pads = [[min(r.choice([0, 0, 0, 1, 2, 3]), n - 1) for n in shape] for _ in range(2)]
    fill = r.choice([0, 0, 1.5])

    def function(a):
        if mode == "constant":
            return F.pad(
                a, [side[i] for i in reversed(range(len(shape))) for side in pads], value=fill
            )
        for i, n in enumerate(shape):
            a = a.index_select(
                i, torch.from_numpy(np.pad(np.arange(n), (pads[0][i], pads[1][i]), mode))
            )
        return a

    return p.op(
        "Pad", [x], function, [p.literal(pads[0] + pads[1]), p.literal(fill, p.dtype)], mode=mode
    )


REDUCE = {
    "ReduceSum": torch.sum,
    "ReduceMean": torch.mean,
    "ReduceMax": torch.amax,
    "ReduceMin": torch.amin,
    "ReduceLogSumExp": torch.logsumexp,
    "ReduceSumSquare": lambda a, d, k: (a * a).sum(d, k),
}


def reduced(p, kind, x, axes, keep):
    return p.op(
        kind, [x], lambda a: REDUCE[kind](a, axes, keep), [p.literal(axes)], keepdims=int(keep)
    )


def reduce_(p, x):
    rank = len(p.shape(x))
    need(rank)
    axes = sorted(p.r.sample(range(rank), p.r.randint(1, max(1, rank - p.r.choice([0, 1, 2, 2])))))
    keep = p.r.random() < 0.7
    y = reduced(p, p.r.choice(list(REDUCE)), x, axes, keep)
    if keep and p.r.random() < 0.7:
        return p.arithmetic(p.r.choice(["Sub", "Mul"]), x, tamed(p, y))
    return y


def along_rows(p, x):
    axis, kind = p.axis(x), p.r.choice(["Softmax", "LogSoftmax", "CumSum", "Norm"])
    if kind == "CumSum":
        back = p.r.random() < 0.5
        return p.op(
            kind,
            [x],
            lambda a: a.flip(axis).cumsum(axis).flip(axis) if back else a.cumsum(axis),
            [p.literal(axis)],
            reverse=int(back),
        )
    if kind == "Norm":
        tail = p.shape(x)[axis:]
        return p.op(
            "LayerNormalization",
            [x, p.real(tail), p.real(tail)],
            lambda a, w, b: F.layer_norm(a, tail, None, None, 0.0625) * w + b,
            axis=axis,
            epsilon=0.0625,
        )
    return p.op(
        kind, [x], lambda a: (F.softmax if kind == "Softmax" else F.log_softmax)(a, axis), axis=axis
    )


def tail_of_product(p, y):
    """The bias, scale, residual and ReLU that a product may absorb, in any order, among views."""
    for _ in range(p.r.choice([0, 1, 2, 3, 4])):
        if p.r.random() < 0.15:
            p.pool.append(y)
        with contextlib.suppress(Unfit):
            y = p.r.choice([binary, binary, binary, batch_norm, relu, relu, reshape, transpose])(
                p, y
            )
    return y


def relu(p, x):
    return p.op("Relu", [x], torch.relu)


def batch_norm(p, x):
    shape = p.shape(x)
    need(len(shape) > 1)
    c, view = shape[1], [-1] + [1] * (len(shape) - 2)
    variance = p.leaf(np.asarray(p.g.random(c) + 0.5, p.dtype), False)
    return p.op(
        "BatchNormalization",
        [x, p.real([c]), p.real([c]), p.real([c]), variance],
        lambda a, s, b, m, v: (
            (a - m.view(view)) / (v.view(view) + 0.0625).sqrt() * s.view(view) + b.view(view)
        ),
        epsilon=0.0625,
    )


def matmul(p, x):
    shape, r = p.shape(x), p.r
    need(shape)
    left = len(shape) > 1 and r.random() < 0.25
    k = shape[-2] if left else shape[-1]
    n = min(
        r.choice([1, 3, 8, 17, 33, 64, 100, 256, 1030, k, k]),
        int(MOST_PRODUCTS // prod(shape)),
        MOST_ELEMENTS * k // prod(shape),
        MOST_ELEMENTS // k,
    )
    need(n)
    batch = [d if r.random() < 0.7 else 1 for d in shape[:-2]] if r.random() < 0.3 else []
    wanted = batch + ([n, k] if left else [k, n])
    known = [
        w for w in p.matrices + p.pool if len(s := p.shape(w)) == 2 and k in s and prod(s) // k <= n
    ]
    if known and r.random() < 0.4:
        w = r.choice(known)
        inner, outer = p.shape(w)[::-1] if left else p.shape(w)
        if not (inner == k and r.random() < 0.8) and outer == k:
            w = p.permute(w, [1, 0])
    elif r.random() < 0.35:
        order = [*range(len(batch)), len(batch) + 1, len(batch)]
        w = p.permute(p.real([wanted[i] for i in order], k**-0.5), order)
    else:
        w = p.real(wanted, k**-0.5)
        p.matrices.append(w)
    return tail_of_product(p, p.op("MatMul", [w, x] if left else [x, w], torch.matmul))


def gather(p, x):
    axis, shape, r = p.axis(x), p.shape(x), p.r
    n = shape[axis]
    if r.random() < 0.6:
        size = r.choice([[], [n], [r.randint(1, n + 3)], [2, (n + 1) // 2]])
        return p.op(
            "Gather",
            [x, p.leaf(np.asarray(p.g.integers(-n, n, size)))],
            lambda a, i: a.index_select(axis, i.reshape(-1) % n).reshape(
                shape[:axis] + size + shape[axis + 1 :]
            ),
            axis=axis,
        )
    size = [
        r.randint(1, d + 2) if i == axis else r.choice([d, d, (d + 1) // 2])
        for i, d in enumerate(shape)
    ]
    return p.op(
        "GatherElements",
        [x, p.leaf(p.g.integers(-n, n, size))],
        lambda a, i: a.gather(axis, i % n),
        axis=axis,
    )


def scatter(p, x):
    axis, shape, r = p.axis(x), p.shape(x), p.r
    if r.random() < 0.4:
        rows = p.leaf(p.g.permutation(shape[0])[: r.randint(1, shape[0])].reshape(-1, 1))
        update = p.partner([p.shape(rows)[0], *shape[1:]], True)
        return p.op("ScatterND", [x, rows, update], lambda a, i, u: a.index_copy(0, i[:, 0], u))
    n = shape[axis]
    size = [r.choice([d, r.randint(1, d)]) if i == axis else d for i, d in enumerate(shape)]
    kind, name = r.choice([("add", "sum"), ("add", "sum"), ("max", "amax")])
    return p.op(
        "ScatterElements",
        [x, p.leaf(p.g.integers(-n, n, size)), p.partner(size, True)],
        lambda a, i, u: a.scatter_reduce(axis, i % n, u, name),
        axis=axis,
        reduction=kind,
    )


def tamed(p, y):
    size = float(p.values[y].square().mean().sqrt())
    if size > 3 or 1e-6 < size < 0.1:
        return p.arithmetic("Mul", y, p.number(2.0 ** -round(math.log2(size))))
    return y
