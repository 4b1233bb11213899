/* Digests of tensors and models that are equal from one process to the next. A resumed job
 * recognises its inputs by them, and ranks compare theirs. They leave no mapped page resident. */
#pragma once

#include "graph/model/model.h"

/* The value is a tensor, a sequence or an empty optional that has passed value_check. */
digest fingerprint_of_value(const weft_tensor *value);
/* Covers all that decides the model's results, its weights included. */
digest fingerprint_of_model(const weft_model *model);
/* A stamp is a cheap fingerprint: data that is mapped from a file counts by the file and its place
 * there, unread. Equal stamps mean equal contents, but copies of one file have different stamps. */
digest stamp_of_value(const weft_tensor *value);
digest stamp_of_model(const weft_model *model);
/* 32 hexadecimal digits, as a job's files hold a fingerprint. */
short_text fingerprint_text(digest digest);
