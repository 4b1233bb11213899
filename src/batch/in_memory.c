#include "src/batch/in_memory.h"

#include <string.h>

#include "src/batch/cuts.h"
#include "src/io/fingerprint.h"
#include "src/io/tensor.h"

typedef struct stream {
    weft_session *session;
    runtime *runtime;
    const weft_request *request;
    batch_source source;
    batch batch;
    weft_tensor *results; /* the caller's buffers, or new ones that the caller gets on success */
} stream;

static weft_error *keep_rows(const stream *stream, weft_tensor *part, weft_tensor *whole)
{
    TRY(source_trim(&stream->source, &stream->batch, part));
    weft_shape shape = source_whole_shape(&stream->source, part);
    if (!whole->data) {
        *whole = (weft_tensor){part->dtype, shape};
        TRY(weft_tensor_allocate(whole));
    }
    TRY(buffer_check(whole, part->dtype, &shape));
    memcpy(source_place(&stream->source, &stream->batch, whole).data, part->data,
           shape_bytes(&part->shape, part->dtype));
    return NULL;
}

static weft_error *run_batch(stream *stream, int64_t index)
{
    batch *batch = &stream->batch;
    TRY(source_read(&stream->source, index, batch));
    for (size_t i = 0; i < batch->output_count && batch->rows < stream->source.batch_rows; i++)
        weft_tensor_free(&batch->outputs[i].tensor);
    weft_request part = {batch->inputs, stream->source.count, batch->outputs, batch->output_count};
    TRY(session_run_on(stream->session, stream->runtime, &part, NULL));
    for (size_t i = 0; i < batch->output_count; i++)
        TRY(error_context(keep_rows(stream, &batch->outputs[i].tensor, &stream->results[i]),
                          "output '%s'", batch->outputs[i].name));
    return NULL;
}

/* A digest of all that a choice of cuts depends on, apart from the session's model and options. */
static digest memo_key(const batch_source *source, const weft_batch_job *job)
{
    digest sum = {0};
    for (size_t i = 0; i < job->output_count; i++)
        sum = digest_join(sum, digest_of_text(job->outputs[i]));
    EACH_INPUT (input, source) {
        weft_tensor known = *input->given;
        known.data = input->is_cut ? NULL : known.data;
        sum = digest_join(digest_join(sum, digest_of_text(input->port->name)),
                          stamp_of_value(&known));
    }
    return sum;
}

static bool recall_cuts(weft_session *session, batch_source *source, const weft_batch_job *job)
{
    const cut_memo *memo = &session->cuts;
    pthread_mutex_lock(&session->pool.lock);
    digest key = memo->key;
    bool may_fit = memo->is_cut && memo->count == source->count;
    for (size_t i = 0; i < source->count && may_fit; i++)
        source->inputs[i].is_cut = memo->is_cut[i] && input_given_rows(&source->inputs[i]) >= 0;
    pthread_mutex_unlock(&session->pool.lock);
    return may_fit && digest_equal(key, memo_key(source, job));
}

static weft_error *remember_cuts(weft_session *session, const batch_source *source,
                                 const weft_batch_job *job)
{
    cut_memo memo = {memory_zeroed(source->count, sizeof(bool)), source->count,
                     memo_key(source, job)};
    if (!memo.is_cut)
        return error_no_memory();
    for (size_t i = 0; i < source->count; i++)
        memo.is_cut[i] = source->inputs[i].is_cut;
    pthread_mutex_lock(&session->pool.lock);
    memory_free(session->cuts.is_cut);
    session->cuts = memo;
    pthread_mutex_unlock(&session->pool.lock);
    return NULL;
}

static weft_error *choose_cuts(stream *stream, const weft_batch_job *job)
{
    weft_session *session = stream->session;
    TRY(source_list(&stream->source, session->program->model, job));
    if (recall_cuts(session, &stream->source, job)) {
        source_count_rows(&stream->source);
        return NULL;
    }
    TRY(cuts_choose(&stream->source, session->program->model, &stream->runtime->options, job));
    return remember_cuts(session, &stream->source, job);
}

static weft_error *start(stream *stream)
{
    const weft_request *request = stream->request;
    const char **names = memory_zeroed(request->output_count, sizeof *names);
    if (!names)
        return error_no_memory();
    for (size_t i = 0; i < request->output_count; i++)
        names[i] = request->outputs[i].name ? request->outputs[i].name : "";
    weft_batch_job job = {stream->runtime->options.batch, request->inputs, request->input_count,
                          names, .output_count = request->output_count};
    weft_error *error = choose_cuts(stream, &job);
    if (!error)
        error = batch_name_outputs(&stream->batch, &job);
    memory_free((void *)names);
    return error ? error : source_open(&stream->source);
}

static weft_error *run_all(stream *stream)
{
    TRY(start(stream));
    /* With these numbers, random ops draw in a session's first run what a batch job would. */
    uint64_t first_number = (uint64_t)stream->runtime->run_number << 32;
    for (int64_t i = 0; i < stream->source.batch_count; i++) {
        stream->runtime->run_number = (int64_t)(first_number + (uint64_t)i);
        TRY(batch_context(run_batch(stream, i), &stream->batch));
    }
    return NULL;
}

weft_error *batches_run(weft_session *session, runtime *runtime, const weft_request *request)
{
    stream stream = {session, runtime, request,
                     .results = memory_zeroed(request->output_count, sizeof(weft_tensor))};
    if (!stream.results)
        return error_no_memory();
    for (size_t i = 0; i < request->output_count; i++)
        stream.results[i] = request->outputs[i].tensor;
    weft_error *error = files_check(NULL, request->inputs, request->input_count, NULL);
    if (!error)
        error = files_check(NULL, request->inputs, request->input_count, run_all(&stream));
    for (size_t i = 0; i < request->output_count; i++)
        if (!error)
            request->outputs[i].tensor = stream.results[i];
        else if (!request->outputs[i].tensor.data)
            weft_tensor_free(&stream.results[i]);
    memory_free(stream.results);
    batch_free(&stream.source, &stream.batch);
    source_close(&stream.source);
    return error;
}

/* Later runs may ask for only the outputs that keep rows apart, so if all together cannot be
 * batched, this chooses again with none. A dry plan's summary is of all outputs, so it fails. */
static weft_error *cut_for_planning(const weft_session *session, const runtime *runtime,
                                    batch_source *source, weft_batch_job job)
{
    weft_error *error = cuts_choose(source, session->program->model, &runtime->options, &job);
    if (!error || runtime->prediction || weft_error_code(error) == WEFT_MEMORY)
        return error;
    weft_error_free(error);
    job.outputs = WEFT_NAMES("");
    return cuts_choose(source, session->program->model, &runtime->options, &job);
}

weft_error *batches_prepare(weft_session *session, runtime *runtime, const weft_binding *inputs,
                            size_t input_count)
{
    batch_source source;
    weft_batch_job job = {runtime->options.batch, inputs, input_count};
    weft_error *error = source_list(&source, session->program->model, &job);
    if (!error)
        error = cut_for_planning(session, runtime, &source, job);
    weft_binding *first = memory_zeroed(source.count, sizeof *first);
    error = error || first ? error : error_no_memory();
    for (size_t i = 0; i < source.count && !error; i++) {
        const batch_input *input = &source.inputs[i];
        first[i] = (weft_binding){input->port->name, *input->given};
        if (!input->is_cut)
            continue;
        first[i].tensor.data = source.rows < source.batch_rows ? NULL : input->given->data;
        first[i].tensor.shape.dims[0] =
            source.pads ? source.batch_rows : min_int(source.batch_rows, source.rows);
    }
    if (!error)
        error = session_run_dry(session, runtime, first, source.count);
    memory_free(first);
    source_close(&source);
    return error;
}
