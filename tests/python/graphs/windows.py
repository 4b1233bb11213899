"""Steps that slide a window: convolutions, pools and Resize."""

import math
from math import prod

import numpy as np
import torch
import torch.nn.functional as F

from graphs.program import (
    MOST_ELEMENTS,
    MOST_PRODUCTS,
    need,
)
from graphs.steps import factors, tail_of_product


def window(p, sizes, simple):
    r = p.r
    if simple:
        k = r.choice([1, 3, 3, 3, 5])
        kernel, stride, dilation = (
            [k] * len(sizes),
            [r.choice([1, 1, 1, 2])] * len(sizes),
            [1] * len(sizes),
        )
        pads = [k // 2] * 2 * len(sizes)
    else:
        kernel = [r.choice([1, 2, 3, 3, 3, 4, 5, 7]) for _ in sizes]
        stride, dilation = (
            [r.choice([1, 1, 1, 2, 3]) for _ in sizes],
            [r.choice([1, 1, 1, 2, 3]) for _ in sizes],
        )
        pads = [r.choice([0, 0, 1, 1, 2, 3, 6]) for _ in range(2 * len(sizes))]
    return kernel, stride, dilation, pads


def torch_pads(pads):
    half = len(pads) // 2
    return [pads[i + side] for i in reversed(range(half)) for side in (0, half)]


def positions(sizes, kernel, stride, dilation, pads):
    counts = [
        (n + pads[i] + pads[i + len(sizes)] - (kernel[i] - 1) * dilation[i] - 1) // stride[i] + 1
        for i, n in enumerate(sizes)
    ]
    need(min(counts) > 0)
    return counts


def conv(p, x):
    shape, r = p.shape(x), p.r
    need(3 <= len(shape) <= 5)
    c, sizes = shape[1], shape[2:]
    kernel, stride, dilation, pads = window(p, sizes, r.random() < 0.55)
    groups = r.choice([1, 1, 1, c, prod(f for f in factors(c) if r.random() < 0.4)])
    filters = groups * r.choice(
        [1, 1, 1, 2] if groups == c > 1 else [c // groups] * 5 + [1, 3, 5, 16, 17, 24, 40, 64, 130]
    )
    known = [
        w
        for w in p.filters
        if len(s := p.shape(w)) == len(shape) and c % s[1] == 0 and s[0] % (c // s[1]) == 0
    ]
    w = r.choice(known) if known and r.random() < 0.3 else None
    if w:
        filters, groups, kernel = p.shape(w)[0], c // p.shape(w)[1], p.shape(w)[2:]
    count = shape[0] * filters * prod(positions(sizes, kernel, stride, dilation, pads))
    depth = c // groups * prod(kernel)
    need(
        count <= MOST_ELEMENTS
        and count * depth <= MOST_PRODUCTS
        and count // filters * c * prod(kernel) <= 8e6
        and groups <= 300
    )
    w = w or p.real([filters, c // groups, *kernel], depth**-0.5)
    p.filters.append(w)
    apply = [F.conv1d, F.conv2d, F.conv3d][len(sizes) - 1]
    return tail_of_product(
        p,
        p.op(
            "Conv",
            [x, w] + [p.real([filters])] * r.randint(0, 1),
            lambda a, w, b=None: apply(
                F.pad(a, torch_pads(pads)), w, b, stride, 0, dilation, groups
            ),
            strides=stride,
            dilations=dilation,
            pads=pads,
            group=groups,
        ),
    )


def conv_transpose(p, x):
    shape, r = p.shape(x), p.r
    need(3 <= len(shape) <= 4)
    c, sizes = shape[1], shape[2:]
    kernel, stride, dilation, pads = window(p, sizes, r.random() < 0.4)
    groups = r.choice([1, 1, c, prod(f for f in factors(c) if r.random() < 0.4)])
    each = r.choice([1, 2] if groups == c else [1, 3, 8, 16, 17])
    need(prod(shape) * each * prod(kernel) <= MOST_PRODUCTS / 2 and groups <= 300)
    need(prod(shape) // c * groups * each * max(prod(stride), prod(kernel) / 4) <= MOST_ELEMENTS)
    extra = [r.randrange(s) for s in stride]
    need(
        all(
            (n - 1) * stride[i] + (kernel[i] - 1) * dilation[i] + 1 > pads[i] + pads[i + len(sizes)]
            for i, n in enumerate(sizes)
        )
    )
    apply = [F.conv_transpose1d, F.conv_transpose2d][len(sizes) - 1]
    w = p.real([c, each, *kernel], (c // groups * prod(kernel)) ** -0.5)
    p.transposed_filters.append(w)
    return tail_of_product(
        p,
        p.op(
            "ConvTranspose",
            [x, w],
            lambda a, w: F.pad(
                apply(a, w, None, stride, 0, extra, groups, dilation),
                [-n for n in torch_pads(pads)],
            ),
            strides=stride,
            dilations=dilation,
            pads=pads,
            group=groups,
            output_padding=extra,
        ),
    )


def pool(p, x):
    shape, r = p.shape(x), p.r
    need(3 <= len(shape) <= 5)
    sizes, is_max = shape[2:], r.random() < 0.6
    kernel, stride, dilation, pads = window(p, sizes, r.random() < 0.4)
    pads = [min(n, kernel[i % len(sizes)] - 1) for i, n in enumerate(pads)]
    dilation = dilation if is_max else [1] * len(sizes)
    need(
        prod(shape[:2]) * prod(positions(sizes, kernel, stride, dilation, pads)) * prod(kernel)
        <= 5e6
    )
    if is_max:
        apply = [F.max_pool1d, F.max_pool2d, F.max_pool3d][len(sizes) - 1]
        return p.op(
            "MaxPool",
            [x],
            lambda a: apply(
                F.pad(a, torch_pads(pads), value=-math.inf),
                kernel,
                stride,
                0,
                dilation,
                return_indices=True,
            )[0],
            kernel_shape=kernel,
            strides=stride,
            dilations=dilation,
            pads=pads,
        )
    include = r.randint(0, 1)

    def mean(a):
        return [F.avg_pool1d, F.avg_pool2d, F.avg_pool3d][len(sizes) - 1](
            F.pad(a, torch_pads(pads)), kernel, stride
        )

    return p.op(
        "AveragePool",
        [x],
        lambda a: mean(a) if include else mean(a) / mean(torch.ones_like(a[:1, :1])),
        kernel_shape=kernel,
        strides=stride,
        pads=pads,
        count_include_pad=include,
    )


def resize(p, x):
    shape = p.shape(x)
    need(len(shape) == 4 and prod(shape) * 4 <= MOST_ELEMENTS)
    if p.r.random() < 0.5:
        return p.op(
            "Resize",
            [x],
            lambda a: F.interpolate(a, scale_factor=2),
            ["", p.literal([1, 1, 2, 2], np.float32)],
            mode="nearest",
            coordinate_transformation_mode="asymmetric",
            nearest_mode="floor",
        )
    return p.op(
        "Resize",
        [x],
        lambda a: F.interpolate(a, scale_factor=2, mode="bilinear"),
        ["", p.literal([1, 1, 2, 2], np.float32)],
        mode="linear",
    )
