"""GELU, layer normalisation, log-softmax and attention, as exporters spell them."""

import math

import numpy as np
import pytest

from command import floats
from text_models import TYPE_NAMES, assert_close, counters, differentiate, run, write

TYPES = pytest.mark.parametrize(("real", "tolerance"), [(np.float32, 2e-6), (np.float64, 1e-14)])
NUMBERS = {
    "zero": 0,
    "half": 0.5,
    "one": 1,
    "three": 3,
    "root": math.sqrt(2),
    "slope": math.sqrt(2 / math.pi),
    "bend": 0.044715,
    "hidden": -np.inf,
}


def model_of(nodes, real, *names, outputs="y"):
    def declare(names):
        return ", ".join(f"{'bool' if n == 'seen' else TYPE_NAMES[real]}[] {n}" for n in names)

    text = f"m ({declare(names)}) => ({declare(outputs.split())}) {{ {nodes} }}"
    return write(text, last=np.array([-1]), **{n: real(v) for n, v in NUMBERS.items()})


CUBIC = "p = Pow(x, three) q = Mul(p, bend) r = Add(x, q) s = Mul(r, slope) t = Tanh(s)"
GELUS = {
    "op": "y = Gelu(x)",
    "half last": "d = Div(x, root) t = Erf(d) g = Add(t, one) m = Mul(x, g) y = Mul(m, half)",
    "half gate": "d = Div(x, root) t = Erf(d) g = Add(one, t) m = Mul(half, g) y = Mul(x, m)",
    "tanh op": 'y = Gelu<approximate = "tanh">(x)',
    "tanh": CUBIC + " g = Add(t, one) h = Mul(x, half) y = Mul(h, g)",
}


@TYPES
@pytest.mark.parametrize("form", GELUS)
def test_gelu_is_accurate_where_its_long_form_cancels(form, real, tolerance):
    x = np.linspace(-8, 8, 321).astype(real)
    wide = x.astype(float)
    if "tanh" in form:
        expected = wide / (1 + np.exp(-2 * NUMBERS["slope"] * (wide + 0.044715 * wide**3)))
    else:
        expected = wide * np.vectorize(math.erfc)(-wide / math.sqrt(2)) / 2
    y = run(model_of(GELUS[form], real, "x"), x=x)["y"]
    np.testing.assert_allclose(y, expected, rtol=5 * tolerance)


def test_another_curve_is_not_taken_for_gelu():
    x = floats(50)
    path = model_of(GELUS["half last"].replace("root", "three"), np.float32, "x")
    assert_close(run(path, x=x)["y"], x * (1 + np.vectorize(math.erf)(x / 3)) / 2, 1e-6)


@TYPES
@pytest.mark.parametrize("ending", ["y = Div(d, s)", "r = Reciprocal(s) y = Mul(r, d)"])
def test_layer_normalisation_is_one_step(ending, real, tolerance):
    nodes = "m = ReduceMean(x, last) d = Sub(x, m) q = Mul(d, d) v = ReduceMean(q, last)"
    path = model_of(f"{nodes} e = Add(v, bend) s = Sqrt(e) {ending}", real, "x")
    x = floats(5, 37).astype(real)
    expected = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 0.044715)
    assert_close(run(path, x=x)["y"], expected, tolerance)
    assert counters(path, x=x)["steps"] == 1


@TYPES
def test_log_softmax_keeps_the_terms_that_its_long_form_loses(real, tolerance):
    nodes = "m = ReduceMax(x, last) d = Sub(x, m) e = Exp(d) s = ReduceSum(e, last) l = Log(s)"
    path = model_of(f"{nodes} y = Sub(d, l)", real, "x")
    x = real([[40, 0, -np.inf], [1, 2, 3]])
    expected = [[-math.exp(-40), -40, -np.inf], [1, 2, 3] - np.log(np.exp([1, 2, 3]).sum())]
    np.testing.assert_allclose(run(path, x=x)["y"], expected, rtol=tolerance)


SCORES = "t = Transpose<perm = [0, 1, 3, 2]>(k) p = MatMul(q, t) s = Div(p, three)"
MASKINGS = {
    "added": "m = Add(s, mask) w = Softmax(m)",
    "chosen": "a = Add(mask, s) m = Where(seen, a, hidden) w = Softmax(m)",
    "cleared": "m = Add(s, mask) u = Softmax(m) n = IsNaN(u) w = Where(n, zero, u)",
}


def attention_case(masking, real, outputs="y"):
    path = model_of(
        f"{SCORES} {MASKINGS[masking]} y = MatMul(w, v)",
        real,
        *("q", "k", "v", "mask", "seen"),
        outputs=outputs,
    )
    random = np.random.default_rng(0)
    q, k, v = (random.standard_normal((2, 3, n, 20)).astype(real) for n in (150, 300, 300))
    seen = np.abs(np.arange(300) - 2 * np.arange(150)[:, None]) < 40
    mask = np.where(seen | (masking == "chosen"), random.random(300), -np.inf).astype(real)
    return path, {"q": q, "k": k, "v": v, "mask": mask, "seen": seen}


@TYPES
@pytest.mark.parametrize("masking", MASKINGS)
@pytest.mark.parametrize("flaw", ["", "blind", "k", "v"])
def test_attention_is_as_its_long_form(flaw, masking, real, tolerance):
    path, inputs = attention_case(masking, real)
    if flaw == "blind":
        inputs["mask"][7], inputs["mask"][140] = -np.inf, np.finfo(real).min
    elif flaw:
        inputs[flaw][1, 2, 299, 0] = np.nan
    expected = run(path, "--rewrites", "off", **inputs)["y"]
    y = run(path, **inputs)["y"]
    np.testing.assert_allclose(y, expected, rtol=0, atol=3 * tolerance)
    np.testing.assert_array_equal(run(path, "--tile", 1, **inputs)["y"], y)


def test_attention_is_one_step_unless_its_weights_are_read():
    path, inputs = attention_case("cleared", np.float32)
    inputs = {n: x[:1, :1, :16] if x.ndim == 4 else x[:16, :16] for n, x in inputs.items()}
    assert counters(path, **inputs)["steps"] == 1
    assert np.isfinite(run(differentiate(path, "y", "q"), **inputs)["q_grad"]).all()
    attention_case("cleared", np.float32, "y w")
    results = run(path, **inputs)
    assert_close(results["y"], results["w"] @ inputs["v"], 2e-6)
