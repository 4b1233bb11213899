"""Long batches of tiny matrices."""

from collections.abc import Callable
from typing import Any

import numpy as np

from problems import Inputs, Problem, Run, jax_peer


def on_batch(
    count: int, side: int, text: str, function: Callable[[Any, Any, Any], dict[str, Any]]
) -> Problem:
    """`function` takes NumPy or its like, definite matrices, and a column for each."""

    def draw(random: np.random.Generator) -> Inputs:
        noise = random.standard_normal((count, side, side))
        a = noise + noise.swapaxes(1, 2) + 6 * side * np.eye(side)
        return {"a": a, "b": random.standard_normal((count, side, 1))}

    def in_numpy(inputs: Inputs, _threads: int) -> Run:
        return lambda: function(np, inputs["a"], inputs["b"])

    def in_jax(jax: Any) -> Callable[..., dict[str, Any]]:
        return lambda a, b: function(jax.numpy, a, b)

    ports = f"double[{count},{side},{side}] a, double[{count},{side},1] b"
    model = f"batch ({ports}) => (double[{count},{side},1] x) {{ {text} }}"
    return Problem(model, draw, {"jax": jax_peer(in_jax), "numpy": in_numpy})


PROBLEMS = {
    "solves-3x3": on_batch(
        1_000_000, 3, "x = ai.weft.Solve(a, b)", lambda xp, a, b: {"x": xp.linalg.solve(a, b)}
    ),
    # Draws from a Gaussian for each covariance.
    "choleskys-8x8": on_batch(
        100_000,
        8,
        "root = ai.weft.Cholesky(a)  x = MatMul(root, b)",
        lambda xp, a, b: {"x": xp.linalg.cholesky(a) @ b},
    ),
}
