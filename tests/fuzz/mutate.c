#include "tests/fuzz/mutate.h"

#include <math.h>
#include <string.h>

#include "onnx/message.h"

enum { MOST_PLACES = 4096, MOST_CHANGES = 3 };

/* One value of a field. */
typedef struct field_value {
    const ProtobufCFieldDescriptor *field;
    void *value;
    size_t *count; /* of the list that it is in, or NULL */
    size_t index;
} field_value;

typedef struct mutator {
    arena arena;
    digest state;
    field_value places[MOST_PLACES];
    size_t place_count;
} mutator;

static size_t draw(mutator *mutator, size_t bound)
{
    mutator->state = digest_join(mutator->state, mutator->state);
    return mutator->state.low % bound;
}

/* Small, or beside a power of two. */
static int64_t draw_integer(mutator *mutator)
{
    static const int powers[] = {5, 8, 16, 31, 32, 56, 61, 62, 63, 63};
    if (draw(mutator, 2))
        return (int64_t)draw(mutator, 30) - 5;
    uint64_t edge = UINT64_C(1) << powers[draw(mutator, COUNT_OF(powers))];
    return (int64_t)((draw(mutator, 4) ? edge : -edge) + draw(mutator, 3) - 1);
}

static float draw_real(mutator *mutator)
{
    static const float reals[] = {NAN, INFINITY, -INFINITY, 0.5F, 1e-30F, 1e30F};
    return draw(mutator, 2) ? reals[draw(mutator, COUNT_OF(reals))] : (float)draw_integer(mutator);
}

static size_t value_size(const ProtobufCFieldDescriptor *field)
{
    if (field->type == PROTOBUF_C_TYPE_BYTES)
        return sizeof(ProtobufCBinaryData);
    if (field->type == PROTOBUF_C_TYPE_STRING || field->type == PROTOBUF_C_TYPE_MESSAGE)
        return sizeof(void *);
    bool is_wide = field->type == PROTOBUF_C_TYPE_INT64 || field->type == PROTOBUF_C_TYPE_UINT64 ||
                   field->type == PROTOBUF_C_TYPE_DOUBLE;
    return is_wide ? sizeof(int64_t) : sizeof(int32_t);
}

static bool is_present(const ProtobufCMessage *message, const ProtobufCFieldDescriptor *field)
{
    const char *base = (const char *)message;
    return field->quantifier_offset ? *(const protobuf_c_boolean *)(base + field->quantifier_offset)
                                    : *(void *const *)(base + field->offset) != NULL;
}

static void list_places(mutator *mutator, ProtobufCMessage *message)
{
    for (unsigned i = 0; i < message->descriptor->n_fields; i++) {
        const ProtobufCFieldDescriptor *field = &message->descriptor->fields[i];
        char *values = (char *)message + field->offset;
        size_t *count = NULL;
        if (field->label == PROTOBUF_C_LABEL_REPEATED) {
            count = (size_t *)((char *)message + field->quantifier_offset);
            values = *(char **)values;
        }
        size_t length = count ? *count : is_present(message, field);
        for (size_t at = 0; at < length && mutator->place_count < MOST_PLACES; at++) {
            void *value = values + at * value_size(field);
            mutator->places[mutator->place_count++] = (field_value){field, value, count, at};
            if (field->type == PROTOBUF_C_TYPE_MESSAGE)
                list_places(mutator, *(ProtobufCMessage **)value);
        }
    }
}

static void change_element(mutator *mutator, const ProtobufCBinaryData *data)
{
    int64_t integer = draw_integer(mutator);
    float real = draw_real(mutator);
    bool is_real = data->len % sizeof integer || !draw(mutator, 4);
    size_t size = is_real ? sizeof real : sizeof integer;
    if (data->len >= size)
        memcpy(data->data + size * draw(mutator, data->len / size),
               is_real ? (void *)&real : &integer, size);
}

/* A name changes to another of the model's, which joins the nodes in a new way. */
static void change_name(mutator *mutator, char **name)
{
    const field_value *other = &mutator->places[draw(mutator, mutator->place_count)];
    while (other->field->type != PROTOBUF_C_TYPE_STRING)
        other = &mutator->places[draw(mutator, mutator->place_count)];
    *name = draw(mutator, 8) ? *(char **)other->value : "";
}

static void change(mutator *mutator, const field_value *place)
{
    ProtobufCType type = place->field->type;
    if (place->count && !draw(mutator, 8))
        *place->count = place->index;
    else if (type == PROTOBUF_C_TYPE_INT64)
        *(int64_t *)place->value = draw_integer(mutator);
    else if (type == PROTOBUF_C_TYPE_INT32)
        *(int32_t *)place->value = (int32_t)draw_integer(mutator);
    else if (type == PROTOBUF_C_TYPE_FLOAT)
        *(float *)place->value = draw_real(mutator);
    else if (type == PROTOBUF_C_TYPE_BYTES)
        change_element(mutator, place->value);
    else if (type == PROTOBUF_C_TYPE_STRING)
        change_name(mutator, place->value);
}

/* Most changes to anything but a number make a model that is refused early. */
static const field_value *draw_place(mutator *mutator)
{
    for (;;) {
        const field_value *place = &mutator->places[draw(mutator, mutator->place_count)];
        ProtobufCType type = place->field->type;
        if (type == PROTOBUF_C_TYPE_INT64 || type == PROTOBUF_C_TYPE_BYTES ||
            type == PROTOBUF_C_TYPE_FLOAT || !draw(mutator, 8))
            return place;
    }
}

static void *allocate(void *arena, size_t size)
{
    return arena_alloc(arena, 1, size);
}

static void keep(void *arena, void *memory)
{
    (void)arena, (void)memory;
}

size_t mutate_model(uint8_t *bytes, size_t size, size_t room, uint64_t seed)
{
    static mutator mutator;
    mutator.state = (digest){seed};
    mutator.place_count = 0;
    ProtobufCMessage *model = protobuf_c_message_unpack(
        &onnx__model__descriptor, &(ProtobufCAllocator){allocate, keep, &mutator.arena}, size,
        bytes);
    if (model)
        list_places(&mutator, model);
    for (size_t left = 1 + draw(&mutator, MOST_CHANGES); mutator.place_count && left; left--)
        change(&mutator, draw_place(&mutator));
    bool fits = model && protobuf_c_message_get_packed_size(model) <= room;
    size = fits ? protobuf_c_message_pack(model, bytes) : 0;
    arena_free(&mutator.arena);
    return size;
}
