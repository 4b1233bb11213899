/* Running the calls of a plan, on whichever thread. */
#include <math.h>

#include "sched/plan.h"

static weft_error *look_for_nan(const variant *variant, const void *data)
{
    const operand *result = &variant->step.operands[0];
    for (int64_t i = 0, count = shape_count(&result->shape); i < count; i++)
        if (isnan(element_real(result->dtype, data, i)))
            return error_new(WEFT_NUMERIC, "its %s holds a NaN",
                             variant->watch == WATCH_GRADIENT ? "gradient" : "result");
    return NULL;
}

weft_error *piece_run(const planned_cluster *cluster, const piece *piece, char *const *bases,
                      char *scratch)
{
    void *data[MAX_OPERANDS] = {0};
    for (const call *call = piece->calls; call < piece->calls + piece->call_count; call++) {
        const variant *variant = call->variant;
        for (int i = 0; i < variant->step.operand_count; i++) {
            const address *address = &call->addresses[i];
            data[i] = address->base == BASE_CONSTANT  ? (void *)address->constant
                      : address->base == BASE_SCRATCH ? scratch + address->offset
                                                      : bases[address->base] + address->offset;
        }
        weft_error *error = variant->kernel->run(
            &(kernel_call){&variant->step, data, variant->state, scratch + cluster->block_bytes});
        if (!error && variant->watch)
            error = look_for_nan(variant, data[0]);
        if (error)
            return model_node_context(error, variant->origin);
    }
    return NULL;
}

weft_error *cluster_run(const planned_cluster *cluster, char **bases, char *scratch)
{
    for (size_t i = 0; i < cluster->piece_count; i++) {
        const piece *piece = &cluster->pieces[i];
        for (size_t j = 0; j < cluster->port_count; j++)
            bases[j] += piece->extents[j].begin - (i ? piece[-1].extents[j].begin : 0);
        TRY(piece_run(cluster, piece, bases, scratch));
    }
    return NULL;
}
