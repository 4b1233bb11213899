"""Exports networks from PyTorch: `python exports.py NAME FILE.onnx`.

The weights are seeded random numbers, so nothing is downloaded. This runs as a process of its own,
which keeps PyTorch's memory and threads away from whatever is measured or tested afterwards.
"""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

OPSET = 20
VOCABULARY = 200


@dataclass(frozen=True)
class Network:
    """A module with an example of its one input, and the names of that input's symbolic axes."""

    module: torch.nn.Module
    example: torch.Tensor
    symbolic: dict[int, str]


class FirstOutput(torch.nn.Module):
    """Makes a Transformers model a function from one tensor to one tensor."""

    def __init__(self, inner: torch.nn.Module) -> None:
        super().__init__()
        self.inner = inner

    def forward(self, x: torch.Tensor) -> Any:
        return self.inner(x)[0]


def image_network(module: torch.nn.Module, side: int) -> Network:
    """Gives every BatchNorm the statistics of a batch, since fresh ones are the identity."""
    example = torch.randn(4, 3, side, side)
    for layer in module.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
    with torch.no_grad():
        vary_vectors(module)
        module.train()(example)
    return Network(module.eval(), example, {0: "batch"})


def vary_vectors(module: torch.nn.Module) -> None:
    """Moves biases and scales off 0 and 1, where leaving one out would go unseen."""
    for parameter in module.parameters():
        if parameter.dim() == 1:
            parameter.data += 0.1 * torch.randn_like(parameter)


def text_network(module: torch.nn.Module) -> Network:
    vary_vectors(module)
    example = torch.randint(VOCABULARY, (2, 9))
    return Network(FirstOutput(module).eval(), example, {0: "batch", 1: "tokens"})


def resnet50() -> Network:
    from torchvision import models

    # Residual branches start small, as they are after training: otherwise rounding errors grow
    # from block to block, and no two runtimes agree.
    return image_network(models.resnet50(zero_init_residual=True), 224)


def mobilenet() -> Network:
    from torchvision import models

    return image_network(models.mobilenet_v3_large(), 224)


def small_mobilenet() -> Network:
    from torchvision import models

    return image_network(models.mobilenet_v3_small(width_mult=0.5, num_classes=10), 64)


def transformer_sizes() -> dict[str, Any]:
    return {"hidden_size": 48, "num_hidden_layers": 2, "num_attention_heads": 4}


def vit() -> Network:
    from transformers import ViTConfig, ViTModel

    config = ViTConfig(image_size=32, patch_size=8, **transformer_sizes())
    config.intermediate_size = 80
    return image_network(FirstOutput(ViTModel(config)), 32)


def bert() -> Network:
    from transformers import BertConfig, BertModel

    config = BertConfig(vocab_size=VOCABULARY, intermediate_size=80, **transformer_sizes())
    return text_network(BertModel(config))


def gpt2() -> Network:
    from transformers import GPT2Config, GPT2LMHeadModel

    config = GPT2Config(
        vocab_size=VOCABULARY, bos_token_id=0, eos_token_id=0, n_embd=48, n_layer=2, n_head=4
    )
    config.use_cache = False
    return text_network(GPT2LMHeadModel(config))


def full_vit() -> Network:
    from transformers import ViTConfig, ViTForImageClassification

    return image_network(FirstOutput(ViTForImageClassification(ViTConfig(num_labels=1000))), 224)


def full_gpt2() -> Network:
    from transformers import GPT2Config, GPT2LMHeadModel

    return text_network(GPT2LMHeadModel(GPT2Config(use_cache=False)))


def llama() -> Network:
    from transformers import LlamaConfig, LlamaForCausalLM

    config = LlamaConfig(vocab_size=VOCABULARY, num_key_value_heads=2, **transformer_sizes())
    config.intermediate_size = 80
    config.use_cache = False
    return text_network(LlamaForCausalLM(config))


def export_dynamo(network: Network, path: str) -> None:
    torch.onnx.export(
        network.module,
        (network.example,),
        path,
        input_names=["x"],
        output_names=["y"],
        opset_version=OPSET,
        dynamic_shapes=(network.symbolic,),
        verbose=False,
    )


def export_torchscript(network: Network, path: str, fold: bool = True) -> None:
    torch.onnx.export(
        network.module,
        (network.example,),
        path,
        input_names=["x"],
        output_names=["y"],
        opset_version=OPSET,
        dynamic_axes={"x": network.symbolic, "y": network.symbolic},
        do_constant_folding=fold,
        dynamo=False,
    )


EXPORTS: dict[str, tuple[Callable[[], Network], Callable[[Network, str], None]]] = {
    "resnet50": (resnet50, export_dynamo),
    "resnet50-torchscript": (resnet50, export_torchscript),
    "resnet50-batchnorm": (resnet50, partial(export_torchscript, fold=False)),
    "mobilenet": (mobilenet, export_dynamo),
    "small-mobilenet": (small_mobilenet, export_dynamo),
    "vit": (full_vit, export_dynamo),
    "gpt2": (full_gpt2, export_dynamo),
    "small-vit": (vit, export_dynamo),
    "small-bert": (bert, export_dynamo),
    "small-gpt2": (gpt2, export_dynamo),
    "small-llama": (llama, export_dynamo),
}


def main(name: str, path: str) -> None:
    torch.manual_seed(0)
    build, export = EXPORTS[name]
    export(build(), path)


if __name__ == "__main__":
    main(*sys.argv[1:])
