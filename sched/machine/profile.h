/* What each rank of a run has to compute with. All ranks hold the same list of profiles, so each
 * can work out alone how the others' shares are cut. */
#pragma once

#include "sched/machine/devices.h"

/* It holds no pointer that is ever followed, so ranks can exchange its bytes. */
typedef struct rank_profile {
    int workers;
    int cores;       /* of its own, which may be fewer than its workers */
    kind_set kinds;  /* of all its devices, the CPU among them */
    dtype_set types; /* that all its accelerators have */
    int gpu_count;   /* its real GPUs, or without any, the accelerators made of its cores */
    accelerator gpu; /* the first of them, which stands for all */
} rank_profile;

weft_error *profile_of_own_rank(const weft_options *options, int cores, rank_profile *profile);
/* The profiles of simulated ranks, which are all like this one. The caller frees them. */
weft_error *profiles_of_equal_ranks(const weft_options *options, rank_profile **profiles);
/* Without `options->profiles`, every rank has the workers that the options give one, and no GPU. */
rank_profile profile_of_rank(const weft_options *options, int rank);
/* The kinds of device that any rank has, and the types that the accelerators of any rank have. */
rank_profile profile_of_any_rank(const weft_options *options);
/* The number of equal parts that give each rank a whole number of them, in proportion to its
 * workers; or else the number of ranks. */
int profile_part_count(const weft_options *options);
