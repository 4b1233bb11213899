/* The loop that LU and QR share: factor a panel, and apply it to all the columns to its right. Each
 * panel finishes as many rows as it has columns. */
#pragma once

#include "graph/tiled/blocking.h"

/* Both get x, some columns from the diagonal block of panel k down, and its site. */
typedef struct panel_method {
    void (*factor)(void *state, int64_t k, node *x, site at);
    /* Applies panel k to x, and returns the rows below those that it finishes. */
    node *(*apply)(void *state, int64_t k, node *x, site at);
} panel_method;

void sweep_panels(node *a, const blocking *cuts, panel_method method, void *state);
