"""The Python package."""

import ctypes
import gc
import os
import pickle
import signal
import subprocess
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest
import scipy.sparse
from onnx import TensorProto, helper

from command import counting_model, dense_model, floats, node, port, save_model, unary_model
from library import TOP, compile_c, import_weft

weft = import_weft()

ENDLESS = 2**62


def counting_session(**options):
    return weft.InferenceSession(counting_model(), **options)


def raises(code, text):
    return pytest.raises(weft.Error, match=text, check=lambda error: error.code == code)


def test_is_called_as_onnx_runtime_is():
    dense_model()
    model = onnx.load("model.onnx")
    model.ir_version = 10
    onnx.save(model, "model.onnx")
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = 1
    peer = onnxruntime.InferenceSession("model.onnx", settings, ["CPUExecutionProvider"])
    feed = {"x": floats(5, 4)}
    for source in "model.onnx", Path("model.onnx"), model, model.SerializeToString():
        own = weft.InferenceSession(source, settings, ["CPUExecutionProvider"])
        for ports in "get_inputs", "get_outputs", "get_overridable_initializers":
            described = [
                [(p.name, p.type, p.shape) for p in getattr(s, ports)()] for s in (own, peer)
            ]
            assert described[0] == described[1]
        np.testing.assert_allclose(own.run(None, feed), peer.run(["y"], feed), atol=1e-6)
    with pytest.warns(UserWarning, match="NoSuchProvider is not available"):
        weft.InferenceSession(model, providers=["NoSuchProvider"])


def test_copies_neither_inputs_nor_outputs():

    session = weft.InferenceSession(unary_model("Neg"))
    x = floats(1 << 20)
    x.flags.writeable = False
    tracemalloc.start()
    (y,) = session.run(None, {"x": x})
    _, numpy_peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert numpy_peak < x.nbytes / 8
    assert session.counter("peak_tensor_bytes") < 1.1 * y.nbytes
    part = y[5:]
    del session, y
    gc.collect()
    np.testing.assert_array_equal(part, -x[5:])
    part[0] = 1


def test_writes_into_the_callers_arrays():
    session = weft.InferenceSession(unary_model("Neg"))
    x, y = floats(4, 4), np.zeros((4, 4), np.float32)
    assert session.run(["y"], {"x": x}, out={"y": y})[0] is y
    np.testing.assert_array_equal(y, -x)
    wrong = {"overlaps": {"y": x}, "C order": {"y": y.T}, "not among": {"z": y}}
    for text, out in {**wrong, "expected a buffer for float32": {"y": y[:2]}}.items():
        with raises(weft.Code.INVALID, text):
            session.run(["y"], {"x": x}, out=out)


def test_takes_arrays_in_any_layout_and_python_numbers():
    session = weft.InferenceSession(unary_model("Neg"))
    x = floats(4, 6)
    unaligned = np.frombuffer(b"-" + x.tobytes(), np.float32, offset=1)
    for value in x.T, x[::-1, ::2], x.astype(">f4"), unaligned, x[:0], x[0, 0], [[1, 2.5]], 3:
        (y,) = session.run(None, {"x": value})
        np.testing.assert_array_equal(y, -np.array(value, np.float32), strict=True)


@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, ml_dtypes.int4, ml_dtypes.float8_e5m2])
def test_narrow_types_keep_their_values(dtype):
    number = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    nodes = [
        node("Cast", ["x"], ["y"], to=TensorProto.FLOAT),
        node("Cast", ["y"], ["z"], to=number),
    ]
    model = save_model(nodes, [port("x", None, number)], [port("y"), port("z", None, number)])
    x = np.array([-4, -1, 0, 3]).astype(dtype)
    y, z = weft.InferenceSession(model).run(None, {"x": x})
    assert (y.tolist(), z.dtype, z.tobytes()) == ([-4, -1, 0, 3], x.dtype, x.tobytes())


def test_strings():
    session = weft.InferenceSession(unary_model("Identity", dtype=TensorProto.STRING))
    for value in ["año", ""], np.array(["año", ""]), np.array(["año".encode(), ""], object):
        assert session.run(None, {"x": value})[0].tolist() == ["año", ""]
    with raises(weft.Code.INVALID, "input 'x': expected a text with no NUL"):
        session.run(None, {"x": ["a\0b"]})


def test_errors_say_what_is_wrong_and_leave_the_session_usable():
    with raises(weft.Code.IO, "absent.onnx"):
        weft.InferenceSession("absent.onnx")
    for contents in b"", b"no model":
        with raises(weft.Code.INVALID, "not an ONNX"):
            weft.InferenceSession(contents)
    with raises(weft.Code.INVALID, "workers: expected a whole number"):
        weft.InferenceSession(unary_model("Neg"), workers="many")
    session = weft.InferenceSession(unary_model("Neg", [2], TensorProto.INT8), fast_math=True)
    for code, text, feed in [
        (weft.Code.INVALID, "input 'x' is missing", {}),
        (weft.Code.INVALID, "no input is named 'z'", {"z": 1}),
        (weft.Code.INVALID, "expected int8, got float64", {"x": [0.5, 1]}),
        (weft.Code.INVALID, "input 'x': element 1 is 300", {"x": [1, 300]}),
        (weft.Code.INVALID, r"expected \[2\], got \[1\]", {"x": [1]}),
        (weft.Code.INVALID, "expected a tensor, got none", {"x": None}),
        (weft.Code.UNSUPPORTED, "complex128", {"x": np.array([1j, 2])}),
        (weft.Code.UNSUPPORTED, "rank is limited to 12", {"x": np.zeros([1] * 13)}),
    ]:
        with raises(code, text):
            session.run(None, feed)
    with pytest.raises(TypeError):
        pickle.dumps(session)
    assert session.run(None, {"x": [1, 2]})[0].tolist() == [-1, -2]


def test_bytes_cannot_name_a_data_file():
    dense_model()
    onnx.save(onnx.load("model.onnx"), "split.onnx", save_as_external_data=True, size_threshold=0)
    with raises(weft.Code.INVALID, "must come from a file"):
        weft.Model(Path("split.onnx").read_bytes())


def test_gradients_of_two_orders():
    model = weft.Model(unary_model("Sin", ["n"])).grad("y", "x").grad("x_grad", ["x"], "v")
    session = weft.InferenceSession(model)
    x, v = floats(5), floats(5, seed=1)
    first, second = session.run(["x_grad", "x_grad_grad"], {"x": x, "v": v})
    np.testing.assert_allclose([first, second], [np.cos(x), -np.sin(x) * v], atol=1e-6)
    with raises(weft.Code.INVALID, "while it has a session"):
        model.grad("y", "x")
    model.save("saved.onnx")
    assert weft.Model("saved.onnx").outputs == session.get_outputs()


def test_threads_share_a_session():
    session = counting_session(concurrent_runs=3)
    session.prepare({"x": floats(3), "n": 1})
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda n: session.run(None, {"x": [0], "n": n})[0].item(), range(40))
        assert list(results) == list(range(40))


def test_runs_in_the_background_until_cancelled():
    session = counting_session(concurrent_runs=2)
    endless = session.start(None, {"x": 0, "n": ENDLESS})
    brief = session.start(None, {"x": 0, "n": 7})
    assert brief.result() == brief.result() == [7]
    brief.cancel()
    assert (brief.done(), endless.done()) == (True, False)
    with pytest.raises(TimeoutError):
        endless.result(0.01)
    threading.Timer(0.01, endless.cancel).start()
    with raises(weft.Code.CANCELLED, "cancelled"):
        endless.result()

    for _ in range(3):  # each is dropped, and so frees its place
        session.start(None, {"x": 0, "n": ENDLESS})
    assert session.run(None, {"x": 0, "n": 1}) == [1]


def test_control_c_ends_a_wait():
    run = counting_session().start(None, {"x": 0, "n": ENDLESS})
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(0.01, signal.raise_signal, [signal.SIGINT]).start()
        run.result()
    signal.signal(signal.SIGINT, previous)
    run.cancel()


def test_structs_have_the_sizes_of_the_header():
    names = {
        "shape": "Shape",
        "tensor": "Tensor",
        "binding": "Binding",
        "port": "Port",
        "sparse": "Sparse",
        "request": "Request",
        "device_info": "DeviceInfo",
    }
    lines = ["#include <weft.h>"]
    for name, mirror in names.items():
        size = ctypes.sizeof(getattr(weft._library, mirror))
        lines.append(f'_Static_assert(sizeof(weft_{name}) == {size}, "{name}");')
    lines += [f'_Static_assert(WEFT_{code.name} == {code.value}, "");' for code in weft.Code]
    Path("sizes.c").write_text("\n".join(lines))
    compile_c("-fsyntax-only", "sizes.c")


def test_pip_installs_it_with_its_library_and_it_exits_with_work_left():
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-build-isolation", "--no-deps"]
    build = {**os.environ, "WEFT_BUILD": str(Path(os.environ["WEFT_LIBRARY"]).parents[1])}
    subprocess.run([*pip, "--no-index", "--target", "site", TOP / "python"], check=True, env=build)
    assert Path("site/weft/py.typed").exists()
    counting_model()
    script = f"""
import threading, weft
assert "/site/" in weft._library.library._name
session = weft.InferenceSession("model.onnx", tile=2, concurrent_runs=3)
endless = {{"x": [0, 0, 0], "n": {ENDLESS}}}
run = session.start(None, endless)
threading.Thread(target=session.run, args=(None, endless), daemon=True).start()
print(session.run(None, {{"x": 1, "n": 2}})[0])
"""
    alone = {**os.environ, "PYTHONPATH": "site", "WEFT_LIBRARY": ""}
    result = subprocess.run(
        [sys.executable, "-c", script], env=alone, capture_output=True, timeout=300, check=False
    )
    assert (result.returncode, result.stdout, result.stderr) == (0, b"3.0\n", b"")


@pytest.mark.parametrize(
    "kind", ["csr_array", "csc_matrix", "coo_array", "dia_matrix", "lil_array"]
)
def test_sparse_matrices_go_in_and_their_gradients_come_out(kind):
    ports = [port("a", ["m", "n"]), port("x", ["n"])]
    model = weft.Model(save_model([node("MatMul", ["a", "x"], ["y"])], ports, [port("y")]))
    session = weft.InferenceSession(model.grad("y", ["a"]))
    for shape, shift in ((5, 4), 0), ((5, 4), 1), ((3, 6), 0):
        dense, x = np.triu(floats(*shape, dtype=np.float64)), floats(shape[1])
        dense = np.roll(dense, shift, 1)
        y, gradient = session.run(None, {"a": getattr(scipy.sparse, kind)(dense), "x": x})
        np.testing.assert_allclose(y, dense @ x, rtol=1e-5)
        assert isinstance(gradient, scipy.sparse.csr_array)
        assert np.array_equal(gradient.toarray(), (dense != 0) * x)
    assert np.array_equal(session.run(None, {"a": dense, "x": x})[1], np.ones_like(dense) * x)
    with raises(weft.Code.UNSUPPORTED, "2 axes"):
        session.run(None, {"a": scipy.sparse.coo_array(x), "x": x})
