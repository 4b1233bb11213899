#include "src/batch/manifest.h"

#include <unistd.h>

#include "base/files/draft.h"
#include "base/files/file.h"
#include "base/files/mapping.h"
#include "src/io/fingerprint.h"

enum { FORMAT_VERSION = 1 };

static const char format_name[] = "weft-batch-job";

/* JSON must be UTF-8, so a name that is not is written as its digest. */
static json_t *name_of(const char *name)
{
    json_t *text = json_string(name);
    return text ? text : json_string(fingerprint_text(digest_of_text(name)).text);
}

static json_t *describe_input(const batch_input *input)
{
    const weft_tensor *given = input->given;
    return json_pack(
        "{s:o, s:s, s:s, s:s}", "name", name_of(input->port->name), "type",
        weft_dtype_name(given->dtype), "shape", shape_text(&given->shape).text, "contents",
        input->is_cut ? "streamed" : fingerprint_text(fingerprint_of_value(given)).text);
}

weft_error *manifest_create(const weft_model *model, const weft_batch_job *job,
                            const batch_source *source, int64_t seed, json_t **manifest)
{
    *manifest = json_pack(
        "{s:s, s:i, s:s, s:I, s:I, s:[], s:[], s:[]}", "format", format_name, "version",
        FORMAT_VERSION, "model", fingerprint_text(fingerprint_of_model(model)).text, "batch",
        (json_int_t)job->batch, "seed", (json_int_t)seed, "inputs", "modified", "outputs");
    int failed = !*manifest;
    EACH_INPUT (input, source) {
        int64_t modified = input->is_cut ? mapping_modified(input->given->data) : 0;
        failed |=
            json_array_append_new(json_object_get(*manifest, "inputs"), describe_input(input));
        failed |=
            json_array_append_new(json_object_get(*manifest, "modified"), json_integer(modified));
    }
    for (size_t i = 0; i < job->output_count; i++)
        failed |=
            json_array_append_new(json_object_get(*manifest, "outputs"), name_of(job->outputs[i]));
    return failed ? error_no_memory() : NULL;
}

weft_error *manifest_save(const json_t *manifest, const char *path)
{
    file_draft draft;
    weft_error *error = file_draft_open(&draft, path);
    if (!error && json_dumpfd(manifest, draft.descriptor, JSON_INDENT(2)))
        error = file_error(path, "write");
    if (!error)
        error = file_draft_write(&draft, "\n", 1);
    if (!error && fdatasync(draft.descriptor))
        error = file_error(path, "write");
    if (!error)
        error = file_drafts_commit(&draft, 1);
    file_draft_free(&draft);
    return error;
}

static bool agree_on(const json_t *a, const json_t *b, const char *key)
{
    return json_equal(json_object_get(a, key), json_object_get(b, key));
}

static bool agree_at(const json_t *a, const json_t *b, const char *key, size_t index)
{
    return json_equal(json_array_get(json_object_get(a, key), index),
                      json_array_get(json_object_get(b, key), index));
}

static json_int_t number_at(const json_t *object, const char *key)
{
    return json_integer_value(json_object_get(object, key));
}

static weft_error *compare(const json_t *now, const json_t *saved, const batch_source *source,
                           const char **modified)
{
    if (!agree_on(now, saved, "format"))
        return error_new(WEFT_INVALID, "job.json does not describe a batch job");
    if (!agree_on(now, saved, "version"))
        return error_new(WEFT_UNSUPPORTED, "its format is version %lld, and this weft reads %d",
                         number_at(saved, "version"), FORMAT_VERSION);
    if (!agree_on(now, saved, "model"))
        return error_new(WEFT_INVALID, "the model has changed");
    if (!agree_on(now, saved, "batch"))
        return error_new(WEFT_INVALID, "the batch has changed from %lld rows to %lld",
                         number_at(saved, "batch"), number_at(now, "batch"));
    for (size_t i = 0; i < source->count; i++) {
        const char *name = source->inputs[i].port->name;
        if (!agree_at(now, saved, "inputs", i))
            return error_new(WEFT_INVALID, "input '%s' has changed", name);
        *modified = agree_at(now, saved, "modified", i) ? *modified : name;
    }
    return agree_on(now, saved, "inputs") && agree_on(now, saved, "outputs")
               ? NULL
               : error_new(WEFT_INVALID, "the list of inputs or outputs has changed");
}

weft_error *manifest_check(const json_t *manifest, const batch_source *source, const char *path,
                           int64_t *seed, const char **modified)
{
    if (access(path, F_OK))
        return NULL;
    json_error_t problem;
    json_t *saved = json_load_file(path, 0, &problem);
    if (!saved)
        return error_new(WEFT_INVALID, "job.json cannot be read: %s", problem.text);
    weft_error *error = compare(manifest, saved, source, modified);
    *seed = number_at(saved, "seed"); /* the first release saved none, and used 0 */
    error = error || *seed >= 0 ? error : error_new(WEFT_INVALID, "its seed is negative");
    json_decref(saved);
    return error;
}
