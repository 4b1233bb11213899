#include "src/cli/stop.h"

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

void stop_listen(void)
{
    /* A scheduler's signal may come twice: directly, and passed on by mpirun or a job script. */
    struct sigaction action = {.sa_handler = note_request, .sa_flags = SA_RESTART};
    (void)sigaction(SIGTERM, &action, NULL);
    (void)sigaction(SIGUSR1, &action, NULL);

    /* A shell shields its background jobs from the keyboard by ignoring SIGINT for them. */
    struct sigaction before;
    action.sa_flags |= (int)SA_RESETHAND;
    if (!sigaction(SIGINT, NULL, &before) && before.sa_handler != SIG_IGN)
        (void)sigaction(SIGINT, &action, NULL);
}

bool stop_is_requested(void)
{
    return atomic_load(&is_requested);
}
