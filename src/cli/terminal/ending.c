#include "src/cli/terminal/ending.h"

#include <signal.h>
#include <stdatomic.h>
#include <unistd.h>

#include "src/cli/terminal/text.h"

typedef struct doomed {
    char *path;
    struct doomed *next;
} doomed;

static const int signals[] = {SIGHUP, SIGINT, SIGTERM};

/* Any thread may take a signal at any time, so the list is never freed. */
static _Atomic(doomed *) files;
static atomic_int deferred_signal;

/* A signal that the caller ignores, as under nohup, stays ignored. */
static void handle_once(void (*handler)(int))
{
    struct sigaction action = {.sa_handler = handler, .sa_flags = (int)(SA_RESETHAND | SA_RESTART)};
    for (size_t i = 0; i < LENGTH_OF(signals); i++) {
        struct sigaction before;
        if (!sigaction(signals[i], NULL, &before) && before.sa_handler != SIG_IGN)
            (void)sigaction(signals[i], &action, NULL);
    }
}

static void remove_and_end(int number)
{
    for (const doomed *file = files; file; file = file->next)
        if (unlink(file->path))
            (void)rmdir(file->path);
    (void)raise(number);
}

void ending_remove(const char *path)
{
    doomed *file = allocate(1, sizeof *file);
    *file = (doomed){text_format("%s", path), files};
    files = file;
    handle_once(remove_and_end);
}

static void note_signal(int number)
{
    deferred_signal = number;
}

void ending_defer(void)
{
    handle_once(note_signal);
}

void ending_allow(void)
{
    handle_once(SIG_DFL);
    if (deferred_signal)
        (void)raise(deferred_signal);
}
