"""Times one peer on one problem, saves its outputs, and prints the times as weft bench does."""

import importlib
import json
import statistics
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np

from problems import all_problems


def load(path: Path) -> Any:
    if path.suffix == ".npy":
        return np.load(path)
    return importlib.import_module("scipy.sparse").load_npz(path)


def main(name: str, peer: str, folder: Path, threads: int, repeat: int) -> None:
    inputs = {path.stem: load(path) for path in (folder / "inputs").iterdir()}
    start_peer = all_problems()[name].peers[peer]
    if peer == "jax":
        importlib.import_module(peer).devices()  # starting is no part of the first result
    start = time.perf_counter()
    run = start_peer(inputs, threads)
    run()
    first, times = time.perf_counter() - start, []
    for _ in range(repeat):
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    np.savez(folder / f"{peer}.npz", **run())
    print(json.dumps({"first_s": first, "median_s": statistics.median(times)}))


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], Path(sys.argv[3]), int(sys.argv[4]), int(sys.argv[5]))
