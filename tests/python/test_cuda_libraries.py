"""Whole models through cuDNN's backward convolutions and cuSOLVER, on the stand-in for CUDA."""

import numpy as np
import pytest
import scipy.linalg

from command import feed, floats, refused
from text_models import assert_close, differentiate, run, write

CONVOLUTIONS = """
m (float[n,4,13,13] x, float[6,4,3,3] v, float[5,6,3,3] w, float[7,5,1,1] u) => (float y) {
    a = Conv<strides = [2, 2], pads = [1, 0, 0, 1]>(x, v)
    b = Tanh(a)
    c = Conv<pads = [1, 1, 1, 1]>(b, w)
    d = Conv<strides = [2, 2]>(c, u)
    e = Mul(d, d)
    y = ReduceSum<keepdims = 0>(e)
}"""


@pytest.mark.parametrize(("devices", "batch"), [(1, 4), (2, 5)])
def test_a_convolutions_gradients_need_no_patches(stand_in, devices, batch):
    shapes = {"x": (batch, 4, 13, 13), "v": (6, 4, 3, 3), "w": (5, 6, 3, 3), "u": (7, 5, 1, 1)}
    inputs = {name: floats(*shape) / 4 for name, shape in shapes.items()}
    path = differentiate(write(CONVOLUTIONS), "y", "x,v,w,u")
    expected = run(path, "--devices", "cpu", **inputs)
    log = stand_in(devices=devices)
    for name, got in run(path, "--devices", "cuda", **inputs).items():
        assert_close(got, expected[name], 1e-5)
    launches = log.take().launches(by="detail")
    assert launches["cudnn_backward_data"] >= 2
    assert launches["cudnn_backward_filter"] >= 3
    assert launches["unfold"] == launches["fold"] == 0


FACTORS = """
m (double[n,n] a, double[n,n] s) => (double[n,n] l, double[n,n] x, double[n,n] q, double[n,n] r) {
    [root] l = ai.weft.Cholesky(s)
    [solve] x = ai.weft.Solve(a, s)
    q, r = ai.weft.QR(a)
}"""
IN_TILES = ("--devices", "cuda", "--tile", 40)


def matrices():
    a = floats(100, 100, dtype=np.float64)
    return {"a": a, "s": a @ a.T + 100 * np.eye(100)}


@pytest.mark.parametrize("devices", [1, 2])
def test_factorisations_run_without_the_cpu(stand_in, devices):
    log = stand_in(devices=devices)
    a, s = (inputs := matrices()).values()
    got = run(write(FACTORS), *IN_TILES, **inputs)
    assert_close(got["l"], scipy.linalg.cholesky(s, lower=True), 1e-13)
    assert_close(a @ got["x"], s, 1e-11)
    assert_close(got["q"] @ got["r"], a, 1e-13)
    assert_close(got["q"].T @ got["q"], np.eye(100), 1e-13)
    counts = log.take()
    routines = {"cusolver_potrf", "cusolver_getrf", "cusolver_geqrf", "cublas_trsm"}
    assert routines <= set(counts.launches(by="detail"))
    assert counts.bytes("download") < 1.1 * sum(result.nbytes for result in got.values())


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("s", ["'root'", "not positive definite, at pivot 57"]),
        ("a", ["'solve'", "singular, at pivot 57"]),
    ],
)
def test_a_bad_matrix_names_the_node_and_the_pivot(stand_in, name, words):
    stand_in()
    inputs = matrices()
    inputs[name][:, 57] = 0
    refused("run", write(FACTORS), *feed(**inputs), *IN_TILES, "-o", "out", naming=words)
