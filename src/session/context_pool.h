/* What lets a session's runs overlap, and be cancelled.
 *
 * A runtime serves one run at a time. So a session has several, its lanes, each made when all the
 * others are busy. They have their own plans and tensors, and share the packed weights and the
 * workers. A run holds a ticket from when it is asked for until it ends. Any thread may call these.
 */
#pragma once

#include <sys/queue.h>

#include "sched/interp/interpreter.h"

typedef struct run_context run_context;

/* Its holder owns it. The lock of its lanes guards it. */
typedef struct run_token {
    struct context_pool *pool;
    run_context *context; /* while it runs */
    int64_t run_number;
    bool is_cancelled;
    interrupt *interrupt; /* which its holder may set before redeeming it */
    LIST_ENTRY(run_token) link;
} run_token;

typedef struct context_pool {
    const program *program; /* NULL until they are opened */
    weft_options options;
    weights weights;
    int most;
    bool has_drawn_seed; /* the user gave none */
    bool has_lost_ranks; /* in a fork */

    pthread_mutex_t lock; /* over the rest */
    pthread_cond_t changed;
    run_context *first;
    int count;
    int64_t run_count;
    LIST_HEAD(, run_token) tokens;
} context_pool;

/* Close them whether this succeeds or not. `program` must outlive them. */
weft_error *context_pool_open(context_pool *pool, const program *program,
                              const weft_options *options);
/* In a child of fork, starts again with no lane and no ticket. The parent's are never touched nor
 * freed: they may be in mid-run, and their handles and spill files are the parent's. */
void context_pool_reopen(context_pool *pool);
/* Once every ticket is back. */
void context_pool_close(context_pool *pool);
void context_pool_cancel_all(context_pool *pool);
/* As weft_session_counter: the sum over the lanes, of the runs that have ended. */
int64_t context_pool_counter(context_pool *pool, const char *name);

/* `is_run` is false for a dry run, which takes no number. */
void run_token_issue(context_pool *pool, run_token *token, bool is_run);
/* Waits for a lane. If the ticket is cancelled first, this fails, or else the run will. */
weft_error *run_token_acquire(run_token *token, runtime **runtime);
/* Whether it was redeemed or not. */
void run_token_release(run_token *token);
/* Does nothing to one that has been returned. */
void run_token_cancel(run_token *token);
