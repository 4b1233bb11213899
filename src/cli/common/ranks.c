#include "src/cli/common/ranks.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* These flags may differ between ranks, to suit each machine. The library compares the memory
 * limit that is in force. */
#define LOCAL_FLAGS (FLAG(SPILL) | FLAG(WORKERS) | FLAG(DEVICES) | FLAG(MEMORY_LIMIT))
#define OUTPUT_FLAGS                                                                               \
    (FLAG(FOLDER) | FLAG(FILE) | FLAG(WEIGHTS) | FLAG(LOG) | FLAG(CHECKPOINT) | FLAG(TRACE))

status ranks_enter(weft_ranks **ranks)
{
    status status = report(weft_ranks_start(ranks));
    if (weft_ranks_own(*ranks))
        text_silence();
    return status;
}

/* Joins the words, to compare them. Given a `folder`, it goes before each relative path. */
static char *text_of_words(const word_list *list, const char *folder)
{
    char *text = text_format("%zu", list->count);
    for (size_t i = 0; i < list->count; i++) {
        const char *word = list->words[i];
        text_append(&text, " %s %zu %s", folder && *word != '/' ? folder : "", strlen(word), word);
    }
    return text;
}

status ranks_compare_commands(const command *command, const arguments *arguments)
{
    if (!arguments->ranks)
        return STATUS_OK;
    char *names[FLAG_COUNT + 2] = {text_format("the command"), text_format("the model's path")};
    char *texts[FLAG_COUNT + 2] = {text_format("%s", command->name),
                                   text_of_words(&arguments->operands, NULL)};
    char *folder = getcwd(NULL, 0);
    size_t count = 2;
    for (flag_id flag = 0; flag < FLAG_COUNT; flag++) {
        bool is_output = OUTPUT_FLAGS >> flag & 1;
        if (LOCAL_FLAGS >> flag & 1)
            continue;
        names[count] = text_format("%s--%s", is_output ? "the full path of " : "", flag_name(flag));
        texts[count++] = text_of_words(&arguments->flags[flag], is_output ? folder : NULL);
    }
    status status = report(weft_ranks_compare(arguments->ranks, (const char *const *)names,
                                              (const char *const *)texts, count));
    for (size_t i = 0; i < count; i++) {
        free(names[i]);
        free(texts[i]);
    }
    free(folder);
    return status;
}

status ranks_exit(weft_ranks *ranks, status own)
{
    if (!ranks)
        return own;
    bool has_failed = own == STATUS_FAILED || own == STATUS_USAGE;
    weft_error *first = weft_ranks_leave(ranks, has_failed ? text_last_note() : NULL);
    status status = own;
    if (has_failed)
        weft_error_free(first);
    else if (first)
        status = report(first);
    /* Flushes first, since the launcher kills all ranks when one exits with a failure. */
    (void)fflush(stdout);
    weft_ranks_free(ranks);
    return status;
}
