#include "sched/plan/run_calls.h"

#include <math.h>

#include "base/fork.h"

static weft_error *look_for_nan(const prepared_step *prepared, const void *data)
{
    static const char *const meanings[] = {
        [NAN_CHECK_VALUE] = "its result holds a NaN",
        [NAN_CHECK_GRADIENT] = "its gradient holds a NaN",
        [NAN_CHECK_TIES] =
            "its gradient is not defined here: two of its values are equal up to "
            "rounding, or a singular value is 0, and the result depends on their vectors"};
    const operand *result = &prepared->step.operands[0];
    for (int64_t i = 0, count = shape_count(&result->shape); i < count; i++)
        if (isnan(element_real(result->dtype, data, i)))
            return error_new(WEFT_NUMERIC, "%s", meanings[prepared->nan_check]);
    return NULL;
}

/* OpenBLAS and oneDNN take locks of their own, which a child of fork must not inherit held. */
static weft_error *run_kernel(const kernel *kernel, const kernel_call *call)
{
    if (kernel->backend < BACKEND_BLAS)
        return kernel->run(call);
    fork_hold();
    weft_error *error = kernel->run(call);
    fork_release();
    return error;
}

weft_error *planned_task_run(const planned_group *group, const planned_task *task,
                             char *const *bases, char *scratch, double *call_times)
{
    const call_list *list = &task->lists[DEVICE_CPU];
    char *kernel_scratch = scratch + group->scratch[DEVICE_CPU].block_bytes;
    void *data[MAX_OPERANDS] = {0};
    for (const call *call = list->calls; call < list->calls + list->count; call++) {
        double start = call_times ? clock_nanoseconds() : 0;
        const prepared_step *prepared = call->prepared_step;
        for (int i = 0; i < prepared->step.operand_count; i++) {
            const address *address = &call->addresses[i];
            data[i] = address->base == BASE_CONSTANT  ? (void *)address->constant
                      : address->base == BASE_SCRATCH ? scratch + address->offset
                                                      : bases[address->base] + address->offset;
        }
        weft_error *error =
            run_kernel(prepared->kernel,
                       &(kernel_call){&prepared->step, data, prepared->state, kernel_scratch});
        if (!error && prepared->nan_check)
            error = look_for_nan(prepared, data[0]);
        if (error)
            return model_node_context(error, prepared->origin);
        if (call_times)
            *call_times++ = clock_nanoseconds() - start;
    }
    return NULL;
}

weft_error *group_run(const planned_group *group, char **bases, char *scratch,
                      task_wrapper *wrapper, void *context)
{
    for (size_t i = 0; i < group->task_count; i++) {
        const planned_task *task = &group->tasks[i];
        for (size_t j = 0; j < group->port_count; j++)
            bases[j] += task->extents[j].begin - (i ? task[-1].extents[j].begin : 0);
        TRY(wrapper ? wrapper(context, group, task, bases, scratch)
                    : planned_task_run(group, task, bases, scratch, NULL));
    }
    return NULL;
}
