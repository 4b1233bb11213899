#include "graph/passes/patterns.h"

#include <math.h>

#include "graph/ir/emit_linalg.h"

enum { FEWEST_QUERIES = 8, FEWEST_SCORES = 256, MOST_LINKS = 4 };

/* Whether x has no readers besides the `count` that the pattern itself accounts for. */
static bool is_inner(const node *x, size_t count)
{
    return x->readers <= count;
}

/* If x calls `function` on a number and another node, sets `*number` and returns that node.
 * Otherwise it returns NULL. */
static node *beside_number(const node *x, scalar_id function, double *number)
{
    for (int i = 0; i < 2 && node_is_call(x, function); i++)
        if (node_is_uniform(x->inputs[i], number))
            return x->inputs[!i];
    return NULL;
}

/* If x is a number times another node, multiplies `*factor` by the number and returns that node.
 * Otherwise it returns x. */
static node *unscaled(node *x, double *factor)
{
    double number = 0;
    node *rest = beside_number(x, SCALAR_MUL, &number);
    if (!rest && node_is_call(x, SCALAR_DIV) && node_is_uniform(x->inputs[1], &number)) {
        rest = x->inputs[0];
        number = 1 / number;
    }
    if (!rest || !isnormal(number))
        return x;
    *factor *= number;
    return rest;
}

/* Constants must be right to the type's own precision, so a float64 model with float32 ones keeps
 * computing what it says. */
static bool is_near(const node *x, double value, double wanted)
{
    return fabs(value - wanted) <= fabs(wanted) * (x->dtype == WEFT_FLOAT32 ? 3e-7 : 1e-15);
}

/* GELU */

enum { TERMS = 4, DEEPEST_POLYNOMIAL = 5 };

typedef struct cubic {
    double terms[TERMS]; /* the coefficients, or NaN if the expression is no cubic */
} cubic;

static cubic cubic_in(node *y, const node *x, int depth)
{
    cubic result = {0};
    double factor = 1;
    node *rest = unscaled(y, &factor);
    bool adds = node_is_call(y, SCALAR_ADD);
    if (y == x)
        return (cubic){{0, 1}};
    if (depth == DEEPEST_POLYNOMIAL || (rest == y && !adds && !node_is_call(y, SCALAR_MUL)))
        return node_is_uniform(y, result.terms) ? result : (cubic){{NAN}};
    cubic a = rest == y ? cubic_in(y->inputs[0], x, depth + 1) : (cubic){{factor}};
    cubic b = cubic_in(rest == y ? y->inputs[1] : rest, x, depth + 1);
    for (int i = 0; i < TERMS; i++) {
        result.terms[i] += adds ? a.terms[i] + b.terms[i] : 0;
        for (int j = 0; j < TERMS && !adds; j++)
            if (i + j < TERMS)
                result.terms[i + j] += a.terms[i] * b.terms[j];
            else if (a.terms[i] && b.terms[j])
                return (cubic){{NAN}};
    }
    return result;
}

/* Returns GELU(x) if x (1 + curve) / 2 is one of its two forms, or else NULL. */
static node *gated(node *x, node *curve)
{
    static const struct {
        scalar_id curve, gelu;
        cubic argument;
    } forms[] = {
        {SCALAR_ERF, SCALAR_GELU, {{0, M_SQRT1_2}}},
        {SCALAR_TANH, SCALAR_GELU_TANH, {{0, SCALAR_GELU_SLOPE / 2, 0, SCALAR_GELU_BEND / 2}}}};
    for (size_t i = 0; i < COUNT_OF(forms); i++) {
        if (!node_is_call(curve, forms[i].curve) || !is_inner(curve, 1))
            continue;
        cubic argument = cubic_in(curve->inputs[0], x, 0);
        bool fits = true;
        for (int term = 0; term < TERMS; term++)
            fits &= is_near(x, argument.terms[term], forms[i].argument.terms[term]);
        return fits ? emit_unary(forms[i].gelu, x) : NULL;
    }
    return NULL;
}

static node *gelu_of_factors(node *linear, node *gate)
{
    double factor = 2, one = 0;
    gate = unscaled(gate, &factor);
    node *curve = beside_number(gate, SCALAR_ADD, &one);
    if (!curve || one != 1 || !is_inner(gate, 1))
        return NULL;
    node *gelu = gated(linear, curve);
    gelu = gelu ? gelu : gated(unscaled(linear, &factor), curve);
    return gelu ? emit_binary(SCALAR_MUL, gelu, emit_real(gelu->graph, gelu->dtype, factor)) : NULL;
}

node *match_gelu(node *x)
{
    if (!node_is_call(x, SCALAR_MUL))
        return NULL;
    /* The factor 0.5 may come last. It then cancels the 2 that gelu_of_factors has put around a
     * GELU. */
    double factor = 1;
    node *inner = unscaled(unscaled(x, &factor), &factor);
    if (factor == 1 && inner != x &&
        (node_is_call(inner, SCALAR_GELU) || node_is_call(inner, SCALAR_GELU_TANH)))
        return inner;
    node *gelu = gelu_of_factors(x->inputs[0], x->inputs[1]);
    return gelu ? gelu : gelu_of_factors(x->inputs[1], x->inputs[0]);
}

/* Layer normalisation */

static node *before_broadcast(node *x)
{
    return x->kind == NODE_BROADCAST ? x->inputs[0] : x;
}

/* If x reduces a node by `function` along exactly these axes, returns that node; or else NULL. */
static node *reduced(const node *x, scalar_id function, axis_set axes)
{
    return x->kind == NODE_REDUCE && x->parameters->function == function &&
                   x->parameters->reduced_axes == axes
               ? x->inputs[0]
               : NULL;
}

/* If x is the mean of a node along the last axis, returns that node; or else NULL. */
static node *averaged(node *x)
{
    double factor = 1;
    int last = x->shape.rank - 1;
    node *terms = last < 0 ? NULL : reduced(unscaled(x, &factor), SCALAR_ADD, 1U << last);
    return terms && is_near(x, factor * (double)terms->shape.dims[last], 1) ? terms : NULL;
}

static node *normalized(node *centred, node *padded_variance)
{
    double epsilon = 0;
    node *variance = beside_number(padded_variance, SCALAR_ADD, &epsilon);
    node *squares = variance ? averaged(variance) : NULL;
    if (!squares || !node_is_call(squares, SCALAR_MUL) || squares->inputs[0] != centred ||
        squares->inputs[1] != centred || !node_is_call(centred, SCALAR_SUB) ||
        !is_inner(centred, 3))
        return NULL;
    node *x = centred->inputs[0];
    return averaged(before_broadcast(centred->inputs[1])) == x ? emit_normalize(x, epsilon) : NULL;
}

/* If x is sqrt(y), or with `inverse` 1 / sqrt(y), returns y; or else NULL. */
static node *under_root(node *x, bool inverse)
{
    x = before_broadcast(x);
    if (inverse && node_is_call(x, SCALAR_DIV) && node_is_number(x->inputs[0], 1))
        return under_root(x->inputs[1], false);
    return node_is_call(x, inverse ? SCALAR_RSQRT : SCALAR_SQRT) ? x->inputs[0] : NULL;
}

node *match_normalize(node *x)
{
    bool multiplies = node_is_call(x, SCALAR_MUL);
    for (int i = 0; i < (multiplies ? 2 : node_is_call(x, SCALAR_DIV)); i++) {
        node *padded_variance = under_root(x->inputs[!i], multiplies);
        if (padded_variance)
            return normalized(x->inputs[i], padded_variance);
    }
    return NULL;
}

/* Log-softmax */

/* Matches d - log(sum(exp(d))), where d is x - max(x). The primitive is more accurate, since this
 * long form rounds the sum's small terms away. */
node *match_log_softmax(node *x)
{
    if (!node_is_call(x, SCALAR_SUB) || !node_is_call(x->inputs[0], SCALAR_SUB))
        return NULL;
    const node *shifted = x->inputs[0], *logarithm = before_broadcast(x->inputs[1]);
    if (!node_is_call(logarithm, SCALAR_LOG))
        return NULL;
    node *logits = shifted->inputs[0];
    for (int axis = 0; axis < x->shape.rank; axis++) {
        const node *powers = reduced(logarithm->inputs[0], SCALAR_ADD, 1U << axis);
        if (powers && node_is_call(powers, SCALAR_EXP) && powers->inputs[0] == shifted &&
            is_inner(powers, 1) &&
            reduced(before_broadcast(shifted->inputs[1]), SCALAR_MAX, 1U << axis) == logits)
            return emit_softmax(logits, axis, true);
    }
    return NULL;
}

/* Attention */

static bool is_large_softmax(const node *x)
{
    int last = x->shape.rank - 1;
    return x->kind == NODE_SOFTMAX && !x->parameters->is_logarithm && x->parameters->axis == last &&
           last > 0 && x->shape.dims[last - 1] >= FEWEST_QUERIES &&
           shape_span(&x->shape, last - 1, last + 1) >= FEWEST_SCORES;
}

/* If y is where(x != x, 0, x), returns x; or else y. */
static node *before_clearing(node *y)
{
    if (!node_is_call(y, SCALAR_WHERE) || !node_is_number(y->inputs[1], 0))
        return y;
    const node *test = y->inputs[0];
    node *x = y->inputs[2];
    return node_is_call(test, SCALAR_NOT_EQUAL) && test->inputs[0] == x && test->inputs[1] == x &&
                   is_inner(test, 1)
               ? x
               : y;
}

/* Around a product, reshapes regroup the rows: to drop batch axes, or for heads that share keys. */
static node *before_regrouping(node *x)
{
    return x->kind == NODE_RESHAPE && is_inner(x, 1) ? x->inputs[0] : x;
}

typedef struct scores {
    node *product, *mask;
    double scale;
    bool hides;
} scores;

static bool is_hiding(const node *x)
{
    double value = 0;
    return node_is_uniform(x, &value) && value <= HIDDEN_SCORE;
}

/* Matches the scores: a product, times a number, plus at most one mask, and then under any masks
 * that choose by `where`. `links` limits the depth. `product` is NULL if x has no such form. */
static scores read_scores(node *x, int links)
{
    scores found = {.scale = 1};
    node *product = before_regrouping(unscaled(x, &found.scale));
    if (!is_inner(x, 1) || !links)
        return found;
    if (product->kind == NODE_MATMUL && is_inner(product, 1))
        found.product = product;
    for (int i = 0; i < 2 && !found.product && node_is_call(x, SCALAR_ADD); i++) {
        scores inner = read_scores(x->inputs[i], 1);
        if (inner.product)
            found = (scores){inner.product, x->inputs[!i], inner.scale};
    }
    for (int i = 1; i < 3 && !found.product && node_is_call(x, SCALAR_WHERE); i++)
        if (is_hiding(x->inputs[3 - i]) && (found = read_scores(x->inputs[i], links - 1)).product) {
            node *arguments[] = {x->inputs[0], x->inputs[1], x->inputs[2]};
            arguments[i] = found.mask ? found.mask : emit_zeros_like(x);
            found.mask = emit_map(SCALAR_WHERE, arguments);
            found.hides = true;
        }
    return found.mask && links == 1 ? (scores){0} : found;
}

/* Returns the keys untransposed. PyTorch transposes them with their batch axes merged, which would
 * take a copy, so this looks through that. */
static node *keys_by_rows(node *columns)
{
    node *keys = emit_flip(columns);
    if (columns->kind != NODE_RESHAPE || columns->inputs[0]->kind != NODE_TRANSPOSE)
        return keys;
    node *merged = emit_flip(columns->inputs[0]);
    int last = keys->shape.rank - 1;
    return merged->shape.rank == 3 && merged->shape.dims[1] == keys->shape.dims[last - 1] &&
                   merged->shape.dims[2] == keys->shape.dims[last]
               ? emit_reshape(merged, &keys->shape)
               : keys;
}

/* From [.., heads, rows, columns] to the primitive's order. Below rank 4 there is one head. */
static node *heads_inside(node *x)
{
    int rows = x->shape.rank - 2;
    return rows < 2 ? emit_insert_axis(x, rows + 1) : emit_move_axis(x, rows - 1, rows);
}

/* Does `unscaled` for a factor near 1 alone. A factor of the queries or the keys that is far from 1
 * may be what keeps their product in range. */
static node *mildly_unscaled(node *x, double *factor)
{
    double number = 1;
    node *rest = unscaled(x, &number);
    if (fabs(number) < 0x1p-6 || fabs(number) > 0x1p6)
        return x;
    *factor *= number;
    return rest;
}

node *match_attention(node *x)
{
    if (x->kind != NODE_MATMUL)
        return NULL;
    node *weights = before_regrouping(x->inputs[0]);
    const node *softmax = before_clearing(weights);
    bool clears = softmax != weights;
    if (!is_large_softmax(softmax) || !is_inner(weights, 1) || !is_inner(softmax, 3))
        return NULL;
    scores found = read_scores(softmax->inputs[0], MOST_LINKS);
    const weft_shape *shape = &x->inputs[0]->shape;
    if (!found.product || !shape_equal(&found.product->shape, shape) ||
        shape->dims[shape->rank - 1] != softmax->shape.dims[softmax->shape.rank - 1] ||
        shape->rank == MAX_RANK)
        return NULL;
    node *queries = mildly_unscaled(found.product->inputs[0], &found.scale);
    node *keys = keys_by_rows(mildly_unscaled(found.product->inputs[1], &found.scale));
    node *inputs[] = {heads_inside(queries), heads_inside(keys), heads_inside(x->inputs[1]),
                      found.mask ? heads_inside(emit_reshape(found.mask, shape)) : NULL};
    node_parameters parameters = {.hides = found.hides, .clears_nan = clears, .scale = found.scale};
    node *result = emit_of_kind(NODE_ATTENTION, x->dtype, &heads_inside(x)->shape, inputs,
                                found.mask ? 4 : 3, &parameters);
    int rows = x->shape.rank - 2;
    return rows < 2 ? emit_reshape(result, &x->shape) : emit_move_axis(result, rows - 1, rows);
}
