#include "graph/autodiff/reverse.h"

#include <stdlib.h>

#include "graph/autodiff/vjp.h"

weft_error *gradient_check_type(weft_dtype dtype, const char *role)
{
    if (dtype_in(dtype, DTYPES_FLOATING))
        return NULL;
    return error_new(WEFT_INVALID, "expected %s to be floating, got %s", role,
                     weft_dtype_name(dtype));
}

bool *find_active_nodes(graph *graph, size_t first, node *const *variables, size_t variable_count)
{
    bool *active = graph_alloc(graph, graph->node_count - first, sizeof *active);
    for (size_t i = 0; i < variable_count; i++)
        active[variables[i]->id - first] = true;
    for (size_t id = first; id < graph->node_count; id++) {
        const node *y = graph->nodes[id];
        for (int i = 0; i < y->input_count && dtype_in(y->dtype, DTYPES_FLOATING); i++)
            active[id - first] |= y->inputs[i]->id >= first && active[y->inputs[i]->id - first];
    }
    return active;
}

/* A term that is zero outside one range of one axis, as the adjoint of a slice is. */
typedef struct cotangent_band {
    node *term;
    int axis;
    int64_t start;
} cotangent_band;

/* A cotangent that is being summed. Bands are held back until all terms have come. Added one by
 * one, the n bands of a tensor that was cut into n parts would take n passes over all of it. */
typedef struct cotangent_sum {
    node *total;
    cotangent_band *bands;
    size_t band_count, band_capacity;
} cotangent_sum;

/* The axis of a term that is a band, or -1. */
static int band_axis(const node *term)
{
    int found = -1;
    for (int axis = 0; term->kind == NODE_EMBED && axis < term->shape.rank; axis++) {
        bool is_narrow = term->inputs[0]->shape.dims[axis] < term->shape.dims[axis];
        if (term->parameters->step[axis] != 1 || (is_narrow && found >= 0))
            return -1;
        found = is_narrow ? axis : found;
    }
    return found;
}

static void add_now(cotangent_sum *sum, node *term)
{
    sum->total = sum->total ? emit_binary(SCALAR_ADD, sum->total, term) : term;
}

static void accumulate(cotangent_sum *sum, node *term)
{
    int axis = band_axis(term);
    if (axis < 0) {
        add_now(sum, term);
        return;
    }
    graph_reserve(term->graph, &sum->bands, &sum->band_capacity, sum->band_count + 1,
                  sizeof(cotangent_band));
    sum->bands[sum->band_count++] = (cotangent_band){term, axis, term->parameters->start[axis]};
}

static int compare_bands(const void *left, const void *right)
{
    const cotangent_band *a = left;
    const cotangent_band *b = right;
    if (a->axis != b->axis)
        return a->axis - b->axis;
    if (a->start != b->start)
        return a->start < b->start ? -1 : 1;
    return (a->term->id > b->term->id) - (a->term->id < b->term->id);
}

/* Adds sorted bands of one axis. Those that do not overlap are joined into one term. */
static void add_bands(cotangent_sum *sum, const cotangent_band *bands, size_t count)
{
    node *first = bands->term;
    int axis = bands->axis;
    node **parts = graph_alloc(first->graph, 2 * count + 1, sizeof(node *));
    size_t part_count = 0;
    int64_t end = 0;
    for (const cotangent_band *next = bands; next < bands + count; next++) {
        if (next->start < end) {
            add_now(sum, next->term);
            continue;
        }
        parts[part_count++] = emit_fill_along(first, axis, next->start - end, 0);
        parts[part_count++] = next->term->inputs[0];
        end = next->start + next->term->inputs[0]->shape.dims[axis];
    }
    parts[part_count] = emit_fill_along(first, axis, first->shape.dims[axis] - end, 0);
    add_now(sum, part_count == 2 ? first : emit_concat(parts, part_count + 1, axis));
}

/* Returns the sum, or NULL for zero. Call it only once every term has come. */
static node *finish_sum(cotangent_sum *sum)
{
    if (sum->band_count)
        qsort(sum->bands, sum->band_count, sizeof(cotangent_band), compare_bands);
    for (size_t begin = 0, end = 0; begin < sum->band_count; begin = end) {
        while (end < sum->band_count && sum->bands[end].axis == sum->bands[begin].axis)
            end++;
        add_bands(sum, sum->bands + begin, end - begin);
    }
    sum->band_count = 0;
    return sum->total;
}

struct reverse_sweep {
    size_t first, end; /* the range of node ids that index `active` and `sums` */
    const bool *active;
    cotangent_sum *sums;
};

bool reverse_is_active(const reverse_sweep *sweep, const node *x)
{
    return x->id >= sweep->first && x->id < sweep->end && sweep->active[x->id - sweep->first];
}

node *reverse_cotangent(reverse_sweep *sweep, const node *x)
{
    return reverse_is_active(sweep, x) ? finish_sum(&sweep->sums[x->id - sweep->first]) : NULL;
}

void reverse_accumulate(reverse_sweep *sweep, const node *x, node *term)
{
    if (term && reverse_is_active(sweep, x))
        accumulate(&sweep->sums[x->id - sweep->first], term);
}

static void pull_back(reverse_sweep *sweep, node *y)
{
    node *cotangent = reverse_cotangent(sweep, y);
    for (int i = 0; i < y->input_count && cotangent; i++) {
        if (!reverse_is_active(sweep, y->inputs[i]))
            continue;
        if (!vjp_rules[y->kind])
            graph_fail(y->graph, WEFT_UNSUPPORTED, "this op has no gradient");
        node *term = vjp_rules[y->kind](y, cotangent, i);
        if (term)
            reverse_accumulate(sweep, y->inputs[i], emit_nan_check(term, NAN_CHECK_GRADIENT));
    }
}

node **emit_gradients(graph *graph, node *const *outputs, node *const *cotangents,
                      size_t output_count, node *const *variables, size_t variable_count,
                      const region_rule *regions)
{
    const weft_node *origin = graph->origin;
    reverse_sweep sweep = {graph->node_count, graph->node_count};
    for (size_t i = 0; i < variable_count; i++)
        sweep.first = variables[i]->id < sweep.first ? variables[i]->id : sweep.first;
    sweep.active = find_active_nodes(graph, sweep.first, variables, variable_count);
    sweep.sums = graph_alloc(graph, sweep.end - sweep.first, sizeof *sweep.sums);
    for (size_t i = 0; i < output_count; i++)
        reverse_accumulate(&sweep, outputs[i], cotangents[i]);

    for (size_t id = sweep.end; id-- > sweep.first;) {
        node *y = graph->nodes[id];
        graph->origin = y->origin;
        if (regions && y->kind == NODE_INPUT && y->input_count)
            regions->pull_back(&sweep, y, regions->context);
        else
            pull_back(&sweep, y);
    }
    graph->origin = origin;
    node **gradients = graph_alloc(graph, variable_count, sizeof(node *));
    for (size_t i = 0; i < variable_count; i++)
        gradients[i] = reverse_cotangent(&sweep, variables[i]);
    return gradients;
}
