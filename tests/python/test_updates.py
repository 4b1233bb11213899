"""Loops that index, update and append: their values, and how their costs grow with their length."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import onnx
import pytest
import torch
from onnx.reference import ReferenceEvaluator

from command import feed, floats, refused, weft
from library import import_weft
from ranks import needs_mpi, outputs_on
from text_models import assert_close, counters, differentiate, run, write

WIDTH = 16
CONSTANTS = {
    "zero": np.array([0]),
    "one": np.array([1]),
    "both": np.array([0, 1]),
    "unit": np.int64(1),
    "nought": np.int64(0),
    "pair": np.int64(2),
    "half": np.float64(0.5),
    "full": np.array([1, WIDTH]),
    "narrow": np.array([1, 3]),
    "three": np.array([3]),
    "ones": np.ones((64, 1)),
    "thrice": np.array([[1], [0], [1]]),
    "scales": np.array([[1.0], [2.0], [3.0]]),
}


@dataclass(frozen=True)
class Body:
    """From the captured `w`, the state `s` [1, WIDTH] and the table `a`, makes `t` and `b`."""

    text: str
    step: Callable  # the same in PyTorch, from i, w, s and a


def put(a, place, values):
    a = a.clone()
    a[place] = values
    return a


def stepped(s, row):
    return torch.sin(s + row)


STEP = "p = Add(s, row)  t = Sin(p)"
READ, KEEP = "row = Gather(w, i)", "b = Identity(a)"
WRITE = "b = ScatterND(a, at, t)"


def reading(text, row):
    return Body(f"{text} {STEP} {KEEP}", lambda i, w, s, a: (stepped(s, row(i, w, a)), a))


def writing(text, table):
    def step(i, w, s, a):
        t = stepped(s, w[i])
        return t, table(a, i, t[0])

    return Body(f"{READ} {STEP} {text}", step)


def recurrence(i, w, s, a):
    b = put(a, i, stepped(a[i - 1], w[i]))
    return stepped(s, b[i] + b[i // 2]), put(b, i // 2, b[i // 2] + s[0])


def swap(i, w, s, a):
    return stepped(s, w[i]), put(put(a, i, a[i // 2] + s[0]), i // 2, a[i])


def halves(i, w, s, a):
    for k in range(2):
        s = stepped(s, w[i])
        a = put(a, i - k, s[0])
    return s, a


BODIES = {
    "gather": reading(READ, lambda i, w, a: w[i]),
    "gather-carried": reading("row = Gather(a, i)", lambda i, w, a: a[i]),
    "gather-nd": reading("row = GatherND(w, at)", lambda i, w, a: w[i]),
    "gather-nd-element": reading(
        "place = Concat<axis = 0>(here, one)  row = GatherND(w, place)", lambda i, w, a: w[i, 1]
    ),
    "gather-elements": reading(
        "places = Expand(i, full)  row = GatherElements(w, places)", lambda i, w, a: w[i]
    ),
    "gather-elements-corner": reading("row = GatherElements(w, at)", lambda i, w, a: w[i, 0]),
    "gather-transposed": reading(
        "flipped = Transpose(w)  row = Gather<axis = 1>(flipped, i)", lambda i, w, a: w[i]
    ),
    "gather-fixed-rows": reading(
        """first = Gather(w, nought)  third = Gather(w, pair)  own = Gather(w, i)
        row = Sum(first, third, own)""",
        lambda i, w, a: w[0] + w[2] + w[i],
    ),
    "slice": reading("end = Add(here, one)  row = Slice(w, here, end)", lambda i, w, a: w[i]),
    "slice-carried": Body(
        f"{KEEP} end = Add(here, one)  row = Slice(a, here, end) {STEP}",
        lambda i, w, s, a: (stepped(s, a[i]), a),
    ),
    "slice-two-axes": reading(
        """start = Concat<axis = 0>(one, here)  end = Add(start, one)  axes = Sub(one, both)
        row = Slice(w, start, end, axes)""",
        lambda i, w, a: w[i, 1],
    ),
    "scatter-nd": writing(WRITE, put),
    "scatter-nd-add": writing(
        'b = ScatterND<reduction = "add">(a, at, t)', lambda a, i, t: put(a, i, a[i] + t)
    ),
    "scatter-nd-repeats": writing(
        "places = Sub(at, thrice)  rows = Mul(t, scales)  b = ScatterND(a, places, rows)",
        lambda a, i, t: put(put(a, i, 2 * t), i - 1, 3 * t),
    ),
    "scatter-elements": writing("places = Expand(i, full)  b = ScatterElements(a, places, t)", put),
    "scatter-elements-corner": writing(
        """places = Expand(i, narrow)  few = Slice(t, zero, three, one)
        b = ScatterElements<reduction = "add">(a, places, few)""",
        lambda a, i, t: put(a, (i, slice(3)), a[i, :3] + t[:3]),
    ),
    "recurrence": Body(
        f"""back = Sub(here, one)  before = Gather(a, back)  own = Gather(w, i)
        q = Add(before, own)  new = Sin(q)  middle = ScatterND(a, at, new)
        far = Div(at, pair)  near_row = Gather(middle, i)  far_row = GatherND(middle, far)
        row = Add(near_row, far_row) {STEP} b = ScatterND<reduction = "add">(middle, far, s)""",
        recurrence,
    ),
    "read-after-the-write": Body(
        f"""{READ} {STEP} far = Div(at, pair)  far_row = GatherND(a, far)  moved = Add(far_row, s)
        middle = ScatterND(a, at, moved)  old = GatherND(a, at)  b = ScatterND(middle, far, old)""",
        swap,
    ),
    "branch": writing(
        """odd = Mod(i, pair)  skips = Equal(odd, unit)
        b = If<then_branch = skip () => (double[] same) { same = Identity(a) },
               else_branch = store () => (double[] new) { new = ScatterND(a, at, t) }>(skips)""",
        lambda a, i, t: a if i % 2 else put(a, i, t),
    ),
    "nested": Body(
        f"""t, b = Loop<body = inner (int64 k, bool g, double[] u, double[] c)
                                  => (bool h, double[] v, double[] d) {{
            h = Identity(g)  {READ}  p = Add(u, row)  v = Sin(p)
            place = Sub(at, k)  d = ScatterND(c, place, v)
        }}>(pair, , s, a)""",
        halves,
    ),
}


def model_of(body):
    return write(
        f"""m (double[n, {WIDTH}] w, double[n, {WIDTH}] table, double[1, {WIDTH}] x, int64 trips)
            => (double y) {{
        last, filled = Loop<body = body (int64 i, bool go, double[] s, double[] a)
                                     => (bool on, double[] t, double[] b) {{
            on = Identity(go)  here = Unsqueeze(i, zero)  at = Unsqueeze(i, both)
            {body.text}
        }}>(trips, , x, table)
        mixed = Mul(filled, table)  all = Add(mixed, last)  y = ReduceSumSquare<keepdims = 0>(all)
    }}""",
        **CONSTANTS,
    )


def inputs_for(count):
    shapes = {"w": (count, WIDTH), "table": (count, WIDTH), "x": (1, WIDTH)}
    drawn = {k: floats(*v, seed=i, dtype=np.float64) for i, (k, v) in enumerate(shapes.items())}
    return drawn | {"trips": np.int64(count)}


def in_torch(body, inputs):
    w, table, x = (torch.tensor(inputs[k], requires_grad=True) for k in ("w", "table", "x"))
    s, a = x, table
    for i in range(inputs["trips"]):
        s, a = body.step(i, w, s, a)
    return ((a * table + s) ** 2).sum() + 0 * w.sum(), w, table, x


def check_gradients(body, count, *flags, ranks=1):
    model, inputs = differentiate(model_of(body), "y", "w,table,x"), inputs_for(count)
    words = [model, *flags]
    got = outputs_on(ranks, *words, *feed(**inputs)) if ranks > 1 else run(*words, **inputs)
    y, *variables = in_torch(body, inputs)
    assert_close(got["y"], y.detach(), 1e-12)
    for name, expected in zip(("w", "table", "x"), torch.autograd.grad(y, variables), strict=True):
        assert_close(got[f"{name}_grad"], expected, 1e-11)


def check_growth(model, inputs):
    short, long = (counters(model, **inputs(count)) for count in (100, 1000))
    for name in "bytes_touched", "steps", "peak_tensor_bytes", "peak_tape_bytes":
        assert long[name] <= 12 * short[name], name
    assert long["plans"] <= short["plans"]


@pytest.mark.parametrize("name", BODIES)
def test_values_and_gradients(name):
    check_gradients(BODIES[name], 120)


@pytest.mark.parametrize("name", BODIES)
def test_ten_times_the_steps_cost_at_most_twelve_times_as_much(name):
    model = model_of(BODIES[name])
    check_growth(model, inputs_for)
    check_growth(differentiate(model, "y", "w,table,x"), inputs_for)


@pytest.mark.parametrize("name", ["slice", "scatter-nd-repeats", "recurrence", "branch", "nested"])
def test_second_derivatives_are_right_and_linear(name):
    inputs = inputs_for(40)
    first = differentiate(model_of(BODIES[name]), "y", "w")
    second = differentiate(first, "w_grad", "w,table")
    y, w, table, _ = in_torch(BODIES[name], inputs)
    (slope,) = torch.autograd.grad(y, w, create_graph=True)
    got = run(second, **inputs)
    for key, expected in zip(
        ("w_grad_grad", "table_grad"), torch.autograd.grad(slope.sum(), (w, table)), strict=True
    ):
        assert_close(got[key], expected, 1e-10)
    check_growth(second, inputs_for)


@pytest.mark.parametrize(
    "flags", [["--tile", 7], ["--random-grids", 3], ["--backend", "reference"]]
)
@pytest.mark.parametrize("name", ["recurrence", "nested"])
def test_tasks_that_read_a_table_come_before_its_update(name, flags):
    check_gradients(BODIES[name], 60, *flags)


def test_a_table_is_updated_in_a_session_with_a_device():
    if "opencl device" not in weft("devices").stdout:
        pytest.skip("there is no opencl device")
    check_gradients(BODIES["recurrence"], 12, "--devices", "cpu,opencl", "--tile", 7)


@needs_mpi
@pytest.mark.parametrize("flags", [[], ["--tile", 7]])
def test_every_rank_updates_its_table(flags):
    check_gradients(BODIES["recurrence"], 60, *flags, ranks=2)


@pytest.mark.parametrize("name", ["scatter-nd", "recurrence", "nested"])
def test_a_checkpoint_keeps_its_table(name):
    """Each step saves far more than its row, so the tape does not fit where the tables do."""
    spread = "big = Mul(p, ones)  waves = Sin(big)  high = Exp(waves)  low = Log(high)"
    text = re.sub(r"(\w) = Sin\(p\)", rf"{spread} \1 = ReduceMean(low, zero)", BODIES[name].text)
    body, limit = Body(text, BODIES[name].step), ["--memory-limit", "1M"]
    model = differentiate(model_of(body), "y", "w,table,x")
    assert counters(model, *limit, **inputs_for(300))["recomputed_iterations"] > 0
    check_gradients(body, 300, *limit)


def test_a_table_that_is_still_needed_is_not_written_over():
    """The old table is emitted, kept in a sequence, and read beside the new one."""
    model = write(
        """m (double[n, 16] table, int64 trips) => (double[] last, double[] olds, double[] kept,
                                                    double[] gaps, double[] again) {
        start = Neg(table)  none = SequenceEmpty<dtype = 11>()
        last, list, olds, gaps = Loop<body = body (int64 i, bool go, double[] a, seq(double[]) l)
                => (bool on, double[] b, seq(double[]) longer, double[] a, double[] gap) {
            on = Identity(go)  at = Unsqueeze(i, both)  old = GatherND(a, at)  new = Exp(old)
            b = ScatterND(a, at, new)
            check = GatherND(b, at)  place = Cast<to = 7>(check)  here = Mul(place, nought)
            late = GatherElements(a, here)  gap = Sub(check, late)  longer = SequenceInsert(l, b)
        }>(trips, , start, none)
        kept = ConcatFromSequence<axis = 0, new_axis = 1>(list)  again = Identity(start)
    }""",
        **CONSTANTS,
    )
    table = inputs_for(20)["table"]
    got = run(model, table=table, trips=np.int64(20))
    versions = np.array([np.concatenate([np.exp(-table[:i]), -table[i:]]) for i in range(21)])
    assert_close(got["again"], -table, 0)
    assert_close(got["olds"], versions[:-1], 1e-15)
    assert_close(got["kept"], versions[1:], 1e-15)
    assert_close(got["gaps"][:, 0], np.exp(-table) - versions[:-1, 0], 1e-15)


def test_an_input_and_a_weight_are_not_written_over():
    """A second run gives the same. Both lie in read-only mappings, too."""
    inputs = inputs_for(100)
    model = write(
        """m (double[n, 16] table, double[1, 16] x, int64 trips) => (double[] c, double[] d) {
        c, d = Loop<body = body (int64 i, bool go, double[] a, double[] b)
                             => (bool on, double[] e, double[] f) {
            on = Identity(go)  at = Unsqueeze(i, both)
            e = ScatterND<reduction = "add">(a, at, x)  f = ScatterND<reduction = "add">(b, at, x)
        }>(trips, , table, w)
    }""",
        w=inputs.pop("w"),
        **CONSTANTS,
    )
    session = import_weft().InferenceSession(model)
    for _ in range(2):
        c, d = session.run(None, inputs)
        assert_close(c, inputs_for(100)["table"] + inputs["x"], 0)
        assert_close(d, inputs_for(100)["w"] + inputs["x"], 0)


@pytest.mark.parametrize(
    ("name", "node"), [("scatter-nd", "ScatterND"), ("scatter-elements-corner", "ScatterElements")]
)
def test_an_update_out_of_range_names_its_node(name, node):
    body = Body(BODIES[name].text.replace(READ, "row = Identity(s)"), None)
    words = feed(**inputs_for(100) | {"trips": np.int64(101)})
    refused("run", model_of(body), *words, "-o", "out", naming=[node, "index 100 is out of range"])


def test_a_plan_counts_a_table_once():
    model = differentiate(model_of(BODIES["scatter-nd"]), "y", "w")
    inputs = inputs_for(10_000)
    plan = json.loads(weft("plan", model, *feed(**inputs), "--ranks", 1, "--json").stdout)
    assert plan["peak_bytes"] < 1.5 * counters(model, **inputs)["peak_tensor_bytes"]
    assert plan["run_s"] < 0.2


# Results that take the memory of a carried value.

DENSE = {
    "map": "scaled = Mul(a, half)  b = Sin(scaled)",
    "scatter": """at = Unsqueeze(i, both)  top = ReduceMax(a, zero)  lower = Mul(top, half)
        b = ScatterND(a, at, lower)""",
    "mirror": "other = Slice(a, last, first, one, last)  b = Sub(a, other)",
    "mean": "mean = ReduceMean(a, zero)  less = Sub(a, mean)  b = Sin(less)",
    "shift": """head = Slice(a, zero, one)  rest = Slice(a, one, end)
        rolled = Concat<axis = 0>(rest, head)  b = Add(a, rolled)""",
}


def dense_model_of(text, emitted):
    return write(
        f"""m (double[n, {WIDTH}] table, int64 trips) => (double[] y, double[] seen) {{
        y, seen = Loop<body = body (int64 i, bool go, double[] a)
                               => (bool on, double[] b, double[] row) {{
            on = Identity(go)  row = {emitted}  {text}
        }}>(trips, yes, table)
    }}""",
        **CONSTANTS,
        yes=np.bool_(True),
        last=np.array([-1]),
        first=np.array([-WIDTH - 1]),
        end=np.array([1 << 30]),
    )


@pytest.mark.parametrize("emitted", ["ReduceMax(a, one)", "Identity(a)"])
@pytest.mark.parametrize("count", [200, 20_000])
@pytest.mark.parametrize("name", DENSE)
def test_a_result_in_place_spares_what_is_still_read(name, count, emitted):
    model = dense_model_of(DENSE[name], emitted)
    inputs = {"table": inputs_for(count)["table"], "trips": np.array(6)}
    got, expected = run(model, **inputs), ReferenceEvaluator(onnx.load(model)).run(None, inputs)
    assert_close(got["y"], expected[0], 1e-13)
    assert_close(got["seen"].ravel(), expected[1].ravel(), 1e-13)


@pytest.mark.parametrize("name", ["map", "scatter"])
def test_a_loop_keeps_one_copy_of_a_state_that_it_writes_over(name):
    """The other is the output."""
    table = inputs_for(20_000)["table"]
    model = dense_model_of(DENSE[name], "Identity(i)")
    counted = counters(model, table=table, trips=np.int64(20))
    assert counted["peak_tensor_bytes"] < 2.3 * table.nbytes


# Sequences. `items` is captured, and `l` is carried, at first with the same items.


def appended(i, items, s, held):
    t = stepped(s, items[i])
    return t, [*held, t]


def queued(i, items, s, held):
    t = stepped(s, held[0])
    return t, [*held[1:], t]


def stacked(i, items, s, held):
    t = stepped(s, held[len(held) - 1])
    return t, [t, *held[:-1]]


def replaced(i, items, s, held):
    t = stepped(s, held[i - 1])
    return t, held if i % 2 else [*held[:i], t, *held[i + 1 :]]


LISTS = {
    "append": Body(f"row = SequenceAt(items, i) {STEP} m = SequenceInsert(l, t)", appended),
    "queue": Body(
        f"""row = SequenceAt(l, nought) {STEP}
        k = SequenceErase(l, nought)  m = SequenceInsert(k, t)""",
        queued,
    ),
    "length": Body(
        f"""count = SequenceLength(l)  top = Sub(count, unit)  row = SequenceAt(l, top) {STEP}
        k = SequenceErase(l)  m = SequenceInsert(k, t, nought)""",
        stacked,
    ),
    "branch": Body(
        f"""back = Sub(i, unit)  row = SequenceAt(l, back) {STEP}
        odd = Mod(i, pair)  skips = Equal(odd, unit)
        m = If<then_branch = skip () => (seq(double[]) same) {{ same = Identity(l) }},
               else_branch = store () => (seq(double[]) new) {{
                   k = SequenceErase(l, i)  new = SequenceInsert(k, t, i) }}>(skips)""",
        replaced,
    ),
}


def list_model_of(body):
    return write(
        f"""m (double[n, {WIDTH}] w, double[1, {WIDTH}] x, int64 trips)
            => (double y, double total, double[] joined) {{
        items = SplitToSequence(w)
        last, final = Loop<body = body (int64 i, bool go, double[] s, seq(double[]) l)
                                    => (bool on, double[] t, seq(double[]) m) {{
            on = Identity(go)  {body.text}
        }}>(trips, , x, items)
        joined = ConcatFromSequence<axis = 0>(final)  running = CumSum(joined, nought)
        y = ReduceSumSquare<keepdims = 0>(running)  total = ReduceSum<keepdims = 0>(joined)
    }}""",
        **CONSTANTS,
    )


def list_inputs_for(count):
    return {name: array for name, array in inputs_for(count).items() if name != "table"}


@pytest.mark.parametrize("name", LISTS)
def test_sequences_have_their_values_and_derivatives(name):
    inputs = list_inputs_for(30)
    w = torch.tensor(inputs["w"], requires_grad=True)
    s, held = torch.tensor(inputs["x"]), list(w.split(1))
    for i in range(30):
        s, held = LISTS[name].step(i, w.split(1), s, held)
    y = (torch.cat(held).cumsum(0) ** 2).sum()
    (slope,) = torch.autograd.grad(y, w, create_graph=True)
    first = differentiate(list_model_of(LISTS[name]), "y", "w")
    got = run(differentiate(first, "w_grad", "w"), **inputs)
    assert_close(got["w_grad"], slope.detach(), 1e-11)
    assert_close(got["w_grad_grad"], torch.autograd.grad(slope.sum(), w)[0], 1e-10)


@pytest.mark.parametrize("name", LISTS)
def test_sequences_cost_in_proportion_to_their_length(name):
    """A short tensor that is no output lies in scratch memory, which no counter sees. So `joined`
    is an output, and the gradient is of a plain sum."""
    model = list_model_of(LISTS[name])
    check_growth(model, list_inputs_for)
    check_growth(differentiate(model, "total", "w"), list_inputs_for)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("far = Add(i, i)  row = SequenceAt(l, far)", "out of range: expected -5 to 4, got 6"),
        ("row = SequenceAt(l, half)", "position has the wrong type"),
        ("row = SequenceAt(l, both)", "position has the wrong shape"),
        ("k = SequenceInsert(l, i)  row = SequenceAt(k, i)", "expected float64, got int64"),
        ("k = SequenceInsert(l, l)  row = SequenceAt(k, i)", "expected a tensor, got a sequence"),
    ],
)
def test_a_misused_sequence_names_its_node(text, message):
    model = list_model_of(Body(f"{text} {STEP} m = Identity(l)", None))
    refused("run", model, *feed(**list_inputs_for(5)), "-o", "out", naming=["Sequence", message])
