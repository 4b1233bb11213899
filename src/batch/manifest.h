/* job.json describes a batch job, so that a later run can tell whether it resumes the same job. */
#pragma once

#include <jansson.h>

#include "src/batch/source.h"

/* Free the result with json_decref. This reads the model's weights and the uncut inputs. */
weft_error *manifest_create(const weft_model *model, const weft_batch_job *job,
                            const batch_source *source, int64_t seed, json_t **manifest);
weft_error *manifest_save(const json_t *manifest, const char *path);
/* Fails, naming the difference, if the file exists and describes another job. Otherwise `*seed`
 * becomes the saved one, and `*modified` the name of a cut input whose file has been written to
 * since, if there is one. */
weft_error *manifest_check(const json_t *manifest, const batch_source *source, const char *path,
                           int64_t *seed, const char **modified);
