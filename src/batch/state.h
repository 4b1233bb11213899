/* The folder that holds a batch job until it is complete. docs/batch.md gives its format.
 *
 * For each batch that is written, ledger.npy gets the digests of its inputs and of its outputs. A
 * job that resumes trusts a batch only where both still match, so nothing depends on the order in
 * which writes reach the disk, nor on how the job before it ended. Processes that share a job write
 * different batches, and one of them, the owner, locks, creates and publishes. */
#pragma once

#include "src/batch/source.h"

/* A state has one of these for each output, in the job's order, and a last one for the ledger. */
typedef struct state_file {
    const char *path;
    weft_file *file;
    weft_tensor contents; /* mapped */
} state_file;

typedef struct batch_state {
    const weft_batch_job *job;
    const batch_source *source;
    arena paths;
    const char *manifest_path, *lock_path;
    state_file *files;
    size_t file_count;
    int lock; /* a descriptor, or -1 */
} batch_state;

/* Touches no file. Call state_close whatever the result. */
weft_error *state_init(batch_state *state, const weft_batch_job *job, const batch_source *source);
/* Removes the folder too, if this is the owner and there is nothing in it to resume. */
void state_close(batch_state *state);

/* For the owner. */

/* Makes the folder if need be, and fails if another job is using it. */
weft_error *state_lock(batch_state *state);
bool state_exists(const batch_state *state);
/* Replaces whatever files there are by empty ones, for outputs like this batch's. The manifest is
 * for the caller to write, last. */
weft_error *state_create(batch_state *state, const batch *first);
/* Gives the outputs their own paths, all or none. */
weft_error *state_publish(batch_state *state);

/* For every process. */

weft_error *state_open(batch_state *state);
/* Sets `*rows` to those of the batch if it is done, and otherwise to -1. Fails if it was done with
 * other inputs. */
weft_error *state_check(const batch_state *state, int64_t index, int64_t *rows);
weft_error *state_write(batch_state *state, const batch *batch);
weft_error *state_sync(batch_state *state);
