/* Finishes a product whose sums a library or two passes have made. The result may be the sums. */
KERNEL(BUFFER(result), BUFFER(sums), BUFFER(bias), BUFFER(residual),
       PARAMETERS(epilogue_parameters))
{
    if (NUMBER < p.count)
        ELEMENTS(R, result)[NUMBER] = finished(&p.finish, FROM_S(ELEMENTS(S, sums)[NUMBER]), NUMBER,
                                               ELEMENTS(R, bias), ELEMENTS(R, residual));
}
