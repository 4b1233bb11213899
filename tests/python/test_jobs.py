"""What makes processes one job: they were given the same work, and they keep one seed."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

from command import PROGRAM, feed, files_under, floats, refused, weft
from ranks import launch, messages, needs_mpi, on_ranks
from text_models import assert_close, run, write

LINEAR = "m (float[n,4] x) => (float[n,4] y) { y = MatMul (x, w) }"
NOISY = """m (int64[n] ids) => (float[n,3] y) {
    rows = Gather (table, ids)  noise = RandomNormalLike (rows)  y = Add (rows, noise) }"""
TRAIN = "train model.onnx -i x0.npy --target x1.npy --loss mse --steps 2"


def save_shards():
    write(LINEAR, w=floats(4, 4))
    for rank in range(2):
        np.save(f"x{rank}.npy", floats(40, 4, seed=rank))


def in_each_rank(script, status=0):
    """A shell runs the script on two ranks, with $RANK and a function `weft`."""
    start = f'RANK=$OMPI_COMM_WORLD_RANK; weft() {{ exec "{PROGRAM}" "$@" --workers 1; }}; '
    return launch("-n", 2, "sh", "-c", start + script, status=status)


def assert_separate(script, subject):
    before = files_under()
    (message,) = messages(in_each_rank(script, status=1))
    assert f"{subject} differs between the ranks" in message
    assert "WEFT_MPI=off" in message
    assert files_under() == before


@needs_mpi
@pytest.mark.parametrize(
    ("words", "subject"),
    [
        ("run model.onnx -i x$RANK.npy -o r$RANK.npz", "--input"),
        ("run model.onnx -i x0.npy -o out$RANK --batch 8", "--output"),
        ("run model.onnx -i x0.npy -o out --seed $RANK", "--seed"),
        ("grad model.onnx --of y --wrt x --check -i x$RANK.npy", "--input"),
        (TRAIN + " --lr 0.${RANK}1 -o trained$RANK.onnx", "--lr"),
    ],
)
def test_ranks_with_other_command_lines_are_refused(words, subject):
    save_shards()
    assert_separate(f"weft {words}", subject)


def save_in_folders(**differing):
    """Each rank gets a folder with a model and an input, under the same names."""
    for rank in range(2):
        os.mkdir(str(rank))
        write(LINEAR, f"{rank}/model.onnx", w=floats(4, 4, seed=rank * ("w" in differing)))
        np.save(f"{rank}/x.npy", floats(40, 4, seed=rank * ("x" in differing)))
    return f"cd $RANK; weft run model.onnx -i x.npy -o {Path('out').resolve()}"


@needs_mpi
@pytest.mark.parametrize("flags", ["", " --batch 8"])
@pytest.mark.parametrize(("name", "subject"), [("x", "input 'x'"), ("w", "the model")])
def test_ranks_with_other_contents_under_one_name_are_refused(name, subject, flags):
    assert_separate(save_in_folders(**{name: True}) + flags, subject)


@needs_mpi
def test_ranks_may_have_copies_of_the_inputs_but_not_outputs_of_their_own():
    script = save_in_folders()
    assert_separate(script.replace(str(Path("out").resolve()), "out"), "the full path of --output")
    in_each_rank(script)
    assert_close(np.load("out/y.npy"), floats(40, 4) @ floats(4, 4), 1e-6)


@needs_mpi
@pytest.mark.parametrize("flags", ["", " --batch 8"])
def test_expected_results_on_ranks(flags):
    script = save_in_folders() + " --expect y=y.npy" + flags
    right = floats(40, 4) @ floats(4, 4)
    for rank in range(2):
        np.save(f"{rank}/y.npy", right)
    assert "1 passed" in in_each_rank(script).stdout
    np.save("0/y.npy" if flags else "1/y.npy", right + 1)
    failed = in_each_rank(script, status=1)
    assert "1 failed" in failed.stdout if flags else "another rank" in failed.stderr


@needs_mpi
def test_separate_jobs_get_their_own_results_without_mpi():
    save_shards()
    in_each_rank("export WEFT_MPI=off; weft run model.onnx -i x$RANK.npy -o r$RANK.npz")
    for rank in range(2):
        assert_close(np.load(f"r{rank}.npz")["y"], np.load(f"x{rank}.npy") @ floats(4, 4), 1e-6)


@needs_mpi
def test_ranks_of_an_unknown_launcher_join_when_told_to():
    save_shards()
    script = "unset OMPI_COMM_WORLD_SIZE; export WEFT_MPI=on; weft "
    assert (
        json.loads(in_each_rank(script + "bench model.onnx -i x0.npy --json").stdout)["ranks"] == 2
    )
    assert len(in_each_rank(script + "run model.onnx -i x0.npy -o out").stdout.splitlines()) == 1
    assert_close(np.load("out/y.npy"), np.load("x0.npy") @ floats(4, 4), 1e-6)
    words = ["run", "model.onnx", "-i", "x0.npy", "-o", "out"]
    refused(*words, naming=["expected on or off"], env={**os.environ, "WEFT_MPI": "1"})


@needs_mpi
def test_ranks_on_other_processors_need_kernels_that_round_alike():
    tunables = "glibc.cpu.hwcaps=-AVX2,-AVX512F"
    levels = [
        weft("devices", env={**os.environ, "GLIBC_TUNABLES": hidden}).stdout
        for hidden in ("", tunables)
    ]
    if levels[0] == levels[1]:
        pytest.skip("this processor has no vectors to hide")
    save_shards()
    script = f"[ $RANK = 0 ] || export GLIBC_TUNABLES={tunables}; "
    script += "weft run model.onnx -i x0.npy -o out"
    (message,) = messages(in_each_rank(script, status=1))
    assert "different kinds of processor" in message
    in_each_rank(script + " --backend simd")
    assert_close(np.load("out/y.npy"), np.load("x0.npy") @ floats(4, 4), 1e-6)


@pytest.mark.parametrize("batch", [[], ["--batch", 8]], ids=["whole", "batches"])
def test_unseeded_processes_draw_differently(batch):
    write(NOISY, table=floats(7, 3))

    def draws(*flags):
        return run("model.onnx", *batch, *flags, ids=np.arange(20) % 7)["y"]

    assert (draws() != draws()).all()
    assert (draws("--seed", 1) == draws("--seed", 1)).all()
    assert (draws("--seed", 1) != draws("--seed", 2)).all()
    assert (draws("--reproducible") == draws("--reproducible")).all()


@needs_mpi
def test_ranks_draw_by_one_seed():
    """Every rank repeats the small draw, and adds it to its own rows."""
    write("m (float[n,4] x) => (float[n,4] y) { r = RandomNormal <shape = [4]> () y = Add (x, r) }")
    x = np.zeros((4096, 4), np.float32)
    on_ranks(2, "run", "model.onnx", *feed(x=x), "-o", "out", "--tile", 512, "--workers", 1)
    y = np.load("out/y.npy")
    assert y.all()
    assert (y == y[0]).all()


@pytest.mark.parametrize("ranks", [1, pytest.param(2, marks=needs_mpi)])
def test_a_batch_job_keeps_its_seed(ranks):
    def job(*words, status=0):
        words = ["run", "model.onnx", "--batch", 4, "--workers", 1, *words]
        return weft(*words, status=status) if ranks == 1 else on_ranks(ranks, *words, status=status)

    write(NOISY, table=floats(7, 3))
    ids = np.arange(40) % 7
    job(*feed(ids=np.where(np.arange(40) == 21, 99, ids)), "-o", "out", status=1)
    seed = json.loads(Path("out/.weft-job/job.json").read_text())["seed"]
    other = job(*feed(ids=ids), "-o", "out", "--seed", seed ^ 1, status=1)
    assert f"the seed has changed from {seed}" in other.stderr
    assert "resuming at row" in job(*feed(ids=ids), "-o", "out").stderr
    shutil.move("out", "resumed")
    unbroken = run("model.onnx", "--batch", 4, "--seed", seed, ids=ids)
    np.testing.assert_array_equal(np.load("resumed/y.npy"), unbroken["y"])
