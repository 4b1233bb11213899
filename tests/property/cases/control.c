/* Cases for the ops that have bodies, and for the Gradient op.
 *
 * A body is noted once. Its expected values then come from making it again for each iteration,
 * muted, with the same draws. */
#include "tests/property/cases.h"
#include "tests/property/compose.h"

typedef struct saved_scope {
    body *outer;
    bool muted;
    int pool_count;
} saved_scope;

/* Begins the body `name` of the current node or, for NULL, goes through a body again. */
static saved_scope enter(trial *t, const char *name)
{
    saved_scope around = {t->body, t->muted, t->position.pool.count};
    body *inner = trial_alloc(t, 1, sizeof *inner);
    if (name)
        set(t, name, AS_BODY)->body = inner;
    t->muted |= !name;
    t->body = inner;
    t->depth++;
    return around;
}

static void leave(trial *t, saved_scope around)
{
    t->body = around.outer;
    t->muted = around.muted;
    t->position.pool.count = around.pool_count;
    t->depth--;
}

static array *take(trial *t, weft_dtype dtype, weft_shape shape)
{
    array *x = blank(t, dtype, shape);
    add(&t->body->inputs, x);
    return x;
}

static array *take_copy(trial *t, const array *x)
{
    return copy_elements(take(t, x->dtype, x->shape), x);
}

static array *give(trial *t, array *y)
{
    add(&t->body->outputs, y);
    return y;
}

static array *result_copy(trial *t, const array *y)
{
    return copy_elements(result(t, y->dtype, y->shape), y);
}

static array *branch(trial *t, const char *name, array *x)
{
    saved_scope around = enter(t, name);
    array *y = give(t, chain_in_place(t, x));
    leave(t, around);
    return y;
}

static array *either(trial *t, const op_case *test, array *x)
{
    array *condition = fresh(t, WEFT_BOOL, one_in(t, 4) ? *SHAPE(1) : *SCALAR_SHAPE, ORDINARY);
    apply(t, test->op, condition);
    const array *yes = branch(t, "then_branch", x);
    const array *no = branch(t, "else_branch", x);
    return result_copy(t, condition->at[0] != 0 ? yes : no);
}

typedef struct loop_state {
    const array *carried;
    const array *history; /* NULL, or a carried value that grows: every `carried` so far, flat */
    array *emitted;
    bool goes_on;
} loop_state;

static array *lengthen(trial *t, array *history, array *y)
{
    array *wanted = literal_list(t, WEFT_INT64, (list){1, {y->count}});
    apply(t, "Reshape", y);
    pass(t, wanted);
    array *flat = copy_elements(result(t, y->dtype, *SHAPE(y->count)), y);
    apply(t, "Concat", history);
    pass(t, flat);
    set_int(t, "axis", 0);
    array *longer = result(t, y->dtype, *SHAPE(history->count + y->count));
    for (int64_t i = 0; i < longer->count; i++)
        longer->at[i] = i < history->count ? history->at[i] : y->at[i - history->count];
    return longer;
}

static array *plus_trip(trial *t, array *x, array *trip)
{
    apply(t, "Cast", trip);
    set_int(t, "to", x->dtype);
    return combine(t, "Add", plus, x, copy_elements(result(t, x->dtype, trip->shape), trip));
}

static bool holds_a_body(const body *body)
{
    for (const trial_node *node = body->first; node; node = node->next)
        if (op_case_find(node->op)->traits & HAS_BODY)
            return true;
    return false;
}

/* With a `last` trip, the body ends the loop. Otherwise it passes the condition on. */
static loop_state loop_body(trial *t, const char *name, loop_state state, int64_t index,
                            array *last)
{
    saved_scope around = enter(t, name);
    array *trip = take(t, WEFT_INT64, *SCALAR_SHAPE);
    array *condition = take(t, WEFT_BOOL, *SCALAR_SHAPE);
    array *x = take_copy(t, state.carried);
    array *history = state.history ? take_copy(t, state.history) : NULL;
    trip->at[0] = index;
    add(&t->position.pool, x);
    apply(t, last ? "Less" : "Identity", last ? trip : condition);
    if (last)
        pass(t, last);
    give(t, result(t, WEFT_BOOL, *SCALAR_SHAPE));
    state.goes_on = !last || index < last->at[0];
    array *y = give(t, chain_in_place(t, one_in(t, 3) ? plus_trip(t, x, trip) : x));
    state.carried = y;
    if (history)
        state.history = give(t, lengthen(t, history, y));
    state.emitted = give(t, combine(t, "Mul", times, x, y));
    /* When no trip runs, the shapes that come out of a nested body cannot be inferred. */
    state.emitted->declared = holds_a_body(t->body);
    leave(t, around);
    return state;
}

/* A result that holds each of `slices` at its place along a new axis. */
static array *stack(trial *t, const group *slices, const array *example, int axis, bool reversed)
{
    array *y = result(t, example->dtype, with_axis(example->shape, axis, slices->count));
    int64_t inner = shape_span(&example->shape, axis, example->shape.rank);
    for (int k = 0; k < slices->count; k++) {
        int64_t place = reversed ? slices->count - 1 - k : k;
        for (int64_t i = 0; i < example->count; i++)
            y->at[(i / inner * slices->count + place) * inner + i % inner] =
                slices->items[k]->at[i];
    }
    return y;
}

static int64_t draw_trips(trial *t, int fewest)
{
    return draw(t, fewest, t->depth > 0 || t->large ? 2 : 4);
}

static array *loop(trial *t, const op_case *test, array *x)
{
    bool conditional = one_in(t, 2), counted = one_in(t, 2) || !conditional;
    bool grows = one_in(t, 4) && x->count > 0 && !t->large;
    apply(t, test->op, NULL);
    const array *limit = pass(t, counted ? literal_scalar(t, WEFT_INT64, draw_trips(t, 0)) : NULL);
    const array *start = pass(t, conditional ? literal_scalar(t, WEFT_BOOL, !one_in(t, 6)) : NULL);
    array *last = conditional ? literal_scalar(t, WEFT_INT64, draw_trips(t, 1) - 1) : NULL;
    loop_state state = {pass(t, x), .goes_on = !start || start->at[0] != 0};
    if (grows)
        state.history = pass(t, fresh(t, x->dtype, *SHAPE(draw(t, 0, 2)), ORDINARY));
    trial_position first = t->position;
    loop_body(t, "body", state, 0, last);
    trial_position after = t->position;
    group emitted = {0};
    while (state.goes_on && (!limit || emitted.count < limit->at[0])) {
        t->position = first;
        state = loop_body(t, NULL, state, emitted.count, last);
        add(&emitted, state.emitted);
    }
    t->position = after;
    array *y = result_copy(t, state.carried);
    if (grows)
        expose(t, result_copy(t, state.history));
    array *all = stack(t, &emitted, x, 0, false);
    if (one_in(t, 2))
        expose(t, all);
    return y;
}

/* One step of a Scan over `sequence`, whose slices have the carried value's shape. */
static loop_state scan_body(trial *t, const char *name, loop_state state, const array *sequence,
                            int axis, int64_t index)
{
    saved_scope around = enter(t, name);
    array *x = take_copy(t, state.carried), *slice = take(t, x->dtype, x->shape);
    int64_t inner = shape_span(&x->shape, axis, x->shape.rank), length = sequence->shape.dims[axis];
    for (int64_t i = 0; i < slice->count; i++)
        slice->at[i] = sequence->at[(i / inner * length + index) * inner + i % inner];
    add(&t->position.pool, slice);
    array *y = give(t, chain_in_place(t, combine(t, "Add", plus, x, slice)));
    state.carried = y;
    state.emitted = give(t, combine(t, "Mul", times, slice, y));
    leave(t, around);
    return state;
}

/* Draws one of Scan's lists, which here have a single item, and zero by default. */
static int choose_item(trial *t, const char *name, int count, bool is_axis)
{
    if (one_in(t, 2))
        return 0;
    int item = draw_index(t, count);
    set_ints(t, name, (list){1, {is_axis ? spell(t, item, count) : item}});
    return item;
}

static array *scan(trial *t, const op_case *test, array *x)
{
    apply(t, test->op, x);
    set_int(t, "num_scan_inputs", 1);
    int input_axis = choose_item(t, "scan_input_axes", x->shape.rank + 1, true);
    int output_axis = choose_item(t, "scan_output_axes", x->shape.rank + 1, true);
    bool backward = choose_item(t, "scan_input_directions", 2, false);
    bool prepended = choose_item(t, "scan_output_directions", 2, false);
    int64_t length = draw_trips(t, 1);
    const array *sequence =
        pass(t, fresh(t, x->dtype, with_axis(x->shape, input_axis, length), ORDINARY));
    loop_state state = {x};
    trial_position first = t->position;
    scan_body(t, "body", state, sequence, input_axis, 0);
    group emitted = {0};
    for (int64_t k = 0; k < length; k++) {
        t->position = first;
        state = scan_body(t, NULL, state, sequence, input_axis, backward ? length - 1 - k : k);
        add(&emitted, state.emitted);
    }
    array *y = result_copy(t, state.carried);
    array *all = stack(t, &emitted, x, output_axis, prepended);
    if (one_in(t, 2))
        expose(t, all);
    return y;
}

/* The gradient of the sum of sin(x) * w, at the graph's own x or at another point. */
static array *gradient(trial *t, const op_case *test, array *x)
{
    const op_case *sine = op_case_find("Sin");
    array *w = fresh(t, x->dtype, draw_narrower(t, &x->shape), ORDINARY);
    const array *product = combine(t, "Mul", times, sine->build(t, sine, x), w);
    array *point = one_in(t, 4) ? fresh(t, x->dtype, x->shape, ORDINARY) : x;
    apply(t, test->op, point);
    pass(t, w);
    set_word(t, "y", product->name);
    trial_attribute *variables = set(t, "xs", AS_WORDS);
    variables->words[0] = x->name;
    array *by_x = result(t, x->dtype, x->shape);
    FOR_EACH(i, &x->shape)
    by_x->at[i.flat] = cosl(point->at[i.flat]) * spread(w, &i);
    if (one_in(t, 2)) {
        set(t, "zs", AS_WORDS)->words[0] = w->name;
        return by_x;
    }
    variables->words[1] = w->name;
    array *by_w = expose(t, result(t, x->dtype, w->shape));
    FOR_EACH(i, &x->shape)
    *cell(by_w, i.at + x->shape.rank - w->shape.rank) += sinl(point->at[i.flat]);
    return by_x;
}

static const op_case cases[] = {
    {"If", either, 11, DTYPES_REAL, ORDINARY, CHAINS | HAS_BODY, 0, 3},
    {"Loop", loop, 11, DTYPES_REAL, ORDINARY, CHAINS | HAS_BODY, 0, 3},
    {"Scan", scan, 11, DTYPES_REAL, ORDINARY, CHAINS | HAS_BODY, 0, 3},
    {"ai.onnx.preview.training.Gradient", gradient, 12, DTYPES_REAL, ORDINARY, NO_GRADIENT},
};

REGISTER_CASES(cases)
