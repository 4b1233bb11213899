#include "base/fork.h"

/* fork_hold takes this lock for reading, and a fork takes it for writing. It prefers the writer, so
 * that busy workers cannot starve a fork. */
static pthread_rwlock_t gate = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
static unsigned depth;

static _Thread_local unsigned holds;
/* The handlers may be registered several times. This counts those that a fork has entered. */
static _Thread_local unsigned handlers;

unsigned fork_depth(void)
{
    return depth;
}

void fork_hold(void)
{
    if (holds++ == 0 && !handlers)
        pthread_rwlock_rdlock(&gate);
}

void fork_release(void)
{
    if (--holds == 0 && !handlers)
        pthread_rwlock_unlock(&gate);
}

void process_lock(pthread_mutex_t *mutex)
{
    fork_hold();
    pthread_mutex_lock(mutex);
}

void process_unlock(pthread_mutex_t *mutex)
{
    pthread_mutex_unlock(mutex);
    fork_release();
}

/* A thread that forks between its own fork_hold and fork_release cannot wait for itself. Only
 * libraries such as MPI do that, and they call exec next. */
static void before_fork(void)
{
    if (handlers++ == 0 && !holds)
        pthread_rwlock_wrlock(&gate);
}

static void in_parent(void)
{
    if (--handlers == 0 && !holds)
        pthread_rwlock_unlock(&gate);
}

static void in_child(void)
{
    if (--handlers)
        return;
    depth++;
    gate = (pthread_rwlock_t)PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
    if (holds)
        pthread_rwlock_rdlock(&gate);
}

/* Before a fork, the handlers that were registered last run first. */
__attribute__((constructor)) void fork_handle_first(void)
{
    (void)pthread_atfork(before_fork, in_parent, in_child);
}
