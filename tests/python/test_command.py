"""Usage, and the commands that describe things."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from onnx import TensorProto, helper

from command import dense_model, feed, floats, node, port, refused, save_model, weft

COMMANDS = ["run", "bench", "check", "show", "plan", "grad", "ops", "devices"]


def test_version_and_overview():
    assert re.fullmatch(r"weft \d+\.\d+\.\d+\n", weft("--version").stdout)
    overview = weft("--help").stdout
    assert all(f"\n  {name} " in overview for name in COMMANDS)
    assert weft(status=2).stderr == overview


@pytest.mark.parametrize("name", COMMANDS)
def test_help_and_docs_have_every_flag(name):
    result = weft(name, "--help")
    assert result.stdout.startswith(f"Usage: weft {name}")
    assert result.stderr == ""
    page = (Path(__file__).parents[2] / "docs/command.md").read_text()
    assert [flag for flag in re.findall(r"--[a-z0-9-]+", result.stdout) if flag not in page] == []


@pytest.mark.parametrize(
    ("line", "text"),
    [
        ("fly", "unknown command 'fly'"),
        ("run -o out", "missing MODEL.onnx"),
        ("run m.onnx", "missing --output DIR"),
        ("run m.onnx -o", "value of -o"),
        ("run m.onnx --output=", "value of --output"),
        ("run m.onnx other -o out", "unexpected argument other"),
        ("run m.onnx -o out --dot", "unknown flag --dot"),
        ("run m.onnx -o out --workers 0", "--workers: expected"),
        ("run m.onnx -o out --memory-limit lots", "512M"),
        ("run m.onnx -o out --backend fast", "reference, simd"),
        ("run m.onnx -o out --devices tpu", "'tpu'"),
        ("bench m.onnx --repeat 0", "--repeat"),
        ("bench m.onnx --repeat 3x", "'3x'"),
        ("check", "missing CASE_DIR"),
        ("grad m.onnx --wrt x -o g.onnx", "missing --of"),
        ("grad m.onnx --of y --wrt x", "--output FILE or --check"),
        ("devices extra", "unexpected argument"),
    ],
)
def test_wrong_usage(line, text):
    refused(*line.split(), naming=[text], status=2)


def test_devices():
    text = weft("devices").stdout
    assert re.search(r"cpu workers +[1-9]", text)
    assert re.search(r"vector level +(baseline|avx2|avx512)\n", text)
    cores = int(re.search(r"cores allowed +(\d+)", text)[1])
    most = int(re.search(r"at most (\d+) CPU workers", text)[1])
    assert ("--big-node" in text) == (cores > most)


def test_ops():
    plain = weft("ops").stdout
    assert re.search(r"^MatMul .*floats.* yes ", plain, re.MULTILINE)
    assert re.search(r"^If .* yes ", plain, re.MULTILINE)
    assert re.search(r"^ArgMax .* zero ", plain, re.MULTILINE)
    assert re.search(r"^matmul +cpu reference", plain, re.MULTILINE)
    markdown = weft("ops", "--markdown").stdout
    assert markdown.count("\n") == plain.count("\n") + 2
    for table in markdown.split("\n\n"):
        assert len({len(re.findall(r"(?<!\\)\|", row)) for row in table.splitlines()}) == 1


def test_a_full_standard_output_is_a_failure():
    with open("/dev/full", "wb") as full:
        refused("ops", naming=["standard output"], stdout=full)


def test_bench():
    dense_model()
    line = ["bench", "model.onnx", *feed(x=floats(8, 4)), "--repeat", 4]
    figures = json.loads(weft(*line, "--json").stdout)
    assert 0 < figures["min_s"] <= figures["median_s"] <= figures["max_s"]
    assert figures["load_s"] > 0
    assert figures["plan_s"] > 0
    assert figures["repeat"] == 4
    assert figures["plans"] == 1
    assert figures["peak_resident_bytes"] > figures["weight_bytes"] >= 0
    assert re.search(r"^median +[\d.]+ [um]?s$", weft(*line).stdout, re.MULTILINE)
    refused("bench", "model.onnx", "--json", naming=["'x'"])
    batched = json.loads(weft(*line, "--batch", 3, "--json").stdout)
    assert (batched["plans"], batched["steps"]) == (2, 3 * figures["steps"])


def test_show():
    dense_model()
    text = weft("show", "model.onnx").stdout
    assert "x  float32 [batch,4]" in text
    assert "y  float32 [batch,3]" in text
    assert "MatMul  1" in text
    assert "2 (60 bytes)" in text
    assert "Unsupported" not in text


def branch(op):
    return helper.make_graph([node(op, ["x"], [f"{op}_y"])], op, [], [port(f"{op}_y")])


def test_show_lists_all_that_is_unsupported_once():
    nodes = [
        node("Juggle", ["x"], ["a"], name="first"),
        node("Juggle", ["a"], ["b"], name="second"),
        node("Twirl", ["b"], ["c"], domain="org.circus"),
        node("If", ["flag"], ["d"], then_branch=branch("Vanish"), else_branch=branch("Neg")),
        node("Cast", ["d"], ["y"], to=TensorProto.COMPLEX128),
    ]
    inputs = [port("x"), port("flag", [], TensorProto.BOOL), port("z", [1], TensorProto.COMPLEX64)]
    save_model(nodes, inputs, [port("c"), port("y", dtype=TensorProto.UNDEFINED)])
    findings = weft("show", "model.onnx").stdout.split("Unsupported:\n")[1].splitlines()
    wanted = ["complex64", "'first'", "org.circus.Twirl", "Vanish", "complex128"]
    assert len(findings) == len(wanted)
    assert all(text in line for text, line in zip(wanted, findings, strict=True))


def test_show_fails_on_a_cycle():
    save_model([node("Neg", ["y"], ["a"]), node("Neg", ["a"], ["y"])], [], [port("y")])
    assert "cycle" in weft("show", "model.onnx", status=1).stderr


def awkward_model():
    name = 'a"]; evil -> b [label="\\N&lt;\x1b[2J\n\u009b\u202e\\'
    nodes = [
        node("Neg", ["x"], [name], name=name + "BROKEN"),
        node("If", ["flag"], ["é" * 9000], then_branch=branch("Abs"), else_branch=branch("Neg")),
    ]
    inputs = [port("x", [name]), port("flag", [], TensorProto.BOOL)]
    path = Path(save_model(nodes, inputs, [port(name), port("é" * 9000)]))
    path.write_bytes(path.read_bytes().replace(b"BROKEN", b"\xff\xc0\x80\xed\xa0\x80"))
    return path


def test_names_stay_text_on_the_terminal():
    model = awkward_model()
    inputs = feed(x=floats(2), flag=np.array(True))
    for line in (["show", model], ["show", model, "--dot"], ["run", model, *inputs, "-o", "out"]):
        text = weft(*line).stdout
        assert "x1b[2J" in text
        assert text.replace("\n", "").isprintable()


def test_names_stay_text_in_dot():
    text = weft("show", awkward_model(), "--dot").stdout
    bare = re.sub(r'"(?:[^"\\]|\\.)*"', "", text)
    assert "evil" not in bare
    assert '"' not in bare
    assert (bare.count("shape="), bare.count("->"), bare.count("subgraph")) == (10, 10, 2)


@pytest.mark.skipif(not shutil.which("dot"), reason="Graphviz is not installed")
def test_graphviz_reads_the_graph():
    text = weft("show", awkward_model(), "--dot").stdout
    plain = subprocess.run(["dot", "-Tplain"], input=text.encode(), capture_output=True, check=True)
    assert plain.stdout.count(b"\nnode ") == 10
