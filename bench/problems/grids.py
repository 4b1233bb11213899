"""Stencils: a wave in two dimensions and heat in three, with their gradients."""

import ctypes
import os
from collections.abc import Callable
from typing import Any

import numpy as np

from problems import Inputs, Problem, Run, jax_peer

WAVE_SIDE, WAVE_STEPS, PROBES = 512, 200, 64
HEAT_SIDE, HEAT_STEPS, DIFFUSION = 128, 20, 0.125
GRADIENT = "ai.onnx.preview.training.Gradient"


def shifts(rank: int) -> list[list[int]]:
    """Where each neighbour's slice starts in a grid that has a border of one cell."""
    return [
        [start if other == axis else 1 for other in range(rank)]
        for axis in range(rank)
        for start in (0, 2)
    ]


def laplacian_text(rank: int, side: int) -> str:
    """`bend` from `u`, which is 0 beyond its edges."""
    lines = [f"border = Constant<value_ints = {[1] * 2 * rank}>()  padded = Pad(u, border)"]
    for i, start in enumerate(shifts(rank)):
        lines += [
            f"from{i} = Constant<value_ints = {start}>()",
            f"to{i} = Constant<value_ints = {[first + side for first in start]}>()",
            f"near{i} = Slice(padded, from{i}, to{i})",
            f"sum{i} = Add(sum{i - 1}, near{i})" if i else "sum0 = Identity(near0)",
        ]
    lines += [
        f"count = Constant<value = double {{{2 * rank}}}>()  own = Mul(count, u)",
        f"bend = Sub(sum{2 * rank - 1}, own)",
    ]
    return "\n".join(lines)


def laplacian(jax: Any, u: Any) -> Any:
    padded, side = jax.numpy.pad(u, 1), len(u)
    near = [padded[tuple(slice(first, first + side) for first in s)] for s in shifts(u.ndim)]
    return sum(near[1:], near[0]) - 2 * u.ndim * u


def call_c(name: str, threads: int, *arguments: Any) -> None:
    """Calls a function of stencils.c, which bench/science.py has built."""
    getattr(ctypes.CDLL(os.environ["STENCILS_LIBRARY"]), name)(
        threads, *(a.ctypes if isinstance(a, np.ndarray) else a for a in arguments)
    )


FIELD = f"double[{WAVE_SIDE},{WAVE_SIDE}]"
WAVE = f"""
wave ({FIELD} speed, double[{WAVE_STEPS},1] pulse, int64[1,2] source, int64[{PROBES},2] probes)
    => (double misfit, {FIELD} speed_grad)
<int64[2] shape = {{{WAVE_SIDE}, {WAVE_SIDE}}}, double two = {{2}}> {{
    rest = ConstantOfShape<value = double[1] {{0}}>(shape)
    squared = Mul(speed, speed)
    last, before_last, traces = Scan<num_scan_inputs = 1, body = step (
        {FIELD} u, {FIELD} before, double[1] push
    ) => ({FIELD} next, {FIELD} now, double[{PROBES}] heard) {{
        {laplacian_text(2, WAVE_SIDE)}
        twice = Mul(two, u)  coasting = Sub(twice, before)  pull = Mul(squared, bend)
        free = Add(coasting, pull)
        next = ScatterND<reduction = "add">(free, source, push)
        now = Identity(u)
        heard = GatherND(next, probes)
    }}>(rest, rest, pulse)
    misfit = ReduceSumSquare<keepdims = 0>(traces)
    speed_grad = {GRADIENT}<xs = ["speed"], zs = ["pulse", "source", "probes"], y = "misfit">(
        speed, pulse, source, probes)
}}"""


def draw_wave(random: np.random.Generator) -> Inputs:
    middle = WAVE_SIDE // 2
    return {
        "speed": random.uniform(0.4, 0.6, (WAVE_SIDE, WAVE_SIDE)),
        "pulse": np.sin(0.3 * np.arange(WAVE_STEPS))[:, None],
        "source": np.array([[middle, middle]]),
        "probes": random.integers(middle - 50, middle + 50, (PROBES, 2)),
    }


def wave_in_jax(jax: Any) -> Callable[..., dict[str, Any]]:
    def misfit(speed: Any, pulse: Any, source: Any, probes: Any) -> Any:
        squared, rest = speed * speed, jax.numpy.zeros_like(speed)

        def step(state: Any, push: Any) -> Any:
            u, before = state
            free = 2 * u - before + squared * laplacian(jax, u)
            after = free.at[source[:, 0], source[:, 1]].add(push)
            return (after, u), after[probes[:, 0], probes[:, 1]]

        return (jax.lax.scan(step, (rest, rest), pulse)[1] ** 2).sum()

    def run(speed: Any, pulse: Any, source: Any, probes: Any) -> dict[str, Any]:
        value, gradient = jax.value_and_grad(misfit)(speed, pulse, source, probes)
        return {"misfit": value, "speed_grad": gradient}

    return run


def wave_in_c(inputs: Inputs, threads: int) -> Run:
    outputs = {"misfit": np.zeros(()), "speed_grad": np.zeros_like(inputs["speed"])}
    given = [inputs[name] for name in ("speed", "pulse", "source", "probes")]
    work = np.zeros((WAVE_STEPS + 5, WAVE_SIDE + 2, WAVE_SIDE + 2))

    def run() -> dict[str, Any]:
        sizes = WAVE_SIDE, WAVE_STEPS, PROBES
        call_c("wave_gradient", threads, *sizes, *given, *outputs.values(), work)
        return outputs

    return run


CUBE = f"double[{HEAT_SIDE},{HEAT_SIDE},{HEAT_SIDE}]"


def heat_text(outputs: str, ending: str) -> str:
    return f"""
    heat ({CUBE} start) => ({outputs})
    <int64 steps = {{{HEAT_STEPS}}}, double diffusion = {{{DIFFUSION}}}> {{
        last = Loop<body = step (int64 i, bool go, {CUBE} u) => (bool on, {CUBE} next) {{
            on = Identity(go)
            {laplacian_text(3, HEAT_SIDE)}
            change = Mul(diffusion, bend)  next = Add(u, change)
        }}>(steps, , start)
        {ending}
    }}"""


def draw_heat(random: np.random.Generator) -> Inputs:
    return {"start": random.standard_normal((HEAT_SIDE,) * 3)}


def diffuse(jax: Any, start: Any) -> Any:
    def step(u: Any, _: None) -> Any:
        return u + DIFFUSION * laplacian(jax, u), None

    return jax.lax.scan(step, start, length=HEAT_STEPS)[0]


def heat_in_jax(jax: Any) -> Callable[..., dict[str, Any]]:
    return lambda start: {"last": diffuse(jax, start)}


def heat_gradient_in_jax(jax: Any) -> Callable[..., dict[str, Any]]:
    both = jax.value_and_grad(lambda start: (diffuse(jax, start) ** 2).sum())
    return lambda start: dict(zip(("energy", "start_grad"), both(start), strict=True))


def heat_in_c(name: str, **shapes: tuple[int, ...]) -> Callable[[Inputs, int], Run]:
    def load(inputs: Inputs, threads: int) -> Run:
        outputs = {output: np.zeros(shape) for output, shape in shapes.items()}
        work = np.zeros((2, *(HEAT_SIDE + 2,) * 3))
        settings = HEAT_SIDE, HEAT_STEPS, ctypes.c_double(DIFFUSION)

        def run() -> dict[str, Any]:
            call_c(name, threads, *settings, inputs["start"], *outputs.values(), work)
            return outputs

        return run

    return load


HEAT_SHAPE = (HEAT_SIDE,) * 3
HEAT_BYTES = 2 * 8 * HEAT_SIDE**3 * HEAT_STEPS
PROBLEMS = {
    # Forward, a step reads three fields and writes two. Backward, it reads five and writes two.
    "wave-gradient": Problem(
        WAVE,
        draw_wave,
        {"jax": jax_peer(wave_in_jax), "c": wave_in_c},
        12 * 8 * WAVE_SIDE**2 * WAVE_STEPS,
    ),
    "heat": Problem(
        heat_text(f"{CUBE} last", ""),
        draw_heat,
        {"jax": jax_peer(heat_in_jax), "c": heat_in_c("heat", last=HEAT_SHAPE)},
        HEAT_BYTES,
    ),
    "heat-gradient": Problem(
        heat_text(
            f"double energy, {CUBE} start_grad",
            f"""energy = ReduceSumSquare<keepdims = 0>(last)
            start_grad = {GRADIENT}<xs = ["start"], y = "energy">(start)""",
        ),
        draw_heat,
        {
            "jax": jax_peer(heat_gradient_in_jax),
            "c": heat_in_c("heat_gradient", energy=(), start_grad=HEAT_SHAPE),
        },
        2 * HEAT_BYTES,
    ),
}
