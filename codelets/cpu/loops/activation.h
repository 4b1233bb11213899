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

/* tanh |x| = g / (g + 2), for g = e^(2 |x|) - 1 = 2^n (e^r - 1) + (2^n - 1). Near 1 it is taken as
 * 1 - 2 / (g + 2), which hides the rounding of g. */
static inline float tanh_float32(float x)
{
    float twice = fabsf(x) + fabsf(x);
    reduced_power power = reduce_power(twice > 20 ? 20 : twice, 0);
    float r = power.remainder;
    float series = multiply_add(r, 1.0F / 5040, 1.0F / 720);
    series = multiply_add(r, series, 1.0F / 120);
    series = multiply_add(r, series, 1.0F / 24);
    series = multiply_add(r, series, 1.0F / 6);
    series = multiply_add(r, series, 0.5F);
    float growth = multiply_add(power.scale, multiply_add(r * r, series, r), power.scale - 1);
    bool is_large = twice > 1;
    float whole = is_large ? 1 : 0, numerator = is_large ? -2 : growth;
    return copysignf(whole + numerator / (growth + 2), x);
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
