/* The optimisers of the training domain. After the rate and the step's number, the inputs are all
 * the tensors, then all their gradients, then each kind of state for all of them. The outputs are
 * the same without the gradients. */
#include "graph/ops/support.h"

enum { MAX_STATES = 2 };

/* One tensor's update. A rule replaces `x` and the states. */
typedef struct tensor_update {
    lowering *op;
    node *rate, *step, *gradient, *x, *states[MAX_STATES];
} tensor_update;

static node *setting(const tensor_update *update, const char *name, double fallback)
{
    return scalar_like(update->x, op_real(update->op, name, fallback));
}

static void adagrad(tensor_update *u)
{
    node *rate = FORMULA("a / (1 + b * c)", u->rate, u->step, setting(u, "decay_factor", 0));
    u->states[0] = FORMULA("a + b * b", u->states[0], u->gradient);
    u->x = FORMULA("a - b * c / (sqrt(d) + e)", u->x, rate, u->gradient, u->states[0],
                   setting(u, "epsilon", 1e-6));
}

static void adam(tensor_update *u)
{
    node *alpha = setting(u, "alpha", 0.9), *beta = setting(u, "beta", 0.999);
    u->states[0] = FORMULA("c * a + (1 - c) * b", u->states[0], u->gradient, alpha);
    u->states[1] = FORMULA("c * a + (1 - c) * b * b", u->states[1], u->gradient, beta);
    /* 1 - beta^T would cancel in the first steps. */
    node *rate = FORMULA("a * where(less(0, b), sqrt(-expm1(b * log(d))) / -expm1(b * log(c)), 1)",
                         u->rate, u->step, alpha, beta);
    u->x = FORMULA("(1 - f) * (a - b * c / (sqrt(d) + e))", u->x, rate, u->states[0], u->states[1],
                   setting(u, "epsilon", 1e-6), setting(u, "norm_coefficient_post", 0));
}

static void momentum(tensor_update *u)
{
    static const char *const modes[] = {"standard", "nesterov", NULL};
    static const char *const required[] = {"alpha", "beta", "mode", "norm_coefficient"};
    for (size_t index = 0; index < COUNT_OF(required); index++)
        op_require(u->op, required[index]);
    node *alpha = setting(u, "alpha", 0);
    u->states[0] = FORMULA("c * a + where(less(0, e), d, 1) * b", u->states[0], u->gradient, alpha,
                           setting(u, "beta", 0), u->step);
    u->x = FORMULA(op_choice(u->op, "mode", modes) ? "a - b * (d + e * c)" : "a - b * c", u->x,
                   u->rate, u->states[0], u->gradient, alpha);
}

/* Reads and widens one input. Each tensor has a type of its own, which its gradient, its states and
 * its results share. */
static node *part(lowering *op, size_t index, weft_dtype dtype)
{
    expect_dtype(op, "a gradient or a state", op_required(op, index), dtype);
    return emit_widen(op->inputs[index]);
}

enum { ADAGRAD, ADAM, MOMENTUM };

static void lower_optimizer(lowering *op)
{
    static void (*const rules[])(tensor_update *) = {adagrad, adam, momentum};
    size_t state_count = op->entry->variant == ADAM ? 2 : 1;
    size_t count = (op->input_count - 2) / (2 + state_count);
    expect_length(op, "the list of inputs", op->input_count, 2 + count * (2 + state_count));
    expect_length(op, "the list of outputs", op->output_count, count * (1 + state_count));
    node *rate = single_element(op, op->inputs[0], "R"),
         *step = single_element(op, op->inputs[1], "T");
    expect_integers(op, "T", step);
    for (size_t index = 0; index < count; index++) {
        weft_dtype given = op_required(op, 2 + index)->dtype;
        node *x = part(op, 2 + index, given);
        emit_check_type(x, DTYPES_REAL);
        tensor_update u = {op, emit_cast(rate, x->dtype), emit_cast(step, x->dtype), .x = x};
        u.gradient = FORMULA("a + b * c", part(op, 2 + count + index, given),
                             setting(&u, "norm_coefficient", 0), x);
        for (size_t state = 0; state < state_count; state++)
            u.states[state] = part(op, 2 + (2 + state) * count + index, given);
        rules[op->entry->variant](&u);
        op->outputs[index] = emit_cast(u.x, given);
        for (size_t state = 0; state < state_count; state++)
            op->outputs[(1 + state) * count + index] = emit_cast(u.states[state], given);
    }
}

const op_entry optimizer_ops[] = {
    {"Adagrad", DOMAIN_TRAINING, 1, 0, 5, VARIADIC, VARIADIC, DTYPES_REAL | DTYPES_HALF, 0, 0,
     lower_optimizer, "One step of descent, scaled by the summed squares of the gradients", ADAGRAD,
     .signature = "_ -> *", .attributes = "float decay_factor epsilon norm_coefficient"},
    {"Adam", DOMAIN_TRAINING, 1, 0, 6, VARIADIC, VARIADIC, DTYPES_REAL | DTYPES_HALF, 0, 0,
     lower_optimizer, "One step of descent, by running means of the gradient and of its square",
     ADAM, .signature = "_ -> *",
     .attributes = "float alpha beta epsilon norm_coefficient norm_coefficient_post"},
    {"Momentum", DOMAIN_TRAINING, 1, 0, 5, VARIADIC, VARIADIC, DTYPES_REAL | DTYPES_HALF, 0, 0,
     lower_optimizer, "One step of descent with momentum, plain or Nesterov's", MOMENTUM,
     .signature = "_ -> *", .attributes = "float alpha beta norm_coefficient; string mode"},
    {0},
};
