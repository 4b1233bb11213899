#include "tests/property/instance.h"

#include <stdarg.h>
#include <stdio.h>

#include "tests/property/model.h"
#include "tests/support/harness.h"

static array *draw_real_output(trial *t, array *main)
{
    array *y = t->top.outputs.items[draw_index(t, t->top.outputs.count)];
    return one_in(t, 2) && y->dtype == main->dtype ? y : main;
}

static void choose_derivative(instance *made, array *y)
{
    trial *t = &made->trial;
    for (int i = 0; i < t->top.inputs.count; i++)
        if (t->top.inputs.items[i]->variable)
            add(&made->variables, t->top.inputs.items[i]);
    y = draw_real_output(t, y);
    /* Squaring gives a linear op a second derivative, which differentiates its VJP rule. */
    made->of = t->script.order == 2 ? expose(t, combine(t, "Mul", times, y, y)) : y;
    if (!one_in(t, 8)) {
        made->cotangent = coefficients(t, y->dtype, y->shape);
        /* An initializer would fix a shape that may depend on the data. */
        made->cotangent->fed |= t->shapes_from_data;
    }
    if (t->script.order == 2) {
        made->inner = made->variables.items[draw_index(t, made->variables.count)];
        made->inner_cotangent = literal(t, made->inner->dtype, made->inner->shape);
        made->inner_cotangent->fed |= made->inner->fed;
        made->inner_cotangent->seed = made->inner->seed;
        for (int64_t i = 0; i < made->inner->count; i++)
            made->inner_cotangent->at[i] = direction(made->inner, 1, i);
    }
}

instance *instance_make(const property *property, script script)
{
    trial first = {script};
    instance *made = trial_alloc(&first, 1, sizeof *made);
    made->property = property;
    made->trial = first;
    trial *t = &made->trial;
    t->body = &t->top;
    array *y = expose(t, property->make(t, property->test));
    if (script.order > 0)
        choose_derivative(made, y);
    return made;
}

void instance_free(instance *made)
{
    arena memory = made->trial.arena;
    arena_free(&memory);
}

weft_error *instance_differentiate(instance *made, weft_model *model)
{
    const char *names[GROUP_LIMIT + 1] = {0};
    char inner_gradient[32] = "";
    for (int k = 0; k < made->variables.count; k++)
        names[k] = made->variables.items[k]->name;
    TRY(weft_grad(model, made->of->name, names, made->cotangent ? made->cotangent->name : NULL));
    if (!made->inner)
        return NULL;
    (void)snprintf(inner_gradient, sizeof inner_gradient, "%s_grad", made->inner->name);
    return weft_grad(model, inner_gradient, names, made->inner_cotangent->name);
}

PRINTF_LIKE(1) static verdict differs(const char *format, ...)
{
    verdict v = {DIFFERS};
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(v.why, sizeof v.why, format, arguments);
    va_end(arguments);
    return v;
}

static number tolerance_of(weft_dtype dtype)
{
    return dtype == WEFT_FLOAT32 ? 1e-4L : dtype == WEFT_FLOAT64 ? 1e-8L : 0;
}

static verdict judge_form(const array *expected, const weft_binding *output)
{
    const weft_tensor *got = &output->tensor;
    if (got->dtype == expected->dtype && shape_equal(&got->shape, &expected->shape))
        return (verdict){AGREES};
    return differs("%s: expected %s%s, got %s%s", output->name, weft_dtype_name(expected->dtype),
                   shape_text(&expected->shape).text, weft_dtype_name(got->dtype),
                   shape_text(&got->shape).text);
}

static verdict judge_values(const array *expected, const weft_binding *output)
{
    verdict form = judge_form(expected, output);
    for (int64_t i = 0; form.outcome == AGREES && i < expected->count; i++) {
        number want = stored(expected->dtype, expected->at[i]);
        number got = tensor_element(&output->tensor, i);
        number allowed =
            tolerance_of(expected->dtype) * fmaxl(fmaxl(1, expected->scale), fabsl(want));
        if (isfinite(want) ? !(fabsl(got - want) <= allowed)
                           : got != want && !(isnan(got) && isnan(want)))
            return differs("%s%s, element %lld: expected %.20Lg, got %.20Lg", output->name,
                           shape_text(&expected->shape).text, (long long)i, want, got);
    }
    return form;
}

static number step_of(const instance *made)
{
    return made->inner ? 0x1p-17L : 0x1p-24L;
}

/* A result that is infinite, as the logarithm of an empty sum is, takes no part. */
static number weight_of(const instance *made, int64_t i)
{
    return !isfinite(made->of->at[i]) ? 0 : made->cotangent ? made->cotangent->at[i] : 1;
}

/* How far a few roundings of each result can move a finite difference. */
static number rounding_noise(const instance *made)
{
    number squares = 0;
    for (int64_t i = 0; i < made->of->count; i++)
        if (weight_of(made, i) != 0)
            squares += made->of->at[i] * made->of->at[i];
    return 8 * LDBL_EPSILON * sqrtl(squares) / powl(2 * step_of(made), made->trial.script.order);
}

/* The central difference of the objective along the direction of the variable `only`, or of them
 * all, around a point `centre` steps away. For a second derivative it is also taken along the
 * inner variable's other direction. NaN when a nudge changes the result's shape. */
static number difference(instance *made, const char *only, int centre)
{
    script nudged = made->trial.script;
    number step = step_of(made);
    number *change = trial_alloc(&made->trial, (size_t)made->of->count + 1, sizeof *change);
    number total = 0;
    for (int corner = 0; corner < 2 * nudged.order; corner++) {
        int sign = corner & 1 ? -1 : 1, inner_sign = corner & 2 ? -1 : 1;
        nudged.nudges[0] = (nudge){only, (centre + sign) * step};
        if (made->inner)
            nudged.nudges[1] = (nudge){made->inner->name, inner_sign * step};
        instance *near = instance_make(made->property, nudged);
        if (near->of->count != made->of->count)
            total = NAN;
        for (int64_t i = 0; !isnan(total) && i < made->of->count; i++)
            change[i] += sign * inner_sign * near->of->at[i];
        instance_free(near);
    }
    for (int64_t i = 0; i < made->of->count; i++)
        if (weight_of(made, i) != 0)
            total += change[i] * weight_of(made, i);
    return total / powl(2 * step, nudged.order);
}

/* Compares along one random direction, in which any wrong element shows. */
static verdict judge_slope(instance *made, const weft_binding *gradients, const array *only)
{
    number got = 0, squares = 0, tolerance = tolerance_of(made->of->dtype);
    for (int k = 0; k < made->variables.count; k++) {
        const array *x = made->variables.items[k];
        tolerance = fmaxl(tolerance, tolerance_of(x->dtype));
        for (int64_t i = 0; (!only || x == only) && i < x->count; i++) {
            number term = tensor_element(&gradients[k].tensor, i) * direction(x, 0, i);
            got += term;
            squares += term * term;
        }
    }
    const char *name = only ? only->name : NULL;
    number want = difference(made, name, 0), error = fabsl(got - want);
    if (isfinite(got) &&
        error <= tolerance * (1 + made->trial.peak + sqrtl(squares)) + rounding_noise(made))
        return (verdict){AGREES};
    /* A kink or a sharp curve within the step spoils a finite difference, and shows as a change of
     * about the same size when the difference is taken one step further on. */
    if (isfinite(got) && !(error > 4 * fabsl(difference(made, name, 1) - want)))
        return (verdict){UNRESOLVED};
    return differs("the derivative along %s: finite differences give %.12Lg, got %.12Lg",
                   only ? name : "all the variables", want, got);
}

static verdict judge_derivatives(instance *made, const weft_binding *gradients)
{
    for (int k = 0; k < made->variables.count; k++) {
        verdict form = judge_form(made->variables.items[k], &gradients[k]);
        if (form.outcome == DIFFERS)
            return form;
    }
    verdict all = judge_slope(made, gradients, NULL);
    for (int k = 0; all.outcome == DIFFERS && k < made->variables.count; k++) {
        verdict one = judge_slope(made, gradients, made->variables.items[k]);
        if (one.outcome == DIFFERS)
            return one;
    }
    return all;
}

verdict instance_judge(instance *made, const weft_binding *outputs)
{
    const trial *t = &made->trial;
    verdict v = {AGREES};
    for (int i = 0; t->script.order == 0 && v.outcome == AGREES && i < t->top.outputs.count; i++)
        v = judge_values(t->top.outputs.items[i], &outputs[i]);
    if (t->script.order == 1)
        v = judge_values(made->of, &outputs[0]);
    return t->script.order > 0 && v.outcome == AGREES ? judge_derivatives(made, outputs + 1) : v;
}
