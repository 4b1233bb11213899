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
        added += placement_of(layout, x->inputs[i])->reader != fusion;
    return fusion->instruction_count < MAX_INSTRUCTIONS &&
           fusion->operand_count - 1 + added < MAX_OPERANDS;
}

static fusion *join(layout *layout, node *x)
{
    placement *placement = placement_of(layout, x);
    fusion *fusion = placement->reader;
    if (!layout->settings.fuse || !fusion || placement->readers_differ || placement->is_output ||
        !has_room(layout, fusion, x)) {
        fusion = graph_alloc(layout->graph, 1, sizeof *fusion);
        *fusion = (struct fusion){.root = x, .operand_count = 1};
    }
    placement->fusion = fusion;
    placement->next_member = fusion->first_member;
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
            placement *input = placement_of(layout, x->inputs[j]);
            input->readers_differ |= !fusion || (input->reader && input->reader != fusion);
            if (fusion && input->reader != fusion)
                fusion->operand_count++;
            input->reader = fusion;
        }
    }
}

bool fuse_is_member(const layout *layout, const node *x)
{
    return placement_of(layout, x)->fusion->root != x;
}

/* Numbers the placed values that the program reads, from 1. Returns the next number. */
static int collect_operands(const layout *layout, const fusion *fusion, placement **operands)
{
    int count = 1;
    for (node *x = fusion->first_member; x; x = placement_of(layout, x)->next_member)
        for (int i = 0; i < x->input_count && !placement_of(layout, x)->view; i++) {
            placement *input = placement_of(layout, x->inputs[i]);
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
    for (node *x = fusion->first_member; x; x = placement_of(layout, x)->next_member) {
        placement *placement = placement_of(layout, x);
        if (placement->view) /* it became an epilogue */
            continue;
        placement->value = step->operand_count + step->instruction_count;
        instruction *instruction = &program[step->instruction_count++];
        *instruction = (struct instruction){(scalar_id)x->parameters->function, x->dtype};
        for (int i = 0; i < x->input_count; i++)
            instruction->arguments[i] = placement_of(layout, x->inputs[i])->value;
    }
    step->program = program;
}

view fuse_place(layout *layout, node *root)
{
    const fusion *fusion = placement_of(layout, root)->fusion;
    placement *operands[MAX_OPERANDS] = {0};
    int operand_count = collect_operands(layout, fusion, operands);

    /* Follow the memory order of the first operand that has one. An output has its own. */
    view model = {.operand.shape = root->shape};
    for (int i = operand_count - 1; i > 0 && !placement_of(layout, root)->is_output; i--) {
        const view *candidate = operands[i]->view;
        if (operand_is_full(&candidate->operand) && (!candidate->operand.constant || !model.buffer))
            model = *candidate;
    }
    int order[MAX_RANK];
    view_memory_order(&model, order);

    view result;
    job *job = layout_add_job(layout, PRIMITIVE_MAP, root->dtype, &root->shape, order,
                              operand_count - 1, &result);
    for (int i = 1; i < operand_count; i++) {
        view permuted = view_permute(operands[i]->view, order, root->shape.rank);
        job_add_operand(job, &permuted, 0);
    }
    job_set_outer(job, root->shape.rank);
    write_program(layout, fusion, &job->step);
    return result;
}
