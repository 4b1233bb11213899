#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/mapping.h"
#include "base/memory.h"
#include "base/shape.h"

enum { READ_CHUNK = 1 << 16, TEMPORARY_NAME_SIZE = 64, TEMPORARY_ATTEMPTS = 1000 };

/* A process may have only 1,024 open files. Those that are not kept open are copied instead. */
enum { LAST_KEPT_DESCRIPTOR = 512 };

/* Protobuf's own bound, and what keeps an endless stream from filling the memory. */
#define LONGEST_STREAM ((size_t)1 << 31)

weft_error *file_error(const char *path, const char *action)
{
    char buffer[128];
    int number = errno;
    return error_new(number == ENOMEM ? WEFT_MEMORY : WEFT_IO, "%s: cannot %s: %s", path, action,
                     strerror_r(number, buffer, sizeof buffer));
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
    void *bytes = mapping_create(descriptor, (size_t)status.st_size, false);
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

/* Where the file system cannot make a file without a name, it has one for a moment. */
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
    *start = error ? NULL : mapping_create(descriptor, size, true);
    if (!error && !*start)
        error = file_error(folder, "map a file");
    if (!error && may_be_named && descriptor < LAST_KEPT_DESCRIPTOR)
        mapping_keep_descriptor(*start, descriptor);
    else
        (void)close(descriptor);
    return error;
}

/* A rename would put a plain file in the place of a pipe, of a device, or of a link such as
 * /dev/stdout. A folder counts too, so that it fails when opened and not when committed. */
static bool is_written_directly(const char *path)
{
    struct stat status;
    if (lstat(path, &status))
        return errno == ENAMETOOLONG || !*path;
    if (S_ISLNK(status.st_mode) && (!strncmp(path, "/dev/", 5) || !strncmp(path, "/proc/", 6)))
        return true;
    return !stat(path, &status) && !S_ISREG(status.st_mode);
}

/* The name is not made from the file's own, which may be as long as a name can be. Unlike mkstemp,
 * this leaves the permissions to the umask. */
static weft_error *open_temporary(file_draft *draft)
{
    static atomic_uint serial;
    const char *slash = strrchr(draft->path, '/');
    size_t folder_length = slash ? (size_t)(slash - draft->path) + 1 : 0;
    char *name = memory_zeroed(folder_length + TEMPORARY_NAME_SIZE, 1);
    if (!name)
        return error_no_memory();
    memcpy(name, draft->path, folder_length);
    for (int attempt = 0; attempt < TEMPORARY_ATTEMPTS; attempt++) {
        (void)snprintf(name + folder_length, TEMPORARY_NAME_SIZE, ".weft-%ld-%u.tmp",
                       (long)getpid(), atomic_fetch_add(&serial, 1));
        draft->descriptor = open(name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
        if (draft->descriptor >= 0) {
            draft->temporary = name;
            return NULL;
        }
        if (errno != EEXIST)
            break;
    }
    weft_error *error = file_error(draft->path, "write");
    memory_free(name);
    return error;
}

weft_error *file_draft_open(file_draft *draft, const char *path)
{
    size_t size = strlen(path) + 1;
    *draft = (file_draft){.path = memory_zeroed(size, 1)};
    if (!draft->path)
        return error_no_memory();
    memcpy(draft->path, path, size);
    if (is_written_directly(path)) {
        draft->descriptor = open(path, O_WRONLY | O_TRUNC | O_CLOEXEC);
        if (draft->descriptor < 0)
            return file_error(path, "write");
    } else {
        TRY(open_temporary(draft));
    }
    draft->open = true;
    return NULL;
}

weft_error *file_draft_write(file_draft *draft, const void *bytes, size_t size)
{
    for (size_t written = 0; written < size;) {
        ssize_t count = write(draft->descriptor, (const char *)bytes + written, size - written);
        if (count < 0 && errno != EINTR)
            return file_error(draft->path, "write");
        if (count > 0)
            written += (size_t)count;
    }
    return NULL;
}

/* A link cannot replace a name, so it takes another first. */
static bool link_over(int descriptor, const char *path)
{
    char source[64], linked[PATH_MAX];
    (void)snprintf(source, sizeof source, "/proc/self/fd/%d", descriptor);
    if (snprintf(linked, sizeof linked, "%s~", path) >= PATH_MAX ||
        linkat(AT_FDCWD, source, AT_FDCWD, linked, AT_SYMLINK_FOLLOW))
        return false;
    if (!rename(linked, path))
        return true;
    (void)unlink(linked);
    return false;
}

bool file_draft_adopt(file_draft *draft, const void *header, size_t header_size, const void *data,
                      size_t size)
{
    if (!draft->temporary || header_size != FILE_HEADER_ROOM || !size)
        return false;
    char *start = (char *)data - header_size;
    int descriptor = mapping_take_descriptor(start, header_size + size);
    if (descriptor < 0)
        return false;
    memcpy(start, header, header_size);
    if (!link_over(descriptor, draft->temporary)) {
        (void)close(descriptor);
        return false;
    }
    (void)mprotect(start, header_size + size, PROT_READ);
    (void)close(draft->descriptor);
    draft->descriptor = descriptor;
    return true;
}

weft_error *file_draft_close(file_draft *draft)
{
    if (!draft->open)
        return NULL;
    draft->open = false;
    /* A network file system may report a full disk as late as this. */
    return close(draft->descriptor) ? file_error(draft->path, "write") : NULL;
}

weft_error *file_drafts_commit(file_draft *drafts, size_t count)
{
    for (size_t i = 0; i < count; i++)
        TRY(file_draft_close(&drafts[i]));
    weft_error *error = NULL;
    size_t named = 0;
    for (; named < count; named++) {
        if (drafts[named].temporary && rename(drafts[named].temporary, drafts[named].path)) {
            error = file_error(drafts[named].path, "write");
            break;
        }
    }
    for (size_t i = 0; i < named; i++) {
        if (error && drafts[i].temporary)
            (void)unlink(drafts[i].path);
        memory_free(drafts[i].temporary);
        drafts[i].temporary = NULL;
    }
    return error;
}

void file_draft_free(file_draft *draft)
{
    if (draft->open)
        (void)close(draft->descriptor);
    if (draft->temporary)
        (void)unlink(draft->temporary);
    memory_free(draft->temporary);
    memory_free(draft->path);
    *draft = (file_draft){0};
}
