"""weft plan --ranks: loops, shared memory bandwidth, planning, and the node that limits scaling."""

import json

import numpy as np
import onnx
import pytest

from command import floats, refused, weft
from text_models import counters, differentiate, write

CPU = ("--devices", "cpu")


def predict(*flags, path="model.onnx", ranks=1, workers=2):
    cluster = ["--ranks", ranks, "--workers", workers, "--core-gflops", 100]
    return json.loads(weft("plan", path, "--json", *CPU, *cluster, *flags).stdout)


def loop(count, body="n = Tanh(s)", rows=""):
    """y is x after so many iterations. `rows` names a value that each iteration emits."""
    emitted = f", float[] {rows}" if rows else ""
    return write(
        f"""g (float[] x) => (float[] y) {{
            {"last, all" if rows else "last"} = Loop(count, yes, x) <body =
                b (int64 i, bool c, float[] s) => (bool d, float[] n{emitted})
                {{ d = Identity(c) {body} }}>
            y = {"ReduceSum(all)" if rows else "Neg(last)"}
        }}""",
        count=np.array(count),
        yes=np.array(True),
        m=floats(256, 256),
    )


SCAN = """g (float[] x, float[] h) => (float[] y) {
    last, all = Scan<num_scan_inputs = 1, body = b (float[] s, float[] r) => (float[] n, float[] e)
        { p = Mul(s, r) n = Tanh(p) e = Sin(n) }>(h, x)
    t = Mul(all, last) y = ReduceSum(t)
}"""


def assert_counts_a_run(path, **inputs):
    shapes = [f"--shape={name}={'x'.join(map(str, x.shape))}" for name, x in inputs.items()]
    predicted = predict(*shapes, path=path)
    real = counters(path, "--workers", 2, *CPU, **inputs)
    assert not (predicted["cut_short"] or predicted["counts_loops_once"])
    assert (predicted["tasks"], predicted["steps"]) == (real["tasks"], real["steps"])
    return predicted, real


@pytest.mark.parametrize("count", [0, 1, 3, 5, 700])
def test_a_loop_counts_as_in_a_run(count):
    assert_counts_a_run(loop(count, "p = MatMul(s, m) n = Tanh(p)"), x=floats(128, 256))


@pytest.mark.parametrize("rows", ["", "e"])
def test_a_backward_pass_counts_as_in_a_run(rows):
    path = differentiate(loop(400, "n = Tanh(s) e = Sin(n)", rows), "y", "x")
    predicted, real = assert_counts_a_run(path, x=floats(64, 256))
    assert predicted["peak_bytes"] >= real["peak_tape_bytes"] > 400 * 64 * 256 * 4 / 2
    assert predicted["peak_bytes"] < 1.5 * real["peak_tensor_bytes"]


def test_a_scan_and_its_gradient_count_as_in_a_run():
    inputs = {"x": floats(500, 4096), "h": floats(4096)}
    assert_counts_a_run(write(SCAN), **inputs)
    assert_counts_a_run(differentiate(write(SCAN), "y", "x,h"), **inputs)


def test_nested_loops_multiply_and_take_no_longer_to_predict():
    inner = """n = Loop(count, yes, s) <body = inner (int64 j, bool e, float[] t)
               => (bool f, float[] u) { f = Identity(e) u = Tanh(t) }>"""
    few, many = (
        predict("--shape", "x=1024x1024", path=differentiate(loop(count, inner), "y", "x"))
        for count in (1000, 1000000)
    )
    for key in ("flops", "tasks", "run_s"):
        assert many[key] == pytest.approx(1e6 * few[key], rel=0.05)
    assert many["planning_s"] == few["planning_s"]


def test_a_loop_of_unknown_length_is_counted_once():
    write("""g (float[] x) => (float[] y) <bool yes = {1}, float limit = {9}> {
        y = Loop(, yes, x) <body = b (int64 i, bool c, float[] s) => (bool d, float[] n)
            { n = Add(s, s) top = ReduceMax<keepdims = 0>(n) d = Less(top, limit) }>
    }""")
    figures = predict("--shape", "x=1000")
    assert figures["counts_loops_once"] and figures["stages"] == 1
    assert "counted once" in weft("plan", "model.onnx", "--shape", "x=1000").stdout


def test_a_carried_grid_sends_only_its_halos_in_each_iteration():
    roll = "a, b = Split<axis = 0>(s, cut) r = Concat<axis = 0>(b, a) n = Add(r, s)"

    def sent(count):
        model = onnx.load(loop(count, roll))
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.array([1, 4095]), "cut"))
        onnx.save(model, "model.onnx")
        return [rank["sent_bytes"] for rank in predict("--shape", "x=4096x4096", ranks=4)["ranks"]]

    assert np.subtract(sent(1100), sent(100)) == pytest.approx([1000 * 4096 * 4] * 4)


def test_workers_share_the_memory_bandwidth():
    write("g (float[] x) => (float[] y) { y = Neg(x) }")
    moved = 2 * 4 * 32768**2

    def seconds(workers, *flags):
        return predict("--shape", "x=32768x32768", *flags, workers=workers)["run_s"]

    assert seconds(8) == pytest.approx(seconds(1) / 8, rel=0.05)
    assert seconds(64) == pytest.approx(moved / 200e9, rel=0.05)
    assert seconds(64, "--memory-gbytes", 50.5) == pytest.approx(moved / 50.5e9, rel=0.05)


def test_planning_is_charged_once():
    figures = predict("--shape", "x=64x256", path=loop(1000))
    assert figures["planning_s"] > 0
    assert figures["predicted_s"] == pytest.approx(figures["run_s"] + figures["planning_s"], 1e-4)


PRODUCT = "a = Relu(x) y = MatMul(a, m)"
LIMITS = {
    "too_few_tasks": ("a = Relu(x) w, y = ai.weft.Eigh(a)", "200x200", 1, [], "w"),
    "critical_path": ("y = ai.weft.Cholesky(x)", "4096x4096", 1, [], "y"),
    "memory_bandwidth": ("y = Neg(x)", "16384x16384", 1, [], "y"),
    "network": ("a = Softmax(x) y = MatMul(a, a)", "8192x8192", 4, ["--network-gbits", 0.5], "y"),
    "submission": ("y = Neg(x)", "16384x16", 1, ["--tile", 4], "y"),
}


@pytest.mark.parametrize("cause", LIMITS)
def test_the_limit_is_named(cause):
    statements, shape, ranks, flags, name = LIMITS[cause]
    write(f"g (float[] x) => (float[] y) {{ {statements} }}")
    flags = ["--shape", f"x={shape}", *flags]
    limit = predict(*flags, ranks=ranks, workers=64)["limit"]
    assert (limit["node"], limit["cause"]) == (name, cause)
    assert 0.3 < limit["lost_share"] <= 1
    cluster = ["--ranks", ranks, "--workers", 64, "--core-gflops", 100]
    text = weft("plan", "model.onnx", *flags, *cluster).stdout
    assert f"limited by node '{name}' ({limit['op']})" in text


def test_a_run_that_scales_has_no_limit():
    write(f"g (float[] x) => (float[] y) {{ {PRODUCT} }}", m=floats(1024, 1024))
    assert predict("--shape", "x=1048576x1024", ranks=4, workers=16)["limit"] is None


@pytest.mark.parametrize(
    ("name", "shown"), [("é".encode() * 60, "..." + "é" * 26), (b"a\xff\x1bb", "a?\x1bb")]
)
def test_the_limit_may_have_any_name(name, shown):
    model = onnx.load(write("g (float[] x) => (float[] y) { y = Neg(x) }"))
    model.graph.node[0].name = "@" * len(name)
    with open("model.onnx", "wb") as file:
        file.write(model.SerializeToString().replace(b"@" * len(name), name))
    assert predict("--shape", "x=99", workers=64)["limit"]["node"] == shown
    words = ["--shape", "x=99", "--ranks", 1, "--workers", 64, "--core-gflops", 100]
    assert "\x1b" not in weft("plan", "model.onnx", *words).stdout


def test_a_core_with_narrow_vectors_is_quicker_at_scalar_work_for_its_flops():
    """Products of equal speed on vectors of half the width take twice the pace."""

    def ratio(nodes, shape):
        write(f"g (float[] x) => (float[] y) {{ {nodes} }}", axis=np.array(0))
        words = ["--shape", f"x={shape}", "--core-gbytes", 10000, "--memory-gbytes", 10000]
        narrow, wide = (predict(*words, *isa, workers=1) for isa in (["--core-isa", "avx2"], []))
        assert (narrow["core_isa"], wide["core_isa"]) == ("avx2", "avx512")
        return narrow["run_s"] / wide["run_s"]

    assert ratio("y = CumSum(x, axis)", 1 << 24) == pytest.approx(0.5, abs=0.05)
    assert ratio("y = MatMul(x, x)", "2048x2048") == pytest.approx(1, abs=0.1)
    words = ["plan", "model.onnx", "--shape", "x=4x4", "--core-isa", "neon"]
    refused(*words, "--ranks", 1, naming=["avx512, not 'neon'"])
    refused(*words, naming=["need --ranks"], status=2)


@pytest.mark.parametrize("flag", ["core-gflops", "core-gbytes", "memory-gbytes", "network-gbits"])
def test_speeds_are_checked(flag):
    words = ["plan", loop(1), "--shape", "x=4", f"--{flag}"]
    refused(*words, 0, "--ranks", 1, naming=[flag], status=2)
    refused(*words, 1.5, naming=["need --ranks"], status=2)
