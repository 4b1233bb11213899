"""The op in examples/distance_op.c, as a plug-in of the command and of the Python package."""

from pathlib import Path

import numpy as np
import pytest

from command import feed, floats, node, port, refused, save_model, weft
from library import build_example_plugin, compile_c, import_weft
from ranks import needs_mpi, outputs_on
from text_models import traced_tasks

X, CENTRE = floats(50, 7), floats(7)
Y = np.sqrt(((2 * X - CENTRE) ** 2).sum(axis=1) + 0.5)


@pytest.fixture(scope="module")
def plugin(tmp_path_factory):
    return build_example_plugin(tmp_path_factory.mktemp("plugin") / "distance_op.so")


def distance_model():
    nodes = [
        node("Add", ["x", "x"], ["twice"]),
        node("Distance", ["twice", "c"], ["y"], name="far", domain="com.example", epsilon=0.5),
    ]
    return save_model(nodes, [port("x", ["n", "d"])], [port("y", ["n"])], {"c": CENTRE})


@pytest.mark.parametrize("device", ["cpu", "opencl"])
def test_runs_in_tiles(plugin, device):
    if device == "opencl" and "opencl device" not in weft("devices").stdout:
        pytest.skip(f"there is no {device} device")
    flags = ["--plugin", plugin, "--devices", device, "--tile", 16, "--trace", "trace.json"]
    weft("run", distance_model(), *feed(x=X), "-o", "out", *flags)
    np.testing.assert_allclose(np.load("out/y.npy"), Y, rtol=1e-6)
    assert [event["cat"] for event in traced_tasks()] == [device] * 4


def test_its_tiling_rule_lets_it_run_in_batches(plugin):
    weft("run", distance_model(), *feed(x=X), "--plugin", plugin, "-o", "out", "--batch", 16)
    np.testing.assert_allclose(np.load("out/y.npy"), Y, rtol=1e-6)


@needs_mpi
def test_runs_on_ranks(plugin):
    outputs = outputs_on(2, distance_model(), *feed(x=X), "--plugin", plugin, "--tile", 16)
    np.testing.assert_allclose(outputs["y"], Y, rtol=1e-6)


def test_has_a_gradient(plugin):
    weft("grad", distance_model(), "--plugin", plugin, "--of", "y", "--wrt", "x,c", "-o", "g.onnx")
    weft("run", "g.onnx", "--plugin", plugin, *feed(x=X), "-o", "out", "--tile", 16)
    direction = (2 * X - CENTRE) / Y[:, None]
    np.testing.assert_allclose(np.load("out/x_grad.npy"), 2 * direction, atol=1e-6)
    np.testing.assert_allclose(np.load("out/c_grad.npy"), -direction.sum(axis=0), atol=1e-5)


def test_is_listed(plugin):
    assert "com.example.Distance" in weft("ops", "--plugin", plugin).stdout
    assert "com.example.Distance" not in weft("ops").stdout


def test_errors(plugin):
    run = ["run", distance_model(), *feed(x=floats(3, 4)), "-o", "out"]
    refused(*run, naming=["node 'far'", "Distance is unknown"])
    refused(*run, "--plugin", plugin, naming=["node 'far'", "expected the shapes [n,d] and [d]"])
    refused(*run, "--plugin", "absent.so", naming=["cannot load a plug-in", "absent.so"])
    Path("other.c").write_text("int other;")
    compile_c("-shared", "other.c", "-o", "other.so")
    refused(*run, "--plugin", "other.so", naming=["other.so", "no weft_plugin_ops"])


def test_in_python(plugin):
    package = import_weft()
    package.load_plugin(plugin)
    (y,) = package.InferenceSession(distance_model()).run(None, {"x": X})
    np.testing.assert_allclose(y, Y, rtol=1e-6)
