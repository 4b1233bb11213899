"""Writes the test cases of the installed onnx package as folders that `weft check` reads.

python tests/scripts/onnx-cases.py FOLDER
"""

import json
import shutil
import sys
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.backend.test
from onnx import numpy_helper
from onnx.backend.test.case.node import collect_testcases
from onnx.backend.test.case.test_case import TestCase


def message(value: Any, port: onnx.ValueInfoProto) -> Any:
    """An input or an expected output, as the message that the port's type asks for."""
    if port.type.HasField("sequence_type"):
        return numpy_helper.from_list(value, port.name)
    if port.type.HasField("optional_type"):
        return numpy_helper.from_optional(value, port.name)
    if isinstance(value, onnx.TensorProto):
        return value
    return numpy_helper.from_array(np.asarray(value), port.name)


def write_case(case: TestCase, folder: Path) -> None:
    assert case.model is not None and case.data_sets is not None
    graph = case.model.graph
    folder.mkdir(parents=True)
    (folder / "model.onnx").write_bytes(case.model.SerializeToString())
    (folder / "data.json").write_text(json.dumps({"rtol": case.rtol, "atol": case.atol}))
    for number, (inputs, outputs) in enumerate(case.data_sets):
        data = folder / f"test_data_set_{number}"
        data.mkdir()
        for role, values, ports in (
            ("input", inputs, graph.input),
            ("output", outputs, graph.output),
        ):
            for index, value in enumerate(values):
                contents = message(value, ports[index]).SerializeToString()
                (data / f"{role}_{index}.pb").write_bytes(contents)


def main(folder: Path) -> None:
    # The cases overflow and divide by zero on purpose.
    warnings.simplefilter("ignore")
    for case in collect_testcases():
        write_case(case, folder / "node" / case.name)
    shutil.copytree(Path(onnx.backend.test.__file__).parent / "data/simple", folder / "simple")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
