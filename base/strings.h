/* The texts behind tensors of strings.
 *
 * An element is a pointer, so strings move as any other elements do. Equal texts need not have
 * equal pointers; but while a pointer is in use, its text does not change. */
#pragma once

#include "base/error.h"
#include "base/memory.h"
#include "base/table.h"

/* Holds each text once. A pool of all zeros is empty. */
typedef struct string_pool {
    arena arena;
    table by_text;
} string_pool;

/* The pool's copy of `length` bytes, with a NUL after them. NULL when out of memory. */
const char *string_intern(string_pool *pool, const char *text, size_t length);
/* Replaces each of `count` elements by the pool's copy. False when out of memory. */
bool strings_intern(string_pool *pool, const char **elements, size_t count);
void string_pool_free(string_pool *pool);

/* Reads one element, at any alignment. A NULL element reads as "". */
const char *string_at(const void *elements, int64_t index);
/* Copies elements and their texts to `room`, which is aligned and has strings_size bytes. */
size_t strings_size(const void *elements, int64_t count);
void strings_copy(void *room, const void *elements, int64_t count);
/* Gives a tensor that weft allocated its own copy of its texts, in the one block that
 * weft_tensor_free frees. On failure the tensor is freed. Does nothing for other types. */
weft_error *tensor_own_strings(weft_tensor *tensor);

/* Reads one character and moves past it. A byte that is not part of valid UTF-8 gives U+DC00 plus
 * its value, which utf8_put writes as that byte again. */
uint32_t utf8_take(const char **cursor);
/* Writes up to four bytes, and returns their end. */
char *utf8_put(char *end, uint32_t character);
