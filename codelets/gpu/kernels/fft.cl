/* The stages of a Fourier transform, each with an item for every element that it writes. They are
 * one program, so that it is compiled once. The passes are Stockham's, and so need no reordering.
 */

FUNCTION bool is_halved(const fft_parameters *p, uint32_t place)
{
    return p->halves_ends && (place == 0 || 2 * place == p->length.value);
}

FUNCTION void load(const fft_parameters *p, GLOBAL T *to, GLOBAL const T *real,
                   GLOBAL const T *imaginary)
{
    uint32_t line = NUMBER;
    int32_t j = peel(&line, p->length);
    T weight = is_halved(p, j) ? (T)0.5F : 1;
    bool is_given = j < p->kept.value;
    to[2 * NUMBER] =
        is_given ? weight * real[offset_of(&p->lines[0], line) + j * p->strides[0]] : 0;
    to[2 * NUMBER + 1] = is_given && p->parts == 2
                             ? weight * imaginary[offset_of(&p->lines[1], line) + j * p->strides[1]]
                             : 0;
}

/* Whole quarter turns are taken off the angle before it is rounded. `scale` is the rest's unit. */
FUNCTION void make_root(const fft_parameters *p, GLOBAL T *roots, T scale)
{
    uint32_t quarters = (4 * NUMBER + p->length.value / 2) / p->length.value;
    T angle = scale * (T)(int32_t)(4 * NUMBER - quarters * p->length.value);
    T cosine = quarters % 2 ? -sin(angle) : cos(angle),
      sine = quarters % 2 ? cos(angle) : sin(angle);
    roots[2 * NUMBER] = quarters & 2 ? -cosine : cosine;
    roots[2 * NUMBER + 1] = (quarters >> 1 & 1) == p->inverse ? -sine : sine;
}

FUNCTION void join(const fft_parameters *p, GLOBAL T *to, GLOBAL const T *from,
                   GLOBAL const T *roots)
{
    uint32_t line = NUMBER, length = p->length.value, part = p->joined.value / p->radix;
    uint32_t block = peel(&line, p->length);
    uint32_t k = peel(&block, p->joined), step = k * (length / p->joined.value), power = 0;
    from += 2 * (line * length + block * part + k % part);
    T real = from[0], imaginary = from[1];
    for (uint32_t q = 1; q < p->radix; q++) {
        from += 2 * (length / p->radix);
        power += power + step < length ? step : step - length;
        real += from[0] * roots[2 * power] - from[1] * roots[2 * power + 1];
        imaginary += from[0] * roots[2 * power + 1] + from[1] * roots[2 * power];
    }
    to[2 * NUMBER] = real;
    to[2 * NUMBER + 1] = imaginary;
}

FUNCTION void store(const fft_parameters *p, GLOBAL T *result, GLOBAL const T *from, T scale)
{
    uint32_t line = NUMBER;
    int32_t k = peel(&line, p->kept);
    T weight = is_halved(p, k) ? scale / 2 : scale;
    from += 2 * (line * p->length.value + k);
    result += offset_of(&p->lines[0], line) + k * p->strides[0];
    result[0] = weight * from[0];
    if (p->parts == 2)
        result[p->strides[1]] = weight * from[1];
}

KERNEL(BUFFER(to), BUFFER(first), BUFFER(second), PARAMETERS(fft_parameters))
{
    union {
        int64_t bits;
        T value;
    } scale = {p.scale};
    if (NUMBER >= p.count)
        return;
    if (p.stage == FFT_LOAD)
        load(&p, ELEMENTS(T, to), ELEMENTS(T, first), ELEMENTS(T, second));
    else if (p.stage == FFT_ROOTS)
        make_root(&p, ELEMENTS(T, to), scale.value);
    else if (p.stage == FFT_PASS)
        join(&p, ELEMENTS(T, to), ELEMENTS(T, first), ELEMENTS(T, second));
    else
        store(&p, ELEMENTS(T, to), ELEMENTS(T, first), scale.value);
}
