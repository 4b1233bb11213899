#include "graph/passes/pairwise.h"

#include <stdlib.h>

#include "graph/passes/terms.h"

enum {
    LONG_AXIS = 32,
    MOST_COMPONENTS = 64, /* of a term, along its short axes */
    /* Terms may take so many times the work, as when costly ones serve many sums in turn. */
    MOST_REPEATS = 4,
    /* Of the partial sums over runs of rows. */
    SHORTEST_RUN = 8,
    RUN_ELEMENTS = 1 << 15, /* in one run of one value, so that all a block's fit in the cache */
    FEW_PARTIALS = 1 << 18,
    RUNS_PER_WORKER = 4
};

/* A sum, as nodes of the graph of terms. They are copied in the order of these fields. */
typedef struct planned_sum {
    expansion_note *note;
    int64_t last_length; /* sums that have the same can share a fusion group */
    node_list early;
    node_list partials; /* the last values that are computed block by block */
    node *result;
} planned_sum;

typedef struct pass {
    expansions found;
    graph *terms;
    planned_sum *sums;
    size_t sum_count;

    const function *original;
    function *result;
    node **copies, **copied_terms; /* by id */
} pass;

/* One sum */

/* The axes of a sum's terms in their new order, and how its longest summed axis is taken. */
typedef struct arrangement {
    domain terms;
    int summed;  /* that axis, or -1 if all are short */
    int64_t run; /* unless 0, it is first summed in runs of this length */
} arrangement;

static bool is_long(const domain *terms, int axis)
{
    return terms->axes[axis].length >= LONG_AXIS;
}

/* Puts the long axes in the order that the expansion has them, and the others before the last. */
static void order_axes(domain *terms, int slot)
{
    for (int i = 1; i < terms->rank; i++) {
        int place = i;
        while (place && (is_long(terms, place - 1) != is_long(terms, i)
                             ? is_long(terms, i)
                             : terms->axes[place - 1].strides[slot] < terms->axes[i].strides[slot]))
            place--;
        domain_move_axis(terms, i, place);
    }
    int long_count = 0;
    while (long_count < terms->rank && is_long(terms, long_count))
        long_count++;
    if (long_count > 1)
        domain_move_axis(terms, long_count - 1, terms->rank - 1);
}

/* The length of the runs of an axis whose partial sums are few enough, or 0 if there is none. */
static int64_t run_length(const planned_sum *sum, const domain *terms, int summed)
{
    int64_t rows = 1, row = 1, length = terms->axes[summed].length;
    for (int axis = 0; axis < terms->rank; axis++)
        if (terms->axes[axis].length > SHORT_AXIS)
            *(axis <= summed ? &rows : &row) *= terms->axes[axis].length;
    int64_t workers = max_int(sum->note->x->graph->settings.workers, 1);
    int64_t most_partials = max_int(FEW_PARTIALS, SHORT_AXIS * sum->note->source_count);
    int64_t run = min_int(RUN_ELEMENTS / row, rows / (RUNS_PER_WORKER * workers));
    while (run >= SHORTEST_RUN && length % run)
        run--;
    return run >= SHORTEST_RUN && rows / run * row <= most_partials ? run : 0;
}

static arrangement arrange(const planned_sum *sum, domain terms)
{
    const node *x = sum->note->x;
    order_axes(&terms, node_count(x->inputs[x->input_count - 1]) > node_count(x->inputs[0]));
    int last = terms.rank - 1, summed = -1;
    for (int axis = 0; axis <= last; axis++)
        if (terms.axes[axis].is_summed && terms.axes[axis].length > SHORT_AXIS &&
            (summed < 0 || axis == last || terms.axes[axis].length > terms.axes[summed].length))
            summed = axis;
    if (summed < 0 || summed == last || !is_long(&terms, summed))
        return (arrangement){terms, summed};
    int64_t run = run_length(sum, &terms, summed);
    if (run)
        return (arrangement){terms, summed, run};
    domain_axis turned = terms.axes[summed];
    terms.axes[summed] = terms.axes[last];
    terms.axes[last] = turned;
    return (arrangement){terms, last};
}

static node *sum_one_component(term_builder *builder, planned_sum *sum, const arrangement *plan)
{
    const node *x = sum->note->x;
    node *value = terms_of_sum(builder, x, &plan->terms);
    if (!value)
        return NULL;
    int axis = plan->summed;
    if (plan->run) {
        node *runs = emit_runs(value, axis, 0, value->shape.dims[axis] / plan->run, plan->run);
        value = emit_remove_axes(emit_reduce(sum_combine(x), runs, 2U << axis), 2U << axis);
    } else if (axis >= 0) {
        value = emit_reduce(sum_combine(x), value, 1U << axis);
    }
    node_list_add(builder->graph, &sum->partials, value);
    axis_set rest = 0;
    for (int i = 0; i < plan->terms.rank; i++)
        rest |= (axis_set)plan->terms.axes[i].is_summed << i;
    return emit_reduce(sum_combine(x), value, rest);
}

/* Sums for each index of the short axes that the result has, and joins those sums.
 * NOLINTNEXTLINE(misc-no-recursion): each level takes an axis away */
static node *sum_components(term_builder *builder, planned_sum *sum, const arrangement *plan)
{
    for (int axis = 0; axis < plan->terms.rank; axis++) {
        int64_t length = plan->terms.axes[axis].length;
        if (plan->terms.axes[axis].is_summed || length == 1 || length > SHORT_AXIS)
            continue;
        node *parts[SHORT_AXIS];
        for (int64_t i = 0; i < length; i++) {
            arrangement part = {domain_at(plan->terms, axis, i), plan->summed, plan->run};
            if (!(parts[i] = sum_components(builder, sum, &part)))
                return NULL;
        }
        return emit_concat(parts, (size_t)length, axis);
    }
    return sum_one_component(builder, sum, plan);
}

static bool try_sum(term_builder *builder, planned_sum *sum, domain terms)
{
    int64_t components = 1, order[MAX_RANK] = {0};
    for (int axis = 0; axis < terms.rank; axis++) {
        terms.axes[axis].origin = axis;
        components *= terms.axes[axis].length <= SHORT_AXIS ? terms.axes[axis].length : 1;
    }
    arrangement plan = arrange(sum, terms);
    sum->partials.count = 0;
    node *result = components <= MOST_COMPONENTS ? sum_components(builder, sum, &plan) : NULL;
    if (!result)
        return false;
    for (int axis = 0; axis < terms.rank; axis++)
        order[plan.terms.axes[axis].origin] = axis;
    sum->result = emit_reshape(emit_transpose(result, order), &sum->note->x->shape);
    sum->last_length = plan.terms.axes[terms.rank - 1].length;
    sum->early = builder->early;
    return true;
}

static void split_axis(domain *terms, int axis, int64_t run)
{
    domain_axis *outer = &terms->axes[axis];
    terms->axes[terms->rank] = *outer;
    terms->axes[terms->rank++].length = run;
    outer->length /= run;
    outer->strides[0] *= run;
    outer->strides[1] *= run;
    domain_move_axis(terms, terms->rank - 1, axis + 1);
}

/* An axis that a reshape has made of several is taken apart again, when the terms come to that. */
static bool plan_sum(pass *pass, planned_sum *sum)
{
    const node *x = sum->note->x;
    pass->terms->origin = x->origin;
    term_builder builder = {&pass->found, pass->terms, (int64_t)sum->note->level, node_volume(x)};
    domain terms;
    if (!domain_of_sum(x, &terms))
        return false;
    while (!try_sum(&builder, sum, terms)) {
        if (!builder.run || terms.rank + 1 == MAX_RANK)
            return false;
        split_axis(&terms, builder.origin, builder.run);
        builder.run = 0;
    }
    return true;
}

/* All sums */

/* Opens each family that has a sum with no plan, and lists the sums of the others. */
static void plan_sums(void *context)
{
    pass *pass = context;
    const expansions *found = &pass->found;
    size_t count = 0;
    pass->sums = graph_alloc(pass->terms, found->sum_count, sizeof(planned_sum));
    for (size_t i = 0; i < found->count; i++) {
        expansion_note *note = &found->notes[found->nodes[i]->id], *family = expansion_family(note);
        if (note->role != ROLE_SUM || family->is_open)
            continue;
        size_t first = pass->terms->node_count;
        pass->sums[count].note = note;
        bool is_planned = plan_sum(pass, &pass->sums[count++]);
        for (size_t id = first; id < pass->terms->node_count; id++)
            family->work_anew += node_work(pass->terms->nodes[id]);
        family->is_open = !is_planned || family->work_anew > MOST_REPEATS * family->work;
    }
    for (size_t i = 0; i < count; i++)
        if (!expansion_family(pass->sums[i].note)->is_open)
            pass->sums[pass->sum_count++] = pass->sums[i];
}

/* The maps that have not been copied yet get the number `computation`. */
static void copy_terms(const pass *pass, node *const *roots, size_t root_count, int64_t computation)
{
    graph *into = pass->result->graph;
    size_t count = 0;
    node **nodes = graph_ancestors(into, roots, root_count, NULL, &count);
    for (size_t j = 0; j < count; j++) {
        node draft = *nodes[j], **copy = &pass->copied_terms[draft.id], *inputs[MAX_INPUTS] = {0};
        for (int i = 0; i < draft.input_count; i++)
            inputs[i] = pass->copied_terms[draft.inputs[i]->id];
        node_parameters of_map = {.computation = computation, .is_never_folded = computation};
        if (draft.kind == NODE_MAP) {
            of_map.function = draft.parameters->function;
            draft.parameters = &of_map;
        }
        if (!*copy)
            *copy = draft.kind == NODE_INPUT ? pass->copies[draft.parameters->input_index]
                                             : graph_copy_node(into, &draft, inputs);
    }
}

/* Copies the sums that go with the first, so that nothing comes between their terms. Returns the
 * next one. */
static const planned_sum *copy_sums(const pass *pass, const planned_sum *first)
{
    const planned_sum *end = first;
    while (end < pass->sums + pass->sum_count && end->note->level == first->note->level &&
           end->last_length == first->last_length)
        end++;
    for (const planned_sum *sum = first; sum < end; sum++)
        copy_terms(pass, sum->early.items, sum->early.count, 0);
    for (const planned_sum *sum = first; sum < end; sum++)
        copy_terms(pass, sum->partials.items, sum->partials.count, 1 + first - pass->sums);
    for (const planned_sum *sum = first; sum < end; sum++) {
        copy_terms(pass, &sum->result, 1, 0);
        pass->copies[sum->note->x->id] = pass->copied_terms[sum->result->id];
    }
    return end;
}

static int compare(int64_t a, int64_t b)
{
    return (a > b) - (a < b);
}

static int by_level(const void *left, const void *right)
{
    const expansion_note *a = *(expansion_note *const *)left, *b = *(expansion_note *const *)right;
    int order = compare((int64_t)a->level, (int64_t)b->level);
    return order ? order : compare((int64_t)a->x->id, (int64_t)b->x->id);
}

static int by_level_and_length(const void *left, const void *right)
{
    const planned_sum *a = left, *b = right;
    return a->note->level == b->note->level && a->last_length != b->last_length
               ? compare(a->last_length, b->last_length)
               : by_level(&a->note, &b->note);
}

/* Goes level by level. The expansions are copied too, and are left with no reader. */
static void copy_function(void *context)
{
    pass *pass = context;
    const expansions *found = &pass->found;
    graph *into = pass->result->graph;
    pass->copies = graph_alloc(into, pass->original->graph->node_count, sizeof(node *));
    pass->copied_terms = graph_alloc(into, pass->terms->node_count, sizeof(node *));
    expansion_note **notes = graph_alloc(into, found->count, sizeof(expansion_note *));
    for (size_t i = 0; i < found->count; i++)
        notes[i] = &found->notes[found->nodes[i]->id];
    qsort(notes, found->count, sizeof(expansion_note *), by_level);
    qsort(pass->sums, pass->sum_count, sizeof(planned_sum), by_level_and_length);
    const planned_sum *next = pass->sums;
    for (size_t i = 0; i < found->count; i++) {
        const node *x = notes[i]->x;
        while (next < pass->sums + pass->sum_count && next->note->level <= notes[i]->level)
            next = copy_sums(pass, next);
        node *inputs[MAX_INPUTS] = {0};
        for (int j = 0; j < x->input_count && !x->data; j++)
            inputs[j] = pass->copies[x->inputs[j]->id];
        if (!pass->copies[x->id])
            pass->copies[x->id] = graph_copy_node(into, x, inputs);
    }
    pass->result->outputs = graph_alloc(into, pass->original->output_count, sizeof(node *));
    for (size_t i = 0; i < pass->original->output_count; i++)
        pass->result->outputs[i] = pass->copies[pass->original->outputs[i]->id];
}

/* The caller frees the graph of terms. */
static weft_error *plan_in_new_graph(pass *pass, graph_settings settings)
{
    pass->terms = graph_create(settings);
    return pass->terms ? graph_guard(pass->terms, plan_sums, pass) : error_no_memory();
}

void pairwise_rewrite(graph *owner, const function *original, function *result)
{
    *result = *original;
    pass pass = {expansions_find(owner, original->outputs, original->output_count, false),
                 .original = original, result};
    if (!pass.found.sum_count)
        return;
    weft_error *error = plan_in_new_graph(&pass, original->graph->settings);
    if (!error && pass.sum_count) {
        result->graph = graph_create(original->graph->settings);
        error =
            result->graph ? graph_guard(result->graph, copy_function, &pass) : error_no_memory();
        owner->other_bytes += error ? 0 : result->graph->arena.total;
    }
    graph_free(pass.terms);
    graph_check(owner, error);
}

const bool *pairwise_find_recomputed(graph *graph, node *const *roots, size_t root_count)
{
    bool *is_recomputed = graph_alloc(graph, graph->node_count, sizeof(bool));
    pass pass = {expansions_find(graph, roots, root_count, true)};
    if (!pass.found.sum_count)
        return is_recomputed;
    weft_error *error = plan_in_new_graph(&pass, graph->settings);
    graph_free(pass.terms);
    graph_check(graph, error);
    for (size_t i = pass.found.count; i-- > 0;) {
        const node *x = pass.found.nodes[i];
        expansion_note *note = &pass.found.notes[x->id];
        bool reads_anew =
            note->role == ROLE_SUM ? !expansion_family(note)->is_open : is_recomputed[x->id];
        for (int j = 0; j < x->input_count && reads_anew; j++) {
            const node *input = node_behind_views(x->inputs[j]);
            is_recomputed[input->id] |= expansion_is_recomputed(&pass.found, input, node_volume(x));
        }
    }
    return is_recomputed;
}
