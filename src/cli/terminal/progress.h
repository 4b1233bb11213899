/* A long job's progress, on stderr:
 *
 *     weft: 1200/50000 rows (2%), 310 rows/s, 2m37s left
 *
 * A terminal gets one line, redrawn. A log gets plain lines: the first at once, and the others
 * further and further apart, up to a minute. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

typedef struct progress {
    const char *unit;
    int64_t first, total;
    double start, next_time; /* in seconds */
    bool is_terminal;
    bool is_drawn; /* the terminal's cursor is at the end of the line */
} progress;

/* `unit` is a plural noun that outlives the job. The rate leaves out what is `done` already. */
progress progress_start(const char *unit, int64_t done, int64_t total);
/* Cheap enough for every step. `detail`, such as "loss 0.31", may be NULL. */
void progress_update(progress *progress, int64_t done, const char *detail);
/* Erases the line, before another message or at the end. The next update draws it again. */
void progress_clear(progress *progress);
