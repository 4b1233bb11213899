"""weft beside others that use a machine's GPUs: its host program, and the other ranks."""

import json
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from command import PROGRAM, feed, floats, weft
from library import import_weft, run_python
from ranks import launch, needs_mpi, on_ranks
from test_process import product_model
from text_models import assert_close, write

HOST_PROGRAM = f"""
import sys
sys.path.append({str(Path(__file__).parent)!r})
import numpy as np, weft
from cuda_calls import *

cuda.cudaSetDevice(1)
own = allocate(4)
copy(own, b"mine", 4, TO_DEVICE)

def is_undisturbed():
    device = ctypes.c_int()
    cuda.cudaGetDevice(byref(device))
    return device.value == 1 and read(own, 4) == b"mine"

session = weft.InferenceSession(sys.argv[1], devices=sys.argv[2], tile=256)
y = session.run(None, {{"x": np.load("x.npy")}})[0]
assert np.allclose(y, np.load("expected.npy"), atol=1e-4) and is_undisturbed()
del session
assert is_undisturbed()
"""


@pytest.mark.parametrize("devices", ["cpu", "cpu,cuda", "cuda"])
def test_the_host_programs_buffers_and_device_survive(stand_in, monkeypatch, devices):
    import_weft()
    log = stand_in(devices=4)
    model = product_model()[1]
    monkeypatch.setenv("STARPU_BUS_CALIBRATE", "1")
    for host, visible in ("one", [0, 1, 2, 3]), ("another", [3, 2]):
        monkeypatch.setenv("STARPU_HOSTNAME", host)
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", ",".join(map(str, visible)))
        result = run_python("-c", HOST_PROGRAM, model, devices)
        assert result.returncode == 0, result.stderr
        counts = log.take()
        assert counts.count("reset") == 0
        opened = {event.device for event in counts.select("context")}
        assert opened == ({visible[1]} if devices == "cpu" else set(visible))


def test_a_gpu_that_is_not_used_is_not_opened(stand_in, monkeypatch):
    log = stand_in(devices=4, count_only=True)
    words = product_model()
    assert weft("devices").stdout.count("used by default") == 4
    weft("plan", *words[1:4], "--devices", "cuda")
    weft(*words, "--devices", "cpu")
    assert log.take().events == []
    monkeypatch.setenv("STARPU_WORKERS_CUDAID", "2")
    weft(*words, "--devices", "cuda")
    assert {event.device for event in log.take().events} == {2}


def devices_of_ranks(counts):
    """Each rank's GPUs. It must have had work."""
    found = []
    for process in {event.process for event in counts.events}:
        assert counts.launches(process=process)
        found.append(sorted({event.device for event in counts.select("context", process=process)}))
    return sorted(found)


@needs_mpi
@pytest.mark.parametrize(
    ("gpus", "expected"),
    [(4, [[0], [1], [2], [3]]), (4, [[0, 1], [2, 3]]), (2, [[0], [0], [1]])],
)
def test_ranks_take_their_own_gpus(stand_in, gpus, expected):
    log = stand_in(gpus)
    on_ranks(len(expected), *product_model(), "--devices", "cuda", "--tile", 128)
    assert_close(np.load("out/y.npy"), np.load("expected.npy"), 1e-5)
    assert devices_of_ranks(log.take()) == expected


@needs_mpi
def test_ranks_keep_to_what_their_launcher_shows_them(stand_in):
    log = stand_in(devices=4, count_only=True)
    words = [PROGRAM, *product_model(), "--devices", "cuda", "--tile", 128]
    shown = ["-n", 2, "env", "CUDA_VISIBLE_DEVICES=3,2", *words]
    launch(*shown, ":", "-n", 1, "env", "CUDA_VISIBLE_DEVICES=0,1", *words)
    assert devices_of_ranks(log.take()) == [[0, 1], [2], [3]]


@needs_mpi
def test_instances_of_one_gpu_are_separate_devices(stand_in, monkeypatch):
    log = stand_in(devices=2, count_only=True)
    monkeypatch.setenv("CUDA_STAND_IN_MIG", "1")
    on_ranks(2, *product_model(), "--devices", "cuda", "--tile", 128)
    assert devices_of_ranks(log.take()) == [[0], [1]]


def chain_of_12_mib():
    weights = {f"w{i}": floats(256, 256, seed=i) for i in range(48)}
    layers = " ".join(f"t{i + 1} = MatMul (t{i}, w{i})" for i in range(48))
    return write(f"chain (float[n,256] t0) => (float[n,256] t48) {{ {layers} }}", **weights)


GROWING_PROGRAM = f"""
import sys
sys.path.append({str(Path(__file__).parent)!r})
import numpy as np, weft
from cuda_calls import *

for _ in range(2):
    allocate(3 << 20)
    session = weft.InferenceSession(sys.argv[1], devices="cuda")
    session.run(None, {{"t0": np.ones((512, 256), "f")}})
    del session
"""


@pytest.mark.parametrize("variables", [{}, {"STARPU_NCUDA": "1", "STARPU_WORKERS_CUDAID": "0"}])
def test_a_reserve_stays_free_beside_the_host_programs_memory(stand_in, monkeypatch, variables):
    """The weights would fill what is left, and less is left when StarPU starts again."""
    import_weft()
    log = stand_in(memory=16, count_only=True)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    result = run_python("-c", GROWING_PROGRAM, chain_of_12_mib())
    assert result.returncode == 0, result.stderr
    assert 12 << 20 < log.take().peak() <= 15 << 20


@needs_mpi
def test_ranks_that_share_a_gpu_share_its_memory(stand_in):
    """Each rank's weights would fit the device alone, but not its half."""
    log = stand_in(memory=16, count_only=True)
    model = chain_of_12_mib()
    on_ranks(2, "run", model, *feed(t0=floats(512, 256)), "-o", "out", "--devices", "cuda")
    counts = log.take()
    assert devices_of_ranks(counts) == [[0], [0]]
    for opened in counts.select("context"):
        assert counts.peak(process=opened.process) <= 8 << 20


@needs_mpi
def test_every_rank_has_tasks_on_opencl():
    if "opencl device" not in weft("devices").stdout:
        pytest.skip("there is no opencl device")
    on_ranks(4, *product_model(), "--devices", "opencl", "--trace", "trace.json")
    assert_close(np.load("out/y.npy"), np.load("expected.npy"), 1e-5)
    events = json.loads(Path("trace.json").read_text())["traceEvents"]
    tasks = Counter(event["pid"] for event in events if event.get("cat") == "opencl")
    assert len(tasks) == 4
