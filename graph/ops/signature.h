/* What a registry entry says of its op's attributes and types, and the checks that follow from it.
 * Users' ops say nothing, and pass every check. docs/ops.md shows the same two notations to users.
 *
 * `attributes` is like "int keepdims noop_with_empty_axes>=18; ints axes<18": each kind, and then
 * the names of that kind. A bound gives the opsets that have the attribute.
 *
 * `signature` is like "T _ -> T int64": a word for each input and for each result, of which the
 * last stands for all that follow. Inputs with one letter have one type, and _ is any type. A
 * result has the first of its choices, such as "dtype|T", that the node has: a letter, a type's
 * name, or an attribute that names a type or holds a tensor. A choice may have bounds too. A result
 * * takes its type from a body, or from the value that the op passes on. */
#pragma once

#include "graph/ops/registry.h"

/* These return the entry's texts, or their defaults. */
const char *op_entry_attributes(const op_entry *entry);
const char *op_entry_signature(const op_entry *entry);

/* Fails unless the entry has the node's attribute at `index`, of that kind and in that opset. */
weft_error *op_entry_check_attribute(const op_entry *entry, int opset, const weft_node *node,
                                     size_t index);
weft_error *op_entry_check_attributes(const op_entry *entry, int opset, const weft_node *node);
/* The error for an attribute that is not in `known`. It suggests the one spelled most alike. */
weft_error *unknown_attribute(const char *name, const char *const *known, size_t count);

/* The two functions below must be called before the op's inputs are widened. */

/* Fails where widening would hide that inputs of one letter differ in type. */
void signature_check_narrow_inputs(lowering *op);
/* Returns the type of a result, or WEFT_UNDEFINED where the signature has * for it. */
weft_dtype signature_result_type(lowering *op, size_t index);
