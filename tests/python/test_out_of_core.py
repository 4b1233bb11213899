"""--memory-limit and --spill: jobs that are larger than the limit run, or are refused at once."""

import os
import re
import resource
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from scipy.special import softmax

from background import started, wait_until
from command import PROGRAM, feed, files_under, floats, peak_bytes, refused, weft
from library import SANITIZER_FLAGS
from text_models import assert_close, counters, differentiate, run, write

RUN = ("run", "model.onnx", "-o", "out")
SPILL = ("--spill", "spill")
MIB = 1 << 20

# Each step needs a sum over all the rows, so a, b and c are whole and live at once.
CENTRING = """centring (float[n,k] x) => (float[n,k] y) <int64[1] rows = {0}> {
    a = Softmax (x)     sa = ReduceMean (a, rows)   a2 = Sub (a, sa)
    b = Softmax (a2)    sb = ReduceMean (b, rows)   b2 = Sub (b, sb)
    c = Softmax (b2)    sc = ReduceMean (c, rows)   y = Sum (a, b, c, sc)
}"""
LAYERS = """layers (float[n,512] x) => (float[n,512] y) {
    a = MatMul (x, w0)  b = Gemm <transB = 1> (a, w1)  c = MatMul (b, w2)  d = MatMul (c, w3)
    e = MatMul (d, w4)  f = Gemm <transB = 1> (e, w5)  g = MatMul (f, w6)  y = MatMul (g, w7)
}"""


def centred(x):
    a = softmax(x.astype(np.float64), axis=1)
    b = softmax(a - a.mean(axis=0), axis=1)
    c = softmax(b - b.mean(axis=0), axis=1)
    return a + b + c + c.mean(axis=0)


def layers_model(dtype=np.float32):
    """8 MiB of weights, in a file of their own. Returns an input and its result."""
    weights = {f"w{i}": (floats(512, 512, seed=i) / 22).astype(dtype) for i in range(8)}
    casts = "".join(f"{name} = Cast <to = 1> (stored_{name})\n" for name in weights)
    write(LAYERS.replace("{", "{" + casts), **{f"stored_{k}": w for k, w in weights.items()})
    onnx.save(onnx.load("model.onnx"), "model.onnx", save_as_external_data=True, location="data")
    x = y = floats(64, 512)
    for i, w in enumerate(weights.values()):
        y = y @ (w.T if i % 4 == 1 else w).astype(np.float64)
    return x, y


def needed(*words):
    message = weft(*words, status=1).stderr
    number, unit = re.search(r"needs ([\d.]+) (.)iB of memory", message).groups()
    return float(number), unit


@pytest.mark.parametrize("flags", [(), ("--workers", 1), ("--workers", 4), ("--tile", 100)])
def test_spilling_changes_no_bit(flags):
    model, x = write(CENTRING), floats(4000, 512)
    spilling = (*flags, "--memory-limit", "6M", *SPILL)
    got = run(model, *spilling, x=x)["y"]
    assert_close(got, centred(x), 1e-5)
    np.testing.assert_array_equal(got, run(model, *flags, x=x)["y"])
    assert os.listdir("spill") == []


def test_the_counters_tell_memory_from_disk():
    figures = counters(write(CENTRING), "--memory-limit", "6M", *SPILL, x=floats(4000, 512))
    assert figures["peak_tensor_bytes"] <= 6 * MIB
    assert figures["peak_spilled_bytes"] >= 16 * MIB


def test_the_figure_in_a_refusal_is_enough_and_not_much_more():
    write(CENTRING)
    x = floats(4000, 512)
    words = [*RUN, *feed(x=x), "--memory-limit"]
    refused(*words, "6M", naming=["of memory, and the limit is 6.0 MiB", "--spill"])
    figure, unit = needed(*words, "6M")
    assert unit == "M"
    assert 3 * x.nbytes < figure * MIB < 4 * x.nbytes
    weft(*words, f"{figure}M")
    assert_close(np.load("out/y.npy"), centred(x), 1e-5)


def test_the_figure_allows_for_outputs_that_it_would_bring_into_memory():
    text = CENTRING.replace("k] y)", "k] y, float[] top)")
    write(text.replace("sc)\n}", "sc)  top = Slice (y, rows, ends) }"), ends=np.array([900]))
    words = [*RUN, *feed(x=floats(4000, 512)), "--memory-limit"]
    figure, unit = needed(*words, "6M")
    weft(*words, f"{figure}{unit}")
    np.testing.assert_array_equal(np.load("out/top.npy"), np.load("out/y.npy")[:900])


def test_scratch_memory_cannot_spill():
    write(CENTRING)
    words = [*RUN, *feed(x=floats(4000, 512)), *SPILL, "--memory-limit"]
    refused(*words, "1K", naming=["of memory, and the limit is 1.0 KiB"])


def test_the_resident_size_stays_near_the_limit():
    """The input, the output and three more tensors have 128 MiB each."""
    write(CENTRING)
    x = floats(64, 512)
    words = [*RUN, "-i", "x=x.npy", "--memory-limit", "32M", *SPILL, "--workers", 2]
    feed(x=np.tile(x, (1024, 1)))
    assert peak_bytes(*words) < (32 + 256) * MIB
    y = np.load("out/y.npy").reshape(1024, 64, 512)
    assert_close(y.min(axis=0), centred(x), 1e-5)
    assert_close(y.max(axis=0), centred(x), 1e-5)


@pytest.mark.skipif(bool(SANITIZER_FLAGS), reason="a sanitizer has its own malloc")
def test_tensors_that_grow_leave_no_freed_pages_resident():
    write("""m (float[n,k] x) => (float[] y) <int64 trips = {24}, bool go = {1}> {
        z = Loop (trips, go, x) <body = b (int64 i, bool c, float[] s) => (bool d, float[] r) {
            d = Identity (c)  e = Concat <axis = 0> (s, x)  r = Softmax <axis = 0> (e) }>
        y = ReduceSum <keepdims = 0> (z)
    }""")
    words = [*RUN, "--memory-limit", "100M", "--workers", 2, "--devices", "cpu"]
    program, whole = (peak_bytes(*words, *feed(x=floats(rows, 512))) for rows in (20, 600))
    assert whole - program < 125 * MIB


@pytest.mark.parametrize("output", ["out", "new/folders", "out.npz"])
def test_inputs_and_outputs_need_no_spill_folder(output):
    write("m (float[n,k] x) => (float[n,k] y, float[n,k] z) { y = Neg (x)  z = Abs (x) }")
    x = floats(2000, 512)
    weft("run", "model.onnx", *feed(x=x), "-o", output, "--memory-limit", "1M")
    is_archive = output.endswith(".npz")
    got = np.load(output) if is_archive else {n: np.load(f"{output}/{n}.npy") for n in "yz"}
    np.testing.assert_array_equal(got["y"], -x)
    np.testing.assert_array_equal(got["z"], abs(x))
    assert len(files_under()) == (3 if is_archive else 4)


def test_large_sequences_and_strings_as_outputs():
    write("""m (float[n,k] x) => (seq(float[n,k]) s, string[n,k] t) {
        s = SequenceConstruct (x, x)  t = Cast <to = 8> (x) }""")
    x = np.ones((100, 400), np.float32)
    weft(*RUN, *feed(x=x), "--memory-limit", "1M", *SPILL)
    np.testing.assert_array_equal(np.load("out/t.npy").astype(np.float32), x)
    assert Path("out/s.pb").stat().st_size > 2 * x.nbytes


def test_an_output_may_replace_its_own_input():
    write("m (float[n,k] y0) => (float[n,k] y) { y = Transpose (y0) }")
    x = floats(1000, 500)
    np.save("y.npy", x)
    weft("run", "model.onnx", "-i", "y.npy", "-o", ".", "--memory-limit", "1M", "--overwrite")
    np.testing.assert_array_equal(np.load("y.npy"), x.T)


def test_weights_stream_from_their_file():
    x, y = layers_model()
    flags = ("--memory-limit", "4M", "--workers", 2)
    assert_close(run("model.onnx", *flags, x=x)["y"], y, 1e-5)
    assert counters("model.onnx", *flags, x=x)["weight_bytes"] <= 2 * MIB


def test_computed_weights_spill():
    x, y = layers_model(np.float64)
    flags = ("--workers", 2, "--memory-limit")
    assert_close(run("model.onnx", *flags, "4M", *SPILL, x=x)["y"], y, 1e-5)
    figure, unit = needed(*RUN, *feed(x=x), *flags, "4M")
    assert_close(run("model.onnx", *flags, f"{figure}{unit}", x=x)["y"], y, 1e-5)


def test_a_factorisation_and_its_gradient_spill():
    model = write("m (double[n,n] a) => (double[n,n] l) { l = ai.weft.Cholesky (a) }")
    gradient = differentiate(model, "l", "a")
    half = floats(768, 768, dtype=np.float64)
    a = half @ half.T + 768 * np.eye(768)
    got = run(gradient, "--tile", 128, "--workers", 2, "--memory-limit", "4M", *SPILL, a=a)
    assert_close(got["l"], np.linalg.cholesky(a), 1e-12)
    assert_close(got["a_grad"], run(gradient, a=a)["a_grad"], 1e-10)


STACKING = """stacking (int64 trips, float[k] x) => (float[k] last, float[t,k] all) {
    last, all = Loop (trips, "", x) <body = step (int64 i, bool go, float[k] v)
            => (bool on, float[k] w, float[k] row) {
        on = Identity (go)  w = Neg (v)  row = Identity (w)
    }>
}"""


def test_a_loops_rows_spill():
    x = floats(10_000)
    got = run(write(STACKING), "--memory-limit", "1M", *SPILL, trips=np.int64(100), x=x)
    np.testing.assert_array_equal(got["all"], np.outer(np.resize([-1, 1], 100), x))


def test_no_spill_file_outlives_a_kill():
    write("""m (int64 trips, float[k] x) => (float[k] y) {
        y = Loop (trips, "", x) <body = step (int64 i, bool go, float[k] v)
            => (bool on, float[k] w) { on = Identity (go)  w = Sin (v) }> }""")
    words = [*RUN, *feed(trips=np.int64(2**62), x=floats(1 << 18)), "--memory-limit", "1M", *SPILL]
    with started(*words, "--workers", 1) as job:
        wait_until(lambda: "/spill/" in Path(f"/proc/{job.pid}/maps").read_text(), job)
    assert files_under() == ["model.onnx", "trips.npy", "x.npy"]


def test_a_spill_folder_that_cannot_be_used():
    write(CENTRING)
    words = [*RUN, *feed(x=floats(2, 2)), "--spill"]
    refused(*words, "no/such", naming=["spill: no/such: cannot make this folder"])
    refused(*words, "x.npy", naming=["spill: x.npy", "Not a directory"])


def test_a_disk_that_fills_keeps_the_earlier_results():
    def small_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (10 * MIB, 10 * MIB))

    write(CENTRING)
    words = [*RUN, *feed(x=floats(4000, 512)), "--memory-limit", "6M", *SPILL]
    weft(*words)
    before = Path("out/y.npy").read_bytes()
    refused(*words, naming=["spill: spill: cannot reserve"], preexec_fn=small_files)
    assert Path("out/y.npy").read_bytes() == before


def test_a_small_disk_is_refused_before_the_start():
    mounting = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs -o size=4m none spill && "$@"', "-"]
    os.mkdir("spill")
    if subprocess.run([*mounting, "true"], capture_output=True, check=False).returncode:
        pytest.skip("this user cannot mount a small file system")
    write(CENTRING)
    words = [*RUN, *feed(x=floats(4000, 512)), "--memory-limit", "6M", *SPILL]
    result = subprocess.run(
        [*mounting, PROGRAM, *words], capture_output=True, text=True, check=False
    )
    assert result.returncode == 1
    assert re.search(r"needs 2\d\.\d MiB of disk in spill, which has 4.0 MiB free", result.stderr)


def test_a_limit_never_changes_reproducible_bits():
    weights = {f"w{i}": floats(256, 256, 3, 3, seed=i) / 48 for i in range(3)}
    weights |= {f"v{i}": floats(768, 768, seed=i) / 28 for i in range(2)}
    path = write(
        """g (float[] x, float[] u) => (float[] y, float[] z) {
            a = Conv(x, w0)  b = Conv(a, w1)  y = Conv(b, w2)  c = MatMul(u, v0)  z = MatMul(c, v1)
        }""",
        **weights,
    )
    inputs = {"x": floats(2, 256, 20, 20), "u": floats(300, 768)}
    tight = ["--reproducible", "--workers", 1, "--memory-limit", "8M"]
    refused("run", path, *feed(**inputs), *tight, "-o", "out", naming=["needs", "--spill"])
    spilled = run(path, *tight, "--spill", "spill", **inputs)
    for name, value in run(path, "--reproducible", **inputs).items():
        assert spilled[name].tobytes() == value.tobytes()
