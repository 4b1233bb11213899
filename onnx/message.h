/* ONNX files as protobuf-c messages, for the reader and the writer.
 *
 * In the messages of a file that has been read, the `raw` field of every tensor that has one points
 * at its bytes, wherever they lie: in the file's mapping, or in that of an external data file. A
 * tensor of the second kind still has its `location`. */
#pragma once

#include "base/files/file.h"
#include "graph/model/model.h"
#include "onnx/schema.pb-c.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__,
               "tensors are used as they lie in a file, which is little-endian");

enum { LOCATION_EXTERNAL = 1, SPARSE_ATTRIBUTE_NUMBER = 11 };

/* The format's number for each attribute_kind below ATTRIBUTE_OTHER. */
extern const int32_t attribute_numbers[ATTRIBUTE_OTHER];

/* In a skeleton (onnx/skeleton.h), this replaces any `raw` field that is at least as long as
 * itself. */
typedef struct raw_reference {
    uint64_t offset, size;
} raw_reference;

typedef struct data_file {
    file_view view;
    const char *path; /* the real one */
} data_file;

/* The files and messages behind a model that was read. The model holds this as its `source`. */
typedef struct onnx_source {
    ProtobufCMessage *root;
    file_view file;
    const char *const *data_folders; /* while reading: other folders that links may lead to */
    data_file **data_files;
    size_t data_file_count, data_file_capacity;
    table by_path;      /* the data files, by their real paths and by their locations */
    bool data_was_read; /* a file system refused to map one of them */
} onnx_source;

/* Reads one message of this type into the model's arena, and sets the model's source. It comes from
 * a copy of `contents` or, if that is NULL, from the file at the model's path. Errors start with
 * the path. */
weft_error *message_read(weft_model *model, const ProtobufCMessageDescriptor *type,
                         const file_view *contents, const char *const *data_folders);

typedef weft_error *tensor_visitor(void *context, Onnx__Tensor *tensor);

/* Calls `visit` for each tensor, at any depth. With an arena for `copies`, each message below the
 * root is first replaced by a copy, so that a tensor can be changed and its original is not. */
weft_error *message_visit_tensors(ProtobufCMessage *root, arena *copies, tensor_visitor *visit,
                                  void *context);

/* Copies the texts into the arena, and ends each with a NUL. NULL when out of memory. */
const char **message_strings(arena *arena, const ProtobufCBinaryData *texts, size_t count);

static inline const char *text_or_empty(const char *text)
{
    return text ? text : "";
}
