#include "sched/engine/perfmodel.h"

#include <limits.h>
#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

#include "base/files/draft.h"
#include "base/files/file.h"
#include "base/memory.h"

/* A file is its entries, and then a digest of them that starts from this text. Change the text
 * whenever the entries, their keys or the estimates change their meaning. */
static const char version[] = "weft task times 2";

enum { MOST_ENTRIES = 1 << 15 };
static const double decay = 0.75;
/* One measurement on a machine that was busy must not keep a task from its device for good. */
static const double largest_rise = 4;

typedef struct entry {
    digest key;
    double estimated, measured; /* sums in which older terms fade */
} entry;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct history {
    char path[PATH_MAX];
    arena arena;
    table entries;
    bool has_news;
} history;

static entry *entry_for(digest key)
{
    entry *entry = table_get(&history.entries, key);
    if (entry || history.entries.count == MOST_ENTRIES)
        return entry;
    entry = arena_copy(&history.arena, &(struct entry){key}, sizeof *entry);
    return entry && table_put(&history.entries, key, entry) ? entry : NULL;
}

static digest seal_of(const void *entries, size_t bytes)
{
    return digest_add(digest_of_text(version), entries, bytes);
}

static void read_entries(const file_view *file)
{
    size_t count = file->size / sizeof(entry), bytes = count * sizeof(entry);
    /* A full history starts again, or it could never learn of a new model. */
    if (file->size != bytes + sizeof(digest) || count >= MOST_ENTRIES)
        return;
    digest seal = seal_of(file->bytes, bytes);
    if (memcmp(&seal, file->bytes + bytes, sizeof seal) != 0)
        return;
    for (size_t i = 0; i < count; i++) {
        entry stored;
        memcpy(&stored, file->bytes + i * sizeof stored, sizeof stored);
        double ratio = stored.measured / stored.estimated;
        entry *kept = isfinite(ratio) && ratio > 0 ? entry_for(stored.key) : NULL;
        if (kept)
            *kept = stored;
    }
}

void perfmodel_open(const char *path)
{
    pthread_mutex_lock(&lock);
    (void)snprintf(history.path, sizeof history.path, "%s", path);
    file_view file = {0};
    weft_error *error = file_map(path, &file);
    if (!error) {
        read_entries(&file);
        file_unmap(&file);
    }
    weft_error_free(error);
    pthread_mutex_unlock(&lock);
}

static weft_error *write_entries(file_draft *draft, entry *entries)
{
    size_t count = 0;
    for (size_t i = 0; i < history.entries.capacity; i++)
        if (history.entries.entries[i].value)
            entries[count++] = *(const entry *)history.entries.entries[i].value;
    digest seal = seal_of(entries, count * sizeof *entries);
    TRY(file_draft_open(draft, history.path));
    TRY(file_draft_write(draft, entries, count * sizeof *entries));
    TRY(file_draft_write(draft, &seal, sizeof seal));
    return file_drafts_commit(draft, 1);
}

void perfmodel_close(void)
{
    pthread_mutex_lock(&lock);
    entry *entries = history.has_news && *history.path
                         ? memory_zeroed(history.entries.count, sizeof *entries)
                         : NULL;
    file_draft draft = {0};
    if (entries)
        weft_error_free(write_entries(&draft, entries));
    file_draft_free(&draft);
    memory_free(entries);
    table_free(&history.entries);
    arena_free(&history.arena);
    history = (struct history){0};
    pthread_mutex_unlock(&lock);
}

double perfmodel_ratio(digest key)
{
    pthread_mutex_lock(&lock);
    const entry *entry = table_get(&history.entries, key);
    double ratio = entry ? entry->measured / entry->estimated : 0;
    pthread_mutex_unlock(&lock);
    return ratio;
}

void perfmodel_add(digest key, double estimated, double measured)
{
    pthread_mutex_lock(&lock);
    entry *entry = estimated > 0 && measured > 0 ? entry_for(key) : NULL;
    if (entry) {
        if (entry->estimated > 0)
            measured =
                fmin(measured, largest_rise * estimated * entry->measured / entry->estimated);
        entry->estimated = decay * entry->estimated + estimated;
        entry->measured = decay * entry->measured + measured;
        history.has_news = true;
    }
    pthread_mutex_unlock(&lock);
}
