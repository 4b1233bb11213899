"""Fourier transforms at the sizes where they are split, reordered and tiled, against SciPy."""

import json

import numpy as np
import onnx
import onnxruntime
import pytest
import scipy.fft

from command import feed, floats, refused, weft
from ranks import counters_on, needs_mpi, outputs_on
from text_models import TYPE_NAMES, assert_close, counters, differentiate, run, write

AXES = {f"axis{i}": np.array(i) for i in range(11)}
FORWARD, INVERSE, ONE_SIDED, TO_REAL = (
    "DFT",
    "DFT<inverse = 1>",
    "DFT<onesided = 1>",
    "DFT<inverse = 1, onesided = 1>",
)
PEERS = {
    FORWARD: scipy.fft.fft,
    INVERSE: scipy.fft.ifft,
    ONE_SIDED: scipy.fft.rfft,
    TO_REAL: scipy.fft.irfft,
}


def as_complex(x):
    return x[..., 0] + 1j * x[..., 1] if x.shape[-1] == 2 else x[..., 0]


def as_parts(z):
    return np.stack([z.real, z.imag], -1) if np.iscomplexobj(z) else z[..., None]


def in_scipy(x, transforms):
    z = as_complex(x)
    for op, axis, *length in transforms:
        z = PEERS[op](z, *length, axis=axis)
    return as_parts(z)


def chain_text(source, result, transforms):
    """Each transform is an op, an axis and perhaps a length."""
    names = [source, *(f"{result}_{i}" for i in range(1, len(transforms))), result]
    lines = []
    for i, (op, axis, *length) in enumerate(transforms):
        given = f"{names[i + 1]}_length" if length else ""
        lines += [f"{given} = Constant<value_int = {n}>()" for n in length]
        lines += [f"{names[i + 1]} = {op}({names[i]}, {given}, axis{axis})"]
    return "\n".join(lines)


def model_of(cases, dtype=np.float64):
    """One model for all the cases, and its inputs. Case i takes x{i} to y{i}."""
    ports = [
        ", ".join(f"{TYPE_NAMES[dtype]}[] {name}{i}" for i in range(len(cases))) for name in "xy"
    ]
    nodes = "\n".join(chain_text(f"x{i}", f"y{i}", case[1:]) for i, case in enumerate(cases))
    inputs = {f"x{i}": floats(*case[0], dtype=dtype) for i, case in enumerate(cases)}
    return write(f"g ({ports[0]}) => ({ports[1]}) {{ {nodes} }}", **AXES), inputs


def check(cases, dtype, *flags):
    """The error must be within a few roundings, in the root mean square."""
    path, inputs = model_of(cases, dtype)
    got = run(path, *flags, **inputs)
    for i, case in enumerate(cases):
        expected = in_scipy(inputs[f"x{i}"].astype(np.longdouble), case[1:])
        assert got[f"y{i}"].shape == expected.shape, case
        error = np.linalg.norm((got[f"y{i}"] - expected).ravel()) / np.linalg.norm(expected.ravel())
        assert error < 4 * np.finfo(dtype).eps, case
    return got


def each_kind(lines, length):
    half = length // 2 + 1
    return [
        [(lines, length, 2), (FORWARD, 1)],
        [(length, lines, 2), (INVERSE, 0)],
        [(lines, length, 1), (ONE_SIDED, 1)],
        [(length, lines, 1), (FORWARD, 0)],
        [(lines, half, 2), (TO_REAL, 1, length)],
        [(lines, length - 3, 2), (FORWARD, 1, length)],
    ]


# One node, with each fixed radix and the largest; a convolution; a matrix; both; a factored table.
SIZES = [(37, 16), (19, 1000), (17, 1155), (9, 254), (17, 1009), (3, 6000), (1, 10007), (1, 3**11)]
GRIDS = [
    [(96, 130, 2), (FORWARD, 1), (FORWARD, 0)],
    [(130, 96, 1), (ONE_SIDED, 1), (FORWARD, 0)],
    [(130, 96, 2), (INVERSE, 0), (TO_REAL, 1)],
    [(131, 137, 1), (FORWARD, 1), (INVERSE, 0)],
    [(20, 24, 28, 2), (FORWARD, 2), (FORWARD, 0, 25), (FORWARD, 1, 22)],
    [(3, 100, 90, 2), (FORWARD, 2), (FORWARD, 1), (INVERSE, 1), (INVERSE, 2)],
    [(32, 100, 90, 2), (FORWARD, 1)],
    [(1, 2, 1, 1, 1, 1, 1, 1, 1, 3, 7919, 2), (FORWARD, 10)],
]
SMALL = [*each_kind(5, 24), *each_kind(3, 77), *each_kind(2, 131), *each_kind(1, 1200)]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("lines", "length"), SIZES)
def test_every_kind_is_accurate(lines, length, dtype):
    check(each_kind(lines, length), dtype)


@pytest.mark.parametrize("flags", [(), ("--rewrites", "off")])
def test_transforms_along_several_axes(flags):
    check(GRIDS, np.float64, *flags)


def test_a_line_has_the_same_bits_however_it_is_tiled():
    cases = [*GRIDS[:5], *each_kind(19, 1000), *each_kind(17, 1009), *each_kind(1, 20000)]
    path, inputs = model_of(cases, np.float32)
    expected = run(path, "--workers", 1, **inputs)
    for flags in [("--workers", 2), ("--tile", 3), ("--random-grids", 1), ("--random-grids", 2)]:
        for name, got in run(path, *flags, **inputs).items():
            np.testing.assert_array_equal(got, expected[name])


def test_a_nan_stays_in_its_line():
    path, inputs = model_of(each_kind(21, 48)[::2])
    expected = run(path, **inputs)
    for x in inputs.values():
        x[5, 3] = np.nan
    for name, got in run(path, **inputs).items():
        assert np.isnan(got[5]).any()
        np.testing.assert_array_equal(np.delete(got, 5, 0), np.delete(expected[name], 5, 0))


@pytest.mark.parametrize(("lines", "length"), [(17, 1000), (5, 1009), (1, 20000), (3, 77)])
def test_the_gradient_is_the_adjoint(lines, length):
    cases = each_kind(lines, length)
    count = range(len(cases))
    nodes = [
        f"""{chain_text(f"x{i}", f"y{i}", case[1:])}
        p{i} = Mul(y{i}, g{i})  s{i} = ReduceSum<keepdims = 0>(p{i})"""
        for i, case in enumerate(cases)
    ]
    nodes += [f"s = Sum({', '.join(f's{i}' for i in count)})"]
    ports = ", ".join(f"double[] x{i}, double[] g{i}" for i in count)
    path = write(f"g ({ports}) => (double s) {{ {' '.join(nodes)} }}", **AXES)
    inputs = {f"x{i}": floats(*cases[i][0], dtype=np.float64) for i in count}
    for i in count:
        shape = in_scipy(inputs[f"x{i}"], cases[i][1:]).shape
        inputs[f"g{i}"] = floats(*shape, seed=1, dtype=np.float64)
    got = run(differentiate(path, "s", ",".join(f"x{i}" for i in count)), **inputs)
    for i in count:
        probe = floats(*cases[i][0], seed=2, dtype=np.float64)
        terms = in_scipy(probe, cases[i][1:]) * inputs[f"g{i}"]
        assert abs((got[f"x{i}_grad"] * probe).sum() - terms.sum()) < 1e-15 * abs(terms).sum()


# Ways to spell arithmetic on z, the spectrum of x. `k` is real, and `c` a complex constant.
PARTS = "re, im = Split<axis = -1, num_outputs = 2>(z)"
SPELLINGS = {
    f"{PARTS}  minus = Neg(im)  w = Concat<axis = -1>(minus, re)": lambda z, k, c: 1j * z,
    "w = Mul(z, k)": lambda z, k, c: z * k,
    "v = Mul(z, signs)  w = Add(v, c)": lambda z, k, c: z.conj() + c,
    "v = Slice(z, last, far, last, last)  w = Mul(v, k)": lambda z, k, c: 1j * z.conj() * k,
    "v = Slice(z, one, two, last)  w = Pad(v, before)": lambda z, k, c: 1j * z.imag,
    "v = Slice(z, zero, one, last)  w = Pad(v, after)": lambda z, k, c: z.real,
    "v = Gather<axis = -1>(z, axis1)  w = Unsqueeze(v, last)": lambda z, k, c: z.imag,
    "v = ReduceSumSquare(z, last)  w = Div(z, v)": lambda z, k, c: 1 / z.conj(),
    "v = ReduceMean(z, zero)  w = Sub(z, v)": lambda z, k, c: z - z.mean(0),
    "v = ReduceMax(z)  w = Mul(c, v)": lambda z, k, c: c * as_parts(z).max(),
    "v = Transpose<perm = [1, 0, 2]>(z)  w = Add(v, z)": lambda z, k, c: z.T + z,
    "a, b = Split<num_outputs = 2>(z)  w = Concat<axis = 0>(b, a)": (
        lambda z, k, c: np.roll(z, 40, 0)
    ),
    "v = Less(z, k)  w = Where(v, z, c)": lambda z, k, c: as_complex(
        np.where(as_parts(z) < as_parts(k), as_parts(z), as_parts(c))
    ),
}


@pytest.mark.parametrize("spelling", SPELLINGS, ids=range(len(SPELLINGS)))
def test_arithmetic_between_transforms(spelling):
    x, k, c = (floats(80, 80, n, seed=i, dtype=np.float64) for i, n in enumerate((2, 1, 2)))
    lists = {"zero": [0], "one": [1], "two": [2], "last": [-1], "far": [-9], "signs": [1.0, -1.0]}
    lists |= {"before": [0, 0, 1, 0, 0, 0], "after": [0, 0, 0, 0, 0, 1]}
    path = write(
        f"""g (double[] x, double[] k) => (double[] y, double s) {{
            z = DFT(x, , axis0)  {spelling}  y = DFT<inverse = 1>(w, , axis1)
            s = ReduceSumSquare<keepdims = 0>(y) }}""",
        c=c,
        **AXES,
        **{name: np.array(values) for name, values in lists.items()},
    )

    def expected(x):
        w = SPELLINGS[spelling](np.fft.fft(as_complex(x), axis=0), k[..., 0], as_complex(c))
        return as_parts(np.fft.ifft(w))

    assert_close(run(path, x=x, k=k)["y"], expected(x), 1e-13)
    probe = 1e-7 * floats(80, 80, 2, seed=9, dtype=np.float64)
    change = ((expected(x + probe) ** 2).sum() - (expected(x - probe) ** 2).sum()) / 2
    slope = run(differentiate(path, "s", "x"), x=x, k=k)["x_grad"]
    assert (slope * probe).sum() == pytest.approx(change, rel=1e-5)


@pytest.mark.parametrize("shape", [(256, 256, 2), (64, 64, 64, 2), (300, 200, 1)])
def test_a_grid_needs_one_pass_for_each_axis_and_no_transpose(shape):
    axes = range(len(shape) - 1)
    path, inputs = model_of([[shape, *((FORWARD, axis) for axis in reversed(axes))]])
    plan = json.loads(weft("plan", path, *feed(**inputs), "--workers", 2, "--json").stdout)
    assert plan["critical_path_tasks"] == len(axes)
    assert plan["steps"] == plan["tasks"]


def test_independent_grids_share_their_passes():
    path, inputs = model_of([[(96, 128, 2), (FORWARD, 1), (FORWARD, 0)]] * 4)
    assert counters(path, "--workers", 2, **inputs)["tasks"] <= 4


@pytest.mark.parametrize("length", [1 << 18, 100003])
def test_one_long_transform_is_shared_by_the_workers(length):
    path, inputs = model_of([[(length, 2), (FORWARD, 0)]])
    assert counters(path, "--workers", 2, **inputs)["tasks"] >= 6


@needs_mpi
def test_one_long_transform_is_shared_by_the_ranks():
    path, inputs = model_of([[(1 << 20, 2), (FORWARD, 0)]])
    x, words = inputs["x0"], [path, *feed(**inputs)]
    assert 0 < counters_on(4, *words)["bytes_sent"] <= 2 * 1.25 * x.nbytes * 3 / 16
    assert_close(outputs_on(4, *words)["y0"], in_scipy(x, [(FORWARD, 0)]), 1e-14)


def test_batches_are_cut_between_lines_and_not_within_them():
    text = "g (double[n,30,2] x) => (double[] y) { y = DFT(x, , axis) }"
    x = floats(11, 30, 2, dtype=np.float64)
    got = run(write(text, axis=np.array(1)), "--batch", 4, x=x)["y"]
    assert_close(got, in_scipy(x, [(FORWARD, 1)]), 1e-14)
    path = write(text, axis=np.array(0))
    refused("run", path, *feed(x=x), "-o", "more", "--batch", 4, naming=["DFT"])


@pytest.mark.parametrize("opset", [18, 20])
def test_an_exported_gradient_is_made_of_dft(opset):
    axis, given = ("", ", , axis") if opset == 20 else (", axis = 0", "")
    text = f"""g (double[12,5,1] x) => (double s) {{
        z = DFT<onesided = 1{axis}>(x{given})  t = Tanh(z)
        y = DFT<inverse = 1{axis}>(t{given})  s = ReduceSumSquare<keepdims = 0>(y) }}"""
    header = f'<ir_version: 9, opset_import: ["" : {opset}]>'
    path = differentiate(write(text, header=header, axis=np.array(0)), "s", "x")
    weft("export", path, "-o", "standard.onnx")
    assert "DFT" in {node.op_type for node in onnx.load("standard.onnx").graph.node}
    x = floats(12, 5, 1, dtype=np.float64) / 4
    (got,) = onnxruntime.InferenceSession("standard.onnx").run(["x_grad"], {"x": x})
    assert_close(got, run(path, x=x)["x_grad"], 1e-6)


def test_on_opencl():
    if "opencl device" not in weft("devices").stdout:
        pytest.skip("there is no opencl device")
    check([*SMALL[:12], GRIDS[0], [(2, 131, 2), (FORWARD, 1)]], np.float32, "--devices", "opencl")


@pytest.mark.parametrize(("dtype", "devices"), [(np.float32, 1), (np.float64, 2)])
def test_through_cufft(stand_in, dtype, devices):
    log = stand_in(devices=devices)
    check([*SMALL, *GRIDS[:3]], dtype, "--devices", "cuda")
    assert log.take().launches(by="detail")["cufft"] >= len(SMALL)


def test_a_small_device_has_room_for_the_dense_lines(stand_in):
    log = stand_in(memory=1024, count_only=True)
    path, inputs = model_of([[(1 << 16, 8, 1), (FORWARD, 1, 2048)]], np.float32)
    weft("bench", path, *feed(**inputs), "--devices", "cuda", "--repeat", 1, "--warmup", 0)
    assert log.take().launches(by="detail")["cufft"] > 2
