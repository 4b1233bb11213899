"""The linear algebra ops against PyTorch and SciPy: values, gradients, residuals and errors."""

import json

import numpy as np
import pytest
import scipy.linalg
import torch

from command import feed, floats, refused, weft
from text_models import TYPE_NAMES, assert_close, counters, differentiate, run, write

TOLERANCES = {np.float32: 1e-4, np.float64: 1e-8}
F64 = np.float64
LA = torch.linalg


def model(statements, inputs, outputs, dtype=F64, **constants):
    ins, outs = (", ".join(f"{TYPE_NAMES[dtype]}[] {n}" for n in x) for x in (inputs, outputs))
    statements = statements.replace("@", "ai.weft.")
    return write(f"g ({ins}) => ({outs}) {{ {statements} }}", **constants)


def orthogonal(rows, columns, seed):
    return np.linalg.qr(floats(rows, columns, seed=seed, dtype=F64))[0]


def general(m, n, condition=3.0, seed=0):
    k = min(m, n)
    return orthogonal(m, k, seed) * np.geomspace(1, 1 / condition, k) @ orthogonal(n, k, seed + 9).T


def definite(n, _, condition=3.0, seed=0):
    q = orthogonal(n, n, seed)
    a = q * np.geomspace(1, 1 / condition, n) @ q.T
    return (a + a.T) / 2


def triangular(n, _, seed=0):
    """Both triangles are filled, so that reading the wrong one shows."""
    return np.eye(n) + floats(n, n, seed=seed, dtype=F64) / (2 * n)


def near_unit_determinant(n, _, seed=0):
    return general(n, n, seed=seed) * 3**0.5


def large_norm(n, _, seed=0):
    return general(n, n, seed=seed) * (1 + 4 * seed)


def triangular_solve(lower, transpose, unit):
    def solve(a, b):
        upper = lower == transpose
        return LA.solve_triangular(a.mT if transpose else a, b, upper=upper, unitriangular=unit > 0)

    attributes = f"lower = {lower}, transpose = {transpose}, unit = {unit}"
    return f"y = @TriangularSolve<{attributes}>(a, b)", solve, triangular


def svd_without_signs(a):
    u, s, vt = LA.svd(a, full_matrices=False)
    return (u * s.square().unsqueeze(-2)) @ vt


def eigh_without_signs(a):
    values, vectors = LA.eigh(a)
    return (vectors * values.square().unsqueeze(-2)) @ vectors.mT


def flat_qr(a):
    return torch.cat([part.flatten() for part in LA.qr(a)])


# Where signs or a symmetry are free, y is made from the results in a way that does not show them.
OPS = {
    "Cholesky": ("y = @Cholesky(a)", LA.cholesky, definite),
    "TriangularSolve": triangular_solve(1, 0, 0),
    "TriangularSolve-upper-unit": triangular_solve(0, 0, 1),
    "TriangularSolve-transposed": triangular_solve(1, 1, 0),
    "Solve": ("y = @Solve(a, b)", LA.solve, general),
    "Inverse": ("y = @Inverse(a)", LA.inv, general),
    "Det": ("y = Det(a)", LA.det, near_unit_determinant),
    "SlogDet": (
        "s, l = @SlogDet(a) y = Mul(s, l)",
        lambda a: torch.mul(*LA.slogdet(a)),
        lambda n, _, seed: 2 * general(n, n, seed=seed),
    ),
    "Expm": ("y = @Expm(a)", LA.matrix_exp, large_norm),
    "Eigh": (
        """w, v = @Eigh(a) w2 = Mul(w, w) row = Unsqueeze(w2, second) left = Mul(v, row)
           vt = Transpose<perm = FLIP>(v) y = MatMul(left, vt)""",
        eigh_without_signs,
        definite,
    ),
    "Diagonal": ("y = @Diagonal(a)", LA.diagonal, general),
    "Lstsq": ("y = @Lstsq(a, b)", lambda a, b: LA.pinv(a) @ b, general),
    "QR": (
        "q, r = @QR(a) p = Reshape(q, last) s = Reshape(r, last) y = Concat<axis = 0>(p, s)",
        flat_qr,
        general,
    ),
    "SVD": (
        """u, s, vt = @SVD(a) s2 = Mul(s, s) row = Unsqueeze(s2, second) left = Mul(u, row)
           y = MatMul(left, vt)""",
        svd_without_signs,
        general,
    ),
}
RECTANGULAR = ("Diagonal", "Lstsq", "QR", "SVD")
# A reproducible plan is cut for many workers, so tiles are wider than panels, and strips wider yet.
MANY_WORKERS = ["--reproducible", "--tile", 8]
# The batch, the rows, the columns, and the flags. Tiles are ragged, and 70 x 5 makes a tree.
SQUARES = [
    ((), 1, 1, []),
    ((2, 3), 5, 5, []),
    ((2,), 11, 11, ["--tile", 4, "--backend", "reference"]),
    ((), 35, 35, ["--tile", 2, "--workers", 4]),
    ((1,), 75, 75, MANY_WORKERS),
    ((), 530, 530, []),
]
OBLONGS = [
    ((2,), 70, 5, ["--tile", 3]),
    ((), 311, 13, MANY_WORKERS),
    ((), 311, 3, MANY_WORKERS),
    ((), 6, 13, ["--tile", 4]),
    ((), 700, 400, []),
]
CASES = [(op, *size) for op in OPS for size in SQUARES + OBLONGS * (op in RECTANGULAR)]


def build(op, batch, dtype):
    statements = OPS[op][0].replace("FLIP", str([*range(len(batch)), len(batch) + 1, len(batch)]))
    inputs = "ab" if "(a, b)" in statements else "a"
    return model(statements, inputs, "y", dtype, second=np.array([-2]), last=np.array([-1])), inputs


@pytest.mark.parametrize(("op", "batch", "m", "n", "flags"), CASES, ids=str)
def test_values_and_gradients(op, batch, m, n, flags):
    _, function, draw = OPS[op]
    a = np.array([draw(m, n, seed=i) for i in range(int(np.prod(batch)))]).reshape(*batch, m, n)
    for dtype, tolerance in TOLERANCES.items():
        path, names = build(op, batch, dtype)
        arrays = dict(zip(names, (a.astype(dtype), floats(m, 3, dtype=dtype)), strict=False))
        leaves = {k: torch.tensor(v.astype(F64), requires_grad=True) for k, v in arrays.items()}
        y = function(*leaves.values())
        cotangent = floats(*y.shape, seed=5, dtype=dtype)
        y.backward(torch.tensor(cotangent.astype(F64)))
        path = differentiate(path, "y", ",".join(names), "--cotangent", "c")
        got = run(path, *flags, c=cotangent, **arrays)
        assert_close(got["y"], y.detach(), tolerance)
        for name, leaf in leaves.items():
            assert_close(got[f"{name}_grad"], leaf.grad, tolerance)


@pytest.mark.parametrize("tile", [2, 5])
def test_higher_derivatives_of_cholesky(tile):
    """The first derivative depends on the factor, and on the cotangent `b`."""
    arrays = {name: floats(5, 5, seed=i, dtype=F64) for i, name in enumerate("bcd")}
    arrays["a"] = definite(5, 5)
    b, c, d, a = (torch.tensor(array, requires_grad=True) for array in arrays.values())
    (first,) = torch.autograd.grad(LA.cholesky((a + a.T) / 2), a, b, create_graph=True)
    second = torch.autograd.grad(first, (a, b), c, create_graph=True)
    third = torch.autograd.grad(second[0], (a, b), d)
    path = model("l = @Cholesky(a) y = Mul(l, b)", "ab", "y")
    path = differentiate(differentiate(path, "y", "a"), "a_grad", "a,b", "--cotangent", "c")
    got = run(path, "--tile", tile, **{name: arrays[name] for name in "abc"})
    assert_close(got["a_grad_grad"], second[0].detach(), 1e-8)
    assert_close(got["b_grad"], second[1].detach(), 1e-8)
    got = run(
        differentiate(path, "a_grad_grad", "a,b", "--cotangent", "d"), "--tile", tile, **arrays
    )
    assert_close(got["a_grad_grad_grad"], third[0], 1e-8)
    assert_close(got["b_grad_grad"], third[1], 1e-8)


@pytest.mark.parametrize("op", OPS)
@pytest.mark.parametrize("shape", [(0, 0), (0, 3, 3)])
def test_empty(op, shape):
    path, names = build(op, shape[:-2], F64)
    arrays = dict(zip(names, (np.zeros(shape), np.zeros((shape[-1], 2))), strict=False))
    expected = OPS[op][1](*map(torch.tensor, arrays.values())).numpy()
    got = run(differentiate(path, "y", "a"), **arrays)
    assert np.array_equal(got["y"], expected)
    assert got["a_grad"].shape == shape


def test_values_against_scipy():
    a, b = general(9, 9), floats(9, dtype=F64)
    statements = """x = @Solve(a, b) q, r = @QR(a) e = @Expm(a) u, s, vt = @SVD(a) d = Det(a)
                    w, v = @Eigh(a) t = @TriangularSolve<lower = 0>(a, b)"""
    expected = {
        "x": scipy.linalg.solve(a, b),
        "r": scipy.linalg.qr(a)[1],
        "e": scipy.linalg.expm(a),
        "s": scipy.linalg.svdvals(a),
        "d": scipy.linalg.det(a),
        "w": scipy.linalg.eigvalsh(a, lower=True),
        "t": scipy.linalg.solve_triangular(a, b),
    }
    got = run(model(statements, "ab", expected), "--tile", 4, a=a, b=b)
    for name, value in expected.items():
        assert_close(got[name], value, 1e-8)


@pytest.mark.parametrize("flags", [[], ["--tile", 50]])
@pytest.mark.parametrize("condition", [1e2, 1e12])
def test_residuals(condition, flags):
    n = 420
    arrays = {"p": definite(n, n, condition), "a": general(n, n, condition)}
    arrays |= {"t": general(40 * 30, 30, condition), "b": floats(n, 4, dtype=F64)}
    statements = "l = @Cholesky(p) q, r = @QR(a) x = @Solve(a, b) u, s, v = @SVD(t)"
    y = run(model(statements, arrays, "lqrxusv"), *flags, **arrays)
    residuals = [
        arrays["p"] - y["l"] @ y["l"].T,
        arrays["a"] - y["q"] @ y["r"],
        np.eye(n) - y["q"].T @ y["q"],
        arrays["t"] - y["u"] * y["s"] @ y["v"],
        (arrays["a"] @ y["x"] - arrays["b"]) / np.linalg.norm(y["x"], 2),
    ]
    # Every matrix has norm 1.
    assert max(np.linalg.norm(r, 2) for r in residuals) <= n * np.finfo(F64).eps


def hard_matrices(n):
    g = floats(n, n, dtype=F64)
    scales = np.geomspace(1e-9, 1, n)
    shuffle = np.random.default_rng(0).permutation(n)
    # Partial pivoting doubles the last column of Wilkinson's matrix at each step.
    wilkinson = np.eye(24) - np.tri(24, k=-1)
    wilkinson[:, -1] = 1
    return {
        "random": g,
        "graded rows": g * scales[:, None],
        "graded columns": g * scales,
        "ill-conditioned": general(n, n, 1e13),
        "low rank": g[:, : n // 3] @ g[: n // 3],
        "hilbert": scipy.linalg.hilbert(n),
        "signs": np.sign(g),
        "growth": scipy.linalg.block_diag(wilkinson, np.eye(n - 24))[shuffle],
        "permutation": np.eye(n)[shuffle],
        "sparse": g * (np.abs(g) > 2.3) + np.eye(n)[::-1],
    }


@pytest.mark.parametrize("name", hard_matrices(30))
def test_panels_in_a_tree_are_as_accurate_as_lapack(name):
    n = 203
    a, b = hard_matrices(n)[name], floats(n, 2, seed=1, dtype=F64)
    path = model("x = @Solve(a, b) q, r = @QR(a)", "ab", "xqr")
    got = run(path, "--reproducible", "--tile", 16, a=a, b=b)

    def residuals(x, q, r):
        norm = np.linalg.norm
        solve = norm(a @ x - b) / (norm(a) * norm(x))
        return np.array([solve, norm(q @ r - a) / norm(a), norm(q.T @ q - np.eye(n)) / n**0.5])

    lapack = residuals(scipy.linalg.lu_solve(scipy.linalg.lu_factor(a), b), *scipy.linalg.qr(a))
    assert (residuals(got["x"], got["q"], got["r"]) <= 2 * lapack + np.finfo(F64).eps).all()


@pytest.mark.parametrize("column", [0, 13, 74])
def test_a_tournament_finds_a_singular_matrix(column):
    a = general(75, 75) * 3**0.5
    a[:, column] = 0
    got = run(differentiate(model("y = Det(a)", "a", "y"), "y", "a"), *MANY_WORKERS, a=a)
    u, s, vt = np.linalg.svd(a)
    assert got["y"] == 0
    cofactors = np.linalg.det(u @ vt) * s[:-1].prod() * np.outer(u[:, -1], vt[-1])
    assert_close(got["a_grad"], cofactors, 1e-10)
    words = ["run", model("y = @Inverse(a)", "a", "y"), *MANY_WORKERS, "-o", "out"]
    refused(*words, *feed(a=a), naming=[f"singular, at pivot {column}"])
    a[60, 1] = np.nan
    refused(*words, *feed(a=a), naming=["NaN or an infinity, at pivot 1\n"])


def test_a_few_large_matrices_each_get_all_the_workers():
    n = 2048
    noise = floats(2, n, n) / n
    a, b = np.eye(n, dtype=np.float32) + noise + noise.swapaxes(1, 2), floats(n, 1)
    path = model("l = @Cholesky(a) y = @TriangularSolve(l, b)", "ab", "y", np.float32)
    expected = [scipy.linalg.solve_triangular(np.linalg.cholesky(x), b, lower=True) for x in a]
    assert_close(run(path, "--reproducible", a=a, b=b)["y"], expected, 1e-4)


def test_the_upper_triangle_is_not_read_by_cholesky_or_its_gradient():
    a, c = definite(75, 75), floats(75, 75, dtype=F64)
    path = differentiate(model("y = @Cholesky(a)", "a", "y"), "y", "a", "--cotangent", "c")
    holes = np.triu(np.full_like(a, np.nan), 1)
    got, expected = (run(path, *MANY_WORKERS, a=a + x, c=c + x) for x in (holes, 0))
    assert np.array_equal(got["y"], expected["y"])
    assert np.array_equal(got["a_grad"], expected["a_grad"])


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_the_qr_of_a_tiny_matrix_squares_no_extreme_value(scale):
    a = general(5, 4)
    got = run(model("q, r = @QR(a)", "a", "qr"), a=a * scale)
    assert_close(got["r"] / scale, np.linalg.qr(a)[1], 1e-14)


def test_the_gradient_through_cholesky_is_symmetric():
    statements = """l = @Cholesky(a) x = @Inverse(l) y = ReduceSumSquare<keepdims = 0>(x)"""
    got = run(differentiate(model(statements, "a", "y"), "y", "a"), a=np.array([[2.0, 1], [1, 2]]))
    assert_close(got["a_grad"], np.array([[-5, 4], [4, -5]]) / 9, 1e-12)


def test_the_gradient_of_repeated_values_is_finite():
    total = "y = ReduceSumSquare<keepdims = 0>(s)"
    a = np.diag([2.0, 2, 0, 0])
    for statement, matrix in [("s, v = @Eigh(a)", a), ("u, s, v = @SVD(a)", np.vstack([a, a]))]:
        got = run(differentiate(model(f"{statement} {total}", "a", "y"), "y", "a"), a=matrix)
        assert_close(got["a_grad"], 2 * matrix, 1e-12)


def test_a_singular_matrix_has_a_determinant():
    path = model("d = Det(a) s, l = @SlogDet(a)", "a", "dsl")
    got = run(path, a=np.array([[1.0, 2], [2, 4]]))
    assert (got["d"], got["s"], got["l"]) == (0, 0, -np.inf)


@pytest.mark.parametrize("flags", [[], ["--tile", 3]])
@pytest.mark.parametrize(
    ("statement", "entry", "words"),
    [
        ("y = @Cholesky(a)", -1, "not positive definite, at pivot 7"),
        ("y = @Inverse(a)", 0, "singular, at pivot 7"),
        ("y = @TriangularSolve(a, a)", 0, "singular, at pivot 7"),
        ("y = @Lstsq(a, a)", 1e-30, "singular, at pivot 7"),
        ("y = @Cholesky(a)", np.nan, "NaN or an infinity, at pivot 7"),
        ("y = @Solve(a, a)", np.nan, "NaN or an infinity, at pivot 7"),
        ("y, r = @QR(a)", np.nan, "NaN or an infinity, at pivot 7"),
        ("y, s, v = @SVD(a)", np.nan, "NaN or an infinity, at pivot 7"),
        ("y, v = @Eigh(a)", np.inf, "NaN or an infinity, at pivot 7"),
        ("y = @Expm(a)", np.nan, "NaN"),
    ],
)
def test_a_bad_matrix_names_the_node_and_the_pivot(statement, entry, words, flags):
    a = np.eye(10)
    a[7, 7] = entry
    path = model(f"[bad] {statement}", "a", "y")
    refused("run", path, *feed(a=a), "-o", "out", *flags, naming=["'bad'", words])


@pytest.mark.parametrize("dtype", TOLERANCES)
def test_the_largest_value_is_finite_and_an_infinity_is_not(dtype):
    path = model("y = @Cholesky(a)", "a", "y", dtype)
    a = np.diag([1, np.finfo(dtype).max]).astype(dtype)
    assert np.isfinite(run(path, a=a)["y"]).all()
    a[1, 1] = np.inf
    refused("run", path, *feed(a=a), "-o", "bad", naming=["an infinity, at pivot 1"])


def test_an_infinite_pivot_is_refused_though_the_solution_is_finite():
    inputs = feed(a=np.diag([1, np.inf]), b=np.ones((2, 1)))
    path = model("y = @TriangularSolve(a, b)", "ab", "y")
    refused("run", path, *inputs, "-o", "out", naming=["an infinity, at pivot 1"])


def test_wrong_shapes_are_refused():
    inputs = feed(a=np.eye(3), b=np.ones((4, 2)))
    path = model("y = @Solve(a, b)", "ab", "y")
    refused("run", path, *inputs, "-o", "out", naming=["[3,3]", "[4,2]"])
    path = model("y = @Cholesky(b)", "ab", "y")
    refused("run", path, *inputs, "-o", "out", naming=["square", "[4,2]"])


def test_small_matrices_share_a_task():
    a = np.broadcast_to(definite(8, 8), (20_000, 8, 8))
    assert 2 <= counters(model("y = @Cholesky(a)", "a", "y"), "--workers", 2, a=a)["tasks"] <= 32


@pytest.mark.parametrize(
    ("statements", "gradient", "cubes"),
    [
        ("t = Transpose(a) y = MatMul(a, t)", False, 1),
        ("l = @Cholesky(a) y = MatMul(l, a)", False, 1 / 3 + 1),
        ("y = @Cholesky(a)", True, 1 / 3 + 2 / 3),
    ],
)
def test_structure_saves_work(statements, gradient, cubes):
    """A dense product takes 2 n^3 operations. Diagonal tiles are dense, and add a little."""
    path = model(statements, "a", "y")
    path = differentiate(path, "y", "a", "--cotangent", "c") if gradient else path
    shapes = ["--shape", "a=3840x3840", *["--shape", "c=3840x3840"] * gradient]
    plan = json.loads(weft("plan", path, *shapes, "--json").stdout)
    assert cubes <= plan["flops"] / 3840**3 <= 1.25 * cubes
