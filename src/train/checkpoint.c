#include "src/train/checkpoint.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <xxhash.h>

#include "base/files/draft.h"
#include "base/files/file.h"
#include "src/io/fingerprint.h"
#include "src/io/safetensors.h"

#define FORMAT_VERSION "2"
/* Version 1 digests only a sample of the data, and has the job's length only within the digest of
 * the optimiser's settings. */
#define FIRST_VERSION "1"

static digest tuning_digest(const weft_trainer *trainer, int64_t steps)
{
    const weft_recipe *recipe = &trainer->recipe;
    double values[] = {recipe->rate,
                       recipe->momentum,
                       recipe->beta1,
                       recipe->beta2,
                       recipe->epsilon,
                       recipe_weight_decay(recipe),
                       recipe->schedule,
                       (double)recipe->warmup,
                       (double)steps,
                       recipe->clip,
                       (double)recipe->ignored_label};
    return digest_of(values, sizeof values);
}

/* The file's layout */

/* The entries of the metadata. Those before ENTRY_VERSION must be the same for a job to resume. */
typedef enum entry {
    ENTRY_MODEL,
    ENTRY_VARIABLES,
    ENTRY_LOSS,
    ENTRY_OPTIMIZER,
    ENTRY_ROWS,
    ENTRY_BATCH,
    ENTRY_ACCUMULATE,
    ENTRY_SHUFFLE,
    ENTRY_SEED,
    ENTRY_VERSION,
    ENTRY_FIRST_VERSION, /* the version whose rule chose the job's variables */
    ENTRY_TUNING,
    ENTRY_PREDICTION, /* which version 1 lacks */
    ENTRY_DATA,
    ENTRY_STEP,
    ENTRY_STEPS,
    ENTRY_COUNT
} entry;

static const char *const entry_names[ENTRY_COUNT] = {
    "model",    "variables",  "loss",       "optimizer", "rows",
    "batch",    "accumulate", "shuffle",    "seed",      "weft-checkpoint",
    "began-in", "tuning",     "prediction", "data",      "step",
    "steps"};

typedef struct contents {
    arena arena;
    const char *entries[ENTRY_COUNT];
    weft_binding *tensors; /* the state, and then the checksum */
    size_t count;
    XXH128_canonical_t checksum;
} contents;

static const char *digest_text(arena *arena, digest digest)
{
    return arena_string(arena, fingerprint_text(digest).text);
}

static weft_error *describe_job(weft_trainer *trainer, contents *contents)
{
    const weft_recipe *recipe = &trainer->recipe;
    arena *arena = &contents->arena;
    const char **entries = contents->entries;
    TRY(trainer_fingerprint(trainer));
    entries[ENTRY_VERSION] = FORMAT_VERSION;
    entries[ENTRY_FIRST_VERSION] =
        trainer->has_version_1_variables ? FIRST_VERSION : FORMAT_VERSION;
    entries[ENTRY_MODEL] = digest_text(arena, trainer->model_fingerprint);
    entries[ENTRY_VARIABLES] =
        digest_text(arena, variables_digest(trainer, trainer->has_version_1_variables));
    entries[ENTRY_LOSS] = recipe->loss;
    entries[ENTRY_PREDICTION] = digest_text(arena, digest_of_text(trainer->prediction));
    entries[ENTRY_OPTIMIZER] =
        arena_format(arena, "%s%s", recipe_optimizer_name(recipe),
                     recipe_moment_count(recipe) == 1 ? " with momentum" : "");
    entries[ENTRY_ROWS] = arena_format(arena, "%" PRId64, trainer->training.rows);
    entries[ENTRY_BATCH] = arena_format(arena, "%" PRId64, recipe->batch);
    entries[ENTRY_ACCUMULATE] = arena_format(arena, "%" PRId64, recipe->accumulate);
    entries[ENTRY_SHUFFLE] = recipe->shuffle ? "on" : "off";
    entries[ENTRY_SEED] = arena_format(arena, "%" PRId64, recipe->seed);
    entries[ENTRY_TUNING] = digest_text(arena, tuning_digest(trainer, trainer->progress.steps));
    entries[ENTRY_DATA] = digest_text(arena, trainer->data_fingerprint);
    entries[ENTRY_STEP] = arena_format(arena, "%" PRId64, trainer->progress.step);
    entries[ENTRY_STEPS] = arena_format(arena, "%" PRId64, trainer->progress.steps);
    for (entry entry = 0; entry < ENTRY_COUNT; entry++)
        if (!entries[entry])
            return error_no_memory();
    return NULL;
}

static weft_error *list_tensors(weft_trainer *trainer, contents *contents)
{
    weft_binding *next = contents->tensors = arena_alloc(
        &contents->arena, STATE_PARTS * trainer->variable_count + 1, sizeof(weft_binding));
    if (!next)
        return error_no_memory();
    for (size_t i = 0; i < trainer->variable_count; i++)
        for (part part = 0; part < STATE_PARTS; part++) {
            const variable *variable = &trainer->variables[i];
            if (variable->parts[part].data)
                *next++ = (weft_binding){variable->names[part] + strlen(OWN_NAME("")),
                                         variable->parts[part]};
        }
    *next++ = (weft_binding){"checksum",
                             {WEFT_UINT8, *SHAPE(sizeof contents->checksum), &contents->checksum}};
    contents->count = (size_t)(next - contents->tensors);
    return NULL;
}

static size_t bytes_of(const weft_binding *binding)
{
    return shape_bytes(&binding->tensor.shape, binding->tensor.dtype);
}

/* Writing */

typedef struct checkpoint_writer {
    contents contents;
    file_draft draft;
    XXH3_state_t *hash;
    char *header;
} checkpoint_writer;

static weft_error *write_hashed(checkpoint_writer *writer, const void *bytes, size_t size)
{
    XXH3_128bits_update(writer->hash, bytes, size);
    return file_draft_write(&writer->draft, bytes, size);
}

static weft_error *write_file(weft_trainer *trainer, const char *path, checkpoint_writer *writer)
{
    contents *contents = &writer->contents;
    size_t header_size = 0;
    TRY(describe_job(trainer, contents));
    TRY(list_tensors(trainer, contents));
    TRY(safetensors_header(contents->tensors, contents->count,
                           &(metadata){entry_names, contents->entries, ENTRY_COUNT},
                           &writer->header, &header_size));
    XXH3_128bits_reset(writer->hash);
    TRY(file_draft_open(&writer->draft, path));
    TRY(write_hashed(writer, writer->header, header_size));
    for (size_t i = 0; i + 1 < contents->count; i++)
        TRY(write_hashed(writer, contents->tensors[i].tensor.data,
                         bytes_of(&contents->tensors[i])));
    XXH128_canonicalFromHash(&contents->checksum, XXH3_128bits_digest(writer->hash));
    TRY(file_draft_write(&writer->draft, &contents->checksum, sizeof contents->checksum));
    if (fsync(writer->draft.descriptor))
        return file_error(path, "write");
    return file_drafts_commit(&writer->draft, 1);
}

weft_error *checkpoint_write(weft_trainer *trainer, const char *path)
{
    checkpoint_writer writer = {.hash = XXH3_createState()};
    weft_error *error = writer.hash ? write_file(trainer, path, &writer) : error_no_memory();
    XXH3_freeState(writer.hash);
    memory_free(writer.header);
    file_draft_free(&writer.draft);
    arena_free(&writer.contents.arena);
    return error;
}

/* Reading */

static bool has_right_checksum(const file_view *file)
{
    XXH128_canonical_t checksum;
    if (file->size < sizeof checksum)
        return false;
    size_t size = file->size - sizeof checksum;
    XXH128_canonicalFromHash(&checksum, XXH3_128bits(file->bytes, size));
    if (file->mapped)
        file_drop_pages(file->bytes, size);
    return !memcmp(&checksum, file->bytes + size, sizeof checksum);
}

static weft_error *compare_entry(entry entry, const char *found, const char *wanted)
{
    if (!strcmp(found, wanted))
        return NULL;
    if (entry == ENTRY_MODEL)
        return error_new(WEFT_INVALID, "this checkpoint is from another model");
    if (entry == ENTRY_VARIABLES)
        return error_new(WEFT_INVALID, "this checkpoint is from a job that trained other tensors");
    if (entry == ENTRY_PREDICTION)
        return error_new(WEFT_INVALID, "this checkpoint is from a job with another prediction");
    return error_new(WEFT_INVALID, "this checkpoint is from another job: its %s is %.80s, not %s",
                     entry_names[entry], found, wanted);
}

static bool is_digest(const char *text, digest digest)
{
    return !strcmp(text, fingerprint_text(digest).text);
}

/* What a file's metadata says. */
typedef struct header {
    const char *entries[ENTRY_COUNT];
    int64_t step, seed;
    bool is_version_1;
    /* the file's variables follow version 1's rule, and the trainer's do not */
    bool needs_version_1_variables;
} header;

static weft_error *check_job(const weft_trainer *trainer, header *found, const contents *own)
{
    const char *version = found->entries[ENTRY_VERSION], *names = found->entries[ENTRY_VARIABLES];
    found->is_version_1 = !strcmp(version, FIRST_VERSION);
    if (!found->is_version_1 && strcmp(version, FORMAT_VERSION) != 0)
        return error_new(WEFT_UNSUPPORTED, "expected version 1 or 2 of the format, got '%.20s'",
                         version);
    found->needs_version_1_variables =
        (found->is_version_1 || !strcmp(found->entries[ENTRY_FIRST_VERSION], FIRST_VERSION)) &&
        strcmp(names, own->entries[ENTRY_VARIABLES]) != 0 &&
        is_digest(names, variables_digest(trainer, true));
    for (entry entry = 0; entry < ENTRY_VERSION; entry++)
        if (!(entry == ENTRY_VARIABLES && found->needs_version_1_variables) &&
            !(entry == ENTRY_SEED && trainer->has_drawn_seed))
            TRY(compare_entry(entry, found->entries[entry], own->entries[entry]));
    if (!found->is_version_1)
        TRY(compare_entry(ENTRY_PREDICTION, found->entries[ENTRY_PREDICTION],
                          own->entries[ENTRY_PREDICTION]));
    found->step = strtoll(found->entries[ENTRY_STEP], NULL, 10);
    found->seed = strtoll(found->entries[ENTRY_SEED], NULL, 10);
    if (found->step < 0 || found->seed < 0)
        return error_new(WEFT_INVALID, "the checkpoint's step or seed is negative");
    if (found->step > trainer->progress.steps)
        return error_new(WEFT_INVALID,
                         "the checkpoint is at step %" PRId64 ", past this job's last, %" PRId64,
                         found->step, trainer->progress.steps);
    return NULL;
}

/* Refuses a checkpoint from other data, whose weights would pass for this job's. Also refuses one
 * from other settings if no step is left, since the job would write its weights unchanged. The
 * setting "resume-anyway" allows both. */
static weft_error *check_changes(const weft_trainer *trainer, const header *found,
                                 checkpoint_findings *findings)
{
    const char *tuning = found->entries[ENTRY_TUNING];
    findings->has_other_recipe =
        !is_digest(tuning, tuning_digest(trainer, trainer->progress.steps));
    findings->has_other_data = !is_digest(found->entries[ENTRY_DATA],
                                          found->is_version_1 ? dataset_sample(&trainer->training)
                                                              : trainer->data_fingerprint);
    bool is_finished = found->step == trainer->progress.steps;
    int64_t steps = strtoll(found->entries[ENTRY_STEPS], NULL, 10);
    const char *change = NULL;
    if (findings->has_other_data)
        change = "the data has changed since this checkpoint";
    else if (is_finished && found->is_version_1)
        change = "no step is left, and this checkpoint is too old to show what data it is from";
    else if (is_finished && !is_digest(tuning, tuning_digest(trainer, steps)))
        change = "the optimiser's settings have changed since this checkpoint, and no step is left";
    if (!change || trainer->recipe.resumes_anyway)
        return NULL;
    return error_new(WEFT_INVALID,
                     "%s: remove its folder to start anew, or pass --resume-anyway to go on from "
                     "its weights",
                     change);
}

static weft_error *read_tensors(const file_view *file, size_t offset, const contents *contents)
{
    size_t size = offset;
    for (size_t i = 0; i < contents->count; i++)
        size += bytes_of(&contents->tensors[i]);
    if (size != file->size)
        return error_new(WEFT_INVALID, "the checkpoint does not hold what its header says");
    for (size_t i = 0; i < contents->count; offset += bytes_of(&contents->tensors[i++])) {
        memcpy(contents->tensors[i].tensor.data, file->bytes + offset,
               bytes_of(&contents->tensors[i]));
        if (file->mapped)
            file_drop_pages(file->bytes + offset, bytes_of(&contents->tensors[i]));
    }
    return NULL;
}

static weft_error *restore(weft_trainer *trainer, const file_view *file, contents *contents,
                           checkpoint_findings *findings)
{
    findings->is_damaged = !has_right_checksum(file);
    if (findings->is_damaged)
        return error_new(WEFT_INVALID, "the checkpoint is damaged: its checksum is wrong");
    header found = {0};
    size_t offset = 0;
    TRY(describe_job(trainer, contents));
    TRY(safetensors_metadata(file, &(metadata){entry_names, found.entries, ENTRY_COUNT},
                             &contents->arena, &offset));
    TRY(check_job(trainer, &found, contents));
    TRY(check_changes(trainer, &found, findings));
    if (found.needs_version_1_variables)
        TRY(variables_choose_as_version_1(trainer));
    TRY(list_tensors(trainer, contents));
    TRY(read_tensors(file, offset, contents));
    trainer->progress.step = found.step;
    trainer->recipe.seed = found.seed;
    trainer->is_spoiled = false;
    return NULL;
}

weft_error *checkpoint_read(weft_trainer *trainer, const char *path, checkpoint_findings *findings)
{
    file_view file = {0};
    contents contents = {0};
    *findings = (checkpoint_findings){0};
    TRY(file_map(path, &file));
    weft_error *error = error_context(restore(trainer, &file, &contents, findings), "%s", path);
    arena_free(&contents.arena);
    file_unmap(&file);
    return error;
}
