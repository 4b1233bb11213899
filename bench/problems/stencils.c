/* The stencils of grids.py as plain loops, with adjoints written by hand.
 *
 * The fields in `work` have a border of zeros, one cell wide, which is never written. */
#include <stddef.h>
#include <stdint.h>
#include <string.h>

void wave_gradient(int threads, int side, int steps, int probe_count, const double *speed,
                   const double *pulse, const int64_t *source, const int64_t *probes,
                   double *misfit, double *gradient, double *work);
void heat(int threads, int side, int steps, double diffusion, const double *start, double *last,
          double *work);
void heat_gradient(int threads, int side, int steps, double diffusion, const double *start,
                   double *energy, double *gradient, double *work);

static void swap(double **a, double **b)
{
    double *first = *a;
    *a = *b;
    *b = first;
}

static ptrdiff_t cell(ptrdiff_t pitch, const int64_t *place)
{
    return (place[0] + 1) * pitch + place[1] + 1;
}

/* Replaces `before` with the next field. */
static void wave_step(int threads, ptrdiff_t pitch, const double *restrict squared,
                      const double *restrict u, double *restrict before, double *restrict bend)
{
#pragma omp parallel for num_threads(threads)
    for (ptrdiff_t row = 1; row < pitch - 1; row++)
        for (ptrdiff_t i = row * pitch + 1; i < (row + 1) * pitch - 1; i++) {
            bend[i] = u[i - pitch] + u[i + pitch] + u[i - 1] + u[i + 1] - 4 * u[i];
            before[i] = 2 * u[i] - before[i] + squared[i] * bend[i];
        }
}

/* Replaces `later` with the cotangent of the field before that of `g`. */
static void wave_step_back(int threads, ptrdiff_t pitch, const double *restrict s,
                           const double *restrict bend, const double *restrict g,
                           double *restrict later, double *restrict sum)
{
#pragma omp parallel for num_threads(threads)
    for (ptrdiff_t row = 1; row < pitch - 1; row++)
        for (ptrdiff_t i = row * pitch + 1; i < (row + 1) * pitch - 1; i++) {
            sum[i] += g[i] * bend[i];
            later[i] = 2 * g[i] - later[i] + s[i - pitch] * g[i - pitch] +
                       s[i + pitch] * g[i + pitch] + s[i - 1] * g[i - 1] + s[i + 1] * g[i + 1] -
                       4 * s[i] * g[i];
        }
}

/* `work` has room for steps + 5 fields. */
void wave_gradient(int threads, int side, int steps, int probe_count, const double *speed,
                   const double *pulse, const int64_t *source, const int64_t *probes,
                   double *misfit, double *gradient, double *work)
{
    ptrdiff_t pitch = side + 2, size = pitch * pitch;
    double *u = work, *other = u + size, *sum = other + size, *squared = sum + size;
    double *traces = squared + size, *bends = traces + size;
    memset(work, 0, 3 * size * sizeof *work);
    for (int64_t i = 0; i < (int64_t)side * side; i++)
        squared[cell(pitch, (int64_t[]){i / side, i % side})] = speed[i] * speed[i];
    *misfit = 0;
    for (ptrdiff_t step = 0; step < steps; step++) {
        wave_step(threads, pitch, squared, u, other, bends + step * size);
        swap(&u, &other);
        u[cell(pitch, source)] += pulse[step];
        for (ptrdiff_t i = 0; i < probe_count; i++) {
            double heard = traces[step * probe_count + i] = u[cell(pitch, probes + 2 * i)];
            *misfit += heard * heard;
        }
    }
    memset(work, 0, 2 * size * sizeof *work);
    for (ptrdiff_t step = steps - 1; step >= 0; step--) {
        for (ptrdiff_t i = 0; i < probe_count; i++)
            u[cell(pitch, probes + 2 * i)] += 2 * traces[step * probe_count + i];
        wave_step_back(threads, pitch, squared, bends + step * size, u, other, sum);
        swap(&u, &other);
    }
    for (int64_t i = 0; i < (int64_t)side * side; i++)
        gradient[i] = 2 * speed[i] * sum[cell(pitch, (int64_t[]){i / side, i % side})];
}

static void heat_step(int threads, ptrdiff_t pitch, double diffusion, const double *restrict u,
                      double *restrict next)
{
    ptrdiff_t plane = pitch * pitch;
#pragma omp parallel for num_threads(threads)
    for (ptrdiff_t z = 1; z < pitch - 1; z++)
        for (ptrdiff_t row = z * plane + pitch; row < (z + 1) * plane - pitch; row += pitch)
            for (ptrdiff_t i = row + 1; i < row + pitch - 1; i++)
                next[i] = u[i] + diffusion * (u[i - plane] + u[i + plane] + u[i - pitch] +
                                              u[i + pitch] + u[i - 1] + u[i + 1] - 6 * u[i]);
}

/* `work` has room for two fields. `last` may be `start`. */
void heat(int threads, int side, int steps, double diffusion, const double *start, double *last,
          double *work)
{
    ptrdiff_t pitch = side + 2, first = pitch * pitch + pitch + 1;
    double *u = work, *next = work + pitch * pitch * pitch;
#pragma omp parallel for num_threads(threads)
    for (ptrdiff_t row = 0; row < (ptrdiff_t)side * side; row++)
        memcpy(u + first + (row / side * pitch + row % side) * pitch, start + row * side,
               side * sizeof *u);
    for (int step = 0; step < steps; step++) {
        heat_step(threads, pitch, diffusion, u, next);
        swap(&u, &next);
    }
#pragma omp parallel for num_threads(threads)
    for (ptrdiff_t row = 0; row < (ptrdiff_t)side * side; row++)
        memcpy(last + row * side, u + first + (row / side * pitch + row % side) * pitch,
               side * sizeof *u);
}

/* The stencil is symmetric, so it is its own adjoint. */
void heat_gradient(int threads, int side, int steps, double diffusion, const double *start,
                   double *energy, double *gradient, double *work)
{
    heat(threads, side, steps, diffusion, start, gradient, work);
    double sum = 0;
#pragma omp parallel for num_threads(threads) reduction(+ : sum)
    for (ptrdiff_t i = 0; i < (ptrdiff_t)side * side * side; i++) {
        sum += gradient[i] * gradient[i];
        gradient[i] *= 2;
    }
    *energy = sum;
    heat(threads, side, steps, diffusion, gradient, gradient, work);
}
