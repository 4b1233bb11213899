"""What a run does about the machine that it is on, which hwloc makes up for these tests."""

import os
import re
from pathlib import Path

import pytest

from command import PROGRAM, dense_model, feed, floats, weft
from library import import_weft, run_python
from ranks import launch, messages, needs_mpi

RUN = ["run", "model.onnx", "-o", "out"]


@pytest.fixture
def most_workers():
    return int(re.search(r"at most (\d+) CPU workers", weft("devices").stdout)[1])


def machine_of(description):
    """The variables that make it up."""
    return {"HWLOC_SYNTHETIC": description, "STARPU_PERF_MODEL_DIR": str(Path.cwd() / "starpu")}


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
    dense_model()
    words = [PROGRAM, *RUN, *feed(x=floats(5, 4))]

    def on_two_ranks(cores):
        variables = [f"{name}={value}" for name, value in with_cores(cores).items()]
        return messages(launch("-n", 2, "env", *variables, *words))

    assert on_two_ranks(2 * most_workers) == []
    (line,) = on_two_ranks(2 * most_workers + 2)
    assert f"using {most_workers} of {most_workers + 1} cores" in line
