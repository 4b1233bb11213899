#include "sched/machine/machine.h"

#include <hwloc/glibc-sched.h>
#include <math.h>
#include <omp.h>
#include <pthread.h>
#include <sched.h>
#include <starpu_config.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/environment.h"
#include "base/memory.h"
#include "sched/machine/cgroup.h"
#include "sched/machine/topology.h"

/* For systems that do not report their caches, as some virtual machines do not. */
enum { USUAL_CORE_CACHE = 512 << 10 };

static machine description;

static topology layout;
static hwloc_topology_t loaded; /* NULL if hwloc failed */
static cpu_set_t mask; /* the process's; it differs from `layout`'s only on a made-up one */

/* Under OMP_PROC_BIND the OpenMP library has pinned the first thread before main, and its places
 * tell what the mask was. */
static void add_openmp_places(cpu_set_t *set)
{
    for (int place = 0; place < omp_get_num_places(); place++) {
        int members[CPU_SETSIZE];
        int count = omp_get_place_num_procs(place);
        if (count > CPU_SETSIZE)
            continue;
        omp_get_place_proc_ids(place, members);
        for (int i = 0; i < count; i++)
            CPU_SET(members[i], set);
    }
}

static void find_mask(void)
{
    /* Reads the main thread's mask, since the host program may have pinned the calling thread. */
    if (sched_getaffinity(getpid(), sizeof mask, &mask) != 0)
        for (long processor = 0; processor < sysconf(_SC_NPROCESSORS_ONLN); processor++)
            CPU_SET(processor, &mask);
    add_openmp_places(&mask);
}

static void load_topology(void)
{
    const setting settings[] = {MACHINE_HWLOC_SETTINGS};
    weft_error *error = environment_extend(settings, COUNT_OF(settings));
    if (error) {
        weft_error_free(error);
        return;
    }
    if (hwloc_topology_init(&loaded) != 0) {
        loaded = NULL;
    } else if (hwloc_topology_load(loaded) != 0) {
        hwloc_topology_destroy(loaded);
        loaded = NULL;
    }
    environment_restore();
}

static void read_topology(void)
{
    find_mask();
    layout.allowed = mask;
    load_topology();
    if (!loaded)
        return;
    /* The mask does not speak of a machine that is made up, so all of such a one is allowed. */
    if (getenv("HWLOC_SYNTHETIC") && !hwloc_topology_is_thissystem(loaded))
        hwloc_cpuset_to_glibc_sched_affinity(loaded, hwloc_get_root_obj(loaded)->cpuset,
                                             &layout.allowed, sizeof layout.allowed);
    topology_read(&layout, loaded);
}

static int within_quota(int cores, const cgroup_limits *limits)
{
    return (int)fmax(1, fmin(cores, ceil(limits->cores)));
}

static void describe(void)
{
    read_topology();
    cgroup_limits limits = cgroup_read("/proc/self/cgroup", "/sys/fs/cgroup");
    double memory = (double)sysconf(_SC_PHYS_PAGES) * (double)sysconf(_SC_PAGESIZE);

    description.cores =
        within_quota(layout.core_count ? layout.core_count : CPU_COUNT(&mask), &limits);
    description.unmasked_cores =
        (int)max_int(within_quota(layout.unmasked_count, &limits), description.cores);
    description.numa_nodes = (int)max_int(layout.node_count, 1);
    description.max_workers = STARPU_MAXCPUS;
    description.memory = (size_t)fmin(memory, limits.memory);
    description.core_cache = layout.core_cache ? layout.core_cache : USUAL_CORE_CACHE;
    description.shared_cache =
        layout.shared_cache > description.core_cache ? layout.shared_cache : description.core_cache;
}

const machine *machine_describe(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, describe);
    return &description;
}

const topology *machine_topology(void)
{
    (void)machine_describe();
    return &layout;
}

hwloc_topology_t machine_hwloc(void)
{
    (void)machine_describe();
    return loaded;
}

void machine_bind_thread(const cpu_set_t *threads)
{
    (void)machine_describe();
    cpu_set_t real;
    CPU_AND(&real, threads, &mask);
    /* If the system refuses, the thread is only slower. */
    (void)sched_setaffinity(0, sizeof real, CPU_COUNT(&real) ? &real : &mask);
}

weft_error *machine_check_cores(const machine *machine, core_sharing sharing)
{
    int own = (int)max_int(machine->cores / sharing.sharers, 1);
    if (own > machine->max_workers)
        return error_new(
            WEFT_UNSUPPORTED,
            "using %d of %d cores, since this build's StarPU runs no more CPU workers; "
            "to use them all, build weft again with scripts/setup --big-node",
            machine->max_workers, own);
    if (sharing.bound_ranks && sharing.bound_ranks * machine->cores < machine->unmasked_cores)
        return error_new(
            WEFT_UNSUPPORTED,
            "using %d of a machine's %d cores, since mpirun has bound each rank to %d; "
            "to use them all, give mpirun --bind-to none",
            sharing.bound_ranks * machine->cores, machine->unmasked_cores, machine->cores);
    return NULL;
}
