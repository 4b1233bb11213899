"""What a command may write over, and what stays of a file that it replaces."""

import os
import shutil
import stat
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from command import PROGRAM, dense_model, files_under, floats, refused, weft
from ranks import needs_mpi, on_ranks
from text_models import assert_close, save_with_data, write

RUN = "run model.onnx -i x.npy"
GRAD = "grad model.onnx --of y --wrt x"
EXPORT = "export model.onnx --shape batch=6"
TRAIN = "train model.onnx -i x.npy --target y.npy --loss mse --batch 3 --steps 1"


@pytest.fixture
def answer():
    """Writes a model with external data, its input x.npy and another y.npy. Returns its own y."""
    w, b = dense_model()
    save_with_data("model.onnx", "weights.data")
    x = floats(6, 4)
    np.save("x.npy", x)
    np.save("y.npy", floats(6, 3))
    return np.maximum(x @ w + b, 0)


def contents():
    return {path: Path(path).read_bytes() for path in files_under()}


def refused_whole(words, naming):
    before = contents()
    refused(*words.split(), naming=naming)
    assert contents() == before


@pytest.mark.parametrize(
    ("words", "victim"),
    [
        (f"{RUN} --expect y=y.npy -o .", "y.npy"),
        (f"{RUN} --expect y.npy -o . --batch 2", "y.npy"),
        (f"{RUN} --expect y.npy -o new/..", "y.npy"),
        (f"{RUN} -o x.npy", "x.npy"),
        (f"{RUN} -o x.npy --batch 2", "x.npy"),
        ("run model.onnx -i d.npz -o d.npz", "d.npz"),
        ("run model.onnx -i x=d.npz -o ./d.npz", "d.npz"),
        (f"{RUN} -o out --trace model.onnx", "model.onnx"),
        (f"{RUN} -o out --trace weights.data", "weights.data"),
        (f"{RUN} -o soft.npy", "soft.npy"),
        (f"{RUN} -o hard.npy", "hard.npy"),
        ("run model.onnx -i soft.npy -o x.npy", "x.npy"),
        (f"{RUN} -o linked", "linked/y.npy"),
        ("bench model.onnx -i x.npy --trace x.npy", "x.npy"),
        (f"{GRAD} -o weights.data", "weights.data"),
        (f"{GRAD} -o weights", "weights.data"),
        (f"{GRAD} --check -i x.npy -o x.npy", "x.npy"),
        (f"{GRAD} -o model.onnx --trace model.onnx", "model.onnx"),
        ("export model.onnx -i x.npy -o hard.npy", "hard.npy"),
        (f"{EXPORT} -o weights.data", "weights.data"),
        (f"{TRAIN} -o t.onnx --log x.npy", "x.npy"),
        (f"{TRAIN} -o t.onnx --log hard.npy", "hard.npy"),
        (f"{TRAIN} -o model.onnx --log model.onnx", "model.onnx"),
        (f"{TRAIN} -o y.npy", "y.npy"),
        (f"{TRAIN} -o t.onnx --trace y.npy", "y.npy"),
        (
            f"{TRAIN} -o t.onnx --validation d.npz --validation-target y.npy --weights d.npz",
            "d.npz",
        ),
        (f"{TRAIN} -o t.onnx --validation step-1.safetensors --checkpoint .", "step-1"),
    ],
)
def test_a_file_that_is_read_is_not_written(answer, words, victim):
    np.savez("d.npz", x=np.load("x.npy"))
    Path("step-1.safetensors").touch()
    os.symlink("x.npy", "soft.npy")
    os.link("x.npy", "hard.npy")
    os.mkdir("linked")
    os.symlink("../x.npy", "linked/y.npy")
    refused_whole(words, [victim, "which is read as", "--overwrite"])


@pytest.mark.parametrize("victim", ["model.onnx", "weights.data", "test_data_set_0/input_0.pb"])
def test_a_trace_does_not_replace_part_of_a_case(answer, victim):
    os.mkdir("test_data_set_0")
    onnx.save_tensor(numpy_helper.from_array(np.load("x.npy")), "test_data_set_0/input_0.pb")
    onnx.save_tensor(numpy_helper.from_array(answer), "test_data_set_0/output_0.pb")
    before = contents()
    assert "would write over" in weft("check", ".", "--trace", victim, status=1).stdout
    assert contents() == before


@pytest.mark.parametrize(
    "words",
    [f"{RUN} -o out --trace out/y.npy", f"{GRAD} -o g --trace g", f"{TRAIN} -o t --log ./t"],
)
def test_two_results_do_not_share_a_file(answer, words):
    os.mkdir("out")
    refused_whole(words, ["both", "would write this file"])


def test_a_device_takes_any_number_of_results(answer):
    weft(*TRAIN.split(), "-o", "/dev/null", "--log", "/dev/null", "--trace", "/dev/null")


@pytest.mark.parametrize("flags", [[], ["--batch", 4]], ids=str)
def test_overwriting_on_request(answer, flags):
    result = weft(*RUN.split(), "--expect", "y.npy", "-o", ".", "--overwrite", *flags, status=1)
    assert "FAIL y" in result.stdout
    weft(*RUN.split(), "-o", "x.npy", "--overwrite", *flags)
    assert_close(np.load("x.npy"), answer, 1e-6)


@pytest.mark.parametrize("command", [GRAD, EXPORT, f"{TRAIN} --lr 1e-9"])
def test_a_model_is_rewritten_in_its_place(answer, command):
    save_with_data("model.onnx", "model.onnx.data")
    before = Path("model.onnx").stat().st_ino
    weft(*command.split(), "-o", "./model.onnx")
    assert Path("model.onnx").stat().st_ino != before
    weft(*RUN.split(), "-o", "out")
    assert_close(np.load("out/y.npy"), answer, 1e-5)


def private_link(name):
    """Makes `name` a link to a private file in another folder. Returns a check that it still is."""
    target = Path("scratch", Path(name).name).absolute()
    target.parent.mkdir()
    target.write_bytes(b"old")
    target.chmod(0o600)
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).symlink_to(target)

    def check():
        assert Path(name).readlink() == target
        assert stat.S_IMODE(target.stat().st_mode) == 0o600
        assert target.read_bytes() != b"old"
        assert not list(Path().rglob(".weft-*"))

    return check


@pytest.mark.parametrize(
    ("words", "name"),
    [
        (f"{RUN} -o out", "out/y.npy"),
        (f"{RUN} -o out --batch 4", "out/y.npy"),
        (f"{RUN} -o out --format pb", "out/y.pb"),
        (f"{RUN} -o r.npz", "r.npz"),
        (f"{RUN} -o r.safetensors", "r.safetensors"),
        (f"{RUN} -o out --trace t.json", "t.json"),
        (f"{GRAD} -o g.onnx", "g.onnx"),
        (f"{EXPORT} -o e.onnx", "e.onnx"),
        (f"{TRAIN} -o t.onnx", "t.onnx"),
        (f"{TRAIN} -o t.onnx --weights w.npz", "w.npz"),
        (f"{TRAIN} -o t.onnx --log log.csv", "log.csv"),
    ],
)
def test_a_replaced_file_keeps_its_mode_and_its_link(answer, words, name):
    check = private_link(name)
    weft(*words.split())
    check()


@pytest.mark.parametrize("ranks", [1, pytest.param(2, marks=needs_mpi)])
def test_so_does_a_large_output_that_is_computed_in_its_file(ranks):
    write("m (float[n] x) => (float[n] y) { y = Neg (x) }")
    x = floats(5_000_000)
    np.save("x.npy", x)
    check = private_link("out/y.npy")
    words = [*RUN.split(), "-o", "out", "--memory-limit", "32M"]
    weft(*words) if ranks == 1 else on_ranks(ranks, *words)
    check()
    np.testing.assert_array_equal(np.load("out/y.npy"), -x)


def test_a_model_saved_through_a_link_runs_by_either_name(answer):
    private_link("g.onnx")
    weft(*GRAD.split(), "-o", "g.onnx")
    for path in ["g.onnx", "scratch/g.onnx"]:
        weft("run", path, "-i", "x.npy", "-o", "r.npz")
        assert_close(np.load("r.npz")["y"], answer, 1e-6)


def test_a_link_to_nothing_gets_its_file(answer):
    os.symlink("later.npy", "r.npy")
    weft(*RUN.split(), "-o", "r.npy", umask=0o027)
    assert stat.S_IMODE(Path("later.npy").stat().st_mode) == 0o640


def test_the_next_run_removes_the_drafts_of_a_killed_one(answer):
    os.mkfifo("never.npy")
    words = ["run", "model.onnx", "-i", "never.npy", "-o", "r.npz", "--trace", "t.json"]
    with subprocess.Popen([PROGRAM, *words]) as job, open("never.npy", "wb"):
        (draft,) = Path().glob(".weft-*")
        folder = Path(draft.name.replace("-0-", "-99-"))
        folder.mkdir()
        shutil.copy("x.npy", folder)
        weft(*RUN.split(), "-o", "r.npz")
        assert draft.exists() and folder.exists()
        job.kill()
    weft(*RUN.split(), "-o", "r.npz")
    assert not list(Path().glob(".weft-*"))


def test_a_draft_from_another_machine_is_removed_when_it_is_old(answer):
    old, new = Path(".weft-1-0-00000000000000ab.tmp"), Path(".weft-1-1-00000000000000ab.tmp")
    old.touch()
    new.touch()
    os.utime(old, (0, 0))
    weft(*RUN.split(), "-o", "r.npz")
    assert list(Path().glob(".weft-*")) == [new]
