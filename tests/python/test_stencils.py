"""Fusion through slices, pads and concats, and blocks that overlap."""

import numpy as np
import pytest

from command import floats
from stencils import CONSTANTS, SPELLINGS, write_stencil
from text_models import assert_close, counters, differentiate, run, write

FUSED = [name for name in SPELLINGS if name.startswith(("pad", "slice", "roll"))]


@pytest.mark.parametrize("spelling", FUSED)
def test_a_stencil_is_one_step_and_so_is_its_adjoint(spelling):
    model = write(f"g (float[] u) => (float[] v) {{ {SPELLINGS[spelling]} }}", **CONSTANTS)
    u = floats(48, 40)
    assert counters(model, u=u)["steps"] == 1
    assert np.array_equal(run(model, u=u)["v"], run(model, "--rewrites", "off", u=u)["v"])
    both = differentiate(model, "v", "u", "--cotangent", "given")
    assert counters(both, u=u, given=u)["steps"] == 2
    plain = run(both, "--rewrites", "off", u=u, given=u)
    assert_close(run(both, u=u, given=u)["u_grad"], plain["u_grad"], 1e-6)


@pytest.mark.parametrize("spelling", [*FUSED, "points added", "points set", "points read"])
def test_unrolled_steps_have_the_same_bits_however_they_overlap(spelling):
    model = write_stencil(spelling, 4, unrolled=True)
    inputs = {"x": floats(700, 600), "source": floats(4)}
    plain = run(model, "--rewrites", "off", **inputs)["y"]
    for flags in ("--workers", 2), ("--random-grids", 1):
        assert np.array_equal(run(model, *flags, **inputs)["y"], plain)


def test_a_block_goes_through_several_steps_with_no_tensor_between():
    model = write_stencil("pad constant", 4, unrolled=True)
    x = floats(2048, 1024)
    figures = counters(model, "--workers", 2, x=x, source=floats(4))
    assert figures["peak_tensor_bytes"] < 1.1 * x.nbytes


class Drawing:
    """A random graph of maps and moves, with NumPy's value for each name."""

    def __init__(self, seed, longest):
        self.random = np.random.default_rng(seed)
        shape = self.random.integers(1, longest, self.random.integers(1, 4))
        self.values = {"x": self.random.standard_normal(shape)}
        self.lines, self.constants = [], {}

    def add(self, op, arguments, value):
        names = []
        for argument in arguments:
            names.append(argument if isinstance(argument, str) else f"c{len(self.constants)}")
            if not isinstance(argument, str):
                self.constants[names[-1]] = np.asarray(argument)
        name = f"v{len(self.lines)}"
        self.lines.append(f"{name} = {op}({', '.join(names)})")
        self.values[name] = value
        return name

    def pad(self, name, widths):
        mode = str(self.random.choice(["constant", "constant", "edge", "reflect", "wrap"]))
        value = np.pad(self.values[name], widths, mode)
        return self.add(f'Pad<mode = "{mode}">', [name, np.array(widths).T.ravel()], value)

    def fit(self, name, shape):
        """Pads and slices a value into this shape, at random places and strides."""
        steps = self.random.choice([1, 1, 1, 1, -1, 2, -2], len(shape))
        spans = abs(steps) * (np.array(shape) - 1) + 1
        lacking = np.maximum(spans - self.values[name].shape, 0) + self.random.integers(0, 3)
        before = self.random.integers(0, lacking + 1)
        name = self.pad(name, list(zip(before, lacking - before, strict=True)))
        value = self.values[name]
        lows = self.random.integers(0, value.shape - spans + 1)
        starts = np.where(steps > 0, lows, lows + spans - 1)
        ends = np.where(steps > 0, lows + spans, np.where(lows > 0, lows - 1, -(1 << 40)))
        part = value[tuple(map(slice, starts, ends, steps))]
        return self.add("Slice", [name, starts, ends, np.arange(len(shape)), steps], part)

    def grow(self, name, other):
        value = self.values[name]
        axis = int(self.random.integers(value.ndim))
        match self.random.integers(6):
            case 0:
                order = self.random.permutation(value.ndim).tolist()
                return self.add(f"Transpose<perm = {order}>", [name], value.transpose(order))
            case 1:
                shape = [*value.shape[:axis], self.random.integers(1, 4), *value.shape[axis + 1 :]]
                parts = self.random.permutation([name, self.fit(other, shape)]).tolist()
                joined = np.concatenate([self.values[part] for part in parts], axis)
                return self.add(f"Concat<axis = {axis}>", parts, joined)
            case 2:
                line = self.fit(other, [*value.shape[:axis], 1, *value.shape[axis + 1 :]])
                return self.add("Sub", [name, line], value - self.values[line])
            case 3:
                return self.add("Mul", [name, 0.75], value * 0.75)
        other = self.fit(other, value.shape)
        return self.add("Add", [name, other], value + self.values[other])

    def write(self):
        kept = ["x"]
        for _ in range(self.random.integers(2, 9)):
            kept.append(self.grow(kept[-1], str(self.random.choice(kept[-3:]))))
        self.lines.append(f"y = Mul({kept[-1]}, {kept[-1]}) z = Identity({kept[len(kept) // 2]})")
        self.values |= {"y": self.values[kept[-1]] ** 2, "z": self.values[kept[len(kept) // 2]]}
        text = f"g (double[] x) => (double[] y, double[] z) {{ {' '.join(self.lines)} }}"
        return write(text, **self.constants)


@pytest.mark.parametrize("seed", range(40))
def test_random_moves_agree_with_numpy(seed):
    is_small = seed % 4
    drawing = Drawing(seed, 9 if is_small else 70)
    model, x = drawing.write(), drawing.values["x"]
    flags = ("--random-grids", seed) if is_small else ()
    for name, value in run(model, *flags, x=x).items():
        assert np.array_equal(value, drawing.values[name])
    gradient = differentiate(model, "y", "x")
    plain = run(gradient, "--rewrites", "off", x=x)["x_grad"]
    assert_close(run(gradient, *flags, x=x)["x_grad"], plain, 1e-12)
