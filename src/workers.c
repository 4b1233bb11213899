/* Keeping the workers between sessions. */
#include "sched/engine.h"
#include "sched/machine.h"

weft_error *weft_workers_hold(const weft_options *options)
{
    return engine_acquire(options ? options->workers : options_default().workers);
}

void weft_workers_release(void)
{
    engine_release();
}
