/* The standard forms: each kind of node in standard ONNX ops. A form either writes ops, or emits
 * other primitives that compute the same and has those written. The entries for scalar functions
 * and for linear algebra are in graph/export/scalar_forms.c and graph/export/linalg_forms.c. */
#pragma once

#include "graph/export/write.h"

typedef struct scalar_form {
    const char *op;      /* NULL if there is a formula instead */
    const char *formula; /* h is the constant true; its functions' forms must not lead back */
} scalar_form;

/* Returns the form of a map. Both fields are NULL if it has none. */
scalar_form scalar_form_of(const node *x);

/* Writes x, whose inputs are written, and returns its name. */
typedef const char *standard_form(exporter *exporter, node *x);
standard_form write_band, write_diagonal, write_cholesky, write_substitute, write_lu, write_solve,
    write_determinant, write_qr;
/* Returns the form of any node, or fails if it has none. */
standard_form *form_of(const node *x);

/* The forms need this opset or a later one. */
enum { FORMS_OPSET = 18 };
