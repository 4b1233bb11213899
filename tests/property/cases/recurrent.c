/* Cases for RNN, GRU and LSTM, one sequence and one unit at a time. */
#include <string.h>

#include "tests/property/cases.h"

enum { MAX_WIDTH = 3, RNN_GATES = 1, GRU_GATES = 3, LSTM_GATES = 4 };
enum { SIGMOID, TANH, AFFINE, SCALED_TANH };

typedef struct rnn_walk {
    int gates;
    int64_t width, directions;
    bool batch_first, reversed, variant; /* linear_before_reset, or input_forget */
    const array *x, *w, *r, *biases, *lengths, *starts[2], *peepholes;
    int functions[3];
    number clip;
    /* Where the work has got to. */
    int64_t direction, sample, time;
    number hidden[MAX_WIDTH], cell[MAX_WIDTH];
} rnn_walk;

static number activate(const rnn_walk *l, int which, number a)
{
    switch (l->functions[which]) {
    case SIGMOID:
        return 1 / (1 + expl(-a));
    case TANH:
        return tanhl(a);
    case AFFINE:
        return 0.25L * a + 0.5L;
    default:
        return 0.75L * tanhl(1.5L * a);
    }
}

static number gate(const rnn_walk *l, int which, number sum)
{
    return activate(l, which, l->clip != 0 ? smaller(larger(sum, -l->clip), l->clip) : sum);
}

static number from_input(const rnn_walk *l, int which, int64_t unit)
{
    int64_t row = which * l->width + unit;
    number sum = l->biases ? AT(l->biases, l->direction, row) : 0;
    for (int64_t k = 0; k < l->x->shape.dims[2]; k++)
        sum += AT(l->w, l->direction, row, k) *
               (l->batch_first ? AT(l->x, l->sample, l->time, k) : AT(l->x, l->time, l->sample, k));
    return sum;
}

static number from_state(const rnn_walk *l, int which, int64_t unit, const number *state)
{
    int64_t row = which * l->width + unit;
    number sum = l->biases ? AT(l->biases, l->direction, l->gates * l->width + row) : 0;
    for (int64_t k = 0; k < l->width; k++)
        sum += AT(l->r, l->direction, row, k) * state[k];
    return sum;
}

static number sum_for(const rnn_walk *l, int which, int64_t unit)
{
    number peep = l->peepholes && which < 3
                      ? AT(l->peepholes, l->direction, which * l->width + unit) * l->cell[unit]
                      : 0;
    return from_input(l, which, unit) + from_state(l, which, unit, l->hidden) + peep;
}

static number gated_unit(const rnn_walk *l, int64_t unit)
{
    number reset[MAX_WIDTH] = {0}, update = gate(l, 0, sum_for(l, 0, unit));
    for (int64_t k = 0; k < l->width; k++)
        reset[k] = gate(l, 0, sum_for(l, 1, k)) * (l->variant ? 1 : l->hidden[k]);
    number recalled = l->variant ? reset[unit] * from_state(l, 2, unit, l->hidden)
                                 : from_state(l, 2, unit, reset);
    return (1 - update) * gate(l, 1, from_input(l, 2, unit) + recalled) + update * l->hidden[unit];
}

static number memory_unit(rnn_walk *l, int64_t unit)
{
    number input = gate(l, 0, sum_for(l, 0, unit)),
           forget = l->variant ? 1 - input : gate(l, 0, sum_for(l, 2, unit));
    l->cell[unit] = forget * l->cell[unit] + input * gate(l, 1, sum_for(l, 3, unit));
    return gate(l, 0, sum_for(l, 1, unit)) * activate(l, 2, l->cell[unit]);
}

static number *state_of(const rnn_walk *l, const array *states)
{
    return l->batch_first ? &AT(states, l->sample, l->direction)
                          : &AT(states, l->direction, l->sample);
}

static void run_sequence(rnn_walk *l, array *y, array *const *ends)
{
    size_t bytes = (size_t)l->width * sizeof(number);
    number *parts[] = {l->hidden, l->cell}, next[MAX_WIDTH] = {0};
    for (int part = 0; part < 2; part++)
        memcpy(parts[part], l->starts[part] ? state_of(l, l->starts[part]) : next, bytes);
    int64_t length =
        l->lengths ? (int64_t)l->lengths->at[l->sample] : l->x->shape.dims[l->batch_first];
    for (int64_t step = 0; step < length; step++) {
        l->time = l->reversed || l->direction ? length - 1 - step : step;
        for (int64_t unit = 0; unit < l->width; unit++)
            next[unit] = l->gates == RNN_GATES   ? gate(l, 0, sum_for(l, 0, unit))
                         : l->gates == GRU_GATES ? gated_unit(l, unit)
                                                 : memory_unit(l, unit);
        memcpy(l->hidden, next, bytes);
        memcpy(l->batch_first ? &AT(y, l->sample, l->time, l->direction)
                              : &AT(y, l->time, l->direction, l->sample),
               next, bytes);
    }
    for (int part = 0; part < 2 && ends[part]; part++)
        memcpy(state_of(l, ends[part]), parts[part], bytes);
}

static void set_pair(trial *t, const char *name, number first, number second)
{
    array *values = blank(t, WEFT_FLOAT32, *SHAPE(2));
    values->at[0] = first;
    values->at[1] = second;
    set(t, name, AS_FLOATS)->numbers = values;
}

static void choose_attributes(trial *t, rnn_walk *l)
{
    int way = choose_word(t, "direction", WEFT_NAMES("forward", "reverse", "bidirectional"), 3);
    l->reversed = way == 1;
    l->directions = way == 2 ? 2 : 1;
    l->batch_first = t->opset >= 14 && choose_flag(t, "layout", false);
    l->clip = choose_float(t, "clip", 0, 0.8, 2);
    set_int(t, "hidden_size", l->width);
    if (l->gates != RNN_GATES)
        l->variant =
            choose_flag(t, l->gates == GRU_GATES ? "linear_before_reset" : "input_forget", false);
    l->functions[0] = l->gates == RNN_GATES ? TANH : SIGMOID;
    l->functions[1] = l->functions[2] = TANH;
    if (l->directions == 2 || one_in(t, 2))
        return;
    trial_attribute *names = set(t, "activations", AS_WORDS);
    names->words[0] = "Affine";
    names->words[1] = l->gates == GRU_GATES    ? "ScaledTanh"
                      : l->gates == LSTM_GATES ? "Sigmoid"
                                               : NULL;
    names->words[2] = l->gates == LSTM_GATES ? "ScaledTanh" : NULL;
    l->functions[0] = AFFINE;
    l->functions[1] = l->gates == GRU_GATES ? SCALED_TANH : SIGMOID;
    l->functions[2] = SCALED_TANH;
    set_pair(t, "activation_alpha", 0.25, 0.75);
    set_pair(t, "activation_beta", 0.5, 1.5);
}

static const array *pass_or_omit(trial *t, weft_dtype dtype, weft_shape shape)
{
    return pass(t, one_in(t, 3) ? NULL : fresh(t, dtype, shape, UNIT));
}

static array *recurrent(trial *t, const op_case *test, array *x)
{
    rnn_walk l = {test->op[0] == 'R'   ? RNN_GATES
                  : test->op[0] == 'G' ? GRU_GATES
                                       : LSTM_GATES,
                  draw(t, 1, MAX_WIDTH)};
    int64_t steps = draw(t, 1, 5), batch = draw(t, 1, 3), size = draw(t, 1, 3),
            rows = l.gates * l.width;
    apply(t, test->op, NULL);
    choose_attributes(t, &l);
    l.x = pass(t, fresh(t, x->dtype,
                        l.batch_first ? *SHAPE(batch, steps, size) : *SHAPE(steps, batch, size),
                        UNIT));
    l.w = pass(t, fresh(t, x->dtype, *SHAPE(l.directions, rows, size), UNIT));
    l.r = pass(t, fresh(t, x->dtype, *SHAPE(l.directions, rows, l.width), UNIT));
    l.biases = pass_or_omit(t, x->dtype, *SHAPE(l.directions, 2 * rows));
    array *lengths = pass(t, one_in(t, 2) ? literal(t, WEFT_INT32, *SHAPE(batch)) : NULL);
    for (int64_t i = 0; lengths && i < batch; i++)
        lengths->at[i] = draw(t, 0, steps);
    l.lengths = lengths;
    weft_shape state =
        l.batch_first ? *SHAPE(batch, l.directions, l.width) : *SHAPE(l.directions, batch, l.width);
    l.starts[0] = pass_or_omit(t, x->dtype, state);
    if (l.gates == LSTM_GATES) {
        l.starts[1] = pass_or_omit(t, x->dtype, state);
        l.peepholes = pass_or_omit(t, x->dtype, *SHAPE(l.directions, 3 * l.width));
    }
    array *y = result(t, x->dtype, with_axis(state, l.batch_first, steps));
    array *ends[2] = {expose(t, result(t, x->dtype, state))};
    ends[1] = l.gates == LSTM_GATES ? expose(t, result(t, x->dtype, state)) : NULL;
    for (l.direction = 0; l.direction < l.directions; l.direction++)
        for (l.sample = 0; l.sample < batch; l.sample++)
            run_sequence(&l, y, ends);
    return y;
}

static const op_case cases[] = {
    {"RNN", recurrent, 6, DTYPES_REAL, ORDINARY, KINKED, 0, 1},
    {"GRU", recurrent, 6, DTYPES_REAL, ORDINARY, KINKED, 0, 1},
    {"LSTM", recurrent, 6, DTYPES_REAL, ORDINARY, KINKED, 0, 1},
};

REGISTER_CASES(cases)
