/* Sequences and optionals. A sequence's length is known to its stage, so these ops only rearrange
 * lists of nodes, and gradients pass through them. In a loop, those with a `list_op` are left to
 * the interpreter instead. SplitToSequence is in graph/ops/slicing.c. */
#include "graph/ops/casts.h"

static node *sequence_input(lowering *op)
{
    node *sequence = op->inputs[0];
    if (sequence->kind != NODE_SEQUENCE || node_is_none(sequence))
        LOWER_FAIL(op, "input 0 is of the wrong kind: expected a sequence, got %s",
                   node_is_none(sequence) ? "an empty optional" : "a tensor");
    return sequence;
}

/* Reads a position in the sequence. `last` is the highest that is allowed, and the default. */
static size_t position_input(lowering *op, size_t index, int64_t last)
{
    node *given = op_optional(op, index);
    int64_t count = op->inputs[0]->input_count;
    if (given && given->kind == NODE_SEQUENCE)
        LOWER_FAIL(op, "position is of the wrong kind: expected a tensor, got a sequence");
    if (last < 0)
        LOWER_FAIL(op, "the sequence is empty");
    int64_t position = given ? op_single_value(op, given, "position") : last;
    expect_range(op, "position", position, -count, last);
    return (size_t)(position < 0 ? position + count : position);
}

static void lower_empty(lowering *op)
{
    op->outputs[0] =
        emit_sequence(op->graph, op_type_attribute(op, "dtype", WEFT_FLOAT32), NULL, 0);
}

static void lower_construct(lowering *op)
{
    op->outputs[0] = emit_sequence(op->graph, op->inputs[0]->dtype, op->inputs, op->input_count);
}

static void lower_length(lowering *op)
{
    op->outputs[0] = emit_integer(op->graph, WEFT_INT64, sequence_input(op)->input_count);
}

static void lower_at(lowering *op)
{
    node *sequence = sequence_input(op);
    op->outputs[0] = sequence->inputs[position_input(op, 1, sequence->input_count - 1)];
}

static void lower_insert(lowering *op)
{
    node *sequence = sequence_input(op);
    size_t count = (size_t)sequence->input_count;
    size_t place = position_input(op, 2, sequence->input_count);
    node **items = graph_alloc(op->graph, count + 1, sizeof(node *));
    for (size_t i = 0; i < count; i++)
        items[i + (i >= place)] = sequence->inputs[i];
    items[place] = op->inputs[1];
    op->outputs[0] = emit_sequence(op->graph, sequence->dtype, items, count + 1);
}

static void lower_erase(lowering *op)
{
    node *sequence = sequence_input(op);
    size_t place = position_input(op, 1, sequence->input_count - 1);
    size_t count = (size_t)sequence->input_count - 1;
    node **items = graph_alloc(op->graph, count, sizeof(node *));
    for (size_t i = 0; i < count; i++)
        items[i] = sequence->inputs[i + (i >= place)];
    op->outputs[0] = emit_sequence(op->graph, sequence->dtype, items, count);
}

static void lower_concat(lowering *op)
{
    node *sequence = sequence_input(op);
    size_t count = (size_t)sequence->input_count;
    if (!count)
        LOWER_FAIL(op, "the sequence is empty");
    op_require(op, "axis");
    bool stacks = op_flag(op, "new_axis", false);
    int rank = sequence->inputs[0]->shape.rank;
    int axis = op_axis(op, op_int(op, "axis", 0), rank + stacks);
    node **parts = graph_alloc(op->graph, count, sizeof(node *));
    for (size_t i = 0; i < count; i++) {
        node *item = sequence->inputs[i];
        if (stacks)
            expect_shape(op, "an item", item, &sequence->inputs[0]->shape);
        parts[i] = stacks ? emit_insert_axis(item, axis) : item;
    }
    op->outputs[0] = emit_concat(parts, count, axis);
}

static void lower_optional(lowering *op)
{
    node *value = op_optional(op, 0);
    op->outputs[0] = value ? value : emit_sequence(op->graph, WEFT_UNDEFINED, NULL, 0);
}

static void lower_has_element(lowering *op)
{
    node *value = op_optional(op, 0);
    op->outputs[0] = emit_integer(op->graph, WEFT_BOOL, value && !node_is_none(value));
}

static void lower_get_element(lowering *op)
{
    if (node_is_none(op->inputs[0]))
        LOWER_FAIL(op, "the optional is empty");
    op->outputs[0] = op->inputs[0];
}

#define TAKES(flags) DTYPES_ANY, 0, OP_TAKES_SEQUENCE | (flags)

const op_entry sequences_ops[] = {
    {"SequenceEmpty", NULL, 11, 0, 0, 0, 1, DTYPES_ANY, 0, OP_PIECEWISE, lower_empty,
     "A sequence with no items", .signature = "-> dtype|float32", .attributes = "int dtype"},
    {"SequenceConstruct", NULL, 11, 0, 1, VARIADIC, 1, DTYPES_ANY, 0, 0, lower_construct,
     "A sequence of its inputs"},
    {"SequenceLength", NULL, 11, 0, 1, 1, 1, TAKES(OP_PIECEWISE), lower_length,
     "The number of items", .signature = "_ -> int64", .list_op = LIST_LENGTH},
    {"SequenceAt", NULL, 11, 0, 2, 2, 1, TAKES(0), lower_at, "One tensor of a sequence",
     .signature = "T _ -> T", .list_op = LIST_AT},
    {"SequenceInsert", NULL, 11, 0, 2, 3, 1, TAKES(0), lower_insert,
     "A sequence with one more item, by default at its end", .signature = "T T _ -> T",
     .list_op = LIST_INSERT},
    {"SequenceErase", NULL, 11, 0, 1, 2, 1, TAKES(0), lower_erase,
     "A sequence without one item, by default its last", .signature = "T _ -> T",
     .list_op = LIST_ERASE},
    {"ConcatFromSequence", NULL, 11, 0, 1, 1, 1, TAKES(0), lower_concat,
     "Joins a sequence's items along an axis, old or new", .attributes = "int axis new_axis"},
    {"Optional", NULL, 15, 0, 0, 1, 1, TAKES(0), lower_optional,
     "An optional that holds its input, or nothing", .signature = "_ -> *",
     .attributes = "type type", .list_op = LIST_PASS},
    {"OptionalHasElement", NULL, 15, 0, 0, 1, 1, TAKES(OP_PIECEWISE), lower_has_element,
     "Whether an optional holds a value", .signature = "_ -> bool"},
    {"OptionalGetElement", NULL, 15, 0, 1, 1, 1, TAKES(0), lower_get_element,
     "The value that an optional holds", .list_op = LIST_PASS},
    {0},
};
