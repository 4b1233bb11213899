/* Both GELUs and tanh in float32, written out: a network spends more time in them than in any other
 * scalar function, and through libmvec they take twice as long. */

/* e^x, down to the subnormal numbers: a GELU multiplies it by enough to make them count. */
static inline float gradual_decay(float x)
{
    return lifted_decay(x, 24) * 0x1p-24F;
}

/* The normal tail beyond t is e^(-t^2 / 2) u P(u), for u = 1 / (1 + 0.3 t). P is a minimax fit of
 * the relative error, which is below 3e-7. */
static inline float gelu_float32(float x)
{
    static const float fit[] = {0.0359336361F, -0.158284023F, 0.208220631F, -0.055406943F,
                                0.129476234F,  0.0996353328F, 0.120798707F, 0.119626366F};
    float u = 1 / multiply_add(fabsf(x), 0.3F, 1);
    float sum = fit[0];
#pragma GCC unroll 8
    for (size_t i = 1; i < COUNT_OF(fit); i++)
        sum = multiply_add(sum, u, fit[i]);
    float tail = sum * u * gradual_decay(-0.5F * x * x);
    return x * (x < 0 ? tail : 1 - tail);
}

static inline float gelu_tanh_float32(float x)
{
    float logit = SCALAR_GELU_LOGIT(float, x);
    float odds = gradual_decay(-fabsf(logit));
    return x * (logit < 0 ? odds : 1) / (1 + odds);
}

/* Write |x| as r + n (ln 2) / 2, and s for 2^n. Then tanh |x| is (s - 1 + (s + 1) t) over
 * (s + 1 + (s - 1) t), where t = tanh r. As |r| is at most (ln 2) / 4, a minimax fit of three terms
 * gives t to 6e-8. The result is within 3 units in the last place. */
static inline float tanh_float32(float x)
{
    const float rounder = 0x1.8p23F + 127; /* as in lifted_decay */
    float size = fabsf(x) > 10 ? 10 : fabsf(x);
    union {
        float real;
        uint32_t bits;
    } scale = {multiply_add(size, (float)(2 * M_LOG2E), rounder)};
    float r = multiply_add(scale.real - rounder, (float)(-M_LN2 / 2), size);
    scale.bits <<= 23;
    float t = multiply_add(r * r * r, multiply_add(r * r, 0.131104529F, -0.33331269F), r);
    float less = scale.real - 1, more = scale.real + 1;
    return copysignf(multiply_add(more, t, less) / multiply_add(less, t, more), x);
}

#define T float
DEFINE_MAP_LOOP(quick_gelu, 1, T, T, gelu_float32(a))
DEFINE_MAP_LOOP(quick_gelu_tanh, 1, T, T, gelu_tanh_float32(a))
DEFINE_MAP_LOOP(quick_tanh, 1, T, T, tanh_float32(a))
#undef T

#define QUICK_FUNCTIONS                                                                            \
    .quick = {[SCALAR_GELU] = quick_gelu,                                                          \
              [SCALAR_GELU_TANH] = quick_gelu_tanh,                                                \
              [SCALAR_TANH] = quick_tanh}
