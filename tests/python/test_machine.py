"""What a run does about the machine that it is on, which hwloc makes up for these tests."""

import json
import os
import re
from pathlib import Path

import numpy as np
import pytest
from onnx import helper

from command import PROGRAM, dense_model, feed, floats, node, port, save_model, weft
from library import import_weft, run_python
from ranks import launch, messages, needs_mpi

RUN = ["run", "model.onnx", "-o", "out"]


@pytest.fixture
def most_workers():
    return int(re.search(r"at most (\d+) CPU workers", weft("devices").stdout)[1])


def machine_of(description):
    """The variables that make it up."""
    return {"HWLOC_SYNTHETIC": description}


def with_cores(count):
    variables = machine_of(f"core:{count} pu:1")
    if not re.search(rf"cores allowed +{count}\n", weft("devices", env=variables).stdout):
        pytest.skip("a quota of processor time allows fewer cores")
    return variables


def test_a_run_says_once_that_it_leaves_cores_idle(most_workers):
    dense_model()
    words = [*RUN, *feed(x=floats(5, 4))]
    larger = {**os.environ, **with_cores(most_workers + 1)}
    (line,) = weft(*words, env=larger).stderr.splitlines()
    assert line.startswith(f"weft: using {most_workers} of {most_workers + 1} cores, since")
    assert line.endswith("scripts/setup --big-node")
    assert "--big-node" in weft("devices", env=larger).stdout

    assert weft(*words, "--workers", 2, env=larger).stderr == ""
    assert weft(*words, env={**larger, "STARPU_NCPU": "2"}).stderr == ""
    assert weft("show", "model.onnx", env=larger).stderr == ""
    assert weft(*words, env={**os.environ, **with_cores(most_workers)}).stderr == ""


def test_the_package_warns_once(most_workers, monkeypatch):
    import_weft()
    dense_model()
    for name, value in with_cores(most_workers + 1).items():
        monkeypatch.setenv(name, value)
    session = "weft.InferenceSession('model.onnx'{})\n"
    warned = run_python("-c", "import weft\n" + 2 * session.format("")).stderr
    assert re.fullmatch(rf"<string>:2: RuntimeWarning: weft: using {most_workers} of .*\n", warned)
    assert run_python("-c", "import weft\n" + session.format(", workers=2")).stderr == ""


@needs_mpi
def test_ranks_speak_with_one_voice_of_the_cores_that_each_has(most_workers):
    if most_workers > 32:
        pytest.skip("ranks start all their workers, which is slow for so many")
    dense_model()
    words = [PROGRAM, *RUN, *feed(x=floats(5, 4))]

    def on_two_ranks(cores):
        variables = [f"{name}={value}" for name, value in with_cores(cores).items()]
        return messages(launch("-n", 2, "env", *variables, *words))

    assert on_two_ranks(2 * most_workers) == []
    (line,) = on_two_ranks(2 * most_workers + 2)
    assert f"using {most_workers} of {most_workers + 1} cores" in line


def test_tasks_run_on_the_node_of_their_rows():
    """Workers that chose tasks by chance would run half of them at home."""
    variables = {**os.environ, **machine_of("package:2 [numa(memory=1GB)] core:1 pu:1")}
    nodes = [node("MatMul", [f"v{i}", f"w{i}"], [f"v{i + 1}"]) for i in range(4)]
    nodes.append(node("Softmax", ["v4"], ["y"], axis=0))
    weights = {f"w{i}": floats(512, 512, seed=i) / np.float32(23) for i in range(4)}
    save_model(nodes, [port("v0", [2048, 512])], [port("y")], weights)
    words = [*RUN, *feed(v0=floats(2048, 512)), "--workers", 2, "--tile", 16]
    weft(*words)
    expected = np.load("out/y.npy")

    def share_at_home():
        weft(*words, "--trace", "trace.json", env=variables)
        np.testing.assert_allclose(np.load("out/y.npy"), expected, rtol=1e-4)
        events = json.loads(Path("trace.json").read_text())["traceEvents"]
        tasks = [(e["tid"], e["args"]["numa"]) for e in events if "numa" in e.get("args", {})]
        assert len(tasks) >= 128
        assert all(numa["worker"] == worker for worker, numa in tasks)
        assert np.mean([numa["home"] for _, numa in tasks]) == pytest.approx(0.5, abs=0.05)
        return np.mean([numa["home"] == worker for worker, numa in tasks])

    # A worker that shares its core falls behind, and rightly loses tasks to the other.
    assert any(share_at_home() >= 0.7 for _ in range(5))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("isa", [[], ["--isa", "baseline"]])
def test_weights_that_workers_pack_give_the_same_bits(dtype, isa):
    """The sizes are odd, and each weight has many parts. The first starts the workers."""
    shapes = {"dense": (1021, 613), "transposed": (613, 1021), "wide": (131, 301, 3, 3)}
    shapes |= {"kept": (83, 131, 3, 3), "grouped": (3 * 71, 83, 1, 5), "point": (67, 1021, 1, 1)}
    weights = {name: floats(*shape, dtype=dtype) for name, shape in shapes.items()}
    inputs = {"rows": floats(3, 1021, dtype=dtype), "image": floats(1, 301, 12, 12, dtype=dtype)}
    inputs["pixels"] = floats(1, 1021, 2, 2, dtype=dtype)
    nodes = [
        node("MatMul", ["rows", "dense"], ["a"]),
        node("Gemm", ["rows", "transposed"], ["b"], transB=1),
        node("Conv", ["image", "wide"], ["c"], pads=[1] * 4),
        node("Conv", ["c", "kept"], ["d"], pads=[1] * 4),
        node("Concat", ["d", "d", "d"], ["thrice"], axis=1),
        node("Conv", ["thrice", "grouped"], ["e"], group=3),
        node("Conv", ["pixels", "point"], ["f"]),
    ]
    element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    ports = [port(name, array.shape, element) for name, array in inputs.items()]
    save_model(nodes, ports, [port(name, None, element) for name in "abef"], weights)

    def outputs(*flags):
        weft(*RUN, *feed(**inputs), "--reproducible", *flags)
        return [np.load(f"out/{name}.npy") for name in "abef"]

    alone, shared = (outputs("--workers", workers, *isa) for workers in (1, 4))
    for one, many, right in zip(alone, shared, outputs("--backend", "reference"), strict=True):
        np.testing.assert_array_equal(one, many)
        bound = 200 * np.finfo(dtype).eps * np.abs(right).max()
        np.testing.assert_allclose(many, right, rtol=0, atol=bound)
