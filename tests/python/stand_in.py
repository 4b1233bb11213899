"""The stand-in for CUDA (docs/cuda-stand-in.md), behind the `stand_in` fixture of conftest.py."""

import os
import subprocess
from collections import Counter
from functools import cache
from pathlib import Path
from typing import NamedTuple

from command import PROGRAM

RUN = Path(__file__).resolve().parents[1] / "cuda-stand-in/run"
HAS_CUDA = "#define HAVE_CUDA 1" in (PROGRAM.parent / "config.h").read_text()
TRANSFERS = ("upload", "download", "peer")


class Event(NamedTuple):
    """One line of the log. tests/cuda-stand-in/counts.h lists the kinds."""

    process: int
    device: int
    kind: str
    size: int
    detail: str


class Counts:
    """Events in their order. Each method takes kinds, and any of Event's fields to match."""

    def __init__(self, events):
        self.events = events

    def select(self, *kinds, **fields):
        return [
            event
            for event in self.events
            if event.kind in kinds and all(getattr(event, k) == v for k, v in fields.items())
        ]

    def count(self, *kinds, **fields):
        return len(self.select(*kinds, **fields))

    def bytes(self, *kinds, **fields):
        return sum(event.size for event in self.select(*kinds, **fields))

    def moved(self, **fields):
        """The bytes that crossed a bus."""
        return self.bytes(*TRANSFERS, **fields)

    def launches(self, by="device", **fields):
        """How many there were on each device, or with by="detail" of each kernel."""
        return Counter(getattr(event, by) for event in self.select("launch", **fields))

    def peak(self, **fields):
        """The most device memory that was allocated at once."""
        held = most = 0
        for event in self.select("allocate", "free", **fields):
            held += event.size if event.kind == "allocate" else -event.size
            most = max(most, held)
        return most


class Log:
    """What the processes on the stand-in have done. A child can read $CUDA_STAND_IN_LOG itself."""

    def __init__(self, path=None):
        self.path = Path(path or os.environ["CUDA_STAND_IN_LOG"])
        self.taken = 0

    def take(self):
        """The counts since the last call."""
        text = self.path.read_text() if self.path.exists() else ""
        lines = map(str.split, text[self.taken :].splitlines())
        self.taken = len(text)
        return Counts([Event(int(p), int(d), kind, int(n), word) for p, d, kind, n, word in lines])


@cache
def variables():
    """What the script sets, with its defaults. It also builds the stand-in."""
    given = {"PATH": os.environ["PATH"], "WEFT_BUILD": str(PROGRAM.parent)}
    listed = subprocess.check_output([RUN, "env", "-0"], env=given, text=True)
    pairs = (entry.split("=", 1) for entry in listed.split("\0") if entry)
    return {k: v for k, v in pairs if k not in (*given, "_", "PWD", "SHLVL")}


def switch_on(monkeypatch, log, devices, memory, count_only):
    settings = {
        **variables(),
        "CUDA_STAND_IN_DEVICES": devices,
        "CUDA_VISIBLE_DEVICES": ",".join(map(str, range(devices))),
        "CUDA_STAND_IN_MIB": memory,
        "CUDA_STAND_IN_COUNT_ONLY": int(count_only),
        "CUDA_STAND_IN_LOG": log,
    }
    if others := os.environ.get("LD_LIBRARY_PATH"):
        settings["LD_LIBRARY_PATH"] += f":{others}"
    for name, value in settings.items():
        monkeypatch.setenv(name, str(value))
    return Log(log)
