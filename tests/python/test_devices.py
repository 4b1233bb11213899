"""Whole models on OpenCL and CUDA, alone and beside the CPU. A kind that is absent is skipped."""

import json
import os
from functools import cache
from pathlib import Path

import numpy as np
import pytest

from command import PROGRAM, dense_model, feed, floats, node, port, refused, save_model, weft
from runtimes import Runtime, check_outputs, peer
from test_patterns import MASKINGS, attention_case
from test_real_models import file_or_skip
from text_models import assert_close, differentiate, run, traced_tasks, write

TRACE = ("--trace", "trace.json")


@cache
def machine():
    return weft("devices").stdout


@pytest.fixture(params=["opencl", "cuda"])
def kind(request, monkeypatch):
    if f"{request.param} device" not in machine():
        pytest.skip(f"there is no {request.param} device")
    monkeypatch.setenv("WEFT_HISTORY", "times")
    return request.param


def kinds_in_trace():
    return {event["cat"] for event in traced_tasks() if event["dur"] > 0}


@pytest.mark.parametrize(("model", "shape"), [("minilm", (2, 13)), ("resnet50", (1, 3, 224, 224))])
def test_real_models(kind, model, shape):
    file_or_skip(model)
    expected = peer("onnxruntime").outputs(model, shape)
    for devices in ([kind], ["cpu", kind]):
        runtime = Runtime("weft", (str(PROGRAM),), ("--devices", ",".join(devices), *TRACE))
        check_outputs(runtime.outputs(model, shape), expected)
        # A real GPU may rightly get everything.
        assert kinds_in_trace() >= set(devices) - ({"cpu"} if "GPU" in machine() else set())
        assert kinds_in_trace() <= set(devices)


LOOP = """
steps (double[n] x, double[n] a, int64 trips) => (double y) {
    last = Loop<body = body (int64 i, bool go, double[n] u) => (bool on, double[n] next) {
        on = Identity(go)
        p = Mul(u, a)
        next = Sin(p)
    }>(trips, , x)
    y = ReduceSum<keepdims = 0>(last)
}"""


@pytest.mark.parametrize("length", [4, 100_000])
def test_loop_gradients(kind, length):
    x, a = floats(length, dtype=np.float64), floats(length, seed=1, dtype=np.float64)
    u, by_x, by_a = x, 1, 0
    for _ in range(5):
        slope = np.cos(u * a)
        u, by_x, by_a = np.sin(u * a), slope * a * by_x, slope * (u + a * by_a)
    model = differentiate(write(LOOP), "y", "x,a")
    for devices in ([kind], ["cpu", kind]):
        got = run(model, "--devices", ",".join(devices), *TRACE, x=x, a=a, trips=np.int64(5))
        for name, expected in {"y": u.sum(), "x_grad": by_x, "a_grad": by_a}.items():
            assert_close(got[name], expected, 1e-12)
        assert kinds_in_trace() == set(devices)


@pytest.mark.parametrize("masking", MASKINGS)
def test_attention_is_one_launch_with_the_values_of_its_long_form(kind, masking):
    path, inputs = attention_case(masking, np.float32)
    inputs["mask"][7], inputs["mask"][140] = -np.inf, np.finfo(np.float32).min
    inputs["k"][0, 1, 150, 0] = inputs["v"][1, 2, 299, 0] = np.nan
    expected = run(path, "--devices", "cpu", "--rewrites", "off", **inputs)["y"]
    y = run(path, "--devices", kind, **inputs)["y"]
    np.testing.assert_allclose(y, expected, rtol=0, atol=6e-6)
    plan = json.loads(weft("plan", path, *feed(**inputs), "--devices", kind, "--json").stdout)
    assert plan["steps"] <= 3


@pytest.mark.parametrize("scheduler", ["dmdas", "eager", "lws"])
def test_prefer_is_obeyed(kind, scheduler, monkeypatch):
    monkeypatch.setenv("STARPU_SCHED", scheduler)
    w, b = dense_model()
    x = floats(12, 4)
    for preferred in ("cpu", kind):
        flags = ["--devices", f"cpu,{kind}", "--prefer", preferred, "--tile", 4, *TRACE]
        assert_close(run("model.onnx", *flags, x=x)["y"], np.maximum(x @ w + b, 0), 1e-5)
        assert kinds_in_trace() == {preferred}


def test_tiles_pass_between_kinds(kind, monkeypatch):
    """Under `eager` any worker takes any task, and the transposes read across all the tiles."""
    monkeypatch.setenv("STARPU_SCHED", "eager")
    nodes = []
    for i in range(6):
        nodes += [node("Neg", [f"t{i}"], [f"n{i}"]), node("Transpose", [f"n{i}"], [f"u{i}"])]
        nodes += [node("Add", [f"u{i}", f"n{i}"], [f"t{i + 1}"])]
    save_model(nodes, [port("t0", [90, 90])], [port("t6", [90, 90])])
    x = expected = floats(90, 90)
    for _ in range(6):
        expected = -expected.T - expected
    for devices in (kind, f"cpu,{kind}"):
        got = run("model.onnx", "--devices", devices, "--tile", 7, t0=x)["t6"]
        np.testing.assert_array_equal(got, expected)


def test_times_are_kept_and_leave_the_plan_alone(kind):
    dense_model()
    words = ["bench", "model.onnx", *feed(x=floats(64, 4)), "--json", "--tile", 8]
    words += ["--devices", f"cpu,{kind}"]
    first = json.loads(weft(*words).stdout)
    size = Path("times").stat().st_size
    assert json.loads(weft(*words).stdout)["tasks"] == first["tasks"]
    Path("times").write_bytes(b"\xff" * size)
    assert json.loads(weft(*words).stdout)["tasks"] == first["tasks"]
    assert set(Path("times").read_bytes()) != {0xFF}


def test_options_that_cannot_be_met():
    dense_model()
    words = ["run", "model.onnx", *feed(x=floats(2, 4)), "-o", "out"]
    hidden = {**os.environ, "OCL_ICD_VENDORS": str(Path.cwd()), "CUDA_VISIBLE_DEVICES": ""}
    for absent in ("opencl", "cuda"):
        refused(*words, "--devices", f"cpu,{absent}", naming=[f"no {absent} device"], env=hidden)
        refused(*words, "--prefer", absent, naming=[f"no {absent} device"], env=hidden)
    refused(*words, "--devices", "cpu", "--prefer", "cuda", naming=["cuda is not among"])
    refused(*words, "--devices", "cuda", "--stop-on-nan", naming=["needs the CPU"])


def test_the_default_does_not_load_pocl():
    if "GPU" in machine():
        pytest.skip("a GPU's driver is loaded together with every other")
    dense_model()
    words = ["run", "model.onnx", *feed(x=floats(1 << 18, 4)), "-o", "out"]
    loaded = weft(*words, env={**os.environ, "LD_DEBUG": "files"}).stderr
    assert "libstarpu" in loaded
    assert "libpocl" not in loaded
