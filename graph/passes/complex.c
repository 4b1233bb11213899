#include "graph/passes/complex.h"

#include "graph/passes/fourier.h"

/* What a node's readers need of it. Bit i stands for part i. */
enum { NEEDS_REAL = 1, NEEDS_IMAGINARY = 2, NEEDS_PARTS = 3, NEEDS_WHOLE = 4 };

typedef struct note {
    size_t readers;
    bool is_apart;       /* its parts are at hand sooner than its whole is */
    axis_set chain_axes; /* of a transform, and of those before it that are expanded with it */
    unsigned needs;
    node *whole, *parts[2]; /* the copies that are needed */
} note;

typedef struct separator {
    const function *original;
    function *result;
    bool folds;
    node **nodes;
    size_t count;
    note *notes; /* by id */
} separator;

static note *note_of(const separator *pass, const node *x)
{
    return &pass->notes[x->id];
}

static int last_axis(const node *x)
{
    return x->shape.rank - 1;
}

static bool is_pair(const node *x)
{
    return x->shape.rank > 1 && signal_parts(x) == 2;
}

/* A constant's own plan expands its transforms, and one with two inputs has been expanded. */
static bool is_transform(const separator *pass, const node *x)
{
    return x->kind == NODE_FFT && !x->data && x->input_count == 1 && !(x->constant && pass->folds);
}

/* Whether each part of x is a part of its inputs, moved. */
static bool moves_parts(const node *x)
{
    if (!is_pair(x) || x->data)
        return false;
    if (x->kind == NODE_RESHAPE)
        return is_pair(x->inputs[0]);
    if (x->kind == NODE_TRANSPOSE)
        return x->parameters->order[last_axis(x)] == last_axis(x);
    if (x->kind == NODE_SLICE)
        return is_pair(x->inputs[0]);
    return node_is_view(x) || x->kind == NODE_CONCAT || x->kind == NODE_EMBED;
}

static bool reduces_parts(const node *x)
{
    return x->kind == NODE_REDUCE && dtype_in(x->dtype, DTYPES_REAL) &&
           x->parameters->reduced_axes >> last_axis(x) & 1;
}

/* Whether x computes each part of its result from the same part of its inputs. */
static bool computes_parts(const node *x)
{
    return is_pair(x) && !x->data && (x->kind == NODE_MAP || x->kind == NODE_REDUCE);
}

/* Whether x has no parts itself, but is made from those of an input that is apart. */
static bool reads_parts(const separator *pass, const node *x)
{
    bool could = !x->data && !is_pair(x) && (x->kind == NODE_SLICE || reduces_parts(x));
    return could && note_of(pass, x->inputs[0])->is_apart;
}

static bool swaps_parts(const node *x)
{
    return (x->kind == NODE_SLICE || x->kind == NODE_EMBED) &&
           x->parameters->step[last_axis(x)] < 0;
}

static bool is_apart(const separator *pass, const node *x)
{
    if (is_transform(pass, x))
        return is_pair(x);
    if (!moves_parts(x) && !computes_parts(x))
        return false;
    bool found = swaps_parts(x);
    for (int i = 0; i < x->input_count; i++) {
        const node *input = x->inputs[i];
        found |= is_pair(input) ? note_of(pass, input)->is_apart : node_count(input) > 1;
    }
    return found;
}

/* The transform before x that is expanded together with it, or NULL. */
static const node *chained_before(const separator *pass, const node *x)
{
    const note *before = note_of(pass, x->inputs[0]);
    bool is_chained = before->chain_axes && before->is_apart && before->readers == 1 &&
                      !(before->chain_axes >> node_axis(x) & 1);
    return is_chained ? x->inputs[0] : NULL;
}

static void find_apart(const separator *pass)
{
    for (size_t i = 0; i < pass->original->output_count; i++) {
        note_of(pass, pass->original->outputs[i])->readers++;
        note_of(pass, pass->original->outputs[i])->needs = NEEDS_WHOLE;
    }
    for (size_t i = 0; i < pass->count; i++)
        for (int j = 0; j < pass->nodes[i]->input_count && !pass->nodes[i]->data; j++)
            note_of(pass, pass->nodes[i]->inputs[j])->readers++;
    for (size_t i = 0; i < pass->count; i++) {
        const node *x = pass->nodes[i];
        note *own = note_of(pass, x);
        own->is_apart = is_apart(pass, x);
        if (is_transform(pass, x))
            own->chain_axes =
                1U << node_axis(x) |
                (chained_before(pass, x) ? note_of(pass, x->inputs[0])->chain_axes : 0);
    }
}

/* An input with no parts of its own is needed whole. */
static void need(const separator *pass, const node *x, unsigned needs)
{
    note_of(pass, x)->needs |= is_pair(x) || !needs ? needs : NEEDS_WHOLE;
}

/* Lists the chain that ends in a transform, from its end back. Returns the length. */
static int list_chain(const separator *pass, const node *last, const node **chain)
{
    int count = 0;
    for (const node *x = last; x; x = chained_before(pass, x))
        chain[count++] = x;
    return count;
}

/* Works out in which forms x is made, and so what that needs of its inputs. */
static void pass_needs_back(const separator *pass, const node *x)
{
    note *own = note_of(pass, x);
    unsigned needs = own->needs;
    if (is_transform(pass, x)) {
        const node *chain[MAX_RANK];
        need(pass, chain[list_chain(pass, x, chain) - 1]->inputs[0], NEEDS_PARTS);
        return;
    }
    if (reads_parts(pass, x)) {
        needs = reduces_parts(x) ? NEEDS_PARTS : 1U << x->parameters->start[last_axis(x)];
    } else if (own->is_apart && computes_parts(x)) {
        own->needs |= needs & NEEDS_WHOLE ? NEEDS_PARTS : 0;
        needs = own->needs & NEEDS_PARTS;
    } else if (!moves_parts(x)) {
        own->needs |= NEEDS_WHOLE;
        needs = NEEDS_WHOLE;
    } else if (swaps_parts(x) && needs & NEEDS_PARTS) {
        needs |= NEEDS_PARTS;
    }
    for (int i = 0; i < x->input_count && !x->data; i++)
        need(pass, x->inputs[i], needs);
}

/* Copies x with a last axis of length 1, for inputs that have the same. */
static node *copy_for_part(const separator *pass, const node *x, node **inputs)
{
    int last = last_axis(x);
    node draft = *x;
    draft.shape.dims[last] = 1;
    if (x->kind == NODE_BROADCAST)
        return emit_broadcast(inputs[0], &draft.shape);
    if (x->kind != NODE_SLICE && x->kind != NODE_EMBED)
        return graph_copy_node(pass->result->graph, &draft, inputs);
    node_parameters place = *x->parameters;
    place.start[last] = 0;
    return (x->kind == NODE_SLICE ? emit_slice : emit_embed)(inputs[0], place.start, place.step,
                                                             &draft.shape);
}

static node *make_part(const separator *pass, const node *x, int part)
{
    if (x->kind == NODE_CONCAT && node_axis(x) == last_axis(x))
        return note_of(pass, x->inputs[part])->whole;
    if (x->kind == NODE_EMBED && !is_pair(x->inputs[0]) &&
        x->parameters->start[last_axis(x)] != part) {
        weft_shape shape = x->shape;
        shape.dims[last_axis(x)] = 1;
        return emit_fill(pass->result->graph, x->dtype, &shape, 0);
    }
    node *inputs[MAX_INPUTS] = {0};
    for (int i = 0; i < x->input_count; i++) {
        const note *input = note_of(pass, x->inputs[i]);
        inputs[i] = is_pair(x->inputs[i]) ? input->parts[part ^ swaps_parts(x)] : input->whole;
    }
    return copy_for_part(pass, x, inputs);
}

static node *make_from_parts(const separator *pass, const node *x)
{
    node *const *parts = note_of(pass, x->inputs[0])->parts;
    if (x->kind == NODE_SLICE)
        return copy_for_part(pass, x, (node *[]){parts[x->parameters->start[last_axis(x)]]});
    return emit_reduce(node_function(x), emit_binary(node_function(x), parts[0], parts[1]),
                       (axis_set)x->parameters->reduced_axes & ~(1U << last_axis(x)));
}

static void make_transform(const separator *pass, const node *x)
{
    const node *chain[MAX_RANK];
    int count = list_chain(pass, x, chain);
    const node *source = chain[count - 1]->inputs[0];
    const note *input = note_of(pass, source);
    planes signal = {{input->whole}};
    if (is_pair(source))
        signal = (planes){
            {input->parts[0], node_is_number(input->parts[1], 0) ? NULL : input->parts[1]}};
    const node *transforms[MAX_RANK];
    for (int i = 0; i < count; i++)
        transforms[i] = chain[count - 1 - i];
    note *own = note_of(pass, x);
    result_form form = !is_pair(x) || own->needs == NEEDS_REAL ? RESULT_REAL
                       : own->needs & NEEDS_WHOLE              ? RESULT_INTERLEAVED
                                                               : RESULT_PLANAR;
    signal = expand_transforms(signal, transforms, count, form);
    own->whole = planes_joined(signal);
    signal = planes_apart(signal);
    own->parts[0] = signal.nodes[0];
    own->parts[1] = signal.nodes[1];
}

static node *copy_whole(const separator *pass, const node *x)
{
    node *inputs[MAX_INPUTS] = {0};
    for (int i = 0; i < x->input_count && !x->data; i++)
        inputs[i] = note_of(pass, x->inputs[i])->whole;
    return graph_copy_node(pass->result->graph, x, inputs);
}

/* A constant's parts are stored apart, so that their readers need no strides. */
static node *take_part(const separator *pass, node *whole, int part)
{
    node *slice = emit_signal_part(whole, part);
    return whole->constant && pass->folds ? emit_copy(slice) : slice;
}

static void make(const separator *pass, const node *x)
{
    note *own = note_of(pass, x);
    pass->result->graph->origin = x->origin;
    if (is_transform(pass, x)) {
        make_transform(pass, x);
        return;
    }
    bool is_joined = own->is_apart && computes_parts(x), has_rule = is_joined || moves_parts(x);
    if (own->needs & NEEDS_WHOLE && !is_joined)
        own->whole = reads_parts(pass, x) ? make_from_parts(pass, x) : copy_whole(pass, x);
    for (int part = 0; part < 2; part++)
        if (own->needs >> part & 1)
            own->parts[part] =
                has_rule ? make_part(pass, x, part) : take_part(pass, own->whole, part);
    if (own->needs & NEEDS_WHOLE && is_joined)
        own->whole = emit_concat(own->parts, 2, last_axis(x));
}

static void separate(void *context)
{
    const separator *pass = context;
    find_apart(pass);
    for (size_t i = pass->count; i-- > 0;)
        if (note_of(pass, pass->nodes[i])->needs)
            pass_needs_back(pass, pass->nodes[i]);
    for (size_t i = 0; i < pass->count; i++)
        if (note_of(pass, pass->nodes[i])->needs)
            make(pass, pass->nodes[i]);
    for (size_t i = 0; i < pass->original->output_count; i++)
        pass->result->outputs[i] = note_of(pass, pass->original->outputs[i])->whole;
}

void complex_separate_parts(graph *owner, const function *original, function *result)
{
    separator pass = {original, result, owner->settings.fold};
    *result = *original;
    pass.nodes =
        graph_ancestors(owner, original->outputs, original->output_count, NULL, &pass.count);
    bool has_transform = false;
    for (size_t i = 0; i < pass.count; i++)
        has_transform |= is_transform(&pass, pass.nodes[i]);
    if (!has_transform)
        return;
    pass.notes = graph_alloc(owner, original->graph->node_count, sizeof(note));
    result->outputs = graph_alloc(owner, original->output_count, sizeof(node *));
    result->graph = graph_create(original->graph->settings);
    graph_require(owner, result->graph);
    result->graph->settings.ranks = owner->settings.ranks;
    result->graph->other_bytes = owner->other_bytes;
    weft_error *error = graph_guard(result->graph, separate, &pass);
    owner->other_bytes += result->graph->arena.total;
    graph_check(owner, error);
}
