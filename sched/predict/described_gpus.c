#include "sched/predict/described_gpus.h"

#include <math.h>
#include <string.h>
#include <strings.h>

#include "base/memory.h"

/* For a GPU that is known by its speed alone: a clock, and a multiprocessor's flops in a cycle. */
static const double usual_hertz = 1.5e9, usual_flops_in_a_cycle = 256;

/* NVIDIA's published peaks, without sparsity. The SXM boards are those with links to each other. */
static const struct gpu_kind {
    const char *name;
    double float32, float64, tf32, float16; /* TFLOP/s */
    double gibibytes;
    double memory, host, peer; /* GB/s; a link's is each way */
    double gigahertz;
    int multiprocessors;
} kinds[] = {{"v100", 15.7, 7.8, 15.7, 125, 32, 900, 16, 150, 1.53, 80},
             {"a100", 19.5, 19.5, 156, 312, 80, 2039, 32, 300, 1.41, 108},
             {"l40s", 91.6, 1.43, 183, 362, 48, 864, 32, 0, 2.52, 142},
             {"h100", 67, 67, 494, 989, 80, 3350, 64, 450, 1.98, 132},
             {"h200", 67, 67, 494, 989, 141, 4800, 64, 450, 1.98, 132}};

weft_error *weft_gpus_of_kind(const char *kind, int count, weft_gpus *gpus)
{
    for (const struct gpu_kind *known = kinds; known < kinds + COUNT_OF(kinds); known++)
        if (!strcasecmp(kind, known->name)) {
            *gpus = (weft_gpus){.count = count,
                                .multiprocessors = known->multiprocessors,
                                .hertz = 1e9 * known->gigahertz,
                                .float32_flops = 1e12 * known->float32,
                                .float64_flops = 1e12 * known->float64,
                                .tf32_flops = 1e12 * known->tf32,
                                .float16_flops = 1e12 * known->float16,
                                .memory_bytes = 0x1p30 * known->gibibytes,
                                .memory_bytes_per_second = 1e9 * known->memory,
                                .host_bytes_per_second = 1e9 * known->host,
                                .peer_bytes_per_second = 1e9 * known->peer};
            return NULL;
        }
    return error_new(WEFT_INVALID, "gpu: expected v100, a100, l40s, h100 or h200, got '%s'", kind);
}

static bool is_valid(const weft_gpus *gpus)
{
    const double needed[] = {gpus->float32_flops,           gpus->float64_flops,
                             gpus->float16_flops,           gpus->memory_bytes,
                             gpus->memory_bytes_per_second, gpus->host_bytes_per_second};
    const double optional[] = {gpus->multiprocessors, gpus->hertz, gpus->tf32_flops,
                               gpus->peer_bytes_per_second};
    bool is = gpus->count >= 1 && gpus->count <= MOST_GPUS;
    for (size_t i = 0; i < COUNT_OF(needed); i++)
        is &= needed[i] >= 1e6 && needed[i] <= 1e18;
    for (size_t i = 0; i < COUNT_OF(optional); i++)
        is &= optional[i] == 0 || (optional[i] >= 1 && optional[i] <= 1e18);
    return is;
}

weft_error *described_gpus_make(const weft_gpus *gpus, described_gpus *made)
{
    TRY(CHECK_RESERVED(gpus));
    if (!is_valid(gpus))
        return error_new(WEFT_INVALID,
                         "a rank may have from 1 to %d GPUs, whose speeds and memory are from 1e6 "
                         "to 1e18",
                         MOST_GPUS);
    double hertz = gpus->hertz > 0 ? gpus->hertz : usual_hertz;
    double units = gpus->multiprocessors ? gpus->multiprocessors
                                         : gpus->float32_flops / hertz / usual_flops_in_a_cycle;
    *made = (described_gpus){.set = {KIND_BIT(DEVICE_CUDA), .count = gpus->count}};
    for (int i = 0; i < gpus->count; i++) {
        /* CUDA's ratio leaves out tensor cores, and without them float64 has half the speed. */
        made->members[i] =
            (accelerator){DEVICE_CUDA,
                          .ordinal = i,
                          .name = "described GPU",
                          .types = DTYPES_STORED,
                          .unit_count = (int)fmin(ceil(units), INT_MAX),
                          .gigahertz = hertz / 1e9,
                          .float64_slowdown = fmax(gpus->float32_flops / gpus->float64_flops, 2),
                          .memory = (size_t)gpus->memory_bytes,
                          .largest_buffer = (size_t)gpus->memory_bytes};
        made->set.members[i] = &made->members[i];
    }
    return NULL;
}
