"""The other runtimes, behind the same `run` and `bench` command lines that weft has.

python peers.py PEER run MODEL.onnx -i NAME=FILE ... -o DIR
python peers.py PEER bench MODEL.onnx -i NAME=FILE ... --repeat N --json
"""

import argparse
import json
import os
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Arrays = dict[str, NDArray[Any]]
Runner = Callable[[Arrays], Arrays]


def load_onnxruntime(model: Path, workers: int, once: bool) -> Runner:
    import onnxruntime

    levels = onnxruntime.GraphOptimizationLevel
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = workers
    options.inter_op_num_threads = 1
    # Optimising the graph costs more than it saves in a single run.
    options.graph_optimization_level = levels.ORT_DISABLE_ALL if once else levels.ORT_ENABLE_ALL
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return lambda inputs: dict(zip(names, session.run(names, inputs), strict=True))


# Each loads a model at the peer's best settings for that many threads, and for one run or many.
PEERS: dict[str, Callable[[Path, int, bool], Runner]] = {"onnxruntime": load_onnxruntime}


def time_runs(run: Runner, inputs: Arrays, warmup: int, repeat: int) -> dict[str, float]:
    times = []
    for _ in range(warmup + repeat):
        start = time.perf_counter()
        run(inputs)
        times.append(time.perf_counter() - start)
    return {"median_s": statistics.median(times[warmup:]), "min_s": min(times[warmup:])}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", choices=PEERS)
    parser.add_argument("command", choices=["run", "bench"])
    parser.add_argument("model", type=Path)
    parser.add_argument("-i", dest="inputs", action="append", default=[])
    parser.add_argument("-o", dest="folder", type=Path, default=Path())
    parser.add_argument("--workers", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--warmup", type=int, default=1)
    parser.add_argument("--repeat", type=int, default=10)
    parser.add_argument("--json", action="store_true", help="the only form there is")
    arguments = parser.parse_args()

    pairs = (text.split("=", 1) for text in arguments.inputs)
    inputs = {name: np.load(path) for name, path in pairs}
    run = PEERS[arguments.peer](arguments.model, arguments.workers, arguments.command == "run")
    if arguments.command == "bench":
        print(json.dumps(time_runs(run, inputs, arguments.warmup, arguments.repeat)))
        return
    arguments.folder.mkdir(parents=True, exist_ok=True)
    for name, array in run(inputs).items():
        np.save(arguments.folder / f"{name}.npy", array)


if __name__ == "__main__":
    main()
