"""weft check, on cases whose right verdict is known."""

import shutil
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from command import node, port, save_model, unary_model, weft

f32 = np.float32


def add_data(case, inputs, outputs, number=0):
    folder = Path(case, f"test_data_set_{number}")
    folder.mkdir(parents=True)
    for role, arrays in (("input", inputs), ("output", outputs)):
        for i, array in enumerate(arrays):
            onnx.save_tensor(numpy_helper.from_array(array), folder / f"{role}_{i}.pb")


def identity_case(case, got, expected):
    add_data(case, [got], [expected])
    dtype = helper.np_dtype_to_tensor_dtype(got.dtype)
    unary_model("Identity", dtype=dtype, path=f"{case}/model.onnx")


def failures(*folders, passed):
    """The reason for each failure, by name."""
    *lines, totals = weft("check", *folders, status=1).stdout.splitlines()
    assert totals == f"{passed} passed, {len(lines)} failed"
    assert all(line.startswith("FAIL ") for line in lines)
    return dict(line.removeprefix("FAIL ").split(": ", 1) for line in lines)


def test_tolerances():
    special = f32([np.nan, np.inf, -np.inf])
    identity_case("good/near", f32([1000.9, 5e-8]), f32([1000, 0]))
    identity_case("good/special", special, special)
    identity_case("good/empty", f32([]), f32([]))
    result = weft("check", "good")
    assert (result.stdout, result.stderr) == ("3 passed, 0 failed\n", "")

    wrong = {
        "relative": (f32([1, 1001.5]), f32([1, 1000]), "expected 1000, got 1001.5 at element 1"),
        "absolute": (f32([3e-7]), f32([0]), "expected 0,"),
        "nan": (f32([np.nan]), f32([1]), "got nan"),
        "infinite": (f32([1]), f32([np.inf]), "expected inf"),
        "integer": (np.int64([2**60]), np.int64([2**60 + 1]), str(2**60 + 1)),
        "shape": (f32([1]), f32([[1]]), "expected float32 [1,1], got float32 [1]"),
        "type": (f32([1]), np.float64([1]), "expected float64 [1], got float32 [1]"),
    }
    for name, (got, expected, _) in wrong.items():
        identity_case(f"bad/{name}", got, expected)
    reasons = failures("bad/", "good/near/", passed=1)
    assert reasons.keys() == wrong.keys()
    assert all(wrong[name][2] in reason for name, reason in reasons.items())


def test_data_json_sets_the_tolerance():
    settings = {"loose": '{"rtol": 0.1}', "whole": '{"atol": 1}', "broken": "{", "none": "{}"}
    for name, text in settings.items():
        identity_case(f"cases/{name}", f32([1.05]), f32([1]))
        Path(f"cases/{name}/data.json").write_text(text)
    reasons = failures("cases", passed=2)
    assert reasons.keys() == {"broken", "none"}
    assert "data.json" in reasons["broken"]


def test_batch_streams_a_case():
    x = np.arange(15, dtype=f32).reshape(5, 3)
    identity_case("rows", x, x)
    add_data("sums", [x], [np.cumsum(x, 0)])
    nodes = [node("CumSum", ["x", "axis"], ["y"])]
    save_model(nodes, [port("x")], [port("y")], {"axis": np.int64(0)}, path="sums/model.onnx")
    assert weft("check", "rows", "sums").stdout == "2 passed, 0 failed\n"
    assert list(failures("rows", "sums", "--batch", 2, passed=1)) == ["sums"]


def test_every_data_set_counts():
    identity_case("all/deep/case", f32([1]), f32([1]))
    add_data("all/deep/case", [f32([2])], [f32([3])], number=10)
    assert failures("all", passed=0)["deep/case"].startswith("test_data_set_10: output 'y'")


def test_inputs_with_defaults_get_no_file():
    add_data("case", [f32([5])], [f32([4])])
    add_data("case", [f32([2]), f32([5])], [f32([3])], number=1)
    nodes = [node("Sub", ["x", "w"], ["y"])]
    save_model(nodes, [port("w"), port("x")], [port("y")], {"w": f32([1])}, "case/model.onnx")
    assert weft("check", "case").stdout == "1 passed, 0 failed\n"


def test_an_incomplete_case_fails_and_the_rest_go_on():
    for name in ("no_model", "no_data", "no_output", "no_input", "unknown_op", "whole"):
        identity_case(f"cases/{name}", f32([1]), f32([1]))
    Path("cases/no_model/model.onnx").unlink()
    shutil.rmtree("cases/no_data/test_data_set_0")
    Path("cases/no_output/test_data_set_0/output_0.pb").unlink()
    Path("cases/no_input/test_data_set_0/input_0.pb").unlink()
    unary_model("Juggle", path="cases/unknown_op/model.onnx")
    Path("empty").mkdir()
    reasons = failures("cases", "empty", "absent", passed=1)
    assert len(reasons) == 7
    assert "Juggle" in reasons["unknown_op"]
