#include "base/files/file.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/files/mapping.h"
#include "base/memory.h"
#include "base/shape.h"

enum { READ_CHUNK = 1 << 16 };

/* This is protobuf's own limit, and it keeps an endless stream from filling the memory. */
#define LONGEST_STREAM ((size_t)1 << 31)

weft_error *file_error(const char *path, const char *action)
{
    char buffer[128];
    int number = errno;
    return error_new(number == ENOMEM ? WEFT_MEMORY : WEFT_IO, "%s: cannot %s: %s", path, action,
                     strerror_r(number, buffer, sizeof buffer));
}

weft_error *file_changed_error(const char *path)
{
    return error_new(WEFT_IO, "%s: the file was changed while it was in use", path);
}

size_t path_folder_length(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? (size_t)(slash - path) + 1 : 0;
}

bool file_versions_differ(const struct stat *a, const struct stat *b)
{
    return a->st_size != b->st_size || a->st_mtim.tv_sec != b->st_mtim.tv_sec ||
           a->st_mtim.tv_nsec != b->st_mtim.tv_nsec;
}

bool file_was_written(int descriptor, const struct stat *opened)
{
    struct stat now;
    return S_ISREG(opened->st_mode) &&
           (fstat(descriptor, &now) || file_versions_differ(&now, opened));
}

bool file_read(int descriptor, void *bytes, size_t size, size_t *received)
{
    for (*received = 0; *received < size;) {
        ssize_t count = read(descriptor, (char *)bytes + *received, size - *received);
        if (count == 0)
            break;
        if (count < 0 && errno != EINTR)
            return false;
        if (count > 0)
            *received += (size_t)count;
    }
    return true;
}

weft_error *file_write_at(const char *path, int descriptor, const void *bytes, size_t size,
                          size_t offset)
{
    for (size_t written = 0; written < size;) {
        ssize_t count = pwrite(descriptor, (const char *)bytes + written, size - written,
                               (off_t)(offset + written));
        if (count < 0 && errno != EINTR)
            return file_error(path, "write");
        if (count > 0)
            written += (size_t)count;
    }
    return NULL;
}

weft_error *file_reserve(const char *path, int descriptor, size_t size)
{
    /* An attempt that is bound to fail would fill the disk for everyone, for a moment. */
    struct statvfs disk;
    if (!fstatvfs(descriptor, &disk) && disk.f_blocks && size / disk.f_frsize > disk.f_bavail)
        errno = ENOSPC;
    else
        while ((errno = posix_fallocate(descriptor, 0, (off_t)size)) == EINTR)
            continue;
    if (!errno)
        return NULL;
    int number = errno;
    char action[64];
    (void)snprintf(action, sizeof action, "reserve %.32s", bytes_text((double)size).text);
    errno = number;
    return file_error(path, action);
}

static weft_error *read_stream(const char *path, int descriptor, file_view *view)
{
    for (size_t capacity = 0; view->size == capacity;) {
        size_t received = 0;
        if (view->size >= LONGEST_STREAM)
            return error_new(WEFT_UNSUPPORTED, "%s: the limit for a pipe or a device is 2 GiB",
                             path);
        if (!memory_reserve(&view->bytes, &capacity, view->size + READ_CHUNK, 1))
            return error_context(error_no_memory(), "%s", path);
        if (!file_read(descriptor, (char *)view->bytes + view->size, capacity - view->size,
                       &received))
            return file_error(path, "read");
        view->size += received;
    }
    return NULL;
}

static weft_error *map_or_read(const char *path, int descriptor, file_view *view)
{
    struct stat status;
    if (fstat(descriptor, &status))
        return file_error(path, "read");
    if (!S_ISREG(status.st_mode) || status.st_size == 0)
        return read_stream(path, descriptor, view);
    void *bytes = mapping_read(path, descriptor, &status, (size_t)status.st_size, MAPPING_KEEPS);
    if (!bytes)
        return errno == ENODEV ? read_stream(path, descriptor, view) : file_error(path, "map");
    *view = (file_view){bytes, (size_t)status.st_size, true};
    return NULL;
}

weft_error *file_map(const char *path, file_view *view)
{
    *view = (file_view){0};
    int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0)
        return file_error(path, "open");
    weft_error *error = map_or_read(path, descriptor, view);
    (void)close(descriptor);
    if (error)
        file_unmap(view);
    return error;
}

void file_drop_pages(const void *bytes, size_t size)
{
    size_t before = (uintptr_t)bytes % (size_t)sysconf(_SC_PAGESIZE);
    (void)madvise((char *)bytes - before, before + size, MADV_DONTNEED);
}

void file_unmap(file_view *view)
{
    if (view->mapped)
        (void)mapping_release(view->bytes);
    else
        memory_free((void *)view->bytes);
    *view = (file_view){0};
}

size_t file_free_bytes(const char *folder)
{
    struct statvfs disk;
    if (statvfs(folder, &disk))
        return 0;
    /* Some file systems give no figures. */
    return disk.f_blocks ? disk.f_bavail * disk.f_frsize : SIZE_MAX;
}

/* Where the file system cannot make a file without a name, the file is made and then unlinked. */
static int open_nameless(const char *folder)
{
    int descriptor = open(folder, O_RDWR | O_TMPFILE | O_CLOEXEC, 0666);
    if (descriptor >= 0 || (errno != EOPNOTSUPP && errno != EISDIR))
        return descriptor;
    char path[PATH_MAX];
    (void)snprintf(path, sizeof path, "%s/.weft-XXXXXX", folder);
    descriptor = mkostemp(path, O_CLOEXEC);
    if (descriptor >= 0)
        (void)unlink(path);
    return descriptor;
}

weft_error *file_map_nameless(const char *folder, size_t size, bool may_be_named, char **start)
{
    int descriptor = open_nameless(folder);
    if (descriptor < 0)
        return file_error(folder, "make a file");
    weft_error *error = file_reserve(folder, descriptor, size);
    *start = error ? NULL : mapping_write(descriptor, size);
    if (!error && !*start)
        error = file_error(folder, "map a file");
    if (!error && may_be_named && mapping_can_keep(descriptor))
        mapping_keep_descriptor(*start, descriptor);
    else
        (void)close(descriptor);
    return error;
}
