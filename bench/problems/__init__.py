"""The problems of bench/science.py. Each module here has some, in a dict named PROBLEMS."""

import importlib
import pkgutil
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

Inputs = dict[str, Any]  # NumPy's arrays, or SciPy's sparse matrices
Run = Callable[[], dict[str, Any]]
Peer = Callable[[Inputs, int], Run]  # given the inputs and the number of threads


@dataclass(frozen=True)
class Problem:
    model: str  # a graph in ONNX's text syntax, with no header
    draw: Callable[[np.random.Generator], Inputs]
    peers: dict[str, Peer]  # the first one's outputs are taken as right
    least_bytes: float = 0  # read and written by a run that passes over its arrays once a step


def jax_peer(make: Callable[[Any], Callable[..., dict[str, Any]]]) -> Peer:
    """`make` gets the module jax, and returns a function of the model's inputs, by their names."""

    def load(inputs: Inputs, _threads: int) -> Run:
        import jax

        jax.config.update("jax_enable_x64", True)
        compiled, arrays = jax.jit(make(jax)), jax.device_put(inputs)
        return lambda: dict(jax.block_until_ready(compiled(**arrays)))

    return load


def all_problems() -> dict[str, Problem]:
    found: dict[str, Problem] = {}
    for module in pkgutil.iter_modules(__path__):
        found |= importlib.import_module(f"{__name__}.{module.name}").PROBLEMS
    return found
