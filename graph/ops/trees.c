/* TreeEnsemble. All samples go down all trees together, one level at a time, by gathers from the
 * tables that lowering makes of the attributes. */
#include <math.h>
#include <stdlib.h>

#include "graph/ops/support.h"

/* How a feature compares with a split. */
enum { BELOW, EQUAL, ABOVE, MISSING, OUTCOMES };

/* The tables of all trees, by node. The leaves come first, and lead to themselves. Then come the
 * model's nodes, and then the nodes of the search trees that stand for its membership sets. */
typedef struct forest {
    lowering *op;
    int64_t leaf_count, node_count, count;
    int64_t *features;
    double *splits;
    int64_t (*next)[OUTCOMES];
} forest;

static node *read_vector(lowering *op, const char *name)
{
    op_require(op, name);
    const attribute *given = op_attribute(op, name, ATTRIBUTE_TENSOR);
    node *x = merge_axes_from(emit_widen(emit_stored(op->graph, given->tensor)), 0);
    emit_check_type(x, DTYPES_NUMBER);
    return x;
}

static double *read_reals(lowering *op, const char *name, int64_t *count)
{
    node *x = read_vector(op, name);
    const void *elements = lower_value(op, x);
    *count = node_count(x);
    double *reals = graph_alloc(op->graph, (size_t)*count, sizeof *reals);
    for (int64_t i = 0; i < *count; i++)
        reals[i] = element_real(x->dtype, elements, i);
    return reals;
}

/* `count` integers, each from 0 to below `limit`. */
static const int64_t *read_list(lowering *op, const char *name, int64_t count, int64_t limit)
{
    op_require(op, name);
    int_list list = op_ints(op, name);
    expect_length(op, name, list.count, (size_t)count);
    for (int64_t i = 0; i < count; i++)
        expect_range(op, name, list.items[i], 0, limit - 1);
    return list.items;
}

/* Where each node's true or false branch leads. */
static int64_t *read_branches(const forest *forest, const char *ids_name, const char *leaves_name)
{
    lowering *op = forest->op;
    const int64_t *ids = read_list(op, ids_name, forest->node_count, INT64_MAX);
    const int64_t *is_leaf = read_list(op, leaves_name, forest->node_count, 2);
    int64_t *ends = graph_alloc(op->graph, (size_t)forest->node_count, sizeof *ends);
    for (int64_t i = 0; i < forest->node_count; i++) {
        expect_range(op, ids_name, ids[i], 0,
                     (is_leaf[i] ? forest->leaf_count : forest->node_count) - 1);
        ends[i] = ids[i] + (is_leaf[i] ? 0 : forest->leaf_count);
    }
    return ends;
}

static int compare_reals(const void *first, const void *second)
{
    double a = *(const double *)first, b = *(const double *)second;
    return (a > b) - (a < b);
}

/* Adds a binary search of the sorted members for node `owner`, which so far tests for equality, and
 * returns the search's root. It recurses log2(count) deep.
 * NOLINTNEXTLINE(misc-no-recursion) */
static int64_t add_search(forest *forest, int64_t owner, const double *members, int64_t count)
{
    if (!count)
        return forest->next[owner][BELOW];
    int64_t root = forest->count++, half = count / 2;
    forest->features[root] = forest->features[owner];
    forest->splits[root] = members[half];
    forest->next[root][EQUAL] = forest->next[owner][EQUAL];
    forest->next[root][MISSING] = forest->next[owner][MISSING];
    forest->next[root][BELOW] = add_search(forest, owner, members, half);
    forest->next[root][ABOVE] = add_search(forest, owner, members + half + 1, count - half - 1);
    return root;
}

/* Gives a node the set that starts at `members` and ends at a NaN. Returns the next set's start. */
static double *take_set(forest *forest, int64_t owner, double *members, const double *end)
{
    if (members >= end)
        LOWER_FAIL(forest->op, "membership_values has fewer sets than the nodes ask for");
    int64_t count = 0;
    while (members + count < end && !isnan(members[count]))
        count++;
    qsort(members, (size_t)count, sizeof *members, compare_reals);
    int64_t root = add_search(forest, owner, members, count);
    forest->next[owner][BELOW] = forest->next[owner][EQUAL] = forest->next[owner][ABOVE] = root;
    return members + count + (members + count < end);
}

static void link_nodes(forest *forest, const double *modes, double *members, const double *end)
{
    enum { MEMBER = 6 };
    static const bool holds[MEMBER + 1][MISSING] = {{1, 1, 0}, {1, 0, 0}, {0, 1, 1}, {0, 0, 1},
                                                    {0, 1, 0}, {1, 0, 1}, {0, 1, 0}};
    lowering *op = forest->op;
    const int64_t *yes = read_branches(forest, "nodes_truenodeids", "nodes_trueleafs");
    const int64_t *no = read_branches(forest, "nodes_falsenodeids", "nodes_falseleafs");
    const char *tracks = "nodes_missing_value_tracks_true";
    const int64_t *missing =
        op_ints(op, tracks).given ? read_list(op, tracks, forest->node_count, 2) : NULL;
    for (int64_t i = 0, at = forest->leaf_count; i < forest->node_count; i++, at++) {
        int64_t mode = element_integer(WEFT_FLOAT64, modes, i);
        expect_range(op, "nodes_modes", mode, 0, MEMBER);
        for (int outcome = 0; outcome < MISSING; outcome++)
            forest->next[at][outcome] = holds[mode][outcome] ? yes[i] : no[i];
        forest->next[at][MISSING] = missing && missing[i] ? yes[i] : no[i];
        if (mode == MEMBER)
            members = take_set(forest, at, members, end);
    }
}

static forest read_forest(lowering *op, int64_t leaf_count)
{
    forest forest = {op, leaf_count};
    int64_t mode_count = 0, member_count = 0;
    const double *splits = read_reals(op, "nodes_splits", &forest.node_count);
    const double *modes = read_reals(op, "nodes_modes", &mode_count);
    expect_length(op, "nodes_modes", (size_t)mode_count, (size_t)forest.node_count);
    double *members = op_attribute(op, "membership_values", ATTRIBUTE_TENSOR)
                          ? read_reals(op, "membership_values", &member_count)
                          : graph_alloc(op->graph, 0, sizeof *members);
    const int64_t *features =
        read_list(op, "nodes_featureids", forest.node_count, op->inputs[0]->shape.dims[1]);
    forest.count = leaf_count + forest.node_count;
    size_t room = (size_t)(forest.count + member_count);
    forest.features = graph_alloc(op->graph, room, sizeof *forest.features);
    forest.splits = graph_alloc(op->graph, room, sizeof *forest.splits);
    forest.next = graph_alloc(op->graph, room, sizeof *forest.next);
    for (int64_t i = 0; i < leaf_count * OUTCOMES; i++)
        forest.next[i / OUTCOMES][i % OUTCOMES] = i / OUTCOMES;
    for (int64_t i = 0; i < forest.node_count; i++) {
        forest.features[leaf_count + i] = features[i];
        forest.splits[leaf_count + i] = splits[i];
    }
    link_nodes(&forest, modes, members, members + member_count);
    return forest;
}

/* Returns the most steps from any node to a leaf. A node is queued once all that lead to it are. */
static int64_t depth_of(const forest *forest)
{
    graph *graph = forest->op->graph;
    int64_t *waiting = graph_alloc(graph, (size_t)forest->count, sizeof *waiting);
    int64_t *queue = graph_alloc(graph, (size_t)forest->count, sizeof *queue);
    int64_t queued = 0, depth = 0;
    for (int64_t i = forest->leaf_count * OUTCOMES; i < forest->count * OUTCOMES; i++)
        waiting[forest->next[i / OUTCOMES][i % OUTCOMES]]++;
    for (int64_t i = forest->leaf_count; i < forest->count; i++)
        if (!waiting[i])
            queue[queued++] = i;
    for (int64_t first = 0, end = queued; first < end; first = end, end = queued, depth++)
        for (int64_t i = first * OUTCOMES; i < end * OUTCOMES; i++) {
            int64_t child = forest->next[queue[i / OUTCOMES]][i % OUTCOMES];
            if (child >= forest->leaf_count && --waiting[child] == 0)
                queue[queued++] = child;
        }
    if (queued < forest->count - forest->leaf_count)
        LOWER_FAIL(forest->op, "the nodes of a tree form a cycle");
    return depth;
}

/* The leaf that each sample reaches in each tree. */
static node *descend(const forest *forest, node *x)
{
    lowering *op = forest->op;
    int64_t trees = (int64_t)op_ints(op, "tree_roots").count;
    node *at = int_vector(op->graph, read_list(op, "tree_roots", trees, forest->node_count),
                          (size_t)trees);
    at = emit_broadcast(FORMULA("a + b", at, scalar_like(at, (double)forest->leaf_count)),
                        SHAPE(x->shape.dims[0], trees));
    node *features = int_vector(op->graph, forest->features, (size_t)forest->count);
    node *next = int_vector(op->graph, *forest->next, (size_t)forest->count * OUTCOMES);
    node *splits = emit_cast(
        emit_constant(op->graph, WEFT_FLOAT64, SHAPE(forest->count), forest->splits), x->dtype);
    for (int64_t level = depth_of(forest); level > 0; level--) {
        node *place =
            FORMULA("4 * a + where(equal(b, b), 1 + less(c, b) - less(b, c), 3)", at,
                    emit_gather(x, emit_take(features, at, 0), 1), emit_take(splits, at, 0));
        at = emit_take(next, place, 0);
    }
    return at;
}

/* Combines the trees' leaves into a score for each target. A target that no leaf names scores 0. */
static node *aggregate(lowering *op, node *leaves, node *weights)
{
    enum { AVERAGE, SUM, LEAST, GREATEST };
    int64_t function = op_int(op, "aggregate_function", SUM), width = op_count(op, "n_targets");
    expect_range(op, "aggregate_function", function, AVERAGE, GREATEST);
    const int64_t *targets = read_list(op, "leaf_targetids", node_count(weights), width);
    node *places =
        emit_take(int_vector(op->graph, targets, (size_t)node_count(weights)), leaves, 0);
    node *leaf_scores = emit_take(weights, leaves, 0);
    node *scores = emit_fill(op->graph, leaf_scores->dtype, SHAPE(leaves->shape.dims[0], width), 0);
    if (function >= LEAST)
        return emit_scatter(function == LEAST ? SCALAR_MIN : SCALAR_MAX,
                            emit_scatter(SCALAR_CAST, scores, places, leaf_scores, 1), places,
                            leaf_scores, 1);
    scores = emit_scatter(SCALAR_ADD, scores, places, leaf_scores, 1);
    double trees = (double)max_int(leaves->shape.dims[1], 1);
    return function == SUM ? scores : FORMULA("a / b", scores, scalar_like(scores, trees));
}

/* The normal quantile, by Newton's method on the logarithm of the nearer tail. That is concave, and
 * the start lies beyond the root, so the steps approach it from one side. */
static node *probit(node *p)
{
    enum { STEPS = 7 };
    node *tail = emit_cast(FORMULA("min(a, 1 - a)", p), WEFT_FLOAT64);
    node *z = FORMULA("sqrt(-2 * log(a))", tail);
    for (int step = 0; step < STEPS; step++)
        z = FORMULA("a + log(b / c) * b * exp(a * a / 2) * d", z,
                    FORMULA("erfc(a / sqrt(2)) / 2", z), tail, scalar_like(z, sqrt(2 * M_PI)));
    z = emit_cast(FORMULA("where(equal(b, 0), inf, a)", z, tail), p->dtype);
    return FORMULA("sign(b - 0.5) * a", z, p);
}

static node *transformed(lowering *op, node *scores)
{
    enum { NONE, SOFTMAX, LOGISTIC, SOFTMAX_ZERO, PROBIT };
    int64_t transform = op_bounded(op, "post_transform", NONE, NONE, PROBIT);
    if (transform == SOFTMAX_ZERO)
        return FORMULA("where(equal(a, 0), 0, b)", scores,
                       emit_softmax(FORMULA("where(equal(a, 0), -inf, a)", scores), 1, false));
    return transform == SOFTMAX    ? emit_softmax(scores, 1, false)
           : transform == LOGISTIC ? emit_unary(SCALAR_SIGMOID, scores)
           : transform == PROBIT   ? probit(scores)
                                   : scores;
}

static void lower_tree_ensemble(lowering *op)
{
    node *x = op->inputs[0];
    expect_rank(op, "X", x, 2);
    node *weights = emit_cast(read_vector(op, "leaf_weights"), x->dtype);
    forest forest = read_forest(op, node_count(weights));
    op->outputs[0] = transformed(op, aggregate(op, descend(&forest, x), weights));
}

const op_entry trees_ops[] = {
    {"TreeEnsemble", DOMAIN_ML, 5, 0, 1, 1, 1, DTYPES_REAL, 2, OP_PIECEWISE, lower_tree_ensemble,
     "The scores that a forest of decision trees gives each sample",
     .attributes = "int aggregate_function n_targets post_transform; ints leaf_targetids "
                   "nodes_falseleafs nodes_falsenodeids nodes_featureids "
                   "nodes_missing_value_tracks_true nodes_trueleafs nodes_truenodeids "
                   "tree_roots; tensor leaf_weights membership_values nodes_hitrates nodes_modes "
                   "nodes_splits"},
    {0},
};
