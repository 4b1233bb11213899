#include "codelets/cpu/fft/plan.h"

#include <math.h>

#include "base/memory.h"

bool fft_has_plan(const step *step)
{
    return fourier_is_smooth(step->fourier.length);
}

/* The tables that follow a plan in its block. */
typedef struct tables {
    weft_dtype dtype;
    char *next;
} tables;

/* Appends exp(-2 pi i power / order). Only what is left after whole quarter turns is rounded, so
 * the error is about one unit in the last place, and the roots on the axes are exact. */
static void add_root(tables *tables, int64_t power, int64_t order)
{
    int64_t quarters = (4 * power + order / 2) / order;
    double angle = M_PI_2 * (double)(4 * power - quarters * order) / (double)order;
    double cosine = cos(angle), sine = sin(angle);
    const double turned[] = {cosine, -sine, -cosine, sine};
    element_set_real(tables->dtype, tables->next, 0, turned[quarters % 4]);
    element_set_real(tables->dtype, tables->next, 1, turned[(quarters + 1) % 4]);
    tables->next += 2 * weft_dtype_size(tables->dtype);
}

/* With the odd factors first, the middle element of the result meets no twiddle, and so is exactly
 * real for real data. The last pass needs no twiddles, and so should have the largest radix. */
static int next_radix(int64_t block)
{
    int twos = __builtin_ctzll((uint64_t)block);
    if (block >> twos > 1)
        return (int)least_prime_factor(block >> twos);
    return twos == 1 ? 2 : twos % 3 ? 4 : 8;
}

static void add_passes(fft_plan *plan, tables *tables)
{
    for (int64_t block = plan->size; block > 1;) {
        fft_pass *pass = &plan->passes[plan->pass_count++];
        pass->radix = next_radix(block);
        pass->span = block / pass->radix;
        pass->roots = tables->next;
        for (int q = 0; q < pass->radix; q++)
            add_root(tables, q, pass->radix);
        pass->twiddles = tables->next;
        for (int64_t j = 1; j < pass->span; j++)
            for (int q = 1; q < pass->radix; q++)
                add_root(tables, j * q, block);
        block = pass->span;
    }
}

/* Where the passes leave element k. Those from `size` on are made afterwards, in order. */
static int32_t place_of(const fft_plan *plan, int64_t k)
{
    if (k >= plan->size)
        return (int32_t)k;
    int64_t place = 0;
    for (const fft_pass *pass = plan->passes; pass < plan->passes + plan->pass_count; pass++) {
        place += k % pass->radix * pass->span;
        k /= pass->radix;
    }
    return (int32_t)place;
}

static void add_real_tables(fft_plan *plan, tables *tables)
{
    plan->roots = tables->next;
    for (int64_t k = 0; k <= plan->size / 2; k++)
        add_root(tables, k, plan->length);
    int32_t *places = (int32_t *)tables->next;
    for (int32_t k = 0; k <= plan->size; k++)
        places[k] = plan->method == METHOD_REAL_INPUT ? place_of(plan, k) : k;
    plan->places = places;
    tables->next = (char *)(places + plan->size + 1);
    plan->scale /= 2; /* joining two elements doubles them */
}

static void add_sources(fft_plan *plan, const step *step, int32_t *sources)
{
    const weft_shape *shape = &step->operands[0].shape;
    int64_t parts = shape->dims[step_parts_axis(step)];
    vector_list *halved = &plan->halved_results;
    plan->sources = sources;
    for (int64_t k = 0; k < shape->dims[step_fourier_axis(step)]; k++) {
        int64_t forward = step->fourier.inverse && k ? plan->length - k : k;
        int32_t first = plan->method == METHOD_REAL_RESULT
                            ? 2 * place_of(plan, forward / 2) + (int32_t)(forward % 2)
                            : 2 * place_of(plan, forward);
        for (int32_t part = 0; part < parts; part++) {
            *sources++ = first + part;
            if (step->fourier.halves_result_ends && 2 * k % plan->length == 0)
                halved->indices[halved->count++] = first + part;
        }
    }
}

static void describe_input(fft_plan *plan, const step *step)
{
    int64_t length = plan->length, count = plan->input_count;
    int64_t parts = plan->method == METHOD_REAL_INPUT ? 1 : 2;
    bool is_one_sided = plan->method == METHOD_REAL_RESULT && count <= plan->size + 1;
    plan->cleared = (extent){parts < step->operand_count ? parts * count : 0,
                             parts * (is_one_sided ? plan->size + 1 : length)};
    vector_list *halved = &plan->halved_inputs;
    for (int64_t end = 0; end <= (length % 2 == 0) && step->fourier.halves_input_ends; end++)
        for (int64_t part = 0; part < parts; part++)
            halved->indices[halved->count++] = end * length / 2 * parts + part;
}

static fft_method method_for(const step *step)
{
    if (!step_fourier_is_halved(step))
        return METHOD_COMPLEX;
    return step->operand_count == 2 ? METHOD_REAL_INPUT : METHOD_REAL_RESULT;
}

fft_plan *fft_plan_create(const step *step, const fft_loops *loops)
{
    int axis = step_fourier_axis(step);
    int64_t length = step->fourier.length, result_count = step->operands[0].shape.dims[axis];
    /* The passes have no more than size + pass_count roots in all. */
    size_t root_bytes = (size_t)(length + MAX_PASSES) * 2 * weft_dtype_size(step_dtype(step));
    size_t index_bytes = (size_t)(length + 2 * result_count) * sizeof(int32_t);
    fft_plan *plan = memory_zeroed(1, sizeof *plan + root_bytes + index_bytes);
    if (!plan)
        return NULL;
    *plan = (fft_plan){loops, method_for(step), length, step->operands[1].shape.dims[axis],
                       .scale = step->fourier.scale};
    plan->size = plan->method == METHOD_COMPLEX ? length : length / 2;
    plan->mirrors = plan->method == METHOD_REAL_INPUT &&
                    (step->fourier.inverse || result_count > plan->size + 1);
    describe_input(plan, step);
    /* The odd element keeps the groups of a batch in different sets of the cache. */
    plan->vectors = 2 + max_int(plan->cleared.end, 2 * (plan->mirrors ? length : plan->size));
    tables tables = {step_dtype(step), (char *)(plan + 1)};
    add_passes(plan, &tables);
    if (plan->method != METHOD_COMPLEX)
        add_real_tables(plan, &tables);
    add_sources(plan, step, (int32_t *)tables.next);
    return plan;
}
