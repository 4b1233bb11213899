/* The cores that a process may use, and the NUMA nodes that hold them, as read from hwloc. */
#pragma once

#include <hwloc.h>
#include <sched.h>

typedef struct core {
    cpu_set_t threads; /* its hardware threads that are allowed */
    int node;          /* from 0, among the NUMA nodes that have an allowed core */
} core;

typedef struct topology {
    cpu_set_t allowed;
    int core_count, node_count;
    int unmasked_count;              /* the cores that there would be with every thread allowed */
    size_t core_cache, shared_cache; /* as in machine.h, or 0 if they are not reported */
    core cores[CPU_SETSIZE];         /* those of one node follow each other */
} topology;

/* Fills in a topology that is all zeros apart from `allowed`. */
void topology_read(topology *topology, hwloc_topology_t source);
