/* What the passes that make a program share. In their order:
 *
 *   program.c           turns names into slots, and checks each node
 *   program_flow.c      finds captures, sorts, drops what is dead, and records last uses
 *   program_gradient.c  gives each Gradient statement its body
 *
 * Until liveness_finish, captures include constants, since a Gradient may name one among its xs. */
#pragma once

#include "graph/program/program.h"

/* A mark holds for the pass whose stamp it equals, so that no pass has to clear them. */
typedef struct slot_notes {
    const statement *producer; /* NULL for an input or a constant; stale after liveness_prune */
    bool constant;
    size_t captured, live, needed, copied; /* marks */
    size_t copy;                           /* what stands for it in the body being made */
    size_t original;    /* a slot, nearer to the model's own, that has the same value; or 0 */
    size_t replacement; /* what statements from here on read instead; or 0 */
} slot_notes;

typedef struct slot_list {
    size_t *items;
    size_t count, capacity;
} slot_list;

typedef struct resolver {
    program *program;
    arena scratch;
    slot_notes *notes; /* one for each slot; they move when a slot is added */
    size_t slot_capacity, notes_capacity;
    size_t last_stamp;
    size_t node_count; /* in the graphs met so far */
    bool has_gradient;
} resolver;

/* The program owns what these allocate. */
weft_error *resolver_add_slot(resolver *resolver, const char *name, const block *owner,
                              size_t *added);
block *resolver_add_block(resolver *resolver, const weft_graph *source); /* NULL without memory */
weft_error *resolver_slots(resolver *resolver, size_t count, size_t **slots);
weft_error *resolver_append(resolver *resolver, slot_list *list, size_t slot);

static inline size_t body_count(const statement *statement)
{
    return !statement->bodies[0] ? 0 : statement->bodies[1] ? 2 : 1;
}
