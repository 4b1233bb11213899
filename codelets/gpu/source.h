/* The source text of device programs: the files of kernels/, and what is generated around them. */
#pragma once

#include "codelets/gpu/device.h"

/* X(ID, name, types, how many buffers it takes, its files...). Programs that only move elements
 * exist once for each size, as the unsigned type.
 *
 * A program computes in the type T. One that takes halves has inputs of the type S and a result of
 * the type R, which FROM_S, FROM_R and TO_R convert. */
#define PROGRAMS(X)                                                                                \
    X(COPY, copy, UNSIGNED, 2, "copy.cl")                                                          \
    X(TRANSPOSE, transpose, UNSIGNED, 2, "transpose.cl")                                           \
    X(GATHER, gather, UNSIGNED, 4, "gather.cl")                                                    \
    X(UNFOLD, unfold, UNSIGNED, 2, "unfold.cl")                                                    \
    X(SCATTER, scatter, ANY, 5, "team.cl", "scatter.cl")                                           \
    X(CSR_PRODUCT, csr_product, REAL, 5, "csr_product.cl")                                         \
    X(ENTRY_ROWS, entry_rows, INDEX, 2, "entry_rows.cl")                                           \
    X(REDUCE, reduce, ANY_OR_HALF, 2, "team.cl", "reduce.cl")                                      \
    X(ARGREDUCE, argreduce, ANY, 3, "team.cl", "argreduce.cl")                                     \
    X(PREFIX, prefix, NUMBER, 3, "team.cl", "prefix.cl")                                           \
    X(SORT, sort, ANY, 3, "sort.cl")                                                               \
    X(SOFTMAX, softmax, REAL_OR_HALF, 2, "team.cl", "softmax.cl")                                  \
    X(NORMALIZE, normalize, REAL_OR_HALF, 2, "team.cl", "normalize.cl")                            \
    X(FFT, fft, REAL, 3, "fft.cl")                                                                 \
    X(POOL, pool, ANY_OR_HALF, 2, "team.cl", "pool.cl")                                            \
    X(FOLD, fold, NUMBER, 2, "team.cl", "fold.cl")                                                 \
    X(MATMUL_BLOCKED, matmul_blocked, NUMBER_OR_HALF, 5, "product.cl", "matmul.cl", "blocks.cl",   \
      "product_blocked.cl")                                                                        \
    X(CONV_BLOCKED, conv_blocked, NUMBER_OR_HALF, 5, "product.cl", "conv.cl", "blocks.cl",         \
      "product_blocked.cl")                                                                        \
    X(MATMUL_DIRECT, matmul_direct, NUMBER_OR_HALF, 5, "team.cl", "product.cl", "matmul.cl",       \
      "product_direct.cl")                                                                         \
    X(CONV_DIRECT, conv_direct, NUMBER_OR_HALF, 5, "team.cl", "product.cl", "conv.cl",             \
      "product_direct.cl")                                                                         \
    X(ATTENTION_BLOCKED, attention_blocked, REAL_OR_HALF, 5, "product.cl", "blocks.cl",            \
      "attention.cl", "attention_blocked.cl")                                                      \
    X(ATTENTION_DIRECT, attention_direct, REAL_OR_HALF, 5, "attention.cl", "attention_direct.cl")  \
    X(PANEL, panel, REAL, 5, "panel.cl")                                                           \
    X(FACTOR, factor, REAL, 3, "factor.cl")                                                        \
    X(EPILOGUE, epilogue, NUMBER_OR_HALF, 4, "product.cl", "epilogue.cl")

typedef enum program_id {
#define PROGRAM_ENUMERATOR(ID, ...) PROGRAM_##ID,
    PROGRAMS(PROGRAM_ENUMERATOR) PROGRAM_COUNT
} program_id;

typedef struct program_entry {
    const char *name;
    dtype_set types;
    int buffer_count;
    const char *files[4];
} program_entry;

extern const program_entry program_table[PROGRAM_COUNT];

/* What a program's source depends on in a device. */
typedef struct source_target {
    device_kind kind;
    int group_bits; /* see GROUP_BITS in parameters.h */
    bool has_wide_atomics;
} source_target;

/* A whole program, to be freed with memory_free. NULL when out of memory. */
char *source_of_program(source_target target, program_id program, weft_dtype dtype,
                        weft_dtype result);
/* The program of a map or a piecewise step, owned in the same way. It depends only on the
 * instructions, the types and a piecewise step's rank. */
char *source_of_map(source_target target, const step *step);

typedef struct embedded_file {
    const char *name, *text;
} embedded_file;

/* Made by embed.sh, and ended by an entry of zeros. */
extern const embedded_file embedded_files[];
