#include "base/files/leftovers.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "base/table.h"

enum { DAY = 24 * 60 * 60, REMEMBERED_FOLDERS = 64 };

static const char prefix[] = ".weft-";

/* Identifies the kernel's boot and the PID namespace. Processes with the same number can see each
 * other's ids. Returns 0 if /proc does not tell. */
static uint64_t machine_number(void)
{
    static _Atomic uint64_t known;
    if (known)
        return known;
    char boot[64] = "";
    struct stat container;
    int file = open("/proc/sys/kernel/random/boot_id", O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return 0;
    if (read(file, boot, sizeof boot - 1) > 0 && !stat("/proc/self/ns/pid", &container))
        known = digest_add(digest_of_text(boot), &container.st_ino, sizeof container.st_ino).low;
    (void)close(file);
    return known;
}

void draft_name(char name[DRAFT_NAME_SIZE])
{
    static atomic_uint serial;
    (void)snprintf(name, DRAFT_NAME_SIZE, "%s%d-%u-%016" PRIx64 ".tmp", prefix, (int)getpid(),
                   atomic_fetch_add(&serial, 1), machine_number());
}

/* Judges a draft from another machine, whose process cannot be looked up. The lock alone would not
 * do, since some cluster file systems keep each machine's locks to that machine. */
static bool is_old_and_unlocked(int folder, const char *name)
{
    struct stat status;
    int draft = openat(folder, name, O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
    if (draft < 0)
        return false;
    bool is_abandoned = !fstat(draft, &status) && status.st_mtime < time(NULL) - DAY &&
                        (!flock(draft, LOCK_SH | LOCK_NB) || errno != EWOULDBLOCK);
    (void)close(draft);
    return is_abandoned;
}

static bool is_left_over(int folder, const char *name)
{
    if (fnmatch(".weft-[1-9]*-*.tmp", name, 0))
        return false;
    if (!machine_number() || strtoull(strrchr(name, '-') + 1, NULL, 16) != machine_number())
        return is_old_and_unlocked(folder, name);
    return kill((pid_t)strtol(name + strlen(prefix), NULL, 10), 0) && errno == ESRCH;
}

static void remove_draft(int folder, const char *name)
{
    if (!unlinkat(folder, name, 0))
        return;
    int inner = openat(folder, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    DIR *files = inner < 0 ? NULL : fdopendir(inner);
    if (!files) {
        if (inner >= 0)
            (void)close(inner);
        return;
    }
    for (const struct dirent *file; (file = readdir(files));)
        (void)unlinkat(inner, file->d_name, 0);
    (void)closedir(files);
    (void)unlinkat(folder, name, AT_REMOVEDIR);
}

static bool is_first_visit(const char *folder)
{
    static _Atomic uint64_t visited[REMEMBERED_FOLDERS];
    struct stat status;
    if (stat(folder, &status))
        return false;
    uint64_t key = digest_join(digest_of_text(folder), (digest){status.st_dev, status.st_ino}).low;
    return atomic_exchange(&visited[key % REMEMBERED_FOLDERS], key) != key;
}

void leftovers_remove(const char *folder)
{
    DIR *entries = is_first_visit(folder) ? opendir(folder) : NULL;
    if (!entries)
        return;
    for (const struct dirent *entry; (entry = readdir(entries));)
        if (is_left_over(dirfd(entries), entry->d_name))
            remove_draft(dirfd(entries), entry->d_name);
    (void)closedir(entries);
}
