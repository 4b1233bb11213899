/* Launching the panels of linear algebra: by the vendor's library a matrix at a time, or else by
 * our kernels, a whole batch at once. */
#include "base/memory.h"
#include "codelets/cpu/linalg/factor.h"
#include "codelets/gpu/kernels.h"
#include "codelets/gpu/launch.h"
#include "codelets/gpu/move.h"

_Static_assert(PANEL_NOT_FINITE == (int)TROUBLE_NOT_FINITE &&
                   PANEL_INDEFINITE == (int)TROUBLE_INDEFINITE &&
                   PANEL_SINGULAR == (int)TROUBLE_SINGULAR &&
                   PANEL_INFINITE_PIVOT == (int)TROUBLE_INFINITE_PIVOT,
               "parameters.h repeats these");

enum {
    LEAST_LIBRARY_WORK = 1 << 15, /* multiplications for one matrix */
    /* weft's own kernel takes about as long as this many library calls on tiny matrices. */
    CALLS_PER_LAUNCH = 8,
    SPARE_WORKSPACE = 4 << 20,
    MOST_ROWS = 1 << 24 /* LU gives row numbers as reals */
};

/* A step's sizes, and the places in its scratch that follow its dense matrices. A solve has m
 * right-hand sides. */
typedef struct panel {
    int64_t batch, m, n, size;
    int64_t pivots, infos, failures, workspace, workspace_bytes;
} panel;

static int64_t row_count(const operand *x)
{
    return x->shape.dims[x->shape.rank - 2];
}

bool panel_fits(const step *step)
{
    return row_count(&step->operands[0]) <= MOST_ROWS;
}

static bool suits_library(const panel *panel, int64_t m)
{
    return m * panel->n * panel->n >=
           LEAST_LIBRARY_WORK * divide_up(panel->batch, CALLS_PER_LAUNCH);
}

/* cuSOLVER's getrf wants about one more matrix. */
weft_error *prepare_panel(const step *step, kernel_setup *setup)
{
    const operand *a = &step->operands[1], *result = &step->operands[0];
    panel panel = {shape_span(&a->shape, 0, a->shape.rank - 2), row_count(a), last_dim(a),
                   (int64_t)weft_dtype_size(a->dtype)};
    int64_t matrix_bytes = panel.m * panel.n * panel.size;
    if (step->primitive == PRIMITIVE_SUBSTITUTE)
        panel.m = step->from_right ? row_count(result) : last_dim(result);
    panel.pivots = (int64_t)memory_round_up((size_t)(panel.batch * matrix_bytes));
    panel.infos =
        panel.pivots + (int64_t)memory_round_up((size_t)(panel.batch * panel.n * panel.size));
    int64_t flags_bytes = (int64_t)memory_round_up((size_t)panel.batch * sizeof(int32_t));
    panel.failures = panel.infos + flags_bytes;
    panel.workspace = panel.failures + flags_bytes;
    if (suits_library(&panel, panel.m))
        panel.workspace_bytes =
            min_int(2 * matrix_bytes + SPARE_WORKSPACE, (int64_t)setup->most_workspace);
    setup->scratch_bytes = (size_t)(panel.workspace + panel.workspace_bytes);
    return kernel_keep_state(setup, &panel, sizeof panel);
}

static panel_parameters describe(const device_call *call)
{
    const step *step = call->step;
    const panel *panel = call->state;
    const weft_shape *shape = &step->operands[0].shape;
    return (panel_parameters){.gives_nan = step->panel.gives_nan != 0,
                              .tag = call->tag,
                              .method = step->primitive == PRIMITIVE_CHOLESKY ? FACTOR_CHOLESKY
                                        : step->primitive == PRIMITIVE_LU     ? FACTOR_LU
                                                                              : FACTOR_REFLECT,
                              .m = (uint32_t)panel->m,
                              .n = (uint32_t)panel->n,
                              .upper = step->upper,
                              .unit = step->unit,
                              .from_right = step->from_right,
                              .batch_pitch =
                                  (uint32_t)shape_span(shape, shape->rank - 2, shape->rank),
                              .from = view_whole(&step->operands[1])};
}

/* Launches an item for each of so many rows and columns of each matrix. */
static weft_error *launch_phase(const device_call *call, panel_parameters p, int phase,
                                device_pointer x, int64_t rows, int64_t columns)
{
    const panel *panel = call->state;
    p.phase = phase;
    p.count = (uint32_t)(panel->batch * rows * columns);
    p.rows = divisor_of(rows);
    p.columns = divisor_of(columns);
    p.mark = device_new_mark(call->device);
    device_pointer report = p.gives_nan ? device_advance(call->scratch, panel->failures)
                                        : device_expect_fault(call->device);
    return device_launch(call->device, PROGRAM_PANEL, step_dtype(call->step),
                         LAUNCH(groups_for(p.count), p, x, call->scratch,
                                device_advance(call->scratch, panel->pivots),
                                device_advance(call->scratch, panel->infos), report));
}

static library_workspace workspace_of(const device_call *call)
{
    const panel *panel = call->state;
    return (library_workspace){device_advance(call->scratch, panel->workspace),
                               panel->workspace_bytes};
}

/* A library that takes a batch's first matrix takes them all, since they are alike. */
static weft_error *factor(const device_call *call, panel_parameters p, int store_phase)
{
    const panel *panel = call->state;
    const step *step = call->step;
    TRY(launch_phase(call, p, PANEL_LOAD, call->data[1], panel->m, panel->n));
    device_factorization job = {step->primitive,
                                step_dtype(step),
                                panel->m,
                                panel->n,
                                call->scratch,
                                device_advance(call->scratch, panel->pivots),
                                device_advance(call->scratch, panel->infos),
                                workspace_of(call)};
    bool done = suits_library(panel, panel->m);
    for (int64_t matrix = 0; matrix < panel->batch && done; matrix++) {
        device_factorization own = job;
        own.a.offset += matrix * panel->m * panel->n * panel->size;
        own.pivots.offset +=
            matrix * panel->n * (p.method == FACTOR_LU ? (int64_t)sizeof(int32_t) : panel->size);
        own.info.offset += matrix * (int64_t)sizeof(int32_t);
        done = false;
        TRY(device_factor(call->device, &own, &done));
    }
    if (!done)
        TRY(device_launch(call->device, PROGRAM_FACTOR, job.dtype,
                          LAUNCH(panel->batch, p, job.a, job.pivots, job.info)));
    return launch_phase(call, p, store_phase, call->data[0], row_count(&step->operands[0]),
                        last_dim(&step->operands[0]));
}

/* Solves in place, with the dense triangles at the start of the scratch. */
static weft_error *substitute(const device_call *call, panel_parameters p, device_pointer x)
{
    const panel *panel = call->state;
    device_substitution job = {step_dtype(call->step),
                               p.from_right ? p.m : p.n,
                               p.from_right ? p.n : p.m,
                               p.upper,
                               p.unit,
                               p.from_right,
                               call->scratch,
                               x,
                               workspace_of(call)};
    bool done = suits_library(panel, p.m);
    for (int64_t matrix = 0; matrix < panel->batch && done; matrix++) {
        done = false;
        TRY(device_substitute(call->device, &job, &done));
        job.a.offset += panel->n * panel->n * panel->size;
        job.x.offset += p.batch_pitch * panel->size;
    }
    return done ? NULL : launch_phase(call, p, PANEL_SUBSTITUTE, x, p.m, 1);
}

static weft_error *cholesky(const device_call *call)
{
    return factor(call, describe(call), PANEL_STORE_CHOLESKY);
}

static weft_error *lu(const device_call *call)
{
    return factor(call, describe(call), PANEL_STORE_LU);
}

static weft_error *reflect(const device_call *call)
{
    const panel *panel = call->state;
    panel_parameters p = describe(call);
    TRY(factor(call, p, PANEL_STORE_REFLECT));
    TRY(launch_phase(call, p, PANEL_GRAM, call->data[0], panel->n, panel->n));
    p.m = p.n;
    p.upper = p.unit = p.from_right = true;
    return substitute(call, p, device_advance(call->data[0], panel->m * panel->n * panel->size));
}

static weft_error *solve(const device_call *call)
{
    const operand *operands = call->step->operands;
    panel_parameters p = describe(call);
    TRY(launch_densify(call->device, call->scratch, &operands[1], call->data[1]));
    TRY(launch_densify(call->device, call->data[0], &operands[2], call->data[2]));
    if (!p.unit)
        TRY(launch_phase(call, p, PANEL_CHECK_DIAGONAL, call->data[0], p.n, 1));
    TRY(substitute(call, p, call->data[0]));
    return launch_phase(call, p, PANEL_CHECK_SOLUTION, call->data[0], row_count(&operands[0]),
                        last_dim(&operands[0]));
}

weft_error *launch_panel(const device_call *call)
{
    static weft_error *(*const methods[PRIMITIVE_COUNT])(const device_call *) = {
        [PRIMITIVE_CHOLESKY] = cholesky,
        [PRIMITIVE_SUBSTITUTE] = solve,
        [PRIMITIVE_LU] = lu,
        [PRIMITIVE_REFLECT] = reflect};
    const panel *panel = call->state;
    const step *step = call->step;
    if (!step->panel.gives_nan)
        return methods[step->primitive](call);
    TRY(device_clear(call->device, device_advance(call->scratch, panel->failures),
                     (size_t)(panel->workspace - panel->failures)));
    TRY(methods[step->primitive](call));
    return launch_phase(call, describe(call), PANEL_GIVE_NAN, call->data[0],
                        row_count(&step->operands[0]), last_dim(&step->operands[0]));
}
