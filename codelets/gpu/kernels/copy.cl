/* Copies between any two layouts, or clears. */
KERNEL(BUFFER(to), BUFFER(from), PARAMETERS(copy_parameters))
{
    if (NUMBER < p.count)
        ELEMENTS(T, to)[offset_of(&p.to, NUMBER)] =
            p.clears ? 0 : ELEMENTS(T, from)[offset_of(&p.from, NUMBER)];
}
