/* Compiled programs on disk: in $WEFT_KERNEL_CACHE, or else in weft/kernels under the user's cache
 * folder. Processes may share it. Without a folder to write in, nothing is kept. */
#pragma once

#include "codelets/gpu/device_driver.h"

/* Loads the source's program. It compiles first if the entry is missing, damaged or refused. */
weft_error *cache_load(const device_driver *driver, void *context, const device_traits *traits,
                       const char *source, void **program);
