#include "base/files/lost_page.h"

#include <errno.h>
#include <signal.h>
#include <stddef.h>

static bool (*mender)(const void *address);
static struct sigaction earlier;

static void pass_on(int number, siginfo_t *info, void *context)
{
    bool was_sent = info->si_code <= 0;
    if (earlier.sa_handler == SIG_IGN && was_sent)
        return;
    if (earlier.sa_handler == SIG_DFL || earlier.sa_handler == SIG_IGN) {
        (void)signal(number, SIG_DFL);
        (void)raise(number);
    } else if (earlier.sa_flags & SA_SIGINFO) {
        earlier.sa_sigaction(number, info, context);
    } else {
        earlier.sa_handler(number);
    }
}

static void on_bus_error(int number, siginfo_t *info, void *context)
{
    int saved = errno;
    if (info->si_code != BUS_ADRERR || !mender(info->si_addr))
        pass_on(number, info, context);
    errno = saved;
}

void lost_pages_catch(bool (*mend)(const void *address))
{
    if (mender)
        return;
    mender = mend;
    /* A handler that raises the signal again, as Python's faulthandler does, needs it unblocked. */
    struct sigaction action = {.sa_sigaction = on_bus_error,
                               .sa_flags = SA_SIGINFO | SA_ONSTACK | SA_NODEFER};
    (void)sigaction(SIGBUS, &action, &earlier);
}
