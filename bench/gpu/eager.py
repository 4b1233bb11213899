"""Times PyTorch eager on check-node's rows (peer.py): without TF32, and at its own defaults.

It needs PyTorch alone, in any recent version. The networks have the layers of those in networks.c.
For inference ResNet-50 keeps its BatchNorm, as it does in torchvision.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.nn import functional

import peer
from peer import HEADS, IMAGE_SIDE, LAYERS, TOKEN_COUNT, VOCABULARY, WIDTH, Row

Run = Callable[[], object]
DEFAULT_TF32 = torch.backends.cuda.matmul.allow_tf32, torch.backends.cudnn.allow_tf32
DEFAULT_THREADS = torch.get_num_threads()


def conv(inputs: int, outputs: int, side: int, stride: int, has_norm: bool) -> nn.Module:
    layer = nn.Conv2d(inputs, outputs, side, stride, side // 2, bias=not has_norm)
    return nn.Sequential(layer, nn.BatchNorm2d(outputs)) if has_norm else layer


class Bottleneck(nn.Module):
    def __init__(self, inputs: int, width: int, stride: int, has_norm: bool) -> None:
        super().__init__()
        self.narrow = conv(inputs, width, 1, 1, has_norm)
        self.middle = conv(width, width, 3, stride, has_norm)
        self.widen = conv(width, 4 * width, 1, 1, has_norm)
        is_wider = inputs != 4 * width
        self.shortcut = conv(inputs, 4 * width, 1, stride, has_norm) if is_wider else nn.Identity()

    def forward(self, x: torch.Tensor) -> Any:
        y = self.widen(self.middle(self.narrow(x).relu_()).relu_())
        return y.add_(self.shortcut(x)).relu_()


def resnet50(has_norm: bool) -> nn.Module:
    channels = 64
    layers = [conv(3, channels, 7, 2, has_norm), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)]
    for stage, block_count in enumerate(peer.BLOCK_COUNTS):
        for block in range(block_count):
            width, stride = 64 << stage, 2 if stage > 0 and block == 0 else 1
            layers.append(Bottleneck(channels, width, stride, has_norm))
            channels = 4 * width
    layers += [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, peer.CLASS_COUNT)]
    return nn.Sequential(*layers)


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
        mask = (mask[:, None, None, :].to(x.dtype) - 1) * 1e4
        for layer in self.layers:
            x = layer(x, mask)
        return x


def inference(row: Row) -> Run:
    dtype = getattr(torch, row.dtype)
    if row.workload == "resnet50":
        module = resnet50(has_norm=True)
        inputs = [torch.randn(row.size, 3, IMAGE_SIDE, IMAGE_SIDE).to(dtype)]
    else:
        module, words = Encoder(), torch.randint(VOCABULARY, (row.size, TOKEN_COUNT))
        inputs = [words, torch.ones_like(words), torch.zeros_like(words)]
    module.eval().to(row.device, dtype)

    def run() -> object:
        with torch.inference_mode():
            return module(*(tensor.to(row.device) for tensor in inputs)).cpu()

    return run


def training(row: Row) -> Run:
    module = resnet50(has_norm=False).to(row.device)
    optimizer = torch.optim.SGD(module.parameters(), lr=peer.RATE, momentum=peer.MOMENTUM)
    images = torch.randn(row.size, 3, IMAGE_SIDE, IMAGE_SIDE)
    labels = torch.randint(peer.CLASS_COUNT, (row.size,))

    def run() -> object:
        optimizer.zero_grad()
        loss: Any = functional.cross_entropy(module(images.to(row.device)), labels.to(row.device))
        loss.backward()
        optimizer.step()
        return loss.item()

    return run


def stencil(row: Row) -> Run:
    grid = 2 * torch.rand(row.size, row.size) - 1

    def run() -> object:
        u = x = grid.to(row.device).detach().requires_grad_()
        for _ in range(peer.STENCIL_STEPS):
            p = functional.pad(u, (1, 1, 1, 1))
            u = torch.tanh(0.2 * (u + p[:-2, 1:-1] + p[2:, 1:-1] + p[1:-1, :-2] + p[1:-1, 2:]))
        return torch.autograd.grad(u.square().sum(), x)[0].cpu()

    return run


def cholesky(row: Row) -> Run:
    matrix = ((2 * torch.rand(row.size, row.size) - 1) / row.size**0.5).fill_diagonal_(2)
    return lambda: torch.linalg.cholesky(matrix.to(row.device)).cpu()


def measure(row: Row) -> list[float]:
    # Many processors have no float16, and PyTorch then takes minutes.
    if not torch.cuda.is_available() if row.device == "cuda" else row.dtype == "float16":
        return []
    torch.set_num_threads(row.workers or DEFAULT_THREADS)
    others = {"training": training, "stencil": stencil, "cholesky": cholesky}
    run = others.get(row.workload, inference)(row)
    has_tf32 = row.device == "cuda" and row.dtype == "float32"
    times = []
    for flags in [(False, False), DEFAULT_TF32][: 1 + has_tf32]:
        torch.backends.cuda.matmul.allow_tf32, torch.backends.cudnn.allow_tf32 = flags
        times.append(peer.median_seconds(run))
    return [times[0], times[-1]]


if __name__ == "__main__":
    peer.serve(measure)
