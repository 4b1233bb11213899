"""Running the weft command, or any other, under Open MPI's mpirun on this machine."""

import contextlib
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from command import PROGRAM, weft

HAS_MPI = shutil.which("mpirun") and "define HAVE_MPI" in (PROGRAM.parent / "config.h").read_text()
needs_mpi = pytest.mark.skipif(not HAS_MPI, reason="this build has no MPI, or there is no mpirun")

SETTINGS = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    # Shared memory and loopback alone. Looking for other networks takes most of a start.
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": os.environ.get("OMPI_MCA_btl", "self,vader"),  # noqa: SIM112
    "OMPI_MCA_oob_tcp_if_include": "lo",
    "OMPI_MCA_btl_vader_single_copy_mechanism": "none",
    "OMPI_MCA_odls_base_sigkill_timeout": "0",
    "HWLOC_PLUGINS_PATH": "",
    # Open MPI keeps much of what it allocates.
    "ASAN_OPTIONS": os.environ.get("ASAN_OPTIONS", "") + ":detect_leaks=0",
}
ENVIRONMENT = {**os.environ, **SETTINGS}
MPIRUN = ["mpirun", "--oversubscribe", "--bind-to", "none", "--quiet", "--timeout", "200"]


def launch(*words, status=0):
    """`words` are mpirun's. A hang is a failure."""
    command = [*MPIRUN, *map(str, words)]
    env = {**os.environ, **SETTINGS}
    result = subprocess.run(command, capture_output=True, text=True, env=env, check=False)
    assert result.returncode == status, result.stdout + result.stderr
    return result


def on_ranks(count, *words, status=0):
    return launch("-n", count, PROGRAM, *words, status=status)


@contextlib.contextmanager
def started_on_ranks(count, *words, env=ENVIRONMENT, **options):
    """Yields mpirun's process, and ends it afterwards."""
    command = [*MPIRUN, "-n", str(count), PROGRAM, *map(str, words)]
    with subprocess.Popen(command, env=env, **options) as launcher:
        try:
            yield launcher
        finally:
            launcher.terminate()


def outputs_on(count, *words):
    """What `weft run` writes, which must also be all that it says."""
    shutil.rmtree("out", ignore_errors=True)
    result = on_ranks(count, "run", *words, "-o", "out")
    outputs = {file.stem: np.load(file) for file in Path("out").iterdir()}
    assert result.stderr == ""
    assert len(result.stdout.splitlines()) == len(outputs)
    return outputs


def counters_on(count, *words):
    """The counters of one run, each the largest of any rank's."""
    words = ["bench", *words, "--repeat", 1, "--warmup", 0, "--json"]
    return json.loads((on_ranks(count, *words) if count > 1 else weft(*words)).stdout)


def children_of(launcher):
    listed = Path(f"/proc/{launcher.pid}/task/{launcher.pid}/children").read_text()
    return [int(pid) for pid in listed.split()]


def messages(result):
    """The lines of stderr that are weft's, and not the launcher's."""
    return re.findall(r"^weft: (.*)$", result.stderr, re.MULTILINE)
