/* A session, as its parts share it: session.c makes it and performs one run, lanes.c lets runs
 * overlap and be cancelled, and background.c has the threads for those that nobody waits in. */
#pragma once

#include "src/batch/memory.h"
#include "src/session/async.h"
#include "src/session/context_pool.h"
#include "src/session/feed.h"

struct weft_session {
    program *program;
    port_index inputs, outputs;
    context_pool context_pool;
    run_queue queue;
    cut_memo cuts;
    bool is_agreed;              /* its ranks have found that they have one model */
    _Atomic unsigned fork_depth; /* of the process that the lanes and the queue belong to */
};

/* Makes a session that came through a fork this process's own. Every public function starts so. */
void session_adopt(weft_session *session);

/* Redeems the ticket, and runs the request's bindings on this thread. `sink` may be NULL. */
weft_error *session_perform(weft_session *session, run_token *run_token,
                            const weft_request *request, const weft_part_sink *sink);
/* On a redeemed runtime, whatever the option "batch" says. */
weft_error *session_run_on(weft_session *session, runtime *runtime, const weft_request *asked,
                           const weft_part_sink *sink);
weft_error *session_run_dry(weft_session *session, runtime *runtime, const weft_binding *inputs,
                            size_t input_count);
