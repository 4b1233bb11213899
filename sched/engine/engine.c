#include "sched/engine/engine.h"

#include <limits.h>
#include <omp.h>
#include <pthread.h>
#include <sched.h>
#include <starpu.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/environment.h"
#include "base/memory.h"
#include "sched/engine/bus.h"
#include "sched/engine/cuda_threads.h"
#include "sched/engine/history.h"
#include "sched/engine/numa.h"
#include "sched/engine/perfmodel.h"
#include "sched/engine/worker_state.h"

/* Idle workers spin this long before they are paused, since waking them can take about as long. */
enum { IDLE_NANOSECONDS = 5000000 };

/* What StarPU allocates as it starts, apart from stacks, at most. */
enum { START_BYTES = 16 << 20 };

/* StarPU takes small buffers from chunks of 32 MiB. On a CUDA device with less room than this they
 * would leave too little for a task, which would then wait for ever. */
enum { LEAST_ROOM_FOR_CHUNKS = 1 << 30 };

/* The count of references, and what the first one set up. The lock is held to start and stop. */
static struct {
    pthread_mutex_t lock;
    int count;
    int idle_hook, progress_hook;
    bool own; /* started here, not by the host program */
    bool uses_chunks;
    bool is_lost;
} engine = {PTHREAD_MUTEX_INITIALIZER};

/* The thread that pauses idle workers, and its state. Nothing else calls starpu_pause. */
static struct {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    pthread_t thread;
    int users;
    unsigned long leaves;
    bool paused;
    bool timing; /* the thread is in a timed wait, so it needs no signal */
    bool stopping;
} idle = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER};

/* Forks */

static void note_fork(void)
{
    bool was_changing = pthread_mutex_trylock(&engine.lock);
    engine.is_lost =
        engine.is_lost || was_changing || starpu_is_initialized() || devices_have_drivers();
    if (engine.is_lost) {
        devices_note_lost();
        cuda_threads_stop();
    }
    if (!was_changing)
        pthread_mutex_unlock(&engine.lock);
}

__attribute__((constructor)) static void handle_forks(void)
{
    (void)pthread_atfork(NULL, NULL, note_fork);
}

bool engine_is_lost(void)
{
    return engine.is_lost;
}

/* Pausing idle workers */

/* Waits IDLE_NANOSECONDS, without the lock, and returns whether nothing used StarPU meanwhile. */
static bool stays_idle(void)
{
    struct timespec deadline = deadline_after(IDLE_NANOSECONDS);
    unsigned long leaves = idle.leaves;
    idle.timing = true;
    pthread_cond_clockwait(&idle.changed, &idle.lock, CLOCK_MONOTONIC, &deadline);
    idle.timing = false;
    /* Handles that were dropped without waiting leave tasks behind them. */
    return !idle.users && idle.leaves == leaves && starpu_task_nsubmitted() == 0;
}

static void wake_workers(void)
{
    if (idle.paused)
        starpu_resume();
    idle.paused = false;
}

static void *pause_when_idle(void *unused)
{
    pthread_mutex_lock(&idle.lock);
    while (!idle.stopping) {
        if (idle.users || idle.paused) {
            pthread_cond_wait(&idle.changed, &idle.lock);
        } else if (stays_idle()) {
            starpu_pause();
            idle.paused = true;
        }
    }
    /* StarPU aborts if it is shut down while paused. */
    wake_workers();
    idle.stopping = false;
    pthread_mutex_unlock(&idle.lock);
    return unused;
}

static void stop_idle_thread(void)
{
    pthread_mutex_lock(&idle.lock);
    idle.stopping = true;
    pthread_cond_signal(&idle.changed);
    pthread_mutex_unlock(&idle.lock);
    pthread_join(idle.thread, NULL);
}

void engine_enter(void)
{
    pthread_mutex_lock(&idle.lock);
    idle.users++;
    wake_workers();
    pthread_mutex_unlock(&idle.lock);
    cuda_thread_enter();
}

void engine_leave(void)
{
    cuda_thread_leave();
    pthread_mutex_lock(&idle.lock);
    idle.leaves++;
    if (--idle.users == 0 && !idle.timing)
        pthread_cond_signal(&idle.changed);
    pthread_mutex_unlock(&idle.lock);
}

bool engine_is_resting(void)
{
    pthread_mutex_lock(&idle.lock);
    bool paused = idle.paused;
    pthread_mutex_unlock(&idle.lock);
    return paused;
}

/* Starting */

/* StarPU aborts on a count that it cannot read. These are the ones that job scripts set. */
static weft_error *check_users_counts(void)
{
    static const struct {
        const char *name;
        int lowest;
    } counts[] = {{"STARPU_NCPU", 1},
                  {"STARPU_NCPUS", 1},
                  {"STARPU_RESERVE_NCPU", 0},
                  {"STARPU_NCUDA", 0},
                  {"STARPU_NOPENCL", 0}};
    for (size_t i = 0; i < COUNT_OF(counts); i++) {
        const char *text = getenv(counts[i].name);
        char *end = NULL;
        long count = text ? strtol(text, &end, 10) : 0;
        if (text && (*end || count < counts[i].lowest || count > INT_MAX))
            return error_new(WEFT_INVALID, "%s: expected a whole number from %d, got '%s'",
                             counts[i].name, counts[i].lowest, text);
    }
    return NULL;
}

static bool user_places_threads(void)
{
    static const char *const names[] = {"STARPU_WORKERS_NOBIND",    "STARPU_WORKERS_GETBIND",
                                        "STARPU_WORKERS_CPUID",     "STARPU_WORKERS_COREID",
                                        "STARPU_NTHREADS_PER_CORE", "STARPU_MAIN_THREAD_BIND",
                                        "STARPU_MAIN_THREAD_CPUID", "STARPU_MAIN_THREAD_COREID"};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (getenv(names[i]))
            return true;
    return false;
}

/* The CPU workers that StarPU starts when weft asks for `workers`. */
static int expected_cpus(int workers)
{
    long chosen = environment_number("STARPU_NCPU", environment_number("STARPU_NCPUS", 0));
    return (int)min_int(chosen ? chosen : workers, STARPU_MAXCPUS);
}

static bool user_schedules(void)
{
    return getenv("STARPU_SCHED") || user_places_threads() ||
           environment_number("STARPU_NCUDA", 0) || environment_number("STARPU_NOPENCL", 0) ||
           environment_number("STARPU_NHIP", 0);
}

/* Lists the set's devices of a kind for StarPU, which would otherwise take the first that it sees.
 * The rest of the list repeats them, since StarPU drops what is repeated. Returns their number. */
static int name_devices(const device_set *devices, device_kind kind, unsigned *numbers)
{
    int count = 0;
    for (int i = 0; i < devices->count; i++)
        if (devices->members[i]->kind == kind && bus_device_number(devices->members[i]) >= 0)
            numbers[count++] = (unsigned)bus_device_number(devices->members[i]);
    for (int i = count; count && i < STARPU_NMAXWORKERS; i++)
        numbers[i] = numbers[i % count];
    return count;
}

/* The user's STARPU_ variables for the numbers of workers and the policy override these choices. */
static void configure(struct starpu_conf *conf, int workers, const device_set *devices,
                      bool may_use_numa)
{
    starpu_conf_init(conf);
    conf->ncpus = (int)min_int(max_int(workers, 1), machine_describe()->max_workers);
    conf->ncpus = kind_in(DEVICE_CPU, devices->kinds) ? conf->ncpus : 0;
    conf->ncuda = name_devices(devices, DEVICE_CUDA, conf->workers_cuda_gpuid);
    conf->use_explicit_workers_cuda_gpuid = conf->ncuda > 0;
    conf->nopencl = name_devices(devices, DEVICE_OPENCL, conf->workers_opencl_gpuid);
    conf->use_explicit_workers_opencl_gpuid = conf->nopencl > 0;
#if STARPU_MINOR_VERSION >= 4
    conf->nhip = 0;
#endif
    conf->sched_policy = may_use_numa ? numa_policy(expected_cpus(conf->ncpus)) : NULL;
    conf->sched_policy_name = conf->sched_policy ? NULL : devices->count ? "dmdas" : "lws";
}

/* The number of accelerators that are really the CPU's cores, as with PoCL. */
static int count_emulated(const device_set *devices)
{
    int count = 0;
    for (int i = 0; i < devices->count; i++)
        count += devices->members[i]->is_cpu;
    return count;
}

static bool has_small_cuda_device(const device_set *devices)
{
    bool has = false;
    for (int i = 0; i < devices->count; i++)
        has |= devices->members[i]->kind == DEVICE_CUDA &&
               accelerator_room(devices->members[i]) < LEAST_ROOM_FOR_CHUNKS;
    return has;
}

/* Only from StarPU 1.4 on can chunks be turned off, and only by whoever starts it. */
static bool chooses_chunks(const device_set *devices)
{
    return STARPU_MINOR_VERSION < 4 ||
           environment_number("STARPU_SUBALLOCATOR",
                              !engine.own || !has_small_cuda_device(devices));
}

bool engine_uses_chunks(void)
{
    return engine.uses_chunks;
}

typedef struct number_text {
    char text[24];
} number_text;

/* StarPU would take a limit of 0 for no limit. */
static const char *mebibytes_text(size_t bytes, number_text *number)
{
    (void)snprintf(number->text, sizeof number->text, "%zu", bytes >> 20 ? bytes >> 20 : 1);
    return number->text;
}

/* If other ranks use a device of the kind too, the MiB that StarPU may use on each; or else NULL.
 * This limit overrides all others, since the user's may be more than a rank's share. */
static const char *shared_room(const device_set *devices, device_kind kind, number_text *room)
{
    size_t least = SIZE_MAX;
    bool is_shared = false;
    for (int i = 0; i < devices->count; i++) {
        const accelerator *device = devices->members[i];
        is_shared |= device->kind == kind && device->sharers > 1;
        if (device->kind == kind && accelerator_room(device) < least)
            least = accelerator_room(device);
    }
    return is_shared ? mebibytes_text(least, room) : NULL;
}

typedef struct cuda_limit {
    char name[48];
    number_text room;
} cuda_limit;

/* Keeps StarPU within a CUDA device's room. By default it would fill nine tenths of the whole
 * memory, however much of it others hold. The setting points into `limit`. */
static setting limit_setting(const accelerator *device, cuda_limit *limit)
{
    if (device->kind != DEVICE_CUDA || device->has_users_limit)
        return (setting){0};
    (void)snprintf(limit->name, sizeof limit->name, "STARPU_LIMIT_CUDA_%d_MEM", device->ordinal);
    return (setting){limit->name, mebibytes_text(accelerator_room(device), &limit->room)};
}

static weft_error *initialize(int workers, const device_set *devices, const bus_folder *folder)
{
    number_text rooms[2];
    int emulated = count_emulated(devices);
    bool hides_opencl = !kind_in(DEVICE_OPENCL, devices->kinds) && !getenv("STARPU_NOPENCL");
    if (hides_opencl)
        devices_note_opencl_hidden();
    const setting settings[] = {
        {"STARPU_SILENT", "1"},
        {"STARPU_CATCH_SIGNALS", "0"},
        BUS_SETTINGS(folder),
        /* StarPU's own pinning escapes the process's mask: in 1.3 unless it is told to look, and
         * in 1.4 when the mask has gaps. So weft places the workers, unless the user does. */
        {"STARPU_WORKERS_GETBIND", "1"},
        {"STARPU_WORKERS_NOBIND", user_places_threads() ? NULL : "1"},
        /* OpenCL drivers are loaded even for no worker, and bring their signal handlers. */
        {"OCL_ICD_VENDORS", hides_opencl ? folder->empty : NULL},
        {"STARPU_OPENCL_ON_CPUS", emulated ? "1" : NULL},
        /* A worker that polls its queue would take a core from a device that is made of cores. */
        {"STARPU_OPENCL_PIPELINE", emulated && emulated == devices->count ? "0" : NULL},
        {"POCL_SIGFPE_HANDLER", "0"},
        {"STARPU_SUBALLOCATOR", engine.uses_chunks ? NULL : "0"},
        {"STARPU_LIMIT_CUDA_MEM", shared_room(devices, DEVICE_CUDA, &rooms[0]), .forced = true},
        {"STARPU_LIMIT_OPENCL_MEM", shared_room(devices, DEVICE_OPENCL, &rooms[1]), .forced = true},
        MACHINE_HWLOC_SETTINGS,
    };
    setting all[COUNT_OF(settings) + MAX_ACCELERATORS] = {0};
    cuda_limit limits[MAX_ACCELERATORS];
    memcpy(all, settings, sizeof settings);
    for (int i = 0; i < devices->count; i++)
        all[COUNT_OF(settings) + i] = limit_setting(devices->members[i], &limits[i]);
    bool may_use_numa = !devices->count && !user_schedules();
    TRY(environment_extend(all, COUNT_OF(all)));
    struct starpu_conf conf;
    configure(&conf, workers, devices, may_use_numa);
    weft_error *error = bus_describe(folder, devices);
    int status = error ? 0 : starpu_init(&conf);
    environment_restore();
    return status ? error_new(WEFT_SYSTEM, "StarPU did not start: %s", strerror(-status)) : error;
}

static void *await_unlock(void *mutex)
{
    pthread_mutex_lock(mutex);
    pthread_mutex_unlock(mutex);
    return NULL;
}

/* StarPU aborts if a thread does not start or an allocation fails. To give an error instead, this
 * tries the memory and all the threads that StarPU and the idle thread need, at once. */
static weft_error *check_resources(int workers, const device_set *devices)
{
    int cpus = expected_cpus(workers);
    pthread_t threads[STARPU_MAXCPUS + MAX_ACCELERATORS + 1];
    pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
    int count = 0, status = 0;
    pthread_mutex_lock(&mutex);
    while (count < cpus + devices->count + 1 && !status) {
        status = pthread_create(&threads[count], NULL, await_unlock, &mutex);
        count += !status;
    }
    bool has_room = memory_has_room(START_BYTES);
    pthread_mutex_unlock(&mutex);
    while (count)
        pthread_join(threads[--count], NULL);
    if (status)
        return error_new(WEFT_SYSTEM, "cannot start the threads of %d workers: %s",
                         cpus + devices->count, strerror(status));
    return has_room ? NULL : error_no_memory();
}

static weft_error *start_own(int workers, const device_set *devices)
{
    TRY(check_users_counts());
    /* machine_describe extends the environment too, so it must be done before `initialize` does. */
    (void)machine_describe();
    TRY(check_resources(workers, devices));
    TRY(device_set_measure(devices));
    engine.uses_chunks = chooses_chunks(devices);
    bus_folder folder;
    TRY(bus_folder_create(&folder));
    weft_error *error = initialize(workers, devices, &folder);
    bus_folder_remove(&folder);
    TRY(error);
    cuda_threads_start();
    if (devices->count) {
        char path[PATH_MAX];
        history_find_file(path);
        perfmodel_open(path);
    }
    return NULL;
}

/* StarPU counts its users, so this call keeps it running past the host program's own shutdown. */
static weft_error *join_host(const device_set *devices)
{
    engine.uses_chunks = chooses_chunks(devices);
    int status = starpu_init(NULL);
    return status ? error_new(WEFT_SYSTEM, "cannot share StarPU: %s", strerror(-status)) : NULL;
}

static void set_up_worker(void *buffers[], void *threads)
{
    (void)buffers;
    device_kind kind = worker_kind(starpu_worker_get_id());
    if (kind == DEVICE_CPU)
        omp_set_num_threads(1);
    if (kind != DEVICE_CUDA)
        cuda_thread_adopt();
    if (threads)
        machine_bind_thread(threads);
}

static const accelerator *gpu_driven_by(int worker, const device_set *devices)
{
    for (int i = 0; i < devices->count; i++)
        if (!devices->members[i]->is_cpu && worker_drives(worker, devices->members[i]))
            return devices->members[i];
    return NULL;
}

/* Fills in the hardware threads of each worker. One that drives an emulated device may use all. */
static void place_workers(const device_set *devices, cpu_set_t *threads)
{
    affinity cpus[STARPU_MAXCPUS], gpus[MAX_ACCELERATORS];
    const affinity *chosen[STARPU_NMAXWORKERS] = {0};
    int count = (int)starpu_worker_get_count(), cpu_count = 0, gpu_count = 0;
    for (int worker = 0; worker < count; worker++) {
        const accelerator *gpu = gpu_driven_by(worker, devices);
        if (worker_kind(worker) == DEVICE_CPU) {
            chosen[worker] = &cpus[cpu_count++];
        } else if (gpu && gpu_count < MAX_ACCELERATORS) {
            gpus[gpu_count].threads = gpu->near;
            chosen[worker] = &gpus[gpu_count++];
        }
    }
    affinities_choose(machine_topology(), cpus, cpu_count, gpus, gpu_count);
    for (int worker = 0; worker < count; worker++)
        threads[worker] = chosen[worker] ? chosen[worker]->threads : machine_topology()->allowed;
}

/* Sends each worker a task that sets it up. A worker takes the tasks addressed to it before any
 * other, so there is no need to wait for them, which would cost a time slice on full cores. */
static weft_error *set_up_workers(const device_set *devices)
{
    static struct starpu_codelet codelet = {.cpu_funcs = {set_up_worker},
                                            .cuda_funcs = {set_up_worker},
                                            .opencl_funcs = {set_up_worker},
                                            .name = "set up"};
    static cpu_set_t threads[STARPU_NMAXWORKERS];
    if (starpu_cpu_worker_get_count() == 0 && !devices->count)
        return error_new(WEFT_SYSTEM, "StarPU is running without a CPU worker");
    bool places = engine.own && !user_places_threads();
    if (places)
        place_workers(devices, threads);
    for (int worker = 0; worker < (int)starpu_worker_get_count(); worker++) {
        device_kind kind = worker_kind(worker);
        if (kind == DEVICE_KIND_COUNT || (kind != DEVICE_CPU && !places))
            continue;
        int status =
            starpu_task_insert(&codelet, STARPU_EXECUTE_ON_WORKER, worker, STARPU_CL_ARGS_NFREE,
                               places ? &threads[worker] : NULL, places ? sizeof *threads : 0, 0);
        if (status)
            return error_new(WEFT_SYSTEM, "cannot reach a worker: %s", strerror(-status));
    }
    return NULL;
}

/* An idle worker spins through its whole time slice, even on a core that the submitting thread or
 * a worker with a task is waiting for. Where nobody waits, yielding returns at once. */
static unsigned yield_core(void *unused)
{
    (void)unused;
    sched_yield();
    return 1;
}

static weft_error *set_up(const device_set *devices)
{
    starpu_malloc_set_align(MEMORY_ALIGNMENT);
    TRY(set_up_workers(devices));
    int status = engine.own ? pthread_create(&idle.thread, NULL, pause_when_idle, NULL) : 0;
    if (status)
        return error_new(WEFT_SYSTEM, "cannot start a thread: %s", strerror(status));
    engine.idle_hook = engine.own ? starpu_idle_hook_register(yield_core, NULL) : -1;
    /* A worker also spins during a transfer, and a GPU's never calls the idle hook. */
    engine.progress_hook =
        engine.own && devices->count ? starpu_progression_hook_register(yield_core, NULL) : -1;
    return NULL;
}

static void shut_down(void)
{
    cuda_thread_enter();
    starpu_shutdown();
    cuda_thread_leave();
    cuda_threads_stop();
    devices_note_absent(0);
    devices_forget_free_memory();
}

static weft_error *start(int workers, const device_set *devices)
{
    engine.own = !starpu_is_initialized();
    TRY(engine.own ? start_own(workers, devices) : join_host(devices));
    kind_set absent = ALL_KINDS;
    for (int worker = 0; worker < (int)starpu_worker_get_count(); worker++)
        absent &= ~KIND_BIT(worker_kind(worker));
    devices_note_absent(absent);
    weft_error *error = set_up(devices);
    if (error) {
        perfmodel_close();
        shut_down();
    }
    return error;
}

static weft_error *acquire(int workers, const device_set *devices)
{
    if (engine.is_lost)
        return NULL;
    pthread_mutex_lock(&engine.lock);
    weft_error *error = engine.count ? NULL : start(workers, devices);
    engine.count += !error;
    pthread_mutex_unlock(&engine.lock);
    return error;
}

weft_error *engine_acquire(int workers)
{
    return acquire(workers, &(device_set){KIND_BIT(DEVICE_CPU)});
}

weft_error *engine_acquire_for(const weft_options *options, const device_set *devices)
{
    /* The thread that feeds a GPU spins, and the GPU waits whenever that thread has no core. So by
     * default each GPU takes the place of a CPU worker. */
    int free_cores = machine_describe()->cores - (devices->count - count_emulated(devices));
    bool yields = !options->has_workers && free_cores < options->workers;
    return acquire(yields ? free_cores : options->workers, devices);
}

void engine_release(void)
{
    if (engine.is_lost)
        return;
    pthread_mutex_lock(&engine.lock);
    if (--engine.count == 0) {
        if (engine.own)
            stop_idle_thread();
        worker_states_close();
        perfmodel_close();
        if (engine.idle_hook >= 0)
            starpu_idle_hook_deregister(engine.idle_hook);
        if (engine.progress_hook >= 0)
            starpu_progression_hook_deregister(engine.progress_hook);
        shut_down();
    }
    pthread_mutex_unlock(&engine.lock);
}
