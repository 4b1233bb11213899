"""What each op takes and means in each opset: the registry's entries against ONNX's schemas, the
errors for anything else, and the meanings that ONNX has corrected."""

import json
import re
from functools import cache

import numpy as np
import onnx
import onnx.defs
import onnx.parser
import pytest
import torch
from onnx import helper
from onnx.reference import ReferenceEvaluator

from command import feed, floats, refused, weft
from test_ops import f32
from text_models import assert_close, differentiate, run

OLDEST_OPSET = 6
DOMAINS = ["", "ai.onnx.ml", "ai.onnx.preview", "ai.onnx.preview.training"]


def write(opset, nodes, inputs="x", outputs="y", domains='"ai.weft" : 1', functions=""):
    """A model of any types and shapes."""
    header = f'<ir_version: 10, opset_import: ["" : {opset}, {domains}]>'
    model = onnx.parser.parse_model(f"{header} m () => () {{ {nodes} }} {functions}")
    model.graph.input.extend(map(helper.make_empty_tensor_value_info, inputs.split()))
    model.graph.output.extend(map(helper.make_empty_tensor_value_info, outputs.split()))
    onnx.save(model, "model.onnx")
    return "model.onnx"


# The registry's entries


@cache
def rows_with_schemas():
    """(schema, opset, signature, attributes) for each of ONNX's ops in each opset that it has."""
    found = []
    newest = onnx.defs.C.schema_version_map()
    for line in weft("ops", "--markdown").stdout.split("\n\n")[0].splitlines()[2:]:
        cells = [cell.strip().replace("\\", "") for cell in re.split(r"(?<!\\)\|", line)[1:]]
        domain, _, name = cells[0].rpartition(".")
        if domain not in DOMAINS:
            continue
        since, _, until = cells[1].rstrip("+").partition("-")
        first = max(int(since), 1 if domain else OLDEST_OPSET)
        for opset in range(first, int(until or newest[domain][1]) + 1):
            found.append((onnx.defs.get_schema(name, opset, domain), opset, cells[5], cells[7]))
    return found


def in_opset(words, opset):
    """The names whose bounds hold the opset."""
    parts = [re.fullmatch(r"([\w*]+)(?:>=(\d+))?(?:<(\d+))?", word).groups() for word in words]
    return [name for name, since, end in parts if int(since or 0) <= opset < int(end or 1000)]


def test_every_op_of_the_default_domain_has_a_row():
    served = {(schema.name, opset) for schema, opset, *_ in rows_with_schemas()}
    missing = {
        (schema.name, opset)
        for schema in onnx.defs.get_all_schemas()
        for opset in range(OLDEST_OPSET, onnx.defs.onnx_opset_version() + 1)
        if schema.domain == ""
        and onnx.defs.has(schema.name, opset)
        and not onnx.defs.get_schema(schema.name, opset).deprecated
    } - served
    assert missing == {("Upsample", 6)}


def test_rows_list_the_attributes_of_their_schemas():
    spellings = {"sparse_tensor": "tensor", "type_proto": "type"}
    for schema, opset, _, attributes in rows_with_schemas():
        groups = [group.split() for group in attributes.split(";")]
        listed = {name: kind for kind, *names in groups for name in in_opset(names, opset)}
        kinds = {name: each.type.name.lower() for name, each in schema.attributes.items()}
        expected = {name: spellings.get(kind, kind) for name, kind in kinds.items()}
        assert listed == expected, (schema.name, opset)


def types_of(schema, parameter):
    """The element types that a parameter may have."""
    sets = {each.type_param_str: each.allowed_type_strs for each in schema.type_constraints}
    texts = sets.get(parameter.type_str, [parameter.type_str])
    names = {re.search(r"\((\w+)\)", text)[1] for text in texts if "map" not in text}
    return {{"float": "float32", "double": "float64"}.get(name, name) for name in names}


def words_for(parameters, words):
    words = words.split() or ["_"]
    return [(each, words[min(i, len(words) - 1)]) for i, each in enumerate(parameters)]


def fits(choice, result, schema, inputs, has_others):
    """Whether a result may take its type from this choice of a signature."""
    tied = {letter for each, letter in inputs if each.type_str == result.type_str} - {"_"}
    allowed = types_of(schema, result)
    if choice == "*" or choice in schema.attributes or choice in tied:
        return True
    if choice.isupper():
        first = next(each for each, letter in inputs if letter == choice)
        return bool(types_of(schema, first) & allowed) and (has_others or not tied)
    # output_dtype is passed over in the opsets before it came.
    return choice == "output_dtype" or (choice in allowed and (has_others or len(allowed) == 1))


def test_rows_give_the_types_of_their_schemas():
    for schema, opset, signature, _ in rows_with_schemas():
        takes, _, gives = signature.partition("->")
        inputs, where = words_for(schema.inputs, takes), (schema.name, opset)
        for letter in {letter for _, letter in inputs} - {"_"}:
            # A sequence has a type parameter of its own, and the element type of its items.
            shared = {each.type_str for each, word in inputs if word == letter}
            assert len(shared) == 1 or schema.name == "SequenceInsert", where
        for result, word in words_for(schema.outputs, gives):
            choices = in_opset(word.split("|"), opset)
            assert choices, where
            for choice in choices:
                assert fits(choice, result, schema, inputs, len(choices) > 1), (*where, choice)


# Anything else is an error

UNKNOWN = [
    (20, "y = Gemm<transb = 1>(x, x)", "unknown attribute 'transb': did you mean 'transB'?"),
    (20, "y = ai.weft.TriangularSolve<upper = 1>(x, x)", "'upper': did you mean 'lower'?"),
    (20, 'y = ScatterElements<reduce = "add">(x, x, x)', "'reduce': did you mean 'reduction'?"),
    (20, "y = Softmax<temperature = 2.0>(x)", "unknown attribute 'temperature': it takes axis"),
    (20, "y = Relu<alpha = 0.1>(x)", "unknown attribute 'alpha': it takes none"),
    (20, "y = Softmax<axis = [0]>(x)", "expected an integer, got a list of integers"),
    (20, "y = ReduceSum<axes = [0]>(x)", "'axes' needs opset 12 or earlier, not 20"),
    (27, 'y = SpaceToDepth<blocksize = 1, mode = "CRD">(x)', "'mode' needs opset 28 or later"),
    (20, "y = Softmax<axis = 0, axis = 1>(x)", "'axis' is given twice"),
    (
        20,
        "y = If<then_branch = a () => (p) { p = Elu<Alpha = 2.0>(x) },"
        "       else_branch = b () => (q) { q = Neg(x) }>(x)",
        "'Alpha': did you mean 'alpha'?",
    ),
    (99, "y = Relu(x)", "opset 99 of ai.onnx is newer than weft knows: expected 29 or earlier"),
]


@pytest.mark.parametrize(("opset", "nodes", "text"), UNKNOWN, ids=range(len(UNKNOWN)))
def test_what_no_row_lists_is_refused_and_shown(opset, nodes, text):
    path = write(opset, nodes)
    refused("run", path, *feed(x=floats(2, 2)), "-o", "out", naming=[text])
    assert text in weft("show", path, status=0 if "newer" in text else 1).stdout


@pytest.mark.parametrize("domain", ["ai.weft", "ai.onnx.ml", "ai.onnx.preview.training"])
def test_other_domains_have_a_newest_opset_too(domain):
    path = write(20, "y = Relu(x)", domains=f'"{domain}" : 99')
    refused("run", path, *feed(x=floats(2)), "-o", "out", naming=[f"opset 99 of {domain}"])


def test_a_function_has_its_own_attributes_and_opsets():
    def call(attribute, opset):
        function = f"""<domain: "own", opset_import: ["" : {opset}]>
            Leak <slope> (a) => (b) {{ b = LeakyRelu<alpha: float = @slope>(a) }}"""
        nodes = f"y = own.Leak<{attribute} = 0.5>(x)"
        return write(20, nodes, domains='"own" : 1', functions=function)

    assert run(call("slope", 20), x=f32([-2]))["y"] == [-1]
    words = ["-i", "x=x.npy", "-o", "no"]
    refused("run", call("slop", 20), *words, naming=["'slop': did you mean 'slope'?"])
    refused("run", call("slope", 99), *words, naming=["function Leak", "opset 99"])


def test_mixed_types_give_the_type_of_the_specification():
    half = np.float16
    path = write(20, "y = OneHot(x, depth, values)", "x depth values")
    y = run(path, x=half([1]), depth=half(2), values=f32([0.1, 1e6]))["y"]
    np.testing.assert_array_equal(y, f32([[0.1, 1e6]]), strict=True)
    path = write(23, "y = RMSNormalization<epsilon = 0.0>(x, scale)", "x scale")
    y = run(path, x=half([2, -2]), scale=f32([0.1, 1e6]))["y"]
    np.testing.assert_array_equal(y, f32([0.1, -1e6]), strict=True)
    assert run(path, x=f32([2, -2]), scale=half([1, 2]))["y"].dtype == half
    inputs = feed(x=half([1]), z=f32([1]))
    path = write(20, "y = Add(x, z)", "x z")
    refused("run", path, *inputs, "-o", "no", naming=["expected float16, got float32"])


# Corrected meanings


def test_resize_aligns_the_corners_of_the_rounded_length():
    settings = 'mode = "linear", coordinate_transformation_mode = "align_corners"'
    path = write(19, f'y = Resize<{settings}>(x, "", scales)', "x scales")
    assert run(path, x=f32(range(7)), scales=f32([0.5]))["y"].tolist() == [0, 3, 6]


def test_space_to_depth_has_a_mode():
    x = f32(range(8)).reshape(1, 2, 2, 2)
    y = run(write(28, 'y = SpaceToDepth<blocksize = 2, mode = "CRD">(x)'), x=x)["y"]
    assert y.ravel().tolist() == list(range(8))


def test_quantising_no_range_has_a_scale_of_one():
    path = write(20, "y, scale, zero = DynamicQuantizeLinear(x)", outputs="y scale zero")
    got = run(path, x=np.zeros(3, np.float32))
    assert (got["y"].tolist(), got["scale"], got["zero"]) == ([0, 0, 0], 1, 0)


def test_a_narrow_uniform_value_stays_below_its_bound():
    y = run(write(20, "y = RandomUniformLike(x)"), x=np.zeros(100_000, np.float16))["y"]
    assert y.dtype == np.float16 and 0.99 < y.max() < 1


def test_a_sum_of_exponentials_keeps_its_small_terms():
    y = run(write(20, "y = ReduceLogSumExp(x)"), x=np.array([0.0, -40.0]))["y"]
    np.testing.assert_allclose(y, [np.exp(-40)], 1e-14)


def test_a_repeated_axis_is_reduced_once():
    x = f32([[1, 2], [3, 5]])
    for op, expected in ("Sum", [3, 8]), ("Mean", [1.5, 4]), ("Max", [2, 5]):
        path = write(20, f"y = Reduce{op}<keepdims = 0>(x, axes)", "x axes")
        assert run(path, x=x, axes=np.array([1, -1]))["y"].tolist() == expected


def attend(opset, attributes, queries, **more):
    """Over the values 10 to 40, with equal scores."""
    names = [name if name in more else '""' for name in ("mask", "past", "past", "lengths")]
    operands = ", ".join(["q", "k", "v", *names][: 7 if opset > 23 else 4])
    path = write(opset, f"y = Attention{attributes}({operands})", " ".join(["q k v", *more]))
    v = f32([10, 20, 30, 40]).reshape(1, 1, 4, 1)
    return run(path, q=0 * v[:, :, :queries], k=0 * v, v=v, **more)["y"].ravel()


def test_a_query_that_sees_no_key_gives_zero():
    mask = np.array([[0, 0, 0, 0], [1, 1, 0, 0]], bool)
    assert attend(23, "", 2, mask=mask).tolist() == [0, 15]
    assert attend(23, "", 2, mask=f32(np.where(mask, 0, -np.inf))).tolist() == [0, 15]


def test_queries_come_last_in_an_outside_cache():
    assert_close(attend(24, "<is_causal = 1>", 1, lengths=np.array([3])), [20], 1e-6)
    assert attend(24, "<is_causal = 1>", 3, lengths=np.array([2])).tolist() == [0, 10, 15]


def test_windows():
    got = attend(25, "<is_causal = 1, left_window_size = 1>", 4)
    assert got.tolist() == [10, 15, 25, 35]
    got = attend(25, "<left_window_size = 0, right_window_size = 1>", 4)
    assert got.tolist() == [15, 25, 35, 40]


@pytest.mark.parametrize("hiding", ["bool", "added", "lengths"])
def test_blind_queries_in_fused_attention(hiding):
    tokens, window = 200, 50
    q, k, v, c = (floats(3, 2, tokens, 16, seed=seed) for seed in range(4))
    keys, pads = np.arange(tokens), np.array([0, 77, tokens]).reshape(3, 1, 1, 1)
    if hiding == "lengths":
        places, visible = keys[:, None] - pads, keys < tokens - pads
        operands, given = '"", "", "", given', tokens - pads.ravel()
    else:
        places, visible = keys[:, None], keys >= pads
        operands = "given"
        given = visible if hiding == "bool" else f32(np.where(visible, 0, -np.inf))
    visible = visible & (keys <= places) & (keys >= places - window)
    leaves = [torch.tensor(x, dtype=torch.float64, requires_grad=True) for x in (q, k, v)]
    y = torch.nn.functional.scaled_dot_product_attention(*leaves, torch.tensor(visible))
    y.backward(torch.tensor(c, dtype=torch.float64))

    settings = f"is_causal = 1, left_window_size = {window}"
    path = write(25, f"y = Attention<{settings}>(q, k, v, {operands})", "q k v given")
    inputs = {"q": q, "k": k, "v": v, "given": given}
    assert_close(run(path, **inputs)["y"], y.detach(), 2e-6)
    got = run(differentiate(path, "y", "q,k,v", "--cotangent", "c"), c=c, **inputs)
    for name, leaf in zip("qkv", leaves, strict=True):
        assert_close(got[f"{name}_grad"], leaf.grad, 1e-5)

    # With its masks folded, a task is the fused kernel and the clearing of the blind rows.
    model = onnx.load(path)
    model.graph.initializer.append(onnx.numpy_helper.from_array(inputs.pop("given"), "given"))
    model.graph.input.pop()
    onnx.save(model, path)
    assert_close(run(path, **inputs)["y"], y.detach(), 2e-6)
    planned = json.loads(weft("plan", path, *feed(**inputs), "--json").stdout)
    assert planned["steps"] <= 2 * planned["tasks"]


def test_a_stale_cotangent_can_be_differentiated_again():
    header = '<ir_version: 10, opset_import: ["" : 20]>'
    text = "m (float[3] x) => (float[2] y) { y = Mul(x, x) }"
    onnx.save(onnx.parser.parse_model(header + text), "model.onnx")
    path = differentiate(differentiate("model.onnx", "y", "x", "--cotangent", "c"), "x_grad", "x")
    assert run(path, x=f32([1, 1, 1]), c=f32([1, 2, 3]))["x_grad_grad"].tolist() == [2, 4, 6]


# The values and the bytes in a block, from the specification of DequantizePacked.
FORMATS = re.findall(
    r"\| (gguf:\w+) \| \w+ \| (\d+) \| (\d+) \|", onnx.defs.get_schema("DequantizePacked").doc
)


@pytest.mark.parametrize(("name", "values", "size"), FORMATS, ids=[row[0] for row in FORMATS])
@pytest.mark.filterwarnings("ignore")
def test_packed_formats_decode_as_onnx_does(name, values, size):
    blocks = 60
    shape = [blocks // 2, 2 * int(values)]
    path = write(29, f'y = DequantizePacked<format = "{name}", shape = {shape}>(x)')
    x = np.random.default_rng(0).integers(256, size=blocks * int(size), dtype=np.uint8)
    if re.match("gguf:iq[123]", name):
        refused("run", path, *feed(x=x), "-o", "out", naming=[f"'{name}' is not supported"])
        return
    (expected,) = ReferenceEvaluator(path).run(None, {"x": x})
    np.testing.assert_allclose(run(path, x=x)["y"], expected, 1e-6, strict=True)
