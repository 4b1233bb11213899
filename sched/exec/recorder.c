#include "sched/exec/recorder.h"

#include <errno.h>
#include <jansson.h>
#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

#include "base/files/draft.h"
#include "base/fork.h"
#include "sched/mpi/ranks.h"

enum { MOST_NAMED_OPS = 8, TEXT_LIMIT = 256, BUFFER_BYTES = 64 << 10, TIME_DIGITS = 15 };

typedef struct worker_total {
    weft_worker_time figures;
    bool is_in_trace;
} worker_total;

struct weft_recorder {
    pthread_mutex_t lock;
    weft_error *failure;
    double origin;
    unsigned fork_depth; /* of the process that writes the trace */

    arena arena;
    table ops_by_name;
    weft_op_time **ops;
    size_t op_count, op_capacity;
    worker_total *workers;
    size_t worker_count, worker_capacity;
    weft_profile totals;

    weft_ranks *ranks;
    file_draft trace; /* on rank 0 */
    FILE *side_file;  /* on the other ranks: their events, until rank 0 gathers them */
    bool has_events;
    size_t buffered;
    char buffer[BUFFER_BYTES];
};

static void note_failure(weft_recorder *recorder, weft_error *error)
{
    if (recorder->failure)
        weft_error_free(error);
    else
        recorder->failure = error;
}

/* The trace */

static bool is_tracing(const weft_recorder *recorder)
{
    return recorder->trace.open || recorder->side_file;
}

static weft_error *side_file_error(void)
{
    return error_new(WEFT_IO, "cannot keep the trace in a temporary file: %s", strerror(errno));
}

static void flush(weft_recorder *recorder)
{
    if (!recorder->failure && !recorder->side_file)
        recorder->failure =
            file_draft_write(&recorder->trace, recorder->buffer, recorder->buffered);
    if (recorder->side_file &&
        fwrite(recorder->buffer, 1, recorder->buffered, recorder->side_file) != recorder->buffered)
        note_failure(recorder, side_file_error());
    recorder->buffered = 0;
}

static int put_bytes(const char *bytes, size_t size, void *context)
{
    weft_recorder *recorder = context;
    for (size_t i = 0; i < size; i++) {
        if (recorder->buffered == BUFFER_BYTES)
            flush(recorder);
        recorder->buffer[recorder->buffered++] = bytes[i];
    }
    return 0;
}

static void put_text(weft_recorder *recorder, const char *text)
{
    put_bytes(text, strlen(text), recorder);
}

/* Takes the object, which is NULL if memory ran out. */
static void put_event(weft_recorder *recorder, json_t *object)
{
    put_text(recorder, recorder->has_events ? ",\n" : "\n");
    recorder->has_events = true;
    if (!object || json_dump_callback(object, put_bytes, recorder,
                                      JSON_COMPACT | JSON_REAL_PRECISION(TIME_DIGITS)))
        note_failure(recorder, error_no_memory());
    json_decref(object);
}

/* A model's names are any bytes, and JSON's are UTF-8. */
static json_t *text_of(const char *name)
{
    json_t *text = json_string(name);
    if (text)
        return text;
    char plain[TEXT_LIMIT] = "";
    for (size_t i = 0; name[i] && i < sizeof plain - 1; i++)
        plain[i] = (char)(name[i] & 0x80 ? '?' : name[i]);
    return json_string(plain);
}

static const char *op_of(const prepared_step *prepared)
{
    return prepared->origin ? prepared->origin->op : primitive_names[prepared->step.primitive];
}

/* Names a list of calls by its ops, each once, such as "Conv+Relu". */
static json_t *name_of(const call_list *list)
{
    const char *ops[MOST_NAMED_OPS];
    char name[TEXT_LIMIT] = "";
    for (size_t i = 0, count = 0; i < list->count; i++) {
        const char *op = op_of(list->calls[i].prepared_step);
        size_t place = 0, used = strlen(name);
        while (place < count && strcmp(ops[place], op) != 0)
            place++;
        if (place < count)
            continue;
        (void)snprintf(name + used, sizeof name - used, "%s%s", count ? "+" : "",
                       count < MOST_NAMED_OPS ? op : "...");
        if (count == MOST_NAMED_OPS)
            break;
        ops[count++] = op;
    }
    return text_of(name);
}

static json_t *node_of(const call *call)
{
    return text_of(call->prepared_step->origin ? model_node_name(call->prepared_step->origin) : "");
}

static double microseconds(double nanoseconds)
{
    return round(nanoseconds) / 1e3;
}

static void trace_event(weft_recorder *recorder, const event *event, worker_total *worker)
{
    const char *kind = device_kind_name(event->kind);
    const call_list *list = event->calls;
    int rank = weft_ranks_own(recorder->ranks);
    if (!worker->is_in_trace)
        put_event(recorder, json_pack("{ss ss ss si si s{ss}}", "name", "thread_name", "cat", kind,
                                      "ph", "M", "pid", rank, "tid", event->worker, "args", "name",
                                      worker->figures.name));
    worker->is_in_trace = true;
    json_t *details =
        list ? json_pack("{so so sI}", "first_node", node_of(list->calls), "last_node",
                         node_of(list->calls + list->count - 1), "steps", (json_int_t)list->count)
             : json_object();
    if (event->has_home &&
        json_object_set_new(details, "numa",
                            json_pack("{si si}", "home", event->home, "worker", event->node)))
        note_failure(recorder, error_no_memory());
    put_event(recorder, json_pack("{so ss ss si si sf sf so}", "name",
                                  list ? name_of(list) : json_string("merge"), "cat", kind, "ph",
                                  "X", "pid", rank, "tid", event->worker, "ts",
                                  microseconds(event->start - recorder->origin), "dur",
                                  microseconds(event->end - event->start), "args", details));
}

/* The totals */

static worker_total *worker_for(weft_recorder *recorder, int worker, device_kind kind)
{
    const char *kind_name = device_kind_name(kind);
    for (size_t i = 0; i < recorder->worker_count; i++)
        if (recorder->workers[i].figures.id == worker &&
            recorder->workers[i].figures.kind == kind_name)
            return &recorder->workers[i];
    char label[TEXT_LIMIT];
    (void)snprintf(label, sizeof label, "%s %d", kind_name, worker);
    const char *name = arena_string(&recorder->arena, worker == CALLER ? "caller" : label);
    if (!name || !arena_reserve(&recorder->arena, &recorder->workers, &recorder->worker_capacity,
                                recorder->worker_count + 1, sizeof *recorder->workers)) {
        note_failure(recorder, error_no_memory());
        return NULL;
    }
    recorder->workers[recorder->worker_count] = (worker_total){{name, kind_name, worker}};
    return &recorder->workers[recorder->worker_count++];
}

static void count_op(weft_recorder *recorder, const char *name, double time)
{
    digest key = digest_of_text(name);
    weft_op_time *op = table_get(&recorder->ops_by_name, key);
    if (!op) {
        op = arena_copy(&recorder->arena, &(weft_op_time){arena_string(&recorder->arena, name)},
                        sizeof *op);
        if (!op || !op->op ||
            !arena_reserve(&recorder->arena, &recorder->ops, &recorder->op_capacity,
                           recorder->op_count + 1, sizeof op) ||
            !table_put(&recorder->ops_by_name, key, op)) {
            note_failure(recorder, error_no_memory());
            return;
        }
        recorder->ops[recorder->op_count++] = op;
    }
    op->steps++;
    op->seconds += time / 1e9;
}

static double work_of(const call *call)
{
    return load_work(step_load(&call->prepared_step->step));
}

static void count_ops(weft_recorder *recorder, const event *event)
{
    const call_list *list = event->calls;
    double time = event->end - event->start, work = 0;
    if (!list) {
        count_op(recorder, "merge", time);
        return;
    }
    for (size_t i = 0; i < list->count && !event->call_times; i++)
        work += work_of(&list->calls[i]);
    for (size_t i = 0; i < list->count; i++)
        count_op(recorder, op_of(list->calls[i].prepared_step),
                 event->call_times ? event->call_times[i] : time * work_of(&list->calls[i]) / work);
}

void recorder_add_worker(weft_recorder *recorder, int worker, device_kind kind)
{
    process_lock(&recorder->lock);
    (void)worker_for(recorder, worker, kind);
    process_unlock(&recorder->lock);
}

void recorder_add_event(weft_recorder *recorder, const event *event)
{
    process_lock(&recorder->lock);
    worker_total *worker = worker_for(recorder, event->worker, event->kind);
    if (worker) {
        worker->figures.tasks++;
        worker->figures.busy_seconds += (event->end - event->start) / 1e9;
        count_ops(recorder, event);
        if (is_tracing(recorder) && recorder->fork_depth == fork_depth())
            trace_event(recorder, event, worker);
    }
    process_unlock(&recorder->lock);
}

void recorder_add_run(weft_recorder *recorder, double time, int64_t bytes_moved)
{
    process_lock(&recorder->lock);
    recorder->totals.runs++;
    recorder->totals.seconds += time / 1e9;
    recorder->totals.bytes_moved += bytes_moved;
    process_unlock(&recorder->lock);
}

/* One trace for all ranks */

static weft_error *open_trace(weft_recorder *recorder, const char *path)
{
    int rank = weft_ranks_own(recorder->ranks);
    recorder->has_events = rank > 0;
    put_text(recorder, rank ? "" : "{\"traceEvents\":[");
    if (recorder->ranks)
        put_event(recorder,
                  json_pack("{ss ss ss si s{so}}", "name", "process_name", "cat", "cpu", "ph", "M",
                            "pid", rank, "args", "name", json_sprintf("rank %d", rank)));
    if (!rank)
        return file_draft_open(&recorder->trace, path);
    recorder->side_file = tmpfile();
    return recorder->side_file ? NULL : side_file_error();
}

/* Receives a buffer of events from `peer`, or sends one if `peer` is rank 0. Returns false after
 * the last buffer, which is empty. */
static bool pass_buffer(weft_recorder *recorder, int peer)
{
    const network *network = recorder->ranks->network;
    if (peer) {
        network->receive(peer, &recorder->buffered, sizeof recorder->buffered);
        network->complete();
        network->receive(peer, recorder->buffer, recorder->buffered);
    } else {
        recorder->buffered = fread(recorder->buffer, 1, BUFFER_BYTES, recorder->side_file);
        network->send(peer, &recorder->buffered, sizeof recorder->buffered);
        network->complete();
        network->send(peer, recorder->buffer, recorder->buffered);
    }
    network->complete();
    return recorder->buffered;
}

static void gather_events(weft_recorder *recorder)
{
    flush(recorder);
    if (recorder->side_file && fseek(recorder->side_file, 0, SEEK_SET))
        note_failure(recorder, side_file_error());
    recorder->failure = weft_ranks_agree(recorder->ranks, recorder->failure);
    if (recorder->failure)
        return;
    while (recorder->side_file && pass_buffer(recorder, 0))
        ;
    for (int peer = 1; !recorder->side_file && peer < weft_ranks_count(recorder->ranks); peer++)
        while (pass_buffer(recorder, peer))
            flush(recorder);
    if (recorder->side_file && ferror(recorder->side_file))
        note_failure(recorder, side_file_error());
    recorder->failure = weft_ranks_agree(recorder->ranks, recorder->failure);
}

static void close_side_file(weft_recorder *recorder)
{
    if (recorder->side_file)
        (void)fclose(recorder->side_file);
    recorder->side_file = NULL;
}

/* The functions of weft.h */

weft_error *weft_recorder_create_for(weft_ranks *ranks, const char *trace_path,
                                     weft_recorder **recorder)
{
    *recorder = memory_zeroed(1, sizeof **recorder);
    if (!*recorder)
        return weft_ranks_agree(ranks, error_no_memory());
    (*recorder)->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    (*recorder)->fork_depth = fork_depth();
    (*recorder)->ranks = ranks;
    /* Machines' clocks differ, but all ranks leave a status exchange at about the same time. */
    weft_error *error =
        weft_ranks_agree(ranks, trace_path ? open_trace(*recorder, trace_path) : NULL);
    (*recorder)->origin = clock_nanoseconds();
    if (error) {
        weft_recorder_free(*recorder);
        *recorder = NULL;
    }
    return error;
}

weft_error *weft_recorder_create(const char *trace_path, weft_recorder **recorder)
{
    return weft_recorder_create_for(NULL, trace_path, recorder);
}

weft_error *weft_recorder_finish(weft_recorder *recorder)
{
    if (recorder->fork_depth != fork_depth() && is_tracing(recorder))
        return error_new(WEFT_INVALID, "the trace belongs to the parent of this process");
    process_lock(&recorder->lock);
    if (recorder->ranks && is_tracing(recorder))
        gather_events(recorder);
    close_side_file(recorder);
    if (recorder->trace.open) {
        put_text(recorder, "\n]}\n");
        flush(recorder);
        if (!recorder->failure)
            recorder->failure = file_drafts_commit(&recorder->trace, 1);
        file_draft_free(&recorder->trace);
        recorder->trace = (file_draft){0};
    }
    weft_error *error = recorder->failure;
    recorder->failure = NULL;
    process_unlock(&recorder->lock);
    return error;
}

void weft_recorder_free(weft_recorder *recorder)
{
    if (!recorder)
        return;
    close_side_file(recorder);
    file_draft_free(&recorder->trace);
    weft_error_free(recorder->failure);
    table_free(&recorder->ops_by_name);
    arena_free(&recorder->arena);
    pthread_mutex_destroy(&recorder->lock);
    memory_free(recorder);
}

weft_profile weft_recorder_totals(weft_recorder *recorder)
{
    process_lock(&recorder->lock);
    weft_profile totals = recorder->totals;
    process_unlock(&recorder->lock);
    return totals;
}

bool weft_recorder_op_at(weft_recorder *recorder, size_t index, weft_op_time *op)
{
    process_lock(&recorder->lock);
    bool exists = index < recorder->op_count;
    if (exists)
        *op = *recorder->ops[index];
    process_unlock(&recorder->lock);
    return exists;
}

bool weft_recorder_worker_at(weft_recorder *recorder, size_t index, weft_worker_time *worker)
{
    process_lock(&recorder->lock);
    bool exists = index < recorder->worker_count;
    if (exists) {
        *worker = recorder->workers[index].figures;
        worker->idle_seconds = fmax(recorder->totals.seconds - worker->busy_seconds, 0);
    }
    process_unlock(&recorder->lock);
    return exists;
}
