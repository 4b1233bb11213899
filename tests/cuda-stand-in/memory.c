#include "tests/cuda-stand-in/memory.h"

#include <search.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tests/cuda-stand-in/counts.h"
#include "tests/cuda-stand-in/machine.h"

/* What cudaMalloc promises. */
enum { ALIGNMENT = 256 };

static void *regions; /* a tree of tsearch's, in which regions that overlap are equal */
static size_t used[MAX_DEVICES];

static int compare_regions(const void *first, const void *second)
{
    const region *a = first;
    const region *b = second;
    return a->address + a->size <= b->address ? -1 : b->address + b->size <= a->address;
}

static const region *find_overlap(const void *address, size_t size)
{
    region **found = tfind(&(region){(char *)address, size}, &regions, compare_regions);
    return found ? *found : NULL;
}

static void *add_region(region added)
{
    const region *kept = duplicate(&added, sizeof added);
    region **found = tsearch(kept, &regions, compare_regions);
    if (!found || *found != kept)
        misuse("the memory at %p was freed while it was still registered", added.address);
    return added.address;
}

static size_t round_up(size_t size, size_t unit)
{
    return (size + unit - 1) / unit * unit;
}

static size_t page_size(void)
{
    return (size_t)sysconf(_SC_PAGESIZE);
}

static char *map_pages(size_t size, int access)
{
    char *pages = mmap(NULL, size, access, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (pages == MAP_FAILED)
        misuse("the host cannot map %zu bytes", size);
    return pages;
}

/* An allocation's pages are a guard, its storage, and as many again for its addresses. Each part
 * ends as near to the end of its pages as the alignment allows. */
void *memory_allocate(int device, size_t size)
{
    if (size > the_machine()->memory - used[device])
        return NULL;
    size_t span = round_up(size, page_size());
    size_t slack = span - round_up(size, ALIGNMENT);
    char *storage = map_pages(2 * span + 3 * page_size(), PROT_NONE) + page_size();
    if (mprotect(storage, span, PROT_READ | PROT_WRITE) != 0)
        misuse("the host cannot hold %zu bytes more", size);
    if (!the_machine()->only_counts)
        memset(storage, UINT8_MAX, span);
    used[device] += size;
    count_event(device, EVENT_ALLOCATE, size, NULL);
    storage += slack;
    return add_region((region){storage + span + page_size(), size, device, storage, true});
}

void *memory_allocate_pinned(size_t size)
{
    char *address = map_pages(size, PROT_READ | PROT_WRITE);
    return add_region((region){address, size, HOST, address, true});
}

bool memory_register(void *address, size_t size)
{
    return !find_overlap(address, size) && add_region((region){address, size, HOST, address});
}

void memory_release(const region *released)
{
    if (released->device != HOST) {
        char *pages = released->storage - (uintptr_t)released->storage % page_size() - page_size();
        (void)munmap(pages, 2 * round_up(released->size, page_size()) + 3 * page_size());
        used[released->device] -= released->size;
        count_event(released->device, EVENT_FREE, released->size, NULL);
    } else if (released->is_allocated) {
        (void)munmap(released->address, released->size);
    }
    (void)tdelete(released, &regions, compare_regions);
    free((void *)released);
}

typedef struct device_search {
    int device;
    const region *found;
} device_search;

static void note_if_on_device(const void *node, VISIT visit, void *context)
{
    (void)visit;
    const region *visited = *(region *const *)node;
    device_search *search = context;
    if (visited->device == search->device)
        search->found = visited;
}

void memory_release_device(int device)
{
    while (used[device]) {
        device_search search = {device};
        twalk_r(regions, note_if_on_device, &search);
        memory_release(search.found);
    }
}

size_t memory_used(int device)
{
    return used[device];
}

const region *region_at(const void *address)
{
    return find_overlap(address, 1);
}

const region *region_of(const void *address, size_t size, const char *user)
{
    const region *found = region_at(address);
    size_t offset = found ? (size_t)((const char *)address - found->address) : 0;
    if (found && size > found->size - offset)
        misuse("%s: %zu bytes at offset %zu pass the end of %zu bytes of %s memory", user, size,
               offset, found->size, found->device == HOST ? "pinned" : "device");
    return found;
}

void *storage_of(int device, const void *address, size_t size, const char *user)
{
    const region *found = region_of(address, size, user);
    if (!found)
        misuse("%s: %p is not device memory, or has been freed", user, address);
    if (found->device != device && found->device != HOST)
        misuse("%s: device %d is given memory of device %d", user, device, found->device);
    return found->storage + ((const char *)address - found->address);
}

bool host_is_writable(const void *address, size_t size)
{
    FILE *maps = fopen("/proc/self/maps", "re");
    if (!maps)
        return true;
    uintptr_t next = (uintptr_t)address;
    uintptr_t end = next + size;
    char *line = NULL;
    size_t room = 0;
    /* The lines are in order, and each starts as in "1000-2000 rw-p". */
    while (next < end && getline(&line, &room, maps) > 0) {
        char *rest = NULL;
        uintptr_t from = strtoull(line, &rest, 16);
        uintptr_t to = strtoull(rest + 1, &rest, 16);
        if (from <= next && next < to && rest[2] == 'w')
            next = to;
    }
    free(line);
    (void)fclose(maps);
    return next >= end;
}
