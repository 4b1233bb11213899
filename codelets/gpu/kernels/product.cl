/* What the kernels of matmul and conv have in common. */

FUNCTION T multiply_add(T a, T b, T sum)
{
#if IS_REAL
    return fma(a, b, sum);
#else
    return TYPED(add)(TYPED(mul)(a, b), sum);
#endif
}

/* The epilogue, for the element of the result with this number. */
FUNCTION R finished(const finish *how, T sum, uint32_t number, GLOBAL const R *bias,
                    GLOBAL const R *residual)
{
    uint32_t row = number;
    if (how->has_bias)
        sum = TYPED(add)(sum, FROM_R(bias[peel(&row, how->columns)]));
    if (how->has_residual)
        sum = TYPED(add)(sum, FROM_R(residual[number]));
    return TO_R(how->has_relu ? TYPED(relu)(sum) : sum);
}
