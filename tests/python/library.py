"""What the tests share that use the built library: from Python, or from C that they compile."""

import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from command import PROGRAM

TOP = Path(__file__).resolve().parents[2]
LIBRARY = PROGRAM.parent / ".libs/libweft.so"
os.environ["WEFT_LIBRARY"] = str(LIBRARY)


def configured(name):
    """The words of one of the build's Makefile variables."""
    lines = (PROGRAM.parent / "Makefile").read_text().splitlines()
    return next(shlex.split(line)[2:] for line in lines if line.startswith(f"{name} ="))


# A program or a plug-in needs the sanitizer's flags too, to work with this build.
SANITIZER_FLAGS = configured("SANITIZER_CFLAGS")


def import_weft():
    if SANITIZER_FLAGS:
        pytest.skip("Python cannot load a library with sanitizers", allow_module_level=True)
    import weft

    return weft


def run_python(*words):
    """Runs Python in a process of its own, in which it can import weft."""
    environment = {**os.environ, "PYTHONPATH": str(TOP / "python")}
    command = [sys.executable, *words]
    return subprocess.run(
        command, env=environment, capture_output=True, text=True, timeout=200, check=False
    )


def compile_c(*words):
    flags = ["-std=gnu11", "-Wall", "-Werror", f"-I{TOP}/include", *SANITIZER_FLAGS]
    result = subprocess.run(["cc", *flags, *words], capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr


def build_example_plugin(path):
    compile_c("-shared", "-fPIC", TOP / "examples/distance_op.c", "-lm", "-o", path)
    return path
