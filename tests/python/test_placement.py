"""How devices and cores divide a plan, and how tasks keep within a device's memory and limits."""

import json
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from numpy.lib.format import open_memmap

from command import FLOAT, feed, floats, node, port, refused, save_model, weft
from library import import_weft, run_python
from ranks import needs_mpi, on_ranks
from test_devices import TRACE, kinds_in_trace, machine
from test_halves import encoder, tokens
from text_models import assert_close, run, traced_tasks, write

MIB = 1 << 20


def tasks_by_worker(kind):
    return Counter((e["pid"], e["tid"]) for e in traced_tasks() if e["cat"] == kind)


def blank(name, *shape, dtype=np.float32):
    """The flags for an input of zeros, whose file takes no room."""
    open_memmap(f"{name}.npy", "w+", dtype, shape).flush()
    return ["-i", f"{name}={name}.npy"]


def count_run(log, *words):
    """The stand-in's counts for one run whose outputs are dropped."""
    weft("bench", *words, "--repeat", 1, "--warmup", 0, *TRACE)
    return log.take()


def planned(*words):
    return json.loads(weft("plan", "model.onnx", *words, "--json").stdout)


def predicted(*words):
    """The first rank's figures in a plan for described GPUs."""
    return planned(*words, "--core-gflops", 100)["ranks"][0]


# Devices with little memory


CUDA = pytest.param("cuda", marks=pytest.mark.stand_in)
on_cuda_alone = pytest.mark.parametrize("small_device", [CUDA], indirect=True)


@pytest.fixture(params=["opencl", CUDA])
def small_device(request, monkeypatch):
    """The kind of a device of which StarPU may use 12 MiB. A hang ends the process."""
    if request.param == "cuda":
        request.getfixturevalue("stand_in")()
    elif "opencl device" not in machine():
        pytest.skip("there is no opencl device")
    monkeypatch.setenv(f"STARPU_LIMIT_{request.param.upper()}_MEM", "12")
    monkeypatch.setenv("STARPU_WATCHDOG_TIMEOUT", "60000000")
    monkeypatch.setenv("STARPU_WATCHDOG_CRASH", "1")
    monkeypatch.setenv("WEFT_HISTORY", "")
    return request.param


def many_weights():
    weights = {f"w{i}": floats(512, 512, seed=i) / 23 for i in range(24)}
    nodes = [node("MatMul", [f"t{i}", f"w{i}"], [f"t{i + 1}"]) for i in range(24)]
    save_model(nodes, [port("t0")], [port("t24")], weights)
    x = floats(2, 512)
    return {"t0": x}, np.linalg.multi_dot([x, *weights.values()])


def one_product():
    x, w = floats(2, 2048), floats(2048, 2048)
    write("m (float[2,2048] x) => (float[2,2048] y) { p = MatMul(x, w) y = Neg(p) }", w=w)
    return {"x": x}, -(x @ w)


def transposed_product():
    x, w, b = floats(2, 1000), floats(4001, 1000), floats(4001)
    write("m (float[2,1000] x) => (float[2,4001] y) { y = Gemm<transB = 1>(x, w, b) }", w=w, b=b)
    return {"x": x}, x @ w.T + b


def left_weights():
    x, w = floats(2048, 2), floats(2048, 2048)
    write("m (float[2048,2] x) => (float[2048,2] y) { y = MatMul(w, x) }", w=w)
    return {"x": x}, w @ x


def filters():
    x, w = floats(1, 512, 3, 3), floats(900, 512, 3, 3)
    write("m (float[1,512,3,3] x) => (float[1,900,1,1] y) { y = Conv(x, w) }", w=w)
    return {"x": x}, (w.reshape(900, -1) @ x.ravel()).reshape(1, 900, 1, 1)


def embedding():
    at, table = np.array([[5, 39999, -1], [0, 20000, 7]]), floats(40000, 100)
    write("m (int64[2,3] at) => (float[2,3,100] y) { y = Gather(table, at) }", table=table)
    return {"at": at}, table[at]


@pytest.mark.parametrize("case", [many_weights, one_product, embedding])
def test_weights_stream_through_a_small_device(small_device, case):
    inputs, expected = case()
    (got,) = run("model.onnx", "--devices", small_device, **inputs).values()
    assert_close(got, expected, 1e-4)


@on_cuda_alone
@pytest.mark.parametrize("case", [transposed_product, left_weights, filters])
def test_weights_of_any_layout_are_cut(small_device, case):
    test_weights_stream_through_a_small_device(small_device, case)


@on_cuda_alone
def test_a_table_that_cannot_stay_on_a_device_is_read_on_the_cpu(small_device):
    inputs, expected = embedding()
    got = run("model.onnx", "--prefer", small_device, *TRACE, **inputs)["y"]
    np.testing.assert_array_equal(got, expected)
    assert kinds_in_trace() == {"cpu"}


def test_what_cannot_be_cut_goes_to_the_cpu_or_is_refused(small_device):
    save_model([node("Softmax", ["x"], ["y"], name="wide")], [port("x")], [port("y")])
    x = np.zeros(4 * MIB, np.float32)
    words = ["run", "model.onnx", *feed(x=x), "-o", "out", "--devices", small_device]
    refused(*words, naming=["node 'wide' (Softmax)", "32.0 MiB", "no room"])
    assert_close(run("model.onnx", "--prefer", small_device, x=x)["y"], x + 1 / x.size, 1e-6)


@on_cuda_alone
def test_a_transpose_of_more_than_a_device_holds(small_device):
    write("m (float[n,n] x) => (float[n,n] y) { a = Neg(x) t = Transpose(a) y = Add(t, a) }")
    x = floats(2000, 2000)
    np.testing.assert_array_equal(run("model.onnx", "--devices", small_device, x=x)["y"], -x.T - x)


@on_cuda_alone
def test_a_task_whose_box_is_too_large_goes_to_the_cpu_or_is_refused(small_device):
    """A box has one pitch, so that of a few matrices of t is most of x."""
    nodes = [node("Transpose", ["x"], ["t"], perm=[3, 0, 2, 1])]
    nodes += [node("MatMul", ["a", "t"], ["y"], name="far")]
    save_model(nodes, [port("a"), port("x")], [port("y")])
    a, x = floats(3, 47, 2, 20), floats(47, 1500, 20, 3)
    y = run("model.onnx", "--prefer", small_device, *TRACE, a=a, x=x)["y"]
    assert_close(y, a @ x.transpose(3, 0, 2, 1), 1e-5)
    assert "cpu" in kinds_in_trace()
    words = ["run", "model.onnx", *feed(a=a, x=x), "-o", "other", "--devices", small_device]
    refused(*words, naming=["node 'far' (MatMul)", "room"])


HOLDING_PROGRAM = """
import numpy as np
import cuda_calls
import weft

cuda_calls.allocate(1000 << 20)
weft.InferenceSession("model.onnx", devices="cuda").run(None, {"t0": np.ones((2, 512), "f")})
"""


def test_memory_that_others_hold_is_no_room(stand_in, monkeypatch):
    log = stand_in(memory=1024, count_only=True)
    monkeypatch.setenv("STARPU_WATCHDOG_TIMEOUT", "60000000")
    monkeypatch.setenv("STARPU_WATCHDOG_CRASH", "1")
    import_weft()
    many_weights()
    folder = str(Path(__file__).parent)
    result = run_python("-c", f"import sys; sys.path.append({folder!r})" + HOLDING_PROGRAM)
    assert result.returncode == 0, result.stderr
    assert log.take().bytes("upload") >= 24 * MIB


# The limit of 2^30 elements


def test_the_limit_on_elements_holds_for_tiles(stand_in):
    """The hidden layer has 2^30 elements."""
    log = stand_in(count_only=True)
    text = "m (float[n,16] x) => (float[n,4] y) { p = MatMul(x, w) h = Relu(p) y = MatMul(h, v) }"
    write(text, w=floats(16, 4096), v=floats(4096, 4))
    for devices in ("cuda", "cpu,cuda"):
        counts = count_run(log, "model.onnx", *blank("x", 1 << 18, 16), "--devices", devices)
        assert kinds_in_trace() == {"cuda"}
        assert 0 < counts.launches()[0] <= 32


def test_a_convolution_of_more_elements_is_not_refused():
    """These are ResNet's first steps, at the least batch that has 2^30 elements."""
    text = """m (float[n,3,224,224] x) => (float[n,64,56,56] y) {
        c = Conv<strides = [2, 2], pads = [3, 3, 3, 3]>(x, w)
        y = MaxPool<kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]>(c) }"""
    write(text, w=floats(64, 3, 7, 7))
    rank = predicted("--shape", "n=1338", "--gpus", 1, "--devices", "cuda")
    assert 0 < rank["gpus"]["launches"] <= 32


def test_a_factor_of_two_to_the_thirty_elements_goes_in_slices():
    write("m (float[n,n] a, float[n,n] b) => (float[n,n] y) { y = MatMul(a, b) }")
    rank = predicted("--shape", "n=32768", "--gpus", 1, "--devices", "cuda")
    assert 8 <= rank["gpus"]["launches"] <= 100


# Devices beside cores


def minilm(layers=6):
    return encoder(FLOAT, layers, width=384, heads=12, words=1000)


def batch_of(count):
    return ["--shape", f"batch={count}", "--shape", "length=128"]


@pytest.mark.parametrize(("devices", "workers"), [(1, 1), (1, 95), (1, 255), (4, 252)])
def test_cores_do_not_shred_the_work_of_devices(stand_in, monkeypatch, devices, workers):
    """The plan is for so many workers, but only two start, since they all spin."""
    log = stand_in(devices=devices, count_only=True)
    monkeypatch.setenv("STARPU_NCPU", "2")
    words = [
        minilm(),
        *feed(**tokens(256, 128, 1000)),
        "--devices",
        "cpu,cuda",
        "--workers",
        workers,
    ]
    launches = count_run(log, *words).launches()
    assert list(tasks_by_worker("cuda").values()) == [1] * devices
    assert len(launches) == devices
    assert max(launches.values()) <= 100


def test_many_cores_take_a_share_of_a_long_run_in_small_tiles():
    minilm()
    alone, beside = (
        predicted(*batch_of(8192), "--gpus", 1, "--workers", workers) for workers in (4, 255)
    )
    assert beside["gpus"]["launches"] <= alone["gpus"]["launches"]
    assert beside["gpus"]["to_host_bytes"] < 0.9 * alone["gpus"]["to_host_bytes"]
    assert beside["tasks"] >= 255 > alone["tasks"]


def test_cores_and_a_device_read_each_others_tiles(stand_in, monkeypatch):
    stand_in()
    monkeypatch.setenv("STARPU_NCPU", "2")
    write("m (double[n,64] x) => (double[n,64] y) { a = Neg(x) y = Softmax(a) }")
    x = floats(40, 64, dtype=np.float64)
    kinds = set()
    for seed in (1, 2, 3, 4):
        y = run("model.onnx", "--devices", "cpu,cuda", "--random-grids", seed, *TRACE, x=x)["y"]
        assert_close(y, np.exp(-x) / np.exp(-x).sum(1, keepdims=True), 1e-12)
        kinds |= kinds_in_trace()
    assert kinds == {"cpu", "cuda"}


def test_a_light_model_is_not_worth_its_transfers():
    write("m (float[n] x) => (float[n] y) { y = Neg(x) }")
    words = ["--shape", f"n={64 * MIB}", "--gpus", 1, "--workers", 16]
    assert predicted(*words)["tasks"] >= 16
    assert predicted(*words, "--prefer", "cuda")["tasks"] == 1


LATER_SESSION = """
import numpy as np
import weft

x = {"x": np.ones((4096, 512), "f")}
first = weft.InferenceSession("model.onnx", devices="cpu", workers=2)
first.run(None, x)
later = weft.InferenceSession("model.onnx", workers=2)
later.run(None, x)
print(first.counter("tasks"), later.counter("tasks"))
"""


def test_a_gpu_that_has_no_worker_has_no_say_in_the_tiles(stand_in):
    log = stand_in(count_only=True)
    import_weft()
    write("m (float[n,512] x) => (float[n,512] y) { y = MatMul(x, w) }", w=floats(512, 512))
    result = run_python("-c", LATER_SESSION)
    assert result.returncode == 0, result.stderr
    first, later = result.stdout.split()
    assert first == later
    assert not log.take().events


# Several devices


def test_devices_keep_their_rows_from_group_to_group(stand_in):
    """Every device reads the mean of all the rows, so each layer ends a group."""
    log = stand_in(devices=4, count_only=True)
    layer = "h{j} = MatMul(x{i}, w) m{j} = ReduceMean(h{j}, first) x{j} = Sub(h{j}, m{j})"
    nodes = " ".join(layer.format(i=i, j=i + 1) for i in range(3))
    ports = "(float[n,1024] x0) => (float[n,1024] x3)"
    write(f"m {ports} {{ {nodes} }}", w=floats(1024, 1024), first=np.array([0]))
    counts = count_run(log, "model.onnx", *blank("x0", 32768, 1024))
    for device in range(4):
        assert 32 * MIB <= counts.bytes("download", device=device) < 33 * MIB
        assert counts.moved(device=device) < (32 + 32 + 4 + 2) * MIB


def test_weights_that_fill_one_device_are_shared_out_and_stay(stand_in):
    log = stand_in(devices=4, memory=64, count_only=True)
    weights = {f"w{i}": np.full((2048, 2048), i + 1, np.float32) for i in range(5)}
    nodes = [node("MatMul", [f"t{i}", f"w{i}"], [f"t{i + 1}"]) for i in range(5)]
    save_model(nodes, [port("t0")], [port("t5")], weights)
    weft("bench", "model.onnx", *blank("t0", 4, 2048), "--devices", "cuda", "--repeat", 3)
    counts = log.take()
    assert counts.moved() < 1.2 * 80 * MIB
    assert all(counts.bytes("upload", device=device) >= 20 * MIB for device in range(4))


def test_a_tile_algorithm_is_dealt_to_all_devices_whatever_the_cores():
    write("m (float[n,n] a) => (float[n,n] y) { y = ai.weft.Cholesky(a) }")
    few, many, one = (
        predicted("--shape", "n=32768", "--gpus", gpus, "--workers", workers)["gpus"]
        for gpus, workers in ((4, 4), (4, 252), (1, 4))
    )
    assert many["launches"] == few["launches"]
    assert few["peak_bytes"] < 0.4 * one["peak_bytes"]


@pytest.mark.parametrize("shape", [(16384, 16384), (1 << 19, 2048)])
def test_devices_share_a_gram_product(shape):
    write(f"m (float{list(shape)} a) => (float[] y) {{ t = Transpose(a) y = MatMul(t, a) }}")
    node = ["--workers", 20, "--core-gflops", 100]
    one, four = (planned("--gpus", gpus, *node)["run_s"] for gpus in (1, 4))
    assert four < 0.65 * one


def test_devices_share_one_long_row(stand_in):
    log = stand_in(devices=2, count_only=True)
    write("m (float[n] x) => (int64[1] y) { y = ArgMax(x) }")
    counts = count_run(log, "model.onnx", *blank("x", 8 * MIB), "--devices", "cuda")
    assert [counts.bytes("upload", device=device) // MIB for device in (0, 1)] == [16, 16]


def test_a_long_running_sum_is_shared_among_cores_beside_a_slow_device():
    if "opencl device" not in machine() or "GPU" in machine():
        pytest.skip("there is no OpenCL device that is made of cores")
    write("m (float[n] x) => (float[n] y) { y = CumSum(x, first) }", first=np.array(0))
    words = ["--shape", f"n={4 * MIB}", "--workers", 4, "--devices", "cpu,opencl"]
    assert planned(*words)["tasks"] >= 8


@needs_mpi
@pytest.mark.parametrize("flags", [[], ["--reproducible"]])
def test_every_device_of_every_rank_has_tasks(stand_in, flags):
    log = stand_in(devices=8, count_only=True)
    write("m (float[n,512] x) => (float[n,512] y) { y = MatMul(x, w) }", w=floats(512, 512))
    words = [*blank("x", 16384, 512), "--devices", "cuda", *flags]
    on_ranks(4, "bench", "model.onnx", *words, "--repeat", 1, "--warmup", 0)
    launches = log.take().launches()
    assert len(launches) == 8
    assert len(set(launches.values())) == 1


def test_a_reproducible_plan_has_the_same_tiles_on_any_devices():
    minilm(layers=1)
    words = [*batch_of(100), "--devices", "cuda", "--reproducible", "--core-gflops", 100]
    assert len({planned(*words, "--gpus", gpus)["steps"] for gpus in (1, 3, 4)}) == 1


@needs_mpi
def test_work_that_is_long_on_a_slow_device_goes_to_every_rank():
    """One core would be done with it in two tasks."""
    if "opencl device" not in machine() or "GPU" in machine():
        pytest.skip("there is no OpenCL device that is made of cores")
    x, w = floats(48, 256), floats(256, 256)
    write("m (float[n,256] x) => (float[n,256] y) { y = MatMul(x, w) }", w=w)
    on_ranks(4, "run", "model.onnx", *feed(x=x), "-o", "out", "--devices", "opencl", *TRACE)
    assert_close(np.load("out/y.npy"), x @ w, 1e-5)
    assert {rank for rank, _ in tasks_by_worker("opencl")} == {0, 1, 2, 3}


@needs_mpi
def test_a_solve_on_ranks_of_two_devices(stand_in):
    log = stand_in(devices=4)
    write("""m (double[n,n] a, double[n,3] b) => (double[n,n] l, double[n,3] y) {
        l = ai.weft.Cholesky(a) y = ai.weft.Solve(a, b) }""")
    root, b = floats(400, 400, dtype=np.float64), floats(400, 3, dtype=np.float64)
    a = root @ root.T + 400 * np.eye(400)
    words = [*feed(a=a, b=b), "-o", "out", "--devices", "cuda", "--tile", 100]
    on_ranks(2, "run", "model.onnx", *words)
    assert_close(np.load("out/l.npy"), np.linalg.cholesky(a), 1e-12)
    assert_close(np.load("out/y.npy"), np.linalg.solve(a, b), 1e-12)
    assert set(log.take().launches(detail="cusolver_potrf")) == {0, 1, 2, 3}
