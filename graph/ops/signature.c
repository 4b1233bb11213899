#include "graph/ops/signature.h"

#include <ctype.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "graph/ops/casts.h"

enum { MAX_ATTRIBUTES = 24, WORD_SIZE = 32 };

/* A name in either notation, and the opsets in which it counts: from `since`, and below `end`. */
typedef struct word {
    char text[WORD_SIZE];
    int since, end;
} word;

/* Reads one word, and moves `*at` past it. */
static word read_word(const char **at)
{
    word read = {.end = INT_MAX};
    size_t length = strcspn(*at, " ;|<>");
    memcpy(read.text, *at, length < WORD_SIZE ? length : WORD_SIZE - 1);
    *at += length;
    char *rest = NULL;
    if (**at == '>') {
        read.since = (int)strtol(*at + strlen(">="), &rest, 10);
        *at = rest;
    }
    if (**at == '<') {
        read.end = (int)strtol(*at + 1, &rest, 10);
        *at = rest;
    }
    return read;
}

static bool counts_in(const word *word, int opset)
{
    return word->since <= opset && opset < word->end;
}

const char *op_entry_attributes(const op_entry *entry)
{
    return entry->attributes ? entry->attributes : "";
}

const char *op_entry_signature(const op_entry *entry)
{
    if (entry->flags & OP_CUSTOM)
        return "_ -> *";
    return entry->signature ? entry->signature : "T -> T";
}

/* Attributes */

static const struct {
    const char *word, *phrase;
} kinds[] = {
    [ATTRIBUTE_INT] = {"int", "an integer"},
    [ATTRIBUTE_INTS] = {"ints", "a list of integers"},
    [ATTRIBUTE_FLOAT] = {"float", "a float"},
    [ATTRIBUTE_FLOATS] = {"floats", "a list of floats"},
    [ATTRIBUTE_STRING] = {"string", "a string"},
    [ATTRIBUTE_STRINGS] = {"strings", "a list of strings"},
    [ATTRIBUTE_TENSOR] = {"tensor", "a tensor"},
    [ATTRIBUTE_GRAPH] = {"graph", "a graph"},
    [ATTRIBUTE_OTHER] = {"type", "a kind that weft does not read"},
};

typedef struct attribute_list {
    size_t count;
    word names[MAX_ATTRIBUTES];
    attribute_kind kinds[MAX_ATTRIBUTES];
} attribute_list;

static void list_attributes(const op_entry *entry, attribute_list *list)
{
    list->count = 0;
    for (const char *at = op_entry_attributes(entry); *at; at += strspn(at, "; ")) {
        word heading = read_word(&at);
        attribute_kind kind = ATTRIBUTE_INT;
        while (kind < ATTRIBUTE_OTHER && strcmp(kinds[kind].word, heading.text) != 0)
            kind++;
        for (; *at == ' ' && list->count < MAX_ATTRIBUTES; list->count++) {
            at++;
            list->names[list->count] = read_word(&at);
            list->kinds[list->count] = kind;
        }
    }
}

/* The letters that must be added, dropped or changed to make one name of the other, as a share of
 * the longer one. Case does not count, and nor do the letters past WORD_SIZE. */
static double spelling_distance(const char *a, const char *b)
{
    int64_t rows = (int64_t)strnlen(a, WORD_SIZE), columns = (int64_t)strnlen(b, WORD_SIZE);
    int64_t edits[WORD_SIZE + 1] = {0};
    for (int64_t j = 0; j <= columns; j++)
        edits[j] = j;
    for (int64_t i = 0; i < rows; i++) {
        int64_t diagonal = edits[0]++;
        for (int64_t j = 0; j < columns; j++) {
            int64_t changed =
                diagonal + (tolower((unsigned char)a[i]) != tolower((unsigned char)b[j]));
            diagonal = edits[j + 1];
            edits[j + 1] = min_int(changed, min_int(edits[j], diagonal) + 1);
        }
    }
    return (double)edits[columns] / (double)max_int(max_int(rows, columns), 1);
}

weft_error *unknown_attribute(const char *name, const char *const *known, size_t count)
{
    const char *nearest = NULL;
    double least = 0.65;
    char listed[MAX_ATTRIBUTES * WORD_SIZE] = "";
    for (size_t i = 0; i < count; i++) {
        double distance = spelling_distance(name, known[i]);
        if (distance < least) {
            least = distance;
            nearest = known[i];
        }
        size_t length = strlen(listed);
        (void)snprintf(listed + length, sizeof listed - length, "%s%s", i ? ", " : "", known[i]);
    }
    if (nearest)
        return error_new(WEFT_INVALID, "unknown attribute '%s': did you mean '%s'?", name, nearest);
    return error_new(WEFT_INVALID, "unknown attribute '%s': it takes %s", name,
                     count ? listed : "none");
}

static weft_error *check_listed(const attribute *given, const word *name, attribute_kind kind,
                                int opset)
{
    if (opset < name->since)
        return error_new(WEFT_INVALID, "attribute '%s' needs opset %d or later, not %d",
                         given->name, name->since, opset);
    if (opset >= name->end)
        return error_new(WEFT_INVALID, "attribute '%s' needs opset %d or earlier, not %d",
                         given->name, name->end - 1, opset);
    if (given->kind != kind)
        return error_new(WEFT_INVALID, "attribute '%s' is of the wrong kind: expected %s, got %s",
                         given->name, kind == ATTRIBUTE_OTHER ? "a type" : kinds[kind].phrase,
                         kinds[given->kind].phrase);
    return NULL;
}

weft_error *op_entry_check_attribute(const op_entry *entry, int opset, const weft_node *node,
                                     size_t index)
{
    const attribute *given = &node->attributes[index];
    /* ONNX keeps the names that start with two underscores for tools' own notes. */
    if ((entry->flags & OP_CUSTOM) || !strncmp(given->name, "__", 2))
        return NULL;
    attribute_list list;
    list_attributes(entry, &list);
    const char *known[MAX_ATTRIBUTES] = {0};
    size_t known_count = 0;
    for (size_t i = 0; i < list.count; i++) {
        if (counts_in(&list.names[i], opset))
            known[known_count++] = list.names[i].text;
        if (strcmp(list.names[i].text, given->name) != 0)
            continue;
        if (model_attribute(node, given->name) != given)
            return error_new(WEFT_INVALID, "attribute '%s' is given twice", given->name);
        return check_listed(given, &list.names[i], list.kinds[i], opset);
    }
    return unknown_attribute(given->name, known, known_count);
}

weft_error *op_entry_check_attributes(const op_entry *entry, int opset, const weft_node *node)
{
    for (size_t index = 0; index < node->attribute_count; index++)
        TRY(op_entry_check_attribute(entry, opset, node, index));
    return NULL;
}

/* Types */

/* Returns the start of word `index`, among the words before the arrow or the end. If there are
 * fewer, it returns the last one. */
static const char *word_at(const char *words, size_t index)
{
    for (; index > 0; index--) {
        const char *space = strchr(words, ' ');
        if (!space || space[1] == '-')
            break;
        words = space + 1;
    }
    return words;
}

/* The first input that has this letter and is not left out, or NULL. */
static const node *input_with(const lowering *op, char letter)
{
    for (size_t index = 0; index < op->input_count; index++)
        if (op->inputs[index] && *word_at(op_entry_signature(op->entry), index) == letter)
            return op->inputs[index];
    return NULL;
}

void signature_check_narrow_inputs(lowering *op)
{
    for (size_t index = 1; index < op->input_count; index++) {
        char letter = *word_at(op_entry_signature(op->entry), index);
        const node *x = op->inputs[index];
        if (!x || letter == '_')
            continue;
        weft_dtype expected = input_with(op, letter)->dtype;
        if (x->dtype != expected && weft_dtype_wide(x->dtype) == weft_dtype_wide(expected))
            LOWER_FAIL(op, "input %zu has the wrong type: expected %s, got %s", index,
                       weft_dtype_name(expected), weft_dtype_name(x->dtype));
    }
}

/* Returns the type that a choice names, or WEFT_UNDEFINED if the node lacks that input or
 * attribute. */
static weft_dtype chosen_type(lowering *op, const char *choice)
{
    if (isupper((unsigned char)*choice)) {
        const node *x = input_with(op, *choice);
        return x ? x->dtype : WEFT_UNDEFINED;
    }
    const attribute *given = model_attribute(op->source, choice);
    if (given && given->kind == ATTRIBUTE_TENSOR)
        return given->tensor->dtype;
    if (given)
        return given->ints[0] ? op_type_attribute(op, choice, WEFT_UNDEFINED) : WEFT_UNDEFINED;
    for (int dtype = 1; dtype < DTYPE_LIMIT; dtype++)
        if (!strcmp(choice, weft_dtype_name((weft_dtype)dtype)))
            return (weft_dtype)dtype;
    return WEFT_UNDEFINED;
}

weft_dtype signature_result_type(lowering *op, size_t index)
{
    const char *at = word_at(strstr(op_entry_signature(op->entry), "-> ") + strlen("-> "), index);
    for (;; at++) {
        word choice = read_word(&at);
        weft_dtype dtype =
            counts_in(&choice, op->opset) ? chosen_type(op, choice.text) : WEFT_UNDEFINED;
        if (dtype || *at != '|')
            return dtype;
    }
}
