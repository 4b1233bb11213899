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

typedef struct timing {
    digest key;
    double estimated, measured; /* sums in which older terms fade */
} timing;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct perfmodel {
    char path[PATH_MAX];
    arena arena;
    table entries;
    bool has_changed;
} model;

static timing *entry_for(digest key)
{
    timing *entry = table_get(&model.entries, key);
    if (entry || model.entries.count == MOST_ENTRIES)
        return entry;
    entry = arena_copy(&model.arena, &(timing){key}, sizeof *entry);
    return entry && table_put(&model.entries, key, entry) ? entry : NULL;
}

static digest checksum_of(const void *entries, size_t bytes)
{
    return digest_add(digest_of_text(version), entries, bytes);
}

static void read_entries(const file_view *file)
{
    size_t count = file->size / sizeof(timing), bytes = count * sizeof(timing);
    /* A full file is ignored, or the times of a new graph could never be added. */
    if (file->size != bytes + sizeof(digest) || count >= MOST_ENTRIES)
        return;
    digest checksum = checksum_of(file->bytes, bytes);
    if (memcmp(&checksum, file->bytes + bytes, sizeof checksum) != 0)
        return;
    for (size_t i = 0; i < count; i++) {
        timing stored;
        memcpy(&stored, file->bytes + i * sizeof stored, sizeof stored);
        double ratio = stored.measured / stored.estimated;
        timing *kept = isfinite(ratio) && ratio > 0 ? entry_for(stored.key) : NULL;
        if (kept)
            *kept = stored;
    }
}

void perfmodel_open(const char *path)
{
    pthread_mutex_lock(&lock);
    (void)snprintf(model.path, sizeof model.path, "%s", path);
    file_view file = {0};
    weft_error *error = file_map(path, &file);
    if (!error) {
        read_entries(&file);
        file_unmap(&file);
    }
    weft_error_free(error);
    pthread_mutex_unlock(&lock);
}

static weft_error *write_entries(file_draft *draft, timing *entries)
{
    size_t count = 0;
    for (size_t i = 0; i < model.entries.capacity; i++)
        if (model.entries.entries[i].value)
            entries[count++] = *(const timing *)model.entries.entries[i].value;
    digest checksum = checksum_of(entries, count * sizeof *entries);
    TRY(file_draft_open(draft, model.path));
    TRY(file_draft_write(draft, entries, count * sizeof *entries));
    TRY(file_draft_write(draft, &checksum, sizeof checksum));
    return file_drafts_commit(draft, 1);
}

void perfmodel_close(void)
{
    pthread_mutex_lock(&lock);
    timing *entries = model.has_changed && *model.path
                          ? memory_zeroed(model.entries.count, sizeof *entries)
                          : NULL;
    file_draft draft = {0};
    if (entries)
        weft_error_free(write_entries(&draft, entries));
    file_draft_free(&draft);
    memory_free(entries);
    table_free(&model.entries);
    arena_free(&model.arena);
    model = (struct perfmodel){0};
    pthread_mutex_unlock(&lock);
}

double perfmodel_ratio(digest key)
{
    pthread_mutex_lock(&lock);
    const timing *entry = table_get(&model.entries, key);
    double ratio = entry ? entry->measured / entry->estimated : 0;
    pthread_mutex_unlock(&lock);
    return ratio;
}

void perfmodel_add(digest key, double estimated, double measured)
{
    pthread_mutex_lock(&lock);
    timing *entry = estimated > 0 && measured > 0 ? entry_for(key) : NULL;
    if (entry) {
        if (entry->estimated > 0)
            measured =
                fmin(measured, largest_rise * estimated * entry->measured / entry->estimated);
        entry->estimated = decay * entry->estimated + estimated;
        entry->measured = decay * entry->measured + measured;
        model.has_changed = true;
    }
    pthread_mutex_unlock(&lock);
}
