"""The other runtimes, behind the same `run` and `bench` command lines that weft has.

python peers.py PEER run MODEL.onnx -i NAME=FILE ... -o DIR
python peers.py PEER bench MODEL.onnx -i NAME=FILE ... --repeat N --json
"""

import argparse
import importlib
import json
import os
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import matrices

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


def load_openvino(model: Path, workers: int, _once: bool) -> Runner:
    # The converter is not needed, and would report its use to its makers.
    sys.modules["openvino.tools.ovc"] = None  # type: ignore[assignment]
    import openvino

    settings = {
        "INFERENCE_PRECISION_HINT": "f32",
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": workers,
    }
    core = openvino.Core()
    graph = core.read_model(model)
    requests: list[Any] = []

    def run(inputs: Arrays) -> Arrays:
        if not requests:  # it is fastest on a model of fixed shapes
            graph.reshape({name: array.shape for name, array in inputs.items()})
            requests.append(core.compile_model(graph, "CPU", settings).create_infer_request())
        outputs = requests[0].infer(inputs, share_inputs=True, share_outputs=True)
        return {port.any_name: array for port, array in outputs.items()}

    return run


def load_pytorch(model: Path, workers: int, once: bool) -> Runner:
    """Convolutional networks are frozen for oneDNN. Transformers use the fused attention."""
    name = model.parent.name
    if name in matrices.GRAPHS:
        return matrices.load_pytorch(model, workers, once)

    import torch
    from transformers import BertConfig, BertModel

    from exports import EXPORTS

    torch.set_num_threads(workers)
    torch.manual_seed(0)
    if name == "minilm":
        sizes = BertConfig(hidden_size=384, num_hidden_layers=6, intermediate_size=1536)
        encoder = BertModel(sizes, add_pooling_layer=False).eval().requires_grad_(False)
        return lambda inputs: {
            "last_hidden_state": encoder(**{n: torch.from_numpy(a) for n, a in inputs.items()})[0]
        }
    network = EXPORTS[name][0]()
    module = network.module.requires_grad_(False)
    if any(isinstance(layer, torch.nn.BatchNorm2d) for layer in module.modules()):
        module = torch.jit.optimize_for_inference(torch.jit.trace(module, network.example))
    return lambda inputs: {"y": module(torch.from_numpy(inputs["x"])).numpy()}


def lorenz_step(u: Any, roll: Callable[[Any, int], Any]) -> Any:
    from dynamics import LORENZ_DT, LORENZ_FORCING

    def slope(v: Any) -> Any:
        return (roll(v, -1) - roll(v, 2)) * roll(v, 1) - v + LORENZ_FORCING

    k1 = slope(u)
    k2 = slope(u + k1 * (LORENZ_DT / 2))
    k3 = slope(u + k2 * (LORENZ_DT / 2))
    k4 = slope(u + k3 * LORENZ_DT)
    return u + ((k2 + k3) * 2 + (k1 + k4)) * (LORENZ_DT / 6)


def load_pytorch_lorenz(_model: Path, _workers: int, _once: bool) -> Runner:
    import torch

    from dynamics import LORENZ_STEPS

    torch.set_num_threads(1)  # the tensors are too small to share

    def run(inputs: Arrays) -> Arrays:
        u = x = torch.tensor(inputs["x"], requires_grad=True)
        for _ in range(LORENZ_STEPS):
            u = lorenz_step(u, torch.roll)
        y = u.square().sum()
        return {"x_grad": torch.autograd.grad(y, x)[0].numpy(), "y": y.detach().numpy()}

    return run


def load_jax_lorenz(_model: Path, _workers: int, _once: bool) -> Runner:
    import jax

    from dynamics import LORENZ_STEPS

    jax.config.update("jax_enable_x64", True)

    def step(u: Any, _: None) -> tuple[Any, None]:
        return lorenz_step(u, jax.numpy.roll), None

    def loss(x: Any) -> Any:
        return (jax.lax.scan(step, x, length=LORENZ_STEPS)[0] ** 2).sum()

    compiled = jax.jit(jax.value_and_grad(loss))
    return lambda inputs: dict(
        zip(("y", "x_grad"), map(np.asarray, compiled(inputs["x"])), strict=True)
    )


# Each loads a model at the peer's best settings for that many threads, and for one run or many.
# PyTorch and JAX read no ONNX, so they have the same function written out.
PEERS: dict[str, Callable[[Path, int, bool], Runner]] = {
    "onnxruntime": load_onnxruntime,
    "openvino": load_openvino,
    "pytorch-eager": load_pytorch_lorenz,
    "jax-jit": load_jax_lorenz,
    "pytorch": load_pytorch,
    "openblas": matrices.load_openblas,
}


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
    once = arguments.command == "run" or arguments.warmup + arguments.repeat == 1
    if arguments.peer == "onnxruntime":
        importlib.import_module(arguments.peer)  # which is no part of loading a model
    start = time.perf_counter()
    run = PEERS[arguments.peer](arguments.model, arguments.workers, once)
    loading = {"load_s": time.perf_counter() - start}
    if arguments.command == "bench":
        print(json.dumps(loading | time_runs(run, inputs, arguments.warmup, arguments.repeat)))
        return
    arguments.folder.mkdir(parents=True, exist_ok=True)
    for name, array in run(inputs).items():
        np.save(arguments.folder / f"{name}.npy", array)


if __name__ == "__main__":
    main()
