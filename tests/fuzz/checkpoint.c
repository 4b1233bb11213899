#include "tests/fuzz/checkpoint.h"

#include <xxhash.h>

#include "base/files/draft.h"
#include "base/files/file.h"
#include "src/train/checkpoint.h"

typedef struct training_job {
    weft_model *model;
    weft_recipe *recipe;
    weft_trainer *trainer;
} training_job;

static weft_error *start_job(training_job *job)
{
    static float numbers[] = {1, 2, 3, 4};
    static const weft_binding x = {"x", {WEFT_FLOAT32, {2, {2, 2}}, numbers}};
    TRY(weft_model_create(20, &job->model));
    weft_graph *graph = weft_model_graph(job->model);
    weft_graph_input(graph, "x", WEFT_FLOAT32, "rows,2");
    weft_graph_constant(graph, "w", &x.tensor);
    weft_graph_node(graph, "MatMul", WEFT_NAMES("x", "w"), WEFT_NAMES("y"));
    weft_graph_output(graph, "y", WEFT_FLOAT32, "rows,2");
    TRY(weft_recipe_create(&job->recipe));
    TRY(weft_recipe_set(job->recipe, "loss", "mse"));
    TRY(weft_recipe_set(job->recipe, "optimizer", "adamw"));
    TRY(weft_recipe_set(job->recipe, "steps", "20"));
    return weft_trainer_create(job->model, job->recipe, NULL, &(weft_data){&x, 1, &x.tensor}, NULL,
                               &job->trainer);
}

static weft_error *with_trainer(weft_error *(*action)(weft_trainer *, const char *),
                                const char *path)
{
    training_job job = {0};
    weft_error *error = start_job(&job);
    if (!error)
        error = action(job.trainer, path);
    weft_trainer_free(job.trainer);
    weft_recipe_free(job.recipe);
    weft_model_free(job.model);
    return error;
}

/* Gives the file the right checksum, which a fuzzer would never find. */
static weft_error *seal(const char *path)
{
    XXH128_canonical_t checksum;
    file_view view;
    file_draft draft = {0};
    TRY(file_map(path, &view));
    size_t size = view.size < sizeof checksum ? 0 : view.size - sizeof checksum;
    XXH128_canonicalFromHash(&checksum, XXH3_128bits(view.bytes, size));
    weft_error *error = file_draft_open(&draft, path);
    if (!error)
        error = file_draft_write(&draft, view.bytes, size);
    if (!error)
        error = file_draft_write(&draft, &checksum, sizeof checksum);
    if (!error)
        error = file_drafts_commit(&draft, 1);
    file_draft_free(&draft);
    file_unmap(&view);
    return error;
}

static weft_error *read_twice(weft_trainer *trainer, const char *path)
{
    checkpoint_findings findings;
    weft_error_free(checkpoint_read(trainer, path, &findings));
    TRY(seal(path));
    return checkpoint_read(trainer, path, &findings);
}

weft_error *fuzz_checkpoint(const char *path)
{
    return with_trainer(read_twice, path);
}

weft_error *fuzz_checkpoint_write(const char *path)
{
    return with_trainer(checkpoint_write, path);
}
