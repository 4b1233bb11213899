/* The attention_loops of a real type T. Each lane is a query, so nothing is summed across lanes. */

static inline T TYPED(masked)(T score, T mask, T hiding)
{
    return mask <= hiding ? mask : score + mask;
}

/* Leaves the scores scaled and masked, and raises the peaks to the greatest of them. */
SPECIALISED void TYPED(find_peaks)(const score_block *block, T *scores, const T *mask, T *peaks)
{
    const T scale = (T)block->scale, hiding = block->hides ? (T)HIDDEN_SCORE : -NAN;
    for (int64_t place = 0; place < block->keys * block->width; place += block->width)
        FOR_LANES (lane, LANES) {
            T score = scores[place + lane] * scale;
            score = mask ? TYPED(masked)(score, mask[place + lane], hiding) : score;
            scores[place + lane] = score;
            peaks[lane] = score > peaks[lane] ? score : peaks[lane];
        }
}

static void TYPED(weigh)(const score_block *shared)
{
    const score_block block = *shared; /* a copy that no store can touch */
    for (int64_t first = 0; first < block.width; first += LANES) {
        T *scores = (T *)block.scores + first, *sums = (T *)block.sums + first;
        T *known = (T *)block.peaks + first, *totals = (T *)block.totals + first;
        T peaks[LANES], added[LANES] = {0}, kept[LANES];
        /* The peaks start finite, since otherwise a query whose scores are all -inf gets NaN. */
        FOR_LANES (lane, LANES)
            peaks[lane] = block.is_first ? -LARGEST : known[lane];
        if (block.mask)
            TYPED(find_peaks)(&block, scores, (const T *)block.mask + first, peaks);
        else
            TYPED(find_peaks)(&block, scores, NULL, peaks);
        for (int64_t place = 0; place < block.keys * block.width; place += block.width)
            FOR_LANES (lane, LANES) {
                scores[place + lane] = TYPED(decay)(scores[place + lane] - peaks[lane]);
                added[lane] += scores[place + lane];
            }
        for (int64_t key = 0; key < block.keys && block.shrink != 1; key++)
            FOR_LANES (lane, LANES)
                scores[key * block.width + lane] *= (T)block.shrink;
        FOR_LANES (lane, LANES) {
            added[lane] *= (T)block.shrink;
            kept[lane] = block.is_first ? 0 : TYPED(decay)(known[lane] - peaks[lane]);
            totals[lane] = (block.is_first ? 0 : totals[lane] * kept[lane]) + added[lane];
            known[lane] = peaks[lane];
        }
        for (int64_t row = 0; row < block.depth && !block.is_first; row++)
            FOR_LANES (lane, LANES)
                sums[row * block.width + lane] *= kept[lane];
    }
}

static bool TYPED(conclude)(const score_block *shared)
{
    const score_block block = *shared;
    T broken[LANES] = {0};
    for (int64_t first = 0; first < block.width; first += LANES) {
        T *sums = (T *)block.sums + first;
        T shares[LANES];
        FOR_LANES (lane, LANES)
            shares[lane] = 1 / ((const T *)block.totals)[first + lane];
        for (int64_t row = 0; row < block.depth; row++)
            FOR_LANES (lane, LANES) {
                T result = sums[row * block.width + lane] *= shares[lane];
                broken[lane] += 0 * result;
            }
    }
    return TYPED(run_max)(broken, LANES) != 0;
}

static double TYPED(largest_size)(const void *data, walk_axis rows, walk_axis columns)
{
    T largest[LANES] = {0}, broken[LANES] = {0};
    int64_t stride = columns.strides[FROM], body = stride == 1 ? columns.length & -LANES : 0;
    for (int64_t row = 0; row < rows.length; row++) {
        const T *x = (const T *)data + row * rows.strides[FROM];
        for (int64_t i = 0; i < body; i += LANES)
            FOR_LANES (lane, LANES) {
                T size = fabs(x[i + lane]);
                largest[lane] = size > largest[lane] ? size : largest[lane];
                broken[lane] += 0 * size;
            }
        for (int64_t i = body; i < columns.length; i++)
            largest[0] = SCALAR_MAX(largest[0], fabs(x[i * stride])), broken[0] += 0 * largest[0];
    }
    FOR_LANES (lane, LANES)
        largest[lane] += broken[lane];
    return TYPED(run_max)(largest, LANES);
}

static const attention_loops TYPED(attention) = {TYPED(weigh), TYPED(conclude),
                                                 TYPED(largest_size)};
