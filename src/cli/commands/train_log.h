/* The CSV log of a training job: a row for each step. */
#pragma once

#include "src/cli/terminal/text.h"

/* All zeros is no log, and writing to it does nothing. */
typedef struct train_log {
    const char *path;
    FILE *file;
} train_log;

typedef struct log_row {
    weft_training training;
    double seconds, seconds_left;
    weft_score score; /* NaN where there is none */
} log_row;

/* Keeps the rows of the first `steps` steps, which a resumed job will not take again. */
status log_open(train_log *log, const char *path, int64_t steps);
status log_write(train_log *log, const log_row *row);
void log_close(train_log *log);
