/* Launching programs on a device: the side of device.c that the kernels' host code uses. */
#pragma once

#include "codelets/gpu/device_driver.h"
#include "codelets/gpu/geometry.h"
#include "codelets/gpu/source.h"

/* One launch. A kernel that does not read a buffer may be given none. */
typedef struct launch {
    int64_t group_count;
    void *parameters;
    size_t parameter_bytes;
    device_pointer buffers[MAX_INPUTS + 1];
    weft_dtype result; /* the program's R, if that is not its S */
} launch;

#define LAUNCH_INTO(result, group_count, parameters, ...)                                          \
    (&(struct launch){group_count, &(parameters), sizeof(parameters), {__VA_ARGS__}, result})
#define LAUNCH(...) LAUNCH_INTO(WEFT_UNDEFINED, __VA_ARGS__)

weft_error *device_launch(device *device, program_id program, weft_dtype dtype, launch *launch);
/* For a program that works in full work-groups alone. Leaves `*done` false if the device cannot run
 * it in those. */
weft_error *device_launch_full(device *device, program_id program, weft_dtype dtype, launch *launch,
                               bool *done);
/* `key` stands for the map's instructions and its operands' types. */
weft_error *device_launch_map(device *device, const step *step, digest key, launch *launch);
/* Launches a whole program of the user's, which `name` stands for in an error. */
weft_error *device_launch_source(device *device, const char *name, const char *source,
                                 int buffer_count, launch *launch);
/* The queue that the device was opened with. */
void *device_queue(const device *device);
/* Where a kernel that is about to be launched reports its fault. */
device_pointer device_expect_fault(device *device);
/* A number for one launch, by which its items know a fault for their own. */
uint32_t device_new_mark(device *device);
/* These call the driver's namesakes. Without one, they leave `*done` false. */
bool device_has_multiply(const device *device, weft_dtype dtype);
weft_error *device_multiply(device *device, const device_product *product, bool *done);
weft_error *device_convolve(device *device, const device_convolution *convolution, bool *done);
weft_error *device_attend(device *device, const device_attention *attention, bool *done);
weft_error *device_factor(device *device, const device_factorization *factorization, bool *done);
weft_error *device_substitute(device *device, const device_substitution *substitution, bool *done);
weft_error *device_fourier(device *device, const device_transform *transform, bool *done);
