#include "graph/program/resolver.h"

weft_error *resolver_add_slot(resolver *resolver, const char *name, const block *owner,
                              size_t *added)
{
    program *program = resolver->program;
    size_t count = program->slot_count + 1;
    if (!memory_reserve(&program->slots, &resolver->slot_capacity, count, sizeof(slot)) ||
        !memory_reserve(&resolver->notes, &resolver->notes_capacity, count, sizeof(slot_notes)))
        return error_no_memory();
    *added = program->slot_count++;
    program->slots[*added] = (slot){.name = name, .owner = owner, .last_use = -1};
    return NULL;
}

block *resolver_add_block(resolver *resolver, const weft_graph *source)
{
    block *added = arena_alloc(&resolver->program->arena, 1, sizeof *added);
    if (added)
        *added = (block){.index = resolver->program->block_count++, .source = source};
    return added;
}

weft_error *resolver_slots(resolver *resolver, size_t count, size_t **slots)
{
    *slots = arena_alloc(&resolver->program->arena, count, sizeof **slots);
    return *slots ? NULL : error_no_memory();
}

weft_error *resolver_append(resolver *resolver, slot_list *list, size_t slot)
{
    if (!arena_reserve(&resolver->program->arena, &list->items, &list->capacity, list->count + 1,
                       sizeof slot))
        return error_no_memory();
    list->items[list->count++] = slot;
    return NULL;
}
