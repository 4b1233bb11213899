"""Sparse matrices as inputs and initializers, and products that are spelled out, against SciPy."""

import json
import shutil
import zipfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import scipy.sparse
from onnx import TensorProto, helper, numpy_helper

from command import floats, refused, weft
from ranks import counters_on, needs_mpi, on_ranks
from text_models import assert_close, counters, differentiate, write

HEADER = '<ir_version: 9, opset_import: ["" : 20, "ai.onnx.preview.training" : 1]>'
GRADIENT = "ai.onnx.preview.training.Gradient"
VAST = 1_000_000  # a dense matrix of this side needs 7.3 TiB
LARGE = 100_000  # and of this one, 75 GiB
CUTS = [(), ("--tile", 37), ("--random-grids", 5, "--workers", 3), ("--backend", "reference")]


def doubles(*shape, seed=0):
    return floats(*shape, seed=seed, dtype=np.float64)


def coordinates(rows, columns, count, seed=0):
    """In no order, with duplicates, one long row, and a stretch of empty ones."""
    random = np.random.default_rng(seed)
    places = random.integers(0, rows, count)
    places[(places > rows // 3) & (places < rows // 2)] = 1
    return scipy.sparse.coo_array(
        (doubles(count, seed=seed), (places, random.integers(0, columns, count))), (rows, columns)
    )


def matrix(rows, columns, count, seed=0):
    return coordinates(rows, columns, count, seed).tocsr()


def banded(side):
    diagonals = [doubles(side - abs(offset), seed=offset + 9) / 3 for offset in (-9, -1, 0, 1, 9)]
    return scipy.sparse.diags_array(diagonals, offsets=[-9, -1, 0, 1, 9], format="csr")


def feed(**inputs):
    words = []
    for name, value in inputs.items():
        is_sparse = scipy.sparse.issparse(value)
        path = f"{name}.npz" if is_sparse else f"{name}.npy"
        if is_sparse:
            scipy.sparse.save_npz(path, value, compressed=False)
        else:
            np.save(path, value)
        words += ["-i", f"{name}={path}"]
    return words


def outputs():
    load = {".npy": np.load, ".npz": scipy.sparse.load_npz}
    return {file.stem: load[file.suffix](file) for file in Path("out").iterdir()}


def run(path, *flags, **inputs):
    shutil.rmtree("out", ignore_errors=True)
    weft("run", path, *feed(**inputs), "-o", "out", *flags)
    return outputs()


def model(text, **constants):
    return write(text, header=HEADER, **constants)


def store(path, name, value):
    """Turns an input into a sparse initializer."""
    loaded, value = onnx.load(path), value.tocoo()
    kept = [port for port in loaded.graph.input if port.name != name]
    del loaded.graph.input[:]
    loaded.graph.input.extend(kept)
    places = numpy_helper.from_array(np.stack(value.coords, 1).astype(np.int64))
    values = numpy_helper.from_array(value.data, name)
    loaded.graph.sparse_initializer.append(helper.make_sparse_tensor(values, places, value.shape))
    onnx.save(loaded, path)
    return path


def run_with(source, path, *flags, A, **inputs):
    if source == "input":
        return run(path, *flags, A=A, **inputs)
    return run(store(path, "A", A), *flags, **inputs)


def assert_entries(got, pattern, entries):
    """`entries` gives the values from the pattern's rows and columns."""
    pattern = pattern.tocsr()
    assert got.format == "csr"
    assert got.shape == pattern.shape
    assert np.array_equal(got.indptr, pattern.indptr)
    assert np.array_equal(got.indices, pattern.indices)
    np.testing.assert_allclose(got.data, entries(*pattern.tocoo().coords), rtol=1e-10, atol=1e-12)


PRODUCT = "product (double[M,N] A, double[N] x) => (double[M] y) { y = MatMul(A, x) }"
SOURCES = pytest.mark.parametrize("source", ["input", "initializer"])

# Files


@pytest.mark.parametrize("form", ["csr", "csc", "coo"])
@pytest.mark.parametrize(("kind", "index_type"), [("array", np.int32), ("matrix", np.int64)])
def test_files_of_each_format(form, kind, index_type):
    given, x = coordinates(40, 30, 300), doubles(30)
    if form == "coo":
        saved = getattr(scipy.sparse, f"coo_{kind}")(given)
        saved.coords = tuple(part.astype(index_type) for part in saved.coords)
    else:
        # Compressed, but unsorted and with duplicates
        major, minor = given.coords[:: 1 if form == "csr" else -1]
        order, length = np.argsort(major, kind="stable"), given.shape[form == "csc"]
        parts = given.data[order], minor[order], np.searchsorted(major[order], range(length + 1))
        saved = getattr(scipy.sparse, f"{form}_{kind}")(parts, given.shape)
        saved.indices, saved.indptr = (p.astype(index_type) for p in (saved.indices, saved.indptr))
    scipy.sparse.save_npz("given.npz", saved, compressed=kind == "array")
    path = model("""both (double[M,N] A, double[N] x) => (double[M] y, double[M,N] size) {
        y = MatMul(A, x)  size = Abs(A) }""")
    got = run(path, "-i", "A=given.npz", x=x)
    assert_close(got["y"], given @ x, 1e-14)
    assert_close(got["size"], abs(given.toarray()), 1e-14)


@SOURCES
@pytest.mark.parametrize("shape", [(VAST, VAST), (0, 3), (3, 0)])
def test_a_matrix_with_no_entries(source, shape):
    empty = scipy.sparse.csr_array(shape)
    path = differentiate(model(PRODUCT), "y", "A,x")
    got = run_with(source, path, A=empty, x=np.ones(shape[1]))
    assert np.array_equal(got["y"], np.zeros(shape[0]))
    assert np.array_equal(got["x_grad"], np.zeros(shape[1]))
    assert (got["A_grad"].shape, got["A_grad"].nnz) == (shape, 0)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"format": b"bsr"}, "format 'bsr' is not supported"),
        ({"indices": None}, "lacks its array 'indices'"),
        ({"shape": [2, 3, 1]}, "2 axes, got 3"),
        ({"shape": [2, -3]}, "-3"),
        ({"shape": [3, 3]}, "row starts: expected 4, got 3"),
        ({"indptr": [0, 2, 2]}, "from 0 to the 3 entries, got 0 to 2"),
        ({"indptr": [0, 4, 3]}, "row 1 ends before it starts"),
        ({"indices": [0, 3, 1]}, "entry 1 has the column 3, outside the shape [2,3]"),
        ({"indices": np.int32([0, 2, -1]), "indptr": np.int32([0, 2, 3])}, "the column -1"),
        ({"indices": [0.0, 2.0, 1.0]}, "expected int32 or int64, got float64"),
        ({"data": [1.0, 2.0]}, "column indices: expected 2, got 3"),
        ({"data": [1j, 2, 3]}, "data.npy"),
        ({"data": [1, 2, 3]}, "expected float64, got int64"),
        ({"shape": [2, 4]}, "inner dimensions differ"),
    ],
)
def test_a_damaged_file_names_the_cause(changes, message):
    members = {"format": b"csr", "shape": [2, 3], "data": [1.0, 2.0, 3.0]}
    members |= {"indices": [0, 2, 1], "indptr": [0, 2, 3]} | changes
    np.savez("bad.npz", **{name: value for name, value in members.items() if value is not None})
    words = model(PRODUCT), "-i", "A=bad.npz", *feed(x=doubles(3))
    refused("run", *words, "-o", "out", naming=[message])


def test_a_sparse_result_does_not_replace_a_file_that_is_read():
    path, given = differentiate(model(PRODUCT), "y", "A"), matrix(40, 30, 300)
    Path("out").mkdir()
    scipy.sparse.save_npz("out/A_grad.npz", given)
    words = "run", path, "-i", "A=out/A_grad.npz", *feed(x=np.ones(30)), "-o", "out"
    refused(*words, naming=["out/A_grad.npz", "would write over"])
    assert np.array_equal(outputs()["A_grad"].data, given.data)
    weft(*words, "--overwrite")
    assert np.array_equal(outputs()["A_grad"].data, np.ones(given.nnz))


def test_a_file_with_a_wrong_checksum():
    scipy.sparse.save_npz("bad.npz", matrix(40, 30, 300), compressed=False)
    contents = bytearray(Path("bad.npz").read_bytes())
    with zipfile.ZipFile("bad.npz") as archive:
        contents[archive.getinfo("data.npy").header_offset + 400] ^= 1
    Path("bad.npz").write_bytes(contents)
    words = model(PRODUCT), "-i", "A=bad.npz", *feed(x=doubles(30))
    refused("run", *words, "-o", "out", naming=["bad.npz", "data.npy", "CRC"])


@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.int32])
def test_other_types(dtype):
    name = {np.float32: "float", np.float16: "float16", np.int32: "int32"}[dtype]
    given = matrix(40, 30, 300)
    given.data = np.round(4 * given.data).astype(np.int64 if dtype == np.int32 else np.float64)
    x = np.round(doubles(30)).astype(dtype)
    got = run(model(PRODUCT.replace("double", name)), A=given, x=x)["y"]
    assert got.dtype == dtype
    assert np.array_equal(got, given @ x.astype(np.float64))


def test_the_sparse_tensor_type_of_onnx():
    ports = [helper.make_sparse_tensor_value_info(n, TensorProto.DOUBLE, [4, "n"]) for n in "AB"]
    graph = helper.make_graph([helper.make_node("Neg", ["A"], ["B"])], "g", ports[:1], ports[1:])
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)]), "model.onnx")
    assert "sparse float64 [4,n]" in weft("show", "model.onnx").stdout
    given = matrix(4, 9, 12)
    scipy.sparse.save_npz("given.npz", given)
    weft("run", "model.onnx", "-i", "given.npz", "-o", "B.npz")
    assert_entries(scipy.sparse.load_npz("B.npz"), given, lambda *_: -given.data)
    weft("run", "model.onnx", "-i", "given.npz", "-o", "B.npy", "--expect", "B.npz")
    assert np.array_equal(np.load("B.npy"), -given.toarray())
    weft("run", "model.onnx", "-i", "given.npz", "--expect", "given.npz", status=1)
    refused("run", "model.onnx", *feed(A=given.T), "-o", "out", naming=["expected [4,n]"])


# Products

SIDES = """sides (double[M,N] A, double[N] x, double[M] u, double[N,K] X, double[K,M] U,
    double[B,N,L] batch) => (double[] ax, double[] ua, double[] aX, double[] Ua, double[] tU,
    double[] Xt, double[] each) {
    ax = MatMul(A, x)  ua = MatMul(u, A)  aX = MatMul(A, X)  Ua = MatMul(U, A)
    tU = Gemm<transA = 1, transB = 1, alpha = 2.0>(A, U)
    Xt = Gemm<transA = 1, transB = 1>(X, A, u)
    each = MatMul(A, batch)
}"""


def check_sides(source, *flags, on=run_with):
    A, x, u = matrix(900, 700, 20_000), doubles(700), doubles(900)
    X, U, batch = doubles(700, 19), doubles(19, 900), doubles(2, 700, 3)
    got = on(source, model(SIDES), *flags, A=A, x=x, u=u, X=X, U=U, batch=batch)
    wanted = {"ax": A @ x, "ua": u @ A, "aX": A @ X, "Ua": U @ A, "tU": 2 * (A.T @ U.T)}
    wanted |= {"Xt": X.T @ A.T + u, "each": np.stack([A @ each for each in batch])}
    for name, value in wanted.items():
        assert_close(got[name], value, 1e-14)
    return got


@SOURCES
def test_products_on_either_side_have_the_same_bits_however_they_are_cut(source):
    first, *others = (check_sides(source, *flags) for flags in CUTS)
    for name, value in first.items():
        assert all(np.array_equal(other[name], value) for other in others)


def test_products_on_a_device():
    if "opencl" not in weft("devices").stdout:
        pytest.skip("there is no OpenCL device")
    A, x, u = matrix(300, 200, 2000), doubles(200, 3), doubles(300)
    path = model("""both (double[M,N] A, double[N,K] x, double[M] u) => (double[] ax, double[] ua) {
        ax = MatMul(A, x)  ua = MatMul(u, A) }""")
    got, wanted = (
        run(path, "--devices", d, "--tile", 64, A=A, x=x, u=u) for d in ("opencl", "cpu")
    )
    assert_close(got["ax"], A @ x, 1e-14)
    assert all(np.array_equal(got[name], wanted[name]) for name in wanted)


@SOURCES
def test_a_vast_matrix_stays_sparse_in_bodies(source):
    A, x = matrix(VAST, VAST, 30_000), doubles(VAST)
    path = model("""bodies (double[N,N] A, double[N] x, bool choice)
        => (double[N] looped, double[N] scanned, double[N] chosen, double[N] sums, double total)
        <int64 three = {3}, double half = {0.5}, double[2] scales = {2, 3}, int64[1] axis = {0}> {
        T = Transpose(A)
        looped, last = Loop<body = step (int64 i, bool go, double[N] v, double[N,N] B)
            => (bool on, double[N] next, double[N,N] halved) {
            on = Identity(go)  w = MatMul(B, v)  back = MatMul(T, w)  next = Add(back, v)
            halved = Mul(B, half)
        }>(three, , x, A)
        scanned = Scan<num_scan_inputs = 1, body = row (double[N] v, double s) => (double[N] next) {
            w = MatMul(A, v)  next = Mul(w, s)
        }>(x, scales)
        picked = If<then_branch = yes () => (double[N,N] one) { one = Sub(last, A) },
                    else_branch = no () => (double[N,N] other) { other = Identity(T) }>(choice)
        chosen = MatMul(picked, x)
        scaled = Mul(T, x)
        sums = ReduceSum<keepdims = 0>(scaled, axis)
        total = ReduceSumSquare<keepdims = 0>(A)
    }""")
    got = run_with(source, path, A=A, x=x, choice=np.bool_(source == "input"))
    v = x
    for i in range(3):
        v = A.T @ (0.5**i * (A @ v)) + v
    assert_close(got["looped"], v, 1e-13)
    assert_close(got["scanned"], 6 * (A @ (A @ x)), 1e-13)
    assert_close(got["chosen"], -0.875 * (A @ x) if source == "input" else A.T @ x, 1e-13)
    assert_close(got["sums"], A.sum(1) * x, 1e-13)
    assert_close(got["total"], (A.data**2).sum(), 1e-13)


@SOURCES
def test_any_other_use_reads_the_dense_matrix(source):
    A = matrix(6, 6, 14)
    path = model("""others (double[N,N] A) => (double[] grown, double[] square, double[] rows,
        double[] stacked, double[] same, double[] turned, double[] item, int64[] size)
        <int64 two = {2}> {
        grown = Exp(A)  square = MatMul(A, A)  same = Identity(A)  turned = Transpose(A)
        size = Shape(A)
        rows = Scan<num_scan_inputs = 1, body = row (double[N] r) => (double[N] e) {
            e = Neg(r) }>(turned)
        none = SequenceEmpty<dtype = 11>()
        list, stacked = Loop<body = step (int64 i, bool go, seq(double[N,N]) old)
            => (bool on, seq(double[N,N]) new, double[N,N] emitted) {
            on = Identity(go)  new = SequenceInsert(old, A)  emitted = Identity(A)
        }>(two, , none)
        item = ConcatFromSequence<axis = 0>(list)
    }""")
    got, dense = run_with(source, path, A=A), A.toarray()
    wanted = {"grown": np.exp(dense), "square": dense @ dense, "rows": -dense.T, "same": dense}
    wanted |= {"stacked": [dense] * 2, "turned": dense.T, "item": np.vstack([dense] * 2)}
    for name, value in (wanted | {"size": [6, 6]}).items():
        assert_close(got[name], value, 1e-14)


@pytest.mark.parametrize("use", ["Exp", "Transpose", "Flatten"])
def test_a_vast_matrix_that_must_be_dense_is_refused(use):
    path = model(f"dense (double[N,N] A) => (double[N,N] y) {{ y = {use}(A) }}")
    words = ["sparse matrix", "[1000000,1000000]", "7.3 TiB", "Exp" if use == "Exp" else ""]
    refused("run", path, *feed(A=matrix(VAST, VAST, 9)), "-o", "out", naming=words)


def test_batches_of_the_dense_factor():
    A, x = matrix(30, 20, 100), doubles(11, 30)
    path = model("rows (double[B,30] x, double[30,20] A) => (double[B,20] y) { y = MatMul(x, A) }")
    assert_close(run(path, "--batch", 4, A=A, x=x)["y"], x @ A, 1e-14)


# Gradients

POWER = """power (double[N,N] A, double[N] x) => (double loss) <int64 three = {3}> {
    last = Loop<body = step (int64 i, bool go, double[N] v) => (bool on, double[N] next) {
        on = Identity(go)  next = MatMul(A, v)
    }>(three, , x)
    loss = ReduceSumSquare<keepdims = 0>(last)
}"""


def check_power_gradient(got, A, x):
    powers = [x, A @ x, A @ (A @ x)]
    backs = [2 * (A @ powers[2])]
    backs += [A.T @ backs[0], A.T @ (A.T @ backs[0])]
    assert_close(got["x_grad"], A.T @ backs[2], 1e-13)
    terms = list(zip(backs, reversed(powers), strict=True))
    assert_entries(got["A_grad"], A, lambda i, j: sum(back[i] * v[j] for back, v in terms))


@SOURCES
@pytest.mark.parametrize("flags", CUTS[:3])
def test_gradients_have_the_pattern(source, flags):
    A, X, U = matrix(900, 700, 20_000), doubles(700, 5), doubles(5, 900)
    path = model("""sides (double[M,N] A, double[N,K] X, double[K,M] U) => (double loss) {
        left = MatMul(A, X)  right = MatMul(U, A)
        one = ReduceSumSquare<keepdims = 0>(left)  other = ReduceSumSquare<keepdims = 0>(right)
        loss = Add(one, other) }""")
    got = run_with(source, differentiate(path, "loss", "A,X,U"), *flags, A=A, X=X, U=U)
    whole = 2 * (A @ X) @ X.T + 2 * U.T @ (U @ A)
    assert_entries(got["A_grad"], A, lambda i, j: whole[i, j])
    assert_close(got["X_grad"], 2 * A.T @ (A @ X), 1e-13)
    assert_close(got["U_grad"], 2 * (U @ A) @ A.T, 1e-13)


@SOURCES
def test_the_gradient_through_a_loop_of_a_vast_matrix(source):
    A, x = banded(LARGE), doubles(LARGE)
    path = differentiate(model(POWER), "loss", "A,x")
    check_power_gradient(run_with(source, path, A=A, x=x), A, x)


@pytest.mark.parametrize(
    "flags", [("--stop-on-nan",), ("--rewrites", "off"), ("--reproducible",), ("--compile", "on")]
)
def test_the_gradient_through_a_loop_with_other_options(flags):
    A, x = banded(5000), doubles(5000)
    check_power_gradient(run(differentiate(model(POWER), "loss", "A,x"), *flags, A=A, x=x), A, x)


def test_checkpoints_give_the_same_gradient():
    A, x = banded(20_000), doubles(20_000)
    path = differentiate(model(POWER.replace("{3}", "{200}")), "loss", "A,x")
    words = path, "--memory-limit", "24M"
    assert counters(*words, *feed(A=A, x=x))["recomputed_iterations"] > 0
    got, wanted = run(*words, A=A, x=x), run(path, A=A, x=x)
    assert np.array_equal(got["x_grad"], wanted["x_grad"])
    assert np.array_equal(got["A_grad"].data, wanted["A_grad"].data)


def test_a_tape_keeps_nothing_as_large_as_the_entries():
    A, x = matrix(2000, 2000, 200_000), doubles(2000)
    words = differentiate(model(POWER), "loss", "A,x"), *feed(A=A, x=x)
    # The tape counts what it shares with the caller: a value, a column and a start, at most.
    assert counters(*words)["peak_tape_bytes"] < 3 * (12 * A.nnz + 64 * 2000)


@SOURCES
@pytest.mark.parametrize("product", ["y = MatMul(A, x)", "loop"])
def test_second_derivatives(source, product):
    if product == "loop":
        product = """y = Loop<body = step (int64 i, bool go, double[N] v)
            => (bool on, double[N] next) { on = Identity(go)  next = MatMul(A, v) }>(one, , x)"""
    A, x = banded(LARGE), doubles(LARGE)
    path = model(f"""twice (double[N,N] A, double[N] x)
        => (double[N,N] first, double[N,N] by_A, double[N] by_x) <int64 one = {{1}}> {{
        {product}
        loss = ReduceSumSquare<keepdims = 0>(y)
        first = {GRADIENT}<xs = ["A"], zs = ["x"], y = "loss">(A, x)
        size = ReduceSumSquare<keepdims = 0>(first)
        by_A, by_x = {GRADIENT}<xs = ["A", "x"], y = "size">(A, x)
    }}""")
    got, y = run_with(source, path, A=A, x=x), A @ x
    pattern = (A != 0).astype(np.float64)
    back = 8 * y * (pattern @ x**2)
    assert_entries(got["first"], A, lambda i, j: 2 * y[i] * x[j])
    assert_entries(got["by_A"], A, lambda i, j: back[i] * x[j])
    assert_close(got["by_x"], A.T @ back + 8 * x * (pattern.T @ y**2), 1e-13)


def test_a_hessian_in_a_sparse_direction():
    A, x = banded(LARGE), doubles(LARGE)
    V = scipy.sparse.csr_array((doubles(A.nnz), A.indices, A.indptr), A.shape)
    path = model(f"""along (double[N,N] A, double[N,N] V, double[N] x) => (double[N,N] turn) {{
        y = MatMul(A, x)  loss = ReduceSumSquare<keepdims = 0>(y)
        first = {GRADIENT}<xs = ["A"], zs = ["x"], y = "loss">(A, x)
        slope = Mul(first, V)
        turn = {GRADIENT}<xs = ["A"], zs = ["x", "V"], y = "slope">(A, x, V)
    }}""")
    assert_entries(run(path, A=A, V=V.tocoo(), x=x)["turn"], A, lambda i, j: 2 * (V @ x)[i] * x[j])


@SOURCES
def test_gradients_through_dense_uses(source):
    A, D = matrix(7, 5, 15), doubles(7, 5)
    path = model("""mixed (double[7,5] A, double[7,5] D) => (double[7,5] y) {
        grown = Exp(A)  masked = Mul(A, D)  y = Add(grown, masked) }""")
    path = store(path, "A", A) if source == "initializer" else path
    inputs = {"D": D} | ({"A": A} if source == "input" else {})
    got = run(differentiate(path, "y", "A,D", "--check", *feed(**inputs)), **inputs)
    assert_entries(got["A_grad"], A, lambda i, j: np.exp(A.data) + D[i, j])
    assert np.array_equal(got["D_grad"], A.toarray())
    weft("run", "model-grad.onnx", *feed(**inputs), "-o", "all.npz")
    assert np.array_equal(np.load("all.npz")["A_grad"], got["A_grad"].toarray())
    weft("bench", "model-grad.onnx", *feed(**inputs), "--repeat", 2)


def test_an_exported_gradient_has_the_pattern_too():
    A, x = matrix(7, 5, 15), doubles(5)
    path = differentiate(store(model(PRODUCT), "A", A), "y", "A,x")
    weft("export", path, "--shape", "x=5", "-o", "exported.onnx")
    _, by_A, by_x = onnxruntime.InferenceSession("exported.onnx").run(None, {"x": x})
    assert np.array_equal(by_A, (A != 0).toarray() * x)
    assert_close(by_x, A.sum(0), 1e-14)


# Products that are spelled out

SPELLINGS = {
    "elements": """near = Gather(v, columns)  terms = Mul(values, near)
        next = ScatterElements<reduction = "add">(base, rows, terms)""",
    "tuples": """near = GatherElements(v, columns)  terms = Mul(near, values)
        tuples = Unsqueeze(rows, last)  next = ScatterND<reduction = "add">(base, tuples, terms)""",
    "matrix": """near = Gather(v, columns)  weights = Unsqueeze(values, last)
        terms = Mul(weights, near)  tuples = Unsqueeze(rows, last)
        size = Shape(terms)  places = Expand(tuples, size)
        next = ScatterElements<reduction = "add">(base, places, terms)""",
}


def spelled_model(spelling, index_type="int64"):
    return model(f"""spelled (double[E] values, {index_type}[E] rows, {index_type}[E] columns,
        double[] base, double[] x, int64 steps) => (double[] y) <int64[1] last = {{1}}> {{
        y = Loop<body = step (int64 i, bool go, double[] v) => (bool on, double[] next) {{
            on = Identity(go)  {SPELLINGS[spelling]}
        }}>(steps, , x)
    }}""")


def spelled_inputs(order, *columns, side=3000, count=40_000, steps=4):
    given = coordinates(side, side, count)
    inputs = {"values": given.data / 9, "rows": given.row, "columns": given.col}
    entries = np.argsort(given.row, kind="stable") if order != "none" else np.arange(count)
    inputs = {
        k: v[entries].astype(v.dtype if k == "values" else np.int64) for k, v in inputs.items()
    }
    if order == "negative":
        inputs["rows"][::1001] -= side
        inputs["columns"][::7] -= side
    dense = {"base": doubles(side, *columns), "x": doubles(side, *columns, seed=1)}
    return inputs | dense | {"steps": np.int64(steps)}


def spelled_in_numpy(values, rows, columns, base, x, steps):
    for _ in range(steps):
        terms, x = (values * x[columns].T).T, base.copy()
        np.add.at(x, rows, terms)
    return x


@pytest.mark.parametrize("spelling", SPELLINGS)
@pytest.mark.parametrize("order", ["sorted", "none", "negative"])
def test_spelled_products_keep_the_order_of_sums(spelling, order):
    inputs = spelled_inputs(order, *[5] * (spelling == "matrix"))
    if spelling == "elements":
        inputs |= {name: inputs[name].astype(np.int32) for name in ("rows", "columns")}
    path = spelled_model(spelling, inputs["rows"].dtype)
    for flags in CUTS[:3]:
        assert np.array_equal(run(path, *flags, **inputs)["y"], spelled_in_numpy(**inputs))


@pytest.mark.parametrize("name", ["rows", "columns"])
def test_a_spelled_index_out_of_range(name):
    inputs = spelled_inputs("sorted")
    inputs[name][30_000] = 3000
    words = spelled_model("elements"), *feed(**inputs), "--workers", 2
    refused("run", *words, "-o", "out", naming=["3000", "out of range"])


def test_indices_that_change_in_a_loop_are_read_again():
    inputs = spelled_inputs("none", steps=3)
    path = model(f"""moving (double[E] first_values, int64[E] first_rows, int64[E] columns,
        double[N] base, double[N] x, int64 steps) => (double[N] y)
        <int64 one = {{1}}, int64 side = {{3000}}> {{
        y, last_rows = Loop<body = outer (int64 i, bool go, double[N] u, int64[E] old)
            => (bool on, double[N] result, int64[E] rows) {{
            on = Identity(go)  moved = Add(old, one)  rows = Mod(moved, side)
            result, last_values = Loop<body = inner (int64 j, bool more, double[N] v,
                double[E] values) => (bool still, double[N] next, double[E] negated) {{
                still = Identity(more)  negated = Neg(values)  {SPELLINGS["elements"]}
            }}>(steps, , u, first_values)
        }}>(steps, , x, first_rows)
    }}""")
    values, rows, x = inputs.pop("values"), inputs.pop("rows"), inputs["x"]
    for i in range(9):
        moved, signed = (rows + 1 + i // 3) % 3000, values * (-1) ** (i % 3)
        x = spelled_in_numpy(signed, moved, inputs["columns"], inputs["base"], x, 1)
    assert np.array_equal(run(path, first_values=values, first_rows=rows, **inputs)["y"], x)


@pytest.mark.parametrize("order", ["sorted", "none"])
def test_gradients_of_a_spelled_product(order):
    inputs = spelled_inputs(order, steps=3)
    path = differentiate(spelled_model("tuples"), "y", "values,x,base")
    got, wanted = run(path, **inputs), run(path, "--rewrites", "off", **inputs)
    for name, value in wanted.items():
        assert_close(got[name], value, 1e-13)


def test_a_loop_compresses_its_matrix_once_and_keeps_no_terms():
    side, count = 20_000, 400_000
    path = spelled_model("elements")
    short, long = (
        counters(path, *feed(**spelled_inputs("none", side=side, count=count, steps=steps)))
        for steps in (4, 14)
    )
    assert long["plans"] == short["plans"]
    # For each entry a step reads a value, a narrow column and the factor. Rows would add 8 bytes.
    assert (long["bytes_touched"] - short["bytes_touched"]) / 10 < 20 * count


# Plans


def predict(*words):
    rates = "--core-gflops", 100, "--core-gbytes", 20
    return json.loads(weft("plan", *words, *rates, "--json").stdout)


def test_crowded_rows_are_cut_by_their_work():
    count = 400_000
    rows = np.arange(count) % (LARGE // 32)
    crowded = scipy.sparse.coo_array(
        (np.ones(count), (rows, np.arange(count) // 4)), (LARGE, LARGE)
    )
    words = model(PRODUCT), *feed(A=crowded, x=doubles(LARGE)), "--ranks", 1, "--workers", 8
    predicted = predict(*words)
    assert predicted["critical_path_s"] < predicted["work_s"] / 3


def test_a_prediction_knows_that_a_loop_compresses_its_matrix():
    given, dense = banded(LARGE).tocoo(), doubles(LARGE)
    indices = {"rows": given.row.astype(np.int64), "columns": given.col.astype(np.int64)}
    words = feed(values=given.data, **indices, base=dense, x=dense, steps=np.int64(100))
    ranks = predict(spelled_model("elements"), *words, "--ranks", 4, "--workers", 1)["ranks"]
    assert max(rank["received_bytes"] for rank in ranks) < 100 * dense.nbytes / 10


# Ranks


@needs_mpi
def test_products_and_gradients_on_ranks():
    def on_three(_, path, **inputs):
        on_ranks(3, "run", path, *feed(**inputs), "-o", "out", "--workers", 1, "--tile", 200)
        return outputs()

    check_sides("input", on=on_three)
    A, x = banded(50_000), doubles(50_000)
    shutil.rmtree("out")
    on_ranks(3, "run", differentiate(model(POWER), "loss", "A,x"), *feed(A=A, x=x), "-o", "out")
    check_power_gradient(outputs(), A, x)


@needs_mpi
def test_ranks_exchange_only_the_rows_that_they_read():
    side = 300_000
    words = model(POWER), *feed(A=banded(side), x=doubles(side)), "--workers", 1
    assert counters_on(2, *words)["bytes_sent"] < 8 * side / 10


@needs_mpi
def test_a_spelled_product_on_ranks():
    inputs = spelled_inputs("none")
    words = spelled_model("elements"), *feed(**inputs), "--workers", 1, "--tile", 500
    on_ranks(2, "run", *words, "-o", "out")
    assert np.array_equal(outputs()["y"], spelled_in_numpy(**inputs))
