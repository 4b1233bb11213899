"""weft plan --gpus: nodes with GPUs that the user describes, in any build and on any machine."""

import json

import numpy as np
import pytest

from command import feed, refused, weft
from text_models import write

MIB = 1 << 20
SIDE = 8192
MATRIX_BYTES = 4 * SIDE**2
PRODUCT = "g (float[] x) => (float[] y) { y = MatMul(x, x) }"
ROLLS = """g (float[] x) => (float[] y) {
    y = Loop(count, yes, x) <body = step (int64 i, bool c, float[] s) => (bool d, float[] n) {
        d = Identity(c) a, b = Split<axis = 0>(s, cut) r = Concat<axis = 0>(b, a) n = Add(r, s) }>
}"""


def predict(*flags, shape=f"{SIDE}x{SIDE}", gpus=1, workers=2):
    node = ["--gpus", gpus, "--workers", workers, "--core-gflops", 100, "--shape", f"x={shape}"]
    return json.loads(weft("plan", "model.onnx", "--json", *node, *flags).stdout)


def on_gpus(figures, rank=0):
    return figures["ranks"][rank]["gpus"]


@pytest.mark.parametrize(
    ("kind", "flag", "share"),
    [
        ("float", "--gpu-tflops", 0.85),
        ("double", "--gpu-tflops64", 0.85),
        ("float16", "--gpu-tflops16", 0.7),
    ],
)
def test_a_product_takes_its_types_speed(kind, flag, share):
    write(PRODUCT.replace("float", kind))
    busy = on_gpus(predict("--devices", "cuda", flag, 10))["busy_s"]
    assert busy == pytest.approx(2 * SIDE**3 / (share * 10e12), rel=0.02)


def test_tf32_is_used_only_when_asked_for():
    write(PRODUCT)
    assert on_gpus(predict("--tf32"))["busy_s"] < on_gpus(predict())["busy_s"] / 5


def test_without_cuda_among_the_devices_the_gpus_are_unused():
    write(PRODUCT)
    figures = predict("--devices", "cpu")
    words = ["--ranks", 1, "--workers", 2, "--core-gflops", 100, "--shape", f"x={SIDE}x{SIDE}"]
    alone = json.loads(weft("plan", "model.onnx", "--json", *words).stdout)
    assert on_gpus(figures)["launches"] == 0
    assert figures["run_s"] == alone["run_s"]


def test_the_text_says_that_no_gpu_has_checked_it():
    write(PRODUCT)
    words = ["--gpus", 2, "--gpu", "h100", "--core-gflops", 100, "--shape", "x=4096x4096"]
    text = weft("plan", "model.onnx", *words).stdout
    assert "2 GPUs of 67 TFLOP/s" in text and "No real GPU has checked" in text


@pytest.mark.parametrize(
    ("flags", "naming"),
    [
        (["--gpus", 0], "gpus"),
        (["--gpus", 9], "from 1 to 8"),
        (["--gpus", 1, "--gpu", "z80"], "h200, got 'z80'"),
        (["--gpus", 1, "--gpu-tflops", 0], "gpu-tflops"),
        (["--gpus", 1, "--gpu-memory", "1K"], "gpu-memory"),
        (["--gpus", 1, "--peer-link-gbytes", -1], "peer-link-gbytes"),
        (["--ranks", 1, "--gpu", "a100"], "need --gpus"),
        (["--gpu-gbytes", 5], "need --gpus"),
    ],
)
def test_a_description_is_checked(flags, naming):
    refused("plan", write(PRODUCT), "--shape", "x=4x4", *flags, naming=[naming], status=2)


def test_described_gpus_are_not_opencl_devices():
    words = ["--shape", "x=4x4", "--gpus", 1, "--core-gflops", 1, "--devices", "opencl"]
    refused("plan", write(PRODUCT), *words, naming=["cuda devices"])


def chain(layers, side=1024):
    """Products with as many weights of 4 MiB, which differ."""
    steps = " ".join(f"h{i + 1} = MatMul(h{i}, w{i})" for i in range(layers))
    weights = {f"w{i}": np.full((side, side), i + 2, np.float32) for i in range(layers)}
    text = f"g (float[] x) => (float[] y) {{ h0 = Relu(x) {steps} y = Relu(h{layers}) }}"
    return write(text, **weights)


def test_gpus_divide_a_batch_and_keep_their_weights():
    chain(8)
    one, four = (predict(shape="262144x1024", gpus=gpus, workers=32) for gpus in (1, 4))
    assert 3 * four["run_s"] < one["run_s"]
    moved = [on_gpus(four)[key] for key in ("from_host_bytes", "to_host_bytes", "peer_bytes")]
    assert moved == [1024 * MIB, 1024 * MIB, 0]


def test_copies_overlap_with_work():
    chain(8)
    figures = predict(shape="262144x1024", workers=32)
    copying = 2 * 1024 * MIB / (0.8 * 32e9)
    assert 0 < figures["run_s"] - on_gpus(figures)["busy_s"] < copying / 2


def test_weights_that_do_not_fit_come_in_every_run():
    chain(8)
    flags = ["--devices", "cuda", "--gpu-memory"]
    stay, stream = (predict(*flags, size, shape="64x1024") for size in ("1G", "24M"))
    assert on_gpus(stay)["from_host_bytes"] == 64 * 1024 * 4
    assert on_gpus(stream)["from_host_bytes"] >= 32 * MIB
    assert on_gpus(stream)["peak_bytes"] <= 24 * MIB
    assert stream["limit"]["cause"] == "gpu_memory"
    assert stay["planning_s"] - stream["planning_s"] > 0.5 * 32 * MIB / 32e9


def test_tiles_that_do_not_fit_are_evicted_and_come_back():
    write("g (float[] x) => (float[] y) { a = Tanh(x) t = Transpose(a) y = Softmax(t) }")
    roomy, tight = (
        on_gpus(predict("--devices", "cuda", "--gpu-memory", size)) for size in ("8G", "128M")
    )
    assert roomy["to_host_bytes"] == roomy["from_host_bytes"] == MATRIX_BYTES
    assert min(tight["to_host_bytes"], tight["from_host_bytes"]) > 1.5 * MATRIX_BYTES
    assert tight["peak_bytes"] <= 128 * MIB


def moved_by_a_step(*flags, gpus):
    """What the first rank copies and sends in one more step of a stencil."""
    totals = []
    for steps in (3, 4):
        write(ROLLS, count=np.array(steps), yes=np.array(True), cut=np.array([1, SIDE - 1]))
        rank = predict("--devices", "cuda", *flags, gpus=gpus)["ranks"][0]
        totals.append({"sent_bytes": rank["sent_bytes"], **rank["gpus"]})
    keys = ("from_host_bytes", "to_host_bytes", "peer_bytes", "sent_bytes")
    return [(totals[1][key] - totals[0][key]) / (4 * SIDE) for key in keys]


def test_only_halos_travel():
    assert moved_by_a_step(gpus=4) == [0, 0, 4, 0]
    assert moved_by_a_step("--peer-link-gbytes", 0, gpus=4) == [4, 4, 0, 0]
    assert moved_by_a_step("--ranks", 3, gpus=2) == [1, 1, 1, 1]


def test_a_cluster_divides_a_batch_among_all_its_gpus():
    chain(2)
    figures = predict("--ranks", 4, shape="1048576x1024", gpus=2, workers=16)
    assert [on_gpus(figures, rank)["from_host_bytes"] for rank in range(4)] == [1024 * MIB] * 4
    busy = [on_gpus(figures, rank)["busy_s"] for rank in range(4)]
    assert busy == pytest.approx([2 * 2 * 262144 * 1024**2 / (0.85 * 19.5e12)] * 4, rel=0.1)


LIMITS = {
    "gpu_link": ("y = Neg(x)", f"{SIDE}x{SIDE}", "y"),
    "cpu_steps": ("a = MatMul(x, x) w, y = ai.weft.Eigh(a)", "1024x1024", "w"),
    "launches": (
        "a0 = Neg(x) "
        + " ".join(f"a{i + 1} = MatMul(a{i}, x)" for i in range(99))
        + " y = Neg(a99)",
        "32x32",
        None,
    ),
}


@pytest.mark.parametrize("cause", LIMITS)
def test_the_limit_is_named(cause):
    statements, shape, name = LIMITS[cause]
    write(f"g (float[] x) => (float[] y) {{ {statements} }}")
    limit = predict("--prefer", "cuda", shape=shape)["limit"]
    assert limit["cause"] == cause
    assert name in (limit["node"], None)


COMPARED = {
    "product": "y = MatMul(x, x)",
    "transpose": "a = Tanh(x) t = Transpose(a) y = Softmax(t)",
    "slice": "a, b = Split<axis = 1, num_outputs = 2>(x) y = Softmax(b)",
}


@pytest.mark.parametrize("name", COMPARED)
def test_tasks_and_copies_are_those_of_a_run_on_the_stand_in(stand_in, name):
    write(f"g (float[] x) => (float[] y) {{ {COMPARED[name]} }}")
    inputs = feed(x=np.zeros((4096, 4096), np.float32))
    predicted = predict("--devices", "cuda", "--gpu", "h100", shape="4096x4096", gpus=4)
    log = stand_in(devices=4, count_only=True)
    runs = ["--warmup", 0, "--repeat", 1, "--workers", 2, "--json"]
    real = json.loads(weft("bench", "model.onnx", *inputs, "--devices", "cuda", *runs).stdout)
    counts = log.take()
    assert predicted["tasks"] == real["tasks"]
    # A run may take an input that another GPU has already from there.
    arrived = on_gpus(predicted)["from_host_bytes"] + on_gpus(predicted)["peer_bytes"]
    assert arrived == pytest.approx(counts.bytes("upload", "peer"), rel=0.01)
    assert on_gpus(predicted)["to_host_bytes"] == pytest.approx(counts.bytes("download"), rel=0.01)
