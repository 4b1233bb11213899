"""Sums over all pairs of points: their values and gradients, and memory in proportion to points."""

import json

import numpy as np
import pytest
import torch

from command import feed, floats, weft
from ranks import needs_mpi, outputs_on
from text_models import HEADER, TYPE_NAMES, assert_close, counters, differentiate, run, write

F64 = np.float64
INDICES = {name: np.array([i]) for i, name in enumerate(["zero", "one", "two", "three"])}
INDICES |= {"last": np.array([-1]), "second": np.array([-2]), "third": np.array([-3])}
APART = "xs = Unsqueeze(x, second) zs = Unsqueeze(z, third) d = Sub(xs, zs)"
SQUARED = f"{APART} dd = Mul(d, d) s = ReduceSum<keepdims = 0>(dd, last)"
GAUSSIAN = "minus = Neg(s) k = Exp(minus)"
TOTAL = "y = ReduceSum<keepdims = 0>(e)"
MISFIT = "y = ReduceSumSquare<keepdims = 0>(e)"
BY_PRODUCT = f"""zt = Transpose(z) p = MatMul(x, zt) xx = ReduceSumSquare(x, one)
    zz = ReduceSumSquare(zt, zero) both = Add(xx, zz) less = Sub(both, p) s = Sub(less, p)
    {GAUSSIAN} e = MatMul(k, w) {MISFIT}"""


def apart(x, z):
    return x.unsqueeze(-2) - z.unsqueeze(-3)


def squared(x, z):
    return apart(x, z).square().sum(-1)


def kernel_misfit(x, z, w):
    return ((-squared(x, z)).exp() @ w).square().sum()


def gravity(x, z, w):
    each = w[:, None] * w / (squared(x + z, x + z) + 0.5).sqrt()
    return (each * (1 - torch.eye(len(x)))).sum()


def periodic(x, z, w):
    d = apart(x, z)
    s = (d - d.round()).square().sum(-1)
    return torch.where(s < 0.5, w * (s + 0.5) ** -3, 0).sum()


def density(x, z, w):
    k = (-squared(x, z)).exp()
    return (w * (k / k.sum(1, keepdim=True)).sum(0)).square().sum()


def chamfer(x, z, w):
    s = squared(x, z)
    return s.amin(1).sum() + (w * s.amin(0)).sum()


# The statements, the same in PyTorch, and the shapes of x, z and w for n and m points.
CASES = {
    "gravity": (
        f"""at = Add(x, z) xs = Unsqueeze(at, one) d = Sub(xs, at) dd = Mul(d, d)
        s = ReduceSum<keepdims = 0>(dd, last) soft = Add(s, half) r = Sqrt(soft)
        ws = Unsqueeze(w, one) ww = Mul(ws, w) each = Div(ww, r) eye = EyeLike(s)
        others = Sub(unit, eye) e = Mul(each, others) {TOTAL}""",
        gravity,
        lambda n, _: [(n, 3), (n, 3), (n,)],
    ),
    "a periodic box with a cutoff": (
        f"""{APART} image = Round(d) near = Sub(d, image)
        s = ReduceSumSquare<keepdims = 0>(near, last)
        soft = Add(s, half) p = Pow(soft, power) each = Mul(w, p) within = Less(s, half)
        e = Where(within, each, none) {TOTAL}""",
        periodic,
        lambda n, m: [(n, 2), (m, 2), (m,)],
    ),
    "a kernel's sums": (
        f"{SQUARED} {GAUSSIAN} e = MatMul(k, w) {MISFIT}",
        kernel_misfit,
        lambda n, m: [(n, 3), (m, 3), (m,)],
    ),
    "many coordinates": (
        f"{SQUARED} {GAUSSIAN} e = MatMul(k, w) {MISFIT}",
        kernel_misfit,
        lambda n, m: [(n, 7), (m, 7), (m, 2)],
    ),
    "a batch": (
        f"{SQUARED} {GAUSSIAN} e = MatMul(k, w) {MISFIT}",
        kernel_misfit,
        lambda n, m: [(2, n, 3), (2, m, 3), (2, m, 1)],
    ),
    "distances by a product": (BY_PRODUCT, kernel_misfit, lambda n, m: [(n, 3), (m, 3), (m,)]),
    "einsums": (
        f"""{APART} s = Einsum<equation = "ijk,ijk->ij">(d, d) {GAUSSIAN}
        e = Einsum<equation = "ij,ijk,j->ik">(k, d, w) {MISFIT}""",
        lambda x, z, w: (
            torch.einsum("ij,ijk,j->ik", (-squared(x, z)).exp(), apart(x, z), w).square().sum()
        ),
        lambda n, m: [(n, 3), (m, 3), (m,)],
    ),
    "a skewed box": (
        f"{APART} skewed = MatMul(d, w) e = Cos(skewed) {TOTAL}",
        lambda x, z, w: (apart(x, z) @ w).cos().sum(),
        lambda n, m: [(n, 3), (m, 3), (3, 3)],
    ),
    "coordinates one by one": (
        f"""{APART} a = Slice(d, zero, one, last) b = Slice(d, one, three, last) c = Sin(a)
        turned = Concat<axis = -1>(b, c) p = Mul(turned, d) e = Mul(p, w) {MISFIT}""",
        lambda x, z, w: (
            (torch.cat([apart(x, z)[..., 1:], apart(x, z)[..., :1].sin()], -1) * apart(x, z) * w)
            .square()
            .sum()
        ),
        lambda n, m: [(n, 3), (m, 3), (m, 1)],
    ),
    "a sum that the pairs read again": (
        f"""{SQUARED} {GAUSSIAN} all = ReduceSum(k, one) share = Div(k, all)
        got = ReduceSum<keepdims = 0>(share, zero) e = Mul(w, got) {MISFIT}""",
        density,
        lambda n, m: [(n, 3), (m, 3), (m,)],
    ),
    "nearest points": (
        f"""{SQUARED} a = ReduceMin<keepdims = 0>(s, one) b = ReduceMin<keepdims = 0>(s, zero)
        c = Mul(w, b) e = Concat<axis = 0>(a, c) {TOTAL}""",
        chamfer,
        lambda n, m: [(n, 3), (m, 3), (m,)],
    ),
}


def model(statements, dtype=F64, inputs="xzw"):
    numbers = {"none": 0, "half": 0.5, "unit": 1, "power": -3, "step": 1e-3}
    ports = ", ".join(f"{TYPE_NAMES[dtype]}[] {name}" for name in inputs)
    return write(
        f"g ({ports}) => ({TYPE_NAMES[dtype]}[] y) {{ {statements} }}",
        header=HEADER.replace("]", ', "ai.onnx.preview.training" : 1]'),
        **{name: np.array(value, dtype) for name, value in numbers.items()},
        **INDICES,
        steps=np.array(3),
    )


def draw(shapes, dtype=F64):
    return {
        name: floats(*shape, seed=i, dtype=dtype) / 2
        for i, (name, shape) in enumerate(zip("xzw", shapes, strict=True))
    }


def with_gradients(function, arrays):
    leaves = {k: torch.tensor(v.astype(F64), requires_grad=True) for k, v in arrays.items()}
    y = function(*leaves.values())
    y.backward()
    return {"y": y.detach(), **{f"{name}_grad": leaf.grad for name, leaf in leaves.items()}}


def expect(got, expected, tolerance=1e-11):
    for name, value in expected.items():
        assert_close(got[name], value, tolerance)


def planned_peak(path, shapes, *flags):
    words = [f"--shape={k}={'x'.join(map(str, v))}" for k, v in zip("xzw", shapes, strict=True)]
    return json.loads(weft("plan", path, *words, "--json", *flags).stdout)["peak_bytes"]


# 256 rows are summed in runs. A prime number cannot be, and so its pairs are computed again.
@pytest.mark.parametrize(("n", "m", "dtype"), [(256, 300, F64), (251, 211, np.float32)])
@pytest.mark.parametrize("name", CASES)
def test_values_and_gradients(name, n, m, dtype):
    statements, function, shapes = CASES[name]
    arrays = draw(shapes(n, m), dtype)
    got = run(differentiate(model(statements, dtype), "y", "x,z,w"), "--workers", 2, **arrays)
    expect(got, with_gradients(function, arrays), 1e-11 if dtype == F64 else 1e-4)


@pytest.mark.parametrize("name", CASES)
def test_a_gradient_keeps_nothing_for_each_pair(name):
    statements, _, shapes = CASES[name]
    path, n, m = differentiate(model(statements), "y", "x,z,w"), 10_000, 9_001
    assert planned_peak(path, shapes(n, m), "--workers", 2) < n * m / 4


def test_distances_by_a_wider_product():
    shapes = [(4200, 8), (4100, 8), (4100, 5)]
    arrays, path = draw(shapes), differentiate(model(BY_PRODUCT), "y", "x,z,w")

    def misfit(x, z, w):
        return ((-torch.cdist(x, z).square()).exp() @ w).square().sum()

    expect(run(path, **arrays), with_gradients(misfit, arrays))
    assert planned_peak(path, shapes, "--workers", 2) < 2 * 4200 * 4100


@pytest.mark.parametrize(
    ("inputs", "hidden", "outputs"), [(16, 4096, 4), (3, 128, 3), (32, 2048, 9)]
)
def test_a_narrow_network_keeps_its_products(inputs, hidden, outputs):
    """As maps and sums they would take up to nine times as long."""
    text = "m (float[] x) => (float[] y) { p = MatMul(x, w) h = Relu(p) y = MatMul(h, v) }"
    w, v = np.ones((inputs, hidden), np.float32), np.ones((hidden, outputs), np.float32)
    words = [f"--shape=x=16384x{inputs}", "--json", "--gpus", 1]
    plan = json.loads(weft("plan", write(text, w=w, v=v), *words).stdout)
    assert plan["steps"] == 2 * plan["tasks"]


@pytest.mark.parametrize("flags", [["--tile", 50], ["--random-grids", 1], ["--reproducible"]])
def test_any_tiles(flags):
    statements, function, shapes = CASES["nearest points"]
    arrays = draw(shapes(256, 301))
    got = run(differentiate(model(statements), "y", "x,z,w"), *flags, **arrays)
    expect(got, with_gradients(function, arrays))


@needs_mpi
def test_ranks_share_the_rows():
    statements, function, shapes = CASES["gravity"]
    arrays, path = draw(shapes(701, 701)), differentiate(model(statements), "y", "x,z,w")
    expect(outputs_on(3, path, *feed(**arrays), "--workers", 1), with_gradients(function, arrays))


def test_a_mask_that_is_an_input_is_all_that_has_an_element_for_each_pair():
    n = 1009
    statements = f"""{SQUARED} {GAUSSIAN} on = Greater(w, none) e = Where(on, k, none) {TOTAL}"""
    arrays, path = draw([(n, 3), (n, 3), (n, n)]), differentiate(model(statements), "y", "x,z")
    mask = torch.tensor(arrays["w"] > 0)
    points = {name: arrays[name] for name in "xz"}
    expected = with_gradients(lambda x, z: ((-squared(x, z)).exp() * mask).sum(), points)
    expect(run(path, **arrays), expected)
    assert planned_peak(path, [(9001, 3), (9001, 3), (9001, 9001)]) < 8.25 * 9001**2


def test_pairs_that_are_an_output_are_still_right():
    arrays = draw([(256, 3), (300, 3), (300,)])
    path = model(f"{SQUARED} {GAUSSIAN} all = ReduceSum(k, zero) y = Div(k, all)")
    k = (-squared(*(torch.tensor(arrays[name]) for name in "xz"))).exp()
    assert_close(run(path, **arrays)["y"], k / k.sum(0), 1e-12)


def time_steps(energy):
    """Steps down the gradient of an energy of x, and the misfit of where they end."""
    return f"""e = Loop<body = b (int64 i, bool go, double[] u) => (bool on, double[] v) {{
        on = Identity(go) {energy.replace("(x,", "(u,")}
        slope = ai.onnx.preview.training.Gradient<xs = ["u"], zs = ["z", "w"], y = "energy">(
            u, z, w)
        move = Mul(slope, step) v = Sub(u, move)
    }}>(steps, , x) {MISFIT}"""


@pytest.mark.parametrize("is_nearest", [False, True])
def test_a_tape_of_time_steps(is_nearest):
    each = "f = ReduceMin(s, zero)" if is_nearest else f"{GAUSSIAN} f = Sqrt(k)"
    energy = f"{SQUARED} {each} g = Mul(f, w) energy = ReduceSum<keepdims = 0>(g)"
    path = differentiate(model(time_steps(energy)), "y", "x,z,w")

    def misfit(x, z, w):
        for _ in range(3):
            s = squared(x, z)
            total = (w * (s.amin(0) if is_nearest else (-s).exp().sqrt())).sum()
            x = x - 1e-3 * torch.autograd.grad(total, x, create_graph=True)[0]
        return x.square().sum()

    arrays = draw([(256, 3), (301, 3), (301,)])
    expect(run(path, **arrays), with_gradients(misfit, arrays))
    if not is_nearest:
        arrays = draw([(3001, 3), (3001, 3), (3001,)])
        used = counters(path, "--workers", 2, **arrays)
        assert used["peak_tensor_bytes"] + used["peak_tape_bytes"] < 3001**2
