/* The network over MPI. weft's messages and its tiles each use a duplicate of the communicator, so
 * that neither can be mistaken for the host program's messages. */
#include "sched/mpi/network.h"

#include <sched.h>
#include <time.h>

#include "base/memory.h"
#include "base/shape.h"
#include "sched/machine/machine.h"
#include "sched/mpi/transfers.h"

/* In nanoseconds: how long a wait polls before it starts to sleep, and its longest sleep. */
enum { POLLING_TIME = 100000, LONGEST_SLEEP = 1000000 };

static struct {
    network network;
    bool is_open;
    bool owns_mpi;
    MPI_Comm messages, tiles, node;
    MPI_Request *requests; /* two for each rank */
    size_t request_count;
} state;

/* MPI's own wait would spin, on a core that a worker or the awaited rank may need. */
static void await(MPI_Request *request)
{
    double start = clock_nanoseconds();
    for (int is_done = 0; mpi.Test(request, &is_done, MPI_STATUS_IGNORE), !is_done;) {
        int64_t waited = (int64_t)(clock_nanoseconds() - start);
        if (waited > POLLING_TIME)
            nanosleep(&(struct timespec){.tv_nsec = min_int(waited / 32, LONGEST_SLEEP)}, NULL);
    }
}

static void find_largest(int64_t *values, int count)
{
    MPI_Request request;
    mpi.Iallreduce(MPI_IN_PLACE, values, count, MPI_INT64_T, MPI_MAX, state.messages, &request);
    await(&request);
}

static void broadcast(int root, void *data, size_t bytes)
{
    for (size_t done = 0; done < bytes; done += MESSAGE_BYTES) {
        MPI_Request request;
        mpi.Ibcast((char *)data + done, (int)min_int((int64_t)(bytes - done), MESSAGE_BYTES),
                   MPI_BYTE, root, state.messages, &request);
        await(&request);
    }
}

static void gather_in_node(const void *own, void *all, size_t bytes)
{
    mpi.Allgather(own, (int)bytes, MPI_BYTE, all, (int)bytes, MPI_BYTE, state.node);
}

static void send_message(int peer, const void *data, size_t bytes)
{
    mpi.Isend(data, (int)bytes, MPI_BYTE, peer, 0, state.messages,
              &state.requests[state.request_count++]);
}

static void receive_message(int peer, void *data, size_t bytes)
{
    mpi.Irecv(data, (int)bytes, MPI_BYTE, peer, 0, state.messages,
              &state.requests[state.request_count++]);
}

static void complete(void)
{
    while (state.request_count)
        await(&state.requests[--state.request_count]);
}

static bool has_message(void)
{
    int has = 0;
    mpi.Iprobe(MPI_ANY_SOURCE, 0, state.messages, &has, MPI_STATUS_IGNORE);
    return has;
}

static weft_error *start_transfers(void)
{
    return transfers_start(state.tiles, state.network.rank);
}

static void abort_job(void)
{
    mpi.Abort(state.messages, 1);
}

/* StarPU-MPI's shutdown waits for every process of the MPI job, and StarPU-MPI goes on listening to
 * any communicator that it has seen. So under a host program, it and `tiles` are left open. */
static void close_network(void)
{
    transfers_drain();
    int64_t some_never_started = !transfers_are_running();
    find_largest(&some_never_started, 1);
    state.network.keeps_starpu = transfers_are_running() && (some_never_started || !state.owns_mpi);
    if (transfers_are_running() && !state.network.keeps_starpu)
        transfers_stop();
    if (!transfers_are_running())
        mpi.Comm_free(&state.tiles);
    mpi.Comm_free(&state.node);
    mpi.Comm_free(&state.messages);
    if (state.owns_mpi)
        mpi.Finalize();
    memory_free(state.requests);
    state.is_open = false;
}

static weft_error *start_mpi(bool may_start)
{
    int is_started = 0, is_ended = 0, level = 0;
    mpi.Initialized(&is_started);
    mpi.Finalized(&is_ended);
    if (is_ended || (!is_started && !may_start))
        return error_new(WEFT_INVALID, "MPI has %s", is_ended ? "been finalised" : "not started");
    state.owns_mpi = !is_started;
    if (!is_started && mpi.Init_thread(NULL, NULL, MPI_THREAD_MULTIPLE, &level) != MPI_SUCCESS)
        return error_new(WEFT_SYSTEM, "MPI did not start");
    mpi.Query_thread(&level);
    return level == MPI_THREAD_MULTIPLE
               ? NULL
               : error_new(WEFT_UNSUPPORTED, "MPI must be started with MPI_THREAD_MULTIPLE");
}

static void count_neighbours(network *network)
{
    mpi.Comm_split_type(state.messages, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &state.node);
    mpi.Comm_size(state.node, &network->node_count);
    mpi.Comm_rank(state.node, &network->node_rank);
    cpu_set_t own = {0};
    cpu_set_t *all = memory_zeroed((size_t)network->node_count, sizeof own);
    if (!all)
        abort_job();
    (void)sched_getaffinity(0, sizeof own, &own);
    gather_in_node(&own, all, sizeof own);
    for (int i = 0; all && i < network->node_count; i++) {
        CPU_AND(&all[i], &all[i], &own);
        network->core_sharers += CPU_COUNT(&all[i]) > 0;
    }
    network->core_sharers = (int)max_int(network->core_sharers, 1);
    memory_free(all);
}

weft_error *network_open(const int *communicator, const network **opened)
{
    if (state.is_open)
        return error_new(WEFT_INVALID, "a process can belong to one set of ranks at a time");
    TRY(mpi_load());
    TRY(start_mpi(!communicator));
    MPI_Comm given = communicator ? mpi.from_fortran(*communicator) : MPI_COMM_WORLD;
    if (!given || given == MPI_COMM_NULL)
        return error_new(WEFT_INVALID, "expected a communicator, as MPI_Comm_c2f gives it");
    network *network = &state.network;
    *network = (struct network){.largest = find_largest,
                                .broadcast = broadcast,
                                .gather_in_node = gather_in_node,
                                .close = close_network,
                                .send = send_message,
                                .receive = receive_message,
                                .complete = complete,
                                .has_message = has_message,
                                .start_transfers = start_transfers,
                                .post = transfers_post,
                                .nudge = transfers_nudge,
                                .abort = abort_job};
    mpi.Comm_dup(given, &state.messages);
    mpi.Comm_dup(given, &state.tiles);
    mpi.Comm_set_errhandler(state.messages, MPI_ERRORS_ARE_FATAL);
    mpi.Comm_rank(state.messages, &network->rank);
    mpi.Comm_size(state.messages, &network->count);
    state.requests = memory_zeroed(2 * (size_t)network->count, sizeof(MPI_Request));
    if (!state.requests)
        abort_job();
    count_neighbours(network);
    state.is_open = true;
    *opened = network;
    return NULL;
}
