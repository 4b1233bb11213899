/* Combining terms: in one item, and then across the lanes of its team. */

FUNCTION T identity(int32_t how)
{
    return how == COMBINE_MIN ? HIGHEST : how == COMBINE_MAX ? LOWEST : (T)(how == COMBINE_MUL);
}

FUNCTION T combine(int32_t how, T a, T b)
{
    return how == COMBINE_ADD   ? TYPED(add)(a, b)
           : how == COMBINE_MAX ? TYPED(max)(a, b)
           : how == COMBINE_MIN ? TYPED(min)(a, b)
                                : TYPED(mul)(a, b);
}

/* The CPU sums float32 in float64, which many devices are slow at or lack. Carrying each addition's
 * rounding error into the next keeps a long sum about as accurate. */
typedef struct total {
    T value, excess;
} total;

FUNCTION void accumulate(total *so_far, int32_t how, T term)
{
#if IS_REAL
    if (how == COMBINE_ADD) {
        T corrected = term - so_far->excess;
        T sum = so_far->value + corrected;
        T excess = (sum - so_far->value) - corrected;
        so_far->value = sum;
        so_far->excess = fabs(excess) < HIGHEST ? excess : 0;
        return;
    }
#endif
    so_far->value = combine(how, so_far->value, term);
}

/* An item's place among the teams. Its terms go from `first` up to `end`, in steps of `lanes`. */
typedef struct member {
    uint32_t output, part, lane, lanes;
    uint32_t pitch; /* from its number in the group to that of the next lane */
    uint32_t first, end;
    bool leads; /* it writes the team's result, at `slot` */
    uint32_t slot;
} member;

/* Items beyond the last output get no terms, but must still reach every barrier. */
FUNCTION member member_of(const teams *all)
{
    uint32_t lane_bits = all->lane_bits < GROUP_BITS ? all->lane_bits : GROUP_BITS;
    uint32_t team_bits = GROUP_BITS - lane_bits;
    uint32_t team_count = 1U << team_bits;
    uint32_t block = GROUP;
    member own;
    own.part = peel(&block, all->parts);
    own.lanes = 1U << lane_bits;
    own.pitch = all->lanes_adjoin ? 1 : team_count;
    own.lane = all->lanes_adjoin ? ITEM & (own.lanes - 1) : ITEM >> team_bits;
    uint32_t output =
        block * team_count + (all->lanes_adjoin ? ITEM >> lane_bits : ITEM & (team_count - 1));
    bool is_busy = output < all->count;
    uint32_t part_end = (own.part + 1) * all->part_length;
    own.output = is_busy ? output : 0;
    own.first = own.part * all->part_length + own.lane;
    own.end = !is_busy ? 0 : part_end < all->length ? part_end : all->length;
    own.leads = is_busy && own.lane == 0;
    own.slot = own.output * all->parts.value + own.part;
    return own;
}

/* Each of the first `kept` lanes takes in every `kept`-th of the lanes below `end`. */
FUNCTION void narrow(LOCAL T *slots, const member *own, int32_t how, uint32_t end, uint32_t kept)
{
    if (own->lane >= kept)
        return;
    T value = slots[ITEM];
    for (uint32_t ahead = kept; own->lane + ahead < end; ahead += kept)
        value = combine(how, value, slots[ITEM + ahead * own->pitch]);
    slots[ITEM] = value;
}

/* Every lane gives its value, and gets the team's. `slots` has a place for each item. A tree of two
 * wide levels needs fewer barriers than a binary one, and none in a loop, which PoCL is slow at. */
FUNCTION T team_combine(LOCAL T *slots, const member *own, int32_t how, T value)
{
    const uint32_t middle = 1U << (GROUP_BITS / 2);
    slots[ITEM] = value;
    BARRIER();
    narrow(slots, own, how, own->lanes, middle);
    BARRIER();
    narrow(slots, own, how, own->lanes < middle ? own->lanes : middle, 1);
    BARRIER();
    return slots[ITEM - own->lane * own->pitch];
}
