"""Sparse matrices of a million rows: conjugate gradients, and products of other kinds."""

from collections.abc import Callable
from typing import Any

import numpy as np

from problems import Inputs, Problem, Run, jax_peer

SIDE, STEPS, SHIFT = 1000, 30, 0.01
ROWS = SIDE**2
ENTRIES = 5 * ROWS - 4 * SIDE
VECTOR = f"double[{ROWS}]"


def scipy_sparse() -> Any:
    """SciPy is imported late, so that it takes none of JAX's memory."""
    import scipy.sparse

    return scipy.sparse


def laplacian() -> Any:
    sparse = scipy_sparse()
    line = sparse.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(SIDE, SIDE))
    return (sparse.kronsum(line, line) + SHIFT * sparse.eye_array(ROWS)).tocsr()


def solver_text(matrix: str, product: str) -> str:
    """`product` makes `image` of `p`."""
    state = f"{VECTOR} x, {VECTOR} r, {VECTOR} p, double norm"
    following = f"{VECTOR} next_x, {VECTOR} next_r, {VECTOR} next_p, double next_norm"
    return f"""
    solve ({matrix}, {VECTOR} b) => ({VECTOR} solution)
    <int64 steps = {{{STEPS}}}, int64[1] shape = {{{ROWS}}}> {{
        zeros = ConstantOfShape<value = double[1] {{0}}>(shape)
        first_norm = MatMul(b, b)
        solution, residual, direction, last_norm = Loop<body = step (
            int64 i, bool go, {state}
        ) => (bool on, {following}) {{
            on = Identity(go)
            {product}
            curvature = MatMul(p, image)  alpha = Div(norm, curvature)
            move = Mul(alpha, p)  next_x = Add(x, move)
            change = Mul(alpha, image)  next_r = Sub(r, change)
            next_norm = MatMul(next_r, next_r)  beta = Div(next_norm, norm)
            kept = Mul(beta, p)  next_p = Add(next_r, kept)
        }}>(steps, , zeros, b, b, first_norm)
    }}"""


def draw_coordinates(random: np.random.Generator) -> Inputs:
    matrix = laplacian().tocoo()
    rows, columns = matrix.row.astype(np.int64), matrix.col.astype(np.int64)
    b = random.standard_normal(ROWS)
    return {"values": matrix.data, "rows": rows, "columns": columns, "b": b}


def solver_in_jax(jax: Any) -> Callable[..., dict[str, Any]]:
    def run(values: Any, rows: Any, columns: Any, b: Any) -> dict[str, Any]:
        def step(state: Any, _: None) -> Any:
            x, r, p, norm = state
            image = jax.ops.segment_sum(values * p[columns], rows, ROWS)
            alpha = norm / (p @ image)
            x, r = x + alpha * p, r - alpha * image
            next_norm = r @ r
            return (x, r, r + next_norm / norm * p, next_norm), None

        start = jax.numpy.zeros_like(b), b, b, b @ b
        return {"solution": jax.lax.scan(step, start, length=STEPS)[0][0]}

    return run


def solver_in_scipy(inputs: Inputs, _threads: int) -> Run:
    """It updates its vectors in place, as scipy.sparse.linalg.cg does."""
    matrix, b = inputs["A"], inputs["b"]

    def run() -> dict[str, Any]:
        x, r, p, norm = np.zeros_like(b), b.copy(), b.copy(), b @ b
        for _ in range(STEPS):
            image = matrix @ p
            alpha = norm / (p @ image)
            x += alpha * p
            r -= alpha * image
            norm, last_norm = r @ r, norm
            p *= norm / last_norm
            p += r
        return {"solution": x}

    return run


# Ten products in a row, as in a power iteration or a random walk
POWERS = 10


def power_problem(draw_matrix: Callable[[np.random.Generator], Any], *columns: int) -> Problem:
    dense = f"double{[ROWS, *columns]}"
    text = f"""
    power (double[{ROWS},{ROWS}] A, {dense} start) => ({dense} last) <int64 steps = {{{POWERS}}}> {{
        last = Loop<body = step (int64 i, bool go, {dense} x) => (bool on, {dense} next) {{
            on = Identity(go)  next = MatMul(A, x)
        }}>(steps, , start)
    }}"""

    def draw(random: np.random.Generator) -> Inputs:
        return {"A": draw_matrix(random), "start": random.standard_normal((ROWS, *columns))}

    def in_scipy(inputs: Inputs, _threads: int) -> Run:
        def run() -> dict[str, Any]:
            x = inputs["start"]
            for _ in range(POWERS):
                x = inputs["A"] @ x
            return {"last": x}

        return run

    return Problem(text, draw, {"scipy": in_scipy})


def with_random_columns(random: np.random.Generator, rows: Any) -> Any:
    places = rows.astype(np.int32), random.integers(0, ROWS, len(rows), np.int32)
    return scipy_sparse().csr_array((random.random(len(rows)), places), (ROWS, ROWS))


def draw_scattered(random: np.random.Generator) -> Any:
    return with_random_columns(random, np.repeat(np.arange(ROWS), 5))


def draw_uneven(random: np.random.Generator) -> Any:
    """The lengths of the rows fall as a power, so the first 1% hold nearly half of the entries."""
    return with_random_columns(random, np.floor(ROWS * random.random(5 * ROWS) ** 6))


COORDINATES = f"double[{ENTRIES}] values, int64[{ENTRIES}] rows, int64[{ENTRIES}] columns"
SPELLED_OUT = """near = Gather(p, columns)  terms = Mul(values, near)
    image = ScatterElements<reduction = "add">(zeros, rows, terms)"""
# A step reads a matrix in CSR form, and reads or writes a vector eleven times.
SOLVER_BYTES = STEPS * (12 * ENTRIES + (4 + 11 * 8) * ROWS)
PROBLEMS = {
    "cg": Problem(
        solver_text(COORDINATES, SPELLED_OUT),
        draw_coordinates,
        {"jax": jax_peer(solver_in_jax)},
        SOLVER_BYTES,
    ),
    "cg-csr": Problem(
        solver_text(f"double[{ROWS},{ROWS}] A", "image = MatMul(A, p)"),
        lambda random: {"A": laplacian(), "b": random.standard_normal(ROWS)},
        {"scipy": solver_in_scipy},
        SOLVER_BYTES,
    ),
    "sparse-scattered": power_problem(draw_scattered),
    "sparse-uneven": power_problem(draw_uneven),
    "sparse-16-columns": power_problem(lambda _: laplacian(), 16),
}
