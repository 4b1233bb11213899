#include "src/session/context_pool.h"

#include <string.h>

#include "base/deadline.h"

enum { MOST_COUNTERS = 16 };

typedef struct counter {
    const char *name;
    int64_t value;
} counter;

struct lane {
    runtime runtime;
    bool is_busy;
    counter counters[MOST_COUNTERS]; /* as its last run left them, to be read during the next */
    lane *next;
};

static void note_counters(lane *lane)
{
    const runtime *runtime = &lane->runtime;
    const counter counters[] = {
        {"plans", runtime->plan_count},
        {"plan_bytes", (int64_t)runtime->plan_bytes},
        {"tasks", runtime->executor.task_count},
        {"bytes_moved", runtime->executor.bytes_moved},
        {"bytes_sent", runtime->executor.bytes_sent},
        {"steps", runtime->executor.call_count},
        {"peak_tensor_bytes", (int64_t)runtime->executor.store.peak_bytes},
        {"peak_spilled_bytes", (int64_t)runtime->executor.store.spill.peak_bytes},
        {"peak_tape_bytes", (int64_t)runtime->peak_tape_bytes},
        {"recomputed_iterations", runtime->recomputed_count}};
    _Static_assert(sizeof counters < sizeof lane->counters, "the list ends with an empty counter");
    memcpy(lane->counters, counters, sizeof counters);
}

static weft_error *add_lane(lanes *lanes, lane **end)
{
    if (lanes->has_lost_ranks)
        return error_new(WEFT_INVALID, "the session's ranks belong to the parent of this process");
    TRY(options_choose_seed(&lanes->options));
    lane *added = memory_zeroed(1, sizeof *added);
    if (!added)
        return error_no_memory();
    weft_error *error =
        runtime_init(&added->runtime, lanes->program, &lanes->options, &lanes->weights);
    if (error) {
        runtime_destroy(&added->runtime);
        memory_free(added);
        return error;
    }
    note_counters(added);
    *end = added;
    lanes->count++;
    return NULL;
}

int64_t lanes_counter(lanes *lanes, const char *name)
{
    if (!strcmp(name, "weight_bytes"))
        return (int64_t)lanes->weights.bytes;
    int64_t sum = -1;
    pthread_mutex_lock(&lanes->lock);
    if (!lanes->first)
        weft_error_free(add_lane(lanes, &lanes->first));
    for (const lane *lane = lanes->first; lane; lane = lane->next)
        for (const counter *counter = lane->counters; counter->name; counter++)
            if (!strcmp(counter->name, name))
                sum = max_int(sum, 0) + counter->value;
    pthread_mutex_unlock(&lanes->lock);
    return sum;
}

static int most_lanes(const weft_options *options)
{
    if (options->ranks) /* which must all make the same run at a time */
        return 1;
    if (options->concurrent_runs)
        return options->concurrent_runs;
    /* Each lane counts its own memory, so a limit holds for the session only if there is one. */
    return options->memory_limit < machine_describe()->memory ? 1 : options->workers;
}

weft_error *lanes_open(lanes *lanes, const program *program, const weft_options *options)
{
    *lanes = (struct lanes){.program = program,
                            .options = *options,
                            .weights.lock = PTHREAD_MUTEX_INITIALIZER,
                            .most = most_lanes(options),
                            .has_drawn_seed = options->seed == NO_SEED,
                            .lock = PTHREAD_MUTEX_INITIALIZER,
                            .changed = PTHREAD_COND_INITIALIZER};
    return add_lane(lanes, &lanes->first);
}

/* Packed weights stay shared with the parent, unless a plan was being made or freed, or the parent
 * may free some on the disk. Nor under a limit, where they could never give way. */
static bool keeps_weights(lanes *lanes)
{
    return !lanes->weights.spill.bytes &&
           lanes->options.memory_limit >= machine_describe()->memory &&
           !pthread_mutex_trylock(&lanes->weights.lock);
}

void lanes_reopen(lanes *lanes)
{
    if (!keeps_weights(lanes))
        lanes->weights = (weights){0};
    lanes->weights.lock = lanes->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    lanes->changed = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
    lanes->first = NULL;
    lanes->count = 0;
    LIST_INIT(&lanes->tickets);
    lanes->has_lost_ranks = lanes->options.ranks;
    if (lanes->has_drawn_seed)
        lanes->options.seed = NO_SEED;
}

void lanes_close(lanes *lanes)
{
    /* A weight's handle needs StarPU, which any one lane may be the last to keep running. */
    for (lane *lane = lanes->first; lane; lane = lane->next) {
        stages_free(&lane->runtime, true);
        helpers_clear(&lane->runtime);
    }
    while (lanes->first) {
        lane *lane = lanes->first;
        lanes->first = lane->next;
        runtime_destroy(&lane->runtime);
        memory_free(lane);
    }
    pthread_cond_destroy(&lanes->changed);
    pthread_mutex_destroy(&lanes->lock);
}

void ticket_issue(lanes *lanes, ticket *ticket, bool is_run)
{
    pthread_mutex_lock(&lanes->lock);
    *ticket = (struct ticket){lanes, .run_number = lanes->run_count};
    lanes->run_count += is_run;
    LIST_INSERT_HEAD(&lanes->tickets, ticket, link);
    pthread_mutex_unlock(&lanes->lock);
}

/* Called with the lock, which it gives up meanwhile. */
static void await_change(lanes *lanes, ticket *ticket)
{
    if (!ticket->interrupt) {
        pthread_cond_wait(&lanes->changed, &lanes->lock);
        return;
    }
    struct timespec deadline = deadline_after(INTERRUPT_NANOSECONDS);
    if (!pthread_cond_clockwait(&lanes->changed, &lanes->lock, CLOCK_MONOTONIC, &deadline))
        return;
    pthread_mutex_unlock(&lanes->lock);
    bool stops = interrupt_poll(ticket->interrupt);
    pthread_mutex_lock(&lanes->lock);
    ticket->is_cancelled |= stops;
}

/* Takes the first idle lane, which has the most plans. Among ranks, a run that is cancelled must
 * still begin: the others would pair theirs with this rank's next. */
static weft_error *await_lane(lanes *lanes, ticket *ticket)
{
    while (!ticket->is_cancelled || lanes->options.ranks) {
        lane **link = &lanes->first;
        while (*link && (*link)->is_busy)
            link = &(*link)->next;
        if (!*link && lanes->count < lanes->most)
            TRY(add_lane(lanes, link));
        if (*link) {
            ticket->lane = *link;
            ticket->lane->is_busy = true;
            return NULL;
        }
        await_change(lanes, ticket);
    }
    return error_cancelled();
}

weft_error *ticket_redeem(ticket *ticket, runtime **runtime)
{
    pthread_mutex_lock(&ticket->lanes->lock);
    weft_error *error = await_lane(ticket->lanes, ticket);
    if (!error) {
        *runtime = &ticket->lane->runtime;
        (*runtime)->run_number = ticket->run_number;
        (*runtime)->executor.interrupt = ticket->interrupt;
        if (ticket->is_cancelled)
            executor_fail(&(*runtime)->executor, error_cancelled());
    }
    pthread_mutex_unlock(&ticket->lanes->lock);
    return error;
}

void ticket_return(ticket *ticket)
{
    lanes *lanes = ticket->lanes;
    pthread_mutex_lock(&lanes->lock);
    LIST_REMOVE(ticket, link);
    lane *lane = ticket->lane;
    if (lane) {
        /* A cancellation that came too late for this run must not meet the next. */
        weft_error_free(executor_take_failure(&lane->runtime.executor));
        lane->runtime.executor.interrupt = NULL;
        note_counters(lane);
        lane->is_busy = false;
        ticket->lane = NULL;
        pthread_cond_signal(&lanes->changed);
    }
    pthread_mutex_unlock(&lanes->lock);
}

/* To the executor, a cancellation is one more way for a run to fail. */
static void cancel(ticket *ticket)
{
    ticket->is_cancelled = true;
    if (ticket->lane)
        executor_fail(&ticket->lane->runtime.executor, error_cancelled());
    else
        pthread_cond_broadcast(&ticket->lanes->changed);
}

void ticket_cancel(ticket *ticket)
{
    pthread_mutex_lock(&ticket->lanes->lock);
    cancel(ticket);
    pthread_mutex_unlock(&ticket->lanes->lock);
}

void lanes_cancel_all(lanes *lanes)
{
    pthread_mutex_lock(&lanes->lock);
    for (ticket *ticket = LIST_FIRST(&lanes->tickets); ticket; ticket = LIST_NEXT(ticket, link))
        cancel(ticket);
    pthread_mutex_unlock(&lanes->lock);
}
