"""Runs every example in the README and in docs/. A page's examples follow on from each other, in
a folder that starts with the files of `example_files`.

    ```python        is run
    ```c             is built and run, unless it is quoted from a file in examples/
    ```sh, or bare   each command is run, and must succeed. Where commands start with "$ ", the
                     lines after each are what it must print.

A bare block that starts with no command, and a block of any other language, is an illustration.
"""

import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse

from command import PROGRAM, floats, node, port, save_model
from library import LIBRARY, SANITIZER_FLAGS, TOP, compile_c, configured, import_weft
from ranks import ENVIRONMENT, HAS_MPI

pytestmark = pytest.mark.usefixtures("example_files")

PAGES = [TOP / "README.md", *sorted((TOP / "docs").glob("*.md"))]
# Commands that cannot run inside the tests, and what runs them.
RUN_ELSEWHERE = {
    r"scripts/(setup|check)|autoreconf|\./configure": ".ci/run",
    r"\S+ scripts/setup --with-cuda|tests/cuda-stand-in/run": ".ci/cuda",
    r"scripts/demo": "tests/scripts/demo.sh",
    r"scripts/bundle|tar xf weft-bundle|weft-bundle/": ".ci/bundle",
    r"pip install \./python": "tests/python/test_package.py",
    r"bench/run": "bench/run",
}
COMMAND = re.compile(r"(\$ )?(\w+=\S+ )*(weft|mpirun|srun|sbatch|cc|bench/\S+|scripts/\S+)( |$)")
C_HEADERS = ["assert.h", "stdio.h", "stdlib.h", "string.h", "weft.h"]


@dataclass(frozen=True)
class Block:
    language: str
    text: str


def blocks_of(page, *languages):
    found = re.findall(r"^```(\w*)\n(.*?)^```$", page.read_text(), re.MULTILINE | re.DOTALL)
    blocks = [Block(name or ("sh" if COMMAND.match(text) else ""), text) for name, text in found]
    return [block for block in blocks if block.language in languages]


def pages_with(language):
    pages = [page for page in PAGES if blocks_of(page, language)]
    return pytest.mark.parametrize("page", pages, ids=[page.name for page in pages])


@pytest.fixture
def example_files(in_temporary_folder):
    x, weights = floats(5, 4), {"w": floats(4, 3), "b": floats(3)}
    nodes = [
        node("Gemm", ["x", "w", "b"], ["sum"], name="fc1"),
        node("Tanh", ["sum"], ["y"]),
        node("ReduceSumSquare", ["y", "last"], ["loss"], keepdims=0),
    ]
    inputs, constants = [port("x", ["batch", 4])], {**weights, "last": np.array([1])}
    save_model(nodes, inputs, [port("y", ["batch", 3]), port("loss", ["batch"])], constants)
    nodes = [node("Exp", ["x"], ["e"]), node("Log", ["e"], ["y"])]
    save_model(nodes, [port("x", [4])], [port("y", [4])], path="log_exp.onnx")
    nodes = [node("Distance", ["x", "c"], ["y"], domain="com.example")]
    save_model(nodes, inputs, [port("y", ["batch"])], {"c": floats(4)}, "distance.onnx")
    np.save("x.npy", x)
    np.save("labels.npy", np.arange(5) % 3)
    np.savez("inputs.npz", x=x)
    scipy.sparse.save_npz("sparse.npz", scipy.sparse.csr_array(np.triu(x)))
    np.savez("outputs.npz", y=np.tanh(x @ weights["w"] + weights["b"]))
    os.symlink(TOP / "examples", "examples")
    Path("weft.pc").write_text(
        f"Name: weft\nDescription: this build\nVersion: 0\n"
        f"Cflags: -I{TOP}/include {' '.join(SANITIZER_FLAGS)}\n"
        f"Libs: -L{LIBRARY.parent} -Wl,-rpath,{LIBRARY.parent} -lweft\n"
    )


def run(*words, **variables):
    environment = {
        **ENVIRONMENT,  # which also allows leaks: examples leave out what they would free
        "OMPI_MCA_rmaps_base_oversubscribe": "1",
        "PATH": f"{PROGRAM.parent}:{os.environ['PATH']}",
        "WEFT_LIBRARY": str(LIBRARY),
        **variables,
    }
    return subprocess.run(
        words,
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=600,
        check=False,
    )


def commands_of(block):
    """Each command, with what it prints or None."""
    text = block.text.replace("\\\n", "")
    if not text.startswith("$ "):
        return [(line, None) for line in text.splitlines() if line and not line.startswith("#")]
    return [tuple(part.split("\n", 1)) for part in re.split(r"^\$ ", text, flags=re.MULTILINE)[1:]]


def has_device(kind):
    return f"{kind} device" in run("weft", "devices").stdout


def lacking_for(command):
    """What this machine would need to run the command, or None."""
    # Even where Slurm is installed: a test must not queue jobs on somebody's cluster.
    if re.search(r"\b(srun|sbatch|salloc) ", command):
        return "Slurm"
    if "minilm.onnx" in command:
        return "a model that is downloaded"
    if "mpirun " in command and not HAS_MPI:
        return "MPI"
    for kind in "opencl", "cuda":
        if re.search(rf"--devices \S*{kind}", command) and not has_device(kind):
            return f"a {kind} device"
    return "Graphviz" if "| dot " in command and not shutil.which("dot") else None


@pages_with("sh")
def test_commands(page):
    unrun = []
    for command, printed in (
        pair for block in blocks_of(page, "sh") for pair in commands_of(block)
    ):
        runner = next((by for start, by in RUN_ELSEWHERE.items() if re.match(start, command)), None)
        if runner:
            assert (TOP / runner).exists()
            continue
        if lacking := lacking_for(command):
            unrun.append(f"'{command}' needs {lacking}")
            continue
        result = run("bash", "-o", "pipefail", "-c", command, PKG_CONFIG_PATH=".")
        shows_an_error = printed and printed.startswith("weft: ")
        assert result.returncode == 0 or shows_an_error, f"{command}\n{result.stdout}"
        assert printed in (None, result.stdout), f"{command}\n{result.stdout}"
    if unrun:
        pytest.skip(f"the others passed, but {'; '.join(unrun)}")


def c_program(texts):
    """Functions go before main. Each other block opens a scope in it, and so sees those before."""
    functions = [text for text in texts if re.match(r"static [^=]*\)\n\{", text)]
    statements = [text for text in texts if text not in functions]
    uses_starpu = any("starpu_" in text for text in texts)
    headers = C_HEADERS + ["starpu.h"] * uses_starpu
    return "".join(
        [
            *(f"#include <{header}>\n" for header in headers),
            *functions,
            "int main(void) {\n",
            "assert(starpu_init(NULL) == 0);\n" * uses_starpu,
            *(f"{{\n{text}" for text in statements),
            "}" * len(statements) + "}\n",
        ]
    )


@pages_with("c")
def test_c(page):
    sources = [path.read_text() for path in (TOP / "examples").glob("*.c")]
    texts = [block.text for block in blocks_of(page, "c")]
    texts = [text for text in texts if not any(text in source for source in sources)]
    programs = [text for text in texts if "int main(" in text]
    if parts := [text for text in texts if text not in programs]:
        programs.append(c_program(parts))
    flags = run("pkg-config", "--cflags", "--libs", "./weft.pc").stdout.split()
    for program in programs:
        Path("example.c").write_text(program)
        starpu = configured("STARPU_CFLAGS") + configured("STARPU_LIBS")
        starpu += [f"-Wl,-rpath,{flag[2:]}" for flag in starpu if flag.startswith("-L")]
        compile_c("example.c", *flags, *starpu, "-o", "example")
        host = {"STARPU_HOME": os.getcwd(), "STARPU_NOPENCL": "0", "STARPU_NCUDA": "0"}
        result = run("./example", **host)
        assert result.returncode == 0, result.stdout


@pages_with("python")
def test_python(page):
    import_weft()
    Path("example.py").write_text("\n".join(block.text for block in blocks_of(page, "python")))
    result = run(sys.executable, "example.py", PYTHONPATH=str(TOP / "python"))
    assert result.returncode == 0, result.stdout


def test_links_lead_somewhere():
    for page in PAGES:
        for path, heading in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), f"{page.name}: {path}"
            if heading:
                titles = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
                anchors = [re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles]
                assert heading in anchors, f"{page.name}: {path}#{heading}"


def test_the_files_that_docs_and_comments_name_exist():
    folders = "base|bench|codelets|docs|graph|onnx|sched|scripts|src|tests"
    sources = [path for folder in folders.split("|") for path in (TOP / folder).rglob("*.[ch]")]
    for source in PAGES + sources:
        pattern = rf"(?<![\w/])(?:{folders})/[\w/-]+\.(?:[ch]|cl|md|py|sh)\b"
        for path in re.findall(pattern, source.read_text()):
            assert (TOP / path).exists(), f"{source.name}: {path}"
