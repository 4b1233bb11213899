#include "tests/property/nodes.h"

#include "tests/support/harness.h"

void apply(trial *t, const char *op, array *first_input)
{
    trial_node *next = trial_alloc(t, 1, sizeof *next);
    next->op = op;
    *(t->body->last ? &t->body->last->next : &t->body->first) = next;
    t->body->last = next;
    if (first_input)
        pass(t, first_input);
}

array *pass(trial *t, array *input)
{
    add(&t->body->last->inputs, input);
    return input;
}

void pass_list(trial *t, const char *name, list items, int input_since)
{
    if (t->opset >= input_since)
        pass(t, literal_list(t, WEFT_INT64, items));
    else
        set_ints(t, name, items);
}

array *result(trial *t, weft_dtype dtype, weft_shape shape)
{
    array *y = blank(t, dtype, shape);
    add(&t->body->last->outputs, y);
    return y;
}

array *expose(trial *t, array *y)
{
    bool wanted = t->depth == 0;
    for (int i = 0; i < t->top.outputs.count; i++)
        wanted &= t->top.outputs.items[i] != y;
    if (wanted)
        add(&t->top.outputs, y);
    return y;
}

trial_attribute *set(trial *t, const char *name, int kind)
{
    trial_node *node = t->body->last;
    CU_ASSERT_FATAL(node->attribute_count < ATTRIBUTE_LIMIT);
    trial_attribute *next = &node->attributes[node->attribute_count++];
    *next = (trial_attribute){.name = name, .kind = kind};
    return next;
}

static number *set_numbers(trial *t, const char *name, int kind, int count)
{
    array *numbers = blank(t, kind == AS_FLOAT ? WEFT_FLOAT32 : WEFT_INT64, *SHAPE(count));
    set(t, name, kind)->numbers = numbers;
    return numbers->at;
}

void set_int(trial *t, const char *name, int64_t value)
{
    *set_numbers(t, name, AS_INT, 1) = value;
}

void set_ints(trial *t, const char *name, list values)
{
    number *numbers = set_numbers(t, name, AS_INTS, values.count);
    for (int i = 0; i < values.count; i++)
        numbers[i] = values.items[i];
}

void set_float(trial *t, const char *name, float value)
{
    *set_numbers(t, name, AS_FLOAT, 1) = value;
}

void set_word(trial *t, const char *name, const char *word)
{
    set(t, name, AS_WORD)->words[0] = word;
}

bool choose_flag(trial *t, const char *name, bool preset)
{
    bool value = one_in(t, 2);
    if (one_in(t, 2) || value != preset)
        set_int(t, name, value);
    return value;
}

float choose_float(trial *t, const char *name, float preset, double lowest, double highest)
{
    float value = draw_float(t, lowest, highest);
    if (one_in(t, 3))
        return preset;
    set_float(t, name, value);
    return value;
}

int choose_word(trial *t, const char *name, const char *const *words, int count)
{
    int index = draw_index(t, count);
    if (one_in(t, 2) || index != 0)
        set_word(t, name, words[index]);
    return index;
}

int choose_axis(trial *t, int rank, int preset)
{
    int axis = draw_index(t, rank);
    int64_t spelling = spell(t, axis, rank);
    if (one_in(t, 2) || axis != (preset < 0 ? preset + rank : preset))
        set_int(t, "axis", spelling);
    return axis;
}
