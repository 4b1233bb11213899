#include "codelets/cpu/conv/conv.h"

#include "base/memory.h"
#include "codelets/cpu/conv/depthwise.h"
#include "codelets/cpu/conv/routines.h"
#include "codelets/cpu/conv/strips.h"
#include "codelets/cpu/conv/winograd.h"
#include "codelets/cpu/lists.h"

/* Narrower groups leave most of each vector empty. */
enum { FEWEST_GROUP_OUTPUTS = 4 };

/* Whether the loops of routines.h can take the step. */
static bool is_flat_float32(const step *step)
{
    return step->window.rank <= 2 && step_dtype(step) == WEFT_FLOAT32;
}

#ifdef HAVE_X86_64
static bool strips_convolve(const step *step)
{
    return is_flat_float32(step) && convolution_is_depthwise(step);
}

static bool strips_pool(const step *step)
{
    return is_flat_float32(step) && step->combine == SCALAR_MAX;
}
#endif

bool conv_is_tuned(const step *step)
{
    int64_t group_outputs = step->operands[2].shape.dims[0] / step->groups;
    return vector_level_detect() >= VECTOR_AVX2 && is_flat_float32(step) &&
           (step->groups == 1 || group_outputs >= FEWEST_GROUP_OUTPUTS ||
            convolution_is_depthwise(step));
}

typedef struct conv_packing {
    const step *step;
    const dense_conv *dense;
} conv_packing;

static weft_error *pack_panels(const void *plain, void *packed, const void *context, int64_t part)
{
    const conv_packing *packing = context;
    direct_pack(packing->dense, &packing->step->operands[2], plain, packed, part);
    return NULL;
}

static weft_error *pack_spectra(const void *plain, void *packed, const void *context, int64_t part)
{
    (void)plain;
    const dense_conv *dense = context;
    winograd_pack(dense, dense->panels, packed, part);
    return NULL;
}

static weft_error *dense_prepare(const step *step, kernel_setup *setup, vector_level level)
{
    dense_conv dense = {microkernel_for(step_dtype(step), level), convolution_of(step)};
    /* `--backend blas` is the documented way to avoid the rounding of Winograd's method. */
    if (is_flat_float32(step) && setup->limits.backend != BACKEND_BLAS)
        dense.routines = conv_routines_for(level);
    conv_packing packing = {step, &dense};
    TRY(weights_prepare(step, setup, panels_layout(dense.micro, "conv panels"),
                        direct_packed_bytes(&dense),
                        (packer){pack_panels, &packing, direct_part_count(&dense)}, &dense.panels));
    dense.panels_room = setup->scratch_bytes;
    size_t winograd_bytes = winograd_plan(&dense, dense.panels);
    setup->saving = dense.saving;
    setup->scratch_bytes += winograd_bytes ? winograd_bytes : direct_plan(&dense);
    if (winograd_bytes && dense.panels && winograd_packed_bytes(&dense))
        TRY(weights_prepare(step, setup, panels_layout(dense.micro, "conv spectra"),
                            winograd_packed_bytes(&dense),
                            (packer){pack_spectra, &dense, winograd_part_count(&dense)},
                            (const void **)&dense.spectra));
    return kernel_keep_state(setup, &dense, sizeof dense);
}

static weft_error *dense_run(const kernel_call *call)
{
    const dense_conv *dense = call->state;
    const void *panels = dense->panels ? dense->panels : call->scratch;
    int64_t part_count = dense->panels ? 0 : direct_part_count(dense);
    for (int64_t part = 0; part < part_count; part++)
        direct_pack(dense, &call->step->operands[2], call->data[2], call->scratch, part);
    void *scratch = (char *)call->scratch + dense->panels_room;
    target result = call_target(call);
    if (dense->block_squares)
        winograd_run(dense, call->data[1], panels, result, scratch);
    else
        direct_run(dense, call->data[1], panels, result, scratch);
    return NULL;
}

EACH_LEVEL(PREPARE_AT_LEVEL, dense_prepare)
EACH_LEVEL(PREPARE_AT_LEVEL, depthwise_prepare)
EACH_WIDE_LEVEL(PREPARE_AT_LEVEL, strips_prepare)

#define ENTRY(level, ID, types, test, method, overwrites)                                          \
    {PRIMITIVE_##ID,                                                                               \
     types,                                                                                        \
     DEVICE_CPU,                                                                                   \
     BACKEND_SIMD,                                                                                 \
     level,                                                                                        \
     .in_place = (overwrites),                                                                     \
     .applies = (test),                                                                            \
     .prepare = method##_prepare_##level,                                                          \
     .release = memory_free,                                                                       \
     .run = method##_run},

/* clang-format off */
kernel_list conv_kernels = {
    EACH_LEVEL(ENTRY, CONV, MICROKERNEL_DTYPES, convolution_mixes_channels, dense, true)
    EACH_WIDE_LEVEL(ENTRY, CONV, DTYPE_BIT(WEFT_FLOAT32), strips_convolve, strips, true)
    EACH_LEVEL(ENTRY, CONV, MICROKERNEL_DTYPES, convolution_is_depthwise, depthwise, false)
    EACH_WIDE_LEVEL(ENTRY, POOL, DTYPE_BIT(WEFT_FLOAT32), strips_pool, strips, false)
    {0}};
/* clang-format on */
