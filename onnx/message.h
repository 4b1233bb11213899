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

typedef struct data_file {
    file_view view;
    const char *path; /* the real one */
} data_file;

/* What a model that was read has as its `source`. */
typedef struct onnx_source {
    ProtobufCMessage *root;
    file_view file;
    const char *const *data_folders; /* while it is read: where links may lead too; or NULL */
    data_file **data_files;
    size_t data_file_count, data_file_capacity;
    table by_path;      /* the data files, by their real paths */
    bool data_was_read; /* a file system refused to map one of them */
} onnx_source;

/* Reads the file at the model's path, as one message of this type, into the model's arena, and sets
 * the model's source. Errors start with the path. */
weft_error *message_read(weft_model *model, const ProtobufCMessageDescriptor *type);
/* The same from a copy of `contents`, unless that is NULL. */
weft_error *message_read_from(weft_model *model, const ProtobufCMessageDescriptor *type,
                              const file_view *contents, const char *const *data_folders);

typedef weft_error *tensor_visitor(void *context, Onnx__Tensor *tensor);

/* Calls `visit` for each tensor, at any depth. With an arena for `copies`, each message below the
 * root is first replaced by a copy, so that a tensor can be changed and its original is not. */
weft_error *message_visit_tensors(ProtobufCMessage *root, arena *copies, tensor_visitor *visit,
                                  void *context);

/* Copies, each ended by a NUL. NULL when out of memory. */
const char **message_strings(arena *arena, const ProtobufCBinaryData *texts, size_t count);

static inline const char *text_or_empty(const char *text)
{
    return text ? text : "";
}

/* skeleton.c */

/* Stands in a skeleton for any `raw` field that is at least as long as this is. */
typedef struct raw_reference {
    uint64_t offset, size;
} raw_reference;

typedef struct skeleton {
    unsigned char *bytes; /* for the caller to free, also after an error */
    size_t size, capacity;
} skeleton;

/* Copies a file without its weights, and checks that protobuf-c can safely unpack the copy. */
weft_error *skeleton_make(const file_view *file, const ProtobufCMessageDescriptor *type,
                          skeleton *skeleton);

/* compose.c */

/* Messages that share strings, arrays and other messages with the model. NULL when out of memory.
 */
Onnx__Model *compose_model(arena *arena, const weft_model *model);
Onnx__Tensor *compose_tensor(arena *arena, const model_tensor *tensor);

/* external.c */

/* Maps the data file that a tensor names, and points the tensor's `raw` into it. */
weft_error *external_attach(weft_model *model, Onnx__Tensor *tensor);

/* tensor.c */

/* The bytes that a tensor takes in a file; 0 for a type that weft lacks. */
size_t tensor_packed_size(weft_dtype dtype, const weft_shape *shape);
weft_error *tensor_read_shape(const Onnx__Tensor *message, weft_shape *shape);
weft_error *tensor_read(weft_model *model, const Onnx__Tensor *message, model_tensor **tensor);
/* False when out of memory. */
bool tensor_compose_elements(arena *arena, const model_tensor *tensor, Onnx__Tensor *message);

/* sparse.c */

weft_error *sparse_read(weft_model *model, const Onnx__SparseTensor *message,
                        model_tensor **tensor);
/* NULL when out of memory. */
Onnx__SparseTensor *sparse_compose(arena *arena, const model_tensor *tensor);
