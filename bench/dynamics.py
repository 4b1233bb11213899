"""Time-stepping loops as ONNX models that give a value and its gradients."""

from pathlib import Path

import numpy as np
import onnx
import onnx.parser

LORENZ_STEPS = 10_000
LORENZ_DT = 2.0**-11
LORENZ_FORCING = 8.0
SINE_DT = 2.0**-17

HEADER = '<ir_version: 9, opset_import: ["" : 20, "ai.onnx.preview.training" : 1]>'


def roll(result: str, source: str, cut: str) -> str:
    return f"""
        {result}_head = Slice({source}, {cut}, end)
        {result}_tail = Slice({source}, start, {cut})
        {result} = Concat<axis = 0>({result}_head, {result}_tail)"""


def lorenz_slope(k: str, u: str) -> str:
    """k[i] = (u[i+1] - u[i-2]) u[i-1] - u[i] + forcing"""
    rolls = roll(f"{k}a", u, "plus1") + roll(f"{k}b", u, "minus2") + roll(f"{k}c", u, "minus1")
    return f"""{rolls}
        {k}d = Sub({k}a, {k}b)  {k}e = Mul({k}d, {k}c)  {k}f = Sub({k}e, {u})
        {k} = Add({k}f, forcing)"""


def write_lorenz(path: Path) -> None:
    """RK4 on Lorenz-96, in float64: the system is chaotic, and float32 results would not agree."""
    text = f"""
    lorenz (double[64] x) => (double y, double[64] x_grad)
    <int64 steps = {{{LORENZ_STEPS}}}, double forcing = {{{LORENZ_FORCING}}}, double two = {{2}},
     double dt = {{{LORENZ_DT}}}, double half = {{{LORENZ_DT / 2}}},
     double sixth = {{{LORENZ_DT / 6}}}, int64[1] start = {{0}}, int64[1] end = {{64}},
     int64[1] plus1 = {{1}}, int64[1] minus1 = {{-1}}, int64[1] minus2 = {{-2}}> {{
        last = Loop<body = step (int64 i, bool go, double[64] u) => (bool on, double[64] next) {{
            on = Identity(go)
            {lorenz_slope("k1", "u")}   d2 = Mul(k1, half)  u2 = Add(u, d2)
            {lorenz_slope("k2", "u2")}  d3 = Mul(k2, half)  u3 = Add(u, d3)
            {lorenz_slope("k3", "u3")}  d4 = Mul(k3, dt)    u4 = Add(u, d4)
            {lorenz_slope("k4", "u4")}
            middle = Add(k2, k3)  twice = Mul(middle, two)  ends = Add(k1, k4)
            sum = Add(twice, ends)  change = Mul(sum, sixth)  next = Add(u, change)
        }}>(steps, , x)
        y = ReduceSumSquare<keepdims = 0>(last)
        x_grad = ai.onnx.preview.training.Gradient<xs = ["x"], y = "y">(x)
    }}"""
    onnx.save(onnx.parser.parse_model(HEADER + text), path)


def write_sine(steps: int, gradient: bool, path: Path) -> None:
    """u <- u + dt sin(a u). The loop has no trip count, and ends by its condition."""
    gradients = 'x_grad, a_grad = ai.onnx.preview.training.Gradient<xs = ["x", "a"], y = "y">(x, a)'
    text = f"""
    sine (float[] x) => (float y {", float[] x_grad, float a_grad" if gradient else ""})
    <float a = {{1.5}}, float dt = {{{np.format_float_positional(SINE_DT)}}}, bool yes = {{1}},
     int64 final = {{{steps - 1}}}> {{
        last = Loop<body = step (int64 i, bool go, float[] u) => (bool on, float[] next) {{
            on = Less(i, final)
            angle = Mul(a, u)  slope = Sin(angle)  change = Mul(dt, slope)  next = Add(u, change)
        }}>(, yes, x)
        y = ReduceSum<keepdims = 0>(last)
        {gradients if gradient else ""}
    }}"""
    onnx.save(onnx.parser.parse_model(HEADER + text), path)
