"""Loops, branches and their tapes: what is planned, what is saved, and what is computed again."""

import numpy as np
import pytest
import torch

from command import feed, floats, refused
from text_models import assert_close, counters, differentiate, run, write

F64 = np.float64


def loop_of(statements):
    return f"""
    steps (double[n] x, double[n] a, int64 trips) => (double y) {{
        last = Loop<body = body (int64 i, bool go, double[n] u) => (bool on, double[n] next) {{
            on = Identity(go)
            {statements}
        }}>(trips, , x)
        y = ReduceSum<keepdims = 0>(last)
    }}"""


def arrays(length, trips):
    x, a = floats(length, dtype=F64), floats(length, seed=1, dtype=F64)
    return {"x": x, "a": a, "trips": np.int64(trips)}


def test_a_body_is_planned_once():
    model = differentiate(write(loop_of("p = Mul(u, a) next = Sin(p)")), "y", "x,a")
    assert counters(model, **arrays(8, 5))["plans"] == counters(model, **arrays(8, 500))["plans"]


@pytest.mark.parametrize(
    ("statements", "wrt", "saved"),
    [
        ("next = Add(u, a)", "x,a", 0),
        ("next = Sin(u)", "x", 1),
        ("p = Add(u, a) q = Neg(p) r = Sub(q, u) next = Tanh(r)", "x,a", 1),
        ("p = Sin(u) next = Sin(p)", "x", 2),
    ],
)
def test_an_iteration_saves_only_what_its_backward_step_reads(statements, wrt, saved):
    model = differentiate(write(loop_of(statements)), "y", wrt)
    tape = counters(model, **arrays(10_000, 50))["peak_tape_bytes"]
    assert round(tape / (50 * 80_000), 1) == saved


def test_large_iterations_are_tasks_and_small_ones_are_not():
    model = write(loop_of("next = Sin(u)"))
    assert counters(model, **arrays(8, 100))["tasks"] == 0
    assert counters(model, "--workers", 2, **arrays(1 << 18, 10))["tasks"] >= 20


# The inner loop ends by its condition, reads a row of a scanned input, and branches on its state.
NESTED = """
nested (double[n] x, double[t, n] rows, double a, double end) => (double y) {
    last, trace = Scan<num_scan_inputs = 1, scan_input_directions = [1], scan_output_axes = [1],
                       body = outer (double[n] v, double[n] row) => (double[n] w, double[n] seen) {
        w, time = Loop<body = inner (int64 i, bool go, double[n] u, double t)
                                 => (bool on, double[n] next, double later) {
            later = Add(t, one)
            on = Less(later, end)
            total = ReduceSum<keepdims = 0>(u)
            positive = Greater(total, zero)
            change = If<then_branch = up () => (double[n] s) { p = Mul(u, a)  s = Sin(p) },
                        else_branch = down () => (double[n] c) { q = Mul(u, row)  c = Cos(q) }
                       >(positive)
            scaled = Mul(change, dt)
            next = Sub(u, scaled)
        }>(, yes, v, zero)
        seen = Mul(w, row)
    }>(x, rows)
    squares = ReduceSumSquare<keepdims = 0>(trace)
    sum = ReduceSum<keepdims = 0>(last)
    y = Add(squares, sum)
}"""
CONSTANTS = {"one": F64(1), "zero": F64(0), "dt": F64(1 / 64), "yes": np.bool_(True)}


def nested_in_torch(x, rows, a, end):
    squares = 0
    for row in rows.flip(0):
        for _ in range(int(end)):
            x = x - (torch.sin(x * a) if x.sum() > 0 else torch.cos(x * row)) / 64
        squares = squares + (x * row).square().sum()
    return squares + x.sum()


def nested_inputs(length, outer, inner):
    x, rows = floats(length, dtype=F64) + 0.1, floats(outer, length, dtype=F64)
    inputs = {"x": x, "rows": rows, "a": np.array(0.7), "end": np.array(float(inner))}
    return inputs, {
        name: torch.tensor(v, requires_grad=name != "end") for name, v in inputs.items()
    }


@pytest.mark.parametrize("flags", [[], ["--tile", 100]])
@pytest.mark.parametrize(
    ("outer", "inner", "limit"), [(2, 700, "400K"), (2, 700, "100K"), (40, 30, "600K")]
)
def test_checkpoints_give_the_same_gradient(outer, inner, limit, flags):
    model = differentiate(write(NESTED, **CONSTANTS), "y", "x,rows,a")
    inputs, leaves = nested_inputs(200, outer, inner)
    nested_in_torch(**leaves).backward()
    assert counters(model, **inputs)["recomputed_iterations"] == 0
    assert counters(model, "--memory-limit", limit, **inputs)["recomputed_iterations"] > 0
    got = run(model, "--memory-limit", limit, *flags, **inputs)
    for name in ("x", "rows", "a"):
        assert_close(got[f"{name}_grad"], leaves[name].grad, 1e-11)


def test_second_and_third_derivatives_through_nested_loops():
    model = differentiate(write(NESTED, **CONSTANTS), "y", "a")
    inputs, leaves = nested_inputs(3, 4, 5)
    (slope,) = torch.autograd.grad(nested_in_torch(**leaves), leaves["a"], create_graph=True)
    model = differentiate(model, "a_grad", "a,rows")
    curve, mixed = torch.autograd.grad(slope, [leaves["a"], leaves["rows"]], create_graph=True)
    got = run(model, **inputs)
    assert_close(got["a_grad_grad"], curve.detach(), 1e-12)
    assert_close(got["rows_grad"], mixed.detach(), 1e-12)
    got = run(differentiate(model, "a_grad_grad", "x"), **inputs)
    assert_close(got["x_grad"], torch.autograd.grad(curve, leaves["x"])[0], 1e-12)


def test_a_carried_value_may_change_shape():
    """There are more shapes here than a body keeps plans for."""
    grow = "s = Sin(u) t = ReduceMean(s) next = Concat<axis = 0>(s, t)"
    model = differentiate(write(loop_of(grow).replace("[n] u", "[m] u")), "y", "x,a")
    inputs = arrays(3, 150)
    u = x = torch.tensor(inputs["x"], requires_grad=True)
    for _ in range(150):
        u = torch.cat([u.sin(), u.sin().mean(0, keepdim=True)])
    u.sum().backward()
    got = run(model, **inputs)
    assert_close(got["x_grad"], x.grad, 1e-12)
    assert got["a_grad"].tolist() == [0, 0, 0]


def test_a_slice_by_the_iteration_needs_no_new_plan():
    body = """j = Unsqueeze(i, axis) k = Add(j, one) part = Slice(a, j, k) p = Mul(part, part)
              next = Add(u, p)"""
    model = write(loop_of(body), axis=np.array([0]), one=np.array([1]))
    model = differentiate(model, "y", "a")
    inputs = arrays(90, 90)
    assert_close(run(model, **inputs)["a_grad"], 180 * inputs["a"], 1e-12)
    assert counters(model, **inputs)["plans"] == counters(model, **arrays(90, 3))["plans"]


@pytest.mark.parametrize("flags", [[], ["--tile", 2]])
def test_a_failure_in_a_late_iteration_ends_the_run(flags):
    model = write(loop_of("[pick] one = Gather(a, i) next = Add(u, one)"))
    words = ["run", differentiate(model, "y", "a"), *feed(**arrays(6, 2**62)), "-o", "out", *flags]
    refused(*words, naming=["'pick'", "index", "length 6"])


def test_stop_on_nan_names_the_first_node_to_make_one():
    model = write(loop_of("p = Sub(u, a) [root] q = Sqrt(p) next = Sin(q)"))
    inputs = feed(x=np.array([9.0]), a=np.array([0.5]), trips=np.int64(5))
    refused("run", model, *inputs, "-o", "out", "--stop-on-nan", naming=["'root'", "result", "NaN"])


def test_stop_on_nan_names_a_gradient():
    text = "g (double[1] x) => (double[1] y) { [square] s = Mul(x, x) y = Sqrt(s) }"
    words = [differentiate(write(text), "y", "x"), *feed(x=np.zeros(1)), "-o", "out"]
    refused("run", *words, "--stop-on-nan", naming=["'square'", "gradient", "NaN"])


def test_a_body_may_declare_its_number_and_condition_as_vectors():
    text = """g (int64 trips) => (int64[n, 1] numbers, bool[n, 1] conditions) {
        numbers, conditions = Loop<body = b (int64[1] i, bool[1] go)
                                         => (bool[1] on, int64[1] j, bool[1] c) {
            on = Identity(go) j = Identity(i) c = Identity(go)
        }>(trips, "")
    }"""
    got = run(write(text), trips=np.int64(2))
    assert got["numbers"].tolist() == [[0], [1]]
    assert got["conditions"].tolist() == [[True], [True]]


def test_a_scan_of_nothing_reads_no_row():
    text = """g (float[3] x, int64[t, 1] lengths) => (float[t, n] y) {
        y = Scan<num_scan_inputs = 1, body = b (int64[1] length) => (float[5] filled) {
            filled = ConstantOfShape(length)
        }>(lengths)
    }"""
    assert run(write(text), x=floats(3), lengths=np.zeros((0, 1), np.int64))["y"].shape == (0, 5)


EMITTING = """g (double[n] x, double[n] a, int64 trips) => (double y) {
    last, rows = Loop<body = b (int64 i, bool go, double[n] u)
                            => (bool on, double[n] next, double[n] row) {
        on = Identity(go) next = Sin(u) row = Cos(u)
    }>(trips, , x)
    y = ReduceMin<keepdims = 0>(rows)
}"""


def test_a_scan_output_of_known_length_needs_little_more_than_its_size():
    inputs = arrays(1 << 16, 50)
    got = run(write(EMITTING), "--memory-limit", "32M", **inputs)
    assert_close(got["y"], np.cos(inputs["x"]).min(), 1e-12)


def test_a_scan_output_that_cannot_fit_is_refused_at_once():
    words = ["run", write(EMITTING), *feed(**arrays(1, 1 << 62)), "-o", "out"]
    refused(*words, naming=["(Loop)", "scan output 0", "memory"])


@pytest.mark.parametrize("trips", [20, 21, 22, 100])
def test_a_loop_leaves_room_for_the_loops_after_it(trips):
    """At some of these lengths, the first loop's whole tape would just fit."""
    loop = """Loop<body = b (int64 i, bool go, double[n] u) => (bool on, double[n] next) {
        on = Identity(go) next = Sin(u)
    }>"""
    text = f"""g (double[n] x, double[n] a, int64 trips) => (double y) {{
        p = {loop}(trips, , x) q = {loop}(trips, , p) r = {loop}(trips, , q)
        y = ReduceSum<keepdims = 0>(r)
    }}"""
    model = differentiate(write(text), "y", "x")
    inputs = arrays(1 << 12, trips)
    got = run(model, "--memory-limit", "1M", **inputs)
    assert_close(got["x_grad"], run(model, **inputs)["x_grad"], 1e-12)
