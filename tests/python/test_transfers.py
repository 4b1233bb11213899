"""What moves between the host and devices, and between devices, on the stand-in for CUDA."""

import numpy as np
import pytest

from command import feed, floats, weft
from library import run_python
from stencils import write_stencil
from text_models import assert_close, differentiate, run, weights_of, write

MIB = 1 << 20
ON_GPUS = ("--devices", "cuda")


SLICES = {
    "rows": ("Slice(x, a, b)", [1000, 0], [1064, 4096]),
    "columns": ("Slice(x, a, b)", [0, 4032], [4096, 4096]),
    "block": ("Slice(x, a, b)", [100, 100], [612, 612]),
    "gathered rows": ("Gather(x, rows)", [1000, 0], [1064, 4096]),
}


@pytest.mark.parametrize("name", SLICES)
def test_a_slice_of_an_input_travels_alone(stand_in, name):
    x = np.arange(1 << 24, dtype=np.float32).reshape(4096, 4096)
    node, a, b = SLICES[name]
    text = f"g (float[] x) => (float[] y) {{ part = {node} y = Neg(part) }}"
    path = write(text, a=np.array(a), b=np.array(b), rows=np.arange(a[0], b[0]))
    log = stand_in(devices=1)
    assert np.array_equal(run(path, *ON_GPUS, x=x)["y"], -x[a[0] : b[0], a[1] : b[1]])
    counts = log.take()
    assert 2 * MIB <= counts.moved() < 4 * MIB
    assert counts.bytes("pageable") < 4096


def test_pinned_memory_is_bounded_however_many_shapes_there_are(stand_in):
    write("g (float[n, 256] x) => (float[n, 256] y) { y = Neg(x) }")
    log = stand_in(devices=1, count_only=True)
    script = """import numpy as np, weft
session = weft.InferenceSession("model.onnx", devices="cuda")
for rows in range(1024, 2048, 8):
    session.run(None, {"x": np.zeros((rows, 256), np.float32)})"""
    result = run_python("-c", script)
    assert result.returncode == 0, result.stderr
    counts = log.take()
    assert counts.moved() > 256 * MIB
    assert counts.bytes("pin") < 40 * MIB


def moved_by_more(log, words, flag, count):
    """The counts of a command with `count` more of something than another, less the other's."""
    totals = []
    for times in (2, 2 + count):
        weft(*words(times), *flag)
        totals.append(log.take().moved())
    return totals[1] - totals[0]


@pytest.mark.parametrize("spelling", ["pad wrap", "roll", "conv", "points read"])
@pytest.mark.parametrize("has_gradient", [False, True])
def test_a_stencil_on_two_devices_exchanges_halos_alone(stand_in, spelling, has_gradient):
    x = np.zeros((4096, 2048), np.float32)
    inputs = feed(x=x, source=floats(4))

    def words(steps):
        path = write_stencil(spelling, steps)
        return ["bench", differentiate(path, "loss", "x") if has_gradient else path, *inputs]

    log = stand_in(devices=2, count_only=True)
    moved = moved_by_more(log, words, [*ON_GPUS, "--repeat", 1, "--warmup", 0], 4)
    assert 4 * x[0].nbytes <= moved <= 4 * 32 * x[0].nbytes


def perceptron(rows):
    write(
        """g (float[n, 512] x) => (float[n, 10] y) {
            a = Gemm(x, w1, b1) r = Relu(a) y = Gemm(r, w2, b2) }""",
        w1=floats(512, 128) / 20,
        b1=floats(128),
        w2=floats(128, 10) / 20,
        b2=floats(10),
    )
    np.save("labels.npy", np.arange(rows) % 10)
    return ["train", "model.onnx", *feed(x=floats(rows, 512)), "--target", "labels.npy"]


@pytest.mark.parametrize("devices", ["cuda", "cpu,cuda"])
def test_a_training_step_moves_its_batch_and_little_else(stand_in, devices):
    job = [*perceptron(256), "-o", "out.onnx", "--batch", 256, "--optimizer", "adamw"]
    flags = ["--devices", devices, "--prefer", "cuda"]
    moved = moved_by_more(stand_in(devices=1), lambda steps: [*job, "--steps", steps], flags, 3)
    batch_bytes = 256 * (512 * 4 + 8)
    assert 3 * batch_bytes <= moved <= 3 * 1.1 * batch_bytes


@pytest.mark.parametrize("accumulate", [1, 2])
def test_training_on_devices_resumes_and_matches_the_cpu(stand_in, accumulate):
    job = [*perceptron(96), "--batch", 24, "--accumulate", accumulate, "--seed", 1]
    job += ["--optimizer", "sgd", "--momentum", 0.9, "--warmup", 100, "--lr", 1]
    weft(*job, "--steps", 4, "--devices", "cpu", "-o", "cpu.onnx")
    stand_in(devices=2)
    for steps in (2, 4):
        weft(*job, "--steps", steps, *ON_GPUS, "--checkpoint", "saved", "-o", "gpu.onnx")
    expected, initial = weights_of("cpu.onnx"), weights_of("model.onnx")
    for name, value in weights_of("gpu.onnx").items():
        assert_close(value - initial[name], expected[name] - initial[name], 1e-3)
