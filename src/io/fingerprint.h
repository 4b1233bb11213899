/* Digests of contents, equal from one process to the next, by which a job knows its own work. They
 * read mapped files without leaving them resident. */
#pragma once

#include "graph/model/model.h"

/* Of a checked tensor, sequence or empty optional. */
digest fingerprint_of_value(const weft_tensor *value);
/* Of all that decides the model's results, its weights included. */
digest fingerprint_of_model(const weft_model *model);
/* The same without reading what is mapped from files. Equal stamps mean equal contents, but copies
 * of one file have different stamps. */
digest stamp_of_value(const weft_tensor *value);
digest stamp_of_model(const weft_model *model);
/* As a job's files hold it: 32 hexadecimal digits. */
short_text fingerprint_text(digest digest);
