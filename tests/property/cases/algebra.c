/* Cases for Einsum and the optimisers. */
#include <string.h>

#include "tests/property/cases.h"

/* The first two labels are written as an ellipsis, and the others as these letters. */
static const char letters[] = "..Zab";
enum { UNNAMED = 2, LABELS = sizeof letters - 1, MAX_TERMS = 3 };

static void spell_term(char *text, const list *labels)
{
    text += strlen(text);
    for (int axis = 0; axis < labels->count; axis++)
        if (labels->items[axis] >= UNNAMED)
            *text++ = letters[labels->items[axis]];
        else if (labels->items[axis] == UNNAMED - 1)
            text = stpcpy(text, "...");
}

static void draw_unnamed(trial *t, list *labels)
{
    for (int64_t label = draw(t, 0, 2 * (int64_t)UNNAMED); label < UNNAMED; label++)
        append(labels, label);
}

static number *labelled(const array *x, const list *labels, const cursor *i)
{
    int64_t at[MAX_RANK] = {0};
    for (int axis = 0; axis < labels->count; axis++)
        at[axis] = i->at[labels->items[axis]];
    return cell(x, at);
}

static list draw_result(trial *t, const int *uses, char *text)
{
    bool stated = !one_in(t, 3), backward = stated && one_in(t, 2);
    list labels = {0};
    for (int label = 0; label < LABELS; label++) {
        int next = backward && label >= UNNAMED ? LABELS - 1 + UNNAMED - label : label;
        if (uses[next] && (next < UNNAMED || (stated ? one_in(t, 2) : uses[next] == 1)))
            append(&labels, next);
    }
    if (stated)
        spell_term(stpcpy(text + strlen(text), " -> "), &labels);
    return labels;
}

static array *einsum(trial *t, const op_case *test, array *x)
{
    int count = (int)draw(t, 1, MAX_TERMS), uses[LABELS] = {0};
    weft_shape lengths = {LABELS}, all = {LABELS, {1, 1, 1, 1, 1}};
    for (int label = 0; label < LABELS; label++)
        lengths.dims[label] = draw(t, !one_in(t, 20), 3);
    char *text = trial_alloc(t, 64, 1);
    list terms[MAX_TERMS] = {0};
    const array *operands[MAX_TERMS] = {0};
    apply(t, test->op, NULL);
    for (int k = 0; k < count; k++) {
        int64_t named = draw(t, 0, 3), gap = draw(t, 0, named);
        for (int64_t place = 0; place <= named; place++) {
            if (place == gap)
                draw_unnamed(t, &terms[k]);
            if (place < named)
                append(&terms[k], draw(t, UNNAMED, LABELS - 1));
        }
        weft_shape shape = {terms[k].count};
        for (int axis = 0; axis < shape.rank; axis++) {
            int64_t label = terms[k].items[axis];
            shape.dims[axis] = label < UNNAMED && one_in(t, 4) ? 1 : lengths.dims[label];
            all.dims[label] = shape.dims[axis] == 1 ? all.dims[label] : shape.dims[axis];
            uses[label]++;
        }
        operands[k] = pass(t, fresh(t, x->dtype, shape, ORDINARY));
        spell_term(stpcpy(text + strlen(text), k ? ", " : ""), &terms[k]);
    }
    list labels = draw_result(t, uses, text);
    set_word(t, "equation", text);
    weft_shape shape = {labels.count};
    for (int axis = 0; axis < shape.rank; axis++)
        shape.dims[axis] = all.dims[labels.items[axis]];
    array *y = result(t, x->dtype, shape);
    FOR_EACH(i, &all)
    {
        number product = 1;
        for (int k = 0; k < count; k++)
            product *= *labelled(operands[k], &terms[k], &i);
        *labelled(y, &labels, &i) += product;
    }
    return y;
}

/* A step of an optimiser on one or two tensors. The outputs start as copies of their inputs. */
typedef struct descent {
    number rate, step, penalty;
    int count;
    array *x[2], *states[2][2];
    const array *gradients[2];
} descent;

static descent begin_descent(trial *t, const op_case *test, array *x, int state_count)
{
    descent d = {.count = (int)draw(t, 1, 2)};
    apply(t, test->op, NULL);
    d.rate = pass(t, fresh(t, x->dtype, *SCALAR_SHAPE, UNIT))->at[0];
    d.step = pass(t, literal_scalar(t, WEFT_INT64, draw(t, 0, 3)))->at[0];
    d.penalty = draw_float(t, 0, 0.5);
    set_float(t, "norm_coefficient", (float)d.penalty);
    for (int k = 0; k < d.count; k++)
        d.x[k] = copy_elements(expose(t, result(t, x->dtype, x->shape)),
                               pass(t, k ? fresh(t, x->dtype, x->shape, ORDINARY) : x));
    for (int k = 0; k < d.count; k++)
        d.gradients[k] = pass(t, fresh(t, x->dtype, x->shape, ORDINARY));
    for (int state = 0; state < state_count; state++)
        for (int k = 0; k < d.count; k++) {
            const array *old = pass(t, fresh(t, x->dtype, x->shape, POSITIVE));
            d.states[state][k] = copy_elements(expose(t, result(t, x->dtype, x->shape)), old);
        }
    return d;
}

static number slope(const descent *d, int k, int64_t i)
{
    return d->gradients[k]->at[i] + d->penalty * d->x[k]->at[i];
}

static array *adagrad(trial *t, const op_case *test, array *x)
{
    descent d = begin_descent(t, test, x, 1);
    number decay = choose_float(t, "decay_factor", 0, 0, 1),
           epsilon = choose_float(t, "epsilon", 1e-6F, 0, 1);
    for (int k = 0; k < d.count; k++)
        for (int64_t i = 0; i < x->count; i++) {
            number g = slope(&d, k, i), squares = d.states[0][k]->at[i] += g * g;
            d.x[k]->at[i] -= d.rate / (1 + d.step * decay) * g / (sqrtl(squares) + epsilon);
        }
    return d.x[0];
}

static array *adam(trial *t, const op_case *test, array *x)
{
    descent d = begin_descent(t, test, x, 2);
    number alpha = choose_float(t, "alpha", 0.9F, 0.1, 0.9),
           beta = choose_float(t, "beta", 0.999F, 0.1, 0.9);
    number epsilon = choose_float(t, "epsilon", 1e-6F, 0, 1),
           shrink = choose_float(t, "norm_coefficient_post", 0, 0, 0.5);
    number rate =
        d.step > 0 ? d.rate * sqrtl(1 - powl(beta, d.step)) / (1 - powl(alpha, d.step)) : d.rate;
    for (int k = 0; k < d.count; k++)
        for (int64_t i = 0; i < x->count; i++) {
            number g = slope(&d, k, i), *mean = &d.states[0][k]->at[i],
                   *square = &d.states[1][k]->at[i];
            *mean += (1 - alpha) * (g - *mean);
            *square += (1 - beta) * (g * g - *square);
            d.x[k]->at[i] =
                (1 - shrink) * (d.x[k]->at[i] - rate * *mean / (sqrtl(*square) + epsilon));
        }
    return d.x[0];
}

static array *momentum(trial *t, const op_case *test, array *x)
{
    descent d = begin_descent(t, test, x, 1);
    float alpha = draw_float(t, 0, 1), beta = draw_float(t, 0, 1);
    bool nesterov = one_in(t, 2);
    set_float(t, "alpha", alpha);
    set_float(t, "beta", beta);
    set_word(t, "mode", nesterov ? "nesterov" : "standard");
    for (int k = 0; k < d.count; k++)
        for (int64_t i = 0; i < x->count; i++) {
            number g = slope(&d, k, i), *velocity = &d.states[0][k]->at[i];
            *velocity = alpha * *velocity + (d.step > 0 ? beta : 1) * g;
            d.x[k]->at[i] -= d.rate * (nesterov ? g + alpha * *velocity : *velocity);
        }
    return d.x[0];
}

static const op_case cases[] = {
    {"Einsum", einsum, 12, DTYPES_NUMBER, ORDINARY, 0, 0, 1},
    {"ai.onnx.preview.training.Adagrad", adagrad, 12, DTYPES_REAL, ORDINARY, 0, 0, 2},
    {"ai.onnx.preview.training.Adam", adam, 12, DTYPES_REAL, ORDINARY, 0, 0, 2},
    {"ai.onnx.preview.training.Momentum", momentum, 12, DTYPES_REAL, ORDINARY, 0, 0, 2},
};

REGISTER_CASES(cases)
