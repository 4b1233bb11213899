/* Einsum, as one matrix product for each operand after the first, in the order that costs least. */
#include <math.h>
#include <string.h>

#include "graph/ops/support.h"

/* Labels below MAX_RANK are the axes of the ellipsis, aligned at its end. The letters follow. */
static const char letters[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
enum { LABEL_COUNT = MAX_RANK + sizeof letters - 1 };

typedef uint64_t label_set;
_Static_assert(LABEL_COUNT <= 64, "a set must hold every label");

typedef struct label_list {
    int count;
    int items[MAX_RANK];
} label_list;

typedef struct term {
    node *x;
    label_list labels;
} term;

typedef struct equation {
    lowering *op;
    const char *text, *next;
    int64_t lengths[LABEL_COUNT];
    label_set seen, repeated;
} equation;

static label_set bit(int label)
{
    return (label_set)1 << label;
}

static label_set set_of(const label_list *labels)
{
    label_set set = 0;
    for (int axis = 0; axis < labels->count; axis++)
        set |= bit(labels->items[axis]);
    return set;
}

/* Returns the axis that has this label, or -1. */
static int axis_of(const label_list *labels, int label)
{
    for (int axis = 0; axis < labels->count; axis++)
        if (labels->items[axis] == label)
            return axis;
    return -1;
}

static _Noreturn void fail_equation(const equation *equation, const char *why)
{
    LOWER_FAIL(equation->op, "equation '%s' %s", equation->text, why);
}

static void add_label(const equation *equation, label_list *labels, int label)
{
    if (labels->count == MAX_RANK)
        LOWER_UNSUPPORTED(equation->op, "equation '%s' needs a rank past the limit of %d",
                          equation->text, MAX_RANK);
    labels->items[labels->count++] = label;
}

static void add_labels(const equation *equation, label_list *labels, label_set set)
{
    for (int label = 0; label < LABEL_COUNT; label++)
        if (set & bit(label))
            add_label(equation, labels, label);
}

static bool accept(equation *equation, const char *token)
{
    equation->next += strspn(equation->next, " ");
    bool found = strncmp(equation->next, token, strlen(token)) == 0;
    equation->next += found ? strlen(token) : 0;
    return found;
}

/* Reads labels up to the next token that is none. One ellipsis stands for `unnamed`. */
static label_list parse_labels(equation *equation, label_set unnamed)
{
    label_list labels = {0};
    for (bool elided = false;;) {
        if (!elided && accept(equation, "...")) {
            add_labels(equation, &labels, unnamed);
            elided = true;
            continue;
        }
        equation->next += strspn(equation->next, " ");
        const char *letter = *equation->next ? strchr(letters, *equation->next) : NULL;
        if (!letter)
            return labels;
        add_label(equation, &labels, MAX_RANK + (int)(letter - letters));
        equation->next++;
    }
}

/* Reads one input's labels, and records their lengths. An axis of length 1 broadcasts. */
static term parse_term(equation *equation, size_t index)
{
    lowering *op = equation->op;
    node *x = op_required(op, index);
    emit_check_same_type(op->inputs[0], x);
    struct equation ahead = *equation;
    int unnamed = (int)max_int(x->shape.rank - parse_labels(&ahead, 0).count, 0);
    term result = {x, parse_labels(equation, bit(MAX_RANK) - bit(MAX_RANK - unnamed))};
    if (result.labels.count != x->shape.rank)
        LOWER_FAIL(op, "equation '%s' does not fit input %zu: expected rank %d, got %s",
                   equation->text, index, result.labels.count, shape_text(&x->shape).text);
    for (int axis = 0; axis < x->shape.rank; axis++) {
        int label = result.labels.items[axis];
        int64_t *known = &equation->lengths[label], length = x->shape.dims[axis];
        if (!(equation->seen & bit(label)) || *known == 1)
            *known = length;
        if (length != *known && length != 1)
            LOWER_FAIL(op,
                       "equation '%s' does not fit input %zu: expected length %" PRId64
                       " on axis %d, got %s",
                       equation->text, index, *known, axis, shape_text(&x->shape).text);
        equation->repeated |= equation->seen & bit(label);
        equation->seen |= bit(label);
    }
    return result;
}

static label_list parse_result(equation *equation)
{
    label_set unnamed = equation->seen & (bit(MAX_RANK) - 1);
    label_list labels = {0};
    if (accept(equation, "->"))
        labels = parse_labels(equation, unnamed);
    else
        add_labels(equation, &labels, unnamed | (equation->seen & ~equation->repeated));
    if (*equation->next)
        fail_equation(equation, *equation->next == ',' ? "has more terms than there are inputs"
                                                       : "is malformed");
    if (set_of(&labels) & ~equation->seen)
        fail_equation(equation, "gives the result a label that no input has");
    if (__builtin_popcountll(set_of(&labels)) != labels.count)
        fail_equation(equation, "gives the result one label twice");
    return labels;
}

/* Leaves one axis for each label, by taking diagonals, and none of length 1. */
static term simplified(const equation *equation, term given)
{
    term result = {given.x};
    for (int axis = 0; axis < given.labels.count; axis++) {
        int label = given.labels.items[axis], place = result.labels.count;
        int twin = axis_of(&result.labels, label);
        if (given.x->shape.dims[axis] == 1) {
            result.x = emit_remove_axes(result.x, 1U << place);
        } else if (twin >= 0) {
            weft_shape shape = result.x->shape;
            shape.dims[place] = 1;
            node *diagonal = emit_broadcast(places_along(result.x, twin), &shape);
            result.x = emit_remove_axes(emit_gather(result.x, diagonal, place), 1U << place);
        } else {
            add_label(equation, &result.labels, label);
        }
    }
    return result;
}

static term summed_down_to(const equation *equation, term given, label_set kept)
{
    term result = {0};
    axis_set summed = 0;
    for (int axis = 0; axis < given.labels.count; axis++)
        if (kept & bit(given.labels.items[axis]))
            add_label(equation, &result.labels, given.labels.items[axis]);
        else
            summed |= 1U << axis;
    result.x = emit_remove_axes(emit_reduce(SCALAR_ADD, given.x, summed), summed);
    return result;
}

static weft_shape shape_of(const equation *equation, const label_list *labels)
{
    weft_shape shape = {labels->count};
    for (int axis = 0; axis < shape.rank; axis++)
        shape.dims[axis] = equation->lengths[labels->items[axis]];
    return shape;
}

/* The term with its axes in the order of `labels`, which may name more. */
static node *ordered(term given, const label_list *labels)
{
    int64_t order[MAX_RANK] = {0};
    for (int index = 0, count = 0; index < labels->count; index++)
        if (axis_of(&given.labels, labels->items[index]) >= 0)
            order[count++] = axis_of(&given.labels, labels->items[index]);
    return emit_transpose(given.x, order);
}

/* Appends those of the term's labels that are in `set`. It keeps the term's own order, which saves
 * copies. Returns the product of their lengths. */
static int64_t add_group(const equation *equation, label_list *labels, const term *from,
                         label_set set)
{
    int64_t count = 1;
    for (int axis = 0; axis < from->labels.count; axis++)
        if (set & bit(from->labels.items[axis])) {
            add_label(equation, labels, from->labels.items[axis]);
            count *= from->x->shape.dims[axis];
        }
    return count;
}

static term contract(const equation *equation, term a, term b, label_set kept)
{
    label_set shared = set_of(&a.labels) & set_of(&b.labels);
    a = summed_down_to(equation, a, kept | shared);
    b = summed_down_to(equation, b, kept | shared);
    label_list left = {0};
    int64_t batch = add_group(equation, &left, &a, shared & kept);
    label_list right = left;
    int64_t rows = add_group(equation, &left, &a, ~shared);
    term result = {.labels = left};
    int64_t depth = add_group(equation, &left, &a, shared & ~kept);
    add_group(equation, &right, &a, shared & ~kept);
    int64_t columns = add_group(equation, &right, &b, ~shared);
    add_group(equation, &result.labels, &b, ~shared);

    node *first = emit_reshape(ordered(a, &left), SHAPE(batch, rows, depth));
    node *second = emit_reshape(ordered(b, &right), SHAPE(batch, depth, columns));
    weft_shape shape = shape_of(equation, &result.labels);
    result.x = emit_reshape(
        depth == 1 ? emit_binary(SCALAR_MUL, first, second) : emit_matmul(first, second), &shape);
    return result;
}

/* The order of the products */

enum {
    MOST_SEARCHED = 10, /* terms whose every order is tried */
    MOST_COMPARED = 64, /* of more terms, among which the best pair is sought */
    STORE_COST = 8      /* of an element of a product, in multiplications */
};

static double size_of(const equation *equation, label_set labels)
{
    double size = 1;
    for (; labels; labels &= labels - 1)
        size *= (double)equation->lengths[__builtin_ctzll(labels)];
    return size;
}

/* Of a product whose factors have the labels `all` between them. One that no tensor could hold is
 * the last resort. */
static double product_cost(const equation *equation, label_set all, label_set kept)
{
    double penalty = __builtin_popcountll(all & kept) > MAX_RANK ? 0x1p100 : 0;
    return size_of(equation, all) + STORE_COST * size_of(equation, all & kept) + penalty;
}

/* The best way to multiply a subset of the terms, which has a bit for each. */
typedef struct subset {
    label_set labels; /* of its terms */
    label_set kept;   /* of those, the ones that the other terms or the result have */
    double cost;
    unsigned left; /* the subset that is the left factor of its last product */
} subset;

/* NOLINTNEXTLINE(misc-no-recursion): it goes no deeper than MOST_SEARCHED */
static term contract_subset(const equation *equation, const term *terms, const subset *subsets,
                            unsigned set)
{
    if (!subsets[set].left)
        return summed_down_to(equation, terms[__builtin_ctz(set)], subsets[set].kept);
    term left = contract_subset(equation, terms, subsets, subsets[set].left);
    term right = contract_subset(equation, terms, subsets, set ^ subsets[set].left);
    return contract(equation, left, right, subsets[set].kept);
}

/* Of orders that cost the same, the one from left to right wins. */
static term contract_optimally(const equation *equation, const term *terms, size_t count,
                               label_set result)
{
    unsigned all = (1U << count) - 1;
    subset *subsets = graph_alloc(equation->op->graph, all + 1, sizeof *subsets);
    for (unsigned set = 1; set <= all; set++)
        subsets[set].labels =
            subsets[set & (set - 1)].labels | set_of(&terms[__builtin_ctz(set)].labels);
    for (unsigned set = 1; set <= all; set++) {
        subset *own = &subsets[set];
        own->kept = own->labels & (subsets[all ^ set].labels | result);
        unsigned first = set & -set, others = set ^ first;
        for (unsigned right = others & -others; right; right = (right - others) & others) {
            const subset *a = &subsets[set ^ right], *b = &subsets[right];
            double cost = a->cost + b->cost + product_cost(equation, a->kept | b->kept, own->kept);
            bool is_last_term = right == 1U << (31 - __builtin_clz(set));
            if (!own->left || cost < own->cost || (cost == own->cost && is_last_term))
                *own = (subset){own->labels, own->kept, cost, set ^ right};
        }
    }
    return contract_subset(equation, terms, subsets, all);
}

/* Multiplies the pair that frees the most memory, of those that share a label if any do. The
 * product takes the place of the first. */
static void contract_best_pair(const equation *equation, term *terms, size_t count,
                               label_set result)
{
    label_set once = 0, twice = 0, thrice = result; /* in at least so many terms */
    for (size_t i = 0; i < count; i++) {
        label_set labels = set_of(&terms[i].labels);
        thrice |= twice & labels;
        twice |= once & labels;
        once |= labels;
    }
    size_t first = 0, second = 1;
    label_set best_kept = 0;
    double least = INFINITY;
    for (size_t j = 1; j < count && j < MOST_COMPARED; j++)
        for (size_t i = 0; i < j; i++) {
            label_set a = set_of(&terms[i].labels), b = set_of(&terms[j].labels);
            label_set kept = (a | b) & (thrice | (twice & (a ^ b)));
            double growth = size_of(equation, kept) - size_of(equation, a) - size_of(equation, b);
            growth += (a & b ? 0 : 0x1p60) + (__builtin_popcountll(kept) > MAX_RANK ? 0x1p100 : 0);
            if (j == 1 || growth < least) {
                first = i;
                second = j;
                best_kept = kept;
                least = growth;
            }
        }
    terms[first] = contract(equation, terms[first], terms[second], best_kept);
    memmove(terms + second, terms + second + 1, (count - second - 1) * sizeof *terms);
}

static void lower_einsum(lowering *op)
{
    op_require(op, "equation");
    const char *text = op_attribute(op, "equation", ATTRIBUTE_STRING)->strings[0];
    equation equation = {op, text, text};
    size_t count = op->input_count;
    term *terms = graph_alloc(op->graph, count, sizeof *terms);
    for (size_t index = 0; index < count; index++) {
        if (index > 0 && !accept(&equation, ","))
            fail_equation(&equation, "has fewer terms than there are inputs");
        terms[index] = simplified(&equation, parse_term(&equation, index));
    }
    label_list labels = parse_result(&equation);
    for (; count > MOST_SEARCHED; count--)
        contract_best_pair(&equation, terms, count, set_of(&labels));
    term result = contract_optimally(&equation, terms, count, set_of(&labels));
    weft_shape shape = shape_of(&equation, &labels);
    op->outputs[0] = emit_reshape(ordered(result, &labels), &shape);
}

const op_entry einsum_ops[] = {
    {"Einsum", NULL, 12, 0, 1, VARIADIC, 1, DTYPES_NUMBER, 0, 0, lower_einsum,
     "Sums of products, written with a letter for each axis", .attributes = "string equation"},
    {0},
};
