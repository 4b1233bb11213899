/* What weft learns of the machine, and the settings that it lends to other libraries. */
#include <ctype.h>
#include <math.h>
#include <sched.h>
#include <starpu.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/environment.h"
#include "base/memory.h"
#include "sched/machine/cgroup.h"
#include "sched/machine/gpu_shares.h"
#include "sched/machine/machine.h"
#include "tests/support/harness.h"

TEST_ALONE(machine, is_described_without_starpu)
{
    const machine *machine = machine_describe();
    cpu_set_t allowed;
    CU_ASSERT_FATAL(sched_getaffinity(0, sizeof allowed, &allowed) == 0);
    CU_ASSERT(machine->cores >= 1 && machine->cores <= CPU_COUNT(&allowed));
    CU_ASSERT_EQUAL(machine->max_workers, STARPU_MAXCPUS);
    CU_ASSERT(machine->core_cache >= 16 << 10 && machine->core_cache <= machine->shared_cache);
    CU_ASSERT(machine->memory > machine->core_cache);
    CU_ASSERT(machine->memory <= (size_t)sysconf(_SC_PHYS_PAGES) * (size_t)sysconf(_SC_PAGESIZE));
    CU_ASSERT(!starpu_is_initialized());
}

TEST_ALONE(machine, counts_cores_and_tells_own_caches_from_shared)
{
    (void)setenv("HWLOC_SYNTHETIC", "l3:1(size=8388608) l2:1(size=262144) core:1 pu:1024", true);
    const machine *machine = machine_describe();
    CU_ASSERT_EQUAL(machine->cores, 1);
    CU_ASSERT_EQUAL(machine->core_cache, 256 << 10);
    CU_ASSERT_EQUAL(machine->shared_cache, 8 << 20);
}

TEST(machine, tells_of_cores_that_no_worker_would_use)
{
    const machine node = {.cores = 64, .unmasked_cores = 64, .max_workers = 4};
    ASSERT_FAILS(machine_check_cores(&node, (core_sharing){1}), "using 4 of 64 cores");
    ASSERT_FAILS(machine_check_cores(&node, (core_sharing){8}), "using 4 of 8 cores");
    ASSERT_OK(machine_check_cores(&node, (core_sharing){16}));
    const machine masked = {.cores = 2, .unmasked_cores = 64, .max_workers = 4};
    ASSERT_OK(machine_check_cores(&masked, (core_sharing){1}));
    ASSERT_OK(machine_check_cores(&masked, (core_sharing){1, .bound_ranks = 32}));
    ASSERT_FAILS(machine_check_cores(&masked, (core_sharing){1, .bound_ranks = 2}),
                 "using 4 of a machine's 64 cores");
}

TEST(machine, cgroup_v2_takes_the_lowest_limit_on_the_way_up)
{
    test_write("self", "0::/job/step/task\n");
    test_write("mount/job/memory.max", "1000\n");
    test_write("mount/job/cpu.max", "max 100000\n");
    test_write("mount/job/step/memory.max", "5000\n");
    test_write("mount/job/step/cpu.max", "150000 100000\n");
    test_write("mount/job/step/task/memory.max", "max\n");
    cgroup_limits limits = cgroup_read(test_path("self"), test_path("mount"));
    CU_ASSERT_EQUAL(limits.memory, 1000);
    CU_ASSERT_EQUAL(limits.cores, 1.5);
}

TEST(machine, cgroup_v1_is_read_at_a_containers_root)
{
    test_write("self", "5:cpuset:/box\n4:cpuacct,cpu:/box\n3:memory:/box\ndamaged\n");
    test_write("mount/memory/memory.limit_in_bytes", "4096\n");
    test_write("mount/cpu/cpu.cfs_quota_us", "200000\n");
    test_write("mount/cpu/cpu.cfs_period_us", "50000\n");
    test_write("mount/cpu/box/cpu.cfs_quota_us", "-1\n");
    test_write("mount/cpu/box/cpu.cfs_period_us", "50000\n");
    cgroup_limits limits = cgroup_read(test_path("self"), test_path("mount"));
    CU_ASSERT_EQUAL(limits.memory, 4096);
    CU_ASSERT_EQUAL(limits.cores, 4);

    limits = cgroup_read(test_path("missing"), test_path("mount"));
    CU_ASSERT(isinf(limits.memory) && isinf(limits.cores));
}

static bool variable_is(const char *name, const char *expected)
{
    const char *value = getenv(name);
    return value && strcmp(value, expected) == 0;
}

TEST_ALONE(environment, settings_yield_to_the_user_and_are_taken_back)
{
    const setting settings[] = {
        {"WEFT_NEW", "ours"}, {"WEFT_KEPT", "ours"}, {"WEFT_FORCED", "ours", true}, {"WEFT_NONE"}};
    (void)setenv("WEFT_KEPT", "theirs", true);
    (void)setenv("WEFT_FORCED", "theirs", true);
    for (int library_sets_one = 0; library_sets_one <= 1; library_sets_one++) {
        ASSERT_OK(environment_extend(settings, COUNT_OF(settings)));
        CU_ASSERT(variable_is("WEFT_NEW", "ours") && variable_is("WEFT_FORCED", "ours"));
        CU_ASSERT(variable_is("WEFT_KEPT", "theirs") && !getenv("WEFT_NONE"));
        if (library_sets_one)
            (void)setenv("WEFT_LIBRARY", "its", true);
        environment_restore();
        CU_ASSERT(!getenv("WEFT_NEW") && variable_is("WEFT_FORCED", "theirs"));
        CU_ASSERT_EQUAL(variable_is("WEFT_LIBRARY", "its"), library_sets_one);
    }
}

/* Each word is a rank's view: a letter for each GPU, in capitals if it is far. The expected words
 * have each GPU that the rank takes, followed by its number of sharers. */
static void check_shares(const char *seen, const char *expected)
{
    gpu_view views[8] = {0};
    int count = 1;
    for (const char *letter = seen; *letter; count += *letter++ == ' ') {
        gpu_view *view = &views[count - 1];
        view->is_far[view->count] = isupper(*letter);
        view->addresses[view->count] = tolower(*letter);
        view->count += isalpha(*letter) != 0;
    }
    CU_ASSERT_FATAL(gpu_shares_choose(views, count));
    char taken[128] = "", *end = taken;
    for (const gpu_view *view = views; view < views + count; view++) {
        for (int i = 0; i < view->count; i++)
            if (view->sharers[i])
                end += sprintf(end, "%c%d", (int)view->addresses[i], view->sharers[i]);
        *end++ = view + 1 < views + count ? ' ' : '\0';
    }
    if (strcmp(taken, expected) != 0)
        FAIL("the views '%s' give '%s', and not '%s'", seen, taken, expected);
}

TEST(machine, ranks_divide_the_gpus)
{
    /* Ranks that are not bound take runs of GPUs, in order. */
    check_shares("abcd abcd abcd abcd", "a1 b1 c1 d1");
    check_shares("abcdefgh abcdefgh", "a1b1c1d1 e1f1g1h1");
    check_shares("abcd abcd abcd", "a1 b1c1 d1");
    check_shares("ab ab ab ab", "a2 a2 b2 b2");
    check_shares("ab ab ab", "a2 a2 b1");
    /* Ranks alternate between two sockets, and the first GPUs are on the second socket. */
    check_shares("ABcd abCD ABcd abCD", "d1 b1 c1 a1");
    check_shares("Ab aB Ab aB", "b2 a2 b2 a2");
    /* Even numbers count for more than nearness. */
    check_shares("abcD ABCd", "a1b1 c1d1");
    check_shares("ab AB", "a1 b1");
    /* A launcher has shown each rank some of the GPUs, in any order, or none. */
    check_shares("a b c d", "a1 b1 c1 d1");
    check_shares("dc ba", "d1c1 b1a1");
    check_shares("ab ab cd cd", "a1 b1 c1 d1");
    check_shares("ab a", "b1 a1");
    check_shares("a a -", "a2 a2 ");
}
