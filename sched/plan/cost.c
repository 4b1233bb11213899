#include "sched/plan/cost.h"

#include <math.h>

/* For one core, or for one unit of a device at 1 GHz, in a nanosecond. */
typedef struct rates {
    double product_flops, other_flops, bytes;
    double launch_time;
} rates;

/* They need only rank jobs and size tiles. */
static const rates core_rates = {100, 25, 40};
static const rates gpu_rates = {160, 64, 8, 6000};
/* Kernels that are written for a GPU run badly on a CPU. A guess that is too hopeful would leave
 * the CPU workers waiting, while one that is too gloomy loses only the little that it could add. */
static const rates emulated_rates = {1, 0.4, 0.3, 50000};

double operand_bytes(const operand *operand)
{
    double bytes = (double)weft_dtype_size(operand->dtype);
    for (int axis = 0; axis < operand->shape.rank; axis++)
        bytes *= operand->strides[axis] ? (double)operand->shape.dims[axis] : 1;
    return bytes;
}

static double panel_flops(const step *step)
{
    /* Times m n^2 for a matrix [m, n], or n^2 k for k right-hand sides. */
    static const double factors[PRIMITIVE_COUNT] = {
        [PRIMITIVE_CHOLESKY] = 1.0 / 3, [PRIMITIVE_SUBSTITUTE] = 1, [PRIMITIVE_LU] = 1,
        [PRIMITIVE_REFLECT] = 3,        [PRIMITIVE_SVD] = 20,       [PRIMITIVE_EIGH] = 9};
    const weft_shape *matrix = &step->operands[1].shape;
    double elements = (double)shape_count(&step->operands[step->operand_count - 1].shape);
    return factors[step->primitive] * elements * (double)matrix->dims[matrix->rank - 1];
}

load step_load(const step *step)
{
    const operand *operands = step->operands;
    double results = (double)shape_count(&operands[0].shape);
    load load = {.calls = 1};
    for (int i = 0; i < step->operand_count; i++)
        load.bytes += operand_bytes(&operands[step->primitive == PRIMITIVE_GATHER ? 0 : i]);
    /* Parts of one size are then cut alike, even where some are mostly zeros: see deal.c. */
    if (step->primitive == PRIMITIVE_CONCAT)
        load.bytes = 2 * operand_bytes(&operands[0]);
    if (step_is_product(step)) {
        const weft_shape *right = &operands[2].shape;
        int64_t terms = step->primitive == PRIMITIVE_CONV ? shape_span(right, 1, right->rank)
                                                          : right->dims[right->rank - 2];
        load.product_flops = 2 * results * (double)terms;
    } else if (step->custom.cost > 0) {
        load.other_flops = results * step->custom.cost;
    } else if (step->primitive == PRIMITIVE_ATTENTION) {
        int last = operands[0].shape.rank - 1;
        int64_t depths = operands[0].shape.dims[last] + operands[1].shape.dims[last];
        double scores = (double)shape_span(&operands[0].shape, 0, last) *
                        (double)operands[2].shape.dims[last - 2];
        load.product_flops = 2 * scores * (double)depths;
        load.other_flops = 8 * scores;
    } else if (primitive_is_panel(step->primitive)) {
        load.other_flops = panel_flops(step);
    } else {
        double additions = step->primitive == PRIMITIVE_SOFTMAX ? 16 : 2;
        for (int i = 0; i < step->instruction_count; i++)
            additions += scalar_table[step->program[i].function].cost;
        if (step->primitive != PRIMITIVE_GATHER)
            results = fmax(results, (double)shape_count(&operands[1].shape));
        load.other_flops = results * additions;
    }
    if (weft_dtype_size(step_dtype(step)) > sizeof(float))
        load.wide_flops = load.product_flops + load.other_flops;
    return load;
}

load load_add(load a, load b)
{
    return (load){a.product_flops + b.product_flops, a.other_flops + b.other_flops,
                  a.wide_flops + b.wide_flops, a.bytes + b.bytes, a.calls + b.calls};
}

load load_share(load load, double share)
{
    return (struct load){share * load.product_flops, share * load.other_flops,
                         share * load.wide_flops, share * load.bytes, load.calls};
}

static double time_at(load load, const rates *rates, double wide_slowdown)
{
    double wide_share = load.wide_flops / fmax(load.product_flops + load.other_flops, 1);
    double computing =
        load.product_flops / rates->product_flops + load.other_flops / rates->other_flops;
    return load.bytes / rates->bytes + computing * (1 + wide_share * (wide_slowdown - 1));
}

double load_work(load load)
{
    return time_at(load, &core_rates, 2);
}

double kernel_slowdown(const kernel *kernel, kernel_limits limits)
{
    if (!kernel || kernel->backend == BACKEND_REFERENCE)
        return 50;
    /* Each vector level is twice as wide as the one below. */
    return exp2(fmax((int)vector_level_detect() - (int)limits.level, 0));
}

double load_time_at(load load, double flops_per_nanosecond)
{
    double wide_share = load.wide_flops / fmax(load.product_flops + load.other_flops, 1);
    double products = load.product_flops * (1 + wide_share) / core_rates.product_flops;
    double others = load.other_flops * (1 + wide_share) / core_rates.other_flops;
    double time = fmax(products, load.bytes / core_rates.bytes) + others;
    return time * core_rates.product_flops / flops_per_nanosecond;
}

double load_time_on(load load, const accelerator *device, int cpu_workers)
{
    const rates *rates = device->is_cpu ? &emulated_rates : &gpu_rates;
    double units = device->unit_count;
    if (device->is_cpu)
        units = fmin(units, fmax(machine_describe()->cores - cpu_workers, 0.5));
    double priority = device->kind == DEVICE_CUDA ? BACKEND_CUDA : BACKEND_OPENCL;
    double speed = units * device->gigahertz * priority / BACKEND_CUDA;
    return load.calls * rates->launch_time + time_at(load, rates, device->float64_slowdown) / speed;
}
