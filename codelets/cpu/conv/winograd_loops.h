/* Part of level.h: Winograd's three transforms, each a pass down the columns and one along the
 * rows.
 *
 * The polynomials are evaluated at 0, NEAR, -NEAR, FAR, -FAR and infinity. These points lose fewer
 * digits than the usual 1 and 2, and their powers are exact. The divisors of the interpolation are
 * all in the last transform, since the weights' one may run again for every block. */

#define NEAR 0.625F
#define FAR 1.5F
#define NEAR_2 (NEAR * NEAR)
#define FAR_2 (FAR * FAR)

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

static void transform_patch(spectrum to, const float *const *pixels, int64_t first, int64_t count)
{
    for (int64_t channel = 0; channel < count; channel += LANES) {
        part lanes = first_lanes(count - channel);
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
    }
}

static bool transform_sums(const square *to, spectrum from)
{
    const target result = to->corner;
    vector total = splat(0);
    for (int64_t channel = 0; channel < result.columns; channel += LANES) {
        part lanes = first_lanes(result.columns - channel);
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
            total += (sums[0] + sums[1]) + (sums[2] + sums[3]);
            UNROLLED (row, SQUARE_SIDE)
                if (row < to->lines && column < result.rows)
                    finish_vector(&result,
                                  row * to->line_pitch + column * result.row_stride + channel,
                                  lanes, sums[row] + bias);
        }
    }
    return !has_nan(total * 0);
}
