#include "sched/machine/machine.h"

#include <hwloc.h>
#include <hwloc/glibc-sched.h>
#include <math.h>
#include <omp.h>
#include <pthread.h>
#include <sched.h>
#include <starpu_config.h>
#include <unistd.h>

#include "base/environment.h"
#include "base/memory.h"
#include "sched/machine/cgroup.h"

/* For systems that do not report their caches, as some virtual machines do not. */
enum { USUAL_CORE_CACHE = 512 << 10 };

static machine description;

static struct {
    cpu_set_t allowed;
    int core_count;
    cpu_set_t cores[STARPU_MAXCPUS]; /* the allowed hardware threads of the first cores */
} processors;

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

static void find_allowed_processors(void)
{
    /* Reads the main thread's mask, since the host program may have pinned the calling thread. */
    if (sched_getaffinity(getpid(), sizeof processors.allowed, &processors.allowed) != 0)
        for (long processor = 0; processor < sysconf(_SC_NPROCESSORS_ONLN); processor++)
            CPU_SET(processor, &processors.allowed);
    add_openmp_places(&processors.allowed);
}

static void read_caches(const struct hwloc_obj *core)
{
    for (const struct hwloc_obj *above = core->parent; above; above = above->parent) {
        if (!hwloc_obj_type_is_dcache(above->type))
            continue;
        description.shared_cache = above->attr->cache.size;
        /* A third level is shared by design, though a small virtual machine sees one core on it. */
        if (above->attr->cache.depth <= 2 && hwloc_bitmap_isequal(above->cpuset, core->cpuset))
            description.core_cache = above->attr->cache.size;
    }
}

static cpu_set_t allowed_threads(hwloc_topology_t topology, const struct hwloc_obj *object)
{
    cpu_set_t threads;
    hwloc_cpuset_to_glibc_sched_affinity(topology, object->cpuset, &threads, sizeof threads);
    CPU_AND(&threads, &threads, &processors.allowed);
    return threads;
}

static void read_cores(hwloc_topology_t topology)
{
    int depth = hwloc_get_type_or_below_depth(topology, HWLOC_OBJ_CORE);
    for (hwloc_obj_t core = hwloc_get_obj_by_depth(topology, depth, 0); core;
         core = core->next_cousin) {
        cpu_set_t threads = allowed_threads(topology, core);
        if (CPU_COUNT(&threads) == 0)
            continue;
        if (processors.core_count == 0)
            read_caches(core);
        if (processors.core_count < STARPU_MAXCPUS)
            processors.cores[processors.core_count] = threads;
        processors.core_count++;
    }
}

static void read_numa_nodes(hwloc_topology_t topology)
{
    for (hwloc_obj_t node = hwloc_get_obj_by_type(topology, HWLOC_OBJ_NUMANODE, 0); node;
         node = node->next_cousin) {
        cpu_set_t threads = allowed_threads(topology, node);
        description.numa_nodes += CPU_COUNT(&threads) > 0;
    }
}

static void read_topology(void)
{
    const setting settings[] = {MACHINE_HWLOC_SETTINGS};
    weft_error *error = environment_extend(settings, COUNT_OF(settings));
    if (error) {
        weft_error_free(error);
        return;
    }
    hwloc_topology_t topology = NULL;
    if (hwloc_topology_init(&topology) == 0) {
        if (hwloc_topology_load(topology) == 0) {
            read_cores(topology);
            read_numa_nodes(topology);
        }
        hwloc_topology_destroy(topology);
    }
    environment_restore();
}

static void describe(void)
{
    find_allowed_processors();
    read_topology();
    cgroup_limits limits = cgroup_read("/proc/self/cgroup", "/sys/fs/cgroup");
    int cores = processors.core_count ? processors.core_count : CPU_COUNT(&processors.allowed);
    double memory = (double)sysconf(_SC_PHYS_PAGES) * (double)sysconf(_SC_PAGESIZE);

    description.cores = (int)fmax(1, fmin(cores, ceil(limits.cores)));
    description.numa_nodes = description.numa_nodes ? description.numa_nodes : 1;
    description.max_workers = STARPU_MAXCPUS;
    description.memory = (size_t)fmin(memory, limits.memory);
    if (!description.core_cache)
        description.core_cache = USUAL_CORE_CACHE;
    if (description.shared_cache < description.core_cache)
        description.shared_cache = description.core_cache;
}

const machine *machine_describe(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, describe);
    return &description;
}

void machine_place_worker(int index, int count)
{
    (void)machine_describe();
    const cpu_set_t *set =
        count == processors.core_count ? &processors.cores[index] : &processors.allowed;
    /* If the system refuses, the worker is only slower. */
    (void)sched_setaffinity(0, sizeof *set, set);
}
