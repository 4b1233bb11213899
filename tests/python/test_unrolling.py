"""Long loops over large fields, which run several iterations as one function."""

import json

import numpy as np
import pytest
import torch

from command import feed, floats, weft
from ranks import needs_mpi, outputs_on
from text_models import assert_close, counters, differentiate, run, write

SHAPE, STEPS = (256, 512), 70  # two fields of 1 MiB, and two iterations left over
CONSTANTS = {
    "border": np.array([1, 0, 1, 0]),
    "zero": np.array([0]),
    "two": np.array([2]),
    "rows": np.array([SHAPE[0]]),
    "end": np.array([SHAPE[0] + 2]),
    "source": np.array([[100, 7]]),
    "probes": np.array([[100, 7], [103, 7], [90, 7], [255, 511]]),
    "yes": np.bool_(True),
    "most": np.int64(STEPS - 4),
}
STEP = """
    padded = Pad(u, border)  above = Slice(padded, zero, rows)  below = Slice(padded, two, end)
    near = Add(above, below)  pull = Mul(c, near)  free = Sub(pull, before)
    next = ScatterND<reduction = "add">(free, source, push)
    now = Identity(u)  heard = GatherND(next, probes)"""
STATE, RESULTS = "double[] u, double[] before", "double[] next, double[] now, double[] heard"


def scan():
    return f"""Scan<num_scan_inputs = 1, body = step ({STATE}, double[] push) => ({RESULTS}) {{
        {STEP} }}>(x, x, pulse)"""


def loop(condition, given="yes"):
    return f"""Loop<body = step (int64 i, bool go, {STATE}) => (bool on, {RESULTS}) {{
        on = {condition}  push = Gather(pulse, i)  {STEP} }}>(trips, {given}, x, x)"""


LOOPS = {
    "scan": scan(),
    "count": loop("Less(i, most)", given=""),
    "passed-condition": loop("Identity(go)"),
    "true-condition": loop("Constant<value = bool {1}>()"),
}


def model_of(text):
    forward = write(
        f"""m (double[a, b] x, double[a, b] c, double[t, 1] pulse, int64 trips) => (double y) {{
        last, previous, traces = {text}
        energy = ReduceSumSquare<keepdims = 0>(last)  misfit = ReduceSumSquare<keepdims = 0>(traces)
        y = Add(energy, misfit)
    }}""",
        **CONSTANTS,
    )
    return differentiate(forward, "y", "x,c,pulse")


def inputs_for(steps=STEPS):
    x, c = (floats(*SHAPE, seed=seed, dtype=np.float64) for seed in (0, 1))
    pulse = floats(steps, 1, dtype=np.float64)
    return {"x": x, "c": 0.5 + 0.1 * np.tanh(c), "pulse": pulse, "trips": np.int64(steps)}


def in_torch(steps):
    inputs = inputs_for()
    x, c, pulse = (torch.tensor(inputs[k], requires_grad=True) for k in ("x", "c", "pulse"))
    u, before, y = x, x, 0
    for i in range(steps):
        padded = torch.nn.functional.pad(u, (0, 0, 1, 1))
        u, before = c * (padded[:-2] + padded[2:]) - before, u
        u[100, 7] += pulse[i, 0]
        y = y + (u[tuple(CONSTANTS["probes"].T)] ** 2).sum()
    y = y + (u**2).sum()
    gradients = torch.autograd.grad(y, (x, c, pulse))
    return dict(zip(("y", "x_grad", "c_grad", "pulse_grad"), (y.detach(), *gradients), strict=True))


@pytest.fixture(scope="module", name="expected")
def expected_outputs():
    return in_torch(STEPS)


def check(got, expected):
    for name, value in expected.items():
        assert_close(got[name], value, 1e-11)


def plan_of(model, *flags, **inputs):
    return json.loads(weft("plan", model, *feed(**inputs), "--json", *flags).stdout)


@pytest.mark.parametrize("name", LOOPS)
def test_strides_give_the_values_of_single_iterations(name, expected):
    model = model_of(LOOPS[name])
    check(run(model, **inputs_for()), expected)
    assert plan_of(model, **inputs_for())["stages"] < STEPS
    assert plan_of(model, **inputs_for(20))["stages"] > 2 * 20


def test_a_live_condition_is_read_after_every_iteration():
    check(run(model_of(loop("Less(i, most)")), **inputs_for()), in_torch(STEPS - 3))


def test_checkpoints_keep_the_strides_and_the_bits():
    model, inputs, limit = model_of(scan()), inputs_for(202), ["--memory-limit", "160M"]
    assert counters(model, *limit, **inputs)["recomputed_iterations"] > 0
    whole, recomputed = run(model, **inputs), run(model, *limit, **inputs)
    for name, value in whole.items():
        np.testing.assert_array_equal(recomputed[name], value)


def test_a_prediction_counts_the_tasks_and_the_tape_of_strides():
    model, inputs = model_of(scan()), inputs_for(202)
    predicted, real = plan_of(model, **inputs), counters(model, **inputs)
    assert predicted["tasks"] == pytest.approx(real["tasks"], rel=0.1)
    assert predicted["peak_bytes"] == pytest.approx(real["peak_tensor_bytes"], rel=0.2)


@pytest.mark.parametrize("flags", [["--tile", 100], ["--random-grids", 2]])
def test_strides_on_other_grids(flags, expected):
    check(run(model_of(scan()), *flags, **inputs_for()), expected)


@needs_mpi
def test_strides_on_ranks(expected):
    check(outputs_on(2, model_of(scan()), *feed(**inputs_for())), expected)
