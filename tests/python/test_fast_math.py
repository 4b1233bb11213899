"""--fast-math, and the listing that shows what it did."""

import numpy as np
import pytest

from command import floats, weft
from text_models import assert_close, differentiate, run, write

NUMBERS = {"zero": 0, "half": 0.5, "one": 1, "three": 3, "minus": -1}

# The nodes; what is computed after rewriting; and an input with its result, off and then on.
RULES = [
    ("y = Add(x, zero)", "", None),
    ("y = Add(zero, x)", "", None),
    ("y = Sub(x, x)", "", (np.inf, np.nan, 0)),
    ("y = Mul(x, zero)", "", (np.inf, np.nan, 0)),
    ("y = Mul(zero, x)", "", (np.nan, np.nan, 0)),
    ("y = Div(x, x)", "", (0, np.nan, 1)),
    ("y = Div(x, three)", "div mul", None),
    ("t = Sqrt(x) y = Div(one, t)", "rsqrt", None),
    ("t = Exp(x) y = Sub(t, one)", "expm1", (1e-10, 0, 1e-10)),
    ("t = Exp(x) y = Add(t, minus)", "expm1", (1e-10, 0, 1e-10)),
    ("t = Erf(x) y = Sub(one, t)", "erfc", (5, 0, 1.5374598e-12)),
    ("y = Pow(x, half)", "sqrt", (-np.inf, np.inf, np.nan)),
    ("y = Pow(x, minus)", "div", None),
    ("t = Log(x) y = Exp(t)", "", (-1, np.nan, -1)),
    ("t = Exp(x) y = Log(t)", "", (200, np.inf, 200)),
    ("t = Add(one, x) y = Log(t)", "log1p", (1e-10, 0, 1e-10)),
    ("t = Exp(x) u = Add(t, one) y = Log(u)", "softplus", (200, np.inf, 200)),
]


def model_of(nodes, dtype="float"):
    convert = np.float32 if dtype == "float" else np.int32
    numbers = {name: convert(value) for name, value in NUMBERS.items()}
    return write(f"m ({dtype}[4] x) => ({dtype}[4] y) {{ {nodes} }}", **numbers)


def listed(path, *flags):
    """What is computed before and after rewriting."""
    parts = weft("show", path, "--primitives", *flags).stdout.split("After rewriting:")
    words = [[line.split()[2] for line in part.splitlines() if " = " in line] for part in parts]
    idle = {"input", "constant", "reshape", "broadcast"}
    return [" ".join(word for word in part if word not in idle) for part in words]


@pytest.mark.parametrize(("nodes", "rewritten", "corner"), RULES)
def test_rule(nodes, rewritten, corner):
    path = model_of(nodes)
    before, after = listed(path)
    assert before == after
    assert listed(path, "--fast-math") == [before, rewritten]
    x = np.abs(floats(4)) + np.float32(0.1)
    assert_close(run(path, "--fast-math", x=x)["y"], run(path, x=x)["y"], 1e-5)
    if corner:
        x[0], off, on = corner
        np.testing.assert_allclose(run(path, x=x)["y"][0], off, rtol=1e-6)
        np.testing.assert_allclose(run(path, "--fast-math", x=x)["y"][0], on, rtol=1e-6)


def test_integers_are_left_alone():
    assert (
        listed(model_of("t = Div(x, three) y = Div(t, t)", "int32"), "--fast-math")[1] == "div div"
    )


def test_a_gradient_follows_the_rewritten_function():
    path = differentiate(model_of("t = Exp(x) u = Add(t, one) y = Log(u)"), "y", "x")
    x = np.float32([200, 0, 1, -1])
    assert_close(run(path, "--fast-math", x=x)["x_grad"], 1 / (1 + np.exp(-x)), 1e-6)


def test_the_listing_shows_the_rewrites_that_keep_results():
    path = model_of("t = Mul(x, one) y = Neg(t)")
    assert listed(path) == ["mul neg", "neg"]
    last = weft("show", path, "--primitives").stdout.splitlines()[-3:]
    assert last == ["  %1 = input 'x' : float32 [4]", "  %2 = neg %1 : float32 [4]", "  return %2"]
