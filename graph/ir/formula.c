#include "graph/ir/formula.h"

#include <math.h>
#include <string.h>

typedef struct parser {
    const char *text;
    const char *next;
    node *const *arguments;
    graph *graph;
    weft_dtype dtype;
} parser;

/* The grammar is recursive, but only as deep as the formulas in weft's own source.
 * NOLINTBEGIN(misc-no-recursion) */
static node *parse_sum(parser *parser);

static _Noreturn void malformed(const parser *parser)
{
    graph_fail(parser->graph, WEFT_SYSTEM, "malformed formula '%s' at '%s'", parser->text,
               parser->next);
}

static bool accept(parser *parser, char letter)
{
    parser->next += strspn(parser->next, " ");
    bool found = *parser->next == letter;
    parser->next += found;
    return found;
}

static void expect(parser *parser, char letter)
{
    if (!accept(parser, letter))
        malformed(parser);
}

/* Applies a function, after giving the formula's type to the bools that are used as numbers. */
static node *apply(const parser *parser, scalar_id function, node *a, node *b, node *c)
{
    node *arguments[MAX_ARITY] = {a, b, c};
    int first = function == SCALAR_WHERE;
    bool stay_bool = dtype_in(WEFT_BOOL, scalar_table[function].types);
    for (int i = first; i < MAX_ARITY && arguments[i]; i++)
        stay_bool &= arguments[i]->dtype == WEFT_BOOL;
    for (int i = first; i < MAX_ARITY && arguments[i] && !stay_bool; i++)
        if (arguments[i]->dtype == WEFT_BOOL)
            arguments[i] = emit_cast(arguments[i], parser->dtype);
    return emit_map(function, arguments);
}

/* Not strtod, which follows the host program's locale. */
static double parse_number(parser *parser)
{
    long double digits = 0;
    long double scale = 1;
    bool in_fraction = false;
    for (; strspn(parser->next, ".0123456789"); parser->next++) {
        if (*parser->next == '.') {
            in_fraction = true;
            continue;
        }
        digits = 10 * digits + (*parser->next - '0');
        scale *= in_fraction ? 10 : 1;
    }
    return (double)(digits / scale);
}

static node *parse_call(parser *parser, const char *name, size_t length)
{
    for (scalar_id function = 0; function < SCALAR_CAST; function++) {
        const scalar_entry *entry = &scalar_table[function];
        if (strncmp(entry->name, name, length) != 0 || entry->name[length])
            continue;
        node *arguments[MAX_ARITY] = {0};
        for (int i = 0; i < entry->arity; i++) {
            expect(parser, i ? ',' : '(');
            arguments[i] = parse_sum(parser);
        }
        expect(parser, ')');
        return apply(parser, function, arguments[0], arguments[1], arguments[2]);
    }
    malformed(parser);
}

static node *parse_factor(parser *parser)
{
    double sign = accept(parser, '-') ? -1 : 1;
    if (strspn(parser->next, "0123456789"))
        return emit_real(parser->graph, parser->dtype, sign * parse_number(parser));
    const char *name = parser->next;
    size_t length = strspn(name, "abcdefghijklmnopqrstuvwxyz_1");
    parser->next += length;
    if (length == 3 && !strncmp(name, "inf", length))
        return emit_real(parser->graph, parser->dtype, sign * INFINITY);

    node *factor = NULL;
    if (length == 0) {
        expect(parser, '(');
        factor = parse_sum(parser);
        expect(parser, ')');
    } else if (length == 1) {
        unsigned index = (unsigned)((*name == 'y' ? 'd' : *name) - 'a');
        if (index >= FORMULA_ARGUMENTS || !parser->arguments[index])
            malformed(parser);
        factor = parser->arguments[index];
    } else {
        factor = parse_call(parser, name, length);
    }
    return sign < 0 ? apply(parser, SCALAR_NEG, factor, NULL, NULL) : factor;
}

static node *parse_product(parser *parser)
{
    node *product = parse_factor(parser);
    for (bool times; (times = accept(parser, '*')) || accept(parser, '/');)
        product =
            apply(parser, times ? SCALAR_MUL : SCALAR_DIV, product, parse_factor(parser), NULL);
    return product;
}

static node *parse_sum(parser *parser)
{
    node *sum = parse_product(parser);
    for (bool plus; (plus = accept(parser, '+')) || accept(parser, '-');)
        sum = apply(parser, plus ? SCALAR_ADD : SCALAR_SUB, sum, parse_product(parser), NULL);
    return sum;
}
/* NOLINTEND(misc-no-recursion) */

node *emit_formula(const char *text, node *const arguments[FORMULA_ARGUMENTS])
{
    parser parser = {text, text, arguments, arguments[0]->graph, WEFT_BOOL};
    for (int i = 0; i < FORMULA_ARGUMENTS && parser.dtype == WEFT_BOOL; i++)
        if (arguments[i])
            parser.dtype = arguments[i]->dtype;
    node *result = parse_sum(&parser);
    if (*parser.next)
        malformed(&parser);
    return result;
}
