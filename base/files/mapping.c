#include "base/files/mapping.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/files/file.h"
#include "base/files/lease.h"
#include "base/files/lost_page.h"
#include "base/files/snapshot.h"
#include "base/fork.h"
#include "base/memory.h"
#include "base/probe.h"

enum {
    /* The system maps the pages around one that is touched, up to a whole huge page. */
    NEIGHBOURHOOD = 2 << 20,
    /* Copying a file of up to this size at once costs no more than taking a lease. */
    SMALL_FILE = 128 << 10,
    /* Limits on the total size of the copies in memory: for those made as soon as a file is mapped,
     * and for those made when a writer comes. */
    EARLY_COPY_BUDGET = 4 << 20,
    COPY_BUDGET = 64 << 20,
    MOST_KEPT_OPEN = 256
};

typedef enum backing {
    BACKING_WRITABLE_FILE,
    BACKING_FILE,
    BACKING_LEASED_FILE,
    BACKING_COPY_IN_MEMORY,
    BACKING_COPY_ON_DISK
} backing;

typedef struct mapping {
    char *bytes;
    size_t size;
    backing backing;
    bool is_spoiled;
    bool is_watched;     /* it was not copied to memory at once, and so needs checks */
    int descriptor;      /* or -1 */
    unsigned fork_depth; /* of the process that took the lease */
    struct stat opened;
    char path[]; /* the real one, since the working folder may change */
} mapping;

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static void *mappings;
static size_t copied_bytes, kept_open;
static _Atomic size_t watched_count; /* with none, a check takes no lock */

/* The unused bytes in the last page of a mapping of this size. */
static size_t slack_after(size_t size)
{
    return -size % (size_t)sysconf(_SC_PAGESIZE);
}

static size_t footprint(const mapping *mapping)
{
    return mapping->size + slack_after(mapping->size);
}

/* Ranges that overlap are equal, so that any address finds its mapping. */
static int compare_ranges(const void *first, const void *second)
{
    const mapping *a = first, *b = second;
    return ((uintptr_t)a->bytes >= (uintptr_t)b->bytes + b->size) -
           ((uintptr_t)b->bytes >= (uintptr_t)a->bytes + a->size);
}

static mapping *find(const void *address)
{
    mapping **found = tfind(&(mapping){(char *)address, 1}, &mappings, compare_ranges);
    return found ? *found : NULL;
}

/* Guarding a file that is read */

static bool is_same_file(const mapping *mapping, const struct stat *status)
{
    return status->st_dev == mapping->opened.st_dev && status->st_ino == mapping->opened.st_ino;
}

/* A descriptor follows the file under any name. Without one only the path can be checked, and if
 * another file now has that path, nothing is known about this one. */
static bool was_written(const mapping *mapping)
{
    if (mapping->descriptor >= 0)
        return file_was_written(mapping->descriptor, &mapping->opened);
    struct stat status;
    return !stat(mapping->path, &status) && is_same_file(mapping, &status) &&
           file_versions_differ(&status, &mapping->opened);
}

static void keep_open(mapping *mapping, int descriptor)
{
    int kept = kept_open < MOST_KEPT_OPEN ? fcntl(descriptor, F_DUPFD_CLOEXEC, 0) : -1;
    if (kept >= 0 && mapping_can_keep(kept)) {
        mapping->descriptor = kept;
        kept_open++;
    } else if (kept >= 0) {
        (void)close(kept);
    }
}

/* A child of fork shares its parent's lease, and must leave it alone. */
static bool holds_lease(const mapping *mapping)
{
    return mapping->backing == BACKING_LEASED_FILE && mapping->fork_depth == fork_depth();
}

static void close_kept(mapping *mapping)
{
    if (mapping->descriptor < 0)
        return;
    if (holds_lease(mapping))
        (void)lease_give_up(mapping->descriptor);
    (void)close(mapping->descriptor);
    mapping->descriptor = -1;
    kept_open--;
}

static bool copy_to_memory(mapping *mapping, int descriptor, size_t budget)
{
    if (copied_bytes + footprint(mapping) > budget ||
        !snapshot_in_memory(mapping->bytes, mapping->size, descriptor))
        return false;
    copied_bytes += footprint(mapping);
    mapping->backing = BACKING_COPY_IN_MEMORY;
    return true;
}

/* If a writer waits for the mapping's lease, copies the old contents and gives the lease up. */
static void yield_if_wanted(mapping *mapping)
{
    int descriptor = mapping->descriptor;
    if (!holds_lease(mapping) || !lease_is_wanted(descriptor))
        return;
    if (!copy_to_memory(mapping, descriptor, COPY_BUDGET))
        mapping->backing =
            snapshot_on_disk(mapping->bytes, mapping->size, descriptor, mapping->path)
                ? BACKING_COPY_ON_DISK
                : BACKING_FILE;
    /* While the lease lasted nobody could write, so a new modification time can only come from
     * `touch`. */
    struct stat now = mapping->opened;
    (void)fstat(descriptor, &now);
    if (lease_give_up(descriptor))
        mapping->opened = now;
    else
        mapping->is_spoiled |= was_written(mapping);
    if (mapping->backing != BACKING_FILE)
        close_kept(mapping);
}

static void visit_lease(const void *node, VISIT visit, int depth)
{
    (void)depth;
    if (visit == postorder || visit == leaf)
        yield_if_wanted(*(mapping *const *)node);
}

static void yield_to_writers(void)
{
    process_lock(&mutex);
    twalk(mappings, visit_lease);
    process_unlock(&mutex);
}

/* Replaces a mapping that has lost a page by zeros, so that the reader goes on to its next check,
 * which fails. No thread reads a mapping while it holds the mutex, so this can take the mutex
 * although it runs in a signal handler. */
static bool mend_lost_page(const void *address)
{
    process_lock(&mutex);
    mapping *found = find(address);
    bool is_mended = found && found->backing != BACKING_WRITABLE_FILE &&
                     snapshot_zeros(found->bytes, found->size);
    if (is_mended)
        found->is_spoiled = true;
    process_unlock(&mutex);
    return is_mended;
}

/* Protects a mapping for reading, by an immediate copy or else by a lease, as far as it can. */
static void guard(mapping *mapping, int descriptor, mapping_policy policy)
{
    bool keeps = policy == MAPPING_KEEPS;
    if (!keeps || mapping->size > SMALL_FILE ||
        !copy_to_memory(mapping, descriptor, EARLY_COPY_BUDGET)) {
        lost_pages_catch(mend_lost_page);
        keep_open(mapping, descriptor);
    }
    if (keeps && mapping->descriptor >= 0 && lease_take(mapping->descriptor, yield_to_writers)) {
        mapping->backing = BACKING_LEASED_FILE;
        mapping->fork_depth = fork_depth();
    }
    mapping->is_spoiled |= file_was_written(descriptor, &mapping->opened);
}

/* Only the parent hears of a writer, so a child of fork opens the file again for its own lease. */
static void guard_inherited(mapping *mapping)
{
    int descriptor = open(mapping->path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    mapping->backing = BACKING_FILE;
    if (descriptor < 0)
        return;
    struct stat status;
    if (!fstat(descriptor, &status) && is_same_file(mapping, &status)) {
        close_kept(mapping);
        guard(mapping, descriptor, MAPPING_KEEPS);
    }
    (void)close(descriptor);
}

static bool is_spoiled(mapping *mapping)
{
    if (mapping->backing == BACKING_LEASED_FILE && !holds_lease(mapping))
        guard_inherited(mapping);
    yield_if_wanted(mapping);
    if (mapping->backing == BACKING_FILE)
        mapping->is_spoiled |= was_written(mapping);
    return mapping->is_spoiled;
}

weft_error *mapping_check(const void *address)
{
    if (!watched_count)
        return NULL;
    process_lock(&mutex);
    mapping *found = find(address);
    weft_error *error = found && is_spoiled(found) ? file_changed_error(found->path) : NULL;
    process_unlock(&mutex);
    return error;
}

/* Making and ending mappings */

static mapping *map(const char *path, int descriptor, size_t size, int protection, int sharing)
{
    size_t path_size = strlen(path) + 1;
    mapping *made = memory_zeroed(1, sizeof *made + path_size);
    if (!made) {
        errno = ENOMEM;
        return NULL;
    }
    *made = (mapping){mmap(NULL, size, protection, sharing, descriptor, 0), size, .descriptor = -1};
    memcpy(made->path, path, path_size);
    if (made->bytes != MAP_FAILED)
        return made;
    memory_free(made);
    return NULL;
}

static char *add(mapping *made, int descriptor, mapping_policy policy)
{
    process_lock(&mutex);
    bool is_added = tsearch(made, &mappings, compare_ranges);
    if (is_added && made->backing == BACKING_FILE)
        guard(made, descriptor, policy);
    made->is_watched = is_added && (made->backing != BACKING_COPY_IN_MEMORY || made->is_spoiled);
    watched_count += made->is_watched;
    process_unlock(&mutex);
    if (is_added) {
        PROBE_FORBID(made->bytes + made->size, slack_after(made->size));
        return made->bytes;
    }
    (void)munmap(made->bytes, made->size);
    memory_free(made);
    errno = ENOMEM;
    return NULL;
}

char *mapping_read(const char *path, int descriptor, const struct stat *opened, size_t size,
                   mapping_policy policy)
{
    char real[PATH_MAX];
    mapping *made =
        map(realpath(path, real) ? real : path, descriptor, size, PROT_READ, MAP_PRIVATE);
    if (!made)
        return NULL;
    made->backing = BACKING_FILE;
    made->opened = *opened;
    return add(made, descriptor, policy);
}

char *mapping_write(int descriptor, size_t size)
{
    mapping *made = map("", descriptor, size, PROT_READ | PROT_WRITE, MAP_SHARED);
    return made ? add(made, descriptor, MAPPING_FAILS) : NULL;
}

bool mapping_release(const void *address)
{
    process_lock(&mutex);
    mapping *found = find(address);
    if (found) {
        (void)tdelete(found, &mappings, compare_ranges);
        watched_count -= found->is_watched;
        if (found->backing != BACKING_WRITABLE_FILE)
            close_kept(found);
        if (found->backing == BACKING_COPY_IN_MEMORY)
            copied_bytes -= footprint(found);
    }
    process_unlock(&mutex);
    if (!found)
        return false;
    PROBE_ALLOW(found->bytes + found->size, slack_after(found->size));
    (void)munmap(found->bytes, found->size);
    if (found->descriptor >= 0)
        (void)close(found->descriptor);
    memory_free(found);
    return true;
}

bool mapping_can_keep(int descriptor)
{
    struct rlimit limit;
    return !getrlimit(RLIMIT_NOFILE, &limit) && (rlim_t)descriptor < limit.rlim_cur / 2;
}

void mapping_keep_descriptor(const char *start, int descriptor)
{
    process_lock(&mutex);
    mapping *found = find(start);
    if (found)
        found->descriptor = descriptor;
    process_unlock(&mutex);
}

int mapping_take_descriptor(const char *start, size_t size)
{
    int descriptor = -1;
    process_lock(&mutex);
    mapping *found = find(start);
    if (found && found->backing == BACKING_WRITABLE_FILE && found->bytes == start &&
        found->size == size) {
        descriptor = found->descriptor;
        found->descriptor = -1;
    }
    process_unlock(&mutex);
    return descriptor;
}

void mapping_drop_pages(const void *address, size_t size)
{
    process_lock(&mutex);
    const mapping *found = find(address);
    if (found) {
        size_t offset = (size_t)((const char *)address - found->bytes);
        size_t begin = offset / NEIGHBOURHOOD * NEIGHBOURHOOD;
        size_t end = (offset + size + NEIGHBOURHOOD - 1) / NEIGHBOURHOOD * NEIGHBOURHOOD;
        (void)madvise(found->bytes + begin, (end < found->size ? end : found->size) - begin,
                      MADV_DONTNEED);
    }
    process_unlock(&mutex);
}

int64_t mapping_modified(const void *address)
{
    process_lock(&mutex);
    const mapping *found = find(address);
    struct timespec time = found ? found->opened.st_mtim : (struct timespec){0};
    process_unlock(&mutex);
    return (int64_t)((uint64_t)time.tv_sec * 1000000000 + (uint64_t)time.tv_nsec);
}

bool mapping_stamp(const void *address, digest *stamp)
{
    process_lock(&mutex);
    const mapping *found = find(address);
    bool is_read = found && found->backing != BACKING_WRITABLE_FILE;
    if (is_read) {
        const struct stat *file = &found->opened;
        const int64_t facts[] = {(int64_t)file->st_ino,
                                 file->st_size,
                                 file->st_mtim.tv_sec,
                                 file->st_mtim.tv_nsec,
                                 file->st_ctim.tv_sec,
                                 file->st_ctim.tv_nsec,
                                 (const char *)address - found->bytes};
        *stamp = digest_of(facts, sizeof facts);
    }
    process_unlock(&mutex);
    return is_read;
}

static void visit_pages(const void *node, VISIT visit, int depth)
{
    const mapping *each = *(mapping *const *)node;
    (void)depth;
    if (visit == postorder || visit == leaf)
        (void)madvise(each->bytes, each->size, MADV_DONTNEED);
}

void mappings_drop_all_pages(void)
{
    process_lock(&mutex);
    twalk(mappings, visit_pages);
    process_unlock(&mutex);
}
