/* job.json: what a batch job is, so that a later one can tell whether it is the same. */
#pragma once

#include <jansson.h>

#include "src/batch/source.h"

/* For json_decref. This reads the model's weights, and the inputs that are not streamed. */
weft_error *manifest_create(const weft_model *model, const weft_batch_job *job,
                            const batch_source *source, int64_t seed, json_t **manifest);
weft_error *manifest_save(const json_t *manifest, const char *path);
/* Fails, with the difference, if the file exists and describes another job. Otherwise `*seed`
 * becomes the saved one, and `*modified` the name of a streamed input whose file has been written
 * to since, if there is one. */
weft_error *manifest_check(const json_t *manifest, const batch_source *source, const char *path,
                           int64_t *seed, const char **modified);
