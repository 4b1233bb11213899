#include "src/session/context_pool.h"

#include <string.h>

#include "base/clock.h"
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
    counter counters[MOST_COUNTERS]; /* a copy from its last run, safe to read during the next */
    run_context *next;
};

static void note_counters(run_context *context)
{
    const runtime *runtime = &context->runtime;
    const counter counters[] = {
        {"plans", runtime->plan_count},
        {"plan_bytes", (int64_t)runtime->plan_bytes},
        {"tasks", runtime->executor.task_count},
        {"bytes_moved", runtime->executor.bytes_moved},
        {"bytes_sent", runtime->executor.bytes_sent},
        {"steps", runtime->executor.call_count},
        {"bytes_touched", (int64_t)runtime->executor.bytes_touched},
        {"peak_tensor_bytes", (int64_t)runtime->executor.store.peak_bytes},
        {"peak_spilled_bytes", (int64_t)runtime->executor.store.spill.peak_bytes},
        {"peak_tape_bytes", (int64_t)runtime->peak_tape_bytes},
        {"recomputed_iterations", runtime->recomputed_count}};
    _Static_assert(sizeof counters < sizeof context->counters,
                   "the list ends with an empty counter");
    memcpy(context->counters, counters, sizeof counters);
}

static weft_error *add_context(context_pool *pool, run_context **end)
{
    if (pool->has_lost_ranks)
        return error_new(WEFT_INVALID, "the session's ranks belong to the parent of this process");
    TRY(options_choose_seed(&pool->options));
    run_context *added = memory_zeroed(1, sizeof *added);
    if (!added)
        return error_no_memory();
    weft_error *error =
        runtime_init(&added->runtime, pool->program, &pool->options, &pool->weights);
    if (error) {
        runtime_destroy(&added->runtime);
        memory_free(added);
        return error;
    }
    note_counters(added);
    *end = added;
    pool->count++;
    return NULL;
}

int64_t context_pool_counter(context_pool *pool, const char *name)
{
    if (!strcmp(name, "weight_bytes"))
        return (int64_t)pool->weights.bytes;
    int64_t sum = -1;
    pthread_mutex_lock(&pool->lock);
    if (!pool->first)
        weft_error_free(add_context(pool, &pool->first));
    for (const run_context *context = pool->first; context; context = context->next)
        for (const counter *counter = context->counters; counter->name; counter++)
            if (!strcmp(counter->name, name))
                sum = max_int(sum, 0) + counter->value;
    pthread_mutex_unlock(&pool->lock);
    return sum;
}

static int most_contexts(const weft_options *options)
{
    if (options->ranks) /* all ranks must be in the same run */
        return 1;
    if (options->concurrent_runs)
        return (int)options->concurrent_runs;
    /* Each context counts its own memory, so a limit holds only if there is a single context. */
    return options->memory_limit < machine_describe()->memory ? 1 : options->workers;
}

weft_error *context_pool_open(context_pool *pool, const program *program,
                              const weft_options *options)
{
    *pool = (context_pool){.program = program,
                           .options = *options,
                           .weights.lock = PTHREAD_MUTEX_INITIALIZER,
                           .weights.options = &pool->options,
                           .most_contexts = most_contexts(options),
                           .has_drawn_seed = options->seed == NO_SEED,
                           .lock = PTHREAD_MUTEX_INITIALIZER,
                           .changed = PTHREAD_COND_INITIALIZER};
    return add_context(pool, &pool->first);
}

/* Whether a child of fork can go on using the parent's packed weights. It cannot if some are
 * spilled to files that the parent may free, or if the fork came while a plan held their lock.
 * Under a memory limit it does not either, since it could never free them to make room. */
static bool keeps_weights(context_pool *pool)
{
    return !pool->weights.spill.bytes && pool->options.memory_limit >= machine_describe()->memory &&
           !pthread_mutex_trylock(&pool->weights.lock);
}

void context_pool_reopen(context_pool *pool)
{
    if (!keeps_weights(pool))
        pool->weights = (weights){.options = &pool->options};
    pool->weights.lock = pool->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    pool->changed = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
    pool->first = NULL;
    pool->count = 0;
    LIST_INIT(&pool->tokens);
    pool->has_lost_ranks = pool->options.ranks;
    if (pool->has_drawn_seed)
        pool->options.seed = NO_SEED;
}

void context_pool_close(context_pool *pool)
{
    /* Weights go first: freeing their handles needs StarPU, which stops with the last runtime. */
    for (run_context *context = pool->first; context; context = context->next) {
        stages_free(&context->runtime, true);
        builtins_clear(&context->runtime);
    }
    while (pool->first) {
        run_context *context = pool->first;
        pool->first = context->next;
        runtime_destroy(&context->runtime);
        memory_free(context);
    }
    pthread_cond_destroy(&pool->changed);
    pthread_mutex_destroy(&pool->lock);
}

void run_token_issue(context_pool *pool, run_token *token, bool is_run)
{
    pthread_mutex_lock(&pool->lock);
    *token = (run_token){pool, .run_number = pool->run_count};
    pool->run_count += is_run;
    LIST_INSERT_HEAD(&pool->tokens, token, link);
    pthread_mutex_unlock(&pool->lock);
}

/* Call with the pool's lock held. It is released during the wait. */
static void await_change(context_pool *pool, run_token *token)
{
    if (!token->interrupt) {
        pthread_cond_wait(&pool->changed, &pool->lock);
        return;
    }
    struct timespec deadline = deadline_after(INTERRUPT_NANOSECONDS);
    if (!pthread_cond_clockwait(&pool->changed, &pool->lock, CLOCK_MONOTONIC, &deadline))
        return;
    pthread_mutex_unlock(&pool->lock);
    bool stops = interrupt_poll(token->interrupt);
    pthread_mutex_lock(&pool->lock);
    token->is_cancelled |= stops;
}

/* Takes the first idle context, which has the most plans cached. With ranks even a cancelled run
 * must begin, or the other ranks would pair their run with this rank's next one. */
static weft_error *await_context(context_pool *pool, run_token *token)
{
    while (!token->is_cancelled || pool->options.ranks) {
        run_context **link = &pool->first;
        while (*link && (*link)->is_busy)
            link = &(*link)->next;
        if (!*link && pool->count < pool->most_contexts)
            TRY(add_context(pool, link));
        if (*link) {
            token->context = *link;
            token->context->is_busy = true;
            return NULL;
        }
        await_change(pool, token);
    }
    return error_cancelled();
}

weft_error *run_token_acquire(run_token *token, runtime **runtime)
{
    pthread_mutex_lock(&token->pool->lock);
    weft_error *error = await_context(token->pool, token);
    if (!error) {
        *runtime = &token->context->runtime;
        (*runtime)->run_number = token->run_number;
        (*runtime)->executor.interrupt = token->interrupt;
        if (token->is_cancelled)
            executor_fail(&(*runtime)->executor, error_cancelled());
    }
    pthread_mutex_unlock(&token->pool->lock);
    return error;
}

void run_token_release(run_token *token)
{
    context_pool *pool = token->pool;
    pthread_mutex_lock(&pool->lock);
    LIST_REMOVE(token, link);
    run_context *context = token->context;
    if (context) {
        /* A cancellation that came too late for this run must not meet the next. */
        weft_error_free(executor_take_failure(&context->runtime.executor));
        context->runtime.executor.interrupt = NULL;
        note_counters(context);
        context->is_busy = false;
        token->context = NULL;
        pthread_cond_signal(&pool->changed);
    }
    pthread_mutex_unlock(&pool->lock);
}

/* To the executor, a cancellation is one more way for a run to fail. */
static void cancel(run_token *token)
{
    token->is_cancelled = true;
    if (token->context)
        executor_fail(&token->context->runtime.executor, error_cancelled());
    else
        pthread_cond_broadcast(&token->pool->changed);
}

void run_token_cancel(run_token *token)
{
    pthread_mutex_lock(&token->pool->lock);
    cancel(token);
    pthread_mutex_unlock(&token->pool->lock);
}

void context_pool_cancel_all(context_pool *pool)
{
    pthread_mutex_lock(&pool->lock);
    for (run_token *token = LIST_FIRST(&pool->tokens); token; token = LIST_NEXT(token, link))
        cancel(token);
    pthread_mutex_unlock(&pool->lock);
}
