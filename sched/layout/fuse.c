/* Elementwise fusion. A map joins its readers' program when they all have the same one. */
#include "sched/layout/layout.h"

struct fusion {
    node *root;
    node *first_member;
    int instruction_count;
    int operand_count; /* at most */
};

static bool has_room(const layout *layout, const fusion *fusion, const node *x)
{
    int added = 0;
    for (int i = 0; i < x->input_count; i++)
        added += layout_of(layout, x->inputs[i])->reader != fusion;
    return fusion->instruction_count < MAX_INSTRUCTIONS &&
           fusion->operand_count - 1 + added < MAX_OPERANDS;
}

static fusion *join(layout *layout, node *x)
{
    node_layout *node_layout = layout_of(layout, x);
    fusion *fusion = node_layout->reader;
    if (!layout->settings.fuse || !fusion || node_layout->readers_differ ||
        node_layout->is_output || !has_room(layout, fusion, x)) {
        fusion = graph_alloc(layout->graph, 1, sizeof *fusion);
        *fusion = (struct fusion){.root = x, .operand_count = 1};
    }
    node_layout->fusion = fusion;
    node_layout->next_member = fusion->first_member;
    fusion->first_member = x;
    fusion->instruction_count++;
    fusion->operand_count--;
    return fusion;
}

void fuse_choose(layout *layout, node *const *nodes, size_t count)
{
    for (size_t i = count; i-- > 0;) {
        node *x = nodes[i];
        bool is_computed = x->kind == NODE_MAP && !(x->constant && layout->settings.fold);
        fusion *fusion = is_computed ? join(layout, x) : NULL;
        for (int j = 0; j < x->input_count; j++) {
            node_layout *input = layout_of(layout, x->inputs[j]);
            input->readers_differ |= !fusion || (input->reader && input->reader != fusion);
            if (fusion && input->reader != fusion)
                fusion->operand_count++;
            input->reader = fusion;
        }
    }
}

bool fuse_is_member(const layout *layout, const node *x)
{
    return layout_of(layout, x)->fusion->root != x;
}

/* Numbers the placed values that the program reads, from 1. Returns the next number. */
static int collect_operands(const layout *layout, const fusion *fusion, node_layout **operands)
{
    int count = 1;
    for (node *x = fusion->first_member; x; x = layout_of(layout, x)->next_member)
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

static void write_program(layout *layout, const fusion *fusion, step *step)
{
    instruction *program =
        graph_alloc(layout->graph, (size_t)fusion->instruction_count, sizeof *program);
    for (node *x = fusion->first_member; x; x = layout_of(layout, x)->next_member) {
        node_layout *node_layout = layout_of(layout, x);
        if (node_layout->view) /* it became an epilogue */
            continue;
        node_layout->value = step->operand_count + step->instruction_count;
        instruction *instruction = &program[step->instruction_count++];
        *instruction = (struct instruction){(scalar_id)x->parameters->function, x->dtype};
        for (int i = 0; i < x->input_count; i++)
            instruction->arguments[i] = layout_of(layout, x->inputs[i])->value;
    }
    step->program = program;
}

view fuse_place(layout *layout, node *root)
{
    const fusion *fusion = layout_of(layout, root)->fusion;
    node_layout *operands[MAX_OPERANDS] = {0};
    int operand_count = collect_operands(layout, fusion, operands);

    /* Follow the memory order of the first operand that has one. An output has its own. */
    view model = {.operand.shape = root->shape};
    for (int i = operand_count - 1; i > 0 && !layout_of(layout, root)->is_output; i--) {
        const view *candidate = operands[i]->view;
        if (operand_is_full(&candidate->operand) && (!candidate->operand.constant || !model.buffer))
            model = *candidate;
    }
    int order[MAX_RANK];
    view_memory_order(&model, order);

    view result;
    scheduled_step *scheduled = layout_add_step(layout, PRIMITIVE_MAP, root->dtype, &root->shape,
                                                order, operand_count - 1, &result);
    for (int i = 1; i < operand_count; i++) {
        view permuted = view_permute(operands[i]->view, order, root->shape.rank);
        scheduled_add_operand(scheduled, &permuted, 0);
    }
    scheduled_set_outer(scheduled, root->shape.rank);
    write_program(layout, fusion, &scheduled->step);
    return result;
}
