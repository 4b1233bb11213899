"""Model-local functions."""

import numpy as np
import onnx
import onnx.parser
import pytest

from command import feed, floats, refused, weft
from text_models import assert_close, differentiate, run

X = floats(3)


def parse(graph, *functions):
    imports = 'opset_import: ["" : 20, "my" : 1'
    text = f"<ir_version: 10, {imports}]> main (float[3] x) => (float[3] y) {{ {graph} }}"
    for function in functions:
        text += f'<domain: "my", {imports}, "ai.weft" : 1]> {function}'
    return onnx.parser.parse_model(text)


def saved(model):
    onnx.save(model, "model.onnx")
    return "model.onnx"


SCALE = """Scale<by: float = 2.0>(a) => (b) {
    x = Constant<value_float: float = @by>()
    b = Mul(a, x)
}"""
TWICE = """Twice<factor>(a) => (b) {
    x = my.Scale<by: float = @factor>(a)
    b = my.Scale<by: float = @factor>(x)
}"""


@pytest.mark.parametrize(
    ("graph", "factor"),
    [
        ("y = my.Scale(x)", 2),
        ("y = my.Scale<by = 5.0>(x)", 5),
        ("y = my.Twice<factor = 3.0>(x)", 9),
        ("t = my.Twice(x) y = my.Twice<factor = 3.0>(t)", 36),
    ],
)
def test_attributes_defaults_and_nested_calls(graph, factor):
    path = saved(parse(graph, SCALE, TWICE))
    results = run(differentiate(path, "y", "x"), x=X)
    assert_close(results["y"], factor * X, 1e-6)
    assert_close(results["x_grad"], np.full(3, factor), 1e-6)
    assert "weft has every op" in weft("show", path).stdout


def test_missing_inputs_passed_outputs_and_a_domain_of_its_own():
    function = "Pair(a, low) => (b, a) { c = Clip(a, low) b = ai.weft.Expm1(c) }"
    path = saved(parse("p, q = my.Pair(x) y = Add(p, q)", function))
    assert_close(run(path, x=X)["y"], np.expm1(X) + X, 1e-6)


def test_a_body_in_a_function_and_one_given_to_it():
    function = """Either<other>(c, x) => (b) {
        b = If<then_branch = own () => (float[3] t) { t = Neg(x) }, else_branch: graph = @other>(c)
    }"""
    call = "my.Either<other = given () => (float[3] t) { t = Exp(x) }>"
    graph = f"""yes = Constant<value = bool {{1}}>() no = Not(yes) s = Sin(x)
        p = {call}(yes, s) q = {call}(no, s) y = Add(p, q)"""
    assert_close(run(saved(parse(graph, function)), x=X)["y"], np.exp(X) - np.sin(X), 1e-6)


def test_overloads():
    model = parse("t = my.F(x) y = my.F(t)", "F(a) => (b) {b = Exp(a)}", "F(a) => (b) {b = Neg(a)}")
    model.functions[1].overload = model.graph.node[1].overload = "negative"
    assert_close(run(saved(model), x=X)["y"], -np.exp(X), 1e-6)


DOUBLING = [f"F{i or ''}(a) => (b) {{ t = my.F{i + 1}(a) b = my.F{i + 1}(t) }}" for i in range(40)]


@pytest.mark.parametrize(
    ("functions", "message"),
    [
        (["F(a) => (b) { b = my.G(a) }", "G(a) => (b) { b = my.F(a) }"], "F calls itself"),
        (["F(a) => (b) { b = Neg(a) }"] * 2, "F is defined twice"),
        (["F() => (b) { b = Constant<value_float = 1.0>() }"], "at most 0 inputs"),
        (["F(a) => (b) { b = Neg(x) }"], "F#1/x' is not defined"),
        (DOUBLING, "functions take more than"),
    ],
)
def test_refused(functions, message):
    path = saved(parse("y = my.F(x)", *functions))
    refused("run", path, *feed(x=X), "-o", "out", naming=[message])
