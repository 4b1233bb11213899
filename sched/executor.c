#include "sched/executor.h"

#include <starpu.h>
#include <stdatomic.h>

#include "base/memory.h"
#include "sched/engine.h"

weft_error *workspace_reserve(workspace *workspace, size_t base_count, size_t scratch_bytes)
{
    if (scratch_bytes > workspace->scratch_bytes || !workspace->scratch) {
        memory_free(workspace->scratch);
        workspace->scratch = memory_aligned(scratch_bytes);
        workspace->scratch_bytes = scratch_bytes;
    }
    bool has_bases =
        memory_reserve(&workspace->bases, &workspace->base_capacity, base_count, sizeof(char *));
    return workspace->scratch && has_bases ? NULL : error_no_memory();
}

static void workspace_free(workspace *workspace)
{
    memory_free(workspace->scratch);
    memory_free(workspace->bases);
}

void executor_init(executor *executor, const weft_options *options)
{
    *executor = (struct executor){.options = options,
                                  .store.limit = options->memory_limit,
                                  .mutex = PTHREAD_MUTEX_INITIALIZER,
                                  .progress = PTHREAD_COND_INITIALIZER};
}

void executor_destroy(executor *executor)
{
    workspace_free(&executor->own);
    if (executor->workspaces) {
        engine_enter();
        store_drop_spares(&executor->store);
        engine_leave();
        engine_release();
        for (size_t i = 0; i < STARPU_NMAXWORKERS; i++)
            workspace_free(&executor->workspaces[i]);
        memory_free(executor->workspaces);
    }
    pthread_cond_destroy(&executor->progress);
    pthread_mutex_destroy(&executor->mutex);
}

/* Starts StarPU when the first task needs it, so that a small model never pays for that. */
static weft_error *enter(executor *executor)
{
    if (!executor->workspaces) {
        workspace *workspaces = memory_zeroed(STARPU_NMAXWORKERS, sizeof *workspaces);
        weft_error *error =
            workspaces ? engine_acquire(executor->options->workers) : error_no_memory();
        if (error) {
            memory_free(workspaces);
            return error;
        }
        executor->workspaces = workspaces;
    }
    if (!executor->is_entered)
        engine_enter();
    executor->is_entered = true;
    return NULL;
}

/* A stand-in that unwinds the run; executor_finish returns the failure itself. */
static weft_error *check_failure(executor *executor)
{
    return atomic_load(&executor->failure) ? error_new(WEFT_SYSTEM, "a task failed") : NULL;
}

weft_error *executor_finish(executor *executor, weft_error *error)
{
    executor_drain(executor);
    if (executor->is_entered)
        engine_leave();
    executor->is_entered = false;
    weft_error *failure = atomic_exchange(&executor->failure, NULL);
    if (!failure)
        return error;
    weft_error_free(error);
    return failure;
}

weft_error *executor_make_room(executor *executor, size_t bytes)
{
    if ((double)executor->store.live_bytes + (double)bytes > (double)executor->store.limit)
        executor_drain(executor);
    return store_check(&executor->store, bytes);
}

weft_error *executor_fetch(executor *executor, tensor *tensor)
{
    if (!tensor->is_pending)
        return NULL;
    TRY(executor_make_room(executor, tensor->data ? 0 : tensor->bytes));
    TRY(tensor_fetch(&executor->store, tensor));
    return check_failure(executor);
}

static bool runs_inline(const executor *executor, const plan *plan, const planned_cluster *cluster,
                        tensor *const *tensors)
{
    if (executor->options->stop_on_nan || executor->options->tile)
        return executor->options->stop_on_nan;
    bool is_ready = cluster->is_small;
    for (size_t i = 0; i < cluster->port_count && is_ready && !plan->is_small; i++)
        is_ready = !tensors[cluster->ports[i].tensor]->is_pending;
    return is_ready;
}

static weft_error *run_inline(executor *executor, const planned_cluster *cluster,
                              tensor *const *tensors)
{
    workspace *own = &executor->own;
    TRY(workspace_reserve(own, cluster->port_count, cluster->scratch_bytes));
    for (size_t i = 0; i < cluster->port_count; i++) {
        tensor *tensor = tensors[cluster->ports[i].tensor];
        TRY(executor_fetch(executor, tensor));
        if (!tensor->data)
            TRY(tensor_allocate(&executor->store, tensor));
        own->bases[i] = tensor->data;
    }
    return cluster_run(cluster, own->bases, own->scratch);
}

static weft_error *give_tiles(executor *executor, const planned_cluster *cluster, size_t index,
                              tensor *tensor)
{
    const port *port = &cluster->ports[index];
    if (port->is_written) {
        tensor->is_pending = true;
        return tensor_cut(tensor, (size_t)cluster->pieces[0].extents[index].end);
    }
    if (!tensor->tiles) {
        TRY(tensor_cut(tensor, tensor->bytes));
        return tensor_add_tile(&executor->store, tensor, 0);
    }
    if (port->is_read_widely && tensor->tile_count > 1 && !tensor->data)
        return task_submit_merge(executor, tensor, cluster->priority);
    return NULL;
}

static weft_error *run_as_tasks(executor *executor, const planned_cluster *cluster,
                                tensor *const *tensors)
{
    TRY(enter(executor));
    for (size_t i = 0; i < cluster->port_count; i++)
        TRY(give_tiles(executor, cluster, i, tensors[cluster->ports[i].tensor]));
    for (size_t i = 0; i < cluster->piece_count; i++) {
        TRY(check_failure(executor));
        TRY(task_submit(executor, cluster, i, tensors));
    }
    return NULL;
}

static weft_error *create_results(executor *executor, const plan *plan,
                                  const planned_cluster *cluster, tensor **tensors)
{
    size_t bytes = 0;
    for (const port *port = cluster->ports; port < cluster->ports + cluster->port_count; port++) {
        if (tensors[port->tensor])
            continue;
        const tensor_type *type = &plan->tensors[port->tensor];
        TRY(tensor_create(&executor->store, type->dtype, &type->shape, &tensors[port->tensor]));
        bytes += tensors[port->tensor]->bytes;
        TRY(model_node_context(executor_make_room(executor, bytes), port->writer));
    }
    return NULL;
}

weft_error *executor_call(executor *executor, const plan *plan, tensor **tensors)
{
    for (size_t i = 0; i < plan->cluster_count; i++) {
        const planned_cluster *cluster = &plan->clusters[i];
        TRY(create_results(executor, plan, cluster, tensors));
        TRY(runs_inline(executor, plan, cluster, tensors)
                ? run_inline(executor, cluster, tensors)
                : run_as_tasks(executor, cluster, tensors));
        for (size_t j = 0; j < cluster->piece_count; j++)
            executor->call_count += (int64_t)cluster->pieces[j].call_count;
        for (size_t j = 0; j < cluster->port_count; j++)
            if (cluster->ports[j].is_last_use) {
                tensor_release(&executor->store, tensors[cluster->ports[j].tensor]);
                tensors[cluster->ports[j].tensor] = NULL;
            }
    }
    return NULL;
}
