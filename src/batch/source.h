/* A batch job's inputs, and the reading of one batch. */
#pragma once

#include "graph/model/model.h"

typedef struct batch_input {
    const weft_port *port;
    const weft_tensor *given; /* the caller's */
    weft_dtype dtype;         /* the type in which the model gets it */
    bool is_cut;              /* otherwise every batch gets all of it */
    weft_tensor converted;    /* all of an uncut input in `dtype`, if it was given in another */
} batch_input;

/* The length that the model insists on for the first axis, or -1. */
int64_t input_fixed_rows(const batch_input *input);
/* The length of the given tensor's first axis, or -1 if it has no axis. */
int64_t input_given_rows(const batch_input *input);

/* A source does not change once it is open, so any thread may read from it. */
typedef struct batch_source {
    batch_input *inputs; /* in the model's order */
    size_t count;
    int64_t rows, batch_rows;
    int64_t batch_count; /* at least 1: a job of no rows has one empty batch */
    bool pads; /* the model takes only full batches, so the last is padded with its last row */
    bool takes_fingerprints; /* source_read sets each batch's fingerprint; the owner sets this */
} batch_source;

#define EACH_INPUT(input, source)                                                                  \
    for (batch_input *input = (source)->inputs; input < (source)->inputs + (source)->count; input++)

/* One batch on its way through the job. It owns its two lists, its outputs and its cut inputs. */
typedef struct batch {
    int64_t index, first_row, rows;
    weft_binding *inputs, *outputs;
    size_t output_count;
    digest fingerprint; /* of its rows of the inputs */
} batch;

/* Lists the inputs, which need no data. Call source_close whatever the result. */
weft_error *source_list(batch_source *source, const weft_model *model, const weft_batch_job *job);
/* Counts the rows, once it is known which inputs are cut. */
void source_count_rows(batch_source *source);
/* Checks the inputs' data, and converts those that are not cut. */
weft_error *source_open(batch_source *source);
void source_close(batch_source *source);

/* Gives a batch with its rows' range and fingerprint, but no tensors and so nothing to free. */
batch source_describe(const batch_source *source, int64_t index);
/* Copies a batch's rows of the inputs into memory. `batch` is all zeros, or an earlier batch whose
 * memory is reused: new memory for each would fragment the heap. Call batch_free whatever the
 * result. */
weft_error *source_read(const batch_source *source, int64_t index, batch *batch);
/* Gives the batch a binding for each of the job's outputs, unless it has them already. */
weft_error *batch_name_outputs(batch *batch, const weft_batch_job *job);
void batch_free(const batch_source *source, batch *batch);
/* Takes the error, or NULL, and says in which rows it happened. */
weft_error *batch_context(weft_error *error, const batch *batch);

/* Checks a batch's output, and drops the rows that were only padding. */
weft_error *source_trim(const batch_source *source, const batch *batch, weft_tensor *output);
/* A scalar output has an element for each batch, and any other a row for each row. */
weft_shape source_whole_shape(const batch_source *source, const weft_tensor *part);
/* A view of the batch's part of a whole output. */
weft_tensor source_place(const batch_source *source, const batch *batch, const weft_tensor *whole);
