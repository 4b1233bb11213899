#include "sched/engine/history.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "base/memory.h"
#include "sched/machine/machine.h"

static bool make_folder(char *path)
{
    if (mkdir(path, S_IRWXU) != 0 && errno == ENOENT) {
        for (char *slash = strchr(path, '/'); slash; slash = strchr(slash + 1, '/')) {
            *slash = '\0';
            (void)mkdir(path, S_IRWXU);
            *slash = '/';
        }
        (void)mkdir(path, S_IRWXU);
    }
    return access(path, W_OK | X_OK) == 0;
}

/* In a folder that everyone can write to, another user may have got there first. */
static bool is_own_folder(const char *path)
{
    struct stat status;
    return lstat(path, &status) == 0 && S_ISDIR(status.st_mode) && status.st_uid == geteuid() &&
           !(status.st_mode & S_IWOTH);
}

/* Hosts may share a home folder, and the cores that a process has change its times. */
static bool append_name(char path[PATH_MAX])
{
    struct utsname system = {0};
    (void)uname(&system);
    system.nodename[strcspn(system.nodename, ".")] = '\0';
    const char *chosen = getenv("STARPU_HOSTNAME");
    int length = (int)strlen(path);
    return snprintf(path + length, PATH_MAX - length, "/%s-%d-cores.times",
                    chosen && *chosen ? chosen : system.nodename,
                    machine_describe()->cores) < PATH_MAX - length;
}

void history_find_file(char path[PATH_MAX])
{
    const char *file = getenv("WEFT_HISTORY");
    if (file && snprintf(path, PATH_MAX, "%s", file) < PATH_MAX)
        return;
    const char *folder = getenv("STARPU_PERF_MODEL_DIR");
    if (folder && snprintf(path, PATH_MAX, "%s", folder) < PATH_MAX && make_folder(path) &&
        append_name(path))
        return;
    char own_name[32];
    (void)snprintf(own_name, sizeof own_name, "weft-%lu", (unsigned long)geteuid());
    const char *const places[][2] = {
        {getenv("STARPU_HOME"), ".starpu/weft"},
        {getenv("XDG_CACHE_HOME"), "weft"},
        {getenv("HOME"), ".cache/weft"},
        {getenv("TMPDIR"), own_name},
        {"/tmp", own_name},
    };
    for (size_t i = 0; i < COUNT_OF(places); i++)
        if (places[i][0] && places[i][0][0] == '/' &&
            snprintf(path, PATH_MAX, "%s/%s", places[i][0], places[i][1]) < PATH_MAX &&
            make_folder(path) && is_own_folder(path) && append_name(path))
            return;
    *path = '\0';
}
