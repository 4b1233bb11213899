/* Ops that cut a tensor, or add a border to it. */
#include <math.h>

#include "graph/ops/support.h"

/* Each item of a sequence is a node, and a few bytes of a model could ask for any number. */
enum { MAX_SEQUENCE_LENGTH = 1 << 20 };

/* For each axis that a Slice lists: its length, its step, and the range that holds its bounds. */
typedef struct slice_axes {
    axis_list axes;
    int64_t length[MAX_RANK], step[MAX_RANK];
    int64_t lowest_end[MAX_RANK], highest[MAX_RANK];
} slice_axes;

static slice_axes read_slice_axes(lowering *op, size_t count)
{
    const weft_shape *shape = &op->inputs[0]->shape;
    expect_range(op, "the length of starts", (int64_t)count, 0, shape->rank);
    int_list listed = op_moved_ints(op, "axes", 3, 10, MAX_RANK);
    if (listed.given)
        expect_length(op, "axes", listed.count, count);
    int_list steps = op_moved_ints(op, "steps", 4, 10, MAX_RANK);
    if (steps.given)
        expect_length(op, "steps", steps.count, count);
    slice_axes slice = {op_axes(op, listed, listed.given ? shape->rank : (int)count)};
    for (size_t index = 0; index < count; index++) {
        int64_t length = shape->dims[slice.axes.items[index]];
        int64_t step = steps.given ? steps.items[index] : 1;
        if (step == 0)
            LOWER_FAIL(op, "the step of axis %d is 0", slice.axes.items[index]);
        slice.length[index] = length;
        /* All steps past the axis's length select the same, and these cannot overflow. */
        slice.step[index] = clamp_int(step, -length - 1, length + 1);
        slice.lowest_end[index] = step < 0 ? -1 : 0;
        slice.highest[index] = step < 0 ? length - 1 : length;
    }
    return slice;
}

static node *slice_by_constants(lowering *op)
{
    int_list starts = op_moved_ints(op, "starts", 1, 10, MAX_RANK);
    int_list ends = op_moved_ints(op, "ends", 2, 10, MAX_RANK);
    if (!starts.given || !ends.given)
        LOWER_FAIL(op, "%s is missing", starts.given ? "ends" : "starts");
    expect_length(op, "ends", ends.count, starts.count);
    slice_axes slice = read_slice_axes(op, starts.count);
    node *x = op->inputs[0];
    for (size_t index = 0; index < starts.count; index++) {
        int64_t start = starts.items[index], end = ends.items[index];
        int64_t length = slice.length[index], step = slice.step[index];
        start = clamp_int(start < 0 ? start + length : start, 0, slice.highest[index]);
        end =
            clamp_int(end < 0 ? end + length : end, slice.lowest_end[index], slice.highest[index]);
        int64_t distance = max_int(step < 0 ? start - end : end - start, 0);
        x = emit_slice_axis(x, slice.axes.items[index], distance ? start : 0, step,
                            divide_up(distance, imaxabs(step)));
    }
    return x;
}

static node *bounds_vector(lowering *op, node *bounds, const char *what)
{
    expect_integers(op, what, bounds);
    if (bounds->shape.rank > 1)
        LOWER_FAIL(op, "%s has the wrong shape: expected a vector, got %s", what,
                   shape_text(&bounds->shape).text);
    if (bounds->dtype == WEFT_UINT64)
        bounds = emit_binary(SCALAR_MIN, bounds, emit_integer(op->graph, WEFT_UINT64, INT64_MAX));
    return emit_cast(extend_rank(bounds, 1), WEFT_INT64);
}

/* Lists the sliced axes by the share of each that is kept. The one that leaves least goes first. */
static void order_by_share(const slice_axes *slice, int_list counts, size_t *order)
{
    double shares[MAX_RANK];
    for (size_t index = 0; index < counts.count; index++) {
        shares[index] = (double)counts.items[index] / (double)max_int(slice->length[index], 1);
        size_t place = index;
        for (; place && shares[order[place - 1]] > shares[index]; place--)
            order[place] = order[place - 1];
        order[place] = index;
    }
}

/* Slices by bounds that a run computes. Lowering waits for the lengths alone, so that one plan
 * serves x[i:i+1] for every i. */
static node *slice_by_values(lowering *op, node *starts, node *ends)
{
    static const char clamped[] = "clip(where(less(a, 0), a + b, a), c, d)";
    starts = bounds_vector(op, starts, "starts");
    ends = bounds_vector(op, ends, "ends");
    size_t count = (size_t)node_count(starts);
    expect_length(op, "ends", (size_t)node_count(ends), count);
    slice_axes slice = read_slice_axes(op, count);
    node *length = int_vector(op->graph, slice.length, count);
    node *highest = int_vector(op->graph, slice.highest, count);
    starts = FORMULA(clamped, starts, length, scalar_like(starts, 0), highest);
    ends = FORMULA(clamped, ends, length, int_vector(op->graph, slice.lowest_end, count), highest);
    node *steps = int_vector(op->graph, slice.step, count);
    int_list counts = op_values(op, FORMULA("max(-floor_div(a - b, c), 0)", starts, ends, steps),
                                "the lengths", count);
    node *x = op->inputs[0];
    size_t order[MAX_RANK];
    order_by_share(&slice, counts, order);
    for (size_t turn = 0; turn < counts.count; turn++) {
        size_t index = order[turn];
        if (counts.items[index] == slice.length[index] && slice.step[index] > 0)
            continue;
        node *start = emit_slice_axis(starts, 0, (int64_t)index, 1, 1);
        node *step = emit_integer(op->graph, WEFT_INT64, slice.step[index]);
        node *places = FORMULA("a + b * c", start, emit_iota(op->graph, counts.items[index]), step);
        x = emit_take(x, places, slice.axes.items[index]);
    }
    return x;
}

static void lower_slice(lowering *op)
{
    node *starts = op_optional(op, 1), *ends = op_optional(op, 2);
    bool computed = op->opset >= 10 && starts && ends && !(starts->constant && ends->constant);
    op->outputs[0] = computed ? slice_by_values(op, starts, ends) : slice_by_constants(op);
}

/* Split */

static void split_by_lengths(lowering *op, int axis, int_list lengths, node **parts)
{
    node *x = op->inputs[0];
    int64_t total = x->shape.dims[axis], start = 0;
    for (size_t index = 0; index < lengths.count; index++) {
        expect_range(op, "a length in split", lengths.items[index], 0, total - start);
        parts[index] = emit_slice_axis(x, axis, start, 1, lengths.items[index]);
        start += lengths.items[index];
    }
    if (start != total)
        LOWER_FAIL(op, "split has the wrong sum: expected %" PRId64 ", got %" PRId64, total, start);
}

/* Cuts x into parts of this length. The last parts get what is left, which may be nothing. */
static void split_evenly(node *x, int axis, int64_t length, node **parts, size_t count)
{
    int64_t start = 0;
    for (size_t index = 0; index < count; index++) {
        int64_t taken = min_int(length, x->shape.dims[axis] - start);
        parts[index] = emit_slice_axis(x, axis, start, 1, taken);
        start += taken;
    }
}

static void lower_split(lowering *op)
{
    node *x = op->inputs[0];
    int axis = op_axis(op, op_int(op, "axis", 0), x->shape.rank);
    int64_t count = (int64_t)op->output_count, total = x->shape.dims[axis];
    int64_t announced = op_int(op, "num_outputs", count);
    if (announced != count)
        LOWER_FAIL(op, "num_outputs is wrong: expected %" PRId64 ", got %" PRId64, count,
                   announced);
    int_list lengths = op_moved_ints(op, "split", 1, 13, op->output_count);
    if (lengths.count > 0) {
        expect_length(op, "split", lengths.count, op->output_count);
        split_by_lengths(op, axis, lengths, op->outputs);
        return;
    }
    if (op->opset < 18 && total % count != 0)
        LOWER_FAIL(op, "unequal parts: expected a length that %" PRId64 " divides, got %" PRId64,
                   count, total);
    split_evenly(x, axis, divide_up(total, count), op->outputs, op->output_count);
}

static node **allocate_items(lowering *op, size_t count)
{
    if (count > MAX_SEQUENCE_LENGTH)
        LOWER_UNSUPPORTED(op, "a sequence of %zu tensors is past the limit of %d", count,
                          MAX_SEQUENCE_LENGTH);
    return (node **)graph_alloc(op->graph, count, sizeof(node *));
}

static void lower_split_to_sequence(lowering *op)
{
    node *x = op->inputs[0], *split = op_optional(op, 1);
    int axis = op_axis(op, op_int(op, "axis", 0), x->shape.rank);
    bool listed = split && split->shape.rank > 0;
    int64_t length = split && !listed ? op_single_value(op, split, "split") : 1;
    expect_range(op, "split", length, 1, INT64_MAX);
    size_t count = (size_t)(listed ? node_count(split) : divide_up(x->shape.dims[axis], length));
    node **items = allocate_items(op, count);
    if (listed)
        split_by_lengths(op, axis, op_values(op, split, "split", count), items);
    else
        split_evenly(x, axis, length, items, count);
    if (!split && !op_flag(op, "keepdims", true))
        for (size_t index = 0; index < count; index++)
            items[index] = emit_remove_axes(items[index], 1U << axis);
    op->outputs[0] = emit_sequence(op->graph, x->dtype, items, count);
}

/* Pad */

enum { PAD_CONSTANT, PAD_REFLECT, PAD_EDGE, PAD_WRAP };

/* `kept` lies at `before` in the result, whose shape is `shape`. */
typedef struct padding {
    node *kept;
    int64_t before[MAX_RANK];
    weft_shape shape;
} padding;

/* Reads the pads. Negative ones cut the input here, before anything is added. */
static padding read_padding(lowering *op)
{
    node *x = op->inputs[0];
    axis_list axes = op_axes(op, op_moved_ints(op, "axes", 3, 18, MAX_RANK), x->shape.rank);
    int_list pads = op_moved_ints(op, "pads", 1, 11, 2 * (size_t)MAX_RANK);
    expect_length(op, "pads", pads.count, 2 * (size_t)axes.count);
    padding border = {.kept = x, .shape = x->shape};
    for (size_t index = 0; index < pads.count / 2; index++) {
        int axis = axes.items[index];
        int64_t length = x->shape.dims[axis];
        int64_t before = pads.items[index], after = pads.items[pads.count / 2 + index];
        expect_range(op, "a pad", before, -MAX_ELEMENTS, MAX_ELEMENTS);
        expect_range(op, "a pad", after, -MAX_ELEMENTS, MAX_ELEMENTS);
        if (length + before + after < 0)
            LOWER_FAIL(op,
                       "pads cut too much from axis %d: expected %" PRId64 " or less, got %" PRId64,
                       axis, length, -before - after);
        int64_t start = clamp_int(-before, 0, length),
                end = clamp_int(length + after, start, length);
        border.kept = emit_slice_axis(border.kept, axis, start, 1, end - start);
        border.before[axis] = max_int(before, 0);
        border.shape.dims[axis] = length + before + after;
    }
    graph_check(op->graph, shape_check(&border.shape));
    return border;
}

static node *pad_with_value(const padding *border, node *value)
{
    node *x = border->kept;
    if (node_count(x) == 0)
        return emit_broadcast(value, &border->shape);
    double known = 0;
    if (node_is_uniform(value, &known) && known == 0 && !signbit(known))
        return emit_embed(x, border->before, NULL, &border->shape);
    for (int axis = 0; axis < x->shape.rank; axis++) {
        weft_shape before = x->shape, after = x->shape;
        before.dims[axis] = border->before[axis];
        after.dims[axis] = border->shape.dims[axis] - x->shape.dims[axis] - border->before[axis];
        node *parts[] = {emit_broadcast(value, &before), x, emit_broadcast(value, &after)};
        x = emit_concat(parts, COUNT_OF(parts), axis);
    }
    return x;
}

/* One side of a border that is no longer than the data, as a view of that. */
static node *border_side(node *x, int axis, int mode, int64_t count, bool is_after)
{
    int64_t last = x->shape.dims[axis] - 1;
    weft_shape shape = x->shape;
    shape.dims[axis] = count;
    if (mode == PAD_EDGE)
        return emit_broadcast(emit_slice_axis(x, axis, is_after ? last : 0, 1, 1), &shape);
    if (mode == PAD_WRAP)
        return emit_slice_axis(x, axis, is_after ? 0 : last + 1 - count, 1, count);
    return emit_slice_axis(x, axis, is_after ? last - 1 : count, -1, count);
}

static node *pad_from_inside(lowering *op, const padding *border, int mode)
{
    /* Where place a of the result reads, with b places before the data and c the data's last. */
    static const char *const sources[] = {
        [PAD_REFLECT] = "c - abs(mod(a - b, 2 * c) - c)", [PAD_WRAP] = "mod(a - b, c + 1)"};
    node *x = border->kept;
    if (shape_count(&border->shape) == 0)
        return emit_fill(op->graph, x->dtype, &border->shape, 0);
    if (node_count(x) == 0)
        LOWER_FAIL(op, "nothing to pad with: expected some elements, got shape %s",
                   shape_text(&x->shape).text);
    for (int axis = 0; axis < x->shape.rank; axis++) {
        int64_t length = x->shape.dims[axis], before = border->before[axis];
        int64_t after = border->shape.dims[axis] - length - before;
        /* A concat shows which rows each part of the result reads, and a gather does not. */
        if (max_int(before, after) < length || mode == PAD_EDGE) {
            node *parts[] = {border_side(x, axis, mode, before, false), x,
                             border_side(x, axis, mode, after, true)};
            x = emit_concat(parts, COUNT_OF(parts), axis);
            continue;
        }
        node *places = FORMULA(sources[mode], emit_iota(op->graph, border->shape.dims[axis]),
                               emit_integer(op->graph, WEFT_INT64, border->before[axis]),
                               emit_integer(op->graph, WEFT_INT64, x->shape.dims[axis] - 1));
        x = emit_take(x, places, axis);
    }
    return x;
}

static void lower_pad(lowering *op)
{
    static const char *const modes[] = {"constant", "reflect", "edge", "wrap", NULL};
    int mode = op_choice(op, "mode", modes);
    padding border = read_padding(op);
    if (mode != PAD_CONSTANT) {
        op->outputs[0] = pad_from_inside(op, &border, mode);
        return;
    }
    node *value = op_has_moved(op, "value", 2, 11) ? op_scalar(op, 2, "constant_value") : NULL;
    op->outputs[0] =
        pad_with_value(&border, value ? value : scalar_like(border.kept, op_real(op, "value", 0)));
}

const op_entry slicing_ops[] = {
    {"Slice", NULL, 1, 0, 1, 5, 1, DTYPES_ANY, 0, 0, lower_slice,
     "Evenly spaced elements along some axes", .signature = "T _ -> T",
     .attributes = "ints axes<10 ends<10 starts<10"},
    {"Split", NULL, 2, 0, 1, 2, VARIADIC, DTYPES_ANY, 1, 0, lower_split,
     "Cuts a tensor into parts along an axis", .signature = "T _ -> T",
     .attributes = "int axis num_outputs>=18; ints split<13"},
    {"SplitToSequence", NULL, 11, 0, 1, 2, 1, DTYPES_ANY, 1, 0, lower_split_to_sequence,
     "Cuts a tensor into a sequence along an axis", .signature = "T _ -> T",
     .attributes = "int axis keepdims"},
    {"Pad", NULL, 2, 0, 1, 4, 1, DTYPES_ANY, 0, 0, lower_pad,
     "Adds a border, which is constant, reflected, repeated or wrapped; or cuts one off",
     .signature = "T _ T _ -> T", .attributes = "ints pads<11; float value<11; string mode"},
    {0},
};
