"""Default rewrites and fused kernels keep results, at the ends of the range too."""

import numpy as np
import pytest

from command import floats, weft
from text_models import assert_close, differentiate, run, write

ROUNDER = np.float32(1.5 * 2**23)


@pytest.fixture(params=["cpu", "opencl"])
def device(request):
    if request.param == "opencl" and "opencl device" not in weft("devices").stdout:
        pytest.skip("there is no OpenCL device")
    return "--devices", request.param


def after_product(op, nodes, depth=96, size=1, **vectors):
    """A model of x whose nodes follow p, a product with 48 channels; x; and p by itself."""
    x, w, shape = {
        "MatMul": ((256, depth), (depth, 48), (48,)),
        "Conv": ((1, depth, 12, 12), (48, depth, 3, 3), (48, 1, 1)),
        "Conv <group = 48>": ((1, 48, 20, 20), (48, 1, 3, 3), (48, 1, 1)),
        "Conv <strides = [1, 1, 1]>": ((1, 32, 6, 6, 6), (48, 32, 3, 3, 3), (48, 1, 1, 1)),
    }[op]
    x, w = floats(*x) / np.float32(size), floats(*w) * np.float32(size)
    product = run(write(f"m (float[] x) => (float[] p) {{ p = {op} (x, w) }}", w=w), x=x)["p"]
    vectors = {k: np.broadcast_to(np.float32(v), 48).reshape(shape) for k, v in vectors.items()}
    text = f"m (float[] x) => (float[] y) {{ p = {op} (x, w)  {nodes} }}"
    return write(text, w=w, **vectors), x, product


@pytest.mark.parametrize("op", ["MatMul", "Conv"])
@pytest.mark.parametrize(
    ("size", "scale"), [(1, np.inf), (1, 3e38), (1e30, 1e10), (1e-30, 1e-20), (1, -2), (1, 0.1)]
)
def test_a_scale_after_a_product(op, size, scale):
    path, x, product = after_product(op, "y = Mul (p, s)", size=size, s=scale)
    with np.errstate(over="ignore"):
        np.testing.assert_array_equal(run(path, x=x)["y"], product * np.float32(scale))


@pytest.mark.parametrize(
    ("op", "depth"),
    [
        *((op, depth) for op in ("MatMul", "Conv") for depth in (32, 2100)),
        ("Conv <group = 48>", 1),
        ("Conv <strides = [1, 1, 1]>", 32),
    ],
)
@pytest.mark.parametrize("channels", [slice(None), slice(5, 6)])
def test_rounding_by_a_large_number(op, depth, channels):
    up, down = floats(48), floats(48, seed=1)
    up[channels], down[channels] = ROUNDER, -ROUNDER
    path, x, product = after_product(op, "t = Add (p, a)  y = Add (t, b)", depth, a=up, b=down)
    y, expected = run(path, x=x)["y"][:, channels], np.round(product[:, channels])
    np.testing.assert_array_equal(y, np.round(y))
    assert (y == expected).mean() > 0.999


def test_a_guard_against_zero_is_kept():
    text = "m (float[] x) => (float[] y) { p = MatMul (x, w)  t = Add (p, a)  y = Add (t, b) }"
    vectors = {"a": np.full(48, -16, np.float32), "b": np.full(48, 1e-8, np.float32)}
    path = write(text, w=np.ones((16, 48), np.float32), **vectors)
    assert (run(path, x=np.ones((256, 16), np.float32))["y"] == np.float32(1e-8)).all()


NORM = """m (float[] x) => (float[] y) {
    p = Conv (x, w, b)  y = BatchNormalization (p, scale, shift, mean, variance) }"""


def test_an_ordinary_batch_norm_is_folded():
    names = "b", "scale", "shift", "mean", "variance"
    constants = {name: np.abs(floats(48, seed=i)) for i, name in enumerate(names)}
    constants["scale"][3] = 0
    path, x = write(NORM, w=floats(48, 16, 1, 1), **constants), floats(1, 16, 12, 12)
    y, unfolded = run(path, x=x)["y"], run(path, "--rewrites", "off", x=x)["y"]
    assert_close(y, unfolded, 1e-5)
    np.testing.assert_array_equal(y, run(path, "--fast-math", x=x)["y"])
    assert not np.array_equal(y, unfolded)


def test_a_batch_norm_that_would_overflow_the_weights_is_not_folded():
    constants = dict.fromkeys(["b", "shift", "mean"], np.zeros(48, np.float32))
    constants |= {"scale": np.full(48, 1e10, np.float32), "variance": np.ones(48, np.float32)}
    path = write(NORM, w=floats(48, 16, 1, 1) * np.float32(1e30), **constants)
    x = floats(1, 16, 12, 12) / np.float32(1e30)
    assert_close(run(path, x=x)["y"], run(path, "--rewrites", "off", x=x)["y"], 1e-5)


ATTENTION = """m (float[] q, float[] k, float[] v) => (float[] y) {
    small = Mul (q, s)  scores = MatMul (small, k)  weights = Softmax (scores)
    y = MatMul (weights, v) }"""


@pytest.mark.parametrize("keys", [64, 700])
def test_attention_over_vast_values(device, keys):
    q, k = floats(2, 64, 16), floats(2, 16, keys) / 8
    v = np.full((2, keys, 16), 2e37, np.float32)
    v[1, :, ::2] *= -17
    y = run(write(ATTENTION, s=np.float32(0.25)), *device, q=q, k=k, v=v)["y"]
    np.testing.assert_allclose(y, v[:, :64], rtol=1e-5)


def test_attention_whose_scale_keeps_the_scores_finite():
    q, k, v = floats(2, 64, 16), floats(2, 16, 64), floats(2, 64, 16)
    expected = run(write(ATTENTION, s=np.float32(1)), q=q, k=k, v=v)["y"]
    path = write(ATTENTION, s=np.float32(2.0**-126))
    assert_close(run(path, q=q * 2**63, k=k * 2**63, v=v)["y"], expected, 1e-5)


@pytest.mark.parametrize("length", [2, 100])
@pytest.mark.parametrize("flags", [(), ("--backend", "reference")])
def test_the_tails_of_log_softmax(length, flags):
    x = np.zeros((3, length))
    x[:, 0] = 40, 700, 20
    y = run(write("m (double[] x) => (double[] y) { y = LogSoftmax (x) }"), *flags, x=x)["y"]
    np.testing.assert_allclose(y[:, 0], -np.log1p((length - 1) * np.exp(-x[:, 0])), rtol=1e-12)


def test_the_tails_of_log_softmax_in_float32(device):
    x = np.float32([[40, 0, 0], [3, 3, -50]])
    y = run(write("m (float[] x) => (float[] y) { y = LogSoftmax (x) }"), *device, x=x)["y"]
    np.testing.assert_allclose(y[:, 0], [-2 * np.exp(-40), -np.log(2)], rtol=1e-5)


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
@pytest.mark.parametrize(
    ("axis", "places"),
    [(0, [[2, 3], [-3, 0]]), (1, [*range(140, 150), 0]), (2, [*range(-70, 0), *range(100)])],
)
def test_a_gather_of_a_few_runs_is_slices(axis, places, dtype):
    x, places = floats(4, 150, 130), np.array(places, dtype)
    text = f"""g (float[4, 150, 130] x) => (float[] y, float loss) {{
        y = Gather<axis = {axis}>(x, places) loss = ReduceSumSquare<keepdims = 0>(y) }}"""
    path = write(text, places=places)
    # A listing does not look into longer constants, as a run does.
    if places.size <= 16:
        assert "gather" not in weft("show", path, "--primitives").stdout.split("After")[1]
    assert np.array_equal(run(path, x=x)["y"], x.take(places, axis))
    reads = np.bincount(places.ravel() % x.shape[axis], minlength=x.shape[axis])
    expected = 2 * x * np.expand_dims(reads, [other for other in range(3) if other != axis])
    assert_close(run(differentiate(path, "loss", "x"), x=x)["x_grad"], expected, 1e-6)
