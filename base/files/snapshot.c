#include "base/files/snapshot.h"

#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/files/file.h"

/* LONGEST_SECONDS is well below the 45 seconds for which a lease holds a writer off by default. */
enum { PART_BYTES = 4 << 20, LONGEST_SECONDS = 20 };

/* Reads the file into the copy in parts, so that the copy is never resident as a whole. */
static bool fill(char *copy, size_t size, int descriptor)
{
    int64_t deadline = clock_nanoseconds() + (int64_t)LONGEST_SECONDS * NANOSECONDS_PER_SECOND;
    for (size_t done = 0; done < size;) {
        size_t part = size - done < PART_BYTES ? size - done : PART_BYTES;
        ssize_t count = pread(descriptor, copy + done, part, (off_t)done);
        if (count <= 0 || clock_nanoseconds() > deadline)
            return false;
        file_drop_pages(copy + done, (size_t)count);
        done += (size_t)count;
    }
    return true;
}

/* `store` is the file for the copy, or -1 for memory. */
static bool replace(char *start, size_t size, int descriptor, int store)
{
    char *copy = mmap(NULL, size, PROT_READ | PROT_WRITE,
                      store < 0 ? MAP_SHARED | MAP_ANONYMOUS : MAP_SHARED, store, 0);
    if (copy == MAP_FAILED)
        return false;
    if (fill(copy, size, descriptor) && !mprotect(copy, size, PROT_READ) &&
        mremap(copy, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, start) != MAP_FAILED)
        return true;
    (void)munmap(copy, size);
    return false;
}

bool snapshot_in_memory(char *start, size_t size, int descriptor)
{
    return replace(start, size, descriptor, -1);
}

bool snapshot_on_disk(char *start, size_t size, int descriptor, const char *path)
{
    char copy_of_path[PATH_MAX];
    (void)snprintf(copy_of_path, sizeof copy_of_path, "%s", path);
    const char *folder = dirname(copy_of_path);
    /* The writer needs room too, and passing the limit on a file's size raises a signal. */
    struct rlimit limit;
    if (file_free_bytes(folder) / 2 < size || getrlimit(RLIMIT_FSIZE, &limit) ||
        limit.rlim_cur < size)
        return false;
    int store = open(folder, O_RDWR | O_TMPFILE | O_EXCL | O_CLOEXEC, 0600);
    if (store < 0)
        return false;
    bool is_copied =
        !posix_fallocate(store, 0, (off_t)size) && replace(start, size, descriptor, store);
    (void)close(store);
    return is_copied;
}

bool snapshot_zeros(char *start, size_t size)
{
    return mmap(start, size, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == start;
}
