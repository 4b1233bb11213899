"""Batches of matrices: tiny ones side by side in vectors, and what becomes of one that fails."""

import numpy as np
import onnxruntime
import pytest

from command import feed, floats, refused, weft
from ranks import messages, needs_mpi, on_ranks
from text_models import TYPE_NAMES, assert_close, differentiate, run, write

F64 = np.float64
LA = np.linalg


def model(statements, outputs="y", dtype=F64):
    name = TYPE_NAMES[dtype]
    ports = ", ".join(f"{name}[] {output}" for output in outputs)
    return write(
        f"g ({name}[] a, {name}[] b) => ({ports}) {{ {statements.replace('@', 'ai.weft.')} }}"
    )


def definite(*batch, n):
    a = floats(*batch, n, n, dtype=F64)
    return a @ a.mT / n + np.eye(n)


@pytest.mark.parametrize("dtype", [np.float32, F64])
@pytest.mark.parametrize("n", [1, 3, 8, 16])
def test_a_tiny_matrix_has_the_same_bits_however_its_batch_is_cut(n, dtype):
    a, b = definite(7, 43, n=n), floats(7, 43, n, n, seed=1, dtype=F64)
    b = (b + 3 * np.eye(n)[::-1] * n**0.5).astype(dtype)
    statements = """p = MatMul(a, b) m = Add(p, a) l = @Cholesky(a) x = @Solve(b, a) i = @Inverse(b)
        d = Det(b) q, r = @QR(b) w, v = @Eigh(a)"""
    path, a = model(statements, "mlxidqrwv", dtype), a.astype(dtype)
    got = run(path, a=a, b=b)
    q, r = LA.qr(b)
    expected = {"m": a @ b + a, "l": LA.cholesky(a), "x": LA.solve(b, a), "i": LA.inv(b)}
    expected |= {"d": LA.det(b), "q": q, "r": r, "w": LA.eigvalsh(a)}
    tolerance = 100 * np.finfo(dtype).eps
    for name, value in expected.items():
        assert_close(got[name], value, tolerance)
    assert_close(got["v"] * got["w"][..., None, :] @ got["v"].mT, a, tolerance)
    cut = run(path, "--random-grids", 1, a=a, b=b)
    part = run(path, a=a[2:, 5:8], b=b[2:, 5:8])
    for name, value in got.items():
        assert np.array_equal(cut[name], value), name
        assert np.array_equal(part[name], value[2:, 5:8]), name


@pytest.mark.parametrize("scale", [1e-300, 1, 1e300])
def test_tiny_eigenproblems_that_are_hard(scale):
    turn = LA.qr(floats(5, 5, dtype=F64))[0]
    spectra = [[0] * 5, [1] * 5, [1, 1, 1, 2, 2], [-1, 1, -1, 1, 0], np.geomspace(1e-20, 1, 5)]
    a = np.array([turn * values @ turn.T for values in spectra] + [np.diag([3.0, 1, 2, 1, 0])])
    got = run(model("w, v = @Eigh(a)", "wv"), a=a * scale, b=a)
    assert_close(got["w"] / scale, LA.eigvalsh(a), 1e-14)
    assert_close(got["v"].mT @ got["v"], np.broadcast_to(np.eye(5), a.shape), 1e-14)
    assert_close(got["v"] * (got["w"] / scale)[:, None] @ got["v"].mT, a, 1e-14)


@pytest.mark.parametrize(("dtype", "scale"), [(np.float32, 1e-9), (F64, 1e-20)])
def test_small_eigenvalues_beside_large_ones_keep_their_digits(dtype, scale):
    """As of a covariance whose variables have different units."""
    large, small = definite(9, n=2), scale * definite(9, n=3)
    a = np.zeros((9, 5, 5), dtype)
    a[:, :2, :2], a[:, 2:, 2:] = large, small
    got = run(model("w, v = @Eigh(a)", "w", dtype), a=a, b=a)["w"]
    expected = np.concatenate([LA.eigvalsh(small), LA.eigvalsh(large)], axis=1)
    np.testing.assert_allclose(got, expected, rtol=20 * np.finfo(dtype).eps)


def with_bad_matrix(batch, n, place, value):
    """Row and column n - 2 of one matrix are 0, apart from the diagonal."""
    a = definite(*batch, n=n)
    a[place][n - 2] = a[place][:, n - 2] = 0
    a[place][n - 2, n - 2] = value
    return {"a": a, "b": floats(n, 2, dtype=F64)}


# Each fails on that value.
FAILURES = [
    ("y = @Cholesky<>(a)", -1),
    ("y = @Solve<>(a, b)", 0),
    ("y = @TriangularSolve<>(a, b)", 0),
    ("y = @Inverse<>(a)", np.nan),
    ("y = @Lstsq<>(a, b)", 0),
    ("s, y = @SlogDet<>(a)", np.inf),
    ("q, y = @QR<>(a)", np.nan),
    ("y, v = @Eigh<>(a)", np.nan),
    ("u, y, v = @SVD<>(a)", np.nan),
    ("y = @Expm<>(a)", np.nan),
]
GIVES_NAN = '<on_failure = "nan">'
# Tiny matrices, LAPACK's, and panels with trees.
LAYOUTS = [((5, 7), 4, ["--random-grids", 2]), ((3, 2), 20, []), ((3, 2), 40, ["--tile", 2])]


@pytest.mark.parametrize(("batch", "n", "flags"), LAYOUTS, ids=str)
@pytest.mark.parametrize(("statement", "value"), FAILURES)
def test_a_failure_names_its_matrix_or_gives_nan_for_it(statement, value, batch, n, flags):
    place = (2, batch[1] - 1)
    inputs, path = with_bad_matrix(batch, n, place, value), model(statement.replace("<>", ""))
    named = f"matrix [2,{place[1]}] of the batch"
    refused("run", path, *feed(**inputs), "-o", "bad", *flags, naming=[named])
    expected = run(differentiate(path, "y", "a"), *flags, **with_bad_matrix(batch, n, place, 1))
    path = differentiate(model(statement.replace("<>", GIVES_NAN)), "y", "a")
    got = run(path, *flags, **inputs)
    read = np.tri(n, dtype=bool) if "Cholesky" in statement else ...
    assert np.isnan(got["y"][place][read] if got["y"][place].ndim else got["y"][place]).all()
    assert np.isnan(got["a_grad"][place]).any()
    for name, array in got.items():
        array[place] = expected[name][place]
        assert_close(array, expected[name], 1e-12)


def test_a_long_batch_and_a_few_large_matrices_name_theirs():
    path = model("y = @Cholesky(a)")
    inputs = feed(**with_bad_matrix((300, 1000), 3, (271, 828), -1))
    refused("run", path, *inputs, "-o", "out", naming=["matrix [271,828] of", "pivot 1"])
    a = np.array([np.eye(2048, dtype=np.float32)] * 2)
    a[1, 300, 300] = -1
    path = model("y = @Cholesky(a)", dtype=np.float32)
    words = ["run", path, *feed(a=a, b=a[0, 0]), "-o", "out", "--reproducible"]
    refused(*words, naming=["matrix [1] of", "pivot 300"])


@pytest.mark.parametrize(("statement", "value"), FAILURES[:7])
def test_one_matrix_in_tiles_is_nan_throughout(statement, value):
    path = model(statement.replace("<>", GIVES_NAN))
    y = run(path, "--reproducible", "--tile", 8, **with_bad_matrix((), 75, (), value))["y"]
    assert np.isnan(y[np.tril_indices(75)] if "Cholesky" in statement else y).all()


@needs_mpi
def test_ranks_name_the_matrix():
    inputs = feed(**with_bad_matrix((90, 1000), 3, (83, 7), -1))
    result = on_ranks(3, "run", model("y = @Cholesky(a)"), *inputs, "-o", "out", status=1)
    assert "matrix [83,7] of the batch is not positive definite" in messages(result)[0]


@pytest.mark.parametrize(("statement", "value"), [FAILURES[i] for i in (0, 1, 3, 6)])
def test_on_devices(stand_in, statement, value):
    stand_in(devices=2)
    flags = ["--devices", "cuda", "--random-grids", 1]
    inputs = with_bad_matrix((5, 3), 6, (4, 1), value)
    words = ["run", model(statement.replace("<>", "")), *feed(**inputs), "-o", "bad", *flags]
    refused(*words, naming=["matrix [4,1] of the batch"])
    path = model(statement.replace("<>", GIVES_NAN))
    np.testing.assert_allclose(
        run(path, *flags, **inputs)["y"], run(path, **inputs)["y"], atol=1e-12
    )


@pytest.mark.parametrize(("statement", "value"), FAILURES[:7])
def test_an_export_gives_nan_too(statement, value):
    inputs, path = with_bad_matrix((3,), 5, 1, value), model(statement.replace("<>", GIVES_NAN))
    weft("export", path, "--shape", "a=3x5x5", "--shape", "b=5x2", "-o", "plain.onnx")
    session = onnxruntime.InferenceSession("plain.onnx")
    (y,) = session.run(None, inputs)
    np.testing.assert_allclose(y, run(path, **inputs)["y"], atol=1e-12)


def test_an_unknown_way_to_fail_is_refused():
    path = model('y = @Cholesky<on_failure = "zero">(a)')
    refused("run", path, *feed(a=np.eye(2), b=np.eye(2)), "-o", "out", naming=["error or nan"])
