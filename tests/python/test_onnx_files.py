"""Files that ONNX's own package makes load in weft, and what weft writes loads in that package."""

import resource

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx.external_data_helper import set_external_data

from command import peak_bytes, port, weft
from text_models import weights_of

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
DTYPES = ["float32", "float64", "bool", *INTEGERS]
UNKNOWN_FIELD = b"\xba\x3e\x05later"  # field 999, of five bytes


def make_model(nodes, inputs, outputs, initializers=(), opset=20):
    graph = helper.make_graph(nodes, "test", inputs, outputs, list(initializers))
    return helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", opset)])


def layer():
    """y = tanh(x w)."""
    w = numpy_helper.from_array(np.arange(12, dtype=np.float32).reshape(3, 4) / 12, "w")
    nodes = [helper.make_node("MatMul", ["x", "w"], ["t"]), helper.make_node("Tanh", ["t"], ["y"])]
    return make_model(nodes, [port("x", ["Min(512, S)", 3])], [port("y", [None, 4])], [w])


def differentiate(source, *arguments, of="y", wrt="w"):
    target = source.parent / "out" / f"d{source.name}"
    target.parent.mkdir(exist_ok=True)
    weft("grad", source, "--of", of, "--wrt", wrt, "-o", target, *arguments)
    return target


def extremes(dtype, count):
    if dtype == "bool":
        values = [True, False, True]
    elif dtype.startswith("float"):
        values = [-np.inf, np.finfo(dtype).smallest_subnormal, np.finfo(dtype).max]
    else:
        values = [np.iinfo(dtype).min, np.iinfo(dtype).max, 1]
    return np.resize(np.array(values, dtype), count)


@pytest.mark.parametrize("storage", ["raw", "typed", "external"])
def test_every_type_in_every_storage(tmp_path, storage):
    arrays = {f"{dtype}_{n}": extremes(dtype, n) for dtype in DTYPES for n in (0, 1, 3, 37)}
    tensors = [numpy_helper.from_array(array, name) for name, array in arrays.items()]
    if storage == "typed":
        tensors = [helper.make_tensor(t.name, t.data_type, t.dims, arrays[t.name]) for t in tensors]
    if storage == "external":
        data = b"odd"
        for tensor in reversed(tensors):
            set_external_data(tensor, "weights", len(data), len(tensor.raw_data))
            data += tensor.raw_data
            tensor.ClearField("raw_data")
        (tmp_path / "weights").write_bytes(data)
    model = layer()
    model.graph.initializer.extend(tensors)
    model.graph.output.extend(port(t.name, t.dims, t.data_type) for t in tensors)
    source = tmp_path / "a.onnx"
    source.write_bytes(model.SerializeToString())

    np.save(tmp_path / "x.npy", np.ones((2, 3), np.float32))
    weft("run", source, "-i", f"x={tmp_path / 'x.npy'}", "-o", tmp_path)
    target = differentiate(source)
    assert target.with_suffix(".onnx.data").exists() == (storage == "external")
    onnx.checker.check_model(target)
    saved = weights_of(target)
    for name, array in arrays.items():
        np.testing.assert_array_equal(saved[name], array, strict=True)
        np.testing.assert_array_equal(np.load(tmp_path / f"{name}.npy"), array, strict=True)


def test_what_is_not_understood_is_kept(tmp_path):
    model = layer()
    graph = model.graph
    model.model_version = 7
    model.producer_name = "someone"
    model.domain = "com.example"
    model.opset_import.append(helper.make_opsetid("com.example", 3))
    model.functions.append(
        helper.make_function(
            "com.example", "Twice", ["a"], ["b"], [helper.make_node("Add", ["a", "a"], ["b"])], []
        )
    )
    model.configuration.add(name="pair", num_devices=2)
    model.training_info.add().algorithm.name = "step"
    graph.value_info.append(port("t", [None, 4]))
    graph.quantization_annotation.add(tensor_name="t")
    graph.initializer.append(numpy_helper.from_array(np.ones(40, np.float16), "half"))
    graph.initializer.append(helper.make_tensor("words", TensorProto.STRING, [1], [b"ab"]))
    graph.input.append(helper.make_tensor_sequence_value_info("list", TensorProto.FLOAT, [2]))
    graph.input[0].type.tensor_type.shape.dim[0].denotation = "DATA_BATCH"
    node = graph.node[0]
    # ONNX keeps names that start with two underscores for tools' own notes.
    node.attribute.append(helper.make_attribute("__text", b"a\0b", doc_string="why"))
    node.attribute.append(helper.make_attribute("__many", [graph.initializer[0]]))
    documented = [model, graph, node, graph.initializer[0], graph.input[0], graph.output[0]]
    for message in documented:
        message.doc_string = "first\0second"
        message.metadata_props.add(key="key", value="value")
    for message in [*documented, node.attribute[0], model.opset_import[0], graph.input[0].type]:
        message.MergeFromString(UNKNOWN_FIELD)
    onnx.save(model, tmp_path / "a.onnx")

    saved = onnx.load(differentiate(tmp_path / "a.onnx"))
    assert saved.graph.node.pop().op_type == "Gradient"
    assert saved.graph.output.pop().name == "w_grad"
    assert saved.opset_import.pop().domain == "ai.onnx.preview.training"
    assert saved.SerializeToString() == model.SerializeToString()


def test_packed_external_data_needs_no_length(tmp_path):
    w = TensorProto(name="w", data_type=TensorProto.UINT4, dims=[3], raw_data=b"\x21\x03")
    (tmp_path / "weights").write_bytes(w.raw_data)
    set_external_data(w, "weights")
    w.ClearField("raw_data")
    cast = helper.make_node("Cast", ["w"], ["y"], to=TensorProto.FLOAT)
    source = tmp_path / "a.onnx"
    source.write_bytes(make_model([cast], [], [port("y", [3])], [w], 21).SerializeToString())
    weft("run", source, "-o", tmp_path)
    assert np.load(tmp_path / "y.npy").tolist() == [1, 2, 3]


def test_external_data_of_attributes_and_functions_moves_too(tmp_path):
    def constant(name, fill):
        tensor = numpy_helper.from_array(np.full(9, fill, np.float16))
        return helper.make_node("Constant", [], [name], value=tensor)

    model = layer()
    model.graph.node.append(constant("c", 2))
    model.functions.append(helper.make_function("local", "F", [], ["c"], [constant("c", 3)], []))
    options = {"size_threshold": 0, "convert_attribute": True, "all_tensors_to_one_file": False}
    onnx.save(model, tmp_path / "a.onnx", save_as_external_data=True, **options)

    target = differentiate(tmp_path / "a.onnx")
    saved = onnx.load(target, load_external_data=False)
    for node, fill in [(saved.graph.node[2], 2), (saved.functions[0].node[0], 3)]:
        tensor = node.attribute[0].t
        assert tensor.data_location == TensorProto.EXTERNAL
        assert numpy_helper.to_array(tensor, str(target.parent)).tolist() == [fill] * 9


def test_gradients_pass_the_checker(tmp_path):
    onnx.save(onnx.shape_inference.infer_shapes(layer()), tmp_path / "a.onnx")
    first = differentiate(tmp_path / "a.onnx", "--cotangent", "c", of="t", wrt="w,x")
    second = differentiate(first, of="x_grad", wrt="x")
    for path in first, second:
        onnx.checker.check_model(path, full_check=True)

    graph = onnx.load(first).graph
    assert [each.name for each in graph.input] == ["x", "c"]
    assert [each.name for each in graph.output] == ["t", "w_grad", "x_grad"]
    assert graph.output[2].type == graph.input[0].type
    attributes = {a.name: helper.get_attribute_value(a) for a in graph.node[-1].attribute}
    assert attributes == {"xs": [b"w", b"x"], "zs": [b"c"], "y": b"t_weighted"}
    assert [each.name for each in onnx.load(second).graph.output] == ["x_grad", "x_grad_grad"]


def test_a_full_disk_leaves_the_old_file(tmp_path):
    model = layer()
    model.graph.initializer.append(numpy_helper.from_array(np.ones(1 << 16, np.float32), "large"))
    source = tmp_path / "a.onnx"
    onnx.save(model, source)
    before = source.read_bytes()

    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 16, 1 << 16))

    arguments = ["grad", source, "--of", "y", "--wrt", "w", "-o", source]
    # Python ignores SIGXFSZ, and so will weft, which then sees the write fail.
    result = weft(*arguments, status=1, preexec_fn=limit_files, restore_signals=False)
    assert "a.onnx: cannot write" in result.stderr
    assert source.read_bytes() == before
    assert list(tmp_path.iterdir()) == [source]


@pytest.mark.parametrize("field", ["raw_data", "float_data"])
def test_loading_leaves_weights_in_the_file(tmp_path, field):
    model = layer()
    onnx.save(model, tmp_path / "small.onnx")
    size = 1 << 26
    tensor = model.graph.initializer.add(name="large", data_type=1, dims=[size // 4])
    key = TensorProto.DESCRIPTOR.fields_by_name[field].number << 3 | 2
    tensor.MergeFromString(bytes([key, 0x80, 0x80, 0x80, size >> 21]) + bytes(size))
    onnx.save(model, tmp_path / "large.onnx")
    small, large = (peak_bytes("show", tmp_path / name) for name in ("small.onnx", "large.onnx"))
    assert large - small < size / 4
