"""Steps that slide a window: convolutions, pools and Resize."""

import math
from functools import partial
from math import prod

import numpy as np
import torch
import torch.nn.functional as F

from graphs.program import MOST_ELEMENTS, MOST_PRODUCTS, need
from graphs.steps import factors, tail_of_product


def window(p, sizes, simple):
    r = p.r
    if simple:
        k = r.choice([1, 3, 3, 3, 5])
        kernel, dilation = [k] * len(sizes), [1] * len(sizes)
        stride = [r.choice([1, 1, 1, 2])] * len(sizes)
        pads = [k // 2] * 2 * len(sizes)
    else:
        kernel = [r.choice([1, 2, 3, 3, 3, 4, 5, 7]) for _ in sizes]
        stride = [r.choice([1, 1, 1, 2, 3]) for _ in sizes]
        dilation = [r.choice([1, 1, 1, 2, 3]) for _ in sizes]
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

    def function(a, w, b=None):
        return apply(F.pad(a, torch_pads(pads)), w, b, stride, 0, dilation, groups)

    inputs = [x, w] + [p.real([filters])] * r.randint(0, 1)
    y = p.op("Conv", inputs, function, strides=stride, dilations=dilation, pads=pads, group=groups)
    return tail_of_product(p, y)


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

    def function(a, w):
        whole = apply(a, w, None, stride, 0, extra, groups, dilation)
        return F.pad(whole, [-n for n in torch_pads(pads)])

    attributes = {"strides": stride, "dilations": dilation, "pads": pads, "group": groups}
    y = p.op("ConvTranspose", [x, w], function, output_padding=extra, **attributes)
    return tail_of_product(p, y)


def pool(p, x):
    shape, r = p.shape(x), p.r
    need(3 <= len(shape) <= 5)
    sizes, is_max = shape[2:], r.random() < 0.6
    kernel, stride, dilation, pads = window(p, sizes, r.random() < 0.4)
    pads = [min(n, kernel[i % len(sizes)] - 1) for i, n in enumerate(pads)]
    dilation = dilation if is_max else [1] * len(sizes)
    counts = positions(sizes, kernel, stride, dilation, pads)
    need(prod(shape[:2]) * prod(counts) * prod(kernel) <= 5e6)
    attributes = {"kernel_shape": kernel, "strides": stride, "pads": pads}

    def maximum(a):
        apply = [F.max_pool1d, F.max_pool2d, F.max_pool3d][len(sizes) - 1]
        padded = F.pad(a, torch_pads(pads), value=-math.inf)
        return apply(padded, kernel, stride, 0, dilation, return_indices=True)[0]

    def mean(a):
        apply = [F.avg_pool1d, F.avg_pool2d, F.avg_pool3d][len(sizes) - 1]
        return apply(F.pad(a, torch_pads(pads)), kernel, stride)

    def mean_without_padding(a):
        return mean(a) / mean(torch.ones_like(a[:1, :1]))

    if is_max:
        return p.op("MaxPool", [x], maximum, dilations=dilation, **attributes)
    include = r.randint(0, 1)
    function = mean if include else mean_without_padding
    return p.op("AveragePool", [x], function, count_include_pad=include, **attributes)


def resize(p, x):
    shape = p.shape(x)
    need(len(shape) == 4 and prod(shape) * 4 <= MOST_ELEMENTS)
    if p.r.random() < 0.5:
        mode, attributes = "nearest", {"mode": "nearest", "nearest_mode": "floor"}
        attributes["coordinate_transformation_mode"] = "asymmetric"
    else:
        mode, attributes = "bilinear", {"mode": "linear"}
    function = partial(F.interpolate, scale_factor=2, mode=mode)
    return p.op("Resize", [x], function, ["", p.literal([1, 1, 2, 2], np.float32)], **attributes)
