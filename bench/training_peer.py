"""The networks of `bench/run training` in PyTorch: exports one, or trains it and prints the steps.

python training_peer.py export NAME FOLDER
python training_peer.py eager|compile NAME FOLDER --steps N
"""

import argparse
import json
import os
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

BATCHES = 8
CLASSES = 10
RATE = 1e-4

Network = tuple[nn.Module, torch.Tensor]


def perceptron() -> Network:
    layers = [nn.Linear(784, 1024), nn.ReLU(), nn.Linear(1024, 1024), nn.ReLU()]
    return nn.Sequential(*layers, nn.Linear(1024, CLASSES)), torch.randn(256, 784)


def resnet() -> Network:
    import torchvision

    return torchvision.models.resnet18(num_classes=CLASSES), torch.randn(32, 3, 64, 64)


def minilm(dropout: float) -> Network:
    import transformers

    from exports import FirstOutput

    layout: Any = {"hidden_size": 384, "num_hidden_layers": 6, "num_attention_heads": 12}
    layout |= {"hidden_dropout_prob": dropout, "attention_probs_dropout_prob": dropout}
    config = transformers.BertConfig(intermediate_size=1536, num_labels=CLASSES, **layout)
    module = FirstOutput(transformers.BertForSequenceClassification(config))
    return module, torch.randint(config.vocab_size, (16, 128))


NETWORKS: dict[str, Callable[[], Network]] = {
    "perceptron": perceptron,
    "resnet18": resnet,
    "minilm": partial(minilm, 0),
    "minilm-dropout": partial(minilm, 0.1),
}


def export(module: nn.Module, example: torch.Tensor, folder: Path) -> None:
    """Only an export in training mode has Dropout nodes. BatchNorm's mode is weft's to set."""
    for layer in module.modules():
        layer.training = not isinstance(layer, nn.BatchNorm2d)
    torch.onnx.export(module, (example,), folder / "model.onnx", input_names=["x"], optimize=False)
    rows = example.repeat(BATCHES, *[1] * (example.dim() - 1))
    np.save(folder / "x.npy", rows.flatten()[torch.randperm(rows.numel())].view_as(rows).numpy())
    np.save(folder / "labels.npy", torch.randint(CLASSES, (len(rows),)).numpy())


def train(module: nn.Module, batch: int, folder: Path, steps: int, compiles: bool) -> None:
    """With the fused AdamW, which is the fastest that PyTorch has on a CPU."""
    x, labels = (torch.from_numpy(np.load(folder / f"{name}.npy")) for name in ("x", "labels"))
    optimizer = torch.optim.AdamW(module.parameters(), RATE, fused=True)
    forward = torch.compile(module) if compiles else module
    losses, seconds = [], []
    for step in range(steps):
        rows = slice(step % BATCHES * batch, (step % BATCHES + 1) * batch)
        start = time.perf_counter()
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(forward(x[rows]), labels[rows])
        torch.autograd.backward(loss)
        optimizer.step()
        losses.append(loss.item())
        seconds.append(time.perf_counter() - start)
    print(json.dumps({"loss": losses, "seconds": seconds}))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", choices=["export", "eager", "compile"])
    parser.add_argument("name", choices=NETWORKS)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--steps", type=int, default=10)
    arguments = parser.parse_args()
    torch.manual_seed(0)
    torch.set_num_threads(len(os.sched_getaffinity(0)))
    module, example = NETWORKS[arguments.name]()
    if arguments.command == "export":
        export(module, example, arguments.folder)
    else:
        compiles = arguments.command == "compile"
        train(module.train(), len(example), arguments.folder, arguments.steps, compiles)


if __name__ == "__main__":
    main()
