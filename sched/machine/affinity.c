#include "sched/machine/affinity.h"

#include <stdbool.h>

static bool overlap(const cpu_set_t *a, const cpu_set_t *b)
{
    cpu_set_t both;
    CPU_AND(&both, a, b);
    return CPU_COUNT(&both) > 0;
}

/* The last core that is not taken and has one of the `wanted` threads, or -1. */
static int last_free_core(const topology *topology, const bool *is_taken, const cpu_set_t *wanted)
{
    int index = topology->core_count - 1;
    while (index >= 0 && (is_taken[index] || !overlap(&topology->cores[index].threads, wanted)))
        index--;
    return index;
}

static affinity on_core(const core *core)
{
    return (affinity){core->threads, core->node};
}

/* A GPU that finds no core near it waits for the second round, so as not to take another GPU's. */
static void pin_gpus(const topology *topology, affinity *gpus, int count, bool *is_taken)
{
    for (int round = 0; round < 2; round++)
        for (affinity *gpu = gpus; gpu < gpus + count; gpu++) {
            int index =
                last_free_core(topology, is_taken, round ? &topology->allowed : &gpu->threads);
            if (gpu->node == NO_NODE && index >= 0) {
                *gpu = on_core(&topology->cores[index]);
                is_taken[index] = true;
            }
        }
}

static affinity on_node(const topology *topology, int node)
{
    affinity chosen = {.node = node};
    for (const core *core = topology->cores; core < topology->cores + topology->core_count; core++)
        if (core->node == node)
            CPU_OR(&chosen.threads, &chosen.threads, &core->threads);
    return chosen;
}

static bool fit_one_node(const topology *topology, int worker_count)
{
    for (int first = 0; first + worker_count <= topology->core_count; first++)
        if (topology->cores[first].node == topology->cores[first + worker_count - 1].node)
            return true;
    return topology->node_count <= 1;
}

void affinities_choose(const topology *topology, affinity *cpus, int cpu_count, affinity *gpus,
                       int gpu_count)
{
    bool is_taken[CPU_SETSIZE] = {false};
    bool fills_cores = cpu_count + gpu_count == topology->core_count;
    for (affinity *gpu = gpus; gpu < gpus + gpu_count; gpu++) {
        CPU_AND(&gpu->threads, &gpu->threads, &topology->allowed);
        gpu->node = NO_NODE;
    }
    if (fills_cores)
        pin_gpus(topology, gpus, gpu_count, is_taken);
    for (affinity *gpu = gpus; gpu < gpus + gpu_count; gpu++)
        if (CPU_COUNT(&gpu->threads) == 0)
            gpu->threads = topology->allowed;

    bool pins = fills_cores || cpu_count == topology->core_count;
    bool divides = cpu_count > 0 && !fit_one_node(topology, cpu_count);
    for (int worker = 0, next = 0; worker < cpu_count; worker++) {
        if (pins) {
            while (is_taken[next])
                next++;
            cpus[worker] = on_core(&topology->cores[next++]);
        } else if (divides) {
            int index = share_holding(worker, cpu_count, topology->core_count);
            cpus[worker] = on_node(topology, topology->cores[index].node);
        } else {
            cpus[worker] = (affinity){topology->allowed, NO_NODE};
        }
    }
}

int64_t next_among_shares(int64_t index, int64_t count, int share_count)
{
    int64_t shares = share_count < count ? share_count : count;
    int64_t share = ((index + 1) * shares - 1) / count, round = index - share * count / shares;
    for (int64_t tried = 0; tried < shares; tried++) {
        share = (share + 1) % shares;
        round += share == 0;
        int64_t next = share * count / shares + round;
        if (next < (share + 1) * count / shares)
            return next;
    }
    return count;
}
