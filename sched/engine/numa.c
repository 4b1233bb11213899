#include "sched/engine/numa.h"

#include <limits.h>
#include <pthread.h>
#include <starpu.h>
#include <stdatomic.h>

#include "base/clock.h"
#include "base/memory.h"
#include "sched/machine/machine.h"

/* How long a queue must have had tasks before another node takes one, in nanoseconds. An idle
 * worker of the queue's own node finds a task well within this time. */
enum { PATIENCE = 30000 };

/* A worker's ready tasks, by falling priority and then by age, linked through their `next`. */
typedef struct queue {
    _Alignas(MEMORY_ALIGNMENT) pthread_mutex_t lock;
    struct starpu_task *first, *last;
    _Atomic int64_t filled_at; /* the time since which it has had tasks, or 0 while it has none */
} queue;

/* Consecutive workers. */
typedef struct worker_range {
    int first, count;
    atomic_uint turn; /* counts the tasks that were dealt to them */
} worker_range;

static struct {
    int node_count; /* 0 while the policy is not in use */
    int node_of[STARPU_MAXCPUS];
    worker_range all, nodes[STARPU_MAXCPUS];
    queue queues[STARPU_MAXCPUS];
} numa;

static void queue_add(queue *queue, struct starpu_task *task)
{
    pthread_mutex_lock(&queue->lock);
    struct starpu_task **place = &queue->first;
    if (!queue->first)
        queue->filled_at = clock_nanoseconds();
    else if (queue->last->priority >= task->priority)
        place = &queue->last->next;
    while (*place && (*place)->priority >= task->priority)
        place = &(*place)->next;
    task->next = *place;
    *place = task;
    queue->last = task->next ? queue->last : task;
    pthread_mutex_unlock(&queue->lock);
}

/* Takes the first task, if the queue has had tasks since `latest` or earlier. A worker that finds
 * the lock held looks elsewhere, and soon comes back. */
static struct starpu_task *queue_take(queue *queue, int64_t latest)
{
    int64_t filled_at = queue->filled_at;
    if (!filled_at || filled_at > latest || pthread_mutex_trylock(&queue->lock))
        return NULL;
    struct starpu_task *task = queue->first;
    if (task) {
        queue->first = task->next;
        task->next = NULL;
    }
    if (!queue->first)
        queue->filled_at = 0;
    pthread_mutex_unlock(&queue->lock);
    return task;
}

/* The worker that makes a task ready has some of its operands in cache, so it keeps the task if it
 * is of the right node. Other tasks are dealt in turn. */
static int push(struct starpu_task *task)
{
    worker_range *home = task->sched_data ? task->sched_data : &numa.all;
    int worker = starpu_worker_get_id();
    if (worker < home->first || worker >= home->first + home->count)
        worker = home->first + (int)(home->turn++ % (unsigned)home->count);
    starpu_push_task_end(task);
    queue_add(&numa.queues[worker], task);
    return 0;
}

/* Goes round the range from the worker's own queue on. */
static struct starpu_task *take_among(const worker_range *range, int worker, int64_t latest)
{
    struct starpu_task *task = NULL;
    for (int i = 0; i < range->count && !task; i++)
        task = queue_take(&numa.queues[range->first + (worker - range->first + i) % range->count],
                          latest);
    return task;
}

static bool has_tasks(const worker_range *range)
{
    for (int worker = range->first; worker < range->first + range->count; worker++)
        if (numa.queues[worker].filled_at)
            return true;
    return false;
}

static struct starpu_task *pop(unsigned context)
{
    (void)context;
    int worker = starpu_worker_get_id();
    const worker_range *node = &numa.nodes[numa.node_of[worker]];
    struct starpu_task *task = take_among(node, worker, INT64_MAX);
    if (task || has_tasks(node))
        return task;
    return take_among(&numa.all, worker, clock_nanoseconds() - PATIENCE);
}

/* Fills in each worker's node, numbered from 0 among those that have a worker, and counts them. */
static int find_nodes(int worker_count, int *node_of)
{
    affinity cpus[STARPU_MAXCPUS];
    affinities_choose(machine_topology(), cpus, worker_count, NULL, 0);
    int count = 0;
    for (int worker = 0; worker < worker_count; worker++) {
        count += worker == 0 || cpus[worker].node != cpus[worker - 1].node;
        node_of[worker] = count - 1;
    }
    return count;
}

/* StarPU calls this before its workers start, and with their final number. */
static void open_queues(unsigned context)
{
    /* StarPU 1.4 cuts priorities to the policy's range, which is 0 to 1 unless it is set. */
    starpu_sched_ctx_set_min_priority(context, INT_MIN);
    starpu_sched_ctx_set_max_priority(context, INT_MAX);
    numa.all = (worker_range){0, (int)starpu_worker_get_count()};
    numa.node_count = find_nodes(numa.all.count, numa.node_of);
    for (int worker = 0; worker < numa.all.count; worker++) {
        worker_range *node = &numa.nodes[numa.node_of[worker]];
        if (worker == 0 || numa.node_of[worker] != numa.node_of[worker - 1])
            *node = (worker_range){worker};
        node->count++;
        numa.queues[worker] = (queue){PTHREAD_MUTEX_INITIALIZER};
    }
}

static void close_queues(unsigned context)
{
    (void)context;
    numa.node_count = 0;
}

static struct starpu_sched_policy policy = {
    .init_sched = open_queues,
    .deinit_sched = close_queues,
    .push_task = push,
    .pop_task = pop,
    .policy_name = "numa",
    .policy_description = "work stealing, within a NUMA node first",
    .worker_type = STARPU_WORKER_LIST,
};

struct starpu_sched_policy *numa_policy(int worker_count)
{
    /* The policy wakes nobody, so it needs workers that poll, as those of StarPU's default do. */
#ifdef STARPU_NON_BLOCKING_DRIVERS
    const bool workers_poll = true;
#else
    const bool workers_poll = false;
#endif
    int node_of[STARPU_MAXCPUS];
    return workers_poll && find_nodes(worker_count, node_of) > 1 ? &policy : NULL;
}

int numa_node_of(int worker)
{
    return numa.node_count > 1 && worker >= 0 ? numa.node_of[worker] : NO_NODE;
}

int numa_home(int64_t index, int64_t count)
{
    if (numa.node_count <= 1 || count < numa.node_count)
        return NO_NODE;
    return numa.node_of[share_holding(index, count, numa.all.count)];
}

int64_t numa_next(int64_t index, int64_t count)
{
    return numa.node_count > 1 ? next_among_shares(index, count, numa.all.count) : index + 1;
}

void numa_set_home(struct starpu_task *task, int node)
{
    if (node != NO_NODE)
        task->sched_data = &numa.nodes[node];
}
