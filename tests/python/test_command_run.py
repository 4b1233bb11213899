"""weft run: its files, and every way in which its input can be bad."""

import io
import pickle
import resource
from pathlib import Path

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnx import TensorProto, helper, numpy_helper

from command import (
    dense_model,
    feed,
    files_under,
    floats,
    node,
    port,
    refused,
    save_model,
    unary_model,
    weft,
)

RUN = ["run", "model.onnx", "-o", "out"]
TYPES = ["f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "?"]


def expect_output(expected, name="y"):
    assert_array_equal(np.load(f"out/{name}.npy"), expected, strict=True)


def npy_bytes(array, version=None):
    stream = io.BytesIO()
    np.lib.format.write_array(stream, array, version)
    return stream.getvalue()


@pytest.mark.parametrize(
    "flags",
    [
        "",
        "--workers 1 --backend reference --rewrites off",
        "--workers 2 --tile 2 --isa baseline --devices cpu --memory-limit 64M --stop-on-nan",
    ],
)
def test_run(flags):
    w, b = dense_model()
    x = floats(5, 4)
    result = weft("run", "model.onnx", *feed(x=x), "-o", "new/folder/", *flags.split())
    assert (result.stdout, result.stderr) == ("y  float32 [5,3]  new/folder/y.npy\n", "")
    assert files_under("new") == ["new/folder/y.npy"]
    assert_allclose(np.load("new/folder/y.npy"), np.maximum(x @ w + b, 0), atol=1e-5)


@pytest.mark.parametrize("code", TYPES)
def test_every_type_in_either_order(code):
    x = np.arange(24).reshape(2, 3, 4).astype(code)
    unary_model("Identity", dtype=helper.np_dtype_to_tensor_dtype(x.dtype))
    weft(*RUN, *feed(x=np.asfortranarray(x.astype(x.dtype.newbyteorder()))))
    expect_output(x)


@pytest.mark.parametrize(
    ("x", "version"),
    [(floats(), (1, 0)), (floats(2, 0), (2, 0)), (np.asfortranarray(floats(700, 31, 17)), (3, 0))],
)
def test_input_from_a_pipe(x, version):
    unary_model("Neg")
    weft(*RUN, "-i", "/dev/stdin", input=npy_bytes(x, version))
    expect_output(-x)


def test_tensor_proto_and_names_that_hold_an_equals_sign():
    save_model([node("Sub", ["a", "a=b"], ["y"])], [port("a"), port("a=b")], [port("y")])
    onnx.save_tensor(numpy_helper.from_array(floats(3, seed=1)), "k=1.pb")
    np.save("k=2.npy", floats(3, seed=2))
    weft(*RUN, "-i", "a=k=1.pb", "-i", "a=b=k=2.npy")
    expect_output(floats(3, seed=1) - floats(3, seed=2))
    refused(*RUN, "-i", "k=2.npy", naming=["NAME=FILE"], status=2)
    refused(*RUN, "-i", "a=k=1.pb", "-i", "a=k=1.pb", naming=["'a'", "twice"], status=2)


def test_an_input_with_a_default():
    nodes = [node("Add", ["x", "w"], ["y"])]
    save_model(nodes, [port("w", []), port("x", [])], [port("y")], {"w": np.float32(1)})
    np.save("x.npy", np.float32(1))
    weft(*RUN, "-i", "x.npy")
    expect_output(np.float32(2))
    weft(*RUN, "-i", "x.npy", *feed(w=np.float32(5)))
    expect_output(np.float32(6))


@pytest.mark.parametrize(("wide", "narrow"), [("float64", "float32"), ("int64", "uint8")])
def test_wide_inputs_are_narrowed(wide, narrow):
    unary_model("Identity", dtype=helper.np_dtype_to_tensor_dtype(np.dtype(narrow)))
    x = np.array([0.1, 255]).astype(wide)
    assert weft(*RUN, *feed(x=x)).stderr == f"weft: input 'x': converted from {wide} to {narrow}\n"
    expect_output(x.astype(narrow))


def test_an_integer_that_does_not_fit():
    unary_model("Identity", dtype=TensorProto.INT32)
    refused(*RUN, *feed(x=np.array([1, 2**31])), naming=["'x'", "2147483648", "int32"])


@pytest.mark.parametrize(
    ("contents", "text"),
    [
        pytest.param(b"", "empty", id="empty"),
        pytest.param(b"1,2,3\n4,5,6\n", "not a .npy file", id="text"),
        pytest.param(b"PK\3\4 and so on", "zip", id="zip"),
        pytest.param(pickle.dumps([1.0]), "pickled", id="pickle"),
        pytest.param(npy_bytes(np.array([{}])), "pickled", id="objects"),
        pytest.param(npy_bytes(np.array([1j])), "<c16", id="complex"),
        pytest.param(npy_bytes(floats(4))[:-1], "cut short", id="cut data"),
        pytest.param(npy_bytes(floats(4))[:40], "cut short", id="cut header"),
    ],
)
def test_a_bad_input_file(contents, text):
    unary_model("Neg")
    Path("bad.npy").write_bytes(contents)
    refused(*RUN, "-i", "x=bad.npy", naming=["input 'x'", "bad.npy", text])
    refused(*RUN, "-i", "x=/dev/stdin", naming=[text], input=contents)


def test_an_input_larger_than_memory():
    unary_model("Neg")
    stream = io.BytesIO()
    header = {"descr": "<f4", "fortran_order": False, "shape": (2**24, 2**24)}
    np.lib.format.write_array_header_1_0(stream, header)
    refused(*RUN, "-i", "/dev/stdin", naming=["'x'", "1.0 PiB"], input=stream.getvalue())


def test_files_that_are_not_there():
    refused(*RUN, naming=["model.onnx", "No such file"])
    refused("run", ".", "-o", "out", naming=["Is a directory"])
    unary_model("Neg")
    refused(*RUN, "-i", "x=absent.npy", naming=["absent.npy", "No such file"])
    refused(*RUN, "-i", "x=.", naming=["Is a directory"])


@pytest.mark.parametrize("command", ["run -o out", "show", "bench", "grad --of y --wrt x -o g"])
def test_a_cut_or_foreign_model(command):
    dense_model()
    whole = Path("model.onnx").read_bytes()
    for contents in (b"", whole[:1], whole[: len(whole) // 2], npy_bytes(floats(9)), b"<html>"):
        Path("model.onnx").write_bytes(contents)
        refused(*command.split(), "model.onnx", naming=["model.onnx"])


def test_an_unknown_op():
    unary_model("Juggle")
    refused(*RUN, *feed(x=floats(2)), naming=["model.onnx", "'only'", "Juggle"])


def test_a_cycle():
    nodes = [node("Add", ["x", "y"], ["a"], name="ring"), node("Neg", ["a"], ["y"], name="ring2")]
    save_model(nodes, [port("x")], [port("y")])
    refused(*RUN, *feed(x=floats(2)), naming=["model.onnx", "cycle", "ring"])


def test_inputs_that_do_not_fit_the_model():
    dense_model()
    refused(*RUN, naming=["'x'"])
    refused(*RUN, *feed(image=floats(2, 4)), naming=["'image'"])
    refused(*RUN, *feed(x=np.ones((2, 4), np.int64)), naming=["'x'", "float32", "int64"])
    refused(*RUN, *feed(x=floats(2, 5)), naming=["'x'", "[batch,4]", "[2,5]"])
    refused(*RUN, *feed(x=floats(4)), naming=["'x'", "[batch,4]", "[4]"])


def test_shapes_that_clash_inside():
    save_model([node("MatMul", ["a", "b"], ["y"], name="fc1")], [port("a"), port("b")], [port("y")])
    inputs = feed(a=floats(8, 3), b=floats(4, 5))
    refused(*RUN, *inputs, naming=["model.onnx", "'fc1'", "[8,3]", "[4,5]"])


@pytest.mark.parametrize("index", [7, -8, 2**62])
def test_an_index_out_of_range(index):
    nodes = [node("Neg", ["x"], ["fine"]), node("Gather", ["x", "i"], ["y"], name="lookup")]
    save_model(nodes, [port("x"), port("i", dtype=TensorProto.INT64)], [port("fine"), port("y")])
    refused(*RUN, *feed(x=floats(7), i=np.array([0, index])), naming=["'lookup'", str(index)])


@pytest.mark.parametrize("side", [2**22, 2**40])
def test_a_tensor_larger_than_memory(side):
    nodes = [node("Expand", ["x", "shape"], ["y"], name="grow")]
    save_model(nodes, [port("x")], [port("y")], {"shape": np.array([side, side])})
    refused(*RUN, *feed(x=floats(1)), naming=["model.onnx", "'grow'", "memory"])


def test_inputs_that_disagree_on_a_symbol_are_named_when_a_node_fails():
    ports = [port("a", ["n", 2]), port("b", ["n", 2])]
    inputs = feed(a=floats(3, 2), b=floats(4, 2))
    save_model([node("Add", ["a", "b"], ["y"])], ports, [port("y")])
    naming = ["input 'b': expected [n,2], where 'a' has n = 3, got [4,2]", "(Add)"]
    refused(*RUN, *inputs, naming=naming)
    save_model([node("Concat", ["a", "b"], ["y"], axis=0)], ports, [port("y")])
    weft(*RUN, *inputs)


def test_the_memory_limit():
    nodes = [node("MatMul", ["a", "b"], ["c"]), node("MatMul", ["c", "c"], ["y"])]
    save_model(nodes, [port("a"), port("b")], [port("y")])
    inputs = feed(a=floats(2048, 2), b=floats(2, 2048))
    refused(*RUN, *inputs, "--memory-limit", "1M", naming=["1.0 MiB"])


def test_stop_on_nan():
    unary_model("Sqrt")
    inputs = feed(x=np.float32([4, -1]))
    refused(*RUN, *inputs, "--stop-on-nan", naming=["'only'", "NaN"])
    weft(*RUN, *inputs)
    expect_output(np.float32([2, np.nan]))


def fan_model(names):
    """Output i is x + i."""
    nodes = [node("Add", ["x", f"c{i}"], [name]) for i, name in enumerate(names)]
    constants = {f"c{i}": np.float32(i) for i in range(len(names))}
    save_model(nodes, [port("x")], [port(name) for name in names], constants)


def test_no_name_leads_out_of_the_folder(tmp_path):
    names = ["../up", "..", ".", str(tmp_path / "absolute"), "a/../../b", "a\\b", "\x1b[2J\n"]
    names += ["a/b", "a_b", "a_b-2", "onnx::MatMul_354", "10", "größe", "n" * 251]
    names += ["n" * 5000 + "1", "n" * 5000 + "2", "€" * 100]
    fan_model(names)
    weft(*RUN, *feed(x=np.float32(0)))
    files = files_under("out")
    assert files_under() == ["model.onnx", *files, "x.npy"]
    assert sorted(float(np.load(file)) for file in files) == list(range(len(names)))
    assert all(file.isprintable() and file.count("/") == 1 and "/." not in file for file in files)
    for name in names[8:14]:
        expect_output(np.float32(names.index(name)), name)


def test_more_outputs_than_open_files():
    def limit():
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))

    fan_model([f"y{i}" for i in range(200)])
    weft(*RUN, *feed(x=np.float32(0)), preexec_fn=limit)
    assert len(files_under("out")) == 200


def test_an_output_that_is_an_input_or_listed_twice():
    save_model([node("Neg", ["x"], ["y"])], [port("x")], [port("y"), port("x"), port("y")])
    weft(*RUN, *feed(x=floats(3)))
    assert files_under("out") == ["out/x.npy", "out/y.npy"]
    expect_output(floats(3), "x")


def test_a_folder_that_cannot_be_written():
    fan_model(["a", "b"])
    inputs = feed(x=floats(3))
    Path("file").touch()
    refused("run", "model.onnx", *inputs, "-o", "file", naming=["file", "Not a directory"])
    refused("run", "model.onnx", *inputs, "-o", "x.npy/out", naming=["Not a directory"])
    Path("out/b.npy").mkdir(parents=True)
    refused(*RUN, *inputs, naming=["out/b.npy", "Is a directory"])


def test_running_out_of_room_keeps_the_last_results():
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, 2**20))

    nodes = [node("ReduceMax", ["x"], ["small"]), node("Neg", ["x"], ["y"])]
    save_model(nodes, [port("x")], [port("small"), port("y")])
    weft(*RUN, *feed(x=np.float32([1])))
    refused(*RUN, *feed(x=floats(2**19)), naming=["out/y.npy", "too large"], preexec_fn=limit)
    expect_output(np.float32([1]), "small")
    expect_output(np.float32([-1]))
