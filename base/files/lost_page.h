/* Catches the SIGBUS that comes of reading a mapped page which its file no longer has. Any other
 * SIGBUS goes on to the handler that the program had before, or ends it as it would have. */
#pragma once

#include <stdbool.h>

/* Installs the handler, once. `mend` must be the same in every call. It runs on the thread that
 * read the address, and returns whether the address can be read now. The caller serialises these
 * calls with a lock of its own. */
void lost_pages_catch(bool (*mend)(const void *address));
