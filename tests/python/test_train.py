"""weft train, against PyTorch's losses and weights, in float64."""

import copy
import csv
import math
import warnings

import numpy as np
import onnxruntime
import pytest
import torch
from safetensors.numpy import load_file
from torch import nn

from command import feed, floats, weft
from text_models import weights_of

STEPS = 20
ROWS = 22
TOLERANCE = 1e-9


def perceptron():
    model = nn.Sequential(nn.Linear(9, 16), nn.ReLU(), nn.Linear(16, 12), nn.Tanh())
    return model.append(nn.Linear(12, 5)), floats(ROWS, 9, dtype=np.float64)


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(6, 6, 3, padding=1, bias=False)
        self.norm = nn.BatchNorm2d(6, eps=2**-16)

    def forward(self, x):
        return torch.relu(x + self.norm(self.conv(x)))


def convolutional():
    layers = [nn.Conv2d(2, 6, 3, padding=1), nn.ReLU(), nn.MaxPool2d(3, 2, 1), Residual()]
    layers += [nn.Conv2d(6, 4, 3, 2, 1, groups=2), nn.Flatten(), nn.Linear(36, 5)]
    return nn.Sequential(*layers), floats(ROWS, 2, 9, 10, dtype=np.float64)


def wide_batch():
    """Its filters' gradients are sums long enough to be cut into parts."""
    layers = [nn.Conv2d(2, 4, 3, padding=2, dilation=2), nn.ReLU(), nn.Conv2d(4, 4, 2, groups=2)]
    layers += [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 5)]
    return nn.Sequential(*layers), floats(ROWS, 2, 18, 15, dtype=np.float64)


class Transformer(nn.Module):
    """Gives logits for each of 6 tokens."""

    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(11, 8)
        self.places = nn.Parameter(torch.randn(6, 8))
        self.first, self.second = nn.LayerNorm(8, 2**-16), nn.LayerNorm(8, 2**-16)
        self.mix = nn.Linear(8, 24, bias=False)
        self.feed = nn.Sequential(nn.Linear(8, 16), nn.SiLU(), nn.Linear(16, 8))
        self.head = nn.Linear(8, 5)

    def forward(self, tokens):
        x = self.words(tokens) + self.places
        q, k, v = self.mix(self.first(x)).reshape(-1, 6, 3, 2, 4).permute(2, 0, 3, 1, 4)
        heads = (q @ k.transpose(-1, -2) / 2).softmax(-1) @ v
        x = x + heads.transpose(1, 2).reshape(-1, 6, 8)
        return self.head(x + self.feed(self.second(x)))


def transformer():
    return Transformer(), np.random.default_rng(0).integers(11, size=(ROWS, 6))


def export(model, x, **options):
    options = {"do_constant_folding": False, "keep_initializers_as_inputs": True} | options
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            model, (torch.from_numpy(x),), "model.onnx", dynamo=False, input_names=["x"],
            output_names=["y"], dynamic_axes={"x": {0: "batch"}}, opset_version=20, **options,
        )  # fmt: skip


def prepare(make):
    """The model in training mode, its inputs and labels, and the start of the command."""
    torch.manual_seed(0)
    model, x = make()
    export(model.double().eval(), x)
    shape = model(torch.from_numpy(x)).shape[:-1]
    labels = np.random.default_rng(1).integers(5, size=shape)
    np.save("target.npy", labels)
    words = ["train", "model.onnx", *feed(x=x), "--target", "target.npy", "-o", "trained.onnx"]
    return model.train(), x, labels, words


def cross_entropy(logits, labels):
    return nn.functional.cross_entropy(logits.flatten(0, -2), labels.flatten())


def follow(model, x, target, optimizer, batch, loss_of=cross_entropy, factor=None, clip=None):
    """PyTorch's losses."""
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, factor or (lambda _: 1))
    losses = []
    for step in range(STEPS):
        first = step % math.ceil(ROWS / batch) * batch
        inputs, wanted = (torch.from_numpy(a[first : first + batch]) for a in (x, target))
        optimizer.zero_grad()
        loss = loss_of(model(inputs), wanted)
        loss.backward()
        if clip:
            nn.utils.clip_grad_norm_(model.parameters(), clip)
        optimizer.step()
        schedule.step()
        losses.append(loss.item())
    return losses


def check(model, losses, *words):
    result = weft(*words, "--steps", STEPS, "--shuffle", "off", "--log", "log.csv")
    with open("log.csv") as log:
        got = [float(row["loss"]) for row in csv.DictReader(log)]
    np.testing.assert_allclose(got, losses, rtol=TOLERANCE, atol=0)
    weights = weights_of("trained.onnx")
    for name, wanted in model.state_dict().items():
        if wanted.is_floating_point():
            np.testing.assert_allclose(weights[name], wanted, rtol=0, atol=TOLERANCE, err_msg=name)
    return result


@pytest.mark.parametrize("make", [perceptron, convolutional, wide_batch, transformer])
@pytest.mark.parametrize("flags", [[], ["--tile", 3]], ids=["whole", "tiled"])
def test_adamw(make, flags):
    model, x, labels, words = prepare(make)
    losses = follow(model, x, labels, torch.optim.AdamW(model.parameters(), 0.01), 8)
    result = check(
        model, losses, *words, "--optimizer", "adamw", "--lr", 0.01, "--batch", 8, *flags
    )
    assert "warning" not in result.stderr


@pytest.mark.parametrize("make", [perceptron, convolutional, transformer])
def test_sgd_with_momentum_decay_clipping_and_a_schedule(make):
    def factor(step):
        return (step + 1) / 4 if step < 4 else (1 + math.cos(math.pi * (step - 4) / 16)) / 2

    model, x, labels, words = prepare(make)
    optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9, weight_decay=0.01)
    losses = follow(model, x, labels, optimizer, 8, factor=factor, clip=0.4)
    words += ["--optimizer", "sgd", "--lr", 0.1, "--momentum", 0.9, "--weight-decay", 0.01]
    check(model, losses, *words, "--clip", 0.4, "--warmup", 4, "--schedule", "cosine", "--batch", 8)


def test_accumulated_batches_make_one_step_even_with_ignored_labels():
    model, x, labels, words = prepare(transformer)
    labels[::3, 1:] = -100
    labels[3:6] = -100
    np.save("target.npy", labels)
    losses = follow(model, x, labels, torch.optim.AdamW(model.parameters()), 12, clip=0.5)
    check(
        model,
        losses,
        *words,
        "--batch",
        3,
        "--accumulate",
        4,
        "--ignore-label",
        -100,
        "--clip",
        0.5,
    )


def test_mse_with_plain_sgd_and_a_linear_schedule():
    model, x, _, words = prepare(perceptron)
    target = floats(ROWS, 5, dtype=np.float64)
    np.save("target.npy", target)
    optimizer = torch.optim.SGD(model.parameters(), 0.2)
    losses = follow(model, x, target, optimizer, 10, nn.MSELoss(), lambda step: 1 - step / STEPS)
    words += ["--loss", "mse", "--optimizer", "sgd", "--lr", 0.2, "--schedule", "linear"]
    check(model, losses, *words, "--batch", 5, "--accumulate", 2)


def test_classes_along_the_second_axis():
    def segmenter():
        return nn.Conv2d(2, 5, 3), floats(ROWS, 2, 6, 4, dtype=np.float64)

    model, x, _, words = prepare(segmenter)
    labels = np.random.default_rng(2).integers(5, size=(ROWS, 4, 2))
    np.save("target.npy", labels.astype(np.uint8))
    optimizer = torch.optim.AdamW(model.parameters())
    losses = follow(model, x, labels, optimizer, 8, nn.CrossEntropyLoss())
    check(model, losses, *words, "--batch", 8)


@pytest.mark.parametrize(
    "patterns", [["--train", "[46].*"], ["--freeze", "0.*", "--freeze", "3.*"]], ids=str
)
def test_what_is_frozen_stays_and_its_batch_norm_infers(patterns):
    model, x, labels, words = prepare(convolutional)
    before = copy.deepcopy(model.state_dict())
    model[3].eval()
    losses = follow(model, x, labels, torch.optim.AdamW(model[4:].parameters()), 8)
    result = check(model, losses, *words, "--batch", 8, *patterns)
    assert "6.weight" in result.stderr
    assert "3.conv.weight" not in result.stderr
    for name, value in weights_of("trained.onnx").items():
        assert np.array_equal(value, before[name]) == (name[0] in "03")


def test_the_result_runs_elsewhere_and_scores_as_validation_said():
    model, x, labels, words = prepare(convolutional)
    x = x.astype(np.float32)
    export(model.float().eval(), x)
    words += ["--validation", "x.npy", "--validation-target", "target.npy", "--batch", 8]
    result = weft(*words, "--epochs", 3, "--lr", 0.01, "--weights", "w.safetensors", "--log", "log")
    logits = onnxruntime.InferenceSession("trained.onnx").run(None, {"x": x})[0]
    with open("log") as log:
        last = list(csv.DictReader(log))[-1]
    loss = cross_entropy(torch.from_numpy(logits), torch.from_numpy(labels))
    assert float(last["validation_loss"]) == pytest.approx(loss.item(), rel=1e-5)
    accuracy = np.mean(logits.argmax(1) == labels)
    assert f"validation accuracy {100 * accuracy:.2f}%" in result.stdout.splitlines()[2]

    weights = {name: torch.tensor(value) for name, value in load_file("w.safetensors").items()}
    assert not model.load_state_dict(weights).missing_keys
    np.testing.assert_allclose(model(torch.from_numpy(x)).detach(), logits, atol=1e-5)


def test_large_activations_are_computed_again_to_the_same_result():
    def wide():
        layers = [nn.Linear(4, 1536), nn.SiLU(), nn.LayerNorm(1536, 2**-16), nn.Linear(1536, 8)]
        layers += [nn.Linear(8, 1536), nn.GELU(), nn.Linear(1536, 8), nn.Linear(8, 5)]
        return nn.Sequential(*layers), floats(ROWS, 4, dtype=np.float64)

    model, x, labels, words = prepare(wide)
    losses = follow(model, x, labels, torch.optim.SGD(model.parameters(), 0.01), ROWS)
    check(model, losses, *words, "--optimizer", "sgd", "--lr", 0.01)
