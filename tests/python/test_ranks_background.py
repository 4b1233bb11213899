"""Background runs across ranks, one of which is cancelled on one rank alone."""

from pathlib import Path

from command import counting_model
from library import LIBRARY, compile_c
from ranks import launch, needs_mpi

pytestmark = needs_mpi

PROGRAM = r"""
#include <assert.h>
#include <weft.h>

int main(void)
{
    weft_ranks *ranks;
    weft_options *options;
    weft_model *model;
    weft_session *session;
    assert(!weft_ranks_start(&ranks) && !weft_options_create(&options));
    weft_options_spread(options, ranks);
    assert(!weft_options_set(options, "tile", "2") && !weft_model_load("model.onnx", &model));
    assert(!weft_session_create(model, options, &session));

    int64_t counts[] = {INT64_MAX, 5, 7};
    float x[4] = {0}, y[3][4];
    weft_binding bindings[3][3];
    weft_run *runs[3];
    for (int i = 0; i < 3; i++) {
        bindings[i][0] = (weft_binding){"x", {WEFT_FLOAT32, {1, {4}}, x}};
        bindings[i][1] = (weft_binding){"n", {WEFT_INT64, {0}, &counts[i]}};
        bindings[i][2] = (weft_binding){"y", {WEFT_FLOAT32, {1, {4}}, y[i]}};
        weft_request request = {bindings[i], 2, bindings[i] + 2, 1};
        assert(!weft_session_start(session, &request, &runs[i]));
    }
    if (weft_ranks_own(ranks) == 1) {
        weft_run_cancel(runs[1]); /* it is still waiting */
        weft_run_wait(runs[0], 0.5);
        weft_run_cancel(runs[0]);
    }
    assert(weft_error_code(weft_run_finish(runs[0])) == WEFT_CANCELLED);
    assert(weft_error_code(weft_run_finish(runs[1])) == WEFT_CANCELLED);
    assert(!weft_run_finish(runs[2]) && y[2][0] == 7 && y[2][3] == 7);
    weft_session_free(session);
    weft_ranks_free(ranks);
}
"""


def test_a_cancellation_ends_the_same_run_on_every_rank():
    counting_model()
    Path("program.c").write_text(PROGRAM)
    compile_c("program.c", LIBRARY, f"-Wl,-rpath,{LIBRARY.parent}", "-o", "program")
    launch("-n", 2, "./program")
