"""Narrow types, strings, sequences and sparse tensors, against NumPy and ml_dtypes."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from command import feed, floats, node, port, refused, save_model, weft

NARROW_REALS = "FLOAT16 BFLOAT16 FLOAT8E4M3FN FLOAT8E4M3FNUZ FLOAT8E5M2 FLOAT8E5M2FNUZ FLOAT4E2M1"


def run(*flags, model="model.onnx", **arrays):
    weft("run", model, *feed(**arrays), "-o", "out.npz", *flags)
    return dict(np.load("out.npz"))


def ports(*names, dtype=TensorProto.UNDEFINED):
    return [port(name, None, dtype) for name in names]


def assert_same(got, expected):
    np.testing.assert_array_equal(got, expected)
    numbers = ~np.isnan(expected)
    np.testing.assert_array_equal(np.signbit(got[numbers]), np.signbit(expected[numbers]))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("flags", [["--backend", "reference"], ["--isa", "baseline"], []])
@pytest.mark.parametrize("name", NARROW_REALS.split())
def test_every_value_and_tie_is_rounded_as_ml_dtypes_does(name, flags):
    number = getattr(TensorProto, name)
    dtype = helper.tensor_dtype_to_np_dtype(number)
    codes = np.arange(2 ** ml_dtypes.finfo(dtype).bits).astype(f"u{dtype.itemsize}")
    values = codes.view(dtype).astype(np.float32)
    finite = np.unique(values[np.isfinite(values)]).astype(np.float64)
    steps = np.diff(finite) / 2
    ties = np.append(finite[:-1] + steps, finite[-1] + steps[-1]).astype(np.float32)
    x = np.concatenate([values, ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf)])
    x = np.append(x, np.float32([np.inf, -np.inf, 3e38, 1e-45]))
    nodes = [
        node("Cast", ["x"], ["narrow"], to=number, saturate=0),
        node("Cast", ["narrow"], ["wide"], to=TensorProto.FLOAT),
    ]
    save_model(nodes, ports("x"), ports("narrow", "wide"))
    for got in run(*flags, x=x).values():
        assert_same(got.astype(np.float32), x.astype(dtype).astype(np.float32))


@pytest.mark.parametrize(
    ("mode", "expected"),
    [("up", [1, 2, 2, 4]), ("down", [1, 1, 1, 2]), ("nearest", [1, 1, 2, 4])],
)
@pytest.mark.parametrize("saturate", [0, 1])
def test_powers_of_two_follow_the_round_mode(mode, expected, saturate):
    cast = node("Cast", ["x"], ["y"], to=TensorProto.FLOAT8E8M0, round_mode=mode, saturate=saturate)
    model = onnx.load(save_model([cast], ports("x"), ports("y")))
    model.opset_import[0].version = 24
    onnx.save(model, "model.onnx")
    ends = [2.0**-127, 2.0**127] if saturate else [np.nan, np.nan]
    assert_same(run(x=np.float32([1, 1.25, 1.5, 3, 0, np.inf]))["y"], np.float32(expected + ends))


@pytest.mark.parametrize(
    "name", ["INT4", "UINT4", "INT2", "UINT2", "FLOAT4E2M1", "FLOAT6E2M3", "FLOAT6E3M2"]
)
def test_small_elements_are_packed_in_files(name):
    dtype = helper.tensor_dtype_to_np_dtype(getattr(TensorProto, name))
    table = np.arange(15, dtype=np.uint8).reshape(3, 5).astype(dtype)
    save_model([node("Transpose", ["table"], ["y"])], [], ports("y"), {"table": table})
    weft("run", "model.onnx", "-o", "out", "--format", "pb")
    got = numpy_helper.to_array(onnx.load_tensor("out/y.pb"))
    assert got.dtype == dtype
    np.testing.assert_array_equal(got.astype(np.float32), table.T.astype(np.float32))


@pytest.mark.parametrize("flags", [[], ["--tile", "3"], ["--stop-on-nan"]])
def test_float16_is_computed_in_float32_and_differentiated(flags):
    half = TensorProto.FLOAT16
    table, w = floats(5, 300, dtype=np.float16), floats(300, 4, dtype=np.float16)
    nodes = [node("Gather", ["table", "rows"], ["x"]), node("MatMul", ["x", "w"], ["y"])]
    inputs = [port("table", [5, 300], half), port("rows", [3], TensorProto.INT64)]
    save_model(nodes, inputs, [port("y", [3, 4], half)], {"w": w})
    weft("grad", "model.onnx", "--of", "y", "--wrt", "table,w", "-o", "grad.onnx")
    rows = np.int64([4, 0, 4])
    got = run(*flags, model="grad.onnx", table=table, rows=rows)
    x, wide = table[rows].astype(np.float64), w.astype(np.float64)
    expected = {
        "y": x @ wide,
        "table_grad": np.outer([1, 0, 0, 0, 2], wide.sum(1)),
        "w_grad": np.outer(x.sum(0), np.ones(4)),
    }
    for name, value in expected.items():
        assert got[name].dtype == np.float16
        np.testing.assert_allclose(got[name], value, rtol=2**-10, atol=1e-5)


@pytest.mark.parametrize(
    ("op", "inputs", "attributes"),
    [
        ("Resize", ["x", "", "scales"], {"mode": "linear"}),
        ("GridSample", ["x", "x"], {}),
        ("ScatterElements", ["x", "places", "x"], {"reduction": "add", "axis": 3}),
        ("ReduceMax", ["x"], {}),
        ("RandomNormalLike", ["x"], {"seed": 1.0}),
        ("RandomUniformLike", ["x"], {"seed": 1.0}),
    ],
)
def test_ops_that_take_any_type_round_float16_once(op, inputs, attributes):
    x = floats(1, 3, 4, 2, dtype=np.float16)
    constants = {"scales": np.float32([1, 1, 2, 1.5]), "places": np.zeros(x.shape, np.int64)}
    save_model([node(op, inputs, ["y"], **attributes)], ports("x"), ports("y"), constants)
    expected = run(x=x.astype(np.float32))["y"].astype(np.float16)
    np.testing.assert_array_equal(run(x=x)["y"], expected, strict=True)


def test_a_gradient_passes_through_a_float16_loop():
    half = TensorProto.FLOAT16
    steps = [node("Identity", ["go"], ["again"]), node("Mul", ["u", "x"], ["v"])]
    body = helper.make_graph(steps, "body", ports("i", "go", "u"), ports("again", "v"))
    loop = node("Loop", ["n", "", "x"], ["y"], body=body)
    save_model([loop], ports("x", dtype=half), ports("y", dtype=half), {"n": np.int64(3)})
    weft("grad", "model.onnx", "--of", "y", "--wrt", "x", "-o", "grad.onnx")
    x = np.float16([0.5, -2])
    np.testing.assert_array_equal(run(model="grad.onnx", x=x)["x_grad"], 4 * x**3)


def test_strings_are_moved_compared_and_changed():
    x = np.asfortranarray([["Éa", ""], ["ж b", "🙂"], ["x", "y"]])
    nodes = [
        node("Transpose", ["x"], ["turned"]),
        node("Equal", ["x", "word"], ["equal"]),
        node("Where", ["equal", "other", "x"], ["chosen"]),
        node("Reshape", ["x", "flat"], ["words"]),
        node(
            "StringNormalizer", ["words"], ["upper"], case_change_action="UPPER", stopwords=["éA"]
        ),
    ]
    texts = {"word": "ж b", "other": "z"}
    constants = {name: np.array(text, object) for name, text in texts.items()}
    save_model(
        nodes, ports("x"), ports("turned", "chosen", "upper"), {**constants, "flat": np.int64([-1])}
    )
    for given in x, x.astype(">U9"), np.char.encode(x, "utf-8"):
        got = run(x=given)
        assert got["turned"].tolist() == x.T.tolist()
        assert got["chosen"].tolist() == np.where(x == "ж b", "z", x).tolist()
        assert got["upper"].tolist() == ["", "Ж B", "🙂", "X", "Y"]


def test_numbers_become_strings_and_come_back():
    nodes = [
        node("Cast", ["x"], ["text"], to=TensorProto.STRING),
        node("CastLike", ["text", "x"], ["y"]),
    ]
    save_model(nodes, ports("x"), ports("text", "y"))
    cases = [
        (np.float32([0.1, 100, -0.0, 1e-30, np.nan, -np.inf]), "0.1 100 -0 1e-30 NaN -INF"),
        (np.int64([-(2**63), 2**53 + 1]), f"{-(2**63)} {2**53 + 1}"),
        (np.uint64([2**64 - 1]), f"{2**64 - 1}"),
    ]
    for x, text in cases:
        got = run(x=x)
        assert got["text"].tolist() == text.split()
        np.testing.assert_array_equal(got["y"], x)


@pytest.mark.parametrize(
    ("op", "attributes", "message"),
    [
        ("Cast", {"to": TensorProto.FLOAT}, "expected a number, got 'one'"),
        ("ReduceMax", {}, "got string"),
        ("Relu", {}, "cannot be of type string"),
        ("RegexFullMatch", {"pattern": "(a"}, "parenthesis"),
    ],
)
def test_what_cannot_be_done_with_strings_is_refused(op, attributes, message):
    save_model([node(op, ["x"], ["y"], **attributes)], ports("x"), ports("y"))
    refused("run", "model.onnx", *feed(x=np.array(["1", "one"])), "-o", "out", naming=[message])


def test_sequences_and_optionals_are_read_and_written():
    sequence = helper.make_sequence_type_proto(
        helper.make_tensor_type_proto(TensorProto.FLOAT, None)
    )
    optional = helper.make_optional_type_proto(sequence)
    nodes = [node("SequenceErase", ["a"], ["b"]), node("Identity", ["c"], ["d"])]
    a, b, c, d = map(helper.make_value_info, "abcd", [sequence, sequence, optional, optional])
    save_model(nodes, [a, c], [b, d])
    items = [floats(2), floats(0, 3), floats()]
    with open("a.pb", "wb") as file:
        file.write(numpy_helper.from_list(items).SerializeToString())
    with open("c.pb", "wb") as file:
        file.write(numpy_helper.from_optional(items).SerializeToString())
    for flags, held in ([], 0), (["-i", "c=c.pb"], 3):
        weft("run", "model.onnx", "-i", "a=a.pb", *flags, "-o", "out")
        with open("out/b.pb", "rb") as file:
            got = numpy_helper.to_list(onnx.SequenceProto.FromString(file.read()))
        assert [item.tolist() for item in got] == [item.tolist() for item in items[:2]]
        with open("out/d.pb", "rb") as file:
            assert (
                len(onnx.OptionalProto.FromString(file.read()).sequence_value.tensor_values) == held
            )
    refused("run", "model.onnx", *feed(a=floats(2)), "-o", "new", naming=["expected a sequence"])
    refused("run", "model.onnx", "-i", "a=a.pb", "-o", "new.npz", naming=["'b'", "sequence"])


def sparse_model(nodes, outputs, values, indices, shape):
    values, indices = numpy_helper.from_array(values, "s"), numpy_helper.from_array(indices)
    sparse = helper.make_sparse_tensor(values, indices, shape)
    nodes = [node("Constant", [], ["constant"], sparse_value=sparse), *nodes]
    model = onnx.load(save_model(nodes, ports("x", dtype=TensorProto.FLOAT), ports(*outputs)))
    model.graph.sparse_initializer.append(sparse)
    onnx.save(model, "model.onnx")


def test_a_sparse_product_never_builds_the_matrix():
    size, where = 300_000, np.int64([[0, 5], [0, 9], [7, 9], [299_999, 0]])
    nodes = [
        node("MatMul", ["s", "x"], ["left"]),
        node("Gemm", ["x", "constant"], ["right"], transA=1, transB=1),
    ]
    values, x = floats(4), floats(size, 2)
    sparse_model(nodes, ["left", "right"], values, where, [size, size])
    product, gradient = np.zeros_like(x), np.zeros_like(x)
    np.add.at(product, where[:, 0], values[:, None] * x[where[:, 1]])
    np.add.at(gradient, where[:, 1], values[:, None])
    got = run("--memory-limit", "64M", x=x)
    np.testing.assert_allclose(got["left"], product, rtol=1e-5)
    np.testing.assert_allclose(got["right"], product.T, rtol=1e-5)
    for output in "left", "right":
        weft("grad", "model.onnx", "--of", output, "--wrt", "x", "-o", "grad.onnx")
        np.testing.assert_allclose(run(model="grad.onnx", x=x)["x_grad"], gradient, rtol=1e-5)


def test_a_sparse_tensor_reads_as_a_dense_one():
    nodes = [node("Add", ["s", "x"], ["y"])]
    sparse_model(nodes, ["y", "constant"], np.float32([3, 4]), np.int64([1, 5]), [2, 3])
    got = run(x=np.float32(1))
    assert got["constant"].tolist() == [[0, 3, 0], [0, 0, 4]]
    assert got["y"].tolist() == [[1, 4, 1], [1, 1, 5]]
    for indices, message in ([1, 6], "outside"), ([5, 1], "ascending"), ([1], "indices for 2"):
        sparse_model(nodes, ["y"], np.float32([3, 4]), np.int64(indices), [2, 3])
        refused("show", "model.onnx", naming=["sparse tensor 's'", message])
