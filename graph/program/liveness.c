#include "graph/program/liveness.h"

static weft_error *capture(resolver *resolver, const block *body, size_t slot, slot_list *captures)
{
    slot_notes *notes = &resolver->notes[slot];
    if (!slot || resolver->program->slots[slot].owner == body ||
        notes->captured == resolver->last_stamp)
        return NULL;
    notes->captured = resolver->last_stamp;
    return resolver_append(resolver, captures, slot);
}

weft_error *liveness_capture(resolver *resolver, statement *statement)
{
    slot_list captures = {0};
    resolver->last_stamp++;
    for (size_t which = 0; which < body_count(statement); which++) {
        const block *body = statement->bodies[which];
        for (size_t i = 0; i < body->statement_count; i++)
            for (size_t j = 0; j < statement_read_count(&body->statements[i]); j++)
                TRY(capture(resolver, body, statement_read_at(&body->statements[i], j), &captures));
        for (size_t i = 0; i < body->output_count; i++)
            TRY(capture(resolver, body, body->outputs[i], &captures));
    }
    statement->captures = captures.items;
    statement->capture_count = captures.count;
    return NULL;
}

/* Sorting */

/* The state of one statement in a depth-first search. The search's stack is linked through
 * `reader`. */
typedef struct search_frame {
    enum { UNSEEN, OPEN, PLACED } state;
    size_t next_read;
    struct search_frame *reader;
} search_frame;

static void note_producers(resolver *resolver, const block *block)
{
    for (size_t i = 0; i < block->statement_count; i++)
        for (size_t j = 0; j < block->statements[i].output_count; j++)
            if (block->statements[i].outputs[j])
                resolver->notes[block->statements[i].outputs[j]].producer = &block->statements[i];
}

/* Places a statement after everything of its block that it needs. */
static weft_error *place(const resolver *resolver, const block *block, search_frame *visits,
                         search_frame *top, statement **next_place)
{
    while (top) {
        const statement *current = &block->statements[top - visits];
        top->state = OPEN;
        if (top->next_read == statement_read_count(current)) {
            *(*next_place)++ = *current;
            top->state = PLACED;
            top = top->reader;
            continue;
        }
        size_t read = statement_read_at(current, top->next_read++);
        const slot *slot = &resolver->program->slots[read];
        const statement *producer = resolver->notes[read].producer;
        if (!producer || slot->owner != block)
            continue;
        search_frame *needed = &visits[producer - block->statements];
        if (needed->state == OPEN)
            return model_node_context(error_new(WEFT_INVALID,
                                                "the graph has a cycle: the node needs '%s', "
                                                "which depends on the node",
                                                slot->name),
                                      current->source);
        if (needed->state == UNSEEN) {
            needed->reader = top;
            top = needed;
        }
    }
    return NULL;
}

weft_error *liveness_sort(resolver *resolver, block *block)
{
    size_t count = block->statement_count;
    search_frame *visits = arena_alloc(&resolver->scratch, count, sizeof *visits);
    statement *sorted = arena_alloc(&resolver->program->arena, count, sizeof *sorted);
    if (!visits || !sorted)
        return error_no_memory();
    note_producers(resolver, block);
    statement *next_place = sorted;
    for (size_t i = 0; i < count; i++)
        if (visits[i].state == UNSEEN)
            TRY(place(resolver, block, visits, &visits[i], &next_place));
    block->statements = sorted;
    note_producers(resolver, block);
    return NULL;
}

/* Dead code */

static bool is_live(const resolver *resolver, const statement *statement, size_t stamp)
{
    for (size_t i = 0; i < statement->output_count; i++)
        if (statement->outputs[i] && resolver->notes[statement->outputs[i]].live == stamp)
            return true;
    return false;
}

static void drop_unread_forward_values(const resolver *resolver, statement *gradient, size_t stamp)
{
    block *body = gradient->bodies[0];
    size_t x_count = gradient->output_count - body->output_count;
    size_t kept = 1;
    for (size_t i = 1; i < body->output_count; i++) {
        if (resolver->notes[gradient->outputs[x_count + i]].live != stamp)
            continue;
        gradient->outputs[x_count + kept] = gradient->outputs[x_count + i];
        body->outputs[kept++] = body->outputs[i];
    }
    body->output_count = kept;
    gradient->output_count = x_count + kept;
}

static weft_error *prune_block(resolver *resolver, block *block, size_t stamp)
{
    for (size_t i = 0; i < block->output_count; i++)
        resolver->notes[block->outputs[i]].live = stamp;
    size_t first_kept = block->statement_count;
    for (size_t i = block->statement_count; i-- > 0;) {
        statement *current = &block->statements[i];
        if (!is_live(resolver, current, stamp))
            continue;
        for (size_t j = 0; j < current->input_count; j++)
            resolver->notes[current->inputs[j]].live = stamp;
        if (current->entry->region == REGION_GRADIENT)
            drop_unread_forward_values(resolver, current, stamp);
        for (size_t j = 0; j < body_count(current); j++)
            TRY(prune_block(resolver, current->bodies[j], stamp));
        TRY(liveness_capture(resolver, current));
        block->statements[--first_kept] = *current;
    }
    block->statements += first_kept;
    block->statement_count -= first_kept;
    return NULL;
}

weft_error *liveness_prune(resolver *resolver)
{
    return prune_block(resolver, resolver->program->main, ++resolver->last_stamp);
}

/* Last uses */

static void note_use(program *program, const block *block, size_t read, size_t index)
{
    if (program->slots[read].owner == block)
        program->slots[read].last_use = (ptrdiff_t)index;
}

static void count_later_loops(block *block)
{
    for (size_t i = block->statement_count, count = 0; i-- > 0;) {
        region_kind region = block->statements[i].entry->region;
        block->statements[i].later_loops = count;
        count += region == REGION_LOOP || region == REGION_SCAN;
    }
}

static void find_last_uses(resolver *resolver, block *block)
{
    for (size_t i = 0; i < block->statement_count; i++) {
        statement *current = &block->statements[i];
        for (size_t j = 0; j < statement_read_count(current); j++)
            note_use(resolver->program, block, statement_read_at(current, j), i);
        size_t kept = 0;
        for (size_t j = 0; j < current->capture_count; j++)
            if (!resolver->notes[current->captures[j]].constant)
                current->captures[kept++] = current->captures[j];
        current->capture_count = kept;
    }
    for (size_t i = 0; i < block->output_count; i++)
        note_use(resolver->program, block, block->outputs[i], block->statement_count);
}

/* Appends the slots that end in this block, and that no later statement of it has read. */
static weft_error *add_last_reads(resolver *resolver, const block *block, const size_t *slots,
                                  size_t count, slot_list *list)
{
    for (size_t i = 0; i < count; i++) {
        slot_notes *notes = &resolver->notes[slots[i]];
        bool ends_here = resolver->program->slots[slots[i]].owner == block ||
                         notes->needed == resolver->last_stamp;
        if (ends_here && !notes->constant && notes->live != resolver->last_stamp)
            TRY(resolver_append(resolver, list, slots[i]));
        notes->live = resolver->last_stamp;
    }
    return NULL;
}

/* `choice` is the If that has the block as a branch, or NULL. */
static weft_error *find_last_reads(resolver *resolver, block *block, const statement *choice)
{
    size_t stamp = ++resolver->last_stamp;
    for (size_t i = 0; choice && i < choice->last_capture_count; i++)
        resolver->notes[choice->last_reads[i]].needed = stamp;
    for (size_t i = 0; i < block->output_count; i++)
        resolver->notes[block->outputs[i]].live = stamp;
    for (size_t i = block->statement_count; i-- > 0;) {
        statement *current = &block->statements[i];
        slot_list list = {0};
        TRY(add_last_reads(resolver, block, current->captures, current->capture_count, &list));
        current->last_capture_count = list.count;
        TRY(add_last_reads(resolver, block, current->inputs, current->input_count, &list));
        current->last_reads = list.items;
        current->last_read_count = list.count;
    }
    return NULL;
}

static weft_error *finish_block(resolver *resolver, block *block, const statement *choice)
{
    count_later_loops(block);
    find_last_uses(resolver, block);
    TRY(find_last_reads(resolver, block, choice));
    for (size_t i = 0; i < block->statement_count; i++) {
        statement *current = &block->statements[i];
        region_kind region = current->entry->region;
        for (size_t j = 0; j < body_count(current); j++) {
            struct block *body = current->bodies[j];
            body->loop = region_repeats(region) ? body : block->loop;
            TRY(finish_block(resolver, body, region == REGION_IF ? current : NULL));
        }
    }
    return NULL;
}

weft_error *liveness_finish(resolver *resolver)
{
    return finish_block(resolver, resolver->program->main, NULL);
}
