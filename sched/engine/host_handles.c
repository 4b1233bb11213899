#include "sched/engine/host_handles.h"

#include <pthread.h>
#include <starpu.h>
#include <stdatomic.h>

#include "base/memory.h"
#include "base/shape.h"
#include "sched/engine/engine.h"

/* Bindings and handles are numbered alike: the inputs, and then the outputs. */
struct loan {
    weft_request request;
    size_t count;
    void (*granted)(void *context); /* NULL until it is requested */
    void *context;
    atomic_size_t awaited;
    void **handles; /* they lie after the bindings */
    weft_binding bindings[];
};

static bool is_output(const loan *loan, size_t index)
{
    return index >= loan->request.input_count;
}

static weft_error *in_context(const loan *loan, size_t index, weft_error *error)
{
    const char *name = loan->bindings[index].name;
    return error_context(error, "%s '%s'", is_output(loan, index) ? "output" : "input",
                         name ? name : "");
}

/* StarPU would abort on most of these, or hang. */
static weft_error *check_handle(const loan *loan, size_t index)
{
    starpu_data_handle_t handle = loan->handles[index];
    const weft_tensor *tensor = &loan->bindings[index].tensor;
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
    for (size_t other = 0; other < index && is_output(loan, index); other++)
        if (loan->handles[other] == handle)
            return error_new(WEFT_INVALID, "its handle is that of another input or output too");
    return NULL;
}

weft_error *loan_create(const weft_request *request, loan **created)
{
    *created = NULL;
    if (!request->input_handles && !request->output_handles)
        return NULL;
    size_t count = request->input_count + request->output_count;
    loan *loan = *created =
        memory_zeroed(1, sizeof *loan + count * (sizeof(weft_binding) + sizeof(void *)));
    if (!loan)
        return error_no_memory();
    loan->request = *request;
    loan->count = count;
    loan->handles = (void **)(loan->bindings + count);
    for (size_t i = 0; i < count; i++) {
        size_t place = is_output(loan, i) ? i - request->input_count : i;
        void *const *handles =
            is_output(loan, i) ? request->output_handles : request->input_handles;
        loan->bindings[i] = is_output(loan, i) ? request->outputs[place] : request->inputs[place];
        loan->handles[i] = handles ? handles[place] : NULL;
        if (loan->handles[i])
            TRY(in_context(loan, i, check_handle(loan, i)));
    }
    return NULL;
}

static void note_granted(void *argument)
{
    loan *loan = argument;
    if (atomic_fetch_sub(&loan->awaited, 1) == 1)
        loan->granted(loan->context);
}

void loan_request(loan *loan, void (*granted)(void *context), void *context)
{
    /* Two loans that took turns in asking could each get a handle that the other waits for. */
    static pthread_mutex_t asking = PTHREAD_MUTEX_INITIALIZER;
    loan->granted = granted;
    loan->context = context;
    loan->awaited = 1;
    pthread_mutex_lock(&asking);
    for (size_t i = 0; i < loan->count; i++) {
        if (!loan->handles[i])
            continue;
        loan->awaited++;
        starpu_data_acquire_on_node_cb(loan->handles[i], STARPU_MAIN_RAM,
                                       is_output(loan, i) ? STARPU_W : STARPU_R, note_granted,
                                       loan);
    }
    pthread_mutex_unlock(&asking);
    note_granted(loan);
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

weft_error *loan_bind(loan *loan, weft_request *bound)
{
    for (size_t i = 0; i < loan->count; i++) {
        starpu_data_handle_t handle = loan->handles[i];
        if (!handle)
            continue;
        if (!is_dense(handle))
            return in_context(loan, i,
                              error_new(WEFT_INVALID, "its handle has gaps between its rows"));
        /* An empty handle has no memory, and an output without data would be allocated. */
        void *data = starpu_data_handle_to_pointer(handle, STARPU_MAIN_RAM);
        loan->bindings[i].tensor.data = data ? data : loan;
    }
    size_t input_count = loan->request.input_count;
    *bound = (weft_request){loan->bindings, input_count, loan->bindings + input_count,
                            loan->request.output_count};
    return NULL;
}

void loan_deliver(const loan *loan)
{
    for (size_t i = loan->request.input_count; i < loan->count; i++)
        if (!loan->handles[i])
            loan->request.outputs[i - loan->request.input_count] = loan->bindings[i];
}

void loan_return(loan *loan)
{
    for (size_t i = 0; loan && loan->granted && i < loan->count; i++)
        if (loan->handles[i])
            starpu_data_release_on_node(loan->handles[i], STARPU_MAIN_RAM);
    memory_free(loan);
}
