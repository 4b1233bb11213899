/* A folder of checkpoints: which one a job resumes from, and which are kept. One job at a time has
 * the folder, by a lock that ends with its process. Of several ranks, only the first touches it. */
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/files/file.h"
#include "src/train/checkpoint.h"

enum { KEPT_CHECKPOINTS = 2 };
static const char checkpoint_names[] = "step-*[0-9].safetensors";

typedef struct folder_visit {
    weft_trainer *trainer;
    const char *folder;
    arena arena;
    glob_t files; /* the last that were listed, in the order of their names */
    weft_report *report;
    void *context;
} folder_visit;

static weft_error *list_files(folder_visit *visit, const char *pattern)
{
    size_t length = strlen(visit->folder);
    char *escaped = arena_alloc(&visit->arena, 2 * length + 1, 1);
    for (size_t i = 0, used = 0; escaped && i < length; i++) {
        if (strchr("\\*?[", visit->folder[i]))
            escaped[used++] = '\\';
        escaped[used++] = visit->folder[i];
    }
    const char *whole = escaped ? arena_format(&visit->arena, "%s/%s", escaped, pattern) : NULL;
    globfree(&visit->files);
    visit->files = (glob_t){0};
    int problem = whole ? glob(whole, GLOB_ERR, NULL, &visit->files) : GLOB_NOSPACE;
    return problem == GLOB_NOSPACE   ? error_no_memory()
           : problem == GLOB_ABORTED ? file_error(visit->folder, "read")
                                     : NULL;
}

static weft_error *make_folders(folder_visit *visit)
{
    char *path = (char *)arena_format(&visit->arena, "%s/", visit->folder);
    if (!path)
        return error_no_memory();
    for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        if (access(path, F_OK) && mkdir(path, 0777) && errno != EEXIST)
            return file_error(visit->folder, "create");
        *slash = '/';
    }
    return access(path, W_OK) ? file_error(visit->folder, "write") : NULL;
}

static bool is_same_file(int descriptor, const char *path)
{
    struct stat held, named;
    return !fstat(descriptor, &held) && !stat(path, &named) && held.st_dev == named.st_dev &&
           held.st_ino == named.st_ino;
}

/* Some network file systems have no locks, and then the job goes on without one. */
static weft_error *take_folder(folder_visit *visit)
{
    int *descriptor = &visit->trainer->locked_folder;
    if (*descriptor >= 0 && is_same_file(*descriptor, visit->folder))
        return NULL;
    TRY(make_folders(visit));
    int opened = open(visit->folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (opened < 0)
        return file_error(visit->folder, "open");
    if (flock(opened, LOCK_EX | LOCK_NB) && errno == EWOULDBLOCK) {
        (void)close(opened);
        return error_new(WEFT_IO, "%s: another job is keeping its checkpoints here", visit->folder);
    }
    if (*descriptor >= 0)
        (void)close(*descriptor);
    *descriptor = opened;
    /* A job that was killed while it wrote has left its draft. */
    TRY(list_files(visit, ".weft-*.tmp"));
    for (size_t i = 0; i < visit->files.gl_pathc; i++)
        (void)unlink(visit->files.gl_pathv[i]);
    return NULL;
}

static weft_error *add_checkpoint(folder_visit *visit)
{
    weft_trainer *trainer = visit->trainer;
    TRY(trainer_fetch_state(trainer));
    TRY(take_folder(visit));
    const char *path = arena_format(&visit->arena, "%s/step-%012" PRId64 ".safetensors",
                                    visit->folder, trainer->progress.step);
    if (!path)
        return error_no_memory();
    TRY(checkpoint_write(trainer, path));
    /* The new file's name must be on the disk before an old file is removed. */
    if (fsync(trainer->locked_folder) && errno != EINVAL)
        return file_error(visit->folder, "write");
    TRY(list_files(visit, checkpoint_names));
    for (size_t i = 0; i + KEPT_CHECKPOINTS < visit->files.gl_pathc; i++)
        if (strcmp(strrchr(visit->files.gl_pathv[i], '/'), strrchr(path, '/')) < 0)
            (void)unlink(visit->files.gl_pathv[i]);
    return NULL;
}

static void PRINTF_LIKE(2) report_line(folder_visit *visit, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    const char *text = arena_format_list(&visit->arena, format, arguments);
    va_end(arguments);
    if (text && visit->report)
        visit->report(text, visit->context);
}

/* Sets aside the damaged files from `first` on, so that they do not count among those kept. */
static weft_error *set_aside(folder_visit *visit, size_t first)
{
    for (size_t i = first; i < visit->files.gl_pathc; i++) {
        const char *path = visit->files.gl_pathv[i];
        const char *aside = arena_format(&visit->arena, "%s.damaged", path);
        if (!aside)
            return error_no_memory();
        if (rename(path, aside))
            return file_error(path, "rename");
    }
    return NULL;
}

static weft_error *resume(folder_visit *visit)
{
    TRY(take_folder(visit));
    TRY(list_files(visit, checkpoint_names));
    for (size_t i = visit->files.gl_pathc; i-- > 0;) {
        const char *path = visit->files.gl_pathv[i];
        checkpoint_findings findings;
        weft_error *error = checkpoint_read(visit->trainer, path, &findings);
        if (error && (!findings.is_damaged || !i))
            return findings.is_damaged
                       ? error_context(error, "no good checkpoint is left; remove them to start "
                                              "again")
                       : error;
        if (error) {
            report_line(visit, "%s; falling back to the one before", weft_error_text(error));
            weft_error_free(error);
            continue;
        }
        report_line(visit, "resuming after step %" PRId64 " of %" PRId64 ", from %s",
                    visit->trainer->progress.step, visit->trainer->progress.steps, path);
        if (findings.has_other_recipe)
            report_line(visit,
                        "the job's length or the optimiser's settings have changed since then");
        if (findings.has_other_data)
            report_line(visit, "the data has changed since then");
        return set_aside(visit, i + 1);
    }
    return NULL;
}

static weft_error *visit_folder(folder_visit visit, weft_error *(*action)(folder_visit *visit))
{
    if (!visit.folder || !*visit.folder)
        return error_new(WEFT_INVALID, "the folder of checkpoints has no name");
    weft_ranks *ranks = visit.trainer->options.ranks;
    TRY(weft_ranks_compare(ranks, WEFT_NAMES("the folder of checkpoints"), &visit.folder, 1));
    weft_error *error = weft_ranks_own(ranks) ? NULL : action(&visit);
    globfree(&visit.files);
    arena_free(&visit.arena);
    return weft_ranks_agree(ranks, error);
}

/* Sends the state that rank 0 has read to every rank. */
static weft_error *share_state(weft_trainer *trainer)
{
    weft_ranks *ranks = trainer->options.ranks;
    bool has_version_1_variables = trainer->has_version_1_variables;
    TRY(weft_ranks_broadcast(ranks, 0, &has_version_1_variables, sizeof has_version_1_variables));
    TRY(weft_ranks_agree(ranks, has_version_1_variables == trainer->has_version_1_variables
                                    ? NULL
                                    : variables_choose_as_version_1(trainer)));
    TRY(weft_ranks_broadcast(ranks, 0, &trainer->recipe.seed, sizeof trainer->recipe.seed));
    TRY(weft_ranks_broadcast(ranks, 0, &trainer->progress.step, sizeof trainer->progress.step));
    TRY(weft_ranks_broadcast(ranks, 0, &trainer->is_spoiled, sizeof trainer->is_spoiled));
    for (size_t i = 0; i < trainer->variable_count; i++)
        for (part part = 0; part < STATE_PARTS; part++) {
            const weft_tensor *held = &trainer->variables[i].parts[part];
            if (held->data)
                TRY(weft_ranks_broadcast(ranks, 0, held->data,
                                         shape_bytes(&held->shape, held->dtype)));
        }
    return NULL;
}

weft_error *weft_trainer_checkpoint(weft_trainer *trainer, const char *folder)
{
    return visit_folder((folder_visit){trainer, folder}, add_checkpoint);
}

weft_error *weft_trainer_resume(weft_trainer *trainer, const char *folder, weft_report *report,
                                void *context)
{
    TRY(variables_fetch(trainer));
    variables_drop_residents(trainer);
    TRY(visit_folder((folder_visit){trainer, folder, .report = report, .context = context},
                     resume));
    return share_state(trainer);
}
