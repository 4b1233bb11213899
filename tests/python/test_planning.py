"""What the planner makes of a graph, as the session's counters show it."""

import numpy as np
import pytest

from command import feed, floats, refused
from text_models import assert_close, counters, differentiate, run, write


def steps(statements, shape=(4, 8), **constants):
    model = write(f"g (float[] x) => (float[] y) {{ {statements} }}", **constants)
    return counters(model, x=floats(*shape))["steps"]


def test_elementwise_nodes_are_one_step():
    assert steps("a = Sigmoid(x) b = Mul(x, a) c = Tanh(b) y = Add(c, b)") == 1


def test_constants_are_folded():
    assert steps("p = MatMul(w, w) q = Softmax(p) y = Add(x, q)", (8, 8), w=floats(8, 8)) == 1


def test_common_subexpressions_and_dead_nodes_are_not_run():
    assert steps("a = Softmax(x) b = Softmax(x) unused = LogSoftmax(x) y = Add(a, b)") == 2


def test_views_move_no_data():
    views = "a = Transpose(x) b = Slice(a, one, five) c = Unsqueeze(b, one) y = Neg(c)"
    assert steps(views, one=np.array([1]), five=np.array([5])) == 1


def test_a_product_takes_its_bias_residual_and_relu():
    layer = "p = MatMul(x, w) q = Add(p, b) r = Add(q, x) y = Relu(r)"
    assert steps(layer, (2, 4, 8), w=floats(8, 8), b=floats(8)) == 1


def test_batch_normalization_is_folded_and_channels_stay_last():
    network = """
        a = Conv<pads = [1, 1, 1, 1]>(x, w, b)
        n = BatchNormalization(a, b, b, b, variance)
        r = Relu(n)
        c = Conv<pads = [1, 1, 1, 1]>(r, w)
        s = Add(c, r)
        y = GlobalMaxPool(s)"""
    constants = {"w": floats(4, 4, 3, 3), "b": floats(4), "variance": floats(4) ** 2}
    # The input's transpose, the two convolutions and the pool.
    assert steps(network, (1, 4, 5, 5), **constants) == 4


def test_a_run_of_row_wise_ops_shares_its_tasks():
    layers = "".join(f"p{i} = MatMul(v{i}, w) v{i + 1} = Softmax(p{i})\n" for i in range(20))
    model = write(f"g (float[] v0) => (float[] v20) {{ {layers} }}", w=floats(64, 64))
    figures = counters(model, "--workers", 2, v0=floats(8192, 64))
    assert 2 <= figures["tasks"] <= 24
    assert figures["peak_tensor_bytes"] < 1.1 * 8192 * 64 * 4


def test_tensors_are_freed_after_their_last_use():
    """Each layer reads all of the one before, so every value leaves its task."""
    layer = "m{0} = ReduceMax(v{0}) v{1} = Sub(v{0}, m{0})\n"
    layers = "".join(layer.format(i, i + 1) for i in range(40))
    model = write(f"g (float[] v0) => (float[] v40) {{ {layers} }}")
    x = floats(1 << 22)
    assert counters(model, "--workers", 2, v0=x)["peak_tensor_bytes"] < 7 * x.nbytes
    assert_close(run(model, "--memory-limit", "60M", v0=x)["v40"], x - x.max(), 1e-6)


def test_a_product_of_few_rows_is_shared_by_columns():
    w, x = floats(1024, 3000), floats(2, 1024)
    model = write("g (float[] x) => (float[] y) { y = MatMul(x, w) }", w=w)
    assert counters(model, "--workers", 2, x=x)["tasks"] >= 4
    assert_close(run(model, x=x)["y"], x @ w, 1e-4)


def test_results_repeat_bit_for_bit():
    text = "g (float[] x) => (float[] y) { t = Transpose(x) p = MatMul(t, x) y = ReduceSum(p) }"
    results = {
        run(write(text), "--workers", 4, x=floats(3001, 517))["y"].tobytes() for _ in range(4)
    }
    assert len(results) == 1


def test_the_gradients_of_many_slices_are_joined():
    """Rows with gaps between them, two more that overlap those, and a column."""
    cuts = [(0, k, k + 2) for k in range(1, 600, 3)] + [(0, 0, 5), (0, 4, 6), (1, 2, 3)]
    x = floats(602, 4)
    expected = np.zeros_like(x)
    constants, statements = {}, []
    for k, (axis, begin, end) in enumerate(cuts):
        part = (slice(None),) * axis + (slice(begin, end),)
        expected[part] += np.cos(x[part])
        constants |= {f"{n}{k}": np.array([v]) for n, v in zip("abe", cuts[k], strict=True)}
        statements.append(f"p{k} = Slice(x, b{k}, e{k}, a{k}) s{k} = Sin(p{k})")
        statements.append(f"t{k} = ReduceSum(s{k})")
    total = ", ".join(f"t{k}" for k in range(len(cuts)))
    text = f"g (float[] x) => (float[] y) {{ {' '.join(statements)} y = Sum({total}) }}"
    model = differentiate(write(text, **constants), "y", "x")
    assert_close(run(model, x=x)["x_grad"], expected, 1e-6)
    assert counters(model, x=x)["steps"] < 3.5 * len(cuts)


@pytest.mark.parametrize("source", ["Expand(x, shape)", "ConstantOfShape(shape)"])
def test_a_reduction_of_more_than_any_memory_is_refused(source):
    text = f"g (float[] x) => (float[] y) {{ huge = {source} y = ReduceSum(huge) }}"
    model = write(text, shape=np.array([1 << 25, 1 << 25]))
    refused("run", model, *feed(x=floats(1)), "-o", "out", naming=["(ReduceSum)", "memory"])
