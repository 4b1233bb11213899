/* What a child of fork inherits: all of the memory, and none of the other threads.
 *
 * A lock that one of those threads held would stay locked in the child for good. So a fork waits
 * until no thread holds a lock of the whole process, be it weft's or a library's. An object with
 * threads or locks of its own notes fork_depth when it is made, to know when it is inherited. */
#pragma once

#include <pthread.h>

/* The number of forks between the process that loaded weft and this one. */
unsigned fork_depth(void);

/* Between these two calls, a fork in any other thread waits. Pairs may nest. Between them, a thread
 * must not run the user's code, nor wait for a thread that has yet to call fork_hold. */
void fork_hold(void);
void fork_release(void);

/* These lock and unlock a process-wide mutex, and hold off forks while it is locked. */
void process_lock(pthread_mutex_t *mutex);
void process_unlock(pthread_mutex_t *mutex);

/* Call this after loading a library that has fork handlers, so that they too wait for the holds. */
void fork_handle_first(void);
