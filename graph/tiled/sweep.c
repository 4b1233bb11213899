#include "graph/tiled/sweep.h"

#include "graph/tiled/blocks.h"

/* The rows and columns of a strip that are not finished. */
typedef struct trailing_strip {
    node *value; /* NULL until its first update */
    span columns;
} trailing_strip;

static node *columns_in(node *a, const trailing_strip *strip, span columns, site at)
{
    return strip->value
               ? emit_columns(strip->value, columns.first - strip->columns.first, columns.count)
               : part_of(a, (area){{0, rows_of(a)}, columns}, at);
}

/* A panel is updated and factored ahead of the other columns' update, and so overlaps with it. */
void sweep_panels(node *a, const blocking *cuts, panel_method method, void *state)
{
    int64_t n = columns_of(a), count = divide_up(n, cuts->strip);
    trailing_strip *strips = graph_alloc(a->graph, (size_t)count, sizeof *strips);
    for (int64_t i = 0; i < count; i++)
        strips[i].columns = span_at(n, cuts->strip, i);
    for (int64_t k = 0; k * cuts->panel < n; k++) {
        span panel = span_at(n, cuts->panel, k);
        int64_t own = panel.first / cuts->strip;
        site at = {cuts, max_int(panel.first - cuts->panel, 0), panel.first, .is_urgent = true};
        node *x = columns_in(a, &strips[own], panel, at);
        method.factor(state, k, k ? method.apply(state, k - 1, x, at) : x,
                      (site){cuts, panel.first, panel.first, .is_urgent = true});
        at.is_urgent = false;
        for (int64_t i = own; i < count && k; i++) {
            span columns = span_meet(strips[i].columns, span_between(span_end(panel), n));
            if (!columns.count)
                continue;
            at.column = columns.first;
            x = columns_in(a, &strips[i], columns, at);
            strips[i] = (trailing_strip){method.apply(state, k - 1, x, at), columns};
        }
    }
}
