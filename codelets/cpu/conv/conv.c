/* The kernel rows of conv.h, and the choice between its two methods for dense convolutions. */
#include "codelets/cpu/conv/conv.h"
#include "base/memory.h"
#include "codelets/cpu/lists.h"
#include "config.h"

/* Narrower groups would leave most of each vector empty. */
enum { FEWEST_GROUP_OUTPUTS = 4 };

static bool is_flat(const step *step)
{
    return step->window.rank <= 2;
}

static bool dense_applies(const step *step)
{
    int64_t filters = step->operands[2].shape.dims[0];
    return is_flat(step) && (step->groups == 1 || filters / step->groups >= FEWEST_GROUP_OUTPUTS);
}

static bool depthwise_applies(const step *step)
{
    return is_flat(step) && convolution_is_depthwise(step);
}

bool conv_is_tuned(const step *step)
{
    return vector_level_detect() >= VECTOR_AVX2 && step_dtype(step) == WEFT_FLOAT32 &&
           (dense_applies(step) || depthwise_applies(step));
}

#ifdef HAVE_X86_64
static bool pool_applies(const step *step)
{
    return is_flat(step) && step->combine == SCALAR_MAX;
}

typedef struct packing {
    const step *step;
    const dense_conv *dense;
} packing;

static weft_error *pack_panels(const void *plain, void *packed, void *context)
{
    const packing *packing = context;
    direct_pack(packing->dense, &packing->step->operands[2], plain, packed);
    return NULL;
}

static weft_error *pack_spectra(const void *plain, void *packed, void *context)
{
    (void)plain;
    const dense_conv *dense = context;
    winograd_pack(dense, dense->panels, packed);
    return NULL;
}

static digest layout_named(const char *name, const dense_conv *dense)
{
    int64_t sizes[] = {dense->routines->lanes, dense->routines->panel_width};
    return digest_add(digest_of_text(name), sizes, sizeof sizes);
}

static weft_error *dense_prepare(const step *step, kernel_setup *setup,
                                 const conv_routines *routines)
{
    dense_conv dense = {routines, convolution_of(step)};
    TRY(weights_prepare(step, setup, layout_named("conv panels", &dense),
                        direct_packed_bytes(&dense), pack_panels, &(packing){step, &dense},
                        (const void **)&dense.panels));
    dense.panels_room = setup->scratch_bytes;
    size_t winograd_bytes = winograd_plan(&dense, dense.panels);
    setup->saving = dense.saving;
    setup->scratch_bytes += winograd_bytes ? winograd_bytes : direct_plan(&dense);
    if (winograd_bytes && dense.panels && winograd_packed_bytes(&dense))
        TRY(weights_prepare(step, setup, layout_named("conv spectra", &dense),
                            winograd_packed_bytes(&dense), pack_spectra, &dense,
                            (const void **)&dense.spectra));
    dense_conv *kept = setup->state = memory_zeroed(1, sizeof *kept);
    if (!kept)
        return error_no_memory();
    *kept = dense;
    return NULL;
}

static weft_error *dense_run(const kernel_call *call)
{
    const dense_conv *dense = call->state;
    const float *panels = dense->panels ? dense->panels : call->scratch;
    if (!dense->panels)
        direct_pack(dense, &call->step->operands[2], call->data[2], call->scratch);
    void *scratch = (char *)call->scratch + dense->panels_room;
    target result = call_target(call);
    if (dense->block_squares)
        winograd_run(dense, call->data[1], panels, result, scratch);
    else
        direct_run(dense, call->data[1], panels, result, scratch);
    return NULL;
}

#define PREPARE(method, level)                                                                     \
    static weft_error *method##_prepare_##level(const step *step, kernel_setup *setup)             \
    {                                                                                              \
        return method##_prepare(step, setup, &conv_routines_##level);                              \
    }
PREPARE(dense, avx2)
PREPARE(dense, avx512)
PREPARE(strips, avx2)
PREPARE(strips, avx512)

#define ROW(ID, test, method, overwrites, LEVEL, level)                                            \
    {                                                                                              \
        PRIMITIVE_##ID, DTYPE_BIT(WEFT_FLOAT32), DEVICE_CPU, BACKEND_SIMD, VECTOR_##LEVEL,         \
            .in_place = (overwrites), .applies = (test), .prepare = method##_prepare_##level,      \
            .release = memory_free, .run = method##_run                                            \
    }
#define ROWS(...) ROW(__VA_ARGS__, AVX2, avx2), ROW(__VA_ARGS__, AVX512, avx512)

kernel_list conv_kernels = {ROWS(CONV, dense_applies, dense, true),
                            ROWS(CONV, depthwise_applies, strips, true),
                            ROWS(POOL, pool_applies, strips, false),
                            {0}};
#endif
