/* An entry is the digest of its key and its binary, and then the binary. The digest is
 * checked because a driver may crash on a damaged binary instead of refusing it. */
#include "codelets/gpu/cache.h"

#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/files/draft.h"
#include "base/files/file.h"
#include "base/memory.h"

static bool find_path(digest key, char path[PATH_MAX])
{
    static const char *const places[][2] = {
        {"WEFT_KERNEL_CACHE", ""},
        {"XDG_CACHE_HOME", "/weft/kernels"},
        {"HOME", "/.cache/weft/kernels"},
    };
    for (size_t i = 0; i < COUNT_OF(places); i++) {
        const char *parent = getenv(places[i][0]);
        if (parent && *parent)
            return snprintf(path, PATH_MAX, "%s%s/%016" PRIx64 "%016" PRIx64, parent, places[i][1],
                            key.high, key.low) < PATH_MAX;
    }
    return false;
}

static bool succeeded(weft_error *error)
{
    weft_error_free(error);
    return !error;
}

static bool load_entry(const device_driver *driver, void *context, digest key, const char *path,
                       void **program)
{
    file_view entry = {0};
    digest seal;
    bool is_loaded = succeeded(file_map(path, &entry)) && entry.size > sizeof seal;
    if (is_loaded) {
        const void *binary = entry.bytes + sizeof seal;
        size_t size = entry.size - sizeof seal;
        memcpy(&seal, entry.bytes, sizeof seal);
        is_loaded = digest_equal(seal, digest_add(key, binary, size)) &&
                    succeeded(driver->load(context, binary, size, program));
    }
    file_unmap(&entry);
    return is_loaded;
}

/* Errors are ignored here, since opening the file then fails. */
static void make_parents(char *path)
{
    for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        (void)mkdir(path, S_IRWXU);
        *slash = '/';
    }
}

static void store_entry(digest key, char *path, const void *binary, size_t size)
{
    make_parents(path);
    digest seal = digest_add(key, binary, size);
    file_draft draft = {0};
    if (succeeded(file_draft_open(&draft, path)) &&
        succeeded(file_draft_write(&draft, &seal, sizeof seal)) &&
        succeeded(file_draft_write(&draft, binary, size)))
        weft_error_free(file_drafts_commit(&draft, 1));
    file_draft_free(&draft);
}

weft_error *cache_load(const device_driver *driver, void *context, const device_traits *traits,
                       const char *source, void **program)
{
    digest device = digest_join(digest_of_text(traits->name), digest_of_text(traits->version));
    digest key = digest_join(device, digest_of_text(source));
    char path[PATH_MAX];
    bool has_path = find_path(key, path);
    if (has_path && load_entry(driver, context, key, path, program))
        return NULL;
    void *binary = NULL;
    size_t size = 0;
    TRY(driver->compile(context, source, &binary, &size));
    weft_error *error = driver->load(context, binary, size, program);
    if (!error && has_path)
        store_entry(key, path, binary, size);
    memory_free(binary);
    return error;
}
