#include "src/cli/ranks.h"

status ranks_enter(weft_ranks **ranks)
{
    status status = report(weft_ranks_start(ranks));
    if (weft_ranks_own(*ranks))
        text_fall_silent();
    return status;
}

status ranks_exit(weft_ranks *ranks, status own)
{
    if (!ranks)
        return own;
    bool has_failed = own == STATUS_FAILED || own == STATUS_USAGE;
    weft_error *first = weft_ranks_leave(ranks, has_failed ? text_last_note() : NULL);
    status status = own;
    if (has_failed)
        weft_error_free(first);
    else if (first)
        status = report(first);
    /* The launcher ends all ranks when one exits with a failure. */
    (void)fflush(stdout);
    weft_ranks_free(ranks);
    return status;
}
