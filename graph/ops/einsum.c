/* Einsum, as one matrix product for each operand after the first, from left to right. */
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
    /* kept[i] has the labels that are still needed once operand i has been used. */
    label_set *kept = graph_alloc(op->graph, count, sizeof *kept);
    kept[count - 1] = set_of(&labels);
    for (size_t index = count - 1; index > 0; index--)
        kept[index - 1] = kept[index] | set_of(&terms[index].labels);
    term result = summed_down_to(&equation, terms[0], kept[0]);
    for (size_t index = 1; index < count; index++)
        result = contract(&equation, result, terms[index], kept[index]);
    weft_shape shape = shape_of(&equation, &labels);
    op->outputs[0] = emit_reshape(ordered(result, &labels), &shape);
}

const op_entry einsum_ops[] = {
    {"Einsum", NULL, 12, 0, 1, VARIADIC, 1, DTYPES_NUMBER, 0, 0, lower_einsum,
     "Sums of products, written with a letter for each axis", .attributes = "string equation"},
    {0},
};
