#include "sched/engine/calibration.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <starpu.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "base/files/file.h"
#include "base/memory.h"
#include "base/table.h"
#include "sched/machine/machine.h"

/* What StarPU appends to the folder, apart from the host's name. */
#define LONGEST_SUFFIX "//bus/.platform.v4.xml"

/* The files that StarPU reads back. */
static const char *const bus_suffixes[] = {"affinity", "bandwidth", "config", "latency"};

typedef struct bus_path {
    char text[2 * CALIBRATION_PATH_LIMIT];
} bus_path;

static bus_path bus_file(const calibration *calibration, size_t index)
{
    bus_path path;
    (void)snprintf(path.text, sizeof path.text, "%s.%s", calibration->bus_files,
                   bus_suffixes[index]);
    return path;
}

static digest digest_of_files(const calibration *calibration)
{
    digest all = {0};
    for (size_t i = 0; i < COUNT_OF(bus_suffixes); i++) {
        all = digest_join(all, digest_of_text(bus_suffixes[i]));
        int file = open(bus_file(calibration, i).text, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
        if (file < 0)
            continue;
        char block[4096];
        for (ssize_t count; (count = read(file, block, sizeof block)) > 0;)
            all = digest_add(all, block, (size_t)count);
        (void)close(file);
    }
    return all;
}

/* The functions below that return a bool return false on failure, and set errno. */

PRINTF_LIKE(2) static bool format_path(char path[CALIBRATION_PATH_LIMIT], const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(path, CALIBRATION_PATH_LIMIT, format, arguments);
    va_end(arguments);
    errno = ENAMETOOLONG;
    return length < CALIBRATION_PATH_LIMIT;
}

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
static bool make_own_folder(char *path)
{
    struct stat status;
    if (!make_folder(path) || lstat(path, &status) != 0)
        return false;
    errno = EPERM;
    return S_ISDIR(status.st_mode) && status.st_uid == geteuid() && !(status.st_mode & S_IWOTH);
}

/* Takes the lock, and removes the bus files unless they match the digest in the lock file. The
 * digest is zeroed while the lock is held, and that write also detects a full disk. */
static bool take_lock(calibration *calibration, const char *path)
{
    int lock = open(path, O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, S_IRUSR | S_IWUSR);
    if (lock < 0)
        return false;
    digest noted = {0};
    bool is_locked = TEMP_FAILURE_RETRY(flock(lock, LOCK_EX)) == 0;
    if (!is_locked || pread(lock, &noted, sizeof noted, 0) < 0 ||
        pwrite(lock, &(digest){0}, sizeof noted, 0) != sizeof noted) {
        int cause = is_locked ? errno : ENOLCK;
        (void)close(lock);
        errno = cause;
        return false;
    }
    if (!digest_equal(noted, digest_of_files(calibration)))
        for (size_t i = 0; i < COUNT_OF(bus_suffixes); i++)
            (void)remove(bus_file(calibration, i).text);
    calibration->lock = lock;
    return true;
}

/* The name that StarPU gives this host's files. */
static bool find_host(char host[CALIBRATION_PATH_LIMIT])
{
    struct utsname system = {0};
    (void)uname(&system);
    const char *chosen = getenv("STARPU_HOSTNAME");
    return chosen && *chosen
               ? format_path(host, "%s", chosen)
               : format_path(host, "%.*s", (int)strcspn(system.nodename, "."), system.nodename);
}

static bool prepare_folder(calibration *calibration, const char *host)
{
    const char *folder = calibration->folder;
    char path[CALIBRATION_PATH_LIMIT];
    return format_path(path, "%s%s" LONGEST_SUFFIX, folder, host) &&
           format_path(path, "%s/bus", folder) && make_folder(path) &&
           format_path(calibration->bus_files, "%s/%s", path, host) &&
           format_path(calibration->empty_folder, "%s/empty", folder) &&
           make_folder(calibration->empty_folder) &&
           format_path(calibration->perfmodel_file, "%s/%s.times", folder, host);
}

static bool hold_folder(calibration *calibration, const char *host)
{
    char path[CALIBRATION_PATH_LIMIT];
    return prepare_folder(calibration, host) &&
           format_path(path, "%s/%s.lock", calibration->folder, host) &&
           take_lock(calibration, path);
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *walk)
{
    (void)status, (void)type, (void)walk;
    (void)remove(path);
    return 0;
}

static void remove_folder(const char *path)
{
    (void)nftw(path, remove_entry, 4, FTW_DEPTH | FTW_PHYS);
}

static bool hold_private(calibration *calibration, const char *parent, const char *host)
{
    if (!format_path(calibration->folder, "%s/weft-XXXXXX", parent) ||
        !mkdtemp(calibration->folder))
        return false;
    bool is_prepared = prepare_folder(calibration, host);
    if (!is_prepared)
        remove_folder(calibration->folder);
    *calibration->perfmodel_file = '\0';
    calibration->lock = -1;
    return is_prepared;
}

/* StarPU measures again whenever the number of cores or devices differs from the one on file, and
 * its versions write different files under the same names. So each combination has a folder. */
static bool hold_under(calibration *calibration, const char *parent, const char *name,
                       const char *host, int opencl_count)
{
    int major = 0, minor = 0, release = 0;
    starpu_get_version(&major, &minor, &release);
    char base[CALIBRATION_PATH_LIMIT];
    char devices[32] = "";
    if (opencl_count)
        (void)snprintf(devices, sizeof devices, "-%d-opencl", opencl_count);
    return format_path(base, "%s/%s", parent, name) && make_own_folder(base) &&
           format_path(calibration->folder, "%s/starpu-%d.%d.%d-%d-cores%s", base, major, minor,
                       release, machine_describe()->cores, devices) &&
           hold_folder(calibration, host);
}

weft_error *calibration_hold(calibration *calibration, int opencl_count)
{
    char host[CALIBRATION_PATH_LIMIT];
    if (!find_host(host))
        return error_new(WEFT_INVALID, "STARPU_HOSTNAME is too long");
    const char *chosen = getenv("STARPU_PERF_MODEL_DIR");
    if (chosen && *chosen) {
        if (format_path(calibration->folder, "%s", chosen) && hold_folder(calibration, host))
            return NULL;
        if (errno != ENOLCK)
            return error_context(file_error(chosen, "write"), "STARPU_PERF_MODEL_DIR");
    }

    char own_name[32];
    (void)snprintf(own_name, sizeof own_name, "weft-%lu", (unsigned long)geteuid());
    const char *const places[][2] = {
        {getenv("STARPU_HOME"), ".starpu/weft"},
        {getenv("XDG_CACHE_HOME"), "weft"},
        {getenv("HOME"), ".cache/weft"},
        {getenv("TMPDIR"), own_name},
        {"/tmp", own_name},
        {"/dev/shm", own_name},
    };
    for (size_t i = 0; i < COUNT_OF(places); i++)
        if (places[i][0] && places[i][0][0] == '/' &&
            hold_under(calibration, places[i][0], places[i][1], host, opencl_count))
            return NULL;
    for (size_t i = COUNT_OF(places); i-- > 0;)
        if (places[i][0] && places[i][0][0] == '/' && hold_private(calibration, places[i][0], host))
            return NULL;
    return error_new(WEFT_IO, "StarPU needs a folder to write in: set STARPU_PERF_MODEL_DIR");
}

void calibration_release(calibration *calibration)
{
    if (calibration->lock < 0) {
        remove_folder(calibration->folder);
        return;
    }
    digest files = digest_of_files(calibration);
    /* If this write fails, the only harm is that the next start measures again. */
    ssize_t ignored = pwrite(calibration->lock, &files, sizeof files, 0);
    (void)ignored;
    /* A child forked meanwhile shares the lock, and closing alone would leave it held. */
    (void)flock(calibration->lock, LOCK_UN);
    (void)close(calibration->lock);
}
