#include "sched/plan/split_channels.h"

#include "sched/plan/cost.h"
#include "sched/plan/order.h"
#include "sched/plan/tiling.h"

enum {
    FEW_POSITIONS = 32, /* for each worker */
    MANY_WEIGHT_BYTES = 2 << 20,
    CHANNEL_UNIT = 64,
    MOST_PARTS = MAX_OPERANDS - 1
};

/* A result [positions, channels] that lies in parts. */
typedef struct split {
    scheduled_step *original;
    int64_t positions, channels;
    int64_t width; /* of all parts but the last */
    int count;
    buffer *parts[MOST_PARTS];
    bool is_joined; /* the original's buffer has a writer again */
} split;

/* Until steps_order, every new step has the index of the one that it was made from. */
typedef struct splitter {
    graph *graph;
    step_list *list;
    split **splits; /* by that index */
} splitter;

/* The channels in a part, or 0 if tiles of rows are better. */
static int64_t part_width(const scheduled_step *scheduled, int workers)
{
    const step *step = &scheduled->step;
    if (step->primitive != PRIMITIVE_CONV || step->groups != 1 ||
        operand_bytes(&step->operands[2]) < MANY_WEIGHT_BYTES)
        return 0;
    int64_t channels = step->operands[2].shape.dims[0];
    int64_t positions = shape_count(&step->operands[0].shape) / channels;
    int64_t width = divide_up(channels, min_int(workers, MOST_PARTS) * CHANNEL_UNIT) * CHANNEL_UNIT;
    bool keeps_workers_busy =
        divide_up(channels, width) >= min_int(workers, tiling_rows(scheduled));
    return positions < FEW_POSITIONS * (int64_t)workers && width < channels && keeps_workers_busy
               ? width
               : 0;
}

static split *split_of(const splitter *splitter, const buffer *buffer)
{
    split *split = buffer->writer ? splitter->splits[buffer->writer->index] : NULL;
    return split && split->original->buffers[0] == buffer ? split : NULL;
}

static void append(splitter *splitter, scheduled_step *scheduled)
{
    step_list *list = splitter->list;
    graph_reserve(splitter->graph, &list->steps, &list->capacity, list->count + 1,
                  sizeof(scheduled_step *));
    list->steps[list->count++] = scheduled;
}

/* Adds `step` as one task, with the origin and the devices of `model`. It writes `result`, or a new
 * buffer for NULL. The caller sets its other operands. */
static scheduled_step *add_step(splitter *splitter, const scheduled_step *model, step step,
                                const weft_shape *shape, buffer *result)
{
    graph *graph = splitter->graph;
    size_t count = (size_t)step.operand_count;
    scheduled_step *scheduled = graph_alloc(graph, 1, sizeof *scheduled);
    *scheduled = *model;
    scheduled->is_tile = true;
    scheduled->step = step;
    scheduled->step.operands = graph_alloc(graph, count, sizeof(operand));
    scheduled->buffers = graph_alloc(graph, count, sizeof(buffer *));
    scheduled->offsets = graph_alloc(graph, count, sizeof(int64_t));
    operand *first = scheduled->step.operands;
    *first = (operand){step_dtype(&model->step), step.outer, .shape = *shape};
    operand_make_dense(first);
    if (!result) {
        result = graph_alloc(graph, 1, sizeof *result);
        *result = (buffer){first->dtype, *shape};
    }
    result->writer = scheduled;
    scheduled->buffers[0] = result;
    append(splitter, scheduled);
    return scheduled;
}

static buffer *add_join(splitter *splitter, const split *split, buffer *result)
{
    scheduled_step *scheduled =
        add_step(splitter, split->original, (step){PRIMITIVE_CONCAT, 1, 1 + split->count},
                 SHAPE(split->positions, split->channels), result);
    for (int i = 0; i < split->count; i++) {
        operand *part = &scheduled->step.operands[1 + i];
        *part = scheduled->step.operands[0];
        part->shape.dims[1] = shape_count(&split->parts[i]->shape) / split->positions;
        operand_make_dense(part);
        scheduled->buffers[1 + i] = split->parts[i];
    }
    return scheduled->buffers[0];
}

/* Joins a split result's parts in its original buffer, once, for readers that need it all. */
static void make_whole(splitter *splitter, buffer *buffer)
{
    split *split = split_of(splitter, buffer);
    if (split && !split->is_joined) {
        add_join(splitter, split, buffer);
        split->is_joined = true;
    }
}

/* The split of a convolution's residual, if its parts match the convolution's own; or NULL. */
static const split *matching_residual(const splitter *splitter, const split *own)
{
    int index = own->original->step.epilogue.residual;
    const split *other = index ? split_of(splitter, own->original->buffers[index]) : NULL;
    return other && other->positions == own->positions && other->channels == own->channels ? other
                                                                                           : NULL;
}

static buffer *residual_part(splitter *splitter, const split *split, int64_t first, int64_t width)
{
    const struct split *matching = matching_residual(splitter, split);
    if (matching)
        return matching->parts[first / split->width];
    int index = split->original->step.epilogue.residual;
    scheduled_step *copy = add_step(splitter, split->original, (step){PRIMITIVE_COPY, 2, 2},
                                    SHAPE(split->positions, width), NULL);
    copy->step.operands[1] = copy->step.operands[0];
    copy->step.operands[1].strides[0] = split->channels;
    copy->buffers[1] = split->original->buffers[index];
    copy->offsets[1] = split->original->offsets[index] + first;
    return copy->buffers[0];
}

static buffer *add_part(splitter *splitter, const split *split, int64_t first)
{
    const scheduled_step *whole = split->original;
    const epilogue *epilogue = &whole->step.epilogue;
    int64_t width = min_int(split->width, split->channels - first);
    const struct split *source = split_of(splitter, whole->buffers[1]);
    buffer *x = source ? add_join(splitter, source, NULL) : whole->buffers[1];
    buffer *residual = epilogue->residual ? residual_part(splitter, split, first, width) : NULL;

    weft_shape shape = whole->step.operands[0].shape;
    shape.dims[shape.rank - 1] = width;
    scheduled_step *part = add_step(splitter, whole, whole->step, &shape, NULL);
    for (int i = 1; i < whole->step.operand_count; i++) {
        bool is_residual = i == epilogue->residual;
        part->step.operands[i] = is_residual ? part->step.operands[0] : whole->step.operands[i];
        part->buffers[i] = is_residual ? residual : i == 1 ? x : whole->buffers[i];
        part->offsets[i] = is_residual ? 0 : whole->offsets[i];
        if (i == 2 || i == epilogue->bias) {
            part->step.operands[i].shape.dims[0] = width;
            part->offsets[i] += first * part->step.operands[i].strides[0];
        }
    }
    return part->buffers[0];
}

static void add_parts(splitter *splitter, scheduled_step *scheduled, int64_t width)
{
    split *split = graph_alloc(splitter->graph, 1, sizeof *split);
    int64_t channels = scheduled->step.operands[2].shape.dims[0];
    *split = (struct split){scheduled, shape_count(&scheduled->step.operands[0].shape) / channels,
                            channels, width};
    for (int i = 2; i < scheduled->step.operand_count; i++)
        if (i != scheduled->step.epilogue.residual || !matching_residual(splitter, split))
            make_whole(splitter, scheduled->buffers[i]);
    for (int64_t first = 0; first < channels; first += width)
        split->parts[split->count++] = add_part(splitter, split, first);
    splitter->splits[scheduled->index] = split;
    if (scheduled->buffers[0]->is_output)
        make_whole(splitter, scheduled->buffers[0]);
}

void channels_split(graph *graph, step_list *list, const weft_options *options)
{
    bool is_needed = false;
    for (size_t i = 0; i < list->count && !options->tile; i++)
        is_needed |= part_width(list->steps[i], options->workers) > 0;
    if (!is_needed)
        return;
    step_list old = *list;
    list->steps = NULL;
    list->count = list->capacity = 0;
    splitter splitter = {graph, list, graph_alloc(graph, old.count, sizeof(split *))};
    for (size_t i = 0; i < old.count; i++) {
        scheduled_step *scheduled = old.steps[i];
        int64_t width = part_width(scheduled, options->workers);
        if (width) {
            add_parts(&splitter, scheduled, width);
            continue;
        }
        for (int j = 1; j < scheduled->step.operand_count; j++)
            make_whole(&splitter, scheduled->buffers[j]);
        append(&splitter, scheduled);
    }
    steps_order(graph, list);
}
