/* RNN, GRU and LSTM. The inputs of all steps are projected by one product, and the steps are then
 * unrolled, so a plan's size is linear in the sequence's length. */
#include <strings.h>

#include "graph/ops/support.h"

enum { INPUT_X, INPUT_W, INPUT_R, INPUT_B, INPUT_LENGTHS, INPUT_STATE, INPUT_PEEPHOLES = 7 };
enum { HIDDEN, CELL, MAX_STATES };
enum { MAX_ACTIVATIONS = 3, MAX_DIRECTIONS = 2 };

/* `formula` takes x and then the first `parameter_count` of alpha and beta. */
typedef struct activation {
    const char *name, *formula;
    int parameter_count;
    double parameters[2];
} activation;

static const activation known_activations[] = {
    {"Relu", "relu(a)"},
    {"Tanh", "tanh(a)"},
    {"Sigmoid", "sigmoid(a)"},
    {"Affine", "b * a + c", 2, {1, 0}},
    {"LeakyRelu", "where(less_equal(a, 0), a * b, a)", 1, {0.01F}},
    {"ThresholdedRelu", "where(less(b, a), a, 0)", 1, {1}},
    {"ScaledTanh", "b * tanh(c * a)", 2, {1, 1}},
    {"HardSigmoid", "clip(a * b + c, 0, 1)", 2, {0.2F, 0.5}},
    {"Elu", "where(less(a, 0), b * expm1(a), a)", 1, {1}},
    {"Softsign", "a / (1 + abs(a))"},
    {"Softplus", "softplus(a)"},
};

/* One direction of the op. */
typedef struct recurrent_layer {
    lowering *op;
    int64_t width;
    const activation *activations;
    node *recurrence; /* R transposed: [width, gates * width] */
    node *reset_bias; /* for a GRU that applies R before its reset gate */
    node *peepholes;
    node *limit; /* of what goes into a gate */
} recurrent_layer;

/* `count` gates from `first` on, along the last axis. */
static node *gates(const recurrent_layer *layer, node *x, int first, int count)
{
    return emit_slice_axis(x, x->shape.rank - 1, first * layer->width, 1, count * layer->width);
}

static node *activate(const recurrent_layer *layer, int which, node *x)
{
    const activation *chosen = &layer->activations[which];
    return FORMULA(chosen->formula, x, scalar_like(x, chosen->parameters[0]),
                   scalar_like(x, chosen->parameters[1]));
}

static node *open_gate(const recurrent_layer *layer, int which, node *x)
{
    return activate(layer, which, layer->limit ? FORMULA("clip(a, -b, b)", x, layer->limit) : x);
}

static node *add_product(node *sum, node *a, node *b)
{
    return emit_binary(SCALAR_ADD, emit_matmul(a, b), sum);
}

static void step_simple(const recurrent_layer *layer, node *input, node **state)
{
    state[HIDDEN] = open_gate(layer, 0, add_product(input, state[HIDDEN], layer->recurrence));
}

static void step_gated(const recurrent_layer *layer, node *input, node **state)
{
    enum { UPDATE, RESET, NEW };
    node *hidden = state[HIDDEN], *mixing = gates(layer, layer->recurrence, NEW, 1);
    node *both = open_gate(layer, 0,
                           add_product(gates(layer, input, UPDATE, 2), hidden,
                                       gates(layer, layer->recurrence, UPDATE, 2)));
    node *reset = gates(layer, both, RESET, 1), *sum = gates(layer, input, NEW, 1);
    if (layer->reset_bias)
        sum = FORMULA("a + b * c", sum, reset, add_product(layer->reset_bias, hidden, mixing));
    else
        sum = add_product(sum, emit_binary(SCALAR_MUL, reset, hidden), mixing);
    state[HIDDEN] = FORMULA("(1 - a) * b + a * c", gates(layer, both, UPDATE, 1),
                            open_gate(layer, 1, sum), hidden);
}

static node *peeping_gate(const recurrent_layer *layer, node *sums, int gate, node *cell)
{
    node *sum = gates(layer, sums, gate, 1);
    if (layer->peepholes)
        sum = FORMULA("a + b * c", sum, gates(layer, layer->peepholes, gate, 1), cell);
    return open_gate(layer, 0, sum);
}

static void step_memory(const recurrent_layer *layer, node *input, node **state)
{
    enum { ADMIT, SHOW, KEEP, NEW };
    node *sums = add_product(input, state[HIDDEN], layer->recurrence);
    node *admit = peeping_gate(layer, sums, ADMIT, state[CELL]);
    node *keep = op_flag(layer->op, "input_forget", false)
                     ? FORMULA("1 - a", admit)
                     : peeping_gate(layer, sums, KEEP, state[CELL]);
    state[CELL] = FORMULA("a * b + c * d", keep, state[CELL], admit,
                          open_gate(layer, 1, gates(layer, sums, NEW, 1)));
    state[HIDDEN] = FORMULA("a * b", peeping_gate(layer, sums, SHOW, state[CELL]),
                            activate(layer, 2, state[CELL]));
}

enum { KIND_RNN, KIND_GRU, KIND_LSTM };

static const struct cell_kind {
    void (*step)(const recurrent_layer *layer, node *input, node **state);
    int gate_count, state_count, activation_count;
    const char *activations[MAX_ACTIVATIONS];
} kinds[] = {
    [KIND_RNN] = {step_simple, 1, 1, 1, {"Tanh"}},
    [KIND_GRU] = {step_gated, 3, 1, 2, {"Sigmoid", "Tanh"}},
    [KIND_LSTM] = {step_memory, 4, 2, 3, {"Sigmoid", "Tanh", "Tanh"}},
};

static activation find_activation(lowering *op, const char *name)
{
    for (size_t index = 0; index < COUNT_OF(known_activations); index++)
        if (strcasecmp(known_activations[index].name, name) == 0)
            return known_activations[index];
    LOWER_FAIL(op, "unknown activation '%s'", name);
}

/* Reads the activations of each direction in turn. Each takes from the lists of alphas and betas
 * only what it uses. */
static const activation *read_activations(lowering *op, int directions)
{
    const struct cell_kind *kind = &kinds[op->entry->variant];
    const attribute *names = op_attribute(op, "activations", ATTRIBUTE_STRINGS);
    const attribute *lists[] = {op_attribute(op, "activation_alpha", ATTRIBUTE_FLOATS),
                                op_attribute(op, "activation_beta", ATTRIBUTE_FLOATS)};
    size_t used[COUNT_OF(lists)] = {0}, count = (size_t)directions * (size_t)kind->activation_count;
    if (names)
        expect_range(op, "the number of activations", (int64_t)names->count, (int64_t)count,
                     (int64_t)MAX_DIRECTIONS * kind->activation_count);
    activation *chosen = graph_alloc(op->graph, count, sizeof *chosen);
    for (size_t index = 0; index < count; index++) {
        chosen[index] =
            find_activation(op, names ? names->strings[index]
                                      : kind->activations[index % (size_t)kind->activation_count]);
        for (size_t which = 0; which < COUNT_OF(lists); which++)
            if ((int)which < chosen[index].parameter_count && lists[which] &&
                used[which] < lists[which]->count)
                chosen[index].parameters[which] = lists[which]->floats[used[which]++];
    }
    return chosen;
}

/* The op's inputs, with time or direction as the first axis. */
typedef struct recurrent_inputs {
    lowering *op;
    const struct cell_kind *kind;
    int directions;
    int64_t width;
    const activation *activations;
    node *x, *lengths, *biases, *peepholes, *states[MAX_STATES];
} recurrent_inputs;

/* Sets up one direction's layer, and returns the projected inputs of all its steps. */
static node *project(const recurrent_inputs *net, int direction, recurrent_layer *made)
{
    lowering *op = net->op;
    *made = (recurrent_layer){op, net->width,
                              net->activations + direction * net->kind->activation_count,
                              emit_move_axis(slice_at(op->inputs[INPUT_R], 0, direction), 0, 1)};
    if (net->peepholes)
        made->peepholes = slice_at(net->peepholes, 0, direction);
    if (op_attribute(op, "clip", ATTRIBUTE_FLOAT))
        made->limit = scalar_like(net->x, op_real(op, "clip", 0));
    int count = net->kind->gate_count;
    node *biases = slice_at(net->biases, 0, direction),
         *recurrent_bias = gates(made, biases, count, count);
    if (op->entry->variant == KIND_GRU && op_int(op, "linear_before_reset", 0)) {
        made->reset_bias = gates(made, recurrent_bias, 2, 1);
        recurrent_bias = fit_axis(gates(made, recurrent_bias, 0, 2), 0, 0, count * net->width);
    }
    return add_product(emit_binary(SCALAR_ADD, gates(made, biases, 0, count), recurrent_bias),
                       net->x, emit_move_axis(slice_at(op->inputs[INPUT_W], 0, direction), 0, 1));
}

/* Sets the hidden states of all steps, and then the last state's parts. */
static void run_direction(const recurrent_inputs *net, int direction, bool backward, node **results)
{
    recurrent_layer layer;
    node **steps = unstack(net->op, project(net, direction, &layer), 0), **state = results + 1;
    int64_t length = net->x->shape.dims[0];
    for (int part = 0; part < net->kind->state_count; part++)
        state[part] = slice_at(net->states[part], 0, direction);
    for (int64_t turn = 0; turn < length; turn++) {
        int64_t time = backward ? length - 1 - turn : turn;
        node *old[] = {state[HIDDEN], state[CELL]};
        net->kind->step(&layer, steps[time], state);
        steps[time] = state[HIDDEN];
        if (!net->lengths)
            continue;
        node *active = FORMULA("less(b, a)", net->lengths, scalar_like(net->lengths, (double)time));
        steps[time] = FORMULA("where(a, b, 0)", active, state[HIDDEN]);
        for (int part = 0; part < net->kind->state_count; part++)
            state[part] = emit_where(active, state[part], old[part]);
    }
    results[0] = length
                     ? stack(steps, (size_t)length, 0)
                     : emit_broadcast(state[HIDDEN], SHAPE(0, net->x->shape.dims[1], net->width));
}

static node *operand_or_zeros(lowering *op, size_t index, const char *what, const weft_shape *shape)
{
    node *x = op_operand(op, index, what, shape);
    return x ? x : emit_fill(op->graph, op->inputs[0]->dtype, shape, 0);
}

static recurrent_inputs read_network(lowering *op, int directions, bool batch_first)
{
    static const char *const state_names[] = {"initial_h", "initial_c"};
    recurrent_inputs net = {op, &kinds[op->entry->variant], directions};
    expect_rank(op, "X", op->inputs[INPUT_X], 3);
    expect_rank(op, "R", op->inputs[INPUT_R], 3);
    net.x = emit_move_axis(op->inputs[INPUT_X], batch_first, 0);
    net.width = op_int(op, "hidden_size", op->inputs[INPUT_R]->shape.dims[2]);
    expect_range(op, "hidden_size", net.width, 1, INT32_MAX);
    int64_t batch = net.x->shape.dims[1], rows = net.kind->gate_count * net.width;
    op_operand(op, INPUT_W, "W", SHAPE(directions, rows, net.x->shape.dims[2]));
    op_operand(op, INPUT_R, "R", SHAPE(directions, rows, net.width));
    net.biases = operand_or_zeros(op, INPUT_B, "B", SHAPE(directions, 2 * rows));
    net.peepholes = op_operand(op, INPUT_PEEPHOLES, "P", SHAPE(directions, 3 * net.width));
    net.lengths = op_indices(op, INPUT_LENGTHS, "sequence_lens", SHAPE(batch));
    if (net.lengths) {
        /* Reading each length from the list of those allowed fails the run on any other. */
        int64_t allowed = net.x->shape.dims[0] + 1;
        net.lengths =
            emit_take(emit_iota(op->graph, allowed), unsigned_index(net.lengths, allowed), 0);
        net.lengths = emit_insert_axis(net.lengths, 1);
    }
    const weft_shape *shape =
        batch_first ? SHAPE(batch, directions, net.width) : SHAPE(directions, batch, net.width);
    for (size_t part = 0; part < MAX_STATES; part++)
        net.states[part] = emit_move_axis(
            operand_or_zeros(op, INPUT_STATE + part, state_names[part], shape), batch_first, 0);
    net.activations = read_activations(op, directions);
    return net;
}

static void lower_recurrent(lowering *op)
{
    enum { FORWARD, REVERSE, BOTH };
    static const char *const ways[] = {"forward", "reverse", "bidirectional", NULL};
    int way = op_choice(op, "direction", ways);
    bool batch_first = op_flag(op, "layout", false);
    recurrent_inputs net = read_network(op, way == BOTH ? 2 : 1, batch_first);
    node *results[MAX_DIRECTIONS][1 + MAX_STATES] = {0};
    for (int direction = 0; direction < net.directions; direction++)
        run_direction(&net, direction, way == REVERSE || direction == 1, results[direction]);
    for (int output = 0; output <= net.kind->state_count; output++) {
        node *y = stack((node *[]){results[0][output], results[1][output]}, (size_t)net.directions,
                        output == 0);
        op->outputs[output] = batch_first ? emit_move_axis(y, y->shape.rank - 2, 0) : y;
    }
}

const op_entry recurrent_ops[] = {
    {"RNN", NULL, 1, 0, 3, 6, 2, DTYPES_REAL, 3, 0, lower_recurrent,
     "A simple recurrent layer, in one direction or both", KIND_RNN,
     .signature = "T T T T _ T -> T",
     .attributes = "int hidden_size layout>=14 output_sequence<7; float clip; floats "
                   "activation_alpha activation_beta; string direction; strings activations"},
    {"GRU", NULL, 3, 0, 3, 6, 2, DTYPES_REAL, 3, 0, lower_recurrent,
     "A layer of gated recurrent units, in one direction or both", KIND_GRU,
     .signature = "T T T T _ T -> T",
     .attributes = "int hidden_size layout>=14 linear_before_reset output_sequence<7; float "
                   "clip; floats activation_alpha activation_beta; string direction; strings "
                   "activations"},
    {"LSTM", NULL, 1, 0, 3, 8, 3, DTYPES_REAL, 3, 0, lower_recurrent,
     "A layer of long short-term memory, in one direction or both", KIND_LSTM,
     .signature = "T T T T _ T -> T",
     .attributes = "int hidden_size input_forget layout>=14 output_sequence<7; float clip; "
                   "floats activation_alpha activation_beta; string direction; strings "
                   "activations"},
    {0},
};
