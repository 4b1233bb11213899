/* Options set from text. */
#include <string.h>

#include "base/memory.h"
#include "sched/machine/options.h"
#include "tests/support/harness.h"

TEST(options, defaults_suit_the_machine)
{
    weft_options *options = NULL;
    ASSERT_OK(weft_options_create(&options));
    const machine *machine = machine_describe();
    CU_ASSERT(options->workers == machine->cores || options->workers == machine->max_workers);
    CU_ASSERT(options->workers <= machine->cores && options->workers <= machine->max_workers);
    CU_ASSERT_EQUAL(options->limits.level, vector_level_detect());
    CU_ASSERT_EQUAL(options->memory_limit, machine->memory);
    CU_ASSERT(options->rewrites && !options->stop_on_nan && options->tile == 0);
    weft_options_free(options);
}

TEST(options, each_name_sets_its_field)
{
    weft_options options = options_default();
    ASSERT_OK(weft_options_set(&options, "workers", "1"));
    ASSERT_OK(weft_options_set(&options, "devices", "cpu"));
    ASSERT_OK(weft_options_set(&options, "backend", "simd"));
    ASSERT_OK(weft_options_set(&options, "isa", "baseline"));
    ASSERT_OK(weft_options_set(&options, "tile", "7"));
    ASSERT_OK(weft_options_set(&options, "rewrites", "off"));
    ASSERT_OK(weft_options_set(&options, "stop-on-nan", "on"));
    ASSERT_OK(weft_options_set(&options, "compile", "off"));
    ASSERT_FAILS(weft_options_set(&options, "compile", "always"), "auto, on or off");
    CU_ASSERT(options.workers == 1 && options.tile == 7 && options.limits.compile == COMPILE_OFF);
    CU_ASSERT(options.limits.backend == BACKEND_SIMD && options.limits.level == VECTOR_BASELINE);
    CU_ASSERT(!options.rewrites && options.stop_on_nan);
}

TEST(options, stay_within_the_machine_and_the_build)
{
    weft_options options = options_default();
    ASSERT_OK(weft_options_set(&options, "workers", "1000000"));
    ASSERT_OK(weft_options_set(&options, "isa", "avx512"));
    CU_ASSERT_EQUAL(options.workers, machine_describe()->max_workers);
    CU_ASSERT_EQUAL(options.limits.level, vector_level_detect());
}

TEST(options, sizes_take_binary_units)
{
    static const struct {
        const char *text;
        size_t bytes;
    } sizes[] = {{"4096", 4096},      {"100B", 100},      {"64k", 64 << 10},
                 {"512M", 512 << 20}, {"2MB", 2 << 20},   {"1G", 1 << 30},
                 {"1.5GiB", 3 << 29}, {".5mib", 1 << 19}, {"2T", (size_t)2 << 40}};
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        weft_options options = options_default();
        ASSERT_OK(weft_options_set(&options, "memory-limit", sizes[i].text));
        if (options.memory_limit != sizes[i].bytes)
            FAIL("%s gave %zu bytes", sizes[i].text, options.memory_limit);
    }
}

TEST(options, a_bad_value_is_named_and_changes_nothing)
{
    static const char *const cases[][3] = {
        {"workers", "0", "workers: expected a whole number from 1, got '0'"},
        {"workers", "-1", "'-1'"},
        {"workers", "2x", "'2x'"},
        {"concurrent-runs", "1025", "from 1 to 1024"},
        {"workers", "+2", "'+2'"},
        {"seed", "", "got ''"},
        {"seed", "9223372036854775808", "from 0"},
        {"tile", "", "got ''"},
        {"tile", "99999999999999999999", "whole number"},
        {"backend", "mkl", "reference, simd, blas or onednn"},
        {"isa", "sse", "baseline, avx2 or avx512"},
        {"devices", "cpu,tpu", "some of cpu, opencl and cuda"},
        {"devices", "cpu,", "some of cpu, opencl and cuda"},
        {"prefer", "cpu,cuda", "expected cpu, opencl or cuda"},
        {"rewrites", "maybe", "on or off"},
        {"memory-limit", "G", "such as 512M"},
        {"memory-limit", "0", "such as 512M"},
        {"memory-limit", "-1G", "such as 512M"},
        {"memory-limit", "1iB", "such as 512M"},
        {"memory-limit", "1GiBs", "such as 512M"},
        {"memory-limit", "99999999999T", "such as 512M"},
        {"threads", "2", "unknown option 'threads': the options are workers, "},
        {"tile", NULL, "a name and a value"},
    };
    weft_options options = options_default();
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        ASSERT_FAILS(weft_options_set(&options, cases[i][0], cases[i][1]), cases[i][2]);
    weft_options defaults = options_default();
    CU_ASSERT(options.workers == defaults.workers && options.tile == 0 && options.rewrites);
    CU_ASSERT_EQUAL(options.memory_limit, defaults.memory_limit);
    CU_ASSERT(!options.devices && !options.prefer && options.seed == NO_SEED);
}

TEST(options, a_path_may_be_empty_but_must_fit)
{
    static char path[PATH_MAX + 1];
    weft_options options = options_default();
    ASSERT_FAILS(weft_options_set(&options, "spill", memset(path, 'a', PATH_MAX)), "a folder");
    ASSERT_OK(weft_options_set(&options, "spill", path + 1));
    CU_ASSERT_STRING_EQUAL(options.spill_folder, path + 1);
    ASSERT_OK(weft_options_set(&options, "spill", ""));
    CU_ASSERT_STRING_EQUAL(options.spill_folder, "");
}

TEST(options, a_recipe_takes_its_bounds_and_nothing_beyond)
{
    static const char *const cases[][3] = {{"momentum", "0.9999999999999999", "1"},
                                           {"lr", "1.7976931348623157e308", "inf"},
                                           {"clip", "0", "nan"},
                                           {"steps", "2147483647", "2147483648"},
                                           {"ignore-label", "-100", "4611686018427387904"},
                                           {"seed", "9223372036854775807", "-1"},
                                           {"schedule", "linear", "step"},
                                           {"loss", "mse", ""}};
    weft_recipe *recipe = NULL;
    ASSERT_OK(weft_recipe_create(&recipe));
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        ASSERT_OK(weft_recipe_set(recipe, cases[i][0], cases[i][1]));
        ASSERT_FAILS(weft_recipe_set(recipe, cases[i][0], cases[i][2]), ": expected ");
    }
    weft_recipe_free(recipe);
}
