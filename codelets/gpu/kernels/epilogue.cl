/* Finishes, in place, a product that a library or two passes have made. */
KERNEL(BUFFER(result), BUFFER(bias), BUFFER(residual), PARAMETERS(epilogue_parameters))
{
    GLOBAL T *sums = ELEMENTS(T, result);
    if (NUMBER < p.count)
        sums[NUMBER] =
            finished(&p.finish, sums[NUMBER], NUMBER, ELEMENTS(T, bias), ELEMENTS(T, residual));
}
