/* What the rows cover. Kept apart so that the rows never see the library's own graph headers. */
#pragma once

#include <stdbool.h>

enum { LAST_OPSET = 29 };

/* `op` has its domain in front, if it has one. */
bool op_has_row(const char *op);
