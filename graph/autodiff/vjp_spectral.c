/* The gradient rules of SVD and Eigh. A prime is a transpose, and gX is the cotangent of X.
 *
 * Both divide by the gaps between values. Where a gap is 0 the quotient has a limit that the
 * cotangents do not hold, so the run fails, unless the result cannot depend on that limit. */
#include <float.h>
#include <math.h>

#include "graph/autodiff/vjp.h"
#include "graph/ir/formula.h"

enum {
    MOST_LOOKS = 256,   /* the nodes that one call of support_of may visit */
    TIE_ROUNDINGS = 32, /* values this many roundings of the largest apart are equal */
    SUM_ROUNDINGS = 8   /* a sum within this many roundings of its terms counts as 0 */
};

/* Returns a tensor that is positive where x may be other than 0, and 0 where it is 0 by
 * construction, as outside a slice. A 0 that is merely computed is not enough, since the values
 * nearby need not be 0.
 * NOLINTNEXTLINE(misc-no-recursion): it makes at most MOST_LOOKS calls */
static node *support_of(node *x, int *looks)
{
    double value = 1;
    if (node_is_uniform(x, &value) || ++*looks > MOST_LOOKS)
        return emit_fill(x->graph, x->dtype, &x->shape, value != 0);
    if (node_is_call(x, SCALAR_CHAIN) || node_is_call(x, SCALAR_MUL))
        return support_of(x->inputs[0], looks);
    bool adds =
        (x->kind == NODE_MAP || x->kind == NODE_SCATTER) && x->parameters->function == SCALAR_ADD;
    bool moves = node_is_view(x) || x->kind == NODE_COPY || x->kind == NODE_CONCAT ||
                 x->kind == NODE_EMBED || node_is_call(x, SCALAR_WHERE);
    if (!adds && !moves)
        return emit_fill(x->graph, x->dtype, &x->shape, 1);
    node *inputs[MAX_INPUTS] = {0};
    for (int i = 0; i < x->input_count; i++)
        inputs[i] =
            x->inputs[i]->dtype == x->dtype ? support_of(x->inputs[i], looks) : x->inputs[i];
    node draft = *x;
    draft.inputs = inputs;
    return emit_node(x->graph, &draft);
}

/* How the differentiated result depends on a decomposition. Each field is a row with an element for
 * each eigenvalue or singular value, or a matrix with an element for each pair of them. */
typedef struct dependence {
    node *on_values, *on_vectors; /* positive where the result depends on them */
    node *size;                   /* of the vectors' cotangents */
} dependence;

static node *column_sums(node *x)
{
    return emit_reduce(SCALAR_ADD, x, 1U << (x->shape.rank - 2));
}

static node *largest_of(node *x)
{
    return emit_reduce(SCALAR_MAX, FORMULA("abs(a)", x), 3U << (x->shape.rank - 2));
}

static node *sums_of_pairs(node *row)
{
    return FORMULA("a + b", row, emit_flip(row));
}

/* Turns the dependence on each value into that on each pair. A vector makes no pair with itself. */
static dependence of_pairs(dependence each)
{
    node *vectors = sums_of_pairs(each.on_vectors);
    return (dependence){sums_of_pairs(each.on_values),
                        FORMULA("a * (1 - b)", vectors, emit_identity_like(vectors)),
                        sums_of_pairs(each.size)};
}

/* Returns 0 for each matrix, unless an element of `undefined` is true there, which is a failure. */
static node *zero_unless_any(node *undefined, weft_dtype dtype, on_failure failure)
{
    node *any = largest_of(emit_cast(undefined, dtype));
    node *zero = FORMULA("where(equal(a, 0), 0, b)", any, emit_real(any->graph, dtype, NAN));
    return failure == FAILURE_GIVES_NAN ? zero : emit_nan_check(zero, NAN_CHECK_TIES);
}

/* Returns turn / gap, where `turn` is the slope of the result as two vectors rotate into each
 * other.
 *
 * The quotient is 0 if the result does not depend on the vectors; or, near a tie, if it depends
 * neither on their values nor on that rotation. Otherwise a gap of mere rounding is trusted only
 * under a turn that is above its own rounding, and vanishes with the gap. */
static node *over_gap(node *turn, node *gap, node *values, dependence result, on_failure failure)
{
    graph *graph = turn->graph;
    double epsilon = turn->dtype == WEFT_FLOAT32 ? FLT_EPSILON : DBL_EPSILON;
    node *root_epsilon = emit_real(graph, turn->dtype, sqrt(epsilon));
    const char *is_within = "less_equal(abs(a), b * c)";
    node *is_near = FORMULA(is_within, gap, largest_of(values), root_epsilon);
    node *is_tie = FORMULA(is_within, gap, largest_of(values),
                           emit_real(graph, turn->dtype, TIE_ROUNDINGS * epsilon));
    node *is_noise = FORMULA(is_within, turn, result.size,
                             emit_real(graph, turn->dtype, SUM_ROUNDINGS * epsilon));
    node *is_steep = FORMULA("less(b * c, abs(a))", turn, largest_of(result.size), root_epsilon);

    node *is_zero = FORMULA("or(equal(a, 0), and(equal(b, 0), and(c, d)))", result.on_vectors,
                            result.on_values, is_near, is_noise);
    node *is_unknown =
        FORMULA("or(equal(a, 0), and(b, or(c, d)))", gap, is_tie, is_noise, is_steep);
    node *zero = zero_unless_any(FORMULA("less(a, b)", is_zero, is_unknown), turn->dtype, failure);
    return FORMULA("where(or(c, d), e, a / where(or(c, d), 1, b))", turn, gap, is_zero, is_unknown,
                   zero);
}

/* V' gV - gV' V */
static node *skew_part(node *vectors, node *cotangent)
{
    node *product = emit_matmul(emit_flip(vectors), cotangent);
    return FORMULA("a - b", product, emit_flip(product));
}

static node *gaps_of(node *values)
{
    return FORMULA("a - b", values, emit_flip(values));
}

static node *plus_diagonal(node *square, node *row)
{
    return FORMULA("a + b", square, emit_band(emit_broadcast(row, &square->shape), 0, 0));
}

/* The sums over each pair of singular vectors, of a tensor that is stacked as an SVD's result. */
static node *singular_vector_sums(node *stacked, int64_t m)
{
    return FORMULA("a + b", column_sums(emit_rows(stacked, 0, m)),
                   column_sums(emit_flip(emit_rows(stacked, m + 1, columns_of(stacked)))));
}

/* A rotation of U and V in the same direction is divided by the differences of the singular values,
 * and one in opposite directions by their sums. */
node *vjp_svd(node *y, node *cotangent, int index)
{
    int64_t m = rows_of(y->inputs[index]);
    int64_t n = columns_of(y);
    node *u = emit_rows(y, 0, m), *values = emit_rows(y, m, 1), *vt = emit_rows(y, m + 1, n);
    node *of_u = emit_rows(cotangent, 0, m);
    node *support = support_of(cotangent, &(int){0});
    dependence each = {emit_rows(support, m, 1), singular_vector_sums(support, m),
                       singular_vector_sums(FORMULA("abs(a)", cotangent), m)};

    node *turn_u = skew_part(u, of_u);
    node *turn_v = skew_part(emit_flip(vt), emit_flip(emit_rows(cotangent, m + 1, n)));
    node *together = over_gap(FORMULA("a + b", turn_u, turn_v), gaps_of(values), values,
                              of_pairs(each), node_on_failure(y));
    node *apart = over_gap(FORMULA("a - b", turn_u, turn_v), sums_of_pairs(values), values,
                           of_pairs(each), node_on_failure(y));
    node *left = emit_matmul(
        u, plus_diagonal(FORMULA("(a + b) / 2", together, apart), emit_rows(cotangent, m, 1)));
    if (m > n) {
        node *outside = FORMULA("a - b", of_u, emit_matmul(u, emit_matmul(emit_flip(u), of_u)));
        left = FORMULA("a + b", left, over_gap(outside, values, values, each, node_on_failure(y)));
    }
    return emit_matmul(left, vt);
}

node *vjp_eigh(node *y, node *cotangent, int index)
{
    (void)index;
    int64_t n = columns_of(y);
    node *values = emit_rows(y, 0, 1), *vectors = emit_rows(y, 1, n);
    node *of_vectors = emit_rows(cotangent, 1, n);
    node *support = support_of(cotangent, &(int){0});
    dependence each = {emit_rows(support, 0, 1), column_sums(emit_rows(support, 1, n)),
                       column_sums(FORMULA("abs(a)", of_vectors))};
    node *turns = over_gap(skew_part(vectors, of_vectors), gaps_of(values), values, of_pairs(each),
                           node_on_failure(y));
    node *left =
        emit_matmul(vectors, plus_diagonal(FORMULA("a / 2", turns), emit_rows(cotangent, 0, 1)));
    return emit_symmetric(emit_matmul(left, emit_flip(vectors)));
}
