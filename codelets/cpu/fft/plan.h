/* This folder is weft's own fast Fourier transform.
 *
 * Each lane of a vector holds a line of its own: one transform's elements. So no shuffle is needed
 * between the load and the store, every radix is vectorised alike, and a line's bits depend on
 * neither its neighbours nor its strides. A few long lines would leave lanes empty, and a large
 * prime would be slow, so graph/passes/fourier.h makes other transforms of those.
 *
 *   fft.c        the kernel, which walks over a step's lines
 *   plan.h       this file: the passes and the tables for one step
 *   level.h      the loops of one vector level, from typed.h
 *   lanes.h      moving lines into lanes, and back
 *   butterfly.h  the passes
 *
 * The lines of one vector are a group, and are transformed in place in an array of vectors, the
 * group's work. Complex element j has its parts in vectors 2 j and 2 j + 1. The passes leave the
 * elements in digit-reversed order, and only go forward. The store puts the order right, and gives
 * the inverse transform by reading backward. */
#pragma once

#include "base/fourier.h"
#include "base/step.h"

enum { MAX_PASSES = 31 };

/* A real line of even length is taken as half as many complex elements. */
typedef enum fft_method { METHOD_COMPLEX, METHOD_REAL_INPUT, METHOD_REAL_RESULT } fft_method;

/* One decimation in frequency, on blocks of radix * span elements. A table of roots of unity has
 * pairs of the step's type. */
typedef struct fft_pass {
    int radix;
    int64_t span;
    const void *roots;    /* those of the order `radix` */
    const void *twiddles; /* radix - 1 for each butterfly of a block, apart from the first */
} fft_pass;

/* Vectors of the work, by their indices. */
typedef struct vector_list {
    int count;
    int64_t indices[4];
} vector_list;

typedef struct fft_loops fft_loops;

typedef struct fft_plan {
    const fft_loops *loops;
    fft_method method;
    int64_t length, input_count;
    int64_t size;    /* the complex elements that the passes transform */
    int64_t vectors; /* in a group's work */
    extent cleared;  /* the vectors that are set to zero before a load */
    vector_list halved_inputs, halved_results;
    int pass_count;
    fft_pass passes[MAX_PASSES];
    /* The real methods join element k with element size - k. */
    const void *roots;     /* of the order `length`, up to k = size / 2 */
    const int32_t *places; /* of element k at that time, up to k = size */
    bool mirrors;          /* a real input's result goes beyond element `size` */
    double scale;
    const int32_t *sources; /* the vector that holds each part of each result */
} fft_plan;

/* Whether no prime factor of the length is above FOURIER_LARGEST_RADIX. */
bool fft_has_plan(const step *step);
/* The plan is one block, for memory_free. NULL when out of memory. */
fft_plan *fft_plan_create(const step *step, const fft_loops *loops);

/* One real or imaginary part of some lines, or both where they alternate along those. Strides count
 * elements. Element j goes with vector first + j * spacing of the work, or in a store with that
 * source. */
typedef struct fft_strip {
    void *data;
    int64_t count, stride, line_stride;
    int64_t first, spacing;
    /* If not NULL, the other part, which moves too. The lines then fill a group and lie side by
     * side: with a `line_stride` of 1, or of 2 if the parts alternate. */
    void *imaginary;
} fft_strip;

/* Groups that are loaded and stored together. The last overlaps the one before it if the lines run
 * out, and a lone group repeats its last line. */
typedef struct fft_batch {
    const fft_plan *plan;
    void *work;
    int64_t lines;
} fft_batch;

struct fft_loops {
    int64_t lanes, vector_bytes;
    void (*load)(const fft_batch *batch, const fft_strip *strip);
    void (*transform)(const fft_plan *plan, void *work);
    void (*store)(const fft_batch *batch, const fft_strip *strip);
};

/* For float32 and float64. The last two are x86-64's alone. */
extern const fft_loops baseline_fft[2], avx2_fft[2], avx512_fft[2];
