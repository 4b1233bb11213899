"""Linear algebra in float64: as ONNX models, and as the same functions in PyTorch and SciPy."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Arrays = dict[str, NDArray[Any]]

HEADER = '<ir_version: 9, opset_import: ["" : 20, "ai.weft" : 1, "ai.onnx.preview.training" : 1]>'

# Minus the log likelihood of a Gaussian process with a squared-exponential kernel, less a constant.
# `logs` has the logarithms of the kernel's sharpness, its height, and the noise.
GAUSSIAN_PROCESS = """
(double[n, d] x, double[n, 1] t, double[3] logs) => (double y, double[3] logs_grad)
<double two = {2}, int64 zero = {0}, int64 one = {1}, int64[1] second = {1}> {
    settings = Exp(logs)
    sharpness, height, noise = Split<num_outputs = 3>(settings)
    lengths = ReduceSumSquare(x, second)
    across = Transpose(lengths)
    xt = Transpose(x)
    products = MatMul(x, xt)
    twice = Mul(products, two)
    sums = Add(lengths, across)
    nearness = Sub(twice, sums)
    exponent = Mul(nearness, sharpness)
    shape = Exp(exponent)
    signal = Mul(shape, height)
    size = Shape(x)
    n = Gather(size, zero)
    columns = Range(zero, n, one)
    rows = Unsqueeze(columns, second)
    on_diagonal = Equal(rows, columns)
    noisy = Add(signal, noise)
    kernel = Where(on_diagonal, noisy, signal)
    root = ai.weft.Cholesky(kernel)
    white = ai.weft.TriangularSolve(root, t)
    misfit = ReduceSumSquare<keepdims = 0>(white)
    pivots = ai.weft.Diagonal(root)
    log_pivots = Log(pivots)
    volume = ReduceSum<keepdims = 0>(log_pivots)
    half_misfit = Div(misfit, two)
    y = Add(half_misfit, volume)
    logs_grad = ai.onnx.preview.training.Gradient<xs = ["logs"], zs = ["x", "t"], y = "y">
                (logs, x, t)
}"""

GRAPHS = {
    "dgemm": "(double[n, n] x) => (double[n, n] y) { y = MatMul(x, x) }",
    "cholesky": "(double[n, n] x) => (double[n, n] y) { y = ai.weft.Cholesky(x) }",
    # Both peers' determinants are an LU factorisation and little else, as weft's is.
    "lu": "(double[n, n] x) => (double y) { sign, y = ai.weft.SlogDet(x) }",
    "qr": "(double[n, n] x) => (double[n, n] q, double[n, n] r) { q, r = ai.weft.QR(x) }",
    "gaussian-process": GAUSSIAN_PROCESS,
}


def write(name: str, path: Path) -> None:
    import onnx.parser

    onnx.save(onnx.parser.parse_model(f"{HEADER} graph {GRAPHS[name]}"), path)


def draw(name: str, random: np.random.Generator, shape: tuple[int, ...]) -> Arrays:
    x = random.standard_normal(shape)
    if name == "gaussian-process":
        return {"x": x, "t": np.sin(x[:, :1]), "logs": np.array([-1.0, 0, -2])}
    return {"x": x + x.T + 4 * len(x) ** 0.5 * np.eye(len(x)) if name == "cholesky" else x}


def torch_gaussian_process(x: Any, t: Any, logs: Any) -> dict[str, Any]:
    import torch

    sharpness, height, noise = logs.requires_grad_().exp()
    lengths = x.square().sum(1, keepdim=True)
    kernel = torch.exp((2 * x @ x.T - lengths - lengths.T) * sharpness) * height
    kernel.diagonal().add_(noise)
    root = torch.linalg.cholesky(kernel)
    white = torch.linalg.solve_triangular(root, t, upper=False)
    y = white.square().sum() / 2 + root.diagonal().log().sum()
    return {"logs_grad": torch.autograd.grad(y, logs)[0], "y": y.detach()}


def load_pytorch(model: Path, workers: int, _once: bool) -> Callable[[Arrays], Arrays]:
    import torch

    torch.set_num_threads(workers)
    functions: dict[str, Callable[..., dict[str, Any]]] = {
        "dgemm": lambda x: {"y": x @ x},
        "cholesky": lambda x: {"y": torch.linalg.cholesky(x)},
        "lu": lambda x: {"y": torch.linalg.slogdet(x)[1]},
        "qr": lambda x: dict(zip("qr", torch.linalg.qr(x), strict=True)),
        "gaussian-process": torch_gaussian_process,
    }

    def run(inputs: Arrays) -> Arrays:
        tensors = {name: torch.from_numpy(array) for name, array in inputs.items()}
        return {name: y.numpy() for name, y in functions[model.parent.name](**tensors).items()}

    return run


def load_openblas(model: Path, _workers: int, _once: bool) -> Callable[[Arrays], Arrays]:
    """The threaded OpenBLAS inside SciPy. It is handed transposes where those need no copy."""
    from scipy import linalg

    def log_determinant(x: NDArray[Any]) -> Any:
        factors, _ = linalg.lu_factor(x.T, check_finite=False)
        return np.log(np.abs(factors.diagonal())).sum()

    functions: dict[str, Callable[[NDArray[Any]], Arrays]] = {
        "dgemm": lambda x: {"y": linalg.blas.dgemm(1, x.T, x.T).T},
        "cholesky": lambda x: {"y": linalg.lapack.dpotrf(x.T)[0].T},
        "lu": lambda x: {"y": log_determinant(x)},
        "qr": lambda x: dict(zip("qr", linalg.qr(x, check_finite=False), strict=True)),
    }
    return lambda inputs: functions[model.parent.name](inputs["x"])
