/* Every source text of the device programs, for checking that a compiler takes them all. */
#pragma once

#include "codelets/kernel.h"

/* Calls `visit` with the whole source, prelude included, of every program for every type, and of
 * maps that use every scalar function and cast. Needs neither a device nor the kind's driver. */
typedef weft_error *source_visitor(const char *name, const char *source, void *context);
weft_error *device_sources_visit(device_kind kind, source_visitor *visit, void *context);
