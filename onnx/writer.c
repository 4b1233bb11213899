#include "onnx/writer.h"

#include <string.h>
#include <unistd.h>

#include "base/files/draft.h"
#include "base/files/mapping.h"
#include "onnx/compose.h"

enum {
    BUFFER_SIZE = 1 << 16,
    /* Smaller tensors stay in the model, where other programs look for shapes and axes. */
    SMALLEST_MOVED = 1024
};

/* The data goes first, so that the model never appears without it. */
enum { DATA_FILE, MODEL_FILE, FILE_COUNT };

typedef struct model_writer {
    ProtobufCBuffer stream; /* first, since protobuf-c passes its address back */
    unsigned char *buffer;
    size_t buffered;
    weft_error *stream_error;

    arena arena;
    file_draft drafts[FILE_COUNT];
    const char *data_path; /* NULL for a pipe or a device, which has nothing beside it */
    size_t data_size;
    bool too_large;
} model_writer;

static weft_error *no_memory(const model_writer *writer)
{
    return error_context(error_no_memory(), "%s", writer->drafts[MODEL_FILE].path);
}

/* `value` must outlive the writer's messages. False if it is NULL, or when out of memory. */
static bool add_entry(model_writer *writer, Onnx__Tensor *tensor, const char *key,
                      const char *value)
{
    Onnx__Pair *pair = arena_alloc(&writer->arena, 1, sizeof *pair);
    if (!pair || !value)
        return false;
    onnx__pair__init(pair);
    pair->key = (char *)key;
    pair->value = (char *)value;
    tensor->external[tensor->n_external++] = pair;
    return true;
}

static weft_error *move_to_data_file(model_writer *writer, Onnx__Tensor *tensor)
{
    static const char padding[MEMORY_ALIGNMENT];
    file_draft *draft = &writer->drafts[DATA_FILE];
    if (!draft->open)
        TRY(file_draft_open(draft, writer->data_path));
    size_t offset = memory_round_up(writer->data_size);
    TRY(file_draft_write(draft, padding, offset - writer->data_size));
    TRY(file_draft_write(draft, tensor->raw.data, tensor->raw.len));
    writer->data_size = offset + tensor->raw.len;

    tensor->has_raw = false;
    tensor->has_location = true;
    tensor->location = LOCATION_EXTERNAL;
    tensor->external = arena_alloc(&writer->arena, 3, sizeof(Onnx__Pair *));
    if (!tensor->external || !add_entry(writer, tensor, "location", basename(writer->data_path)) ||
        !add_entry(writer, tensor, "offset", arena_format(&writer->arena, "%zu", offset)) ||
        !add_entry(writer, tensor, "length", arena_format(&writer->arena, "%zu", tensor->raw.len)))
        return no_memory(writer);
    return NULL;
}

static weft_error *place_tensor(void *context, Onnx__Tensor *tensor)
{
    model_writer *writer = context;
    bool was_external = tensor->location == LOCATION_EXTERNAL;
    tensor->has_location = tensor->has_location && !was_external;
    tensor->n_external = 0;
    bool moves = was_external || (writer->too_large && tensor->raw.len >= SMALLEST_MOVED);
    return moves && tensor->raw.len && writer->data_path ? move_to_data_file(writer, tensor) : NULL;
}

static void write_through(model_writer *writer, const void *bytes, size_t size)
{
    if (!writer->stream_error)
        writer->stream_error = file_draft_write(&writer->drafts[MODEL_FILE], bytes, size);
}

static void stream_append(ProtobufCBuffer *stream, size_t size, const uint8_t *bytes)
{
    model_writer *writer = (struct model_writer *)stream;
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

/* The data of a model that is a link goes beside the file that the link leads to. But a reader
 * looks beside the link first, so a file of that name there is the one to replace. */
static bool choose_data_path(model_writer *writer)
{
    const char *path = writer->drafts[MODEL_FILE].path, *target = writer->drafts[MODEL_FILE].target;
    if (!target)
        return true;
    writer->data_path = arena_format(&writer->arena, "%.*s%s.data", (int)path_folder_length(path),
                                     path, basename(target));
    if (writer->data_path && access(writer->data_path, F_OK))
        writer->data_path = arena_format(&writer->arena, "%s.data", target);
    return writer->data_path != NULL;
}

static weft_error *check_source(void *context, Onnx__Tensor *tensor)
{
    (void)context;
    return mapping_check(tensor->raw.data);
}

static weft_error *write_files(model_writer *writer, const weft_model *model, const char *path,
                               size_t limit)
{
    TRY(file_draft_open(&writer->drafts[MODEL_FILE], path));
    writer->buffer = arena_alloc(&writer->arena, BUFFER_SIZE, 1);
    Onnx__Model *message = compose_model(&writer->arena, model);
    if (!writer->buffer || !message || !choose_data_path(writer))
        return no_memory(writer);

    writer->too_large = onnx__model__get_packed_size(message) > limit;
    TRY(message_visit_tensors(&message->base, &writer->arena, place_tensor, writer));
    size_t size = onnx__model__get_packed_size(message);
    if (size > limit)
        return error_new(WEFT_UNSUPPORTED, "%s: an ONNX file holds at most %s, but this needs %s",
                         path, bytes_text((double)limit).text, bytes_text((double)size).text);
    onnx__model__pack_to_buffer(message, &writer->stream);
    write_through(writer, writer->buffer, writer->buffered);
    TRY(writer->stream_error);
    TRY(message_visit_tensors(&message->base, NULL, check_source, NULL));
    size_t first = writer->data_size ? DATA_FILE : MODEL_FILE;
    return file_drafts_commit(writer->drafts + first, FILE_COUNT - first);
}

weft_error *onnx_write_model_within(const weft_model *model, const char *path, size_t limit)
{
    TRY(error_context(model_error(model), "%s", path));
    TRY(weft_model_check_files(model));
    model_writer writer = {.stream.append = stream_append};
    weft_error *error = write_files(&writer, model, path, limit);
    for (size_t i = 0; i < FILE_COUNT; i++)
        file_draft_free(&writer.drafts[i]);
    arena_free(&writer.arena);
    return error;
}

weft_error *weft_model_save(const weft_model *model, const char *path)
{
    return onnx_write_model_within(model, path, INT32_MAX);
}
