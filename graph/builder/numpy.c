/* The builder's helpers of weft.h: what NumPy does in one call and ONNX in several nodes. They know
 * no shapes, so the nodes work those out. As in graph/builder/builder.c, an error stays in the
 * model. */

#include "base/dtype.h"
#include "graph/model/model.h"

enum { OLDEST_HELPER_OPSET = 16 };

/* The nodes of one call. Their values are named after its result. */
typedef struct helper_call {
    weft_graph *graph; /* NULL after an error */
    const char *result;
    int value_count;
    weft_node *last;
} helper_call;

static void give_up(helper_call *call, weft_error *error)
{
    model_keep_error(call->graph->model, error);
    call->graph = NULL;
}

static void require(helper_call *call, bool holds, const char *problem)
{
    if (call->graph && !holds)
        give_up(call, error_new(WEFT_INVALID, "the helper for '%s': %s",
                                call->result ? call->result : "", problem));
}

static helper_call begin(weft_graph *graph, const char *result, bool has_names)
{
    helper_call call = {graph, result};
    require(&call, result && has_names, "a name is NULL");
    require(&call, !graph || model_opset(graph->model, "") >= OLDEST_HELPER_OPSET,
            "it needs opset 16 or later");
    return call;
}

static const char *new_name(helper_call *call)
{
    if (!call->graph)
        return "";
    const char *name =
        arena_format(&call->graph->model->arena, "%s/%d", call->result, ++call->value_count);
    if (!name)
        give_up(call, error_no_memory());
    return name ? name : "";
}

#define OP(call, op, ...) add_op(call, op, WEFT_NAMES(__VA_ARGS__))

static const char *add_op(helper_call *call, const char *op, const char *const *inputs)
{
    const char *name = new_name(call);
    call->last = weft_graph_node(call->graph, op, inputs, WEFT_NAMES(name));
    return name;
}

/* Gives the last node, whose output is `value`, an attribute. */
static const char *with(const helper_call *call, const char *name, int64_t setting,
                        const char *value)
{
    weft_node_set_int(call->last, name, setting);
    return value;
}

/* Makes the last node's output, which is `value`, the result. */
static void end(helper_call *call, const char *value)
{
    if (!call->graph || !call->last || !*value)
        return;
    const char *name = arena_string(&call->graph->model->arena, call->result);
    if (name)
        call->last->outputs[0] = name;
    else
        give_up(call, error_no_memory());
}

static const char *constant(helper_call *call, weft_tensor tensor)
{
    const char *name = new_name(call);
    weft_graph_constant(call->graph, name, &tensor);
    return name;
}

static const char *integer(helper_call *call, int64_t value)
{
    return constant(call, (weft_tensor){WEFT_INT64, {0}, &value});
}

static const char *list_of(helper_call *call, int64_t value)
{
    return constant(call, (weft_tensor){WEFT_INT64, {1, {1}}, &value});
}

static const char *real(helper_call *call, double value)
{
    return constant(call, (weft_tensor){WEFT_FLOAT64, {0}, &value});
}

static const char *count_to(helper_call *call, const char *limit)
{
    const char *zero = integer(call, 0);
    return OP(call, "Range", zero, limit, integer(call, 1));
}

static const char *dims(helper_call *call, const char *x, int64_t start, int64_t end)
{
    return with(call, "end", end, with(call, "start", start, OP(call, "Shape", x)));
}

static const char *length_of(helper_call *call, const char *x, int axis)
{
    const char *shape = OP(call, "Shape", x);
    return OP(call, "Gather", shape, integer(call, axis));
}

static const char *product(helper_call *call, const char *list)
{
    return OP(call, "ReduceProd", list);
}

/* Reshapes x to the shape that these lists of lengths make, end to end. */
#define RESHAPE(call, x, ...) reshape(call, x, WEFT_NAMES(__VA_ARGS__))

static const char *reshape(helper_call *call, const char *x, const char *const *lists)
{
    const char *shape = with(call, "axis", 0, add_op(call, "Concat", lists));
    return with(call, "allowzero", 1, OP(call, "Reshape", x, shape));
}

static const char *take(helper_call *call, const char *x, const char *indices, int axis)
{
    return with(call, "axis", axis, OP(call, "Gather", x, indices));
}

/* Products */

void weft_dot(weft_graph *graph, const char *a, const char *b, const char *y)
{
    helper_call call = begin(graph, y, a && b);
    const char *depth = dims(&call, a, -1, MAX_RANK), *lead = dims(&call, b, 0, -2);
    const char *after_first = dims(&call, b, 1, MAX_RANK), *last = list_of(&call, -1);
    /* `width` lists b's last length, or is empty if b is a vector. */
    const char *width = OP(&call, "Slice", after_first, last, list_of(&call, MAX_RANK));
    const char *count = product(&call, lead), *columns = product(&call, width);
    const char *turned = OP(&call, "Transpose", RESHAPE(&call, b, count, depth, columns));
    weft_node_set_ints(call.last, "perm", (int64_t[]){1, 0, 2}, 3);
    const char *flat =
        OP(&call, "MatMul", a, RESHAPE(&call, turned, depth, OP(&call, "Mul", count, columns)));
    end(&call, RESHAPE(&call, flat, dims(&call, a, 0, -1), lead, width));
}

void weft_batched_dot(weft_graph *graph, const char *a, const char *b, const char *y)
{
    helper_call call = begin(graph, y, a && b);
    const char *batch = dims(&call, a, 0, 1), *rows = dims(&call, a, 1, -1);
    const char *depth = dims(&call, a, -1, MAX_RANK), *columns = dims(&call, b, 2, MAX_RANK);
    const char *left = RESHAPE(&call, a, batch, product(&call, rows), depth);
    const char *b_lead = dims(&call, b, 0, 2);
    const char *right = RESHAPE(&call, b, b_lead, product(&call, columns));
    end(&call, RESHAPE(&call, OP(&call, "MatMul", left, right), batch, rows, columns));
}

/* Elementwise */

void weft_not_equal(weft_graph *graph, const char *a, const char *b, const char *y)
{
    helper_call call = begin(graph, y, a && b);
    end(&call, OP(&call, "Not", OP(&call, "Equal", a, b)));
}

static const char *integer_floor_divide(helper_call *call, const char *a, const char *b)
{
    const char *quotient = OP(call, "Div", a, b);
    const char *rest = OP(call, "Sub", a, OP(call, "Mul", quotient, b));
    const char *rounded_up = OP(call, "Not", OP(call, "Equal", rest, OP(call, "Mod", a, b)));
    return OP(call, "Sub", quotient, OP(call, "CastLike", rounded_up, a));
}

/* Floor(a / b) would make 10 of 1 / 0.1, whose divisor is a little over a tenth. */
static const char *real_floor_divide(helper_call *call, const char *a, const char *b)
{
    const char *zero = OP(call, "CastLike", real(call, 0), a);
    const char *rest = with(call, "fmod", 1, OP(call, "Mod", a, b));
    const char *quotient = OP(call, "Round", OP(call, "Div", OP(call, "Sub", a, rest), b));
    const char *sign = OP(call, "Sign", b);
    const char *rounded_up = OP(call, "Less", OP(call, "Mul", rest, sign), zero);
    const char *floored = OP(call, "Sub", quotient, OP(call, "CastLike", rounded_up, a));
    const char *by_zero = OP(call, "Equal", b, zero);
    return OP(call, "Where", by_zero, OP(call, "Div", a, b), floored);
}

void weft_floor_divide(weft_graph *graph, const char *a, const char *b, weft_dtype dtype,
                       const char *y)
{
    helper_call call = begin(graph, y, a && b);
    end(&call,
        (dtype_in(dtype, DTYPES_INTEGER) ? integer_floor_divide : real_floor_divide)(&call, a, b));
}

void weft_round_away(weft_graph *graph, const char *x, const char *y)
{
    helper_call call = begin(graph, y, x);
    const char *size = OP(&call, "Abs", x);
    const char *whole = OP(&call, "Floor", size),
               *half = OP(&call, "CastLike", real(&call, 0.5), x);
    const char *goes_up = OP(&call, "GreaterOrEqual", OP(&call, "Sub", size, whole), half);
    const char *rounded = OP(&call, "Add", whole, OP(&call, "CastLike", goes_up, x));
    end(&call, OP(&call, "Mul", rounded, OP(&call, "Sign", x)));
}

/* Making and rearranging */

void weft_arange(weft_graph *graph, double start, double stop, double step, weft_dtype dtype,
                 const char *y)
{
    helper_call call = begin(graph, y, true);
    require(&call, step != 0, "the step is 0");
    const char *first = real(&call, start), *limit = real(&call, stop);
    end(&call, with(&call, "to", dtype,
                    OP(&call, "Cast", OP(&call, "Range", first, limit, real(&call, step)))));
}

void weft_eye(weft_graph *graph, int64_t rows, int64_t columns, int64_t offset, weft_dtype dtype,
              const char *y)
{
    helper_call call = begin(graph, y, true);
    require(&call, rows >= 0 && columns >= 0, "a length is negative");
    const char *row = count_to(&call, integer(&call, rows)),
               *column = count_to(&call, integer(&call, columns));
    const char *distance = OP(&call, "Sub", column, OP(&call, "Unsqueeze", row, list_of(&call, 1)));
    end(&call, with(&call, "to", dtype,
                    OP(&call, "Cast", OP(&call, "Equal", distance, integer(&call, offset)))));
}

void weft_repeat(weft_graph *graph, const char *x, int64_t repeats, int axis, const char *y)
{
    helper_call call = begin(graph, y, x);
    require(&call, repeats >= 0, "the count is negative");
    const char *length = length_of(&call, x, axis);
    const char *places = count_to(&call, OP(&call, "Mul", length, integer(&call, repeats)));
    places = OP(&call, "Div", places, integer(&call, max_int(repeats, 1)));
    end(&call, take(&call, x, places, axis));
}

void weft_diagonal(weft_graph *graph, const char *x, int64_t offset, const char *y)
{
    helper_call call = begin(graph, y, x);
    offset = max_int(offset, -MAX_ELEMENTS);
    const char *top = integer(&call, max_int(-offset, 0)),
               *left = integer(&call, max_int(offset, 0));
    const char *width = length_of(&call, x, -1),
               *rows = OP(&call, "Sub", length_of(&call, x, -2), top);
    const char *steps = count_to(&call, OP(&call, "Min", rows, OP(&call, "Sub", width, left)));
    const char *row_starts = OP(&call, "Mul", OP(&call, "Add", steps, top), width);
    const char *places = OP(&call, "Add", row_starts, OP(&call, "Add", steps, left));
    const char *lead = dims(&call, x, 0, -2);
    const char *flat = RESHAPE(&call, x, lead, product(&call, dims(&call, x, -2, MAX_RANK)));
    end(&call, take(&call, flat, places, -1));
}

/* Parts. To write to a part, the same part is first read from a tensor of each element's
 * position. */

static const char *slice(helper_call *call, const char *x, const weft_range *ranges, int count)
{
    require(call, ranges && count >= 1 && count <= MAX_RANK, "expected a range for 1 to 12 axes");
    int64_t lists[4][MAX_RANK] = {{0}};
    for (int axis = 0; call->graph && ranges && axis < count && axis < MAX_RANK; axis++) {
        lists[0][axis] = ranges[axis].start;
        lists[1][axis] = ranges[axis].stop;
        lists[2][axis] = axis;
        lists[3][axis] = ranges[axis].step ? ranges[axis].step : 1;
    }
    const char *inputs[COUNT_OF(lists) + 2] = {x};
    for (size_t i = 0; i < COUNT_OF(lists); i++)
        inputs[i + 1] = constant(call, (weft_tensor){WEFT_INT64, {1, {count}}, lists[i]});
    return add_op(call, "Slice", inputs);
}

static const char *positions(helper_call *call, const char *x)
{
    const char *numbers = count_to(call, OP(call, "Size", x));
    return RESHAPE(call, numbers, OP(call, "Shape", x));
}

static void write_at(helper_call *call, const char *x, const char *places, const char *values,
                     const char *reduction)
{
    const char *all = list_of(call, -1);
    const char *inputs[] = {x, places, OP(call, "Expand", values, OP(call, "Shape", places)), NULL};
    for (size_t i = 0; i + 1 < COUNT_OF(inputs); i++)
        inputs[i] = OP(call, "Reshape", inputs[i], all);
    const char *flat = add_op(call, "ScatterElements", inputs);
    weft_node_set_string(call->last, "reduction", reduction);
    end(call, RESHAPE(call, flat, OP(call, "Shape", x)));
}

void weft_slice(weft_graph *graph, const char *x, const weft_range *ranges, int count,
                const char *y)
{
    helper_call call = begin(graph, y, x);
    end(&call, slice(&call, x, ranges, count));
}

void weft_set_slice(weft_graph *graph, const char *x, const weft_range *ranges, int count,
                    const char *values, const char *y)
{
    helper_call call = begin(graph, y, x && values);
    write_at(&call, x, slice(&call, positions(&call, x), ranges, count), values, "none");
}

void weft_add_slice(weft_graph *graph, const char *x, const weft_range *ranges, int count,
                    const char *values, const char *y)
{
    helper_call call = begin(graph, y, x && values);
    write_at(&call, x, slice(&call, positions(&call, x), ranges, count), values, "add");
}

void weft_take(weft_graph *graph, const char *x, const char *indices, int axis, const char *y)
{
    helper_call call = begin(graph, y, x && indices);
    end(&call, take(&call, x, indices, axis));
}

void weft_put(weft_graph *graph, const char *x, const char *indices, int axis, const char *values,
              const char *y)
{
    helper_call call = begin(graph, y, x && indices && values);
    write_at(&call, x, take(&call, positions(&call, x), indices, axis), values, "none");
}

void weft_add_at(weft_graph *graph, const char *x, const char *indices, int axis,
                 const char *values, const char *y)
{
    helper_call call = begin(graph, y, x && indices && values);
    write_at(&call, x, take(&call, positions(&call, x), indices, axis), values, "add");
}
