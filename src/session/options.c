#include "src/session/options.h"

#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/shape.h"
#include "sched/mpi/ranks.h"
#include "src/settings/settings.h"

enum { MOST_PLANNED_WORKERS = 1024 };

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

static weft_code store_workers(void *target, void *field, setting_value count)
{
    weft_options *options = target;
    /* A job script that asks for a whole node should run on any build. */
    *(int *)field = (int)min_int(count.integer, machine_describe()->max_workers);
    options->asked_workers = (int)min_int(count.integer, MOST_PLANNED_WORKERS);
    options->has_workers = true;
    return WEFT_OK;
}

static weft_code store_backend(void *target, void *field, setting_value name)
{
    (void)target;
    static const backend backends[] = {BACKEND_REFERENCE, BACKEND_SIMD, BACKEND_BLAS,
                                       BACKEND_ONEDNN};
    for (size_t i = 0; i < COUNT_OF(backends); i++) {
        if (!strcmp(name.text, backend_name(backends[i]))) {
            *(backend *)field = backends[i];
            return WEFT_OK;
        }
    }
    return WEFT_INVALID;
}

static weft_code store_isa(void *target, void *field, setting_value name)
{
    (void)target;
    int level = vector_level_named(name.text);
    if (level < 0)
        return WEFT_INVALID;
    *(vector_level *)field = (vector_level)min_int(level, vector_level_detect());
    return WEFT_OK;
}

static weft_code store_compile(void *target, void *field, setting_value name)
{
    (void)target;
    static const char *const names[] = {
        [COMPILE_AUTO] = "auto", [COMPILE_ON] = "on", [COMPILE_OFF] = "off"};
    for (compile_mode mode = COMPILE_AUTO; mode <= COMPILE_OFF; mode++) {
        if (!strcmp(name.text, names[mode])) {
            *(compile_mode *)field = mode;
            return WEFT_OK;
        }
    }
    return WEFT_INVALID;
}

static weft_code store_same_draws(void *target, void *field, setting_value value)
{
    (void)target;
    static const int64_t first_run = 0;
    *(const int64_t **)field = value.is_on ? &first_run : NULL;
    return WEFT_OK;
}

kind_set options_parse_kind(const char *text, size_t length)
{
    for (device_kind kind = DEVICE_CPU; kind < DEVICE_KIND_COUNT; kind++)
        if (strlen(device_kind_name(kind)) == length &&
            !strncmp(text, device_kind_name(kind), length))
            return KIND_BIT(kind);
    return 0;
}

static weft_code store_kinds(void *target, void *field, setting_value list)
{
    (void)target;
    kind_set kinds = 0;
    do {
        size_t length = strcspn(list.text, ",");
        if (!options_parse_kind(list.text, length))
            return WEFT_INVALID;
        kinds |= options_parse_kind(list.text, length);
        list.text += length;
    } while (*list.text++);
    *(kind_set *)field = kinds;
    return WEFT_OK;
}

static weft_code store_one_kind(void *target, void *field, setting_value name)
{
    return strchr(name.text, ',') ? WEFT_INVALID : store_kinds(target, field, name);
}

#define FIELD(name) offsetof(weft_options, name)
#define COUNT SETTING_DIGITS, "a whole number from 1", 1, MAX_ELEMENTS

static const setting_entry settings[] = {
    {"workers", FIELD(workers), COUNT, .store = store_workers},
    {"concurrent-runs", FIELD(concurrent_runs), SETTING_DIGITS, "a whole number from 1 to 1024", 1,
     1024},
    {"devices", FIELD(devices), SETTING_TEXT,
     "some of cpu, opencl and cuda, with commas between them", .store = store_kinds},
    {"prefer", FIELD(prefer), SETTING_TEXT, "cpu, opencl or cuda", .store = store_one_kind},
    {"tf32", FIELD(tf32), SETTING_ON_OFF},
    {"backend", FIELD(limits.backend), SETTING_TEXT, "reference, simd, blas or onednn",
     .store = store_backend},
    {"isa", FIELD(limits.level), SETTING_TEXT, "baseline, avx2 or avx512", .store = store_isa},
    {"compile", FIELD(limits.compile), SETTING_TEXT, "auto, on or off", .store = store_compile},
    {"tile", FIELD(tile), COUNT},
    {"random-grids", FIELD(grid_seed), COUNT},
    {"batch", FIELD(batch), COUNT},
    {"cut", FIELD(cut), SETTING_PATH, "names of inputs, with commas between them"},
    {"memory-limit", FIELD(memory_limit), SETTING_SIZE, "a size such as 512M, 1G or 1.5GiB", 1,
     MAX_ELEMENTS},
    {"spill", FIELD(spill_folder), SETTING_PATH, "a folder"},
    {"output-folder", FIELD(output_folder), SETTING_PATH, "a folder"},
    {"rewrites", FIELD(rewrites), SETTING_ON_OFF},
    {"fast-math", FIELD(fast_math), SETTING_ON_OFF},
    {"stop-on-nan", FIELD(stop_on_nan), SETTING_ON_OFF},
    {"reproducible", FIELD(is_reproducible), SETTING_ON_OFF},
    {"seed", FIELD(seed), SETTING_DIGITS, "a whole number from 0", 0, INFINITY},
    {"same-draws", FIELD(run_number), SETTING_ON_OFF, .store = store_same_draws},
};

static weft_error *unknown_option(const char *name)
{
    char known[COUNT_OF(settings) * 32];
    size_t length = 0;
    for (size_t i = 0; i < COUNT_OF(settings); i++)
        length += (size_t)snprintf(known + length, sizeof known - length, "%s%.29s", i ? ", " : "",
                                   settings[i].name);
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
    const setting_entry *entry = setting_find(settings, COUNT_OF(settings), name);
    return entry ? setting_apply(entry, options, value) : unknown_option(name);
}

void weft_options_record(weft_options *options, weft_recorder *recorder)
{
    options->recorder = recorder;
}

void weft_options_free(weft_options *options)
{
    memory_free(options);
}
