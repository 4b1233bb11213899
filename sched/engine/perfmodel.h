/* The performance model: measured task times, which correct the estimates of sched/machine/cost.h
 * and are kept in a file between processes. They only guide scheduling, so a file that cannot be
 * read or written is no error. Any thread may call these functions. */
#pragma once

#include "base/table.h"

/* Starts from the file, unless it is missing, damaged or of another version. */
void perfmodel_open(const char *path);
/* Writes the file if a time has been added, and empties the model. */
void perfmodel_close(void);

/* Measured over estimated time, with more weight on the latest; 0 if nothing has been measured. */
double perfmodel_ratio(digest key);
void perfmodel_add(digest key, double estimated, double measured);
