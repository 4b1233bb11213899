#include "sched/machine/devices.h"

#include <glob.h>
#include <hwloc.h>
#include <hwloc/glibc-sched.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/environment.h"
#include "base/memory.h"
#include "codelets/gpu/device_driver.h"
#include "sched/machine/drivers.h"
#include "sched/machine/topology.h"

#if WITH_OPENCL
#include <hwloc/opencl.h>
#endif
#if WITH_CUDA
#include <hwloc/cudart.h>

#include "codelets/cuda/libcuda.h"
#include "codelets/cuda/runtime.h"
#endif

typedef struct device_list {
    int count;
    accelerator members[MAX_ACCELERATORS / 2];
} device_list;

static device_list found[DEVICE_KIND_COUNT];
static gpu_view share;
static atomic_uint measured_gpus; /* a bit for each of found[DEVICE_CUDA] */
static atomic_uint absent_kinds;
static atomic_bool opencl_is_hidden, has_drivers, are_lost;

__attribute__((unused)) static void find_near_threads(accelerator *described)
{
    hwloc_topology_t topology = machine_hwloc();
    hwloc_cpuset_t near = topology ? hwloc_bitmap_alloc() : NULL;
    bool is_known = false;
#if WITH_OPENCL
    if (near && described->kind == DEVICE_OPENCL)
        is_known = hwloc_opencl_get_device_cpuset(topology, described->id, near) == 0;
#endif
#if WITH_CUDA
    if (near && described->kind == DEVICE_CUDA)
        is_known = hwloc_cudart_get_device_cpuset(topology, described->ordinal, near) == 0;
#endif
    if (is_known)
        hwloc_cpuset_to_glibc_sched_affinity(topology, near, &described->near,
                                             sizeof described->near);
    hwloc_bitmap_free(near);
}

/* StarPU's variables give MiB, for all devices of a kind or for one. The least counts for all. */
__attribute__((unused)) static size_t users_memory_limit(device_kind kind)
{
    const char *prefix = kind == DEVICE_CUDA ? "STARPU_LIMIT_CUDA" : "STARPU_LIMIT_OPENCL";
    size_t least = 0;
    for (int i = -1; i < MAX_ACCELERATORS; i++) {
        char name[64];
        if (i < 0)
            (void)snprintf(name, sizeof name, "%s_MEM", prefix);
        else
            (void)snprintf(name, sizeof name, "%s_%d_MEM", prefix, i);
        long mebibytes = environment_number(name, 0);
        if (mebibytes > 0 && mebibytes <= INT_MAX && (!least || (size_t)mebibytes << 20 < least))
            least = (size_t)mebibytes << 20;
    }
    return least;
}

/* The low bits of an address, which tell a GPU's MIG instances apart. OpenCL leaves them 0. */
enum { INSTANCE_BITS = 24, INSTANCE_MASK = (1 << INSTANCE_BITS) - 1 };

__attribute__((unused)) static uint64_t pci_address(unsigned domain, unsigned bus, unsigned slot)
{
    return ((uint64_t)domain << 16 | bus << 8 | slot) << INSTANCE_BITS;
}

static bool is_same_gpu(uint64_t first, uint64_t second)
{
    bool has_instances = (first & INSTANCE_MASK) && (second & INSTANCE_MASK);
    return has_instances ? first == second : first >> INSTANCE_BITS == second >> INSTANCE_BITS;
}

static void apply_share(accelerator *device)
{
    for (int i = 0; i < share.count; i++)
        if (is_same_gpu(share.addresses[i], device->address) && !device->is_cpu) {
            device->sharers = share.sharers[i];
            device->is_foreign = !share.sharers[i];
        }
}

/* Adds a device to `found`, with the traits that its kernels see, unless it cannot give them. */
__attribute__((unused)) static void add_device(accelerator described)
{
    device_list *list = &found[described.kind];
    device_traits traits;
    weft_error *error = device_describe(described.kind, described.id, described.ordinal, &traits);
    if (!error && list->count < (int)COUNT_OF(list->members)) {
        (void)snprintf(described.name, sizeof described.name, "%s", traits.name);
        described.types = traits.types;
        described.has_small_groups = traits.group_limit < DEVICE_GROUP_SIZE;
        described.memory_limit = users_memory_limit(described.kind);
        described.has_users_limit = described.memory_limit;
        find_near_threads(&described);
        described.identity =
            digest_add(digest_join(digest_of_text(described.name), digest_of_text(traits.version)),
                       &described.unit_count, sizeof described.unit_count);
        apply_share(&described);
        list->members[list->count++] = described;
    }
    weft_error_free(error);
}

#if WITH_OPENCL
/* OpenCL does not report the speed of float64. On most consumer GPUs it is at least this much
 * slower than float32. */
enum { USUAL_FLOAT64_SLOWDOWN = 16 };

/* A PCI domain that no machine has, for devices that are not on the bus. */
enum { NO_DOMAIN = 0xffffff };

static void add_opencl_device(cl_device_id id)
{
    cl_device_type type = 0;
    cl_uint units = 1, megahertz = 0;
    cl_ulong memory = 0, largest = 0;
    if (clGetDeviceInfo(id, CL_DEVICE_TYPE, sizeof type, &type, NULL) ||
        clGetDeviceInfo(id, CL_DEVICE_MAX_COMPUTE_UNITS, sizeof units, &units, NULL) ||
        clGetDeviceInfo(id, CL_DEVICE_MAX_CLOCK_FREQUENCY, sizeof megahertz, &megahertz, NULL) ||
        clGetDeviceInfo(id, CL_DEVICE_GLOBAL_MEM_SIZE, sizeof memory, &memory, NULL) ||
        clGetDeviceInfo(id, CL_DEVICE_MAX_MEM_ALLOC_SIZE, sizeof largest, &largest, NULL))
        return;
    bool is_cpu = type & CL_DEVICE_TYPE_CPU;
    cl_bool is_integrated = CL_FALSE;
    (void)clGetDeviceInfo(id, CL_DEVICE_HOST_UNIFIED_MEMORY, sizeof is_integrated, &is_integrated,
                          NULL);
    unsigned domain = 0, bus = 0, slot = 0, function = 0;
    bool is_located = hwloc_opencl_get_device_pci_busid(id, &domain, &bus, &slot, &function) == 0;
    add_device((accelerator){DEVICE_OPENCL, id,
                             .address = is_located
                                            ? pci_address(domain, bus, slot)
                                            : pci_address(NO_DOMAIN, 0, found[DEVICE_OPENCL].count),
                             .is_cpu = is_cpu, .is_integrated = is_integrated,
                             .unit_count = (int)units, .gigahertz = megahertz ? megahertz / 1e3 : 1,
                             .float64_slowdown = is_cpu ? 2 : USUAL_FLOAT64_SLOWDOWN,
                             .memory = memory, .largest_buffer = largest});
}
#endif

static void find_opencl(void)
{
#if WITH_OPENCL
    const setting settings[] = {{"POCL_SIGFPE_HANDLER", "0"}, MACHINE_HWLOC_SETTINGS};
    weft_error *error = environment_extend(settings, COUNT_OF(settings));
    if (error) {
        weft_error_free(error);
        return;
    }
    cl_platform_id platforms[MAX_ACCELERATORS];
    cl_uint platform_count = 0;
    if (clGetPlatformIDs(COUNT_OF(platforms), platforms, &platform_count))
        platform_count = 0;
    cl_device_id ids[STARPU_MAXOPENCLDEVS];
    cl_uint total = 0;
    for (cl_uint i = 0; i < platform_count && i < COUNT_OF(platforms); i++) {
        cl_uint count = 0;
        if (total < COUNT_OF(ids) && !clGetDeviceIDs(platforms[i], CL_DEVICE_TYPE_ALL,
                                                     COUNT_OF(ids) - total, ids + total, &count))
            total += count;
    }
    environment_restore();
    for (cl_uint i = 0; i < total && i < COUNT_OF(ids); i++)
        add_opencl_device(ids[i]);
#endif
}

#if WITH_CUDA
/* Some bits of a device's UUID. Only this call is documented to give a MIG instance's own. */
static uint64_t instance_of(int ordinal)
{
    CUdevice device = 0;
    CUuuid uuid = {0};
    weft_error *error = libcuda_load();
    bool is_known = !error && libcuda.cuDeviceGet(&device, ordinal) == CUDA_SUCCESS &&
                    libcuda.cuDeviceGetUuid_v2(&uuid, device) == CUDA_SUCCESS;
    weft_error_free(error);
    return is_known ? 1 + digest_of(&uuid, sizeof uuid).low % INSTANCE_MASK : 0;
}
#endif

static void find_cuda(void)
{
#if WITH_CUDA
    int count = 0;
    if (cudaGetDeviceCount(&count) != cudaSuccess)
        return;
    for (int i = 0; i < count && i < STARPU_MAXCUDADEVS; i++) {
        struct cudaDeviceProp properties;
        int kilohertz = 0, slowdown = 0;
        if (cudaGetDeviceProperties(&properties, i) ||
            cudaDeviceGetAttribute(&kilohertz, cudaDevAttrClockRate, i) ||
            cudaDeviceGetAttribute(&slowdown, cudaDevAttrSingleToDoublePrecisionPerfRatio, i))
            continue;
        accelerator described = {DEVICE_CUDA,
                                 .ordinal = i,
                                 .unit_count = properties.multiProcessorCount,
                                 .gigahertz = kilohertz / 1e6,
                                 .float64_slowdown = slowdown,
                                 .memory = properties.totalGlobalMem,
                                 .largest_buffer = properties.totalGlobalMem};
        described.address =
            pci_address(properties.pciDomainID, properties.pciBusID, properties.pciDeviceID) |
            instance_of(i);
        add_device(described);
    }
#endif
}

bool device_kind_is_usable(device_kind kind)
{
    static const bool built[DEVICE_KIND_COUNT] = {true, WITH_OPENCL, WITH_CUDA};
    return built[kind];
}

const accelerator *accelerator_at(device_kind kind, int index)
{
    static pthread_once_t once[] = {PTHREAD_ONCE_INIT, PTHREAD_ONCE_INIT};
    if (kind == DEVICE_CPU || are_lost)
        return NULL;
    if (device_kind_is_usable(kind))
        has_drivers = true;
    pthread_once(&once[kind == DEVICE_CUDA], kind == DEVICE_CUDA ? find_cuda : find_opencl);
    return index < found[kind].count ? &found[kind].members[index] : NULL;
}

bool devices_have_drivers(void)
{
    return has_drivers;
}

void devices_note_lost(void)
{
    are_lost = true;
}

void devices_note_absent(kind_set kinds)
{
    absent_kinds = kinds;
}

void devices_note_opencl_hidden(void)
{
    opencl_is_hidden = true;
}

/* Whether a file matches the pattern, apart from those with `unless` (or NULL) in their path. */
static bool has_file(const char *pattern, const char *unless)
{
    glob_t files = {0};
    bool has = false;
    if (glob(pattern, GLOB_BRACE | GLOB_NOSORT, NULL, &files) == 0)
        for (size_t i = 0; i < files.gl_pathc; i++)
            has |= !unless || !strstr(files.gl_pathv[i], unless);
    globfree(&files);
    return has;
}

static kind_set likely_gpus;

static bool is_cuda_likely(void)
{
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    const char *workers = getenv("STARPU_NCUDA");
    return (!workers || strcmp(workers, "0") != 0) &&
           (visible ? *visible : has_file("/dev/{nvidiactl,dxg}", NULL));
}

/* Asking a driver takes 30 ms or more, so by default it is asked only if /dev has a GPU's files, or
 * a launcher has named GPUs. */
static void find_likely_gpus(void)
{
    if (WITH_CUDA && is_cuda_likely())
        likely_gpus |= KIND_BIT(DEVICE_CUDA);
    if (WITH_OPENCL && has_file("/dev/{nvidiactl,dxg,kfd,mali0,dri/renderD*}", NULL) &&
        (getenv("OCL_ICD_VENDORS") || getenv("OCL_ICD_FILENAMES") ||
         has_file("/etc/OpenCL/vendors/*.icd", "pocl")))
        likely_gpus |= KIND_BIT(DEVICE_OPENCL);
}

static const accelerator *candidate_at(const weft_options *options, device_kind kind, int index)
{
    const device_set *described = options->described;
    if (!described)
        return accelerator_at(kind, index);
    return kind_in(kind, described->kinds) && index < described->count ? described->members[index]
                                                                       : NULL;
}

static void add_kind(const weft_options *options, device_set *devices, device_kind kind)
{
    const accelerator *member = NULL;
    for (int i = 0; (member = candidate_at(options, kind, i)); i++)
        if (!member->is_foreign && (!member->is_cpu || kind_in(kind, devices->named))) {
            devices->members[devices->count++] = member;
            devices->kinds |= KIND_BIT(kind);
        }
}

static weft_error *absence_error(device_kind kind)
{
    const char *name = device_kind_name(kind);
    if (!device_kind_is_usable(kind))
        return error_new(WEFT_UNSUPPORTED, "no %s device: this build of weft has no %s workers",
                         name, name);
    if (are_lost)
        return error_new(WEFT_UNSUPPORTED,
                         "no %s device: this process was forked from one that had workers or "
                         "devices; fork before that, or start a new program",
                         name);
    if (kind == DEVICE_OPENCL && opencl_is_hidden)
        return error_new(WEFT_UNSUPPORTED,
                         "no opencl device: StarPU has been started without OpenCL in this "
                         "process; name opencl in the first session, or in weft_workers_hold");
    return error_new(WEFT_UNSUPPORTED, "no %s device was found on this machine", name);
}

kind_set devices_named(const weft_options *options)
{
    return (options->devices | options->prefer) & ~KIND_BIT(DEVICE_CPU);
}

static kind_set default_kinds(const weft_options *options)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (options->devices)
        return 0;
    if (options->described)
        return options->described->kinds;
    pthread_once(&once, find_likely_gpus);
    return likely_gpus & ~absent_kinds;
}

bool devices_are_likely(const weft_options *options)
{
    return devices_named(options) | default_kinds(options);
}

weft_error *device_set_choose(const weft_options *options, device_set *devices)
{
    kind_set allowed = options->devices ? options->devices : ALL_KINDS;
    *devices = (device_set){allowed & KIND_BIT(DEVICE_CPU), devices_named(options)};
    if (options->prefer & ~allowed)
        return error_new(WEFT_INVALID, "prefer: %s is not among the devices",
                         device_kind_name((device_kind)__builtin_ctz(options->prefer)));
    for (device_kind kind = DEVICE_KIND_COUNT - 1; kind > DEVICE_CPU; kind--) {
        /* Where CUDA has devices, OpenCL's are usually the same ones. */
        bool by_default = !devices->count && kind_in(kind, default_kinds(options));
        if (by_default || kind_in(kind, devices->named))
            add_kind(options, devices, kind);
        if (kind_in(kind, devices->named & ~devices->kinds))
            return absence_error(kind);
    }
    return NULL;
}

#if WITH_CUDA
/* What one rank may fill of a device's free memory, or 0 if that is no limit. Each rank leaves a
 * reserve for what StarPU does not count: compiled kernels, the libraries' own memory, and the host
 * program's. The result keeps only its leading bits, so that plans seldom differ. */
static size_t usable_memory(const accelerator *gpu, size_t free_bytes)
{
    enum { MOST_RESERVE = 1 << 30, RESERVE_SHARE = 16, KEPT_BITS = 4 };
    int64_t own = (int64_t)free_bytes / max_int(gpu->sharers, 1);
    int64_t reserve = min_int(MOST_RESERVE, (int64_t)gpu->memory / RESERVE_SHARE);
    /* A device that is nearly full still takes small tasks. */
    uint64_t usable = (uint64_t)max_int(max_int(own - reserve, own / 4), 1 << 20);
    int dropped = 64 - __builtin_clzll(usable) - KEPT_BITS;
    bool has_whole_share = usable >= gpu->memory / 10 * 9 / (size_t)max_int(gpu->sharers, 1);
    return has_whole_share ? 0 : usable >> dropped << dropped;
}

static void *measure_gpu(void *argument)
{
    accelerator *gpu = argument;
    size_t free_bytes = 0, total = 0;
    TRY(cuda_error(cudaSetDevice(gpu->ordinal), "open it"));
    TRY(cuda_error(cudaMemGetInfo(&free_bytes, &total), "measure its memory"));
    if (!gpu->has_users_limit)
        gpu->memory_limit = usable_memory(gpu, free_bytes);
    return NULL;
}

/* Measures on a new thread, so that the caller's current device stays as it is. */
static weft_error *measure_once(int index)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    accelerator *gpu = &found[DEVICE_CUDA].members[index];
    void *error = NULL;
    pthread_mutex_lock(&lock);
    if (!(measured_gpus >> index & 1)) {
        pthread_t thread;
        int status = pthread_create(&thread, NULL, measure_gpu, gpu);
        if (status)
            error = error_new(WEFT_SYSTEM, "cannot start a thread: %s", strerror(status));
        else
            pthread_join(thread, &error);
        measured_gpus |= (unsigned)!error << index;
    }
    pthread_mutex_unlock(&lock);
    return error_context(error, "device %d (%s)", gpu->ordinal, gpu->name);
}

/* Whether StarPU will drive the CUDA device at a place among the set's. With its variables the user
 * chooses the devices, and the others must stay closed. */
static bool gets_worker(const device_set *devices, int place, int ordinal)
{
    long count = environment_number("STARPU_NCUDA", device_set_count(devices, DEVICE_CUDA));
    const char *list = getenv("STARPU_WORKERS_CUDAID");
    if (!list)
        return place < count;
    for (char *end = NULL; count > 0; count--, list = end + (*end == ',')) {
        long listed = strtol(list, &end, 10);
        if (end == list || listed == ordinal)
            return end != list;
    }
    return false;
}
#endif

weft_error *device_set_measure(__attribute__((unused)) const device_set *devices)
{
#if WITH_CUDA
    for (int i = 0, place = 0; i < devices->count; i++) {
        const accelerator *member = devices->members[i];
        if (member->kind != DEVICE_CUDA || !gets_worker(devices, place++, member->ordinal))
            continue;
        /* A device that is only described is not among those that were found. */
        for (int index = 0; index < found[DEVICE_CUDA].count; index++)
            if (member == &found[DEVICE_CUDA].members[index])
                TRY(measure_once(index));
    }
#endif
    return NULL;
}

void devices_forget_free_memory(void)
{
    measured_gpus = 0;
}

weft_error *device_set_open(const weft_options *options, device_set *devices)
{
    TRY(device_set_choose(options, devices));
    /* A failure matters only if StarPU starts, which measures again and reports it. */
    if (!options->is_dry_plan)
        weft_error_free(device_set_measure(devices));
    return NULL;
}

void devices_view(gpu_view *view)
{
    *view = (gpu_view){0};
    kind_set kinds = default_kinds(&(weft_options){0});
    for (device_kind kind = DEVICE_KIND_COUNT - 1; kind > DEVICE_CPU && !view->count; kind--) {
        const accelerator *gpu = NULL;
        for (int i = 0; kind_in(kind, kinds) && (gpu = accelerator_at(kind, i)); i++) {
            if (gpu->is_cpu)
                continue;
            cpu_set_t both;
            CPU_AND(&both, &gpu->near, &machine_topology()->allowed);
            view->is_far[view->count] = CPU_COUNT(&gpu->near) && !CPU_COUNT(&both);
            view->addresses[view->count++] = gpu->address;
        }
    }
}

void devices_keep_share(const gpu_view *view)
{
    share = *view;
    for (device_list *list = found; list < found + DEVICE_KIND_COUNT; list++)
        for (int i = 0; i < list->count; i++)
            apply_share(&list->members[i]);
}

int device_set_count(const device_set *devices, device_kind kind)
{
    int count = 0;
    for (int i = 0; i < devices->count; i++)
        count += devices->members[i]->kind == kind;
    return count;
}
