#include "base/files/lease.h"

#include <fcntl.h>
#include <semaphore.h>
#include <signal.h>
#include <unistd.h>

#include "base/fork.h"

/* A signal that is ignored by default, and so does no harm wherever it lands. */
enum { WRITER_SIGNAL = SIGURG, STACK_BYTES = 512 << 10 };

/* The thread that waits for the signal. It lives from the first lease until the process ends. */
static struct {
    void (*on_writer)(void);
    sem_t has_id;
    pid_t id;
    unsigned fork_depth;
} listener;

static void *listen_for_writers(void *unused)
{
    sigset_t awaited;
    (void)sigemptyset(&awaited);
    (void)sigaddset(&awaited, WRITER_SIGNAL);
    listener.id = gettid();
    (void)sem_post(&listener.has_id);
    for (int number = 0; !sigwait(&awaited, &number);)
        listener.on_writer();
    return unused;
}

static void start_listener(void (*on_writer)(void))
{
    listener.on_writer = on_writer;
    listener.id = 0;
    listener.fork_depth = fork_depth();
    (void)sem_init(&listener.has_id, 0, 0);
    pthread_attr_t attributes;
    pthread_t thread;
    sigset_t all, before;
    (void)pthread_attr_init(&attributes);
    (void)pthread_attr_setstacksize(&attributes, STACK_BYTES);
    (void)pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    (void)sigfillset(&all);
    (void)pthread_sigmask(SIG_SETMASK, &all, &before);
    bool is_started = !pthread_create(&thread, &attributes, listen_for_writers, NULL);
    while (is_started && sem_wait(&listener.has_id))
        continue;
    (void)pthread_sigmask(SIG_SETMASK, &before, NULL);
    (void)pthread_attr_destroy(&attributes);
}

bool lease_take(int descriptor, void (*on_writer)(void))
{
    if (!listener.id || listener.fork_depth != fork_depth())
        start_listener(on_writer);
    return listener.id && !fcntl(descriptor, F_SETSIG, WRITER_SIGNAL) &&
           !fcntl(descriptor, F_SETOWN_EX, &(struct f_owner_ex){F_OWNER_TID, listener.id}) &&
           !fcntl(descriptor, F_SETLEASE, F_RDLCK);
}

bool lease_is_wanted(int descriptor)
{
    return fcntl(descriptor, F_GETLEASE) != F_RDLCK;
}

bool lease_give_up(int descriptor)
{
    return !fcntl(descriptor, F_SETLEASE, F_UNLCK);
}
