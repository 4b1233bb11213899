/* The builder's helpers of weft.h: what NumPy does in one call and ONNX in several nodes. They know
 * no shapes, so the nodes work those out. As in builder.c, an error stays in the model. */
#include <stdio.h>

#include "base/dtype.h"
#include "graph/model/model.h"

enum { OLDEST_HELPER_OPSET = 16 };

/* The nodes of one call. Their values are named after its result. */
typedef struct recipe {
    weft_graph *graph; /* NULL after an error */
    const char *result;
    int value_count;
    weft_node *last;
} recipe;

static void give_up(recipe *recipe, weft_error *error)
{
    if (recipe->graph->model->error)
        weft_error_free(error);
    else
        recipe->graph->model->error = error;
    recipe->graph = NULL;
}

static void require(recipe *recipe, bool holds, const char *problem)
{
    if (recipe->graph && !holds)
        give_up(recipe, error_new(WEFT_INVALID, "the helper for '%s': %s",
                                  recipe->result ? recipe->result : "", problem));
}

static recipe begin(weft_graph *graph, const char *result, bool has_names)
{
    recipe recipe = {graph, result};
    require(&recipe, result && has_names, "a name is NULL");
    require(&recipe, !graph || model_opset(graph->model, "") >= OLDEST_HELPER_OPSET,
            "it needs opset 16 or later");
    return recipe;
}

static const char *new_name(recipe *recipe)
{
    if (!recipe->graph)
        return "";
    size_t size = (size_t)snprintf(NULL, 0, "%s/%d", recipe->result, ++recipe->value_count) + 1;
    char *name = arena_alloc(&recipe->graph->model->arena, size, 1);
    if (!name) {
        give_up(recipe, error_no_memory());
        return "";
    }
    (void)snprintf(name, size, "%s/%d", recipe->result, recipe->value_count);
    return name;
}

#define OP(recipe, op, ...) add_op(recipe, op, WEFT_NAMES(__VA_ARGS__))

static const char *add_op(recipe *recipe, const char *op, const char *const *inputs)
{
    const char *name = new_name(recipe);
    recipe->last = weft_graph_node(recipe->graph, op, inputs, WEFT_NAMES(name));
    return name;
}

/* Gives the last node, whose output is `value`, an attribute. */
static const char *with(const recipe *recipe, const char *name, int64_t setting, const char *value)
{
    weft_node_set_int(recipe->last, name, setting);
    return value;
}

/* Makes the last node's output, which is `value`, the result. */
static void end(recipe *recipe, const char *value)
{
    if (!recipe->graph || !recipe->last || !*value)
        return;
    const char *name = arena_string(&recipe->graph->model->arena, recipe->result);
    if (name)
        recipe->last->outputs[0] = name;
    else
        give_up(recipe, error_no_memory());
}

static const char *constant(recipe *recipe, weft_tensor tensor)
{
    const char *name = new_name(recipe);
    weft_graph_constant(recipe->graph, name, &tensor);
    return name;
}

static const char *integer(recipe *recipe, int64_t value)
{
    return constant(recipe, (weft_tensor){WEFT_INT64, {0}, &value});
}

static const char *list_of(recipe *recipe, int64_t value)
{
    return constant(recipe, (weft_tensor){WEFT_INT64, {1, {1}}, &value});
}

static const char *real(recipe *recipe, double value)
{
    return constant(recipe, (weft_tensor){WEFT_FLOAT64, {0}, &value});
}

static const char *count_to(recipe *recipe, const char *limit)
{
    const char *zero = integer(recipe, 0);
    return OP(recipe, "Range", zero, limit, integer(recipe, 1));
}

static const char *dims(recipe *recipe, const char *x, int64_t start, int64_t end)
{
    return with(recipe, "end", end, with(recipe, "start", start, OP(recipe, "Shape", x)));
}

static const char *length_of(recipe *recipe, const char *x, int axis)
{
    const char *shape = OP(recipe, "Shape", x);
    return OP(recipe, "Gather", shape, integer(recipe, axis));
}

static const char *product(recipe *recipe, const char *list)
{
    return OP(recipe, "ReduceProd", list);
}

/* To the lists of lengths, end to end. */
#define RESHAPE(recipe, x, ...) reshape(recipe, x, WEFT_NAMES(__VA_ARGS__))

static const char *reshape(recipe *recipe, const char *x, const char *const *lists)
{
    const char *shape = with(recipe, "axis", 0, add_op(recipe, "Concat", lists));
    return with(recipe, "allowzero", 1, OP(recipe, "Reshape", x, shape));
}

/* Products */

void weft_dot(weft_graph *graph, const char *a, const char *b, const char *y)
{
    recipe r = begin(graph, y, a && b);
    const char *depth = dims(&r, a, -1, MAX_RANK), *lead = dims(&r, b, 0, -2);
    const char *after_first = dims(&r, b, 1, MAX_RANK), *last = list_of(&r, -1);
    /* No length for a vector. */
    const char *width = OP(&r, "Slice", after_first, last, list_of(&r, MAX_RANK));
    const char *count = product(&r, lead), *columns = product(&r, width);
    const char *turned = OP(&r, "Transpose", RESHAPE(&r, b, count, depth, columns));
    weft_node_set_ints(r.last, "perm", (int64_t[]){1, 0, 2}, 3);
    const char *flat =
        OP(&r, "MatMul", a, RESHAPE(&r, turned, depth, OP(&r, "Mul", count, columns)));
    end(&r, RESHAPE(&r, flat, dims(&r, a, 0, -1), lead, width));
}

void weft_batched_dot(weft_graph *graph, const char *a, const char *b, const char *y)
{
    recipe r = begin(graph, y, a && b);
    const char *batch = dims(&r, a, 0, 1), *rows = dims(&r, a, 1, -1);
    const char *depth = dims(&r, a, -1, MAX_RANK), *columns = dims(&r, b, 2, MAX_RANK);
    const char *left = RESHAPE(&r, a, batch, product(&r, rows), depth);
    const char *b_lead = dims(&r, b, 0, 2);
    const char *right = RESHAPE(&r, b, b_lead, product(&r, columns));
    end(&r, RESHAPE(&r, OP(&r, "MatMul", left, right), batch, rows, columns));
}

/* Elementwise */

void weft_not_equal(weft_graph *graph, const char *a, const char *b, const char *y)
{
    recipe r = begin(graph, y, a && b);
    end(&r, OP(&r, "Not", OP(&r, "Equal", a, b)));
}

static const char *integer_floor_divide(recipe *r, const char *a, const char *b)
{
    const char *quotient = OP(r, "Div", a, b);
    const char *rest = OP(r, "Sub", a, OP(r, "Mul", quotient, b));
    const char *rounded_up = OP(r, "Not", OP(r, "Equal", rest, OP(r, "Mod", a, b)));
    return OP(r, "Sub", quotient, OP(r, "CastLike", rounded_up, a));
}

/* Floor(a / b) would make 10 of 1 / 0.1, whose divisor is a little over a tenth. */
static const char *real_floor_divide(recipe *r, const char *a, const char *b)
{
    const char *zero = OP(r, "CastLike", real(r, 0), a);
    const char *rest = with(r, "fmod", 1, OP(r, "Mod", a, b));
    const char *quotient = OP(r, "Round", OP(r, "Div", OP(r, "Sub", a, rest), b));
    const char *sign = OP(r, "Sign", b);
    const char *rounded_up = OP(r, "Less", OP(r, "Mul", rest, sign), zero);
    const char *floored = OP(r, "Sub", quotient, OP(r, "CastLike", rounded_up, a));
    const char *by_zero = OP(r, "Equal", b, zero);
    return OP(r, "Where", by_zero, OP(r, "Div", a, b), floored);
}

void weft_floor_divide(weft_graph *graph, const char *a, const char *b, weft_dtype dtype,
                       const char *y)
{
    recipe r = begin(graph, y, a && b);
    end(&r, (dtype_in(dtype, DTYPES_INTEGER) ? integer_floor_divide : real_floor_divide)(&r, a, b));
}

void weft_round_away(weft_graph *graph, const char *x, const char *y)
{
    recipe r = begin(graph, y, x);
    const char *size = OP(&r, "Abs", x);
    const char *whole = OP(&r, "Floor", size), *half = OP(&r, "CastLike", real(&r, 0.5), x);
    const char *goes_up = OP(&r, "GreaterOrEqual", OP(&r, "Sub", size, whole), half);
    const char *rounded = OP(&r, "Add", whole, OP(&r, "CastLike", goes_up, x));
    end(&r, OP(&r, "Mul", rounded, OP(&r, "Sign", x)));
}

/* Making and rearranging */

void weft_arange(weft_graph *graph, double start, double stop, double step, weft_dtype dtype,
                 const char *y)
{
    recipe r = begin(graph, y, true);
    require(&r, step != 0, "the step is 0");
    const char *first = real(&r, start), *limit = real(&r, stop);
    end(&r, with(&r, "to", dtype, OP(&r, "Cast", OP(&r, "Range", first, limit, real(&r, step)))));
}

void weft_eye(weft_graph *graph, int64_t rows, int64_t columns, int64_t offset, weft_dtype dtype,
              const char *y)
{
    recipe r = begin(graph, y, true);
    require(&r, rows >= 0 && columns >= 0, "a length is negative");
    const char *row = count_to(&r, integer(&r, rows)), *column = count_to(&r, integer(&r, columns));
    const char *distance = OP(&r, "Sub", column, OP(&r, "Unsqueeze", row, list_of(&r, 1)));
    end(&r, with(&r, "to", dtype, OP(&r, "Cast", OP(&r, "Equal", distance, integer(&r, offset)))));
}

void weft_repeat(weft_graph *graph, const char *x, int64_t repeats, int axis, const char *y)
{
    recipe r = begin(graph, y, x);
    require(&r, repeats >= 0, "the count is negative");
    const char *length = length_of(&r, x, axis);
    const char *places = count_to(&r, OP(&r, "Mul", length, integer(&r, repeats)));
    places = OP(&r, "Div", places, integer(&r, max_int(repeats, 1)));
    end(&r, with(&r, "axis", axis, OP(&r, "Gather", x, places)));
}

void weft_diagonal(weft_graph *graph, const char *x, int64_t offset, const char *y)
{
    recipe r = begin(graph, y, x);
    offset = max_int(offset, -MAX_ELEMENTS);
    const char *top = integer(&r, max_int(-offset, 0)), *left = integer(&r, max_int(offset, 0));
    const char *width = length_of(&r, x, -1), *rows = OP(&r, "Sub", length_of(&r, x, -2), top);
    const char *steps = count_to(&r, OP(&r, "Min", rows, OP(&r, "Sub", width, left)));
    const char *row_starts = OP(&r, "Mul", OP(&r, "Add", steps, top), width);
    const char *places = OP(&r, "Add", row_starts, OP(&r, "Add", steps, left));
    const char *lead = dims(&r, x, 0, -2);
    const char *flat = RESHAPE(&r, x, lead, product(&r, dims(&r, x, -2, MAX_RANK)));
    end(&r, with(&r, "axis", -1, OP(&r, "Gather", flat, places)));
}

/* Parts. To write to one, it is first read from a tensor that holds each element's position. */

static const char *slice(recipe *r, const char *x, const weft_range *ranges, int count)
{
    require(r, ranges && count >= 1 && count <= MAX_RANK, "expected a range for 1 to 12 axes");
    int64_t lists[4][MAX_RANK] = {{0}};
    for (int axis = 0; r->graph && ranges && axis < count && axis < MAX_RANK; axis++) {
        lists[0][axis] = ranges[axis].start;
        lists[1][axis] = ranges[axis].stop;
        lists[2][axis] = axis;
        lists[3][axis] = ranges[axis].step ? ranges[axis].step : 1;
    }
    const char *inputs[COUNT_OF(lists) + 2] = {x};
    for (size_t i = 0; i < COUNT_OF(lists); i++)
        inputs[i + 1] = constant(r, (weft_tensor){WEFT_INT64, {1, {count}}, lists[i]});
    return add_op(r, "Slice", inputs);
}

static const char *take(recipe *r, const char *x, const char *indices, int axis)
{
    return with(r, "axis", axis, OP(r, "Gather", x, indices));
}

static const char *positions(recipe *r, const char *x)
{
    const char *numbers = count_to(r, OP(r, "Size", x));
    return RESHAPE(r, numbers, OP(r, "Shape", x));
}

static void write_at(recipe *r, const char *x, const char *places, const char *values,
                     const char *reduction)
{
    const char *all = list_of(r, -1);
    const char *inputs[] = {x, places, OP(r, "Expand", values, OP(r, "Shape", places)), NULL};
    for (size_t i = 0; i + 1 < COUNT_OF(inputs); i++)
        inputs[i] = OP(r, "Reshape", inputs[i], all);
    const char *flat = add_op(r, "ScatterElements", inputs);
    weft_node_set_string(r->last, "reduction", reduction);
    end(r, RESHAPE(r, flat, OP(r, "Shape", x)));
}

void weft_slice(weft_graph *graph, const char *x, const weft_range *ranges, int count,
                const char *y)
{
    recipe r = begin(graph, y, x);
    end(&r, slice(&r, x, ranges, count));
}

void weft_set_slice(weft_graph *graph, const char *x, const weft_range *ranges, int count,
                    const char *values, const char *y)
{
    recipe r = begin(graph, y, x && values);
    write_at(&r, x, slice(&r, positions(&r, x), ranges, count), values, "none");
}

void weft_add_slice(weft_graph *graph, const char *x, const weft_range *ranges, int count,
                    const char *values, const char *y)
{
    recipe r = begin(graph, y, x && values);
    write_at(&r, x, slice(&r, positions(&r, x), ranges, count), values, "add");
}

void weft_take(weft_graph *graph, const char *x, const char *indices, int axis, const char *y)
{
    recipe r = begin(graph, y, x && indices);
    end(&r, take(&r, x, indices, axis));
}

void weft_put(weft_graph *graph, const char *x, const char *indices, int axis, const char *values,
              const char *y)
{
    recipe r = begin(graph, y, x && indices && values);
    write_at(&r, x, take(&r, positions(&r, x), indices, axis), values, "none");
}

void weft_add_at(weft_graph *graph, const char *x, const char *indices, int axis,
                 const char *values, const char *y)
{
    recipe r = begin(graph, y, x && indices && values);
    write_at(&r, x, take(&r, positions(&r, x), indices, axis), values, "add");
}
