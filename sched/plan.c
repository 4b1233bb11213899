#include <math.h>
#include <string.h>

#include "sched/planner.h"

enum { TOP_PRIORITY = 1000 };

void *planner_keep(planner *planner, const void *source, size_t count, size_t size)
{
    void *kept = arena_alloc(&planner->plan->arena, count, size);
    graph_require(planner->graph, kept);
    return source && count ? memcpy(kept, source, count * size) : kept;
}

static size_t add_tensor(planner *planner, weft_dtype dtype, const weft_shape *shape)
{
    plan *plan = planner->plan;
    graph_require(planner->graph,
                  arena_reserve(&plan->arena, &plan->tensors, &planner->tensor_capacity,
                                plan->tensor_count + 1, sizeof *plan->tensors));
    plan->tensors[plan->tensor_count] = (tensor_type){dtype, *shape};
    return plan->tensor_count++;
}

static size_t tensor_of(planner *planner, buffer *buffer)
{
    if (!buffer->tensor) {
        graph_check(planner->graph,
                    bytes_check((double)buffer_bytes(buffer), planner->options->memory_limit));
        buffer->tensor = 1 + add_tensor(planner, buffer->dtype, &buffer->shape);
    }
    return buffer->tensor - 1;
}

/* One cluster, on its way into the plan. */
typedef struct draft {
    planner *planner;
    cluster *cluster;
    planned_cluster *planned;
    buffer **buffers; /* the ports, then the internal ones; constants are in neither */
    size_t buffer_count;
    bool *in_place; /* for each job: whether all of its kernels can */
    call *calls;    /* of the piece being listed */
    size_t call_capacity;
} draft;

static void list_buffers(draft *draft, bool internal)
{
    const cluster *cluster = draft->cluster;
    for (size_t j = 0; j < cluster->job_count; j++)
        for (int i = 0; i < cluster->jobs[j]->step.operand_count; i++) {
            buffer *buffer = cluster->jobs[j]->buffers[i];
            bool is_listed =
                buffer->local < draft->buffer_count && draft->buffers[buffer->local] == buffer;
            if (!is_listed && !buffer->constant &&
                buffer_is_internal(buffer, cluster) == internal) {
                buffer->local = draft->buffer_count++;
                draft->buffers[buffer->local] = buffer;
            }
        }
}

static void list_ports(draft *draft)
{
    planner *planner = draft->planner;
    planned_cluster *planned = draft->planned;
    const cluster *cluster = draft->cluster;
    size_t first = cluster->jobs[0]->index;
    size_t most = 0;
    for (size_t j = 0; j < cluster->job_count; j++)
        most += (size_t)cluster->jobs[j]->step.operand_count;
    draft->buffers = graph_alloc(planner->graph, most, sizeof(buffer *));
    list_buffers(draft, false);
    planned->port_count = draft->buffer_count;
    planned->ports = planner_keep(planner, NULL, planned->port_count, sizeof(port));
    list_buffers(draft, true);
    for (size_t i = 0; i < planned->port_count; i++) {
        buffer *buffer = draft->buffers[i];
        planner->graph->origin = buffer->writer ? buffer->writer->origin : NULL;
        planned->ports[i] = (port){.tensor = tensor_of(planner, buffer),
                                   .writer = planner->graph->origin,
                                   .is_written = buffer->writer && buffer->writer->index >= first,
                                   .is_last_use = !buffer->is_output &&
                                                  buffer->last_job < first + cluster->job_count};
    }
}

/* Until `resolve_addresses`, a base is an index into the draft's buffers. */
static address address_of(draft *draft, piece *piece, const job *job, const box *box, int index,
                          int64_t block_begin)
{
    buffer *buffer = job->buffers[index];
    int64_t size = (int64_t)weft_dtype_size(buffer->dtype);
    int64_t offset = box->offsets[index] * size;
    if (buffer->constant)
        return (address){BASE_CONSTANT,
                         .constant = constant_data(draft->planner, buffer->constant) + offset};
    if (buffer->local < draft->planned->port_count) {
        extent used = operand_extent(&box->operands[index], 0, box->offsets[index]);
        extent *all = &piece->extents[buffer->local];
        all->begin = all->end ? min_int(all->begin, used.begin * size) : used.begin * size;
        all->end = max_int(all->end, used.end * size);
    } else {
        offset -= (int64_t)buffer_bytes(buffer) / draft->cluster->rows * block_begin;
    }
    return (address){(ptrdiff_t)buffer->local, .offset = offset};
}

static void list_block(draft *draft, piece *piece, int64_t begin, int64_t end)
{
    planner *planner = draft->planner;
    for (size_t j = 0; j < draft->cluster->job_count; j++) {
        const job *job = draft->cluster->jobs[j];
        planner->graph->origin = job->origin;
        int64_t scale = tiling_rows(job) / draft->cluster->rows;
        for (int64_t row = begin * scale; row < end * scale;) {
            box box;
            row = tiling_box(job, row, end * scale, &box);
            int count = job->step.operand_count;
            call call = {variant_for(planner, job, &box),
                         planner_keep(planner, NULL, (size_t)count, sizeof(address))};
            draft->in_place[j] &= call.variant->kernel->in_place;
            for (int i = 0; i < count; i++)
                call.addresses[i] = call.variant->packed >> i & 1
                                        ? (address){BASE_CONSTANT}
                                        : address_of(draft, piece, job, &box, i, begin);
            graph_require(planner->graph,
                          arena_reserve(&planner->graph->arena, &draft->calls,
                                        &draft->call_capacity, piece->call_count + 1, sizeof call));
            draft->calls[piece->call_count++] = call;
        }
    }
}

static void list_pieces(draft *draft)
{
    planned_cluster *planned = draft->planned;
    const cluster *cluster = draft->cluster;
    planned->piece_count = (size_t)divide_up(cluster->rows, cluster->tile_rows);
    planned->pieces = planner_keep(draft->planner, NULL, planned->piece_count, sizeof(piece));
    for (size_t i = 0; i < planned->piece_count; i++) {
        piece *piece = &planned->pieces[i];
        piece->extents = planner_keep(draft->planner, NULL, planned->port_count, sizeof(extent));
        int64_t begin = (int64_t)i * cluster->tile_rows;
        int64_t end = min_int(begin + cluster->tile_rows, cluster->rows);
        for (; begin < end; begin += cluster->block_rows)
            list_block(draft, piece, begin, min_int(begin + cluster->block_rows, end));
        piece->calls = planner_keep(draft->planner, draft->calls, piece->call_count, sizeof(call));
    }
}

static void resolve_addresses(const draft *draft, const piece *piece)
{
    for (const call *call = piece->calls; call < piece->calls + piece->call_count; call++)
        for (int i = 0; i < call->variant->step.operand_count; i++) {
            address *address = &call->addresses[i];
            if (address->base >= (ptrdiff_t)draft->planned->port_count) {
                address->offset += (int64_t)draft->buffers[address->base]->scratch_offset;
                address->base = BASE_SCRATCH;
            } else if (address->base != BASE_CONSTANT) {
                address->offset -= piece->extents[address->base].begin;
            }
        }
}

static void find_wide_reads(const draft *draft)
{
    planned_cluster *planned = draft->planned;
    for (size_t i = 0; i < planned->port_count; i++) {
        double read = 0;
        for (size_t j = 0; j < planned->piece_count; j++)
            read +=
                (double)(planned->pieces[j].extents[i].end - planned->pieces[j].extents[i].begin);
        planned->ports[i].is_read_widely = read > 1.9 * (double)buffer_bytes(draft->buffers[i]);
    }
}

static double time_of(const cluster *cluster)
{
    return cluster->work + CALL_TIME * (double)cluster->job_count;
}

static void plan_cluster(planner *planner, cluster *cluster, planned_cluster *planned)
{
    graph *graph = planner->graph;
    draft draft = {planner, cluster, planned,
                   .in_place = graph_alloc(graph, cluster->job_count, sizeof(bool))};
    memset(draft.in_place, true, cluster->job_count);
    list_ports(&draft);
    graph->origin = cluster->jobs[0]->origin;
    cluster_size(cluster, scratch_place(graph, cluster, cluster->rows, NULL), planner->options);
    planner->kernel_scratch = 0;
    list_pieces(&draft);
    graph->origin = cluster->jobs[0]->origin;
    planned->block_bytes = scratch_place(graph, cluster, cluster->block_rows, draft.in_place);
    planned->scratch_bytes = planned->block_bytes + memory_round_up(planner->kernel_scratch);
    graph_check(graph, bytes_check((double)planned->block_bytes, planner->options->memory_limit));
    for (size_t i = 0; i < planned->piece_count; i++)
        resolve_addresses(&draft, &planned->pieces[i]);
    find_wide_reads(&draft);
    planned->is_small = time_of(cluster) < INLINE_TIME;
}

/* By the longest path of tasks from each cluster to the end. */
static void set_priorities(planner *planner, const cluster *clusters)
{
    plan *plan = planner->plan;
    double *after_tensor = graph_alloc(planner->graph, plan->tensor_count, sizeof(double));
    double *paths = graph_alloc(planner->graph, plan->cluster_count, sizeof(double));
    double longest = 1;
    for (size_t i = plan->cluster_count; i-- > 0;) {
        const planned_cluster *planned = &plan->clusters[i];
        const port *end = planned->ports + planned->port_count;
        for (const port *port = planned->ports; port < end; port++)
            paths[i] = fmax(paths[i], port->is_written ? after_tensor[port->tensor] : 0);
        paths[i] += time_of(&clusters[i]) / (double)planned->piece_count;
        for (const port *port = planned->ports; port < end; port++)
            after_tensor[port->tensor] = fmax(after_tensor[port->tensor], paths[i]);
        longest = fmax(longest, paths[i]);
    }
    for (size_t i = 0; i < plan->cluster_count; i++)
        plan->clusters[i].priority = (int)(TOP_PRIORITY * paths[i] / longest);
}

static void build(void *context)
{
    planner *planner = context;
    plan *plan = planner->plan;
    const function *original = planner->original;
    bool rewrites = planner->options->rewrites;
    function function = {planner->graph, NULL, original->input_count,
                         graph_copy(planner->graph, original->outputs, original->output_count, NULL,
                                    rewrites ? rewrite_for_parallelism : NULL),
                         original->output_count};
    job_list list =
        layout_function(&function, (layout_settings){rewrites, rewrites && planner->fold});
    for (size_t i = 0; i < original->input_count; i++) {
        add_tensor(planner, original->inputs[i]->dtype, &original->inputs[i]->shape);
        if (list.inputs[i])
            list.inputs[i]->tensor = 1 + i;
    }

    cluster *clusters =
        clusters_choose(planner->graph, &list, planner->options, &plan->cluster_count);
    plan->clusters = planner_keep(planner, NULL, plan->cluster_count, sizeof *plan->clusters);
    double time = 0;
    for (size_t i = 0; i < plan->cluster_count; i++) {
        plan_cluster(planner, &clusters[i], &plan->clusters[i]);
        time += time_of(&clusters[i]);
    }
    plan->is_small = time < INLINE_TIME;
    plan->outputs = planner_keep(planner, NULL, original->output_count, sizeof *plan->outputs);
    for (size_t i = 0; i < original->output_count; i++)
        plan->outputs[i] = tensor_of(planner, list.outputs[i]);
    set_priorities(planner, clusters);
}

weft_error *plan_create(const function *function, const weft_options *options, weights *weights,
                        bool fold, plan **created)
{
    planner planner = {function, options, fold, graph_create(function->graph->settings),
                       memory_zeroed(1, sizeof(plan))};
    weft_error *error = error_no_memory();
    if (planner.graph && planner.plan) {
        planner.plan->weights = weights;
        error = graph_guard(planner.graph, build, &planner);
    }
    constant_return(&planner);
    table_free(&planner.variants);
    table_free(&planner.constants);
    graph_free(planner.graph);
    if (error)
        plan_free(planner.plan);
    else
        *created = planner.plan;
    return error;
}

void plan_free(plan *plan)
{
    if (!plan)
        return;
    for (const variant *variant = plan->variants; variant; variant = variant->next)
        if (variant->kernel->release)
            variant->kernel->release(variant->state);
    if (plan->weights)
        weights_release(plan->weights, &plan->held);
    arena_free(&plan->arena);
    memory_free(plan);
}
