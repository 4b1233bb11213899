/* A session, as its parts share it: session.c makes it and performs one run, lanes.c lets runs
 * overlap and be cancelled, and background.c has the threads for those that nobody waits in. */
#pragma once

#include "src/session/async.h"
#include "src/session/context_pool.h"
#include "src/session/feed.h"

/* A session's last choice of the inputs to cut, which saves following the rows again. The lock of
 * its lanes guards it. */
typedef struct cut_memo {
    bool *is_cut; /* by input that was given; NULL before the first choice */
    size_t count;
    digest key;
} cut_memo;

struct weft_session {
    program *program;
    port_index inputs, outputs;
    context_pool pool;
    run_queue queue;
    cut_memo cuts;
    bool is_agreed;              /* its ranks have found that they have one model */
    _Atomic unsigned fork_depth; /* of the process that the lanes and the queue belong to */
};

/* Makes a session that came through a fork this process's own. Every public function starts so. */
void session_adopt(weft_session *session);

/* On a redeemed runtime, whatever the option "batch" says. */
weft_error *session_run_on(weft_session *session, runtime *runtime, const weft_request *request,
                           const weft_part_sink *sink);
weft_error *session_run_dry(weft_session *session, runtime *runtime, const weft_binding *inputs,
                            size_t input_count);
