#include "base/files/draft.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "base/files/leftovers.h"
#include "base/files/mapping.h"
#include "base/fork.h"
#include "base/memory.h"

enum { NAME_ATTEMPTS = 1000, MOST_LINKS = 40, LONGEST_ACL = 8192, SENT_BYTES = 1 << 30 };

/* Makes a new name in the folder of `path`. The file's own name is no part of it, since that may be
 * as long as a name can be. Returns false, with errno set, if the path is too long. */
static bool name_beside(const char *path, char beside[PATH_MAX])
{
    char name[DRAFT_NAME_SIZE];
    draft_name(name);
    errno = ENAMETOOLONG;
    return snprintf(beside, PATH_MAX, "%.*s%s", (int)path_folder_length(path), path, name) <
           PATH_MAX;
}

static char *copy_of(const char *text)
{
    size_t size = strlen(text) + 1;
    char *copy = memory_zeroed(size, 1);
    return copy ? memcpy(copy, text, size) : NULL;
}

/* Whether the path is a link in /proc, as /dev/stdout leads to. Such a link stands for an open file
 * and not for its name. */
static bool is_descriptor_link(const char *path)
{
    struct stat link, proc;
    return !lstat(path, &link) && !lstat("/proc/self", &proc) && link.st_dev == proc.st_dev;
}

/* Follows links to the name to replace, which need not exist. Returns false for what must be
 * written directly, since a rename would put a plain file in the place of a pipe or a device. It
 * does so for a folder or an impossible path too, so that those fail when they are opened and not
 * when they are committed. */
static bool find_target(const char *path, char target[PATH_MAX])
{
    struct stat status;
    if (stat(path, &status) ? errno != ENOENT || !*path : !S_ISREG(status.st_mode))
        return false;
    (void)snprintf(target, PATH_MAX, "%s", path);
    for (int i = 0; i < MOST_LINKS; i++) {
        char next[PATH_MAX];
        ssize_t length = readlink(target, next, sizeof next - 1);
        if (length <= 0)
            return true;
        next[length] = '\0';
        size_t kept = *next == '/' ? 0 : path_folder_length(target);
        if (is_descriptor_link(target) || kept + (size_t)length >= PATH_MAX)
            return false;
        memcpy(target + kept, next, (size_t)length + 1);
    }
    return false;
}

/* Gives a file the owner, group and permissions of the old file at `path`, if there is one. It
 * never admits more users than the old file does: if the group cannot be kept, the new group gets
 * no more rights than others have. */
static void inherit_access(int descriptor, const char *path)
{
    static const char acl_name[] = "system.posix_acl_access";
    struct stat old;
    if (stat(path, &old))
        return;
    mode_t mode = old.st_mode & ACCESSPERMS;
    bool has_group =
        !fchown(descriptor, old.st_uid, old.st_gid) || !fchown(descriptor, (uid_t)-1, old.st_gid);
    char acl[LONGEST_ACL];
    ssize_t size = getxattr(path, acl_name, acl, sizeof acl);
    bool has_acl = size > 0 || (size < 0 && errno == ERANGE);
    (void)fremovexattr(descriptor, acl_name);
    if (has_group && size > 0 && !fsetxattr(descriptor, acl_name, acl, (size_t)size, 0))
        return;
    /* With an ACL, the group's mode bits are a mask: the most that any entry of the ACL grants. */
    if (!has_group || has_acl)
        mode &= ~(mode_t)S_IRWXG | (mode & S_IRWXO) << 3;
    (void)fchmod(descriptor, mode);
}

/* Makes the draft's temporary file. If it replaces no file, the umask decides its permissions. */
static weft_error *open_temporary(file_draft *draft)
{
    char name[PATH_MAX];
    (void)snprintf(name, sizeof name, "%.*s.", (int)path_folder_length(draft->target),
                   draft->target);
    leftovers_remove(name);
    mode_t mode = access(draft->target, F_OK) ? DEFFILEMODE : S_IRUSR | S_IWUSR;
    for (int attempt = 0; attempt < NAME_ATTEMPTS && name_beside(draft->target, name); attempt++) {
        draft->descriptor = open(name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
        if (draft->descriptor < 0 && errno == EEXIST)
            continue;
        if (draft->descriptor < 0)
            break;
        draft->open = true;
        draft->temporary = copy_of(name);
        if (!draft->temporary) {
            (void)unlink(name);
            return error_no_memory();
        }
        (void)flock(draft->descriptor, LOCK_EX | LOCK_NB);
        inherit_access(draft->descriptor, draft->target);
        return NULL;
    }
    return file_error(draft->path, "write");
}

weft_error *file_draft_open(file_draft *draft, const char *path)
{
    char target[PATH_MAX];
    *draft = (file_draft){.path = copy_of(path), .fork_depth = fork_depth()};
    if (!draft->path)
        return error_no_memory();
    if (find_target(path, target)) {
        draft->target = copy_of(target);
        return draft->target ? open_temporary(draft) : error_no_memory();
    }
    draft->descriptor = open(path, O_WRONLY | O_TRUNC | O_CLOEXEC);
    draft->open = draft->descriptor >= 0;
    return draft->open ? NULL : file_error(path, "write");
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

/* Makes the open file at `source` the draft's temporary file. A hard link cannot replace an
 * existing name, so it is made under a new name and then renamed. */
static bool take_file(file_draft *draft, const char *source, int descriptor)
{
    char linked[PATH_MAX];
    inherit_access(descriptor, draft->target);
    if (!name_beside(draft->target, linked) ||
        linkat(AT_FDCWD, source, AT_FDCWD, linked, AT_SYMLINK_FOLLOW))
        return false;
    if (rename(linked, draft->temporary)) {
        (void)unlink(linked);
        return false;
    }
    (void)close(draft->descriptor);
    draft->descriptor = descriptor;
    return true;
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
    char source[64];
    (void)snprintf(source, sizeof source, "/proc/self/fd/%d", descriptor);
    if (!take_file(draft, source, descriptor)) {
        (void)close(descriptor);
        return false;
    }
    (void)mprotect(start, header_size + size, PROT_READ);
    return true;
}

weft_error *file_draft_copy(file_draft *draft, const char *source)
{
    int descriptor = open(source, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0)
        return file_error(source, "open");
    if (draft->temporary && take_file(draft, source, descriptor))
        return NULL;
    ssize_t count = 0;
    do
        count = sendfile(draft->descriptor, descriptor, NULL, SENT_BYTES);
    while (count > 0 || (count < 0 && errno == EINTR));
    bool failed = count < 0 || (draft->temporary && fdatasync(draft->descriptor));
    weft_error *error = failed ? file_error(draft->path, "write") : NULL;
    (void)close(descriptor);
    return error;
}

weft_error *file_draft_close(file_draft *draft)
{
    if (!draft->open)
        return NULL;
    draft->open = false;
    /* A network file system may report a full disk as late as this. */
    return close(draft->descriptor) ? file_error(draft->path, "write") : NULL;
}

/* Renames a draft to its target. If a later draft may yet fail, the replaced file keeps a second
 * name, from which it can be put back. */
static weft_error *give_name(file_draft *draft, bool may_be_undone)
{
    char spare[PATH_MAX];
    if (may_be_undone && name_beside(draft->target, spare) && !link(draft->target, spare)) {
        draft->replaced = copy_of(spare);
        if (!draft->replaced) {
            (void)unlink(spare);
            return error_no_memory();
        }
    }
    return rename(draft->temporary, draft->target) ? file_error(draft->path, "write") : NULL;
}

static void take_name_back(const file_draft *draft)
{
    if (!draft->replaced || rename(draft->replaced, draft->target))
        (void)unlink(draft->target);
}

weft_error *file_drafts_commit(file_draft *drafts, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (drafts[i].path && drafts[i].fork_depth != fork_depth())
            return error_new(WEFT_INVALID,
                             "%s: only the process that began this file can finish it",
                             drafts[i].path);
        TRY(file_draft_close(&drafts[i]));
    }
    for (size_t i = 0; i < count; i++) {
        weft_error *error = drafts[i].temporary ? give_name(&drafts[i], i + 1 < count) : NULL;
        if (!error)
            continue;
        while (i--)
            if (drafts[i].temporary)
                take_name_back(&drafts[i]);
        return error;
    }
    return NULL;
}

void file_draft_free(file_draft *draft)
{
    if (draft->open)
        (void)close(draft->descriptor);
    char *spare_names[] = {draft->temporary, draft->replaced};
    for (size_t i = 0; i < COUNT_OF(spare_names); i++) {
        if (spare_names[i] && draft->fork_depth == fork_depth())
            (void)unlink(spare_names[i]);
        memory_free(spare_names[i]);
    }
    memory_free(draft->target);
    memory_free(draft->path);
    *draft = (file_draft){0};
}
