"""Files that are written again while a session or a job uses them."""

import fcntl
import os
import signal
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import external_data_helper

from background import held_at_first_message, wait_until
from command import floats
from library import import_weft, run_python
from text_models import write

# Gather reads its table where it lies in the file, in every run.
LOOKUP = "lookup (int64[n] ids) => (float[n,256] y) { y = Gather (table, ids) }"
CHANGED = "the file was changed while it was in use"
# Files of these sizes are copied: at once; to memory when a writer comes; and to the disk.
SMALL, LARGE, HUGE = 16, 2000, 70_000


def save_lookup(rows, value, is_external=False):
    write(LOOKUP, table=np.full((rows, 256), value, np.float32))
    if is_external:
        model = onnx.load("model.onnx")
        (table,) = model.graph.initializer
        Path("table.data").write_bytes(table.raw_data)
        external_data_helper.set_external_data(table, "table.data")
        table.ClearField("raw_data")
        Path("model.onnx").write_bytes(model.SerializeToString())


def has_leases():
    Path("probe").touch()
    with open("probe") as file:
        try:
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        except OSError:
            return False
    return True


def last_row(session, rows):
    return session.run(None, {"ids": np.array([rows - 1])})[0][0, -1]


@pytest.mark.parametrize(
    ("rows", "is_external"), [(SMALL, False), (LARGE, False), (LARGE, True), (HUGE, False)]
)
def test_a_session_keeps_the_model_that_it_opened(rows, is_external):
    package = import_weft()
    if rows > SMALL and not has_leases():
        pytest.skip("this file system has no leases")
    save_lookup(rows, 1, is_external)
    used, unused = package.InferenceSession("model.onnx"), package.InferenceSession("model.onnx")
    assert last_row(used, rows) == 1
    save_lookup(min(rows, LARGE), 2, is_external)
    assert last_row(used, rows) == 1
    assert last_row(package.InferenceSession("model.onnx"), SMALL) == 2
    save_lookup(1, 3, is_external)
    assert last_row(used, rows) == last_row(unused, rows) == 1


@pytest.mark.parametrize("change", ["write", "shrink", "rename and write"])
def test_a_model_that_cannot_be_kept_is_an_error(change):
    """A file that is open for writing gets no lease, like one on a network file system."""
    package = import_weft()
    save_lookup(LARGE, 1, is_external=True)
    with open("table.data", "r+b", buffering=0) as file:
        os.utime("table.data", (0, 0))
        model = package.Model("model.onnx")
        session = package.InferenceSession(model)
        assert last_row(session, LARGE) == 1
        if change == "rename and write":
            os.rename("table.data", "moved.data")
        file.truncate(0) if change == "shrink" else file.write(b"new")
    for use in [lambda: last_row(session, LARGE), lambda: model.save("copy.onnx")]:
        with pytest.raises(package.Error, match=f"table.data: {CHANGED}"):
            use()


def test_a_model_outlives_its_name():
    package = import_weft()
    save_lookup(LARGE, 1)
    with open("model.onnx", "r+b"):
        session = package.InferenceSession("model.onnx")
    os.remove("model.onnx")
    save_lookup(LARGE, 2)
    assert last_row(session, LARGE) == 1


def test_a_child_of_fork_never_sees_new_weights():
    import_weft()
    save_lookup(LARGE, 1, is_external=True)
    script = """if True:
        import os, numpy, weft
        session = weft.InferenceSession("model.onnx")
        def answer():
            try:
                return session.run(None, {"ids": numpy.array([1999])})[0][0, 0]
            except weft.Error as error:
                return "changed" if "was changed" in str(error) else error
        if not os.fork():
            open("table.data", "wb").close()
            print(answer(), flush=True)
            os._exit(0)
        assert os.wait()[1] == 0
        print(answer())"""
    printed = run_python("-c", script).stdout
    assert [word in ("1.0", "changed") for word in printed.split()] == [True, True]


def test_python_allows_a_folder_for_data(tmp_path_factory):
    package = import_weft()
    save_lookup(SMALL, 1, is_external=True)
    scratch = tmp_path_factory.mktemp("scratch")
    Path("table.data").symlink_to(Path("table.data").rename(scratch / "table.data"))
    with pytest.raises(package.Error, match="data_folders"):
        package.Model("model.onnx")
    model = package.Model("model.onnx", data_folders=[scratch])
    assert last_row(package.InferenceSession(model), SMALL) == 1


def saved_again_in_mid_job(words, path, array, has_begun):
    """Replaces a file while the job is held at its first message. Returns all that it says."""
    os.utime(path, (0, 0))
    with held_at_first_message(*words.split()) as (job, stderr):
        wait_until(lambda: has_begun(job), job)
        np.save(path, array)
        text = stderr.read().strip()
        assert job.wait() == 1, text
    return text


@pytest.mark.parametrize("rows", [400, 1], ids=["as long", "shorter"])
def test_an_input_of_a_batch_job_is_saved_again(rows):
    write("m (float[n,256] x) => (float[n,256] y) { y = Neg (x) }")
    np.save("x.npy", floats(400, 256))
    words = "run model.onnx -i x.npy -o out --batch 10"
    new = floats(rows, 256, seed=1)
    text = saved_again_in_mid_job(
        words, "x.npy", new, lambda _: Path("out/.weft-job/job.json").exists()
    )
    assert f"x.npy: {CHANGED}" in text
    assert not Path("out/y.npy").exists()


@pytest.mark.parametrize("name", ["x.npy", "y.npy"])
def test_training_data_is_saved_again(name):
    write("m (float[n,4] x) => (float[n,4] y) { y = MatMul (x, w) }", w=floats(4, 4))
    np.save("x.npy", floats(40, 4))
    np.save("y.npy", floats(40, 4, seed=1))
    words = "train model.onnx -i x.npy --target y.npy --loss mse --batch 4 --steps 9 -o t.onnx"

    def has_mapped(job):
        return "/y.npy" in Path(f"/proc/{job.pid}/maps").read_text()

    text = saved_again_in_mid_job(words, name, floats(40, 4, seed=2), has_mapped)
    assert f"{name}: {CHANGED}" in text
    assert not Path("t.onnx").exists()


@pytest.mark.parametrize("flags", [[], ["-X", "faulthandler"]], ids=["default", "handled"])
def test_a_bus_error_of_the_programs_own_still_ends_it(flags):
    import_weft()
    save_lookup(LARGE, 1)
    script = """if True:
        import mmap, resource, weft
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        model = weft.Model("model.onnx")
        with open("own", "w+b") as file:
            file.truncate(1)
            mapped = mmap.mmap(file.fileno(), 1)
            file.truncate(0)
            mapped[0]"""
    ended = run_python(*flags, "-c", script)
    assert ended.returncode == -signal.SIGBUS
    assert ("Bus error" in ended.stderr) == bool(flags)
