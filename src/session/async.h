/* Runs that a caller starts and does not wait in: their queue, and the threads that perform them.
 * Such a thread does what a caller of weft_session_run would: it plans, submits and waits. */
#pragma once

#include <pthread.h>
#include <sys/queue.h>

#include "weft.h"

typedef struct run_queue {
    pthread_mutex_t lock; /* over the rest */
    pthread_cond_t changed;
    TAILQ_HEAD(, weft_run) ready; /* those that have their handles, and no thread yet */
    size_t unfinished;
    pthread_t *threads;
    size_t thread_count, thread_capacity;
    bool is_closing;
} run_queue;

void run_queue_open(run_queue *queue);
/* Waits for every run, and ends the threads. */
void run_queue_close(run_queue *queue);
