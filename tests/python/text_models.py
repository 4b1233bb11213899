"""Models written in ONNX's text syntax, run through the weft command in the current folder."""

import json
import shutil
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
from onnx import numpy_helper

from command import feed, weft

HEADER = '<ir_version: 9, opset_import: ["" : 20, "ai.weft" : 1]>'
TYPE_NAMES = {np.float32: "float", np.float64: "double"}


def write(text, path="model.onnx", **constants):
    model = onnx.parser.parse_model(HEADER + text)
    model.graph.initializer.extend(numpy_helper.from_array(v, k) for k, v in constants.items())
    onnx.save(model, path)
    return path


def differentiate(path, of, wrt, *flags):
    target = f"{Path(path).stem}-grad.onnx"
    weft("grad", path, "--of", of, "--wrt", wrt, "-o", target, *flags)
    return target


def run(path, *flags, **inputs):
    shutil.rmtree("out", ignore_errors=True)
    weft("run", path, *feed(**inputs), "-o", "out", *flags)
    return {file.stem: np.load(file) for file in Path("out").iterdir()}


def counters(path, *flags, **inputs):
    """The session's counters after one run."""
    words = ["--repeat", 1, "--warmup", 0, "--json", *flags]
    return json.loads(weft("bench", path, *feed(**inputs), *words).stdout)


def assert_close(got, expected, tolerance):
    """To within the tolerance, as a share of the largest expected value."""
    expected = np.asarray(expected)
    assert got.shape == expected.shape
    assert np.abs(got - expected).max() <= tolerance * np.abs(expected).max()
