/* Asynchronous runs: a session's queue of them, and the threads that perform them. Such a thread
 * does what a caller of weft_session_run would: it plans, submits and waits. */
#pragma once

#include <pthread.h>
#include <sys/queue.h>

#include "src/session/context_pool.h"

typedef struct run_queue {
    pthread_mutex_t lock; /* guards the fields below */
    pthread_cond_t changed;
    TAILQ_HEAD(, weft_run) ready; /* runs that hold their host handles, and wait for a thread */
    size_t unfinished;
    pthread_t *threads;
    size_t thread_count, thread_capacity;
    bool is_closing;
} run_queue;

/* Performs a request on the calling thread, under a token that has been issued. */
typedef weft_error *run_function(weft_session *session, run_token *token,
                                 const weft_request *request, const weft_part_sink *sink);

/* Does the work of weft_session_start. One of the queue's threads will call `perform`. */
weft_error *run_queue_start(weft_session *session, const weft_request *request,
                            run_function *perform, weft_run **run);
void run_queue_open(run_queue *queue);
/* Waits for every run, and ends the threads. */
void run_queue_close(run_queue *queue);
