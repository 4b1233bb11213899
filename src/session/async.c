#include "src/session/async.h"

#include <errno.h>
#include <math.h>
#include <signal.h>
#include <string.h>

#include "base/clock.h"
#include "base/fork.h"
#include "sched/engine/host_handles.h"
#include "src/session/session.h"

/* The caller owns a run. Once it is done the caller may free it, before or after its session. */
struct weft_run {
    weft_session *session;
    weft_request request;
    run_function *perform;
    unsigned fork_depth; /* of the process that performs it */
    run_token token;
    host_handles *handles; /* NULL if the request has none */
    bool is_ready;         /* it is in the queue, whose lock guards this field */
    TAILQ_ENTRY(weft_run) link;

    pthread_mutex_t lock; /* guards the fields below */
    pthread_cond_t ended;
    bool is_done;
    weft_error *error;
};

static weft_error *perform_request(weft_run *run)
{
    if (!run->handles)
        return run->perform(run->session, &run->token, &run->request, NULL);
    weft_request bound;
    TRY(host_handles_bind(run->handles, &bound));
    TRY(run->perform(run->session, &run->token, &bound, NULL));
    host_handles_deliver(run->handles);
    return NULL;
}

static void complete(weft_run *run)
{
    run_queue *queue = &run->session->queue;
    weft_error *error = perform_request(run);
    run_token_release(&run->token);
    host_handles_release(run->handles);
    if (run->request.on_end)
        run->request.on_end(error, run->request.context);

    pthread_mutex_lock(&run->lock);
    run->error = error;
    run->is_done = true;
    /* The count drops before a caller can see that the run is done. Otherwise the caller's next run
     * would find every thread busy, and start another for nothing. */
    pthread_mutex_lock(&queue->lock);
    if (--queue->unfinished == 0 && queue->is_closing)
        pthread_cond_broadcast(&queue->changed);
    pthread_mutex_unlock(&queue->lock);
    pthread_cond_broadcast(&run->ended);
    pthread_mutex_unlock(&run->lock);
}

/* Call with the queue's lock held. Returns whether the run was in the queue. */
static bool dequeue(run_queue *queue, weft_run *run)
{
    if (!run->is_ready)
        return false;
    TAILQ_REMOVE(&queue->ready, run, link);
    run->is_ready = false;
    return true;
}

static void enqueue(void *context)
{
    weft_run *run = context;
    run_queue *queue = &run->session->queue;
    pthread_mutex_lock(&queue->lock);
    TAILQ_INSERT_TAIL(&queue->ready, run, link);
    run->is_ready = true;
    pthread_cond_signal(&queue->changed);
    pthread_mutex_unlock(&queue->lock);
}

/* Waits for a run that is ready. Returns NULL once the queue is closing and all runs are done. */
static weft_run *next_run(run_queue *queue)
{
    pthread_mutex_lock(&queue->lock);
    while (TAILQ_EMPTY(&queue->ready) && (queue->unfinished || !queue->is_closing))
        pthread_cond_wait(&queue->changed, &queue->lock);
    weft_run *run = TAILQ_FIRST(&queue->ready);
    if (run)
        dequeue(queue, run);
    pthread_mutex_unlock(&queue->lock);
    return run;
}

static void *serve(void *queue)
{
    for (weft_run *run; (run = next_run(queue));)
        complete(run);
    return NULL;
}

/* Returns an errno. The new thread blocks the host program's signals, but not its own faults. */
static int add_thread(run_queue *queue)
{
    if (!memory_reserve(&queue->threads, &queue->thread_capacity, queue->thread_count + 1,
                        sizeof(pthread_t)))
        return ENOMEM;
    static const int faults[] = {SIGBUS, SIGFPE, SIGILL, SIGSEGV};
    sigset_t blocked, before;
    sigfillset(&blocked);
    for (size_t i = 0; i < COUNT_OF(faults); i++)
        sigdelset(&blocked, faults[i]);
    pthread_sigmask(SIG_BLOCK, &blocked, &before);
    int status = pthread_create(&queue->threads[queue->thread_count], NULL, serve, queue);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    queue->thread_count += !status;
    return status;
}

/* Counts one more run, and starts a thread for it if all are busy and the limit allows. */
static weft_error *admit(run_queue *queue, size_t most_threads)
{
    pthread_mutex_lock(&queue->lock);
    bool needs_thread =
        queue->thread_count <= queue->unfinished && queue->thread_count < most_threads;
    int status = needs_thread ? add_thread(queue) : 0;
    queue->unfinished += !status;
    pthread_mutex_unlock(&queue->lock);
    return status ? error_new(status == ENOMEM ? WEFT_MEMORY : WEFT_SYSTEM,
                              "cannot start a thread: %s", strerror(status))
                  : NULL;
}

void run_queue_open(run_queue *queue)
{
    *queue = (run_queue){PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER,
                         TAILQ_HEAD_INITIALIZER(queue->ready)};
}

void run_queue_close(run_queue *queue)
{
    pthread_mutex_lock(&queue->lock);
    queue->is_closing = true;
    pthread_cond_broadcast(&queue->changed);
    pthread_mutex_unlock(&queue->lock);
    for (size_t i = 0; i < queue->thread_count; i++)
        pthread_join(queue->threads[i], NULL);
    memory_free(queue->threads);
    pthread_cond_destroy(&queue->changed);
    pthread_mutex_destroy(&queue->lock);
}

weft_error *run_queue_start(weft_session *session, const weft_request *request,
                            run_function *perform, weft_run **run)
{
    *run = NULL;
    TRY(CHECK_RESERVED(request));
    session_adopt(session);
    weft_run *made = memory_zeroed(1, sizeof *made);
    if (!made)
        return error_no_memory();
    *made = (weft_run){session,
                       *request,
                       perform,
                       fork_depth(),
                       .lock = PTHREAD_MUTEX_INITIALIZER,
                       .ended = PTHREAD_COND_INITIALIZER};
    weft_error *error = host_handles_create(request, &made->handles);
    if (!error)
        error = admit(&session->queue, (size_t)session->pool.most_contexts);
    if (error) {
        host_handles_release(made->handles);
        memory_free(made);
        return error;
    }
    *run = made;
    run_token_issue(&session->pool, &made->token, true);
    if (made->handles)
        host_handles_acquire(made->handles, enqueue, made);
    else
        enqueue(made);
    return NULL;
}

/* A run that came through a fork will never finish here, and its lock may stay held. */
static bool is_inherited(const weft_run *run)
{
    return run->fork_depth != fork_depth();
}

bool weft_run_wait(weft_run *run, double seconds)
{
    if (is_inherited(run))
        return true;
    const double century = 3e9;
    struct timespec deadline = deadline_after((int64_t)(1e9 * fmin(fmax(seconds, 0), century)));
    pthread_mutex_lock(&run->lock);
    for (int status = 0; !run->is_done && !status;)
        status = pthread_cond_clockwait(&run->ended, &run->lock, CLOCK_MONOTONIC, &deadline);
    bool is_done = run->is_done;
    pthread_mutex_unlock(&run->lock);
    return is_done;
}

/* A run that has not begun ends at once on this thread, since the queue's threads may be busy for
 * long. With ranks it keeps its turn, because all ranks must make their runs in the same order. */
void weft_run_cancel(weft_run *run)
{
    if (is_inherited(run))
        return;
    bool was_ready = false;
    pthread_mutex_lock(&run->lock);
    if (!run->is_done) {
        run_queue *queue = &run->session->queue;
        run_token_cancel(&run->token);
        pthread_mutex_lock(&queue->lock);
        was_ready = !run->session->pool.options.ranks && dequeue(queue, run);
        pthread_mutex_unlock(&queue->lock);
    }
    pthread_mutex_unlock(&run->lock);
    if (was_ready)
        complete(run);
}

weft_error *weft_run_finish(weft_run *run)
{
    if (!run)
        return NULL;
    weft_run_wait(run, INFINITY);
    weft_error *error =
        run->is_done ? run->error
                     : error_new(WEFT_CANCELLED, "the run belongs to the parent of this process");
    if (!is_inherited(run)) {
        pthread_cond_destroy(&run->ended);
        pthread_mutex_destroy(&run->lock);
    }
    memory_free(run);
    return error;
}
