#include "src/batch/follow.h"

#include <string.h>

#include "base/strings.h"
#include "src/batch/indices.h"

/* Indexes the arrays with an item for each probe. The second is NULL if there is no such probe. */
enum { FIRST, SECOND, PROBE_COUNT };

/* A loop or a branch that the walk is inside. */
typedef struct region_scope {
    const region *regions[PROBE_COUNT];
    const struct region_scope *outer;
    /* For a loop that runs over the rows, how many iterations in turn serve one row; or 0. */
    int64_t trips_per_row;
} region_scope;

/* What one row of an output needs of a node. That is the same row of the node, where rows lie
 * `stride` elements apart; or all of the node, for a stride of 0. The fields before `reader` are
 * the key by which a need is visited only once. */
typedef struct need {
    node *nodes[PROBE_COUNT];
    int64_t stride;
    const region_scope *scope;
    int64_t is_index; /* the node is part of an index that find_own_places has checked */
    const struct need *reader;
    int input; /* which input of the reader's node this is; -1 across a region's border */
    struct need *next;
} need;

/* Of several faults, the latest in this list is reported, since it explains the most. */
typedef enum fault_kind { NO_FAULT, USES_COUNT, USES_PLACE, LACKS_ROWS, MIXES_ROWS } fault_kind;

typedef struct row_walk {
    probe *probes[PROBE_COUNT];
    graph *graph; /* owns the needs and the scopes */
    table *seen;  /* needs and scopes by key, and the source's inputs by their nodes' digests */
    need *waiting;
    const char *output;
    row_finding *finding;
    fault_kind fault;
} row_walk;

static row_layout layout_in(const row_walk *walk, int which, int64_t stride)
{
    return (row_layout){walk->probes[which]->rows, stride};
}

static int64_t stride_of_axis(const node *x, int axis)
{
    return shape_span(&x->shape, axis + 1, x->shape.rank);
}

/* Faults */

/* Takes the error, and keeps it if it is of a later kind than the fault so far. */
static void record(row_walk *walk, fault_kind kind, weft_error *error)
{
    if (kind <= walk->fault) {
        weft_error_free(error);
        return;
    }
    weft_error_free(walk->finding->fault);
    walk->finding->fault = error;
    walk->fault = kind;
}

static void blame(row_walk *walk, fault_kind kind, const weft_node *culprit, const char *reason)
{
    if (kind > walk->fault)
        record(walk, kind,
               model_node_context(error_new(WEFT_INVALID, "%s, so batches would change output '%s'",
                                            reason, walk->output),
                                  culprit));
}

/* Blames the first node that brings a constant together with the data. */
static void blame_reader(row_walk *walk, fault_kind kind, const need *need)
{
    while (need->reader && (need->nodes[FIRST]->constant || !need->nodes[FIRST]->origin))
        need = need->reader;
    blame(walk, kind, need->nodes[FIRST]->origin,
          kind == USES_COUNT ? "its result depends on the number of rows"
                             : "its result depends on a row's place among the rows");
}

/* The first node, on the way from an input to the output, that does not keep its rows apart or that
 * reads them all for each of its own; or NULL. */
static const node *find_mixer(const need *from, row_layout layout)
{
    for (const need *need = from; need->reader; need = need->reader) {
        const node *y = need->reader->nodes[FIRST];
        if (need->input >= 0)
            layout = layout_of_result(y, need->input, layout);
        if (!layout.stride || node_count(y) % (layout.stride * layout.count) ||
            (!need->stride && need->reader->stride))
            return y;
    }
    return NULL;
}

static void blame_mixing(row_walk *walk, const need *need, const batch_input *input)
{
    const char *name = input->port->name;
    const node *x = need->nodes[FIRST];
    const node *mixer = find_mixer(need, layout_in(walk, FIRST, stride_of_axis(x, 0)));
    if (mixer) {
        const char *reason =
            mixer->kind == NODE_CUSTOM ? "its tiling rule does not keep apart" : "it mixes";
        weft_error *error = error_new(
            WEFT_INVALID, "%s the rows of input '%s', so batches would change output '%s'", reason,
            name, walk->output);
        record(walk, MIXES_ROWS, model_node_context(error, mixer->origin));
        return;
    }
    while (need->reader)
        need = need->reader;
    weft_error *error =
        error_new(WEFT_INVALID, "the first axis of output '%s' is not the rows of input '%s'",
                  walk->output, name);
    record(walk, LACKS_ROWS, model_node_context(error, need->nodes[FIRST]->origin));
}

/* Needs */

static void add_need(row_walk *walk, need draft)
{
    digest key = digest_of(&draft, offsetof(need, reader));
    if (!draft.nodes[FIRST] || table_get(walk->seen, key))
        return;
    need *added = graph_alloc(walk->graph, 1, sizeof *added);
    *added = draft;
    added->next = walk->waiting;
    walk->waiting = added;
    graph_require(walk->graph, table_put(walk->seen, key, added));
}

static void need_input(row_walk *walk, const need *y, int input, int64_t stride, bool is_index)
{
    node *second = y->nodes[SECOND] ? y->nodes[SECOND]->inputs[input] : NULL;
    add_need(
        walk,
        (need){{y->nodes[FIRST]->inputs[input], second}, stride, y->scope, is_index, y, input});
}

static bool have_like_parameters(const row_walk *walk, const node *a, const node *b, int row_axis)
{
    if (a->kind == NODE_CUSTOM)
        return a->parameters->custom.op == b->parameters->custom.op;
    if (!a->parameters || !b->parameters || a->kind == NODE_INPUT)
        return true;
    node_parameters scaled = *b->parameters;
    bool has_start = a->kind == NODE_SLICE || a->kind == NODE_EMBED;
    if (has_start && row_axis != NO_AXIS && scaled.step[row_axis] == 1)
        scaled.start[row_axis] =
            scaled.start[row_axis] / walk->probes[SECOND]->rows * walk->probes[FIRST]->rows;
    /* The batch's shape is there only to name a matrix in a message. */
    if (primitive_is_panel((primitive)a->kind) ||
        (a->kind >= NODE_SOLVE && a->kind <= NODE_CHOLESKY_ADJOINT))
        memcpy(scaled.panel.batch, a->parameters->panel.batch, sizeof scaled.panel.batch);
    return digest_equal(digest_of(a->parameters, sizeof scaled), digest_of(&scaled, sizeof scaled));
}

/* Whether a row has one shape in both probes. */
static bool have_like_shapes(const row_walk *walk, const need *need, int *row_axis)
{
    const node *a = need->nodes[FIRST], *b = need->nodes[SECOND];
    int64_t inner = 0;
    *row_axis = layout_axis(layout_in(walk, FIRST, need->stride), &a->shape, &inner);
    if (a->dtype != b->dtype || a->shape.rank != b->shape.rank)
        return false;
    if (!need->stride)
        return shape_equal(&a->shape, &b->shape);
    for (int axis = 0; axis < a->shape.rank && *row_axis != NO_AXIS; axis++)
        if (axis != *row_axis && a->shape.dims[axis] != b->shape.dims[axis])
            return false;
    return node_count(a) / walk->probes[FIRST]->rows * walk->probes[SECOND]->rows == node_count(b);
}

/* Whether both probes do the same to a row, in this one node. */
static bool are_alike(const row_walk *walk, const need *need)
{
    const node *a = need->nodes[FIRST], *b = need->nodes[SECOND];
    int row_axis = NO_AXIS;
    return !b ||
           (a->kind == b->kind && a->input_count == b->input_count &&
            have_like_shapes(walk, need, &row_axis) && have_like_parameters(walk, a, b, row_axis));
}

/* Whether the node treats all rows alike, so that they differ only as its inputs' rows do. */
static bool passes_rows_on(const row_walk *walk, const need *need)
{
    const node *y = need->nodes[FIRST];
    row_layout layout = layout_in(walk, FIRST, need->stride);
    int64_t inner = 0;
    for (int i = 0; i < y->input_count; i++)
        if (layout_of_input(y, i, layout).stride)
            return true;
    return y->kind == NODE_BROADCAST &&
           (node_count(y->inputs[0]) == 1 || layout_axis(layout, &y->shape, &inner) != NO_AXIS);
}

static void follow_inputs(row_walk *walk, const need *need)
{
    const node *y = need->nodes[FIRST], *second = need->nodes[SECOND];
    if (need->stride && !passes_rows_on(walk, need))
        blame_reader(walk, USES_PLACE, need);
    bool is_index = need->is_index && is_index_arithmetic(y);
    for (int i = 0; i < y->input_count; i++) {
        int64_t stride = layout_of_input(y, i, layout_in(walk, FIRST, need->stride)).stride;
        if (second &&
            layout_of_input(second, i, layout_in(walk, SECOND, need->stride)).stride != stride)
            blame_reader(walk, USES_COUNT, need);
        /* A random op hashes constants that number its elements. Those may differ between rows. */
        if (!y->inputs[i]->constant || !probe_is_draw(walk->probes[FIRST], y))
            need_input(walk, need, i, stride, is_index);
    }
}

/* Constants */

static bool are_same_elements(weft_dtype dtype, const char *a, int64_t a_first, const char *b,
                              int64_t b_first, int64_t count)
{
    int64_t size = (int64_t)weft_dtype_size(dtype);
    if (dtype != WEFT_STRING)
        return !memcmp(a + a_first * size, b + b_first * size, (size_t)(count * size));
    for (int64_t i = 0; i < count; i++)
        if (strcmp(string_at(a, a_first + i), string_at(b, b_first + i)) != 0)
            return false;
    return true;
}

/* Compares a constant's rows with each other, and across the probes. One that is needed whole
 * counts as a single row. */
static fault_kind compare_elements(row_walk *walk, const need *need)
{
    const node *x = need->nodes[FIRST];
    const void *data[PROBE_COUNT] = {0};
    row_layout layouts[PROBE_COUNT] = {{1, node_count(x)}, {1, node_count(x)}};
    for (int which = 0; which < PROBE_COUNT && need->nodes[which]; which++) {
        graph_check(walk->graph,
                    probe_evaluate(walk->probes[which], need->nodes[which], &data[which]));
        layouts[which] = need->stride ? layout_in(walk, which, need->stride) : layouts[which];
    }
    fault_kind fault = NO_FAULT;
    int64_t run = layouts[FIRST].stride;
    for (int64_t place = 0; place < node_count(x) / layouts[FIRST].count; place += run) {
        int64_t first = element_of_row(layouts[FIRST], 0, place);
        for (int which = 0; which < PROBE_COUNT && data[which]; which++)
            for (int64_t row = 0; row < layouts[which].count; row++) {
                if (are_same_elements(x->dtype, data[FIRST], first, data[which],
                                      element_of_row(layouts[which], row, place), run))
                    continue;
                if (which == FIRST)
                    return USES_PLACE;
                fault = USES_COUNT;
            }
    }
    return fault;
}

static void follow_constant(row_walk *walk, const need *need)
{
    const node *x = need->nodes[FIRST], *second = need->nodes[SECOND];
    if (need->is_index || (!need->stride && (!second || digest_equal(x->digest, second->digest))))
        return;
    /* Comparing elements is the last resort: views may be large, and floating-point arithmetic may
     * round equal rows differently. */
    bool only_moves = x->kind == NODE_GATHER || x->kind == NODE_SCATTER || x->kind == NODE_SLICE;
    bool is_better_followed =
        !only_moves && (dtype_in(x->dtype, DTYPES_FLOATING) || node_is_view(x));
    if (need->stride && is_better_followed && are_alike(walk, need) && passes_rows_on(walk, need)) {
        follow_inputs(walk, need);
        return;
    }
    int row_axis = NO_AXIS;
    bool is_comparable = !second || (second->constant && have_like_shapes(walk, need, &row_axis));
    fault_kind fault = is_comparable ? compare_elements(walk, need) : USES_COUNT;
    if (fault)
        blame_reader(walk, fault, need);
}

/* Gathers and scatters along the rows' own axis. These return whether each row keeps to itself. */

/* The step from one row's places to the next one's, or 0. */
static int64_t own_step(row_walk *walk, const need *need, int64_t index_stride)
{
    own_places places[PROBE_COUNT] = {0};
    for (int which = 0; which < PROBE_COUNT && need->nodes[which]; which++) {
        const node *y = need->nodes[which];
        row_layout layout = layout_in(walk, which, index_stride);
        int64_t length = y->inputs[0]->shape.dims[y->parameters->axis];
        if (length % layout.count || node_count(y->inputs[1]) % (layout.count * index_stride))
            return 0;
        places[which] = find_own_places(walk->probes[which], y->inputs[1], layout, length);
        if (places[which].step != places[FIRST].step ||
            !digest_equal(places[which].within, places[FIRST].within))
            return 0;
    }
    return places[FIRST].step;
}

static bool follow_gather(row_walk *walk, const need *need)
{
    const node *y = need->nodes[FIRST], *table = y->inputs[0];
    int axis = (int)y->parameters->axis;
    const region_scope *loop = need->scope;
    if (!need->stride && loop && loop->trips_per_row &&
        node_behind_views(y->inputs[1]) == loop->regions[FIRST]->index &&
        table->shape.dims[axis] == loop->regions[FIRST]->length) {
        need_input(walk, need, 0, loop->trips_per_row * stride_of_axis(table, axis), false);
        return true;
    }
    /* A constant table of one size in both probes has no rows. This skips an embedding's index. */
    const node *second = need->nodes[SECOND];
    bool may_have_rows =
        !table->constant || (second && !shape_equal(&second->inputs[0]->shape, &table->shape));
    if (!need->stride || !may_have_rows ||
        layout_of_input(y, 0, layout_in(walk, FIRST, need->stride)).stride)
        return false;
    int64_t step = own_step(walk, need, need->stride);
    if (!step)
        return false;
    need_input(walk, need, 0, step * stride_of_axis(table, axis), false);
    need_input(walk, need, 1, need->stride, true);
    return true;
}

static bool follow_scatter(row_walk *walk, const need *need)
{
    const node *y = need->nodes[FIRST], *index = y->inputs[1];
    row_layout layout = layout_in(walk, FIRST, need->stride);
    int64_t step = 0;
    int axis = layout_axis(layout, &y->shape, &step);
    if (axis != y->parameters->axis || index->shape.dims[axis] % layout.count)
        return false;
    int64_t per_row = index->shape.dims[axis] / layout.count;
    for (int64_t inner = per_row; inner > 0; inner--) {
        int64_t stride = inner * stride_of_axis(index, axis);
        if (per_row % inner || own_step(walk, need, stride) != step)
            continue;
        need_input(walk, need, 0, need->stride, false);
        need_input(walk, need, 1, stride, true);
        need_input(walk, need, 2, stride, false);
        return true;
    }
    return false;
}

/* Regions */

static const region_scope *enter(row_walk *walk, region_scope draft)
{
    digest key = digest_of(&draft, sizeof draft);
    region_scope *known = table_get(walk->seen, key);
    if (!known) {
        known = graph_alloc(walk->graph, 1, sizeof *known);
        *known = draft;
        graph_require(walk->graph, table_put(walk->seen, key, known));
    }
    return known;
}

static void need_across(row_walk *walk, const need *reader, node *first, node *second,
                        int64_t stride, const region_scope *scope)
{
    add_need(walk,
             (need){{first, reader->nodes[SECOND] ? second : NULL}, stride, scope, 0, reader, -1});
}

typedef enum passage_kind { CAPTURED, CARRIED, SCANNED, EMITTED } passage_kind;

static const passages *passages_of(const region *region, passage_kind kind)
{
    const passages *const lists[] = {&region->captured, &region->carried, &region->scanned,
                                     &region->emitted};
    return lists[kind];
}

/* Finds the passage whose inner value or result is x, and its counterpart in the second probe. */
static bool find_passage(const region_scope *scope, passage_kind kind, const node *x,
                         passage found[PROBE_COUNT])
{
    const passages *list = passages_of(scope->regions[FIRST], kind);
    const passages *seconds =
        scope->regions[SECOND] ? passages_of(scope->regions[SECOND], kind) : NULL;
    for (size_t i = 0; i < list->count; i++) {
        if (list->items[i].inner != x && list->items[i].result != x)
            continue;
        found[FIRST] = list->items[i];
        found[SECOND] = seconds && i < seconds->count ? seconds->items[i] : (passage){0};
        return true;
    }
    return false;
}

/* What decides a branch or ends a loop serves all rows at once, so it is needed whole. */
static void need_control(row_walk *walk, const need *need, const region_scope *inside)
{
    const region *a = inside->regions[FIRST];
    const region *b = inside->regions[SECOND] ? inside->regions[SECOND] : a;
    need_across(walk, need, a->trips, b->trips, 0, inside->outer);
    need_across(walk, need, a->condition, b->condition, 0, inside->outer);
    need_across(walk, need, a->goes_on, b->goes_on, 0, inside);
}

static void follow_result(row_walk *walk, const need *need)
{
    const node *x = need->nodes[FIRST];
    region_scope draft = {.outer = need->scope};
    for (int which = 0; which < PROBE_COUNT && need->nodes[which]; which++)
        draft.regions[which] = region_of(&walk->probes[which]->exporter, need->nodes[which]);
    passage p[PROBE_COUNT] = {0};
    if (!find_passage(&draft, CARRIED, x, p))
        find_passage(&draft, EMITTED, x, p);
    row_layout layout = layout_in(walk, FIRST, need->stride);
    bool stays_inside = !layout.stride || !p[FIRST].given ||
                        node_count(p[FIRST].given) % (layout.stride * layout.count) == 0;
    if (!stays_inside && layout_axis(layout, &x->shape, &draft.trips_per_row) != 0) {
        blame_reader(walk, USES_PLACE, need);
        return;
    }
    const region_scope *inside = enter(walk, draft);
    int64_t stride = stays_inside ? need->stride : 0;
    if (stays_inside)
        need_control(walk, need, inside);
    need_across(walk, need, p[FIRST].outer, p[SECOND].outer, stride, need->scope);
    need_across(walk, need, p[FIRST].given, p[SECOND].given, stride, inside);
    need_across(walk, need, p[FIRST].otherwise, p[SECOND].otherwise, stride, inside);
}

/* Returns whether the node is an input of this scope's body. */
static bool follow_body_input(row_walk *walk, const need *need, const region_scope *scope)
{
    const node *x = need->nodes[FIRST];
    const region *loop = scope->regions[FIRST];
    passage p[PROBE_COUNT];
    if (x == loop->index) {
        if (scope->trips_per_row)
            blame_reader(walk, USES_PLACE, need);
    } else if (find_passage(scope, SCANNED, x, p)) {
        int64_t stride = scope->trips_per_row ? scope->trips_per_row * node_count(x) : need->stride;
        if (scope->trips_per_row && need->stride)
            blame_reader(walk, USES_PLACE, need);
        need_across(walk, need, p[FIRST].outer, p[SECOND].outer, stride, scope->outer);
    } else if (find_passage(scope, CARRIED, x, p)) {
        if (scope->trips_per_row && p[FIRST].given != x)
            blame(walk, MIXES_ROWS, loop->origin, "it carries a value from row to row");
        need_across(walk, need, p[FIRST].outer, p[SECOND].outer, need->stride, scope->outer);
        need_across(walk, need, p[FIRST].given, p[SECOND].given, need->stride, scope);
    } else {
        return false;
    }
    return true;
}

/* The walk */

static void follow_opaque(row_walk *walk, const need *need)
{
    const node *x = need->nodes[FIRST];
    if (region_of(&walk->probes[FIRST]->exporter, x)) {
        follow_result(walk, need);
        return;
    }
    for (const region_scope *scope = need->scope; scope; scope = scope->outer)
        if (follow_body_input(walk, need, scope))
            return;
    const batch_input *input = table_get(walk->seen, x->digest);
    if (!input) {
        if (need->stride)
            blame_reader(walk, USES_PLACE, need);
        return;
    }
    bool is_own_row = need->stride == stride_of_axis(x, 0);
    walk->finding->readings[input - walk->probes[FIRST]->source->inputs] |=
        need->stride ? READ_BY_ROWS : READ_WHOLE;
    if (!is_own_row)
        blame_mixing(walk, need, input);
}

static void follow_need(row_walk *walk, need *need)
{
    const node *x = need->nodes[FIRST];
    passage p[PROBE_COUNT];
    if (need->scope && !x->constant && find_passage(need->scope, CAPTURED, x, p)) {
        struct need outside = *need;
        outside.nodes[FIRST] = p[FIRST].outer;
        outside.nodes[SECOND] = need->nodes[SECOND] ? p[SECOND].outer : NULL;
        outside.scope = need->scope->outer;
        add_need(walk, outside);
        return;
    }
    if (x->constant) {
        follow_constant(walk, need);
        return;
    }
    if (!are_alike(walk, need)) {
        /* The first probe alone may yet show a node that mixes rows. */
        blame_reader(walk, USES_COUNT, need);
        need->nodes[SECOND] = NULL;
    }
    if (x->kind == NODE_INPUT)
        follow_opaque(walk, need);
    else if (!(x->kind == NODE_GATHER && follow_gather(walk, need)) &&
             !(x->kind == NODE_SCATTER && follow_scatter(walk, need)))
        follow_inputs(walk, need);
}

/* Leaves NULL for an output that could not be traced. That is a fault unless the output is a scalar
 * or the probe has one row, where nothing can mix. */
static void find_output(row_walk *walk, size_t place, node *outputs[PROBE_COUNT])
{
    for (int which = 0; which < PROBE_COUNT && walk->probes[which]; which++) {
        exporter *exporter = &walk->probes[which]->exporter;
        const block *main = exporter->program->main;
        const char *reason = exporter->unsized[main->outputs[place]];
        if (!reason) {
            outputs[which] = trace_value(exporter, main->outputs[place]);
            continue;
        }
        outputs[FIRST] = NULL;
        walk->finding->is_partial = true;
        if (main->source->outputs[place].declared.shape.rank && walk->probes[FIRST]->rows > 1)
            record(walk, MIXES_ROWS,
                   error_new(WEFT_UNSUPPORTED, "%s, so output '%s' cannot be computed in batches",
                             reason, walk->output));
        return;
    }
}

static void follow_output(row_walk *walk, size_t place)
{
    need root = {.input = -1};
    find_output(walk, place, root.nodes);
    const node *y = root.nodes[FIRST];
    if (!y || y->kind == NODE_SEQUENCE)
        return;
    bool is_scalar = true, has_rows = true;
    for (int which = 0; which < PROBE_COUNT && root.nodes[which]; which++) {
        const weft_shape *shape = &root.nodes[which]->shape;
        is_scalar &= !shape->rank;
        has_rows &= shape->rank && shape->dims[0] == walk->probes[which]->rows;
    }
    walk->finding->has_scalars |= is_scalar;
    root.stride = has_rows ? stride_of_axis(y, 0) : 0;
    if (!is_scalar && walk->probes[FIRST]->rows > 1 && node_count(y))
        add_need(walk, root);
    while (walk->waiting) {
        need *next = walk->waiting;
        walk->waiting = next->next;
        follow_need(walk, next);
    }
    if (is_scalar || has_rows)
        return;
    walk->finding->lacks_rows = true;
    record(walk, LACKS_ROWS,
           model_node_context(error_new(WEFT_INVALID,
                                        "output '%s' is neither a scalar, nor has it a row for "
                                        "each row of the inputs",
                                        walk->output),
                              y->origin));
}

void follow_rows(probe *first, probe *second, const char *const *outputs, size_t output_count,
                 row_finding *finding)
{
    row_walk walk = {{first, second}, first->exporter.graph, &first->seen, .finding = finding};
    const batch_source *source = first->source;
    for (size_t i = 0; i < source->count; i++)
        if (source->inputs[i].is_cut)
            graph_require(walk.graph,
                          table_put(walk.seen, first->inputs[i]->digest, &source->inputs[i]));
    for (size_t i = 0; i < output_count; i++)
        graph_require(walk.graph, table_put(walk.seen, digest_of_text(outputs[i]), &walk));
    const weft_graph *main = first->model->graph;
    for (size_t place = 0; place < main->output_count; place++) {
        walk.output = main->outputs[place].declared.name;
        if (!outputs || table_get(walk.seen, digest_of_text(walk.output)))
            follow_output(&walk, place);
    }
}
