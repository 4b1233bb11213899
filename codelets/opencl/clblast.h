/* Large products by CLBlast. It is loaded with a device, so CPU runs do not pay for it. */
#pragma once

#include "codelets/opencl/opencl.h"

/* Loads CLBlast, if this device should use it. Only then is the driver's `multiply` called. */
bool clblast_is_usable(const opencl_context *self);
weft_error *clblast_multiply(void *context, const device_product *product, bool *done);
