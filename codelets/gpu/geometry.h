/* Shapes, strides and windows, turned into the form that parameters.h gives them for the device. */
#pragma once

#include "codelets/gpu/device_driver.h"
#include "codelets/gpu/parameters.h"

/* The work-groups of a launch that has an item for each of `count` elements. */
static inline int64_t groups_for(int64_t count)
{
    return divide_up(count, GROUP_SIZE);
}

static inline int64_t last_dim(const operand *operand)
{
    return operand->shape.dims[operand->shape.rank - 1];
}

/* Whether the operand's count of elements and its offsets are below INDEX_LIMIT. */
bool operand_fits(const operand *operand);
divisor divisor_of(int64_t value);
/* The operand's axes from `begin` up to `end`, merged where they can be. */
device_view view_of(const operand *operand, int begin, int end);
device_view view_whole(const operand *operand);
device_view view_linear(int64_t stride);
/* The distance between the first two elements; INT32_MAX if they are one and the same. */
int32_t view_closeness(const device_view *view);

/* In teams_whole, each team takes all the terms of one output. In teams_split, several teams share
 * them if the outputs are too few to fill a device. `terms_adjoin` says that terms are closer in
 * memory than outputs are. */
teams teams_whole(int64_t count, int64_t length, bool terms_adjoin);
teams teams_split(int64_t count, int64_t length, bool terms_adjoin);
int64_t teams_group_count(const teams *teams);

/* The window of a step, between image[n, S.., c] and positions[n, P.., ...]. */
sliding sliding_of(const window *window, const operand *image, const operand *positions);
