#include "src/cli/common/profile.h"

#include <inttypes.h>
#include <stdlib.h>

#include "src/cli/terminal/table.h"

static int longest_first(const void *first, const void *second)
{
    double a = ((const weft_op_time *)first)->seconds;
    double b = ((const weft_op_time *)second)->seconds;
    return (a < b) - (a > b);
}

static void add_time(text_table *table, double seconds, double total)
{
    table_take(table, text_of_seconds(seconds));
    table_cell(table, "%.1f%%", total > 0 ? 100 * seconds / total : 0);
}

static void print_ops(weft_recorder *recorder)
{
    size_t count = 0;
    double total = 0;
    for (weft_op_time op; weft_recorder_op_at(recorder, count, &op); count++)
        total += op.seconds;
    weft_op_time *ops = allocate(count + 1, sizeof *ops);
    for (size_t i = 0; i < count; i++)
        weft_recorder_op_at(recorder, i, &ops[i]);
    qsort(ops, count, sizeof *ops, longest_first);
    text_table table = {4};
    table_row(&table, (const char *[]){"op", "steps", "time", "share"});
    for (size_t i = 0; i < count; i++) {
        table_cell(&table, "%s", ops[i].op);
        table_cell(&table, "%" PRId64, ops[i].steps);
        add_time(&table, ops[i].seconds, total);
    }
    table_write(&table, "", stderr);
    free(ops);
}

static void print_workers(weft_recorder *recorder, double seconds)
{
    text_table table = {5};
    table_row(&table, (const char *[]){"worker", "tasks", "busy", "share", "idle"});
    weft_worker_time worker;
    for (size_t i = 0; weft_recorder_worker_at(recorder, i, &worker); i++) {
        table_cell(&table, "%s", worker.name);
        table_cell(&table, "%" PRId64, worker.tasks);
        add_time(&table, worker.busy_seconds, seconds);
        table_take(&table, text_of_seconds(worker.idle_seconds));
    }
    table_write(&table, "", stderr);
}

/* Prints to stderr, so that a program can still read the command's results from stdout. */
static void print_profile(weft_recorder *recorder)
{
    weft_profile totals = weft_recorder_totals(recorder);
    (void)fflush(stdout);
    print_ops(recorder);
    (void)fputc('\n', stderr);
    print_workers(recorder, totals.seconds);
    (void)fputc('\n', stderr);
    text_table table = {2};
    table_cell(&table, "runs");
    table_cell(&table, "%" PRId64, totals.runs);
    table_fact(&table, "time", text_of_seconds(totals.seconds));
    table_fact(&table, "bytes moved", text_of_bytes((double)totals.bytes_moved));
    table_write(&table, "", stderr);
}

status profile_command(const command *command, const arguments *arguments)
{
    const char *trace = flag_value(arguments, FLAG_TRACE);
    bool profiles = flag_value(arguments, FLAG_PROFILE);
    if (!trace && !profiles)
        return command->run(arguments);
    weft_recorder *recorder = NULL;
    if (report(weft_recorder_create_for(arguments->ranks, trace, &recorder)))
        return STATUS_FAILED;
    weft_options_record(arguments->options, recorder);
    status status = command->run(arguments);
    if (!status)
        status = report(weft_recorder_finish(recorder));
    if (!status && profiles && !text_is_silent())
        print_profile(recorder);
    weft_recorder_free(recorder);
    return status;
}
