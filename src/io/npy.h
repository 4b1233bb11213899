/* NumPy's .npy format. Errors start with the file's path. */
#pragma once

#include "base/files/draft.h"
#include "src/io/npy_header.h"

/* Reads from start to end, so the file may be a pipe. The caller frees the tensor. These three take
 * a port only to fit the table of formats. */
weft_error *npy_read(const char *path, const weft_port *port, weft_tensor *tensor);
/* As weft_tensor_map. */
weft_error *npy_map(const char *path, const weft_port *port, weft_tensor *tensor);
weft_error *npy_write(file_draft *draft, const weft_port *port, const weft_tensor *tensor);

/* Reads the type and the shape from a file just opened, and sets `*offset` to where the elements
 * start; or to 0 if they are not stored as they would be in memory. */
weft_error *npy_locate(const char *path, int descriptor, weft_tensor *tensor, size_t *offset);

enum { NPY_START_ROOM = NPY_HEADER_ROOM + 128 };

/* Writes all that comes before the elements, and returns its size. */
size_t npy_start(const npy_header *header, char start[NPY_START_ROOM]);

/* Reading and writing an array that is a member of an .npz file */

typedef struct npy_stream npy_stream;
struct npy_stream {
    const char *path;
    size_t size; /* SIZE_MAX when it is not known */
    /* Reads until `size` bytes have come or the stream ends. */
    weft_error *(*read)(const npy_stream *stream, void *bytes, size_t size, size_t *received);
    void *context;
};

weft_error *npy_read_stream(const npy_stream *stream, weft_tensor *tensor);

/* A file's bytes, in two parts. */
typedef struct npy_image {
    char start[NPY_START_ROOM];
    size_t start_size;
    const void *data;
    size_t data_size;
    weft_tensor converted; /* for the caller to free, also after an error; may hold `data` */
} npy_image;

weft_error *npy_image_of(const weft_tensor *tensor, npy_image *image);
