/* weft bench: times whole runs of a model, apart from loading and planning. */
#include <jansson.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

#include "src/cli/commands/commands.h"
#include "src/cli/common/bindings.h"
#include "src/cli/common/overwrite.h"
#include "src/cli/terminal/table.h"
#include "src/cli/terminal/timing.h"

enum { DEFAULT_REPEAT = 10, DEFAULT_WARMUP = 1 };

static const char *const counters[] = {"plans",
                                       "tasks",
                                       "steps",
                                       "bytes_moved",
                                       "bytes_sent",
                                       "bytes_touched",
                                       "peak_tensor_bytes",
                                       "weight_bytes",
                                       "peak_spilled_bytes",
                                       "peak_tape_bytes",
                                       "recomputed_iterations"};

typedef struct benchmark {
    weft_model *model;
    weft_session *session;
    weft_ranks *ranks;
    bindings inputs, outputs;
    int64_t warmup, repeat;
    double load_time, plan_time;
    double *times; /* of the warm-up runs, then of the timed ones */
    /* The counters, and then the peak resident memory: each the largest of any rank. */
    int64_t counts[LENGTH_OF(counters) + 1];
} benchmark;

static const setting_entry settings[] = {{"repeat", offsetof(benchmark, repeat), COUNT_FROM(1)},
                                         {"warmup", offsetof(benchmark, warmup), COUNT_FROM(0)}};

/* Prefers /proc, since getrusage's peak carries over from the process that started this one. */
static int64_t peak_resident_bytes(void)
{
    static const char key[] = "VmHWM:";
    struct rusage usage;
    int64_t kibibytes = getrusage(RUSAGE_SELF, &usage) ? 0 : usage.ru_maxrss;
    FILE *file = fopen("/proc/self/status", "re");
    if (file) {
        for (char line[128]; fgets(line, sizeof line, file);)
            if (!strncmp(line, key, strlen(key)))
                kibibytes = strtoll(line + strlen(key), NULL, 10);
        (void)fclose(file);
    }
    return kibibytes * 1024;
}

static status prepare(benchmark *bench, const arguments *arguments)
{
    double start = seconds_now();
    status status = overwrite_load_model(arguments, &bench->model);
    bench->load_time = seconds_now() - start;
    if (!status)
        status = (bench->ranks ? bindings_map_inputs
                               : bindings_read_inputs)(&bench->inputs, arguments, bench->model);
    if (status)
        return status;
    bindings_add_outputs(&bench->outputs, bench->model);
    start = seconds_now();
    weft_error *error = weft_session_create(bench->model, arguments->options, &bench->session);
    if (!error)
        error = weft_session_prepare(bench->session, bench->inputs.items, bench->inputs.count);
    bench->plan_time = seconds_now() - start;
    return report(error);
}

static weft_error *accept_parts(void *context, size_t index, const weft_tensor *whole,
                                bool *in_parts)
{
    (void)context, (void)index, (void)whole;
    *in_parts = true;
    return NULL;
}

static weft_error *leave_part(void *context, size_t index, int64_t first, const weft_tensor *part)
{
    (void)context, (void)index, (void)first, (void)part;
    return NULL;
}

/* On several ranks, a run ends with each part of an output in the memory of its own rank. */
static weft_error *run_once(benchmark *bench)
{
    const bindings *inputs = &bench->inputs;
    if (!bench->ranks)
        return bindings_run(bench->session, inputs, &bench->outputs);
    return weft_session_run_parts(bench->session, inputs->items, inputs->count,
                                  bench->outputs.items, bench->outputs.count,
                                  &(weft_part_sink){accept_parts, leave_part});
}

/* The first run allocates the outputs, and the others write into them. */
static status time_runs(benchmark *bench)
{
    bench->times = allocate((size_t)(bench->warmup + bench->repeat), sizeof *bench->times);
    for (int64_t i = 0; i < bench->warmup + bench->repeat; i++) {
        double start = seconds_now();
        weft_error *error = run_once(bench);
        bench->times[i] = seconds_now() - start;
        if (error)
            return report(error);
    }
    for (size_t i = 0; i < LENGTH_OF(counters); i++)
        bench->counts[i] = weft_session_counter(bench->session, counters[i]);
    bench->counts[LENGTH_OF(counters)] = peak_resident_bytes();
    return report(weft_ranks_largest(bench->ranks, bench->counts, LENGTH_OF(bench->counts)));
}

/* Each key ends in its unit, by which print_plain formats the value. Sorts the timed runs. */
static json_t *summarize(benchmark *bench)
{
    size_t count = (size_t)bench->repeat;
    double first = bench->times[0];
    double *times = bench->times + bench->warmup;
    double median = sort_for_median(times, count);
    double total = 0;
    for (size_t i = 0; i < count; i++)
        total += times[i];
    /* clang-format off */
    json_t *results = must_have(json_pack(
        "{sf sf sf sf sf sf sf sI sI sI sI}",
        "median_s", median,
        "min_s", times[0],
        "mean_s", total / (double)count,
        "max_s", times[count - 1],
        "load_s", bench->load_time,
        "plan_s", bench->plan_time,
        "first_run_s", first,
        "repeat", (json_int_t)count,
        "warmup", (json_int_t)bench->warmup,
        "ranks", (json_int_t)weft_ranks_count(bench->ranks),
        "peak_resident_bytes", (json_int_t)bench->counts[LENGTH_OF(counters)]));
    /* clang-format on */
    for (size_t i = 0; i < LENGTH_OF(counters); i++)
        names_put(results, counters[i], json_integer(bench->counts[i]));
    return results;
}

static bool cut_suffix(char *text, const char *suffix)
{
    char *start = strrchr(text, '_');
    if (!start || strcmp(start, suffix) != 0)
        return false;
    *start = '\0';
    return true;
}

static void print_plain(json_t *results)
{
    text_table table = {2};
    for (void *at = json_object_iter(results); at; at = json_object_iter_next(results, at)) {
        char *label = text_format("%s", json_object_iter_key(at));
        double value = json_number_value(json_object_iter_value(at));
        char *figure = cut_suffix(label, "_s")       ? text_of_seconds(value)
                       : cut_suffix(label, "_bytes") ? text_of_bytes(value)
                                                     : text_format("%.0f", value);
        for (char *gap = strchr(label, '_'); gap; gap = strchr(gap, '_'))
            *gap = ' ';
        table_take(&table, label);
        table_take(&table, figure);
    }
    table_print(&table, "");
}

static void print_results(benchmark *bench, bool as_json)
{
    json_t *results = summarize(bench);
    if (as_json) {
        char *text = must_have(json_dumps(results, JSON_REAL_PRECISION(6)));
        say("%s", text);
        free(text);
    } else {
        print_plain(results);
    }
    json_decref(results);
}

status command_bench(const arguments *arguments)
{
    benchmark bench = {
        .ranks = arguments->ranks, .warmup = DEFAULT_WARMUP, .repeat = DEFAULT_REPEAT};
    status status = flags_read(arguments, settings, LENGTH_OF(settings), &bench);
    if (!status)
        status = prepare(&bench, arguments);
    if (!status)
        status = time_runs(&bench);
    if (!status)
        print_results(&bench, flag_value(arguments, FLAG_JSON));
    free(bench.times);
    weft_session_free(bench.session);
    bindings_free(&bench.outputs);
    bindings_free(&bench.inputs);
    weft_model_free(bench.model);
    return status;
}
