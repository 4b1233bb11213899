/* weft check: runs test cases in ONNX's layout. The functions that test something return NULL for a
 * pass, or else the reason for the failure, which the caller frees. */
#include <dirent.h>
#include <errno.h>
#include <jansson.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "src/cli/commands/commands.h"
#include "src/cli/common/bindings.h"
#include "src/cli/common/compare.h"
#include "src/cli/common/overwrite.h"

/* How far cases are sought below a given folder. This also ends a circle of links. */
enum { DEEPEST_SEARCH = 3 };

typedef struct tally {
    const arguments *arguments;
    size_t passed, failed;
} tally;

typedef struct test_case {
    const arguments *arguments;
    const char *folder;
    tolerance tolerance;
    weft_model *model;
    weft_session *session;
} test_case;

/* A folder's entries, with numbers in their natural order. `count` is -1 on an error. */
typedef struct folder_entries {
    struct dirent **entries;
    int count;
} folder_entries;

static int is_visible(const struct dirent *entry)
{
    return entry->d_name[0] != '.';
}

static int is_data_set(const struct dirent *entry)
{
    static const char prefix[] = "test_data_set_";
    return !strncmp(entry->d_name, prefix, strlen(prefix));
}

static folder_entries list_folder(const char *folder, int (*keep)(const struct dirent *))
{
    folder_entries listing = {0};
    listing.count = scandir(folder, &listing.entries, keep, versionsort);
    return listing;
}

static void listing_free(folder_entries *listing)
{
    for (int i = 0; i < listing->count; i++)
        free(listing->entries[i]);
    free(listing->entries);
}

/* Frees the error, and returns a copy of its text. NULL gives NULL. */
static char *reason_of(weft_error *error)
{
    char *reason = error ? text_format("%s", weft_error_text(error)) : NULL;
    weft_error_free(error);
    return reason;
}

/* How many of ROLE_0.pb, ROLE_1.pb and so on exist. */
static size_t count_files(const char *folder, const char *role)
{
    for (size_t count = 0;; count++) {
        char *path = text_format("%s/%s_%zu.pb", folder, role, count);
        bool found = !access(path, F_OK);
        free(path);
        if (!found)
            return count;
    }
}

static char *read_next(const test_case *test, const char *folder, const char *role,
                       const weft_port *port, bindings *tensors)
{
    char *path = text_format("%s/%s_%zu.pb", folder, role, tensors->count);
    weft_tensor *tensor = bindings_add(tensors, port->name);
    char *reason = reason_of(overwrite_check_trace(test->arguments, path));
    if (!reason)
        reason = reason_of(weft_tensor_load_for(path, port, tensor));
    /* ONNX's older cases hold bfloat16 as its bits. */
    if (port->dtype == WEFT_BFLOAT16 && tensor->dtype == WEFT_UINT16)
        tensor->dtype = WEFT_BFLOAT16;
    free(path);
    return reason;
}

/* The files go to the inputs in order: to those without a default, unless there are more files. */
static char *read_inputs(const test_case *test, const char *folder, bindings *inputs)
{
    const weft_model *model = test->model;
    size_t count = weft_model_input_count(model), files = count_files(folder, "input");
    size_t required = 0;
    if (files > count)
        return text_format("expected at most %zu input files, got %zu", count, files);
    for (size_t i = 0; i < count; i++)
        required += !weft_model_input(model, i)->has_default;
    char *reason = NULL;
    for (size_t i = 0; i < count && inputs->count < files && !reason; i++) {
        const weft_port *port = weft_model_input(model, i);
        if (!port->has_default || files > required)
            reason = read_next(test, folder, "input", port, inputs);
    }
    return reason;
}

static char *read_expected(const test_case *test, const char *folder, bindings *expected)
{
    const weft_model *model = test->model;
    size_t count = weft_model_output_count(model), files = count_files(folder, "output");
    if (files != count)
        return text_format("expected %zu output files, got %zu", count, files);
    char *reason = NULL;
    for (size_t i = 0; i < count && !reason; i++)
        reason = read_next(test, folder, "output", weft_model_output(model, i), expected);
    return reason;
}

static char *compare_outputs(const test_case *test, const bindings *expected,
                             const bindings *outputs)
{
    for (size_t i = 0; i < expected->count; i++) {
        const char *name = expected->items[i].name;
        char *difference = compare_tensors(&expected->items[i].tensor, bindings_find(outputs, name),
                                           test->tolerance);
        if (difference) {
            char *reason = text_format("output '%s': %s", name, difference);
            free(difference);
            return reason;
        }
    }
    return NULL;
}

static char *test_data_set(const test_case *test, const char *name)
{
    char *folder = text_format("%s/%s", test->folder, name);
    bindings inputs = {0};
    bindings outputs = {0};
    bindings expected = {0};
    bindings_add_outputs(&outputs, test->model);
    char *reason = read_inputs(test, folder, &inputs);
    if (!reason)
        reason = reason_of(bindings_run(test->session, &inputs, &outputs));
    if (!reason)
        reason = read_expected(test, folder, &expected);
    if (!reason)
        reason = compare_outputs(test, &expected, &outputs);
    bindings_free(&expected);
    bindings_free(&outputs);
    bindings_free(&inputs);
    free(folder);
    return reason;
}

static char *test_data_sets(const test_case *test)
{
    folder_entries sets = list_folder(test->folder, is_data_set);
    char *reason = sets.count > 0 ? NULL : text_format("there is no test_data_set_* folder");
    for (int i = 0; i < sets.count && !reason; i++) {
        char *cause = test_data_set(test, sets.entries[i]->d_name);
        if (cause)
            reason = text_format("%s: %s", sets.entries[i]->d_name, cause);
        free(cause);
    }
    listing_free(&sets);
    return reason;
}

static char *read_tolerance(test_case *test)
{
    tolerance *tolerance = &test->tolerance;
    char *path = text_format("%s/data.json", test->folder);
    char *reason = reason_of(overwrite_check_trace(test->arguments, path));
    if (!reason && !access(path, F_OK)) {
        json_error_t problem;
        json_t *data = json_load_file(path, 0, &problem);
        if (!data || json_unpack_ex(data, &problem, 0, "{s?F s?F}", "rtol", &tolerance->relative,
                                    "atol", &tolerance->absolute))
            reason = text_format("%s: %s", path, problem.text);
        json_decref(data);
    }
    free(path);
    return reason;
}

static char *read_model(test_case *test)
{
    char *path = text_format("%s/model.onnx", test->folder);
    weft_error *error = model_load(test->arguments, path, &test->model);
    const char *file = path;
    for (size_t i = 0; !error && file; file = weft_model_data_file_at(test->model, i++))
        error = overwrite_check_trace(test->arguments, file);
    free(path);
    return reason_of(error);
}

static char *test_folder(const char *folder, const arguments *arguments)
{
    test_case test = {arguments, folder, ONNX_TOLERANCE};
    char *reason = read_tolerance(&test);
    if (!reason)
        reason = read_model(&test);
    if (!reason)
        reason = reason_of(weft_session_create(test.model, arguments->options, &test.session));
    if (!reason)
        reason = test_data_sets(&test);
    weft_session_free(test.session);
    weft_model_free(test.model);
    return reason;
}

/* Counts a case, and prints and frees the reason if it failed. */
static void record(tally *tally, const char *name, char *reason)
{
    if (!reason) {
        tally->passed++;
        return;
    }
    tally->failed++;
    say("FAIL %s: %s", name, reason);
    (void)fflush(stdout);
    free(reason);
}

/* Any part of a case makes it one, so that a case with parts missing fails and is not skipped. */
static int is_part_of_case(const struct dirent *entry)
{
    return !strcmp(entry->d_name, "model.onnx") || is_data_set(entry);
}

static bool is_case(const char *folder)
{
    folder_entries parts = list_folder(folder, is_part_of_case);
    bool unreadable = parts.count < 0 && errno == EACCES;
    listing_free(&parts);
    return parts.count > 0 || unreadable;
}

/* Runs the cases below a folder. A case's name is its path, less the first `root_length` bytes. */
static void search(tally *tally, const char *folder, size_t root_length, int depth)
{
    folder_entries children = list_folder(folder, is_visible);
    for (int i = 0; i < children.count; i++) {
        char *path = text_format("%s/%s", folder, children.entries[i]->d_name);
        if (is_case(path))
            record(tally, path + root_length + 1, test_folder(path, tally->arguments));
        else if (depth < DEEPEST_SEARCH)
            search(tally, path, root_length, depth + 1);
        free(path);
    }
    listing_free(&children);
}

static void check_operand(tally *tally, const char *operand)
{
    char *folder = text_format("%s", operand);
    for (size_t length = strlen(folder); length > 1 && folder[length - 1] == '/'; length--)
        folder[length - 1] = '\0';
    size_t before = tally->passed + tally->failed;
    if (access(folder, F_OK))
        record(tally, folder, text_format("%s", strerror(errno)));
    else if (is_case(folder))
        record(tally, basename(folder), test_folder(folder, tally->arguments));
    else
        search(tally, folder, strlen(folder), 1);
    if (tally->passed + tally->failed == before)
        record(tally, folder, text_format("no folder here holds a model.onnx"));
    free(folder);
}

status command_check(const arguments *arguments)
{
    if (overwrite_check(arguments, NULL, NULL, NULL) ||
        report(weft_workers_hold(arguments->options)))
        return STATUS_FAILED;
    tally tally = {arguments};
    for (size_t i = 0; i < arguments->operands.count; i++)
        check_operand(&tally, arguments->operands.words[i]);
    weft_workers_release();
    say("%zu passed, %zu failed", tally.passed, tally.failed);
    return tally.failed ? STATUS_FAILED : STATUS_OK;
}
