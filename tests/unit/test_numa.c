/* Where workers and tasks go, on machines that hwloc makes up. */
#include <starpu.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/memory.h"
#include "sched/engine/engine.h"
#include "sched/engine/numa.h"
#include "sched/machine/machine.h"
#include "sched/memory/tile.h"
#include "tests/support/harness.h"

enum { MOST_WORKERS = 64, HANG_SECONDS = 120 };

/* Threads 0 to 7 are the first of each core, and 8 to 15 the second, as Linux numbers them. */
static const char two_sockets[] = "package:2 [numa] core:4 pu:2(indexes=2*8:1*2)";

/* `list` is as taskset takes it. */
static cpu_set_t threads_of(const char *list)
{
    hwloc_bitmap_t bits = hwloc_bitmap_alloc();
    CU_ASSERT_FATAL(bits && hwloc_bitmap_list_sscanf(bits, list) == 0);
    cpu_set_t threads = {0};
    for (int i = hwloc_bitmap_first(bits); i >= 0; i = hwloc_bitmap_next(bits, i))
        CPU_SET(i, &threads);
    hwloc_bitmap_free(bits);
    return threads;
}

static const topology *made_up(const char *description, const char *allowed)
{
    static topology made;
    hwloc_topology_t source = NULL;
    (void)setenv("HWLOC_PLUGINS_PATH", "", true);
    CU_ASSERT_FATAL(hwloc_topology_init(&source) == 0);
    CU_ASSERT_FATAL(hwloc_topology_set_synthetic(source, description) == 0);
    CU_ASSERT_FATAL(hwloc_topology_load(source) == 0);
    made = (topology){threads_of(allowed)};
    topology_read(&made, source);
    hwloc_topology_destroy(source);
    return &made;
}

static bool is_at(const affinity *chosen, const char *list, int node)
{
    cpu_set_t threads = threads_of(list);
    return CPU_EQUAL(&chosen->threads, &threads) && chosen->node == node;
}

TEST_ALONE(numa, counts_only_the_nodes_that_have_allowed_cores)
{
    const topology *whole = made_up(two_sockets, "0-15");
    CU_ASSERT(whole->core_count == 8 && whole->node_count == 2);
    CU_ASSERT(whole->cores[3].node == 0 && whole->cores[4].node == 1);
    const topology *second = made_up(two_sockets, "5,6,14");
    CU_ASSERT(second->core_count == 2 && second->node_count == 1 && second->unmasked_count == 8);
    CU_ASSERT_EQUAL(second->cores[0].node, 0);
    /* Each socket has DRAM and HBM, and the machine has a memory that is near no core. */
    const topology *mixed = made_up("[numa] package:2 [numa] [numa] core:2 pu:1", "0-3");
    CU_ASSERT_EQUAL(mixed->node_count, 2);
    CU_ASSERT_EQUAL(made_up("package:2 group:2 [numa] core:2 pu:1", "0-1,4-7")->node_count, 3);
}

TEST_ALONE(numa, pins_workers_that_take_every_core)
{
    affinity cpus[MOST_WORKERS];
    affinities_choose(made_up(two_sockets, "0-15"), cpus, 8, NULL, 0);
    CU_ASSERT(is_at(&cpus[0], "0,8", 0) && is_at(&cpus[3], "3,11", 0));
    CU_ASSERT(is_at(&cpus[4], "4,12", 1) && is_at(&cpus[7], "7,15", 1));
    affinities_choose(made_up(two_sockets, "2,4,6,14"), cpus, 3, NULL, 0);
    CU_ASSERT(is_at(&cpus[0], "2", 0) && is_at(&cpus[1], "4", 1) && is_at(&cpus[2], "6,14", 1));
}

TEST_ALONE(numa, divides_other_workers_among_nodes_by_their_cores)
{
    affinity cpus[MOST_WORKERS];
    const topology *uneven = made_up("package:2 [numa] core:6 pu:1", "0-5,8-9");
    affinities_choose(uneven, cpus, 6, NULL, 0);
    CU_ASSERT(is_at(&cpus[0], "0-5,8-9", NO_NODE) && is_at(&cpus[5], "0-5,8-9", NO_NODE));
    affinities_choose(uneven, cpus, 7, NULL, 0);
    CU_ASSERT(is_at(&cpus[4], "0-5", 0) && is_at(&cpus[5], "8-9", 1));
    affinities_choose(uneven, cpus, 16, NULL, 0);
    CU_ASSERT(is_at(&cpus[11], "0-5", 0) && is_at(&cpus[12], "8-9", 1));
    affinities_choose(made_up("core:4 pu:1", "0-3"), cpus, 9, NULL, 0);
    CU_ASSERT(is_at(&cpus[8], "0-3", NO_NODE));
}

TEST_ALONE(numa, gives_each_gpu_a_core_near_it_and_pins_the_workers_beside_it)
{
    const topology *whole = made_up(two_sockets, "0-15");
    affinity cpus[MOST_WORKERS];
    affinity gpus[] = {
        {threads_of("0-3,8-11")}, {threads_of("0-3,8-11")}, {threads_of("4-7,12-15")}};
    affinities_choose(whole, cpus, 5, gpus, 3);
    CU_ASSERT(is_at(&gpus[0], "3,11", 0) && is_at(&gpus[1], "2,10", 0));
    CU_ASSERT(is_at(&gpus[2], "7,15", 1));
    CU_ASSERT(is_at(&cpus[1], "1,9", 0) && is_at(&cpus[2], "4,12", 1) &&
              is_at(&cpus[4], "6,14", 1));

    /* With a worker on every core, or on only some, a GPU's thread has no core of its own. */
    for (int workers = 0; workers <= 8; workers += 4) {
        gpus[0].threads = threads_of("4-7,12-15");
        affinities_choose(whole, cpus, workers, gpus, 1);
        CU_ASSERT(is_at(&gpus[0], "4-7,12-15", NO_NODE));
    }
    CU_ASSERT(is_at(&cpus[7], "7,15", 1));
}

TEST_ALONE(numa, keeps_a_gpu_within_the_mask)
{
    const topology *masked = made_up(two_sockets, "0,1,4");
    affinity cpus[MOST_WORKERS];
    affinity gpus[] = {{threads_of("6-7")}, {threads_of("4-7")}};
    affinities_choose(masked, cpus, 1, gpus, 2);
    CU_ASSERT(is_at(&gpus[0], "1", 0) && is_at(&gpus[1], "4", 1) && is_at(&cpus[0], "0", 0));
    gpus[0] = (affinity){0};
    affinities_choose(masked, cpus, 1, gpus, 1);
    CU_ASSERT(is_at(&gpus[0], "0,1,4", NO_NODE));
}

TEST(numa, the_order_of_submission_has_each_task_once_and_keeps_the_shares_level)
{
    for (int count = 1; count <= 100; count++)
        for (int shares = 1; shares <= 17; shares++) {
            bool is_seen[100] = {false};
            int seen = 0, in_first_half = 0;
            for (int64_t i = 0; i < count; i = next_among_shares(i, count, shares)) {
                CU_ASSERT_FATAL(!is_seen[i]);
                is_seen[i] = true;
                seen++;
                in_first_half += i < count / 2;
                if (shares % 2 == 0)
                    CU_ASSERT(abs(2 * in_first_half - seen) <= shares);
            }
            CU_ASSERT_EQUAL(seen, count);
        }
}

TEST(numa, a_spare_tile_is_reused_on_its_own_node)
{
    store store = {.limit = SIZE_MAX};
    box bytes = box_of_bytes(0, 4096);
    tile *made[2], *again[3];
    engine_enter();
    for (int node = 0; node < 2; node++) {
        ASSERT_OK(tile_create(&store, bytes, node, &made[node]));
        made[node]->node = node;
    }
    store_count(&store, 1 << 20); /* a peak under which the spares are kept */
    store_discount(&store, 1 << 20);
    tile_release(&store, made[0]);
    tile_release(&store, made[1]);
    ASSERT_OK(tile_create(&store, bytes, 0, &again[0]));
    ASSERT_OK(tile_create(&store, bytes, 0, &again[1]));
    ASSERT_OK(tile_create(&store, bytes, NO_NODE, &again[2]));
    CU_ASSERT(again[0] == made[0] && again[1]->node == NO_NODE && again[2] == made[1]);
    for (size_t i = 0; i < COUNT_OF(again); i++)
        tile_release(&store, again[i]);
    store_drop_spares(&store);
    engine_leave();
}

/* The policy */

/* `policy` is the user's choice, or NULL. */
static void start_on(const char *description, int workers, const char *policy)
{
    (void)alarm(HANG_SECONDS);
    CU_ASSERT_FATAL(clearenv() == 0);
    if (policy)
        (void)setenv("STARPU_SCHED", policy, true);
    (void)setenv("HWLOC_SYNTHETIC", description, true);
    ASSERT_OK(engine_acquire(workers));
}

static bool runs_policy(const char *name)
{
    return strcmp(starpu_sched_ctx_get_sched_policy(0)->policy_name, name) == 0;
}

TEST_ALONE(numa, one_node_keeps_starpus_own_policy)
{
    start_on("core:4 pu:1", 4, NULL);
    CU_ASSERT(runs_policy("lws") && numa_home(3, 4) == NO_NODE && numa_node_of(0) == NO_NODE);
    engine_release();
}

TEST_ALONE(numa, yields_to_the_users_policy)
{
    start_on("package:2 [numa] core:2 pu:1", 4, "eager");
    CU_ASSERT(runs_policy("eager") && numa_home(3, 4) == NO_NODE);
    engine_release();
}

TEST_ALONE(numa, nodes_get_rows_in_proportion_to_their_workers)
{
    start_on("package:2 [numa] core:1 pu:1", 3, NULL);
    CU_ASSERT_FATAL(runs_policy("numa"));
    CU_ASSERT(numa_node_of(0) == 0 && numa_node_of(1) == 1 && numa_node_of(2) == 1);
    for (int64_t count = 3; count <= 3000; count *= 10)
        for (int64_t i = 0; i < count; i++)
            CU_ASSERT_EQUAL(numa_home(i, count), i >= count / 3);
    CU_ASSERT_EQUAL(numa_home(0, 1), NO_NODE);
    engine_release();
}

enum { WORKERS = 4, QUEUED = 24 };

static struct {
    atomic_int held, done;
    atomic_bool is_free[WORKERS];
    int order[QUEUED];
} trial;

static void hold_worker(void *buffers[], void *unused)
{
    (void)buffers, (void)unused;
    trial.held++;
    while (!trial.is_free[starpu_worker_get_id()])
        (void)usleep(100);
}

static void note_order(void *buffers[], void *number)
{
    (void)buffers;
    trial.order[trial.done] = *(const int *)number;
    trial.done++;
}

/* With all the other workers held, one worker of the second node is left to take every task. */
TEST_ALONE(numa, a_worker_empties_its_own_node_first_and_then_the_others)
{
    static struct starpu_codelet holding = {.cpu_funcs = {hold_worker}};
    static struct starpu_codelet noting = {.cpu_funcs = {note_order}};
    start_on("package:2 [numa] core:2 pu:1", WORKERS, NULL);
    engine_enter();
    for (int worker = 0; worker < WORKERS; worker++)
        CU_ASSERT_FATAL(starpu_task_insert(&holding, STARPU_EXECUTE_ON_WORKER, worker, 0) == 0);
    while (trial.held < WORKERS)
        (void)usleep(100);
    int numbers[QUEUED];
    for (int i = 0; i < QUEUED; i++) {
        struct starpu_task *task = starpu_task_create();
        numbers[i] = i;
        task->cl = &noting;
        task->cl_arg = &numbers[i];
        task->priority = i / 2 % 3;
        numa_set_home(task, numa_home(i, QUEUED));
        CU_ASSERT_FATAL(starpu_task_submit(task) == 0);
    }
    trial.is_free[2] = true;
    while (trial.done < QUEUED)
        (void)usleep(100);
    for (int worker = 0; worker < WORKERS; worker++)
        trial.is_free[worker] = true;
    CU_ASSERT_EQUAL(starpu_task_wait_for_all(), 0);
    engine_leave();
    engine_release();

    const int own_queue[] = {16, 22, 14, 20, 12, 18}; /* by priority, and then by age */
    CU_ASSERT_EQUAL(memcmp(trial.order, own_queue, sizeof own_queue), 0);
    for (int i = 0; i < QUEUED; i++)
        CU_ASSERT_EQUAL(trial.order[i] >= QUEUED / 2, i < QUEUED / 2);
}
