/* The tables of inner loops that the SIMD kernels are made of.
 *
 * The kernels in this folder walk over a step, know no element type, and are compiled once. The
 * loops, in codelets/cpu/loops, are compiled for each element type and each vector level. */
#pragma once

#include "base/step.h"
#include "codelets/cpu/simd/walk.h"

/* One instruction of a map. It works in whole chunks, so that every element meets the same code:
 * a chunk is as many elements as a vector holds of the loop's narrowest type, and `count` is
 * rounded up to that. Argument i advances if bit i of `moving` is set, and is otherwise one chunk
 * that is read again and again. */
typedef void map_loop(void *result, const void *a, const void *b, const void *c, int64_t count,
                      unsigned moving);

/* Two instructions on reals in one loop, which rounds after each: the first is on a and b, and the
 * second on that and c. FROM is a subtraction from c. */
typedef enum pair_part { PAIR_ADD, PAIR_SUB, PAIR_MUL, PAIR_FROM, PAIR_PARTS } pair_part;

/* Where one row of a scatter's updates lies and where it goes, as offsets in elements. */
typedef struct row_move {
    int64_t to, from;
} row_move;

/* Combines each row of `from` into its row of `to`, or copies it there, in order. */
typedef void scatter_loop(void *to, const void *from, const row_move *moves, int64_t count,
                          const walk_axis *row);

/* The loops of ADD, MUL, MIN or MAX. Totals have a type of their own, of eight bytes at most. */
typedef struct combine_loops {
    /* Sets `count` totals, rounded up to whole vectors, to the identity. */
    void (*start)(void *totals, int64_t count);
    /* Combines into each of `outputs.length` totals its `terms.length` elements of x. Both axes
     * give FROM strides. The order of the terms depends on `terms` alone. */
    void (*reduce)(void *totals, const void *x, const walk_axis *outputs, const walk_axis *terms);
    void (*store)(void *to, const void *totals, int64_t count);
    /* Combines each element of `from` into that of `to`, in order. */
    void (*update)(void *to, const void *from, const walk_axis *row);
    scatter_loop *scatter;
} combine_loops;

/* Runs a primitive along the last axis, on some rows of x. The result's rows are dense. */
typedef void row_loop(const step *step, void *result, const void *x, walk_axis rows,
                      walk_axis columns);

/* The attention of a strip of queries to one block of keys. Every array has rows of `width`, a
 * whole number of vectors, with an element for each query. */
typedef struct score_block {
    void *scores;         /* a row for each key */
    const void *mask;     /* a row for each key, or NULL */
    void *peaks, *totals; /* of the softmax so far */
    void *sums;           /* `depth` rows: the weighted sums of the values so far */
    int64_t keys, width, depth;
    double scale;
    double shrink; /* a power of two, by which all the weights are multiplied */
    bool hides;    /* as in a step */
    bool is_first; /* no earlier block has set the peaks, totals and sums */
} score_block;

typedef struct attention_loops {
    /* Turns scores into weights, and rescales the earlier totals and sums to the new peaks. */
    void (*weigh)(const score_block *block);
    /* Divides the sums by the totals. Returns whether any result is not finite. */
    bool (*conclude)(const score_block *block);
    /* The greatest absolute value, or NaN if any is not finite. */
    double (*largest_size)(const void *x, walk_axis rows, walk_axis columns);
} attention_loops;

typedef struct typed_loops {
    int64_t size; /* of an element */

    map_loop *functions[SCALAR_COUNT]; /* on arguments of this type; WHERE, on its branches */
    map_loop *casts[DTYPE_LIMIT];      /* from this type */
    map_loop *pairs[PAIR_FROM][PAIR_PARTS];
    /* Repeats one element `count` times, rounded up to whole vectors. */
    void (*splat)(void *to, const void *value, int64_t count);

    void (*copy)(void *to, const void *from, const walk_axis *rows, const walk_axis *columns);
    /* Fills a dense row with from[i * FROM stride + index * table FROM stride]. Returns how many
     * elements came before the first index out of range. */
    int64_t (*gather)(void *to, const void *from, const int64_t *index, const walk_axis *row,
                      const walk_axis *table);
    scatter_loop *replace;

    const combine_loops *combine[SCALAR_COUNT];
    /* As a row_loop. Each row's sums run from its start, at the INDEX stride of `rows`. */
    void (*prefix)(void *result, const void *x, const void *starts, walk_axis rows,
                   walk_axis columns);
    row_loop *rows[PRIMITIVE_COUNT]; /* argreduce, softmax and normalize */
    const attention_loops *attention;
} typed_loops;

typedef struct level_loops {
    int64_t vector_bytes;
    const typed_loops *types[DTYPE_LIMIT];
    map_loop *widen[DTYPE_LIMIT],
        *narrow[DTYPE_LIMIT];      /* cast a narrow real to float32, and back */
    map_loop *quick[SCALAR_COUNT]; /* for float32, in place of the table's expression */
} level_loops;

/* A storage type is moved by the loops of an integer type of its size. */
static inline const typed_loops *loops_of(const level_loops *level, weft_dtype dtype)
{
    if (level->types[dtype])
        return level->types[dtype];
    bool is_integer = dtype_in(dtype, DTYPES_NARROW_INTEGER);
    return level->types[is_integer ? weft_dtype_wide(dtype) : dtype_unsigned(dtype)];
}

/* The most totals that a kernel keeps at once: they stay in the first-level cache. */
enum { MAX_TOTALS = 1024 };
