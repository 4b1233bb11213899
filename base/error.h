/* Errors as values. NULL is success, and an error gains context on its way up. */
#pragma once

#include <stdarg.h>

#include "weft.h"

#define PRINTF_LIKE(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))

/* Returns from the enclosing function if `call` fails. */
#define TRY(call)                                                                                  \
    do {                                                                                           \
        weft_error *try_error = (call);                                                            \
        if (try_error)                                                                             \
            return try_error;                                                                      \
    } while (0)

/* The code of an error that unwinds work without failing it, as when lowering or a dry run needs a
 * value that is not there. Whoever started the work frees the error: no user sees this code. */
#define ERROR_STOPPED ((weft_code)-1)

weft_error *error_new(weft_code code, const char *format, ...) PRINTF_LIKE(2)
    __attribute__((returns_nonnull));
weft_error *error_newv(weft_code code, const char *format, va_list arguments)
    __attribute__((format(printf, 2, 0), returns_nonnull));
/* Allocates nothing, so it cannot fail. */
static inline weft_error *error_no_memory(void)
{
    extern weft_error error_out_of_memory;
    return &error_out_of_memory;
}
/* Takes `error`, and returns it with "CONTEXT: " in front. NULL stays NULL. */
weft_error *error_context(weft_error *error, const char *format, ...) PRINTF_LIKE(2);

/* Fails unless a caller's struct has zeros in its reserved room. Only a later version of weft.h can
 * have put anything there. */
#define CHECK_RESERVED(given) check_reserved((given)->reserved, sizeof(given)->reserved)
weft_error *check_reserved(const uint64_t *reserved, size_t bytes);
