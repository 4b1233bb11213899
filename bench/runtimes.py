"""Runs weft or a peer on a cached model, each time in a new process, and compares results."""

import json
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from models import Arrays, Shape, input_files, model_file

HERE = Path(__file__).parent
TOLERANCE = 1e-4  # of an output's largest value


class RunError(Exception):
    """A runtime failed, or its outputs are wrong."""


@dataclass(frozen=True)
class Measurement:
    seconds: float
    peak_bytes: int


@dataclass(frozen=True)
class Runtime:
    """A program with weft's command line, and flags to add to each of its commands."""

    name: str
    program: tuple[str, ...]
    flags: tuple[str, ...] = ()

    def call(self, command: str, model: str, shape: Shape, *flags: str) -> list[str]:
        """Returns the lines of its output, which end with the report of measure.py."""
        line = [*self.program, command, str(model_file(model)), *flags, *self.flags]
        for name, path in input_files(model, shape).items():
            line += ["-i", f"{name}={path}"]
        measured = [sys.executable, "-S", str(HERE / "measure.py"), *line]
        done = subprocess.run(measured, capture_output=True, text=True, check=False)
        if done.returncode:
            raise RunError(f"{' '.join(line)}: exit status {done.returncode}\n{done.stderr}")
        return done.stdout.splitlines()

    def outputs(self, model: str, shape: Shape) -> Arrays:
        with tempfile.TemporaryDirectory() as folder:
            self.call("run", model, shape, "-o", folder)
            return {path.stem: np.load(path) for path in Path(folder).glob("*.npy")}

    def time_process(self, model: str, shape: Shape) -> Measurement:
        with tempfile.TemporaryDirectory() as folder:
            process = json.loads(self.call("run", model, shape, "-o", folder)[-1])
        return Measurement(process["wall_s"], process["peak_bytes"])

    def time_first_result(self, model: str, shape: Shape) -> Measurement:
        """From opening the model to having one result, which leaves out a peer's imports."""
        flags = ["--warmup", "0", "--repeat", "1", "--json"]
        *report, process = self.call("bench", model, shape, *flags)
        times = json.loads("".join(report))
        seconds = times["load_s"] + times.get("plan_s", 0) + times["median_s"]
        return Measurement(seconds, json.loads(process)["peak_bytes"])

    def count_flops(self, model: str, shape: Shape) -> float:
        return float(json.loads("".join(self.call("plan", model, shape, "--json")[:-1]))["flops"])

    def time_runs(self, model: str, shape: Shape, repeat: int) -> Measurement:
        flags = ["--warmup", str(min(repeat, 2)), "--repeat", str(repeat), "--json"]
        *report, process = self.call("bench", model, shape, *flags)
        return Measurement(
            json.loads("".join(report))["median_s"], json.loads(process)["peak_bytes"]
        )


def peer(name: str, *flags: str) -> Runtime:
    """A peer's OpenBLAS chooses its own kernels, whatever is set for the system's older one."""
    unset = ("env", "-u", "OPENBLAS_CORETYPE", "-u", "OPENBLAS_L2_SIZE")
    return Runtime(name, (*unset, sys.executable, str(HERE / "peers.py"), name), flags)


def check_outputs(got: Arrays, expected: Arrays, tolerance: float = TOLERANCE) -> float:
    """Returns the worst error, as a share of the largest expected value of that output."""
    if not expected or got.keys() != expected.keys():
        raise RunError(f"expected the outputs {sorted(expected)}, got {sorted(got)}")
    worst = 0.0
    for name, right in expected.items():
        array = got[name]
        if (array.dtype, array.shape) != (right.dtype, right.shape):
            raise RunError(
                f"{name}: expected {right.dtype} {right.shape}, got {array.dtype} {array.shape}"
            )
        error = float(np.abs(array.astype(np.float64) - right).max() / np.abs(right).max())
        if not error <= tolerance:
            raise RunError(f"{name}: differs by {error:.2g} of its largest value")
        worst = max(worst, error)
    return worst
