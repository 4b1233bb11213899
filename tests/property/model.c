#include "tests/property/model.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "tests/property/draw.h"
#include "tests/support/harness.h"

weft_tensor tensor_of(trial *t, const array *x)
{
    size_t size = weft_dtype_size(x->dtype);
    weft_tensor tensor = {x->dtype, x->shape, trial_alloc(t, (size_t)x->count + 1, size)};
    switch (x->dtype) {
#define STORE(dtype, name, type, ...)                                                              \
    case dtype:                                                                                    \
        for (int64_t i = 0; i < x->count; i++)                                                     \
            ((type *)tensor.data)[i] = (type)x->at[i];                                             \
        break;
        ALL_DTYPES(STORE)
#undef STORE
    default:
        break;
    }
    return tensor;
}

number tensor_element(const weft_tensor *tensor, int64_t index)
{
    switch (tensor->dtype) {
#define LOAD(dtype, name, type, ...)                                                               \
    case dtype:                                                                                    \
        return ((const type *)tensor->data)[index];
        ALL_DTYPES(LOAD)
#undef LOAD
    default:
        return NAN;
    }
}

/* Most models leave their inputs' shapes open, so that one session can be given several. */
static bool declares_shapes(const trial *t)
{
    return t->script.seed % 4 == 0 && !t->shapes_from_data;
}

static const char *const *names_of(trial *t, const group *values)
{
    const char **names = (const char **)trial_alloc(t, (size_t)values->count + 1, sizeof *names);
    for (int i = 0; i < values->count; i++)
        names[i] = values->items[i] ? values->items[i]->name : "";
    return names;
}

static void fill_graph(trial *t, const body *body, weft_graph *graph);

static void set_attribute(trial *t, weft_node *node, const trial_attribute *s)
{
    weft_tensor numbers = s->numbers ? tensor_of(t, s->numbers) : (weft_tensor){0};
    size_t count = s->numbers ? (size_t)s->numbers->count : 0;
    switch (s->kind) {
    case AS_INT:
        weft_node_set_int(node, s->name, (int64_t)tensor_element(&numbers, 0));
        break;
    case AS_INTS:
        weft_node_set_ints(node, s->name, numbers.data, count);
        break;
    case AS_FLOAT:
        weft_node_set_float(node, s->name, (float)tensor_element(&numbers, 0));
        break;
    case AS_FLOATS:
        weft_node_set_floats(node, s->name, numbers.data, count);
        break;
    case AS_WORD:
        weft_node_set_string(node, s->name, s->words[0]);
        break;
    case AS_WORDS:
        weft_node_set_strings(node, s->name, s->words);
        break;
    case AS_TENSOR:
        weft_node_set_tensor(node, s->name, &numbers);
        break;
    case AS_BODY:
        fill_graph(t, s->body, weft_node_set_graph(node, s->name));
        break;
    }
}

/* The shape without its brackets, such as "2,3". */
static short_text dims_text(const array *x)
{
    short_text dims = shape_text(&x->shape);
    size_t length = strlen(dims.text) - 2;
    memmove(dims.text, dims.text + 1, length);
    dims.text[length] = '\0';
    return dims;
}

static void declare(trial *t, const array *x, weft_graph *graph)
{
    if (!x->fed) {
        weft_tensor tensor = tensor_of(t, x);
        weft_graph_constant(graph, x->name, &tensor);
        return;
    }
    weft_graph_input(graph, x->name, x->dtype, declares_shapes(t) ? dims_text(x).text : NULL);
}

static void fill_graph(trial *t, const body *body, weft_graph *graph)
{
    for (int i = 0; i < body->inputs.count; i++) {
        const array *x = body->inputs.items[i];
        if (body == &t->top)
            declare(t, x, graph);
        else
            weft_graph_input(graph, x->name, x->dtype, x->shape.rank == 0 ? "" : NULL);
    }
    for (const trial_node *noted = body->first; noted; noted = noted->next) {
        weft_node *node = weft_graph_node(graph, noted->op, names_of(t, &noted->inputs),
                                          names_of(t, &noted->outputs));
        for (int i = 0; i < noted->attribute_count; i++)
            set_attribute(t, node, &noted->attributes[i]);
    }
    for (int i = 0; i < body->outputs.count; i++) {
        const array *y = body->outputs.items[i];
        weft_graph_output(graph, y->name, y->dtype, y->declared ? dims_text(y).text : NULL);
    }
}

weft_error *model_of(trial *t, weft_model **model)
{
    weft_error *error = weft_model_create(t->opset, model);
    if (!error)
        fill_graph(t, &t->top, weft_model_graph(*model));
    return error;
}

/* Text */

void say(text *out, const char *format, ...)
{
    char words[512];
    va_list arguments;
    va_start(arguments, format);
    size_t length = (size_t)vsnprintf(words, sizeof words, format, arguments);
    va_end(arguments);
    if (length >= sizeof words || !arena_reserve(&out->owner->arena, &out->letters, &out->capacity,
                                                 out->length + length + 1, 1)) {
        FAIL("no room to describe the trial");
        test_stop();
    }
    memcpy(out->letters + out->length, words, length + 1);
    out->length += length;
}

static void print_numbers(text *out, const array *x)
{
    for (int64_t i = 0; i < x->count; i++)
        say(out, is_real(x->dtype) ? "%s%.9Lg" : "%s%.0Lf", i ? "," : "", x->at[i]);
}

static void print_names(text *out, const group *values)
{
    for (int i = 0; i < values->count; i++) {
        const array *x = values->items[i];
        say(out, "%s%s%s", i ? ", " : "", x ? x->name : "-",
            x && x->declared ? shape_text(&x->shape).text : "");
    }
}

static void print_nodes(text *out, const body *body, int indent);

static void print_attribute(text *out, const trial_attribute *s, int indent)
{
    say(out, " %s=", s->name);
    if (s->kind == AS_TENSOR)
        say(out, "%s%s ", weft_dtype_name(s->numbers->dtype), shape_text(&s->numbers->shape).text);
    if (s->numbers)
        print_numbers(out, s->numbers);
    for (int i = 0; s->words[i]; i++)
        say(out, "%s%s", i ? "," : "", s->words[i]);
    if (s->body) {
        say(out, "(");
        print_names(out, &s->body->inputs);
        say(out, ") {\n");
        print_nodes(out, s->body, indent + 4);
        say(out, "%*s}", indent, "");
    }
}

static void print_nodes(text *out, const body *body, int indent)
{
    for (const trial_node *noted = body->first; noted; noted = noted->next) {
        say(out, "%*s", indent, "");
        print_names(out, &noted->outputs);
        say(out, " = %s(", noted->op);
        print_names(out, &noted->inputs);
        say(out, ")");
        for (int i = 0; i < noted->attribute_count; i++)
            print_attribute(out, &noted->attributes[i], indent);
        say(out, "\n");
    }
    say(out, "%*sreturn ", indent, "");
    print_names(out, &body->outputs);
    say(out, "\n");
}

static uint64_t digest_of(const array *x)
{
    uint64_t digest = x->seed;
    for (int64_t i = 0; i < x->count; i++) {
        union {
            double value;
            uint64_t bits;
        } element = {(double)x->at[i]};
        digest = mix(digest, element.bits);
    }
    return digest;
}

static void print_contents(text *out, const array *x)
{
    say(out, "%s", shape_text(&x->shape).text);
    if (!x->seed) {
        say(out, " = ");
        print_numbers(out, x);
    }
}

void print_model(text *out, const trial *t)
{
    say(out, "    opset %d\n", t->opset);
    for (int i = 0; i < t->top.inputs.count; i++) {
        const array *x = t->top.inputs.items[i];
        say(out, "    %s %s: %s", x->fed ? "input" : "initializer", x->name,
            weft_dtype_name(x->dtype));
        if (!x->fed)
            print_contents(out, x);
        else if (declares_shapes(t))
            say(out, "%s", shape_text(&x->shape).text);
        if (!x->fed && x->seed)
            say(out, " #%016" PRIx64, digest_of(x));
        say(out, "%s", x->variable && t->script.order > 0 ? ", variable\n" : "\n");
    }
    print_nodes(out, &t->top, 4);
}

void print_feeds(text *out, const trial *t)
{
    for (int i = 0; i < t->top.inputs.count; i++) {
        if (t->top.inputs.items[i]->fed) {
            say(out, "    fed %s", t->top.inputs.items[i]->name);
            print_contents(out, t->top.inputs.items[i]);
            say(out, "\n");
        }
    }
}
