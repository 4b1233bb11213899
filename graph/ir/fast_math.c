#include "graph/ir/fast_math.h"

#include "graph/ir/formula.h"

/* What a rule asks of one argument. The formula's a or b is that argument, or the x inside it for
 * CALL_ON_X and ONE_PLUS_X. */
typedef struct argument_pattern {
    enum { ANYTHING, THE_FIRST, NUMBER, CONSTANT_FLOAT32, COMPUTED, CALL_ON_X, ONE_PLUS_X } kind;
    double number;
    scalar_id function;
} argument_pattern;

#define CALL(name) CALL_ON_X, .function = SCALAR_##name

/* The first rule that fits applies. */
static const struct rule {
    scalar_id function;
    argument_pattern arguments[2];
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
    /* This rule leaves float64 alone, because ops work out lengths in it and need exact
     * quotients. */
    {SCALAR_DIV, {{COMPUTED}, {CONSTANT_FLOAT32}}, "a * (1 / b)"},
    {SCALAR_POW, {{ANYTHING}, {NUMBER, 0.5}}, "sqrt(a)"},
    {SCALAR_POW, {{ANYTHING}, {NUMBER, -1}}, "1 / a"},
    {SCALAR_EXP, {{CALL(LOG)}}, "a"},
    {SCALAR_LOG, {{CALL(EXP)}}, "a"},
    {SCALAR_LOG, {{ONE_PLUS_X}}, "log1p(a)"},
    {SCALAR_LOG1P, {{CALL(EXP)}}, "softplus(a)"},
};

/* Whether `*argument` fits. It is replaced by what the rule's formula takes from it. */
static bool match(const argument_pattern *pattern, node **argument, const node *first)
{
    node *x = *argument;
    switch (pattern->kind) {
    case THE_FIRST:
        return x == first;
    case NUMBER:
        return node_is_number(x, pattern->number);
    case CONSTANT_FLOAT32:
        return x->constant && x->dtype == WEFT_FLOAT32;
    case COMPUTED:
        return !x->constant;
    case CALL_ON_X:
        if (!node_is_call(x, pattern->function))
            return false;
        *argument = x->inputs[0];
        return true;
    case ONE_PLUS_X:
        for (int i = 0; i < 2 && node_is_call(x, SCALAR_ADD); i++)
            if (node_is_number(x->inputs[i], 1)) {
                *argument = x->inputs[!i];
                return true;
            }
        return false;
    default:
        return true;
    }
}

node *rewrite_fast_math(const node *draft)
{
    if (!dtype_in(draft->dtype, DTYPES_REAL))
        return NULL;
    for (const struct rule *rule = rules; rule < rules + COUNT_OF(rules); rule++) {
        if (!node_is_call(draft, rule->function))
            continue;
        node *a = draft->inputs[0], *b = draft->inputs[draft->input_count - 1];
        if (match(&rule->arguments[0], &a, a) && match(&rule->arguments[1], &b, draft->inputs[0]))
            return emit_broadcast(FORMULA(rule->formula, a, b), &draft->shape);
    }
    return NULL;
}
