#include "tests/support/model_text.h"

#include <stdio.h>
#include <string.h>

enum { LONGEST_TEXT = 1024, MOST_NAMES = 16 };

typedef struct name_list {
    char text[LONGEST_TEXT];
    const char *names[MOST_NAMES + 1];
} name_list;

static const char *const *split(name_list *list, const char *text)
{
    *list = (name_list){0};
    (void)snprintf(list->text, sizeof list->text, "%s", text);
    char *rest = *text ? list->text : NULL;
    for (size_t i = 0; rest && i < MOST_NAMES; i++)
        list->names[i] = strsep(&rest, ",");
    return list->names;
}

static weft_graph *add_ports(weft_graph *graph, const char *inputs, const char *outputs)
{
    name_list list;
    for (const char *const *name = split(&list, inputs); *name; name++)
        weft_graph_input(graph, *name, WEFT_FLOAT32, "");
    for (const char *const *name = split(&list, outputs); *name; name++)
        weft_graph_output(graph, *name, WEFT_UNDEFINED, NULL);
    return graph;
}

weft_model *text_model(const char *inputs, const char *outputs)
{
    weft_model *model = NULL;
    ASSERT_OK(weft_model_create(20, &model));
    add_ports(weft_model_graph(model), inputs, outputs);
    return model;
}

weft_node *text_nodes(weft_graph *graph, const char *nodes)
{
    char text[LONGEST_TEXT];
    (void)snprintf(text, sizeof text, "%s", nodes);
    weft_node *node = NULL;
    for (char *rest = text; rest && *rest; rest += rest && *rest == ' ') {
        name_list outputs;
        name_list inputs;
        split(&outputs, strsep(&rest, "="));
        const char *op = strsep(&rest, "(");
        split(&inputs, strsep(&rest, ")"));
        op = strcmp(op, "Gradient") == 0 ? DOMAIN_TRAINING ".Gradient" : op;
        node = weft_graph_node(graph, op, inputs.names, outputs.names);
    }
    return node;
}

weft_graph *text_body(weft_node *node, const char *name, const char *inputs, const char *outputs)
{
    return add_ports(weft_node_set_graph(node, name), inputs, outputs);
}

void text_gradient(weft_graph *graph, const char *node, const char *xs, const char *zs,
                   const char *y)
{
    name_list list;
    weft_node *gradient = text_nodes(graph, node);
    weft_node_set_strings(gradient, "xs", split(&list, xs));
    if (*zs)
        weft_node_set_strings(gradient, "zs", split(&list, zs));
    weft_node_set_string(gradient, "y", y);
}

void text_constant(weft_graph *graph, const char *name, float value)
{
    weft_graph_constant(graph, name, &(weft_tensor){WEFT_FLOAT32, {0}, &value});
}

/* Checking */

static bool contains(const size_t *slots, size_t count, size_t slot)
{
    for (size_t i = 0; i < count; i++)
        if (slots[i] == slot)
            return true;
    return false;
}

typedef struct checker {
    const program *program;
    bool *written;
    ptrdiff_t *last_use;
} checker;

/* The blocks around a read, from the innermost. */
typedef struct block_place {
    const block *block;
    size_t index;
    const struct block_place *outer;
} block_place;

static bool is_constant(const program *program, size_t slot)
{
    return program->slots[slot].stored &&
           !contains(program->main->inputs, program->main->input_count, slot);
}

static void check_reads(const checker *checker, const block_place *at, const size_t *slots,
                        size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (!slots[i])
            continue;
        const slot *read = &checker->program->slots[slots[i]];
        bool constant = is_constant(checker->program, slots[i]);
        CU_ASSERT(constant || checker->written[slots[i]]);
        const block_place *place = at;
        for (; place->outer && place->block != read->owner; place = place->outer) {
            const statement *holder = &place->outer->block->statements[place->outer->index];
            CU_ASSERT(contains(holder->captures, holder->capture_count, slots[i]) != constant);
        }
        CU_ASSERT(place->block == read->owner);
        checker->last_use[slots[i]] = (ptrdiff_t)place->index;
    }
}

static void check_writes(const checker *checker, const block *owner, const size_t *slots,
                         size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (!slots[i])
            continue;
        CU_ASSERT(!checker->written[slots[i]]);
        CU_ASSERT(checker->program->slots[slots[i]].owner == owner);
        CU_ASSERT(owner == checker->program->main || !checker->program->slots[slots[i]].stored);
        checker->written[slots[i]] = true;
    }
}

static void check_block(const checker *checker, const block *block, const block_place *outer)
{
    block_place place = {block, 0, outer};
    CU_ASSERT(block->index < checker->program->block_count);
    check_writes(checker, block, block->inputs, block->input_count);
    for (; place.index < block->statement_count; place.index++) {
        const statement *current = &block->statements[place.index];
        check_reads(checker, &place, current->inputs, current->input_count);
        for (size_t i = 0; i < COUNT_OF(current->bodies) && current->bodies[i]; i++)
            check_block(checker, current->bodies[i], &place);
        for (size_t i = 0; i < current->capture_count; i++)
            CU_ASSERT(!contains(current->captures, i, current->captures[i]));
        check_writes(checker, block, current->outputs, current->output_count);
    }
    check_reads(checker, &place, block->outputs, block->output_count);
}

void check_program(const program *program)
{
    checker checker = {program, memory_zeroed(program->slot_count, sizeof(bool)),
                       memory_zeroed(program->slot_count, sizeof(ptrdiff_t))};
    CU_ASSERT_FATAL(checker.written && checker.last_use);
    for (size_t i = 0; i < program->slot_count; i++)
        checker.last_use[i] = -1;
    check_block(&checker, program->main, NULL);
    for (size_t i = 1; i < program->slot_count; i++)
        CU_ASSERT(program->slots[i].last_use == checker.last_use[i]);
    memory_free(checker.written);
    memory_free(checker.last_use);
}

/* Printing */

static void print_slots(FILE *stream, const program *program, const block_place *at,
                        const size_t *slots, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        const slot *slot = &program->slots[slots[i]];
        (void)fprintf(stream, "%s%s", i ? "," : "", slot->name);
        const block_place *place = at;
        while (place->outer && place->block != slot->owner)
            place = place->outer;
        for (; place->outer; place = place->outer)
            (void)fputc('\'', stream);
    }
}

static void print_block(FILE *stream, const program *program, const block *block,
                        const block_place *outer)
{
    block_place place = {block, 0, outer};
    print_slots(stream, program, &place, block->inputs, block->input_count);
    (void)fputs(": ", stream);
    for (size_t i = 0; i < block->statement_count; i++) {
        const statement *current = &block->statements[i];
        print_slots(stream, program, &place, current->outputs, current->output_count);
        (void)fprintf(stream, "=%s(", current->source->op);
        print_slots(stream, program, &place, current->inputs, current->input_count);
        (void)fputs(current->capture_count ? ")[" : ")", stream);
        print_slots(stream, program, &place, current->captures, current->capture_count);
        (void)fputs(current->capture_count ? "]" : "", stream);
        for (size_t j = 0; j < COUNT_OF(current->bodies) && current->bodies[j]; j++) {
            (void)fputc('{', stream);
            print_block(stream, program, current->bodies[j], &place);
            (void)fputc('}', stream);
        }
        (void)fputc(' ', stream);
    }
    (void)fputc('>', stream);
    print_slots(stream, program, &place, block->outputs, block->output_count);
}

void expect_program(const weft_model *model, const char *text, const char *file, int line)
{
    program *program = NULL;
    if (!test_succeeded(program_create(model, &program), file, line))
        return;
    check_program(program);
    char got[LONGEST_TEXT] = "";
    FILE *stream = fmemopen(got, sizeof got - 1, "w");
    CU_ASSERT_FATAL(stream != NULL);
    print_block(stream, program, program->main, NULL);
    (void)fclose(stream);
    if (strcmp(got, text) != 0)
        test_fail(file, line, "expected %s, got %s", text, got);
    program_free(program);
}

weft_error *resolve_and_free(weft_model *model)
{
    program *program = NULL;
    weft_error *error = program_create(model, &program);
    if (program)
        check_program(program);
    program_free(program);
    weft_model_free(model);
    return error;
}

const char *save_and_free(weft_model *model, const char *name)
{
    const char *path = test_path(name);
    ASSERT_OK(weft_model_save(model, path));
    weft_model_free(model);
    return path;
}
