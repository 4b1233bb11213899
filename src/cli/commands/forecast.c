#include "src/cli/commands/forecast.h"

#include <math.h>
#include <stdlib.h>

#include "src/cli/commands/core_speeds.h"
#include "src/cli/terminal/table.h"

enum { DEFAULT_GBITS = 100, DEFAULT_CORE_GBYTES = 10, MOST_LISTED_RANKS = 16 };

/* The time from a task's end on one rank to its reader's start on another, polling included. */
static const double latency_seconds = 100e-6;

typedef struct cluster_flags {
    int64_t ranks;
    double gflops, core_gbytes, memory_gbytes, gbits;
} cluster_flags;

#define SPEED SETTING_REAL, "a number from 0.001 to 1000000", 1e-3, 1e6

static const setting_entry settings[] = {
    {"ranks", offsetof(cluster_flags, ranks), COUNT_FROM(1)},
    {"core-gflops", offsetof(cluster_flags, gflops), SPEED},
    {"core-gbytes", offsetof(cluster_flags, core_gbytes), SPEED},
    {"memory-gbytes", offsetof(cluster_flags, memory_gbytes), SPEED},
    {"network-gbits", offsetof(cluster_flags, gbits), SPEED}};

/* By weft_limit: the word in JSON, and what completes "Scaling is limited by NODE: ". */
static const struct {
    const char *word, *explanation;
} limits[] = {
    [WEFT_LIMIT_FEW_TASKS] = {"too_few_tasks", "it has too few tasks for the workers"},
    [WEFT_LIMIT_CRITICAL_PATH] = {"critical_path",
                                  "its tasks wait for each other, on the critical path"},
    [WEFT_LIMIT_MEMORY] = {"memory_bandwidth", "its tasks use up a rank's memory bandwidth"},
    [WEFT_LIMIT_NETWORK] = {"network", "its tasks wait for the network"},
    [WEFT_LIMIT_SUBMISSION] = {"submission", "its tasks end faster than a rank submits them"}};

status forecast_read(forecast *forecast, const arguments *arguments)
{
    cluster_flags given = {0};
    status status = flags_read(arguments, settings, LENGTH_OF(settings), &given);
    if (!status && !given.ranks &&
        given.gflops + given.core_gbytes + given.memory_gbytes + given.gbits > 0)
        status = fail(STATUS_USAGE, "--core-gflops, --core-gbytes, --memory-gbytes and "
                                    "--network-gbits need --ranks");
    *forecast =
        (struct forecast){{(int)given.ranks, 1e9 * given.gflops,
                           1e9 / 8 * (given.gbits > 0 ? given.gbits : DEFAULT_GBITS),
                           latency_seconds, 1e9 * given.core_gbytes, 1e9 * given.memory_gbytes}};
    return status;
}

/* A core whose speed is given is another machine's, so nothing of this one is measured. */
static weft_error *measure_core(weft_cluster *cluster)
{
    if (cluster->flops_per_second > 0)
        return NULL;
    weft_error *error = core_measure_flops(&cluster->flops_per_second);
    return error || cluster->core_bytes_per_second > 0
               ? error
               : core_measure_bytes(&cluster->core_bytes_per_second);
}

status forecast_make(forecast *forecast, const weft_model *model, const weft_options *options,
                     const bindings *inputs, weft_plan_info *plan)
{
    weft_cluster *cluster = &forecast->cluster;
    if (report(measure_core(cluster)))
        return STATUS_FAILED;
    if (cluster->core_bytes_per_second == 0)
        cluster->core_bytes_per_second = 1e9 * DEFAULT_CORE_GBYTES;
    forecast->ranks = allocate((size_t)cluster->ranks, sizeof *forecast->ranks);
    return report(weft_model_simulate(model, options, inputs->items, inputs->count, cluster, plan,
                                      forecast->ranks, &forecast->seconds));
}

/* A name that is not UTF-8 has question marks for all but its ASCII. */
static json_t *json_name(const char *name)
{
    json_t *valid = json_string(name);
    if (valid)
        return valid;
    char *ascii = text_format("%s", name);
    for (char *at = ascii; *at; at++)
        if (*at & 0x80)
            *at = '?';
    valid = json_string(ascii);
    free(ascii);
    return valid;
}

static json_t *json_limit(const weft_plan_info *plan)
{
    if (!plan->limit)
        return json_null();
    return json_pack("{so so ss sf}", "node", json_name(plan->limit_node), "op",
                     json_name(plan->limit_op), "cause", limits[plan->limit].word, "lost_share",
                     plan->limit_share);
}

void forecast_add_json(const forecast *forecast, const weft_plan_info *plan, json_t *results)
{
    if (!forecast->ranks)
        return;
    json_t *ranks = must_have(json_array());
    for (const weft_rank_forecast *rank = forecast->ranks;
         rank < forecast->ranks + forecast->cluster.ranks; rank++)
        /* clang-format off */
        if (json_array_append_new(ranks, json_pack(
                "{sI sf so so so so}",
                "tasks", (json_int_t)rank->tasks,
                "busy_s", rank->busy_seconds,
                "peak_bytes", json_count(rank->peak_bytes),
                "weight_bytes", json_count(rank->weight_bytes),
                "sent_bytes", json_count(rank->sent_bytes),
                "received_bytes", json_count(rank->received_bytes))))
            must_have(NULL);
    /* clang-format on */
    names_put(results, "predicted_s", json_real(forecast->seconds));
    names_put(results, "run_s", json_real(forecast->seconds - plan->planning_seconds));
    names_put(results, "limit", json_limit(plan));
    names_put(results, "core_gbytes", json_real(forecast->cluster.core_bytes_per_second / 1e9));
    names_put(results, "core_gflops", json_real(forecast->cluster.flops_per_second / 1e9));
    names_put(results, "ranks", ranks);
}

static void add_row(text_table *table, char *label, const weft_rank_forecast *rank)
{
    table_take(table, label);
    table_cell(table, "%lld", (long long)rank->tasks);
    table_take(table, text_of_seconds(rank->busy_seconds));
    const double sizes[] = {rank->peak_bytes, rank->weight_bytes, rank->sent_bytes,
                            rank->received_bytes};
    for (size_t i = 0; i < LENGTH_OF(sizes); i++)
        table_take(table, text_of_bytes(sizes[i]));
}

static weft_rank_forecast combine(const forecast *forecast, double (*choose)(double, double))
{
    weft_rank_forecast all = forecast->ranks[0];
    for (const weft_rank_forecast *rank = forecast->ranks;
         rank < forecast->ranks + forecast->cluster.ranks; rank++)
        all = (weft_rank_forecast){(int64_t)choose((double)all.tasks, (double)rank->tasks),
                                   choose(all.busy_seconds, rank->busy_seconds),
                                   choose(all.peak_bytes, rank->peak_bytes),
                                   choose(all.weight_bytes, rank->weight_bytes),
                                   choose(all.sent_bytes, rank->sent_bytes),
                                   choose(all.received_bytes, rank->received_bytes)};
    return all;
}

static void print_times(const forecast *forecast, const weft_plan_info *plan)
{
    const weft_cluster *cluster = &forecast->cluster;
    char *first = text_of_seconds(forecast->seconds);
    char *later = text_of_seconds(forecast->seconds - plan->planning_seconds);
    say("Predicted for %d rank%s, at %.4g GFLOP/s and %.3g GB/s a core, and %g Gbit/s:",
        cluster->ranks, cluster->ranks == 1 ? "" : "s", cluster->flops_per_second / 1e9,
        cluster->core_bytes_per_second / 1e9, 8 * cluster->bytes_per_second / 1e9);
    say("%s with planning, and %s for each later run.", first, later);
    free(first);
    free(later);
    if (!plan->limit) {
        say("Nothing limits scaling yet: the workers lose less than a tenth of their time.");
        return;
    }
    say("Scaling is limited by node '%s' (%s): %s.", plan->limit_node, plan->limit_op,
        limits[plan->limit].explanation);
    say("That costs %.0f%% of the workers' time.", 100 * plan->limit_share);
}

void forecast_print(const forecast *forecast, const weft_plan_info *plan)
{
    if (!forecast->ranks)
        return;
    const weft_cluster *cluster = &forecast->cluster;
    say("%s", "");
    print_times(forecast, plan);
    text_table table = {7};
    table_row(&table, (const char *[]){"rank", "tasks", "busy", "peak memory", "weights", "sent",
                                       "received"});
    for (int i = 0; i < cluster->ranks && cluster->ranks <= MOST_LISTED_RANKS; i++)
        add_row(&table, text_format("%d", i), &forecast->ranks[i]);
    if (cluster->ranks > MOST_LISTED_RANKS) {
        weft_rank_forecast least = combine(forecast, fmin), most = combine(forecast, fmax);
        add_row(&table, text_format("least"), &least);
        add_row(&table, text_format("most"), &most);
    }
    table_print(&table, "");
}
