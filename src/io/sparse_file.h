/* Sparse matrices as scipy.sparse.save_npz writes them: an .npz archive whose members are the
 * format's name, the shape, the values and the indices. */
#pragma once

#include "src/io/tensor_file.h"

/* These two fit the table of formats. The matrix that is read is canonical (src/io/sparse.h). They
 * leave any other file, and any other tensor, to src/io/npy.h. */
weft_error *sparse_file_read(const char *path, const weft_port *port, weft_tensor *matrix);
weft_error *sparse_file_write(file_draft *draft, const weft_port *port, const weft_tensor *matrix);
