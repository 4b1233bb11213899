#include "src/cli/commands/train_log.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const char heading[] =
    "step,epoch,loss,lr,seconds,steps_per_second,seconds_left,validation_loss,validation_accuracy";

static status cannot_write(const train_log *log)
{
    return fail(STATUS_FAILED, "%s: cannot write: %s", log->path, strerror(errno));
}

/* The length of the heading and of the whole rows up to a step. */
static off_t length_to_keep(const char *path, int64_t steps)
{
    FILE *file = steps ? fopen(path, "re") : NULL;
    char *line = NULL;
    size_t capacity = 0;
    off_t kept = 0;
    for (ssize_t length = 0; file && (length = getline(&line, &capacity, file)) > 0; kept += length)
        if (line[length - 1] != '\n' || strtoll(line, NULL, 10) > steps)
            break;
    free(line);
    if (file)
        (void)fclose(file);
    return kept;
}

status log_open(train_log *log, const char *path, int64_t steps)
{
    *log = (train_log){path, fopen(path, "ae")};
    if (!log->file)
        return cannot_write(log);
    /* A pipe or a terminal has nothing to keep. */
    off_t kept = ftello(log->file) > 0 ? length_to_keep(path, steps) : 0;
    if (ftruncate(fileno(log->file), kept) && errno != EINVAL)
        return cannot_write(log);
    return kept || fprintf(log->file, "%s\n", heading) > 0 ? STATUS_OK : cannot_write(log);
}

static void write_number(FILE *file, int digits, double value)
{
    (void)(isnan(value) ? fputc(',', file) : fprintf(file, ",%.*g", digits, value));
}

status log_write(train_log *log, const log_row *row)
{
    enum { EXACT = 17, ROUGH = 6 };
    if (!log->file)
        return STATUS_OK;
    const weft_training *training = &row->training;
    (void)fprintf(log->file, "%" PRId64 ",%" PRId64, training->step,
                  (training->step - 1) / training->steps_per_epoch + 1);
    write_number(log->file, EXACT, training->loss);
    write_number(log->file, EXACT, training->rate);
    write_number(log->file, ROUGH, row->seconds);
    write_number(log->file, ROUGH, 1 / row->seconds);
    write_number(log->file, ROUGH, row->seconds_left);
    write_number(log->file, EXACT, row->score.loss);
    write_number(log->file, ROUGH, row->score.accuracy);
    (void)fputc('\n', log->file);
    return fflush(log->file) || ferror(log->file) ? cannot_write(log) : STATUS_OK;
}

void log_close(train_log *log)
{
    if (log->file)
        (void)fclose(log->file);
}
