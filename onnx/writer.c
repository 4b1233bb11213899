/* Writes a model's messages, and decides which tensors go to a data file.
 *
 * Both files are drafts until they are whole, and then replace the old ones by name. So a model can
 * be saved over the very files that it has mapped. */
#include <stdio.h>
#include <string.h>

#include "onnx/message.h"
#include "onnx/onnx.h"

enum {
    BUFFER_SIZE = 1 << 16,
    /* Smaller tensors stay in the model, where other programs look for shapes and axes. */
    SMALLEST_MOVED = 1024
};

/* The data goes first, so that the model never appears without it. */
enum { DATA_FILE, MODEL_FILE, FILE_COUNT };

typedef struct writer {
    ProtobufCBuffer stream; /* first, since protobuf-c passes its address back */
    unsigned char *buffer;
    size_t buffered;
    weft_error *stream_error;

    arena arena;
    file_draft drafts[FILE_COUNT];
    char *data_path; /* NULL for a pipe or a device, which has nothing beside it */
    size_t data_size;
    bool too_large;
} writer;

static weft_error *no_memory(const writer *writer)
{
    return error_context(error_no_memory(), "%s", writer->drafts[MODEL_FILE].path);
}

static bool add_entry(writer *writer, Onnx__Tensor *tensor, const char *key, const char *value)
{
    Onnx__Pair *pair = arena_alloc(&writer->arena, 1, sizeof *pair);
    if (!pair)
        return false;
    onnx__pair__init(pair);
    pair->key = (char *)key;
    pair->value = arena_string(&writer->arena, value);
    tensor->external[tensor->n_external++] = pair;
    return pair->value != NULL;
}

static bool add_size(writer *writer, Onnx__Tensor *tensor, const char *key, size_t size)
{
    char digits[24];
    (void)snprintf(digits, sizeof digits, "%zu", size);
    return add_entry(writer, tensor, key, digits);
}

static weft_error *move_to_data_file(writer *writer, Onnx__Tensor *tensor)
{
    static const char padding[MEMORY_ALIGNMENT];
    file_draft *draft = &writer->drafts[DATA_FILE];
    if (!draft->open)
        TRY(file_draft_open(draft, writer->data_path));
    size_t offset = memory_round_up(writer->data_size);
    TRY(file_draft_write(draft, padding, offset - writer->data_size));
    TRY(file_draft_write(draft, tensor->raw.data, tensor->raw.len));
    writer->data_size = offset + tensor->raw.len;

    const char *slash = strrchr(writer->data_path, '/');
    tensor->has_raw = false;
    tensor->has_location = true;
    tensor->location = LOCATION_EXTERNAL;
    tensor->external = arena_alloc(&writer->arena, 3, sizeof(Onnx__Pair *));
    if (!tensor->external ||
        !add_entry(writer, tensor, "location", slash ? slash + 1 : writer->data_path) ||
        !add_size(writer, tensor, "offset", offset) ||
        !add_size(writer, tensor, "length", tensor->raw.len))
        return no_memory(writer);
    return NULL;
}

static weft_error *place_tensor(void *context, Onnx__Tensor *tensor)
{
    writer *writer = context;
    bool was_external = tensor->location == LOCATION_EXTERNAL;
    tensor->has_location = tensor->has_location && !was_external;
    tensor->n_external = 0;
    bool moves = was_external || (writer->too_large && tensor->raw.len >= SMALLEST_MOVED);
    return moves && tensor->raw.len && writer->data_path ? move_to_data_file(writer, tensor) : NULL;
}

static void write_through(writer *writer, const void *bytes, size_t size)
{
    if (!writer->stream_error)
        writer->stream_error = file_draft_write(&writer->drafts[MODEL_FILE], bytes, size);
}

static void stream_append(ProtobufCBuffer *stream, size_t size, const uint8_t *bytes)
{
    writer *writer = (struct writer *)stream;
    if (size > BUFFER_SIZE - writer->buffered) {
        write_through(writer, writer->buffer, writer->buffered);
        writer->buffered = 0;
    }
    if (size > BUFFER_SIZE) {
        write_through(writer, bytes, size);
    } else if (size) {
        memcpy(writer->buffer + writer->buffered, bytes, size);
        writer->buffered += size;
    }
}

static weft_error *write_files(writer *writer, const weft_model *model, const char *path,
                               size_t limit)
{
    TRY(file_draft_open(&writer->drafts[MODEL_FILE], path));
    size_t path_size = strlen(path) + sizeof ".data";
    char *data_path = arena_alloc(&writer->arena, path_size, 1);
    writer->buffer = arena_alloc(&writer->arena, BUFFER_SIZE, 1);
    Onnx__Model *message = compose_model(&writer->arena, model);
    if (!data_path || !writer->buffer || !message)
        return no_memory(writer);
    (void)snprintf(data_path, path_size, "%s.data", path);
    writer->data_path = writer->drafts[MODEL_FILE].temporary ? data_path : NULL;

    writer->too_large = onnx__model__get_packed_size(message) > limit;
    TRY(message_visit_tensors(&message->base, &writer->arena, place_tensor, writer));
    size_t size = onnx__model__get_packed_size(message);
    if (size > limit)
        return error_new(WEFT_UNSUPPORTED, "%s: an ONNX file holds at most %s, but this needs %s",
                         path, bytes_text((double)limit).text, bytes_text((double)size).text);
    onnx__model__pack_to_buffer(message, &writer->stream);
    write_through(writer, writer->buffer, writer->buffered);
    TRY(writer->stream_error);
    size_t first = writer->data_size ? DATA_FILE : MODEL_FILE;
    return file_drafts_commit(writer->drafts + first, FILE_COUNT - first);
}

weft_error *onnx_write_model_within(const weft_model *model, const char *path, size_t limit)
{
    TRY(error_context(model_error(model), "%s", path));
    writer writer = {.stream.append = stream_append};
    weft_error *error = write_files(&writer, model, path, limit);
    for (size_t i = 0; i < FILE_COUNT; i++)
        file_draft_free(&writer.drafts[i]);
    arena_free(&writer.arena);
    return error;
}

weft_error *onnx_write_model(const weft_model *model, const char *path)
{
    return onnx_write_model_within(model, path, INT32_MAX);
}
