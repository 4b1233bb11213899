#include "graph/program/gradient_body.h"

#include <stdlib.h>

#include "graph/program/liveness.h"

/* Gradients of gradients can double a program each time, so its growth has a limit. */
enum { SPARE_SLOTS = 1 << 20, MAX_GROWTH = 32 };

/* A statement that y needs, in the Gradient's block or in one around it. */
typedef struct ancestor {
    size_t block_index;
    const statement *statement;
} ancestor;

typedef struct expansion {
    resolver *resolver;
    size_t slot_limit;
    size_t stamp; /* of the Gradient that is being expanded */
    ancestor *ancestors;
    size_t ancestor_count, ancestor_capacity;
} expansion;

static bool is_copied(const expansion *expansion, size_t slot)
{
    return expansion->resolver->notes[slot].copied == expansion->stamp;
}

static size_t copy_of(const expansion *expansion, size_t slot)
{
    return is_copied(expansion, slot) ? expansion->resolver->notes[slot].copy : slot;
}

/* Adds a copy of a slot. Only the first copy of a slot is read: one of the xs or zs stays the
 * body's input, even if its producer is copied for the sake of another output. */
static weft_error *copy_slot(expansion *expansion, size_t slot, const block *owner, size_t *copy)
{
    resolver *resolver = expansion->resolver;
    if (resolver->program->slot_count > expansion->slot_limit)
        return error_new(WEFT_UNSUPPORTED, "the model's gradients take more than %zu values",
                         expansion->slot_limit);
    TRY(resolver_add_slot(resolver, resolver->program->slots[slot].name, owner, copy));
    if (!is_copied(expansion, slot)) {
        resolver->notes[slot].copied = expansion->stamp;
        resolver->notes[slot].copy = *copy;
    }
    return NULL;
}

/* copy_writes and copy_reads each replace a list of slots with its copy. */

static weft_error *copy_writes(expansion *expansion, size_t **slots, size_t count,
                               const block *owner)
{
    const size_t *originals = *slots;
    TRY(resolver_slots(expansion->resolver, count, slots));
    for (size_t i = 0; i < count; i++)
        if (originals[i])
            TRY(copy_slot(expansion, originals[i], owner, &(*slots)[i]));
    return NULL;
}

static weft_error *copy_reads(expansion *expansion, size_t **slots, size_t count)
{
    const size_t *originals = *slots;
    TRY(resolver_slots(expansion->resolver, count, slots));
    for (size_t i = 0; i < count; i++)
        (*slots)[i] = copy_of(expansion, originals[i]);
    return NULL;
}

static weft_error *add_body(resolver *resolver, const weft_graph *source, int depth, block **body)
{
    if (depth > MAX_NESTING)
        return error_new(WEFT_UNSUPPORTED, "bodies and gradients are nested more than %d deep",
                         MAX_NESTING);
    *body = resolver_add_block(resolver, source);
    return *body ? NULL : error_no_memory();
}

static weft_error *reserve_statements(resolver *resolver, block *body, size_t count)
{
    body->statements = arena_alloc(&resolver->program->arena, count, sizeof *body->statements);
    return body->statements ? NULL : error_no_memory();
}

static weft_error *copy_body(expansion *expansion, block **body, int depth);

static weft_error *append_copy(expansion *expansion, const statement *original, block *owner,
                               int depth)
{
    statement *copy = &owner->statements[owner->statement_count++];
    *copy = *original;
    TRY(copy_reads(expansion, &copy->inputs, copy->input_count));
    TRY(copy_reads(expansion, &copy->captures, copy->capture_count));
    for (size_t i = 0; i < body_count(copy); i++)
        TRY(copy_body(expansion, &copy->bodies[i], depth + 1));
    return copy_writes(expansion, &copy->outputs, copy->output_count, owner);
}

static weft_error *copy_body(expansion *expansion, block **body, int depth)
{
    const block *original = *body;
    TRY(add_body(expansion->resolver, original->source, depth, body));
    block *copy = *body;
    copy->inputs = original->inputs;
    copy->input_count = original->input_count;
    copy->outputs = original->outputs;
    copy->output_count = original->output_count;
    TRY(copy_writes(expansion, &copy->inputs, copy->input_count, copy));
    TRY(reserve_statements(expansion->resolver, copy, original->statement_count));
    for (size_t i = 0; i < original->statement_count; i++)
        TRY(append_copy(expansion, &original->statements[i], copy, depth));
    return copy_reads(expansion, &copy->outputs, copy->output_count);
}

/* Makes the body's inputs. A z that nothing computes, and that is fed with itself, cuts nothing. It
 * is left to be captured, so that a weight among the zs is still a constant. */
static weft_error *cut_graph(expansion *expansion, statement *gradient, block *body)
{
    resolver *resolver = expansion->resolver;
    size_t x_count = gradient->output_count - 1;
    TRY(resolver_slots(resolver, gradient->input_count, &body->inputs));
    for (size_t i = 0; i < gradient->input_count; i++) {
        size_t cut = gradient->captures[i];
        if (resolver->notes[cut].needed == expansion->stamp)
            return error_new(WEFT_INVALID, "'%s' is listed twice among the xs and zs",
                             resolver->program->slots[cut].name);
        resolver->notes[cut].needed = expansion->stamp;
        if (i >= x_count && gradient->inputs[i] == cut && !resolver->notes[cut].producer)
            continue;
        gradient->inputs[body->input_count] = gradient->inputs[i];
        TRY(copy_slot(expansion, cut, body, &body->inputs[body->input_count++]));
    }
    gradient->input_count = body->input_count;
    return NULL;
}

static weft_error *need(expansion *expansion, size_t slot)
{
    resolver *resolver = expansion->resolver;
    const statement *producer = resolver->notes[slot].producer;
    if (!producer || resolver->notes[slot].needed == expansion->stamp)
        return NULL;
    for (size_t i = 0; i < producer->output_count; i++)
        resolver->notes[producer->outputs[i]].needed = expansion->stamp;
    if (!arena_reserve(&resolver->scratch, &expansion->ancestors, &expansion->ancestor_capacity,
                       expansion->ancestor_count + 1, sizeof(ancestor)))
        return error_no_memory();
    expansion->ancestors[expansion->ancestor_count++] =
        (ancestor){resolver->program->slots[slot].owner->index, producer};
    return NULL;
}

/* Sorts outer blocks first, and the statements of one block in their own order. */
static int compare_ancestors(const void *left, const void *right)
{
    const ancestor *a = left;
    const ancestor *b = right;
    if (a->block_index != b->block_index)
        return a->block_index < b->block_index ? -1 : 1;
    return (a->statement > b->statement) - (a->statement < b->statement);
}

static weft_error *find_ancestors(expansion *expansion, size_t y)
{
    expansion->ancestor_count = 0;
    TRY(need(expansion, y));
    for (size_t i = 0; i < expansion->ancestor_count; i++) {
        const statement *reader = expansion->ancestors[i].statement;
        for (size_t j = 0; j < statement_read_count(reader); j++)
            TRY(need(expansion, statement_read_at(reader, j)));
    }
    if (expansion->ancestor_count)
        qsort(expansion->ancestors, expansion->ancestor_count, sizeof(ancestor), compare_ancestors);
    return NULL;
}

static bool reads_a_copy(const expansion *expansion, const statement *statement)
{
    for (size_t i = 0; i < statement_read_count(statement); i++)
        if (is_copied(expansion, statement_read_at(statement, i)))
            return true;
    return false;
}

static weft_error *expand_gradient(expansion *expansion, statement *gradient, int body_depth)
{
    resolver *resolver = expansion->resolver;
    size_t y = gradient->captures[gradient->capture_count - 1];
    expansion->stamp = ++resolver->last_stamp;
    TRY(add_body(resolver, NULL, body_depth, &gradient->bodies[0]));
    block *body = gradient->bodies[0];
    TRY(cut_graph(expansion, gradient, body));
    TRY(find_ancestors(expansion, y));
    TRY(reserve_statements(resolver, body, expansion->ancestor_count));
    for (size_t i = 0; i < expansion->ancestor_count; i++)
        if (reads_a_copy(expansion, expansion->ancestors[i].statement))
            TRY(append_copy(expansion, expansion->ancestors[i].statement, body, body_depth));
    TRY(resolver_slots(resolver, 1, &body->outputs));
    body->outputs[body->output_count++] = copy_of(expansion, y);
    return NULL;
}

/* Expands the Gradients in order, so that whatever one copies has been expanded already. */
static weft_error *expand_block(expansion *expansion, block *block, int depth)
{
    for (size_t i = 0; i < block->statement_count; i++) {
        statement *current = &block->statements[i];
        for (size_t j = 0; j < body_count(current); j++)
            TRY(model_node_context(expand_block(expansion, current->bodies[j], depth + 1),
                                   current->source));
        if (current->entry->region == REGION_GRADIENT)
            TRY(model_node_context(expand_gradient(expansion, current, depth + 1),
                                   current->source));
        TRY(liveness_capture(expansion->resolver, current));
    }
    return NULL;
}

weft_error *gradients_expand(resolver *resolver)
{
    expansion expansion = {resolver, SPARE_SLOTS + MAX_GROWTH * resolver->program->slot_count};
    return expand_block(&expansion, resolver->program->main, 0);
}

/* Sharing the forward pass. A statement of a Gradient's body has a twin when the Gradient's block
 * has an earlier statement, made from the same node, that reads the same values. */

typedef struct sharing {
    resolver *resolver;
    const block *owner;
    slot_list outputs, body_outputs;
} sharing;

static size_t original_of(const resolver *resolver, size_t slot)
{
    while (resolver->notes[slot].original)
        slot = resolver->notes[slot].original;
    return slot;
}

static size_t replacement_of(const resolver *resolver, size_t slot)
{
    while (resolver->notes[slot].replacement)
        slot = resolver->notes[slot].replacement;
    return slot;
}

static digest source_key(const statement *statement)
{
    uintptr_t address = (uintptr_t)statement->source;
    return digest_of(&address, sizeof address);
}

static bool reads_the_same(const resolver *resolver, const statement *a, const statement *b)
{
    if (statement_read_count(a) != statement_read_count(b))
        return false;
    for (size_t i = 0; i < statement_read_count(a); i++)
        if (original_of(resolver, statement_read_at(a, i)) !=
            original_of(resolver, statement_read_at(b, i)))
            return false;
    return true;
}

/* Makes `inner` an output of the Gradient's body, which later statements read in place of `outer`.
 * If none does, the output is pruned. */
static weft_error *share_value(sharing *sharing, size_t inner, size_t outer)
{
    resolver *resolver = sharing->resolver;
    size_t shared = sharing->outputs.items[0];
    size_t result = replacement_of(resolver, inner);
    if (result != sharing->body_outputs.items[0]) {
        TRY(resolver_add_slot(resolver, resolver->program->slots[outer].name, sharing->owner,
                              &shared));
        TRY(resolver_append(resolver, &sharing->outputs, shared));
        TRY(resolver_append(resolver, &sharing->body_outputs, result));
    }
    resolver->notes[inner].original = outer;
    resolver->notes[shared].original = outer;
    resolver->notes[outer].replacement = shared;
    return NULL;
}

static weft_error *share_statement(sharing *sharing, const statement *inner, const statement *twin)
{
    size_t count = inner->output_count;
    if (inner->entry->region == REGION_GRADIENT)
        count -= inner->bodies[0]->output_count - 1; /* twins may share other forward values */
    for (size_t i = 0; i < count; i++)
        if (inner->outputs[i])
            TRY(share_value(sharing, inner->outputs[i], twin->outputs[i]));
    return NULL;
}

static weft_error *share_gradient(resolver *resolver, const block *owner, statement *gradient,
                                  const table *earlier)
{
    block *body = gradient->bodies[0];
    sharing sharing = {resolver,
                       owner,
                       {gradient->outputs, gradient->output_count, gradient->output_count},
                       {body->outputs, body->output_count, body->output_count}};
    for (size_t i = 0; i < body->input_count; i++)
        resolver->notes[body->inputs[i]].original = gradient->inputs[i];
    for (size_t i = 0; i < body->statement_count; i++) {
        const statement *inner = &body->statements[i];
        const statement *twin = table_get(earlier, source_key(inner));
        if (twin && reads_the_same(resolver, inner, twin))
            TRY(share_statement(&sharing, inner, twin));
    }
    gradient->outputs = sharing.outputs.items;
    gradient->output_count = sharing.outputs.count;
    body->outputs = sharing.body_outputs.items;
    body->output_count = sharing.body_outputs.count;
    return NULL;
}

static void redirect(const resolver *resolver, size_t *slots, size_t count)
{
    for (size_t i = 0; i < count; i++)
        slots[i] = replacement_of(resolver, slots[i]);
}

/* A body is shared within itself before its inputs are equated with the statement's. Inside the
 * body they are separate variables, even where two of them are fed one value. */
static weft_error *share_block(resolver *resolver, block *block, table *earlier)
{
    for (size_t i = 0; i < block->statement_count; i++) {
        statement *current = &block->statements[i];
        redirect(resolver, current->inputs, current->input_count);
        for (size_t j = 0; j < body_count(current); j++)
            TRY(gradients_share(resolver, current->bodies[j]));
        if (current->entry->region == REGION_GRADIENT)
            TRY(share_gradient(resolver, block, current, earlier));
        if (!table_put(earlier, source_key(current), current))
            return error_no_memory();
    }
    redirect(resolver, block->outputs, block->output_count);
    return NULL;
}

weft_error *gradients_share(resolver *resolver, block *block)
{
    table earlier = {0};
    weft_error *error = share_block(resolver, block, &earlier);
    table_free(&earlier);
    return error;
}
