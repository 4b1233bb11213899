"""A model's names stay text in all that weft prints and writes."""

import json
import os
from pathlib import Path

import pytest

from command import feed, floats, node, port, save_model, weft
from text_models import traced_tasks

MARK = "planted"
# Quotes, a comment's ends, a directive, a format, a formula, an escape, and marks that turn text.
NAME = f"={MARK}\"'\\*/ /*\n#error %s%n,\x1b[2J\u009b\u202e"
SHOWN = "x1b[2J"


def hostile_model(op="Tanh", domain=""):
    nodes = [
        node("Mul", ["x", NAME + "w"], [NAME + "t"], name=NAME),
        node(op, [NAME + "t"], [NAME], name=NAME + "BROKEN", domain=domain),
    ]
    path = Path(save_model(nodes, [port("x", [NAME])], [port(NAME)], {NAME + "w": floats(3)}))
    path.write_bytes(path.read_bytes().replace(b"BROKEN", b"\xff\xc0\x80\xed\xa0\x80"))
    return path


def printed(*words, status=0):
    result = weft(*words, status=status)
    text = result.stdout + result.stderr
    assert text.replace("\n", "").isprintable()
    assert "\n#error" not in text
    return text


def test_on_the_terminal():
    model, inputs = hostile_model(), feed(x=floats(3))
    assert SHOWN in printed("run", model, *inputs, "-o", "out", "--profile")
    printed("show", model, "--primitives", "--shape", "x=3")
    printed("plan", model, "--shape", "x=3")
    printed("bench", model, *inputs, "--repeat", 1)
    printed("grad", model, "--of", NAME, "--wrt", "x", "--check", *inputs)


def test_in_errors():
    assert MARK in printed("run", hostile_model(), *feed(x=floats(2)), "-o", "out", status=1)
    assert MARK in printed("plan", hostile_model(), status=1)
    unknown = hostile_model(NAME, NAME)
    assert SHOWN in printed("show", unknown)
    assert MARK in printed("run", unknown, *feed(x=floats(3)), "-o", "out", status=1)


def test_in_json():
    model, inputs = hostile_model(), feed(x=floats(3))
    assert "tasks" in json.loads(printed("plan", model, "--shape", "x=3", "--json"))
    words = ["bench", model, *inputs, "--repeat", 1, "--json", "--trace", "trace.json"]
    assert "median_s" in json.loads(printed(*words))
    assert any(MARK in event["args"]["last_node"] for event in traced_tasks())


def test_no_name_reaches_a_kernel(tmp_path):
    if "opencl device" not in weft("devices").stdout:
        pytest.skip("there is no OpenCL device")
    cache = tmp_path / "cache"
    keep = {"XDG_CACHE_HOME": cache, "POCL_LEAVE_KERNEL_COMPILER_TEMP_FILES": "1"}
    words = ["run", hostile_model(), *feed(x=floats(3)), "-o", "out", "--devices", "opencl"]
    weft(*words, env=os.environ | keep)
    sources = [path.read_bytes() for path in cache.rglob("*.cl")]
    if not sources:
        pytest.skip("only PoCL keeps the source that it was given")
    assert any(b"tanh" in source for source in sources)
    assert not any(MARK.encode() in source for source in sources)
