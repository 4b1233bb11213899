#include "src/train/checkpoint.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <xxhash.h>

#include "base/file.h"
#include "src/archive.h"
#include "src/identity.h"

#define FORMAT_VERSION "1"

/* Who the state belongs to */

static digest variables_digest(const weft_trainer *trainer)
{
    digest names = {0};
    for (size_t i = 0; i < trainer->variable_count; i++)
        names = digest_join(names, digest_of_text(trainer->variables[i].initial->name));
    return names;
}

static digest tuning_digest(const weft_trainer *trainer)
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
                       (double)trainer->progress.steps,
                       recipe->clip,
                       (double)recipe->ignored_label};
    return digest_of(values, sizeof values);
}

/* The file's layout */

/* The entries of the metadata. Those before ENTRY_TUNING must be the same for a job to resume. */
typedef enum entry {
    ENTRY_VERSION,
    ENTRY_MODEL,
    ENTRY_VARIABLES,
    ENTRY_LOSS,
    ENTRY_OPTIMIZER,
    ENTRY_ROWS,
    ENTRY_BATCH,
    ENTRY_ACCUMULATE,
    ENTRY_SHUFFLE,
    ENTRY_SEED,
    ENTRY_TUNING,
    ENTRY_DATA,
    ENTRY_STEP,
    ENTRY_COUNT
} entry;

static const char *const entry_names[ENTRY_COUNT] = {
    "weft-checkpoint", "model",   "variables", "loss",   "optimizer", "rows", "batch",
    "accumulate",      "shuffle", "seed",      "tuning", "data",      "step"};

typedef struct contents {
    arena arena;
    const char *entries[ENTRY_COUNT];
    weft_binding *tensors; /* the state, and then the checksum */
    size_t count;
    XXH128_canonical_t checksum;
} contents;

static const char *digest_text(arena *arena, digest digest)
{
    return arena_string(arena, identity_text(digest).text);
}

static weft_error *describe_job(weft_trainer *trainer, contents *contents)
{
    const weft_recipe *recipe = &trainer->recipe;
    arena *arena = &contents->arena;
    const char **entries = contents->entries;
    if (digest_equal(trainer->identity, (digest){0}))
        trainer->identity = identity_of_model(trainer->model);
    entries[ENTRY_VERSION] = FORMAT_VERSION;
    entries[ENTRY_MODEL] = digest_text(arena, trainer->identity);
    entries[ENTRY_VARIABLES] = digest_text(arena, variables_digest(trainer));
    entries[ENTRY_LOSS] = recipe->loss;
    entries[ENTRY_OPTIMIZER] =
        arena_format(arena, "%s%s", recipe_optimizer_name(recipe),
                     recipe_moment_count(recipe) == 1 ? " with momentum" : "");
    entries[ENTRY_ROWS] = arena_format(arena, "%" PRId64, trainer->training.rows);
    entries[ENTRY_BATCH] = arena_format(arena, "%" PRId64, recipe->batch);
    entries[ENTRY_ACCUMULATE] = arena_format(arena, "%" PRId64, recipe->accumulate);
    entries[ENTRY_SHUFFLE] = recipe->shuffle ? "on" : "off";
    entries[ENTRY_SEED] = arena_format(arena, "%" PRId64, recipe->seed);
    entries[ENTRY_TUNING] = digest_text(arena, tuning_digest(trainer));
    entries[ENTRY_DATA] = digest_text(arena, dataset_sample(&trainer->training));
    entries[ENTRY_STEP] = arena_format(arena, "%" PRId64, trainer->progress.step);
    for (entry entry = 0; entry < ENTRY_COUNT; entry++)
        if (!entries[entry])
            return error_no_memory();
    return NULL;
}

static weft_error *list_contents(weft_trainer *trainer, contents *contents)
{
    TRY(describe_job(trainer, contents));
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

typedef struct writer {
    contents contents;
    file_draft draft;
    XXH3_state_t *hash;
    char *header;
} writer;

static weft_error *write_hashed(writer *writer, const void *bytes, size_t size)
{
    XXH3_128bits_update(writer->hash, bytes, size);
    return file_draft_write(&writer->draft, bytes, size);
}

static weft_error *write_file(weft_trainer *trainer, const char *path, writer *writer)
{
    contents *contents = &writer->contents;
    size_t header_size = 0;
    TRY(list_contents(trainer, contents));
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
    writer writer = {.hash = XXH3_createState()};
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
    if (entry == ENTRY_VERSION)
        return error_new(WEFT_UNSUPPORTED, "expected version %s of the format, got '%.20s'", wanted,
                         found);
    if (entry == ENTRY_MODEL)
        return error_new(WEFT_INVALID, "this checkpoint is from another model");
    if (entry == ENTRY_VARIABLES)
        return error_new(WEFT_INVALID, "this checkpoint is from a job that trained other tensors");
    return error_new(WEFT_INVALID, "this checkpoint is from another job: its %s is %.80s, not %s",
                     entry_names[entry], found, wanted);
}

static weft_error *restore(weft_trainer *trainer, const file_view *file, contents *contents,
                           checkpoint_findings *findings)
{
    findings->is_damaged = !has_right_checksum(file);
    if (findings->is_damaged)
        return error_new(WEFT_INVALID, "the checkpoint is damaged: its checksum is wrong");
    const char *found[ENTRY_COUNT];
    size_t offset = 0;
    TRY(list_contents(trainer, contents));
    TRY(safetensors_metadata(file, &(metadata){entry_names, found, ENTRY_COUNT}, &contents->arena,
                             &offset));
    for (entry entry = 0; entry < ENTRY_TUNING; entry++)
        TRY(compare_entry(entry, found[entry], contents->entries[entry]));
    size_t size = offset;
    for (size_t i = 0; i < contents->count; i++)
        size += bytes_of(&contents->tensors[i]);
    int64_t step = strtoll(found[ENTRY_STEP], NULL, 10);
    if (size != file->size || step < 0)
        return error_new(WEFT_INVALID, "the checkpoint does not hold what its header says");
    if (step > trainer->progress.steps)
        return error_new(WEFT_INVALID,
                         "the checkpoint is at step %" PRId64 ", past this job's last, %" PRId64,
                         step, trainer->progress.steps);

    for (size_t i = 0; i < contents->count; offset += bytes_of(&contents->tensors[i++])) {
        memcpy(contents->tensors[i].tensor.data, file->bytes + offset,
               bytes_of(&contents->tensors[i]));
        if (file->mapped)
            file_drop_pages(file->bytes + offset, bytes_of(&contents->tensors[i]));
    }
    findings->has_other_recipe = strcmp(found[ENTRY_TUNING], contents->entries[ENTRY_TUNING]) != 0;
    findings->has_other_data = strcmp(found[ENTRY_DATA], contents->entries[ENTRY_DATA]) != 0;
    trainer->progress.step = step;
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
