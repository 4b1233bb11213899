/* sched/machine/ describes what there is to run on, without starting StarPU. This file has the
 * cores, caches and memory, within the limits of cgroup.h. topology.h tells which cores share a
 * NUMA node, and affinity.h where workers go on them. devices.h finds the accelerators, of the
 * kinds that drivers.h allows, and options.h holds what the user has set. */
#pragma once

#include <sched.h>
#include <stdlib.h>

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
    int unmasked_cores;  /* that it could use without its affinity mask */
    int max_workers;     /* that this build of StarPU can run */
    int numa_nodes;      /* that hold those cores */
    size_t core_cache;   /* bytes in the largest cache that a core has to itself */
    size_t shared_cache; /* bytes in the last level */
    size_t memory;       /* the machine's, or the cgroup's limit if that is lower */
} machine;

/* Examines the machine at the first call, and keeps the result. */
const machine *machine_describe(void);

const struct topology *machine_topology(void);
/* hwloc's own description, without devices, or NULL if it has none. It lives for good. */
struct hwloc_topology *machine_hwloc(void);

/* Keeps the calling thread on these hardware threads, and in any case within the process's mask. */
void machine_bind_thread(const cpu_set_t *threads);

/* How the ranks of a job share a machine. A process on its own is {1}. */
typedef struct core_sharing {
    int sharers;     /* the ranks whose masks overlap this one's, itself among them */
    int bound_ranks; /* the ranks on the machine if mpirun has given them their masks, or else 0 */
} core_sharing;

/* NULL if the default number of workers leaves no core idle. Otherwise, the cause and the cure. */
weft_error *machine_check_cores(const machine *machine, core_sharing sharing);

/* Settings for environment_extend. Without them hwloc loads GPU drivers, lists the PCI devices, and
 * visits every core in turn, waiting for those that are busy. A choice of components would hide
 * the machine that HWLOC_SYNTHETIC makes up. */
/* clang-format off */
#define MACHINE_HWLOC_SETTINGS \
    {"HWLOC_PLUGINS_PATH", ""}, {"HWLOC_HIDE_ERRORS", "2"}, \
    {"HWLOC_COMPONENTS", getenv("HWLOC_SYNTHETIC") ? NULL : "-x86,-linux:pci,-linux:io"}
/* clang-format on */
