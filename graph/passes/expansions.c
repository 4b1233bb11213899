#include "graph/passes/expansions.h"

enum {
    LARGE_COUNT = 1 << 15,
    GROWTH = 16,
    /* As maps and a sum, a product takes 3 times as long as in its own kernel if a side is short,
     * and up to 9 times if that is narrow. So it is taken so only where it has the look of pairs,
     * whose matrix would be large, and not that of a network's layer. */
    NARROW_SIDE = 32,
    LONG_SIDE = 1024,
    VAST_SIDE = 4096,
    MOST_ASPECT = 4
};

static expansion_note *note_of(const expansions *found, const node *x)
{
    while (node_is_view(x) && !x->data)
        x = x->inputs[0];
    return &found->notes[x->id];
}

expansion_note *expansion_family(expansion_note *note)
{
    while (note->parent) {
        note->parent = note->parent->parent ? note->parent->parent : note->parent;
        note = note->parent;
    }
    return note;
}

static bool is_small_beside(const node *x, int64_t count)
{
    return node_count(x) <= count / GROWTH;
}

bool expansion_is_recomputed(const expansions *found, const node *x, int64_t reader_count)
{
    expansion_role role = found->notes[x->id].role;
    return role == ROLE_EXPANSION || (role == ROLE_PLAIN && !is_small_beside(x, reader_count));
}

int64_t node_volume(const node *x)
{
    int64_t count = node_count(x);
    for (int i = 0; i < x->input_count; i++)
        count = max_int(count, node_count(x->inputs[i]));
    return count;
}

static int64_t last_length(const node *x)
{
    return x->shape.dims[x->shape.rank - 1];
}

double node_work(const node *x)
{
    if (x->kind == NODE_MATMUL)
        return 2 * (double)node_count(x) * (double)last_length(x->inputs[0]);
    double cost = x->kind == NODE_MAP ? scalar_table[node_function(x)].cost : !node_is_view(x);
    return cost * (double)node_volume(x);
}

static bool is_narrow_product(const node *x)
{
    int64_t sides[] = {x->shape.dims[x->shape.rank - 2], last_length(x), last_length(x->inputs[0])};
    int64_t least = min_int(min_int(sides[0], sides[1]), sides[2]);
    int64_t most = max_int(max_int(sides[0], sides[1]), sides[2]);
    int64_t middle = sides[0] + sides[1] + sides[2] - least - most;
    if (least <= SHORT_AXIS)
        return middle <= SHORT_AXIS || middle >= LONG_SIDE;
    return least <= NARROW_SIDE && middle >= VAST_SIDE && most < MOST_ASPECT * middle &&
           !x->inputs[1]->constant;
}

/* Whether a concat or an embed moves its parts along short axes alone. */
static bool moves_coordinates(const node *x)
{
    bool moves = true;
    for (int axis = 0; axis < x->shape.rank; axis++)
        moves &= x->shape.dims[axis] <= SHORT_AXIS ||
                 (x->shape.dims[axis] == x->inputs[0]->shape.dims[axis] &&
                  (x->kind == NODE_CONCAT || x->parameters->step[axis] == 1));
    return moves;
}

static bool can_be_member(const node *x)
{
    if (x->data || node_volume(x) < LARGE_COUNT)
        return false;
    if (x->kind == NODE_CONCAT || x->kind == NODE_EMBED)
        return moves_coordinates(x);
    return x->kind == NODE_MAP || x->kind == NODE_REDUCE ||
           (x->kind == NODE_MATMUL && is_narrow_product(x));
}

static expansion_role choose_role(const expansions *found, const node *x, int64_t *source_count)
{
    bool reads_expansion = false, reads_large = false;
    for (int i = 0; i < x->input_count; i++) {
        const expansion_note *input = note_of(found, x->inputs[i]);
        if (expansion_is_recomputed(found, input->x, node_volume(x))) {
            *source_count = max_int(*source_count, input->source_count);
            *(input->role == ROLE_EXPANSION ? &reads_expansion : &reads_large) = true;
        } else if (is_small_beside(input->x, node_volume(x))) {
            *source_count = max_int(*source_count, node_count(input->x));
        } else if (input->x->kind == NODE_INPUT || input->x->data) {
            reads_large = true;
        } else {
            return ROLE_NONE;
        }
    }
    bool sums = x->kind == NODE_REDUCE || x->kind == NODE_MATMUL;
    bool grows =
        reads_expansion || (!reads_large && (x->kind == NODE_MAP || x->kind == NODE_MATMUL));
    if (grows && node_count(x) >= LARGE_COUNT && *source_count <= node_count(x) / GROWTH)
        return ROLE_EXPANSION;
    if (reads_expansion)
        return sums && !x->constant ? ROLE_SUM : ROLE_NONE;
    return reads_large && node_is_reproducible_map(x) ? ROLE_PLAIN : ROLE_NONE;
}

static void classify(const expansions *found, const node *x)
{
    expansion_note *own = &found->notes[x->id];
    own->x = x;
    if (node_is_view(x) && !x->data) {
        own->level = found->notes[x->inputs[0]->id].level;
        return;
    }
    own->role = can_be_member(x) ? choose_role(found, x, &own->source_count) : ROLE_NONE;
    bool is_member = own->role == ROLE_EXPANSION || own->role == ROLE_SUM;
    for (int i = 0; i < x->input_count && !x->data; i++) {
        expansion_note *input = note_of(found, x->inputs[i]), *family = expansion_family(input);
        own->level = input->level > own->level ? input->level : own->level;
        if (input->role != ROLE_EXPANSION || family == own)
            continue;
        family->is_open |= !is_member;
        family->parent = is_member ? own : NULL;
        own->is_open |= family->is_open;
    }
    own->level += own->role == ROLE_SUM;
}

/* The gradient of a maximum tests each element for equality with the greatest. */
static bool matches_its_inputs(const node *x)
{
    if (x->kind == NODE_REDUCE)
        return node_function(x) == SCALAR_MAX || node_function(x) == SCALAR_MIN;
    return node_is_call(x, SCALAR_EQUAL) && !x->inputs[0]->constant && !x->inputs[1]->constant;
}

/* Whether every computation of an expansion has the same bits. Those that pairwise.h makes agree
 * with each other, but a sum among them need not agree with the node's own kernel. */
static bool is_reproducible(const node *x, bool is_for_tape)
{
    if (x->kind == NODE_REDUCE || x->kind == NODE_MATMUL)
        return !is_for_tape && !x->graph->settings.has_accelerators;
    return x->kind != NODE_MAP || node_is_reproducible_map(x);
}

expansions expansions_find(graph *owner, node *const *roots, size_t root_count, bool is_for_tape)
{
    expansions found = {0};
    found.nodes = graph_ancestors(owner, roots, root_count, NULL, &found.count);
    found.notes =
        graph_alloc(owner, found.count ? roots[0]->graph->node_count : 0, sizeof(expansion_note));
    for (size_t i = 0; i < found.count; i++)
        classify(&found, found.nodes[i]);
    for (size_t i = 0; i < root_count; i++)
        if (note_of(&found, roots[i])->role == ROLE_EXPANSION)
            expansion_family(note_of(&found, roots[i]))->is_open = true;
    for (size_t i = found.count; i-- > 0;) {
        const node *x = found.nodes[i];
        expansion_note *own = &found.notes[x->id];
        if (own->role != ROLE_EXPANSION && own->role != ROLE_SUM)
            continue;
        bool is_matched = own->role == ROLE_EXPANSION && own->is_matched;
        for (int j = 0; j < x->input_count; j++)
            note_of(&found, x->inputs[j])->is_matched |= is_matched || matches_its_inputs(x);
        expansion_family(own)->is_open |= is_matched && !is_reproducible(x, is_for_tape);
        expansion_family(own)->work += node_work(x);
    }
    for (size_t i = 0; i < found.count; i++) {
        expansion_note *own = &found.notes[found.nodes[i]->id];
        found.sum_count += own->role == ROLE_SUM && !expansion_family(own)->is_open;
    }
    return found;
}
