#include "sched/layout/fuse.h"

#include <string.h>

enum {
    MOST_VALUES = 64,       /* of one node; planning takes time in proportion */
    MOST_IN_PROGRAM = 1024, /* values; moves have no other limit, and each value is searched for */
    SHORTEST_RUN = 12,      /* of a concat's parts, in elements: vector loops need as many */
    LEAST_PIECEWISE = 1024, /* elements; fewer are quicker copied than taken piece by piece */
    MOST_DEVICE_RANK = 4
};

typedef struct patch_side {
    int axis;
    int64_t place;
    struct patch_side *next;
} patch_side;

static bool is_one_number(const node *x)
{
    return node_count(node_behind_views(x)) == 1;
}

/* The input of a concat that has the most elements. */
static const node *largest_part(const node *x)
{
    const node *largest = x->inputs[0];
    for (int i = 1; i < x->input_count; i++)
        largest = node_count(x->inputs[i]) > node_count(largest) ? x->inputs[i] : largest;
    return largest;
}

/* How many elements a concat or an embed takes from one part at a time, on average, if its result
 * is row-major. An embed's zeros count as a part. */
static int64_t mean_run(const node *x)
{
    int axis = x->shape.rank - 1;
    while (axis > 0 && x->inputs[0]->shape.dims[axis] == x->shape.dims[axis])
        axis--;
    return shape_span(&x->shape, axis, x->shape.rank) / max_int(x->input_count, 2);
}

/* Whether x could be a member, and its readers could reach it through views. */
static bool can_move(const layout *layout, const node *x)
{
    if (!layout->settings.fuse || layout->graph->settings.checks_nan || x->cyclic.tile_rows ||
        layout_folds(layout, x))
        return false;
    if (x->kind == NODE_MAP || !node_maps_indices(x))
        return x->kind == NODE_MAP;
    if (node_is_view(x))
        return layout_of(layout, x->inputs[0])->can_move && !is_one_number(x);
    return !x->parameters->is_row_major &&
           (layout->settings.fuses_small || mean_run(x) >= SHORTEST_RUN);
}

static bool can_be_piecewise(const layout *layout, const node *root)
{
    int long_axes = 0;
    for (int axis = 0; axis < root->shape.rank; axis++)
        long_axes += root->shape.dims[axis] > 1;
    return (layout->settings.fuses_small || node_count(root) >= LEAST_PIECEWISE) &&
           (!layout->graph->settings.has_accelerators || long_axes <= MOST_DEVICE_RANK);
}

/* Growing a program */

static fused_value *value_in(layout *layout, fused_program *program, node *x, const index_map *map)
{
    program_contents *contents = &program->contents;
    map = is_one_number(x) && node_count(program->root.x) > 1 ? NULL : map;
    for (fused_value *value = contents->values; value; value = value->next_in_program)
        if (value->x == x && (!map || !memcmp(value->map, map, sizeof *map)))
            return value;
    fused_value *value = graph_alloc(layout->graph, 1, sizeof *value);
    *value = (fused_value){x, program, map, .next_in_program = contents->values};
    contents->value_count++;
    contents->operand_count++;
    return contents->values = value;
}

static void add_side(layout *layout, fused_program *program, int axis, int64_t place)
{
    patch_side **sides = &program->contents.sides;
    bool is_known = !place || place == program->identity.patch[axis].end;
    for (const patch_side *side = *sides; side && !is_known; side = side->next)
        is_known = side->axis == axis && side->place == place;
    if (is_known)
        return;
    patch_side *side = graph_alloc(layout->graph, 1, sizeof *side);
    *side = (patch_side){axis, place, *sides};
    *sides = side;
}

static fused_value *follow_input(layout *layout, const fused_value *value, int input)
{
    index_map followed;
    if (!index_map_follow(value->map, value->x, input, &followed))
        return NULL;
    for (int axis = 0; axis < followed.rank; axis++) {
        add_side(layout, value->program, axis, followed.patch[axis].begin);
        add_side(layout, value->program, axis, followed.patch[axis].end);
    }
    index_map *map = graph_alloc(layout->graph, 1, sizeof *map);
    *map = followed;
    return value_in(layout, value->program, value->x->inputs[input], map);
}

/* Makes an operand a member, and its inputs operands. */
static void expand(layout *layout, fused_value *value)
{
    program_contents *contents = &value->program->contents;
    const node *x = value->x;
    int read_count = 0;
    value->inputs = graph_alloc(layout->graph, (size_t)x->input_count, sizeof(fused_value *));
    for (int i = 0; i < x->input_count; i++) {
        value->inputs[i] = x->kind == NODE_MAP
                               ? value_in(layout, value->program, x->inputs[i], value->map)
                               : follow_input(layout, value, i);
        read_count += value->inputs[i] != NULL;
    }
    value->next_member = contents->members;
    contents->members = value;
    contents->operand_count--;
    contents->instruction_count += x->kind == NODE_MAP ? 1 : read_count - (x->kind != NODE_EMBED);
    contents->zeros |= x->kind == NODE_EMBED ? DTYPE_BIT(x->dtype) : 0;
}

static int64_t piece_count(const program_contents *contents)
{
    int64_t sides[MAX_RANK] = {0}, count = 1;
    for (const patch_side *side = contents->sides; side; side = side->next)
        sides[side->axis]++;
    for (int axis = 0; axis < MAX_RANK; axis++)
        count = min_int(count * (sides[axis] + 1), INT32_MAX);
    return count;
}

static bool is_within_limits(const layout *layout, const fused_program *program)
{
    const program_contents *contents = &program->contents;
    int most_inputs = layout->graph->settings.has_accelerators ? MAX_INPUTS : MAX_OPERANDS - 1;
    int widenings = layout->half_targets ? MAX_INPUTS : 0;
    return contents->value_count <= MOST_IN_PROGRAM &&
           contents->instruction_count + widenings <= MAX_INSTRUCTIONS &&
           contents->operand_count + __builtin_popcountll(contents->zeros) <= most_inputs &&
           (!contents->sides ||
            (piece_count(contents) <= MAX_PIECES && can_be_piecewise(layout, program->root.x)));
}

/* Tells the nodes of a program's new values that it reads them. */
static void accept(const layout *layout, fused_program *program)
{
    for (fused_value *value = program->contents.values; value != program->accepted.values;
         value = value->next_in_program) {
        node_layout *read = layout_of(layout, value->x);
        value->next_of_node = read->values;
        read->values = value;
    }
    program->accepted = program->contents;
}

/* Makes a node a member of all the programs that read it, or of none. */
static bool join_readers(layout *layout, fused_value *values)
{
    bool fits = true;
    for (fused_value *value = values; value; value = value->next_of_node)
        expand(layout, value);
    for (const fused_value *value = values; value; value = value->next_of_node)
        fits &= is_within_limits(layout, value->program);
    for (fused_value *value = values; value; value = value->next_of_node) {
        value->inputs = fits ? value->inputs : NULL;
        if (fits)
            accept(layout, value->program);
        else
            value->program->contents = value->program->accepted;
    }
    return fits;
}

/* Returns NULL if even the root alone is past the limits. */
static fused_program *start_program(layout *layout, node *root)
{
    fused_program *program = graph_alloc(layout->graph, 1, sizeof *program);
    program->identity = index_map_identity(&root->shape);
    program->root = (fused_value){root, program, &program->identity};
    program->contents.operand_count = 1;
    return join_readers(layout, &program->root) ? program : NULL;
}

/* The choice for each node */

/* How the programs read a node. */
typedef struct reading {
    int count;
    double volume;       /* of all their patches, over the node's elements */
    bool is_repeated;    /* one patch reads elements more than once, as through a broadcast */
    bool shares_program; /* two of the values are in one program */
    bool has_one_program;
    bool has_cyclic_root;
} reading;

static reading reading_of(const node *x, const fused_value *values)
{
    reading reading = {.has_one_program = true};
    for (const fused_value *value = values; value && reading.count++ < MOST_VALUES;
         value = value->next_of_node) {
        double volume =
            value->map ? (double)index_map_volume(value->map) / (double)node_count(x) : 2;
        reading.volume += volume;
        reading.is_repeated |= volume > 1;
        reading.has_one_program &= value->program == values->program;
        reading.has_cyclic_root |= value->program->root.x->cyclic.tile_rows != 0;
        for (const fused_value *other = values; other != value; other = other->next_of_node)
            reading.shares_program |= other->program == value->program;
    }
    return reading;
}

/* Whether a map is one cheap operation on values that are stored in any case, as the scaled
 * cotangent is that a stencil's adjoint reads at each of its points. */
static bool is_cheap_to_repeat(const layout *layout, const node *x)
{
    bool is_cheap = scalar_table[node_function(x)].cost == 1;
    for (int i = 0; i < x->input_count; i++) {
        const node_layout *input = layout_of(layout, x->inputs[i]);
        is_cheap &= !input->can_move || input->uses > 1;
    }
    return is_cheap;
}

static void store_inputs(const layout *layout, const node *x)
{
    for (int i = 0; i < x->input_count; i++)
        layout_of(layout, x->inputs[i])->is_stored = true;
}

/* Decides for a node that only programs read. */
static bool try_to_join(layout *layout, const node *x)
{
    const node_layout *own = layout_of(layout, x);
    reading reading = reading_of(x, own->values);
    if (reading.count > MOST_VALUES || !layout->settings.fuse || layout_folds(layout, x))
        return false;
    if (x->kind != NODE_MAP)
        return own->can_move && own->values->map && !reading.has_cyclic_root &&
               join_readers(layout, own->values);
    if (reading.is_repeated)
        return false;
    if (!reading.shares_program)
        return reading.volume <= 1.25 && join_readers(layout, own->values);
    if (!reading.has_one_program || !is_cheap_to_repeat(layout, x) ||
        !join_readers(layout, own->values))
        return false;
    store_inputs(layout, x);
    return true;
}

/* Whether a part is made by a map that nothing else reads. */
static bool has_own_map(const layout *layout, const node *x)
{
    bool has = false;
    for (int i = 0; i < x->input_count; i++)
        has |= layout_of(layout, x->inputs[i])->ends_own_map;
    return has;
}

/* A stored slice, embed or concat computes the maps that it moves. But where a concat's parts lie
 * end to end and are comparable in size, their own steps write straight into it
 * (sched/plan/plan.c). */
static bool wants_program(const layout *layout, const node *x)
{
    if (x->kind == NODE_MAP)
        return !layout_folds(layout, x) &&
               !(layout->half_targets && node_widens_half(x) && !layout_of(layout, x)->is_output);
    if (!layout_of(layout, x)->can_move || !has_own_map(layout, x))
        return false;
    if (x->kind != NODE_CONCAT)
        return x->kind == NODE_SLICE || x->kind == NODE_EMBED;
    return shape_span(&x->shape, 0, node_axis(x)) > 1 ||
           4 * node_count(largest_part(x)) >= 3 * node_count(x);
}

void fuse_choose(layout *layout, node *const *nodes, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        node_layout *own = layout_of(layout, nodes[i]);
        own->can_move = can_move(layout, nodes[i]);
        own->ends_own_map = own->can_move && own->uses == 1 && !is_one_number(nodes[i]) &&
                            (nodes[i]->kind == NODE_MAP || has_own_map(layout, nodes[i]));
    }
    for (size_t i = count; i-- > 0;) {
        node *x = nodes[i];
        node_layout *own = layout_of(layout, x);
        own->is_stored |= own->is_output;
        if (!own->is_stored && (!own->values || try_to_join(layout, x)))
            continue;
        own->is_stored = true;
        own->program = wants_program(layout, x) ? start_program(layout, x) : NULL;
        if (!own->program)
            store_inputs(layout, x);
    }
}
