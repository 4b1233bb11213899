#include "src/batch/state.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/files/file.h"
#include "src/io/fingerprint.h"

/* A row of the ledger. A batch that has not been written has zeros. */
typedef struct ledger_row {
    uint64_t inputs, outputs;
} ledger_row;

/* Never zero, which stands for a batch that has not been written. */
static uint64_t ledger_word(digest digest)
{
    return digest.low | 1;
}

static state_file *ledger_of(const batch_state *state)
{
    return &state->files[state->job->output_count];
}

weft_error *state_init(batch_state *state, const weft_batch_job *job, const batch_source *source)
{
    *state = (batch_state){job, source, .lock = -1};
    state->manifest_path = arena_format(&state->paths, "%s/job.json", job->state);
    state->lock_path = arena_format(&state->paths, "%s/lock", job->state);
    state->files = arena_alloc(&state->paths, job->output_count + 1, sizeof *state->files);
    if (!state->manifest_path || !state->lock_path || !state->files)
        return error_no_memory();
    for (size_t i = 0; i <= job->output_count; i++, state->file_count++) {
        state->files[i].path = i < job->output_count
                                   ? arena_format(&state->paths, "%s/output-%zu.npy", job->state, i)
                                   : arena_format(&state->paths, "%s/ledger.npy", job->state);
        if (!state->files[i].path)
            return error_no_memory();
    }
    return NULL;
}

static void close_files(batch_state *state)
{
    for (state_file *each = state->files; each < state->files + state->file_count; each++) {
        weft_file_close(each->file);
        *each = (state_file){each->path};
    }
}

static void remove_files(const batch_state *state)
{
    (void)unlink(state->manifest_path);
    for (size_t i = 0; i < state->file_count; i++)
        (void)unlink(state->files[i].path);
}

void state_close(batch_state *state)
{
    close_files(state);
    if (state->lock >= 0) {
        bool has_no_job = access(state->manifest_path, F_OK) && errno == ENOENT;
        if (has_no_job) {
            remove_files(state);
            (void)unlink(state->lock_path);
        }
        /* The lock is closed first: NFS keeps a deleted file that is open, and the folder would not
         * be empty. */
        (void)close(state->lock);
        if (has_no_job)
            (void)rmdir(state->job->state);
    }
    arena_free(&state->paths);
}

weft_error *state_lock(batch_state *state)
{
    const char *folder = state->job->state;
    if (mkdir(folder, 0777) && errno != EEXIST)
        return file_error(folder, "make this folder");
    int lock = open(state->lock_path, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    if (lock < 0)
        return file_error(state->lock_path, "write");
    /* Some cluster file systems have no locks, which is no reason to refuse the job. */
    if (flock(lock, LOCK_EX | LOCK_NB) && errno == EWOULDBLOCK) {
        (void)close(lock);
        return error_new(WEFT_IO, "%s: another job is running in this folder", folder);
    }
    state->lock = lock;
    return NULL;
}

bool state_exists(const batch_state *state)
{
    bool exists = !access(state->manifest_path, F_OK);
    for (size_t i = 0; i < state->file_count; i++)
        exists &= !access(state->files[i].path, F_OK);
    return exists;
}

static weft_error *create_file(const char *path, weft_dtype dtype, const weft_shape *shape)
{
    weft_file *file = NULL;
    TRY(weft_file_create(path, dtype, shape, &file));
    weft_error *error = weft_file_sync(file);
    weft_file_close(file);
    return error;
}

weft_error *state_create(batch_state *state, const batch *first)
{
    remove_files(state);
    for (size_t i = 0; i < first->output_count; i++) {
        const weft_tensor *part = &first->outputs[i].tensor;
        weft_shape whole = source_whole_shape(state->source, part);
        TRY(error_context(create_file(state->files[i].path, part->dtype, &whole), "output '%s'",
                          first->outputs[i].name));
    }
    return create_file(ledger_of(state)->path, WEFT_UINT64, SHAPE(state->source->batch_count, 2));
}

weft_error *state_publish(batch_state *state)
{
    size_t count = state->job->output_count;
    const char **drafts = arena_alloc(&state->paths, count, sizeof *drafts);
    if (!drafts)
        return error_no_memory();
    for (size_t i = 0; i < count; i++)
        drafts[i] = state->files[i].path;
    close_files(state);
    TRY(weft_files_move(drafts, state->job->paths, count));
    remove_files(state);
    return NULL;
}

static bool has_expected_shape(const batch_state *state, const state_file *file)
{
    const weft_tensor *contents = &file->contents;
    if (file != ledger_of(state))
        return (contents->shape.rank && contents->shape.dims[0] == state->source->rows) ||
               shape_equal(&contents->shape, SHAPE(state->source->batch_count));
    return contents->dtype == WEFT_UINT64 &&
           shape_equal(&contents->shape, SHAPE(state->source->batch_count, 2));
}

weft_error *state_open(batch_state *state)
{
    close_files(state);
    for (state_file *each = state->files; each < state->files + state->file_count; each++) {
        TRY(weft_file_open(each->path, &each->file));
        TRY(weft_file_map(each->file, &each->contents));
        if (!has_expected_shape(state, each))
            return error_new(WEFT_INVALID, "%s does not belong to this job", each->path);
    }
    return NULL;
}

weft_error *state_check(const batch_state *state, int64_t index, int64_t *rows)
{
    *rows = -1;
    ledger_row saved = ((const ledger_row *)ledger_of(state)->contents.data)[index];
    if (!saved.inputs)
        return NULL;
    batch batch = source_describe(state->source, index);
    if (saved.inputs != ledger_word(batch.fingerprint))
        return error_new(WEFT_INVALID, "the inputs have changed in rows %" PRId64 " to %" PRId64,
                         batch.first_row, batch.first_row + batch.rows - 1);
    digest outputs = {0};
    for (size_t i = 0; i < state->job->output_count; i++) {
        weft_tensor part = source_place(state->source, &batch, &state->files[i].contents);
        outputs = digest_join(outputs, fingerprint_of_value(&part));
    }
    *rows = saved.outputs == ledger_word(outputs) ? batch.rows : -1;
    return NULL;
}

static weft_error *write_rows(const state_file *to, weft_tensor place, const weft_tensor *rows)
{
    if (rows->dtype != place.dtype || !shape_equal(&rows->shape, &place.shape))
        return error_new(WEFT_INVALID, "expected %s %s, like the first batch, got %s %s",
                         weft_dtype_name(place.dtype), shape_text(&place.shape).text,
                         weft_dtype_name(rows->dtype), shape_text(&rows->shape).text);
    ptrdiff_t offset = (char *)place.data - (char *)to->contents.data;
    return weft_file_write(to->file, offset / (ptrdiff_t)weft_dtype_size(place.dtype), rows);
}

weft_error *state_write(batch_state *state, const batch *batch)
{
    digest outputs = {0};
    for (size_t i = 0; i < batch->output_count; i++) {
        const state_file *file = &state->files[i];
        weft_tensor rows = batch->outputs[i].tensor;
        rows.shape = rows.shape.rank ? rows.shape : *SHAPE(1);
        TRY(error_context(
            write_rows(file, source_place(state->source, batch, &file->contents), &rows),
            "output '%s'", batch->outputs[i].name));
        outputs = digest_join(outputs, fingerprint_of_value(&rows));
    }
    ledger_row done = {ledger_word(batch->fingerprint), ledger_word(outputs)};
    return weft_file_write(ledger_of(state)->file, 2 * batch->index,
                           &(weft_tensor){WEFT_UINT64, *SHAPE(2), &done});
}

weft_error *state_sync(batch_state *state)
{
    for (size_t i = 0; i < state->file_count; i++)
        TRY(weft_file_sync(state->files[i].file));
    return NULL;
}
