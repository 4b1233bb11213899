/* The accelerators of this machine, and the device set: those of them that a session uses. Finding
 * them does not start StarPU, opens no context, and loads no driver unless the user names a kind of
 * device, a launcher names GPUs, or /dev has a GPU's files. */
#pragma once

#include "sched/machine/gpu_shares.h"
#include "sched/machine/options.h"

enum { MAX_ACCELERATORS = 16 };

/* A device, as its driver describes it. The description lives as long as the process. */
typedef struct accelerator {
    device_kind kind;
    void *id;    /* a cl_device_id */
    int ordinal; /* CUDA's device number */
    /* The same in every process: the place on the PCI bus, and for CUDA some bits of the UUID,
     * since a GPU's MIG instances share one place. Off the bus, it is the place in the list. */
    uint64_t address;
    int sharers;     /* the ranks that use it, if there are several */
    bool is_foreign; /* it is left to other ranks */
    char name[128];
    bool is_cpu;
    bool is_integrated;    /* an OpenCL device that shares the host's memory */
    bool has_small_groups; /* of fewer items than a user's kernel is promised */
    dtype_set types;
    int unit_count;
    double gigahertz;
    double float64_slowdown;
    size_t memory, largest_buffer;
    size_t memory_limit; /* that the user has given StarPU, or that others have left; or 0 */
    bool has_users_limit;
    cpu_set_t near;  /* the hardware threads on its side of the machine; none if unknown */
    digest identity; /* equal for devices of equal speed */
} accelerator;

/* The bytes that StarPU may use on a device. By default it leaves a tenth to the driver. */
static inline size_t accelerator_room(const accelerator *device)
{
    size_t limit = device->memory_limit,
           most = device->memory / 10 * 9 / max_int(device->sharers, 1);
    return limit && limit < most ? limit : most;
}

typedef struct device_set {
    kind_set kinds; /* the CPU's bit, and those of the members */
    kind_set named; /* those that the user asked for, and so must be there */
    int count;
    const accelerator *members[MAX_ACCELERATORS];
} device_set;

/* Fails if a kind that the options name is absent. */
weft_error *device_set_choose(const weft_options *options, device_set *devices);
/* The same, for work that will run: it also tries device_set_measure. */
weft_error *device_set_open(const weft_options *options, device_set *devices);
/* Opens a context on each of the set's CUDA devices that StarPU will drive, and keeps its room
 * within the memory that is free. Fails for a busy device, on which StarPU would end the process.
 * A device is measured once, until devices_forget_free_memory. */
weft_error *device_set_measure(const device_set *devices);
void devices_forget_free_memory(void);
/* The kinds, apart from the CPU, that the options name. */
kind_set devices_named(const weft_options *options);
int device_set_count(const device_set *devices, device_kind kind);

/* Whether this build has both kernels and StarPU workers for the kind. */
bool device_kind_is_usable(device_kind kind);
/* Every device of a kind, by index from 0; NULL past the last. The first call loads the driver. */
const accelerator *accelerator_at(device_kind kind, int index);
/* The GPUs that this process would use by default, for the ranks of a machine to divide. */
void devices_view(gpu_view *view);
/* From now on, device sets have only this rank's share of those GPUs, through any driver. */
void devices_keep_share(const gpu_view *view);
/* Records the kinds for which the running StarPU has no worker. They are then not used by default,
 * since a tile that is cut for a GPU would fall to one core. */
void devices_note_absent(kind_set kinds);
/* Records that OpenCL's loader was started with no driver, which holds until the process ends. */
void devices_note_opencl_hidden(void);
/* Whether the device set may have members. To be quick this asks no driver. */
bool devices_are_likely(const weft_options *options);
/* Whether any driver has been asked for its devices. */
bool devices_have_drivers(void);
/* Records that this process was forked from one that ran StarPU or a driver. A driver cannot be
 * used after that, so no device is found. */
void devices_note_lost(void);
