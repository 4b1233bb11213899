/* Gives the place of the extreme in each part of each row. A second launch takes those places as
 * its candidates. */

FUNCTION bool beats(int32_t how, T a, T b)
{
    return b == b && !(how == COMBINE_MAX ? a <= b : b <= a);
}

/* Whether a rival is a better extreme than the holder. A place of -1 stands for no candidate. */
FUNCTION bool displaces(const row_parameters *p, T rival, int32_t rival_place, T holder,
                        int32_t holder_place)
{
    if (rival_place < 0 || holder_place < 0)
        return holder_place < 0;
    bool wins_ties = p->last ? rival_place > holder_place : rival_place < holder_place;
    return wins_ties ? !beats(p->combine, holder, rival) : beats(p->combine, rival, holder);
}

KERNEL(BUFFER(result), BUFFER(x), BUFFER(candidates), PARAMETERS(row_parameters))
{
    SHARED T values[GROUP_SIZE];
    SHARED int32_t places[GROUP_SIZE];
    member own = member_of(&p.teams);
    GLOBAL const T *row = ELEMENTS(T, x) + offset_of(&p.rows, own.output);
    T best = 0;
    int32_t best_place = -1;
    for (uint32_t i = own.first; i < own.end; i += own.lanes) {
        int32_t place = p.follows_pass
                            ? (int32_t)ELEMENTS(int64_t, candidates)[own.output * p.teams.length + i]
                            : (int32_t)i;
        T value = row[place * p.terms.outer_stride];
        if (displaces(&p, value, place, best, best_place)) {
            best = value;
            best_place = place;
        }
    }
    values[ITEM] = best;
    places[ITEM] = best_place;
    BARRIER();
    for (uint32_t reach = own.lanes / 2; reach > 0; reach /= 2) {
        uint32_t other = ITEM + reach * own.pitch;
        if (own.lane < reach &&
            displaces(&p, values[other], places[other], values[ITEM], places[ITEM])) {
            values[ITEM] = values[other];
            places[ITEM] = places[other];
        }
        BARRIER();
    }
    if (own.leads)
        ELEMENTS(int64_t, result)[own.slot] = places[ITEM];
}
