/* What passes between the stand-in and a compiled kernel. Both C and C++ read this file, and it
 * includes nothing, since every kernel's compilation would pay for that. */
#pragma once

typedef struct kernel_index {
    unsigned x, y, z;
} kernel_index;

typedef struct kernel_parameter {
    unsigned size;
    int is_pointer;
} kernel_parameter;

/* Each kernel's shared object defines one, as stand_in_kernel. */
typedef struct kernel_description {
    int parameter_count;
    const kernel_parameter *parameters;
    void (*run_thread)(void *const *arguments);
    char *shared_begin, *shared_end; /* the __shared__ variables */
} kernel_description;

typedef struct thread_place {
    kernel_index thread, block, block_size, grid_size;
} thread_place;

/* The place of the thread that is running. */
extern thread_place stand_in_place;

void stand_in_barrier(const char *file, int line);

/* Conversions of the 16-bit reals, which round to the nearest, and to even at a tie. */
unsigned short stand_in_to_float16(double value);
unsigned short stand_in_to_bfloat16(double value);
double stand_in_from_float16(unsigned short bits);
double stand_in_from_bfloat16(unsigned short bits);
