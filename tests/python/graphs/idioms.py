"""Steps of several ops, in the forms that the planner looks for, and in forms near those."""

from math import prod

import numpy as np
import torch
import torch.nn.functional as F

from graphs.program import MOST_ELEMENTS, MOST_PRODUCTS, need
from graphs.steps import (
    batch_norm,
    binary,
    matmul,
    reduced,
    slice_,
    tail_of_product,
    tamed,
    transpose,
    unary,
)
from graphs.windows import pool


def shared(p, x):
    """Sometimes lets later steps read a pattern's inner value."""
    if p.r.random() < 0.12:
        p.pool.append(x)
    return x


def spelled_norm(p, x):
    r, last = p.r, p.axis(x) * 0 + len(p.shape(x)) - 1
    axes = [[last] if r.random() < 0.8 else [p.axis(x)] for _ in range(2)]
    mean = shared(p, reduced(p, "ReduceMean", x, axes[0], True))
    centred = shared(p, p.arithmetic("Sub", x, mean))
    square = p.arithmetic("Mul", centred, centred)
    variance = shared(p, reduced(p, "ReduceMean", square, axes[1], True))
    epsilon = p.number(r.choice([0.01, 0.5]))
    root = p.op("Sqrt", [p.arithmetic("Add", variance, epsilon)], torch.sqrt)
    if r.random() < 0.5:
        return p.arithmetic("Div", centred, root)
    inverse = p.op("Reciprocal", [root], torch.reciprocal)
    return p.arithmetic("Mul", *r.sample([centred, inverse], 2))


def pooled_head(p, x):
    """A maximum of cheap arithmetic, which its distant gradient may compute again."""
    y = p.r.choice([spelled_norm, spelled_norm, spelled_gelu, batch_norm, binary])(p, unary(p, x))
    y = pool(p, y) if p.r.random() < 0.3 else reduced(p, "ReduceMax", y, [p.axis(y)], True)
    return matmul(p, matmul(p, y))


def gram(p, x):
    """A symmetric product, which is planned as half of its tiles."""
    shape = p.shape(x)
    need(len(shape) > 1)
    flipped = p.permute(x, [*range(len(shape) - 2), len(shape) - 1, len(shape) - 2])
    a, b = p.r.sample([x, flipped], 2)
    need(prod(shape) * p.shape(a)[-2] <= MOST_PRODUCTS)
    need(prod(p.shape(a)[:-1]) * p.shape(a)[-2] <= MOST_ELEMENTS)
    return p.r.choice([tail_of_product, matmul, slice_, gram])(
        p, tamed(p, p.op("MatMul", [a, b], torch.matmul))
    )


def triangle(p, x):
    need(len(p.shape(x)) > 1)
    upper, k = p.r.randint(0, 1), p.r.choice([0, 0, 1, -1, 9, -40])
    y = p.op("Trilu", [x], lambda a: a.triu(k) if upper else a.tril(k), [p.literal(k)], upper=upper)
    return p.r.choice([matmul, matmul, slice_, transpose, binary])(p, y)


def spelled_gelu(p, x):
    r = p.r
    inner = p.arithmetic("Div", x, p.number(r.choice([2**0.5] * 3 + [1.414, -(2**0.5)])))
    erf = shared(p, p.op("Erf", [inner], torch.erf))
    gate = shared(p, p.arithmetic("Add", erf, p.number(r.choice([1, 1, 1, 2]))))
    a, b, c = r.sample([x, gate, p.number(r.choice([0.5, 0.5, -0.5, 3]))], 3)
    return p.arithmetic("Mul", p.arithmetic("Mul", a, b), c)


def attention(p, x):
    shape, r = p.shape(x), p.r
    need(2 <= len(shape) <= 5)
    *batch, m, d = shape
    n = r.choice([m, m, 7, 33, 140, 300])
    need(prod(batch) * m * n <= MOST_ELEMENTS and prod(shape) * n <= MOST_PRODUCTS / 2)
    key_batch = r.choice([batch, batch, [b if r.random() < 0.5 else 1 for b in batch], []])
    keys, values = (p.partner([*key_batch, n, e], True) for e in (d, r.choice([d, d, 5, 24])))
    rank = len(key_batch) + 2
    scale = p.number(r.choice([1, 1, -1]) * d**-0.5)
    early = r.random() < 0.3
    queries = p.arithmetic("Mul", x, scale) if early else x
    flipped = p.permute(keys, [*range(rank - 2), rank - 1, rank - 2])
    scores = p.op("MatMul", [queries, flipped], torch.matmul)
    scores = shared(p, scores if early else p.arithmetic("Mul", scores, scale))
    for _ in range(r.choice([0, 1, 1, 2])):
        size = [k if r.random() < 0.5 else 1 for k in batch] + [r.choice([m, m, 1]), n]
        rows, columns = np.arange(size[-2])[:, None] * n // m, np.arange(n)
        seen = np.broadcast_to(
            r.choice([columns <= rows, abs(columns - rows) < 20, columns >= rows]), size
        ) | (columns == r.choice([0, n // 2]))
        seen = (seen & (p.g.random(size) < r.choice([0.7, 2]))) | (columns == n // 3)
        low = r.choice([-1e4, -1e9, -1e38, -1e38])
        if r.random() < 0.5:
            mask = np.where(seen, r.choice([0, p.g.standard_normal(size)]), low)
            scores = p.arithmetic("Add", scores, p.leaf(mask.astype(p.dtype)))
        else:
            scores = p.op("Where", [p.leaf(seen), scores, p.number(low)], torch.where)
    axis = -1 if r.random() < 0.9 or p.values[scores].min() < -1e3 else -2
    weights = shared(p, p.op("Softmax", [scores], lambda a: F.softmax(a, axis), axis=axis))
    return p.op("MatMul", [weights, values], torch.matmul)
