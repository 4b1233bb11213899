#include "onnx/message.h"

#include <string.h>
#include <sys/mman.h>

#include "base/files/foreign.h"
#include "base/files/mapping.h"
#include "onnx/external.h"
#include "onnx/skeleton.h"

const int32_t attribute_numbers[ATTRIBUTE_OTHER] = {
    [ATTRIBUTE_FLOAT] = 1, [ATTRIBUTE_INT] = 2,    [ATTRIBUTE_STRING] = 3, [ATTRIBUTE_TENSOR] = 4,
    [ATTRIBUTE_GRAPH] = 5, [ATTRIBUTE_FLOATS] = 6, [ATTRIBUTE_INTS] = 7,   [ATTRIBUTE_STRINGS] = 8};

const char **message_strings(arena *arena, const ProtobufCBinaryData *texts, size_t count)
{
    const char **strings = arena_alloc(arena, count, sizeof *strings);
    for (size_t i = 0; strings && i < count; i++) {
        char *string = arena_alloc(arena, texts[i].len + 1, 1);
        if (!string)
            return NULL;
        if (texts[i].len)
            memcpy(string, texts[i].data, texts[i].len);
        strings[i] = string;
    }
    return strings;
}

/* Gives the messages of one field as an array. With `copies`, that array is a copy and may be
 * changed. */
static weft_error *field_messages(ProtobufCMessage *parent, const ProtobufCFieldDescriptor *field,
                                  arena *copies, ProtobufCMessage ***messages, size_t *count)
{
    void *member = (char *)parent + field->offset;
    if (field->label != PROTOBUF_C_LABEL_REPEATED) {
        *messages = member;
        *count = **messages != NULL;
        return NULL;
    }
    ProtobufCMessage ***array = member;
    memcpy(count, (char *)parent + field->quantifier_offset, sizeof *count);
    if (copies && *count) {
        *array = arena_copy(copies, *array, *count * sizeof(ProtobufCMessage *));
        if (!*array)
            return error_no_memory();
    }
    *messages = *array;
    return NULL;
}

weft_error *message_visit_tensors(ProtobufCMessage *root, arena *copies, tensor_visitor *visit,
                                  void *context)
{
    const ProtobufCMessageDescriptor *type = root->descriptor;
    if (type == &onnx__tensor__descriptor)
        return visit(context, (Onnx__Tensor *)root);
    for (unsigned i = 0; i < type->n_fields; i++) {
        ProtobufCMessage **messages = NULL;
        size_t count = 0;
        if (type->fields[i].type == PROTOBUF_C_TYPE_MESSAGE)
            TRY(field_messages(root, &type->fields[i], copies, &messages, &count));
        for (size_t j = 0; j < count; j++) {
            if (copies)
                messages[j] =
                    arena_copy(copies, messages[j], messages[j]->descriptor->sizeof_message);
            if (!messages[j])
                return error_no_memory();
            TRY(message_visit_tensors(messages[j], copies, visit, context));
        }
    }
    return NULL;
}

typedef struct unpacking {
    arena *arena;
    bool out_of_memory;
} unpacking;

static void *allocate(void *context, size_t size)
{
    unpacking *unpacking = context;
    void *memory = arena_alloc(unpacking->arena, 1, size);
    unpacking->out_of_memory |= !memory;
    return memory;
}

static void leave_to_arena(void *context, void *memory)
{
    (void)context;
    (void)memory;
}

static weft_error *unpack(weft_model *model, const ProtobufCMessageDescriptor *type)
{
    onnx_source *source = model->source;
    unpacking unpacking = {&model->arena};
    ProtobufCAllocator allocator = {allocate, leave_to_arena, &unpacking};
    skeleton skeleton;
    weft_error *error = skeleton_make(&source->file, type, &skeleton);
    /* skeleton_make has touched the pages around each header. Most of them hold weights. */
    if (source->file.mapped)
        (void)madvise((void *)source->file.bytes, source->file.size, MADV_DONTNEED);
    if (!error)
        source->root = protobuf_c_message_unpack(type, &allocator, skeleton.size, skeleton.bytes);
    memory_free(skeleton.bytes);
    if (error || source->root)
        return error;
    if (unpacking.out_of_memory)
        return error_no_memory();
    return error_new(WEFT_INVALID, "not an ONNX file, or a damaged one: its fields are not a %s's",
                     type == &onnx__model__descriptor    ? "model"
                     : type == &onnx__tensor__descriptor ? "tensor"
                                                         : "value");
}

/* Replaces an error from unpacking by one that says what kind of file this is, if that can be
 * told. */
static weft_error *explain(weft_error *error, const file_view *file)
{
    const char *kind =
        weft_error_code(error) == WEFT_INVALID ? foreign_kind(file->bytes, file->size) : NULL;
    if (!kind)
        return error;
    weft_error_free(error);
    return error_new(WEFT_INVALID, "not an ONNX file: it is %s", kind);
}

static weft_error *attach_bytes(void *context, Onnx__Tensor *tensor)
{
    weft_model *model = context;
    if (tensor->location == LOCATION_EXTERNAL)
        return error_context(external_attach(model, tensor), "tensor '%s'",
                             text_or_empty(tensor->name));
    raw_reference reference;
    if (tensor->raw.len == sizeof reference) {
        const onnx_source *source = model->source;
        memcpy(&reference, tensor->raw.data, sizeof reference);
        tensor->raw.data = (uint8_t *)source->file.bytes + reference.offset;
        tensor->raw.len = reference.size;
    }
    return NULL;
}

static void release_source(void *context)
{
    onnx_source *source = context;
    file_unmap(&source->file);
    for (size_t i = 0; i < source->data_file_count; i++)
        file_unmap(&source->data_files[i]->view);
    table_free(&source->by_path);
}

static weft_error *copy_contents(const file_view *contents, file_view *copy)
{
    unsigned char *bytes = memory_aligned(contents->size);
    if (!bytes)
        return error_no_memory();
    if (contents->size)
        memcpy(bytes, contents->bytes, contents->size);
    *copy = (file_view){bytes, contents->size};
    return NULL;
}

weft_error *message_read(weft_model *model, const ProtobufCMessageDescriptor *type,
                         const file_view *contents, const char *const *data_folders)
{
    onnx_source *source = arena_alloc(&model->arena, 1, sizeof *source);
    if (!source)
        return model_context(error_no_memory(), model);
    source->data_folders = data_folders;
    model->source = source;
    model->release_source = release_source;
    TRY(contents ? copy_contents(contents, &source->file) : file_map(model->path, &source->file));
    TRY(model_context(explain(unpack(model, type), &source->file), model));
    return model_context(message_visit_tensors(source->root, NULL, attach_bytes, model), model);
}

const char *weft_model_data_file_at(const weft_model *model, size_t index)
{
    const onnx_source *source = model->source;
    return source && index < source->data_file_count ? source->data_files[index]->path : NULL;
}

weft_error *weft_model_check_files(const weft_model *model)
{
    const onnx_source *source = model->source;
    if (source && source->file.mapped)
        TRY(mapping_check(source->file.bytes));
    for (size_t i = 0; source && i < source->data_file_count; i++)
        TRY(mapping_check(source->data_files[i]->view.bytes));
    return NULL;
}
