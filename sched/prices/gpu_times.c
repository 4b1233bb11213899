#include "sched/prices/gpu_times.h"

#include <math.h>

#include "base/fourier.h"

enum {
    KERNEL_TIME = 2000, /* for a kernel's first blocks to start, and its last to end */
    /* A product runs at half speed with so many results for each multiprocessor. */
    HALF_FILLING_RESULTS = 1024,
    SECTOR_BYTES = 32 /* the least that a GPU reads of its memory */
};

/* The shares of the peaks that kernels and copies are taken to reach. */
static const double matmul_share = 0.85, tensor_core_share = 0.7, window_share = 0.75,
                    panel_share = 0.4, bandwidth_share = 0.8;

static double product_rate(const gpu_model *gpu, const step *step, bool tf32)
{
    const weft_gpus *peaks = &gpu->peaks;
    weft_dtype dtype = step->operands[1].dtype;
    double rate = matmul_share * peaks->float32_flops;
    if (dtype_in(dtype, DTYPES_HALF))
        rate = tensor_core_share * peaks->float16_flops;
    else if (dtype == WEFT_FLOAT64)
        rate = matmul_share * peaks->float64_flops;
    else if (dtype != WEFT_FLOAT32)
        rate /= 4;
    else if (tf32)
        rate = fmax(rate, tensor_core_share * peaks->tf32_flops);
    double results = (double)shape_count(&step->operands[0].shape);
    /* With few results, the libraries cut a long sum into parts of about this many terms. */
    double parts = fmax(step_load(step).product_flops / fmax(2 * results, 1) / 512, 1);
    double filling = results * parts / gpu->multiprocessors;
    return rate / 1e9 * (step->primitive == PRIMITIVE_MATMUL ? 1 : window_share) * filling /
           (filling + HALF_FILLING_RESULTS);
}

/* A factorisation's columns come one after another, however wide the GPU is. */
static double panel_time(const gpu_model *gpu, const step *step, load load)
{
    static const double column_times[PRIMITIVE_COUNT] = {
        [PRIMITIVE_CHOLESKY] = 500, [PRIMITIVE_SUBSTITUTE] = 250, [PRIMITIVE_LU] = 3000,
        [PRIMITIVE_REFLECT] = 8000, [PRIMITIVE_SVD] = 100000,     [PRIMITIVE_EIGH] = 20000};
    const weft_shape *matrix = &step->operands[1].shape;
    double peak = load.wide_flops > 0 ? gpu->peaks.float64_flops : gpu->peaks.float32_flops;
    return column_times[step->primitive] * (double)matrix->dims[matrix->rank - 1] +
           load.other_flops / (panel_share * peak / 1e9);
}

static double moved_bytes(const step *step, load load)
{
    const operand *x = &step->operands[1];
    if (step->primitive == PRIMITIVE_SORT)
        return load.bytes * fmax(log2((double)x->shape.dims[x->shape.rank - 1]), 1);
    /* The dense complex lines are written, transformed in place, and read. */
    if (step->primitive == PRIMITIVE_FFT)
        return load.bytes + 4 * step_fourier_dense_bytes(step);
    if (step->primitive != PRIMITIVE_GATHER && step->primitive != PRIMITIVE_SCATTER)
        return load.bytes;
    const operand *indices = &step->operands[2];
    return load.bytes +
           SECTOR_BYTES * operand_bytes(indices) / (double)weft_dtype_size(indices->dtype);
}

static double memory_time(const gpu_model *gpu, double bytes)
{
    return bytes / (bandwidth_share * gpu->peaks.memory_bytes_per_second / 1e9);
}

static double step_time(const gpu_model *gpu, const step *step, bool tf32)
{
    load load = step_load(step);
    if (primitive_is_panel(step->primitive))
        return panel_time(gpu, step, load);
    /* A peak counts a multiply-add as two, and other arithmetic has no such pairs. */
    double peak = load.wide_flops > 0 && step_dtype(step) == WEFT_FLOAT64
                      ? fmin(gpu->peaks.float64_flops, gpu->peaks.float32_flops / 2)
                      : gpu->peaks.float32_flops;
    double arithmetic = load.other_flops / (peak / 2e9);
    if (load.product_flops > 0)
        arithmetic += load.product_flops / product_rate(gpu, step, tf32);
    return fmax(arithmetic, memory_time(gpu, moved_bytes(step, load)));
}

/* A kernel is launched while those before it run, so only a short one waits for its launch. */
static void add_launches(gpu_price *price, double work, double launches)
{
    price->work += work;
    price->overhead += fmax(launches * KERNEL_TIME, launches * LAUNCH_TIME - work);
    price->launches += launches;
}

gpu_price gpu_price_of_calls(const gpu_model *gpu, const call_list *list, bool tf32, double share)
{
    gpu_price price = {0};
    for (const call *call = list->calls; call < list->calls + list->count; call++) {
        const step *step = &call->prepared_step->step;
        add_launches(&price, share * step_time(gpu, step, tf32),
                     step->primitive == PRIMITIVE_FFT ? 3 : 1);
    }
    return price;
}

void gpu_price_add_copy(const gpu_model *gpu, gpu_price *price, double bytes, double launches)
{
    add_launches(price, memory_time(gpu, 2 * bytes), launches);
}

double gpu_link_time(double bytes, double peak)
{
    return COPY_LATENCY + bytes / (bandwidth_share * peak / 1e9);
}
