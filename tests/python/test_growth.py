"""What a session keeps, as shapes change and as tiles multiply."""

import numpy as np
import pytest

from command import floats
from library import import_weft
from text_models import assert_close, write

weft = import_weft()
MIB = 1 << 20


def test_the_plans_of_many_lengths_stay_within_the_limit():
    text = "m (float[t,1,8] x) => (float[] y) { y = LSTM <hidden_size = 8> (x, w, r) }"
    path = write(text, w=floats(1, 32, 8), r=floats(1, 32, 8))
    limited, free = weft.InferenceSession(path, memory_limit="24M"), weft.InferenceSession(path)
    for length in range(190, 210):
        feed = {"x": floats(length, 1, 8)}
        np.testing.assert_array_equal(limited.run(None, feed), free.run(None, feed))
        assert limited.counter("plan_bytes") < 12 * MIB
    assert free.counter("plan_bytes") > 24 * MIB


def test_one_plan_that_passes_the_limit_is_refused():
    text = "m (float[t,1,8] x) => (float[] y) { y = LSTM <hidden_size = 8> (x, w, r) }"
    path = write(text, w=floats(1, 32, 8), r=floats(1, 32, 8))
    session = weft.InferenceSession(path, memory_limit="70M")
    with pytest.raises(weft.Error, match=r"planning needs over 70\.0 MiB"):
        session.run(None, {"x": floats(40_000, 1, 8)})
    assert session.run(None, {"x": floats(1000, 1, 8)})[0].shape == (1000, 1, 1, 8)


def test_the_handles_of_many_tiles_count_against_the_limit():
    path = write("m (float[] x) => (float[] y) { y = Sin (x) }")
    with pytest.raises(weft.Error, match=r"the limit is 20\.0 MiB"):
        weft.InferenceSession(path, memory_limit="20M", tile=7).run(None, {"x": floats(100_000)})


@pytest.mark.parametrize("options", [{}, {"memory_limit": "32M"}, {"memory_limit": "22M"}])
@pytest.mark.parametrize("transposed", [0, 1])
def test_weights_are_packed_once_for_every_shape(options, transposed):
    """The weights take over half of either limit. Products of few rows are cut by columns."""
    weights = {f"w{i}": floats(1030, 1030, seed=i) / 32 for i in range(4)}
    nodes = "".join(f"h{i + 1} = Gemm <transB = {transposed}> (h{i}, w{i})  " for i in range(4))
    path = write(f"m (float[n,1030] h0) => (float[n,1030] h4) {{ {nodes} }}", **weights)
    session, sizes = weft.InferenceSession(path, workers=2, backend="simd", **options), set()
    for rows in 3, 1, 40, 20, 100, 3:
        expected = x = floats(rows, 1030)
        for w in weights.values():
            expected = expected @ (w.T if transposed else w).astype(np.float64)
        assert_close(session.run(None, {"h0": x})[0], expected, 1e-5)
        sizes.add(session.counter("weight_bytes"))
    assert len(sizes) == 1 and 16 * MIB < sizes.pop() < 17 * MIB
    assert session.counter("plans") == 5


@pytest.mark.parametrize("last", ["Gather (t, i)", "ReduceMax (t)"])
def test_a_step_that_reads_twenty_thousand_tiles(last):
    x, i = floats(140_000), np.random.default_rng(0).integers(0, 140_000, 140_000)
    path = write(f"m (float[] x, int64[] i) => (float[] y) {{ t = Neg (x)  y = {last} }}")
    (y,) = weft.InferenceSession(path, tile=7).run(None, {"x": x, "i": i})
    np.testing.assert_array_equal(y, -x[i] if "Gather" in last else -x.min())
