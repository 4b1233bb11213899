#include "src/io/npy_header.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "base/shape.h"

enum { NATIVE_ORDER = __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__ ? '>' : '<', LONGEST_WORD = 31 };

static const char *const type_codes[] = {
    [WEFT_FLOAT32] = "f4", [WEFT_FLOAT64] = "f8", [WEFT_BOOL] = "b1",   [WEFT_INT8] = "i1",
    [WEFT_INT16] = "i2",   [WEFT_INT32] = "i4",   [WEFT_INT64] = "i8",  [WEFT_UINT8] = "u1",
    [WEFT_UINT16] = "u2",  [WEFT_UINT32] = "u4",  [WEFT_UINT64] = "u8", [WEFT_FLOAT16] = "f2",
};

static weft_error *malformed(const char *expected)
{
    return error_new(WEFT_INVALID, "the .npy header is malformed: expected %s", expected);
}

/* Each take_ function moves the cursor past what it finds, and any space before that. */
static bool take_text(const char **cursor, const char *text)
{
    *cursor += strspn(*cursor, " \t\r\n");
    if (strncmp(*cursor, text, strlen(text)) != 0)
        return false;
    *cursor += strlen(text);
    return true;
}

static bool take_quoted(const char **cursor, char word[LONGEST_WORD + 1])
{
    if (!take_text(cursor, "'") && !take_text(cursor, "\""))
        return false;
    const char *end = strchr(*cursor, (*cursor)[-1]);
    if (!end || end - *cursor > LONGEST_WORD)
        return false;
    (void)snprintf(word, LONGEST_WORD + 1, "%.*s", (int)(end - *cursor), *cursor);
    *cursor = end + 1;
    return true;
}

static bool take_dimension(const char **cursor, int64_t *dimension)
{
    if (!take_text(cursor, "") || !isdigit((unsigned char)**cursor))
        return false;
    char *end = NULL;
    *dimension = strtoll(*cursor, &end, 10);
    *cursor = end + (*end == 'L'); /* Python 2's long integers */
    return true;
}

static weft_error *parse_type(const char **cursor, npy_header *header)
{
    char word[LONGEST_WORD + 1] = "";
    if (take_text(cursor, "["))
        return error_new(WEFT_UNSUPPORTED, "structured arrays are not supported");
    if (!take_quoted(cursor, word) || !*word)
        return malformed("a type such as '<f4'");
    const char *code = word + (strchr("<>=|", *word) != NULL);
    header->swapped = (*word == '<' || *word == '>') && *word != NATIVE_ORDER;
    for (size_t dtype = 0; dtype < COUNT_OF(type_codes); dtype++) {
        if (type_codes[dtype] && !strcmp(code, type_codes[dtype])) {
            header->dtype = (weft_dtype)dtype;
            return NULL;
        }
    }
    const char *digits = code + 1;
    if ((*code == 'U' || *code == 'S') && take_dimension(&digits, &header->text_length) &&
        !*digits) {
        header->dtype = WEFT_STRING;
        header->letter = *code == 'U' ? WEFT_UINT32 : WEFT_UINT8;
        return NULL;
    }
    if (*code == 'O')
        return error_new(WEFT_INVALID, "pickled arrays of Python objects are refused");
    return error_new(WEFT_UNSUPPORTED,
                     "NumPy's type '%s' is not supported: expected reals of up to 64 bits, "
                     "integers, bools or strings",
                     word);
}

static weft_error *parse_order(const char **cursor, npy_header *header)
{
    header->fortran = take_text(cursor, "True");
    return header->fortran || take_text(cursor, "False") ? NULL : malformed("True or False");
}

static weft_error *parse_shape(const char **cursor, npy_header *header)
{
    weft_shape *shape = &header->shape;
    shape->rank = 0;
    if (!take_text(cursor, "("))
        return malformed("a shape such as (2, 3)");
    for (int64_t dimension = 0; take_dimension(cursor, &dimension);) {
        if (shape->rank == MAX_RANK)
            return error_new(WEFT_UNSUPPORTED, "the rank is above the limit of %d", MAX_RANK);
        shape->dims[shape->rank++] = dimension;
        if (!take_text(cursor, ","))
            break;
    }
    return take_text(cursor, ")") ? shape_check(shape) : malformed("a shape such as (2, 3)");
}

static const struct field {
    const char *key;
    weft_error *(*parse)(const char **cursor, npy_header *header);
} fields[] = {{"descr", parse_type}, {"fortran_order", parse_order}, {"shape", parse_shape}};

#define ALL_KEYS "the keys 'descr', 'fortran_order' and 'shape'"

static weft_error *parse_entry(const char **cursor, npy_header *header, unsigned *seen)
{
    char key[LONGEST_WORD + 1];
    if (!take_quoted(cursor, key) || !take_text(cursor, ":"))
        return malformed(ALL_KEYS);
    for (size_t i = 0; i < COUNT_OF(fields); i++) {
        if (!strcmp(key, fields[i].key)) {
            *seen |= 1U << i;
            return fields[i].parse(cursor, header);
        }
    }
    return malformed(ALL_KEYS);
}

weft_error *npy_header_parse(const char *text, npy_header *header)
{
    *header = (npy_header){0};
    unsigned seen = 0;
    if (!take_text(&text, "{"))
        return malformed("a dictionary");
    for (bool closed = false; !closed;) {
        TRY(parse_entry(&text, header, &seen));
        bool comma = take_text(&text, ",");
        closed = take_text(&text, "}");
        if (!comma && !closed)
            return malformed("',' or '}'");
    }
    if (seen != (1U << COUNT_OF(fields)) - 1)
        return malformed(ALL_KEYS);
    return take_text(&text, "") && !*text ? NULL : malformed("nothing after the dictionary");
}

bool npy_has_type(weft_dtype dtype)
{
    return dtype == WEFT_STRING || ((size_t)dtype < COUNT_OF(type_codes) && type_codes[dtype]);
}

size_t npy_header_format(const npy_header *header, char text[NPY_HEADER_ROOM])
{
    const weft_shape *shape = &header->shape;
    char unicode[LONGEST_WORD + 1];
    (void)snprintf(unicode, sizeof unicode, "U%" PRId64, header->text_length);
    size_t length = (size_t)snprintf(
        text, NPY_HEADER_ROOM, "{'descr': '%c%s', 'fortran_order': False, 'shape': (",
        weft_dtype_size(header->dtype) == 1 ? '|' : NATIVE_ORDER,
        header->dtype == WEFT_STRING ? unicode : type_codes[header->dtype]);
    for (int axis = 0; axis < shape->rank; axis++)
        length += (size_t)snprintf(text + length, NPY_HEADER_ROOM - length, "%s%" PRId64,
                                   axis ? ", " : "", shape->dims[axis]);
    return length + (size_t)snprintf(text + length, NPY_HEADER_ROOM - length, "%s), }",
                                     shape->rank == 1 ? "," : "");
}
