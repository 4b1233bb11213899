"""One graph on several MPI ranks: its values, its bits, its traffic and its failures."""

import json
import os
import re
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
from scipy.special import softmax

from background import wait_until
from command import PROGRAM, feed, files_under, floats, refused, weft
from library import LIBRARY, TOP, compile_c
from ranks import (
    ENVIRONMENT,
    children_of,
    counters_on,
    launch,
    messages,
    needs_mpi,
    on_ranks,
    outputs_on,
    started_on_ranks,
)
from text_models import assert_close, differentiate, run, traced_tasks, write

pytestmark = needs_mpi


def network():
    """Batch tiles, and a sum over all of them."""
    x, w, v = floats(1001, 200), floats(200, 300) / 14, floats(300, 100) / 17
    path = write(
        """g (float[n,200] x) => (float[] y, float[] total) {
            p = MatMul(x, w)  h = Relu(p)  q = MatMul(h, v)  y = Softmax(q)
            total = ReduceSum<keepdims = 0>(h, first)
        }""",
        w=w,
        v=v,
        first=np.array([0]),
    )
    hidden = np.maximum(x.astype(float) @ w, 0)
    return [path, *feed(x=x)], {"y": softmax(hidden @ v, axis=1), "total": hidden.sum(0)}


def loop_gradient(steps=4, rows=600):
    x, w = floats(rows, 160), floats(160, 160) / 13
    path = write(
        """g (float[n,160] x, float[160,160] w, int64 steps) => (float[] y) {
            y = Loop(steps, yes, x) <body = b (int64 i, bool c, float[] h) => (bool on, float[] z) {
                p = MatMul(h, w)  z = Tanh(p)
                square = ReduceSumSquare<keepdims = 0>(z)  on = Greater(square, zero)
            }>
        }""",
        yes=np.array(True),
        zero=np.array(0, np.float32),
    )
    states = [x.astype(float)]
    for _ in range(steps):
        states.append(np.tanh(states[-1] @ w))
    cotangent, w_grad = np.ones_like(x), 0
    for before, after in zip(states[-2::-1], states[:0:-1], strict=True):
        cotangent = cotangent * (1 - after**2)
        w_grad = w_grad + before.T @ cotangent
        cotangent = cotangent @ w.T
    words = [differentiate(path, "y", "x,w"), *feed(x=x, w=w, steps=np.array(steps))]
    return words, {"y": states[-1], "x_grad": cotangent, "w_grad": w_grad}


def definite(n):
    a = floats(n, n, dtype=np.float64)
    return (a + a.T) / n + np.eye(n)


def cholesky(a=None):
    path = write("g (double[n,n] a) => (double[] l) { l = ai.weft.Cholesky(a) }")
    if a is not None:
        return [path, *feed(a=a)]
    return [path, *feed(a=definite(1100))], {"l": np.linalg.cholesky(definite(1100))}


def factorisations():
    """Trees for the panels of LU and QR, and sums over the bands of tiles."""
    path = write(
        """g (double[n,n] a) => (double[] y) {
            q, r = ai.weft.QR(a)  back = MatMul(q, r)  y = ai.weft.Solve(back, a)
        }"""
    )
    return [path, *feed(a=definite(300)), "--tile", 32], {"y": np.eye(300)}


@pytest.mark.parametrize("case", [network, loop_gradient, cholesky, factorisations])
def test_reproducible_gives_the_same_bits_on_any_ranks_and_workers(case):
    words, expected = case()
    first = None
    for ranks, workers in [(1, 3), (2, 1), (3, 2), (4, 1)]:
        outputs = outputs_on(ranks, *words, "--reproducible", "--workers", workers)
        first = first or outputs
        for name, value in expected.items():
            assert_close(
                outputs[name], value, 1e-12 if value.dtype == outputs[name].dtype else 1e-4
            )
            assert outputs[name].tobytes() == first[name].tobytes(), (name, ranks)


@pytest.mark.parametrize(
    ("case", "flags"),
    [(network, []), (network, ["--tile", 37]), (loop_gradient, []), (cholesky, ["--tile", 60])],
)
def test_a_plan_made_for_the_ranks_is_right(case, flags):
    words, expected = case()
    outputs = outputs_on(3, *words, *flags)
    for name, value in expected.items():
        assert_close(outputs[name], value, 1e-4)


def test_ranks_agree_on_when_to_recompute_a_loop():
    words, expected = loop_gradient(steps=24)
    words += ["--memory-limit", "16M"]
    assert_close(outputs_on(2, *words)["w_grad"], expected["w_grad"], 1e-4)
    assert counters_on(2, *words)["recomputed_iterations"] > 0


@pytest.mark.parametrize(
    ("ranks", "flags"),
    [(4, ["--workers", 1]), (4, ["--workers", 3, "--tile", 64]), (3, ["--tile", 70])],
)
def test_the_other_factorisations(ranks, flags):
    a, b = floats(601, 601, dtype=np.float64), floats(601, 3, dtype=np.float64)
    path = write(
        """g (double[] a, double[] b) => (double[] x, double[] q, double[] r, double[] w) {
            x = ai.weft.Solve(a, b)  q, r = ai.weft.QR(a)  w, v = ai.weft.Eigh(a)
        }"""
    )
    outputs = outputs_on(ranks, path, *feed(a=a, b=b), *flags)
    assert_close(a @ outputs["x"], b, 1e-9)
    assert_close(outputs["q"] @ outputs["r"], a, 1e-12)
    assert_close(outputs["w"], np.linalg.eigvalsh(a), 1e-12)


def test_strings_stay_in_their_process():
    path = write("g (float[] x) => (float[] y) { s = Cast<to = 8>(x)  y = Cast<to = 1>(s) }")
    x = np.arange(20000, dtype=np.float32)
    assert np.array_equal(outputs_on(2, path, *feed(x=x), "--tile", 5000)["y"], x)


def predict(ranks, *words):
    return json.loads(weft("plan", *words, "--ranks", ranks, "--core-gflops", 50, "--json").stdout)


def test_a_batch_goes_through_a_model_with_no_traffic():
    path = write("g (float[] x) => (float[] y) { p = MatMul(x, w)  y = Tanh(p) }", w=floats(99, 99))
    words = [path, *feed(x=floats(8000, 99))]
    figures = counters_on(4, *words)
    assert (figures["ranks"], figures["bytes_sent"]) == (4, 0)
    assert figures["peak_tensor_bytes"] < 0.3 * 8000 * 99 * 4


def test_a_weights_gradient_sends_partial_sums_and_not_the_batch():
    x, w = floats(8192, 64), floats(64, 64) / 8
    path = write("g (float[] x, float[] w) => (float[] y) { p = MatMul(x, w)  y = Tanh(p) }")
    words = [differentiate(path, "y", "w"), *feed(x=x, w=w)]
    assert_close(outputs_on(4, *words)["w_grad"], x.T @ (1 - np.tanh(x @ w) ** 2), 1e-4)
    assert 0 < counters_on(4, *words)["bytes_sent"] <= 4 * w.nbytes


@pytest.mark.parametrize("rows", [2, 100])
def test_weights_too_large_for_one_rank_are_sharded(rows):
    x, weights = floats(rows, 1024), {f"w{i}": floats(1024, 1024, seed=i) / 32 for i in range(4)}
    layers = "a = MatMul(x, w0)  b = MatMul(a, w1)  c = MatMul(b, w2)  y = MatMul(c, w3)"
    path = write(f"g (float[] x) => (float[] y) {{ {layers} }}", **weights)
    words = [path, *feed(x=x), "--memory-limit", "14M"]
    assert_close(outputs_on(4, *words)["y"], np.linalg.multi_dot([x, *weights.values()]), 1e-4)
    assert counters_on(4, *words)["weight_bytes"] < 5 << 20
    assert [rank["weight_bytes"] >> 20 for rank in predict(4, *words)["ranks"]] == [4] * 4


@pytest.mark.parametrize("groups", [1, 4])
def test_a_convolutions_weights_are_sharded_too(groups):
    x = floats(2, 512, 6, 6)
    weights = {f"w{i}": floats(512, 512 // groups, 1, 9, seed=i) / 40 for i in range(2 * groups)}
    layers = " ".join(
        f"c{i} = Conv<group = {groups}, pads = [0, 4, 0, 4]>(x{i}, w{i}, b)  x{i + 1} = Relu(c{i})"
        for i in range(len(weights))
    )
    text = f"g (float[] x0) => (float[] y) {{ {layers} y = Add(x{len(weights)}, x0) }}"
    path = write(text, b=floats(512), **weights)
    words = [path, *feed(x0=x), "--memory-limit", "20M"]
    expected = run(path, x0=x)["y"]
    assert_close(outputs_on(4, *words)["y"], expected, 1e-4)
    total = sum(w.nbytes for w in weights.values())
    assert 0.2 * total < counters_on(4, *words)["weight_bytes"] < 0.3 * total


@pytest.mark.parametrize("padding", range(4))
@pytest.mark.parametrize(
    ("node", "x_shape", "w_shape"),
    [
        ("Gemm<transB = 1>(x, w)", (3, 2048), (2048, 2048)),
        ("MatMul(x, w)", (3, 70000), (70000, 60)),
    ],
)
def test_one_weight_may_pass_a_ranks_limit_wherever_it_lies_in_its_file(
    node, x_shape, w_shape, padding
):
    x, w = floats(*x_shape), floats(*w_shape) / 50
    path = write(f"g{'g' * padding} (float[] x) => (float[] y) {{ y = {node} }}", w=w)
    y = outputs_on(4, path, *feed(x=x), "--memory-limit", "12M")["y"]
    assert_close(y, x.astype(float) @ (w.T if "Gemm" in node else w), 1e-4)


def test_the_figure_in_a_refusal_is_enough_for_every_rank():
    words, expected = cholesky()
    refusal = on_ranks(4, "run", *words, "-o", "out", "--memory-limit", "1M", status=1)
    (figure,) = re.findall(r"needs ([\d.]+) MiB", refusal.stderr)
    assert float(figure) * 2**20 < expected["l"].nbytes
    assert_close(outputs_on(4, *words, "--memory-limit", f"{figure}M")["l"], expected["l"], 1e-12)


def test_a_prediction_counts_weights_that_follow_the_batch():
    w = floats(8, 400, 400)
    path = write("g (float[] x) => (float[] y) { y = MatMul(x, w) }", w=w)
    (rank,) = predict(1, path, "--shape", "x=8x64x400", "--workers", 1)["ranks"]
    assert rank["weight_bytes"] == w.nbytes


def test_the_simulation_makes_the_tasks_and_the_transfers_of_a_run():
    words = [*cholesky()[0], "--workers", 1]
    predicted, measured = predict(4, *words)["ranks"], counters_on(4, *words)
    assert max(rank["sent_bytes"] for rank in predicted) == measured["bytes_sent"]
    assert max(rank["tasks"] for rank in predicted) == measured["tasks"]
    assert sum(rank["sent_bytes"] - rank["received_bytes"] for rank in predicted) == 0


def test_a_prediction_is_for_any_cluster():
    words = [network()[0][0], "--shape", f"n={1 << 22}", "--workers", 64]
    one, many = predict(1, *words), predict(64, *words)
    assert len(many["ranks"]) == 64
    assert one["run_s"] / 64 <= many["run_s"] < one["run_s"] / 8
    assert many["ranks"][0]["peak_bytes"] < one["ranks"][0]["peak_bytes"] / 8
    assert "Predicted for 64 ranks" in weft("plan", *words, "--ranks", 64).stdout
    refused("plan", *words, "--ranks", 0, naming=["--ranks"], status=2)
    refused("plan", words[0], "--core-gflops", 9, naming=["need --ranks"], status=2)


def test_a_cholesky_keeps_a_large_cluster_busy_and_stays_spread():
    figures = predict(8, cholesky()[0][0], "--shape", "n=65536", "--workers", 64)
    busy = sum(rank["busy_s"] for rank in figures["ranks"])
    assert busy / (8 * 64) > 0.4 * figures["run_s"]
    assert max(rank["peak_bytes"] for rank in figures["ranks"]) < 8 * 65536**2 / 2


@pytest.mark.parametrize(
    ("op", "most"), [("s, y = ai.weft.SlogDet", 0.6), ("q, y = ai.weft.QR", 1)]
)
def test_columns_of_tiles_stay_on_their_ranks_and_panels_travel(op, most):
    path = write(f"g (double[n,n] a) => (double[] y) {{ {op}(a) }}")
    ranks = predict(4, path, "--shape", "n=8192", "--workers", 2)["ranks"]
    assert max(rank["received_bytes"] for rank in ranks) < most * 8 * 8192**2


@pytest.mark.parametrize(
    "op", ["y = ai.weft.Cholesky", "s, y = ai.weft.SlogDet", "q, y = ai.weft.QR"]
)
def test_a_factorisation_has_work_for_most_cores_of_a_node(op):
    path = write(f"g (float[n,n] a) => (float[] y) {{ {op}(a) }}")
    figures = predict(1, path, "--shape", "n=32768", "--workers", 64)
    assert figures["work_s"] > 48 * figures["run_s"]


def test_a_square_grid_of_ranks_sums_and_swaps_across_its_rows():
    words, expected = factorisations()
    assert_close(outputs_on(6, *words, "--workers", 1)["y"], expected["y"], 1e-12)


def test_a_tall_qr_has_its_leaves_on_their_ranks():
    a = floats(40000, 24, dtype=np.float64)
    path = write("g (double[] a) => (double[] q, double[] r) { q, r = ai.weft.QR(a) }")
    outputs = outputs_on(3, path, *feed(a=a))
    assert_close(outputs["q"] @ outputs["r"], a, 1e-12)


def test_a_host_program_keeps_its_mpi_and_passes_a_communicator():
    flags = subprocess.check_output(["mpicc", "-show"], text=True).split()[1:]
    library = [LIBRARY, f"-Wl,-rpath,{LIBRARY.parent}"]
    compile_c(TOP / "examples/ranks.c", *flags, *library, "-lm", "-o", "teams")
    lines = sorted(launch("-n", 4, "./teams").stdout.splitlines())
    assert [line.split()[-1] for line in lines if "mean" in line] == ["2", "3"]
    assert sum("not positive definite" in line for line in lines) == 2


def test_the_seismic_example_takes_the_same_steps_on_three_ranks():
    library = [LIBRARY, f"-Wl,-rpath,{LIBRARY.parent}"]
    compile_c(TOP / "examples/seismic.c", *library, "-lm", "-o", "seismic")
    alone, spread = (launch("-n", count, "./seismic", 200, 2).stdout for count in (1, 3))
    assert "misfit" in alone and spread == alone


def test_one_trace_has_every_rank():
    words, _ = cholesky()
    outputs_on(4, *words, "--trace", "trace.json")
    assert {event["pid"] for event in traced_tasks()} == {0, 1, 2, 3}


@pytest.mark.parametrize("pivot", [300, 1099])
def test_a_failed_kernel_ends_all_ranks_with_the_message_of_one(pivot):
    a = definite(1100)
    a[pivot, pivot] = -1
    words = ["run", *cholesky(a), "-o", "out"]
    before = files_under()
    assert messages(on_ranks(4, *words, status=1)) == messages(weft(*words, status=1))
    assert files_under() == before


def test_a_failure_on_one_rank_alone_names_it():
    words, _ = network()
    os.mkdir("empty")
    command = [PROGRAM, "run", Path(words[0]).resolve(), *words[1:], "-o", Path("out").resolve()]
    good, bad = ["-n", 1, *command], ["-n", 1, "--wdir", Path("empty").resolve(), *command]
    (message,) = messages(launch(*good, ":", *bad, ":", *good, status=1))
    assert "rank 1: " in message
    assert "x.npy" in message


def test_a_rank_that_cannot_write_its_part_leaves_no_file():
    words = ["run", *network()[0], "-o", "out"]
    before = files_under()
    # Its limit on the size of files, which shared memory would pass too, is a stand-in for a quota.
    limited = ["-n", 1, "prlimit", "--fsize=300000", PROGRAM, *words]
    links = ["--mca", "btl", "self,tcp", "--mca", "btl_tcp_if_include", "lo"]
    (message,) = messages(launch(*links, "-n", 1, PROGRAM, *words, ":", *limited, status=1))
    assert "File too large" in message
    assert files_under() == before


def test_a_folder_in_an_outputs_place_leaves_the_earlier_results():
    words, _ = network()
    Path("out/total.npy").mkdir(parents=True)
    Path("out/y.npy").write_text("earlier")
    (message,) = messages(on_ranks(2, "run", *words, "-o", "out", status=1))
    assert "total.npy: cannot write" in message
    assert sorted(file.name for file in Path("out").iterdir()) == ["total.npy", "y.npy"]
    assert Path("out/y.npy").read_text() == "earlier"


def test_ranks_write_one_gradient():
    grad = [PROGRAM, "grad", write("g (float[3] x) => (float[3] y) { y = Sin(x) }")]
    grad += ["--of", "y", "--wrt", "x", "-o"]
    launch("-n", 2, *grad, "gradient.onnx")
    assert [name for name in files_under() if "gradient" in name or ".weft" in name] == [
        "gradient.onnx"
    ]


def test_wrong_usage_is_said_once():
    assert len(messages(on_ranks(3, "run", "--no-such-flag", status=2))) == 1


def ranks_at_work(launcher):
    """The launcher's children, once each has the thread of StarPU-MPI."""
    while launcher.poll() is None:
        children = children_of(launcher)
        names = [file for pid in children for file in Path(f"/proc/{pid}/task").glob("*/comm")]
        try:
            if sum(file.read_text() == "MPI\n" for file in names) == 3:
                return children
        except OSError:  # a thread has just ended
            continue
        time.sleep(0.02)
    raise AssertionError("the job ended by itself")


def test_a_killed_rank_ends_the_job_and_leaves_no_output():
    model = loop_gradient()[0][0]
    words = [*feed(steps=np.array(10**9)), "-i", "x=x.npy", "-i", "w=w.npy", "-o", "out"]
    before = files_under()
    with started_on_ranks(3, "run", model, *words, stderr=subprocess.DEVNULL) as launcher:
        ranks = ranks_at_work(launcher)
        os.kill(ranks[1], signal.SIGKILL)
        assert launcher.wait() == 128 + signal.SIGKILL
    assert files_under() == before


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_rank_that_is_ended_while_the_job_writes_leaves_no_draft(number):
    path = write("g (float[] x) => (float[] y) { y = MatMul(x, x) }")
    words = [path, *feed(x=floats(1400, 1400)), "--backend", "reference", "--workers", "1"]
    words += ["-o", "out"]
    # The launcher's usual second between SIGTERM and SIGKILL.
    patient = {**ENVIRONMENT, "OMPI_MCA_odls_base_sigkill_timeout": "1"}
    with started_on_ranks(3, "run", *words, env=patient, stderr=subprocess.DEVNULL) as launcher:
        ranks = ranks_at_work(launcher)
        wait_until(lambda: list(Path("out").glob(".weft-*/*.npy")), launcher)
        os.kill(ranks[0], number)
        assert launcher.wait() == 128 + number
    assert not list(Path("out").iterdir())


def test_a_process_on_its_own_loads_no_mpi():
    words, _ = network()
    batch_script = {**os.environ, "LD_DEBUG": "files", "SLURM_NTASKS": "4"}
    loaded = weft("run", *words, "-o", "out", env=batch_script).stderr
    assert "libstarpu-" in loaded
    assert "libmpi" not in loaded


def test_mpi_can_be_turned_off_for_separate_jobs():
    words, _ = network()
    result = launch("-n", 2, "env", "WEFT_MPI=off", PROGRAM, "run", *words, "-o", "out")
    assert len(result.stdout.splitlines()) == 4
