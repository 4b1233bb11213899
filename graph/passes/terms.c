#include "graph/passes/terms.h"

enum { DEEPEST = 256, MOST_VISITS = 1 << 14 };

/* Domains */

domain domain_at(domain whole, int axis, int64_t index)
{
    for (int i = 0; i < 2; i++)
        whole.offsets[i] += index * whole.axes[axis].strides[i];
    whole.axes[axis].length = 1;
    return whole;
}

void domain_move_axis(domain *terms, int from, int to)
{
    domain_axis moved = terms->axes[from];
    for (int step = to > from ? 1 : -1; from != to; from += step)
        terms->axes[from] = terms->axes[from + step];
    terms->axes[to] = moved;
}

static weft_shape shape_of(const domain *places)
{
    weft_shape shape = {places->rank};
    for (int i = 0; i < places->rank; i++)
        shape.dims[i] = places->axes[i].length;
    return shape;
}

static int64_t stride_of(const node *x, int axis)
{
    return shape_span(&x->shape, axis + 1, x->shape.rank);
}

/* A domain in a node's own axes: where it starts, and the axis and the step of each of its own. */
typedef struct placement {
    int64_t start[MAX_RANK];
    int axes[MAX_RANK];
    int64_t steps[MAX_RANK];
} placement;

/* Fails if an axis of the domain runs over several of x's. */
static bool place_in(term_builder *builder, const node *x, const domain *places, placement *found)
{
    int64_t last[MAX_RANK] = {0};
    for (int axis = 0; axis < x->shape.rank; axis++)
        last[axis] = found->start[axis] =
            places->offsets[0] / stride_of(x, axis) % x->shape.dims[axis];
    for (int i = 0; i < places->rank; i++) {
        const domain_axis *own = &places->axes[i];
        int axis = 0;
        while (stride_of(x, axis) > own->strides[0])
            axis++;
        int64_t step = own->strides[0] / stride_of(x, axis), length = x->shape.dims[axis];
        found->axes[i] = axis;
        found->steps[i] = step;
        last[axis] += step * (own->length - 1);
        if (own->strides[0] % stride_of(x, axis))
            return false;
        if (last[axis] < length)
            continue;
        int64_t run = length / step;
        bool can_split =
            own->origin >= 0 && !(length % step) && run < own->length && !(own->length % run);
        builder->origin = own->origin;
        builder->run = can_split ? run : 0;
        return false;
    }
    return true;
}

/* How far the element of an input moves, for one step along an axis of x. */
static int64_t input_stride(const node *x, int index, int axis)
{
    const node *input = x->inputs[index];
    if (x->kind == NODE_TRANSPOSE)
        return stride_of(input, (int)x->parameters->order[axis]);
    if (x->kind == NODE_SLICE)
        return stride_of(input, axis) * x->parameters->step[axis];
    bool is_unread =
        x->kind == NODE_MATMUL ? axis == x->shape.rank - 1 - index : input->shape.dims[axis] == 1;
    return is_unread ? 0 : stride_of(input, axis);
}

/* Sets the offset and the strides that have the number `slot`, to those in one of x's inputs. */
static void follow_input(const node *x, int index, const placement *placed, domain *places,
                         int slot)
{
    places->offsets[slot] = 0;
    for (int axis = 0; axis < x->shape.rank; axis++) {
        places->offsets[slot] += placed->start[axis] * input_stride(x, index, axis);
        if (x->kind == NODE_SLICE)
            places->offsets[slot] += x->parameters->start[axis] * stride_of(x->inputs[0], axis);
    }
    for (int i = 0; i < places->rank; i++)
        places->axes[i].strides[slot] = placed->steps[i] * input_stride(x, index, placed->axes[i]);
}

/* Turns a domain of a sum's result into that of its terms. One axis is left for runs. */
static bool add_summed_axes(const node *sum, const placement *placed, domain *places)
{
    const node *first = sum->inputs[0];
    int last = first->shape.rank - 1;
    bool is_product = sum->kind == NODE_MATMUL;
    axis_set summed = is_product ? 1U << last : (axis_set)sum->parameters->reduced_axes;
    if (places->rank + __builtin_popcount(summed) >= MAX_RANK)
        return false;
    for (int i = 0; i < sum->input_count; i++)
        follow_input(sum, i, placed, places, i);
    for (int axis = 0; axis <= last; axis++)
        if (summed >> axis & 1)
            places->axes[places->rank++] =
                (domain_axis){first->shape.dims[axis],
                              {stride_of(first, axis), is_product ? sum->shape.dims[last] : 0},
                              -1,
                              true};
    return true;
}

bool domain_of_sum(const node *sum, domain *terms)
{
    placement whole = {0};
    *terms = (domain){0};
    for (int axis = 0; axis < sum->shape.rank; axis++)
        if (sum->shape.dims[axis] > 1) {
            whole.axes[terms->rank] = axis;
            whole.steps[terms->rank] = 1;
            terms->axes[terms->rank++].length = sum->shape.dims[axis];
        }
    return add_summed_axes(sum, &whole, terms);
}

/* Values. Each has the rank of its domain, and may have a length of 1 along any axis. */

/* A view of the elements of a stored value. Each stride must divide the next larger one. */
static node *stored_value(term_builder *builder, const node *x, const domain *places)
{
    int64_t order[MAX_RANK] = {0}, strides[MAX_RANK + 1] = {0}, start[MAX_RANK] = {0};
    weft_shape whole = {places->rank + 1}, part = whole;
    for (int i = 0; i < places->rank; i++) {
        for (int j = 0; j < places->rank; j++)
            order[i] += places->axes[j].strides[0] > places->axes[i].strides[0];
        strides[order[i]] = places->axes[i].strides[0];
        part.dims[order[i]] = places->axes[i].length;
    }
    strides[places->rank] = part.dims[places->rank] = 1;
    for (int64_t i = 0, span = node_count(x); i < whole.rank; span = strides[i++]) {
        if (!strides[i] || span % strides[i])
            return NULL;
        whole.dims[i] = span / strides[i];
        start[i] = places->offsets[0] % span / strides[i];
        if (start[i] + part.dims[i] > whole.dims[i])
            return NULL;
    }
    node *value = emit_reshape(emit_input(builder->graph, x->id, x->dtype, &x->shape), &whole);
    value = emit_remove_axes(emit_slice(value, start, NULL, &part), 1U << places->rank);
    value = emit_transpose(value, order);
    /* Coordinates lie side by side, and a vector loop wants each in an array of its own. */
    bool is_small = node_count(x) < builder->volume / SHORT_AXIS / SHORT_AXIS;
    value = places->rank && is_small ? emit_copy(value) : value;
    node_list_add(builder->graph, &builder->early, value);
    return value;
}

static node *emit_anew(const term_builder *builder, scalar_id function, weft_dtype dtype,
                       node **inputs, int count)
{
    weft_shape shape = inputs[0]->shape;
    for (int i = 1; i < count; i++)
        shape_broadcast(&shape, &inputs[i]->shape, &shape);
    for (int i = 0; i < count; i++)
        inputs[i] = emit_broadcast(inputs[i], &shape);
    node_parameters parameters = {function, .computation = builder->level};
    node *map = emit_of_kind(NODE_MAP, dtype, &shape, inputs, count, &parameters);
    map->has_twin = true;
    return map;
}

/* The recursion goes no deeper than DEEPEST nodes. NOLINTBEGIN(misc-no-recursion) */
static node *value_of(term_builder *builder, const node *x, const domain *places, int slot,
                      int depth);

static node *value_of_map(term_builder *builder, const node *x, const domain *places, int depth)
{
    node *inputs[MAX_ARITY] = {0};
    for (int i = 0; i < x->input_count; i++)
        if (!(inputs[i] = value_of(builder, x->inputs[i], places, 0, depth)))
            return NULL;
    bool adds_zero = node_is_call(x, SCALAR_ADD) &&
                     (node_is_number(inputs[0], 0) || node_is_number(inputs[1], 0));
    if (adds_zero)
        return inputs[node_is_number(inputs[0], 0)];
    return emit_anew(builder, node_function(x), x->dtype, inputs, x->input_count);
}

static node *unrolled_terms(term_builder *builder, const node *sum, const domain *terms, int depth)
{
    node *parts[2] = {0};
    for (int axis = 0; axis < terms->rank; axis++) {
        int64_t length = terms->axes[axis].length;
        if (!terms->axes[axis].is_summed || length == 1 || length > SHORT_AXIS)
            continue;
        for (int64_t i = 0; i < length; i++) {
            domain part = domain_at(*terms, axis, i);
            if (!(parts[i > 0] = unrolled_terms(builder, sum, &part, depth)))
                return NULL;
            parts[0] = i ? emit_anew(builder, sum_combine(sum), sum->dtype, parts, 2) : parts[0];
        }
        return parts[0];
    }
    for (int i = 0; i < sum->input_count; i++)
        if (!(parts[i] = value_of(builder, sum->inputs[i], terms, i, depth)))
            return NULL;
    return parts[1] ? emit_anew(builder, SCALAR_MUL, sum->dtype, parts, 2) : parts[0];
}

static node *full_terms(term_builder *builder, const node *sum, const domain *terms, int depth)
{
    node *value = unrolled_terms(builder, sum, terms, depth);
    weft_shape shape = shape_of(terms);
    for (int axis = 0; axis < shape.rank; axis++)
        if (terms->axes[axis].is_summed && shape.dims[axis] <= SHORT_AXIS)
            shape.dims[axis] = 1;
    return value ? emit_broadcast(value, &shape) : NULL;
}

/* The summed axes go before the last, which so stays the vector loops'. */
static node *value_of_sum(term_builder *builder, const node *x, domain terms,
                          const placement *placed, int depth)
{
    int kept = terms.rank;
    if (!add_summed_axes(x, placed, &terms))
        return NULL;
    if (kept > 1)
        domain_move_axis(&terms, kept - 1, terms.rank - 1);
    axis_set summed = 0;
    for (int axis = 0; axis < terms.rank; axis++)
        summed |= (axis_set)terms.axes[axis].is_summed << axis;
    node *value = full_terms(builder, x, &terms, depth);
    return value ? emit_remove_axes(emit_reduce(sum_combine(x), value, summed), summed) : NULL;
}

/* For a concat or an embed, at one index of each axis along which it moves its parts. */
static node *value_of_part(term_builder *builder, const node *x, domain places, placement placed,
                           int depth)
{
    int index = 0;
    for (int i = 0; i < places.rank; i++)
        if (x->shape.dims[placed.axes[i]] <= SHORT_AXIS)
            return NULL;
    if (x->kind == NODE_CONCAT)
        for (int axis = node_axis(x); placed.start[axis] >= x->inputs[index]->shape.dims[axis];)
            placed.start[axis] -= x->inputs[index++]->shape.dims[axis];
    for (int axis = 0; axis < x->shape.rank && x->kind == NODE_EMBED; axis++) {
        int64_t distance = placed.start[axis] - x->parameters->start[axis];
        int64_t place = placed.start[axis] = distance / x->parameters->step[axis];
        if (distance % x->parameters->step[axis] || place < 0 ||
            place >= x->inputs[0]->shape.dims[axis])
            return extend_rank(emit_integer(builder->graph, x->dtype, 0), places.rank);
    }
    follow_input(x, index, &placed, &places, 0);
    return value_of(builder, x->inputs[index], &places, 0, depth);
}

static node *compute_value(term_builder *builder, const node *x, domain places, int depth)
{
    if (x->data ||
        (!node_is_view(x) && !expansion_is_recomputed(builder->found, x, builder->volume)))
        return stored_value(builder, x, &places);
    if (x->kind == NODE_MAP)
        return value_of_map(builder, x, &places, depth);
    if (x->kind == NODE_RESHAPE || x->kind == NODE_VARIABLE)
        return value_of(builder, x->inputs[0], &places, 0, depth);
    placement placed;
    if (!place_in(builder, x, &places, &placed))
        return NULL;
    if (x->kind == NODE_REDUCE || x->kind == NODE_MATMUL)
        return value_of_sum(builder, x, places, &placed, depth);
    if (!node_is_view(x))
        return value_of_part(builder, x, places, placed, depth);
    follow_input(x, 0, &placed, &places, 0);
    return value_of(builder, x->inputs[0], &places, 0, depth);
}

/* Only the axes along which x varies go further down, so that equal values are found equal. */
static node *value_of(term_builder *builder, const node *x, const domain *places, int slot,
                      int depth)
{
    domain own = {.offsets = {places->offsets[slot]}};
    int64_t words[3 + 2 * MAX_RANK] = {(int64_t)x->id, builder->level, own.offsets[0]};
    int places_of_own[MAX_RANK];
    for (int i = 0; i < places->rank; i++) {
        const domain_axis *axis = &places->axes[i];
        if (axis->length == 1 || !axis->strides[slot])
            continue;
        if (axis->strides[slot] < 0)
            return NULL;
        words[3 + 2 * own.rank] = axis->length;
        words[4 + 2 * own.rank] = axis->strides[slot];
        places_of_own[own.rank] = i;
        own.axes[own.rank++] = (domain_axis){axis->length, {axis->strides[slot]}, axis->origin};
    }
    graph *graph = builder->graph;
    digest key = digest_join(digest_of_text("terms"), digest_of(words, sizeof words));
    node *value = table_get(&graph->by_digest, key);
    if (!value && depth < DEEPEST && builder->budget++ < MOST_VISITS) {
        const weft_node *reader = graph->origin;
        graph->origin = x->origin;
        value = compute_value(builder, x, own, depth + 1);
        graph->origin = reader;
    }
    if (!value)
        return NULL;
    graph_require(graph, table_put(&graph->by_digest, key, value));
    weft_shape shape = {places->rank};
    for (int i = 0, next = 0; i < shape.rank; i++)
        shape.dims[i] = next < own.rank && places_of_own[next] == i ? value->shape.dims[next++] : 1;
    if (shape.dims[0] == 1)
        node_list_add(builder->graph, &builder->early, value);
    return emit_reshape(value, &shape);
}
/* NOLINTEND(misc-no-recursion) */

node *terms_of_sum(term_builder *builder, const node *sum, const domain *terms)
{
    return full_terms(builder, sum, terms, 0);
}
