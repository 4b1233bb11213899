/* A data set: the caller's tensors, which share their first axis, and batches gathered from them.
 * The tensors may be mapped files of any size: nothing here takes memory for each row. */
#pragma once

#include "base/error.h"
#include "base/memory.h"
#include "base/table.h"

#define NO_LABEL INT64_MIN

typedef struct column {
    const char *name;  /* of the input that it feeds */
    const char *title; /* for messages */
    weft_tensor all;   /* a scalar goes whole into every batch */
    weft_dtype dtype;  /* that the input takes */
    weft_tensor batch, converted;
    size_t resident_bytes; /* a bound on how much of a mapped file is resident */
} column;

/* All zeros is empty. The target, if there is one, is the last column. */
typedef struct dataset {
    column *columns;
    size_t column_count, column_capacity;
    int64_t rows;      /* in each column */
    int64_t used_rows; /* in one epoch */
} dataset;

/* The order of the rows in one epoch. The row at any place is computed directly, with no list. */
typedef struct row_order {
    bool is_shuffled;
    uint64_t key;
} row_order;

/* The strings and the data must outlive the data set. `dtype` may be WEFT_UNDEFINED for any. */
weft_error *dataset_add(dataset *set, const char *name, const char *title,
                        const weft_tensor *tensor, weft_dtype dtype);
bool dataset_has(const dataset *set, const char *name);
void dataset_free(dataset *set);

/* Fails if a mapped file has been written since it was mapped. */
weft_error *dataset_check_files(const dataset *set);
/* Gives a binding for each column, with the rows at `count` places from `first` on. They last until
 * the next call. In an order that is not shuffled, the places past the end have the last row. */
weft_error *dataset_gather(dataset *set, row_order order, int64_t first, int64_t count,
                           weft_binding *batch);
/* How many labels other than `ignored`, which may be NO_LABEL, the target has in those rows. */
int64_t dataset_count_labels(const dataset *set, row_order order, int64_t first, int64_t count,
                             int64_t ignored);
/* Fails, naming the row, on a label that is neither a class nor `ignored`. */
weft_error *dataset_check_labels(dataset *set, int64_t classes, int64_t ignored);
/* A digest of every element. */
digest dataset_fingerprint(const dataset *set);
/* A digest of some rows from all over the set, as version 1 of the checkpoints' format has it. */
digest dataset_sample(const dataset *set);

/* Hashes two numbers into one. */
uint64_t mix_keys(uint64_t first, uint64_t second);
