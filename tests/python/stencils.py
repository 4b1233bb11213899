"""The ways in which people spell one step of a stencil, from a grid u to a grid v."""

import numpy as np

from text_models import write

FAR = 1 << 40
RANGES = {"up": (0, -2, 1, -1), "down": (2, FAR, 1, -1), "left": (1, -1, 0, -2)}
RANGES |= {"right": (1, -1, 2, FAR), "top": (0, 1, 0, FAR), "bottom": (-1, FAR, 0, FAR)}
RANGES |= {"west": (1, -1, 0, 1), "east": (1, -1, -1, FAR), "lower": (1, FAR, 0, FAR)}
RANGES |= {"upper": (0, -1, 0, FAR), "first": (0, FAR, 0, 1), "last": (0, FAR, -1, FAR)}
RANGES |= {"later": (0, FAR, 1, FAR), "earlier": (0, FAR, 0, -1)}

CONSTANTS = {
    **{f"{name}_from": np.array(bounds[::2]) for name, bounds in RANGES.items()},
    **{f"{name}_to": np.array(bounds[1::2]) for name, bounds in RANGES.items()},
    "border": np.array([1, 1, 1, 1]),
    "quarter": np.float32(0.25),
    "taps": np.array([[[[0, 1, 0], [1, 0, 2], [0, 3, 0]]]], np.float32) / 7,
    "image": np.array([0, 1]),
    "points": np.array([[3, 5], [-2, 9], [100, 100], [3, 5]]),
    "one": np.float32(1),
}


def parts(source, *names):
    return " ".join(f"{name} = Slice({source}, {name}_from, {name}_to)" for name in names)


def mean(source, result):
    taken = parts(source, "up", "down", "left", "right")
    sums = "a = Add(up, down) b = Add(left, right) c = Add(a, b)"
    return f"{taken} {sums} {result} = Mul(c, quarter)"


def padded(mode, result="v"):
    return f'p = Pad<mode = "{mode}">(u, border) {mean("p", result)}'


def on_image(node):
    return f"m = Unsqueeze(u, image) r = {node} v = Squeeze(r, image)"


SPELLINGS = {
    **{f"pad {mode}": padded(mode) for mode in ("constant", "edge", "reflect", "wrap")},
    "pad value": f"p = Pad(u, border, one) {mean('p', 'v')}",
    "slice, then pad": f"{mean('u', 'inner')} v = Pad(inner, border)",
    "slice, with fixed edges": f"""{mean("u", "inner")}
        {parts("u", "top", "bottom", "west", "east")}
        middle = Concat<axis = 1>(west, inner, east) v = Concat<axis = 0>(top, middle, bottom)""",
    "roll": f"""{parts("u", "top", "bottom", "lower", "upper", "first", "last", "later", "earlier")}
        n = Concat<axis = 0>(lower, top) s = Concat<axis = 0>(bottom, upper)
        e = Concat<axis = 1>(later, first) w = Concat<axis = 1>(last, earlier)
        c = Sum(n, s, e, w) v = Mul(c, quarter)""",
    "conv": on_image("Conv<pads = [1, 1, 1, 1]>(m, taps)"),
    "pool": on_image("AveragePool<kernel_shape = [3, 3], pads = [1, 1, 1, 1]>(m)"),
    "points added": f"""{padded("constant", "d")}
        v = ScatterND<reduction = "add">(d, points, source)""",
    "points set": f"{padded('constant', 'd')} v = ScatterND(d, points, source)",
    "points read": f"""{padded("constant", "d")} heard = GatherND(d, points)
        echo = Mul(heard, source) v = ScatterND<reduction = "add">(d, points, echo)""",
}


def write_stencil(spelling, steps, *, unrolled=False):
    """A model from x and source to y, and to the loss, which is the sum of y's squares."""
    step = SPELLINGS[spelling]
    if unrolled:
        header = '<domain: "local", opset_import: ["" : 20]>'
        names = ["x", *(f"x{i}" for i in range(1, steps)), "y"]
        given = ", ".join(["source", *CONSTANTS])
        nodes = " ".join(f"{names[i + 1]} = local.step({names[i]}, {given})" for i in range(steps))
        functions = f"{header} step (u, {given}) => (v) {{ {step} }}"
    else:
        body = f"each (int64 i, bool go, float[] u) => (bool go, float[] v) {{ {step} }}"
        nodes, functions = f'y = Loop(steps, "", x) <body = {body}>', ""
    return write(
        f"""g (float[] x, float[4] source) => (float[] y, float loss) {{
            {nodes} loss = ReduceSumSquare<keepdims = 0>(y) }} {functions}""",
        header='<ir_version: 9, opset_import: ["" : 20, "ai.weft" : 1, "local" : 1]>',
        steps=np.array(steps),
        **CONSTANTS,
    )
