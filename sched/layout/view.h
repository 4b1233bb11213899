/* Stride arithmetic: how views see their buffers, and which elements they touch. */
#pragma once

#include "sched/grid/box.h"
#include "sched/layout/step_list.h"

/* The elements that an operand touches along its axes from `first` on, from the offset given. */
extent operand_extent(const operand *operand, int first, int64_t offset);
/* The least box of this pitch that holds an operand's elements. */
box operand_box(const operand *operand, int64_t offset, int64_t pitch);
/* Gives an operand the strides that it has in a packed box. Returns its offset there, in bytes. */
int64_t operand_pack(operand *operand, int64_t offset, box box);
/* Whether no axis of the operand is broadcast. */
bool operand_is_full(const operand *operand);
/* Among the axes from `begin` up to `end`, merges neighbours that are contiguous in all the
 * operands, and drops axes of length 1. At least `keep` axes, 0 or 1, stay. Returns how many do. */
int operands_merge_axes(operand *operands, int count, int begin, int end, int keep);

/* All of a buffer, in its own shape. */
view view_of_buffer(buffer *buffer);
/* Applies the view node x to its input's view. Returns false for a reshape that needs a copy. */
bool view_apply(const view *input, const node *x, view *result);
/* Axis i of the result is axis order[i]. NULL keeps the order. */
view view_permute(const view *view, const int *order);
/* Lists the axes from the largest stride to the smallest. An axis of length 1 keeps its place, and
 * so do all the axes of a broadcast view. */
void view_memory_order(const view *view, int *order);
/* The order in which a node's result is stored: that of `model`'s memory, or row by row if that is
 * NULL or the node has a cyclic layout or is a term of sums. */
void node_storage_order(const node *x, const view *model, int *order);
