#include "base/mapping.h"

#include <errno.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/probe.h"

/* The system maps the pages around one that is touched, up to a whole huge page. */
enum { NEIGHBOURHOOD = 2 << 20 };

typedef struct mapping {
    char *bytes;
    size_t size;
    int64_t modified;
    int descriptor; /* or -1 */
    struct mapping *next;
} mapping;

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static mapping *mappings;

/* What is left of the last page. */
static size_t slack_after(size_t size)
{
    return -size % (size_t)sysconf(_SC_PAGESIZE);
}

static int64_t modified_time(int descriptor)
{
    struct stat status;
    if (fstat(descriptor, &status))
        return 0;
    return (int64_t)((uint64_t)status.st_mtim.tv_sec * 1000000000 +
                     (uint64_t)status.st_mtim.tv_nsec);
}

char *mapping_create(int descriptor, size_t size, bool is_writable)
{
    mapping *added = memory_zeroed(1, sizeof *added);
    if (!added) {
        errno = ENOMEM;
        return NULL;
    }
    char *bytes = mmap(NULL, size, is_writable ? PROT_READ | PROT_WRITE : PROT_READ,
                       is_writable ? MAP_SHARED : MAP_PRIVATE, descriptor, 0);
    if (bytes == MAP_FAILED) {
        memory_free(added);
        return NULL;
    }
    PROBE_FORBID(bytes + size, slack_after(size));
    *added = (mapping){bytes, size, modified_time(descriptor), -1};
    pthread_mutex_lock(&mutex);
    added->next = mappings;
    mappings = added;
    pthread_mutex_unlock(&mutex);
    return bytes;
}

/* The link to the mapping that holds the address, or the NULL that ends the list. */
static mapping **link_to(const void *address)
{
    mapping **link = &mappings;
    while (*link && (uintptr_t)address - (uintptr_t)(*link)->bytes >= (*link)->size)
        link = &(*link)->next;
    return link;
}

void mapping_keep_descriptor(const char *start, int descriptor)
{
    pthread_mutex_lock(&mutex);
    mapping *found = *link_to(start);
    if (found)
        found->descriptor = descriptor;
    pthread_mutex_unlock(&mutex);
}

int mapping_take_descriptor(const char *start, size_t size)
{
    int descriptor = -1;
    pthread_mutex_lock(&mutex);
    mapping *found = *link_to(start);
    if (found && found->bytes == start && found->size == size) {
        descriptor = found->descriptor;
        found->descriptor = -1;
    }
    pthread_mutex_unlock(&mutex);
    return descriptor;
}

bool mapping_release(const void *address)
{
    pthread_mutex_lock(&mutex);
    mapping **link = link_to(address);
    mapping *found = *link;
    if (found)
        *link = found->next;
    pthread_mutex_unlock(&mutex);
    if (!found)
        return false;
    PROBE_ALLOW(found->bytes + found->size, slack_after(found->size));
    (void)munmap(found->bytes, found->size);
    if (found->descriptor >= 0)
        (void)close(found->descriptor);
    memory_free(found);
    return true;
}

void mapping_drop_pages(const void *address, size_t size)
{
    pthread_mutex_lock(&mutex);
    const mapping *found = *link_to(address);
    if (found) {
        size_t offset = (size_t)((const char *)address - found->bytes);
        size_t begin = offset / NEIGHBOURHOOD * NEIGHBOURHOOD;
        size_t end = (offset + size + NEIGHBOURHOOD - 1) / NEIGHBOURHOOD * NEIGHBOURHOOD;
        (void)madvise(found->bytes + begin, (end < found->size ? end : found->size) - begin,
                      MADV_DONTNEED);
    }
    pthread_mutex_unlock(&mutex);
}

int64_t mapping_modified(const void *address)
{
    pthread_mutex_lock(&mutex);
    const mapping *found = *link_to(address);
    int64_t modified = found ? found->modified : 0;
    pthread_mutex_unlock(&mutex);
    return modified;
}

void mappings_drop_all_pages(void)
{
    pthread_mutex_lock(&mutex);
    for (const mapping *each = mappings; each; each = each->next)
        (void)madvise(each->bytes, each->size, MADV_DONTNEED);
    pthread_mutex_unlock(&mutex);
}
