#include "src/cli/terminal/stop.h"

#include <signal.h>
#include <stdatomic.h>
#include <stddef.h>

/* Any thread may take the signal. */
static atomic_bool is_requested;

static void note_request(int number)
{
    (void)number;
    atomic_store(&is_requested, true);
}

/* nohup, and a shell for its background jobs, shield a job from a signal by ignoring it. */
static void listen_unless_ignored(int number, const struct sigaction *action)
{
    struct sigaction before;
    if (!sigaction(number, NULL, &before) && before.sa_handler != SIG_IGN)
        (void)sigaction(number, action, NULL);
}

void stop_listen(void)
{
    /* A signal to the whole pipeline ends the reader of the output first. */
    (void)signal(SIGPIPE, SIG_IGN);

    /* A scheduler's signal may come twice: directly, and passed on by mpirun or a job script. */
    struct sigaction action = {.sa_handler = note_request, .sa_flags = SA_RESTART};
    (void)sigaction(SIGTERM, &action, NULL);
    (void)sigaction(SIGUSR1, &action, NULL);
    listen_unless_ignored(SIGHUP, &action);
    action.sa_flags |= (int)SA_RESETHAND;
    listen_unless_ignored(SIGINT, &action);
}

bool stop_is_requested(void)
{
    return atomic_load(&is_requested);
}
