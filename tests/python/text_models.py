"""Writing models in ONNX's text syntax, running them with the command, and reading the results."""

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


def write(text, path="model.onnx", *, header=HEADER, **constants):
    model = onnx.parser.parse_model(header + text)
    model.graph.initializer.extend(numpy_helper.from_array(v, k) for k, v in constants.items())
    onnx.save(model, path)
    return path


def save_with_data(path, location):
    """Saves a model again, with all its weights in the data file `location`."""
    model = onnx.load(path)
    onnx.save(model, path, save_as_external_data=True, location=location, size_threshold=0)


def weights_of(path):
    return {t.name: numpy_helper.to_array(t) for t in onnx.load(path).graph.initializer}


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


def traced_tasks():
    """The events of the tasks in trace.json."""
    events = json.loads(Path("trace.json").read_text(encoding="utf-8"))["traceEvents"]
    return [event for event in events if event["ph"] == "X"]


def assert_close(got, expected, tolerance):
    """To within the tolerance, as a share of the largest expected value."""
    expected = np.asarray(expected)
    assert got.shape == expected.shape
    assert np.abs(got - expected).max() <= tolerance * np.abs(expected).max()
