#include "sched/mpi/transfers.h"

#include <pthread.h>
#include <string.h>

#include "base/clock.h"
#include "base/environment.h"
#include "base/memory.h"
#include "base/shape.h"
#include "sched/engine/cuda_threads.h"

/* Naps, in nanoseconds. They are short while a worker has nothing to do. Otherwise they grow with
 * the time since anything happened, so they at most double the time that a transfer takes. */
enum { SHORT_NAP = 20000, FIRST_BUSY_NAP = 500000, LONGEST_NAP = 8000000 };
/* Round trips of the token with no nap after a transfer ends, since others tend to follow. */
enum { EAGER_LAPS = 2 };

static struct {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    bool is_running;
    bool is_stopping; /* the token stops once nothing is pending */
    MPI_Comm communicator;
    int rank;
    size_t pending;
    int eager_laps;
    int64_t busy_nap;
    int token_halves; /* its send and its receive, while they are in flight */
    char bytes[2];
    starpu_data_handle_t token[2];
} transfers = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER};

/* Called with the lock, which it releases while it waits. */
static void nap(void)
{
    if (!transfers.pending) {
        while (!transfers.pending && !transfers.is_stopping)
            pthread_cond_wait(&transfers.changed, &transfers.lock);
    } else if (transfers.eager_laps) {
        transfers.eager_laps--;
    } else {
        bool is_busy = starpu_task_nready() >= (int)starpu_worker_get_count();
        struct timespec deadline = deadline_after(is_busy ? transfers.busy_nap : SHORT_NAP);
        transfers.busy_nap =
            min_int(is_busy ? 2 * transfers.busy_nap : FIRST_BUSY_NAP, LONGEST_NAP);
        pthread_cond_clockwait(&transfers.changed, &transfers.lock, CLOCK_MONOTONIC, &deadline);
    }
}

static void token_arrived(void *unused);

/* The receive comes first, so that both callbacks are on StarPU-MPI's thread. */
static void send_token(void)
{
    mpi.irecv_detached(transfers.token[0], transfers.rank, 0, transfers.communicator, token_arrived,
                       NULL);
    mpi.isend_detached_prio(transfers.token[1], transfers.rank, 0, 0, transfers.communicator,
                            token_arrived, NULL);
}

static void token_arrived(void *unused)
{
    (void)unused;
    cuda_thread_adopt();
    pthread_mutex_lock(&transfers.lock);
    bool is_last_half = transfers.token_halves == 1;
    if (is_last_half)
        nap();
    bool goes_on = is_last_half && (transfers.pending || !transfers.is_stopping);
    transfers.token_halves += goes_on ? 1 : -1;
    if (!transfers.token_halves)
        pthread_cond_broadcast(&transfers.changed);
    pthread_mutex_unlock(&transfers.lock);
    if (goes_on)
        send_token();
}

static void delivered(void *argument)
{
    const transfer *transfer = argument;
    pthread_mutex_lock(&transfers.lock);
    transfers.pending--;
    transfers.eager_laps = EAGER_LAPS;
    transfers.busy_nap = FIRST_BUSY_NAP;
    pthread_mutex_unlock(&transfers.lock);
    transfer->done(transfer->context);
}

void transfers_post(const transfer *transfer)
{
    void *argument = (void *)transfer;
    pthread_mutex_lock(&transfers.lock);
    transfers.pending++;
    pthread_mutex_unlock(&transfers.lock);
    if (transfer->is_send)
        mpi.isend_detached_prio(transfer->handle, transfer->peer, transfer->tag, transfer->priority,
                                transfers.communicator, delivered, argument);
    else
        mpi.irecv_detached(transfer->handle, transfer->peer, transfer->tag, transfers.communicator,
                           delivered, argument);
    transfers_nudge();
}

void transfers_nudge(void)
{
    pthread_mutex_lock(&transfers.lock);
    transfers.busy_nap = FIRST_BUSY_NAP;
    bool has_work = transfers.pending;
    pthread_mutex_unlock(&transfers.lock);
    if (has_work)
        pthread_cond_broadcast(&transfers.changed);
}

static weft_error *start_starpu_mpi(MPI_Comm communicator)
{
    const setting settings[] = {
        {"STARPU_SILENT", "1"},
        /* By default StarPU-MPI pins its thread, to a core that may be another process's. */
        {"STARPU_MPI_NOBIND", "1"},
        /* An MPI that knows CUDA would be given devices' addresses, which no test covers. */
        {"STARPU_MPI_GPUDIRECT", "0"},
    };
    TRY(environment_extend(settings, COUNT_OF(settings)));
    int status = mpi.init_comm(NULL, NULL, 0, communicator);
    environment_restore();
    if (status)
        return error_new(WEFT_SYSTEM, "StarPU-MPI did not start: %s", strerror(-status));
    for (size_t i = 0; i < COUNT_OF(transfers.token); i++) {
        starpu_variable_data_register(&transfers.token[i], STARPU_MAIN_RAM,
                                      (uintptr_t)&transfers.bytes[i], 1);
        starpu_data_set_sequential_consistency_flag(transfers.token[i], 0);
    }
    transfers.is_running = true;
    return NULL;
}

weft_error *transfers_start(MPI_Comm communicator, int rank)
{
    if (!transfers.is_running)
        TRY(start_starpu_mpi(communicator));
    else if (mpi.register_communicator)
        mpi.register_communicator(communicator);
    transfers.communicator = communicator;
    transfers.rank = rank;
    transfers.is_stopping = false;
    transfers.token_halves = 2;
    send_token();
    return NULL;
}

bool transfers_are_running(void)
{
    return transfers.is_running;
}

void transfers_drain(void)
{
    pthread_mutex_lock(&transfers.lock);
    transfers.is_stopping = true;
    pthread_cond_broadcast(&transfers.changed);
    while (transfers.token_halves)
        pthread_cond_wait(&transfers.changed, &transfers.lock);
    pthread_mutex_unlock(&transfers.lock);
}

void transfers_stop(void)
{
    for (size_t i = 0; i < COUNT_OF(transfers.token); i++)
        starpu_data_unregister_no_coherency(transfers.token[i]);
    mpi.shutdown();
    transfers.is_running = false;
}
