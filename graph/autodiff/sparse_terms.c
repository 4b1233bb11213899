#include "graph/autodiff/sparse_terms.h"

#include "graph/ir/formula.h"
#include "graph/ir/function.h"
#include "graph/passes/updates.h"

enum { MOST_PARTS = 256 }; /* that are looked at in one term */

/* A node within a term, and the way from it to the whole term. */
typedef struct term_part {
    node *node;
    const struct term_part *whole; /* which has `node` as an input; NULL for the term itself */
    int64_t start;                 /* along the axis of `whole`, if that is a concat */
    bool is_moved;                 /* its elements have other row-major places in the term */
    bool has_elements;             /* it is a scatter with updates, or a dense piece */
} term_part;

typedef struct term_parts {
    term_part items[MOST_PARTS];
    size_t count;
} term_parts;

static bool is_adding_scatter(const node *x)
{
    return x->kind == NODE_SCATTER && node_function(x) == SCALAR_ADD;
}

/* Whether all that x does is to put its inputs' elements in other places, or among zeros. */
static bool is_placement(const node *x)
{
    return x->kind == NODE_RESHAPE || x->kind == NODE_TRANSPOSE || x->kind == NODE_EMBED ||
           x->kind == NODE_CONCAT;
}

static bool add_inputs(term_parts *parts, const term_part *part)
{
    const node *x = part->node;
    bool moves = x->kind != NODE_RESHAPE && x->kind != NODE_SCATTER;
    int64_t start = 0;
    for (int i = 0; i < (x->kind == NODE_CONCAT ? x->input_count : 1); i++) {
        if (parts->count == MOST_PARTS)
            return false;
        parts->items[parts->count++] =
            (term_part){x->inputs[i], part, start, part->is_moved || moves};
        start += x->kind == NODE_CONCAT ? x->inputs[i]->shape.dims[node_axis(x)] : 0;
    }
    return true;
}

/* Lists a term's parts, and returns whether few of its elements can differ from zero. */
static bool find_sparse_parts(node *term, bool allows_dense_pieces, term_parts *parts)
{
    int64_t count = 0;
    parts->items[0] = (term_part){term};
    parts->count = 1;
    for (term_part *part = parts->items; part < parts->items + parts->count; part++) {
        const node *x = part->node;
        if (node_is_number(x, 0))
            continue;
        bool is_dense = !is_placement(x) && !is_adding_scatter(x);
        if (is_dense ? !allows_dense_pieces : !add_inputs(parts, part))
            return false;
        part->has_elements = !is_placement(x);
        count += is_dense ? node_count(x) : part->has_elements ? node_count(x->inputs[2]) : 0;
    }
    return is_slight_part(count, node_count(term));
}

static node *integer(const node *beside, int64_t value)
{
    return emit_integer(beside->graph, WEFT_INT64, value);
}

/* The row-major places that a scatter updates, in the shape of its updates. */
static node *scattered_places(const node *scatter)
{
    const weft_shape *shape = &scatter->shape;
    node *index = scatter->inputs[1], *places = integer(scatter, 0);
    for (int axis = 0; axis < shape->rank; axis++) {
        node *length = integer(scatter, shape->dims[axis]);
        node *along = axis == node_axis(scatter)
                          ? FORMULA("where(less(a, 0), a + b, a)", index, length)
                          : places_along(index, axis);
        places = FORMULA("a * b + c", places, length, along);
    }
    return places;
}

/* Turns row-major places in a part into those in the node that has the part as an input. */
static node *places_in_whole(const term_part *part, node *places)
{
    const node *whole = part->whole->node;
    const weft_shape *own = &part->node->shape;
    if (whole->kind == NODE_RESHAPE || whole->kind == NODE_SCATTER)
        return places;
    node *moved = integer(whole, 0);
    for (int axis = 0; axis < own->rank; axis++) {
        int source = whole->kind == NODE_TRANSPOSE ? (int)whole->parameters->order[axis] : axis;
        bool is_embed = whole->kind == NODE_EMBED;
        bool is_joined = whole->kind == NODE_CONCAT && axis == node_axis(whole);
        int64_t start = is_embed ? whole->parameters->start[axis] : is_joined ? part->start : 0;
        moved = FORMULA(
            "a * b + mod(c / d, e) * f + g", moved, integer(whole, whole->shape.dims[axis]), places,
            integer(whole, shape_span(own, source + 1, own->rank)),
            integer(whole, own->dims[source]),
            integer(whole, is_embed ? whole->parameters->step[axis] : 1), integer(whole, start));
    }
    return moved;
}

static node *flattened(node *x)
{
    return emit_reshape(x, SHAPE(node_count(x)));
}

/* The result has the sum's elements, in whatever shape suits the part. */
static node *add_part(node *sum, const term_part *part)
{
    node *x = part->node;
    bool is_scatter = is_adding_scatter(x);
    if (is_scatter && !part->is_moved)
        return emit_scatter(SCALAR_ADD, emit_reshape(sum, &x->shape), x->inputs[1], x->inputs[2],
                            node_axis(x));
    node *places = is_scatter ? scattered_places(x) : emit_iota(x->graph, node_count(x));
    for (; part->whole; part = part->whole)
        places = places_in_whole(part, places);
    return emit_scatter(SCALAR_ADD, flattened(sum), flattened(places),
                        flattened(is_scatter ? x->inputs[2] : x), 0);
}

/* The pieces of embeds and concats become updates only in a sum of more elements than
 * `dense_count`. Beside dense work of its own size, such a sum had better be fused. */
static node *emit_sum(node *a, node *b, int64_t dense_count)
{
    term_parts parts;
    bool allows_dense_pieces = node_count(a) > dense_count;
    bool is_second = find_sparse_parts(b, allows_dense_pieces, &parts);
    if (!is_second && !find_sparse_parts(a, allows_dense_pieces, &parts))
        return emit_binary(SCALAR_ADD, a, b);
    node *sum = is_second ? a : b;
    for (size_t i = parts.count; i-- > 0;)
        if (parts.items[i].has_elements)
            sum = add_part(sum, &parts.items[i]);
    return emit_reshape(sum, &a->shape);
}

/* How many elements a node computes that no rewrite here could save. */
static int64_t dense_count_of(const node *x)
{
    if (x->kind == NODE_EMBED)
        return node_count(x->inputs[0]);
    bool may_go = x->constant || node_is_view(x) || x->kind == NODE_INPUT ||
                  x->kind == NODE_CONCAT || x->kind == NODE_SCATTER || node_is_call(x, SCALAR_ADD);
    return may_go ? 0 : node_count(x);
}

node **copy_with_sparse_sums(graph *into, node *const *roots, node *const *addends, size_t count)
{
    size_t original_count = 0;
    node **originals = graph_ancestors(into, roots, count, NULL, &original_count);
    node **copies = graph_alloc(into, count ? roots[0]->graph->node_count : 0, sizeof(node *));
    int64_t dense_count = 0;
    for (size_t i = 0; i < original_count; i++)
        dense_count = max_int(dense_count, dense_count_of(originals[i]));
    for (size_t i = 0; i < original_count; i++) {
        const node *x = originals[i];
        node *inputs[MAX_INPUTS] = {0};
        for (int j = 0; j < x->input_count && !x->data; j++)
            inputs[j] = copies[x->inputs[j]->id];
        /* A twin repeats a sum of the forward pass, and must round as that did. */
        bool is_sum = node_is_call(x, SCALAR_ADD) && !x->constant && !x->has_twin &&
                      dtype_in(x->dtype, DTYPES_REAL);
        into->origin = x->origin;
        copies[x->id] =
            is_sum ? emit_sum(inputs[0], inputs[1], dense_count) : graph_copy_node(into, x, inputs);
    }
    node **results = graph_alloc(into, count, sizeof(node *));
    for (size_t i = 0; i < count; i++) {
        node *copy = copies[roots[i]->id];
        into->origin = copy->origin;
        results[i] = addends[i] ? emit_sum(addends[i], copy, dense_count) : copy;
    }
    into->origin = NULL;
    return results;
}
