"""weft among a process's other affairs: forks, signals, limits, and StarPU's files."""

import os
import resource
import subprocess
import textwrap
from pathlib import Path

import numpy as np
import pytest

from command import PROGRAM, counting_model, feed, floats, weft
from library import SANITIZER_FLAGS, compile_c, import_weft, run_python
from text_models import assert_close, write

unsanitized = pytest.mark.skipif(bool(SANITIZER_FLAGS), reason="a sanitizer is in the way")

PRODUCT = "product (float[n,256] x) => (float[n,256] y) { p = MatMul (x, w)  y = Tanh (p) }"
PRELUDE = """
import multiprocessing, os, signal, sys, threading, time
import numpy as np, weft

x, expected = np.load("x.npy"), np.load("expected.npy")

def is_right(session):
    return np.allclose(session.run(None, {"x": x})[0], expected, atol=1e-4)

def in_child(work):
    child = os.fork()
    if not child:
        signal.alarm(100)
        sys.exit(0 if work() else 1)
    assert os.waitpid(child, 0)[1] == 0
"""


def product_model():
    """Writes a model that needs tasks, and its result. Returns the command's words to run it."""
    x, w = floats(2048, 256), floats(256, 256) / 16
    np.save("expected.npy", np.tanh(x.astype(np.float64) @ w))
    return "run", write(PRODUCT, w=w), *feed(x=x), "-o", "out", "--workers", "2"


def check_product(words, **variables):
    weft(*words, env={**os.environ, **variables})
    assert_close(np.load("out/y.npy"), np.load("expected.npy"), 1e-5)


def check_script(text):
    """Runs Python in a process of its own, which must succeed and print nothing."""
    import_weft()
    product_model()
    result = run_python("-W", "ignore::DeprecationWarning", "-c", PRELUDE + textwrap.dedent(text))
    assert (result.returncode, result.stderr) == (0, ""), result.stderr


def preload(source):
    Path("preload.c").write_text(source)
    compile_c("-D_GNU_SOURCE", "-shared", "-fPIC", "preload.c", "-o", "preload.so")
    return str(Path("preload.so").resolve())


def test_a_pool_works_after_a_run_and_a_child_may_only_exit():
    check_script("""
        session = weft.InferenceSession("model.onnx", workers=2)
        assert is_right(session) and session.counter("tasks")

        def work(index):
            return is_right(session if index % 2 else weft.InferenceSession("model.onnx"))

        with multiprocessing.get_context("fork").Pool(2) as pool:
            assert all(pool.map(work, range(6)))
        in_child(lambda: True)
        in_child(lambda: in_child(lambda: is_right(session)) or is_right(session))
        assert is_right(session)
    """)


def test_a_child_has_workers_if_its_parent_had_none():
    check_script("""
        session = weft.InferenceSession("model.onnx", workers=2)
        session.prepare({"x": x})
        in_child(lambda: is_right(session) and session.counter("tasks"))
    """)


def test_forks_while_threads_start_plan_and_run():
    check_script("""
        def churn(backend):
            while not done.is_set():
                assert is_right(weft.InferenceSession("model.onnx", workers=2, backend=backend))
                assert is_right(shared)

        def work():
            new = [weft.InferenceSession("model.onnx", backend=name) for name in backends]
            return all(map(is_right, [shared, *new]))

        backends, done = ["onednn", "blas"], threading.Event()
        shared = weft.InferenceSession("model.onnx", workers=2)
        threads = [threading.Thread(target=churn, args=[name], daemon=True) for name in backends]
        for thread in threads:
            thread.start()
        for _ in range(12):
            in_child(work)
        done.set()
        for thread in threads:
            thread.join()
    """)


def test_a_child_leaves_its_parents_runs_and_spill_files_alone():
    os.rename(counting_model(), "count.onnx")
    write(
        PRODUCT.replace("p = MatMul (x, w)", "v = Neg (w)  p = MatMul (x, v)"),
        "negated.onnx",
        w=-floats(256, 256) / 16,
    )
    check_script("""
        options = dict(memory_limit="400K", spill="spill", reproducible=True)
        sessions = [weft.InferenceSession("negated.onnx", **options)]
        assert is_right(sessions[0])
        counting = weft.InferenceSession("count.onnx", concurrent_runs=1)
        run = counting.start(None, {"x": 0.0, "n": 2**62})

        def work():
            try:
                run.result()
            except weft.Error as error:
                assert "belongs to the parent" in str(error)
                assert is_right(sessions.pop())
                return counting.start(None, {"x": 0.0, "n": 3}).result() == [3]

        in_child(work)
        in_child(sessions.pop)
        assert is_right(sessions[0]) and not run.done()
    """)


def test_children_draw_their_own_numbers_unless_there_is_a_seed():
    write("noise () => (float[8] y) { y = RandomNormal <shape = [8]> () }", "noise.onnx")
    check_script("""
        def draw(_):
            return session.run(None, {})[0].tobytes()

        for options, distinct in ({}, 3), ({"seed": 7}, 1), ({"reproducible": True}, 1):
            session = weft.InferenceSession("noise.onnx", **options)
            draw(0)
            with multiprocessing.get_context("fork").Pool(1, maxtasksperchild=1) as pool:
                drawn = pool.map(draw, range(2), chunksize=1)
            assert len({*drawn, draw(0)}) == distinct
    """)


def test_control_c_stops_a_run():
    os.rename(counting_model(), "count.onnx")
    steps = "".join(f"h{i + 1} = MatMul (h{i}, h0)  " for i in range(2000))
    write(f"long (float[n,n] h0) => (float[n,n] h2000) {{ {steps} }}", "long.onnx")
    check_script("""
        def interrupt(session, feed):
            threading.Timer(0.3, os.kill, [os.getpid(), signal.SIGINT]).start()
            try:
                session.run(None, feed)
            except KeyboardInterrupt:
                return True

        signal.signal(signal.SIGINT, signal.default_int_handler)
        endless = {"x": 0.0, "n": 2**62}
        counting = weft.InferenceSession("count.onnx", concurrent_runs=1)
        assert counting.run(None, {"x": 0.0, "n": 3}) == [3]
        assert interrupt(counting, endless)
        run = counting.start(None, endless)
        time.sleep(0.05)
        assert interrupt(counting, endless) and not run.done()
        run.cancel()
        assert counting.run(None, {"x": 0.0, "n": 3}) == [3]

        long = weft.InferenceSession("long.onnx", workers=2)
        assert interrupt(long, {"h0": np.eye(1024, dtype=np.float32)})
        assert long.counter("tasks") < 2000

        calls = []
        signal.signal(signal.SIGALRM, lambda *_: calls.append(len(calls) < 2 or 1 / 0))
        signal.setitimer(signal.ITIMER_REAL, 0.1, 0.1)
        try:
            counting.run(None, endless)
        except ZeroDivisionError:
            signal.setitimer(signal.ITIMER_REAL, 0)
        assert len(calls) == 2
    """)


def cholesky_model(*shape):
    """As product_model."""
    x = floats(*shape, dtype=np.float64)
    x = x @ x.swapaxes(-1, -2) + shape[-1] * np.eye(shape[-1])
    np.save("expected.npy", np.linalg.cholesky(x))
    path = write("m (double[] x) => (double[] y) { y = ai.weft.Cholesky (x) }")
    return "run", path, *feed(x=x), "-o", "out", "--workers", "2"


@unsanitized
@pytest.mark.parametrize("kind", [resource.RLIMIT_AS, resource.RLIMIT_DATA])
@pytest.mark.parametrize("uses_openblas", [False, True])
def test_a_run_under_ulimit_is_right_or_an_error(kind, uses_openblas):
    words = cholesky_model(600, 600) if uses_openblas else (*product_model(), "--tile", "16")
    outcomes = set()
    for mebibytes in [*(range(150, 700, 25) if uses_openblas else range(16, 200, 8)), 2000]:
        limit = (mebibytes << 20,) * 2
        result = subprocess.run(
            [PROGRAM, *words],
            preexec_fn=lambda limit=limit: resource.setrlimit(kind, limit),
            capture_output=True,
            text=True,
            timeout=100,
            check=False,
        )
        outcomes.add(result.returncode)
        if result.returncode == 0:
            assert_close(np.load("out/y.npy"), np.load("expected.npy"), 1e-5)
        elif "error while loading shared libraries" not in result.stderr:
            assert result.returncode == 1, (mebibytes, result.stderr)
            assert any(word in result.stderr for word in ("memory", "thread", "cannot load"))
    assert outcomes >= {0, 1}


@unsanitized
def test_a_serial_openblas_takes_one_call_at_a_time():
    serial = sorted(Path("/usr/lib").glob("*/openblas-serial/libopenblas.so.0"))
    if not serial:
        pytest.skip("libopenblas0-serial is not installed")
    library = preload(f"""
        #include <dlfcn.h>
        #include <string.h>
        void *dlopen(const char *path, int flags)
        {{
            __typeof__(dlopen) *real = dlsym(RTLD_NEXT, "dlopen");
            return real(path && strstr(path, "libopenblas") ? "{serial[0]}" : path, flags);
        }}""")
    words = cholesky_model(6000, 24, 24)
    for _ in range(12):
        check_product(words, LD_PRELOAD=library)


@unsanitized
@pytest.mark.parametrize("most", [0, 1, 2])
def test_threads_that_cannot_start_are_an_error(most):
    library = preload(f"""
        #include <dlfcn.h>
        #include <errno.h>
        #include <pthread.h>
        int pthread_create(pthread_t *t, const pthread_attr_t *a, void *(*f)(void *), void *x)
        {{
            static _Atomic int count;
            __typeof__(pthread_create) *real = dlsym(RTLD_NEXT, "pthread_create");
            return count++ < {most} ? real(t, a, f, x) : EAGAIN;
        }}""")
    result = weft(*product_model(), status=1, env={**os.environ, "LD_PRELOAD": library})
    assert "cannot start the threads of 2 workers" in result.stderr


@pytest.mark.parametrize(
    "variables",
    [
        {},
        {"STARPU_BUS_CALIBRATE": "1", "STARPU_HOSTNAME": "new"},
        {"STARPU_WORKERS_GETBIND": "0"},
        {"HWLOC_SYNTHETIC": "package:2 [numa(memory=1GB)] core:3 pu:2"},
        {"HWLOC_SYNTHETIC": "package:2 [numa(memory=1GB)] core:3 pu:2", "STARPU_USE_NUMA": "1"},
    ],
    ids=lambda variables: "-".join(variables),
)
def test_starpu_never_measures_the_bus(variables):
    """It would open and reset every GPU to do so."""
    words = product_model()
    has_opencl = "opencl device" in weft("devices").stdout
    env = {**os.environ, **variables, "STARPU_SILENT": "0", "POCL_DEVICES": "pthread pthread"}
    one_core = {max(os.sched_getaffinity(0))}
    for devices in ["cpu", "cpu,opencl"][: 1 + has_opencl]:
        for start in None, lambda: os.sched_setaffinity(0, one_core):
            flags = ["--devices", devices, "--prefer", "cpu"]
            said = weft(*words, *flags, env=env, preexec_fn=start).stderr
            assert "calibrat" not in said.lower()
