/* weft's own float32 convolutions and max pooling in one or two dimensions, for AVX2 and AVX-512.
 *
 * direct.c multiplies patches where they lie by packed weights, winograd.c does 3 x 3 windows in
 * fewer products, and strips.c has the windows that keep channels apart. rows.c registers them. */
#pragma once

#include "codelets/cpu/conv/routines.h"

/* The axes of a `convolution` that these kernels use. */
enum { DOWN = 1, ACROSS = 2 };

/* Whether these kernels take the convolution on this processor. They beat the libraries there. */
bool conv_is_tuned(const step *step);

/* The state of a convolution that mixes channels, which memory_free releases. */
typedef struct dense_conv {
    const conv_routines *routines;
    convolution conv;
    /* For each group, its panels end to end. NULL if the weights are not constant: each call then
     * packs them at the start of its scratch. */
    const float *panels;
    size_t panels_room;

    /* A patch is `segments` runs of `segment_taps` taps that adjoin in x. */
    int64_t segments, segment_taps;
    int64_t block_rows;

    /* For Winograd's method, which is used unless `block_squares` is 0. */
    int64_t block_squares, block_inputs;
    double saving;        /* as in kernel_setup */
    const float *spectra; /* the transformed weights, or NULL to transform them block by block */
} dense_conv;

static inline int64_t whole_vectors(const conv_routines *routines, int64_t count)
{
    return divide_up(count, routines->lanes) * routines->lanes;
}

/* Of the panel that starts at this output channel. */
static inline int64_t dense_panel_width(const dense_conv *dense, int64_t column)
{
    int64_t left = dense->conv.outputs - column;
    return whole_vectors(dense->routines, min_int(left, dense->routines->panel_width));
}

/* Each of the two methods has a function that sets its fields and returns the scratch it needs. */
size_t direct_plan(dense_conv *dense);
size_t direct_packed_bytes(const dense_conv *dense);
void direct_pack(const dense_conv *dense, const operand *weights, const void *plain, float *panels);
void direct_run(const dense_conv *dense, const float *x, const float *panels, target result,
                void *scratch);

/* 0 if the direct method is better. */
size_t winograd_plan(dense_conv *dense, bool has_constant_weights);
/* The size of the transformed weights if they are worth keeping, or else 0. */
size_t winograd_packed_bytes(const dense_conv *dense);
void winograd_pack(const dense_conv *dense, const float *panels, float *spectra);
void winograd_run(const dense_conv *dense, const float *x, const float *panels, target result,
                  void *scratch);

/* Depthwise convolution and max pooling. */
weft_error *strips_prepare(const step *step, kernel_setup *setup, const conv_routines *routines);
weft_error *strips_run(const kernel_call *call);
