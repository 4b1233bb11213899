/* The OpenCL driver. driver.c implements the table of codelets/gpu/device_driver.h, and clblast.h
 * adds large products. This header has what the two share. */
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
    cl_ulong local_bytes;
    int64_t alignment; /* of a sub-buffer, in bytes */
    bool is_cpu;
    bool divides_exactly;
} opencl_context;

/* NULL for CL_SUCCESS. */
weft_error *opencl_error(cl_int status, const char *action);
