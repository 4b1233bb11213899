/* Keeping the workers between sessions. */
#include "sched/engine/engine.h"

weft_error *weft_workers_hold(const weft_options *options)
{
    weft_options chosen = options ? *options : options_default();
    fleet fleet;
    TRY(fleet_choose(&chosen, &fleet));
    return engine_acquire_for(&chosen, &fleet);
}

void weft_workers_release(void)
{
    engine_release();
}
