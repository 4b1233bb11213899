"""What weft train takes for a parameter, and the exports from PyTorch that it refuses."""

import copy
import warnings

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from safetensors.numpy import load_file
from torch import nn
from torchvision.ops import StochasticDepth

from command import feed, floats, node, port, refused, save_model, weft
from text_models import weights_of

ROWS, STEPS = 8, 6
DEFAULT, ADVISED = {}, {"optimize": False}
SCRIPT = {"dynamo": False}
SCRIPT_ADVISED = SCRIPT | {"do_constant_folding": False, "keep_initializers_as_inputs": True}
TRAIN = ["train", "model.onnx", "-i", "x=x.npy", "--target", "target.npy", "--loss", "mse"]
TRAIN += ["-o", "trained.onnx"]


def changed(*words):
    """Weight decay moves whatever is trained, even where its gradient is zero."""
    weft(*TRAIN, "--lr", 0.1, "--steps", 2, *words)
    before, after = weights_of("model.onnx"), weights_of("trained.onnx")
    return {name for name, value in before.items() if not np.array_equal(value, after[name])}


class Module(nn.Module):
    """Computes `forward(self, x)`, with these parts."""

    def __init__(self, forward, buffers=None, **parts):
        super().__init__()
        self.compute = forward
        for name, part in parts.items():
            setattr(self, name, part)
        for name, value in (buffers or {}).items():
            self.register_buffer(name, value)

    def forward(self, x):
        return self.compute(self, x)


def export(make, options):
    """Gives the module, in float64, and saves its export and its data."""
    torch.manual_seed(0)
    model, x = make()
    model, x = model.double(), x.double() if x.is_floating_point() else x
    if "dynamo" in options and "keep_initializers_as_inputs" in options:
        options = options | {"training": torch.onnx.TrainingMode.PRESERVE}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(model, (x,), "model.onnx", input_names=["x"], verbose=False, **options)
    feed(x=x.numpy())
    np.save("target.npy", floats(*copy.deepcopy(model)(x).shape, dtype=np.float64))
    return model


def assert_trains_as_pytorch(model, *words):
    x, target = (torch.from_numpy(np.load(f"{name}.npy")) for name in ("x", "target"))
    optimizer = torch.optim.SGD(model.parameters(), 0.05, weight_decay=0.1)
    losses = []
    for _ in range(STEPS):
        optimizer.zero_grad()
        loss = nn.functional.mse_loss(model(x), target)
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    words += ("--optimizer", "sgd", "--lr", 0.05, "--weight-decay", 0.1, "--steps", STEPS)
    weft(*TRAIN, *words, "--log", "log.csv", "--weights", "new.safetensors")
    got = np.loadtxt("log.csv", delimiter=",", skiprows=1, usecols=2)
    np.testing.assert_allclose(got, losses, rtol=1e-9)
    state = model.state_dict()
    frozen = {name for name, value in model.named_parameters() if not value.requires_grad}
    for name, value in weights_of("trained.onnx").items():
        if name in state and name not in frozen:
            np.testing.assert_allclose(value, state[name], atol=1e-9, err_msg=name)


# ONNX holds an epsilon in float32.
EPSILON = 2**-16


def number(value):
    return nn.Parameter(torch.tensor(value))


def zeroed(layer):
    nn.init.zeros_(layer.bias)
    return layer


def conv_and_norm():
    layers = [nn.Conv1d(3, 4, 2, bias=False), nn.BatchNorm1d(4, EPSILON), nn.Tanh()]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(16, 2)), torch.randn(ROWS, 3, 5)


def linear_and_norm():
    layers = [nn.Linear(3, 4), nn.BatchNorm1d(4, EPSILON, affine=False), nn.Linear(4, 2)]
    return nn.Sequential(*layers), torch.randn(ROWS, 3)


def zero_bias():
    return nn.Sequential(zeroed(nn.Linear(3, 4)), nn.Tanh()), torch.randn(ROWS, 3)


def unit_scale():
    model = Module(lambda m, x: m.fc(x) * m.scale, fc=nn.Linear(3, 2), scale=number(1.0))
    return model, torch.randn(ROWS, 3)


def fresh_norms():
    layers = [nn.LayerNorm(3, EPSILON), nn.Linear(3, 3), nn.LayerNorm(3, EPSILON)]
    return nn.Sequential(*layers), torch.randn(ROWS, 3)


def equal_to_a_constant():
    model = Module(lambda m, x: (m.fc(x) * m.scale).tanh() + 0.5, fc=nn.Linear(3, 2))
    model.scale = number(0.5)
    return model, torch.randn(ROWS, 3)


def tied():
    words, head = nn.Embedding(5, 4), nn.Linear(4, 5, bias=False)
    head.weight = words.weight
    model = Module(lambda m, x: m.head(m.words(x)).tanh(), words=words, head=head)
    model.unused = nn.Linear(2, 2)
    return model, torch.randint(5, (ROWS, 3))


def masked_weight():
    def forward(m, x):
        return x @ (m.weight * m.mask)

    weight = nn.Parameter(torch.randn(3, 3))
    return Module(forward, {"mask": torch.ones(3, 3).tril()}, weight=weight), torch.randn(ROWS, 3)


FAULTS = [
    (conv_and_norm, DEFAULT, "BatchNorm folded"),
    (conv_and_norm, SCRIPT, "BatchNorm folded"),
    (linear_and_norm, DEFAULT, "BatchNorm folded"),
    (zero_bias, DEFAULT, "'0.bias' is a parameter that the graph lacks"),
    (unit_scale, DEFAULT, "'scale' is a parameter that the graph lacks"),
    (fresh_norms, DEFAULT, "merged"),
    (fresh_norms, SCRIPT, "merged"),
    (equal_to_a_constant, DEFAULT, "'scale' was merged"),
    (tied, DEFAULT, "tied"),
    (tied, SCRIPT, "tied"),
    (masked_weight, DEFAULT, "computed"),
]


@pytest.mark.parametrize(("make", "options", "text"), FAULTS)
def test_an_export_that_is_another_model_is_refused(make, options, text):
    export(make, options)
    refused(*TRAIN, naming=["another model", text, "optimize=False", "--as-is"])
    assert changed("--as-is")


@pytest.mark.parametrize("make", dict.fromkeys(make for make, _, _ in FAULTS))
@pytest.mark.parametrize("options", [ADVISED, SCRIPT_ADVISED], ids=["dynamo", "script"])
def test_the_advised_export_trains_as_pytorch_does(make, options):
    assert_trains_as_pytorch(export(make, options))


def single_elements():
    """Its matrices are transposed by a default export, which loses nothing."""

    def forward(m, x):
        x = m.slope(m.first((x - m.centre) / m.spread)) * m.scale + 0.25
        return m.head(x * torch.tensor([0.5, 2.0, 4.0, 8.0]))

    buffers = {"centre": torch.randn(3), "spread": torch.rand(3) + 1}
    parts = {"first": nn.Linear(3, 4), "head": nn.Linear(4, 1), "slope": nn.PReLU(init=0.3)}
    return Module(forward, buffers, scale=number(0.75), **parts), torch.randn(ROWS, 2, 3)


@pytest.mark.parametrize("options", [DEFAULT, ADVISED, SCRIPT, SCRIPT_ADVISED], ids=str)
def test_every_parameter_is_trained_and_no_constant(options):
    assert_trains_as_pytorch(export(single_elements, options))
    assert len(load_file("new.safetensors")) == 6
    # A transposed matrix has lost its name in the file, but not for the patterns.
    assert len(changed("--freeze", "first.*")) == 4
    assert len(changed("--train", "head.*")) == 2


@pytest.mark.parametrize("options", [DEFAULT, SCRIPT], ids=str)
def test_a_bias_of_one_element_is_fitted(options):
    export(lambda: (nn.Linear(4, 1), torch.randn(ROWS, 4)), options)
    np.save("target.npy", np.load("x.npy").sum(1) + 100)
    weft(*TRAIN, "--optimizer", "sgd", "--lr", 0.2, "--momentum", 0.8, "--steps", 300)
    np.testing.assert_allclose(weights_of("trained.onnx")["bias"], 100, atol=1e-3)


def test_a_default_export_of_a_recurrent_layer_trains_as_pytorch_does():
    def recurrent():
        layer = nn.LSTM(3, 4, batch_first=True)
        return Module(lambda m, x: m.layer(x)[0], layer=layer), torch.randn(ROWS, 2, 3)

    assert_trains_as_pytorch(export(recurrent, DEFAULT))


def test_what_is_frozen_may_have_been_folded():
    model = export(conv_and_norm, DEFAULT)
    model[:2].eval().requires_grad_(False)
    assert_trains_as_pytorch(model, "--train", "4.*")


def test_a_job_that_has_begun_goes_on_with_its_export():
    export(conv_and_norm, SCRIPT)
    weft(*TRAIN, "--checkpoint", "saved", "--as-is")
    assert "resuming after step 1" in weft(*TRAIN, "--checkpoint", "saved", "--epochs", 2).stderr


def test_freezing_one_of_two_merged_layers_is_refused():
    export(fresh_norms, SCRIPT)
    refused(*TRAIN, "--freeze", "0.*", naming=["merged"])
    assert changed("--train", "1.*") == {"1.weight", "1.bias"}


@pytest.mark.parametrize("options", [ADVISED, SCRIPT_ADVISED], ids=["dynamo", "script"])
def test_a_batch_norm_in_eval_among_others_in_train_stays_so(options):
    def mixed():
        layers = [nn.BatchNorm1d(3, EPSILON).eval(), nn.Linear(3, 4), nn.BatchNorm1d(4, EPSILON)]
        return nn.Sequential(*layers), torch.randn(ROWS, 3)

    assert_trains_as_pytorch(export(mixed, options))


@pytest.mark.parametrize("options", [ADVISED, SCRIPT_ADVISED], ids=["dynamo", "script"])
def test_an_export_in_training_mode_gives_a_model_for_inference(options):
    def dropping():
        layers = [nn.Linear(3, 40), nn.BatchNorm1d(40, EPSILON), nn.Dropout(), nn.Linear(40, 2)]
        return nn.Sequential(*layers), torch.randn(ROWS, 3)

    model = export(dropping, options).eval()
    weft(*TRAIN, "--steps", 3, "--weights", "new.safetensors")
    weights = load_file("new.safetensors")
    model.load_state_dict({name: torch.tensor(value) for name, value in weights.items()})
    x = np.load("x.npy")
    onnx.checker.check_model("trained.onnx", full_check=True)
    (got,) = onnxruntime.InferenceSession("trained.onnx").run(None, {"x": x})
    np.testing.assert_allclose(got, model(torch.from_numpy(x)).detach(), atol=1e-9)


def test_layers_that_export_as_random_ops_drop_only_in_training():
    def dropping():
        layers = [nn.Linear(3, 3), nn.Dropout1d(), StochasticDepth(0.5, "row")]
        return nn.Sequential(*layers), torch.randn(ROWS, 20, 3)

    model = export(dropping, ADVISED).eval()
    words = ["--validation", "x.npy", "--validation-target", "target.npy", "--log", "log.csv"]
    weft(*TRAIN, *words, "--lr", 0, "--seed", 0)
    x, target = np.load("x.npy"), np.load("target.npy")
    wanted = model(torch.from_numpy(x)).detach().numpy()
    (got,) = onnxruntime.InferenceSession("trained.onnx").run(None, {"x": x})
    np.testing.assert_allclose(got, wanted, atol=1e-9)
    loss, score = np.loadtxt("log.csv", delimiter=",", skiprows=1, usecols=(2, 7))
    assert score == pytest.approx(np.mean((wanted - target) ** 2))
    assert loss != pytest.approx(score)


def test_a_buffer_that_the_module_updates_is_refused():
    def normalized():
        return nn.utils.parametrizations.spectral_norm(nn.Linear(3, 4)), torch.randn(ROWS, 3)

    export(normalized, ADVISED)
    refused(*TRAIN, naming=["._v' is a buffer that the module updates"])


def unmarked_model():
    """Gives the names of its parameters."""
    parameters = {"w": floats(4, 4), "gain": floats(4), "v": floats(4, 1), "b": floats(1)}
    parameters |= {"slope": floats(1, seed=1)}
    constants = {"centre": floats(4, seed=2), "spread": floats(4, seed=3), "limits": floats(4) / 9}
    constants |= {"half": np.float32(0.5), "one": np.ones(1, np.float32), "two": np.float32(2)}
    constants |= {"keep": np.float32([1, 0, 1, 1]), "hide": np.float32([0, 0, -1e9, 0])}
    text = """g (float[n, 4] x) => (float[n, 1] y) {
        centred = Sub(x, centre)  standard = Div(centred, spread)  a = MatMul(standard, w)
        shifted = Add(a, one)  bent = PRelu(shifted, slope)  scaled = Mul(bent, gain)
        halved = Mul(scaled, half)  squared = Pow(halved, two)  kept = Mul(squared, keep)
        hidden = Add(kept, hide)  odds = Softmax(hidden)  large = Greater(odds, limits)
        chosen = Where(large, odds, kept)  sum = MatMul(chosen, v)  y = Add(b, sum)
    }"""
    graph = onnx.parser.parse_graph(text)
    save_model(graph.node, graph.input, graph.output, parameters | constants)
    feed(x=floats(ROWS, 4))
    np.save("target.npy", floats(ROWS))
    return set(parameters)


def test_without_marks_the_readers_tell_parameters_from_constants():
    parameters = unmarked_model()
    assert changed() == parameters


def test_a_pattern_takes_constants_only_if_it_matches_no_parameter():
    parameters = unmarked_model()
    assert changed("--train", "*") == parameters
    assert changed("--train", "*", "--train", "ha*") == parameters | {"half"}


def test_batch_norms_that_share_their_statistics_are_refused():
    ones = np.ones(4, np.float32)
    constants = {"scale": floats(4), "shift": floats(4), "mean": 0 * ones, "variance": ones}
    nodes = [node("BatchNormalization", [x, *constants], [y]) for x, y in ("xa", "ay")]
    save_model(nodes, [port("x")], [port("y")], constants)
    feed(x=floats(ROWS, 4), target=floats(ROWS, 4, seed=1))
    refused(*TRAIN, naming=["'mean', like 1 more,", "would stay as in inference", "--as-is"])
    assert changed("--freeze", "mean", "--freeze", "variance") == {"scale", "shift"}
