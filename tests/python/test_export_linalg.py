"""The recipe in examples/ that exports torch.linalg calls."""

import numpy as np
import pytest
import torch
from export_linalg import export

from text_models import assert_close, run

LA = torch.linalg


class Everything(torch.nn.Module):
    def forward(self, a, b):
        definite = a @ a.mT
        root = LA.cholesky(definite)
        return (
            LA.solve_triangular(root, b, upper=False),
            LA.solve(a, b) + LA.inv(a) @ b,
            LA.lstsq(b, a).solution,
            LA.matrix_exp(a / 8),
            LA.qr(b).R,
            LA.svd(b, full_matrices=False).S,
            LA.eigh(definite).eigenvalues,
            LA.slogdet(a).logabsdet,
        )


def inputs(n):
    generator = torch.Generator().manual_seed(n)
    a, b = (torch.randn(n, k, dtype=torch.float64, generator=generator) for k in (n, 3))
    return a + 4 * torch.eye(n), b


@pytest.mark.filterwarnings("ignore")
def test_the_export_matches_pytorch_at_two_sizes():
    names = [f"y{i}" for i in range(8)]
    n = torch.export.Dim("n", min=4)
    options = {"input_names": ["a", "b"], "output_names": names}
    export(Everything(), inputs(5), "model.onnx", dynamic_shapes=({0: n, 1: n}, {0: n}), **options)
    for a, b in (inputs(6), inputs(9)):
        got = run("model.onnx", a=np.asarray(a), b=np.asarray(b))
        for name, expected in zip(names, Everything()(a, b), strict=True):
            assert_close(got[name], expected, 1e-8)
