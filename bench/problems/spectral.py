"""Fourier transforms: the gradient of a pseudo-spectral flow, and transforms on their own."""

import importlib
from collections.abc import Callable
from typing import Any

import numpy as np

from problems import Inputs, Problem, Run, jax_peer

SIDE, STEPS, TIME_STEP, VISCOSITY = 256, 20, 1e-3, 1e-3
GRADIENT = "ai.onnx.preview.training.Gradient"
TABLES = ["kx", "ky", "inverse_laplacian", "dealias", "decay"]


def derivative_text(name: str, of: str, wavenumbers: str, one_sided: bool) -> str:
    """The real field `name`, whose spectrum is i `wavenumbers` times the spectrum `of`."""
    last = f"DFT<inverse = 1, onesided = {int(one_sided)}>({name}_half, , one)"
    whole = f"{name}_whole = {last}  {name} = Slice({name}_whole, zeros, ones, parts)"
    return f"""
        {name}_scaled = Mul({wavenumbers}, {of})
        {name}_real, {name}_imaginary = Split<axis = -1, num_outputs = 2>({name}_scaled)
        {name}_negated = Neg({name}_imaginary)
        {name}_hat = Concat<axis = -1>({name}_negated, {name}_real)
        {name}_half = DFT<inverse = 1>({name}_hat, , zero)
        {f"{name} = {last}" if one_sided else whole}"""


def flow_text(one_sided: bool) -> str:
    """Navier-Stokes in vorticity form on a torus, by Euler's method with viscosity exact."""
    columns = SIDE // 2 + 1 if one_sided else SIDE
    field, spectrum = f"double[{SIDE},{SIDE},1]", f"double[{SIDE},{columns},2]"
    table = f"double[{SIDE},{columns},1]"
    forward = f"DFT<onesided = {int(one_sided)}>"
    return f"""
    flow ({field} start, double[{SIDE},1,1] kx, double[1,{columns},1] ky,
          {table} inverse_laplacian, {table} dealias, {table} decay)
        => (double enstrophy, {field} start_grad)
    <int64 steps = {{{STEPS}}}, double time_step = {{{TIME_STEP}}}, int64 zero = {{0}},
     int64 one = {{1}}, int64[1] zeros = {{0}}, int64[1] ones = {{1}}, int64[1] parts = {{-1}}> {{
        start_half = {forward}(start, , one)
        start_hat = DFT(start_half, , zero)
        last_hat = Loop<body = step (int64 i, bool go, {spectrum} w)
                => (bool on, {spectrum} next) {{
            on = Identity(go)
            stream = Mul(inverse_laplacian, w)
            {derivative_text("stream_x", "stream", "kx", one_sided)}
            {derivative_text("stream_y", "stream", "ky", one_sided)}
            {derivative_text("w_x", "w", "kx", one_sided)}
            {derivative_text("w_y", "w", "ky", one_sided)}
            along = Mul(stream_y, w_x)  across = Mul(stream_x, w_y)  advection = Sub(along, across)
            advection_half = {forward}(advection, , one)
            advection_hat = DFT(advection_half, , zero)
            kept = Mul(dealias, advection_hat)  change = Mul(time_step, kept)
            moved = Sub(w, change)  next = Mul(decay, moved)
        }}>(steps, , start_hat)
        last_half = DFT<inverse = 1>(last_hat, , zero)
        last_whole = DFT<inverse = 1, onesided = {int(one_sided)}>(last_half, , one)
        last = Slice(last_whole, zeros, ones, parts)
        enstrophy = ReduceSumSquare<keepdims = 0>(last)
        start_grad = {GRADIENT}<xs = ["start"], zs = {str(TABLES).replace("'", '"')},
                                y = "enstrophy">(start, {", ".join(TABLES)})
    }}"""


def draw_flow(one_sided: bool) -> Callable[[np.random.Generator], Inputs]:
    def draw(random: np.random.Generator) -> Inputs:
        kx = np.fft.fftfreq(SIDE, 1 / SIDE)[:, None, None]
        ky = (np.fft.rfftfreq if one_sided else np.fft.fftfreq)(SIDE, 1 / SIDE)[None, :, None]
        squared = kx**2 + ky**2
        tables = [
            kx,
            ky,
            (squared > 0) / np.maximum(squared, 1),
            1.0 * (np.maximum(abs(kx), abs(ky)) < SIDE / 3),
            np.exp(-VISCOSITY * TIME_STEP * squared),
        ]
        start = random.standard_normal((SIDE, SIDE, 1))
        return {"start": start, **dict(zip(TABLES, tables, strict=True))}

    return draw


def flow_in_jax(one_sided: bool) -> Callable[[Any], Callable[..., dict[str, Any]]]:
    def make(jax: Any) -> Callable[..., dict[str, Any]]:
        fft = jax.numpy.fft
        forward = fft.rfft2 if one_sided else fft.fft2
        inverse = fft.irfft2 if one_sided else lambda x: fft.ifft2(x).real

        def enstrophy(start: Any, tables: list[Any]) -> Any:
            kx, ky, inverse_laplacian, dealias, decay = (table[..., 0] for table in tables)

            def step(w: Any, _: None) -> Any:
                stream = inverse_laplacian * w
                along = inverse(1j * ky * stream) * inverse(1j * kx * w)
                across = inverse(1j * kx * stream) * inverse(1j * ky * w)
                return decay * (w - TIME_STEP * dealias * forward(along - across)), None

            last = jax.lax.scan(step, forward(start[..., 0]), length=STEPS)[0]
            return (inverse(last) ** 2).sum()

        def run(start: Any, **tables: Any) -> dict[str, Any]:
            both = jax.value_and_grad(enstrophy)(start, [tables[name] for name in TABLES])
            return dict(zip(("enstrophy", "start_grad"), both, strict=True))

        return run

    return make


def transform(shape: tuple[int, ...], axes: list[int], real: bool = False) -> Problem:
    """What scipy.fft's fftn or rfftn computes, with the axes taken from the last one back."""
    nodes = [
        f"""axis{axis} = Constant<value_int = {axis}>()
        y{i + 1} = DFT<onesided = {int(real and not i)}>(y{i}, , axis{axis})"""
        for i, axis in enumerate(reversed(axes))
    ]
    text = f"""transform (double[] x) => (double[] y) {{
        y0 = Identity(x)  {"  ".join(nodes)}  y = Identity(y{len(axes)}) }}"""

    def in_scipy(inputs: Inputs, threads: int) -> Run:
        fft = importlib.import_module("scipy.fft")
        function = fft.rfftn if real else fft.fftn
        x = inputs["x"].view(float if real else complex)[..., 0]
        return lambda: {"y": function(x, axes=axes, workers=threads)[..., None].view(float)}

    return Problem(
        text,
        lambda random: {"x": random.standard_normal((*shape, 1 if real else 2))},
        {"scipy": in_scipy},
    )


def flow(one_sided: bool) -> Problem:
    peers = {"jax": jax_peer(flow_in_jax(one_sided))}
    return Problem(flow_text(one_sided), draw_flow(one_sided), peers)


PROBLEMS = {
    "navier-stokes-gradient": flow(one_sided=False),
    "navier-stokes-gradient-real": flow(one_sided=True),
    "fft-2d": transform((2048, 2048), [0, 1]),
    "fft-2d-real": transform((2048, 2048), [0, 1], real=True),
    "fft-3d": transform((128, 128, 128), [0, 1, 2]),
    "fft-long": transform((1 << 22,), [0]),
    "fft-prime": transform((2048, 1009), [1]),
}
