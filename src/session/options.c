/* A session's options, set by name from text. */
#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/shape.h"
#include "sched/machine/options.h"
#include "sched/mpi/ranks.h"

enum { MOST_PLANNED_WORKERS = 1024 };

weft_options options_default(void)
{
    const machine *machine = machine_describe();
    return (weft_options){
        .workers = (int)min_int(machine->cores, machine->max_workers),
        .limits = {BACKEND_ONEDNN, vector_level_detect()},
        .memory_limit = machine->memory,
        .rewrites = true,
        .core_cache = machine->core_cache,
        .rank_count = 1,
        .seed = NO_SEED,
    };
}

weft_error *options_choose_seed(weft_options *options)
{
    uint64_t bits = 0;
    if (options->seed != NO_SEED)
        return NULL;
    if (options->is_reproducible)
        bits = 0;
    else if (options->ranks)
        bits = ranks_draw_seed(options->ranks);
    else if (getentropy(&bits, sizeof bits))
        return error_new(WEFT_SYSTEM, "cannot draw a seed: %s", strerror(errno));
    options->seed = (int64_t)(bits >> 1);
    return NULL;
}

static bool parse_count(const char *text, int64_t *count)
{
    char *end = NULL;
    *count = strtoll(text, &end, 10);
    return isdigit((unsigned char)*text) && !*end && *count >= 1 && *count <= MAX_ELEMENTS;
}

static bool parse_switch(const char *text, bool *on)
{
    *on = !strcmp(text, "on");
    return *on || !strcmp(text, "off");
}

/* strtod would read the decimal point of the host program's locale. */
static const char *parse_decimal(const char *text, double *value)
{
    for (*value = 0; isdigit((unsigned char)*text); text++)
        *value = *value * 10 + (*text - '0');
    if (*text != '.')
        return text;
    double scale = 1;
    for (text++; isdigit((unsigned char)*text); text++) {
        *value = *value * 10 + (*text - '0');
        scale *= 10;
    }
    *value /= scale;
    return text;
}

static bool set_workers(weft_options *options, const char *value)
{
    int64_t count = 0;
    if (!parse_count(value, &count))
        return false;
    /* A job script that asks for a whole node should run on any build. */
    options->workers = (int)min_int(count, machine_describe()->max_workers);
    options->asked_workers = (int)min_int(count, MOST_PLANNED_WORKERS);
    options->has_workers = true;
    return true;
}

static bool set_backend(weft_options *options, const char *value)
{
    static const backend backends[] = {BACKEND_REFERENCE, BACKEND_SIMD, BACKEND_BLAS,
                                       BACKEND_ONEDNN};
    for (size_t i = 0; i < COUNT_OF(backends); i++) {
        if (!strcmp(value, backend_name(backends[i]))) {
            options->limits.backend = backends[i];
            return true;
        }
    }
    return false;
}

static bool set_isa(weft_options *options, const char *value)
{
    for (vector_level level = VECTOR_BASELINE; level <= VECTOR_AVX512; level++) {
        if (!strcmp(value, vector_level_name(level))) {
            options->limits.level = (vector_level)min_int(level, vector_level_detect());
            return true;
        }
    }
    return false;
}

static bool set_tile(weft_options *options, const char *value)
{
    return parse_count(value, &options->tile);
}

static bool set_batch(weft_options *options, const char *value)
{
    return parse_count(value, &options->batch);
}

static bool set_memory_limit(weft_options *options, const char *value)
{
    static const char units[] = "KMGT";
    double bytes = 0;
    const char *rest = parse_decimal(value, &bytes);
    const char *unit = *rest ? strchr(units, toupper((unsigned char)*rest)) : NULL;
    if (unit) {
        bytes *= (double)(INT64_C(1024) << (10 * (unit - units)));
        rest += strcasecmp(rest + 1, "iB") ? 1 : 2;
    }
    if ((*rest && strcasecmp(rest, "B") != 0) || !(bytes >= 1 && bytes <= (double)MAX_ELEMENTS))
        return false;
    options->memory_limit = (size_t)bytes;
    return true;
}

static bool parse_text(const char *text, char kept[PATH_MAX])
{
    return snprintf(kept, PATH_MAX, "%s", text) < PATH_MAX;
}

static bool set_cut(weft_options *options, const char *value)
{
    return parse_text(value, options->cut);
}

static bool set_spill(weft_options *options, const char *value)
{
    return parse_text(value, options->spill_folder);
}

static bool set_output_folder(weft_options *options, const char *value)
{
    return parse_text(value, options->output_folder);
}

static bool set_rewrites(weft_options *options, const char *value)
{
    return parse_switch(value, &options->rewrites);
}

static bool set_fast_math(weft_options *options, const char *value)
{
    return parse_switch(value, &options->fast_math);
}

static bool set_stop_on_nan(weft_options *options, const char *value)
{
    return parse_switch(value, &options->stop_on_nan);
}

static bool set_reproducible(weft_options *options, const char *value)
{
    return parse_switch(value, &options->is_reproducible);
}

static bool set_seed(weft_options *options, const char *value)
{
    char *end = NULL;
    errno = 0;
    options->seed = strtoll(value, &end, 10);
    return isdigit((unsigned char)*value) && !*end && !errno;
}

static bool set_same_draws(weft_options *options, const char *value)
{
    static const int64_t first_run = 0;
    bool on = false;
    bool is_valid = parse_switch(value, &on);
    options->run_number = on ? &first_run : NULL;
    return is_valid;
}

/* The kind with the first `length` letters as its name, or none. */
static kind_set parse_kind(const char *text, size_t length)
{
    for (device_kind kind = DEVICE_CPU; kind < DEVICE_KIND_COUNT; kind++)
        if (strlen(device_kind_name(kind)) == length &&
            !strncmp(text, device_kind_name(kind), length))
            return KIND_BIT(kind);
    return 0;
}

static bool set_devices(weft_options *options, const char *value)
{
    options->devices = 0;
    do {
        size_t length = strcspn(value, ",");
        if (!parse_kind(value, length))
            return false;
        options->devices |= parse_kind(value, length);
        value += length;
    } while (*value++);
    return true;
}

static bool set_prefer(weft_options *options, const char *value)
{
    options->prefer = parse_kind(value, strlen(value));
    return options->prefer;
}

static bool set_tf32(weft_options *options, const char *value)
{
    return parse_switch(value, &options->tf32);
}

static bool set_concurrent_runs(weft_options *options, const char *value)
{
    int64_t count = 0;
    bool is_valid = parse_count(value, &count) && count <= 1024;
    options->concurrent_runs = (int)count;
    return is_valid;
}

static const struct option_row {
    const char *name;
    bool (*set)(weft_options *options, const char *value);
    const char *expected;
} rows[] = {
    {"workers", set_workers, "a whole number from 1"},
    {"concurrent-runs", set_concurrent_runs, "a whole number from 1 to 1024"},
    {"devices", set_devices, "some of cpu, opencl and cuda, with commas between them"},
    {"prefer", set_prefer, "cpu, opencl or cuda"},
    {"tf32", set_tf32, "on or off"},
    {"backend", set_backend, "reference, simd, blas or onednn"},
    {"isa", set_isa, "baseline, avx2 or avx512"},
    {"tile", set_tile, "a whole number from 1"},
    {"batch", set_batch, "a whole number from 1"},
    {"cut", set_cut, "names of inputs, with commas between them"},
    {"memory-limit", set_memory_limit, "a size such as 512M, 1G or 1.5GiB"},
    {"spill", set_spill, "a folder"},
    {"output-folder", set_output_folder, "a folder"},
    {"rewrites", set_rewrites, "on or off"},
    {"fast-math", set_fast_math, "on or off"},
    {"stop-on-nan", set_stop_on_nan, "on or off"},
    {"reproducible", set_reproducible, "on or off"},
    {"seed", set_seed, "a whole number from 0"},
    {"same-draws", set_same_draws, "on or off"},
};

static weft_error *unknown_option(const char *name)
{
    char known[COUNT_OF(rows) * 32];
    size_t length = 0;
    for (size_t i = 0; i < COUNT_OF(rows); i++)
        length += (size_t)snprintf(known + length, sizeof known - length, "%s%.29s", i ? ", " : "",
                                   rows[i].name);
    return error_new(WEFT_INVALID, "unknown option '%s': the options are %s", name, known);
}

weft_error *weft_options_create(weft_options **options)
{
    *options = memory_zeroed(1, sizeof **options);
    if (!*options)
        return error_no_memory();
    **options = options_default();
    return NULL;
}

weft_error *weft_options_set(weft_options *options, const char *name, const char *value)
{
    if (!options || !name || !value)
        return error_new(WEFT_INVALID, "setting an option needs options, a name and a value");
    for (size_t i = 0; i < COUNT_OF(rows); i++) {
        if (strcmp(name, rows[i].name) != 0)
            continue;
        weft_options changed = *options;
        if (!rows[i].set(&changed, value))
            return error_new(WEFT_INVALID, "%s: expected %s, got '%s'", name, rows[i].expected,
                             value);
        *options = changed;
        return NULL;
    }
    return unknown_option(name);
}

void weft_options_record(weft_options *options, weft_recorder *recorder)
{
    options->recorder = recorder;
}

void weft_options_free(weft_options *options)
{
    memory_free(options);
}
