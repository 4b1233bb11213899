/* Rows of text, printed in aligned columns or as Markdown. */
#pragma once

#include "src/cli/terminal/text.h"

/* Set `columns`, and leave the rest zero. */
typedef struct text_table {
    size_t columns;
    char **cells;
    size_t count, capacity;
} text_table;

/* Adds the next cell, row by row. */
void table_cell(text_table *table, const char *format, ...) FORMAT(2);
/* Adds the next cell from a string that the table is to free. */
void table_take(text_table *table, char *text);
/* Adds two cells: a label, and a string that the table is to free. */
void table_fact(text_table *table, const char *label, char *value);
/* Adds a row, of `columns` strings. */
void table_row(text_table *table, const char *const *cells);

/* Both print to stdout, and free the cells. In Markdown the first row is the heading. */
void table_print(text_table *table, const char *indent);
void table_print_markdown(text_table *table);
/* As table_print, but to any stream. */
void table_write(text_table *table, const char *indent, FILE *stream);
