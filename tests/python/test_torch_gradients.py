"""Gradients against PyTorch's autograd."""

import numpy as np
import onnx
import pytest
import torch
from onnx import numpy_helper

from models import draw_sentences
from test_real_models import file_or_skip
from text_models import TYPE_NAMES, assert_close, differentiate, run, write

TOLERANCES = {np.float32: 1e-4, np.float64: 1e-12}

# The step and the offset. Ten trips from x below 0.4 stay within each domain.
CROSSING = (0.23, -0.62)
POSITIVE = (0.23, 0.3)
WITHIN_ONE = (0.11, -0.6)
ABOVE_ONE = (0.23, 1.2)
F = torch.nn.functional
UNARY = {
    "Abs": (torch.abs, CROSSING),
    "Acos": (torch.acos, WITHIN_ONE),
    "Acosh": (torch.acosh, ABOVE_ONE),
    "Asin": (torch.asin, WITHIN_ONE),
    "Asinh": (torch.asinh, CROSSING),
    "Atan": (torch.atan, CROSSING),
    "Atanh": (torch.atanh, WITHIN_ONE),
    "Ceil": (torch.ceil, CROSSING),
    "Cos": (torch.cos, CROSSING),
    "Cosh": (torch.cosh, CROSSING),
    "Erf": (torch.erf, CROSSING),
    "Exp": (torch.exp, CROSSING),
    "Floor": (torch.floor, CROSSING),
    "Gelu": (F.gelu, CROSSING),
    "HardSigmoid<alpha = 0.25>": (lambda x: (x / 4 + 0.5).clamp(0, 1), (0.5, -2.3)),
    "HardSwish": (F.hardswish, (0.8, -3.5)),
    "Identity": (torch.clone, CROSSING),
    "LeakyRelu<alpha = 0.25>": (lambda x: F.leaky_relu(x, 0.25), CROSSING),
    "Log": (torch.log, POSITIVE),
    "Neg": (torch.neg, CROSSING),
    "Reciprocal": (torch.reciprocal, POSITIVE),
    "Relu": (torch.relu, CROSSING),
    "Round": (torch.round, CROSSING),
    "Sigmoid": (torch.sigmoid, CROSSING),
    "Sign": (torch.sign, CROSSING),
    "Sin": (torch.sin, CROSSING),
    "Sinh": (torch.sinh, CROSSING),
    "Softplus": (F.softplus, CROSSING),
    "Sqrt": (torch.sqrt, POSITIVE),
    "Tan": (torch.tan, WITHIN_ONE),
    "Tanh": (torch.tanh, CROSSING),
    "ai.weft.Erfc": (torch.erfc, CROSSING),
    "ai.weft.Expm1": (torch.expm1, CROSSING),
    "ai.weft.Log1p": (torch.log1p, CROSSING),
    "ai.weft.RoundAway": (lambda x: torch.sign(x) * torch.floor(x.abs() + 0.5), CROSSING),
    "ai.weft.Rsqrt": (torch.rsqrt, POSITIVE),
}

LOOP = """
sums (T[4] x, int64 trips) => (T y) {
    total = Loop<body = body (int64 j, bool go, T[4] sum) => (bool on, T[4] next) {
        on = Identity(go)
        number = CastLike(j, x)
        shift = Mul(number, step)
        shifted = Add(x, shift)
        argument = Add(shifted, offset)
        term = OP(argument)
        next = Add(sum, term)
    }>(trips, , zeros)
    y = ReduceSum<keepdims = 0>(total)
}"""


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("op", UNARY)
def test_every_unary_op_in_a_loop(op, dtype):
    function, (step, offset) = UNARY[op]
    step, offset = np.array(step, dtype), np.array(offset, dtype)
    text = LOOP.replace("T", TYPE_NAMES[dtype]).replace("OP", op)
    model = write(text, step=step, offset=offset, zeros=np.zeros(4, dtype))
    model = differentiate(model, "y", "x")
    start = np.array([0.001, 0.15, 0.26, 0.399], dtype)
    for trips in (1, 3, 10):
        got = run(model, x=start, trips=np.int64(trips))
        x = torch.tensor(start, requires_grad=True)
        y = sum(function(x + j * torch.tensor(step) + float(offset)) for j in range(trips)).sum()
        y.backward()
        assert_close(got["y"], y.item(), TOLERANCES[dtype])
        assert_close(got["x_grad"], x.grad, TOLERANCES[dtype])


def check_gradients(path, output, y, expected, tolerance, **inputs):
    """`expected` maps the model's names to PyTorch's leaves, and says which are transposed."""
    cotangent = torch.randn_like(y)
    y.backward(cotangent)
    model = differentiate(path, output, ",".join(expected), "--cotangent", "c")
    got = run(model, c=cotangent.numpy(), **inputs)
    assert_close(got[output], y.detach(), tolerance)
    largest = max(float(leaf.grad.abs().max()) for leaf, _ in expected.values())
    for name, (leaf, transposed) in expected.items():
        gradient = leaf.grad.T if transposed else leaf.grad
        if name.endswith("key.bias"):
            # Softmax ignores a shift, so this gradient is zero but for rounding.
            assert np.abs(got[f"{name}_grad"]).max() <= tolerance * largest
        else:
            assert_close(got[f"{name}_grad"], gradient, tolerance)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.float64, 1e-8)])
def test_resnet18(dtype, tolerance):
    from torchvision import models

    from exports import image_network

    torch.manual_seed(0)
    network = image_network(models.resnet18(num_classes=10), 64).module.to(dtype)
    x = torch.randn(2, 3, 64, 64, dtype=dtype, requires_grad=True)
    names = {"input_names": ["x"], "output_names": ["y"]}
    torch.onnx.export(network, (x,), "model.onnx", do_constant_folding=False, dynamo=False, **names)
    leaves = {name: (leaf, False) for name, leaf in [("x", x), *network.named_parameters()]}
    check_gradients("model.onnx", "y", network(x), leaves, tolerance, x=x.detach().numpy())


def pair_weights(graph, network):
    """The published file has lost the matrices' names, so they are matched by their values."""
    parameters = dict(network.named_parameters())
    by_start = {leaf.detach().numpy().T[0].tobytes(): name for name, leaf in parameters.items()}
    leaves = {}
    for weight in graph.initializer:
        if weight.data_type != onnx.TensorProto.FLOAT:
            continue
        name = weight.name
        if name not in parameters:
            name = by_start[numpy_helper.to_array(weight)[0].tobytes()]
        leaves[name] = (parameters[name], name != weight.name)
        for node in graph.node:
            node.input[:] = [name if used == weight.name else used for used in node.input]
        weight.name = name
    return leaves


def test_minilm():
    from transformers import AutoModel

    model = onnx.load(file_or_skip("minilm"))
    torch.manual_seed(0)
    network = AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2").eval()
    leaves = pair_weights(model.graph, network)
    assert len(leaves) == 101

    # Tokens are integers, so the input to differentiate by is a shift of their embeddings.
    table = "embeddings.word_embeddings.weight"
    lookup = next(node for node in model.graph.node if table in node.input)
    model.graph.node.append(onnx.helper.make_node("Add", ["words", "shift"], lookup.output))
    lookup.output[0] = "words"
    model.graph.input.append(onnx.helper.make_tensor_value_info("shift", 1, [2, 24, 384]))
    onnx.save(model, "model.onnx")

    inputs = draw_sentences(np.random.default_rng(0), (2, 24))
    given = {name: torch.tensor(array) for name, array in inputs.items()}
    shift = torch.zeros(2, 24, 384, requires_grad=True)
    words = leaves[table][0][given.pop("input_ids")]
    y = network(inputs_embeds=words + shift, **given).last_hidden_state
    leaves["shift"] = (shift, False)
    inputs["shift"] = shift.detach().numpy()
    check_gradients("model.onnx", "last_hidden_state", y, leaves, 1e-4, **inputs)
