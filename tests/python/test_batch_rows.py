"""--batch gives what one run does, or refuses the model and names the node that mixes its rows."""

import shutil

import numpy as np
import onnx
import onnx.parser
import pytest
from onnx import numpy_helper

from command import feed, floats, refused
from text_models import assert_close, differentiate, run

ROWS, BATCH = 11, 4  # as many as x has columns
HEADER = '<ir_version: 9, opset_import: ["" : 20, "ai.weft" : 1, "ai.onnx.ml" : 3]>'
CONSTANTS = {
    "w": floats(4, 4),
    "table": floats(64, 4),
    "kernel": floats(2, 1, 2, 2),
    "gates": floats(1, 16, 4),
    "zero": np.int64(0),
    "one": np.int64(1),
    "three": np.int64(3),
    "yes": np.bool_(True),
    "axis0": np.int64([0]),
    "axis1": np.int64([1]),
    "last": np.int64([-1]),
    "far": np.int64([-1000]),
}
# The number of rows and their places, as exporters compute them.
COUNT = "shape = Shape (x)  n = Gather (shape, zero)  places = Range (zero, n, one) "
STEP = "(int64 i, bool go, float[] v) => (bool on, float[] u"


def write(nodes, inputs="float[n,4] x", outputs="float[] y", **constants):
    model = onnx.parser.parse_model(f"{HEADER} m ({inputs}) => ({outputs}) {{ {nodes} }}")
    for name, value in {**CONSTANTS, **constants}.items():
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(value), name))
    onnx.save(model, "model.onnx")
    return "model.onnx"


def ints(*values):
    return f"Constant <value_ints = {list(values)}> ()"


def assert_batches_agree(path, batch=BATCH, **inputs):
    whole, batched = run(path, **inputs), run(path, "--batch", batch, **inputs)
    assert whole.keys() == batched.keys()
    for name, expected in whole.items():
        assert_close(batched[name].astype(float), expected.astype(float), 1e-5)


def assert_refused(path, naming, batch=BATCH, **inputs):
    shutil.rmtree("out", ignore_errors=True)
    refused("run", path, *feed(**inputs), "-o", "out", "--batch", batch, naming=naming)


@pytest.mark.parametrize(
    "ports",
    [
        "float[queries,4] q, float[docs,4] d",
        "float[docs,4] d, float[queries,4] q",
        "float[n,4] q, float[n,4] d",
        "float[?,4] d, float[?,4] q",
        "float[10,4] q, float[docs,4] d",
    ],
)
def test_an_input_on_another_axis_stays_whole(ports):
    nodes = "t = Transpose (d)  s = MatMul (q, t)  y = ArgMax <axis = 1, keepdims = 0> (s)"
    q, d = floats(100, 4), floats(100, 4, seed=1)
    got = run(write(nodes, ports, "int64[] y"), "--batch", 10, q=q, d=d)
    np.testing.assert_array_equal(got["y"], np.argmax(q @ d.T, axis=1))


def test_an_input_on_another_axis_stays_whole_for_a_scalar_and_for_single_rows():
    q, d, weights = floats(12, 4), floats(12, 4, seed=1), floats(12, 1)
    nodes = "t = Transpose (d)  s = MatMul (q, t)  p = Mul (s, k)"
    ports = "float[{},4] q, float[docs,4] d, float[samples,1] k"
    write(nodes + " y = ReduceSum <keepdims = 0> (p)", ports.format("n"), "float y")
    got = run("model.onnx", "--batch", 4, q=q, d=d, k=weights)
    assert_close(got["y"], (q @ d.T * weights).reshape(3, -1).sum(axis=1), 1e-5)
    write(nodes + " y = Neg (p)", ports.format(1))
    got = run("model.onnx", "--batch", 1, q=q, d=d, k=weights)
    assert_close(got["y"], -(q @ d.T) * weights, 1e-5)


def test_inputs_on_one_axis_are_cut_whatever_their_names():
    nodes = "t = Transpose (d)  s = MatMul (a, t)  m = ReduceMax (s, axis1)  y = Sum (m, b, c)"
    write(nodes, "float[i,4] d, float[j,4] a, float[k,1] b, float[?,4] c")
    sizes = {"d": 4, "a": 4, "b": 1, "c": 4}
    inputs = {name: floats(ROWS, size, seed=ord(name)) for name, size in sizes.items()}
    assert_batches_agree("model.onnx", **inputs)


MIXERS = {
    "ReduceMean": "m = ReduceMean (x, axis0)  y = Sub (x, m)",
    "ReduceMax": "m = ReduceMax <keepdims = 0> (x)  y = Div (x, m)",
    "CumSum": "y = CumSum (x, zero)",
    "MatMul": "t = Transpose (x)  y = MatMul (t, x)",
    "Gemm": "s = Gemm <transB = 1> (x, x)  y = ReduceMax (s, axis1)",
    "Softmax": "y = Softmax <axis = 0> (x)",
    "Slice": "y = Slice (x, last, far, axis0, last)",
    "Transpose": "y = Transpose (x)",
    "LSTM": """s = Unsqueeze (x, axis1)  h = LSTM <hidden_size = 4> (s, gates, gates)
        y = Flatten (h)""",
    "BatchNormalization": """g = Gather (w, one)
        y, mean, variance = BatchNormalization <training_mode = 1> (x, g, g, g, g)""",
    "Gather": COUNT + "next = Add (places, one)  i = Mod (next, n)  y = Gather (x, i)",
    "GatherElements": COUNT
    + """column = Unsqueeze (places, axis1)  shift = Cast <to = 7> (x)
        i = Add (column, shift)  y = GatherElements (x, i)""",
    "Unique": "u = Unique (x)  s = ReduceSum (u)  y = Add (x, s)",
    "Pow": "p = NonZero (x)  s = Size (p)  y = Pow (x, s)",
    "Scan": """start = Gather (w, zero)  total, y = Scan (start, x) <num_scan_inputs = 1,
        body = b (float[] s, float[] r) => (float[] t, float[] u) {
            t = Add (s, r)  u = Neg (t) }>""",
    "ReduceMin": f"""y = Loop (three, "", x) <body = b {STEP}) {{
        on = Identity (go)  m = ReduceMin (v, axis0)  u = Sub (v, m) }}>""",
    "ReduceL1": f"""m = ReduceL1 <keepdims = 0> (x)  trips = Cast <to = 7> (m)
        y = Loop (trips, "", x) <body = b {STEP}) {{ on = Identity (go)  u = Sin (v) }}>""",
    "ReduceSum": """s = ReduceSum <keepdims = 0> (x)  c = Cast <to = 9> (s)
        y = If (c) <then_branch = t () => (float[] a) { a = Neg (x) },
                    else_branch = e () => (float[] b) { b = Sin (x) }>""",
    # These read no other row, but would still give another result in batches.
    "Div": COUNT + "f = Cast <to = 1> (n)  y = Div (x, f)",
    "Add": COUNT + "p = Gather (table, places)  y = Add (x, p)",
    "Mul": "n = Shape <end = 1> (x)  p = Slice (table, axis0, n)  y = Mul (x, p)",
}


@pytest.mark.parametrize("culprit", MIXERS)
def test_a_node_that_mixes_rows_is_named(culprit):
    assert_refused(write(MIXERS[culprit]), [f"({culprit}): ", "output 'y'"], x=floats(12, 4))


@pytest.mark.parametrize("culprit", ["ReduceMean", "CumSum", "MatMul", "Transpose", "LSTM", "Add"])
def test_a_fixed_batch_is_no_excuse(culprit):
    assert_refused(write(MIXERS[culprit], "float[4,4] x"), [f"({culprit}): "], x=floats(12, 4))


def test_an_lstm_over_time_is_refused():
    write("y = LSTM <hidden_size = 4> (x, gates, gates)", "float[time,batch,4] x")
    assert_refused("model.onnx", ["(LSTM): it mixes the rows of input 'x'"], x=floats(12, 3, 4))


def test_every_command_refuses():
    write(MIXERS["CumSum"])
    for command in ("bench", "plan"):
        words = [command, "model.onnx", *feed(x=floats(12, 4)), "--batch", BATCH]
        refused(*words, naming=["(CumSum): it mixes the rows"])


def test_gradients_by_an_input_but_not_by_a_weight():
    x = floats(12, 4)
    write("p = MatMul (x, w)  y = Tanh (p)")
    assert_batches_agree(differentiate("model.onnx", "y", "x"), x=x)
    assert_refused(differentiate("model.onnx", "y", "w"), ["mixes the rows", "'w_grad'"], x=x)
    write("y = ReduceMean <keepdims = 0> (x)", outputs="float y")
    assert_refused(differentiate("model.onnx", "y", "x"), ["number of rows", "'x_grad'"], x=x)


KEEPERS = {
    "heads merged with the batch": COUNT
    + f"""a = {ints(-1, 1, 2)}  h = Reshape (x, a)  t = Transpose <perm = [0, 2, 1]> (h)
        s = MatMul (t, h)  p = Softmax (s)  o = MatMul (h, p)  y = Reshape (o, shape)""",
    "the batch merged behind time": f"""t = Transpose (x)  a = {ints(-1, 1)}  f = Reshape (t, a)
        r = Slice (w, axis0, axis1)  p = MatMul (f, r)  b = {ints(4, -1, 4)}  u = Reshape (p, b)
        y = ReduceMax <keepdims = 0> (u, axis0)""",
    "a width from the shape": """s = Shape (x)  f = Cast <to = 1> (s)  k = Gather (f, one)
        y = Div (x, k)""",
    "a token for each row": """n = Shape <end = 1> (x)  s = Concat <axis = 0> (n, axis1)
        r = Gather (w, axis0)  e = Expand (r, s)  p = MatMul (e, w)
        y = Concat <axis = 1> (p, x)""",
    "two batches end to end": """m = Neg (x)  b = Concat <axis = 0> (x, m)  p = MatMul (b, w)
        r = Relu (p)  u, v = Split <num_outputs = 2> (r)  y = Sub (u, v)""",
    "an LSTM, batch first": f"""a = {ints(0, 1, 4)}  r = Reshape (x, a)  b = {ints(1, 3, 1)}
        s = Tile (r, b)  y = LSTM <hidden_size = 4, layout = 1> (s, gates, gates)""",
    "an LSTM between transposes": f"""r = Unsqueeze (x, axis0)  s = Concat <axis = 0> (r, r, r)
        n = Shape <end = 1> (x)  k = {ints(4)}  z = Concat <axis = 0> (axis1, n, k)
        h = ConstantOfShape (z)  o = LSTM <hidden_size = 4> (s, gates, gates, "", "", h, h)
        y = Transpose <perm = [2, 0, 1, 3]> (o)""",
    "windows": f"""a = {ints(0, 1, 2, 2)}  i = Reshape (x, a)  c = ConvTranspose (i, single)
        k = Conv <pads = [1, 1, 1, 1]> (c, kernel)  p = MaxPool <kernel_shape = [2, 2]> (k)
        f = Constant <value_floats = [1.0, 1.0, 2.0, 2.0]> ()
        y = Resize <mode = "linear"> (p, "", f)""",
    "each row's own element, flattened": COUNT
    + """i = ArgMax <axis = 1, keepdims = 0> (x)  k = Gather (shape, one)  o = Mul (places, k)
        j = Add (o, i)  f = Reshape (x, last)  y = Gather (f, j)""",
    "each row's own element, by tuples": COUNT
    + """i = ArgMax <axis = 1> (x)  r = Unsqueeze (places, axis1)  j = Concat <axis = 1> (r, i)
        y = GatherND (x, j)""",
    "a column assigned": COUNT
    + """r = Unsqueeze (places, axis1)  z = Mul (r, zero)  j = Concat <axis = 1> (r, z)
        u = ReduceSum <keepdims = 0> (x, axis1)  y = ScatterND (x, j, u)""",
    "elements assigned by a mask": """z = CastLike (zero, x)  m = Greater (x, z)  p = NonZero (m)
        j = Transpose (p)  g = GatherND (x, j)  u = Sqrt (g)  y = ScatterND (x, j, u)""",
    "one value assigned by a mask": """z = CastLike (zero, x)  m = Greater (x, z)  p = NonZero (m)
        j = Transpose (p)  f = Reshape (m, last)  c = Cast <to = 7> (f)  k = ReduceSum (c)
        u = Expand (z, k)  y = ScatterND (x, j, u)""",
    "a loop": f"""y, s = Loop (three, yes, x) <body = b {STEP}, float[] e) {{ on = Identity (go)
        p = MatMul (v, w)  t = Tanh (p)  u = Add (t, x)  e = Neg (u) }}>""",
    "a loop that slices by its index": f"""y = Loop (three, yes, x) <body = b {STEP}) {{
        on = Identity (go)  s = Unsqueeze (i, axis0)  e = Add (s, one)  c = Slice (x, s, e, axis1)
        u = Concat <axis = 1> (v, c) }}>""",
    "a loop that fills a sequence": """e = SequenceEmpty ()  l = Loop (three, yes, e)
        <body = b (int64 i, bool go, seq(float[]) s) => (bool on, seq(float[]) t) {
            on = Less (i, one)  c = Gather <axis = 1> (x, i)  t = SequenceInsert (s, c) }>
        y = ConcatFromSequence <axis = 1, new_axis = 1> (l)""",
    "a loop over the rows": COUNT
    + """y = Loop (n, yes) <body = b (int64 i, bool go) => (bool on, float[] r) {
        on = Identity (go)  v = Gather (x, i)  r = CumSum (v, zero) }>""",
    "a scan along each row": """s = ReduceSum <keepdims = 0> (x, axis1)
        total, y = Scan (s, x) <num_scan_inputs = 1, scan_input_axes = [1], scan_output_axes = [1],
        body = b (float[] v, float[] c) => (float[] t, float[] u) {
            t = Mul (v, c)  u = Sin (t) }>""",
    "a scan over the rows": """y = Scan (x) <num_scan_inputs = 1,
        body = b (float[] r) => (float[] u) { m = ReduceMean (r)  u = Sub (r, m) }>""",
    "a branch on a shape": """k = Shape <start = 1> (x)  c = Equal (k, axis1)
        y = If (c) <then_branch = t () => (float[] a) { a = CumSum (x, zero) },
                    else_branch = e () => (float[] b) { b = Sin (x) }>""",
    "matrices": f"""a = {ints(0, 2, 2)}  m = Reshape (x, a)  e = ai.weft.Expm (m)  y = Det (e)""",
    "strings": """i = Cast <to = 7> (x)  s = Cast <to = 8> (i)  t = StringConcat (s, s)
        l = ai.onnx.ml.LabelEncoder <keys_strings = ["00", "11"], values_int64s = [1, 2]> (t)
        y = TfIdfVectorizer <mode = "TF", min_gram_length = 1, max_gram_length = 1,
            max_skip_count = 0, ngram_counts = [0], ngram_indexes = [0, 1],
            pool_int64s = [1, 2]> (l)""",
}


@pytest.mark.parametrize("name", KEEPERS)
def test_a_model_that_keeps_its_rows_apart_is_accepted(name):
    assert_batches_agree(write(KEEPERS[name], single=floats(1, 1, 2, 2)), x=floats(ROWS, 4))


@pytest.mark.parametrize(
    "name", ["a loop", "a scan along each row", "a scan over the rows", "a column assigned"]
)
def test_so_is_its_gradient(name):
    assert_batches_agree(differentiate(write(KEEPERS[name]), "y", "x"), x=floats(ROWS, 4))


def test_rows_that_are_sorted_by_group_and_put_back():
    nodes = "g = ArgMax <axis = 1> (x)  y = GroupedMatMul (x, experts, g)"
    model = onnx.load(write(nodes, experts=floats(4, 4, 3)))
    model.opset_import[0].version = 29
    onnx.save(model, "model.onnx")
    assert_batches_agree(differentiate("model.onnx", "y", "x"), x=floats(ROWS, 4))
    assert_refused(differentiate("model.onnx", "y", "experts"), ["mixes"], x=floats(12, 4))


def test_rows_are_followed_through_strings():
    nodes = "s = Cast <to = 8> (x)  f = Cast <to = 1> (s)  y = CumSum (f, zero)"
    assert_refused(write(nodes), ["(CumSum): it mixes"], x=floats(12, 4))


def test_a_whole_input_may_decide_shapes_and_trips():
    nodes = f"""r = Compress <axis = 1> (x, kept)
        y = Loop (trips, "", r) <body = b {STEP}) {{ on = Identity (go)  u = Sin (v) }}>"""
    write(nodes, "float[n,4] x, bool[k] kept, int64 trips")
    inputs = {"kept": np.array([True, False, True, True]), "trips": np.int64(5)}
    assert_batches_agree("model.onnx", x=floats(ROWS, 4), **inputs)


def test_a_reshape_may_fix_the_batch():
    write(f"s = {ints(4, 2, 2)}  y = Reshape (x, s)")
    x = floats(12, 4)
    np.testing.assert_array_equal(run("model.onnx", "--batch", 4, x=x)["y"], x.reshape(12, 2, 2))


def test_a_scalar_may_come_from_the_whole_batch():
    nodes = """y = Neg (x)  f = Reshape (x, last)  z = CastLike (zero, x)  c = Greater (f, z)
        kept = Compress (f, c)  loss = ReduceMean <keepdims = 0> (kept)"""
    x = floats(12, 4)
    got = run(write(nodes, outputs="float[] y, float loss"), "--batch", 4, x=x)
    np.testing.assert_array_equal(got["y"], -x)
    assert_close(got["loss"], [part[part > 0].mean() for part in np.split(x, 3)], 1e-6)


def test_dynamic_quantization_takes_each_batch_its_own_scale():
    write("q, s, z = DynamicQuantizeLinear (x)  y = DequantizeLinear (q, s, z)")
    x = floats(12, 4)
    expected = np.concatenate([run("model.onnx", x=part)["y"] for part in np.split(x, 3)])
    np.testing.assert_array_equal(run("model.onnx", "--batch", 4, x=x)["y"], expected)
    write("q, s, z = DynamicQuantizeLinear (x)  m = ReduceMax (x)  y = Sum (x, s, m)")
    assert_refused("model.onnx", ["(ReduceMax): it mixes"], x=x)


@pytest.mark.parametrize(
    "nodes",
    [
        "y = Slice (x, axis0, limits, axis0)",
        COUNT + "k = Min (n, limit)  c = CastLike (k, x)  d = CastLike (n, x)  "
        "p = Mul (x, c)  y = Div (p, d)",
        COUNT + "i = Div (places, limit)  rows = Gather (table, i)  y = Add (x, rows)",
        COUNT
        + """many = Greater (n, limit)  y = If (many) <
            then_branch = a () => (float[] u) { u = Softmax <axis = 0> (x) },
            else_branch = b () => (float[] v) { v = Neg (x) }>""",
    ],
)
def test_a_model_that_changes_only_with_many_rows_is_refused(nodes):
    path = write(nodes, limit=np.int64(100), limits=np.int64([100]))
    assert_refused(path, ["output 'y'", "row"], x=floats(300, 4))


@pytest.mark.parametrize(
    "index",
    [
        "half = Div (k, three)  i = Sub (places, half)",
        "gap = Sub (k, j)  i = Add (places, gap)",
        "missing = Equal (k, three)  back = Sub (places, one)  i = Where (missing, back, places)",
    ],
)
def test_data_that_chooses_a_neighbour_is_refused(index):
    path = write(f"{COUNT} {index}  y = Gather (x, i)", "float[n,4] x, int64[n] k, int64[n] j")
    k = np.arange(ROWS) % 4
    assert_refused(path, ["Gather", "mixes the rows"], x=floats(ROWS, 4), k=k, j=k)


def test_each_rows_last_token_by_its_length():
    nodes = """flat = Flatten <axis = 2> (x)  starts = Mul (places, three)  back = Sub (k, one)
        i = Add (starts, back)  y = Gather (flat, i)"""
    path = write(COUNT + nodes, "float[n,3,4] x, int64[n] k")
    assert_batches_agree(path, x=floats(40, 3, 4), k=np.arange(40) % 3 + 1)


def test_the_user_chooses_where_nothing_shows_what_to_cut():
    nodes = "y = Relu (x)  total = ReduceSum <keepdims = 0> (m)"
    path = write(nodes, "float[?,4] x, float[?] m", "float[] y, float total")
    inputs = {"x": floats(12, 4), "m": np.ones(12, np.float32)}
    assert_refused(path, ["input 'm'", "--cut"], **inputs)
    assert run(path, "--batch", 4, "--cut", "x,m", **inputs)["total"].tolist() == [4] * 3
    assert run(path, "--batch", 4, "--cut", "x", **inputs)["total"].tolist() == [12] * 3
    shutil.rmtree("out")
    words = "run", path, *feed(**inputs), "-o", "out", "--cut"
    refused(*words, "x,", "--batch", 4, naming=["no input that has rows is named ''"])
    refused(*words, "x", naming=["--cut needs --batch"], status=2)


def test_the_user_vouches_for_rows_that_cannot_be_followed():
    path = write("s = SplitToSequence (x)  y = ConcatFromSequence <axis = 0> (s)")
    x = floats(ROWS, 4)
    np.testing.assert_array_equal(run(path, "--batch", 4, "--cut", "x", x=x)["y"], x)


def test_a_branch_that_only_a_short_batch_takes():
    nodes = """single = Equal (n, one)  y = If (single) <
        then_branch = a () => (float[] u) { u = Neg (x) },
        else_branch = b () => (float[] v) { v = Relu (x) }>"""
    path = write(COUNT + nodes)
    assert_batches_agree(path, 8, x=floats(42, 4))
    for batch in 8, 1:
        assert_refused(path, ["(If)", "number of rows is 1"], batch, x=floats(41, 4))
