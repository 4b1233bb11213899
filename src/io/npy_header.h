/* The header of a .npy file: a Python dictionary that describes the array. */
#pragma once

#include "base/error.h"

typedef struct npy_header {
    weft_dtype dtype;
    weft_shape shape;
    bool swapped;        /* the bytes of an element are not in this machine's order */
    bool fortran;        /* the first axis varies fastest */
    weft_dtype letter;   /* of strings: uint32 for Unicode, or uint8 for bytes */
    int64_t text_length; /* in letters, to which each string is padded with zeros */
} npy_header;

enum { NPY_HEADER_ROOM = 64 + WEFT_MAX_RANK * 22 };

/* On success the type is one that npy_has_type accepts, and the shape has been checked. */
weft_error *npy_header_parse(const char *text, npy_header *header);
/* Writes the dictionary for a checked tensor, and returns the length of the text. */
size_t npy_header_format(const npy_header *header, char text[NPY_HEADER_ROOM]);
bool npy_has_type(weft_dtype dtype);
