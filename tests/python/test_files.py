"""The files that users give the command: other types, extra arrays, links, and wrong kinds."""

import gzip
import io
import json
import os
import resource
import struct
import zipfile
from pathlib import Path

import numpy as np
import pytest
from onnx import TensorProto, helper

from command import dense_model, feed, floats, node, port, refused, save_model, unary_model, weft
from ranks import needs_mpi, on_ranks
from text_models import assert_close, save_with_data, write

RUN = ("run", "model.onnx", "-o", "out")
WHOLE_OR_BATCHED = pytest.mark.parametrize("flags", [[], ["--batch", 2]], ids=["whole", "batched"])
LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 9\n"


def cast_model(dtype):
    cast = node("Cast", ["x"], ["y"], to=TensorProto.DOUBLE)
    save_model([cast], [port("x", ["n"], dtype)], [port("y", ["n"], TensorProto.DOUBLE)])


@WHOLE_OR_BATCHED
@pytest.mark.parametrize(
    ("value", "dtype"), [(1e39, "FLOAT"), (-1e39, "BFLOAT16"), (65520, "FLOAT16")]
)
def test_a_real_that_does_not_fit(value, dtype, flags):
    cast_model(getattr(TensorProto, dtype))
    result = weft(*RUN, *feed(x=np.array([1.0, value])), *flags, status=1)
    assert f"element 1 is {value:g}, which does not fit" in result.stderr


def test_a_type_that_saturates_hides_no_overflow():
    cast_model(TensorProto.FLOAT8E4M3FN)
    refused(*RUN, *feed(x=np.float32([1000])), naming=["'x'", "1000", "does not fit"])


def test_narrowing_rounds_and_keeps_what_is_not_finite():
    cast_model(TensorProto.FLOAT)
    x = np.array([np.inf, -np.inf, np.nan, 1e-60, 0.1, 3.4028235e38])
    weft(*RUN, *feed(x=x))
    np.testing.assert_array_equal(np.load("out/y.npy"), x.astype(np.float32))


@WHOLE_OR_BATCHED
def test_uint16_is_bfloat16_only_on_request(flags):
    cast_model(TensorProto.BFLOAT16)
    words = [*RUN, *feed(x=np.uint16([0x3F80, 0xC000, 0])), *flags]
    refused(*words, naming=["'x'", "expected bfloat16, got uint16", "--bfloat16-bits"])
    weft(*words, "--bfloat16-bits")
    assert np.load("out/y.npy").tolist() == [1, -2, 0]


@WHOLE_OR_BATCHED
@pytest.mark.parametrize(
    ("given", "wanted"),
    [("int32", "int64"), ("uint8", "int32"), ("float32", "float64"), ("float16", "float32")],
)
def test_narrow_inputs_are_widened(given, wanted, flags):
    cast_model(helper.np_dtype_to_tensor_dtype(np.dtype(wanted)))
    x = np.array([0.1, 3, 200]).astype(given)
    assert f"converted from {given} to {wanted}" in weft(*RUN, *feed(x=x), *flags).stderr
    np.testing.assert_array_equal(np.load("out/y.npy"), x)


@WHOLE_OR_BATCHED
def test_arrays_that_no_input_needs_are_not_read(flags):
    unary_model("Neg", ["n"])
    np.savez("d.npz", labels=np.arange(7), x=floats(3), notes=np.array([{}]))
    assert "no input needs 'labels', 'notes'" in weft(*RUN, "-i", "d.npz", *flags).stderr
    np.testing.assert_array_equal(np.load("out/y.npy"), -floats(3))


def test_one_archive_holds_inputs_and_expected_outputs():
    unary_model("Neg")
    np.savez("d.npz", x=floats(3), y=-floats(3))
    assert "1 passed" in weft("run", "model.onnx", "-i", "d.npz", "--expect", "d.npz").stdout
    np.savez("e.npz", y=-floats(3), z=floats(3))
    refused(*RUN, "-i", "d.npz", "--expect", "e.npz", naming=["no output is named 'z'"])
    refused(*RUN, "-i", "e.npz", naming=["'y', 'z'", "no such input"])


@pytest.mark.parametrize(
    ("name", "flags"),
    [("y.npy", []), ("new/Y.NPY", []), ("r.npy", ["--batch", 2]), ("R.NPZ", []), ("y.pb", [])],
)
def test_an_output_with_a_files_name_is_that_file(name, flags):
    unary_model("Neg", ["n"])
    words = ["run", "model.onnx", *feed(x=floats(3))]
    weft(*words, "-o", name, *flags)
    assert Path(name).is_file()
    assert not list(Path().rglob(".weft*"))
    weft(*words, "--expect", name, "--rtol", 0, "--atol", 0)


@needs_mpi
def test_ranks_write_one_named_file():
    unary_model("Neg", ["n"])
    on_ranks(2, "run", "model.onnx", *feed(x=floats(200_000)), "-o", "new/y.npy")
    assert os.listdir("new") == ["y.npy"]
    np.testing.assert_array_equal(np.load("new/y.npy"), -floats(200_000))


def test_one_file_cannot_hold_two_outputs():
    write("m (float x) => (float y, float z) { y = Neg (x)  z = Abs (x) }")
    words = ["run", "model.onnx", *feed(x=np.float32(1)), "-o", "y.npy"]
    refused(*words, naming=["y.npy holds one output", "has 2"], status=2)
    os.mkdir("y.npy")
    weft(*words)
    assert sorted(os.listdir("y.npy")) == ["y.npy", "z.npy"]


def model_with_data():
    """Returns the flags of an input, and its answer."""
    w, b = dense_model()
    save_with_data("model.onnx", "w.data")
    x = floats(2, 4)
    return feed(x=x), np.maximum(x @ w + b, 0)


def link_data_to(scratch):
    Path("w.data").rename(scratch / "w.data")
    Path("w.data").symlink_to(scratch / "w.data")


def test_data_behind_a_link(tmp_path_factory):
    inputs, answer = model_with_data()
    scratch, other = tmp_path_factory.mktemp("scratch"), tmp_path_factory.mktemp("other")
    link_data_to(scratch)
    refused(*RUN, *inputs, naming=["'w.data'", str(scratch), "--data-folder"])
    refused(*RUN, *inputs, "--data-folder", other, naming=["'w.data'", "--data-folder"])
    allowed = ["--data-folder", other, "--data-folder", scratch]
    weft(*RUN, *inputs, *allowed)
    assert_close(np.load("out/y.npy"), answer, 1e-6)
    for command in [
        "show",
        "plan --shape batch=2",
        "bench -i x.npy --repeat 1",
        "export --shape batch=2 -o e.onnx",
        "grad --of y --wrt w --check -i x.npy",
        "train -i x.npy --target out/y.npy --loss mse --batch 2 --steps 1 -o t.onnx",
    ]:
        weft(*command.split(), "model.onnx", *allowed)


def pytorch_file():
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("model/data.pkl", b"\x80\x02}.")
    return buffer.getvalue()


FOREIGN = {
    ".ort format": b"\x14\0\0\0ORTM" + bytes(range(99)),
    "a PyTorch file": pytorch_file(),
    "a gzip file": gzip.compress(b"model" * 99, mtime=0),
    "an HTML page": b"\n<!DOCTYPE html>\n<html><body>Sign in</body></html>\n",
    "a Git LFS pointer": LFS_POINTER,
}


@pytest.mark.parametrize("kind", FOREIGN)
def test_a_foreign_file_is_named_for_what_it_is(kind):
    Path("model.onnx").write_bytes(FOREIGN[kind])
    refused(*RUN, naming=["model.onnx: not an ONNX file", kind])
    unary_model("Neg")
    for name in ["x.npy", "x.pb", "x.safetensors", *([] if "Torch" in kind else ["x.npz"])]:
        Path(name).write_bytes(FOREIGN[kind])
        refused(*RUN, "-i", name, naming=[name, kind])


def test_a_pointer_in_the_place_of_data():
    """The pointer is longer than the weights, which could be read from it."""
    inputs, _ = model_with_data()
    Path("w.data").write_bytes(LFS_POINTER)
    refused(*RUN, *inputs, naming=["'w.data'", "Git LFS pointer", "git lfs pull"])


@pytest.mark.parametrize(
    ("code", "dtype", "largest"),
    [("F8_E4M3FNUZ", "FLOAT8E4M3FNUZ", 240), ("F8_E5M2FNUZ", "FLOAT8E5M2FNUZ", 57344)],
)
def test_fnuz_types_in_safetensors(code, dtype, largest):
    cast_model(getattr(TensorProto, dtype))
    header = json.dumps({"x": {"dtype": code, "shape": [3], "data_offsets": [0, 3]}}).encode()
    Path("x.safetensors").write_bytes(struct.pack("<Q", len(header)) + header + b"\x40\x7f\x80")
    weft(*RUN, "-i", "x.safetensors")
    np.testing.assert_array_equal(np.load("out/y.npy"), [1, largest, np.nan])


def test_more_input_files_than_a_process_may_open():
    names = [f"x{i}" for i in range(2000)]
    save_model([node("Sum", names, ["y"])], [port(name, []) for name in names], [port("y", [])])
    inputs = feed(**{name: np.float32(i) for i, name in enumerate(names)})
    weft(*RUN, *inputs, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128)))
    assert np.load("out/y.npy") == sum(range(2000))


def test_twenty_thousand_inputs():
    names = [f"x{i}" for i in range(20_000)]
    nodes = [node("Sub", [names[-1], names[7]], ["y"])]
    save_model(nodes, [port(name, [f"n{name}"]) for name in names], [port("y")])
    np.savez("d.npz", **{name: np.float32([i]) for i, name in enumerate(names)})
    weft(*RUN, "-i", "d.npz")
    assert np.load("out/y.npy") == 19_992
    weft("plan", "model.onnx", *(f"--shape=n{name}=1" for name in names))


def test_gradients_are_checked_under_one_set_of_draws():
    write("""m (float[40] x) => (float[40] y) {
        noise = RandomNormalLike (x)
        on = Constant <value = bool {1}> ()
        kept = Dropout (x, "", on)
        y = Mul (kept, noise) }""")
    words = ["grad", "model.onnx", "--of", "y", "--wrt", "x", "--check", *feed(x=floats(40))]
    assert "ok" in weft(*words).stdout
    assert "ok" in weft(*words, "--seed", 5).stdout
