"""The order in which Einsum takes its products."""

import json
import string

import numpy as np
import pytest

from command import floats, weft
from text_models import assert_close, run, write


def chain(count):
    """A ring of matrices, listed so that no neighbours in the list share a label."""
    labels = string.ascii_letters
    terms = [labels[i] + labels[(i + 1) % count] for i in range(count)]
    return ",".join(terms[::2] + terms[1::2]) + "->"


@pytest.mark.parametrize(
    ("equation", "lengths"),
    [
        ("ij,jk,k->i", {}),
        ("i,j,ij->", {}),
        ("pi,qj,rk,sl,ijkl->pqrs", dict.fromkeys("pqrsijkl", 12)),
        ("bi,bj,ijk,bk->b", {"b": 100, "i": 20, "j": 30, "k": 2}),
        ("ab,cd,ef,gh,ij,bc,de,fg,hi->aj", {}),
        (chain(16), dict.fromkeys(string.ascii_letters, 10)),
    ],
)
def test_the_order_costs_no_more_than_numpy_s(equation, lengths):
    terms = equation.split("->")[0].split(",")
    shapes = {f"x{i}": [lengths.get(label, 60) for label in term] for i, term in enumerate(terms)}
    arrays = {k: floats(*v, seed=i, dtype=np.float64) for i, (k, v) in enumerate(shapes.items())}
    ports = ", ".join(f"double{shape} {name}" for name, shape in shapes.items())
    statement = f'y = Einsum<equation = "{equation}">({", ".join(shapes)})'
    path = write(f"g ({ports}) => (double[] y) {{ {statement} }}")
    order, report = np.einsum_path(equation, *arrays.values(), optimize=("greedy", 1 << 30))
    assert_close(
        run(path, **arrays)["y"], np.einsum(equation, *arrays.values(), optimize=order), 1e-11
    )
    flops = float(report.split("Optimized FLOP count:")[1].split()[0])
    assert json.loads(weft("plan", path, "--json").stdout)["flops"] <= 1.5 * flops
