/* Digests, and a hash table keyed by them.
 *
 * A digest has 128 bits and stands for what it was made from: equal digests are taken for equal
 * contents. So a table stores no keys, and names, nodes and weights all use the same one. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct digest {
    uint64_t low, high;
} digest;

digest digest_of(const void *bytes, size_t size);
digest digest_of_text(const char *text);
digest digest_join(digest first, digest second);
digest digest_add(digest start, const void *bytes, size_t size);
/* Returns a digest that no other call returns, for contents that are too large to read. */
digest digest_unique(void);

static inline bool digest_equal(digest a, digest b)
{
    return a.low == b.low && a.high == b.high;
}

typedef struct table_entry {
    digest key;
    void *value; /* NULL in a free entry */
} table_entry;

/* A table of all zeros is empty. It does not own its values. */
typedef struct table {
    table_entry *entries;
    size_t capacity;
    size_t count;
} table;

void *table_get(const table *table, digest key);
/* Adds or replaces. `value` is not NULL. False when out of memory. */
bool table_put(table *table, digest key, void *value);
/* Returns what was removed, or NULL. */
void *table_remove(table *table, digest key);
void table_free(table *table);
