"""Loops that index: one over the rows of tensors, with its gradient, and one over sequences."""

from collections.abc import Callable
from typing import Any

import numpy as np

from problems import Inputs, Problem, Run, jax_peer

ROWS, ITEMS, WIDTH = 20_000, 3_000, 16
TABLE = f"double[{ROWS},{WIDTH}]"

INDEXED = f"""
indexed ({TABLE} w, double[1,{WIDTH}] start) => (double loss, {TABLE} w_grad)
<int64 steps = {{{ROWS}}}, int64[2] shape = {{{ROWS}, {WIDTH}}}, int64[2] axes = {{0, 1}},
 double decay = {{0.5}}> {{
    blank = ConstantOfShape<value = double[1] {{0}}>(shape)
    last, filled = Loop<body = step (int64 i, bool go, double[1,{WIDTH}] state, {TABLE} out)
            => (bool on, double[1,{WIDTH}] next, {TABLE} written) {{
        on = Identity(go)
        row = Gather(w, i)  kept = Mul(decay, state)  both = Add(kept, row)  next = Tanh(both)
        place = Unsqueeze(i, axes)  written = ScatterND(out, place, next)
    }}>(steps, , start, blank)
    loss = ReduceSumSquare<keepdims = 0>(filled)
    w_grad = ai.onnx.preview.training.Gradient<xs = ["w"], zs = ["start"], y = "loss">(w, start)
}}"""

LISTED = f"""
listed (double[{ITEMS},{WIDTH}] w, double[1,{WIDTH}] start) => (double[{ITEMS},{WIDTH}] joined)
<int64 steps = {{{ITEMS}}}> {{
    rows = SplitToSequence(w)  empty = SequenceEmpty<dtype = 11>()
    last, states = Loop<body = step (int64 i, bool go, double[1,{WIDTH}] state, seq(double[]) list)
            => (bool on, double[1,{WIDTH}] next, seq(double[]) longer) {{
        on = Identity(go)
        row = SequenceAt(rows, i)  next = Add(state, row)  longer = SequenceInsert(list, next)
    }}>(steps, , start, empty)
    joined = ConcatFromSequence<axis = 0>(states)
}}"""


def draw(count: int) -> Callable[[np.random.Generator], Inputs]:
    return lambda random: {
        "w": random.standard_normal((count, WIDTH)),
        "start": random.standard_normal((1, WIDTH)),
    }


def with_gradient(jax: Any, fill: Callable[[Any, Any], Any]) -> Callable[..., dict[str, Any]]:
    both = jax.value_and_grad(lambda w, start: (fill(w, start[0]) ** 2).sum())
    return lambda w, start: dict(zip(("loss", "w_grad"), both(w, start), strict=True))


def indexed_in_jax(jax: Any) -> Callable[..., dict[str, Any]]:
    def fill(w: Any, start: Any) -> Any:
        def step(i: Any, carried: Any) -> Any:
            state = jax.numpy.tanh(0.5 * carried[0] + w[i])
            return state, carried[1].at[i].set(state)

        return jax.lax.fori_loop(0, ROWS, step, (start, jax.numpy.zeros_like(w)))[1]

    return with_gradient(jax, fill)


def scanned_in_jax(jax: Any) -> Callable[..., dict[str, Any]]:
    """The same values with no indexing, which only a loop that goes row by row can have."""

    def step(state: Any, row: Any) -> Any:
        state = jax.numpy.tanh(0.5 * state + row)
        return state, state

    return with_gradient(jax, lambda w, start: jax.lax.scan(step, start, w)[1])


def listed_in_onnx_runtime(inputs: Inputs, threads: int) -> Run:
    import onnx.parser
    import onnxruntime

    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : 20]> {LISTED}')
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return lambda: {"joined": session.run(None, inputs)[0]}


PROBLEMS = {
    "indexed-loop-gradient": Problem(
        INDEXED, draw(ROWS), {"jax": jax_peer(indexed_in_jax), "jax-scan": jax_peer(scanned_in_jax)}
    ),
    "sequence-loop": Problem(LISTED, draw(ITEMS), {"onnxruntime": listed_in_onnx_runtime}),
}
