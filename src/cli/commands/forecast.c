#include "src/cli/commands/forecast.h"

#include <math.h>
#include <stdlib.h>

#include "src/cli/commands/core_speeds.h"
#include "src/cli/commands/gpu_flags.h"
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
    [WEFT_LIMIT_SUBMISSION] = {"submission", "its tasks end faster than a rank submits them"},
    [WEFT_LIMIT_GPU_LINK] = {"gpu_link", "the GPUs wait for its operands or results to be copied"},
    [WEFT_LIMIT_GPU_MEMORY] = {"gpu_memory",
                               "the GPUs have no room to keep what it reads, and wait for copies"},
    [WEFT_LIMIT_LAUNCHES] = {"launches", "its kernels are too short to hide their launches"},
    [WEFT_LIMIT_CORES] = {"cpu_steps", "the GPUs wait while it runs on the cores"}};

status forecast_read(forecast *forecast, const arguments *arguments)
{
    cluster_flags given = {0};
    status status = flags_read(arguments, settings, LENGTH_OF(settings), &given);
    *forecast = (struct forecast){0};
    if (!status)
        status = gpu_flags_read(arguments, &forecast->gpus);
    given.ranks = given.ranks ? given.ranks : forecast->gpus.count > 0;
    const char *isa = flag_value(arguments, FLAG_CORE_ISA);
    if (!status && !given.ranks &&
        (isa || given.gflops + given.core_gbytes + given.memory_gbytes + given.gbits > 0))
        status = fail(STATUS_USAGE, "--core-gflops, --core-isa, --core-gbytes, --memory-gbytes and "
                                    "--network-gbits need --ranks");
    forecast->cluster = (weft_cluster){(int)given.ranks,
                                       1e9 * given.gflops,
                                       1e9 / 8 * (given.gbits > 0 ? given.gbits : DEFAULT_GBITS),
                                       latency_seconds,
                                       1e9 * given.core_gbytes,
                                       1e9 * given.memory_gbytes,
                                       forecast->gpus.count ? &forecast->gpus : NULL,
                                       isa                ? isa
                                       : given.gflops > 0 ? "avx512"
                                                          : weft_machine().isa};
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

static json_t *json_rank(const weft_rank_forecast *rank, bool has_gpus)
{
    /* clang-format off */
    json_t *figures = must_have(json_pack(
        "{sI sf so so so so}",
        "tasks", (json_int_t)rank->tasks,
        "busy_s", rank->busy_seconds,
        "peak_bytes", json_count(rank->peak_bytes),
        "weight_bytes", json_count(rank->weight_bytes),
        "sent_bytes", json_count(rank->sent_bytes),
        "received_bytes", json_count(rank->received_bytes)));
    if (has_gpus)
        names_put(figures, "gpus", json_pack(
            "{sI sf so so so so}",
            "launches", (json_int_t)rank->gpu_launches,
            "busy_s", rank->gpu_busy_seconds,
            "peak_bytes", json_count(rank->gpu_peak_bytes),
            "from_host_bytes", json_count(rank->to_gpus_bytes),
            "to_host_bytes", json_count(rank->from_gpus_bytes),
            "peer_bytes", json_count(rank->between_gpus_bytes)));
    /* clang-format on */
    return figures;
}

static json_t *json_gpus(const weft_gpus *gpus)
{
    /* clang-format off */
    return json_pack(
        "{si si sf sf sf sf sf so sf sf sf}",
        "count", gpus->count,
        "multiprocessors", gpus->multiprocessors,
        "gigahertz", gpus->hertz / 1e9,
        "tflops", gpus->float32_flops / 1e12,
        "tflops64", gpus->float64_flops / 1e12,
        "tflops_tf32", gpus->tf32_flops / 1e12,
        "tflops16", gpus->float16_flops / 1e12,
        "memory_bytes", json_count(gpus->memory_bytes),
        "gbytes", gpus->memory_bytes_per_second / 1e9,
        "host_link_gbytes", gpus->host_bytes_per_second / 1e9,
        "peer_link_gbytes", gpus->peer_bytes_per_second / 1e9);
    /* clang-format on */
}

void forecast_add_json(const forecast *forecast, const weft_plan_info *plan, json_t *results)
{
    if (!forecast->ranks)
        return;
    json_t *ranks = must_have(json_array());
    for (const weft_rank_forecast *rank = forecast->ranks;
         rank < forecast->ranks + forecast->cluster.ranks; rank++)
        if (json_array_append_new(ranks, json_rank(rank, forecast->gpus.count)))
            must_have(NULL);
    names_put(results, "predicted_s", json_real(forecast->seconds));
    names_put(results, "run_s", json_real(forecast->seconds - plan->planning_seconds));
    names_put(results, "limit", json_limit(plan));
    names_put(results, "core_gbytes", json_real(forecast->cluster.core_bytes_per_second / 1e9));
    names_put(results, "core_isa", json_string(forecast->cluster.isa));
    names_put(results, "core_gflops", json_real(forecast->cluster.flops_per_second / 1e9));
    if (forecast->cluster.gpus)
        names_put(results, "gpus", json_gpus(forecast->cluster.gpus));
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

static void add_gpu_row(text_table *table, char *label, const weft_rank_forecast *rank)
{
    table_take(table, label);
    table_cell(table, "%lld", (long long)rank->gpu_launches);
    table_take(table, text_of_seconds(rank->gpu_busy_seconds));
    const double sizes[] = {rank->gpu_peak_bytes, rank->to_gpus_bytes, rank->from_gpus_bytes,
                            rank->between_gpus_bytes};
    for (size_t i = 0; i < LENGTH_OF(sizes); i++)
        table_take(table, text_of_bytes(sizes[i]));
}

static weft_rank_forecast combine(const forecast *forecast, double (*choose)(double, double))
{
    weft_rank_forecast all = forecast->ranks[0];
    for (const weft_rank_forecast *rank = forecast->ranks;
         rank < forecast->ranks + forecast->cluster.ranks; rank++)
        all = (weft_rank_forecast){
            (int64_t)choose((double)all.tasks, (double)rank->tasks),
            choose(all.busy_seconds, rank->busy_seconds),
            choose(all.peak_bytes, rank->peak_bytes),
            choose(all.weight_bytes, rank->weight_bytes),
            choose(all.sent_bytes, rank->sent_bytes),
            choose(all.received_bytes, rank->received_bytes),
            (int64_t)choose((double)all.gpu_launches, (double)rank->gpu_launches),
            choose(all.gpu_busy_seconds, rank->gpu_busy_seconds),
            choose(all.gpu_peak_bytes, rank->gpu_peak_bytes),
            choose(all.to_gpus_bytes, rank->to_gpus_bytes),
            choose(all.from_gpus_bytes, rank->from_gpus_bytes),
            choose(all.between_gpus_bytes, rank->between_gpus_bytes)};
    return all;
}

static void print_gpus(const weft_gpus *gpus)
{
    char *memory = text_of_bytes(gpus->memory_bytes);
    say("Each rank has %d GPU%s of %.3g TFLOP/s and %s. No real GPU has checked such predictions.",
        gpus->count, gpus->count == 1 ? "" : "s", gpus->float32_flops / 1e12, memory);
    free(memory);
}

static void print_times(const forecast *forecast, const weft_plan_info *plan)
{
    const weft_cluster *cluster = &forecast->cluster;
    const char *workers = cluster->gpus ? "GPUs" : "workers";
    if (cluster->gpus)
        print_gpus(cluster->gpus);
    char *first = text_of_seconds(forecast->seconds);
    char *later = text_of_seconds(forecast->seconds - plan->planning_seconds);
    say("Predicted for %d rank%s, at %.4g GFLOP/s and %.3g GB/s a core, and %g Gbit/s:",
        cluster->ranks, cluster->ranks == 1 ? "" : "s", cluster->flops_per_second / 1e9,
        cluster->core_bytes_per_second / 1e9, 8 * cluster->bytes_per_second / 1e9);
    say("%s with planning, and %s for each later run.", first, later);
    free(first);
    free(later);
    if (!plan->limit) {
        say("Nothing limits scaling yet: the %s lose less than a tenth of their time.", workers);
        return;
    }
    say("Scaling is limited by node '%s' (%s): %s.", plan->limit_node, plan->limit_op,
        limits[plan->limit].explanation);
    say("That costs %.0f%% of the %s' time.", 100 * plan->limit_share, workers);
}

enum { COLUMN_COUNT = 7 };

static void print_ranks(const forecast *forecast, const char **headings,
                        void (*add)(text_table *, char *, const weft_rank_forecast *))
{
    const weft_cluster *cluster = &forecast->cluster;
    text_table table = {COLUMN_COUNT};
    table_row(&table, headings);
    for (int i = 0; i < cluster->ranks && cluster->ranks <= MOST_LISTED_RANKS; i++)
        add(&table, text_format("%d", i), &forecast->ranks[i]);
    if (cluster->ranks > MOST_LISTED_RANKS) {
        weft_rank_forecast least = combine(forecast, fmin), most = combine(forecast, fmax);
        add(&table, text_format("least"), &least);
        add(&table, text_format("most"), &most);
    }
    table_print(&table, "");
}

void forecast_print(const forecast *forecast, const weft_plan_info *plan)
{
    if (!forecast->ranks)
        return;
    say("%s", "");
    print_times(forecast, plan);
    print_ranks(forecast,
                (const char *[COLUMN_COUNT]){"rank", "tasks", "busy", "peak memory", "weights",
                                             "sent", "received"},
                add_row);
    if (!forecast->cluster.gpus)
        return;
    say("%s", "");
    print_ranks(forecast,
                (const char *[COLUMN_COUNT]){"rank", "launches", "GPUs busy", "fullest GPU",
                                             "from host", "to host", "between GPUs"},
                add_gpu_row);
}
