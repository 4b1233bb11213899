"""Times PyTorch eager as measure.c times weft: `python eager.py NETWORK BATCH RUNS DEVICE`.

It needs PyTorch alone, in any recent version. The networks have the layers of those in networks.c,
but keep their BatchNorm, as they do in torchvision. TF32 is off, as it is in weft.
"""

import statistics
import sys
import time
from typing import Any

import torch
from torch import nn
from torch.nn import functional

WARM_UP_RUNS = 2
IMAGE_SIDE, TOKEN_COUNT, VOCABULARY = 224, 128, 30522
LAYERS, HEADS, WIDTH = 6, 12, 384


def conv(inputs: int, outputs: int, side: int, stride: int = 1) -> nn.Sequential:
    layer = nn.Conv2d(inputs, outputs, side, stride, side // 2, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(outputs))


class Bottleneck(nn.Module):
    def __init__(self, inputs: int, width: int, stride: int) -> None:
        super().__init__()
        self.narrow = conv(inputs, width, 1)
        self.middle = conv(width, width, 3, stride)
        self.widen = conv(width, 4 * width, 1)
        self.shortcut = nn.Identity() if inputs == 4 * width else conv(inputs, 4 * width, 1, stride)

    def forward(self, x: torch.Tensor) -> Any:
        y = self.widen(self.middle(self.narrow(x).relu_()).relu_())
        return y.add_(self.shortcut(x)).relu_()


def resnet50(batch: int) -> tuple[nn.Module, list[torch.Tensor]]:
    channels = 64
    layers = [conv(3, channels, 7, 2), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)]
    for stage, block_count in enumerate((3, 4, 6, 3)):
        for block in range(block_count):
            width = 64 << stage
            layers.append(Bottleneck(channels, width, 2 if stage > 0 and block == 0 else 1))
            channels = 4 * width
    layers += [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, 1000)]
    return nn.Sequential(*layers), [torch.randn(batch, 3, IMAGE_SIDE, IMAGE_SIDE)]


class EncoderLayer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.projections = nn.ModuleList(nn.Linear(WIDTH, WIDTH) for _ in range(3))
        self.merge = nn.Linear(WIDTH, WIDTH)
        self.feed = nn.Sequential(
            nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH)
        )
        self.first_norm, self.second_norm = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)

    def forward(self, x: torch.Tensor, mask: torch.Tensor) -> Any:
        heads = [each(x).unflatten(2, (HEADS, -1)).transpose(1, 2) for each in self.projections]
        mixed = functional.scaled_dot_product_attention(*heads, attn_mask=mask)
        x = self.first_norm(x + self.merge(mixed.transpose(1, 2).flatten(2)))
        return self.second_norm(x + self.feed(x))


class Encoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.words, self.types = nn.Embedding(VOCABULARY, WIDTH), nn.Embedding(2, WIDTH)
        self.places = nn.Parameter(torch.randn(TOKEN_COUNT, WIDTH))
        self.norm = nn.LayerNorm(WIDTH)
        self.layers = nn.ModuleList(EncoderLayer() for _ in range(LAYERS))

    def forward(self, words: torch.Tensor, mask: torch.Tensor, types: torch.Tensor) -> Any:
        x = self.norm(self.words(words) + self.types(types) + self.places)
        mask = (mask[:, None, None, :].float() - 1) * 1e30
        for layer in self.layers:
            x = layer(x, mask)
        return x


def minilm(batch: int) -> tuple[nn.Module, list[torch.Tensor]]:
    words = torch.randint(VOCABULARY, (batch, TOKEN_COUNT))
    return Encoder(), [words, torch.ones_like(words), torch.zeros_like(words)]


def median_seconds(network: str, batch: int, runs: int, device: str) -> float:
    torch.backends.cuda.matmul.allow_tf32 = False
    torch.backends.cudnn.allow_tf32 = False
    module, inputs = {"resnet50": resnet50, "minilm": minilm}[network](batch)
    module.eval().to(device)
    times = []
    with torch.inference_mode():
        for _ in range(WARM_UP_RUNS + runs):
            start = time.perf_counter()
            module(*(tensor.to(device) for tensor in inputs)).cpu()
            times.append(time.perf_counter() - start)
    return statistics.median(times[WARM_UP_RUNS:])


if __name__ == "__main__":
    print(f"{median_seconds(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]), sys.argv[4]):.6f}")
