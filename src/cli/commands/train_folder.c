#include "src/cli/commands/train_folder.h"

#include <dirent.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* The flags that decide the result. --as-is and --resume-anyway only lift a refusal. */
#define JOB_FLAGS                                                                                  \
    (FLAG(INPUT) | FLAG(TARGET) | FLAG(SEED) |                                                     \
     ((2 * FLAG(FREEZE) - FLAG(LOSS)) & ~(FLAG(AS_IS) | FLAG(RESUME_ANYWAY))))

/* FNV-1a, of each word with its NUL. */
static uint32_t add_words(uint32_t hash, const word_list *list)
{
    const uint32_t prime = 16777619;
    for (size_t i = 0; i < list->count; i++)
        for (size_t j = 0, length = strlen(list->words[i]); j <= length; j++)
            hash = (hash ^ (unsigned char)list->words[i][j]) * prime;
    return hash;
}

/* A flag is hashed by its name, since its number may differ in the next release. */
static uint32_t hash_job(const arguments *arguments)
{
    uint32_t hash = add_words(UINT32_C(2166136261), &arguments->operands);
    for (flag_id flag = 0; flag < FLAG_COUNT; flag++) {
        if (!(JOB_FLAGS >> flag & 1) || !arguments->flags[flag].count)
            continue;
        hash = add_words(hash, &(word_list){(const char *[]){flag_name(flag)}, 1});
        hash = add_words(hash, &arguments->flags[flag]);
    }
    return hash;
}

char *train_folder_name(const arguments *arguments)
{
    const char *given = flag_value(arguments, FLAG_CHECKPOINT);
    if (given)
        return text_format("%s", given);
    /* An output that is a pipe or a device has no folder to write in, so the current one serves. */
    const char *output = flag_value(arguments, FLAG_FILE), *slash = strrchr(output, '/');
    struct stat found;
    if (slash && !stat(output, &found) && !S_ISREG(found.st_mode))
        output = slash + 1;
    return text_format("%s.stopped-%08" PRIx32, output, hash_job(arguments));
}

static const char *next_checkpoint(DIR *folder)
{
    for (struct dirent *entry = NULL; folder && (entry = readdir(folder));)
        if (!fnmatch("step-*[0-9].safetensors", entry->d_name, 0))
            return entry->d_name;
    return NULL;
}

bool train_folder_has_checkpoints(const char *folder)
{
    DIR *opened = opendir(folder);
    bool has_any = next_checkpoint(opened) != NULL;
    if (opened)
        (void)closedir(opened);
    return has_any;
}

void train_folder_remove(const char *folder)
{
    DIR *opened = opendir(folder);
    if (!opened)
        return;
    for (const char *name = NULL; (name = next_checkpoint(opened));)
        (void)unlinkat(dirfd(opened), name, 0);
    (void)closedir(opened);
    (void)rmdir(folder);
}
