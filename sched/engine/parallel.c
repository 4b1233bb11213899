#include "sched/engine/parallel.h"

#include <pthread.h>
#include <sched.h>
#include <starpu.h>
#include <stdatomic.h>

#include "base/memory.h"
#include "sched/engine/engine.h"
#include "sched/engine/numa.h"

/* What StarPU allocates for a task, at most. */
enum { TASK_BYTES = 4096 };

/* The parts that one thread starts on. Others take from it once their own have run out. */
typedef struct stretch {
    _Alignas(MEMORY_ALIGNMENT) _Atomic int64_t next;
    int64_t end;
    struct parallel_loop *loop;
} stretch;

/* A helper may start long after the loop has ended, so the last reference frees it. */
typedef struct parallel_loop {
    part_function *function;
    void *context;
    pthread_mutex_t lock; /* guards the next two */
    weft_error *error;
    int64_t failed_part;
    _Atomic int64_t unfinished;
    atomic_int references;
    int stretch_count;
    stretch stretches[];
} parallel_loop;

static void loop_release(parallel_loop *loop)
{
    if (--loop->references == 0)
        memory_free(loop);
}

static void note_failure(parallel_loop *loop, int64_t part, weft_error *error)
{
    pthread_mutex_lock(&loop->lock);
    bool is_first = part < loop->failed_part;
    weft_error_free(is_first ? loop->error : error);
    if (is_first) {
        loop->error = error;
        loop->failed_part = part;
    }
    pthread_mutex_unlock(&loop->lock);
}

static void run_parts(const stretch *own)
{
    parallel_loop *loop = own->loop;
    for (int i = 0; i < loop->stretch_count; i++) {
        stretch *from = &loop->stretches[(own - loop->stretches + i) % loop->stretch_count];
        for (int64_t part = 0; from->next < from->end && (part = from->next++) < from->end;) {
            weft_error *error = loop->function(loop->context, part);
            if (error)
                note_failure(loop, part, error);
            loop->unfinished--;
        }
    }
}

static void help(void *buffers[], void *argument)
{
    (void)buffers;
    const stretch *own = argument;
    run_parts(own);
    loop_release(own->loop);
}

/* If the task cannot be submitted, the other threads do its stretch. */
static void send_helper(stretch *stretch, int node)
{
    static struct starpu_codelet codelet = {
        .where = STARPU_CPU, .cpu_funcs = {help}, .name = "part"};
    if (!memory_has_room(TASK_BYTES))
        return;
    struct starpu_task *task = starpu_task_create();
    task->cl = &codelet;
    task->cl_arg = stretch;
    numa_set_home(task, node);
    stretch->loop->references++;
    if (starpu_task_submit(task)) {
        stretch->loop->references--;
        task->destroy = 0;
        starpu_task_destroy(task);
    }
}

static weft_error *share(parallel_loop *loop, int64_t count)
{
    int helper_count = loop->stretch_count - 1;
    for (int i = 0; i <= helper_count; i++)
        loop->stretches[i] =
            (stretch){count * i / loop->stretch_count, count * (i + 1) / loop->stretch_count, loop};
    engine_enter();
    for (int i = 0; i < helper_count; i++)
        send_helper(&loop->stretches[i], numa_home(i, helper_count));
    run_parts(&loop->stretches[helper_count]);
    /* The worker that has the last part may be waiting for this core. */
    while (loop->unfinished)
        sched_yield();
    engine_leave();
    weft_error *error = loop->error;
    loop_release(loop);
    return error;
}

weft_error *parallel_for(int64_t count, int helper_count, part_function *function, void *context)
{
    helper_count = engine_is_lost() ? 0 : (int)min_int(helper_count, count - 1);
    if (helper_count > 0)
        helper_count = (int)min_int(helper_count, starpu_cpu_worker_get_count());
    if (helper_count <= 0) {
        for (int64_t part = 0; part < count; part++)
            TRY(function(context, part));
        return NULL;
    }
    parallel_loop *loop = memory_aligned(sizeof *loop + (helper_count + 1) * sizeof(stretch));
    if (!loop)
        return error_no_memory();
    *loop = (parallel_loop){function, context, PTHREAD_MUTEX_INITIALIZER, NULL, count,
                            count,    1,       helper_count + 1};
    return share(loop, count);
}
