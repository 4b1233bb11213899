#include "sched/machine/profile.h"

#include <string.h>

#include "base/memory.h"

enum { MOST_PARTS_OF_A_RANK = 8 /* on average */ };

weft_error *profile_of_own_rank(const weft_options *options, int cores, rank_profile *profile)
{
    device_set devices;
    memset(profile, 0, sizeof *profile);
    TRY(device_set_open(options, &devices));
    profile->workers = options->workers;
    profile->cores = cores;
    profile->kinds = devices.kinds;
    profile->types = devices.count ? devices.members[0]->types : 0;
    bool are_emulated = true;
    for (int i = 0; i < devices.count; i++)
        are_emulated &= devices.members[i]->is_cpu;
    for (int i = devices.count; i-- > 0;) {
        profile->types &= devices.members[i]->types;
        if (devices.members[i]->is_cpu != are_emulated)
            continue;
        profile->gpu_count++;
        profile->gpu = *devices.members[i];
    }
    return NULL;
}

weft_error *profiles_of_equal_ranks(const weft_options *options, rank_profile **profiles)
{
    rank_profile own;
    TRY(profile_of_own_rank(options, options->workers, &own));
    *profiles = memory_zeroed((size_t)options->rank_count, sizeof own);
    for (int rank = 0; rank < options->rank_count && *profiles; rank++)
        (*profiles)[rank] = own;
    return *profiles ? NULL : error_no_memory();
}

rank_profile profile_of_rank(const weft_options *options, int rank)
{
    int workers = options->rank_workers ? options->rank_workers : options->workers;
    return options->profiles ? options->profiles[rank]
                             : (rank_profile){workers, workers, KIND_BIT(DEVICE_CPU)};
}

rank_profile profile_of_any_rank(const weft_options *options)
{
    rank_profile any = profile_of_rank(options, 0);
    for (int rank = 1; rank < options->rank_count && options->profiles; rank++) {
        any.kinds |= options->profiles[rank].kinds;
        any.types |= options->profiles[rank].types;
    }
    return any;
}

int profile_part_count(const weft_options *options)
{
    int64_t total = profile_of_rank(options, 0).workers, unit = max_int(total, 1);
    for (int rank = 1; rank < options->rank_count; rank++) {
        int workers = profile_of_rank(options, rank).workers;
        total += workers;
        unit = common_divisor(unit, workers);
    }
    return total / unit <= (int64_t)MOST_PARTS_OF_A_RANK * options->rank_count
               ? (int)(total / unit)
               : options->rank_count;
}
