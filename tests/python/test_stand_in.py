"""The stand-in for CUDA catches what a GPU would, and weft runs on it."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from command import dense_model, feed, floats, weft
from text_models import assert_close, run


def calls(text):
    """Runs Python that calls CUDA, in a process of its own."""
    env = {**os.environ, "PYTHONPATH": str(Path(__file__).parent)}
    command = [sys.executable, "-S", "-c", f"from cuda_calls import *\n{text}"]
    return subprocess.run(command, env=env, capture_output=True, text=True, check=False)


def succeeds(text):
    result = calls(text)
    assert result.returncode == 0, result.stderr


WAIT = "; cuda.cudaDeviceSynchronize()"
MISUSES = {
    "pass the end": "copy(allocate(8), bytes(9), 9, TO_DEVICE)",
    "is given host and host": "p = allocate(8); cuda.cudaFree(p); copy(p, bytes(8), 8, TO_DEVICE)",
    "is given device and device": "copy(allocate(8), allocate(8), 8, TO_HOST)",
    "has been freed": "p = allocate(8); cuda.cudaFree(p); cuda.cudaFree(p)",
    "was reset": "s = new_stream(); cuda.cudaDeviceReset(); cuda.cudaStreamQuery(s)",
    "the current device is 1": "k = kernel('', ''); cuda.cudaSetDevice(1); launch(k, 1, 1)",
    "device 1 is given memory of device 0": "p = allocate(4); cuda.cudaSetDevice(1); "
    "launch(kernel('int *p', '*p = 1;'), 1, 1, p)" + WAIT,
    "is not device memory": "launch(kernel('int *p', ''), 1, 1, c_void_p(id(cuda)))" + WAIT,
    "barrier at kernel.cu:2": "launch(kernel('', 'if (threadIdx.x) __syncthreads();'), 1, 4)"
    + WAIT,
    "only some threads": r"launch(kernel('', 'if (threadIdx.x) __syncthreads();\n"
    "else __syncthreads();'), 1, 4)" + WAIT,
    "bytes of shared memory": "kernel('', '__shared__ volatile char c[49153]; c[0] = 1;')",
}


@pytest.mark.parametrize("message", MISUSES)
def test_a_misuse_ends_the_process(stand_in, message):
    stand_in(devices=2)
    result = calls(MISUSES[message])
    assert result.returncode == -signal.SIGABRT
    assert message in result.stderr


@pytest.mark.parametrize(
    "text",
    [
        "ctypes.string_at(allocate(8), 1)",
        "launch(kernel('char *p', 'p[256] = 1;'), 1, 1, allocate(256))" + WAIT,
    ],
)
def test_a_bad_access_faults(stand_in, text):
    stand_in()
    assert calls(text).returncode == -signal.SIGSEGV


def test_work_runs_only_when_it_is_waited_for(stand_in):
    stand_in()
    succeeds("""
up, down, p, back = new_stream(), new_stream(), allocate(4), pinned(4)
copy(p, b"weft", 4, TO_DEVICE, up)
copy(back, p, 4, TO_HOST, down)
assert ctypes.string_at(back, 4) == bytes(4)
cuda.cudaStreamSynchronize(down)
assert ctypes.string_at(back, 4) == 4 * b"\\xff"
event = made(cuda.cudaEventCreateWithFlags, 0)
cuda.cudaEventRecord(event, up)
assert cuda.cudaEventQuery(event) == 600
cuda.cudaStreamWaitEvent(down, event, 0)
copy(back, p, 4, TO_HOST, down)
cuda.cudaStreamSynchronize(down)
assert ctypes.string_at(back, 4) == b"weft"
""")


def test_limits_give_errors(stand_in):
    stand_in(memory=1)
    succeeds("""
import mmap
p = allocate(1 << 20)
assert cuda.cudaMalloc(byref(c_void_p()), c_size_t(1)) == 2
assert [cuda.cudaGetLastError(), cuda.cudaGetLastError()] == [2, 0]
cuda.cudaFree(p)
allocate(1 << 20)
assert cuda.cudaSetDevice(1) == 101
k = kernel("", "")
assert [launch(k, *sizes) for sizes in [(1, 1024), (1, 1025), (0, 1), (1 << 31, 1)]] == [0, 1, 1, 1]
pages = mmap.mmap(-1, 8192)
at = c_void_p(ctypes.addressof(ctypes.c_char.from_buffer(pages)))
ctypes.CDLL(None).mprotect(at, c_size_t(8192), mmap.PROT_READ)
assert [cuda.cudaHostRegister(at, c_size_t(8192), flags) for flags in (0, 8, 8)] == [1, 0, 712]
""")


def test_copies_are_counted_by_device_and_direction(stand_in, monkeypatch):
    log = stand_in(devices=4)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,1")
    succeeds("""
first = allocate(64)
copy(first, pinned(8), 8, TO_DEVICE)
copy(first, b"sixteen letters.", 16, TO_DEVICE)
cuda.cudaDeviceSynchronize()
cuda.cudaSetDevice(1)
second = allocate(32)
cuda.cudaMemcpyPeer(second, 1, first, 0, c_size_t(7))
assert read(second, 7) == b"sixteen"
""")
    counts = log.take()
    assert [event.device for event in counts.select("context")] == [3, 1]
    assert counts.bytes("upload", device=3) == 24
    assert counts.bytes("pageable", detail="upload") == 16
    assert counts.bytes("peer", device=1, detail="3") == counts.bytes("download", device=1) == 7
    assert (counts.moved(), counts.peak()) == (38, 96)


def test_a_missing_barrier_gives_wrong_numbers(stand_in):
    stand_in()
    succeeds("""
for barrier in ("__syncthreads();", ""):
    p = allocate(8)
    body = "__shared__ char c; if (!threadIdx.x) c = 7; %s p[blockIdx.x * 4 + threadIdx.x] = c;"
    launch(kernel("char *p", body % barrier), 2, 4, p)
    assert (read(p, 8) == bytes(8 * [7])) == bool(barrier)
""")


def test_inline_ptx_rounds_as_numpy_does(stand_in):
    stand_in()
    halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    exact = halves[np.isfinite(halves)].astype(np.float32)
    ties = (exact[1:] + exact[:-1]) / 2
    x = np.concatenate([exact, ties, np.nextafter(ties, 0), [65519, 65520, np.inf, np.nan]])
    x = x.astype(np.float32)
    x.tofile("x")
    succeeds(f"""
body = '''unsigned short bits;
asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(p[blockIdx.x]));
asm volatile("cvt.f32.f16 %0, %1;" : "=f"(p[blockIdx.x]) : "h"(bits));'''
p = allocate({x.nbytes})
copy(p, open("x", "rb").read(), {x.nbytes}, TO_DEVICE)
launch(kernel("float *p", body), {x.size}, 1, p)
open("y", "wb").write(read(p, {x.nbytes}))
""")
    with np.errstate(over="ignore"):
        np.testing.assert_array_equal(np.fromfile("y", np.float32), x.astype(np.float16))


@pytest.mark.parametrize("devices", [1, 2, 4])
def test_weft_runs_on_each_number_of_devices(stand_in, devices):
    log = stand_in(devices)
    w, b = dense_model()
    x = floats(64, 4)
    y = run("model.onnx", "--devices", "cuda", "--tile", 8, x=x)["y"]
    assert_close(y, np.maximum(x @ w + b, 0), 1e-5)
    counts = log.take()
    assert counts.count("launch") >= 8
    assert y.nbytes <= counts.bytes("download") < 2 * y.nbytes


def test_counting_alone_launches_the_same_kernels(stand_in):
    dense_model()
    words = ["run", "model.onnx", *feed(x=floats(4096, 4)), "-o", "out", "--devices", "cuda"]
    launches = []
    for count_only in (True, False):
        log = stand_in(count_only=count_only)
        weft(*words)
        launches.append(log.take().launches(by="detail"))
    assert launches[0] == launches[1] != {}
