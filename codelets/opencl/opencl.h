/* What the files of the OpenCL driver share. */
#pragma once

#ifndef CL_TARGET_OPENCL_VERSION
#define CL_TARGET_OPENCL_VERSION 120
#endif
#include <CL/cl.h>

#include "codelets/gpu/device_driver.h"

typedef struct opencl_context {
    cl_context context;
    cl_device_id id;
    cl_command_queue queue;
    bool is_cpu;
    bool divides_exactly;
} opencl_context;

/* NULL for CL_SUCCESS. */
weft_error *opencl_error(cl_int status, const char *action);

/* Loads CLBlast, if this device should use it. Only then is the driver's `multiply` called. */
bool clblast_is_usable(const opencl_context *self);
weft_error *clblast_multiply(void *context, const device_product *product, bool *done);
