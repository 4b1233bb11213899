/* What nvrtc.c gives as machine code, and libcuda.c loads. */
#pragma once

#include <stddef.h>

#define IMAGE_MAGIC "CUDA stand-in"

typedef struct image {
    char magic[sizeof IMAGE_MAGIC];
    char name[64]; /* for the counts: the last file that a #line of the source names */
    size_t size;   /* 0 when the stand-in only counts, and so compiles nothing */
    char shared_object[];
} image;
