#include "src/session/context_pool.h"

#include <string.h>

#include "base/deadline.h"
#include "sched/interp/builtins.h"
#include "sched/interp/stage_cache.h"
#include "src/session/options.h"

enum { MOST_COUNTERS = 16 };

typedef struct counter {
    const char *name;
    int64_t value;
} counter;

struct run_context {
    runtime runtime;
    bool is_busy;
    counter counters[MOST_COUNTERS]; /* as its last run left them, to be read during the next */
    run_context *next;
};

static void note_counters(run_context *run_context)
{
    const runtime *runtime = &run_context->runtime;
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
    _Static_assert(sizeof counters < sizeof run_context->counters,
                   "the list ends with an empty counter");
    memcpy(run_context->counters, counters, sizeof counters);
}

static weft_error *add_context(context_pool *context_pool, run_context **end)
{
    if (context_pool->has_lost_ranks)
        return error_new(WEFT_INVALID, "the session's ranks belong to the parent of this process");
    TRY(options_choose_seed(&context_pool->options));
    run_context *added = memory_zeroed(1, sizeof *added);
    if (!added)
        return error_no_memory();
    weft_error *error = runtime_init(&added->runtime, context_pool->program, &context_pool->options,
                                     &context_pool->weights);
    if (error) {
        runtime_destroy(&added->runtime);
        memory_free(added);
        return error;
    }
    note_counters(added);
    *end = added;
    context_pool->count++;
    return NULL;
}

int64_t context_pool_counter(context_pool *context_pool, const char *name)
{
    if (!strcmp(name, "weight_bytes"))
        return (int64_t)context_pool->weights.bytes;
    int64_t sum = -1;
    pthread_mutex_lock(&context_pool->lock);
    if (!context_pool->first)
        weft_error_free(add_context(context_pool, &context_pool->first));
    for (const run_context *run_context = context_pool->first; run_context;
         run_context = run_context->next)
        for (const counter *counter = run_context->counters; counter->name; counter++)
            if (!strcmp(counter->name, name))
                sum = max_int(sum, 0) + counter->value;
    pthread_mutex_unlock(&context_pool->lock);
    return sum;
}

static int most_contexts(const weft_options *options)
{
    if (options->ranks) /* which must all make the same run at a time */
        return 1;
    if (options->concurrent_runs)
        return (int)options->concurrent_runs;
    /* Each lane counts its own memory, so a limit holds for the session only if there is one. */
    return options->memory_limit < machine_describe()->memory ? 1 : options->workers;
}

weft_error *context_pool_open(context_pool *context_pool, const program *program,
                              const weft_options *options)
{
    *context_pool = (struct context_pool){.program = program,
                                          .options = *options,
                                          .weights.lock = PTHREAD_MUTEX_INITIALIZER,
                                          .most = most_contexts(options),
                                          .has_drawn_seed = options->seed == NO_SEED,
                                          .lock = PTHREAD_MUTEX_INITIALIZER,
                                          .changed = PTHREAD_COND_INITIALIZER};
    return add_context(context_pool, &context_pool->first);
}

/* Packed weights stay shared with the parent, unless a plan was being made or freed, or the parent
 * may free some on the disk. Nor under a limit, where they could never give way. */
static bool keeps_weights(context_pool *context_pool)
{
    return !context_pool->weights.spill.bytes &&
           context_pool->options.memory_limit >= machine_describe()->memory &&
           !pthread_mutex_trylock(&context_pool->weights.lock);
}

void context_pool_reopen(context_pool *context_pool)
{
    if (!keeps_weights(context_pool))
        context_pool->weights = (weights){0};
    context_pool->weights.lock = context_pool->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    context_pool->changed = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
    context_pool->first = NULL;
    context_pool->count = 0;
    LIST_INIT(&context_pool->tokens);
    context_pool->has_lost_ranks = context_pool->options.ranks;
    if (context_pool->has_drawn_seed)
        context_pool->options.seed = NO_SEED;
}

void context_pool_close(context_pool *context_pool)
{
    /* A weight's handle needs StarPU, which any one lane may be the last to keep running. */
    for (run_context *run_context = context_pool->first; run_context;
         run_context = run_context->next) {
        stages_free(&run_context->runtime, true);
        helpers_clear(&run_context->runtime);
    }
    while (context_pool->first) {
        run_context *run_context = context_pool->first;
        context_pool->first = run_context->next;
        runtime_destroy(&run_context->runtime);
        memory_free(run_context);
    }
    pthread_cond_destroy(&context_pool->changed);
    pthread_mutex_destroy(&context_pool->lock);
}

void run_token_issue(context_pool *context_pool, run_token *run_token, bool is_run)
{
    pthread_mutex_lock(&context_pool->lock);
    *run_token = (struct run_token){context_pool, .run_number = context_pool->run_count};
    context_pool->run_count += is_run;
    LIST_INSERT_HEAD(&context_pool->tokens, run_token, link);
    pthread_mutex_unlock(&context_pool->lock);
}

/* Called with the lock, which it gives up meanwhile. */
static void await_change(context_pool *context_pool, run_token *run_token)
{
    if (!run_token->interrupt) {
        pthread_cond_wait(&context_pool->changed, &context_pool->lock);
        return;
    }
    struct timespec deadline = deadline_after(INTERRUPT_NANOSECONDS);
    if (!pthread_cond_clockwait(&context_pool->changed, &context_pool->lock, CLOCK_MONOTONIC,
                                &deadline))
        return;
    pthread_mutex_unlock(&context_pool->lock);
    bool stops = interrupt_poll(run_token->interrupt);
    pthread_mutex_lock(&context_pool->lock);
    run_token->is_cancelled |= stops;
}

/* Takes the first idle lane, which has the most plans. Among ranks, a run that is cancelled must
 * still begin: the others would pair theirs with this rank's next. */
static weft_error *await_context(context_pool *context_pool, run_token *run_token)
{
    while (!run_token->is_cancelled || context_pool->options.ranks) {
        run_context **link = &context_pool->first;
        while (*link && (*link)->is_busy)
            link = &(*link)->next;
        if (!*link && context_pool->count < context_pool->most)
            TRY(add_context(context_pool, link));
        if (*link) {
            run_token->run_context = *link;
            run_token->run_context->is_busy = true;
            return NULL;
        }
        await_change(context_pool, run_token);
    }
    return error_cancelled();
}

weft_error *run_token_acquire(run_token *run_token, runtime **runtime)
{
    pthread_mutex_lock(&run_token->context_pool->lock);
    weft_error *error = await_context(run_token->context_pool, run_token);
    if (!error) {
        *runtime = &run_token->run_context->runtime;
        (*runtime)->run_number = run_token->run_number;
        (*runtime)->executor.interrupt = run_token->interrupt;
        if (run_token->is_cancelled)
            executor_fail(&(*runtime)->executor, error_cancelled());
    }
    pthread_mutex_unlock(&run_token->context_pool->lock);
    return error;
}

void run_token_release(run_token *run_token)
{
    context_pool *context_pool = run_token->context_pool;
    pthread_mutex_lock(&context_pool->lock);
    LIST_REMOVE(run_token, link);
    run_context *run_context = run_token->run_context;
    if (run_context) {
        /* A cancellation that came too late for this run must not meet the next. */
        weft_error_free(executor_take_failure(&run_context->runtime.executor));
        run_context->runtime.executor.interrupt = NULL;
        note_counters(run_context);
        run_context->is_busy = false;
        run_token->run_context = NULL;
        pthread_cond_signal(&context_pool->changed);
    }
    pthread_mutex_unlock(&context_pool->lock);
}

/* To the executor, a cancellation is one more way for a run to fail. */
static void cancel(run_token *run_token)
{
    run_token->is_cancelled = true;
    if (run_token->run_context)
        executor_fail(&run_token->run_context->runtime.executor, error_cancelled());
    else
        pthread_cond_broadcast(&run_token->context_pool->changed);
}

void run_token_cancel(run_token *run_token)
{
    pthread_mutex_lock(&run_token->context_pool->lock);
    cancel(run_token);
    pthread_mutex_unlock(&run_token->context_pool->lock);
}

void context_pool_cancel_all(context_pool *context_pool)
{
    pthread_mutex_lock(&context_pool->lock);
    for (run_token *run_token = LIST_FIRST(&context_pool->tokens); run_token;
         run_token = LIST_NEXT(run_token, link))
        cancel(run_token);
    pthread_mutex_unlock(&context_pool->lock);
}
