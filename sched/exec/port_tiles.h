/* Where a group's tasks find the tiles of each port, on this rank.
 *
 * A task reads the tiles that its box meets, and copies them together if they do not lie end to
 * end. Where many tasks would make the same copy, or one would read too many tiles, the rank's part
 * of the tensor is merged first: a few tasks copy it into one piece of memory, once. */
#pragma once

#include "sched/exec/executor.h"

typedef struct port_tiles {
    tensor *tensor;
    tile_copies copies; /* received for this port */
    tile_set *merged;   /* stands for the tensor's tiles, unless it is NULL */
} port_tiles;

static inline tile_set *port_tiles_set(const port_tiles *source)
{
    return source->merged ? source->merged : source->tensor->tiles;
}

/* Makes the tiles of a port ready for the group's tasks. All ranks call this together. The source
 * must be closed even if this fails. */
weft_error *port_tiles_open(executor *executor, const planned_group *group, const port *port,
                            tensor *tensor, port_tiles *source);
void port_tiles_close(executor *executor, port_tiles *source);
