"""Fixtures for the Python tests."""

import os
import re
import subprocess

import pytest

pytest.register_assert_rewrite("command", "background")


@pytest.fixture(autouse=True, scope="session")
def on_no_more_cores_than_workers():
    """A build that cannot use every core says so, where tests expect nothing on stderr."""
    from command import PROGRAM

    text = subprocess.check_output([PROGRAM, "devices"], text=True)
    if advice := re.search(r"using (\d+) of \d+ cores", text):
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: int(advice[1])])


@pytest.fixture(autouse=True)
def in_temporary_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
