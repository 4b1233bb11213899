"""The models that are measured and tested, and their inputs, made once and kept in a cache.

`python models.py NAME ...` fills the cache, and prints where each model is. The cache goes by name
alone, so a model that changes takes a new name.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import matrices
import synthetic
from dynamics import write_lorenz, write_sine

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "weft" / "models"

Shape = tuple[int, ...]
Arrays = dict[str, NDArray[Any]]


class HubUnreachableError(Exception):
    """A model is not in the cache, and Hugging Face did not answer."""


@dataclass(frozen=True)
class Model:
    """`write` makes the ONNX file at a path; `draw` makes inputs of a shape."""

    write: Callable[[Path], None]
    draw: Callable[[np.random.Generator, Shape], Arrays]


def download(repository: str, path: Path) -> None:
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import LocalEntryNotFoundError

    try:
        shutil.copyfile(hf_hub_download(repository, "onnx/model.onnx"), path)
    except LocalEntryNotFoundError as error:
        raise HubUnreachableError(f"cannot fetch {repository} from Hugging Face") from error


def export(name: str, path: Path) -> None:
    script = Path(__file__).with_name("exports.py")
    done = subprocess.run(
        [sys.executable, script, name, path], capture_output=True, text=True, check=False
    )
    if done.returncode:
        raise RuntimeError(f"cannot export {name}:\n{done.stderr}")


def draw_reals(random: np.random.Generator, shape: Shape) -> Arrays:
    return {"x": random.standard_normal(shape, dtype=np.float32)}


def draw_doubles(random: np.random.Generator, shape: Shape) -> Arrays:
    return {"x": random.standard_normal(shape)}


def draw_tokens(random: np.random.Generator, shape: Shape) -> Arrays:
    return {"x": random.integers(100, size=shape)}


def draw_sentences(random: np.random.Generator, shape: Shape) -> Arrays:
    """Sentences of different lengths, padded to the same one."""
    batch, tokens = shape
    lengths = random.integers(tokens // 2, tokens, size=(batch, 1), endpoint=True)
    mask = (np.arange(tokens) < lengths).astype(np.int64)
    return {
        "input_ids": random.integers(1000, 30000, size=shape) * mask,
        "attention_mask": mask,
        "token_type_ids": np.zeros(shape, np.int64),
    }


IMAGE_EXPORTS = (
    "resnet50",
    "resnet50-torchscript",
    "resnet50-batchnorm",
    "mobilenet",
    "small-mobilenet",
    "small-vit",
    "vit",
)
TEXT_EXPORTS = ("gpt2", "small-bert", "small-gpt2", "small-llama")
MODELS = {
    "minilm": Model(partial(download, "Xenova/all-MiniLM-L6-v2"), draw_sentences),
    **{name: Model(partial(export, name), draw_reals) for name in IMAGE_EXPORTS},
    **{name: Model(partial(export, name), draw_tokens) for name in TEXT_EXPORTS},
    **{
        f"chain-{n}": Model(partial(synthetic.write_chain, n), draw_reals)
        for n in (10, *synthetic.CHAIN_LENGTHS)
    },
    "elementwise": Model(synthetic.write_elementwise, draw_reals),
    "branches": Model(synthetic.write_branches, draw_reals),
    **{
        name: Model(partial(matrices.write, name), partial(matrices.draw, name))
        for name in matrices.GRAPHS
    },
    "lorenz96": Model(write_lorenz, draw_doubles),
    "sine-100000": Model(partial(write_sine, 100_000, False), draw_reals),
    "sine-100000-gradient": Model(partial(write_sine, 100_000, True), draw_reals),
    "sine-1000000-gradient": Model(partial(write_sine, 1_000_000, True), draw_reals),
}


def cached(folder: Path, fill: Callable[[Path], None]) -> Path:
    """Fills the folder under another name first, so that an interrupted run leaves no half."""
    if folder.exists():
        return folder
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as temporary:
        draft = Path(temporary) / "draft"
        draft.mkdir()
        fill(draft)
        if not folder.exists():
            draft.rename(folder)
    return folder


def model_file(name: str) -> Path:
    folder = cached(CACHE / name, lambda draft: MODELS[name].write(draft / "model.onnx"))
    return folder / "model.onnx"


def input_files(name: str, shape: Shape) -> dict[str, Path]:
    """One .npy file for each of the model's inputs, by the input's name."""

    def fill(draft: Path) -> None:
        for input_name, array in MODELS[name].draw(np.random.default_rng(0), shape).items():
            np.save(draft / f"{input_name}.npy", array)

    folder = cached(model_file(name).parent / "x".join(map(str, shape)), fill)
    return {path.stem: path for path in sorted(folder.glob("*.npy"))}


if __name__ == "__main__":
    for argument in sys.argv[1:]:
        print(model_file(argument))
