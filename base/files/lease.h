/* Linux's read leases. While one is held, whoever opens the file for writing or truncates it, in
 * any process, waits until the lease is given up, or for 45 seconds. The system announces a writer
 * by a signal, which a thread of this module takes with sigwait, so no signal handler is installed.
 *
 * The caller serialises these calls with a lock of its own. */
#pragma once

#include <stdbool.h>

/* Fails for another user's file, for one that is open for writing, and on most network file
 * systems. `on_writer` must be the same in every call. The module's thread calls it when a writer
 * waits for any lease. */
bool lease_take(int descriptor, void (*on_writer)(void));
bool lease_is_wanted(int descriptor);
/* Returns whether the lease had lasted until now, so that nobody can have written the file. */
bool lease_give_up(int descriptor);
