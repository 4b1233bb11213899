/* What the host's side of the shared kernels stands on. */
#pragma once

#include "codelets/gpu/device_driver.h"
#include "codelets/gpu/parameters.h"
#include "codelets/gpu/source.h"

/* One launch. A kernel that does not read a buffer may be given none. */
typedef struct launch {
    int64_t group_count;
    void *parameters;
    size_t parameter_bytes;
    device_pointer buffers[MAX_OPERANDS];
} launch;

#define LAUNCH(group_count, parameters, ...)                                                       \
    (&(struct launch){group_count, &(parameters), sizeof(parameters), {__VA_ARGS__}})

weft_error *device_launch(device *device, program_id program, weft_dtype dtype, launch *launch);
/* `key` stands for the map's instructions and its operands' types. */
weft_error *device_launch_map(device *device, const step *step, digest key, launch *launch);
/* A whole program of the user's, which `name` stands for in an error. */
weft_error *device_launch_source(device *device, const char *name, const char *source,
                                 int buffer_count, launch *launch);
/* The queue that it was opened with. */
void *device_queue(const device *device);
/* Where a kernel that is about to be launched reports its fault. */
device_pointer device_expect_fault(device *device);
/* The driver's functions of these names, if it has them. */
bool device_has_multiply(const device *device);
weft_error *device_multiply(device *device, const device_product *product, bool *done);
weft_error *device_convolve(device *device, const device_convolution *convolution, bool *done);

/* For a launch with an item for each of `count` elements. */
static inline int64_t groups_for(int64_t count)
{
    return divide_up(count, GROUP_SIZE);
}

static inline int64_t last_dim(const operand *operand)
{
    return operand->shape.dims[operand->shape.rank - 1];
}

/* Whether its count and its offsets are below INDEX_LIMIT. */
bool operand_fits(const operand *operand);
divisor divisor_of(int64_t value);
/* The operand's axes from `begin` up to `end`, merged where they can be. */
view view_of(const operand *operand, int begin, int end);
view view_whole(const operand *operand);
view view_linear(int64_t stride);
/* The distance between the first two elements; INT32_MAX if they are one and the same. */
int32_t view_closeness(const view *view);

/* Teams that each take all the terms of an output, and teams that share them where outputs are too
 * few to fill a device. `terms_adjoin` says that terms are closer in memory than outputs are. */
teams teams_whole(int64_t count, int64_t length, bool terms_adjoin);
teams teams_split(int64_t count, int64_t length, bool terms_adjoin);
int64_t teams_group_count(const teams *teams);

/* The window of a step, between image[n, S.., c] and positions[n, P.., ...]. */
sliding sliding_of(const window *window, const operand *image, const operand *positions);

/* Launches that are part of several primitives. */

weft_error *launch_clear(device *device, weft_dtype dtype, device_pointer to, int64_t count);
weft_error *launch_densify(device *device, device_pointer to, const operand *operand,
                           device_pointer from);
/* Combines the values that these teams have left in the call's scratch, into its result. */
weft_error *launch_second_pass(const device_call *call, const teams *first, scalar_id combine);
/* Unfolds `count` positions of the call's operand 1, from `first`. */
weft_error *launch_patches(const device_call *call, device_pointer to, int64_t first,
                           int64_t count);

/* The functions of the registry's rows. */

#define DECLARE_LAUNCH(ID, name) weft_error *launch_##name(const device_call *call);
PRIMITIVES(DECLARE_LAUNCH)

bool map_fits(const step *step);
weft_error *prepare_scatter(const step *step, kernel_setup *setup);
weft_error *prepare_reduction(const step *step, kernel_setup *setup);
weft_error *prepare_prefix(const step *step, kernel_setup *setup);
weft_error *prepare_sort(const step *step, kernel_setup *setup);
weft_error *prepare_product(const step *step, kernel_setup *setup);
