#include "sched/engine/host_handles.h"

#include <pthread.h>
#include <starpu.h>
#include <stdatomic.h>

#include "base/memory.h"
#include "base/shape.h"
#include "sched/engine/engine.h"

/* Bindings and handles are numbered alike: the inputs, and then the outputs. */
struct host_handles {
    weft_request request;
    size_t count;
    void (*granted)(void *context); /* NULL until host_handles_acquire */
    void *context;
    atomic_size_t awaited;
    void **handles; /* in the same allocation, after the bindings */
    weft_binding bindings[];
};

static bool is_output(const host_handles *held, size_t index)
{
    return index >= held->request.input_count;
}

static weft_error *in_context(const host_handles *held, size_t index, weft_error *error)
{
    const char *name = held->bindings[index].name;
    return error_context(error, "%s '%s'", is_output(held, index) ? "output" : "input",
                         name ? name : "");
}

/* Refuses a handle that a run cannot use. StarPU would abort or hang on most of them. */
static weft_error *check_handle(const host_handles *held, size_t index)
{
    starpu_data_handle_t handle = held->handles[index];
    const weft_tensor *tensor = &held->bindings[index].tensor;
    if (!starpu_is_initialized() || engine_is_lost())
        return error_new(WEFT_INVALID, "it has a handle, but StarPU is not running");
    enum starpu_data_interface_id kind = starpu_data_get_interface_id(handle);
    if (kind != STARPU_VARIABLE_INTERFACE_ID && kind != STARPU_VECTOR_INTERFACE_ID &&
        kind != STARPU_MATRIX_INTERFACE_ID && kind != STARPU_BLOCK_INTERFACE_ID)
        return error_new(WEFT_UNSUPPORTED,
                         "expected the handle of a variable, a vector, a matrix or a block");
    if (starpu_data_get_nb_children(handle))
        return error_new(WEFT_INVALID, "its handle is partitioned");
    if (weft_dtype_kind(tensor->dtype) == WEFT_KIND_OTHER)
        return error_new(WEFT_INVALID, "expected the type and shape of its handle's numbers");
    TRY(shape_check(&tensor->shape));
    size_t bytes = shape_bytes(&tensor->shape, tensor->dtype);
    if (bytes != starpu_data_get_size(handle))
        return error_new(WEFT_INVALID, "expected a handle of %zu bytes for %s %s, got one of %zu",
                         bytes, weft_dtype_name(tensor->dtype), shape_text(&tensor->shape).text,
                         starpu_data_get_size(handle));
    for (size_t other = 0; other < index && is_output(held, index); other++)
        if (held->handles[other] == handle)
            return error_new(WEFT_INVALID, "its handle is that of another input or output too");
    return NULL;
}

weft_error *host_handles_create(const weft_request *request, host_handles **created)
{
    *created = NULL;
    if (!request->input_handles && !request->output_handles)
        return NULL;
    size_t count = request->input_count + request->output_count;
    host_handles *held = *created =
        memory_zeroed(1, sizeof *held + count * (sizeof(weft_binding) + sizeof(void *)));
    if (!held)
        return error_no_memory();
    held->request = *request;
    held->count = count;
    held->handles = (void **)(held->bindings + count);
    for (size_t i = 0; i < count; i++) {
        size_t place = is_output(held, i) ? i - request->input_count : i;
        void *const *handles =
            is_output(held, i) ? request->output_handles : request->input_handles;
        held->bindings[i] = is_output(held, i) ? request->outputs[place] : request->inputs[place];
        held->handles[i] = handles ? handles[place] : NULL;
        if (held->handles[i])
            TRY(in_context(held, i, check_handle(held, i)));
    }
    return NULL;
}

static void note_granted(void *argument)
{
    host_handles *held = argument;
    if (atomic_fetch_sub(&held->awaited, 1) == 1)
        held->granted(held->context);
}

void host_handles_acquire(host_handles *held, void (*granted)(void *context), void *context)
{
    /* Without this lock, two runs could each acquire a handle that the other waits for. */
    static pthread_mutex_t asking = PTHREAD_MUTEX_INITIALIZER;
    held->granted = granted;
    held->context = context;
    held->awaited = 1;
    pthread_mutex_lock(&asking);
    for (size_t i = 0; i < held->count; i++) {
        if (!held->handles[i])
            continue;
        held->awaited++;
        starpu_data_acquire_on_node_cb(held->handles[i], STARPU_MAIN_RAM,
                                       is_output(held, i) ? STARPU_W : STARPU_R, note_granted,
                                       held);
    }
    pthread_mutex_unlock(&asking);
    note_granted(held);
}

/* Strides are known only once StarPU has given the handle a place in main memory. */
static bool is_dense(starpu_data_handle_t handle)
{
    const void *layout = starpu_data_get_interface_on_node(handle, STARPU_MAIN_RAM);
    const struct starpu_matrix_interface *matrix = layout;
    const struct starpu_block_interface *block = layout;
    switch (starpu_data_get_interface_id(handle)) {
    case STARPU_MATRIX_INTERFACE_ID:
        return matrix->ny == 1 || matrix->ld == matrix->nx;
    case STARPU_BLOCK_INTERFACE_ID:
        return (block->ny == 1 || block->ldy == block->nx) &&
               (block->nz == 1 || block->ldz == (size_t)block->nx * block->ny);
    default:
        return true;
    }
}

weft_error *host_handles_bind(host_handles *held, weft_request *bound)
{
    for (size_t i = 0; i < held->count; i++) {
        starpu_data_handle_t handle = held->handles[i];
        if (!handle)
            continue;
        if (!is_dense(handle))
            return in_context(held, i,
                              error_new(WEFT_INVALID, "its handle has gaps between its rows"));
        /* An empty handle has no memory. It gets a dummy pointer, since NULL would ask the run to
         * allocate the output. */
        void *data = starpu_data_handle_to_pointer(handle, STARPU_MAIN_RAM);
        held->bindings[i].tensor.data = data ? data : held;
    }
    size_t input_count = held->request.input_count;
    *bound = (weft_request){held->bindings, input_count, held->bindings + input_count,
                            held->request.output_count};
    return NULL;
}

void host_handles_deliver(const host_handles *held)
{
    for (size_t i = held->request.input_count; i < held->count; i++)
        if (!held->handles[i])
            held->request.outputs[i - held->request.input_count] = held->bindings[i];
}

void host_handles_release(host_handles *held)
{
    for (size_t i = 0; held && held->granted && i < held->count; i++)
        if (held->handles[i])
            starpu_data_release_on_node(held->handles[i], STARPU_MAIN_RAM);
    memory_free(held);
}
