"""weft plan, --trace and --profile, on the CPU."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto

from command import dense_model, feed, floats, node, port, refused, save_model, unary_model, weft
from text_models import traced_tasks, write

CPU = ("--devices", "cpu")


def plan(*flags):
    return json.loads(weft("plan", "model.onnx", "--json", *CPU, *flags).stdout)


def product_model(width):
    nodes = [node("MatMul", ["x", "w"], ["y"], name="fc")]
    save_model(nodes, [port("x", ["batch", width])], [port("y")], {"w": floats(width, width)})


def test_the_figures_of_a_product():
    product_model(256)
    figures = plan("--shape", "x=4096x256", "--workers", 2)
    rows, weights = 4096 * 256 * 4, 256 * 256 * 4
    assert figures["flops"] == 2 * 4096 * 256 * 256
    assert figures["weight_bytes"] == weights
    assert 0 <= figures["peak_bytes"] - (2 * rows + weights) < 1 << 16  # the kernel's scratch
    assert figures["traffic_bytes"] == 2 * rows + figures["tasks"] * weights
    assert figures["critical_path_tasks"] == 1
    assert figures["critical_path_s"] == pytest.approx(figures["work_s"] / figures["tasks"], 0.1)
    assert not figures["cut_short"]
    words = ["bench", "model.onnx", "--repeat", 1, "--warmup", 0, "--json", "--workers", 2, *CPU]
    run = json.loads(weft(*words, *feed(x=floats(4096, 256))).stdout)
    assert (run["tasks"], run["steps"]) == (figures["tasks"], figures["steps"])


TIMED_GRAPHS = {
    "cholesky": ("y = ai.weft.Cholesky(x)", "8192x8192"),
    "lu": ("s, y = ai.weft.SlogDet(x)", "8192x8192"),
    "qr": ("q, y = ai.weft.QR(x)", "4096x2048"),
    "on all cores": ("w, y = ai.weft.Eigh(x)", "1024x1024"),
    "layers": ("p = MatMul(x, m) h = Relu(p) q = MatMul(h, m) y = Softmax(q)", "10001x256"),
    "uneven tiles": ("e = Exp(x) t = Transpose(e) s = Softmax(t) y = ReduceSum(s)", "1009x1013"),
    "concat": ("a = Exp(x) b = Sin(x) y = Concat<axis = 0>(a, b)", "2048x2048"),
    "on the caller": ("a = Softmax(x) y = ReduceMax(a)", "4x8"),
}


@pytest.mark.parametrize("name", TIMED_GRAPHS)
@pytest.mark.parametrize(("ranks", "workers"), [(1, 1), (1, 64), (2, 1), (16, 8)])
@pytest.mark.parametrize("gflops", [30, 300])
def test_no_prediction_beats_the_work_or_the_critical_path(name, ranks, workers, gflops):
    statements, shape = TIMED_GRAPHS[name]
    write(f"g (float[] x) => (float[] y) {{ {statements} }}", m=floats(256, 256))
    cluster = ["--ranks", ranks, "--workers", workers, "--core-gflops", gflops]
    figures = plan("--shape", f"x={shape}", *cluster)
    predicted = figures["run_s"] * (1 + 1e-5)  # the figures have six digits
    assert predicted >= figures["critical_path_s"] > 0
    assert predicted >= figures["work_s"] / (ranks * workers)
    if ranks * workers == 1:  # only the overhead of tasks comes on top of the work
        assert figures["run_s"] <= 1.1 * figures["work_s"] + 50e-6 * (figures["tasks"] + 1)
    assert figures["tasks"] == sum(rank["tasks"] for rank in figures["ranks"])


def test_a_plan_may_be_larger_than_memory():
    product_model(16)
    assert plan("--shape", f"batch={1 << 34}")["peak_bytes"] > 1 << 41


def test_named_dimensions_are_shared():
    inputs = [port("a", ["n", 3]), port("b", ["n", 1])]
    save_model([node("Add", ["a", "b"], ["y"])], inputs, [port("y")])
    assert plan("--shape", "b=5x1") == plan("--shape", "n=5")
    assert plan("--shape", "n=5")["traffic_bytes"] == 4 * (15 + 5 + 15)


def test_a_plan_says_where_it_stops():
    nodes = [node("Reshape", ["x", "shape"], ["r"]), node("Neg", ["r"], ["y"])]
    save_model(nodes, [port("x", [6]), port("shape", [2], TensorProto.INT64)], [port("y")])
    assert plan()["cut_short"]
    assert "stops at a computed value" in weft("plan", "model.onnx").stdout
    assert not plan(*feed(shape=np.array([2, 3])))["cut_short"]


@pytest.mark.parametrize(
    ("flags", "status", "text"),
    [
        ([], 1, "--shape x="),
        (["--shape", "x=2x"], 2, "expected NAME=2x3"),
        (["--shape", "x=-2x4"], 2, "expected NAME=2x3"),
        (["--shape", "z=2"], 1, "'z'"),
        (["--shape", "batch=2x2"], 2, "one length"),
        (["--shape", "x=2x5"], 1, "expected [batch,4], got [2,5]"),
    ],
)
def test_bad_shapes(flags, status, text):
    dense_model()
    refused("plan", "model.onnx", *flags, naming=[text], status=status)


def test_a_trace_has_every_task_and_no_overlap():
    product_model(256)
    words = ["--repeat", 2, "--json", "--workers", 2, "--trace", "trace.json", *CPU]
    run = json.loads(weft("bench", "model.onnx", *feed(x=floats(2048, 256)), *words).stdout)
    tasks = traced_tasks()
    assert len(tasks) == run["tasks"] > 3
    assert {(task["name"], task["cat"], task["pid"]) for task in tasks} == {("MatMul", "cpu", 0)}
    ends = dict.fromkeys([0, 1], 0.0)
    for task in sorted(tasks, key=lambda task: task["ts"]):
        assert task["ts"] >= ends[task["tid"]] - 0.002
        ends[task["tid"]] = task["ts"] + task["dur"]


@pytest.mark.parametrize(
    ("name", "shown"), [('a"\\\né'.encode(), 'a"\\\né'), (b"ab\xff\xfecd", "ab??cd")]
)
def test_the_callers_work_is_traced_under_any_name(name, shown):
    model = onnx.load(unary_model("Neg"))
    model.graph.node[0].name = "@" * len(name)
    Path("model.onnx").write_bytes(model.SerializeToString().replace(b"@" * len(name), name))
    weft("run", "model.onnx", *feed(x=floats(3)), "-o", "out", "--trace", "trace.json")
    (task,) = traced_tasks()
    assert (task["name"], task["cat"], task["args"]["first_node"]) == ("Neg", "cpu", shown)


def test_a_trace_is_whole_or_absent():
    dense_model()
    words = ["run", "model.onnx", "-o", "out", "--trace"]
    refused(*words, "no/trace.json", *feed(x=floats(2, 4)), naming=["no/trace.json"])
    refused(*words, "trace.json", *feed(x=floats(2, 5)), naming=["wrong shape"])


def test_a_profile_leaves_stdout_to_the_results():
    product_model(256)
    words = ["--json", "--profile", "--workers", 2, *CPU]
    result = weft("bench", "model.onnx", *feed(x=floats(2048, 256)), *words)
    rows = {line.split("  ")[0]: line.split() for line in result.stderr.splitlines()}
    assert rows["MatMul"][1] == str(json.loads(result.stdout)["steps"])
    assert rows["MatMul"][-1] == "100.0%"
    assert rows["runs"] == ["runs", "11"]
    assert {"cpu 0", "cpu 1", "bytes moved"} <= rows.keys()
    assert "idle" in rows["worker"]
