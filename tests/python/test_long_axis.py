"""The parallel forms of sorts, running sums, ArgMax and scatters along one long axis."""

import json

import numpy as np
import pytest

from command import feed, floats, refused, weft
from ranks import needs_mpi, outputs_on
from text_models import differentiate, run, write

CPU = ("--devices", "cpu")
# A reproducible plan is cut for many workers, whatever this machine has.
MANY = (*CPU, "--reproducible")
PRIME = 150_001
TYPES = {"f2": "float16", "f4": "float", "f8": "double", "b1": "bool", "i8": "int64"}
TYPES |= {"i1": "int8", "i4": "int32", "u2": "uint16", "u8": "uint64"}


def model_of(statements, outputs="y", constants=None, **inputs):
    ports = ", ".join(f"{TYPES[array.dtype.str[1:]]}[] {name}" for name, array in inputs.items())
    return write(f"g ({ports}) => ({outputs}) {{ {statements} }}", **(constants or {}))


def draw(shape, dtype):
    """Values with many ties, and with the type's extremes. Some NaNs have a sign or a payload."""
    random = np.random.default_rng(0)
    if np.dtype(dtype).kind != "f":
        limits = np.iinfo(dtype)
        pool = random.integers(limits.min, limits.max, 5000, dtype, endpoint=True)
        pool[:2] = limits.min, limits.max
    else:
        pool = random.standard_normal(5000).astype(dtype)
        pool[100:200] = pool[100] * (1 + np.arange(100) * np.finfo(dtype).eps)
        pool[:7] = np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, np.nan
        pool.view(f"u{pool.itemsize}")[6] += dtype != "f2"
    return random.choice(pool, shape)


def assert_same_bits(got, expected):
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
    assert got.tobytes() == expected.tobytes()


def check_top(x, k, axis, largest, *flags):
    statement = f"y, p = TopK<axis = {axis}, largest = {largest}>(x, k)"
    got = run(model_of(statement, "y, p", {"k": np.array([k])}, x=x), *flags, x=x)
    ranks = np.unique(x, return_inverse=True)[1].reshape(x.shape)
    order = np.argsort(-ranks if largest else ranks, axis, kind="stable").take(range(k), axis)
    assert_same_bits(got["p"], order)
    values = np.take_along_axis(x, order, axis)
    np.testing.assert_array_equal(got["y"], values)
    if x.dtype != np.float16:  # which is sorted as float32
        assert_same_bits(got["y"], values)


@pytest.mark.parametrize(
    ("shape", "axis", "k", "dtype"),
    [
        ((1 << 17,), 0, 1 << 17, "f4"),
        ((PRIME,), 0, PRIME, "f8"),
        ((PRIME,), 0, 70_001, "i8"),
        ((PRIME,), 0, 100, "f4"),
        ((PRIME,), 0, 1, "u8"),
        ((PRIME,), 0, 2000, "f2"),
        ((3, 70_001), 1, 70_001, "i1"),
        ((3, 70_001), 1, 3, "u2"),
        ((2, 70_001, 2), 1, 50_000, "i4"),
    ],
)
@pytest.mark.parametrize("largest", [0, 1])
def test_sorts_and_selections_are_stable(shape, axis, k, dtype, largest):
    check_top(draw(shape, dtype), k, axis, largest, *MANY)


@pytest.mark.parametrize("k", [10, PRIME])
@pytest.mark.parametrize("slope", [-1, 0, 1])
def test_rows_that_are_in_order_already(k, slope):
    x = slope * np.arange(PRIME, dtype=np.float32)
    check_top(x, k, 0, 1, *MANY)
    check_top(x, k, 0, 1, *CPU, "--workers", 1)


def test_the_places_of_one_sort_reorder_another_tensor():
    x, z = floats(PRIME), floats(PRIME, seed=1)
    statements = "v, p = TopK<largest = 0>(x, k) y = GatherElements(z, p)"
    got = run(model_of(statements, "y", {"k": np.array([PRIME])}, x=x, z=z), *MANY, x=x, z=z)
    assert_same_bits(got["y"], z[np.argsort(x, kind="stable")])


LONG_AXES = [((1 << 18,), 0), ((PRIME,), 0), ((3, PRIME), 1), ((2, PRIME, 2), 1)]


@pytest.mark.parametrize(("shape", "axis"), LONG_AXES)
@pytest.mark.parametrize("dtype", ["f4", "i4"])
def test_argmax_and_argmin_keep_the_first_or_the_last(shape, axis, dtype):
    x = draw(shape, dtype)
    statements = f"""a = ArgMax<axis = {axis}, keepdims = 0>(x)
        b = ArgMin<axis = {axis}, keepdims = 0, select_last_index = 1>(x)"""
    model = model_of(statements, "a, b", x=x)
    ends = x.copy()
    np.moveaxis(ends, axis, 0)[:-1] = 0
    for values in (x, np.nan_to_num(x), ends):
        got = run(model, *MANY, x=values)
        np.testing.assert_array_equal(got["a"], values.argmax(axis))
        np.testing.assert_array_equal(
            got["b"], shape[axis] - 1 - np.flip(values, axis).argmin(axis)
        )


@pytest.mark.parametrize(("shape", "axis"), LONG_AXES)
@pytest.mark.parametrize("dtype", ["f4", "i4"])
def test_running_sums_are_rounded_once(shape, axis, dtype):
    """These sums are exact in float64, and not in float32."""
    x = np.round(floats(*shape) * 1e6).astype(dtype)
    statements = "y = CumSum(x, a) z = CumSum<reverse = 1, exclusive = 1>(x, a)"
    got = run(model_of(statements, "y, z", {"a": np.array(axis)}, x=x), *MANY, x=x)
    sums = np.cumsum(x.astype(np.int64), axis)
    np.testing.assert_array_equal(got["y"], sums.astype(dtype))
    np.testing.assert_array_equal(got["z"], (sums.take([-1], axis) - sums).astype(dtype))


COMBINERS = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}


def scattered(reduction, table, places, updates):
    result = table.copy()
    if reduction == "none":
        result[places] = updates
    else:
        COMBINERS[reduction].at(result, places, updates)
    return result


def scatter_inputs(table_shape, index_shape, update_shape, axis, dtype):
    """Small whole numbers, whose sums are exact in any order. No update reaches place 1."""
    random = np.random.default_rng(0)
    length = table_shape[axis]
    index = random.integers(-length, length, index_shape)
    index[index % length == 1] = 0
    table = random.integers(-9, 9, table_shape).astype(dtype)
    np.moveaxis(table, axis, 0)[1] = -0.0
    return {
        "t": table,
        "i": index,
        "u": (2 * random.integers(-9, 9, update_shape) + 1).astype(dtype),
    }


@pytest.mark.parametrize(
    ("table", "count", "reduction", "dtype"),
    [
        ((7,), PRIME, "add", "f4"),
        ((7,), PRIME, "mul", "i4"),
        ((1001, 3), PRIME, "max", "f8"),
        ((33, 9), PRIME, "min", "i8"),
        ((33, 9), 1 << 17, "add", "f4"),
        ((1001,), PRIME, "none", "f2"),
        ((15_013,), PRIME, "add", "f4"),
        ((1001, 9), PRIME, "add", "f4"),
        ((200_003, 2), PRIME, "none", "f4"),
        ((20_011, 11), 70_001, "add", "f4"),
        ((20_011, 11), 1 << 16, "none", "f4"),
    ],
)
def test_scatters_of_rows(table, count, reduction, dtype):
    inputs = scatter_inputs(table, (count, 1), (count, *table[1:]), 0, dtype)
    model = model_of(f'y = ScatterND<reduction = "{reduction}">(t, i, u)', **inputs)
    expected = scattered(reduction, inputs["t"], inputs["i"][:, 0], inputs["u"])
    assert_same_bits(run(model, *MANY, **inputs)["y"], expected)


@pytest.mark.parametrize("length", [5, 9001, 100_003])
@pytest.mark.parametrize(
    ("shape", "axis", "reduction"),
    [((PRIME,), 0, "add"), ((3, 70_001), 1, "none"), ((2, 70_001, 3), 1, "add")],
)
def test_scatters_of_elements(shape, axis, reduction, length):
    inputs = scatter_inputs((*shape[:axis], length, *shape[axis + 1 :]), shape, shape, axis, "f4")
    statement = f'y = ScatterElements<axis = {axis}, reduction = "{reduction}">(t, i, u)'
    places = list(np.indices(shape))
    places[axis] = inputs["i"]
    expected = scattered(reduction, inputs["t"], tuple(places), inputs["u"])
    assert_same_bits(run(model_of(statement, **inputs), *MANY, **inputs)["y"], expected)


@pytest.mark.parametrize("reduction", ["max", "min"])
def test_scatters_of_bools(reduction):
    inputs = scatter_inputs((7,), PRIME, PRIME, 0, "f4")
    inputs["t"], inputs["u"] = np.full(7, reduction == "min"), inputs["u"] > 0
    model = model_of(f'y = ScatterElements<reduction = "{reduction}">(t, i, u)', **inputs)
    expected = scattered(reduction, inputs["t"], inputs["i"], inputs["u"])
    assert_same_bits(run(model, *MANY, **inputs)["y"], expected)


@pytest.mark.parametrize("length", [7, 100_003])
@pytest.mark.parametrize("place", [0, -1])
def test_an_index_out_of_range_fails_the_run(length, place):
    inputs = scatter_inputs((2, length), (2, PRIME), (2, PRIME), 1, "f4")
    inputs["i"][0, place] = length
    model = model_of('y = ScatterElements<axis = 1, reduction = "add">(t, i, u)', **inputs)
    message = f"index {length} is out of range for an axis of length {length}"
    refused("run", model, *feed(**inputs), *MANY, "-o", "out", naming=[message])


def test_gradients():
    t, w = np.round(floats(20_011, 9)), np.round(floats(PRIME, 9) * 4)
    i = np.random.default_rng(0).integers(-len(t), len(t), PRIME)
    text = """g (float[N, 9] t, int64[M] i, float[M, 9] w, float[M] x) => (float y) {
        rows = Gather(t, i) weighted = Mul(rows, w) a = ReduceSum<keepdims = 0>(weighted)
        top, p = TopK(x, k) sums = CumSum(top, zero) b = ReduceSum<keepdims = 0>(sums)
        y = Add(a, b) }"""
    model = differentiate(write(text, k=np.array([PRIME]), zero=np.array(0)), "y", "t,x")
    x = floats(PRIME)
    got = run(model, *MANY, t=t, i=i, w=w, x=x)
    np.testing.assert_array_equal(got["t_grad"], scattered("add", np.zeros_like(t), i, w))
    np.testing.assert_array_equal(got["x_grad"][np.argsort(-x, kind="stable")], range(PRIME, 0, -1))


def all_forms():
    """A model with every form, on values whose sums depend on their order, and its inputs."""
    random = np.random.default_rng(0)
    inputs = {"x": floats(PRIME, dtype=np.float64), "i": random.integers(0, 99, PRIME)}
    inputs |= {"j": random.integers(0, PRIME, PRIME), "t": np.zeros(99)}
    statements = """e = Neg(x) sums = CumSum(e, zero) best = ArgMax(e) values, places = TopK(e, k)
        small = ScatterElements<reduction = "add">(t, i, e)
        large = ScatterElements<reduction = "add">(x, j, e)"""
    constants = {"k": np.array([PRIME]), "zero": np.array(0)}
    outputs = "sums, best, values, places, small, large"
    return model_of(statements, outputs, constants, **inputs), inputs


def test_the_bits_do_not_depend_on_the_workers():
    model, inputs = all_forms()
    alone, many = run(model, *CPU, "--workers", 1, **inputs), run(model, *MANY, **inputs)
    for name, expected in alone.items():
        assert_same_bits(many[name], expected)


@pytest.mark.parametrize("seed", range(1, 5))
def test_the_bits_do_not_depend_on_the_grids(seed):
    model, inputs = all_forms()
    drawn = run(model, *MANY, "--random-grids", seed, **inputs)
    for name, expected in run(model, *MANY, **inputs).items():
        assert_same_bits(drawn[name], expected)


@needs_mpi
def test_the_bits_do_not_depend_on_the_ranks():
    model, inputs = all_forms()
    alone, shared = run(model, *MANY, **inputs), outputs_on(3, model, *feed(**inputs), *MANY)
    for name, expected in alone.items():
        assert_same_bits(shared[name], expected)


def vector_graph(statement, outputs="y", **constants):
    return write(f"g (float[{1 << 28}] x) => ({outputs}) {{ {statement} }}", **constants)


def scatter_graph(op, rows, *width):
    count = 1 << 24
    index = [count, 1] if op == "ScatterND" else [count, *width]
    ports = f"float{[rows, *width]} t, int64{index} i, float{[count, *width]} u"
    return write(f'g ({ports}) => (y) {{ y = {op}<reduction = "add">(t, i, u) }}')


def gather_gradient(rows, width):
    ports = f"float[{rows}, {width}] t, int64[{1 << 24}] i, float[{1 << 24}, {width}] w"
    statements = "r = Gather(t, i) p = Mul(r, w) y = ReduceSum<keepdims = 0>(p)"
    return differentiate(write(f"g ({ports}) => (float y) {{ {statements} }}"), "y", "t")


LARGE_GRAPHS = {
    "sort": lambda: vector_graph("y, p = TopK(x, k)", "y, p", k=np.array([1 << 28])),
    "top 100": lambda: vector_graph("y, p = TopK(x, k)", "y, p", k=np.array([100])),
    "CumSum": lambda: vector_graph("y = CumSum(x, a)", a=np.array(0)),
    "ArgMax": lambda: vector_graph("y = ArgMax(x)"),
    "elements, small table": lambda: scatter_graph("ScatterElements", 1000),
    "elements, medium table": lambda: scatter_graph("ScatterElements", 1 << 18),
    "elements, large table": lambda: scatter_graph("ScatterElements", 1 << 24),
    "elements of a matrix": lambda: scatter_graph("ScatterElements", 1 << 22, 4),
    "rows, small table": lambda: scatter_graph("ScatterND", 1000, 16),
    "rows, medium table": lambda: scatter_graph("ScatterND", 1 << 16, 16),
    "rows, large table": lambda: scatter_graph("ScatterND", 1 << 22, 16),
    "Gather's gradient": lambda: gather_gradient(1 << 20, 16),
}


@pytest.mark.parametrize("name", LARGE_GRAPHS)
def test_there_is_work_for_most_of_a_large_node(name):
    model = LARGE_GRAPHS[name]()
    words = ["plan", model, "--json", *CPU, "--ranks", 1, "--core-gflops", 100]
    fewer, many = (json.loads(weft(*words, "--workers", workers).stdout) for workers in (16, 64))
    assert many["work_s"] / many["critical_path_s"] >= 48
    # Tasks that each went through all of the input would make four times the work.
    assert many["work_s"] < 2.5 * fewer["work_s"]
