#include "base/error.h"

#include <stdio.h>

#include "base/memory.h"

struct weft_error {
    weft_code code;
    const char *text;
};

weft_error error_out_of_memory = {WEFT_MEMORY, "out of memory"};

weft_error *error_newv(weft_code code, const char *format, va_list arguments)
{
    va_list measured;
    va_copy(measured, arguments);
    int length = vsnprintf(NULL, 0, format, measured);
    va_end(measured);
    weft_error *error = length < 0 ? NULL : memory_zeroed(1, sizeof *error + (size_t)length + 1);
    if (!error)
        return error_no_memory();
    char *text = (char *)(error + 1);
    (void)vsnprintf(text, (size_t)length + 1, format, arguments);
    /* Names come from files, and must not drive the terminal that shows the message. */
    for (char *letter = text; *letter; letter++)
        if ((unsigned char)*letter < ' ' || *letter == '\x7f')
            *letter = '?';
    *error = (weft_error){code, text};
    return error;
}

weft_error *error_new(weft_code code, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    weft_error *error = error_newv(code, format, arguments);
    va_end(arguments);
    return error;
}

weft_error *weft_error_create(weft_code code, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    /* A failure must not have the code of success. */
    weft_error *error = error_newv(code == WEFT_OK ? WEFT_INVALID : code, format, arguments);
    va_end(arguments);
    return error;
}

weft_error *error_context(weft_error *error, const char *format, ...)
{
    if (!error)
        return NULL;
    va_list arguments;
    va_start(arguments, format);
    weft_error *context = error_newv(error->code, format, arguments);
    va_end(arguments);
    if (context == error_no_memory())
        return error;
    weft_error *joined = error_new(error->code, "%s: %s", context->text, error->text);
    weft_error_free(context);
    if (joined == error_no_memory())
        return error;
    weft_error_free(error);
    return joined;
}

weft_code weft_error_code(const weft_error *error)
{
    return error ? error->code : WEFT_OK;
}

const char *weft_error_text(const weft_error *error)
{
    return error ? error->text : "no error";
}

void weft_error_free(weft_error *error)
{
    if (error != error_no_memory())
        memory_free(error);
}

weft_error *check_reserved(const uint64_t *reserved, size_t bytes)
{
    for (size_t i = 0; i < bytes / sizeof *reserved; i++)
        if (reserved[i])
            return error_new(WEFT_UNSUPPORTED, "a struct's reserved room is not zero: it is "
                                               "uninitialised, or it needs a later weft");
    return NULL;
}
