"""Compiled loop nests: the interpreter's bits, and when LLVM is loaded."""

import os

import numpy as np
import pytest

import test_random_graphs
from command import feed, floats, refused, weft
from graphs.case import Case, build
from graphs.modes import other_bits_compiled
from graphs.program import Unfit
from library import SANITIZER_FLAGS, import_weft
from stencils import write_stencil
from test_process import check_script
from text_models import differentiate, run, write


@pytest.fixture(scope="module", autouse=True)
def needs_llvm():
    if "compiled when hot" not in weft("devices").stdout:
        pytest.skip("LLVM cannot be loaded")


def assert_same_bits(model, inputs, **options):
    sessions = (import_weft().InferenceSession(model, compile=c, **options) for c in ("off", "on"))
    interpreted, compiled = (session.run(None, inputs) for session in sessions)
    assert [y.tobytes() for y in compiled] == [y.tobytes() for y in interpreted]


@pytest.mark.parametrize("seed", range(int(os.environ.get("WEFT_TEST_GRAPHS", "20"))))
def test_small_random_graphs(seed):
    graph = test_random_graphs.Graph(seed)
    while len(graph.nodes) < test_random_graphs.NODES:
        graph.grow()
    model = graph.model(graph.reals[2:][-3:]).SerializeToString()
    assert_same_bits(model, graph.inputs, isa="baseline" if seed % 4 == 0 else "avx512")


@pytest.mark.parametrize("seed", range(12))
def test_medium_random_graphs_and_their_gradients(seed):
    program = build(seed)
    try:
        case = Case(program, program.outputs)
        assert not other_bits_compiled(case, case.feed(0), seed % 2 if case.variables else 0)
    except Unfit:
        pytest.skip("the graph is too ill-conditioned to compare")


@pytest.mark.parametrize("spelling", ["pad constant", "pad reflect", "roll", "points read"])
def test_stencils_and_their_gradients_with_and_without_nan(spelling):
    model = differentiate(write_stencil(spelling, 3), "loss", "x")
    x = floats(150, 210)
    assert_same_bits(model, {"x": x, "source": floats(4)})
    x[70, 100:102] = np.nan, -np.nan
    assert_same_bits(model, {"x": x, "source": floats(4)})


def test_without_llvm_loops_are_interpreted():
    model = write("g (float[] x) => (float[] y) { a = Mul(x, x) y = Add(a, x) }")
    x, lacking = floats(100), {**os.environ, "WEFT_LLVM": "/missing/libLLVM.so"}
    assert "interpreted: cannot load WEFT_LLVM" in weft("devices", env=lacking).stdout
    words = "run", model, *feed(x=x), "-o", "y.npy"
    refused(*words, "--compile", "on", naming=["compile is on", "/missing/"], env=lacking)
    weft(*words, env=lacking)
    assert np.array_equal(np.load("y.npy"), x * x + x)
    assert np.array_equal(run(model, "--compile", "on", x=x)["y"], x * x + x)


HAS_LLVM = """
        def has_llvm():
            with open("/proc/self/maps") as maps:
                return "libLLVM" in maps.read()
"""


def write_long_map():
    nodes = " ".join(
        f"a{i + 1} = Max(a{i}, x) a{i + 2} = Sub(x, a{i + 1})" for i in range(0, 60, 2)
    )
    text = f"g (float[] x) => (float[] a60) {{ a0 = Neg(x) {nodes} }}"
    os.rename(write(text), "long.onnx")


@pytest.mark.skipif(bool(SANITIZER_FLAGS), reason="a sanitizer changes each kernel's share")
def test_only_a_hot_map_loads_llvm():
    write_long_map()
    check_script(f"""{HAS_LLVM}
        def repeat(model, times, **options):
            session = weft.InferenceSession(model, workers=2, devices="cpu", **options)
            return {{session.run(None, {{"x": x}})[0].tobytes() for _ in range(times)}}

        repeat("model.onnx", 100)
        first = repeat("long.onnx", 1) | repeat("long.onnx", 60, memory_limit="100M")
        assert not has_llvm()
        assert len(first | repeat("long.onnx", 200)) == 1
        assert has_llvm()
    """)


def test_forks_while_a_thread_compiles():
    check_script("""
        def compile_another(number):
            ops = ["Mul" if number >> bit & 1 else "Sub" for bit in range(12)]
            nodes = [helper.make_node(op, [f"v{i}", "v0"], [f"v{i+1}"]) for i, op in enumerate(ops)]
            ports = [helper.make_tensor_value_info(v, 1, [64]) for v in ("v0", "v12")]
            graph = helper.make_graph(nodes, "g", ports[:1], ports[1:])
            opsets = [helper.make_opsetid("", 20)]
            model = helper.make_model(graph, opset_imports=opsets, ir_version=10)
            session = weft.InferenceSession(model.SerializeToString(), compile="on")
            ones = np.ones(64, np.float32)
            return (session.run(None, {"v0": ones})[0] == 1 - ops.count("Sub")).all()

        def churn():
            for number in range(1, 1 << 12):
                assert compile_another(number)
                if done.is_set():
                    break

        from onnx import helper
        done = threading.Event()
        thread = threading.Thread(target=churn, daemon=True)
        thread.start()
        for _ in range(6):
            in_child(lambda: compile_another(0))
        done.set()
        thread.join()
    """)
