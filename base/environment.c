#include "base/environment.h"

#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/fork.h"
#include "base/memory.h"

static pthread_mutex_t turn = PTHREAD_MUTEX_INITIALIZER;

static struct {
    char **original;
    char **entries; /* the added ones come first, where getenv finds them first */
    size_t added;
    arena arena; /* kept until the next copy, as another thread may still be reading */
} copy;

static bool add_entry(const setting *setting)
{
    char *entry = arena_format(&copy.arena, "%s=%s", setting->name, setting->value);
    if (!entry)
        return false;
    copy.entries[copy.added++] = entry;
    return true;
}

static bool make_copy(const setting *settings, size_t count)
{
    size_t length = 0;
    while (environ && environ[length])
        length++;
    arena_free(&copy.arena);
    copy.added = 0;
    copy.entries = arena_alloc(&copy.arena, count + length + 1, sizeof *copy.entries);
    if (!copy.entries)
        return false;
    for (const setting *setting = settings; setting < settings + count; setting++)
        if (setting->value && (setting->forced || !getenv(setting->name)) && !add_entry(setting))
            return false;
    for (size_t i = 0; i < length; i++)
        copy.entries[copy.added + i] = environ[i];
    return true;
}

weft_error *environment_extend(const setting *settings, size_t count)
{
    process_lock(&turn);
    if (!make_copy(settings, count)) {
        process_unlock(&turn);
        return error_no_memory();
    }
    copy.original = environ;
    __atomic_store_n(&environ, copy.entries, __ATOMIC_RELEASE);
    return NULL;
}

/* Undoes the settings in place. This is needed when a library has called setenv meanwhile, which
 * made a third array from the copy and may have freed the original. */
static void remove_added_entries(void)
{
    char **kept = environ;
    for (char **entry = environ; *entry; entry++) {
        bool added = false;
        for (size_t i = 0; i < copy.added; i++)
            added |= *entry == copy.entries[i];
        if (!added)
            *kept++ = *entry;
    }
    *kept = NULL;
}

void environment_restore(void)
{
    if (environ == copy.entries)
        environ = copy.original;
    else if (environ)
        remove_added_entries();
    process_unlock(&turn);
}

long environment_number(const char *name, long fallback)
{
    const char *text = getenv(name);
    return text ? strtol(text, NULL, 10) : fallback;
}
