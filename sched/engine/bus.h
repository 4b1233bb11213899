/* What StarPU is told about the buses between memories, so that it never measures them.
 *
 * To measure, StarPU opens every GPU that it can see, whichever it is to use, and then resets each,
 * which frees the host program's buffers. It does so unless it finds files for exactly the numbers
 * of cores, NUMA nodes and devices that it counts. So before each start weft counts as StarPU will,
 * and writes those files, with nominal speeds, in a temporary folder. */
#pragma once

#include "sched/machine/devices.h"

/* StarPU cuts a longer path short. */
enum { BUS_PATH_LIMIT = 200 };

/* The host's name in the files' names. */
#define BUS_HOST "weft"

typedef struct bus_folder {
    char path[BUS_PATH_LIMIT];
    char empty[BUS_PATH_LIMIT + sizeof "/empty"]; /* a folder within it that has no file */
} bus_folder;

/* Settings for environment_extend, which make StarPU read the folder and no other. StarPU 1.4 would
 * otherwise look under the home folder too. */
/* clang-format off */
#define BUS_SETTINGS(folder) \
    {"STARPU_PERF_MODEL_DIR", (folder)->path, true}, {"XDG_CACHE_HOME", (folder)->path, true}, \
    {"STARPU_HOSTNAME", BUS_HOST, true}, {"STARPU_MPI_HOSTNAMES", "", true}, \
    {"STARPU_BUS_CALIBRATE", "0", true}
/* clang-format on */

weft_error *bus_folder_create(bus_folder *folder);
void bus_folder_remove(const bus_folder *folder);

/* These two are called in the environment, and on the thread, that StarPU is about to start in. */
weft_error *bus_describe(const bus_folder *folder, const device_set *devices);
/* The number that StarPU gives a device, or -1 if it will not see it. */
int bus_device_number(const accelerator *device);
