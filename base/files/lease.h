/* Linux's read leases. While one is held, whoever opens the file for writing or truncates it, in
 * any process, waits until the lease is given up, or for 45 seconds. The system tells a thread of
 * this module, which takes the signal by waiting for it; so there is no signal handler.
 *
 * The caller keeps these calls apart with a lock of its own. */
#pragma once

#include <stdbool.h>

/* False for another user's file, one that is open for writing, and most network file systems.
 * `on_writer` is the same in every call, and is called on that thread when any lease is wanted. */
bool lease_take(int descriptor, void (*on_writer)(void));
bool lease_is_wanted(int descriptor);
/* Returns whether the lease had lasted until now, so that nobody can have written the file. */
bool lease_give_up(int descriptor);
