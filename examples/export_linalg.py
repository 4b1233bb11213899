"""Exports a PyTorch module that calls torch.linalg, with those calls as weft's ops.

    from export_linalg import export
    export(module, (example,), "model.onnx", input_names=["x"], output_names=["y"])

Further arguments go to torch.onnx.export, `dynamic_shapes` among them.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, linalg
from torch.overrides import TorchFunctionMode


def node(op: str, inputs: Sequence[Tensor], *shapes: Sequence[Any], **attributes: int) -> Any:
    results = torch.onnx.ops.symbolic_multi_out(
        f"ai.weft::{op}",
        inputs,
        attributes,
        dtypes=[inputs[0].dtype] * len(shapes),
        shapes=shapes,
        version=1,
    )
    return results if len(shapes) > 1 else results[0]


def solution_shape(a: Tensor, b: Tensor) -> tuple[Any, ...]:
    if b.dim() == 1:
        return (*a.shape[:-2], a.shape[-1])
    return (*torch.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-1], b.shape[-1])


def reduced_shapes(a: Tensor) -> list[tuple[Any, ...]]:
    *batch, m, n = a.shape
    k = torch.sym_min(m, n)
    return [(*batch, m, k), (*batch, k), (*batch, k, n)]


def solve_triangular(a: Tensor, b: Tensor, *, upper: bool, unitriangular: bool = False) -> Any:
    flags = {"lower": int(not upper), "unit": int(unitriangular)}
    return node("TriangularSolve", [a, b], solution_shape(a, b), **flags)


def svd(a: Tensor, full_matrices: bool = True) -> Any:
    if full_matrices:
        raise ValueError("weft's SVD is the reduced one: pass full_matrices=False")
    return torch.return_types.linalg_svd(node("SVD", [a], *reduced_shapes(a)))


def lstsq(a: Tensor, b: Tensor) -> Any:
    """Gives only the solution, without PyTorch's other results."""
    solution = node("Lstsq", [a, b], solution_shape(a, b))
    return torch.return_types.linalg_lstsq((solution, None, None, None))


# An option that is not named here, such as `left` or `UPLO`, is a TypeError.
TRANSLATIONS: dict[Any, Callable[..., Any]] = {
    linalg.cholesky: lambda a: node("Cholesky", [a], a.shape),
    linalg.eigh: lambda a: torch.return_types.linalg_eigh(node("Eigh", [a], a.shape[:-1], a.shape)),
    linalg.inv: lambda a: node("Inverse", [a], a.shape),
    linalg.lstsq: lstsq,
    linalg.matrix_exp: lambda a: node("Expm", [a], a.shape),
    linalg.qr: lambda a: torch.return_types.linalg_qr(node("QR", [a], *reduced_shapes(a)[::2])),
    linalg.slogdet: lambda a: torch.return_types.linalg_slogdet(
        node("SlogDet", [a], a.shape[:-2], a.shape[:-2])
    ),
    linalg.solve: lambda a, b: node("Solve", [a, b], solution_shape(a, b)),
    linalg.solve_triangular: solve_triangular,
    linalg.svd: svd,
}


class Translation(TorchFunctionMode):
    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        return TRANSLATIONS.get(func, func)(*args, **(kwargs or {}))


class Translated(torch.nn.Module):
    def __init__(self, inner: torch.nn.Module) -> None:
        super().__init__()
        self.inner = inner

    def forward(self, *inputs: Tensor) -> Any:
        with Translation():
            return self.inner(*inputs)


def export(module: torch.nn.Module, example: tuple[Tensor, ...], path: str, **options: Any) -> None:
    if "dynamic_shapes" in options:  # the wrapper takes the inputs as one tuple
        options["dynamic_shapes"] = (tuple(options["dynamic_shapes"]),)
    torch.onnx.export(Translated(module).eval(), example, path, verbose=False, **options)
