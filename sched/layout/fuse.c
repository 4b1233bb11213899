#include "sched/layout/fuse.h"

struct fused_program {
    node *root;
    node *first_member;
    int instruction_count;
    int operand_count; /* an upper bound on those that it reads */
};

/* Whether a member takes the place of one of the program's operands. A widened half may stay an
 * operand beside the half itself, if that has other readers. */
static bool replaces_operand(const layout *layout, const node *x)
{
    return !layout->half_targets || !node_widens_half(x) ||
           layout_of(layout, x->inputs[0])->uses == 1;
}

static bool has_room(const layout *layout, const fused_program *program, const node *x)
{
    int added = -replaces_operand(layout, x);
    for (int i = 0; i < x->input_count; i++)
        added += layout_of(layout, x->inputs[i])->reader_program != program;
    int widenings = layout->half_targets ? MAX_INPUTS + 1 : 0;
    return program->instruction_count + widenings < MAX_INSTRUCTIONS &&
           program->operand_count + added <= MAX_INPUTS;
}

/* Puts x in its readers' program, or else in a new one, and returns that program. A half that is
 * widened for other readers is left as it is, and so has none. */
static fused_program *join(layout *layout, node *x)
{
    node_layout *own = layout_of(layout, x);
    fused_program *program = own->reader_program;
    if (layout->settings.fuse && program && !own->readers_differ && !own->is_output &&
        has_room(layout, program, x))
        program->operand_count -= replaces_operand(layout, x);
    else if (layout->half_targets && node_widens_half(x) && !own->is_output)
        return NULL;
    else
        program = graph_alloc(layout->graph, 1, sizeof *program);
    program->root = program->root ? program->root : x;
    own->program = program;
    own->next_member = program->first_member;
    program->first_member = x;
    program->instruction_count++;
    return program;
}

void fuse_choose(layout *layout, node *const *nodes, size_t count)
{
    for (size_t i = count; i-- > 0;) {
        node *x = nodes[i];
        bool is_computed = x->kind == NODE_MAP && !(x->constant && layout->graph->settings.fold);
        fused_program *program = is_computed ? join(layout, x) : NULL;
        for (int j = 0; j < x->input_count; j++) {
            node_layout *input = layout_of(layout, x->inputs[j]);
            input->readers_differ |=
                !program || (input->reader_program && input->reader_program != program);
            if (program && input->reader_program != program)
                program->operand_count++;
            input->reader_program = program;
        }
    }
}

bool fuse_is_member(const layout *layout, const node *x)
{
    return layout_of(layout, x)->program->root != x;
}

/* Numbers from 1 the values that the program reads from buffers. Returns the next number. */
static int collect_operands(const layout *layout, const fused_program *program,
                            node_layout **operands)
{
    int count = 1;
    for (node *x = program->first_member; x; x = layout_of(layout, x)->next_member)
        for (int i = 0; i < x->input_count && !layout_of(layout, x)->view; i++) {
            node_layout *input = layout_of(layout, x->inputs[i]);
            bool is_listed = input->value < count && operands[input->value] == input;
            if (input->view && !is_listed) {
                input->value = count;
                operands[count++] = input;
            }
        }
    return count;
}

static int add_instruction(step *step, instruction *instructions, instruction added)
{
    instructions[step->instruction_count] = added;
    return step->operand_count + step->instruction_count++;
}

static void write_program(layout *layout, const fused_program *program, step *step)
{
    instruction *instructions =
        graph_alloc(layout->graph, (size_t)program->instruction_count + (size_t)step->operand_count,
                    sizeof *instructions);
    step->program = instructions;
    for (node *x = program->first_member; x; x = layout_of(layout, x)->next_member) {
        node_layout *own = layout_of(layout, x);
        if (own->view) /* it became an epilogue, or needs no step */
            continue;
        instruction made = {node_function(x), x->dtype};
        for (int i = 0; i < x->input_count; i++) {
            int *value = &layout_of(layout, x->inputs[i])->value;
            if (step_value_dtype(step, *value) != x->inputs[i]->dtype)
                *value = add_instruction(step, instructions,
                                         (instruction){SCALAR_CAST, x->inputs[i]->dtype, {*value}});
            made.arguments[i] = *value;
        }
        own->value = add_instruction(step, instructions, made);
    }
}

view fuse_lay_out(layout *layout, node *root)
{
    const fused_program *program = layout_of(layout, root)->program;
    node_layout *operands[MAX_OPERANDS] = {0};
    int operand_count = collect_operands(layout, program, operands);

    /* The result follows the memory order of the first operand that is not broadcast, preferably
     * one that is no constant. An output must be row-major. */
    view model = {.operand.shape = root->shape};
    for (int i = operand_count - 1; i > 0 && !layout_of(layout, root)->is_output; i--) {
        const view *candidate = operands[i]->view;
        if (operand_is_full(&candidate->operand) && (!candidate->operand.constant || !model.buffer))
            model = *candidate;
    }
    int order[MAX_RANK];
    node_storage_order(root, &model, order);

    view result;
    scheduled_step *scheduled = layout_add_step(layout, PRIMITIVE_MAP, root->dtype, &root->shape,
                                                order, operand_count - 1, &result);
    for (int i = 1; i < operand_count; i++)
        scheduled_add_permuted(scheduled, operands[i]->view, order);
    scheduled_set_outer(scheduled, root->shape.rank);
    write_program(layout, program, &scheduled->step);
    return result;
}
