"""Fusion through slices, pads and concats, and blocks that overlap."""

import itertools

import numpy as np
import onnxruntime as ort
import pytest

from command import feed, floats, weft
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


def check_against_plain(model, **inputs):
    """Compares y with ONNX Runtime's, and its gradients with those of no rewriting."""
    assert_close(run(model, **inputs)["y"], ort.InferenceSession(model).run(None, inputs)[0], 1e-6)
    gradient = differentiate(model, "y", ",".join(inputs), "--cotangent", "y")
    plain = run(gradient, "--rewrites", "off", **inputs)
    for name, value in run(gradient, **inputs).items():
        assert_close(value, plain[name], 1e-5)


def write_slices(nodes, slices, border=0):
    """`slices` gives each name its source, starts and ends."""
    constants = {"border": np.full(6, border)}
    for name, (source, starts, ends) in slices.items():
        constants |= {f"{name}_from": np.array(starts), f"{name}_to": np.array(ends)}
        nodes = nodes.replace(f"[{name}]", f"{name} = Slice({source}, {name}_from, {name}_to)")
    return write(f"g (float[] x) => (float[] y) {{ {nodes} }}", **constants)


@pytest.mark.parametrize(
    ("mode", "border", "shifts"),
    [
        ("wrap", 1, list(itertools.product([-1, 0, 1], repeat=3))),
        ("edge", 1, list(itertools.product([-1, 0, 1], repeat=3))),
        ("wrap", 4, [k * axis for axis in np.eye(3, dtype=int) for k in range(-4, 5) if k]),
    ],
)
def test_a_stencil_of_many_points_reads_one_padded_copy(mode, border, shifts):
    corners = np.array(shifts) + border
    slices = {f"s{i}": ("p", corner, corner + 32) for i, corner in enumerate(corners)}
    taken = " ".join(f"[{name}]" for name in slices)
    nodes = f'p = Pad<mode = "{mode}">(x, border) {taken} y = Sum({", ".join(slices)})'
    model, x = write_slices(nodes, slices, border), floats(32, 32, 32)
    assert counters(model, "--workers", 1, x=x)["steps"] <= 12
    check_against_plain(model, x=x)


def test_rolls_in_a_row_take_steps_in_proportion():
    count, nodes, slices = 60, "r0 = Identity(x)", {}
    for i in range(count):
        cut, whole = np.eye(3, dtype=np.int64)[i % 3] * (1 + i * i % 7), np.full(3, 64)
        slices[f"a{i}"] = (f"r{i}", cut, whole)
        slices[f"b{i}"] = (f"r{i}", 0 * whole, np.where(cut, cut, whole))
        nodes += f" [a{i}] [b{i}] r{i + 1} = Concat<axis = {i % 3}>(a{i}, b{i})"
    model, x = write_slices(f"{nodes} y = Sin(r{count})", slices), floats(64, 64, 64)
    assert counters(model, "--workers", 1, x=x)["steps"] <= 3 * count
    check_against_plain(model, x=x)


def test_a_step_takes_in_a_bounded_number_of_moves():
    count, nodes, slices = 400, "r0 = Identity(x)", {}
    for i in range(count):
        slices[f"a{i}"] = (f"r{i}", [5 + i % 7], [30])
        slices[f"b{i}"] = (f"r{i}", [0], [5 + i % 7])
        nodes += f" [a{i}] [b{i}] r{i + 1} = Concat<axis = 0>(a{i}, b{i})"
    model, x = write_slices(f"{nodes} y = Neg(r{count})", slices), floats(30, 64)
    assert counters(model, "--workers", 1, x=x)["steps"] > 1
    shift = sum(5 + i % 7 for i in range(count))
    assert np.array_equal(run(model, x=x)["y"], -np.roll(x, -shift, 0))


@pytest.mark.parametrize(
    ("node", "shape", "filters"),
    [
        ("Conv<pads = [1, 1, 1, 1]>", (1, 1, 90, 70), (1, 1, 3, 3)),
        ("Conv<pads = [0, 9, 1, 2], dilations = [3, 2]>", (2, 1, 90, 70), (1, 1, 2, 3)),
        ("Conv<group = 3>", (1, 3, 90, 70), (3, 1, 2, 3)),
        ("Conv<pads = [4, 0]>", (2, 1, 5000), (1, 1, 5)),
        ("ConvTranspose<pads = [1, 0, 0, 1, 1, 0]>", (1, 1, 20, 20, 30), (1, 1, 2, 2, 2)),
        ("AveragePool<kernel_shape = [3, 2], pads = [1, 1, 1, 0]>", (1, 2, 90, 70), None),
    ],
)
def test_a_window_over_few_fields_is_a_fused_sum(node, shape, filters):
    inputs = {"x": floats(*shape)} | ({"w": floats(*filters)} if filters else {})
    ports = ", ".join(f"float[] {name}" for name in inputs)
    model = write(f"g ({ports}) => (float[] y) {{ p = {node}({', '.join(inputs)}) y = Sin(p) }}")
    assert counters(model, "--workers", 1, **inputs)["steps"] <= 2
    check_against_plain(model, **inputs)


@pytest.mark.parametrize("reduction", ["none", "add"])
@pytest.mark.parametrize(
    ("ranges", "is_box"),
    [
        ((range(1, 39), range(2, 48)), True),
        ((range(-30, 0),), True),
        ((range(40), [49]), True),
        ((range(1, 39, 2), range(2, 48)), False),
        (([1, 3, 2, 4], range(50)), False),
    ],
)
def test_a_scatter_to_each_place_of_a_box_fuses_with_its_updates(ranges, is_box, reduction):
    places = np.stack(np.meshgrid(*ranges, indexing="ij"), -1)
    nodes = f'a = Sin(x) b = Cos(u) y = ScatterND<reduction = "{reduction}">(a, places, b)'
    model = write(f"g (float[] x, float[] u) => (float[] y) {{ {nodes} }}", places=places)
    inputs = {"x": floats(40, 50), "u": floats(*places.shape[:-1], *(40, 50)[len(ranges) :])}
    check_against_plain(model, **inputs)
    profile = weft("bench", model, "--profile", "--repeat", 1, *feed(**inputs)).stderr
    assert ("Cos" not in profile) == is_box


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
