"""Measures the processor time that a process takes while its session waits for the next run."""

import argparse
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from onnx import TensorProto, helper

SIDE = 512


def square_model() -> bytes:
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in "xy")
    graph = helper.make_graph([helper.make_node("MatMul", ["x", "x"], ["y"])], "square", [x], [y])
    contents: bytes = helper.make_model(
        graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=10
    ).SerializeToString()
    return contents


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench/run idle", description=__doc__)
    parser.add_argument("--seconds", type=float, default=10, help="of each wait; default: 10")
    parser.add_argument("--devices", default="cpu", help="as for weft run; default: cpu")
    parser.add_argument("--weft", default="build/weft", help="the program, beside its library")
    arguments = parser.parse_args()
    os.environ["WEFT_LIBRARY"] = str(Path(arguments.weft).resolve().parent / ".libs/libweft.so")
    sys.path.insert(0, str(Path(__file__).parents[1] / "python"))
    import weft

    session = weft.InferenceSession(square_model(), devices=arguments.devices)
    feed = {"x": np.ones((SIDE, SIDE), np.float32)}
    ways: dict[str, Callable[[], object]] = {
        "A run": lambda: session.run(None, feed),
        "A background run": lambda: session.start(None, feed).result(),
    }
    print("| Idle after | Tasks | Processor time, ms | % of a core |\n|---|--:|--:|--:|")
    for name, run in ways.items():
        tasks = session.counter("tasks")
        run()
        # From the moment that the run returns, so the workers' last spinning is counted.
        start = time.process_time()
        time.sleep(arguments.seconds)
        used = time.process_time() - start
        tasks = session.counter("tasks") - tasks
        print(f"| {name} | {tasks} | {1e3 * used:.1f} | {100 * used / arguments.seconds:.2f} |")


if __name__ == "__main__":
    main()
