"""What the property tests leave out of TreeEnsemble, FlexAttention, ImageDecoder and Scan 8."""

import random

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from scipy.special import expit, ndtri, softmax

from command import feed, floats, node, port, refused
from test_ops import runtime
from text_models import assert_close, differentiate, run, write

HEADER = '<ir_version: 10, opset_import: ["" : 23, "ai.onnx.preview" : 1]>'
MEMBER = 6


def draw_forest(rng, features, targets):
    """The attributes of three trees whose splits are small integers, so that features meet them."""
    lists = {"modes": [], "splits": [], "featureids": [], "missing_value_tracks_true": []}
    lists |= {f"{side}{what}": [] for side in ("true", "false") for what in ("leafs", "nodeids")}
    members, leaves = [], []

    def grow(depth):
        here = len(lists["modes"])
        drawn = [rng.randint(0, MEMBER), rng.randint(-2, 2), rng.randrange(features)]
        for items, value in zip(lists.values(), [*drawn, 0, 0, 0, 0, 0], strict=True):
            items.append(value)
        # ONNX Runtime lets NaN pass a test for inequality, whatever the node says.
        lists["missing_value_tracks_true"][here] = int(drawn[0] == 5 or rng.random() < 0.5)
        if drawn[0] == MEMBER:
            members.extend([*rng.sample(range(-3, 4), rng.randint(1, 5)), np.nan])
        for side in "true", "false":
            is_leaf = depth == 0 or rng.random() < 0.2
            lists[f"{side}leafs"][here] = int(is_leaf)
            lists[f"{side}nodeids"][here] = len(leaves) if is_leaf else grow(depth - 1)
            leaves.extend([rng.uniform(-1, 1)] * is_leaf)
        return here

    roots = [grow(4) for _ in range(3)]
    lists["modes"] = numpy_helper.from_array(np.uint8(lists["modes"]))
    lists["splits"] = numpy_helper.from_array(np.float32(lists["splits"]))
    return {f"nodes_{name}": items for name, items in lists.items()} | {
        "tree_roots": roots,
        "n_targets": targets,
        "membership_values": numpy_helper.from_array(np.float32(members)),
        "leaf_weights": numpy_helper.from_array(np.float32(leaves)),
        "leaf_targetids": [rng.randrange(targets) for _ in leaves],
    }


def forest_model(attributes):
    ensemble = node("TreeEnsemble", ["x"], ["y"], domain="ai.onnx.ml", **attributes)
    graph = helper.make_graph([ensemble], "g", [port("x", ["n", 4])], [port("y")])
    opsets = [helper.make_opsetid("ai.onnx.ml", 5)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=10)
    onnx.save(model, "model.onnx")
    return model


# Applied here, since ONNX Runtime has the numbers of the second and the third the other way round.
TRANSFORMS = [
    np.asarray,
    lambda y: softmax(y, 1),
    expit,
    lambda y: np.exp(y) * (y != 0) / (np.exp(y) * (y != 0)).sum(1, keepdims=True),
]


@pytest.mark.parametrize(("aggregate", "transform"), [(0, 2), (1, 0), (1, 1), (2, 3), (3, 0)])
def test_a_forest_matches_onnxruntime(aggregate, transform):
    attributes = draw_forest(random.Random(aggregate), 4, 3) | {"aggregate_function": aggregate}
    x = np.round(2 * floats(200, 4))
    x[::7, 1] = np.nan
    scores = runtime(forest_model(attributes), {"x": x})[0]
    forest_model(attributes | {"post_transform": transform})
    assert_close(run("model.onnx", x=x)["y"], TRANSFORMS[transform](scores), 1e-5)


def test_probit_is_accurate_in_both_tails():
    attributes = draw_forest(random.Random(0), 4, 1)
    count = len(attributes["leaf_targetids"])
    chances = np.resize(np.float32([0, 1e-30, 1e-4, 0.3, 0.5, 0.9, 1 - 1e-6, 1]), count)
    attributes |= {"leaf_weights": numpy_helper.from_array(chances), "aggregate_function": 2}
    x = np.round(2 * floats(200, 4))
    forest_model(attributes)
    expected = ndtri(run("model.onnx", x=x)["y"].astype(np.float64))
    forest_model(attributes | {"post_transform": 4})
    np.testing.assert_allclose(run("model.onnx", x=x)["y"], expected, 1e-6)


@pytest.mark.parametrize(
    ("name", "value", "text"),
    [
        ("nodes_featureids", 4, "nodes_featureids is out of range"),
        ("nodes_truenodeids", 999, "nodes_truenodeids is out of range"),
        ("leaf_targetids", -1, "leaf_targetids is out of range"),
        ("nodes_truenodeids", 0, "cycle"),
    ],
)
def test_a_wrong_forest_is_refused(name, value, text):
    attributes = draw_forest(random.Random(0), 4, 3)
    attributes["nodes_trueleafs"][0], attributes["nodes_truenodeids"][0] = 0, 1
    attributes[name][0] = value
    forest_model(attributes)
    refused("run", "model.onnx", *feed(x=floats(2, 4)), "-o", "out", naming=[text])


FLEX = """m (float[1, 1, 3, 4] x) => (float[1, 1, 3, 4] y) {
    y = ai.onnx.preview.FlexAttention<scale = 1.0, score_mod = b (float[] s) => (float[] t) { BODY }
    >(x, x, x) }"""


def test_a_modifier_may_need_a_computed_shape():
    body = "r = Relu(s)  i = NonZero(r)  n = Size(i)  f = CastLike(n, s)  t = Div(s, f)"
    x = floats(1, 1, 3, 4)
    scores = x @ x.mT
    expected = softmax(scores / (4 * (scores > 0).sum()), -1) @ x
    path = write(FLEX.replace("BODY", body), header=HEADER)
    assert_close(run(path, x=x)["y"], expected, 1e-5)
    assert_close(run(differentiate(path, "y", "x"), x=x)["y"], expected, 1e-5)


@pytest.mark.parametrize(
    ("body", "text"),
    [
        ("t = ReduceSum(s)", "score_mod: expected it to give float32 [1,1,3,3]"),
        (
            """total = ReduceSum<keepdims = 0>(s)  c = IsNaN(total)
            t = If<then_branch = p () => (float[] u) { u = Neg(s) },
                   else_branch = q () => (float[] v) { v = Abs(s) }>(c)""",
            "a branch on a computed value",
        ),
    ],
)
def test_a_wrong_modifier_is_refused(body, text):
    path = write(FLEX.replace("BODY", body), header=HEADER)
    flags = feed(x=floats(1, 1, 3, 4))
    refused("run", path, *flags, "-o", "out", naming=["(FlexAttention)", text])


@pytest.mark.parametrize("contents", [b"", b"no image of any kind", b"P6\n4 4\n255\nshort"])
def test_what_cannot_be_decoded_is_an_empty_image(contents):
    path = write("m (uint8[n] x) => (uint8[h, w, 3] y) { y = ImageDecoder(x) }", header=HEADER)
    assert run(path, x=np.frombuffer(contents, np.uint8))["y"].shape == (0, 0, 3)


def test_scan_8_has_a_length_and_a_direction_for_each_sample():
    text = """m (int64[3] n, float[3, 2] h, float[3, 4, 2] x) => (float[3, 2] y, float[3, 4, 2] z) {
        y, z = Scan<num_scan_inputs = 2, directions = [0, 1], body = b
            (float[2] s, float[2] u, float[2] v) => (float[2] t, float[2] w) {
                p = Mul(s, u)  t = Add(p, v)  w = Neg(t)
        }>(n, h, x, x) }"""
    path = write(text, header='<ir_version: 4, opset_import: ["" : 8]>')
    inputs = {"n": np.int64([4, 1, 2]), "h": floats(3, 2), "x": floats(3, 4, 2)}
    got = run(path, **inputs)
    for name, expected in zip("yz", runtime(onnx.load(path), inputs), strict=True):
        assert_close(got[name], expected, 1e-6)
