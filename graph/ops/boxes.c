#include "graph/ops/boxes.h"

#include "graph/passes/updates.h"

enum { LEAST_ELEMENTS = 1024, LEAST_UPDATES = 8 };

node *replace_box(node *whole, node *part, const int64_t *start)
{
    int64_t corner[MAX_RANK] = {0};
    for (int axis = 0; axis < whole->shape.rank; axis++)
        corner[axis] = start[axis];
    for (int axis = whole->shape.rank - 1; axis >= 0; axis--) {
        weft_shape before = part->shape, after = part->shape;
        int64_t end = start[axis] + part->shape.dims[axis];
        before.dims[axis] = start[axis];
        after.dims[axis] = whole->shape.dims[axis] - end;
        corner[axis] = end;
        node *last = emit_slice(whole, corner, NULL, &after);
        corner[axis] = 0;
        part =
            emit_concat((node *[]){emit_slice(whole, corner, NULL, &before), part, last}, 3, axis);
    }
    return part;
}

/* A slight update of a stored tensor is better left a scatter, which a loop makes in place. */
static bool is_worth_concats(const node *data, const node *updates)
{
    node_kind source = node_behind_views(data)->kind;
    return data->graph->settings.simplify && !data->constant &&
           node_count(data) >= LEAST_ELEMENTS &&
           (!is_slight_part(node_count(updates), node_count(data)) || source == NODE_MAP ||
            source == NODE_CONCAT);
}

static int64_t from_start(int64_t index, int64_t length)
{
    return index < 0 ? index + length : index;
}

bool tuples_fill_box(lowering *op, int64_t *start, weft_shape *shape)
{
    node *data = op->inputs[0], *indices = op->inputs[1];
    int length = (int)indices->shape.dims[indices->shape.rank - 1];
    if (!indices->constant || indices->dtype != WEFT_INT64 || !node_count(indices) ||
        !is_worth_concats(data, op->inputs[2]) || node_count(op->inputs[2]) < LEAST_UPDATES)
        return false;
    const int64_t *first = lower_value(op, indices), *last = first + node_count(indices) - length;
    const int64_t *dims = data->shape.dims;
    *shape = data->shape;
    for (int axis = 0; axis < length; axis++) {
        int64_t end = from_start(last[axis], dims[axis]);
        start[axis] = from_start(first[axis], dims[axis]);
        if (start[axis] < 0 || end < start[axis] || end >= dims[axis])
            return false;
        shape->dims[axis] = end - start[axis] + 1;
    }
    int64_t count = node_count(indices) / length;
    bool fills = shape_span(shape, 0, length) == count;
    for (int64_t i = 0; i < count && fills; i++)
        for (int64_t axis = length - 1, rest = i; axis >= 0; rest /= shape->dims[axis--])
            fills &= from_start(first[i * length + axis], dims[axis]) ==
                     start[axis] + rest % shape->dims[axis];
    return fills;
}
