/* Elementwise arithmetic written as text: FORMULA("a * sigmoid(b * a)", x, alpha).
 *
 * A formula has + - * /, parentheses, numbers, `inf`, and the scalar functions by their names in
 * base/scalar.h. The letters a to h are the arguments in order; y is a second name for d. Numbers,
 * and bools that meet arithmetic, take the type of the first argument that is not bool.
 * Formulas are part of weft's source, and never come from a user. */
#pragma once

#include "graph/ir/emit.h"

enum { FORMULA_ARGUMENTS = 8 };

#define FORMULA(text, ...) emit_formula(text, (node *const[FORMULA_ARGUMENTS]){__VA_ARGS__})

/* Arguments that the text does not use may be NULL, apart from the first. */
node *emit_formula(const char *text, node *const arguments[FORMULA_ARGUMENTS]);
