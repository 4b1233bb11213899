#include "sched/mpi/ranks.h"

#include <errno.h>
#include <math.h>
#include <semaphore.h>
#include <starpu.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/shape.h"
#include "sched/engine/engine.h"

enum { LONGEST_MESSAGE = 2048 };

/* Transfers */

weft_error *ranks_start_transfers(weft_ranks *ranks, const weft_options *options)
{
    if (ranks->holds_engine)
        return NULL;
    TRY(engine_acquire(options->workers));
    weft_error *error = ranks->network->start_transfers();
    if (error)
        engine_release();
    ranks->holds_engine = !error;
    return error;
}

weft_error *ranks_post(weft_ranks *ranks, transfer *transfer, size_t bytes)
{
    transfer_log *log = &ranks->transfer_logs[transfer->peer];
    if (bytes > MESSAGE_BYTES)
        return error_new(
            WEFT_UNSUPPORTED,
            "a tile of %zu bytes is too large to send between ranks: set a smaller tile", bytes);
    if (!memory_reserve(&log->sizes, &log->capacity, log->count + 1, sizeof(int32_t)))
        return error_no_memory();
    transfer->tag = log->first_tag + (int64_t)log->count;
    log->sizes[log->count++] = transfer->is_send ? (int32_t)bytes : -(int32_t)bytes;
    ranks->network->post(transfer);
    return NULL;
}

/* Clearing up after a failure */

/* Ends every rank if an allocation has failed, where there is no way left to send them an error. */
static void require(const weft_ranks *ranks, bool allocated)
{
    if (allocated)
        return;
    ranks->network->abort();
    abort();
}

/* These messages also tell a rank in the middle of a run that this one has failed. */
static void send_log_lengths(const weft_ranks *ranks)
{
    const network *network = ranks->network;
    for (int peer = 0; peer < network->count; peer++)
        if (peer != network->rank)
            network->send(peer, &ranks->transfer_logs[peer].count, sizeof(size_t));
}

/* In each pair of ranks, the one that has posted more transfers sends the other their sizes.
 * Returns how many transfers this rank has yet to post. */
static size_t compare_logs(const weft_ranks *ranks)
{
    const network *network = ranks->network;
    for (int peer = 0; peer < network->count; peer++)
        if (peer != network->rank)
            network->receive(peer, &ranks->transfer_logs[peer].peer_count, sizeof(size_t));
    network->complete();
    size_t owed = 0;
    for (int peer = 0; peer < network->count; peer++) {
        transfer_log *log = &ranks->transfer_logs[peer];
        size_t own = log->count, other = log->peer_count;
        require(ranks, memory_reserve(&log->sizes, &log->capacity, other + 1, sizeof(int32_t)));
        if (own > other)
            network->send(peer, log->sizes + other, (own - other) * sizeof(int32_t));
        if (own < other)
            network->receive(peer, log->sizes + own, (other - own) * sizeof(int32_t));
        owed += own < other ? other - own : 0;
    }
    network->complete();
    return owed;
}

/* The missing half of a transfer, which carries nothing. */
typedef struct dummy_transfer {
    transfer transfer;
    void *data;
} dummy_transfer;

static void count_dummy(void *semaphore)
{
    sem_post(semaphore);
}

/* StarPU-MPI cannot cancel a transfer, so this posts each missing half, and waits for them all. */
static void post_dummies(const weft_ranks *ranks, size_t count)
{
    dummy_transfer *dummies = memory_zeroed(count, sizeof *dummies), *next = dummies;
    require(ranks, dummies);
    sem_t finished;
    sem_init(&finished, 0, 0);
    for (int peer = 0; peer < ranks->network->count; peer++) {
        transfer_log *log = &ranks->transfer_logs[peer];
        for (; log->count < log->peer_count; log->count++, next++) {
            int32_t peer_size = log->sizes[log->count];
            size_t bytes = (size_t)abs(peer_size);
            *next =
                (dummy_transfer){{NULL, peer, peer_size < 0, log->first_tag + (int64_t)log->count,
                                  .done = count_dummy, .context = &finished},
                                 memory_zeroed(bytes, 1)};
            require(ranks, next->data);
            starpu_variable_data_register(&next->transfer.handle, STARPU_MAIN_RAM,
                                          (uintptr_t)next->data, bytes);
            ranks->network->post(&next->transfer);
        }
    }
    for (size_t done = 0; done < count;)
        done += !sem_wait(&finished);
    for (size_t i = 0; i < count; i++) {
        starpu_data_unregister_no_coherency(dummies[i].transfer.handle);
        memory_free(dummies[i].data);
    }
    sem_destroy(&finished);
    memory_free(dummies);
}

/* The status exchange */

/* An exchange finds the maximum of each of these over the ranks. A minimum is sent negated. */
enum {
    FIRST_FAILURE,
    SOME_SUCCEED,
    SOME_STAY,
    SOME_LEAVE,
    HIGHEST_FINGERPRINT,
    LOWEST_FINGERPRINT,
    MAXIMA_COUNT
};

/* Gives every rank the error of `root`. With `names_rank`, the error says where it happened. */
static weft_error *share_error(const network *network, int root, weft_error *error, bool names_rank)
{
    struct {
        weft_code code;
        char text[LONGEST_MESSAGE];
    } message = {weft_error_code(error)};
    (void)snprintf(message.text, sizeof message.text, "%s", weft_error_text(error));
    weft_error_free(error);
    network->broadcast(root, &message, sizeof message);
    error = error_new(message.code, "%s", message.text);
    return names_rank ? error_context(error, "rank %d", root) : error;
}

/* The rank whose error all report: the first to fail, unless its error is a refusal for lack of
 * memory and another rank needs more. */
static int choose_failure(const network *network, rank_status status, int64_t first_place)
{
    int first = (int)(first_place % network->count);
    int64_t kibibytes = status.error ? (int64_t)fmin(status.needed_bytes / 1024, 0x1p40) : 0;
    int64_t needs[] = {network->rank == first ? kibibytes : 0,
                       kibibytes * network->count + (network->count - 1 - network->rank)};
    network->largest(needs, COUNT_OF(needs));
    return needs[0] ? network->count - 1 - (int)(needs[1] % network->count) : first;
}

static weft_error *exchange(weft_ranks *ranks, rank_status status, bool is_leaving, int64_t *maxima)
{
    const network *network = ranks->network;
    int64_t place = min_int(status.order, LAST_ORDER) * network->count + network->rank;
    maxima[FIRST_FAILURE] = status.error ? -place : INT64_MIN;
    maxima[SOME_SUCCEED] = !status.error;
    maxima[SOME_STAY] = !is_leaving;
    maxima[SOME_LEAVE] = is_leaving;
    maxima[HIGHEST_FINGERPRINT] = status.fingerprint;
    maxima[LOWEST_FINGERPRINT] = ~status.fingerprint;
    if (status.error)
        send_log_lengths(ranks);
    network->largest(maxima, MAXIMA_COUNT);
    if (maxima[FIRST_FAILURE] == INT64_MIN)
        return NULL;
    if (!status.error)
        send_log_lengths(ranks);
    size_t owed = compare_logs(ranks);
    if (owed)
        post_dummies(ranks, owed);
    return share_error(network, choose_failure(network, status, -maxima[FIRST_FAILURE]),
                       status.error, maxima[SOME_SUCCEED] && maxima[SOME_LEAVE]);
}

static weft_error *agree(weft_ranks *ranks, rank_status status, bool *is_same)
{
    int64_t maxima[MAXIMA_COUNT];
    weft_error *error = exchange(ranks, status, false, maxima);
    for (transfer_log *log = ranks->transfer_logs;
         log < ranks->transfer_logs + ranks->network->count; log++) {
        log->first_tag += (int64_t)log->count;
        log->count = 0;
    }
    if (!error && maxima[SOME_LEAVE])
        return error_new(WEFT_SYSTEM, "another rank has left the job");
    *is_same = maxima[HIGHEST_FINGERPRINT] == ~maxima[LOWEST_FINGERPRINT];
    return error;
}

weft_error *ranks_exchange_status(weft_ranks *ranks, rank_status status)
{
    bool is_same = false;
    TRY(agree(ranks, status, &is_same));
    return is_same ? NULL
                   : error_new(WEFT_INVALID, "the ranks differ: all must make the same calls, with "
                                             "the same options");
}

weft_error *ranks_match(weft_ranks *ranks, digest own, bool *is_same)
{
    return agree(ranks, (rank_status){.fingerprint = (int64_t)own.low}, is_same);
}

weft_error *ranks_expect_same(weft_ranks *ranks, digest own, const char *subject)
{
    bool is_same = false;
    TRY(ranks_match(ranks, own, &is_same));
    return is_same ? NULL
                   : error_new(WEFT_INVALID,
                               "%s differs between the ranks, which must all be given the same "
                               "job; set WEFT_MPI=off to run a separate job in each process",
                               subject);
}

static digest digest_or_zeros(const char *text)
{
    return text ? digest_of_text(text) : (digest){0};
}

weft_error *weft_ranks_compare(weft_ranks *ranks, const char *const *names,
                               const char *const *texts, size_t count)
{
    if (!ranks)
        return NULL;
    digest subjects = {0}, all = {0};
    for (size_t i = 0; i < count; i++) {
        subjects = digest_join(subjects, digest_of_text(names[i]));
        all = digest_join(all, digest_or_zeros(texts[i]));
    }
    bool is_same = false;
    TRY(ranks_match(ranks, digest_join(subjects, all), &is_same));
    if (is_same)
        return NULL;
    TRY(ranks_expect_same(ranks, subjects, "the work"));
    for (size_t i = 0; i < count; i++)
        TRY(ranks_expect_same(ranks, digest_or_zeros(texts[i]), names[i]));
    return NULL;
}

weft_error *ranks_share_profiles(weft_ranks *ranks, const weft_options *options,
                                 rank_profile **profiles)
{
    const network *network = ranks->network;
    size_t words = (size_t)network->count * sizeof(rank_profile) / sizeof(int64_t);
    int64_t *all = memory_zeroed(words, sizeof *all);
    rank_profile own;
    weft_error *error =
        all ? profile_of_own_rank(options, ranks->workers, &own) : error_no_memory();
    error = ranks_exchange_status(ranks, (rank_status){error, .fingerprint = (int64_t)words});
    if (error || !all) {
        memory_free(all);
        return error;
    }
    /* Each rank's words are the maximum where all the others give the least that there is. */
    for (size_t i = 0; i < words; i++)
        all[i] = INT64_MIN;
    *profiles = (rank_profile *)all;
    memcpy(&(*profiles)[network->rank], &own, sizeof own);
    network->largest(all, (int)words);
    return NULL;
}

uint64_t ranks_draw_seed(weft_ranks *ranks)
{
    uint64_t number = ranks->next_seed++;
    return digest_of(&number, sizeof number).low;
}

bool ranks_peer_has_failed(const weft_ranks *ranks)
{
    return ranks->network->has_message();
}

weft_error *weft_ranks_agree(weft_ranks *ranks, weft_error *error)
{
    return ranks ? ranks_exchange_status(ranks, (rank_status){error}) : error;
}

/* Takes part in the exchanges of the ranks that go on, until all are leaving. */
weft_error *weft_ranks_leave(weft_ranks *ranks, const char *failure)
{
    for (;;) {
        int64_t maxima[MAXIMA_COUNT] = {0};
        weft_error *error = failure ? error_new(WEFT_SYSTEM, "%s", failure) : NULL;
        if (ranks)
            error = exchange(ranks, (rank_status){error}, true, maxima);
        if (!maxima[SOME_STAY])
            return error;
        weft_error_free(error);
    }
}

weft_error *weft_ranks_broadcast(weft_ranks *ranks, int root, void *data, size_t bytes)
{
    bool is_rank = root >= 0 && root < weft_ranks_count(ranks);
    weft_error *error = is_rank ? NULL : error_new(WEFT_INVALID, "there is no rank %d", root);
    if (!ranks)
        return error;
    TRY(ranks_exchange_status(ranks,
                              (rank_status){error, .fingerprint = (int64_t)bytes << 20 | root}));
    ranks->network->broadcast(root, data, bytes);
    return NULL;
}

weft_error *weft_ranks_largest(weft_ranks *ranks, int64_t *values, int count)
{
    if (!ranks)
        return NULL;
    TRY(ranks_exchange_status(ranks, (rank_status){.fingerprint = -count}));
    ranks->network->largest(values, count);
    return NULL;
}

/* Starting and ending */

/* How many processes the launcher says that it started, or 0. SLURM_NTASKS would not do: a batch
 * script has it too, though it runs alone. */
static long launched_count(void)
{
    static const char *const names[] = {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        const char *count = getenv(names[i]);
        if (count)
            return strtol(count, NULL, 10);
    }
    return 0;
}

static void find_least_machine(weft_ranks *ranks)
{
    const network *network = ranks->network;
    const machine *machine = machine_describe();
    int64_t least[] = {-(int64_t)machine->memory / network->node_count,
                       -(int64_t)machine->core_cache, -(int64_t)vector_level_detect()};
    network->largest(least, COUNT_OF(least));
    ranks->workers =
        (int)clamp_int(machine->cores / network->core_sharers, 1, machine->max_workers);
    ranks->memory = (size_t)-least[0];
    ranks->core_cache = (size_t)-least[1];
    ranks->level = (vector_level)-least[2];
}

/* A process that has chosen its devices already, by starting StarPU or through StarPU's variables,
 * keeps them and takes no part. */
static void share_gpus(const weft_ranks *ranks)
{
    const network *network = ranks->network;
    if (network->node_count == 1)
        return;
    gpu_view own = {0};
    if (!starpu_is_initialized() && !getenv("STARPU_WORKERS_CUDAID") &&
        !getenv("STARPU_WORKERS_OPENCLID"))
        devices_view(&own);
    gpu_view *views = memory_zeroed((size_t)network->node_count, sizeof own);
    require(ranks, views);
    network->gather_in_node(&own, views, sizeof own);
    require(ranks, gpu_shares_choose(views, network->node_count));
    if (own.count)
        devices_keep_share(&views[network->node_rank]);
    memory_free(views);
}

static weft_error *share_first_seed(weft_ranks *ranks)
{
    uint64_t seed = 0;
    weft_error *error = getentropy(&seed, sizeof seed)
                            ? error_new(WEFT_SYSTEM, "cannot draw a seed: %s", strerror(errno))
                            : NULL;
    TRY(weft_ranks_agree(ranks, error));
    ranks->network->broadcast(0, &seed, sizeof seed);
    ranks->next_seed = seed;
    return NULL;
}

static weft_error *open_ranks(const int *communicator, weft_ranks **ranks)
{
    const network *network = NULL;
    *ranks = NULL;
    TRY(network_open(communicator, &network));
    if (network->count == 1) {
        network->close();
        return NULL;
    }
    weft_ranks opened = {network, memory_zeroed((size_t)network->count, sizeof(transfer_log))};
    *ranks = memory_zeroed(1, sizeof opened);
    require(&opened, *ranks && opened.transfer_logs);
    find_least_machine(&opened);
    share_gpus(&opened);
    **ranks = opened;
    weft_error *error = share_first_seed(*ranks);
    if (error) {
        weft_ranks_free(*ranks);
        *ranks = NULL;
    }
    return error;
}

weft_error *weft_ranks_start(weft_ranks **ranks)
{
    *ranks = NULL;
    const char *choice = getenv("WEFT_MPI");
    bool is_on = choice && !strcmp(choice, "on"), is_off = choice && !strcmp(choice, "off");
    if (choice && *choice && !is_on && !is_off)
        return error_new(WEFT_INVALID, "WEFT_MPI: expected on or off, got '%s'", choice);
    long expected = launched_count();
    if (is_off || (!is_on && expected < 2))
        return NULL;
    if (expected < 2)
        return error_context(open_ranks(NULL, ranks), "WEFT_MPI=on");
    TRY(error_context(open_ranks(NULL, ranks), "started as one of %ld ranks", expected));
    return *ranks ? NULL
                  : error_new(WEFT_SYSTEM,
                              "started as one of %ld ranks, but MPI finds no others: try "
                              "srun --mpi=pmix, or WEFT_MPI=off for separate jobs",
                              expected);
}

weft_error *weft_ranks_join(int communicator, weft_ranks **ranks)
{
    return open_ranks(&communicator, ranks);
}

void weft_ranks_free(weft_ranks *ranks)
{
    if (!ranks)
        return;
    const network *network = ranks->network;
    for (int peer = 0; peer < network->count; peer++)
        memory_free(ranks->transfer_logs[peer].sizes);
    if (ranks->holds_engine)
        engine_enter();
    network->close();
    if (ranks->holds_engine)
        engine_leave();
    if (ranks->holds_engine && !network->keeps_starpu)
        engine_release();
    memory_free(ranks->transfer_logs);
    memory_free(ranks);
}

int weft_ranks_count(const weft_ranks *ranks)
{
    return ranks ? ranks->network->count : 1;
}

int weft_ranks_own(const weft_ranks *ranks)
{
    return ranks ? ranks->network->rank : 0;
}

void weft_options_spread(weft_options *options, weft_ranks *ranks)
{
    options->ranks = ranks;
    options->rank_count = weft_ranks_count(ranks);
    options->rank = weft_ranks_own(ranks);
    if (!ranks)
        return;
    if (!options->has_workers)
        options->workers = ranks->workers;
    if (options->memory_limit == machine_describe()->memory)
        options->memory_limit = ranks->memory;
    options->core_cache = ranks->core_cache;
    options->limits.level = (vector_level)min_int(options->limits.level, ranks->level);
}
