/* Ops on strings. None depends on the locale of the process. */
#include "graph/ops/strings.h"

#define PCRE2_CODE_UNIT_WIDTH 8

#include <errno.h>
#include <locale.h>
#include <math.h>
#include <pcre2.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <wctype.h>

#define SPACES " \t\n\v\f\r"

static locale_t unicode_locale;

static void open_locale(void)
{
    unicode_locale = newlocale(LC_ALL_MASK, "C.UTF-8", (locale_t)0);
}

/* Returns a locale that has Unicode's letter cases and C's format for numbers. */
static locale_t text_locale(lowering *op)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, open_locale);
    if (!unicode_locale)
        graph_fail(op->graph, WEFT_SYSTEM, "this system lacks the locale C.UTF-8");
    return unicode_locale;
}

static void *room_for(const node *x, size_t element_size)
{
    return graph_alloc(x->graph, (size_t)node_count(x), element_size);
}

static node *emit_strings(lowering *op, const weft_shape *shape, const char **texts)
{
    return emit_constant(op->graph, WEFT_STRING, shape, (const void *)texts);
}

static const char *text_attribute(lowering *op, const char *name)
{
    const attribute *given = op_attribute(op, name, ATTRIBUTE_STRING);
    return given ? given->strings[0] : "";
}

/* Two inputs, broadcast together. */
typedef struct pairs {
    node *like;
    const void *first, *second;
} pairs;

static pairs pairs_of(lowering *op, node *a, node *b)
{
    expect_dtype(op, "the second input", b, WEFT_STRING);
    weft_shape shape = a->shape;
    if (!shape_broadcast(&a->shape, &b->shape, &shape))
        LOWER_FAIL(op, "shapes do not broadcast: expected one that fits %s, got %s",
                   shape_text(&a->shape).text, shape_text(&b->shape).text);
    a = emit_broadcast(a, &shape);
    const void *first = lower_value(op, a);
    return (pairs){a, first, lower_value(op, emit_broadcast(b, &shape))};
}

node *strings_equal(lowering *op, node *a, node *b)
{
    pairs pairs = pairs_of(op, a, b);
    uint8_t *equal = room_for(pairs.like, 1);
    for (int64_t i = 0; i < node_count(pairs.like); i++)
        equal[i] = !strcmp(string_at(pairs.first, i), string_at(pairs.second, i));
    return emit_constant(op->graph, WEFT_BOOL, &pairs.like->shape, equal);
}

static void lower_concat(lowering *op)
{
    pairs pairs = pairs_of(op, op->inputs[0], op->inputs[1]);
    const char **joined = room_for(pairs.like, sizeof *joined);
    for (int64_t i = 0; i < node_count(pairs.like); i++) {
        const char *first = string_at(pairs.first, i), *second = string_at(pairs.second, i);
        size_t length = strlen(first) + strlen(second);
        char *text = graph_alloc(op->graph, length + 1, 1);
        (void)stpcpy(stpcpy(text, first), second);
        joined[i] = lower_string(op, text, length);
    }
    op->outputs[0] = emit_strings(op, &pairs.like->shape, joined);
}

/* Numbers */

static short_text real_text(double value, weft_dtype dtype, locale_t locale)
{
    if (!isfinite(value))
        return isnan(value) ? (short_text){"NaN"}
               : value > 0  ? (short_text){"INF"}
                            : (short_text){"-INF"};
    short_text out;
    locale_t previous = uselocale(locale);
    /* With fewer digits than stand before the point, 100 would be written 1e+02. */
    int digits = fabs(value) >= 1 && fabs(value) < 1e15 ? (int)log10(fabs(value)) + 1 : 1;
    for (bool exact = false; !exact; digits++) {
        (void)snprintf(out.text, sizeof out.text, "%.*g", digits, value);
        uint64_t element = 0;
        element_set_real(dtype, &element, 0, strtod(out.text, NULL));
        exact = element_real(dtype, &element, 0) == value;
    }
    (void)uselocale(previous);
    return out;
}

node *strings_from_numbers(lowering *op, node *x)
{
    const void *numbers = lower_value(op, x);
    const char **texts = room_for(x, sizeof *texts);
    for (int64_t i = 0; i < node_count(x); i++) {
        short_text out;
        if (dtype_in(x->dtype, DTYPES_FLOATING))
            out = real_text(element_real(x->dtype, numbers, i), x->dtype, text_locale(op));
        else
            (void)snprintf(out.text, sizeof out.text,
                           x->dtype == WEFT_UINT64 ? "%" PRIu64 : "%" PRId64,
                           element_integer(x->dtype, numbers, i));
        texts[i] = lower_string(op, out.text, strlen(out.text));
    }
    return emit_strings(op, &x->shape, texts);
}

static bool was_all_read(const char *text, const char *end)
{
    return end != text && !end[strspn(end, SPACES)];
}

/* Integers are read as such, since a double cannot hold them all. */
static bool read_number(const char *text, weft_dtype dtype, void *numbers, int64_t index,
                        locale_t locale)
{
    char *end = NULL;
    if (dtype != WEFT_FLOAT64) {
        errno = 0;
        int64_t value =
            dtype == WEFT_UINT64 ? (int64_t)strtoull(text, &end, 10) : strtoll(text, &end, 10);
        element_set_integer(dtype, numbers, index, value);
        if (!errno && was_all_read(text, end))
            return true;
    }
    element_set_real(dtype, numbers, index, strtod_l(text, &end, locale));
    return was_all_read(text, end);
}

node *strings_to_numbers(lowering *op, node *x, weft_dtype dtype)
{
    if (dtype != WEFT_UINT64)
        dtype = dtype_in(weft_dtype_wide(dtype), DTYPES_INTEGER) ? WEFT_INT64 : WEFT_FLOAT64;
    const void *texts = lower_value(op, x);
    void *numbers = room_for(x, weft_dtype_size(dtype));
    for (int64_t i = 0; i < node_count(x); i++)
        if (!read_number(string_at(texts, i), dtype, numbers, i, text_locale(op)))
            graph_fail(op->graph, WEFT_NUMERIC,
                       "element %" PRId64 ": expected a number, got '%.40s'", i,
                       string_at(texts, i));
    return emit_constant(op->graph, dtype, &x->shape, numbers);
}

/* StringSplit */

/* Counts the parts of a text, and keeps them unless `parts` is NULL. */
static int64_t split_text(lowering *op, const char *text, const char **parts)
{
    const char *delimiter = text_attribute(op, "delimiter");
    int64_t splits = op_int(op, "maxsplit", -1), count = 0;
    for (; text; count++) {
        if (!*delimiter && !*(text += strspn(text, SPACES)))
            break;
        const char *end = count == splits ? NULL
                          : *delimiter    ? strstr(text, delimiter)
                                          : strpbrk(text, SPACES);
        size_t length = end ? (size_t)(end - text) : strlen(text);
        while (!*delimiter && strchr(SPACES, text[length - 1]))
            length--;
        if (parts)
            parts[count] = lower_string(op, text, length);
        text = end ? end + strlen(delimiter) : NULL;
    }
    return count;
}

static void lower_split(lowering *op)
{
    node *x = op->inputs[0];
    const void *texts = lower_value(op, x);
    int64_t *counts = room_for(x, sizeof *counts), most = 0;
    for (int64_t i = 0; i < node_count(x); i++) {
        counts[i] = split_text(op, string_at(texts, i), NULL);
        most = max_int(most, counts[i]);
    }
    weft_shape shape = x->shape;
    op_append_dim(op, &shape, most);
    const char **parts = room_for(x, (size_t)most * sizeof *parts);
    for (int64_t i = 0; i < node_count(x); i++)
        split_text(op, string_at(texts, i), parts + i * most);
    op->outputs[0] = emit_strings(op, &shape, parts);
    op->outputs[1] = emit_constant(op->graph, WEFT_INT64, &x->shape, counts);
}

/* StringNormalizer */

typedef enum letter_case { CASE_KEPT, CASE_LOWER, CASE_UPPER } letter_case;

static const char *in_case(lowering *op, const char *text, letter_case wanted)
{
    if (wanted == CASE_KEPT)
        return text;
    locale_t locale = text_locale(op);
    /* A letter's other case may be a byte longer. */
    char *changed = graph_alloc(op->graph, strlen(text) + 1, 2), *end = changed;
    while (*text)
        end = utf8_put(end,
                       (wanted == CASE_LOWER ? towlower_l : towupper_l)(utf8_take(&text), locale));
    return lower_string(op, changed, (size_t)(end - changed));
}

static int compare_texts(const void *first, const void *second)
{
    return strcmp(string_at(first, 0), string_at(second, 0));
}

/* Unicode gives three languages rules of their own for the case of the letter i. */
static void check_locale(lowering *op)
{
    const char *name = text_attribute(op, "locale");
    if (strcspn(name, "_-.") == 2 &&
        (!strncmp(name, "az", 2) || !strncmp(name, "lt", 2) || !strncmp(name, "tr", 2)))
        LOWER_UNSUPPORTED(op, "locale '%s' is not supported: it has its own rules for case", name);
}

static void lower_normalizer(lowering *op)
{
    static const char *const actions[] = {"NONE", "LOWER", "UPPER", NULL};
    node *x = op->inputs[0];
    weft_shape shape = x->shape;
    if (shape.rank > 2 || (shape.rank == 2 && shape.dims[0] != 1))
        LOWER_FAIL(op, "expected an input of shape [c] or [1,c], got %s", shape_text(&shape).text);
    letter_case action = (letter_case)op_choice(op, "case_change_action", actions);
    letter_case compared = op_flag(op, "is_case_sensitive", false) ? CASE_KEPT : CASE_LOWER;
    if (action != CASE_KEPT || compared != CASE_KEPT)
        check_locale(op);
    const void *texts = lower_value(op, x);

    const attribute *given = op_attribute(op, "stopwords", ATTRIBUTE_STRINGS);
    size_t stop_count = given ? given->count : 0;
    const char **stops = graph_alloc(op->graph, stop_count, sizeof *stops);
    for (size_t i = 0; i < stop_count; i++)
        stops[i] = in_case(op, given->strings[i], compared);
    qsort((void *)stops, stop_count, sizeof *stops, compare_texts);

    const char **kept = graph_alloc(op->graph, (size_t)node_count(x) + 1, sizeof *kept);
    int64_t count = 0;
    for (int64_t i = 0; i < node_count(x); i++) {
        const char *word = in_case(op, string_at(texts, i), compared);
        if (!bsearch((void *)&word, (void *)stops, stop_count, sizeof *stops, compare_texts))
            kept[count++] = in_case(op, string_at(texts, i), action);
    }
    shape.dims[shape.rank - 1] = max_int(count, 1);
    op->outputs[0] = emit_strings(op, &shape, kept);
}

/* RegexFullMatch */

/* Returns 0, or one of PCRE2's errors. */
static int match_all(const char *pattern, const void *texts, int64_t count, uint8_t *matches)
{
    const uint32_t options = PCRE2_UTF | PCRE2_ANCHORED | PCRE2_ENDANCHORED | PCRE2_DOLLAR_ENDONLY;
    int problem = 0;
    size_t place = 0;
    pcre2_code *code =
        pcre2_compile((PCRE2_SPTR)pattern, PCRE2_ZERO_TERMINATED, options, &problem, &place, NULL);
    if (!code)
        return problem;
    pcre2_match_data *found = pcre2_match_data_create(1, NULL);
    problem = found ? 0 : PCRE2_ERROR_NOMEMORY;
    for (int64_t i = 0; i < count && !problem; i++) {
        int result = pcre2_match(code, (PCRE2_SPTR)string_at(texts, i), PCRE2_ZERO_TERMINATED, 0, 0,
                                 found, NULL);
        matches[i] = result >= 0;
        problem = result < PCRE2_ERROR_NOMATCH ? result : 0;
    }
    pcre2_match_data_free(found);
    pcre2_code_free(code);
    return problem;
}

static void lower_full_match(lowering *op)
{
    node *x = op->inputs[0];
    const char *pattern = text_attribute(op, "pattern");
    const void *texts = lower_value(op, x);
    uint8_t *matches = room_for(x, 1);
    int problem = match_all(pattern, texts, node_count(x), matches);
    if (problem) {
        PCRE2_UCHAR reason[128] = "";
        (void)pcre2_get_error_message(problem, reason, sizeof reason);
        LOWER_FAIL(op, "pattern '%.60s': %s", pattern, (const char *)reason);
    }
    op->outputs[0] = emit_constant(op->graph, WEFT_BOOL, &x->shape, matches);
}

const op_entry strings_ops[] = {
    {"StringConcat", NULL, 20, 0, 2, 2, 1, DTYPES_STRING, 0, OP_BROADCASTS | OP_PIECEWISE,
     lower_concat, "Joins the strings of two tensors", .signature = "_ -> string"},
    {"StringSplit", NULL, 20, 0, 1, 1, 2, DTYPES_STRING, 0, OP_PIECEWISE, lower_split,
     "Cuts each string at a delimiter, or at spaces", .signature = "_ -> string int64",
     .attributes = "int maxsplit; string delimiter"},
    {"StringNormalizer", NULL, 10, 0, 1, 1, 1, DTYPES_STRING, 1, OP_PIECEWISE, lower_normalizer,
     "Drops stop words and changes case, letter by letter", .signature = "_ -> string",
     .attributes = "int is_case_sensitive; string case_change_action locale; strings stopwords"},
    {"RegexFullMatch", NULL, 20, 0, 1, 1, 1, DTYPES_STRING, 0, OP_PIECEWISE, lower_full_match,
     "Whether a pattern, as PCRE2 reads it, matches the whole of each string",
     .signature = "_ -> bool", .attributes = "string pattern"},
    {0},
};
