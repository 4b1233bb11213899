#include "src/cli/commands/gpu_flags.h"

typedef struct gpu_flags {
    int64_t count;
    double tflops, tflops64, tflops16, gbytes, host_gbytes, peer_gbytes;
    size_t memory;
} gpu_flags;

#define SPEED SETTING_REAL, "a number from 0.001 to 1000000", 1e-3, 1e6

static const setting_entry settings[] = {
    {"gpus", offsetof(gpu_flags, count), SETTING_DIGITS, "a number from 1 to 8", 1, 8},
    {"gpu-tflops", offsetof(gpu_flags, tflops), SPEED},
    {"gpu-tflops64", offsetof(gpu_flags, tflops64), SPEED},
    {"gpu-tflops16", offsetof(gpu_flags, tflops16), SPEED},
    {"gpu-memory", offsetof(gpu_flags, memory), SETTING_SIZE, "a size from 1M to 1000T", 0x1p20,
     1000 * 0x1p40},
    {"gpu-gbytes", offsetof(gpu_flags, gbytes), SPEED},
    {"host-link-gbytes", offsetof(gpu_flags, host_gbytes), SPEED},
    {"peer-link-gbytes", offsetof(gpu_flags, peer_gbytes), SETTING_REAL,
     "a number from 0 to 1000000", 0, 1e6}};

static void replace(double *figure, double given)
{
    *figure = given > 0 ? given : *figure;
}

status gpu_flags_read(const arguments *arguments, weft_gpus *gpus)
{
    gpu_flags given = {.peer_gbytes = -1};
    *gpus = (weft_gpus){0};
    status status = flags_read(arguments, settings, LENGTH_OF(settings), &given);
    for (flag_id flag = FLAG_GPU; flag <= FLAG_PEER_LINK_GBYTES && !status && !given.count; flag++)
        if (flag_value(arguments, flag))
            status = fail(STATUS_USAGE, "the flags that describe a GPU need --gpus");
    if (status || !given.count)
        return status;
    const char *kind = flag_value(arguments, FLAG_GPU);
    if (flag_refuse(weft_gpus_of_kind(kind ? kind : "a100", (int)given.count, gpus)))
        return STATUS_USAGE;
    if (given.tflops > 0) {
        gpus->tf32_flops *= 1e12 * given.tflops / gpus->float32_flops;
        gpus->multiprocessors = 0;
        gpus->hertz = 0;
    }
    replace(&gpus->float32_flops, 1e12 * given.tflops);
    replace(&gpus->float64_flops, 1e12 * given.tflops64);
    replace(&gpus->float16_flops, 1e12 * given.tflops16);
    replace(&gpus->memory_bytes, (double)given.memory);
    replace(&gpus->memory_bytes_per_second, 1e9 * given.gbytes);
    replace(&gpus->host_bytes_per_second, 1e9 * given.host_gbytes);
    if (given.peer_gbytes >= 0)
        gpus->peer_bytes_per_second = 1e9 * given.peer_gbytes;
    return STATUS_OK;
}
