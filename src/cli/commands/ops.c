/* weft ops: lists the ops and the kernels. */
#include <stdlib.h>
#include <string.h>

#include "src/cli/commands/commands.h"
#include "src/cli/terminal/names.h"
#include "src/cli/terminal/table.h"

enum { TYPE_BITS = 64 };

static uint64_t types_of_kind(weft_kind kind)
{
    uint64_t types = 0;
    for (unsigned dtype = 0; dtype < TYPE_BITS; dtype++)
        if (weft_dtype_kind((weft_dtype)dtype) == kind &&
            weft_dtype_wide((weft_dtype)dtype) == dtype)
            types |= UINT64_C(1) << dtype;
    return types;
}

/* Names the types, with one word such as "floats" where all of a kind are there. */
static char *text_of_types(uint64_t types)
{
    static const char *const kinds[] = {
        [WEFT_KIND_REAL] = "floats", [WEFT_KIND_INTEGER] = "integers", [WEFT_KIND_BOOL] = "bool"};
    char *text = NULL;
    for (weft_kind kind = WEFT_KIND_REAL; kind <= WEFT_KIND_BOOL; kind++) {
        uint64_t whole = types_of_kind(kind);
        if ((types & whole) == whole)
            text_append(&text, "%s%s", text ? ", " : "", kinds[kind]);
        else
            for (unsigned dtype = 0; dtype < TYPE_BITS; dtype++)
                if ((types & whole) >> dtype & 1)
                    text_append(&text, "%s%s", text ? ", " : "",
                                weft_dtype_name((weft_dtype)dtype));
    }
    if (!text && types >> WEFT_STRING & 1)
        return text_format("string");
    return text ? text : text_format("-");
}

static int compare_ops(const void *first, const void *second)
{
    const weft_op_info *a = first;
    const weft_op_info *b = second;
    int order = strcmp(a->domain, b->domain);
    if (!order)
        order = strcmp(a->name, b->name);
    return order ? order : a->since - b->since;
}

/* Lists the kinds of device that have kernels. */
static char *text_of_devices(void)
{
    char *text = NULL;
    weft_kernel_info kernel;
    for (size_t i = 0; weft_kernel_at(i, &kernel); i++)
        text_list_once(&text, kernel.device);
    return text;
}

static void add_op(text_table *table, const weft_op_info *op, const char *devices)
{
    table_take(table, text_of_op(op->domain, op->name));
    if (op->until)
        table_cell(table, "%d-%d", op->since, op->until);
    else
        table_cell(table, "%d+", op->since);
    /* A user's op declares no types or devices: it decides when it sees its inputs. */
    table_take(table, text_of_types(op->is_custom ? 0 : op->types));
    table_cell(table, "%s", op->is_custom ? "-" : devices);
    table_cell(table, "%s", op->has_gradient ? "yes" : op->is_custom ? "no" : "zero");
    table_cell(table, "%s", *op->signature ? op->signature : "-");
    table_cell(table, "%s", op->description);
    table_cell(table, "%s", *op->attributes ? op->attributes : "-");
}

static text_table tabulate_ops(void)
{
    size_t count = 0;
    for (weft_op_info op; weft_op_at(count, &op);)
        count++;
    weft_op_info *ops = allocate(count, sizeof *ops);
    for (size_t i = 0; i < count; i++)
        weft_op_at(i, &ops[i]);
    qsort(ops, count, sizeof *ops, compare_ops);

    text_table table = {8};
    table_row(&table, WEFT_NAMES("Op", "Opsets", "Types", "Back ends", "Gradient", "Signature",
                                 "Description", "Attributes"));
    char *devices = text_of_devices();
    for (size_t i = 0; i < count; i++)
        add_op(&table, &ops[i], devices);
    free(devices);
    free(ops);
    return table;
}

static bool same_family(const weft_kernel_info *a, const weft_kernel_info *b)
{
    return !strcmp(a->primitive, b->primitive) && !strcmp(a->device, b->device) &&
           !strcmp(a->backend, b->backend);
}

/* Adds a line for all the kernels in the family of the one at `index`, if that is their first. */
static void add_family(text_table *table, size_t index, weft_kernel_info family)
{
    char *levels = NULL;
    weft_kernel_info kernel;
    for (size_t i = 0; weft_kernel_at(i, &kernel); i++) {
        if (!same_family(&kernel, &family))
            continue;
        if (i < index)
            return;
        family.types |= kernel.types;
        text_list_once(&levels, kernel.isa);
    }
    table_cell(table, "%s", family.primitive);
    table_cell(table, "%s %s", family.device, family.backend);
    table_take(table, text_of_types(family.types));
    table_take(table, levels);
}

static text_table tabulate_kernels(void)
{
    json_t *primitives = names_create();
    weft_kernel_info kernel;
    for (size_t i = 0; weft_kernel_at(i, &kernel); i++)
        names_set(primitives, kernel.primitive, 1);
    text_table table = {4};
    table_row(&table, WEFT_NAMES("Primitive", "Back end", "Types", "Vector levels"));
    for (void *at = json_object_iter(primitives); at; at = json_object_iter_next(primitives, at))
        for (size_t i = 0; weft_kernel_at(i, &kernel); i++)
            if (!strcmp(kernel.primitive, json_object_iter_key(at)))
                add_family(&table, i, kernel);
    json_decref(primitives);
    return table;
}

status command_ops(const arguments *arguments)
{
    text_table tables[] = {tabulate_ops(), tabulate_kernels()};
    for (size_t i = 0; i < LENGTH_OF(tables); i++) {
        printf("%s", i ? "\n" : "");
        if (flag_value(arguments, FLAG_MARKDOWN))
            table_print_markdown(&tables[i]);
        else
            table_print(&tables[i], "");
    }
    return STATUS_OK;
}
