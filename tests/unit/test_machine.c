/* What weft learns of the machine, and the settings that it lends to other libraries. */
#include <math.h>
#include <sched.h>
#include <starpu.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/environment.h"
#include "base/memory.h"
#include "sched/machine/cgroup.h"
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
