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
    void (*granted)(void *context); /* NULL until it is requested */
    void *context;
    atomic_size_t awaited;
    void **handles; /* they lie after the bindings */
    weft_binding bindings[];
};

static bool is_output(const host_handles *host_handles, size_t index)
{
    return index >= host_handles->request.input_count;
}

static weft_error *in_context(const host_handles *host_handles, size_t index, weft_error *error)
{
    const char *name = host_handles->bindings[index].name;
    return error_context(error, "%s '%s'", is_output(host_handles, index) ? "output" : "input",
                         name ? name : "");
}

/* StarPU would abort on most of these, or hang. */
static weft_error *check_handle(const host_handles *host_handles, size_t index)
{
    starpu_data_handle_t handle = host_handles->handles[index];
    const weft_tensor *tensor = &host_handles->bindings[index].tensor;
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
    for (size_t other = 0; other < index && is_output(host_handles, index); other++)
        if (host_handles->handles[other] == handle)
            return error_new(WEFT_INVALID, "its handle is that of another input or output too");
    return NULL;
}

weft_error *host_handles_create(const weft_request *request, host_handles **created)
{
    *created = NULL;
    if (!request->input_handles && !request->output_handles)
        return NULL;
    size_t count = request->input_count + request->output_count;
    host_handles *host_handles = *created =
        memory_zeroed(1, sizeof *host_handles + count * (sizeof(weft_binding) + sizeof(void *)));
    if (!host_handles)
        return error_no_memory();
    host_handles->request = *request;
    host_handles->count = count;
    host_handles->handles = (void **)(host_handles->bindings + count);
    for (size_t i = 0; i < count; i++) {
        size_t place = is_output(host_handles, i) ? i - request->input_count : i;
        void *const *handles =
            is_output(host_handles, i) ? request->output_handles : request->input_handles;
        host_handles->bindings[i] =
            is_output(host_handles, i) ? request->outputs[place] : request->inputs[place];
        host_handles->handles[i] = handles ? handles[place] : NULL;
        if (host_handles->handles[i])
            TRY(in_context(host_handles, i, check_handle(host_handles, i)));
    }
    return NULL;
}

static void note_granted(void *argument)
{
    host_handles *host_handles = argument;
    if (atomic_fetch_sub(&host_handles->awaited, 1) == 1)
        host_handles->granted(host_handles->context);
}

void host_handles_acquire(host_handles *host_handles, void (*granted)(void *context), void *context)
{
    /* Two loans that took turns in asking could each get a handle that the other waits for. */
    static pthread_mutex_t asking = PTHREAD_MUTEX_INITIALIZER;
    host_handles->granted = granted;
    host_handles->context = context;
    host_handles->awaited = 1;
    pthread_mutex_lock(&asking);
    for (size_t i = 0; i < host_handles->count; i++) {
        if (!host_handles->handles[i])
            continue;
        host_handles->awaited++;
        starpu_data_acquire_on_node_cb(host_handles->handles[i], STARPU_MAIN_RAM,
                                       is_output(host_handles, i) ? STARPU_W : STARPU_R,
                                       note_granted, host_handles);
    }
    pthread_mutex_unlock(&asking);
    note_granted(host_handles);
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

weft_error *host_handles_bind(host_handles *host_handles, weft_request *bound)
{
    for (size_t i = 0; i < host_handles->count; i++) {
        starpu_data_handle_t handle = host_handles->handles[i];
        if (!handle)
            continue;
        if (!is_dense(handle))
            return in_context(host_handles, i,
                              error_new(WEFT_INVALID, "its handle has gaps between its rows"));
        /* An empty handle has no memory, and an output without data would be allocated. */
        void *data = starpu_data_handle_to_pointer(handle, STARPU_MAIN_RAM);
        host_handles->bindings[i].tensor.data = data ? data : host_handles;
    }
    size_t input_count = host_handles->request.input_count;
    *bound =
        (weft_request){host_handles->bindings, input_count, host_handles->bindings + input_count,
                       host_handles->request.output_count};
    return NULL;
}

void host_handles_deliver(const host_handles *host_handles)
{
    for (size_t i = host_handles->request.input_count; i < host_handles->count; i++)
        if (!host_handles->handles[i])
            host_handles->request.outputs[i - host_handles->request.input_count] =
                host_handles->bindings[i];
}

void host_handles_release(host_handles *host_handles)
{
    for (size_t i = 0; host_handles && host_handles->granted && i < host_handles->count; i++)
        if (host_handles->handles[i])
            starpu_data_release_on_node(host_handles->handles[i], STARPU_MAIN_RAM);
    memory_free(host_handles);
}
