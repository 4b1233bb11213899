/* Models and programs written as short texts, for tests. */
#pragma once

#include "graph/program/program.h"
#include "tests/support/harness.h"

/* A model in opset 20. Lists of names are parted by commas; inputs are float32 scalars. */
weft_model *text_model(const char *inputs, const char *outputs);
/* Adds nodes such as "t=Mul(x,w) y=Relu(t)", and returns the last. */
weft_node *text_nodes(weft_graph *graph, const char *nodes);
weft_graph *text_body(weft_node *node, const char *name, const char *inputs, const char *outputs);
/* Adds a node such as "dx=Gradient(x,z)", with these attributes. `zs` may be "". */
void text_gradient(weft_graph *graph, const char *node, const char *xs, const char *zs,
                   const char *y);
void text_constant(weft_graph *graph, const char *name, float value);

/* Checks all that graph/program/program.h promises of slots, order, captures and last uses. */
void check_program(const program *program);

/* The model must resolve to a program that passes that check, and that reads like this:
 *
 *     x: y=If(c)[x]{: t'=Neg(x) >t'}{: >x} >y
 *
 * A block is its inputs, its statements and its outputs; captures are in square brackets; and a
 * slot has a prime for each body that its owner is in. */
#define ASSERT_PROGRAM(model, text) expect_program((model), (text), __FILE__, __LINE__)
void expect_program(const weft_model *model, const char *text, const char *file, int line);

/* Resolves the model, frees it, and returns the error. */
weft_error *resolve_and_free(weft_model *model);
/* Saves the model in test_folder(), frees it, and returns the path. */
const char *save_and_free(weft_model *model, const char *name);
