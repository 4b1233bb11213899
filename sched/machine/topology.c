#include "sched/machine/topology.h"

#include <hwloc/glibc-sched.h>

static void read_caches(topology *topology, const struct hwloc_obj *core)
{
    for (const struct hwloc_obj *above = core->parent; above; above = above->parent) {
        if (!hwloc_obj_type_is_dcache(above->type))
            continue;
        topology->shared_cache = above->attr->cache.size;
        /* A third level is shared by design, though a small virtual machine sees one core on it. */
        if (above->attr->cache.depth <= 2 && hwloc_bitmap_isequal(above->cpuset, core->cpuset))
            topology->core_cache = above->attr->cache.size;
    }
}

/* A core may be local to several memories, such as DRAM and HBM. The first of the nearest ones
 * stands for them all. A cgroup may leave a core none, and then this gives NULL. */
static const struct hwloc_obj *memory_of(const struct hwloc_obj *object)
{
    while (object && !object->memory_arity)
        object = object->parent;
    return object ? object->memory_first_child : NULL;
}

void topology_read(topology *topology, hwloc_topology_t source)
{
    int depth = hwloc_get_type_or_below_depth(source, HWLOC_OBJ_CORE);
    const struct hwloc_obj *memory = NULL;
    for (hwloc_obj_t found = hwloc_get_obj_by_depth(source, depth, 0); found;
         found = found->next_cousin) {
        cpu_set_t threads;
        hwloc_cpuset_to_glibc_sched_affinity(source, found->cpuset, &threads, sizeof threads);
        CPU_AND(&threads, &threads, &topology->allowed);
        topology->unmasked_count++;
        if (CPU_COUNT(&threads) == 0)
            continue;
        if (topology->core_count == 0)
            read_caches(topology, found);
        topology->node_count += topology->core_count == 0 || memory_of(found) != memory;
        memory = memory_of(found);
        topology->cores[topology->core_count++] = (core){threads, topology->node_count - 1};
    }
}
