/* The machine's limits on N threads, as JSON: multiply-adds from registers, and a copy in memory.
 * bench/limits.py builds it for this processor. Each figure is the best of a few short tries. */
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#if defined(__AVX512F__)
enum { VECTOR_BYTES = 64 };
#elif defined(__AVX__)
enum { VECTOR_BYTES = 32 };
#else
enum { VECTOR_BYTES = 16 };
#endif
enum { SUMS = 12, STEPS = 1 << 23, COPIED_BYTES = 128 << 20, TRIES = 5 };

typedef float vector __attribute__((vector_size(VECTOR_BYTES)));

static volatile float seed = 0.5F;

/* Each returns the seconds that it took. */
static double multiply_add(void)
{
    vector sums[SUMS], factor = (vector){0} + seed, total = {0};
    for (int i = 0; i < SUMS; i++)
        sums[i] = factor * (float)i;
    double start = omp_get_wtime();
    for (int step = 0; step < STEPS; step++)
#pragma GCC unroll SUMS
        for (int i = 0; i < SUMS; i++)
            sums[i] = sums[i] * factor + factor;
    for (int i = 0; i < SUMS; i++)
        total += sums[i];
    seed = total[0] > 0 ? 0.5F : 0.25F;
    return omp_get_wtime() - start;
}

static double copy(void)
{
    static _Thread_local char *memory;
    if (!memory) {
        memory = malloc(2UL * COPIED_BYTES);
        if (!memory)
            exit(1);
        memset(memory, 1, 2UL * COPIED_BYTES);
    }
    double start = omp_get_wtime();
    memcpy(memory + COPIED_BYTES, memory, COPIED_BYTES);
    return omp_get_wtime() - start;
}

static double best_rate(double (*work)(void), double amount, int threads)
{
    double best = 0;
    for (int try = 0; try < TRIES; try++) {
        double rate = 0;
#pragma omp parallel num_threads(threads) reduction(+ : rate)
        rate = amount / work();
        best = rate > best ? rate : best;
    }
    return best;
}

int main(int argc, char **argv)
{
    int threads = argc > 1 ? (int)strtol(argv[1], NULL, 10) : 1;
    double flops = 2.0 * SUMS * STEPS * VECTOR_BYTES / sizeof(float);
    printf("{\"flops\": %g, \"bytes\": %g}\n", best_rate(multiply_add, flops, threads),
           best_rate(copy, 2.0 * COPIED_BYTES, threads));
}
