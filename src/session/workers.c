/* Keeping the workers between sessions. */
#include "sched/engine/engine.h"

weft_error *weft_workers_hold(const weft_options *options)
{
    weft_options chosen = options ? *options : options_default();
    device_set device_set;
    TRY(device_set_choose(&chosen, &device_set));
    return engine_acquire_for(&chosen, &device_set);
}

void weft_workers_release(void)
{
    engine_release();
}
