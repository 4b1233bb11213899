/* Part of level.h: Winograd's three transforms, each a pass down the columns and one along the
 * rows.
 *
 * The polynomials are evaluated at 0, NEAR, -NEAR, FAR, -FAR and infinity. These points lose fewer
 * digits than the usual 1 and 2, and their powers are exact. The divisors of the interpolation are
 * all in the last transform, since that of the weights may run again for every block. */

#define NEAR 0.625F
#define FAR 1.5F
#define NEAR_2 (NEAR * NEAR)
#define FAR_2 (FAR * FAR)

/* The transforms enlarge values by less than these factors, which the ceilings carry. So nothing
 * has overflowed where the sum of the ceilings is finite. */
#define PIXEL_HEADROOM 256.0F
#define WEIGHT_HEADROOM 32.0F
/* How far the ceiling may exceed the floor, apart from the headroom. Even data gives 3, and the
 * layers of trained networks 100 to 300. */
#define WIDEST_RANGE 512.0F

INLINE vector magnitude(vector x)
{
    return INTRINSIC(andnot)(splat(-0.0F), x);
}

INLINE vector add_scaled(vector x, float scale, vector y)
{
    return multiply_add(splat(scale), y, x);
}

INLINE void spread_pixels(vector to[PATCH_SIDE], const vector x[PATCH_SIDE])
{
    vector near_even = add_scaled(x[4], -FAR_2, x[2]), near_odd = add_scaled(x[3], -FAR_2, x[1]);
    vector far_even = add_scaled(x[4], -NEAR_2, x[2]), far_odd = add_scaled(x[3], -NEAR_2, x[1]);
    to[0] = add_scaled(add_scaled(x[4], -NEAR_2 - FAR_2, x[2]), NEAR_2 * FAR_2, x[0]);
    to[1] = add_scaled(near_even, NEAR, near_odd);
    to[2] = add_scaled(near_even, -NEAR, near_odd);
    to[3] = add_scaled(far_even, FAR, far_odd);
    to[4] = add_scaled(far_even, -FAR, far_odd);
    to[5] = add_scaled(add_scaled(x[5], -NEAR_2 - FAR_2, x[3]), NEAR_2 * FAR_2, x[1]);
}

INLINE void spread_taps(vector to[PATCH_SIDE], vector first, vector middle, vector last)
{
    vector near_even = add_scaled(first, NEAR_2, last), far_even = add_scaled(first, FAR_2, last);
    to[0] = first;
    to[1] = add_scaled(near_even, NEAR, middle);
    to[2] = add_scaled(near_even, -NEAR, middle);
    to[3] = add_scaled(far_even, FAR, middle);
    to[4] = add_scaled(far_even, -FAR, middle);
    to[5] = last;
}

INLINE void gather_sums(vector to[SQUARE_SIDE], const vector x[PATCH_SIDE])
{
    const float near = 1 / (2 * NEAR_2 * (NEAR_2 - FAR_2)),
                far = 1 / (2 * FAR_2 * (FAR_2 - NEAR_2));
    vector near_even = (x[1] + x[2]) * near, near_odd = (x[1] - x[2]) * (near * NEAR);
    vector far_even = (x[3] + x[4]) * far, far_odd = (x[3] - x[4]) * (far * FAR);
    to[0] = add_scaled(near_even + far_even, 1 / (NEAR_2 * FAR_2), x[0]);
    to[1] = near_odd + far_odd;
    to[2] = add_scaled(near_even * NEAR_2, FAR_2, far_even);
    to[3] = add_scaled(add_scaled(x[5], NEAR_2, near_odd), FAR_2, far_odd);
}

INLINE float *store_points(float *to, int64_t pitch, const vector points[PATCH_SIDE])
{
    UNROLLED (i, PATCH_SIDE) {
        store(to, points[i]);
        to += pitch;
    }
    return to;
}

INLINE void sum_triples(vector to[SQUARE_SIDE], const vector x[PATCH_SIDE])
{
    vector upper = x[1] + x[2], lower = x[3] + x[4];
    to[0] = x[0] + upper;
    to[1] = upper + x[3];
    to[2] = x[2] + lower;
    to[3] = lower + x[5];
}

/* Stores the greatest sum of |x| over half a line of the patch, and then the least over a window.
 * The first is NaN if any pixel is not finite. */
INLINE void bound_patch(float *to, int64_t pitch, const patch *from, int64_t channel, int lanes)
{
    vector half[PATCH_SIDE][SQUARE_SIDE], x[PATCH_SIDE], windows[SQUARE_SIDE];
    UNROLLED (row, PATCH_SIDE) {
        UNROLLED (column, PATCH_SIDE)
            x[column] =
                magnitude(load_part(from->pixels[row * PATCH_SIDE + column] + channel, lanes));
        sum_triples(half[row], x);
    }
    vector greatest = splat(0), total = splat(0), least = splat(INFINITY);
    UNROLLED (row, PATCH_SIDE)
        greatest = larger(greatest, larger(half[row][0], half[row][SQUARE_SIDE - 1]));
    UNROLLED (column, SQUARE_SIDE) {
        UNROLLED (row, PATCH_SIDE)
            x[row] = half[row][column];
        sum_triples(windows, x);
        if (column == 0 || column == SQUARE_SIDE - 1)
            total += windows[0] + windows[SQUARE_SIDE - 1];
        UNROLLED (row, SQUARE_SIDE)
            if (row < from->lines && column < from->columns)
                least = smaller(least, windows[row]);
    }
    store(to, add_scaled(total * 0, PIXEL_HEADROOM, greatest));
    store(to + pitch, least);
}

/* Stores the sum of |w| over the nine taps, and then the least |w|. */
INLINE void bound_taps(float *to, int64_t pitch, const float *taps, int64_t tap_pitch)
{
    vector total = magnitude(load(taps)), least = total;
    UNROLLED (tap, 8) {
        vector size = magnitude(load(taps + (tap + 1) * tap_pitch));
        total += size;
        least = smaller(least, size);
    }
    store(to, total * WEIGHT_HEADROOM);
    store(to + pitch, least);
}

static void transform_patch(spectrum to, const patch *from, int64_t first, int64_t count)
{
    const float *const *pixels = from->pixels;
    for (int64_t channel = 0; channel < count; channel += LANES) {
        int lanes = first_lanes(count - channel);
        vector half[PATCH_SIDE][PATCH_SIDE], x[PATCH_SIDE], points[PATCH_SIDE];
        UNROLLED (column, PATCH_SIDE) {
            UNROLLED (row, PATCH_SIDE)
                x[row] = load_part(pixels[row * PATCH_SIDE + column] + first + channel, lanes);
            spread_pixels(half[column], x);
        }
        float *next = to.data + channel;
        UNROLLED (row, PATCH_SIDE) {
            UNROLLED (column, PATCH_SIDE)
                x[column] = half[column][row];
            spread_pixels(points, x);
            next = store_points(next, to.pitch, points);
        }
        bound_patch(next, to.pitch, from, first + channel, lanes);
    }
}

static void transform_weights(spectrum to, const float *taps, int64_t tap_pitch, int64_t count)
{
    for (int64_t i = 0; i < count; i += LANES) {
        vector half[3][PATCH_SIDE], points[PATCH_SIDE];
        UNROLLED (column, 3) {
            const float *top = taps + column * tap_pitch + i;
            spread_taps(half[column], load(top), load(top + 3 * tap_pitch),
                        load(top + 6 * tap_pitch));
        }
        float *next = to.data + i;
        UNROLLED (row, PATCH_SIDE) {
            spread_taps(points, half[0][row], half[1][row], half[2][row]);
            next = store_points(next, to.pitch, points);
        }
        bound_taps(next, to.pitch, taps + i, tap_pitch);
    }
}

/* At most 0 where Winograd's sums will do. An infinite ceiling makes it infinite or NaN. */
INLINE vector excess_at(spectrum sums, int64_t channel)
{
    const float allowed = WIDEST_RANGE * PIXEL_HEADROOM * WEIGHT_HEADROOM;
    return add_scaled(load(sums.data + CEILING_POINT * sums.pitch + channel), -allowed,
                      load(sums.data + FLOOR_POINT * sums.pitch + channel));
}

static bool sums_are_accurate(spectrum sums, int64_t count)
{
    bool all = true;
    for (int64_t channel = 0; channel < count; channel += LANES)
        all &= all_at_most_zero(excess_at(sums, channel));
    return all;
}

static void transform_sums(const square *to, spectrum from)
{
    const target result = to->corner;
    const float *direct = to->direct;
    int64_t width = divide_up(result.columns, LANES) * LANES;
    for (int64_t channel = 0; channel < result.columns; channel += LANES) {
        int lanes = first_lanes(result.columns - channel);
        vector half[PATCH_SIDE][SQUARE_SIDE], x[PATCH_SIDE], sums[SQUARE_SIDE];
        const float *next = from.data + channel;
        UNROLLED (row, PATCH_SIDE) {
            UNROLLED (column, PATCH_SIDE) {
                x[column] = load(next);
                next += from.pitch;
            }
            gather_sums(half[row], x);
        }
        vector bias = bias_at(&result, channel, lanes);
        UNROLLED (column, SQUARE_SIDE) {
            UNROLLED (row, PATCH_SIDE)
                x[row] = half[row][column];
            gather_sums(sums, x);
            if (direct)
                UNROLLED (row, SQUARE_SIDE)
                    sums[row] = where_at_most_zero(
                        excess_at(from, channel), sums[row],
                        load(direct + (row * SQUARE_SIDE + column) * width + channel));
            UNROLLED (row, SQUARE_SIDE)
                if (row < to->lines && column < result.rows)
                    finish_vector(&result,
                                  row * to->line_pitch + column * result.row_stride + channel,
                                  lanes, sums[row] + bias);
        }
    }
}
