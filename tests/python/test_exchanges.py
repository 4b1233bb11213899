"""What travels between ranks: halos, all-to-alls and sums; and ranks that differ."""

from pathlib import Path

import numpy as np
import onnxruntime as ort
import pytest
from scipy.special import softmax

from command import PROGRAM, feed, floats, weft
from library import SANITIZER_FLAGS
from ranks import counters_on, launch, needs_mpi, outputs_on
from stencils import SPELLINGS, write_stencil
from text_models import assert_close, differentiate, run, traced_tasks, write

SIDE, STEPS = 2048, 8
SPREAD_SPELLINGS = sorted(SPELLINGS.keys() - {"pool"})  # whose gradient is slow on one channel
counts_alone = pytest.mark.skipif(bool(SANITIZER_FLAGS), reason="a sanitizer changes no count")


def gradient_of(path, spelling, of="loss"):
    return differentiate(path, of, "x,source" if "points" in spelling else "x")


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_stencil_and_its_gradient_are_right_on_any_grid(spelling):
    inputs = {"x": floats(131, 117), "source": floats(4)}
    path = write_stencil(spelling, 2, unrolled=True)
    y, _ = ort.InferenceSession(path).run(None, inputs)
    gradient = gradient_of(path, spelling)
    expected = run(gradient, "--rewrites", "off", "--workers", 1, **inputs)
    for seed in (1, 2, 3):
        assert_close(run(path, "--random-grids", seed, **inputs)["y"], y, 1e-5)
        for name, value in run(gradient, "--random-grids", seed, **inputs).items():
            assert_close(value, expected[name], 1e-5)


def expect_halos_alone(path, x):
    words = [path, *feed(x=x, source=floats(4)), "--workers", 1]
    alone, spread = counters_on(1, *words), counters_on(4, *words)
    assert 0 < spread["bytes_sent"] < 0.02 * x.nbytes * STEPS
    assert spread["peak_tensor_bytes"] <= 0.35 * alone["peak_tensor_bytes"]


@needs_mpi
@counts_alone
@pytest.mark.parametrize("spelling", SPREAD_SPELLINGS)
def test_a_loop_of_stencils_sends_halos_alone(spelling):
    x = floats(SIDE, SIDE)
    path = write_stencil(spelling, STEPS)
    expect_halos_alone(path, x)
    expect_halos_alone(gradient_of(path, spelling), x)


@needs_mpi
@pytest.mark.parametrize("spelling", SPREAD_SPELLINGS)
def test_a_loop_of_stencils_is_right_on_ranks(spelling):
    gradient = gradient_of(write_stencil(spelling, 3), spelling)
    inputs = {"x": floats(701, 600), "source": floats(4)}
    expected = run(gradient, **inputs)
    for name, value in outputs_on(4, gradient, *feed(**inputs)).items():
        assert_close(value, expected[name], 1e-5)


@needs_mpi
@counts_alone
@pytest.mark.parametrize("spelling", ["pad wrap", "roll", "points read"])
def test_unrolled_stencils_send_halos_alone(spelling):
    path = write_stencil(spelling, STEPS, unrolled=True)
    expect_halos_alone(gradient_of(path, spelling), floats(SIDE, SIDE))


@needs_mpi
def test_the_gradient_of_a_whole_grid_starts_spread():
    path = gradient_of(write_stencil("roll", STEPS), "roll", "y")
    expect_halos_alone(path, floats(SIDE, SIDE))


FIELDS = {
    "channels": ((1, 2), "v = Conv<pads = [1, 1, 1, 1]>(u, filters)"),
    "stack": (
        (2,),
        """p = Pad(u, border)  n = Slice(p, north, south)  a, b = Split<num_outputs = 2>(n)
        c = Add(a, b)  d = Sub(a, b)  v = Concat<axis = 0>(c, d)""",
    ),
}


@needs_mpi
@pytest.mark.parametrize("kind", FIELDS)
def test_coupled_fields_lie_together_on_their_ranks(kind):
    leading, step = FIELDS[kind]
    body = f"each (int64 i, bool go, float[] u) => (bool go, float[] v) {{ {step} }}"
    path = write(
        f'g (float[] x) => (float[] y) {{ y = Loop(steps, "", x) <body = {body}> }}',
        steps=np.array(STEPS),
        filters=floats(2, 2, 3, 3) / 4,
        border=np.array([0, 1, 1, 0, 1, 1]),
        north=np.array([0, 0, 1]),
        south=np.array([2, -2, -1]),
    )
    x = floats(*leading, 1001, 512)
    assert 0 < counters_on(4, path, *feed(x=x))["bytes_sent"] < 0.02 * x.nbytes * STEPS
    expected = run(path, x=x)["y"]
    assert_close(outputs_on(3, path, *feed(x=x))["y"], expected, 1e-5)


def all_to_all_share(x, ranks):
    return x.nbytes * (ranks - 1) / ranks**2


@needs_mpi
@pytest.mark.parametrize(
    ("shape", "order", "ranks"),
    [((2048, 2048), (1, 0), 4), ((1999, 1231), (1, 0), 3), ((128, 160, 192), (2, 0, 1), 4)],
)
def test_a_transpose_is_an_all_to_all(shape, order, ranks):
    nodes = f"s = Softmax(x)  t = Transpose<perm = {list(order)}>(s)  y = Softmax(t)"
    x = floats(*shape)
    words = [write(f"g (float[] x) => (float[] y) {{ {nodes} }}"), *feed(x=x)]
    assert 0 < counters_on(ranks, *words)["bytes_sent"] <= 1.25 * all_to_all_share(x, ranks)
    expected = softmax(softmax(x, axis=-1).transpose(order), axis=-1)
    assert_close(outputs_on(ranks, *words)["y"], expected, 1e-5)


@needs_mpi
@pytest.mark.parametrize(("side", "first", "second"), [(2048, 2, 1), (1000, 1, 2), (509, 1, 2)])
def test_a_2d_fft_is_two_all_to_alls(side, first, second):
    text = "g (float[] x) => (float[] y) { a = Tanh(x)  f = DFT(a, , i)  y = DFT(f, , j) }"
    x = floats(1, side, side, 2)
    words = [write(text, i=np.array(first), j=np.array(second)), *feed(x=x)]
    assert 0 < counters_on(4, *words)["bytes_sent"] <= 2 * 1.25 * all_to_all_share(x, 4)
    spectrum = np.fft.fft2(np.tanh(x.astype(float)) @ [1, 1j])
    assert_close(outputs_on(4, *words)["y"], np.stack([spectrum.real, spectrum.imag], -1), 1e-4)


@needs_mpi
@pytest.mark.parametrize("rows", [8192, 8191])
def test_a_sum_over_the_batch_is_a_reduce_scatter(rows):
    nodes = "a = Tanh(x)  b = Relu(x)  y = Gemm<transA = 1>(a, b)"
    x = floats(rows, 700)
    words = [write(f"g (float[] x) => (float[] y) {{ {nodes} }}"), *feed(x=x)]
    expected = np.tanh(x.astype(float)).T @ np.maximum(x, 0)
    assert counters_on(4, *words)["bytes_sent"] < 1.1 * 4 * expected.size
    assert_close(outputs_on(4, *words)["y"], expected, 1e-5)


@needs_mpi
@pytest.mark.parametrize("length", [1 << 18, (1 << 18) + 3])
def test_a_few_elements_of_a_spread_table(length):
    path = write("g (float[] x, int64[] i) => (float[] y) { t = Neg(x)  y = Gather(t, i) }")
    x = floats(length)
    x[[1, 2]] = 0, np.nan
    places = np.array([0, 1, 2, -1, -3, length // 4, length // 2 - 1, -length, length - 1])
    y = outputs_on(4, path, *feed(x=x, i=places))["y"]
    assert y.tobytes() == (-x)[places].tobytes()
    words = ["run", path, *feed(x=x, i=np.array([5, length])), "-o", "out"]
    alone = weft(*words, status=1).stderr
    assert alone in launch("-n", 4, PROGRAM, *words, status=1).stderr


def on_unlike_ranks(flags, *words):
    """Starts one rank for each list of flags."""
    commands = [word for own in flags for word in (":", "-n", 1, PROGRAM, *words, *own)]
    launch(*commands[1:])
    return {file.stem: np.load(file) for file in Path("out").iterdir()}


def layers():
    nodes = "p = MatMul(x, w)  y = Tanh(p)  t = Transpose(y)  z = MatMul(t, x)"
    x, w = floats(9000, 300), floats(300, 300) / 17
    path = write(f"g (float[] x) => (float[] y, float[] z) {{ {nodes} }}", w=w)
    y = np.tanh(x.astype(float) @ w)
    return ["run", path, *feed(x=x), "-o", "out"], {"y": y, "z": y.T @ x}


@needs_mpi
def test_ranks_get_shares_to_match_their_workers():
    x = floats(4096, 1024)
    path = write("g (float[] x) => (float[] y) { y = Softmax(x) }")
    words = ["run", path, *feed(x=x), "-o", "out", "--tile", 64, "--trace", "trace.json"]
    outputs = on_unlike_ranks([["--workers", 1], ["--workers", 3]], *words)
    assert_close(outputs["y"], softmax(x, axis=1), 1e-5)
    ranks = [task["pid"] for task in traced_tasks()]
    assert [ranks.count(rank) for rank in sorted(set(ranks))] == [16, 48]


@needs_mpi
def test_unlike_ranks_give_right_results_and_reproducible_bits():
    words, expected = layers()
    flags = [["--workers", 2], ["--workers", 1], ["--workers", 3]]
    for name, value in on_unlike_ranks(flags, *words).items():
        assert_close(value, expected[name], 1e-5)
    spread = on_unlike_ranks(flags, *words, "--reproducible")
    weft(*words, "--reproducible", "--workers", 1)
    for name, value in spread.items():
        assert value.tobytes() == np.load(f"out/{name}.npy").tobytes()


@needs_mpi
def test_ranks_may_differ_in_their_devices():
    if "opencl device" not in weft("devices").stdout:
        pytest.skip("there is no OpenCL device")
    words, expected = layers()
    flags = [["--devices", kinds] for kinds in ("cpu", "opencl", "cpu,opencl")]
    for name, value in on_unlike_ranks(flags, *words, "--workers", 1).items():
        assert_close(value, expected[name], 1e-5)
