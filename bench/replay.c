/* Replays a list of tasks on a StarPU that SimGrid simulates, and prints the seconds of a second
 * run. bench/simgrid.py builds and runs it.
 *
 *   replay homes|free TASKS
 *
 * With `homes` a task runs on the GPU that weft gave it. With `free` StarPU's scheduler chooses
 * among the GPUs. A task for the cores stays on them. `weft-dry tasks` writes the list:
 *
 *   task DEVICE PRIORITY IS_PLANNED NANOSECONDS SUBMISSION_NANOSECONDS COUNT, and then COUNT of
 *   reads|weight|writes|scratch HANDLE BYTES    a handle that is first read lies on the host
 *   deliver HANDLE                              the host wants it
 *   await HANDLE                                the caller waits until the host has it
 *   work NANOSECONDS                            the caller copies
 *   free HANDLE */
#include <starpu.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "sched/memory/in_flight.h"

typedef struct known_handle {
    starpu_data_handle_t handle;
    size_t held_bytes; /* of a tile that a task has written */
} known_handle;

typedef struct replayed_task {
    int device; /* 0 for the cores, or else 1 + a GPU's number */
    bool is_planned;
    double microseconds;
    size_t new_bytes;
} replayed_task;

static struct {
    FILE *list;
    bool keeps_homes;
    known_handle *handles;
    size_t capacity;
    in_flight_counts in_flight;
    size_t live_bytes, peak_bytes;
    int deliveries;     /* that have not ended */
    starpu_sem_t ended; /* counts the ends of tasks and deliveries */
} replay;

static void require(bool holds, const char *trouble)
{
    if (holds)
        return;
    (void)fprintf(stderr, "replay: %s\n", trouble);
    exit(1);
}

typedef struct word {
    char text[32];
} word;

/* It is empty at the end of the list. */
static word read_word(void)
{
    word read;
    return fscanf(replay.list, "%31s", read.text) == 1 ? read : (word){""};
}

static size_t read_number(void)
{
    word read = read_word();
    char *end = NULL;
    size_t number = strtoull(read.text, &end, 10);
    require(end > read.text && !*end, "expected a number");
    return number;
}

static known_handle *read_handle(void)
{
    size_t number = read_number(), old = replay.capacity;
    if (number >= old) {
        replay.capacity = 2 * number + 1;
        known_handle *grown = realloc(replay.handles, replay.capacity * sizeof *grown);
        require(grown, "out of memory");
        replay.handles = grown;
        memset(grown + old, 0, (replay.capacity - old) * sizeof *grown);
    }
    return &replay.handles[number];
}

static int can_execute(unsigned worker, struct starpu_task *task, unsigned implementation)
{
    int device = ((const replayed_task *)task->cl_arg)->device;
    if (implementation || starpu_worker_get_type((int)worker) == STARPU_CPU_WORKER)
        return !implementation && !device;
    return device && (!replay.keeps_homes || starpu_worker_get_devid((int)worker) == device - 1);
}

static double cost(struct starpu_task *task, struct starpu_perfmodel_arch *arch,
                   unsigned implementation)
{
    (void)arch;
    (void)implementation;
    return ((const replayed_task *)task->cl_arg)->microseconds;
}

/* SimGrid charges a task its cost, and does not call this. */
static void run_nothing(void *buffers[], void *argument)
{
    (void)buffers;
    (void)argument;
}

static struct starpu_perfmodel model = {.type = STARPU_PER_ARCH, .arch_cost_function = cost};
static struct starpu_codelet codelet = {.cpu_funcs = {run_nothing},
                                        .cuda_funcs = {run_nothing},
                                        .cuda_flags = {STARPU_CUDA_ASYNC},
                                        .can_execute = can_execute,
                                        .nbuffers = STARPU_VARIABLE_NBUFFERS,
                                        .model = &model};

static void note_finished(void *argument)
{
    const replayed_task *task = argument;
    replay.in_flight.tasks--;
    replay.in_flight.planned_tasks -= task->is_planned;
    replay.in_flight.bytes -= task->new_bytes;
    starpu_sem_post(&replay.ended);
}

/* Follows `throttle` in sched/exec/task.c. */
static void throttle(bool is_planned)
{
    in_flight_bounds bounds =
        in_flight_bounds_for(starpu_worker_get_count(), false, replay.peak_bytes);
    if (!in_flight_is_full(bounds, replay.in_flight, is_planned))
        return;
    for (size_t left = replay.in_flight.tasks / 2; replay.in_flight.tasks > left;)
        starpu_sem_wait(&replay.ended);
}

static void read_use(struct starpu_task *submitted, int index)
{
    /* SimGrid never follows a handle's pointer. */
    static char host_memory[1];
    word use = read_word();
    known_handle *known = read_handle();
    size_t bytes = read_number();
    enum starpu_data_access_mode mode = !strcmp(use.text, "writes")    ? STARPU_W
                                        : !strcmp(use.text, "scratch") ? STARPU_SCRATCH
                                                                       : STARPU_R;
    if (!known->handle)
        starpu_variable_data_register(&known->handle, mode == STARPU_R ? STARPU_MAIN_RAM : -1,
                                      mode == STARPU_R ? (uintptr_t)host_memory : 0, bytes);
    submitted->dyn_handles[index] = known->handle;
    submitted->dyn_modes[index] = mode;
    if (mode != STARPU_W)
        return;
    known->held_bytes = bytes;
    ((replayed_task *)submitted->cl_arg)->new_bytes += bytes;
    replay.live_bytes += bytes;
    replay.peak_bytes = (size_t)max_int((int64_t)replay.peak_bytes, (int64_t)replay.live_bytes);
}

static void submit_task(void)
{
    struct starpu_task *submitted = starpu_task_create();
    replayed_task *task = calloc(1, sizeof *task);
    require(task, "out of memory");
    task->device = (int)read_number();
    submitted->priority = (int)read_number();
    task->is_planned = read_number();
    task->microseconds = (double)read_number() / 1e3;
    throttle(task->is_planned);
    starpu_sleep((float)read_number() / 1e9F);
    size_t count = read_number();
    submitted->cl = &codelet;
    submitted->cl_arg = submitted->callback_arg = task;
    submitted->cl_arg_free = 1;
    submitted->callback_func = note_finished;
    submitted->nbuffers = (int)count;
    submitted->dyn_handles = calloc(count, sizeof(starpu_data_handle_t));
    submitted->dyn_modes = calloc(count, sizeof *submitted->dyn_modes);
    require(submitted->dyn_handles && submitted->dyn_modes, "out of memory");
    for (int i = 0; i < (int)count; i++)
        read_use(submitted, i);
    replay.in_flight.tasks++;
    replay.in_flight.planned_tasks += task->is_planned;
    replay.in_flight.bytes += task->new_bytes;
    require(!starpu_task_submit(submitted), "no worker can run a task");
}

static void note_delivered(void *handle)
{
    starpu_data_release(handle);
    replay.deliveries--;
    starpu_sem_post(&replay.ended);
}

static void deliver(const known_handle *known)
{
    replay.deliveries++;
    starpu_data_acquire_cb(known->handle, STARPU_R, note_delivered, known->handle);
}

static void await(const known_handle *known)
{
    require(!starpu_data_acquire(known->handle, STARPU_R), "cannot wait for a handle");
    starpu_data_release(known->handle);
}

static void release(known_handle *known)
{
    if (known->handle)
        starpu_data_unregister_submit(known->handle);
    replay.live_bytes -= known->held_bytes;
    *known = (known_handle){0};
}

/* Returns its seconds. The weights' handles stay for the next run. */
static double run(void)
{
    double start = starpu_timing_now();
    require(!fseek(replay.list, 0, SEEK_SET), "the list must be a file");
    for (word line = read_word(); *line.text; line = read_word())
        if (!strcmp(line.text, "task"))
            submit_task();
        else if (!strcmp(line.text, "deliver"))
            deliver(read_handle());
        else if (!strcmp(line.text, "await"))
            await(read_handle());
        else if (!strcmp(line.text, "work"))
            starpu_sleep((float)read_number() / 1e9F);
        else
            release(read_handle());
    starpu_task_wait_for_all();
    while (replay.deliveries)
        starpu_sem_wait(&replay.ended);
    return (starpu_timing_now() - start) / 1e6;
}

/* StarPU's header renames this function in a build for SimGrid. */
int main(int count, char **words)
{
    require(count == 3, "usage: replay homes|free TASKS");
    replay.keeps_homes = !strcmp(words[1], "homes");
    replay.list = fopen(words[2], "re");
    require(replay.list, "cannot read the list");
    require(!starpu_init(NULL), "cannot start StarPU");
    starpu_sem_init(&replay.ended, 0, 0);
    run();
    printf("%g\n", run());
    for (size_t i = 0; i < replay.capacity; i++)
        release(&replay.handles[i]);
    starpu_shutdown();
    free(replay.handles);
    return fclose(replay.list) != 0;
}
