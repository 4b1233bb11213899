/* sched/machine/ describes what there is to run on, without starting StarPU. This file has the
 * cores, caches and memory, within the limits of cgroup.h. devices.h finds the accelerators, of the
 * kinds that drivers.h allows, and options.h holds what the user has set. */
#pragma once

#include "base/clock.h"
#include "codelets/kernel.h"

typedef unsigned kind_set;

#define KIND_BIT(kind) (1U << (kind))
#define ALL_KINDS (KIND_BIT(DEVICE_KIND_COUNT) - 1)

static inline bool kind_in(device_kind kind, kind_set set)
{
    return set & KIND_BIT(kind);
}

typedef struct machine {
    int cores;           /* that this process may use */
    int max_workers;     /* that this build of StarPU can run */
    int numa_nodes;      /* that hold those cores */
    size_t core_cache;   /* bytes in the largest cache that a core has to itself */
    size_t shared_cache; /* bytes in the last level */
    size_t memory;       /* the machine's, or the cgroup's limit if that is lower */
} machine;

/* Examines the machine at the first call, and keeps the result. */
const machine *machine_describe(void);

/* Keeps the calling thread, one of `count` workers, on the cores that the process may use. It is
 * pinned to one core only when every core has a worker: with fewer workers, other processes may
 * share the cores, and all would choose the same ones. `count` is at most max_workers. */
void machine_place_worker(int index, int count);

/* Settings for environment_extend. Without them hwloc loads GPU drivers, lists the PCI devices, and
 * visits every core in turn, waiting for those that are busy. */
/* clang-format off */
#define MACHINE_HWLOC_SETTINGS \
    {"HWLOC_PLUGINS_PATH", ""}, {"HWLOC_COMPONENTS", "-x86,-linux:pci,-linux:io"}, \
    {"HWLOC_HIDE_ERRORS", "2"}
/* clang-format on */
