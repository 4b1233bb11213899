#include "src/cli/terminal/table.h"

#include <stdarg.h>
#include <stdlib.h>

/* A longer cell pushes its own row aside, and not the whole column. */
enum { WIDEST_COLUMN = 48 };

void table_take(text_table *table, char *text)
{
    if (table->count == table->capacity) {
        table->capacity = 2 * table->capacity + table->columns;
        table->cells = must_have(reallocarray(table->cells, table->capacity, sizeof(char *)));
    }
    table->cells[table->count++] = text_printable(text);
    free(text);
}

void table_cell(text_table *table, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    table_take(table, text_format_list(format, arguments));
    va_end(arguments);
}

void table_fact(text_table *table, const char *label, char *value)
{
    table_cell(table, "%s", label);
    table_take(table, value);
}

void table_row(text_table *table, const char *const *cells)
{
    for (size_t i = 0; i < table->columns; i++)
        table_cell(table, "%s", cells[i]);
}

static void free_cells(text_table *table)
{
    for (size_t i = 0; i < table->count; i++)
        free(table->cells[i]);
    free(table->cells);
    *table = (text_table){table->columns};
}

static int width_of(const char *text)
{
    int width = 0;
    for (; *text; text++)
        width += ((unsigned char)*text & 0xc0) != 0x80;
    return width;
}

static void print_row(char *const *cells, const int *widths, size_t count, FILE *stream)
{
    while (count > 1 && !*cells[count - 1])
        count--;
    for (size_t i = 0; i + 1 < count; i++) {
        int room = widths[i] - width_of(cells[i]);
        (void)fprintf(stream, "%s%*s  ", cells[i], room > 0 ? room : 0, "");
    }
    (void)fprintf(stream, "%s\n", cells[count - 1]);
}

void table_write(text_table *table, const char *indent, FILE *stream)
{
    int *widths = allocate(table->columns, sizeof *widths);
    for (size_t i = 0; i < table->count; i++) {
        int width = width_of(table->cells[i]);
        if (width > widths[i % table->columns] && width <= WIDEST_COLUMN)
            widths[i % table->columns] = width;
    }
    for (size_t i = 0; i < table->count; i += table->columns) {
        (void)fputs(indent, stream);
        print_row(table->cells + i, widths, table->columns, stream);
    }
    free(widths);
    free_cells(table);
}

void table_print(text_table *table, const char *indent)
{
    table_write(table, indent, stdout);
}

void table_print_markdown(text_table *table)
{
    for (size_t i = 0; i < table->count; i++) {
        printf("| ");
        for (const char *letter = table->cells[i]; *letter; letter++)
            printf("%s%c", *letter == '|' || *letter == '*' ? "\\" : "", *letter);
        printf("%s", (i + 1) % table->columns ? " " : " |\n");
        if (i + 1 == table->columns)
            for (size_t column = 0; column <= table->columns; column++)
                printf("%s", column < table->columns ? "|---" : "|\n");
    }
    free_cells(table);
}
