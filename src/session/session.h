/* Sessions: a checked model, with the plans and packed weights that its runs reuse.
 *
 * session.c makes a session and performs one run. options.h sets its options, feed.h checks and
 * binds the inputs, and agreement.h compares them across ranks. context_pool.h lets runs overlap
 * and be cancelled, and async.h has the threads for runs that the caller does not wait for. The
 * public calls that start a run are in src/api/run.c. */
#pragma once

#include "src/session/async.h"
#include "src/session/context_pool.h"
#include "src/session/feed.h"

/* The last choice of the inputs to cut into batches, which src/batch/in_memory.c keeps here so that
 * each run need not search again. The pool's lock guards it. */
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
    bool is_agreed;              /* its ranks have compared their models */
    _Atomic unsigned fork_depth; /* of the process that the pool and the queue belong to */
};

/* Resets the pool and queue of a session that came through a fork. Public calls start with it. */
void session_adopt(weft_session *session);

/* Both take a runtime from run_token_acquire, and ignore the option "batch". `sink` may be NULL. A
 * dry run plans and packs weights, but computes no output. */
weft_error *session_run_on(weft_session *session, runtime *runtime, const weft_request *request,
                           const weft_part_sink *sink);
weft_error *session_run_dry(weft_session *session, runtime *runtime, const weft_binding *inputs,
                            size_t input_count);
