/* A nest as a function in LLVM's IR, with the interpreter's bits.
 *
 * The function keeps its values in registers, and runs the last two axes. An exact scalar function
 * becomes instructions. Any other becomes a call of the interpreter's own loop.
 *
 * Which of two NaNs an instruction gives depends on the order of its operands, and compilers swap
 * those freely. So the function stops before it would store a NaN, and the interpreter goes on. */
#pragma once

#include <stdio.h>

#include "base/table.h"
#include "codelets/cpu/maps/nest.h"
#include "codelets/cpu/simd/loops.h"

/* The room is for the arguments and the result of a call, each at most 64 elements of 8 bytes. */
enum { IR_SLOT_BYTES = 512, IR_ROOM_BYTES = (1 + MAX_ARITY) * IR_SLOT_BYTES };

typedef struct ir_operand {
    char *data;
    int64_t row_bytes, column_bytes; /* its strides */
} ir_operand;

/* Returns how many elements it has stored, in row-major order. It may work in place. */
typedef int64_t ir_function(const ir_operand *operands, int64_t rows, int64_t columns, void *room);

/* How many elements of a row the function takes at a time, or 0 if the nest can have none. */
int ir_lanes(const nest *nest, const level_loops *level);
/* An estimate to set against map_plan_time: the nanoseconds of a run, outside the loops that it
 * calls. It is infinite if there can be no function. */
double ir_time(const nest *nest, const level_loops *level);
/* Nests with one key have the same function, whatever their sizes. */
digest ir_key(const nest *nest, const level_loops *level);
void ir_write(FILE *out, const nest *nest, const level_loops *level, bool has_typed_pointers);
