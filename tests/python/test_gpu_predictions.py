"""weft plan --gpus: nodes with GPUs that the user describes, in any build and on any machine."""

import json

import pytest

from command import refused, weft
from text_models import write

MIB = 1 << 20
SIDE = 8192
MATRIX_BYTES = 4 * SIDE**2
PRODUCT = "g (float[] x) => (float[] y) { y = MatMul(x, x) }"


def predict(*flags, shape=f"{SIDE}x{SIDE}", gpus=1):
    node = ["--gpus", gpus, "--workers", 2, "--core-gflops", 100, "--shape", f"x={shape}"]
    return json.loads(weft("plan", "model.onnx", "--json", *node, *flags).stdout)


def on_gpus(figures, rank=0):
    return figures["ranks"][rank]["gpus"]


@pytest.mark.parametrize(
    ("kind", "flag", "share"), [("float", "--gpu-tflops", 0.85), ("double", "--gpu-tflops64", 0.85)]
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
