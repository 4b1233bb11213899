#include "onnx/skeleton.h"

#include <string.h>

/* A body is three messages deep: a graph, in an attribute, in a node. Types nest a little too. */
enum { MAX_DEPTH = 3 * MAX_NESTING + 32 };

/* A field of two bytes can unpack to a hundred times that, so the number of fields is limited. A
 * packed list counts as one field. */
enum { MAX_FIELDS = 32 * MAX_NODES };

enum { TENSOR_DTYPE = 2, TENSOR_FLOATS = 4, TENSOR_RAW = 9, TENSOR_DOUBLES = 10 };

typedef struct wire_bytes {
    const unsigned char *next, *end;
} wire_bytes;

typedef struct field {
    const unsigned char *start, *after_key;
    uint64_t number;
    unsigned wire_type;
    uint64_t integer;
    wire_bytes content; /* the field ends where this does */
} field;

typedef struct copier {
    const file_view *file;
    skeleton *skeleton;
    size_t field_count, node_count;
} copier;

static size_t span_size(wire_bytes span)
{
    return (size_t)(span.end - span.next);
}

static bool read_varint(wire_bytes *span, uint64_t *value)
{
    *value = 0;
    for (int shift = 0; shift < 64 && span->next < span->end; shift += 7) {
        unsigned char byte = *span->next++;
        *value |= (uint64_t)(byte & 0x7f) << shift;
        if (byte < 0x80)
            return true;
    }
    return false;
}

/* A varint may be padded, so a length that has shrunk can stay where the old one was. */
static void write_varint(unsigned char *bytes, size_t width, uint64_t value)
{
    for (size_t i = 0; i < width; i++, value >>= 7)
        bytes[i] = (unsigned char)((value & 0x7f) | (i + 1 < width ? 0x80 : 0));
}

static bool read_field(wire_bytes *message, field *field)
{
    uint64_t key = 0;
    *field = (struct field){.start = message->next};
    if (!read_varint(message, &key) || key < 8 || key > UINT32_MAX)
        return false;
    field->after_key = message->next;
    field->number = key >> 3;
    field->wire_type = key & 7;
    uint64_t size = 0;
    if (field->wire_type == PROTOBUF_C_WIRE_TYPE_32BIT)
        size = 4;
    else if (field->wire_type == PROTOBUF_C_WIRE_TYPE_64BIT)
        size = 8;
    else if (field->wire_type != PROTOBUF_C_WIRE_TYPE_VARINT &&
             field->wire_type != PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED)
        return false;
    else if (!read_varint(message, field->wire_type ? &size : &field->integer))
        return false;
    if (size > span_size(*message))
        return false;
    field->content = (wire_bytes){message->next, message->next + size};
    message->next += size;
    return true;
}

static weft_error *append(skeleton *skeleton, const void *bytes, size_t size)
{
    if (!memory_reserve(&skeleton->bytes, &skeleton->capacity, skeleton->size + size, 1))
        return error_no_memory();
    memcpy(skeleton->bytes + skeleton->size, bytes, size);
    skeleton->size += size;
    return NULL;
}

/* Returns the number of the tensor's field whose bytes can be used where they lie. That is `raw`,
 * or a list of floats or doubles in one packed run, which has the same bytes. */
static uint64_t field_in_place(wire_bytes tensor)
{
    uint64_t dtype = 0;
    uint64_t number = 0;
    size_t runs = 0;
    for (field field; read_field(&tensor, &field);) {
        if (field.number == TENSOR_DTYPE)
            dtype = field.integer;
        if (field.number == TENSOR_FLOATS || field.number == TENSOR_DOUBLES ||
            field.number == TENSOR_RAW) {
            number = field.number;
            runs++;
        }
    }
    bool fits = (dtype == WEFT_FLOAT32 && number == TENSOR_FLOATS) ||
                (dtype == WEFT_FLOAT64 && number == TENSOR_DOUBLES);
    return fits && runs == 1 ? number : TENSOR_RAW;
}

static weft_error *append_reference(const copier *copier, wire_bytes content)
{
    const unsigned char header[] = {TENSOR_RAW << 3 | PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED,
                                    sizeof(raw_reference)};
    raw_reference reference = {(uint64_t)(content.next - copier->file->bytes), span_size(content)};
    TRY(append(copier->skeleton, header, sizeof header));
    return append(copier->skeleton, &reference, sizeof reference);
}

static weft_error *refuse(const copier *copier, const field *field, const char *fault)
{
    return error_new(WEFT_INVALID, "not an ONNX file, or a damaged one: the field at byte %td %s",
                     field->start - copier->file->bytes, fault);
}

static weft_error *copy_message(copier *copier, wire_bytes message,
                                const ProtobufCMessageDescriptor *type, int depth);

static weft_error *copy_submessage(copier *copier, const field *field,
                                   const ProtobufCMessageDescriptor *type, int depth)
{
    if (depth > MAX_DEPTH)
        return error_new(WEFT_UNSUPPORTED, "bodies or types are nested more than %d deep",
                         MAX_NESTING);
    if (type == &onnx__node__descriptor && ++copier->node_count > MAX_NODES)
        return error_new(WEFT_UNSUPPORTED, "a model is limited to %d nodes", MAX_NODES);
    skeleton *skeleton = copier->skeleton;
    TRY(append(skeleton, field->start, (size_t)(field->content.next - field->start)));
    size_t begin = skeleton->size;
    TRY(copy_message(copier, field->content, type, depth));
    size_t width = (size_t)(field->content.next - field->after_key);
    write_varint(skeleton->bytes + begin - width, width, skeleton->size - begin);
    return NULL;
}

static weft_error *copy_message(copier *copier, wire_bytes message,
                                const ProtobufCMessageDescriptor *type, int depth)
{
    uint64_t in_place = type == &onnx__tensor__descriptor ? field_in_place(message) : 0;
    uint64_t seen = 0;
    while (span_size(message)) {
        field field;
        if (!read_field(&message, &field))
            return refuse(copier, &field, "is cut short or malformed");
        if (++copier->field_count > MAX_FIELDS)
            return error_new(WEFT_UNSUPPORTED, "an ONNX file is limited to %d fields", MAX_FIELDS);
        const ProtobufCFieldDescriptor *known =
            field.wire_type == PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED
                ? protobuf_c_message_descriptor_get_field(type, (unsigned)field.number)
                : NULL;
        size_t size = span_size(field.content);
        if (known && known->type == PROTOBUF_C_TYPE_MESSAGE) {
            /* No writer repeats a single message, and protobuf-c would take quadratic time to merge
             * the parts. */
            uint64_t bit = UINT64_C(1) << (known - type->fields);
            if (known->label != PROTOBUF_C_LABEL_REPEATED && (seen & bit))
                return refuse(copier, &field, "appears twice");
            seen |= bit;
            TRY(copy_submessage(copier, &field, known->descriptor, depth + 1));
        } else if (known && known->type == PROTOBUF_C_TYPE_STRING &&
                   memchr(field.content.next, 0, size)) {
            return refuse(copier, &field, "has a zero byte in a name");
        } else if (field.number == in_place && size >= sizeof(raw_reference)) {
            TRY(append_reference(copier, field.content));
        } else {
            TRY(append(copier->skeleton, field.start, (size_t)(message.next - field.start)));
        }
    }
    return NULL;
}

weft_error *skeleton_make(const file_view *file, const ProtobufCMessageDescriptor *type,
                          skeleton *skeleton)
{
    *skeleton = (struct skeleton){0};
    if (file->size == 0)
        return error_new(WEFT_INVALID, "not an ONNX file: it is empty");
    copier copier = {file, skeleton};
    return copy_message(&copier, (wire_bytes){file->bytes, file->bytes + file->size}, type, 0);
}
