"""Fixtures for the Python tests."""

import os
import random
import re
import subprocess
from collections import defaultdict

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


@pytest.fixture
def stand_in(monkeypatch, tmp_path_factory):
    """A function that puts the test's later child processes on the stand-in for CUDA, with so many
    devices of so many MiB, and returns a new log of their counts."""
    from stand_in import HAS_CUDA, switch_on

    if not HAS_CUDA:
        pytest.skip("this build has no CUDA, which the stand-in needs")

    def start(devices=1, memory=80 << 10, count_only=False):
        log = tmp_path_factory.mktemp("stand-in") / "log"
        return switch_on(monkeypatch, log, devices, memory, count_only)

    return start


def sample(items, share):
    """One in `share` of each test's cases, rounded up. They are drawn, with a fixed seed, since a
    stride could always meet the same value of a parameter."""
    cases = defaultdict(list)
    for item in items:
        cases[item.path, item.originalname].append(item)
    draw = random.Random(0).sample
    return {item for each in cases.values() for item in draw(each, -(-len(each) // share))}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    taken = sample(items, int(os.environ.get("WEFT_TEST_SAMPLE", "1")))
    config.hook.pytest_deselected(items=[item for item in items if item not in taken])
    items[:] = [item for item in items if item in taken]
    for item in items:
        if "stand_in" in item.fixturenames:
            item.add_marker("stand_in")


def pytest_terminal_summary(terminalreporter):
    passed = terminalreporter.stats.get("passed", [])
    if count := sum("stand_in" in report.keywords for report in passed):
        terminalreporter.write_line(f"{count} passed on a stand-in for CUDA, and not on a GPU.")
