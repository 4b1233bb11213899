/* A model's graph in the DOT language of Graphviz. */
#ifndef WEFT_CLI_DOT_H
#define WEFT_CLI_DOT_H

#include "weft.h"

/* Prints to stdout. Bodies become clusters. Names appear only in labels, as plain text. */
void dot_print(const weft_graph *graph);

#endif
