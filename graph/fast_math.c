/* The rewrites of --fast-math. Each is true of real numbers, and can change a floating result. */
#include "graph/formula.h"

/* What an argument must be. It gives the formula its a or b: itself, or the x in it. */
typedef struct pattern {
    enum { ANYTHING, THE_FIRST, NUMBER, CONSTANT_FLOAT32, COMPUTED, CALL_ON_X, ONE_PLUS_X } kind;
    double number;
    scalar_id function;
} pattern;

#define CALL(name) CALL_ON_X, .function = SCALAR_##name

/* The first rule that fits applies. */
static const struct rule {
    scalar_id function;
    pattern arguments[2];
    const char *formula;
} rules[] = {
    {SCALAR_ADD, {{ANYTHING}, {NUMBER, 0}}, "a"},
    {SCALAR_ADD, {{NUMBER, 0}, {ANYTHING}}, "b"},
    {SCALAR_ADD, {{CALL(EXP)}, {NUMBER, -1}}, "expm1(a)"},
    {SCALAR_SUB, {{ANYTHING}, {THE_FIRST}}, "0"},
    {SCALAR_SUB, {{CALL(EXP)}, {NUMBER, 1}}, "expm1(a)"},
    {SCALAR_SUB, {{NUMBER, 1}, {CALL(ERF)}}, "erfc(b)"},
    {SCALAR_MUL, {{ANYTHING}, {NUMBER, 0}}, "0"},
    {SCALAR_MUL, {{NUMBER, 0}, {ANYTHING}}, "0"},
    {SCALAR_DIV, {{ANYTHING}, {THE_FIRST}}, "1"},
    {SCALAR_DIV, {{NUMBER, 1}, {CALL(SQRT)}}, "rsqrt(b)"},
    /* Not in float64, in which ops work out lengths. */
    {SCALAR_DIV, {{COMPUTED}, {CONSTANT_FLOAT32}}, "a * (1 / b)"},
    {SCALAR_POW, {{ANYTHING}, {NUMBER, 0.5}}, "sqrt(a)"},
    {SCALAR_POW, {{ANYTHING}, {NUMBER, -1}}, "1 / a"},
    {SCALAR_EXP, {{CALL(LOG)}}, "a"},
    {SCALAR_LOG, {{CALL(EXP)}}, "a"},
    {SCALAR_LOG, {{ONE_PLUS_X}}, "log1p(a)"},
    {SCALAR_LOG1P, {{CALL(EXP)}}, "softplus(a)"},
};

static bool is_number(const node *x, double number)
{
    double value = 0;
    return node_is_uniform(x, &value) && value == number;
}

static bool is_call(const node *x, scalar_id function)
{
    return x->kind == NODE_MAP && x->parameters->function == function;
}

/* NULL unless the argument fits. */
static node *match(const pattern *pattern, node *argument, const node *first)
{
    switch (pattern->kind) {
    case THE_FIRST:
        return argument == first ? argument : NULL;
    case NUMBER:
        return is_number(argument, pattern->number) ? argument : NULL;
    case CONSTANT_FLOAT32:
        return argument->constant && argument->dtype == WEFT_FLOAT32 ? argument : NULL;
    case COMPUTED:
        return argument->constant ? NULL : argument;
    case CALL_ON_X:
        return is_call(argument, pattern->function) ? argument->inputs[0] : NULL;
    case ONE_PLUS_X:
        for (int i = 0; i < 2 && is_call(argument, SCALAR_ADD); i++)
            if (is_number(argument->inputs[i], 1))
                return argument->inputs[!i];
        return NULL;
    default:
        return argument;
    }
}

node *rewrite_fast_math(const node *draft)
{
    if (!dtype_in(draft->dtype, DTYPES_REAL))
        return NULL;
    for (const struct rule *rule = rules; rule < rules + COUNT_OF(rules); rule++) {
        if (!is_call(draft, rule->function))
            continue;
        node *a = match(&rule->arguments[0], draft->inputs[0], draft->inputs[0]);
        if (!a)
            continue;
        node *b =
            match(&rule->arguments[1], draft->inputs[draft->input_count - 1], draft->inputs[0]);
        if (b)
            return emit_broadcast(FORMULA(rule->formula, a, b), &draft->shape);
    }
    return NULL;
}
