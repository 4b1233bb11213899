/* Direct convolution, of any type and rank. A block of positions gets a table of where its patches
 * lie in x, and the micro-kernel multiplies that by each panel of weights in turn. The panels
 * follow each other in the order of their use, so the next one comes from memory while this one is
 * used. */
#pragma once

#include "codelets/cpu/conv/geometry.h"
#include "codelets/cpu/gemm/microkernel.h"

/* The state of a convolution that mixes channels, by this method or by winograd.h's. */
typedef struct dense_conv {
    const microkernel *micro;
    convolution conv;
    /* For each group, its panels end to end. NULL if the weights are not constant: each call then
     * packs them into the first `panels_room` bytes of its scratch. */
    const void *panels;
    size_t panels_room;

    /* A patch is `segments` runs of `segment_taps` taps that adjoin in x. */
    int64_t segments, segment_taps;
    /* One product takes so many positions, so many of their runs, and so many terms of each. */
    int64_t block_rows, block_segments, block_terms;

    /* For Winograd's method, which is used unless `block_squares` is 0. */
    const struct conv_routines *routines;
    int64_t block_squares, block_inputs;
    double saving;        /* as in kernel_setup */
    const float *spectra; /* the transformed weights, or NULL to transform them block by block */
} dense_conv;

/* Sets the method's fields, and returns the bytes of scratch that direct_run needs. */
size_t direct_plan(dense_conv *dense);
size_t direct_packed_bytes(const dense_conv *dense);
/* The weights are packed in parts, each some input channels of one panel. */
int64_t direct_part_count(const dense_conv *dense);
void direct_pack(const dense_conv *dense, const operand *weights, const void *plain, void *panels,
                 int64_t part);
void direct_run(const dense_conv *dense, const void *x, const void *panels, target result,
                void *scratch);
