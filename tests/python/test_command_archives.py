"""Archives as inputs and outputs, and weft run --expect."""

import json
import struct
import zipfile
from pathlib import Path

import numpy as np
import pytest
from onnx import TensorProto

from command import dense_model, feed, floats, node, port, refused, save_model, weft

ARRAYS = {
    "a/b": floats(2, 3),
    "é": floats(4, dtype=np.float16),
    "flag": np.array(True),
    "none": np.zeros((0, 2), np.int64),
}
CODES = {"float32": "F32", "float16": "F16", "bool": "BOOL", "int64": "I64"}


def identity_model(names):
    nodes = [node("Identity", [name], [f"{name}'"]) for name in names]
    inputs = [port(name, None, TensorProto.UNDEFINED) for name in names]
    save_model(nodes, inputs, [port(f"{name}'", None, TensorProto.UNDEFINED) for name in names])


def write_safetensors(header, data):
    text = json.dumps(header).encode()
    Path("in.safetensors").write_bytes(struct.pack("<Q", len(text)) + text + data)


def entry(dtype, shape, begin, end):
    return {"dtype": dtype, "shape": shape, "data_offsets": [begin, end]}


def layout_of(arrays):
    header, data = {}, b""
    for name, x in arrays.items():
        header[name] = entry(CODES[x.dtype.name], list(x.shape), len(data), len(data) + x.nbytes)
        data += x.tobytes()
    return header, data


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_npz_becomes_safetensors(save):
    identity_model(ARRAYS)
    save("in.npz", **ARRAYS)
    weft("run", "model.onnx", "-i", "in.npz", "-o", "new/out.safetensors")
    written = Path("new/out.safetensors").read_bytes()
    start = 8 + struct.unpack("<Q", written[:8])[0]
    expected = layout_of({f"{name}'": x for name, x in ARRAYS.items()})
    assert (json.loads(written[8:start]), written[start:]) == expected


def test_safetensors_becomes_npz():
    identity_model(ARRAYS)
    header, data = layout_of(ARRAYS)
    write_safetensors({"__metadata__": {"format": "pt"}, **header}, data)
    weft("run", "model.onnx", "-i", "in.safetensors", "-o", "out.npz")
    with np.load("out.npz") as got:
        for name, x in ARRAYS.items():
            np.testing.assert_array_equal(got[f"{name}'"], x, strict=True)


def test_a_name_picks_one_tensor_of_an_archive():
    identity_model(["x"])
    np.savez("two.npz", x=floats(2), other=floats(3))
    np.savez("one.npz", floats(5))
    assert "[2]" in weft("run", "model.onnx", "-i", "x=two.npz", "-o", "out").stdout
    assert "[5]" in weft("run", "model.onnx", "-i", "x=one.npz", "-o", "out").stdout
    refused("run", "model.onnx", "-i", "z=two.npz", "-o", "new", naming=["no tensor named 'z'"])


@pytest.mark.parametrize(
    ("header", "message"),
    [
        ([], "not an object"),
        ({"x": {"dtype": "F32"}}, "malformed"),
        ({"x": entry("C64", [1], 0, 8)}, "type C64"),
        ({"x": entry("F32", [3], 0, 8)}, "expected 12 bytes"),
        ({"x": entry("F32", [2], -4, 4)}, "offsets"),
        ({"x": entry("F32", [2**40], 0, 2**42)}, "cut short"),
        ({"x": entry("F32", [2**40, 2**40], 0, 0)}, "'x'"),
        ({"x": entry("F32", [2.0], 0, 8)}, "list of integers"),
        ({"x": entry("F32", [2], 0, 8), "y": entry("F32", [2], 0, 8)}, "overlaps"),
    ],
)
def test_a_bad_safetensors_header_is_refused(header, message):
    identity_model(["x", "y"])
    write_safetensors(header, bytes(8))
    refused(
        "run", "model.onnx", "-i", "in.safetensors", "-o", "out", naming=["in.safetensors", message]
    )


@pytest.mark.parametrize("path", ["in.npz", "in.safetensors"])
def test_a_cut_archive_is_refused(path):
    identity_model(["x"])
    np.savez("in.npz", x=floats(50))
    write_safetensors(*layout_of({"x": floats(50)}))
    whole = Path(path).read_bytes()
    for length in 0, 5, 20, len(whole) // 2, len(whole) - 1:
        Path(path).write_bytes(whole[:length])
        refused("run", "model.onnx", "-i", path, "-o", "out", naming=[path])


def test_a_bad_npz_member_is_refused():
    identity_model(["x"])
    words = "run", "model.onnx", "-i", "in.npz", "-o", "out"
    np.savez("in.npz", x=np.full(9, 7, np.uint8))
    Path("in.npz").write_bytes(Path("in.npz").read_bytes().replace(bytes([7] * 9), bytes(9)))
    refused(*words, naming=["in.npz: x.npy", "CRC"])
    np.savez("in.npz", x=np.array([{}]))
    refused(*words, naming=["in.npz: x.npy", "pickled"])
    with zipfile.ZipFile("in.npz", "w") as archive:
        archive.writestr("x.npy", "not an array")
    refused(*words, naming=["x.npy", "not a .npy file"])


def test_expect_sets_the_exit_status():
    w, b = dense_model()
    x = floats(5, 4)
    y = np.maximum(x @ w + b, 0)
    words = "run", "model.onnx", *feed(x=x)
    np.save("y.npy", y)
    np.savez("off.npz", y=y + np.float32(0.01))
    assert weft(*words, "--expect", "y=y.npy").stdout == "1 passed, 0 failed\n"
    assert "FAIL y: expected" in weft(*words, "--expect", "off.npz", "-o", "out", status=1).stdout
    weft(*words, "--expect", "out/y.npy", "--rtol", "0", "--atol", "0")
    weft(*words, "--expect", "off.npz", "--atol", "0.02")
    refused(*words, "--expect", "z=y.npy", naming=["no output is named 'z'"])
    refused(*words, "--expect", "y.npy", "--rtol", "nan", naming=["--rtol"], status=2)
