/* A team for each element of the result: for products too thin to fill a block, such as those with
 * a vector and depthwise convolutions. */
KERNEL(BUFFER(result), BUFFER(a), BUFFER(b), BUFFER(bias), BUFFER(residual),
       PARAMETERS(product_parameters))
{
    SHARED T slots[GROUP_SIZE];
    member own = member_of(&p.teams);
    uint32_t h, i, j;
    split_number(&p, own.output, &h, &i, &j);
    int32_t row = left_row(&p, h, i);
    GLOBAL const S *column = ELEMENTS(S, b) + offset_of(&p.b_columns, h * p.n.value + j);
    T sum = 0;
    for (uint32_t k = own.first; k < own.end; k += own.lanes)
        sum = multiply_add(left_term(&p, ELEMENTS(S, a), h, row, k),
                           FROM_S(column[offset_of(&p.b_terms, k)]), sum);
    sum = team_combine(slots, &own, COMBINE_ADD, sum);
    if (own.leads)
        ELEMENTS(R, result)[own.slot] =
            finished(&p.finish, sum, own.output, ELEMENTS(R, bias), ELEMENTS(R, residual));
}
