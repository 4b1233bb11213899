/* Lets a session's runs overlap, and be cancelled.
 *
 * A runtime serves one run at a time, so a session has a pool of run contexts, each with a runtime.
 * A context is added when all the others are busy. Each has its own plans and tensors, and all
 * share the packed weights and the workers. A run holds a token from when it is asked for until it
 * ends. Any thread may call these functions. */
#pragma once

#include <sys/queue.h>

#include "sched/interp/interpreter.h"

typedef struct run_context run_context;

/* A run's claim on a context. The run owns it, and the pool's lock guards it. */
typedef struct run_token {
    struct context_pool *pool;
    run_context *context; /* NULL while the run waits for one */
    int64_t run_number;
    bool is_cancelled;
    interrupt *interrupt; /* optional; set it before run_token_acquire */
    LIST_ENTRY(run_token) link;
} run_token;

typedef struct context_pool {
    const program *program; /* NULL until the pool is opened */
    weft_options options;
    weights weights;
    int most_contexts;
    bool has_drawn_seed; /* the user gave no seed */
    bool has_lost_ranks; /* the ranks stayed with the parent of a fork */

    pthread_mutex_t lock; /* guards the fields below */
    pthread_cond_t changed;
    run_context *first;
    int count;
    int64_t run_count;
    LIST_HEAD(, run_token) tokens;
} context_pool;

/* Close the pool whether this succeeds or not. `program` must outlive the pool. */
weft_error *context_pool_open(context_pool *pool, const program *program,
                              const weft_options *options);
/* In a child of fork, starts again with no context and no token. The parent's are never touched or
 * freed: they may be in the middle of a run, and their handles and spill files are the parent's. */
void context_pool_reopen(context_pool *pool);
/* Call it once every token has been released. */
void context_pool_close(context_pool *pool);
void context_pool_cancel_all(context_pool *pool);
/* As weft_session_counter: the sum over the contexts, for the runs that have ended. */
int64_t context_pool_counter(context_pool *pool, const char *name);

/* `is_run` is false for a dry run, which takes no number. */
void run_token_issue(context_pool *pool, run_token *token, bool is_run);
/* Waits for a context. If the token is cancelled meanwhile, either this fails or the run will. */
weft_error *run_token_acquire(run_token *token, runtime **runtime);
/* Ends the token, and frees its context for another run if it acquired one. */
void run_token_release(run_token *token);
/* Does nothing to a token that has been released. */
void run_token_cancel(run_token *token);
