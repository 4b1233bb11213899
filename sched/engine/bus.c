#include "sched/engine/bus.h"

#include <dlfcn.h>
#include <ftw.h>
#include <hwloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/environment.h"
#include "base/files/file.h"
#include "base/memory.h"
#include "sched/machine/drivers.h"

/* In MB/s and microseconds: what PCIe 4 carries to a GPU, and what a core copies to a device that
 * is made of cores. StarPU uses them only for tasks that may run on several kinds of worker. */
enum { GPU_BANDWIDTH = 24000, EMULATED_BANDWIDTH = 5000, LATENCY = 15 };

/* After CUDA's and OpenCL's, StarPU's file has a count for each other kind of device, which is 0.
 * No version of StarPU has as many kinds as this, and it ignores the counts that are left over. */
enum { OTHER_KINDS = 16 };

/* A file system with less room is passed over. */
enum { LEAST_FREE_BLOCKS = 64 };

typedef struct census {
    int cores, numa_nodes, cuda_devices, opencl_devices;
} census;

/* The folder */

static bool create_under(bus_folder *folder, const char *parent)
{
    char bus[sizeof folder->empty];
    if (!parent || *parent != '/' ||
        snprintf(folder->path, BUS_PATH_LIMIT, "%s/weft-XXXXXX", parent) >= BUS_PATH_LIMIT ||
        !mkdtemp(folder->path))
        return false;
    (void)snprintf(bus, sizeof bus, "%s/bus", folder->path);
    (void)snprintf(folder->empty, sizeof folder->empty, "%s/empty", folder->path);
    if (mkdir(bus, S_IRWXU) == 0 && mkdir(folder->empty, S_IRWXU) == 0)
        return true;
    bus_folder_remove(folder);
    return false;
}

static bool has_room(const char *parent)
{
    struct statvfs status;
    return parent && statvfs(parent, &status) == 0 &&
           (!status.f_blocks || status.f_bavail >= LEAST_FREE_BLOCKS);
}

weft_error *bus_folder_create(bus_folder *folder)
{
    const char *const parents[] = {"/dev/shm", getenv("TMPDIR"), "/tmp",
                                   getenv("STARPU_PERF_MODEL_DIR"), getenv("HOME")};
    for (size_t i = 0; i < COUNT_OF(parents); i++)
        if (has_room(parents[i]) && create_under(folder, parents[i]))
            return NULL;
    return error_new(WEFT_IO, "StarPU needs a folder to write in: set TMPDIR");
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *walk)
{
    (void)status, (void)type, (void)walk;
    (void)remove(path);
    return 0;
}

void bus_folder_remove(const bus_folder *folder)
{
    (void)nftw(folder->path, remove_entry, 4, FTW_DEPTH | FTW_PHYS);
}

/* Counting as StarPU does. It may have a driver that weft was built without, so the drivers'
 * functions are looked up among the libraries that are loaded. */

#define LOADED(function) ((__typeof__(&(function)))dlsym(RTLD_DEFAULT, #function))

static int count_cuda_devices(void)
{
    int count = 0;
#ifdef STARPU_USE_CUDA
    __typeof__(&cudaGetDeviceCount) get_count = LOADED(cudaGetDeviceCount);
    if (!get_count || get_count(&count) != cudaSuccess)
        return 0;
#endif
    return (int)min_int(count, STARPU_MAXCUDADEVS);
}

typedef struct opencl_list {
    int count;
    void *ids[STARPU_MAXOPENCLDEVS + 1];
} opencl_list;

static void list_opencl_devices(opencl_list *list)
{
    list->count = 0;
#ifdef STARPU_USE_OPENCL
    enum { MOST_PLATFORMS = 4 };
    cl_device_type types = CL_DEVICE_TYPE_GPU | CL_DEVICE_TYPE_ACCELERATOR;
    if (environment_number("STARPU_OPENCL_ON_CPUS", 0) > 0)
        types |= CL_DEVICE_TYPE_CPU;
    if (environment_number("STARPU_OPENCL_ONLY_ON_CPUS", 0) > 0)
        types = CL_DEVICE_TYPE_CPU;
    cl_platform_id platforms[MOST_PLATFORMS];
    cl_uint platform_count = 0;
    if (!LOADED(clGetPlatformIDs) ||
        LOADED(clGetPlatformIDs)(MOST_PLATFORMS, platforms, &platform_count))
        return;
    for (cl_uint i = 0; i < platform_count && i < MOST_PLATFORMS; i++) {
        char name[1024];
        cl_uint room = STARPU_MAXOPENCLDEVS - list->count, count = 0;
        /* SOCL is StarPU's own OpenCL platform. */
        if (room &&
            !LOADED(clGetPlatformInfo)(platforms[i], CL_PLATFORM_NAME, sizeof name, name, NULL) &&
            strcmp(name, "SOCL Platform") != 0 &&
            !LOADED(clGetDeviceIDs)(platforms[i], types, room,
                                    (cl_device_id *)list->ids + list->count, &count))
            list->count += (int)min_int(count, room);
    }
#endif
}

/* StarPU lists them at its first start, and keeps the list until the process ends. */
static const opencl_list *opencl_devices(void)
{
    static opencl_list list = {-1};
    if (list.count < 0)
        list_opencl_devices(&list);
    return &list;
}

int bus_device_number(const accelerator *device)
{
    if (device->kind == DEVICE_CUDA)
        return device->ordinal;
    int number = opencl_devices()->count - 1;
    while (number >= 0 && opencl_devices()->ids[number] != device->id)
        number--;
    return number;
}

/* Reading the machine again takes milliseconds, so it is done only where a wrong count does harm:
 * the process's cgroup may have changed since weft read it. */
static hwloc_topology_t load_topology(bool has_devices)
{
    const char *file = getenv("STARPU_HWLOC_INPUT");
    bool has_file = file && *file;
    hwloc_topology_t topology = NULL;
    if (!has_devices && !has_file && machine_hwloc())
        return hwloc_topology_dup(&topology, machine_hwloc()) == 0 ? topology : NULL;
    if (hwloc_topology_init(&topology) != 0)
        return NULL;
    if (has_file)
        (void)hwloc_topology_set_xml(topology, file);
    (void)hwloc_topology_set_flags(topology, HWLOC_TOPOLOGY_FLAG_IS_THISSYSTEM);
    if (hwloc_topology_load(topology) == 0)
        return topology;
    hwloc_topology_destroy(topology);
    return NULL;
}

static void restrict_to_own_mask(hwloc_topology_t topology)
{
    hwloc_cpuset_t allowed = hwloc_bitmap_alloc();
    if (allowed && hwloc_get_cpubind(topology, allowed, HWLOC_CPUBIND_THREAD) == 0)
        (void)hwloc_topology_restrict(topology, allowed, 0);
    hwloc_bitmap_free(allowed);
}

static weft_error *count_cores(census *counts)
{
    hwloc_topology_t topology = load_topology(counts->cuda_devices || counts->opencl_devices);
    if (!topology)
        return error_new(WEFT_SYSTEM, "hwloc cannot describe this machine");
    if (STARPU_MINOR_VERSION < 4 && environment_number("STARPU_WORKERS_GETBIND", 0))
        restrict_to_own_mask(topology);
    int depth = hwloc_get_type_or_below_depth(topology, HWLOC_OBJ_CORE);
    counts->cores = (int)hwloc_get_nbobjs_by_depth(topology, depth);
    counts->numa_nodes = (int)clamp_int(hwloc_get_nbobjs_by_type(topology, HWLOC_OBJ_NUMANODE), 1,
                                        STARPU_MAXNUMANODES);
    if (STARPU_MINOR_VERSION < 4 && !environment_number("STARPU_USE_NUMA", 0))
        counts->numa_nodes = 1;
    hwloc_topology_destroy(topology);
#ifndef STARPU_HAVE_HWLOC
    counts->cores = (int)sysconf(_SC_NPROCESSORS_ONLN);
    counts->numa_nodes = 1;
#endif
    return NULL;
}

/* The files. Their numbers are whole, so that no locale changes them. */

static void put_counts(FILE *file, const census *counts)
{
    (void)fprintf(file, "%d\n%d\n%d\n%d\n", counts->cores, counts->numa_nodes, counts->cuda_devices,
                  counts->opencl_devices);
    for (int i = 0; i < OTHER_KINDS; i++)
        (void)fputs("0\n", file);
}

/* Each device's NUMA nodes, nearest first. They serve only StarPU's own pinning. */
static void put_affinities(FILE *file, const census *counts)
{
    (void)fputs("# GPU\tNUMA0\n", file);
    for (int i = 0; i < counts->cuda_devices + counts->opencl_devices; i++) {
        (void)fprintf(file, "%d", i < counts->cuda_devices ? i : i - counts->cuda_devices);
        for (int node = 0; node < counts->numa_nodes; node++)
            (void)fprintf(file, "\t%d", node);
        (void)fputc('\n', file);
    }
}

static void put_matrix(FILE *file, int value)
{
    for (int from = 0; from < STARPU_MAXNODES; from++)
        for (int to = 0; to < STARPU_MAXNODES; to++)
            (void)fprintf(file, "%d%c", from == to ? 0 : value,
                          to + 1 < STARPU_MAXNODES ? '\t' : '\n');
}

weft_error *bus_describe(const bus_folder *folder, const device_set *devices)
{
    /* The last two describe the machine to SimGrid, and need only exist. */
    enum { CONFIG, AFFINITY, BANDWIDTHS, LATENCIES };
    static const char *const suffixes[] = {"config",  "affinity",     "bandwidth",
                                           "latency", "platform.xml", "platform.v4.xml"};
    census counts = {.cuda_devices = count_cuda_devices(),
                     .opencl_devices = opencl_devices()->count};
    TRY(count_cores(&counts));
    bool is_emulated = devices->count && devices->members[0]->is_cpu;
    for (size_t i = 0; i < COUNT_OF(suffixes); i++) {
        char path[2 * BUS_PATH_LIMIT];
        (void)snprintf(path, sizeof path, "%s/bus/" BUS_HOST ".%s", folder->path, suffixes[i]);
        FILE *file = fopen(path, "we");
        if (!file)
            return file_error(path, "write");
        if (i == CONFIG)
            put_counts(file, &counts);
        else if (i == AFFINITY)
            put_affinities(file, &counts);
        else if (i == BANDWIDTHS)
            put_matrix(file, is_emulated ? EMULATED_BANDWIDTH : GPU_BANDWIDTH);
        else if (i == LATENCIES)
            put_matrix(file, LATENCY);
        if (ferror(file) | fclose(file))
            return file_error(path, "write");
    }
    return NULL;
}
