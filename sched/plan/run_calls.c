/* Running the calls of a plan, on whichever thread. */
#include <math.h>

#include "base/fork.h"
#include "sched/plan/plan.h"

static weft_error *look_for_nan(const variant *variant, const void *data)
{
    static const char *const meanings[] = {
        [NAN_CHECK_VALUE] = "its result holds a NaN",
        [NAN_CHECK_GRADIENT] = "its gradient holds a NaN",
        [NAN_CHECK_TIES] =
            "its gradient is not defined here: two of its values are equal up to "
            "rounding, or a singular value is 0, and the result depends on their vectors"};
    const operand *result = &variant->step.operands[0];
    for (int64_t i = 0, count = shape_count(&result->shape); i < count; i++)
        if (isnan(element_real(result->dtype, data, i)))
            return error_new(WEFT_NUMERIC, "%s", meanings[variant->nan_check]);
    return NULL;
}

/* OpenBLAS and oneDNN have locks of their own. */
static weft_error *run_kernel(const kernel *kernel, const kernel_call *call)
{
    if (kernel->backend < BACKEND_BLAS)
        return kernel->run(call);
    fork_hold();
    weft_error *error = kernel->run(call);
    fork_release();
    return error;
}

weft_error *piece_run(const planned_cluster *cluster, const piece *piece, char *const *bases,
                      char *scratch, double *call_times)
{
    const call_list *list = &piece->lists[DEVICE_CPU];
    char *kernel_scratch = scratch + cluster->scratch[DEVICE_CPU].block_bytes;
    void *data[MAX_OPERANDS] = {0};
    for (const call *call = list->calls; call < list->calls + list->count; call++) {
        double start = call_times ? clock_now() : 0;
        const variant *variant = call->variant;
        for (int i = 0; i < variant->step.operand_count; i++) {
            const address *address = &call->addresses[i];
            data[i] = address->base == BASE_CONSTANT  ? (void *)address->constant
                      : address->base == BASE_SCRATCH ? scratch + address->offset
                                                      : bases[address->base] + address->offset;
        }
        weft_error *error = run_kernel(
            variant->kernel, &(kernel_call){&variant->step, data, variant->state, kernel_scratch});
        if (!error && variant->nan_check)
            error = look_for_nan(variant, data[0]);
        if (error)
            return model_node_context(error, variant->origin);
        if (call_times)
            *call_times++ = clock_now() - start;
    }
    return NULL;
}

void piece_seek(const planned_cluster *cluster, size_t index, char **bases)
{
    const piece *piece = &cluster->pieces[index];
    for (size_t i = 0; i < cluster->port_count; i++)
        bases[i] += piece->extents[i].begin - (index ? piece[-1].extents[i].begin : 0);
}

weft_error *cluster_run(const planned_cluster *cluster, char **bases, char *scratch)
{
    for (size_t i = 0; i < cluster->piece_count; i++) {
        piece_seek(cluster, i, bases);
        TRY(piece_run(cluster, &cluster->pieces[i], bases, scratch, NULL));
    }
    return NULL;
}
