/* The state that is shared by the passes that make a program. graph/program/program.c turns names
 * into slots and checks each node. graph/program/gradient_body.h gives each Gradient statement its
 * body. graph/program/liveness.h finds captures, sorts, drops dead code and records last uses. */
#pragma once

#include "graph/program/program.h"

/* What the passes know of one slot. Each pass takes a new stamp, and a flag is set if it equals
 * that stamp, so that no pass has to clear the flags. */
typedef struct slot_notes {
    const statement *producer; /* NULL for an input or a constant; stale after liveness_prune */
    bool constant;
    size_t captured, live, needed, copied; /* flags, as stamps */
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
