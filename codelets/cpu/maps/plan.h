/* How the interpreter runs a nest: its loops, its registers, its blocks and its scratch memory.
 *
 * A block is a run of the result: a part of one axis, with the whole of each axis after it. It is
 * small enough for the program's values to stay in the first-level cache. */
#pragma once

#include "codelets/cpu/maps/nest.h"
#include "codelets/cpu/simd/loops.h"

enum { MAX_BLOCK = 1024 }; /* in elements */

/* How the loops get at an operand's part of a block. */
typedef enum access {
    ACCESS_DIRECT,  /* where it lies */
    ACCESS_UNIFORM, /* it is one value, which is spread over the operand's chunk */
    ACCESS_GATHERED /* it is copied to the operand's buffer, or from there if it is the result */
} access;

typedef struct map_operand {
    const typed_loops *loops;
    access access;
    int32_t chunk; /* offsets in the scratch */
    int32_t buffer;
} map_operand;

/* A place is an operand, the result included, or one of the registers that follow them. */
typedef struct map_instruction {
    map_loop *loop; /* NULL for one of the rarer casts of narrow types */
    uint8_t value;  /* that it computes */
    uint8_t result;
    uint8_t arity;
    uint8_t arguments[MAX_ARITY]; /* values, until they are given places */
    uint8_t moving;
    bool uniform; /* its arguments are all uniform, so it computes just one chunk */
} map_instruction;

typedef struct map_plan {
    const nest *nest;
    size_t scratch_bytes;
    int64_t chunk;   /* the longest chunk of any loop, in elements; a power of two */
    int64_t padding; /* tails are padded to this, since stale lanes take libm's slow paths */
    int axis;        /* the axis that blocks divide */
    int64_t extent;  /* of a block along it */
    int64_t inner;   /* the elements in each unit of the extent */
    int instruction_count;
    int register_count;
    int64_t register_bytes; /* of each register; they are at the start of the scratch */
    map_operand *operands;
    map_instruction program[];
} map_plan;

/* The plan refers to the nest. The caller frees it with memory_free, even after an error. */
weft_error *map_plan_create(const nest *nest, const level_loops *level, map_plan **made);
/* An estimate of the nanoseconds of a run, without the loops of the functions that have no form in
 * forms.h. */
double map_plan_time(const map_plan *plan, const level_loops *level);
/* The loop that runs an instruction. A few casts of narrow types have none. */
map_loop *instruction_loop(const nest *nest, const instruction *instruction,
                           const level_loops *level);
