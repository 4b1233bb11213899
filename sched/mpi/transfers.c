/* Transfers of tiles, through StarPU-MPI.
 *
 * Its thread polls without a pause while any transfer is pending, and so would take half of a
 * worker's core. The only code of ours that it runs with no lock held is a transfer's callback. So
 * the rank keeps sending itself a token, whose callback naps, or sleeps while nothing is pending.
 * The token must not stop between transfers: whoever started it again could lose the core to the
 * polling half way. */
#include <pthread.h>
#include <string.h>

#include "base/deadline.h"
#include "base/environment.h"
#include "base/memory.h"
#include "base/shape.h"
#include "sched/mpi/symbols.h"

/* In nanoseconds. A nap is short while a worker has nothing to do. Otherwise it grows with the time
 * since anything happened, so it delays a transfer by no more than that has taken already. */
enum { SHORT_NAP = 20000, FIRST_BUSY_NAP = 500000, LONGEST_NAP = 8000000 };
/* Laps of the token without a nap after a transfer starts or ends, since others tend to follow. */
enum { EAGER_LAPS = 2 };

static struct {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    bool is_running;
    bool is_stopping; /* the token, once nothing is pending */
    MPI_Comm communicator;
    int rank;
    size_t pending;
    int eager_laps;
    int64_t busy_nap;
    int token_halves; /* its send and its receive, while they are in flight */
    char bytes[2];
    starpu_data_handle_t token[2];
} courier = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER};

/* Called with the lock, which it gives up meanwhile. */
static void nap(void)
{
    if (!courier.pending) {
        while (!courier.pending && !courier.is_stopping)
            pthread_cond_wait(&courier.changed, &courier.lock);
    } else if (courier.eager_laps) {
        courier.eager_laps--;
    } else {
        bool is_busy = starpu_task_nready() >= (int)starpu_worker_get_count();
        struct timespec deadline = deadline_after(is_busy ? courier.busy_nap : SHORT_NAP);
        courier.busy_nap = min_int(is_busy ? 2 * courier.busy_nap : FIRST_BUSY_NAP, LONGEST_NAP);
        pthread_cond_clockwait(&courier.changed, &courier.lock, CLOCK_MONOTONIC, &deadline);
    }
}

static void token_arrived(void *unused);

/* The receive comes first, so that both callbacks are on StarPU-MPI's thread. */
static void send_token(void)
{
    mpi.irecv_detached(courier.token[0], courier.rank, 0, courier.communicator, token_arrived,
                       NULL);
    mpi.isend_detached_prio(courier.token[1], courier.rank, 0, 0, courier.communicator,
                            token_arrived, NULL);
}

static void token_arrived(void *unused)
{
    (void)unused;
    pthread_mutex_lock(&courier.lock);
    bool is_last_half = courier.token_halves == 1;
    if (is_last_half)
        nap();
    bool goes_on = is_last_half && (courier.pending || !courier.is_stopping);
    courier.token_halves += goes_on ? 1 : -1;
    if (!courier.token_halves)
        pthread_cond_broadcast(&courier.changed);
    pthread_mutex_unlock(&courier.lock);
    if (goes_on)
        send_token();
}

static void delivered(void *argument)
{
    const transfer *transfer = argument;
    pthread_mutex_lock(&courier.lock);
    courier.pending--;
    courier.eager_laps = EAGER_LAPS;
    courier.busy_nap = FIRST_BUSY_NAP;
    pthread_mutex_unlock(&courier.lock);
    transfer->done(transfer->context);
}

void courier_post(const transfer *transfer)
{
    void *argument = (void *)transfer;
    pthread_mutex_lock(&courier.lock);
    courier.pending++;
    pthread_mutex_unlock(&courier.lock);
    if (transfer->is_send)
        mpi.isend_detached_prio(transfer->handle, transfer->peer, transfer->tag, transfer->priority,
                                courier.communicator, delivered, argument);
    else
        mpi.irecv_detached(transfer->handle, transfer->peer, transfer->tag, courier.communicator,
                           delivered, argument);
    courier_nudge();
}

void courier_nudge(void)
{
    pthread_mutex_lock(&courier.lock);
    courier.busy_nap = FIRST_BUSY_NAP;
    bool has_work = courier.pending;
    pthread_mutex_unlock(&courier.lock);
    if (has_work)
        pthread_cond_broadcast(&courier.changed);
}

static weft_error *start_starpu_mpi(MPI_Comm communicator)
{
    /* Left to itself, it would pin its thread to a core that may be another process's. */
    const setting settings[] = {{"STARPU_SILENT", "1"}, {"STARPU_MPI_NOBIND", "1"}};
    TRY(environment_extend(settings, COUNT_OF(settings)));
    int status = mpi.init_comm(NULL, NULL, 0, communicator);
    environment_restore();
    if (status)
        return error_new(WEFT_SYSTEM, "StarPU-MPI did not start: %s", strerror(-status));
    for (size_t i = 0; i < COUNT_OF(courier.token); i++) {
        starpu_variable_data_register(&courier.token[i], STARPU_MAIN_RAM,
                                      (uintptr_t)&courier.bytes[i], 1);
        starpu_data_set_sequential_consistency_flag(courier.token[i], 0);
    }
    courier.is_running = true;
    return NULL;
}

weft_error *courier_start(MPI_Comm communicator, int rank)
{
    if (!courier.is_running)
        TRY(start_starpu_mpi(communicator));
    else if (mpi.register_communicator)
        mpi.register_communicator(communicator);
    courier.communicator = communicator;
    courier.rank = rank;
    courier.is_stopping = false;
    courier.token_halves = 2;
    send_token();
    return NULL;
}

bool courier_is_running(void)
{
    return courier.is_running;
}

void courier_rest(void)
{
    pthread_mutex_lock(&courier.lock);
    courier.is_stopping = true;
    pthread_cond_broadcast(&courier.changed);
    while (courier.token_halves)
        pthread_cond_wait(&courier.changed, &courier.lock);
    pthread_mutex_unlock(&courier.lock);
}

void courier_stop(void)
{
    for (size_t i = 0; i < COUNT_OF(courier.token); i++)
        starpu_data_unregister_no_coherency(courier.token[i]);
    mpi.shutdown();
    courier.is_running = false;
}
