#include "tests/fuzz/targets.h"

#include <string.h>

#include "base/error.h"
#include "base/memory.h"
#include "base/shape.h"

enum { FREE_LENGTH = 2, MOST_ELEMENTS = 1 << 12 };

static const double longest_run_seconds = 1e-3;

/* Reading every byte shows a sanitizer a tensor that is smaller than its shape. */
static void touch(const weft_tensor *tensor)
{
    const weft_sparse *parts = tensor->dtype == WEFT_SPARSE ? tensor->data : NULL;
    if (parts) {
        touch(&parts->values);
        touch(&parts->rows);
        touch(&parts->columns);
        return;
    }
    int64_t count = tensor->dtype == WEFT_NONE ? 0 : weft_tensor_count(tensor);
    volatile size_t seen = 0;
    for (int64_t i = 0; i < count; i++)
        if (tensor->dtype == WEFT_SEQUENCE)
            touch((const weft_tensor *)tensor->data + i);
        else if (tensor->dtype == WEFT_STRING)
            seen += strlen(((const char *const *)tensor->data)[i]);
        else
            seen += weft_tensor_get(tensor, i) != 0;
    (void)seen;
}

weft_error *fuzz_tensor(const char *path)
{
    weft_tensor tensor;
    TRY(weft_tensor_load(path, &tensor));
    touch(&tensor);
    weft_tensor_free(&tensor);
    TRY(weft_tensor_map(path, NULL, &tensor));
    touch(&tensor);
    weft_tensor_free(&tensor);
    return NULL;
}

weft_error *fuzz_archive(const char *path)
{
    weft_binding *tensors = NULL;
    size_t count = 0;
    if (weft_is_sparse_file(path))
        return fuzz_tensor(path);
    TRY(weft_archive_load(path, &tensors, &count));
    for (size_t i = 0; i < count; i++)
        touch(&tensors[i].tensor);
    weft_archive_free(tensors, count);
    return NULL;
}

typedef struct model_run {
    arena arena;
    weft_model *model;
    weft_options *options;
    weft_session *session;
    weft_binding *inputs;
    size_t input_count;
    bool has_data; /* false where an input is too large to be given any */
} model_run;

static weft_error *make_up(model_run *state, const weft_port *port, weft_tensor *tensor)
{
    *tensor = (weft_tensor){port->dtype ? port->dtype : WEFT_FLOAT32,
                            port->shape.rank < 0 ? *SHAPE(-1, -1) : port->shape};
    for (int axis = 0; axis < tensor->shape.rank; axis++)
        if (tensor->shape.dims[axis] < 0)
            tensor->shape.dims[axis] = FREE_LENGTH;
    TRY(shape_check(&tensor->shape));
    int64_t count = shape_count(&tensor->shape);
    state->has_data &= count <= MOST_ELEMENTS;
    if (count > MOST_ELEMENTS)
        return NULL;
    tensor->data = arena_alloc(&state->arena, (size_t)count, weft_dtype_size(tensor->dtype));
    if (!tensor->data)
        return error_no_memory();
    for (int64_t i = 0; i < count && weft_dtype_kind(tensor->dtype) != WEFT_KIND_OTHER; i++)
        weft_tensor_set(tensor, i, (double)((i + 1) % 3));
    if (!port->is_sequence)
        return NULL;
    *tensor =
        (weft_tensor){WEFT_SEQUENCE, *SHAPE(1), arena_copy(&state->arena, tensor, sizeof *tensor)};
    return tensor->data ? NULL : error_no_memory();
}

static weft_error *make_up_inputs(model_run *state)
{
    size_t count = weft_model_input_count(state->model);
    state->inputs = arena_alloc(&state->arena, count, sizeof *state->inputs);
    if (!state->inputs)
        return error_no_memory();
    state->has_data = true;
    for (size_t i = 0; i < count; i++) {
        const weft_port *port = weft_model_input(state->model, i);
        if (port->has_default)
            continue;
        weft_binding *input = &state->inputs[state->input_count++];
        input->name = port->name;
        TRY(make_up(state, port, &input->tensor));
    }
    return NULL;
}

static weft_error *run(model_run *state)
{
    size_t count = weft_model_output_count(state->model);
    weft_binding *outputs = arena_alloc(&state->arena, count, sizeof *outputs);
    if (!outputs)
        return error_no_memory();
    for (size_t i = 0; i < count; i++)
        outputs[i].name = weft_model_output(state->model, i)->name;
    TRY(weft_session_run(state->session, state->inputs, state->input_count, outputs, count));
    for (size_t i = 0; i < count; i++) {
        touch(&outputs[i].tensor);
        weft_tensor_free(&outputs[i].tensor);
    }
    return NULL;
}

static void read_line(const char *text, void *length)
{
    *(size_t *)length += strlen(text);
}

static weft_error *try_model(model_run *state, const char *path)
{
    weft_plan_info plan;
    TRY(weft_model_load(path, &state->model));
    TRY(weft_model_save(state->model, "/dev/null"));
    TRY(weft_model_survey(state->model, read_line, &(size_t){0}));
    TRY(make_up_inputs(state));
    TRY(weft_options_create(&state->options));
    TRY(weft_options_set(state->options, "workers", "1"));
    TRY(weft_options_set(state->options, "isa", "baseline")); /* replays on any machine */
    TRY(weft_options_set(state->options, "memory-limit", "16M"));
    TRY(weft_session_create(state->model, state->options, &state->session));
    TRY(weft_session_prepare(state->session, state->inputs, state->input_count));
    TRY(weft_model_plan(state->model, state->options, state->inputs, state->input_count, &plan));
    /* A valid model may well loop for ever. */
    bool is_quick =
        plan.work_seconds < longest_run_seconds && !plan.is_cut_short && !plan.counts_loops_once;
    return state->has_data && is_quick ? run(state) : NULL;
}

weft_error *fuzz_model(const char *path)
{
    model_run state = {0};
    weft_error *error = try_model(&state, path);
    weft_session_free(state.session);
    weft_options_free(state.options);
    weft_model_free(state.model);
    arena_free(&state.arena);
    return error;
}
