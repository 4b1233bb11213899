"""Real exported models against ONNX Runtime. The models are made once, and cached by bench/."""

from functools import cache

import pytest

from command import PROGRAM
from models import HubUnreachableError, model_file
from runtimes import Runtime, check_outputs, peer

IMAGES = [(1, 3, 224, 224), (5, 3, 224, 224)]
TOKENS = [(1, 7), (3, 33)]
SMALL = {
    "small-mobilenet": [(1, 3, 64, 64), (5, 3, 64, 64)],
    "small-vit": [(1, 3, 32, 32), (5, 3, 32, 32)],
    "small-bert": TOKENS,
    "small-gpt2": TOKENS,
    "small-llama": TOKENS,
}
SHAPES = {
    "minilm": [(1, 13), (7, 128)],
    "resnet50": IMAGES,
    "resnet50-torchscript": IMAGES,
    "resnet50-batchnorm": IMAGES,
    **SMALL,
}


@cache
def expected(model, shape):
    return peer("onnxruntime").outputs(model, shape)


def file_or_skip(model):
    try:
        return model_file(model)
    except HubUnreachableError as error:
        pytest.skip(str(error))


def check(model, shape, *flags):
    file_or_skip(model)
    runtime = Runtime("weft", (str(PROGRAM),), flags)
    check_outputs(runtime.outputs(model, shape), expected(model, shape))


@pytest.mark.parametrize(
    ("model", "shape"), [(model, shape) for model in SHAPES for shape in SHAPES[model]], ids=str
)
def test_matches_onnxruntime(model, shape):
    check(model, shape)


@pytest.mark.parametrize("flags", ["--backend blas", "--backend simd --tile 4", "--isa baseline"])
@pytest.mark.parametrize("model", SMALL)
def test_matches_on_other_kernels(model, flags):
    check(model, SMALL[model][-1], *flags.split())


@pytest.mark.parametrize("model", ["minilm", "resnet50", *SMALL])
def test_matches_in_batches(model):
    check(model, SHAPES[model][-1], "--batch", "2")
