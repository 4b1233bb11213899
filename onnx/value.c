#include "onnx/value.h"

#include "base/strings.h"
#include "onnx/compose.h"
#include "onnx/tensor.h"

/* The values of the `kind` field of a sequence's or an optional's message. */
enum { HOLDS_TENSORS = 1, HOLDS_SEQUENCES = 3 };

static weft_error *read_tensor(weft_model *holder, const Onnx__Tensor *message, weft_tensor *tensor)
{
    if (message->dtype <= 0)
        return error_new(WEFT_INVALID, "not an ONNX tensor: it has no element type");
    /* A sequence or an optional has its content in the field where a tensor has its segment. */
    if (message->has_segment)
        return error_new(WEFT_UNSUPPORTED,
                         "expected a whole tensor, got a sequence, an optional or a segment");
    model_tensor *stored = NULL;
    TRY(tensor_read(holder, message, &stored));
    if (!stored->bytes)
        return error_new(WEFT_UNSUPPORTED, "type %s is not supported",
                         weft_dtype_name(stored->dtype));
    *tensor = (weft_tensor){stored->dtype, stored->shape};
    TRY(weft_tensor_allocate(tensor));
    model_tensor_copy(stored, tensor->data);
    return tensor_own_strings(tensor);
}

static weft_error *read_sequence(weft_model *holder, const Onnx__Sequence *message,
                                 weft_tensor *sequence)
{
    if (message->base.n_unknown_fields || message->kind > HOLDS_TENSORS)
        return error_new(WEFT_INVALID, "expected a sequence of tensors");
    weft_tensor *items = memory_zeroed(message->n_tensors, sizeof *items);
    if (!items)
        return error_no_memory();
    *sequence = (weft_tensor){WEFT_SEQUENCE, *SHAPE((int64_t)message->n_tensors), items};
    for (size_t i = 0; i < message->n_tensors; i++)
        TRY(error_context(read_tensor(holder, message->tensors[i], &items[i]), "item %zu", i));
    return NULL;
}

static weft_error *read_root(weft_model *holder, weft_tensor *value)
{
    const ProtobufCMessage *root = ((onnx_source *)holder->source)->root;
    if (root->descriptor == &onnx__tensor__descriptor)
        return read_tensor(holder, (const Onnx__Tensor *)root, value);
    if (root->descriptor == &onnx__sequence__descriptor)
        return read_sequence(holder, (const Onnx__Sequence *)root, value);
    const Onnx__Optional *optional = (const Onnx__Optional *)root;
    if (root->n_unknown_fields)
        return error_new(WEFT_INVALID, "expected an optional tensor or sequence");
    if (optional->tensor)
        return read_tensor(holder, optional->tensor, value);
    if (optional->sequence)
        return read_sequence(holder, optional->sequence, value);
    value->dtype = WEFT_NONE;
    return NULL;
}

weft_error *onnx_read_value(const char *path, const weft_port *port, weft_tensor *value)
{
    *value = (weft_tensor){0};
    weft_model *holder = model_create();
    if (!holder)
        return error_context(error_no_memory(), "%s", path);
    holder->path = path;
    const ProtobufCMessageDescriptor *type = port && port->is_optional ? &onnx__optional__descriptor
                                             : port && port->is_sequence
                                                 ? &onnx__sequence__descriptor
                                                 : &onnx__tensor__descriptor;
    weft_error *error = message_read(holder, type, NULL, NULL);
    if (!error)
        error = model_context(read_root(holder, value), holder);
    if (!error)
        error = weft_model_check_files(holder);
    if (error)
        weft_tensor_free(value);
    weft_model_free(holder);
    return error;
}

/* The compose_ functions below return NULL when out of memory. */

static Onnx__Tensor *compose_dense(arena *arena, const weft_tensor *tensor, const char *name)
{
    model_tensor stored = {name, tensor->dtype, tensor->shape, tensor->data ? tensor->data : ""};
    const model_tensor *kept = arena_copy(arena, &stored, sizeof stored);
    return kept ? compose_tensor(arena, kept) : NULL;
}

static Onnx__Sequence *compose_sequence(arena *arena, const weft_tensor *sequence, const char *name)
{
    Onnx__Sequence message = ONNX__SEQUENCE__INIT;
    message.name = (char *)name;
    message.has_kind = true;
    message.kind = HOLDS_TENSORS;
    message.n_tensors = (size_t)shape_count(&sequence->shape);
    message.tensors = arena_alloc(arena, message.n_tensors, sizeof(Onnx__Tensor *));
    for (size_t i = 0; message.tensors && i < message.n_tensors; i++) {
        message.tensors[i] = compose_dense(arena, (const weft_tensor *)sequence->data + i, "");
        if (!message.tensors[i])
            return NULL;
    }
    return message.tensors ? arena_copy(arena, &message, sizeof message) : NULL;
}

static const ProtobufCMessage *compose_value(arena *arena, const weft_port *port,
                                             const weft_tensor *value)
{
    const char *name = port ? port->name : "";
    Onnx__Optional optional = ONNX__OPTIONAL__INIT;
    const void *content = NULL;
    if (value->dtype == WEFT_SEQUENCE)
        content = optional.sequence = compose_sequence(arena, value, name);
    else if (value->dtype != WEFT_NONE)
        content = optional.tensor = compose_dense(arena, value, name);
    if (value->dtype != WEFT_NONE && !(content && port && port->is_optional))
        return content;
    optional.name = (char *)name;
    optional.has_kind = true;
    optional.kind = optional.tensor ? HOLDS_TENSORS : optional.sequence ? HOLDS_SEQUENCES : 0;
    return arena_copy(arena, &optional, sizeof optional);
}

static weft_error *write_value(arena *arena, file_draft *draft, const weft_port *port,
                               const weft_tensor *value)
{
    const ProtobufCMessage *message = compose_value(arena, port, value);
    size_t size = message ? protobuf_c_message_get_packed_size(message) : 0;
    if (size > INT32_MAX)
        return error_new(WEFT_UNSUPPORTED, "%s: a .pb file is limited to 2 GiB, and this needs %s",
                         draft->path, bytes_text((double)size).text);
    uint8_t *bytes = message ? arena_alloc(arena, size, 1) : NULL;
    if (!bytes)
        return error_context(error_no_memory(), "%s", draft->path);
    return file_draft_write(draft, bytes, protobuf_c_message_pack(message, bytes));
}

weft_error *onnx_write_value(file_draft *draft, const weft_port *port, const weft_tensor *value)
{
    arena arena = {0};
    weft_error *error = write_value(&arena, draft, port, value);
    arena_free(&arena);
    return error;
}
