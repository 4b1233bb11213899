#include "sched/machine/cost.h"

#include <math.h>

#include "base/fourier.h"
#include "base/sparse.h"

const rates nominal_core = {.product_flops = 100,
                            .other_flops = 25,
                            .cache_bytes = 40,
                            .memory_bytes = 10,
                            .wide_slowdown = 2,
                            .call_overhead = CALL_OVERHEAD};
/* One unit of a device at 1 GHz. All of a device's bytes are priced at its `cache_bytes`. */
static const rates gpu_unit = {160, 64, 8, INFINITY, .call_overhead = 6000};
/* Kernels that are written for a GPU run badly on a CPU. A guess that is too hopeful would leave
 * the CPU workers waiting, while one that is too gloomy loses only the little that it could add. */
static const rates emulated_unit = {1, 0.4, 0.3, INFINITY, .call_overhead = 50000};

/* Of products of 16-bit reals over those of float32. NVIDIA's GPUs have from 2 to 16. */
static const double tensor_core_speedup = 8;

static rates sped_up(rates rates, double factor)
{
    rates.product_flops *= factor;
    rates.other_flops *= factor;
    rates.cache_bytes *= factor;
    return rates;
}

rates core_rates(double flops_per_nanosecond, vector_level level)
{
    rates core = sped_up(nominal_core, flops_per_nanosecond / nominal_core.product_flops);
    core.vector_bytes = 16 << level;
    return core;
}

double load_time(load load, rates rates)
{
    double wide_share = load.wide_flops / fmax(load.product_flops + load.other_flops, 1);
    double arithmetic =
        load.product_flops / rates.product_flops + load.other_flops / rates.other_flops;
    double busy =
        load.bytes / rates.cache_bytes + arithmetic * (1 + wide_share * (rates.wide_slowdown - 1));
    return load.calls * rates.call_overhead + fmax(busy, load.uncached_bytes / rates.memory_bytes);
}

double load_work(load load)
{
    load.calls = 0;
    return load_time(load, nominal_core);
}

double load_time_on(load load, const accelerator *device, int cpu_workers)
{
    double units = device->unit_count / fmax(device->sharers, 1);
    if (device->is_cpu && cpu_workers)
        units = fmin(units, fmax(machine_describe()->cores - cpu_workers, 0.5));
    /* Of two drivers for one GPU, the one with the better kernels must look faster. */
    double priority = device->kind == DEVICE_CUDA ? BACKEND_CUDA : BACKEND_OPENCL;
    rates rates = sped_up(device->is_cpu ? emulated_unit : gpu_unit,
                          units * device->gigahertz * priority / BACKEND_CUDA);
    rates.wide_slowdown = device->float64_slowdown;
    if (device->kind == DEVICE_CUDA)
        load.product_flops -= load.half_flops * (1 - 1 / tensor_core_speedup);
    return load_time(load, rates);
}

double operand_bytes(const operand *operand)
{
    double bytes = (double)weft_dtype_size(operand->dtype);
    for (int axis = 0; axis < operand->shape.rank; axis++)
        bytes *= operand->strides[axis] ? (double)operand->shape.dims[axis] : 1;
    return bytes;
}

static double panel_flops(const step *step)
{
    /* Each factor multiplies m n^2 for a matrix [m, n], or n^2 k for k right-hand sides. */
    static const double factors[PRIMITIVE_COUNT] = {
        [PRIMITIVE_CHOLESKY] = 1.0 / 3, [PRIMITIVE_SUBSTITUTE] = 1, [PRIMITIVE_LU] = 1,
        [PRIMITIVE_REFLECT] = 3,        [PRIMITIVE_SVD] = 20,       [PRIMITIVE_EIGH] = 9};
    const weft_shape *matrix = &step->operands[1].shape;
    double elements = (double)shape_count(&step->operands[step->operand_count - 1].shape);
    return factors[step->primitive] * elements * (double)matrix->dims[matrix->rank - 1];
}

/* A radix sort takes about 12 ns for each element. A selection scans its rows, and sorts twice the
 * wanted number for each doubling of what it has seen. A merge reads only its own part of the runs,
 * which it finds by about 300 probes of each. */
static load sort_load(const step *step)
{
    const operand *result = &step->operands[0], *x = &step->operands[1];
    double length = (double)x->shape.dims[x->shape.rank - 1];
    double kept = (double)result->shape.dims[result->shape.rank - 1];
    double rows = (double)shape_count(&result->shape) / kept;
    double read = step->run_length ? kept : length;
    double sorted = fmin(read, (2 * kept + 8) * (1 + log2(length / kept)));
    double probes = step->run_length ? 300 * length / (double)step->run_length : 0;
    return (load){.other_flops = rows * (300 * sorted + 4 * read + 100 * probes),
                  .bytes = operand_bytes(result) + rows * read * (double)weft_dtype_size(x->dtype),
                  .calls = 1};
}

/* A scatter takes about 1 ns to look at an index, and 3 ns to reach a row of its table. A part of
 * the axis is taken to get its share of the updates, and with runs it looks at no others. */
static load scatter_load(const step *step)
{
    const operand *result = &step->operands[0], *index = &step->operands[2];
    double share = (double)result->shape.dims[step->outer] / (double)step_index_length(step);
    double updates = (double)shape_count(&index->shape);
    int last = index->shape.rank - 1;
    double points = updates / (index->strides[last] ? 1 : (double)index->shape.dims[last]);
    double seen = step->run_length ? share : 1;
    return (load){.other_flops = (25 * seen + 75 * share) * points + share * updates,
                  .bytes = operand_bytes(result) + operand_bytes(&step->operands[1]) +
                           seen * operand_bytes(index) + share * operand_bytes(&step->operands[3]),
                  .calls = 1};
}

double sparse_share(const step *step)
{
    return step->index_length ? (double)step->operands[0].shape.dims[0] / (double)step->index_length
                              : 1;
}

/* An entry takes about 0.8 ns in a compressed row, and half as long again by its coordinates. */
static load sparse_product_load(const step *step)
{
    const operand *operands = step->operands, *result = operands;
    double share = sparse_share(step), width = (double)result->shape.dims[1];
    double entries = share * (double)operands[SPARSE_VALUES].shape.dims[0];
    bool is_compressed = step->primitive == PRIMITIVE_CSR_PRODUCT;
    return (load){.other_flops = entries * ((is_compressed ? 8 : 12) + 2 * width) +
                                 2 * (double)shape_count(&result->shape),
                  .bytes = operand_bytes(result) + operand_bytes(&operands[SPARSE_BASE]) +
                           entries * width * (double)weft_dtype_size(result->dtype) / 2 +
                           share * operand_bytes(&operands[SPARSE_VALUES]) +
                           share * operand_bytes(&operands[SPARSE_COLUMNS]) +
                           (is_compressed ? 1 : share) * operand_bytes(&operands[SPARSE_ROWS]),
                  .calls = 1};
}

load step_load(const step *step)
{
    if (step_is_sparse_product(step))
        return sparse_product_load(step);
    if (step->primitive == PRIMITIVE_ENTRY_ROWS)
        return (load){.other_flops = 12 * (double)shape_count(&step->operands[0].shape),
                      .bytes = operand_bytes(&step->operands[0]),
                      .calls = 1};
    if (step->primitive == PRIMITIVE_SORT)
        return sort_load(step);
    if (step->primitive == PRIMITIVE_SCATTER)
        return scatter_load(step);
    const operand *operands = step->operands;
    double results = (double)shape_count(&operands[0].shape);
    load load = {.calls = 1};
    for (int i = 0; i < step->operand_count; i++)
        load.bytes += operand_bytes(&operands[step->primitive == PRIMITIVE_GATHER ? 0 : i]);
    if (step_is_product(step)) {
        const weft_shape *right = &operands[2].shape;
        int64_t terms = step->primitive == PRIMITIVE_CONV ? shape_span(right, 1, right->rank)
                                                          : right->dims[right->rank - 2];
        load.product_flops = 2 * results * (double)terms;
    } else if (primitive_is_conv_adjoint(step->primitive)) {
        bool has_parts = step->primitive == PRIMITIVE_CONV_WEIGHTS;
        const weft_shape *w = &operands[has_parts ? 0 : 2].shape;
        load.product_flops = 2 * (double)shape_count(&operands[1 + has_parts].shape) *
                             (double)shape_span(w, 1 + has_parts, w->rank);
    } else if (step->custom.cost > 0) {
        load.other_flops = results * step->custom.cost;
    } else if (step->primitive == PRIMITIVE_ATTENTION) {
        int last = operands[0].shape.rank - 1;
        int64_t depths = operands[0].shape.dims[last] + operands[1].shape.dims[last];
        double scores = (double)shape_span(&operands[0].shape, 0, last) *
                        (double)operands[2].shape.dims[last - 2];
        load.product_flops = 2 * scores * (double)depths;
        load.other_flops = 8 * scores;
    } else if (step->primitive == PRIMITIVE_FFT) {
        load.other_flops =
            step_fourier_elements(step) * fourier_operations(step->fourier.length) / 2;
    } else if (primitive_is_panel(step->primitive)) {
        load.other_flops = panel_flops(step);
    } else {
        double additions = step->primitive == PRIMITIVE_SOFTMAX ? 16 : 2;
        for (int i = 0; i < step->instruction_count; i++)
            if (!instruction_is_choice(&step->program[i]))
                additions += scalar_table[step->program[i].function].cost;
        if (step->primitive != PRIMITIVE_GATHER)
            results = fmax(results, (double)shape_count(&operands[1].shape));
        load.other_flops = results * additions;
    }
    if (weft_dtype_size(step_dtype(step)) > sizeof(float))
        load.wide_flops = load.product_flops + load.other_flops;
    if (dtype_in(step_dtype(step), DTYPES_HALF))
        load.half_flops = load.product_flops;
    return load;
}

load load_add(load a, load b)
{
    return (load){a.product_flops + b.product_flops,
                  a.other_flops + b.other_flops,
                  a.wide_flops + b.wide_flops,
                  a.bytes + b.bytes,
                  a.calls + b.calls,
                  a.uncached_bytes + b.uncached_bytes,
                  a.half_flops + b.half_flops};
}

load load_share(load load, double share)
{
    return (struct load){share * load.product_flops,
                         share * load.other_flops,
                         share * load.wide_flops,
                         share * load.bytes,
                         load.calls,
                         share * load.uncached_bytes,
                         share * load.half_flops};
}

double kernel_slowdown(const kernel *kernel, kernel_limits limits)
{
    if (!kernel || kernel->backend == BACKEND_REFERENCE)
        return 50;
    /* Each vector level is twice as wide as the one below. */
    return exp2(fmax((int)vector_level_detect() - (int)limits.level, 0));
}
