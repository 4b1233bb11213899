#include "src/cli/terminal/signals.h"

#include <signal.h>
#include <stdatomic.h>
#include <unistd.h>

#include "src/cli/terminal/text.h"

typedef struct temporary_file {
    char *path;
    struct temporary_file *next;
} temporary_file;

static const int signals[] = {SIGHUP, SIGINT, SIGTERM};

/* Any thread may take a signal at any time, so the list is never freed. */
static _Atomic(temporary_file *) files;
static atomic_int deferred_signal;
static atomic_bool is_stop_requested;

/* nohup, and a shell for its background jobs, shield a job from a signal by ignoring it. */
static void listen_unless_ignored(int number, const struct sigaction *action)
{
    struct sigaction before;
    if (!sigaction(number, NULL, &before) && before.sa_handler != SIG_IGN)
        (void)sigaction(number, action, NULL);
}

static void handle_once(void (*handler)(int))
{
    struct sigaction action = {.sa_handler = handler, .sa_flags = (int)(SA_RESETHAND | SA_RESTART)};
    for (size_t i = 0; i < LENGTH_OF(signals); i++)
        listen_unless_ignored(signals[i], &action);
}

static void remove_and_end(int number)
{
    for (const temporary_file *file = files; file; file = file->next)
        if (unlink(file->path))
            (void)rmdir(file->path);
    (void)raise(number);
}

void signals_remove_on_exit(const char *path)
{
    temporary_file *file = allocate(1, sizeof *file);
    *file = (temporary_file){text_format("%s", path), files};
    files = file;
    handle_once(remove_and_end);
}

static void note_signal(int number)
{
    deferred_signal = number;
}

void signals_defer(void)
{
    handle_once(note_signal);
}

void signals_allow(void)
{
    handle_once(SIG_DFL);
    if (deferred_signal)
        (void)raise(deferred_signal);
}

static void note_request(int number)
{
    (void)number;
    atomic_store(&is_stop_requested, true);
}

void stop_listen(void)
{
    /* A signal to a whole pipeline may end the output's reader first. The job must still save. */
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
    return atomic_load(&is_stop_requested);
}
