#include "sched/layout/fuse.h"

struct fused_program {
    node *root;
    node *first_member;
    int instruction_count;
    int operand_count; /* an upper bound on those that it reads */
};

static bool has_room(const layout *layout, const fused_program *program, const node *x)
{
    int added = 0;
    for (int i = 0; i < x->input_count; i++)
        added += layout_of(layout, x->inputs[i])->reader_program != program;
    return program->instruction_count < MAX_INSTRUCTIONS &&
           program->operand_count - 1 + added < MAX_OPERANDS;
}

/* Puts x in its readers' program, or else in a new one, and returns that program. */
static fused_program *join(layout *layout, node *x)
{
    node_layout *own = layout_of(layout, x);
    fused_program *program = own->reader_program;
    if (!layout->settings.fuse || !program || own->readers_differ || own->is_output ||
        !has_room(layout, program, x)) {
        program = graph_alloc(layout->graph, 1, sizeof *program);
        *program = (struct fused_program){.root = x, .operand_count = 1};
    }
    own->program = program;
    own->next_member = program->first_member;
    program->first_member = x;
    program->instruction_count++;
    program->operand_count--;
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

static void write_program(layout *layout, const fused_program *program, step *step)
{
    instruction *instructions =
        graph_alloc(layout->graph, (size_t)program->instruction_count, sizeof *instructions);
    for (node *x = program->first_member; x; x = layout_of(layout, x)->next_member) {
        node_layout *own = layout_of(layout, x);
        if (own->view) /* it became an epilogue */
            continue;
        own->value = step->operand_count + step->instruction_count;
        instruction *instruction = &instructions[step->instruction_count++];
        *instruction = (struct instruction){node_function(x), x->dtype};
        for (int i = 0; i < x->input_count; i++)
            instruction->arguments[i] = layout_of(layout, x->inputs[i])->value;
    }
    step->program = instructions;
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
