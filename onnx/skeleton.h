/* A skeleton: a copy of a file's wire format without its weights. It is made before protobuf-c sees
 * the file, because protobuf-c would recurse without a limit and copy every weight. */
#pragma once

#include "onnx/message.h"

typedef struct skeleton {
    unsigned char *bytes; /* for the caller to free, also after an error */
    size_t size, capacity;
} skeleton;

/* Copies a file without its weights, and checks that protobuf-c can safely unpack the copy. */
weft_error *skeleton_make(const file_view *file, const ProtobufCMessageDescriptor *type,
                          skeleton *skeleton);
