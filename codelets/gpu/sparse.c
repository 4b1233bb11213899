/* Launching the primitives of sparse matrices. A device has no coo_product: see
 * graph/passes/sparse.h. */
#include "base/sparse.h"

#include "codelets/gpu/kernels.h"
#include "codelets/gpu/launch.h"
#include "codelets/gpu/move.h"

weft_error *launch_csr_product(const device_call *call)
{
    const step *step = call->step;
    const operand *result = &step->operands[0], *factor = &step->operands[SPARSE_FACTOR];
    TRY(launch_densify(call->device, call->data[0], &step->operands[SPARSE_BASE],
                       call->data[SPARSE_BASE]));
    csr_parameters p = {
        .first_entry = step->first_entry,
        .first_column = step->first_column,
        .count = (uint32_t)shape_count(&result->shape),
        .has_wide_indices = step->operands[SPARSE_COLUMNS].dtype == WEFT_INT64,
        .width = divisor_of(result->shape.dims[1]),
        .row_stride = (int32_t)factor->strides[0],
        .column_stride = (int32_t)factor->strides[1],
        .value_stride = (int32_t)step->operands[SPARSE_VALUES].strides[0],
    };
    return device_launch(call->device, PROGRAM_CSR_PRODUCT, result->dtype,
                         LAUNCH(groups_for(p.count), p, call->data[0], call->data[SPARSE_FACTOR],
                                call->data[SPARSE_VALUES], call->data[SPARSE_COLUMNS],
                                call->data[SPARSE_ROWS]));
}

weft_error *launch_entry_rows(const device_call *call)
{
    const step *step = call->step;
    entry_rows_parameters p = {step->first_entry, (uint32_t)step->operands[0].shape.dims[0],
                               (uint32_t)step->operands[1].shape.dims[0] - 1};
    return device_launch(call->device, PROGRAM_ENTRY_ROWS, step_dtype(step),
                         LAUNCH(groups_for(p.count), p, call->data[0], call->data[1]));
}
