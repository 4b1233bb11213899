"""Sums over all pairs of points, with their gradients."""

from collections.abc import Callable
from typing import Any

import numpy as np

from problems import Inputs, Problem, jax_peer

ATOM_SIDE, BODIES, SOFTENING = 10, 4096, 1e-4
ATOMS = ATOM_SIDE**3
GRADIENT = "ai.onnx.preview.training.Gradient"
AXES = "int64[1] zero = {0}, int64[1] one = {1}, int64[1] two = {2}"
SQUARED_DISTANCES = """
    rows = Unsqueeze(x, one)  columns = Unsqueeze(x, zero)  apart = Sub(rows, columns)
    squares = Mul(apart, apart)  squared = ReduceSum<keepdims = 0>(squares, two)
    itself = EyeLike<dtype = 9>(squared)"""

LENNARD_JONES = f"""
lennard_jones (double[{ATOMS},3] x) => (double energy, double[{ATOMS},3] forces)
<{AXES}, double none = {{0}}, double unit = {{1}}, double twice = {{2}}> {{
    {SQUARED_DISTANCES}
    safe = Where(itself, unit, squared)  inverse = Div(unit, safe)
    fourth = Mul(inverse, inverse)  sixth = Mul(fourth, inverse)  twelfth = Mul(sixth, sixth)
    each = Sub(twelfth, sixth)  pairs = Where(itself, none, each)
    total = ReduceSum<keepdims = 0>(pairs)  energy = Mul(twice, total)
    slope = {GRADIENT}<xs = ["x"], y = "energy">(x)
    forces = Neg(slope)
}}"""

GRAVITY = f"""
gravity (double[{BODIES},3] x, double[{BODIES}] mass) => (double energy, double[{BODIES},3] forces)
<{AXES}, double none = {{0}}, double half = {{-0.5}}, double softening = {{{SOFTENING}}}> {{
    {SQUARED_DISTANCES}
    soft = Add(squared, softening)  distance = Sqrt(soft)
    own = Unsqueeze(mass, one)  both = Mul(own, mass)
    each = Div(both, distance)  pairs = Where(itself, none, each)
    total = ReduceSum<keepdims = 0>(pairs)  energy = Mul(half, total)
    slope = {GRADIENT}<xs = ["x"], zs = ["mass"], y = "energy">(x, mass)
    forces = Neg(slope)
}}"""


def draw_atoms(random: np.random.Generator) -> Inputs:
    lattice = np.indices((ATOM_SIDE,) * 3).reshape(3, -1).T
    return {"x": 1.1 * lattice + random.uniform(-0.1, 0.1, (ATOMS, 3))}


def draw_bodies(random: np.random.Generator) -> Inputs:
    return {"x": random.standard_normal((BODIES, 3)), "mass": random.uniform(1, 2, BODIES)}


def squared_distances(x: Any) -> Any:
    return ((x[:, None] - x[None]) ** 2).sum(-1)


def with_forces(jax: Any, energy: Callable[..., Any]) -> Callable[..., dict[str, Any]]:
    def run(x: Any, **others: Any) -> dict[str, Any]:
        value, slope = jax.value_and_grad(energy)(x, **others)
        return {"energy": value, "forces": -slope}

    return run


def lennard_jones_in_jax(jax: Any) -> Callable[..., dict[str, Any]]:
    def energy(x: Any) -> Any:
        itself = jax.numpy.eye(len(x), dtype=bool)
        sixth = (1 / jax.numpy.where(itself, 1, squared_distances(x))) ** 3
        return 2 * jax.numpy.where(itself, 0, sixth * sixth - sixth).sum()

    return with_forces(jax, energy)


def gravity_in_jax(jax: Any) -> Callable[..., dict[str, Any]]:
    def energy(x: Any, mass: Any) -> Any:
        each = mass[:, None] * mass / jax.numpy.sqrt(squared_distances(x) + SOFTENING)
        return -0.5 * jax.numpy.where(jax.numpy.eye(len(x), dtype=bool), 0, each).sum()

    return with_forces(jax, energy)


PROBLEMS = {
    "lennard-jones": Problem(LENNARD_JONES, draw_atoms, {"jax": jax_peer(lennard_jones_in_jax)}),
    "gravity": Problem(GRAVITY, draw_bodies, {"jax": jax_peer(gravity_in_jax)}),
}
