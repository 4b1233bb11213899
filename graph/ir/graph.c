#include "graph/ir/graph.h"

#include <stdlib.h>
#include <string.h>

/* One op can make many nodes, so without a limit a small model could fill the memory with them. */
enum { MAX_PRIMITIVES = 8 * MAX_NODES };

graph *graph_create(graph_settings settings)
{
    graph *graph = memory_zeroed(1, sizeof *graph);
    if (graph)
        graph->settings = settings;
    return graph;
}

void graph_free(graph *graph)
{
    if (!graph)
        return;
    table_free(&graph->by_digest);
    memory_free(graph->nodes);
    arena_free(&graph->arena);
    memory_free(graph);
}

weft_error *graph_guard(graph *graph, void (*build)(void *context), void *context)
{
    jmp_buf escape;
    jmp_buf *outer = graph->escape;
    graph->escape = &escape;
    if (!setjmp(escape))
        build(context);
    graph->escape = outer;
    weft_error *error = graph->error;
    graph->error = NULL;
    return model_node_context(error, graph->origin);
}

void graph_raise(graph *graph, weft_error *error)
{
    graph->error = error;
    longjmp(*graph->escape, 1);
}

void graph_fail(graph *graph, weft_code code, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    weft_error *error = error_newv(code, format, arguments);
    va_end(arguments);
    graph_raise(graph, error);
}

void *graph_alloc(graph *graph, size_t count, size_t size)
{
    size_t limit = graph->settings.memory_limit;
    graph_check(graph, bytes_check((double)count * (double)size, limit));
    if (graph->other_bytes + graph->arena.total > limit - count * size)
        graph_fail(graph, WEFT_MEMORY, "planning needs over %s of memory, which passes the limit",
                   bytes_text((double)limit).text);
    void *memory = arena_alloc(&graph->arena, count, size);
    graph_require(graph, memory);
    return memory;
}

void graph_reserve(graph *graph, void *items, size_t *capacity, size_t count, size_t item_size)
{
    graph_require(graph, arena_reserve(&graph->arena, items, capacity, count, item_size));
}

void node_list_add(graph *graph, node_list *list, node *x)
{
    graph_reserve(graph, &list->items, &list->capacity, list->count + 1, sizeof(node *));
    list->items[list->count++] = x;
}

static digest digest_draft(const node *draft)
{
    int64_t head[MAX_RANK + 2] = {draft->kind, draft->dtype};
    memcpy(head + 2, draft->shape.dims, (size_t)draft->shape.rank * sizeof *head);
    digest result = digest_of(head, (size_t)(draft->shape.rank + 2) * sizeof *head);
    if (draft->parameters)
        result = digest_add(result, draft->parameters, sizeof *draft->parameters);
    const cyclic_layout *layout = &draft->cyclic;
    int64_t tiles[] = {layout->tile_rows,    layout->tile_columns, layout->first_row,
                       layout->first_column, layout->ranks,        layout->is_lower,
                       layout->is_shared,    layout->run,          layout->is_urgent};
    if (layout->tile_rows)
        result = digest_add(result, tiles, sizeof tiles);
    for (int i = 0; i < draft->input_count; i++)
        result = digest_join(result, draft->inputs[i]->digest);
    return draft->kind == NODE_VARIABLE ? digest_join(result, digest_unique()) : result;
}

/* Parameters are large and mostly alike, so nodes share them. */
static const node_parameters *intern(graph *graph, const node_parameters *parameters)
{
    digest key = digest_add((digest){0}, parameters, sizeof *parameters);
    node_parameters *shared = table_get(&graph->by_digest, key);
    if (!shared) {
        shared = graph_alloc(graph, 1, sizeof *shared);
        *shared = *parameters;
        graph_require(graph, table_put(&graph->by_digest, key, shared));
    }
    return shared;
}

node *graph_add(graph *graph, const node *draft)
{
    graph_check(graph, shape_check(&draft->shape));
    digest key = draft->kind == NODE_CONSTANT ? draft->digest : digest_draft(draft);
    node *added = table_get(&graph->by_digest, key);
    if (added)
        return added;
    if (graph->node_count >= MAX_PRIMITIVES)
        graph_fail(graph, WEFT_UNSUPPORTED, "a stage is limited to %d primitives", MAX_PRIMITIVES);

    added = graph_alloc(graph, 1, sizeof *added);
    *added = (node){.graph = graph,
                    .id = graph->node_count,
                    .kind = draft->kind,
                    .dtype = draft->dtype,
                    .shape = draft->shape,
                    .input_count = draft->input_count,
                    .inputs = graph_alloc(graph, (size_t)draft->input_count, sizeof(node *)),
                    .parameters = draft->parameters ? intern(graph, draft->parameters) : NULL,
                    .origin = graph->origin,
                    .digest = key,
                    .cyclic = draft->cyclic,
                    .constant = draft->kind != NODE_INPUT &&
                                !(draft->parameters && draft->parameters->is_never_folded)};
    for (int i = 0; i < draft->input_count; i++) {
        added->inputs[i] = draft->inputs[i];
        added->constant &= draft->inputs[i]->constant;
    }
    if (draft->kind == NODE_CONSTANT) {
        added->borrowed = draft->borrowed;
        added->mapped = draft->mapped;
        added->data = draft->borrowed ? draft->data
                                      : arena_copy(&graph->arena, draft->data, node_bytes(added));
        graph_require(graph, added->data);
    }
    graph_require(graph, memory_reserve(&graph->nodes, &graph->node_capacity, graph->node_count + 1,
                                        sizeof(node *)) &&
                             table_put(&graph->by_digest, key, added));
    graph->nodes[graph->node_count++] = added;
    graph->has_sparse |= added->kind == NODE_SPARSE || added->kind == NODE_COO_PRODUCT;
    return added;
}

static int by_id(const void *a, const void *b)
{
    size_t first = (*(node *const *)a)->id;
    size_t second = (*(node *const *)b)->id;
    return (first > second) - (first < second);
}

/* Sorts the nodes of one search. Much of a graph is quicker to pick out of its list. */
static void put_in_order(node **found, size_t count)
{
    enum { NODES_PER_FOUND = 8 };
    const graph *graph = count ? found[0]->graph : NULL;
    if (!graph || NODES_PER_FOUND * count < graph->node_count) {
        qsort(found, count, sizeof(node *), by_id);
        return;
    }
    for (size_t i = 0, placed = 0; placed < count; i++)
        if (graph->nodes[i]->visit == graph->visit)
            found[placed++] = graph->nodes[i];
}

node **graph_ancestors(graph *owner, node *const *roots, size_t root_count, const table *stop,
                       size_t *count)
{
    node **found = NULL;
    size_t capacity = 0;
    size_t visit = root_count ? ++roots[0]->graph->visit : 0;
    node *const *next = roots;
    size_t next_count = root_count;
    *count = 0;
    for (size_t done = 0;; done++) {
        graph_reserve(owner, &found, &capacity, *count + next_count + 1, sizeof(node *));
        for (size_t i = 0; i < next_count; i++)
            if (next[i]->visit != visit) {
                next[i]->visit = visit;
                found[(*count)++] = next[i];
            }
        if (done == *count)
            break;
        const node *current = found[done];
        bool is_leaf = current->data || (stop && table_get(stop, current->digest));
        next = current->inputs;
        next_count = is_leaf ? 0 : (size_t)current->input_count;
    }
    put_in_order(found, *count);
    return found;
}

int rank_grid_rows(rank_grid shape, int rank_count)
{
    int rows = 1;
    for (int other = 2; other * other <= rank_count && shape == RANKS_IN_A_SQUARE; other++)
        rows = rank_count % other ? rows : other;
    return shape == RANKS_IN_A_COLUMN && rank_count ? rank_count : rows;
}

bool node_is_reproducible_map(const node *x)
{
    /* The functions up to this cost are sums, products and choices, which every device rounds
     * alike. Each device has its own quotients, roots and transcendental functions. */
    enum { MOST_PORTABLE_COST = 2 };
    return x->kind == NODE_MAP &&
           (!x->graph->settings.has_accelerators ||
            scalar_table[x->parameters->function].cost <= MOST_PORTABLE_COST);
}

const char *node_kind_name(const node *x)
{
    static const char *const others[NODE_KIND_COUNT] = {[NODE_RESHAPE] = "reshape",
                                                        [NODE_TRANSPOSE] = "transpose",
                                                        [NODE_BROADCAST] = "broadcast",
                                                        [NODE_SLICE] = "slice",
                                                        [NODE_VARIABLE] = "variable",
                                                        [NODE_INPUT] = "input",
                                                        [NODE_CONSTANT] = "constant",
                                                        [NODE_SEQUENCE] = "sequence",
                                                        [NODE_SPARSE] = "sparse",
                                                        [NODE_BAND] = "band",
                                                        [NODE_DIAGONAL] = "diagonal",
                                                        [NODE_SOLVE] = "solve",
                                                        [NODE_DETERMINANT] = "determinant",
                                                        [NODE_QR] = "qr",
                                                        [NODE_CHOLESKY_ADJOINT] =
                                                            "cholesky_adjoint"};
    if (x->kind == NODE_MAP)
        return scalar_table[x->parameters->function].name;
    if ((int)x->kind < PRIMITIVE_COUNT)
        return primitive_names[x->kind];
    return others[x->kind];
}
