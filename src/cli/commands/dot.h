/* A model's graph in the DOT language of Graphviz. */
#pragma once

#include "weft.h"

/* Prints to stdout. Bodies become boxed subgraphs. Names appear only in labels, as plain text. */
void dot_print(const weft_graph *graph);
