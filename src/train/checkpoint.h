/* One checkpoint file. docs/training.md gives its format; folder.c decides which files there are.
 */
#pragma once

#include "src/train/trainer.h"

/* Writes the trainer's state whole or not at all, and waits until the bytes are on the disk. */
weft_error *checkpoint_write(weft_trainer *trainer, const char *path);

typedef struct checkpoint_findings {
    bool is_damaged;       /* rather than sound but of another job; goes with an error */
    bool has_other_recipe; /* in what may change in the course of a job */
    bool has_other_data;
} checkpoint_findings;

/* After an error the trainer is as it was, or else spoiled. */
weft_error *checkpoint_read(weft_trainer *trainer, const char *path, checkpoint_findings *findings);
