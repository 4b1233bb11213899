/* How the command meets its terminal. This file has its messages and the text that goes into them.
 * table.h aligns columns, progress.h shows a long job's progress, signals.h handles signals,
 * timing.h is the clock, and names.h a map of names.
 *
 * Names come from files, so whatever is printed through here has its control characters and broken
 * UTF-8 written as \xNN. Unlike the library, the command ends at once when a small allocation
 * fails. */
#pragma once

#include <stdarg.h>
#include <stdio.h>

#include "weft.h"

#define FORMAT(index) __attribute__((format(printf, index, (index) + 1)))
#define LENGTH_OF(array) (sizeof(array) / sizeof *(array))

typedef enum status {
    STATUS_OK,
    STATUS_FAILED,
    STATUS_USAGE,
    STATUS_STOPPED = 75 /* EX_TEMPFAIL: the job saved its state, and can be resumed */
} status;

/* Prints a line on stdout. */
void say(const char *format, ...) FORMAT(1);
/* Prints a line on stderr, after the program's name. */
void note(const char *format, ...) FORMAT(1);
/* Notes why the command ends, and returns `status`. */
status fail(status status, const char *format, ...) FORMAT(2);
/* Notes and frees an error. NULL gives STATUS_OK. */
status report(weft_error *error);
/* For all ranks but the first: from now on stdout is discarded, and notes are only remembered. */
void text_silence(void);
bool text_is_silent(void);
const char *text_last_note(void);

/* Returns `memory`, or ends the program if it is NULL. */
void *must_have(void *memory) __attribute__((returns_nonnull));
void *allocate(size_t count, size_t size) __attribute__((returns_nonnull));

/* The caller frees each of these strings. */
char *text_format(const char *format, ...) FORMAT(1) __attribute__((returns_nonnull));
char *text_format_list(const char *format, va_list arguments) __attribute__((format(printf, 1, 0)));
/* Replaces `*text`, which may be NULL, by a longer string. */
void text_append(char **text, const char *format, ...) FORMAT(2);
/* Appends to a list with commas, unless it has that text already. */
void text_list_once(char **list, const char *item);
char *text_printable(const char *text);
char *text_of_port(const weft_port *port);       /* float32 [batch,3] */
char *text_of_tensor(const weft_tensor *tensor); /* float32 [8,3] */
char *text_of_op(const char *domain, const char *op);
char *text_of_bytes(double bytes); /* 1.5 GiB */
char *text_of_seconds(double seconds);

/* The length in bytes of the character at `text`, or 0 if it is not printable UTF-8. */
size_t printable_length(const char *text);

/* The values of a sparse matrix, or else the tensor itself. */
weft_tensor *elements_of(const weft_tensor *tensor);
