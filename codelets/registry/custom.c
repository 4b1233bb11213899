#include "codelets/registry/custom.h"

#include <inttypes.h>
#include <string.h>

#include "codelets/gpu/launch.h"

/* A user's call, with all that it points to. */
typedef struct invocation {
    weft_call call;            /* first, so that a pointer to it leads back here */
    const device_call *device; /* NULL on the CPU */
    weft_tensor inputs[MAX_OPERANDS];
    int64_t offsets[MAX_OPERANDS];
} invocation;

/* Fills in all of a user's call except the pointers to its data. */
static void describe(invocation *invocation, const step *step)
{
    const operand *operands = step->operands;
    invocation->device = NULL;
    invocation->call = (weft_call){.node = step->custom.node,
                                   .inputs = invocation->inputs,
                                   .input_count = step->operand_count - 1,
                                   .output_index = (int)step->custom.index,
                                   .output = {operands[0].dtype, operands[0].shape},
                                   .context = step->custom.op->context,
                                   .input_offsets = invocation->offsets};
    for (int i = 1; i < step->operand_count; i++) {
        invocation->inputs[i - 1] = (weft_tensor){operands[i].dtype, operands[i].shape};
        invocation->offsets[i - 1] = 0;
    }
}

/* Of the op's kernels that apply, the one of highest priority, or of lowest if the user asks for
 * the reference kernels. */
static const weft_kernel *choose(const step *step, kernel_limits limits)
{
    bool wants_lowest = limits.device == DEVICE_CPU && limits.backend == BACKEND_REFERENCE;
    const weft_op *op = step->custom.op;
    const weft_kernel *best = NULL;
    invocation invocation;
    describe(&invocation, step);
    for (const weft_kernel *next = op->kernels; next < op->kernels + op->kernel_count; next++) {
        bool is_better = !best || (wants_lowest ? next->priority < best->priority
                                                : next->priority > best->priority);
        if (is_better && !strcmp(next->device, device_kind_name(limits.device)) &&
            (!next->applies || next->applies(&invocation.call)))
            best = next;
    }
    return best;
}

static weft_error *prepare(const step *step, kernel_setup *setup)
{
    setup->state = (void *)choose(step, setup->limits);
    setup->declined = !setup->state;
    return NULL;
}

static weft_error *run(const kernel_call *call)
{
    invocation invocation;
    describe(&invocation, call->step);
    invocation.call.output.data = call->data[0];
    for (int i = 0; i < invocation.call.input_count; i++)
        invocation.inputs[i].data = call->data[i + 1];
    return ((const weft_kernel *)call->state)->run(&invocation.call);
}

static weft_error *run_on_device(const device_call *call)
{
    invocation invocation;
    describe(&invocation, call->step);
    invocation.device = call;
    invocation.call.queue = device_queue(call->device);
    invocation.call.output.data = call->data[0].buffer;
    invocation.call.output_offset = call->data[0].offset;
    for (int i = 0; i < invocation.call.input_count; i++) {
        invocation.inputs[i].data = call->data[i + 1].buffer;
        invocation.offsets[i] = call->data[i + 1].offset;
    }
    return ((const weft_kernel *)call->state)->run(&invocation.call);
}

const kernel *custom_select(const step *step, kernel_limits limits)
{
    /* A user's CPU kernel is taken to be about as fast as weft's own loops. */
    static const kernel entries[DEVICE_KIND_COUNT] = {
        {PRIMITIVE_CUSTOM, DTYPES_ANY, DEVICE_CPU, BACKEND_SIMD, .prepare = prepare, .run = run},
        {PRIMITIVE_CUSTOM, DTYPES_ANY, DEVICE_OPENCL, BACKEND_OPENCL, .prepare = prepare,
         .launch = run_on_device},
        {PRIMITIVE_CUSTOM, DTYPES_ANY, DEVICE_CUDA, BACKEND_CUDA, .prepare = prepare,
         .launch = run_on_device}};
    return choose(step, limits) ? &entries[limits.device] : NULL;
}

weft_error *weft_call_launch(const weft_call *call, const char *source, int64_t item_count,
                             const void *parameters, size_t parameter_bytes)
{
    const device_call *on = ((const invocation *)call)->device;
    if (!on)
        return error_new(WEFT_INVALID, "only a kernel for a device can launch a program");
    if (item_count < 0 || item_count > (int64_t)INT32_MAX * GROUP_SIZE)
        return error_new(WEFT_INVALID, "cannot launch %" PRId64 " items", item_count);
    if (!item_count)
        return NULL;
    launch launch = {groups_for(item_count), (void *)parameters, parameter_bytes};
    int count = on->step->operand_count;
    memcpy(launch.buffers, on->data, (size_t)count * sizeof *on->data);
    return device_launch_source(on->device, "op's own", source, count, &launch);
}
