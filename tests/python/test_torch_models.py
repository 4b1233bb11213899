"""Networks that PyTorch exports with dynamic axes, in values and gradients."""

import onnx
import pytest
import torch
from torch import nn

from exports import Network, export_dynamo, export_torchscript, vary_vectors
from text_models import assert_close, differentiate, run

pytestmark = pytest.mark.filterwarnings("ignore")
WIDTH = 16
SIZES = {"hidden_size": WIDTH, "num_hidden_layers": 1, "num_attention_heads": 4}


class Transformer(nn.Module):
    """Takes pixels or embeddings, since tokens have no gradient."""

    def __init__(self, inner, argument):
        super().__init__()
        self.inner, self.argument = inner, argument

    def forward(self, x):
        return self.inner(**{self.argument: x})[0]


def vit():
    from transformers import ViTConfig, ViTModel

    config = ViTConfig(image_size=16, patch_size=4, intermediate_size=24, **SIZES)
    return Transformer(ViTModel(config), "pixel_values")


def gpt2():
    from transformers import GPT2Config, GPT2Model

    config = GPT2Config(vocab_size=8, bos_token_id=0, eos_token_id=0, use_cache=False, **SIZES)
    return Transformer(GPT2Model(config), "inputs_embeds")


def llama():
    from transformers import LlamaConfig, LlamaModel

    config = LlamaConfig(vocab_size=8, num_key_value_heads=2, intermediate_size=24, **SIZES)
    config.use_cache = False
    return Transformer(LlamaModel(config), "inputs_embeds")


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = nn.Sequential(nn.Conv2d(2, 4, 3, padding=1), nn.GroupNorm(2, 4), nn.SiLU())
        self.lower = nn.Sequential(nn.MaxPool2d(2), nn.Conv2d(4, 6, 3, padding=1), nn.ReLU())
        self.up = nn.ConvTranspose2d(6, 4, 2, stride=2)
        self.last = nn.Conv2d(14, 3, 1)

    def forward(self, x):
        skip = self.first(x)
        low = self.lower(skip)
        smooth = nn.functional.interpolate(low, scale_factor=2, mode="bilinear")
        return self.last(torch.cat([skip, self.up(low), smooth], 1))


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(5, 6, num_layers=2, batch_first=True, bidirectional=True)
        self.head = nn.Linear(12, 3)

    def forward(self, x):
        return self.head(self.lstm(x)[0])


class Neighbours(nn.Module):
    """Passes messages between points that are close, so the number of edges depends on the data."""

    def __init__(self):
        super().__init__()
        self.message = nn.Sequential(nn.Linear(4, 8), nn.SiLU(), nn.Linear(8, 8))
        self.energy = nn.Linear(8, 1)

    def forward(self, x):
        squares = (x[:, None] - x[None]).square().sum(-1)
        edges = ((squares > 0) & (squares < 4)).nonzero()
        source, target = edges[:, 0], edges[:, 1]
        offsets = x[source] - x[target]
        messages = self.message(torch.cat([offsets, offsets.norm(dim=1, keepdim=True)], 1))
        sums = x.new_zeros(x.shape[0], 8).scatter_add(0, target[:, None].expand(-1, 8), messages)
        return self.energy(sums.tanh())


class FourierOperator(nn.Module):
    """Mixes the channels of the lowest modes, and drops the others."""

    MODES = 4

    def __init__(self):
        super().__init__()
        self.lift, self.local = nn.Conv1d(2, 4, 1), nn.Conv1d(4, 4, 1)
        self.mix = nn.Parameter(torch.randn(2, 4, 4, self.MODES) / 2)

    def forward(self, x):
        x = self.lift(x)
        spectrum = torch.view_as_real(torch.fft.rfft(x))
        low = spectrum[:, :, : self.MODES]
        by_real, by_imaginary = (torch.einsum("bimp,iom->bomp", low, w) for w in self.mix)
        parts = by_real[..., 0] - by_imaginary[..., 1], by_real[..., 1] + by_imaginary[..., 0]
        mixed = nn.functional.pad(torch.stack(parts, -1), (0, 0, 0, spectrum.shape[2] - self.MODES))
        waves = torch.fft.irfft(torch.view_as_complex(mixed), n=x.shape[2])
        return nn.functional.gelu(waves + self.local(x))


# The module, its exporter, and two shapes. The axes in which they differ are dynamic.
NETWORKS = {
    "vit": (vit, export_dynamo, [(2, 3, 16, 16), (3, 3, 16, 16)]),
    "gpt2": (gpt2, export_dynamo, [(2, 5, WIDTH), (3, 9, WIDTH)]),
    "llama": (llama, export_dynamo, [(2, 5, WIDTH), (3, 9, WIDTH)]),
    "unet": (UNet, export_torchscript, [(2, 2, 8, 12), (3, 2, 14, 6)]),
    "lstm": (Recurrent, export_torchscript, [(2, 4, 5), (3, 7, 5)]),
    "graph": (Neighbours, export_dynamo, [(9, 3), (20, 3)]),
    "fourier": (FourierOperator, export_dynamo, [(2, 2, 16), (3, 2, 22)]),
}


@pytest.mark.parametrize("name", NETWORKS)
def test_matches_pytorch(name):
    build, export, shapes = NETWORKS[name]
    torch.manual_seed(0)
    module = build().eval()
    vary_vectors(module)
    dynamic = {i: f"n{i}" for i, (a, b) in enumerate(zip(*shapes, strict=True)) if a != b}
    export(Network(module, torch.randn(shapes[0]), dynamic), "model.onnx")
    path = differentiate("model.onnx", "y", "x", "--cotangent", "c")
    for shape in shapes:
        x = torch.randn(shape, requires_grad=True)
        y = module(x)
        c = torch.randn_like(y)
        y.backward(c)
        got = run(path, x=x.detach().numpy(), c=c.numpy())
        assert_close(got["y"], y.detach(), 1e-4)
        assert_close(got["x_grad"], x.grad, 1e-4)


class CausalBlock(nn.Module):
    def __init__(self):
        super().__init__()
        self.project = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 3 * WIDTH))
        self.mix = nn.Sequential(nn.Linear(WIDTH, 24), nn.GELU(), nn.Linear(24, WIDTH))

    def forward(self, x, mask):
        heads = self.project(x).unflatten(2, (3, 2, WIDTH // 2)).permute(2, 0, 3, 1, 4)
        seen = nn.functional.scaled_dot_product_attention(*heads.unbind(), attn_mask=mask)
        return x + self.mix(seen.transpose(1, 2).flatten(2))


class Decoder(nn.Module):
    """The tokens that pad a sample on the left see no key."""

    def __init__(self, adds_mask):
        super().__init__()
        self.blocks, self.adds_mask = nn.ModuleList([CausalBlock(), CausalBlock()]), adds_mask

    def forward(self, x, is_token):
        places = torch.arange(x.shape[1])
        mask = is_token[:, None, None, :] & (places <= places[:, None])
        if self.adds_mask:
            mask = torch.where(mask, 0.0, -torch.inf)
        for block in self.blocks:
            x = block(x, mask)
        return x


def left_padded(tokens, *pads):
    x = torch.randn(len(pads), tokens, WIDTH, requires_grad=True)
    return x, torch.arange(tokens) >= torch.tensor(pads)[:, None]


@pytest.mark.parametrize("adds_mask", [False, True])
def test_a_left_padded_batch_at_opset_23(adds_mask):
    torch.manual_seed(0)
    module = Decoder(adds_mask).eval()
    vary_vectors(module)
    names = {"input_names": ["x", "is_token"], "output_names": ["y"], "verbose": False}
    axes = [{0: "batch", 1: "tokens"}] * 2
    example = left_padded(5, 0, 2)
    torch.onnx.export(module, example, "model.onnx", opset_version=23, dynamic_shapes=axes, **names)
    assert [node.op_type for node in onnx.load("model.onnx").graph.node].count("Attention") == 2
    weights = {name: w for name, w in module.named_parameters() if w.dim() == 1}
    path = differentiate("model.onnx", "y", ",".join(["x", *weights]), "--cotangent", "c")
    for x, is_token in left_padded(6, 0, 2, 5), left_padded(150, 0, 70, 149):
        y = module(x, is_token)
        c = torch.randn_like(y)
        inputs = {"x": x.detach().numpy(), "is_token": is_token.numpy()}
        assert_close(run("model.onnx", **inputs)["y"], y.detach(), 1e-5)
        got = run(path, c=c.numpy(), **inputs)
        assert_close(got["y"], y.detach(), 1e-5)
        expected = torch.autograd.grad(y, [x, *weights.values()], c)
        for name, gradient in zip(["x", *weights], expected, strict=True):
            assert_close(got[f"{name}_grad"], gradient, 1e-4)
