/* One checkpoint file. docs/training.md gives its format, and src/train/checkpoint_folder.c decides
 * which files there are. */
#pragma once

#include "src/train/trainer.h"

/* Writes the trainer's state whole or not at all, and waits until the bytes are on the disk. */
weft_error *checkpoint_write(weft_trainer *trainer, const char *path);

typedef struct checkpoint_findings {
    bool is_damaged;       /* the error is a bad checksum, and not a checkpoint of another job */
    bool has_other_recipe; /* the job's length or the optimiser's settings differ */
    bool has_other_data;
} checkpoint_findings;

/* After an error the trainer is either unchanged, or has `is_spoiled` set. */
weft_error *checkpoint_read(weft_trainer *trainer, const char *path, checkpoint_findings *findings);
