"""weft.backend, under ONNX's own test runner."""

import unittest
import warnings

import numpy as np
import onnx.backend.test

from command import node
from library import TOP, import_weft

import_weft()
from weft import backend  # noqa: E402


class Runner(onnx.backend.test.BackendTest):
    @classmethod
    def assert_similar_outputs(cls, ref_outputs, outputs, *others, **named):
        """ONNX's takes the len() of each item of a sequence, which a scalar does not have."""
        if isinstance(ref_outputs, np.ndarray) and ref_outputs.ndim == 0:
            ref_outputs, outputs = [ref_outputs], [outputs]
        super().assert_similar_outputs(ref_outputs, outputs, *others, **named)


def test_onnx_runner_passes_what_the_command_passes():
    version = onnx.__version__.rpartition(".")[0]
    listed = (TOP / f"tests/scripts/onnx-{version}-failures.txt").read_text()
    known = {line.partition("/")[2] + "_cpu" for line in listed.splitlines()}
    with warnings.catch_warnings(action="ignore"):
        runner = Runner(backend, __name__)
    # The "real" ones are whole networks, which the runner may try to download.
    cases = [
        case(name)
        for title, case in runner.test_cases.items()
        for name in vars(case)
        if name.endswith("_cpu") and name not in known and "RealModel" not in title
    ]
    result = unittest.TestResult()
    unittest.TestSuite(cases).run(result)
    wrong = [(case, text.splitlines()[-8:]) for case, text in result.errors + result.failures]
    assert (wrong, result.skipped) == ([], [])
    assert result.testsRun > 2170


def test_runs_one_node():
    x = np.array([-2, 0.5, 3], np.float32)
    outputs = backend.run_node(node("Clip", ["x", "", "top"], ["y"]), [x, np.float32(1)])
    assert outputs["y"].tolist() == outputs[0].tolist() == [-2, 0.5, 1]
    (y,) = backend.run_node(node("Clip", ["x"], ["y"], min=0.0), [x], opset_version=6)
    assert y.tolist() == [0, 0.5, 3]
