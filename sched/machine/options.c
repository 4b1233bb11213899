#include "sched/machine/options.h"

#include "sched/machine/profile.h"

/* A reproducible plan is cut for this many workers, however many there are. That makes enough tasks
 * for about a hundred, and costs a single worker little. */
enum { REPRODUCIBLE_WORKERS = 32 };

weft_options options_default(void)
{
    const machine *machine = machine_describe();
    return (weft_options){
        .workers = (int)min_int(machine->cores, machine->max_workers),
        .limits = {BACKEND_ONEDNN, vector_level_detect()},
        .memory_limit = machine->memory,
        .rewrites = true,
        .core_cache = machine->core_cache,
        .rank_count = 1,
        .seed = NO_SEED,
    };
}

weft_options options_for_planning(const weft_options *options)
{
    weft_options planning = *options;
    planning.rank_workers = options->workers;
    planning.workers = 0;
    for (int rank = 0; rank < options->rank_count; rank++)
        planning.workers += profile_of_rank(options, rank).workers;
    planning.workers = options->is_reproducible ? REPRODUCIBLE_WORKERS : planning.workers;
    return planning;
}
