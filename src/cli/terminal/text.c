#include "src/cli/terminal/text.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

static bool is_silent;
static char last_note[2048];

void *must_have(void *memory)
{
    if (memory)
        return memory;
    (void)fputs("weft: out of memory\n", stderr);
    _Exit(STATUS_FAILED);
}

void *allocate(size_t count, size_t size)
{
    return must_have(calloc(count ? count : 1, size));
}

char *text_format_list(const char *format, va_list arguments)
{
    char *text = NULL;
    return must_have(vasprintf(&text, format, arguments) < 0 ? NULL : text);
}

char *text_format(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    char *text = text_format_list(format, arguments);
    va_end(arguments);
    return text;
}

void text_append(char **text, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    char *end = text_format_list(format, arguments);
    va_end(arguments);
    char *joined = text_format("%s%s", *text ? *text : "", end);
    free(end);
    free(*text);
    *text = joined;
}

void text_list_once(char **list, const char *item)
{
    if (!*list || !strstr(*list, item))
        text_append(list, "%s%s", *list ? ", " : "", item);
}

static bool is_printable(uint32_t code)
{
    /* Controls; line separators and the marks that reorder text; surrogates; non-characters. */
    static const uint32_t barred[][2] = {{0, 0x1f},        {0x7f, 0x9f},     {0x2028, 0x202e},
                                         {0x2066, 0x2069}, {0xd800, 0xdfff}, {0xfffe, 0xffff}};
    for (size_t i = 0; i < LENGTH_OF(barred); i++)
        if (code >= barred[i][0] && code <= barred[i][1])
            return false;
    return code <= 0x10ffff;
}

size_t printable_length(const char *text)
{
    static const uint32_t lowest[] = {[2] = 0x80, 0x800, 0x10000};
    const unsigned char *bytes = (const unsigned char *)text;
    if (bytes[0] < 0x80)
        return is_printable(bytes[0]);
    if (bytes[0] < 0xc0 || bytes[0] >= 0xf8)
        return 0;
    size_t length = 2 + (bytes[0] >= 0xe0) + (bytes[0] >= 0xf0);
    uint32_t code = bytes[0] & (0x7fU >> length);
    for (size_t i = 1; i < length; i++) {
        if ((bytes[i] & 0xc0) != 0x80)
            return 0;
        code = code << 6 | (bytes[i] & 0x3f);
    }
    return code >= lowest[length] && is_printable(code) ? length : 0;
}

char *text_printable(const char *text)
{
    enum { ESCAPE_SIZE = sizeof "\\xNN" };
    char *result = allocate(strlen(text) + 1, ESCAPE_SIZE);
    for (char *end = result; *text;) {
        size_t length = printable_length(text);
        if (length) {
            end = mempcpy(end, text, length);
            text += length;
        } else {
            end += snprintf(end, ESCAPE_SIZE, "\\x%02x", (unsigned char)*text++);
        }
    }
    return result;
}

__attribute__((format(printf, 2, 0))) static void write_line(FILE *stream, const char *format,
                                                             va_list arguments)
{
    char *raw = text_format_list(format, arguments);
    char *line = text_printable(raw);
    if (stream == stderr) {
        (void)fflush(stdout); /* keeps the order where both go to one file */
        (void)snprintf(last_note, sizeof last_note, "%s", raw);
    }
    if (!is_silent)
        (void)fprintf(stream, "%s%s\n", stream == stderr ? "weft: " : "", line);
    free(line);
    free(raw);
}

void text_silence(void)
{
    is_silent = true;
    must_have(freopen("/dev/null", "w", stdout));
}

bool text_is_silent(void)
{
    return is_silent;
}

const char *text_last_note(void)
{
    return last_note;
}

void say(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    write_line(stdout, format, arguments);
    va_end(arguments);
}

void note(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    write_line(stderr, format, arguments);
    va_end(arguments);
}

status fail(status status, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    write_line(stderr, format, arguments);
    va_end(arguments);
    return status;
}

status report(weft_error *error)
{
    if (!error)
        return STATUS_OK;
    note("%s", weft_error_text(error));
    weft_error_free(error);
    return STATUS_FAILED;
}

char *text_of_port(const weft_port *port)
{
    char *text =
        text_format("%s%s%s%s%s", port->is_optional ? "optional " : "",
                    port->is_sequence ? "sequence of " : "", port->is_sparse ? "sparse " : "",
                    port->dtype == WEFT_UNDEFINED ? "any type" : weft_dtype_name(port->dtype),
                    port->shape.rank < 0 ? ", any shape" : " [");
    if (port->shape.rank < 0)
        return text;
    for (int axis = 0; axis < port->shape.rank; axis++) {
        const char *comma = axis ? "," : "";
        if (port->shape.dims[axis] >= 0)
            text_append(&text, "%s%" PRId64, comma, port->shape.dims[axis]);
        else
            text_append(&text, "%s%s", comma, port->symbols[axis] ? port->symbols[axis] : "?");
    }
    text_append(&text, "]");
    return text;
}

weft_tensor *elements_of(const weft_tensor *tensor)
{
    bool is_sparse = tensor->dtype == WEFT_SPARSE && tensor->data;
    return is_sparse ? &((weft_sparse *)tensor->data)->values : (weft_tensor *)tensor;
}

char *text_of_tensor(const weft_tensor *tensor)
{
    if (tensor->dtype == WEFT_NONE)
        return text_format("none");
    return text_of_port(&(weft_port){.dtype = elements_of(tensor)->dtype,
                                     .shape = tensor->shape,
                                     .is_sparse = tensor->dtype == WEFT_SPARSE});
}

char *text_of_op(const char *domain, const char *op)
{
    return text_format("%s%s%s", domain, *domain ? "." : "", op);
}

char *text_of_bytes(double bytes)
{
    static const char *const units[] = {"bytes", "KiB", "MiB", "GiB", "TiB"};
    size_t unit = 0;
    for (; bytes >= 1024 && unit + 1 < LENGTH_OF(units); unit++)
        bytes /= 1024;
    return text_format("%.*f %s", unit > 0, bytes, units[unit]);
}

char *text_of_seconds(double seconds)
{
    if (seconds < 1e-3)
        return text_format("%.1f us", seconds * 1e6);
    return seconds < 1 ? text_format("%.2f ms", seconds * 1e3) : text_format("%.3f s", seconds);
}
