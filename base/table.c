#include "base/table.h"

#include <stdatomic.h>
#include <string.h>
#include <xxhash.h>

#include "base/memory.h"

digest digest_of(const void *bytes, size_t size)
{
    XXH128_hash_t hash = XXH3_128bits(bytes, size);
    return (digest){hash.low64, hash.high64};
}

digest digest_of_text(const char *text)
{
    return digest_of(text, strlen(text));
}

digest digest_join(digest first, digest second)
{
    digest both[] = {first, second};
    return digest_of(both, sizeof both);
}

digest digest_add(digest start, const void *bytes, size_t size)
{
    return digest_join(start, digest_of(bytes, size));
}

digest digest_unique(void)
{
    static atomic_uint_fast64_t counter;
    return digest_join(digest_of_text("unique"), (digest){atomic_fetch_add(&counter, 1), 0});
}

/* The entry that holds the key, or the free one where it would go. */
static table_entry *probe(const table *table, digest key)
{
    size_t mask = table->capacity - 1;
    size_t index = key.low & mask;
    while (table->entries[index].value && !digest_equal(table->entries[index].key, key))
        index = (index + 1) & mask;
    return &table->entries[index];
}

void *table_get(const table *table, digest key)
{
    return table->count ? probe(table, key)->value : NULL;
}

static bool grow(table *table)
{
    struct table grown = {NULL, table->capacity ? 2 * table->capacity : 16, table->count};
    grown.entries = memory_zeroed(grown.capacity, sizeof *grown.entries);
    if (!grown.entries)
        return false;
    for (size_t i = 0; i < table->capacity; i++)
        if (table->entries[i].value)
            *probe(&grown, table->entries[i].key) = table->entries[i];
    memory_free(table->entries);
    *table = grown;
    return true;
}

bool table_put(table *table, digest key, void *value)
{
    if (2 * table->count >= table->capacity && !grow(table))
        return false;
    table_entry *entry = probe(table, key);
    table->count += !entry->value;
    *entry = (table_entry){key, value};
    return true;
}

void *table_remove(table *table, digest key)
{
    table_entry *entry = table->count ? probe(table, key) : NULL;
    void *value = entry ? entry->value : NULL;
    if (!value)
        return NULL;
    entry->value = NULL;
    table->count--;
    /* The entries behind the gap are inserted again, because a probe would no longer reach them. */
    size_t mask = table->capacity - 1;
    for (size_t i = ((size_t)(entry - table->entries) + 1) & mask; table->entries[i].value;
         i = (i + 1) & mask) {
        table_entry moved = table->entries[i];
        table->entries[i].value = NULL;
        *probe(table, moved.key) = moved;
    }
    return value;
}

void table_free(table *table)
{
    memory_free(table->entries);
    *table = (struct table){0};
}
