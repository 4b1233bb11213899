#include "base/strings.h"

#include <string.h>

#include "base/shape.h"

enum { FIRST_SURROGATE = 0xd800, ESCAPED_BYTES = 0xdc00, LAST_SURROGATE = 0xdfff };

const char *string_intern(string_pool *pool, const char *text, size_t length)
{
    digest key = digest_of(text, length);
    char *kept = table_get(&pool->by_text, key);
    if (kept)
        return kept;
    kept = arena_alloc(&pool->arena, length + 1, 1);
    if (!kept || !table_put(&pool->by_text, key, kept))
        return NULL;
    return length ? memcpy(kept, text, length) : kept;
}

bool strings_intern(string_pool *pool, const char **elements, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        const char *text = elements[i] ? elements[i] : "";
        elements[i] = string_intern(pool, text, strlen(text));
        if (!elements[i])
            return false;
    }
    return true;
}

void string_pool_free(string_pool *pool)
{
    arena_free(&pool->arena);
    table_free(&pool->by_text);
    *pool = (string_pool){0};
}

const char *string_at(const void *elements, int64_t index)
{
    const char *text = NULL;
    memcpy((void *)&text, (const char *)elements + index * (int64_t)sizeof text, sizeof text);
    return text ? text : "";
}

size_t strings_size(const void *elements, int64_t count)
{
    size_t size = 0;
    for (int64_t i = 0; i < count; i++)
        size += sizeof(char *) + strlen(string_at(elements, i)) + 1;
    return size;
}

void strings_copy(void *room, const void *elements, int64_t count)
{
    char **copies = room;
    char *next = (char *)(copies + count);
    for (int64_t i = 0; i < count; i++) {
        copies[i] = next;
        next = stpcpy(next, string_at(elements, i)) + 1;
    }
}

weft_error *tensor_own_strings(weft_tensor *tensor)
{
    if (tensor->dtype != WEFT_STRING)
        return NULL;
    int64_t count = shape_count(&tensor->shape);
    void *room = memory_aligned(strings_size(tensor->data, count));
    if (room)
        strings_copy(room, tensor->data, count);
    memory_free(tensor->data);
    tensor->data = room;
    return room ? NULL : error_no_memory();
}

static int utf8_length(uint32_t character)
{
    return 1 + (character >= 0x80) + (character >= 0x800) + (character >= 0x10000);
}

uint32_t utf8_take(const char **cursor)
{
    const unsigned char *bytes = (const unsigned char *)(*cursor)++;
    if (*bytes < 0x80)
        return *bytes;
    int length = *bytes >= 0xf8 ? 0 : (*bytes >= 0xc0) * 2 + (*bytes >= 0xe0) + (*bytes >= 0xf0);
    uint32_t character = *bytes & (0x7fU >> length);
    int read = 1;
    for (; read < length && (bytes[read] & 0xc0) == 0x80; read++)
        character = character << 6 | (bytes[read] & 0x3f);
    if (read != length || utf8_length(character) != length || character > 0x10ffff ||
        (character >= FIRST_SURROGATE && character <= LAST_SURROGATE))
        return ESCAPED_BYTES + *bytes;
    *cursor += length - 1;
    return character;
}

char *utf8_put(char *end, uint32_t character)
{
    bool escaped = character >= ESCAPED_BYTES + 0x80 && character <= ESCAPED_BYTES + 0xff;
    int length = escaped ? 1 : utf8_length(character);
    for (int i = length - 1; i > 0; i--, character >>= 6)
        end[i] = (char)(0x80 | (character & 0x3f));
    end[0] = (char)(length == 1 ? character : character | 0xf00U >> length);
    return end + length;
}
