"""weft run --batch: streaming, stopping, resuming, and refusing to mix results."""

import json
import os
import pty
import resource
import shutil
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest

from background import held_at_first_message, started, wait_until
from command import dense_model, feed, files_under, floats, peak_bytes, refused, weft
from ranks import children_of, messages, needs_mpi, on_ranks, started_on_ranks
from text_models import assert_close, write

RUN = ("run", "model.onnx", "-o", "out")
JOB = Path("out/.weft-job")

# Each batch takes as many trips as its largest count, so a test can make one last for ever.
COUNTING = """m (float[n,3] x, int64[n] counts) => (float[n,3] y, float[n,3] noise, float s) {
    trips = ReduceMax <keepdims = 0> (counts)
    total = ReduceSum <keepdims = 0> (x)
    s = Loop (trips, "", total) <body = step (int64 i, bool go, float v) => (bool on, float w) {
        on = Identity (go)
        w = Sin (v)
    }>
    y = Sin (x)
    noise = RandomUniformLike <seed = 1.0> (x)
}"""
LOOKUP = "lookup (int64[n] ids) => (float[n,3] y) { y = Gather (table, ids) }"


def saved_batches():
    if not (JOB / "job.json").exists():
        return 0
    return int(np.load(JOB / "ledger.npy").all(axis=1).sum())


def stop_after_one_batch(*words, number=signal.SIGTERM):
    with held_at_first_message(*words) as (job, stderr):
        wait_until(saved_batches, job)
        job.send_signal(number)
        text = stderr.read().strip()
        assert job.wait() == 75, text
    return text


def fail_in_fourth_batch():
    """Leaves 30 of 50 rows done. Returns the table, and indices that are all in range."""
    table, ids = floats(7, 3), np.arange(50) % 7
    write(LOOKUP, table=table)
    failed = weft(*RUN, *feed(ids=np.where(np.arange(50) == 33, 99, ids)), "--batch", 10, status=1)
    assert "rows 30 to 39: model.onnx" in failed.stderr
    assert "30 of 50 rows saved" in failed.stderr
    assert not Path("out/y.npy").exists()
    return table, ids


@pytest.mark.parametrize(("rows", "batch"), [(103, 10), (7, 1), (5, 64), (0, 4)])
def test_batches_give_what_one_run_does(rows, batch):
    w, b = dense_model()
    x = floats(rows, 4)
    result = weft(*RUN, *feed(x=x), "--batch", batch)
    np.testing.assert_allclose(np.load("out/y.npy"), np.maximum(x @ w + b, 0), atol=1e-5)
    assert result.stdout.split() == ["y", "float32", f"[{rows},3]", "out/y.npy"]
    assert f"{rows}/{rows} rows (100%)" in result.stderr.splitlines()[-1]
    assert "\r" not in result.stderr
    assert "resuming" not in result.stderr
    assert os.listdir("out") == ["y.npy"]


def test_a_terminal_gets_one_line():
    dense_model()
    ours, theirs = pty.openpty()
    words = [*RUN, *feed(x=floats(50, 4)), "--batch", 5]
    with started(*words, stderr=theirs, env={**os.environ, "TERM": "xterm"}) as job:
        assert job.wait() == 0
    text = b""
    while not text.endswith(b"\n"):
        text += os.read(ours, 4096)
    os.close(ours)
    os.close(theirs)
    assert text.count(b"\n") == 1
    assert text.startswith(b"\r\033[Kweft: 5/50 rows")
    assert b"rows/s" in text


def test_inputs_without_rows_go_whole_to_every_batch():
    write("""m (float[k,2] w, float[n,k] x, float s, float[2] b) => (float[n,2] y) {
        p = MatMul (x, w)  q = Mul (p, s)  y = Add (q, b) }""")
    w, x, b = floats(4, 2), floats(9, 4), floats(2)
    inputs = feed(x=x, w=w, s=np.float32(2), b=b)
    weft(*RUN, *inputs, "--batch", 2)
    assert_close(np.load("out/y.npy"), x @ w * 2 + b, 1e-6)


def test_a_fixed_batch_is_padded():
    write("m (float[4,3] x) => (float[4,3] y) { y = Neg (x) }")
    x = floats(10, 3, dtype=np.float64)
    refused(*RUN, *feed(x=x.astype(np.float32)), "--batch", 5, naming=["exactly 4 rows, not 5"])
    np.save("y.npy", -x.astype(np.float32))
    result = weft(*RUN, *feed(x=x), "--batch", 4, "--expect", "y.npy", "--rtol", 0, "--atol", 0)
    assert result.stderr.count("converted from float64") == 1
    assert "1 passed" in result.stdout


def test_a_scalar_output_has_a_value_for_each_batch():
    summing = "m (float[{}] x) => (float y) {{ y = ReduceSum <keepdims = 0> (x) }}"
    words = [*RUN, *feed(x=np.arange(10, dtype=np.float32)), "--batch", 4]
    write(summing.format(4))
    refused(*words, naming=["a scalar would count the rows that pad"])
    write(summing.format("n"))
    stop_after_one_batch(*words)
    assert "resuming at row 4" in weft(*words).stderr
    assert np.load("out/y.npy").tolist() == [6, 22, 17]


def test_strings_in_and_a_wider_type_out():
    write("""m (string[n] s) => (bfloat16[n] y) {
        f = Cast <to = 1> (s)  y = Cast <to = 16> (f) }""")
    weft(*RUN, *feed(s=np.array(["1", "2.5", "-3"])), "--batch", 2)
    np.testing.assert_array_equal(np.load("out/y.npy"), np.float32([1, 2.5, -3]), strict=True)


def test_what_cannot_be_batched():
    write("m (float[n] a, float[n] b) => (float y) { s = Add (a, b)  y = ReduceSum (s) }")
    words = [*RUN, "--batch", 2]
    refused(*words, *feed(a=floats(5), b=floats(6)), naming=["'b': expected 5 rows, as 'a' has"])
    refused(*words, *feed(a=floats(5), b=floats(5)), naming=["(ReduceSum): it mixes the rows"])
    refused(*words, *feed(a=floats(5)), naming=["input 'b' is missing"])
    write("m (float a) => (float y) { y = Neg (a) }")
    refused(*words, *feed(a=floats()), naming=["no input has a first axis"])
    refused(*words, "--format", "pb", status=2, naming=["--batch writes .npy files"])
    refused(*RUN, "--batch", 0, status=2, naming=["--batch"])
    assert not JOB.exists()


def test_an_output_whose_rows_change_shape():
    write("m (float[n,1] x) => (float[n,n] y) { t = Transpose (x)  y = Mul (x, t) }")
    refused(*RUN, *feed(x=floats(5, 1)), "--batch", 3, naming=["(Mul): it mixes the rows"])
    write("m (float[n,1,2] x) => (float[n,2] y) { y = Squeeze (x) }")
    failed = weft(*RUN, *feed(x=floats(4, 1, 2)), "--batch", 3, status=1)
    assert "rows 3 to 3: output 'y': expected 1 rows, as the batch has" in failed.stderr


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGUSR1])
def test_a_signal_saves_the_job(number):
    w, b = dense_model()
    x = floats(50, 4)
    words = [*RUN, *feed(x=x), "--batch", 8]
    assert "8 of 50 rows saved" in stop_after_one_batch(*words, number=number)
    assert not Path("out/y.npy").exists()
    resumed = weft(*words)
    assert resumed.stderr.startswith("weft: resuming at row 8 of 50\n")
    assert_close(np.load("out/y.npy"), np.maximum(x @ w + b, 0), 1e-6)
    assert files_under("out") == ["out/y.npy"]


def test_a_killed_job_resumes_to_the_same_bits():
    write(COUNTING)
    x, counts = floats(50, 3), np.full(50, 2)
    endless = np.where(np.arange(50) == 25, 2**62, counts)
    words = [*RUN, *feed(x=x, counts=endless), "--batch", 4, "--workers", 1]
    with started(*words, stderr=subprocess.DEVNULL) as job:
        wait_until(lambda: saved_batches() == 6, job)
        refused(*words, naming=["another job is running"])
    feed(counts=counts)
    resumed = weft(*words)
    assert "input 'counts' has changed on the disk, but not in the rows that" in resumed.stderr
    assert "resuming at row 24 of 50" in resumed.stderr
    shutil.move("out", "resumed")
    weft(*words)
    for name in ("y.npy", "noise.npy"):
        assert Path("resumed", name).read_bytes() == Path("out", name).read_bytes()
    assert_close(np.load("out/y.npy"), np.sin(x), 1e-6)
    assert len(np.unique(np.load("out/noise.npy"))) == x.size


def test_rows_that_never_reached_the_disk_are_done_again():
    table, ids = fail_in_fourth_batch()
    partial = np.load(JOB / "output-0.npy", mmap_mode="r+")
    partial[12] = 0
    partial.flush()
    assert "resuming at row 20 of 50" in weft(*RUN, *feed(ids=ids), "--batch", 10).stderr
    np.testing.assert_array_equal(np.load("out/y.npy"), table[ids])


def test_changes_are_refused_and_lose_nothing():
    table, ids = fail_in_fourth_batch()
    words = [*RUN, "--batch", 10]
    changed = np.where(np.arange(50) == 17, 0, ids)
    refused(*words, *feed(ids=changed), naming=["changed in rows 10 to 19", "remove that folder"])
    refused(*words, *feed(ids=ids[:-1]), naming=["input 'ids' has changed"])
    refused(*RUN, *feed(ids=ids), "--batch", 5, naming=["batch has changed from 10 rows to 5"])
    write(LOOKUP, table=table + 1)
    refused(*words, *feed(ids=ids), naming=["the model has changed"])
    write(LOOKUP, table=table)

    manifest = (JOB / "job.json").read_text()
    (JOB / "job.json").write_text(json.dumps({**json.loads(manifest), "version": 2}))
    refused(*words, *feed(ids=ids), naming=["version 2, and this weft reads 1"])
    (JOB / "job.json").write_text(manifest[:40])
    refused(*words, *feed(ids=ids), naming=["job.json cannot be read"])
    (JOB / "job.json").write_text(manifest)
    ledger = np.load(JOB / "ledger.npy")
    np.save(JOB / "ledger.npy", ledger[:2])
    refused(*words, *feed(ids=ids), naming=["ledger.npy does not belong"])
    np.save(JOB / "ledger.npy", ledger)

    assert "resuming at row 30" in weft(*words, *feed(ids=ids)).stderr
    np.testing.assert_array_equal(np.load("out/y.npy"), table[ids])


def test_a_full_disk_keeps_what_was_complete():
    def small_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (8192, 8192))

    w, b = dense_model()
    x = floats(1000, 4)
    words = [*RUN, *feed(x=x), "--batch", 100]
    refused(*words, naming=["output 'y'", "cannot reserve 11.8 KiB"], preexec_fn=small_files)
    stop_after_one_batch(*words)
    assert "600 of 1000 rows saved" in weft(*words, status=1, preexec_fn=small_files).stderr
    assert "resuming at row 600" in weft(*words).stderr
    assert_close(np.load("out/y.npy"), np.maximum(x @ w + b, 0), 1e-6)


@needs_mpi
def test_ranks_share_a_job_and_any_number_can_resume_it():
    table, ids = floats(7, 3), np.arange(50) % 7
    write(LOOKUP, table=table)
    words = [*RUN, "--batch", 4, "--workers", 1]
    failed = on_ranks(3, *words, *feed(ids=np.where(np.arange(50) == 21, 99, ids)), status=1)
    assert sum("rows 20 to 23" in line for line in messages(failed)) == 1
    assert saved_batches() >= 1
    resumed = on_ranks(2, *words, *feed(ids=ids))
    assert any(line.startswith("resuming at row") for line in messages(resumed))
    assert len(resumed.stdout.splitlines()) == 1
    np.testing.assert_array_equal(np.load("out/y.npy"), table[ids])
    assert files_under("out") == ["out/y.npy"]


@needs_mpi
def test_a_job_whose_rank_is_killed_resumes_to_the_bits_of_one_process():
    write(COUNTING)
    x, counts = floats(200, 3), np.full(200, 2)
    words = ["run", "model.onnx", "--batch", "10", "--workers", "1", "--reproducible"]
    endless = feed(x=x, counts=np.where(np.arange(200) < 70, counts, 10**12))
    with started_on_ranks(3, *words, *endless, "-o", "out", stderr=subprocess.DEVNULL) as job:
        wait_until(lambda: saved_batches() == 7, job)
        os.kill(children_of(job)[1], signal.SIGKILL)
        assert job.wait() == 128 + signal.SIGKILL
    words += feed(x=x, counts=counts)
    assert "resuming at row 70 of 200" in messages(on_ranks(4, *words, "-o", "out"))
    weft(*words, "-o", "whole")
    for name in ("y.npy", "noise.npy"):
        assert Path("out", name).read_bytes() == Path("whole", name).read_bytes()


@needs_mpi
def test_a_signal_to_mpirun_saves_the_job():
    """Every batch but the first few takes long enough that the job would go on for hours."""
    write(COUNTING)
    x = floats(200_000, 3)
    words = [*RUN, *feed(x=x, counts=np.where(np.arange(len(x)) < 40, 2, 20_000))]
    words += ["--batch", 10, "--workers", 1]
    with started_on_ranks(2, *words, stderr=subprocess.PIPE, text=True) as job:
        wait_until(lambda: saved_batches() >= 4, job)
        job.send_signal(signal.SIGUSR1)
        text = job.communicate(timeout=200)[1]
    assert job.returncode == 75
    assert text.count(f"stopped with {10 * saved_batches()} of 200000 rows saved") == 1


def test_memory_does_not_grow_with_the_rows():
    write("m (float[n,512] x) => (float[n,512] y) { y = Neg (x) }")
    peaks = []
    for rows in (5_000, 50_000):
        np.lib.format.open_memmap("x.npy", "w+", np.float32, (rows, 512))
        peaks.append(peak_bytes(*RUN, "-i", "x.npy", "--batch", 250))
    assert peaks[1] < peaks[0] + (16 << 20)


def test_plan_sizes_one_batch():
    dense_model()
    plans = [
        json.loads(weft("plan", "model.onnx", "--json", "--shape", *words).stdout)
        for words in (["batch=100"], ["batch=1000000", "--batch", 100])
    ]
    assert plans[0] == plans[1]
