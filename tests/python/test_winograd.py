"""A convolution's error is small against the sum of |x w| in its own window."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from command import floats
from text_models import run, write

CHANNELS, SIDE = 32, 30


def convolve(x, w, pad):
    padded = np.pad(x.astype(float), [(0, 0), (0, 0), (pad, pad), (pad, pad)])
    windows = sliding_window_view(padded, (3, 3), (2, 3))
    return np.einsum("nchwij,ocij->nohw", windows, w.astype(float), optimize=True)


def layer(pad, **weights):
    inputs = "float[] x" if weights else "float[] x, float[] w"
    return write(f"m ({inputs}) => (float[] y) {{ y = Conv<pads = {[pad] * 4}>(x, w) }}", **weights)


def hole_in_ones(x, w):
    x[:], w[:] = 1, 1
    x[..., 5:18, 6:19] = 0


def fill_value(x, _):
    x[0, 3, 9, 14] = 9.97e36


def outliers_of_every_size(x, _):
    for i in range(16):
        x[0, i, 2 + 7 * (i // 4), 1 + 7 * (i % 4)] = 10 * 3.0**i


def hole_that_some_filters_see(x, w):
    x[:, :4, 5:18, 6:19] = 0
    w[::5, 4:] = 0


def hole_in_small_channels_with_large_weights(x, w):
    x[:, :4] *= 1e-8
    w[:, :4] *= 1e14
    x[:, :4, 5:18, 6:19] = 0


def shifts_of_stripes(x, w):
    x[..., ::2] = 0
    w[:, :, 1:], w[..., 1:] = 0, 0


def one_large_tap(x, w):
    w[:, :, 0, 0] *= 1e7
    x[..., ::3, ::3] = 0


def sparse(x, _):
    x[x < 2.8] = 0


def steep_slope(x, _):
    x *= np.logspace(-30, 30, SIDE, dtype=np.float32)


def nearly_overflowing(x, w):
    x *= 5e37
    w *= 1e-3


CASES = [
    hole_in_ones,
    fill_value,
    outliers_of_every_size,
    hole_that_some_filters_see,
    hole_in_small_channels_with_large_weights,
    shifts_of_stripes,
    one_large_tap,
    sparse,
    steep_slope,
    nearly_overflowing,
]


def drawn(shape):
    x, w = floats(1, CHANNELS, SIDE, SIDE), floats(70, CHANNELS, 3, 3)
    shape(x, w)
    return x, w


@pytest.mark.parametrize("shape", CASES)
@pytest.mark.parametrize(("pad", "is_constant", "isa"), [(1, True, "avx512"), (3, False, "avx2")])
def test_errors_stay_in_their_windows(shape, pad, is_constant, isa):
    x, w = drawn(shape)
    path = layer(pad, w=w) if is_constant else layer(pad)
    y = run(path, "--isa", isa, x=x, **({} if is_constant else {"w": w}))["y"]
    assert (np.abs(y - convolve(x, w, pad)) <= 3e-5 * convolve(np.abs(x), np.abs(w), pad)).all()


def test_the_method_does_not_depend_on_the_workers():
    x, w = drawn(outliers_of_every_size)
    x = np.tile(x, (1, 1, 4, 4))
    results = [run(layer(1, w=w), "--reproducible", "--workers", n, x=x)["y"] for n in (1, 3)]
    np.testing.assert_array_equal(*results)


def test_the_blas_backend_multiplies_directly():
    """Whole numbers then give whole sums, which Winograd's transforms would round."""
    x, w = np.round(4 * floats(1, CHANNELS, SIDE, SIDE)), np.round(4 * floats(70, CHANNELS, 3, 3))
    y = run(layer(1, w=w), "--backend", "blas", x=x)["y"]
    np.testing.assert_array_equal(y, convolve(x, w, 1))
