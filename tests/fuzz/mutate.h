/* Changes one field of an ONNX model. Changes to bytes seldom get past the wire format, since a
 * number that grows must also lengthen every message around it. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* Returns the new size; or 0, with `bytes` unchanged, if they are no model or would not fit. */
size_t mutate_model(uint8_t *bytes, size_t size, size_t room, uint64_t seed);
