#include "src/cli/commands/forecast.h"

#include <math.h>
#include <stdlib.h>

#include "src/cli/terminal/table.h"
#include "src/cli/terminal/timing.h"

enum { DEFAULT_GBITS = 100, MOST_LISTED_RANKS = 16, PROBE_LENGTH = 512, PROBE_RUNS = 200 };

/* The time from a task's end on one rank to its reader's start on another, polling included. */
static const double latency_seconds = 100e-6;

typedef struct cluster_flags {
    int64_t ranks, gflops, gbits;
} cluster_flags;

static const setting_entry settings[] = {
    {"ranks", offsetof(cluster_flags, ranks), COUNT_FROM(1)},
    {"core-gflops", offsetof(cluster_flags, gflops), COUNT_FROM(1)},
    {"network-gbits", offsetof(cluster_flags, gbits), COUNT_FROM(1)}};

status forecast_read(forecast *forecast, const arguments *arguments)
{
    cluster_flags given = {.gbits = DEFAULT_GBITS};
    status status = flags_read(arguments, settings, LENGTH_OF(settings), &given);
    if (!status && !given.ranks && (given.gflops || flag_value(arguments, FLAG_NETWORK_GBITS)))
        status = fail(STATUS_USAGE, "--core-gflops and --network-gbits need --ranks");
    *forecast = (struct forecast){{(int)given.ranks, 1e9 * (double)given.gflops,
                                   1e9 / 8 * (double)given.gbits, latency_seconds}};
    return status;
}

/* Gives the median time, which other processes on a login node seldom disturb. */
static weft_error *time_product(weft_session *session, weft_tensor matrix, double *seconds)
{
    weft_binding x = {"x", matrix}, y = {"y"};
    weft_error *error = NULL;
    double times[PROBE_RUNS] = {0};
    for (int i = 0; i < PROBE_RUNS && !error; i++) {
        double start = seconds_now();
        error = weft_session_run(session, &x, 1, &y, 1);
        times[i] = seconds_now() - start;
    }
    *seconds = sort_for_median(times, PROBE_RUNS);
    weft_tensor_free(&y.tensor);
    return error;
}

/* Times a small product on one core of this machine. */
static weft_error *measure_core(double *flops_per_second)
{
    weft_tensor matrix = {WEFT_FLOAT32,
                          {2, {PROBE_LENGTH, PROBE_LENGTH}},
                          allocate((size_t)PROBE_LENGTH * PROBE_LENGTH, sizeof(float))};
    for (int64_t i = 0; i < weft_tensor_count(&matrix); i++)
        weft_tensor_set(&matrix, i, (double)(i % 7));
    weft_model *model = NULL;
    weft_options *options = NULL;
    weft_session *session = NULL;
    weft_error *error = weft_model_create(20, &model);
    if (!error) {
        weft_graph *graph = weft_model_graph(model);
        weft_graph_input(graph, "x", WEFT_FLOAT32, NULL);
        weft_graph_constant(graph, "w", &matrix);
        weft_graph_node(graph, "MatMul", WEFT_NAMES("x", "w"), WEFT_NAMES("y"));
        weft_graph_output(graph, "y", WEFT_FLOAT32, NULL);
        error = weft_options_create(&options);
    }
    error = error ? error : weft_options_set(options, "workers", "1");
    error = error ? error : weft_options_set(options, "devices", "cpu");
    error = error ? error : weft_session_create(model, options, &session);
    double seconds = INFINITY;
    error = error ? error : time_product(session, matrix, &seconds);
    *flops_per_second = 2 * pow(PROBE_LENGTH, 3) / seconds;
    weft_session_free(session);
    weft_options_free(options);
    weft_model_free(model);
    free(matrix.data);
    return error;
}

status forecast_make(forecast *forecast, const weft_model *model, const weft_options *options,
                     const bindings *inputs, weft_plan_info *plan)
{
    weft_cluster *cluster = &forecast->cluster;
    if (cluster->flops_per_second == 0 && report(measure_core(&cluster->flops_per_second)))
        return STATUS_FAILED;
    forecast->ranks = allocate((size_t)cluster->ranks, sizeof *forecast->ranks);
    return report(weft_model_simulate(model, options, inputs->items, inputs->count, cluster, plan,
                                      forecast->ranks, &forecast->seconds));
}

void forecast_add_json(const forecast *forecast, json_t *results)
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

void forecast_print(const forecast *forecast)
{
    if (!forecast->ranks)
        return;
    const weft_cluster *cluster = &forecast->cluster;
    char *time = text_of_seconds(forecast->seconds);
    say("%s", "");
    say("Predicted for %d rank%s, at %.0f GFLOP/s a core and %.0f Gbit/s: %s", cluster->ranks,
        cluster->ranks == 1 ? "" : "s", cluster->flops_per_second / 1e9,
        8 * cluster->bytes_per_second / 1e9, time);
    free(time);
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
