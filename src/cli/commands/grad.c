/* weft grad: makes a model compute gradients, and writes or checks it. */
#include <stdlib.h>
#include <string.h>

#include "src/cli/commands/commands.h"
#include "src/cli/commands/grad_check.h"
#include "src/cli/common/overwrite.h"
#include "src/cli/common/ranks.h"

/* The names in all of the lists, ended by NULL. One block holds the array and the strings. */
static char **split_names(const word_list *lists)
{
    size_t room = 1;
    for (size_t i = 0; i < lists->count; i++)
        room += strlen(lists->words[i]) + 1;
    char **names = allocate(room, sizeof *names + 1);
    char **name = names;
    char *end = (char *)(names + room);
    for (size_t i = 0; i < lists->count; i++, end++) {
        *name++ = end;
        for (const char *letter = lists->words[i]; *letter; letter++) {
            if (*letter == ',') {
                *name++ = ++end;
                continue;
            }
            letter += letter[0] == '\\' && letter[1] == ',';
            *end++ = *letter;
        }
    }
    return names;
}

static bool is_static(const weft_port *port)
{
    for (int axis = 0; axis < port->shape.rank; axis++)
        if (port->shape.dims[axis] < 0)
            return false;
    return port->shape.rank >= 0 && port->dtype != WEFT_UNDEFINED;
}

/* Whether the error is about the cotangent's shape. That is copied from the declaration of the
 * value, which may be out of date, so only a real run can refuse it. */
static bool is_stale_cotangent(const weft_error *error)
{
    return error && strstr(weft_error_text(error), "(ApplyCotangent)");
}

/* Gradients are expanded only once shapes are known. Where the model declares them all, an op with
 * no gradient can be reported now, and not by whoever runs the file. */
static weft_error *plan_if_static(weft_session *session, const weft_model *model)
{
    weft_binding *inputs = allocate(weft_model_input_count(model), sizeof *inputs);
    size_t count = 0;
    bool known = true;
    for (size_t i = 0; i < weft_model_input_count(model); i++) {
        const weft_port *port = weft_model_input(model, i);
        if (port->has_default)
            continue;
        known = known && is_static(port);
        inputs[count++] = (weft_binding){port->name, {port->dtype, port->shape}};
    }
    weft_error *error = known ? weft_session_prepare(session, inputs, count) : NULL;
    free(inputs);
    /* The file may be meant for a machine with more memory. */
    if (weft_error_code(error) != WEFT_MEMORY && !is_stale_cotangent(error))
        return error;
    weft_error_free(error);
    return NULL;
}

static status write_gradient(const weft_model *model, const arguments *arguments, const char *path)
{
    weft_session *session = NULL;
    weft_error *error = weft_session_create(model, arguments->options, &session);
    if (!error)
        error = plan_if_static(session, model);
    weft_session_free(session);
    if (!error && is_first_rank(arguments))
        error = weft_model_save(model, path);
    return report(error);
}

status command_grad(const arguments *arguments)
{
    const char *path = flag_value(arguments, FLAG_FILE);
    bool check = flag_value(arguments, FLAG_CHECK);
    if (!path && !check)
        return fail(STATUS_USAGE, "missing --output FILE or --check; see 'weft grad --help'");
    flag_id needs_check = flag_value(arguments, FLAG_INPUT) ? FLAG_INPUT : FLAG_BATCH;
    if (!check && flag_value(arguments, needs_check))
        return fail(STATUS_USAGE, "--%s is only for --check; see 'weft grad --help'",
                    flag_name(needs_check));
    char **wrt = split_names(&arguments->flags[FLAG_WRT]);
    grad_request request = {arguments, arguments->operands.words[0], flag_value(arguments, FLAG_OF),
                            flag_value(arguments, FLAG_COTANGENT), (const char *const *)wrt};
    weft_model *model = NULL;
    status status = overwrite_load_model(arguments, &model);
    if (!status)
        status = report(weft_grad(model, request.of, request.wrt, request.cotangent));
    if (!status && check)
        status = grad_check(&request, model);
    if (!status && path)
        status = write_gradient(model, arguments, path);
    weft_model_free(model);
    free(wrt);
    return status;
}
