#include "sched/layout/fused_step.h"

#include <string.h>

#include "graph/ir/emit.h"
#include "sched/layout/patches.h"

enum { MAX_VALUES = MAX_OPERANDS + MAX_INSTRUCTIONS };

/* A step on its way. Until its operands are all known, instruction i is value MAX_OPERANDS + i. */
typedef struct step_draft {
    layout *layout;
    const fused_program *program;
    view operands[MAX_OPERANDS];
    int widened[MAX_OPERANDS]; /* the value of an operand that has been cast, or 0 */
    int zeros[DTYPE_LIMIT];
    instruction instructions[MAX_INSTRUCTIONS];
    const index_map *patches[MAX_VALUES]; /* NULL for the whole result */
    int operand_count, instruction_count;
    bool has_choices;
} step_draft;

static int add_instruction(step_draft *draft, instruction added, const index_map *patch)
{
    draft->instructions[draft->instruction_count] = added;
    draft->patches[MAX_OPERANDS + draft->instruction_count] = patch;
    return MAX_OPERANDS + draft->instruction_count++;
}

static bool views_equal(const view *a, const view *b)
{
    return a->buffer == b->buffer && a->offset == b->offset &&
           !memcmp(a->operand.strides, b->operand.strides, sizeof a->operand.strides);
}

/* Without a map, `source` is one number. */
static int add_operand(step_draft *draft, const view *source, const index_map *map)
{
    view number = {source->buffer,
                   source->offset,
                   {source->operand.dtype, .constant = source->operand.constant}};
    const index_map *whole = &draft->program->identity, *patch = map ? map : whole;
    view added = index_map_view(patch, map ? source : &number);
    for (int i = 1; i < draft->operand_count; i++)
        if (views_equal(&draft->operands[i], &added) && patches_equal(draft->patches[i], patch))
            return i;
    draft->patches[draft->operand_count] = patch;
    draft->operands[draft->operand_count] = added;
    return draft->operand_count++;
}

static int zero_of(step_draft *draft, weft_dtype dtype)
{
    if (!draft->zeros[dtype]) {
        view zero = layout_constant(draft->layout, emit_real(draft->layout->graph, dtype, 0));
        draft->zeros[dtype] = add_operand(draft, &zero, NULL);
    }
    return draft->zeros[dtype];
}

/* The number of a value that a member reads. A half that stands for a float32 is widened. */
static int number_of(step_draft *draft, const fused_value *value)
{
    const view *stored = layout_of(draft->layout, value->x)->view;
    if (!stored)
        return value->number;
    int operand = add_operand(draft, stored, value->map);
    if (stored->operand.dtype == value->x->dtype)
        return operand;
    if (!draft->widened[operand])
        draft->widened[operand] =
            add_instruction(draft, (instruction){SCALAR_CAST, value->x->dtype, {operand}}, NULL);
    return draft->widened[operand];
}

static int write_map(step_draft *draft, const fused_value *value)
{
    instruction made = {node_function(value->x), value->x->dtype};
    for (int i = 0; i < value->x->input_count; i++)
        made.arguments[i] = number_of(draft, value->inputs[i]);
    return add_instruction(draft, made, NULL);
}

/* A view is its input. A concat chooses among its parts, and an embed between its input and 0. */
static int write_move(step_draft *draft, const fused_value *value)
{
    const node *x = value->x;
    int number = 0;
    for (int i = 0; i < x->input_count; i++) {
        if (!value->inputs[i])
            continue;
        int own = number_of(draft, value->inputs[i]);
        index_map part;
        index_map_follow(value->map, x, i, &part);
        if (patches_equal(&part, value->map) || (!number && x->kind == NODE_CONCAT)) {
            number = own;
            continue;
        }
        index_map *patch = graph_alloc(draft->layout->graph, 1, sizeof *patch);
        *patch = part;
        int other = number ? number : zero_of(draft, x->dtype);
        number =
            add_instruction(draft, (instruction){SCALAR_WHERE, x->dtype, {0, own, other}}, patch);
        draft->has_choices = true;
    }
    return number ? number : zero_of(draft, x->dtype);
}

/* The result follows the memory order of the first large operand that is not broadcast, preferably
 * one that is no constant. An output must be row-major. */
static void choose_order(const step_draft *draft, const node *root, int *order)
{
    const view *model = NULL;
    for (int i = draft->operand_count - 1; i > 0 && !layout_of(draft->layout, root)->is_output;
         i--) {
        const operand *candidate = &draft->operands[i].operand;
        if (operand_is_full(candidate) &&
            (!model || (!candidate->constant &&
                        2 * shape_count(&candidate->shape) >= shape_count(&model->operand.shape))))
            model = &draft->operands[i];
    }
    node_storage_order(root, model, order);
}

static const instruction *keep_program(const step_draft *draft)
{
    instruction *kept =
        graph_alloc(draft->layout->graph, (size_t)draft->instruction_count, sizeof *kept);
    for (int i = 0; i < draft->instruction_count; i++) {
        kept[i] = draft->instructions[i];
        for (int *argument = kept[i].arguments; argument < kept[i].arguments + MAX_ARITY;
             argument++)
            *argument -= *argument < MAX_OPERANDS ? 0 : MAX_OPERANDS - draft->operand_count;
    }
    return kept;
}

static extent *keep_patches(const step_draft *draft, const int *order)
{
    const index_map *whole = &draft->program->identity;
    int count = draft->operand_count + draft->instruction_count;
    extent *kept = graph_alloc(draft->layout->graph, (size_t)(count * whole->rank), sizeof *kept);
    for (int value = 0; value < count; value++) {
        int instruction = value - draft->operand_count;
        const index_map *own = draft->patches[instruction < 0 ? value : MAX_OPERANDS + instruction];
        for (int axis = 0; axis < whole->rank; axis++)
            kept[value * whole->rank + axis] = (own ? own : whole)->patch[order[axis]];
    }
    return kept;
}

view fused_step_add(layout *layout, node *root)
{
    step_draft draft = {layout, layout_of(layout, root)->program, .operand_count = 1};
    for (fused_value *value = draft.program->contents.members; value; value = value->next_member)
        if (!layout_of(layout, value->x)->view)
            value->number = (value->x->kind == NODE_MAP ? write_map : write_move)(&draft, value);

    /* A slice of a concat may leave nothing to compute. */
    if (draft.program->root.number < MAX_OPERANDS)
        return draft.operands[draft.program->root.number];

    int order[MAX_RANK];
    choose_order(&draft, root, order);
    view result;
    scheduled_step *scheduled =
        layout_add_step(layout, draft.has_choices ? PRIMITIVE_PIECEWISE : PRIMITIVE_MAP,
                        root->dtype, &root->shape, order, draft.operand_count - 1, &result);
    for (int i = 1; i < draft.operand_count; i++)
        scheduled_add_permuted(scheduled, &draft.operands[i], order);
    scheduled->step.program = keep_program(&draft);
    scheduled->step.instruction_count = draft.instruction_count;
    if (draft.has_choices)
        scheduled_set_patches(scheduled, keep_patches(&draft, order));
    else
        scheduled_set_outer(scheduled, root->shape.rank);
    return result;
}
