"""Gradients that depend on exact values: of maxima, at equal singular values, of a singular Det."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from command import feed, floats, refused, weft
from test_devices import kind  # noqa: F401
from test_export import in_onnxruntime
from test_linalg import general, model, orthogonal
from text_models import assert_close, differentiate, run, write

# Values that are computed twice

NORM = """
    t = Tanh(x) mean = ReduceMean(t, last) centred = Sub(t, mean) squares = Mul(centred, centred)
    variance = ReduceMean(squares, last) padded = Add(variance, epsilon) root = Sqrt(padded)
    z = Div(centred, root)"""
MAXIMA = {
    "ReduceMax": ("top = ReduceMax(z, second)", lambda z: z.amax(1, keepdim=True)),
    "MaxPool": (
        "top = MaxPool<kernel_shape = [4], strides = [4]>(z)",
        lambda z: F.max_pool1d(z, 4),
    ),
}
CONSTANTS = {"last": np.array([-1]), "second": np.array([1]), "epsilon": np.float32(1e-5)}


def normalised(x):
    return F.layer_norm(x.tanh(), x.shape[-1:], eps=1e-5)


def torch_gradient(function, x):
    x = torch.tensor(x, dtype=torch.float64, requires_grad=True)
    return torch.autograd.grad(function(x).sum(), x)[0].numpy()


def doubles(*arrays):
    return [torch.tensor(array, dtype=torch.float64) for array in arrays]


@pytest.mark.parametrize("maximum", MAXIMA)
def test_a_maximum_far_from_its_gradient(maximum):
    statement, function = MAXIMA[maximum]
    x, w = floats(16, 64, 64), floats(64 if maximum == "ReduceMax" else 16, 8)
    text = f"g (float[] x) => (float[] y) {{ {NORM} {statement} y = MatMul(top, w) }}"
    got = run(differentiate(write(text, w=w, **CONSTANTS), "y", "x"), x=x)
    expected = torch_gradient(lambda x: function(normalised(x)) @ doubles(w)[0], x)
    assert_close(got["x_grad"], expected, 1e-4)


@pytest.mark.parametrize("maximum", MAXIMA)
def test_a_maximum_on_the_tape(maximum):
    statement, function = MAXIMA[maximum]
    text = f"""g (float[] x, bool c) => (float[] y) {{
        y = If(c) <then_branch = a () => (float[] top) {{ {NORM} {statement} }},
                   else_branch = b () => (float[] other) {{ other = Neg(x) }}> }}"""
    x = floats(2, 4, 32)
    got = run(differentiate(write(text, **CONSTANTS), "y", "x"), x=x, c=np.array(True))
    assert_close(got["x_grad"], torch_gradient(lambda x: function(normalised(x)), x), 1e-4)


def test_a_maximum_on_mixed_devices(kind, monkeypatch):  # noqa: F811
    monkeypatch.setenv("STARPU_SCHED", "eager")
    x, w, v = floats(64, 16, 256) / 3, floats(256, 256) / 16, floats(256, 256, seed=1) / 16
    text = """g (float[] x) => (float[] y) {
        p = MatMul(x, w) z = Sin(p) top = ReduceMax(z, first) y = MatMul(top, v) }"""
    path = differentiate(write(text, w=w, v=v, first=np.array([0])), "y", "x")
    expected = run(path, "--devices", "cpu", x=x)["x_grad"]
    for _ in range(3):
        got = run(path, "--devices", f"cpu,{kind}", "--workers", 1, "--tile", 128, x=x)
        assert_close(got["x_grad"], expected, 1e-4)


def test_a_distant_comparison_with_the_maximum():
    text = f"""g (float[] x) => (bool[] wins) {{ {NORM}
        top = ReduceMax(z, second) p = MatMul(t, w) q = MatMul(p, w) nothing = Sub(q, q)
        late = Add(top, nothing) again = Add(t, nothing) unused = Sub(again, t)
        bar = Add(late, unused) wins = Equal(z, bar) }}"""
    got = run(write(text, w=floats(64, 64), **CONSTANTS), x=floats(16, 64, 64))
    assert got["wins"].any(axis=1).all()


def test_the_tiles_of_a_thin_product_equal_its_whole():
    text = """g (float[] a, float[] b, float[] c) => (bool[] same) {
        p = MatMul(a, b) z = Add(p, c) lower = Trilu<upper = 0>(z) same = Equal(lower, z) }"""
    got = run(write(text), a=floats(513, 48), b=floats(48, 513), c=floats(513))
    assert got["same"][np.tril_indices(513)].all()


# Exports


@pytest.mark.parametrize("place", ["graph", "loop"])
def test_an_export_differentiates_through_float16(place):
    product = "h = Cast<to = 10>(x) f = Cast<to = 1>(h) y = Mul(f, x)"
    if place == "loop":
        product = """h = Cast<to = 10>(x) one = Constant<value_int = 1>()
            y = Loop(one, "", x) <body = b (int64 i, bool go, float[3] old) => (bool go, float[3] n)
                { f = Cast<to = 1>(h) n = Mul(f, old) }>"""
    path = differentiate(write(f"g (float[3] x) => (float[3] y) {{ {product} }}"), "y", "x")
    weft("export", path, "-o", "plain.onnx")
    x = np.array([1, 2, 3], np.float32)
    assert run("plain.onnx", x=x)["x_grad"].tolist() == [2, 4, 6]
    assert in_onnxruntime("plain.onnx", x=x)["x_grad"].tolist() == [2, 4, 6]


# Equal singular values and eigenvalues

POLAR = "[factors] u, s, vt = @SVD(a) r = MatMul(u, vt)"
REBUILT = "[factors] u, s, vt = @SVD(a) left = Mul(u, s) r = MatMul(left, vt)"
EIGEN = "[factors] s, v = @Eigh(a) left = Mul(v, s) vt = Transpose(v) r = MatMul(left, vt)"
FIRST_VECTOR = "[factors] s, v = @Eigh(a) r = Gather<axis = 1>(v, zero)"
TRUNCATED = """u, s, vt = @SVD(a) u1 = Slice(u, start, end, end) s1 = Slice(s, start, end)
    v1 = Slice(vt, start, end) left = Mul(u1, s1) r = MatMul(left, v1)"""


def weighted_gradient(statements, dtype=np.float64):
    constants = {"zero": np.array(0), "start": np.array([0]), "end": np.array([1])}
    path = model(f"{statements} y = Mul(r, c)", "ac", "y", dtype, **constants)
    return differentiate(path, "y", "a")


def test_the_polar_factor_of_the_identity():
    got = run(weighted_gradient(POLAR), a=np.eye(2), c=np.array([[0.0, 1], [0, 0]]))
    assert got["a_grad"].tolist() == [[0, 0.5], [-0.5, 0]]


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-4), (np.float64, 1e-12)])
@pytest.mark.parametrize(("m", "n"), [(3, 3), (40, 40), (50, 20), (400, 400)])
def test_the_polar_factor_of_an_orthogonal_matrix(m, n, dtype, tolerance):
    q, c = orthogonal(m, n, 1), floats(m, n, dtype=np.float64)
    got = run(weighted_gradient(POLAR, dtype), a=q.astype(dtype), c=c.astype(dtype))
    assert_close(got["a_grad"], c - q @ (q.T @ c + c.T @ q) / 2, tolerance)


def test_ties_among_the_values_that_are_cut_off():
    a, c = np.diag([3.0, 1, 1, 0, 0]), floats(5, 5, dtype=np.float64)

    def value(a):
        u, s, vt = np.linalg.svd(a)
        return (np.outer(u[:, 0] * s[0], vt[0]) * c).sum()

    steps = np.eye(25).reshape(25, 5, 5) * 1e-6
    expected = np.reshape([(value(a + h) - value(a - h)) / 2e-6 for h in steps], (5, 5))
    assert_close(run(weighted_gradient(TRUNCATED), a=a, c=c)["a_grad"], expected, 1e-7)


TURNED = orthogonal(4, 4, 2) * [1, 2, 2, 3] @ orthogonal(4, 4, 2).T


@pytest.mark.parametrize(
    ("statements", "a", "c"),
    [
        (REBUILT, 2 * np.eye(2), [[1, 2], [3, 4]]),
        (REBUILT, 2 * np.eye(2), [[0, 2], [3, 0]]),
        (REBUILT, np.diag([1, 0, 0]), np.diag([0, 1], 1)),
        (REBUILT, [[1, 0], [0, 0], [0, 0]], np.ones((3, 2))),
        (REBUILT, TURNED, floats(4, 4)),
        (EIGEN, TURNED, floats(4, 4)),
        (FIRST_VECTOR, (TURNED - 2 * np.eye(4)) @ (TURNED - 2 * np.eye(4)), floats(4)),
    ],
)
def test_a_gradient_that_a_tie_hides_is_refused(statements, a, c):
    inputs = feed(a=np.array(a, np.float64), c=np.array(c, np.float64))
    path = weighted_gradient(statements)
    refused("run", path, *inputs, "-o", "out", naming=["'factors'", "equal up to rounding"])


@pytest.mark.parametrize("statements", [REBUILT, EIGEN])
def test_values_that_are_close_but_not_equal(statements):
    q, c = orthogonal(6, 6, 3), floats(6, 6, dtype=np.float64)
    a = q * [1, 1 + 1e-9, 2, 2 + 1e-6, 3, 4] @ q.T
    assert_close(run(weighted_gradient(statements), a=a, c=c + c.T)["a_grad"], c + c.T, 1e-5)


# Singular determinants


def cofactors(a):
    n = len(a)
    minors = [np.delete(np.delete(a, i, 0), j, 1) for i in range(n) for j in range(n)]
    signs = (-1) ** np.add.outer(range(n), range(n))
    return signs * np.linalg.det(np.array(minors)).reshape(n, n)


def with_zero_column(n):
    a = general(n, n) * 3**0.5
    a[:, n // 2] = 0
    return a


SINGULAR = {
    "two rows": [[1, 3], [2, 6]],
    "one zero": [[0]],
    "zeros": np.zeros((3, 3)),
    "first column": [[0, 1, 2], [0, 3, 5], [0, 7, 4]],
    "every pivot": np.eye(30, k=1),
    "small": np.array([[1, 2, 3], [2, 4, 6], [1, 0, 5]]) * 2.0**-40,
    "rank 1 of 3": np.outer([1, 2, 4], [3, 5, 7]),
    "rank 2 of 4": [[1, 2, 3, 4], [2, 4, 6, 8], [0.1, 0.7, 0.3, 0.9], [0.2, 1.4, 0.6, 1.8]],
    "eleven": with_zero_column(11),
    "regular": general(4, 4),
}


@pytest.mark.parametrize("flags", [[], ["--tile", 2]])
@pytest.mark.parametrize("name", SINGULAR)
def test_the_gradient_of_a_determinant_is_its_cofactors(name, flags):
    a = np.array(SINGULAR[name], np.float64)
    path = differentiate(model("y = Det(a)", "a", "y"), "y", "a")
    got = run(path, *flags, a=np.stack([a, a.T, np.eye(len(a))]))["a_grad"]
    scale = np.abs(a).max() ** (len(a) - 1)
    for found, expected in zip(got, [cofactors(a), cofactors(a).T], strict=False):
        np.testing.assert_allclose(found, expected, rtol=1e-12, atol=1e-13 * scale)
    assert (got[2] == np.eye(len(a))).all()


def test_the_second_derivative_of_a_singular_determinant():
    first = differentiate(model("y = Det(a)", "a", "y"), "y", "a")
    second = differentiate(first, "a_grad", "a", "--cotangent", "c")
    a, c = np.array([[1.0, 2, 3], [2, 4, 6], [1, 0, 5]]), floats(3, 3, dtype=np.float64)
    # Cofactors of a 3 x 3 matrix are quadratic, so a central difference is exact.
    expected = (cofactors(a + c) - cofactors(a - c)) / 2
    assert_close(run(second, a=a, c=c)["a_grad_grad"], expected, 1e-12)
    inputs = feed(a=np.outer([1.0, 2, 4], [1, 2, 4]), c=c)
    refused("run", second, *inputs, "-o", "second", naming=["(Det)", "singular"])


def test_exported_cofactors():
    path = differentiate(model("y = Det(a)", "a", "y", np.float32), "y", "a")
    weft("export", path, "--shape", "a=2x2", "-o", "plain.onnx")
    got = in_onnxruntime("plain.onnx", a=np.array([[1, 3], [2, 6]], np.float32))
    assert_close(got["a_grad"], [[6, -2], [-3, 1]], 1e-6)


# Cotangents


def test_a_cotangent_has_the_true_shape_whatever_is_declared():
    path = write("g (float[3] x) => (float[2] y) { y = Mul(x, x) }")
    path = differentiate(path, "y", "x", "--cotangent", "c")
    x = np.array([1, 2, 3], np.float32)
    assert run(path, x=x, c=x)["x_grad"].tolist() == [2, 8, 18]
    for wrong in (x[:2], x[:, None]):
        refused("run", path, *feed(x=x, c=wrong), "-o", "wrong", naming=["cotangent", "[3]"])
